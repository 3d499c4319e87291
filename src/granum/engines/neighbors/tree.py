"""A k-d tree: each node's tight box is cut at the middle of its longest side (Alsabti, Ranka and Singh)."""

from typing import NamedTuple

import numpy as np

from granum.runtime.kernel import Array, frozen, inline, kernel, signed, unsigned
from granum.runtime.partitions import map_partitions
from granum.runtime.threads import checkpoint, parallel_map, thread_count
from granum.runtime.vector import greatest, lane_numbers, least, load, maximum, minimum, select, splat

# `child` is the first of two consecutive nodes, or one of the two marks of a leaf.
NODE = np.dtype([("start", "i4"), ("stop", "i4"), ("child", "i4"), ("column", "i4"), ("cut", "f8")])
LEAF, POINT = 0, -1  # the rows of a POINT are all alike, and may be any number
OVERRUN = 64  # elements after each column, which a vector may read
_CELLS_A_CALL = 1 << 26
_ROWS_FOR_THREADS = 8192
_NEIGHBOURHOOD = 96  # rows; queries are sorted by the nodes of about this size that they fall in


class Tree(NamedTuple):
    columns: Array  # (columns, rows + OVERRUN): the rows, in the order of the leaves
    order: Array  # (rows,) int32: the row at each place, rising within a leaf
    nodes: Array  # NODE; the root is first. Values up to `cut` go to the first child
    boxes: Array  # (nodes, 2, columns): the least and greatest values
    depth: int  # no path has more nodes


def build_tree(dense: Array, factors: Array, leaf_size: int) -> Tree:
    """Sides are compared after multiplying them by `factors`."""
    n_rows, n_columns = dense.shape
    columns, order = np.zeros((n_columns, n_rows + OVERRUN), dense.dtype), np.arange(n_rows, dtype=np.int32)

    def transpose(start: int, stop: int) -> None:
        columns[:, start:stop] = dense[start:stop].T

    map_partitions(transpose, n_rows, max(64, (1 << 18) // n_columns))
    share = n_rows // (2 * thread_count()) + 1 if thread_count() > 1 else n_rows
    trunk_leaf = max(share, _ROWS_FOR_THREADS)
    if n_rows <= trunk_leaf:
        return _grow(columns, order, factors, 0, n_rows, leaf_size)
    trunk = _grow(columns, order, factors, 0, n_rows, trunk_leaf)
    sizes = trunk.nodes["stop"] - trunk.nodes["start"]
    tips = sorted(np.flatnonzero(trunk.nodes["child"] == LEAF).tolist(), key=lambda tip: -sizes[tip])

    def grow_branch(tip: int) -> Tree:
        return _grow(columns, order, factors, int(trunk.nodes["start"][tip]), int(trunk.nodes["stop"][tip]), leaf_size)

    branches, first = parallel_map(grow_branch, tips), len(trunk.nodes)
    for tip, branch in zip(tips, branches, strict=True):
        children = branch.nodes["child"]
        children[children > 0] += first - 1
        trunk.nodes[tip] = branch.nodes[0]
        first += len(children) - 1
    nodes = np.concatenate([trunk.nodes.view(np.uint8), *(branch.nodes[1:].view(np.uint8) for branch in branches)])
    boxes = np.concatenate([trunk.boxes, *(branch.boxes[1:] for branch in branches)])
    depth = trunk.depth + max((branch.depth for branch in branches), default=0)
    return Tree(columns, order, nodes.view(NODE), boxes, depth)


def _grow(columns: Array, order: Array, factors: Array, start: int, stop: int, leaf_size: int) -> Tree:
    capacity = 5 * (stop - start) // leaf_size + 8
    nodes, boxes = np.zeros(capacity, NODE), np.zeros((capacity, 2, len(columns)), columns.dtype)
    nodes[0] = (start, stop, LEAF, 0, 0.0)
    state = np.array([0, 1, 0, 0])
    scratch = np.empty(stop - start, np.uint32), np.empty(stop - start, columns.dtype), np.empty(stop - start, np.int32)
    while state[0] < state[1]:
        checkpoint()
        if state[1] + 2 > len(nodes):
            nodes, boxes = (np.concatenate([array, np.zeros_like(array)]) for array in (nodes, boxes))
        _split_nodes(Tree(columns, order, nodes, boxes, 0), frozen(factors), leaf_size, state, scratch)
    return Tree(columns, order, nodes[: state[1]], boxes[: state[1]], int(state[3]))


@inline
def _measure(tree: Tree, node: int, start: int, stop: int) -> None:
    for j in range(len(tree.columns)):
        column = tree.columns[j]
        low = high = splat(column[start], 16)
        for at in range(start, stop, 16):
            values = select(lane_numbers(16) < stop - at, load(column, at, 16), low)
            low, high = minimum(values, low), maximum(values, high)
        tree.boxes[node, 0, j], tree.boxes[node, 1, j] = least(low), greatest(high)


@inline
def _move(values: Array, places: Array, spare: Array) -> None:
    for i in range(len(values)):
        spare[places[i]] = values[i]
    for i in range(len(values)):
        values[i] = spare[i]


@inline
def _partition(tree: Tree, start: int, stop: int, column: int, cut: float, scratch: tuple[Array, Array, Array]) -> int:
    """Move the rows up to the cut to the front, keeping both sides in order. Return how many they are."""
    places, spare_values, spare_rows = scratch
    values, n_left = tree.columns[column, start:stop], 0
    for i in range(len(values)):
        n_left += values[i] <= cut
    lefts = 0
    for i in range(len(values)):
        goes_right = signed(values[i] > cut)
        places[i] = lefts + (-goes_right & (n_left + i - 2 * lefts))
        lefts += 1 - goes_right
    for j in range(len(tree.columns)):
        _move(tree.columns[j, start:stop], places, spare_values)
    _move(tree.order[start:stop], places, spare_rows)
    return n_left


@kernel
def _split_nodes(tree: Tree, factors: Array, leaf_size: int, state: Array, scratch: tuple[Array, Array, Array]) -> None:
    """Go on, level by level, until out of nodes or time. `state`: next node, nodes, end of this level, levels."""
    nodes, cells = tree.nodes, 0
    while state[0] < state[1] <= len(nodes) - 2 and cells < _CELLS_A_CALL:
        at, child = state[0], state[1]
        if at == state[2]:
            state[2], state[3] = child, state[3] + 1
        state[0] += 1
        node, box = nodes[at], tree.boxes[at]
        start, stop = signed(node["start"]), signed(node["stop"])
        _measure(tree, at, start, stop)
        if stop - start <= leaf_size:
            continue
        longest, column = 0.0, -1
        for j in range(len(factors)):
            side = (np.float64(box[1, j]) - np.float64(box[0, j])) * factors[j]
            longest, column = (side, j) if side > longest else (longest, column)
        if column < 0:
            node["child"] = POINT
            continue
        low, high = np.float64(box[0, column]), np.float64(box[1, column])
        cut = 0.5 * low + 0.5 * high
        node["child"], node["column"], node["cut"] = child, column, cut if low <= cut < high else low
        middle = start + _partition(tree, start, stop, column, node["cut"], scratch)
        nodes[child]["start"], nodes[child]["stop"] = start, middle
        nodes[child + 1]["start"], nodes[child + 1]["stop"] = middle, stop
        state[1] += 2
        cells += (stop - start) * len(factors)


def arrange(nodes: Array, dense: Array) -> Array:
    """An order of the queries in which each is near the one before, and finds most of what it reads in cache."""
    keys, queries = np.empty(len(dense), np.int64), frozen(dense)
    map_partitions(lambda start, stop: _locate(nodes, queries, keys, start, stop), len(dense), 1 << 14)
    keys.sort()
    return keys & 0xFFFFFFFF


@kernel
def _locate(nodes: Array, queries: Array, keys: Array, start: int, stop: int) -> None:
    """Several queries go down side by side, since each step waits for the one before."""
    for first in range(start, stop, 16):
        block, rows, moving = keys[first : min(first + 16, stop)], queries[first:], True
        for k in range(len(block)):
            block[k] = 0
        while moving:
            moving = False
            for k in range(len(block)):
                node = nodes[unsigned(block[k])]
                goes_on = (node["child"] > 0) & (node["stop"] - node["start"] > _NEIGHBOURHOOD)
                child = node["child"] + (rows[k, unsigned(node["column"])] > node["cut"])
                block[k] += goes_on * (child - block[k])
                moving |= goes_on
        for k in range(len(block)):
            block[k] = signed(nodes[block[k]]["start"]) << 32 | first + k
