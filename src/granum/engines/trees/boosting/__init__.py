"""Gradient boosting: trees grown leaf by leaf on histograms of binned features.

Gradients are summed as integers, so that sums do not depend on their order or on the threads, and a sibling's
histogram is exactly its parent's less the other's.
"""
