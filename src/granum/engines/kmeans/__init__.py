"""k-means. Every way of assigning rows gives the nearest centre in float64, so all take the same path."""
