"""CART's pruning: the subtree with the least risk plus alpha for each leaf (Breiman et al., 1984).

Also the cut to a number of leaves, which likewise weighs each split's gain against the leaves that it adds.
"""

import heapq
from collections.abc import Iterable

import numpy as np

from granum.engines.trees.grown import Grown
from granum.runtime.kernel import Array, inline, kernel

_NONE = -1
_ROUNDING = 1 + 1e-9


def _added_leaves(tree: Grown) -> Array:
    """For each split, its branches that rows took, less one."""
    return np.maximum(np.bincount(tree.parents[1:], tree.weights[1:] > 0, len(tree.nodes)) - 1, 0)


def falls(tree: Grown, amounts: Array) -> Array:
    """At each split, how much less its children have of some amount than it has. 0 for leaves."""
    return (amounts - np.bincount(tree.parents[1:], amounts[1:], len(amounts))) * (tree.nodes["child"] != 0)


def critical_alphas(tree: Grown, gains: Array) -> Array:
    """The least alpha at which each node is no split. `gains` is the fall in risk at each."""
    alphas = np.zeros(len(gains))
    _weakest_links(tree.parents, np.maximum(gains, 0.0), _added_leaves(tree), np.full((len(gains), 3), _NONE), alphas)
    return alphas


def alpha_path(alphas: Array) -> Array:
    """The alphas, from 0, at which the best subtree changes."""
    steps = np.unique(np.append(alphas, 0.0))
    return steps[np.append(True, steps[1:] > steps[:-1] * _ROUNDING)]


def prune_at(tree: Grown, alphas: Array, alpha: float) -> Grown:
    return tree.pruned(alphas <= alpha * _ROUNDING)


def kept_sums(alphas: Array, amounts: Array, tried: Array) -> Array:
    """For each alpha that is tried, the sum of `amounts` over the splits that it keeps."""
    order = np.argsort(-alphas, kind="stable")
    return np.append(0.0, np.cumsum(amounts[order]))[np.searchsorted(-alphas[order], -tried * _ROUNDING)]


def choose_alpha(path: Array, folds: Iterable[tuple[Grown, Array, Array]], weight: float, one_error: bool) -> float:
    """The step of the path that does best in cross-validation, or the last within a standard error of that.

    Each fold gives a tree, its critical alphas and its `node_losses`. `weight` is that of all their held-out rows.
    """
    tried, sums = np.append(np.sqrt(path[:-1]) * np.sqrt(path[1:]), np.inf), np.zeros((2, len(path)))
    for tree, alphas, losses in folds:
        for total, by_node in zip(sums, losses.T, strict=True):
            total += by_node[0] - kept_sums(alphas, falls(tree, by_node), tried)
    means, squares = sums / weight
    best = means.argmin()
    margin = np.sqrt(max(squares[best] - means[best] ** 2, 0) / weight) if one_error else 0.0
    return float(path[np.flatnonzero(means <= means[best] + margin + 1e-12 * abs(means[-1]))[-1]])


@inline
def _merge(links: Array, alphas: Array, first: int, second: int) -> int:
    """Two skew heaps as one, with the greatest alpha on top. Columns 0 and 1 of `links` are their branches."""
    top = last = _NONE
    while first != _NONE or second != _NONE:
        if first == _NONE or (second != _NONE and alphas[second] > alphas[first]):
            first, second = second, first
        if last == _NONE:
            top = first
        else:
            links[last, 0] = first
        if second == _NONE:
            break
        last, first = first, links[first, 1]
        links[last, 1] = links[last, 0]
    return top


@kernel
def _weakest_links(parents: Array, gains: Array, sizes: Array, links: Array, alphas: Array) -> None:
    """A split falls together with those below it that would outlast it, at their joint gain for each leaf.

    Each node's heap, in column 2 of `links`, holds the groups below it that fall earlier, so this takes n log n steps.
    """
    for node in range(len(parents) - 1, -1, -1):
        if sizes[node] > 0:
            heap = links[node, 2]
            while heap != _NONE and alphas[heap] * sizes[node] > gains[node]:
                gains[node], sizes[node] = gains[node] + gains[heap], sizes[node] + sizes[heap]
                heap = _merge(links, alphas, links[heap, 0], links[heap, 1])
            alphas[node], links[node, 0] = gains[node] / sizes[node], heap
            if node:
                links[parents[node], 2] = _merge(links, alphas, links[parents[node], 2], node)
    for node in range(1, len(parents)):
        alphas[node] = min(alphas[node], alphas[parents[node]])


def best_first(tree: Grown, gains: Array, max_leaves: int) -> Grown:
    """The tree that always making the split of most gain, while it fits within `max_leaves`, would have grown."""
    is_leaf, added, first_children = np.ones(len(gains), bool), _added_leaves(tree), tree.nodes["child"]
    n_children = np.bincount(tree.parents[1:], minlength=len(gains))
    frontier, n_leaves = [(0.0, 0)], 1
    while frontier and n_leaves < max_leaves:
        _, node = heapq.heappop(frontier)
        if n_leaves + added[node] <= max_leaves:
            is_leaf[node], n_leaves, first = False, n_leaves + added[node], int(first_children[node])
            for child in range(first, first + n_children[node]):
                if first_children[child]:
                    heapq.heappush(frontier, (-gains[child], child))
    return tree.pruned(is_leaf)
