"""A tile of queries against a panel of rows on the grid: nearly every row is ruled out without leaving the registers.

Each query has a *limit*: no row whose score reaches it can be a neighbour. The rows below it are measured exactly.
"""

from typing import NamedTuple

import numpy as np

from granum.engines.neighbors.found import Found, offer, reach, wanted
from granum.engines.neighbors.metrics import COSINE, Metric, dense_distance, from_sum, to_sum
from granum.engines.tiles.grid import FAR, LANES, MARGIN, Grid, Snapped, empty_rows, mirrored, score_limit, snap_rows
from granum.engines.tiles.product import ROWS, accumulate, multiply, repeated
from granum.engines.tiles.rows import prefetch_row
from granum.runtime.kernel import Array, inline, signed, subroutine
from granum.runtime.memory import aligned_zeros, round_up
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

_BISECTIONS = 8
_LONGEST = 1e150  # the square of a longer distance may overflow


class Gridded(NamedTuple):
    """The training rows."""

    dense: Array
    order: Array  # int32: the row at each place of the panels
    panels: Snapped
    grid: Grid
    metric: Metric


class Batch(NamedTuple):
    """Some queries, and room to work on them."""

    dense: Array
    snapped: Snapped
    limits: Array  # int32; nothing is below those that fill up the last tile
    scores: Array  # (ROWS, LANES) int32: a tile
    lowest: Array  # (ROWS, at least 2k) int32
    waiting: Array  # (room, 3) int32: the query, row and score of each pair that is still to be measured


def new_batch(queries: Array, grid: Grid, k: int, room: int) -> Batch:
    snapped = empty_rows(*queries.shape)
    snap_rows(queries, mirrored(grid), snapped)
    limits = np.full(len(snapped.pairs), -(2**31), np.int32)
    limits[: len(queries)] = FAR
    scores, lowest = (aligned_zeros((ROWS, width), np.int32) for width in (LANES, round_up(2 * k, LANES)))
    return Batch(queries, snapped, limits, scores, lowest, np.empty((room, 3), np.int32))


@inline
def tighten(batch: Batch, q: int, distance: float, rows: Gridded) -> None:
    """The query wants no row beyond this distance."""
    length = np.sqrt(to_sum(distance, rows.metric)) if rows.metric.kind == COSINE else distance
    batch.limits[q] = min(batch.limits[q], score_limit(rows.grid, length, batch.snapped.half_norms[q]))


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
    low, high = signed(least(lows)), signed(greatest(highs))
    for _ in range(_BISECTIONS):
        middle, count = low + high >> 1, 0
        for at in range(0, len(scores), LANES):
            count += count_bits(bits(load(scores, at, LANES) <= middle))
        enough = k - 1 - count >> 63  # a mask, since a branch would be mispredicted half the time
        low, high = middle + (enough & low - middle), high + (enough & middle - high)
    return high


@subroutine
def preview(batch: Batch, first: int, rows: Gridded, visits: Array, k: int) -> None:
    """Set a tile's limits from the lowest score in each lane of some panels, which spares measuring most early rows."""
    lowest, panels, snapped, at = batch.lowest, rows.panels, batch.snapped, 0
    for place in range(0, lowest.size, LANES):
        store(lowest, place, splat(np.int32(FAR), LANES))
    for p in visits:
        tile = multiply(load(panels.half_norms, p * LANES, LANES), snapped.pairs, first, panels.pairs, p)
        floor = select(load(panels.excess, p * LANES, LANES) > 0, FAR, splat(np.int32(-FAR), LANES))
        for r in range(ROWS):
            store(lowest[r], at, minimum(load(lowest[r], at, LANES), maximum(tile[r], floor)))
        at = at + LANES if at + LANES < lowest.shape[1] else 0
    for q in range(first, min(first + ROWS, len(batch.dense))):
        score = _above_kth(lowest[q - first], k)
        steps = np.sqrt(2.0 * (score + snapped.half_norms[q] + 1)) + rows.grid.slack + snapped.excess[q]
        length = steps * MARGIN / rows.grid.scale
        if score < FAR and length < _LONGEST:
            tighten(batch, q, from_sum(length * length, rows.metric), rows)


@inline
def _folded(scores: Vector) -> Vector:
    """The least of each four lanes: one comparison then serves four registers."""
    halves = minimum(half(scores, 0), half(scores, 1))
    return minimum(half(halves, 0), half(halves, 1))


@inline
def sift(batch: Batch, first: int, rows: Gridded, p: int, ahead: tuple[int, int] | None, count: int) -> int:
    """Add to the `count` that are waiting the pairs of a tile that are below their limits. Return the new count."""
    queries, scores, waiting = batch.snapped.pairs, batch.scores, batch.waiting
    depth, start = queries.shape[1], repeated(load(rows.panels.half_norms, p * LANES, LANES))
    at = first * depth
    starts = (at, at + depth, at + 2 * depth, at + 3 * depth, at + 4 * depth, at + 5 * depth)
    tile = accumulate(start, queries, starts, 1, rows.panels.pairs, p * depth * LANES, LANES, depth, ahead)
    limits, near = batch.limits[first:], 0
    for r in range(ROWS):
        near |= bits(_folded(tile[r]) < limits[r])
    if not near:
        return count
    for r in range(ROWS):
        store(scores, r * LANES, tile[r])
    for r in range(ROWS):
        lanes = bits(load(scores, r * LANES, LANES) < limits[r])
        while lanes:
            k = lowest_bit(lanes)
            waiting[count, 0], waiting[count, 1], waiting[count, 2] = first + r, rows.order[p * LANES + k], scores[r, k]
            lanes, count = lanes & lanes - 1, count + 1
    return count


@subroutine
def settle(batch: Batch, rows: Gridded, count: int, found: Found) -> None:
    """Measure the waiting pairs that are still below their limits."""
    waiting = batch.waiting
    for at in range(min(count, LANES)):
        prefetch_row(rows.dense, waiting[at, 1])
    for at in range(count):
        q, row = signed(waiting[at, 0]), signed(waiting[at, 1])
        if waiting[at, 2] < batch.limits[q] and wanted(found, q, 0.0, row):
            offer(found, q, dense_distance(batch.dense[q], rows.dense[row], rows.metric), row)
            tighten(batch, q, reach(found, q), rows)
