"""Columns of numbers as ranks, which keep all that a split can see of them: order and ties."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from granum.runtime.kernel import Array, frozen, kernel
from granum.runtime.partitions import map_partitions

Result = TypeVar("Result")

GAP_RANK = 0  # known values rank from 1, with no holes


def map_column_groups(work: Callable[[int, Array], Result], numbers: Array) -> list[Result]:
    """`work(first, columns)` for groups of adjacent columns, in parallel. `columns` is a copy, one column a row."""
    n_rows, n_columns = numbers.shape
    cells, strides = flat_cells(numbers)

    def copy_and_work(first: int, stop: int) -> Result:
        columns = np.empty((stop - first, n_rows), numbers.dtype)
        _copy_columns(cells, *strides, first, columns)
        return work(first, columns)

    # Wide enough to use the cache lines of a row-major table, narrow enough to add little memory.
    return map_partitions(copy_and_work, n_columns, max(1, min(16, n_columns // 8), 50_000 // max(n_rows, 1)))


def flat_cells(numbers: Array) -> tuple[Array, tuple[int, int]]:
    """The cells in memory order, with the steps to the next row and column: one compiled variant for both layouts."""
    n_rows, n_columns = numbers.shape
    if numbers.flags.f_contiguous:
        return frozen(numbers.ravel("F")), (1, n_rows)
    return frozen(numbers.ravel()), (n_columns, 1)


@kernel
def _copy_columns(cells: Array, row_step: int, column_step: int, first: int, columns: Array) -> None:
    for start in range(0, columns.shape[1], 128):
        for j in range(len(columns)):
            block, source = columns[j, start : start + 128], cells[start * row_step + (first + j) * column_step :]
            for i in range(len(block)):
                block[i] = source[np.uint64(i * row_step)]


def rank_columns(columns: Array) -> tuple[Array, Array]:
    """For float columns (one a row, overwritten): each one's rows in ascending order, gaps first, and their ranks."""
    integers = columns.view(f"i{columns.itemsize}")  # NumPy's vector sort gives up on a column with a NaN
    gap = np.iinfo(integers.dtype).min
    _order_as_integers(columns.reshape(-1), integers.reshape(-1), gap)
    order = np.argsort(integers, axis=1)
    ranks = np.empty(columns.shape, np.uint32)
    _number_runs(integers, order, gap, ranks)
    return order, ranks


@kernel
def _order_as_integers(values: Array, same_bits: Array, gap: int) -> None:
    for i in range(len(values)):
        bits = same_bits[i]
        same_bits[i] = gap if values[i] != values[i] else gap - bits if bits < 0 else bits


@kernel
def _number_runs(columns: Array, order: Array, gap: int, ranks: Array) -> None:
    for j in range(len(columns)):
        column, ranked = columns[j], ranks[j]
        rank, previous = GAP_RANK, gap
        for row in order[j]:
            value = column[np.uint64(row)]
            rank += value != previous
            ranked[np.uint64(row)], previous = rank, value
