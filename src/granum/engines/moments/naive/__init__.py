"""Naive Bayes: tallies of each class that merge exactly, and the factors that follow from them."""
