"""Fuzzy rules: learning them by covering, and firing them."""
