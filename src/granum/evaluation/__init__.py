"""Scoring models, and finding out how far their scores can be trusted."""
