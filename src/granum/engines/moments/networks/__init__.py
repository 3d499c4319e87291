"""Bayesian networks of discrete variables: structure, tables and exact inference."""
