"""Leaf values for the losses whose Newton step says little: the loss's own minimum over each leaf's rows."""

import numpy as np

from granum.engines.trees.boosting.grower import Grower
from granum.engines.trees.boosting.losses import Loss
from granum.engines.trees.boosting.tree import Rules
from granum.runtime.kernel import Array


def refit_leaves(grower: Grower, loss: Loss, rules: Rules, y: Array, weights: Array | None, scores: Array) -> None:
    """Replace the values of the tree just grown, and add them to `scores`."""
    n_nodes, rows = grower.tree.state["n_nodes"][0], grower.lists.rows[: len(y)].astype(np.intp)
    nodes, stretches = grower.tree.nodes[:n_nodes], grower.tree.leaves[:n_nodes]
    leaves = np.flatnonzero(nodes["child"] == 0)
    residuals, values = (y - scores)[rows], np.zeros(n_nodes)
    for leaf, start, stop in zip(leaves, stretches["start"][leaves], stretches["stop"][leaves], strict=True):
        values[leaf] = loss.leaf_value(residuals[start:stop], None if weights is None else weights[rows[start:stop]])
    if rules.directions.any():
        directions = rules.directions[grower.tree.splits["feature"][:n_nodes]]
        values = _made_monotone(nodes["child"], directions, grower.tree.weights, values)
    nodes["value"][leaves] = steps = values[leaves] * rules.learning_rate
    starts = np.append(stretches["start"][leaves], stretches["other_start"][leaves])
    lengths = np.append(stretches["stop"][leaves], stretches["other_stop"][leaves]) - starts
    order = np.argsort(starts)
    scores[rows] += np.repeat(np.tile(steps, 2)[order], lengths[order])


def _made_monotone(children: Array, directions: Array, weights: Array, values: Array) -> Array:
    """The values, clipped so that each constrained split has all of one side below all of the other."""
    splits = np.flatnonzero(children)
    for node in splits[::-1]:
        both = slice(children[node], children[node] + 2)
        values[node] = np.average(values[both], weights=weights[both])
    bounds = np.tile([-np.inf, np.inf], (len(values), 1))
    for node in splits:
        both = slice(children[node], children[node] + 2)
        bounds[both] = bounds[node]
        if directions[node]:
            lower, upper = bounds[both][:: directions[node]]
            lower[1] = upper[0] = np.clip(values[node], *bounds[node])
    return np.clip(values, *bounds.T)
