"""Convex problems: kernel machines by sequential minimal optimisation."""
