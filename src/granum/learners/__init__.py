"""Thin estimators, a module a family, on one base class."""
