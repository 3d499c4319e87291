"""The grower of randomised trees.

A node's rows are copied into a tile of integer keys, one vector lane for each feature tried (`gather`). Histograms
over the node's own range of keys propose a cut (`search`), and the keys next to the winner settle it (`refine`).
"""
