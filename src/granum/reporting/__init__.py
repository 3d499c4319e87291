"""A fitted model's results as one HTML page."""
