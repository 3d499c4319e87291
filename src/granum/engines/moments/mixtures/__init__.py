"""Mixtures of any columns, with correlated or independent numbers, and the one EM loop that fits them."""
