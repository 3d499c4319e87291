"""Euclidean search by tiles: the product on the grid rules out nearly every row without leaving the registers."""

import math

import numpy as np

from granum.engines.neighbors.found import Found, offer, reach, wanted
from granum.engines.neighbors.metrics import COSINE, Metric, dense_distance, from_sum, to_sum
from granum.engines.tiles.grid import (
    FAR,
    LANES,
    MARGIN,
    Grid,
    Snapped,
    empty_rows,
    lay_grid,
    middle,
    mirrored,
    sample_rows,
    score_limit,
    snap_panels,
    snap_rows,
)
from granum.engines.tiles.product import ROWS, accumulate, multiply, repeated
from granum.engines.tiles.rows import Rows, prefetch_row
from granum.runtime.kernel import Array, inline, kernel
from granum.runtime.memory import aligned_zeros, round_up
from granum.runtime.partitions import partitions
from granum.runtime.threads import checkpoint
from granum.runtime.vector import (
    Vector,
    bits,
    count_bits,
    greatest,
    half,
    least,
    load,
    lowest_bit,
    maximum,
    minimum,
    select,
    splat,
    store,
)

_PRODUCTS_A_CALL = 1 << 33
_QUERY_BYTES = 1 << 18  # a batch stays in the second-level cache while every panel passes by
_PREVIEW_ROWS, _PREVIEW_ROWS_A_NEIGHBOUR = 1024, 64
_BISECTIONS = 8


class Screen:
    """A search for dense rows, under EUCLIDEAN or COSINE."""

    def __init__(self, rows: Rows, metric: Metric) -> None:
        self._rows, self._metric, sample = rows, metric, sample_rows(rows.dense)
        self._grid = lay_grid(sample, middle(sample), metric.factors)
        self._panels = snap_panels(rows.dense, self._grid)
        n_panels, depth, _ = self._panels.pairs.shape
        self.batch = ROWS * min(max(_QUERY_BYTES // (4 * ROWS * depth), 4), 128)
        self.cost = len(rows.dense) * (depth + 2) // 64
        # Panels go in a scattered order: in a sorted table, each would else be nearer than all before it.
        stride = next(
            step for step in range(int(n_panels * 0.618) + 1, 2 * n_panels + 1) if math.gcd(step, n_panels) == 1
        )
        self._visits = np.arange(n_panels + 1) * stride % n_panels

    def search(self, queries: Rows, found: Found) -> None:
        n_queries, n_columns = queries.dense.shape
        snapped, scores = empty_rows(n_queries, n_columns), np.empty((ROWS, LANES), np.int32)
        snap_rows(queries.dense, mirrored(self._grid), snapped)
        limits, waiting = np.full(len(snapped.pairs), -(2**31), np.int32), np.empty((n_queries * LANES, 3), np.int32)
        limits[:n_queries] = FAR
        if found.k:
            n_previewed = max(_PREVIEW_ROWS, _PREVIEW_ROWS_A_NEIGHBOUR * found.k) // LANES
            lowest = aligned_zeros((ROWS, round_up(2 * found.k, LANES)), np.int32)
            visits = self._visits[:-1][:n_previewed]
            _preview(snapped, n_queries, self._panels, visits, self._grid, self._metric, found.k, lowest, limits)
        size = _PRODUCTS_A_CALL // (n_queries * LANES * (n_columns + 16) * (1 + found.k // 16)) + 1
        for start, stop in partitions(len(self._visits) - 1, size):
            checkpoint()
            sides, scratch = (queries.dense, snapped, self._rows.dense, self._panels), (limits, scores, waiting)
            _search(*sides, self._visits[start : stop + 1], self._grid, self._metric, found, scratch)


@inline
def _limit(distance: float, half_norm: int, grid: Grid, metric: Metric) -> int:
    return score_limit(grid, np.sqrt(to_sum(distance, metric)) if metric.kind == COSINE else distance, half_norm)


@inline
def _above_kth(scores: Array, k: int) -> int:
    """A score that at least k of these do not exceed, and not many more. FAR if too many of them are."""
    lows, highs, count = splat(np.int32(FAR), LANES), splat(np.int32(-FAR), LANES), 0
    for at in range(0, len(scores), LANES):
        some = load(scores, at, LANES)
        lows, highs = minimum(lows, some), maximum(highs, select(some < FAR, some, -FAR))
        count += count_bits(bits(some < FAR))
    if count < k:
        return FAR
    low, high = np.int64(least(lows)), np.int64(greatest(highs))
    for _ in range(_BISECTIONS):
        middle, count = low + high >> 1, 0
        for at in range(0, len(scores), LANES):
            count += count_bits(bits(load(scores, at, LANES) <= middle))
        enough = k - 1 - count >> 63  # a mask, since a branch would be mispredicted half the time
        low, high = middle + (enough & low - middle), high + (enough & middle - high)
    return high


@kernel
def _preview(
    snapped: Snapped,
    n_queries: int,
    panels: Snapped,
    visits: Array,
    grid: Grid,
    metric: Metric,
    k: int,
    lowest: Array,
    limits: Array,
) -> None:
    """Set first limits from the lowest score in each lane of some panels, which spares measuring most early rows."""
    for q in range(0, n_queries, ROWS):
        for at in range(0, lowest.size, LANES):
            store(lowest, at, splat(np.int32(FAR), LANES))
        at = 0
        for p in visits:
            tile = multiply(load(panels.half_norms, p * LANES, LANES), snapped.pairs, q, panels.pairs, p)
            floor = select(load(panels.excess, p * LANES, LANES) > 0, FAR, splat(np.int32(-FAR), LANES))
            for r in range(ROWS):
                store(lowest[r], at, minimum(load(lowest[r], at, LANES), maximum(tile[r], floor)))
            at = at + LANES if at + LANES < lowest.shape[1] else 0
        for r in range(min(ROWS, n_queries - q)):
            score, half_norm = _above_kth(lowest[r], k), snapped.half_norms[q + r]
            steps = np.sqrt(2.0 * (score + half_norm + 1)) + grid.slack + snapped.excess[q + r]
            if score < FAR and steps / grid.scale < 1e150:
                limits[q + r] = _limit(from_sum((steps * MARGIN / grid.scale) ** 2, metric), half_norm, grid, metric)


@inline
def _sift(
    queries: Array, n_queries: int, panels: Snapped, p: int, following: int, scratch: tuple[Array, Array, Array]
) -> int:
    """List the (query, lane, score) of panel `p` that are below the query's limit, and return how many they are."""
    (limits, scores, waiting), depth, count = scratch, queries.shape[1], 0
    stride = max(1, LANES * ROWS // len(queries))
    for q in range(0, n_queries, ROWS):
        at, start = q * depth, repeated(load(panels.half_norms, p * LANES, LANES))
        starts = (at, at + depth, at + 2 * depth, at + 3 * depth, at + 4 * depth, at + 5 * depth)
        ahead = ((following * LANES + min(q // ROWS * stride, LANES - stride)) * depth, stride)
        tile = accumulate(start, queries, starts, 1, panels.pairs, p * depth * LANES, LANES, depth, ahead)
        own, near = limits[q:], 0
        for r in range(ROWS):
            near |= bits(_folded(tile[r]) < own[r])
        if not near:
            continue
        for r in range(ROWS):
            store(scores, r * LANES, tile[r])
        for r in range(ROWS):
            lanes = bits(load(scores, r * LANES, LANES) < own[r])
            while lanes:
                k = lowest_bit(lanes)
                waiting[count, 0], waiting[count, 1], waiting[count, 2] = q + r, k, scores[r, k]
                lanes, count = lanes & lanes - 1, count + 1
    return count


@inline
def _folded(scores: Vector) -> Vector:
    """The least of each four lanes: one comparison then serves four registers."""
    halves = minimum(half(scores, 0), half(scores, 1))
    return minimum(half(halves, 0), half(halves, 1))


@kernel
def _search(
    queries: Array,
    snapped: Snapped,
    dense: Array,
    panels: Snapped,
    visits: Array,
    grid: Grid,
    metric: Metric,
    found: Found,
    scratch: tuple[Array, Array, Array],
) -> None:
    """Visit all but the last of the listed panels."""
    limits, _, waiting = scratch
    for q in range(len(queries)):
        limits[q] = min(limits[q], _limit(reach(found, q), snapped.half_norms[q], grid, metric))
    for visit in range(len(visits) - 1):
        p = visits[visit]
        count = _sift(snapped.pairs, len(queries), panels, p, visits[visit + 1], scratch)
        for at in range(min(count, LANES)):
            prefetch_row(dense, p * LANES + waiting[at, 1])
        for at in range(count):
            q, row = np.int64(waiting[at, 0]), p * LANES + waiting[at, 1]
            if waiting[at, 2] < limits[q] and wanted(found, q, 0.0, row):
                offer(found, q, dense_distance(queries[q], dense[row], metric), row)
                limits[q] = min(limits[q], _limit(reach(found, q), snapped.half_norms[q], grid, metric))
