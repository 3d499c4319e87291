"""Growing a batch of trees depth first, in a kernel that can pause."""

from typing import NamedTuple

import numpy as np

from granum.engines.trees.forest.categories import Levels
from granum.engines.trees.forest.gather import Entries, dense_key, row_of
from granum.engines.trees.forest.keys import DenseKeys, SparseKeys
from granum.engines.trees.forest.refine import NO_KEY, WIDE, refine
from granum.engines.trees.forest.search import Cut, Search, Tile
from granum.engines.trees.forest.split import Draw, best_dense, best_sparse
from granum.engines.trees.nodes import (
    LEAF_ROW,
    NUMBER,
    Node,
    add_level,
    finish_set,
    set_words,
    threshold_between,
    write_node,
)
from granum.runtime.kernel import Array, inline, kernel, signed
from granum.runtime.vector import lane, load, splat, store

_WORK_BETWEEN_PAUSES = 30_000_000  # rows times features tried

# In a small, deep node a slot holds only a few rows, and a finer cut would fit noise that later splits fit anyway.
_ALWAYS_REFINED, _ROUGH_ROWS = 8, 128


class Limits(NamedTuple):
    max_depth: int
    min_split: float
    min_gain: float  # as a share of the root's weight


class Sample(NamedTuple):
    """One tree's rows, in two halves: a node's children are written to the half that it is not in."""

    members: Array  # (2 * rows,) uint64: class << 32 | row, in order of class
    amounts: Array  # (2 * rows * 2,) float64: as the search adds them
    targets: Array  # (table rows,) float64; empty for classes
    sizes: Array  # (table rows,) float64; empty if the limits do not need them
    pair_ends: Array  # (pairs,) int64 scratch: where each histogram's rows end within a node
    column: Array  # (rows,) int32 scratch: the keys of the feature that a node is split on


class Sapling(NamedTuple):
    """A tree as it grows. See `Trees` for the first four."""

    nodes: Array
    weights: Array
    routes: Array  # zero beyond what is used
    leaves: Array
    used: Array  # (5,) int64: nodes, routes, leaves, and entries of `waiting` and `beside`
    waiting: Array  # (entries, 4) int64: node, start, stop and depth
    beside: Array  # (entries, 3) uint32: a node whose threshold is still to be read, and a row on each side of it
    gains: Array  # (features,) float64


@inline
def _is_pure(members: Array, targets: Array) -> bool:
    if len(targets) == 0:
        return members[0] >> np.uint64(32) == members[len(members) - 1] >> np.uint64(32)
    for i in range(1, len(members)):  # noqa: SIM110
        if targets[np.uint32(members[i])] != targets[np.uint32(members[0])]:
            return False
    return True


@inline
def _number_pairs(members: Array, pairs: Array, pair_ends: Array) -> int:
    """Number the pairs of classes that are present, so that absent classes cost nothing."""
    pair, previous = np.uint64(0), members[0] >> np.uint64(33)
    pair_ends[0] = len(members)
    if previous != members[len(members) - 1] >> np.uint64(33):
        for i in range(len(members)):
            pair += np.uint64(members[i] >> np.uint64(33) != previous)
            pairs[i], pair_ends[pair], previous = pair, i + 1, members[i] >> np.uint64(33)
    return signed(pair) + 1


@inline
def _write_leaf(tree: Sapling, at: int, members: Array, amounts: Array, targets: Array) -> None:
    node, totals = tree.nodes[at], splat(0.0, 2)
    for i in range(len(members)):
        totals += load(amounts, 2 * i, 2)
    weight = lane(totals, 0) + (lane(totals, 1) if len(targets) == 0 else 0.0)
    tree.weights[at] = weight
    if len(targets):
        first, excess = targets[np.uint32(members[0])], 0.0
        for i in range(1, len(members)):
            excess += amounts[2 * i] / weight * (targets[np.uint32(members[i])] - first)
        write_node(node, NUMBER, 0, first + excess, 0, 0)
    elif tree.leaves.shape[1] == 1:
        write_node(node, NUMBER, 0, lane(totals, 1) / weight, 0, 0)
    elif _is_pure(members, targets):
        write_node(node, NUMBER, signed(members[0] >> np.uint64(32)), 1.0, 0, 0)
    else:
        shares = tree.leaves[tree.used[2]]
        for i in range(len(members)):
            shares[members[i] >> np.uint64(32)] += (amounts[2 * i] + amounts[2 * i + 1]) / weight
        write_node(node, LEAF_ROW, 0, tree.used[2], 0, 0)
        tree.used[2] += 1


@inline
def _goes_right(key: int, cut: Cut) -> int:
    """1 or 0. A gap's key of 0 wraps to the top if gaps go right."""
    return signed(np.uint32(key - cut.gap_branch) > np.uint32(cut.key - cut.gap_branch))


@inline
def _partition(sample: Sample, start: int, column: Array, cut: Cut, left: int, right: int) -> None:
    """Copy a node's rows to where its children start, keeping their order, with no branch."""
    members, amounts = sample.members, sample.amounts
    for i in range(len(column)):
        is_right = _goes_right(column[i], cut)
        to = left + ((right - left) & -is_right)
        members[np.uint64(to)] = members[np.uint64(start + i)]
        store(amounts, 2 * to, load(amounts, 2 * (start + i), 2))
        left, right = left + 1 - is_right, right + is_right


@inline
def _write_set(
    tree: Sapling, node: Node, dense: DenseKeys, feature: int, members: Array, column: Array, cut: Cut, gap_branch: int
) -> None:
    at = tree.used[1]
    for i in range(len(members)):
        key = dense_key(dense, row_of(members[i]), feature)
        add_level(tree.routes, at, key - 1, _goes_right(column[i], cut) ^ gap_branch)
    kind, words = finish_set(tree.routes, at, dense.n_levels[feature], gap_branch)
    write_node(node, kind, feature, np.float64(at), tree.used[0], gap_branch)
    tree.used[1] += words


@inline
def _wait(tree: Sapling, node: int, start: int, stop: int, depth: int) -> None:
    entry = tree.waiting[tree.used[3]]
    entry[0], entry[1], entry[2], entry[3] = node, start, stop, depth
    tree.used[3] += 1


@kernel
def grow(
    dense: DenseKeys,
    sparse: SparseKeys,
    sample: Sample,
    tree: Sapling,
    limits: Limits,
    dense_draw: Draw,
    sparse_draw: Draw,
    search: Search,
    tile: Tile,
    window: Tile,
    levels: Levels,
    entries: Entries,
    state: Array,
) -> None:
    """Split waiting nodes until none is left, `routes` or `leaves` needs more room, or it is time for a pause."""
    half, work = len(sample.column) - WIDE, 0
    spare_routes = len(tree.routes) - 2 * set_words(len(levels.keys))
    while (
        tree.used[3]
        and work < _WORK_BETWEEN_PAUSES
        and tree.used[1] <= spare_routes
        and tree.used[2] < len(tree.leaves)
    ):
        tree.used[3] -= 1
        entry = tree.waiting[tree.used[3]]
        at, start, stop, depth = entry[0], entry[1], entry[2], entry[3]
        members, amounts, column = (
            sample.members[start:stop],
            sample.amounts[2 * start : 2 * stop],
            sample.column[: stop - start],
        )
        size = float(len(members))
        if len(sample.sizes):
            size = 0.0
            for i in range(len(members)):
                tile.sizes[i] = sample.sizes[np.uint32(members[i])]
                size += tile.sizes[i]
        if depth >= limits.max_depth or size < limits.min_split or _is_pure(members, sample.targets):
            _write_leaf(tree, at, members, amounts, sample.targets)
            continue

        work += (len(members) + 32) * (dense_draw.wanted + sparse_draw.wanted // 8 + 2)
        node = Tile(tile.keys, sample.amounts[2 * start :], tile.pairs, tile.sizes)
        pair_ends = sample.pair_ends[: _number_pairs(members, tile.pairs, sample.pair_ends)]
        feature, cut = best_dense(dense, dense_draw, members, node, pair_ends, search, levels, state, column)
        if sparse_draw.wanted:
            other, cut = best_sparse(
                sparse, sparse_draw, members, node, pair_ends, search, entries, window, state, column, cut
            )
            feature = len(dense.n_levels) + other if other >= 0 else feature
        if cut.gain < 0:
            _write_leaf(tree, at, members, amounts, sample.targets)
            continue
        if depth >= _ALWAYS_REFINED and len(members) <= _ROUGH_ROWS:
            cut = Cut(cut.gain, cut.lane, cut.key, 1, cut.gap_branch)
        cut, near = refine(node, sample.column, pair_ends, window, search, cut)
        n_right = near.n_above + near.n_gaps * cut.gap_branch
        if not 0 < n_right < len(members) or cut.gain < limits.min_gain:
            _write_leaf(tree, at, members, amounts, sample.targets)
            continue

        gaps_alone = near.below == 0 or near.above == NO_KEY
        if gaps_alone:
            cut, n_right = Cut(cut.gain, 0, NO_KEY, 1, 1), near.n_gaps
        gap_branch = cut.gap_branch if near.n_gaps else signed(2 * n_right > len(members))
        if feature < len(dense.n_levels) and dense.n_levels[feature]:
            _write_set(tree, tree.nodes[at], dense, feature, members, column, cut, gap_branch)
        else:
            write_node(tree.nodes[at], NUMBER, feature, np.inf, tree.used[0], gap_branch)
            if not gaps_alone and feature >= len(dense.n_levels):
                tree.nodes[at].value = threshold_between(sparse.values[near.below], sparse.values[near.above])
            elif not gaps_alone:
                beside = tree.beside[tree.used[4]]
                beside[0], beside[1], beside[2] = at, row_of(members[near.below_at]), row_of(members[near.above_at])
                tree.used[4] += 1
        tree.gains[feature] += cut.gain
        left = start + half if start < half else start - half
        right = left + len(members) - n_right
        _partition(sample, start, column, cut, left, right)
        _wait(tree, tree.used[0] + 1, right, right + n_right, depth + 1)
        _wait(tree, tree.used[0], left, right, depth + 1)
        tree.used[0] += 2
