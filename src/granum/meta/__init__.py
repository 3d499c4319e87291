"""Estimators that are built from other estimators, ours or anyone's."""
