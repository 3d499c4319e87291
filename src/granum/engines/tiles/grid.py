"""Rows snapped to a grid of 16-bit integers, where the tile product is exact and up to twice as fast as in float32.

A row is centred, scaled, pulled in to a ball if it lies outside, and rounded. Pulling in brings no two rows further
apart, and rounding moves each by at most half a step in each column. So a distance on the grid, less `slack`, is a
lower bound on the true one for any input; with `slack` and both rows' `excess` added, it is an upper bound. Searches
rule rows out by these bounds and settle the rest in float64: the choice of grid decides their speed, never a result.

A *score* is one row's half norm less its product with another: half their squared distance, but for the other's half
norm. It fits int32. Half norms are rounded down.
"""

import math
from typing import NamedTuple

import numpy as np

from granum.engines.tiles.panels import panel_lanes
from granum.engines.tiles.product import ROWS
from granum.engines.tiles.rows import eight, prefetch_row
from granum.runtime.kernel import Array, frozen, inline, kernel, subroutine
from granum.runtime.memory import aligned_zeros, round_up
from granum.runtime.partitions import map_partitions
from granum.runtime.vector import (
    convert,
    fma,
    lane_numbers,
    load,
    maximum,
    minimum,
    nearest_whole,
    select,
    splat,
    store,
    total,
)

LANES = panel_lanes(np.int32)
FAR = 2**31 - 1  # the score of a place that holds no row
MARGIN = 1 + 1e-9  # covers the rounding of a distance that is computed in float64
_LARGEST = 32767.0
_FINEST_SCALE = 1e150  # below its inverse, squares underflow in float64
_SAMPLE_CELLS = 1 << 17
_CELLS = 1 << 20  # in a partition
_AHEAD = 16  # rows


class Grid(NamedTuple):
    centre: Array  # (columns,) float64
    steps: Array  # (columns,) float64: grid steps in a unit of each column
    scale: float  # grid steps in a unit of distance
    slack: float  # the most steps that rounding can move two rows
    radius: float  # in steps


class Snapped(NamedTuple):
    pairs: Array  # int32, two columns in each: (rows, pairs), or as panels (panels, pairs, LANES)
    half_norms: Array  # (rows,) int32; FAR after the last row
    rounding: Array  # (rows,) float32: how many steps rounding moved each row
    excess: Array  # (rows,) float32: how many steps outside the ball each row was


def sample_rows(dense: Array) -> Array:
    """Up to about a thousand evenly spaced rows, as float64."""
    wanted = min(max(_SAMPLE_CELLS // max(1, dense.shape[1]), 128), 1024)
    return dense[:: max(1, len(dense) // wanted) | 1].astype(np.float64)


def middle(sample: Array) -> Array:
    """Each column's median. It is one of the column's values, so taking it off undoes a shift exactly."""
    return np.sort(sample, axis=0)[len(sample) // 2].copy()


def lay_grid(sample: Array, centre: Array, factors: Array | None = None) -> Grid:
    """A grid whose ball holds rows like the sample's, wild ones aside. Distances multiply columns by `factors`."""
    factors = np.ones(len(centre)) if factors is None else factors
    with np.errstate(over="ignore", invalid="ignore"):
        offsets = (sample - centre) * factors
        norms = np.sort(np.sqrt(np.einsum("ij,ij->i", offsets, offsets)))
    reach = 1.25 * min(norms[-1], 4 * norms[len(norms) * 98 // 100] or norms[-1])
    slack = math.sqrt(len(centre)) * MARGIN
    radius = _LARGEST - slack - 1
    scale = min(radius / float(reach), _FINEST_SCALE) if 0 < reach < np.inf else 1.0
    return Grid(np.array(centre), factors * scale, scale, slack, radius)


def mirrored(grid: Grid) -> Grid:
    """The grid for the left side of a product, which then adds to a half norm to give a score."""
    return Grid(grid.centre, -grid.steps, grid.scale, grid.slack, grid.radius)


def empty_rows(n_rows: int, n_columns: int) -> Snapped:
    """Room for rows on the grid, filled up to whole tiles with at least one that is FAR."""
    count = round_up(n_rows + 1, ROWS)
    return _empty((count, (n_columns + 1) // 2), count)


def snap_panels(dense: Array, grid: Grid, order: Array | None = None, out: Snapped | None = None) -> Snapped:
    """C-contiguous rows on the grid, as panels. `order` is int32."""
    rows, chosen = frozen(dense), np.arange(len(dense), dtype=np.int32) if order is None else order
    count, depth = round_up(len(chosen), LANES), (dense.shape[1] + 1) // 2
    snapped = _empty((count // LANES, depth, LANES), count) if out is None else out

    def fill(start: int, stop: int) -> None:
        _snap_panels(rows, chosen, grid, snapped, np.zeros((LANES, depth), np.int32), start, stop)

    map_partitions(fill, count // LANES, max(1, _CELLS // (LANES * (dense.shape[1] + 16))))
    return snapped


def _empty(shape: tuple[int, ...], count: int) -> Snapped:
    rounding, excess = np.zeros((2, count), np.float32)
    return Snapped(aligned_zeros(shape, np.int32), np.full(count, FAR, np.int32), rounding, excess)


@inline
def score_limit(grid: Grid, distance: float, half_norm: int) -> int:
    """No row whose score reaches this is within `distance` of the row that has this half norm."""
    steps = distance * grid.scale * MARGIN + grid.slack
    return int(min(steps * steps * 0.5 - half_norm + 2, FAR))


@inline
def _round_row(row: Array, grid: Grid, shrink: float, out: Array) -> tuple[float, float]:
    """Write the nearest grid point. Return its squared norm, and its squared distance from the row."""
    whole = len(row) if len(row) >= 8 else 0
    norms = errors = splat(0.0, 8)
    for first in range(0, whole, 8):
        j = min(first, whole - 8)  # the last vector overlaps the one before
        place = (eight(row, j) - load(grid.centre, j, 8)) * load(grid.steps, j, 8) * shrink
        point = nearest_whole(minimum(maximum(place, -_LARGEST), _LARGEST))
        is_new = lane_numbers(8) >= first - j
        norms = select(is_new, fma(point, point, norms), norms)
        errors = select(is_new, fma(place - point, place - point, errors), errors)
        store(out, j, convert(convert(point, np.int32), np.int16))
    norm, error = (total(norms), total(errors)) if whole else (0.0, 0.0)
    for j in range(np.uintp(whole), np.uintp(len(row))):
        value = (row[j] - grid.centre[j]) * grid.steps[j] * shrink
        step = np.rint(value) if abs(value) <= _LARGEST else 0.0
        norm, error = norm + step * step, error + (value - step) * (value - step)
        out[j] = np.int16(step)
    return norm, error


@subroutine
def _pull_in(row: Array, grid: Grid, out: Array) -> tuple[float, float, float]:
    """As `_round_row`, for a row that may lie outside the ball; then its excess."""
    squared = 0.0
    for j in range(len(row)):
        squared += ((row[j] - grid.centre[j]) * grid.steps[j]) ** 2
    if not squared < np.inf:  # so far out that any point of the ball gives a lower bound
        for j in range(len(out)):
            out[j] = 0
        return 0.0, 0.0, np.inf
    length = max(np.sqrt(squared), grid.radius)
    norm, error = _round_row(row, grid, grid.radius / length, out)
    return norm, error, (length - grid.radius) * (1 + 1e-6)


@inline
def _snap(row: Array, grid: Grid, pairs: Array, snapped: Snapped, at: int) -> None:
    out, excess = pairs.view(np.int16), 0.0
    norm, error = _round_row(row, grid, 1.0, out)
    if not (norm < (grid.radius - grid.slack) ** 2 and error <= 0.25 * len(row)):
        norm, error, excess = _pull_in(row, grid, out)
    snapped.half_norms[at], snapped.excess[at] = np.int32(norm * 0.5), excess
    snapped.rounding[at] = np.sqrt(np.float32(error))


@kernel
def snap_rows(dense: Array, grid: Grid, out: Snapped) -> None:
    """Put C-contiguous rows on the grid, in the room that `empty_rows` made."""
    for i in range(len(dense)):
        _snap(dense[i], grid, out.pairs[i], out, i)


@kernel
def _snap_panels(dense: Array, order: Array, grid: Grid, out: Snapped, scratch: Array, start: int, stop: int) -> None:
    depth = scratch.shape[1]
    for p in range(start, stop):
        for k in range(LANES):
            at = p * LANES + k
            if at < len(order):
                prefetch_row(dense, order[min(at + _AHEAD, len(order) - 1)])
                _snap(dense[np.uintp(order[at])], grid, scratch[k], out, at)
            else:
                for j in range(depth):
                    scratch[k, j] = 0
        for first in range(0, LANES, 4):
            for j in range(depth):
                for k in range(4):
                    out.pairs[p, j, np.uintp(first + k)] = scratch[np.uintp(first + k), j]
