"""Search through the k-d tree: nearer side first, and no box that is out of reach."""

import numpy as np

from granum.engines.neighbors.found import Found, offer, reach
from granum.engines.neighbors.metrics import MINKOWSKI, SEQUENTIAL, Metric, add_term, distance, from_sum, term, to_sum
from granum.engines.neighbors.scan import LANES, lane_sums
from granum.engines.neighbors.tree import BOX_LANES, POINT, Tree, build_tree
from granum.engines.tiles.rows import Rows
from granum.runtime.kernel import Array, frozen, inline, kernel
from granum.runtime.memory import round_up
from granum.runtime.partitions import map_partitions
from granum.runtime.threads import checkpoint
from granum.runtime.vector import (
    bits,
    convert,
    greatest,
    lane,
    lane_numbers,
    least,
    load,
    lowest_bit,
    maximum,
    select,
    splat,
    total,
)

_CELLS_A_CALL = 1 << 26
_NEIGHBOURHOOD = 128  # rows; queries are sorted by the nodes of about this size that they fall in


class Descent:
    """A search for dense rows, under any metric but GOWER."""

    def __init__(self, rows: Rows, metric: Metric) -> None:
        self._rows, self._metric, n_columns = rows, metric, rows.dense.shape[1]
        self._tree = build_tree(rows.dense, metric.factors, LANES)
        self._box_factors = np.zeros(round_up(n_columns, BOX_LANES))
        self._box_factors[:n_columns] = metric.factors
        self.batch, self.cost = 8192, min(250 << min(n_columns // 2, 20), len(rows.dense) * n_columns // 4 + 250)

    def arrange(self, dense: Array) -> Array:
        """An order of the queries in which each finds most of what it reads in cache."""
        keys, queries = np.empty(len(dense), np.int64), frozen(dense)
        map_partitions(lambda start, stop: _locate(self._tree, queries, keys, start, stop), len(dense), 1 << 15)
        keys.sort()
        return keys & 0xFFFFFFFF

    def search(self, queries: Rows, found: Found) -> None:
        nodes, bounds = np.empty(self._tree.depth + 1, np.uint32), np.empty(self._tree.depth + 1)
        scratch, done = (self._box_factors, np.zeros(len(self._box_factors)), nodes, bounds), 0
        while done < len(queries.dense):
            checkpoint()
            done = _search(queries, self._rows, self._tree, self._metric, found, scratch, done)


@kernel
def _locate(tree: Tree, queries: Array, keys: Array, start: int, stop: int) -> None:
    """Several queries go down side by side, since each step waits for the one before."""
    for first in range(start, stop, 16):
        block, rows, moving = keys[first : min(first + 16, stop)], queries[first:], True
        for k in range(len(block)):
            block[k] = 0
        while moving:
            moving = False
            for k in range(len(block)):
                node = tree.nodes[np.uintp(block[k])]
                goes_on = (node["child"] > 0) & (node["stop"] - node["start"] > _NEIGHBOURHOOD)
                child = node["child"] + (rows[k, np.uintp(node["column"])] > node["cut"])
                block[k] += goes_on * (child - block[k])
                moving |= goes_on
        for k in range(len(block)):
            block[k] = np.int64(tree.nodes[block[k]]["start"]) << 32 | first + k


@inline
def _box_sum(box: Array, point: Array, factors: Array, halves: int) -> float:
    sums = splat(0.0, BOX_LANES)
    for j in range(0, len(point), BOX_LANES):
        low, high = (
            convert(load(box, j, BOX_LANES), np.float64),
            convert(load(box, len(point) + j, BOX_LANES), np.float64),
        )
        outside = maximum(maximum(low - load(point, j, BOX_LANES), load(point, j, BOX_LANES) - high), 0)
        sums = add_term(sums, outside * load(factors, j, BOX_LANES), halves)
    return total(sums) if halves else greatest(sums)


@inline
def _search_leaf(
    queries: Rows, q: int, rows: Rows, tree: Tree, at: int, metric: Metric, found: Found, limit: float
) -> float:
    """Offer a leaf's rows, nearest first. Return the new limit on sums."""
    start, stop, alike = tree.nodes[at]["start"], tree.nodes[at]["stop"], tree.nodes[at]["child"] == POINT
    sums = lane_sums(queries.dense[q], tree.columns, start, tree.columns.shape[1], metric)
    left = (lane_numbers(LANES) < stop - start) & (sums <= limit)
    is_exact, place = metric.kind != MINKOWSKI and len(metric.factors) < SEQUENTIAL, start
    while bits(left):
        k = 0 if alike else lowest_bit(bits(left & (sums == least(select(left, sums, np.inf)))))
        row = tree.order[np.uintp(place + k)]
        kept = offer(
            found, q, from_sum(lane(sums, k), metric) if is_exact else distance(queries, q, rows, row, metric), row
        )
        limit = to_sum(reach(found, q), metric)
        if alike:  # its rows are in order, so the first that is refused ends it
            place += 1
            if place == stop or not kept:
                break
        else:
            left &= (lane_numbers(LANES) != k) & (sums <= limit)
    return limit


@kernel
def _search(
    queries: Rows,
    rows: Rows,
    tree: Tree,
    metric: Metric,
    found: Found,
    scratch: tuple[Array, Array, Array, Array],
    first: int,
) -> int:
    """Search from query `first` until the time is up, and return the next."""
    (box_factors, point, waiting, bounds), cells = scratch, 0
    for q in range(first, len(queries.dense)):
        if cells > _CELLS_A_CALL:
            return q
        for j in range(len(metric.factors)):
            point[j] = queries.dense[q, j]
        limit, height = to_sum(reach(found, q), metric), 1
        waiting[0], bounds[0] = 0, 0.0
        while height:
            height -= 1
            at = waiting[np.uintp(height)]
            if bounds[np.uintp(height)] > limit or _box_sum(tree.boxes[at], point, box_factors, metric.halves) > limit:
                continue
            while tree.nodes[at]["child"] > 0:
                node = tree.nodes[at]
                column = np.uintp(node["column"])
                past = point[column] - node["cut"]
                bound = term(past * box_factors[column], metric.halves)
                waiting[np.uintp(height)], bounds[np.uintp(height)] = node["child"] + (past <= 0), bound
                at, height = np.uint32(node["child"] + (past > 0)), height + (bound <= limit)
            limit = _search_leaf(queries, q, rows, tree, at, metric, found, limit)
            cells += LANES * (len(point) + found.k // 8)
    return len(queries.dense)
