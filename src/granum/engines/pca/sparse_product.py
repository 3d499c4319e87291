"""Sparse rows less a rank-one shift, times a few dense columns."""

from typing import Any

import numpy as np

from granum.runtime.kernel import Array, frozen, kernel, unsigned
from granum.runtime.partitions import map_partitions
from granum.runtime.vector import fma, load, splat, store

_LANES = 32
_WORK = 1 << 20  # multiplications in a partition


def shifted_product(rows: Any, right: Array, left_shift: Array, right_shift: Array, out: Array | None = None) -> Array:
    """`rows @ right - outer(left_shift, right_shift)` in float64, for CSR rows."""
    n_rows, result = rows.shape[0], np.empty((rows.shape[0], right.shape[1])) if out is None else out
    if not result.size:
        return result
    entries = frozen(rows.data), frozen(rows.indices), frozen(rows.indptr)
    dense = [frozen(np.ascontiguousarray(part, np.float64)) for part in (right, left_shift, right_shift)]

    def fill(start: int, stop: int) -> None:
        _multiply(*entries, dense[0], dense[1], dense[2], start, stop, result)

    n_parts = 1 + (rows.nnz + n_rows) * max(right.shape[1], 8) // _WORK
    map_partitions(fill, n_rows, -(-n_rows // min(n_parts, 64)))
    return result


@kernel
def _multiply(
    values: Array,
    columns: Array,
    starts: Array,
    right: Array,
    left_shift: Array,
    right_shift: Array,
    start: int,
    stop: int,
    out: Array,
) -> None:
    width = out.shape[1]
    for i in range(start, stop):
        own, entries = out[i], range(unsigned(starts[i]), unsigned(starts[i + 1]))
        if width >= _LANES:
            for first in range(0, width, _LANES):
                k = min(first, width - _LANES)  # the last vector overlaps the one before
                sums = splat(-left_shift[i], _LANES) * load(right_shift, k, _LANES)
                for at in entries:
                    sums = fma(load(right, columns[at] * width + k, _LANES), values[at], sums)
                store(own, k, sums)
        else:
            for k in range(width):
                own[k] = -left_shift[i] * right_shift[k]
            for at in entries:
                value, other = values[at], right[unsigned(columns[at])]
                for k in range(width):
                    own[k] += value * other[k]
