"""Rows snapped to a grid of 16-bit integers, where the tile product is exact and up to twice as fast as in float32.

A row is centred, scaled, pulled in to a ball if it lies outside, and rounded. Pulling in brings no two rows further
apart, and rounding moves each by at most half a step in each column. So a distance on the grid, less `slack`, is a
lower bound on the true one for any input; with `slack` and both rows' `excess` added, it is an upper bound. Searches
rule rows out by these bounds and settle the rest in float64: the choice of grid decides their speed, never a result.

A *score* is one row's half norm less its product with another: half their squared distance, but for the other's half
norm. It fits int32.
"""

import math
from typing import NamedTuple

import numpy as np

from granum.engines.tiles.panels import panel_lanes
from granum.engines.tiles.product import ROWS
from granum.engines.tiles.rows import eight
from granum.runtime.kernel import Array, frozen, inline, kernel, subroutine
from granum.runtime.memory import aligned_zeros, round_up
from granum.runtime.partitions import map_partitions
from granum.runtime.vector import convert, fma, load, maximum, minimum, nearest_whole, splat, store, total

LANES = panel_lanes(np.int32)
FAR = 2**31 - 1  # the score of a place that holds no row
MARGIN = 1 + 1e-9  # covers the rounding of a distance that is computed in float64
_LARGEST = 32767.0
_FINEST_SCALE = 1e150  # below its inverse, squares underflow in float64
_SAMPLE_CELLS = 1 << 17
_CELLS = 1 << 19  # in a partition


class Grid(NamedTuple):
    centre: Array  # (columns,) float64
    steps: Array  # (columns,) float64: grid steps in a unit of each column
    scale: float  # grid steps in a unit of distance
    slack: float  # in steps
    radius: float  # in steps


class Snapped(NamedTuple):
    pairs: Array  # int32, two columns in each: (rows, pairs), or as panels (panels, pairs, LANES)
    half_norms: Array  # (rows,) int32; FAR after the last row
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
    slack = math.sqrt(len(centre)) + 1.5  # the 1.5 is for halving norms and for square roots in float32
    radius = _LARGEST - slack
    scale = min(radius / float(reach), _FINEST_SCALE) if 0 < reach < np.inf else 1.0
    return Grid(np.array(centre), factors * scale, scale, slack, radius)


def mirrored(grid: Grid) -> Grid:
    """The grid for the left side of a product, which then adds to a half norm to give a score."""
    return Grid(grid.centre, -grid.steps, grid.scale, grid.slack, grid.radius)


def snap_rows(dense: Array, grid: Grid) -> Snapped:
    """C-contiguous rows on the grid, filled up to whole tiles."""
    count = round_up(len(dense), ROWS)
    snapped = _empty((count, (dense.shape[1] + 1) // 2), count)
    rows, size = frozen(dense), max(1, _CELLS // dense.shape[1])
    map_partitions(lambda start, stop: _snap_rows(rows, grid, snapped, start, stop), len(dense), size)
    return snapped


def snap_panels(dense: Array, grid: Grid) -> Snapped:
    """C-contiguous rows on the grid, as panels."""
    count, depth = round_up(len(dense), LANES), (dense.shape[1] + 1) // 2
    snapped, rows = _empty((count // LANES, depth, LANES), count), frozen(dense)

    def fill(start: int, stop: int) -> None:
        _snap_panels(rows, grid, snapped, np.zeros((LANES, depth), np.int32), start, stop)

    map_partitions(fill, count // LANES, max(1, _CELLS // (LANES * dense.shape[1])))
    return snapped


def _empty(shape: tuple[int, ...], count: int) -> Snapped:
    return Snapped(aligned_zeros(shape, np.int32), np.full(count, FAR, np.int32), np.zeros(count, np.float32))


@inline
def score_limit(grid: Grid, distance: float, half_norm: int) -> int:
    """No row whose score reaches this is within `distance` of the row that has this half norm."""
    steps = distance * grid.scale * MARGIN + grid.slack
    return int(min(steps * steps * 0.5 - half_norm + 2, FAR))


@inline
def fill_panel(pairs: Array, rows: Array, panel: Array) -> None:
    """Put the given rows of `pairs` in the first lanes of a panel."""
    for first in range(0, len(rows), 4):
        last = len(rows) - 1
        a, b = pairs[rows[first]], pairs[rows[min(first + 1, last)]]
        c, d = pairs[rows[min(first + 2, last)]], pairs[rows[min(first + 3, last)]]
        for j in range(pairs.shape[1]):
            lanes = panel[j, first:]
            lanes[0], lanes[1], lanes[2], lanes[3] = a[j], b[j], c[j], d[j]


@inline
def _round_row(row: Array, grid: Grid, shrink: float, out: Array) -> tuple[float, float]:
    """Write the nearest grid point; return the squared norms before and after rounding."""
    whole = len(row) & ~7
    before = after = splat(0.0, 8)
    for j in range(0, whole, 8):
        place = (eight(row, j) - load(grid.centre, j, 8)) * load(grid.steps, j, 8) * shrink
        point = nearest_whole(minimum(maximum(place, -_LARGEST), _LARGEST))
        before, after = fma(place, place, before), fma(point, point, after)
        store(out, j, convert(convert(point, np.int32), np.int16))
    squared, rounded = total(before), total(after)
    for j in range(np.uintp(whole), np.uintp(len(row))):
        value = (row[j] - grid.centre[j]) * grid.steps[j] * shrink
        step = np.rint(value) if abs(value) <= _LARGEST else 0.0
        squared, rounded = squared + value * value, rounded + step * step
        out[j] = np.int16(step)
    return squared, rounded


@subroutine
def _snap(row: Array, grid: Grid, pairs: Array, snapped: Snapped, at: int) -> None:
    out, shrink = pairs.view(np.int16), 1.0
    for attempt in range(2):
        squared, rounded = _round_row(row, grid, shrink, out)
        if attempt or squared <= grid.radius * grid.radius:
            break
        if not squared < np.inf:  # so far out that any point of the ball gives a lower bound
            for j in range(len(out)):
                out[j] = 0
            snapped.excess[at], rounded = np.inf, 0.0
            break
        snapped.excess[at], shrink = np.sqrt(squared) * (1 + 1e-6) - grid.radius, grid.radius / np.sqrt(squared)
    snapped.half_norms[at] = np.int32(rounded * 0.5)


@kernel
def _snap_rows(dense: Array, grid: Grid, snapped: Snapped, start: int, stop: int) -> None:
    for i in range(start, stop):
        _snap(dense[i], grid, snapped.pairs[i], snapped, i)


_IN_ORDER = np.arange(LANES)


@kernel
def _snap_panels(dense: Array, grid: Grid, snapped: Snapped, scratch: Array, start: int, stop: int) -> None:
    for p in range(start, stop):
        count = min(LANES, len(dense) - p * LANES)
        for k in range(count):
            _snap(dense[p * LANES + k], grid, scratch[k], snapped, p * LANES + k)
        for k in range(count, LANES):
            for j in range(scratch.shape[1]):
                scratch[k, j] = 0
        fill_panel(scratch, _IN_ORDER, snapped.pairs[p])
