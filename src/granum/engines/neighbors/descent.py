"""Search through the k-d tree: the nearest box first, and none that is out of reach.

Boxes and rows are taken in the order of their *keys*. A key is the leading bits of a sum of terms, which order as the
sums do, followed by the number of its lane: so the least key tells at once which is nearest, and about how near.
"""

from typing import NamedTuple

import numpy as np

from granum.engines.neighbors.fans import UNUSED, WIDTH, Fans, merge_levels
from granum.engines.neighbors.found import Found, offer, reach, wanted
from granum.engines.neighbors.metrics import MINKOWSKI, SEQUENTIAL, Metric, add_term, distance, from_sum, to_sum
from granum.engines.neighbors.scan import LANES, lane_sums
from granum.engines.neighbors.tree import Tree, build_tree
from granum.engines.tiles.rows import Rows
from granum.runtime.kernel import Array, inline, kernel, signed, unsigned
from granum.runtime.memory import aligned_zeros
from granum.runtime.threads import checkpoint
from granum.runtime.vector import (
    Vector,
    bits,
    convert,
    lane,
    lane_numbers,
    least,
    load,
    maximum,
    reinterpret,
    select,
    splat,
    store,
)

_CELLS_A_CALL = 1 << 26
_LANE_BITS = LANES - 1


class _Walk(NamedTuple):
    """One thread's way through the fans, by height."""

    waiting: Array  # (depth, WIDTH) int32: the keys of the slots that are still to be visited
    path: Array  # (depth,) uint32: the fans
    trail: Array  # (depth,) uint32: the slots by which the last query first went down
    sums: Array  # (LANES,) float64: those of a leaf's rows


class Descent:
    """A search for dense rows, under any metric but GOWER."""

    def __init__(self, rows: Rows, metric: Metric) -> None:
        self._rows, self._metric, n_columns = rows, metric, rows.dense.shape[1]
        self._tree = build_tree(rows.dense, metric.factors, LANES)
        self._fans, self.nodes = merge_levels(self._tree), self._tree.nodes
        self.batch, self.cost = 4096, min(250 << min(n_columns // 2, 20), len(rows.dense) * n_columns // 4 + 250)

    def search(self, queries: Rows, found: Found) -> None:
        depth, done = self._tree.depth + 1, 0
        path, trail = np.zeros((2, depth), np.uint32)
        walk = _Walk(aligned_zeros((depth, WIDTH), np.int32), path, trail, aligned_zeros(LANES, np.float64))
        while done < len(queries.dense):
            checkpoint()
            done = _search(queries, self._rows, self._tree, self._fans, self._metric, found, walk, done)


@inline
def _leading_bits(sums: Vector) -> Vector:
    return convert(reinterpret(sums, np.int64) >> 32, np.int32) & UNUSED - _LANE_BITS


@inline
def _last_key(found: Found, q: int, metric: Metric) -> int:
    """No greater key is within reach."""
    return lane(_leading_bits(splat(to_sum(reach(found, q), metric), 1)), 0) | _LANE_BITS


@inline
def _outside(query: Array, boxes: Array, j: int) -> Vector:
    low, high = load(boxes, 2 * j * WIDTH, WIDTH), load(boxes, (2 * j + 1) * WIDTH, WIDTH)
    return maximum(maximum(low - query[j], query[j] - high), 0)


@inline
def _box_keys(query: Array, fans: Fans, fan: int, metric: Metric) -> Vector:
    sums, boxes = splat(0.0, WIDTH), fans.boxes[fan]
    if metric.halves == 4:
        for j in range(len(query)):
            sums = add_term(sums, _outside(query, boxes, j) * metric.factors[j], 4)
    else:
        for j in range(len(query)):
            sums = add_term(sums, _outside(query, boxes, j) * metric.factors[j], metric.halves)
    return _leading_bits(sums) | load(fans.slots[fan], 0, WIDTH)


@inline
def _search_leaf(
    queries: Rows, q: int, rows: Rows, tree: Tree, link: Array, metric: Metric, found: Found, kept: Array, limit: int
) -> int:
    """Offer a leaf's rows, nearest first. Return the new last key."""
    start, size = link[0], link[1]
    sums = lane_sums(queries.dense[q], tree.columns, start, tree.columns.shape[1], metric)
    keys = select(lane_numbers(LANES) < max(size, 1), _leading_bits(sums) | lane_numbers(LANES), UNUSED)
    store(kept, 0, sums)
    is_exact = metric.kind != MINKOWSKI and len(metric.factors) < SEQUENTIAL
    while bits(keys <= limit):
        key = least(keys)
        keys, k = select(keys == key, UNUSED, keys), unsigned(key & _LANE_BITS)
        place = start + np.intp(k)
        row = signed(tree.order[unsigned(place)])
        length = from_sum(kept[k], metric) if is_exact else distance(queries, q, rows, row, metric)
        for copy in range(place, max(place + 1, start - size)):  # only a POINT has several, and they are in order
            row = signed(tree.order[unsigned(copy)])
            if size < 0 and not wanted(found, q, length, row):
                break
            offer(found, q, length, row)
        limit = _last_key(found, q, metric)
    return limit


@inline
def _retrace(query: Array, fans: Fans, metric: Metric, walk: _Walk, known: int) -> tuple[int, int, Vector]:
    """Follow the last query's way down for as long as its boxes hold this one. Return the height, fan and keys there.

    No step waits for the one before, as each would if it had to find the nearest box.
    """
    height, fan = 0, unsigned(0)
    while True:
        keys, slot = _box_keys(query, fans, fan, metric), walk.trail[unsigned(height)]
        if height == known or not bits(keys == slot):
            return height, fan, keys
        store(walk.waiting, height * WIDTH, select(keys == slot, UNUSED, keys))
        walk.path[unsigned(height)], fan, height = fan, unsigned(fans.links[fan, slot, 0]), height + 1


@kernel
def _search(
    queries: Rows, rows: Rows, tree: Tree, fans: Fans, metric: Metric, found: Found, walk: _Walk, first: int
) -> int:
    """Search from query `first` until the time is up, and return the next."""
    cells = known = 0
    for q in range(first, len(queries.dense)):
        if cells > _CELLS_A_CALL:
            return q
        query, limit = queries.dense[q], _last_key(found, q, metric)
        height, fan, keys = _retrace(query, fans, metric, walk, known)
        known, is_first_descent = height, True
        while True:
            if not bits(keys <= limit):
                if not height:
                    break
                height, is_first_descent = height - 1, False
                keys, fan = load(walk.waiting, height * WIDTH, WIDTH), walk.path[unsigned(height)]
                continue
            key = least(keys)
            keys, link = select(keys == key, UNUSED, keys), fans.links[fan, unsigned(key & _LANE_BITS)]
            if link[1]:
                limit = _search_leaf(queries, q, rows, tree, link, metric, found, walk.sums, limit)
                cells += LANES * (len(query) + found.k // 8)
                continue
            if is_first_descent:
                walk.trail[unsigned(height)], known = key & _LANE_BITS, height + 1
            store(walk.waiting, height * WIDTH, keys)
            walk.path[unsigned(height)], fan, height = fan, unsigned(link[0]), height + 1
            keys = _box_keys(query, fans, fan, metric)
    return len(queries.dense)
