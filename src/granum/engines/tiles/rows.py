"""Rows of a matrix as kernels read them one at a time: a dense block, then perhaps a sparse one."""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from granum.engines.blocks import Blocks
from granum.runtime.kernel import Array, frozen, inline
from granum.runtime.memory import CACHE_LINE
from granum.runtime.partitions import map_partitions
from granum.runtime.vector import Vector, convert, every_other, lane, load, prefetch

_CELLS = 1 << 18  # in a partition
_NO_VALUES, _NO_PLACES = frozen(np.empty(0)), frozen(np.empty(0, np.int64))


class Rows(NamedTuple):
    dense: Array  # (rows, columns) float32 or float64, C-contiguous
    values: Array  # the CSR block's data, as float64
    columns: Array  # its indices, as int64
    starts: Array  # its row starts, as int64; empty if there is no such block
    n_sparse: int


def as_rows(matrix: Blocks) -> Rows:
    """The numbers and the CSR block of `matrix`, copied only where their layout or dtype has to change."""
    numbers, csr = matrix.numbers, matrix.sparse
    dense = frozen(numbers if numbers.flags.c_contiguous else copy_rows(numbers))
    if csr is None:
        return Rows(dense, _NO_VALUES, _NO_PLACES, _NO_PLACES, 0)
    columns, starts = (frozen(np.ascontiguousarray(part, np.int64)) for part in (csr.indices, csr.indptr))
    return Rows(dense, frozen(np.ascontiguousarray(csr.data, np.float64)), columns, starts, int(csr.shape[1]))


def copy_rows(numbers: Array, dtype: DTypeLike | None = None) -> Array:
    """A C-contiguous copy, made on all threads."""
    copy = np.empty(numbers.shape, dtype or numbers.dtype)

    def fill(start: int, stop: int) -> None:
        copy[start:stop] = numbers[start:stop]

    map_partitions(fill, len(copy), max(16, _CELLS // max(1, numbers.shape[1])))
    return copy


@inline
def prefetch_row(dense: Array, i: int) -> None:
    """Start fetching a row. The processor goes on by itself after the first few cache lines."""
    width, line = dense.shape[1], CACHE_LINE // dense.itemsize
    for j in range(0, min(width, 8 * line), line):
        prefetch(dense, i * width + j)
    prefetch(dense, i * width + width - 1)


@inline
def eight(array: Array, at: int) -> Vector:
    """Eight consecutive elements, as float64."""
    return convert(load(array, at, 8), np.float64)


@inline
def add_neighbours(sums: Vector) -> float:
    """The total of eight lanes in NumPy's order, so that distances that tie there tie here."""
    fours = every_other(sums, 0) + every_other(sums, 1)
    twos = every_other(fours, 0) + every_other(fours, 1)
    return lane(twos, 0) + lane(twos, 1)
