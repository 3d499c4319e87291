"""What a tree's nodes would get wrong on rows that it has not seen, and reduced-error pruning by that."""

import numpy as np

from granum.engines.trees.cells import Cells
from granum.engines.trees.grown import Grown, Pieces
from granum.engines.trees.mixing import reached_leaves
from granum.runtime.kernel import Array, frozen, kernel


def node_losses(tree: Grown, cells: Cells, targets: Array, weights: Array, fractions: bool) -> Array:
    """(nodes, 2): each node's weighted sum, as a leaf, of the losses and of their squares.

    A loss is a mistake or a squared error. `weights` is 0 for the rows that are not held out.
    """
    pieces = reached_leaves(tree.nodes, tree.routes, tree.weights, fractions, cells, np.flatnonzero(weights))
    pieces = pieces._replace(weights=pieces.weights * weights[pieces.rows])
    said = tree.predictions.argmax(axis=1).astype(np.float64) if tree.n_classes else tree.predictions.ravel()
    losses = np.zeros((len(tree.nodes), 2))
    _add_losses(pieces, frozen(targets), said, tree.parents, tree.n_classes > 0, losses)
    return losses


@kernel
def _add_losses(pieces: Pieces, targets: Array, said: Array, parents: Array, of_classes: bool, losses: Array) -> None:
    for piece in range(len(pieces.rows)):
        node, target, weight = pieces.leaves[piece], targets[pieces.rows[piece]], pieces.weights[piece]
        while True:
            loss = np.float64(said[node] != target) if of_classes else (said[node] - target) ** 2
            losses[node, 0] += weight * loss
            losses[node, 1] += weight * loss * loss
            if node == 0:
                break
            node = parents[node]


def prune_by_held_out(tree: Grown, losses: Array) -> Grown:
    """The smallest of the prunings with the least loss."""
    is_leaf = tree.nodes["child"] == 0
    _mark_leaves(tree.parents, np.ascontiguousarray(losses[:, 0]), np.zeros(len(losses)), is_leaf)
    return tree.pruned(is_leaf)


@kernel
def _mark_leaves(parents: Array, as_leaf: Array, as_tree: Array, is_leaf: Array) -> None:
    for node in range(len(parents) - 1, -1, -1):
        is_leaf[node] |= as_leaf[node] <= as_tree[node] * (1 + 1e-12)
        as_tree[parents[node]] += as_leaf[node] if is_leaf[node] else as_tree[node]
