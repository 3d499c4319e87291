"""C4.5's pruning, by a pessimistic estimate of each leaf's errors on new rows (Quinlan, 1993).

From the bottom up, a subtree gives way to a leaf, or to its heaviest child with all its rows sent down that. Each leaf
keeps a chain of its rows, so that trying the child moves only the rows of the other branches.
"""

from dataclasses import replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from granum.engines.trees.cells import Cells
from granum.engines.trees.grown import Grown, Pieces, sum_up
from granum.engines.trees.mixing import descend
from granum.engines.trees.nodes import NODE, branch_count
from granum.runtime.kernel import Array, inline, kernel, signed, subroutine
from granum.runtime.threads import checkpoint

_END = -1
_TOLERANCE = 0.1  # errors that a smaller tree may add
_PIECES_A_CALL = 500_000
_WAITING, _USED, _WANTED = range(3)  # in `_Work.counters`


class _Work(NamedTuple):
    nodes: Array
    routes: Array
    counts: Array  # (nodes, classes)
    weights: Array
    parents: Array
    useless: Array  # bool: subtrees that get no more of the training rows right than a leaf
    stale: Array  # bool: nodes whose cost is still to be found
    costs: Array  # the estimated errors of each subtree
    ends: Array  # (nodes, 2): the first and last piece of each leaf's chain
    added: Array  # (nodes, classes): what a trial adds to each leaf; zero between trials
    waiting: Array  # a stack of nodes
    listed: Array  # scratch for a list of nodes
    counters: Array


class _Chains(NamedTuple):
    leaves: Array
    rows: Array
    weights: Array
    following: Array


@subroutine
def estimated_errors(weight: float, errors: float, confidence: float, z: float) -> float:
    """The upper confidence limit of a leaf's errors. `z` is the normal quantile of 1 - `confidence`."""
    if weight <= 0:
        return 0.0
    counted = max(errors, 1.0)
    if counted + 0.5 >= weight:
        upper = max(weight, counted)
    else:
        rate, z2 = (counted + 0.5) / weight, z * z / weight
        upper = weight * (rate + z2 / 2 + z * np.sqrt((rate * (1 - rate) + z2 / 4) / weight)) / (1 + z2)
    if errors >= 1:
        return upper
    flawless = -weight * np.expm1(np.log(confidence) / weight)
    return flawless + errors * (upper - flawless)


def prune_by_errors(
    tree: Grown, pieces: Pieces, cells: Cells, classes: Array, fractions: bool, confidence: float
) -> Grown:
    """`pieces` are the tree's training rows, and `classes` those of the table's rows, as floats."""
    n_nodes, errors = len(tree.nodes), tree.errors()
    work = _Work(
        tree.nodes.view(np.uint64).copy().view(NODE),
        tree.routes,
        tree.values.copy(),
        tree.weights.copy(),
        tree.parents.copy(),
        sum_up(tree.parents, errors * (tree.nodes["child"] == 0)) >= errors - 1e-3,
        np.ones(n_nodes, bool),
        np.zeros(n_nodes),
        np.full((n_nodes, 2), _END),
        np.zeros(tree.values.shape),
        np.zeros(n_nodes, np.int64),
        np.empty(n_nodes, np.int64),
        np.array([1, 0, len(pieces.rows)]),
    )
    chains, z = _Chains(*pieces, np.empty(len(pieces.rows), np.int64)), NormalDist().inv_cdf(1 - confidence)
    _link_all(work, chains)
    while work.counters[_WAITING]:
        checkpoint()
        if (wanted := int(work.counters[_WANTED]) + n_nodes) > len(chains.rows):
            chains = _Chains(*(np.concatenate([array, np.empty(wanted, array.dtype)]) for array in chains))
        _prune(work, chains, cells, classes, fractions, confidence, z)
    return replace(tree, nodes=work.nodes, values=work.counts, weights=work.weights).pruned(np.zeros(n_nodes, bool))


@inline
def _append(ends: Array, following: Array, leaf: int, first: int, last: int) -> None:
    if ends[leaf, 0] == _END:
        ends[leaf, 0] = first
    else:
        following[ends[leaf, 1]] = first
    ends[leaf, 1], following[last] = last, _END


@inline
def _link(work: _Work, chains: _Chains, stop: int) -> None:
    for piece in range(work.counters[_USED], stop):
        _append(work.ends, chains.following, chains.leaves[piece], piece, piece)
    work.counters[_USED] = stop


@kernel
def _link_all(work: _Work, chains: _Chains) -> None:
    _link(work, chains, len(chains.rows))


@inline
def _list_below(work: _Work, top: int, skipped: int) -> int:
    """List `top` and the nodes below it, without the subtree of `skipped`. Returns how many they are."""
    work.listed[0], at, count = top, 0, 1
    while at < count:
        node = work.nodes[work.listed[at]]
        first = signed(node.child)
        for child in range(first, first + branch_count(node, work.routes) if first else 0):
            work.listed[count] = child
            count += child != skipped
        at += 1
    return count


@inline
def _leaf_cost(work: _Work, node: int, confidence: float, z: float) -> float:
    weight = most = 0.0
    for k in range(work.counts.shape[1]):
        count = work.counts[node, k] + work.added[node, k]
        weight, most = weight + count, max(most, count)
    return estimated_errors(weight, weight - most, confidence, z)


@inline
def _collapse(work: _Work, chains: _Chains, top: int) -> None:
    for node in work.listed[1 : _list_below(work, top, signed(_END))]:
        if work.nodes[node].child == 0 and work.ends[node, 0] != _END:
            _append(work.ends, chains.following, top, work.ends[node, 0], work.ends[node, 1])
    work.nodes[top].child = 0


@inline
def _reroute(work: _Work, chains: _Chains, cells: Cells, fractions: bool, top: int, heir: int) -> int:
    """Write, after the pieces in use, those that the other branches' rows make in `heir`. Returns their end."""
    stop = work.counters[_USED]
    for node in work.listed[: _list_below(work, top, heir)]:
        piece = _END if work.nodes[node].child else work.ends[node, 0]
        while piece != _END:
            if stop + len(work.nodes) > len(chains.rows):
                work.counters[_WANTED] = stop
                return _END
            row, leaves, shares = signed(chains.rows[piece]), chains.leaves[stop:], chains.weights[stop:]
            for k in range(descend(work.nodes, work.routes, work.weights, fractions, cells, row, heir, leaves, shares)):
                chains.rows[stop], shares[k], stop = row, shares[k] * chains.weights[piece], stop + 1
            piece = chains.following[piece]
    return stop


@inline
def _added_cost(work: _Work, chains: _Chains, classes: Array, stop: int, confidence: float, z: float) -> float:
    """How much the new pieces add to their leaves' costs."""
    n_touched, extra = 0, 0.0
    for piece in range(work.counters[_USED], stop):
        leaf = chains.leaves[piece]
        work.added[leaf, int(classes[chains.rows[piece]])] += chains.weights[piece]
        if not work.stale[leaf]:
            work.stale[leaf], work.listed[n_touched], n_touched = True, leaf, n_touched + 1
    for leaf in work.listed[:n_touched]:
        extra += _leaf_cost(work, leaf, confidence, z) - work.costs[leaf]
        work.stale[leaf] = False
        for k in range(work.added.shape[1]):
            work.added[leaf, k] = 0
    return extra


@inline
def _raise(work: _Work, chains: _Chains, classes: Array, stop: int, top: int, heir: int) -> None:
    for piece in range(work.counters[_USED], stop):
        node, label = chains.leaves[piece], int(classes[chains.rows[piece]])
        while node != heir:
            work.counts[node, label] += chains.weights[piece]
            work.weights[node] += chains.weights[piece]
            work.stale[node], node = True, work.parents[node]
    _link(work, chains, stop)
    work.nodes[top] = work.nodes[heir]
    first = signed(work.nodes[top].child)
    for child in range(first, first + branch_count(work.nodes[top], work.routes)):
        work.parents[child] = top


@kernel
def _prune(
    work: _Work, chains: _Chains, cells: Cells, classes: Array, fractions: bool, confidence: float, z: float
) -> None:
    """Returns early, to be called again, after much work or for more room."""
    counters, n_moved = work.counters, 0
    while counters[_WAITING] and n_moved < _PIECES_A_CALL:
        top = work.waiting[counters[_WAITING] - 1]
        first, n_waiting = signed(work.nodes[top].child), counters[_WAITING]
        as_leaf = _leaf_cost(work, top, confidence, z)
        as_tree = raised = np.inf
        if first and not work.useless[top]:
            heir, as_tree = first, 0.0
            for child in range(first, first + branch_count(work.nodes[top], work.routes)):
                as_tree, heir = (
                    as_tree + work.costs[child],
                    child if work.weights[child] >= work.weights[heir] else heir,
                )
                if work.stale[child]:
                    work.waiting[counters[_WAITING]] = child
                    counters[_WAITING] += 1
            if counters[_WAITING] > n_waiting:
                continue
            if work.nodes[heir].child:  # to raise a leaf is to make one
                stop = _reroute(work, chains, cells, fractions, top, heir)
                if stop == _END:
                    return
                n_moved += stop - counters[_USED]
                raised = work.costs[heir] + _added_cost(work, chains, classes, stop, confidence, z)
                if as_leaf > min(as_tree, raised) + _TOLERANCE and raised <= as_tree + _TOLERANCE:
                    _raise(work, chains, classes, stop, top, heir)
                    continue
        if as_leaf <= min(as_tree, raised) + _TOLERANCE:
            _collapse(work, chains, top)
        work.costs[top], work.stale[top] = as_tree if work.nodes[top].child else as_leaf, False
        counters[_WAITING] -= 1
