"""Slow and obvious readings of a `Trees` record."""

import itertools
import math

import numpy as np

from granum.engines.trees.nodes import LEAF_ROW, LEVEL_LIST, NUMBER


def feature_matrix(blocks):
    sparse = [] if blocks.sparse is None else [blocks.sparse.toarray()]
    return np.hstack([blocks.numbers, blocks.codes, *sparse], dtype=np.float64)


def _branch(kind, gap_branch, value, routes, cell):
    if kind == NUMBER:
        return gap_branch if np.isnan(cell) else int(cell > value)
    words = routes[int(value) :]
    if kind == LEVEL_LIST:
        entries = words[3 : 3 + int(words[0])].tolist()
        return {entry >> 32: entry % 2**32 for entry in entries}.get(int(cell), int(words[2]))
    word, bit = divmod(int(cell) + 1, 64)
    return 1 - gap_branch if int(words[word]) >> bit & 1 else gap_branch


def tree_output(tree, row, unknown=(), at=0):
    """One tree's output. At a split on an unknown feature, the mean of the branches by training weight."""
    value, child, test = tree.nodes[at].tolist()
    feature, kind = test >> 3, test >> 1 & 3
    if not child:
        return tree.leaves[int(value)] if kind == LEAF_ROW else value * np.eye(tree.n_outputs)[feature]
    if feature not in unknown:
        return tree_output(tree, row, unknown, child + _branch(kind, test & 1, value, tree.routes, row[feature]))
    children = range(child, child + (int(tree.routes[int(value) + 1]) if kind == LEVEL_LIST else 2))
    outputs = [tree_output(tree, row, unknown, other) for other in children]
    return np.average(outputs, axis=0, weights=tree.weights[children].astype(float))


def output(trees, row, unknown=()):
    return sum(tree_output(trees.span(k, k + 1), row, unknown) for k in range(trees.n_trees))


def shapley_values(trees, row, feature_columns, n_columns):
    """By the definition: each column's mean effect over all the sets of others."""
    worth = {
        known: output(trees, row, set(np.flatnonzero(~np.array(known)[feature_columns])))
        for known in itertools.product([False, True], repeat=n_columns)
    }
    values = np.zeros((n_columns, trees.n_outputs))
    for known, column in itertools.product(worth, range(n_columns)):
        if not known[column]:
            joined = (*known[:column], True, *known[column + 1 :])
            values[column] += (worth[joined] - worth[known]) / (n_columns * math.comb(n_columns - 1, sum(known)))
    return values, worth[(False,) * n_columns]
