"""Votes and medians of trees. Their leaves are rewritten, so that the one predictor adds up what is needed."""

from dataclasses import replace

import numpy as np

from granum.engines.trees.model import Trees
from granum.engines.trees.nodes import LEAF_ROW, NODE
from granum.runtime.kernel import Array, frozen, kernel
from granum.runtime.partitions import map_partitions


def as_votes(trees: Trees, weights: Array) -> Trees:
    """Each leaf adds its tree's weight to its likeliest class. A single output is the second of two classes."""
    leaves, owners = _leaves(trees)
    tests, values = trees.nodes["test"][leaves], trees.nodes["value"][leaves]
    if trees.n_outputs == 1:
        return _rewritten(trees, leaves, np.zeros_like(tests), weights[owners] * (values > 0.5), 1)
    winners, is_row = tests >> 3, tests & 6 == 2 * LEAF_ROW
    winners[is_row] = trees.leaves.argmax(axis=1)[trees.starts[owners[is_row], 2] + values[is_row].astype(np.int64)]
    return _rewritten(trees, leaves, winners, weights[owners], trees.n_outputs)


def side_by_side(trees: Trees) -> Trees:
    """Trees of one number each, with an output for each tree."""
    leaves, owners = _leaves(trees)
    return _rewritten(trees, leaves, owners, trees.nodes["value"][leaves], trees.n_trees)


def _leaves(trees: Trees) -> tuple[Array, Array]:
    """Each leaf's place, and its tree."""
    leaves = np.flatnonzero(trees.nodes["child"] == 0)
    return leaves, np.repeat(np.arange(trees.n_trees), np.diff(leaves.searchsorted(trees.starts[:, 0])))


def _rewritten(trees: Trees, leaves: Array, outputs: Array, values: Array, n_outputs: int) -> Trees:
    nodes = trees.nodes.view(np.uint64).copy().view(NODE)
    nodes["test"][leaves], nodes["value"][leaves] = outputs << 3, values
    return replace(trees, nodes=nodes, leaves=np.empty((0, n_outputs)), starts=trees.starts * [1, 1, 0])


def weighted_medians(values: Array, weights: Array) -> Array:
    """In each row, the least value that has half of the columns' weight at or below it."""
    values, medians = np.ascontiguousarray(values, np.float64), np.empty(len(values))

    def some(start: int, stop: int) -> None:
        rows = frozen(values[start:stop])
        _pick_medians(rows, np.sort(rows, axis=1), frozen(weights), medians[start:stop])

    map_partitions(some, len(values), 100_000 // len(weights) + 1)
    return medians


@kernel(reorder=True)
def _pick_medians(values: Array, ordered: Array, weights: Array, medians: Array) -> None:
    """A bisection with a vector sum at each step, which beats sorting the weights along with the values."""
    half = 0.0
    for k in range(len(weights)):
        half += weights[k] * (0.5 - 1e-13)
    for row in range(len(values)):
        own, low, high = values[row], 0, len(weights) - 1
        while low < high:
            middle, below = (low + high) >> 1, 0.0
            bound = ordered[row, middle]
            for k in range(len(weights)):
                below += weights[k] * (own[k] <= bound)
            low, high = (low, middle) if below >= half else (middle + 1, high)
        medians[row] = ordered[row, low]
