"""Weighted products of every pair of a few dense columns, in one pass and in float64.

The tile engine is quicker for many columns, but its panels are wider than most tables.
"""

import numpy as np

from granum.engines.convex.linear.design import LANES, Design, buffer_row, prefetch_dense
from granum.engines.convex.linear.sweeps import partition_rows, row_at
from granum.runtime.kernel import Array, frozen, inline, kernel, unsigned
from granum.runtime.memory import aligned_zeros, round_up
from granum.runtime.partitions import map_partitions
from granum.runtime.vector import REGISTER_BYTES, Vector, fma, lane, load, splat, store

MOST_COLUMNS = 96

_BLOCK_ROWS = 48
_STRIP = max(2, REGISTER_BYTES // 8)  # lanes
_NOTHING = frozen(np.empty(0))


def column_products(
    design: Design, rows: Array, weights: Array | None, targets: Array = _NOTHING, anchor: float = 0.0
) -> Array:
    """Among the centred columns, the constant and, if there are any, the targets less `anchor`."""
    n_rows, width = len(rows) or len(design.dense), design.dense.shape[1] + 1 + bool(len(targets))
    room = round_up(width, LANES)
    arrays = frozen(rows), _NOTHING if weights is None else frozen(weights), frozen(targets)

    def add_up(start: int, stop: int) -> Array:
        space = aligned_zeros((_BLOCK_ROWS + room, room), np.float64)
        block, sums = space[:_BLOCK_ROWS], space[_BLOCK_ROWS:]
        _add_products(design, *arrays, float(anchor), start, stop, block, np.ones(_BLOCK_ROWS), sums)
        return sums

    parts = map_partitions(add_up, n_rows, partition_rows(n_rows, n_rows * (room + LANES) ** 2 / 24, room * room))
    lower = sum(parts[1:], parts[0])[:width, :width]
    return np.where(np.tri(width, dtype=bool), lower, lower.T)


@kernel
def _add_products(
    design: Design,
    rows: Array,
    weights: Array,
    targets: Array,
    anchor: float,
    start: int,
    stop: int,
    block: Array,
    factors: Array,
    sums: Array,
) -> None:
    room = block.shape[1]
    for first in range(start, stop, _BLOCK_ROWS):
        count = min(_BLOCK_ROWS, stop - first)
        for i in range(count):
            prefetch_dense(design, row_at(rows, min(first + i + _BLOCK_ROWS, stop - 1)))
            buffer_row(design, row_at(rows, first + i), block, i * room)
            if len(targets):
                block[i, design.dense.shape[1] + 1] = targets[unsigned(first + i)] - anchor
            if len(weights):
                factors[i] = weights[unsigned(first + i)]
        for j in range(0, room, LANES):
            for strip in range(0, j + LANES, _STRIP):
                _add_tile(block, count, factors, j, strip, sums)


@inline
def _add_tile(block: Array, count: int, factors: Array, j: int, strip: int, sums: Array) -> None:
    """The products of eight columns from `j` with a strip of others."""
    room = block.shape[1]
    s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = splat(0.0, _STRIP)
    for i in range(count):
        values, at = load(block, i * room + strip, _STRIP) * factors[i], i * room + j
        s0, s1 = _add(values, block, at, s0), _add(values, block, at + 1, s1)
        s2, s3 = _add(values, block, at + 2, s2), _add(values, block, at + 3, s3)
        s4, s5 = _add(values, block, at + 4, s4), _add(values, block, at + 5, s5)
        s6, s7 = _add(values, block, at + 6, s6), _add(values, block, at + 7, s7)
    at = j * room + strip
    for part in (s0, s1, s2, s3, s4, s5, s6, s7):
        store(sums, at, load(sums, at, _STRIP) + part)
        at += room


@inline
def _add(values: Vector, block: Array, at: int, sums: Vector) -> Vector:
    return fma(values, lane(load(block, at, 1), 0), sums)
