"""Whole float32 matrix products from tiles, for operands that change too often to be worth packing."""

from typing import NamedTuple

import numpy as np

from granum.engines.tiles.panels import panel_lanes
from granum.engines.tiles.product import ROWS, Tile, accumulate, repeated, row_starts
from granum.runtime.kernel import Array, inline, subroutine
from granum.runtime.vector import Vector, fma, lane, load, splat, store

LANES = 16  # a cache line; widths are multiples of it
_PANEL = panel_lanes(np.float32)
_TWO_LINES = 2 * LANES


class Place(NamedTuple):
    """Where a matrix lies in a flat array: its first element, and the steps to the next row and the next column."""

    at: int
    down: int
    across: int


@inline
def _add_column(tile: Tile, left: Array, starts: tuple[int, ...], shift: int, column: Vector) -> Tile:
    return (
        fma(lane(load(left, starts[0] + shift, 1), 0), column, tile[0]),
        fma(lane(load(left, starts[1] + shift, 1), 0), column, tile[1]),
        fma(lane(load(left, starts[2] + shift, 1), 0), column, tile[2]),
        fma(lane(load(left, starts[3] + shift, 1), 0), column, tile[3]),
        fma(lane(load(left, starts[4] + shift, 1), 0), column, tile[4]),
        fma(lane(load(left, starts[5] + shift, 1), 0), column, tile[5]),
    )


@inline
def _write(out: Array, at: int, starts: tuple[int, ...], tile: Tile) -> None:
    for r in range(ROWS):
        store(out, at + starts[r], tile[r])


@subroutine
def _whole_panel(left: Array, a: Place, right: Array, b: Place, out: Array, c: Place, n_rows: int, depth: int) -> None:
    for first in range(0, n_rows, ROWS):
        starts, zeros = row_starts(first, n_rows, a.down), repeated(splat(np.float32(0), _PANEL))
        tile = accumulate(zeros, left[a.at :], starts, a.across, right, b.at, b.down, depth)
        _write(out, c.at, row_starts(first, n_rows, c.down), tile)


@subroutine
def _three_lines(left: Array, a: Place, right: Array, b: Place, out: Array, c: Place, n_rows: int, depth: int) -> None:
    """In two parts, since LLVM keeps a vector in registers only if its width is a power of two."""
    for first in range(0, n_rows, ROWS):
        starts = row_starts(first, n_rows, a.down)
        wide, narrow = repeated(splat(np.float32(0), _TWO_LINES)), repeated(splat(np.float32(0), LANES))
        for j in range(depth):
            shift, at = a.at + j * a.across, b.at + j * b.down
            wide = _add_column(wide, left, starts, shift, load(right, at, _TWO_LINES))
            narrow = _add_column(narrow, left, starts, shift, load(right, at + _TWO_LINES, LANES))
        _write(out, c.at, row_starts(first, n_rows, c.down), wide)
        _write(out, c.at + _TWO_LINES, row_starts(first, n_rows, c.down), narrow)


@subroutine
def _one_line(left: Array, a: Place, right: Array, b: Place, out: Array, c: Place, n_rows: int, depth: int) -> None:
    for first in range(0, n_rows, ROWS):
        starts, tile = row_starts(first, n_rows, a.down), repeated(splat(np.float32(0), LANES))
        for j in range(depth):
            tile = _add_column(tile, left, starts, a.at + j * a.across, load(right, b.at + j * b.down, LANES))
        _write(out, c.at, row_starts(first, n_rows, c.down), tile)


@subroutine
def multiply_into(
    left: Array, a: Place, right: Array, b: Place, out: Array, c: Place, n_rows: int, depth: int, width: int
) -> None:
    """Write the (n_rows, depth) matrix at `a` times the (depth, width) one at `b` to `c`.

    Rows of `b` and `c` are contiguous, with room for `width` rounded up to LANES. Each sum runs in order.
    """
    done = 0
    while done < width:
        b_part, c_part = Place(b.at + done, b.down, b.across), Place(c.at + done, c.down, c.across)
        if width - done > _PANEL - LANES:  # for fewer columns, a panel would waste up to three quarters of the work
            _whole_panel(left, a, right, b_part, out, c_part, n_rows, depth)
            done += _PANEL
        elif width - done > _TWO_LINES:
            _three_lines(left, a, right, b_part, out, c_part, n_rows, depth)
            done += 3 * LANES
        else:
            _one_line(left, a, right, b_part, out, c_part, n_rows, depth)
            done += LANES
