"""Exact nearest neighbours: three searches that rule rows out by bounds, and one distance that settles the rest."""
