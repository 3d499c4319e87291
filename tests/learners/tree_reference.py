"""Slow and obvious trees. A table is a dict of object or float arrays, in which a gap is None or NaN."""

import itertools
import math
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.stats import entropy, norm


def impurity(y, w, criterion):
    """Times the weight."""
    if not w.sum():
        return 0.0
    if criterion == "squared_error":
        return w @ (y - np.average(y, weights=w)) ** 2
    shares = np.bincount(y, w) / w.sum()
    return w.sum() * (1 - shares @ shares if criterion == "gini" else -sum(p * math.log2(p) for p in shares if p))


def two_way_splits(column):
    """Every way to part the rows by a threshold or a subset of levels, with the gaps on either side."""
    gaps = pd.isna(column)
    values = np.unique(column[~gaps])
    if column.dtype == object:
        subsets = (chosen for size in range(len(values) + 1) for chosen in itertools.combinations(values, size))
    else:
        subsets = (values[:stop] for stop in range(len(values) + 1))
    for chosen in subsets:
        left = np.isin(column, list(chosen))
        yield from (left, left | gaps) if gaps.any() else (left,)


def best_gain(table, y, w, criterion, min_leaf):
    """None if no split leaves `min_leaf` on both sides."""
    whole, sizes = impurity(y, w, criterion), np.maximum(w, 1)
    return max(
        (
            whole - impurity(y[left], w[left], criterion) - impurity(y[~left], w[~left], criterion)
            for column in table.values()
            for left in two_way_splits(column)
            if min(sizes[left].sum(), sizes[~left].sum()) >= min_leaf
        ),
        default=None,
    )


def pessimistic_errors(counts, confidence=0.25):
    n, e, z = counts.sum(), counts.sum() - counts.max(), norm.isf(confidence)

    def limit(e):
        if e == 0:
            return n * (1 - confidence ** (1 / n))
        if e + 0.5 >= n:
            return max(n, e)
        f = (e + 0.5) / n
        return n * (f + z * z / 2 / n + z * math.sqrt(f * (1 - f) / n + z * z / 4 / n / n)) / (1 + z * z / n)

    return 0.0 if n <= 0 else limit(e) if e >= 1 else limit(0) + e * (limit(1) - limit(0))


@dataclass
class Node:
    counts: np.ndarray
    branches: np.ndarray = None  # for every row of the table; -1 for a gap
    children: list = field(default_factory=list)

    def leaves(self):
        return [leaf for child in self.children for leaf in child.leaves()] if self.children else [self]

    def parts(self, w):
        """The weights of the table's rows in each child."""
        known = np.bincount(self.branches + 1, w, len(self.children) + 1)[1:]
        return [w * np.where(self.branches < 0, own / known.sum(), self.branches == k) for k, own in enumerate(known)]


class C45:
    """Gain ratio, fractions for gaps, and error-based pruning with subtree raising."""

    def __init__(self, table, y):
        self.table, self.y, self.n_classes = table, y, y.max() + 1
        self.root = self.prune(self.grow(np.ones(len(y))), np.ones(len(y)), collapse=True)

    def counts(self, w):
        return np.bincount(self.y, w, self.n_classes)

    def rate(self, branches, w, least):
        sizes = np.bincount(branches + 1, w)
        if np.count_nonzero(sizes[1:] >= least - 1e-9) < 2:
            return None
        parts = (impurity(self.y, w * (branches == k), "entropy") for k in range(len(sizes) - 1))
        return impurity(self.y, w * (branches >= 0), "entropy") - sum(parts), entropy(sizes, base=2), branches

    def candidate(self, column, w):
        if column.dtype == object:
            return self.rate(pd.factorize(column, sort=True)[0], w, 2)
        known = ~np.isnan(column)
        values, least = np.unique(column[known & (w > 0)]), min(max(0.1 * w[known].sum() / self.n_classes, 2), 25)
        cuts = (self.rate(np.where(known, column > cut, -1), w, least) for cut in (values[1:] + values[:-1]) / 2)
        if not (cuts := [cut for cut in cuts if cut]):
            return None
        gain, spread, branches = max(cuts, key=lambda cut: round(cut[0], 9))
        gain -= math.log2(len(cuts))
        return (gain, spread, branches) if gain > 1e-6 * w.sum() else None

    def grow(self, w):
        node = Node(self.counts(w))
        if np.count_nonzero(node.counts) < 2:
            return node
        found = [each for each in (self.candidate(column, w) for column in self.table.values()) if each]
        mean = np.mean([gain for gain, _, _ in found]) if found else 0
        if found := [each for each in found if each[0] > max(mean - 1e-3 * w.sum(), 1e-6 * w.sum())]:
            node.branches = max(found, key=lambda each: round(each[0] / each[1], 9))[2]
            node.children = [None] * (node.branches.max() + 1)
            node.children = [self.grow(part) for part in node.parts(w)]
        return node

    def cost(self, node, w):
        if not node.children or not w.any():
            return pessimistic_errors(self.counts(w))
        return sum(map(self.cost, node.children, node.parts(w)))

    def prune(self, node, w, collapse):
        leaf = Node(self.counts(w))
        errors = sum(each.counts.sum() - each.counts.max() for each in node.leaves())
        if not node.children or (collapse and errors >= leaf.counts.sum() - leaf.counts.max() - 1e-3):
            return leaf
        node.counts = leaf.counts
        node.children = [self.prune(*pair, collapse) for pair in zip(node.children, node.parts(w), strict=True)]
        heir = max(reversed(node.children), key=lambda child: child.counts.sum())
        as_leaf, as_tree, raised = (self.cost(each, w) for each in (leaf, node, heir))
        if as_leaf <= min(as_tree, raised) + 0.1:
            return leaf
        return self.prune(heir, w, collapse=False) if raised <= as_tree + 0.1 else node

    def probabilities(self):
        """Of the training rows."""

        def mixed(node, w):
            if not node.children:
                return np.outer(w, node.counts / (node.counts.sum() or 1))
            return sum(map(mixed, node.children, node.parts(w)))

        return mixed(self.root, np.ones(len(self.y)))
