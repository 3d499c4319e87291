"""Rows, centred and scaled, times some axes."""

import numpy as np

from granum.engines.tiles.panels import PANEL_BYTES, pack
from granum.engines.tiles.product import ROWS, multiply
from granum.runtime.kernel import Array, inline, kernel, unsigned
from granum.runtime.vector import Vector, fma, lanes_in, load, splat, store, total

BLOCK_ROWS = 8 * ROWS
_NARROW_BYTES = 64


class Projection:
    """In one dtype. Only a row's distance from the centre is rounded to it, so an offset costs no digits."""

    def __init__(self, anchor: Array, mean: Array, factor: Array, axes: Array, dtype: np.dtype) -> None:
        self._centre, scaled = (anchor + mean).astype(dtype), axes * factor
        # A few axes would leave most of a tile's lanes empty.
        self._is_narrow = 2 * len(axes) * dtype.itemsize <= max(PANEL_BYTES, 2 * _NARROW_BYTES)
        lanes = _NARROW_BYTES // dtype.itemsize if self._is_narrow else None
        self._panels = pack(np.ascontiguousarray(scaled), dtype, lanes=lanes)
        self._starts = np.zeros(len(self._panels) * self._panels.shape[2], dtype)  # what the rounded centre misses
        self._starts[: len(axes)] = -(scaled * ((anchor - self._centre) + mean)).sum(axis=1)

    def fill(self, numbers: Array, start: int, out: Array) -> bool:
        """Write the scores of the rows from `start`, and say whether all are finite."""
        tile = np.empty((ROWS, self._panels.shape[2]), out.dtype)
        if self._is_narrow:
            return _project_narrow(numbers, start, self._centre, self._starts, self._panels, tile, out)
        block = np.empty((BLOCK_ROWS, len(self._centre)), out.dtype)
        return _project(numbers, start, self._centre, self._starts, self._panels, block, tile, out)


@inline
def _put(sums: Vector, tile: Array, out: Array, row: int, column: int) -> None:
    """Spare lanes run on into later rows, which must be written afterwards."""
    at, lanes = row * out.shape[1] + column, tile.shape[1]
    if at + lanes <= out.size:
        store(out, at, sums)
    elif row < len(out):
        store(tile, 0, sums)
        for k in range(min(lanes, out.shape[1] - column)):
            out[row, column + k] = tile[0, k]


@kernel
def _project(
    numbers: Array, start: int, centre: Array, starts: Array, panels: Array, block: Array, tile: Array, out: Array
) -> bool:
    lanes, probe = panels.shape[2], splat(out.dtype.type(0), lanes_in(panels, PANEL_BYTES))
    for first in range(0, len(out), BLOCK_ROWS):
        rows = block[: len(out) - first]
        for i in range(len(rows)):
            source, target = numbers[start + first + i], rows[i]
            for j in range(len(target)):
                target[j] = source[j] - centre[j]
        for p in range(len(panels) - 1, -1, -1):
            for top in range(0, len(rows), ROWS):
                row = first + top
                for sums in multiply(load(starts, p * lanes, lanes_in(panels, PANEL_BYTES)), rows, top, panels, p):
                    _put(sums, tile, out, row, p * lanes)
                    probe, row = fma(sums, 0, probe), row + 1
    return total(probe) == 0


@kernel
def _project_narrow(
    numbers: Array, start: int, centre: Array, starts: Array, panels: Array, tile: Array, out: Array
) -> bool:
    (_, depth, lanes), last = panels.shape, start + len(out) - 1
    probe = splat(out.dtype.type(0), lanes_in(panels, _NARROW_BYTES))
    for top in range(0, len(out), 4):
        i = start + top
        a, b = numbers[unsigned(i)], numbers[unsigned(min(i + 1, last))]
        c, d = numbers[unsigned(min(i + 2, last))], numbers[unsigned(min(i + 3, last))]
        for p in range(len(panels) - 1, -1, -1):
            s0 = s1 = s2 = s3 = load(starts, p * lanes, lanes_in(panels, _NARROW_BYTES))
            for j in range(depth):
                axes = load(panels, (p * depth + j) * lanes, lanes_in(panels, _NARROW_BYTES))
                middle = splat(centre[j], lanes_in(panels, _NARROW_BYTES))
                s0, s1 = fma(a[j] - middle, axes, s0), fma(b[j] - middle, axes, s1)
                s2, s3 = fma(c[j] - middle, axes, s2), fma(d[j] - middle, axes, s3)
            _put(s0, tile, out, top, p * lanes)
            _put(s1, tile, out, top + 1, p * lanes)
            _put(s2, tile, out, top + 2, p * lanes)
            _put(s3, tile, out, top + 3, p * lanes)
            probe += (s0 * 0 + s1 * 0) + (s2 * 0 + s3 * 0)
    return total(probe) == 0
