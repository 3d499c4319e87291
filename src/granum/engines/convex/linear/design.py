"""The rows of a linear model's matrix, and their products with coefficients. Every sum is in float64.

A dense row is read where it lies, and centred into a buffer whose next lane is the intercept's constant 1.
"""

from typing import NamedTuple

import numpy as np

from granum.engines.blocks import Blocks
from granum.engines.tiles.rows import copy_rows, eight
from granum.runtime.kernel import Array, frozen, inline, signed, unsigned
from granum.runtime.memory import CACHE_LINE, aligned_zeros, round_up
from granum.runtime.vector import (
    convert,
    fma,
    gather_listed,
    lane_numbers,
    lanes_in,
    load,
    prefetch,
    select,
    splat,
    store,
    total,
)

LANES = 8


class Design(NamedTuple):
    dense: Array  # (rows, columns) C-contiguous, float32 or float64
    factors: Array  # (padded,) a buffered row is the row times these, less the offsets
    offsets: Array  # (padded,) the centre; then -1 if there is an intercept; then zeros
    values: Array  # the CSR block's data, in the dense block's dtype
    columns: Array  # its indices, as uint32
    starts: Array  # its row starts, as int64; empty if there is no such block
    n_sparse: int


def design_of(matrix: Blocks, centre: Array, intercept: bool) -> Design:
    numbers, csr = matrix.numbers, matrix.sparse
    width = numbers.shape[1]
    dtype = numbers.dtype if csr is None else np.result_type(numbers, csr.dtype) if width else csr.dtype
    if numbers.dtype != dtype or not numbers.flags.c_contiguous:
        numbers = copy_rows(numbers, dtype)
    factors, offsets = aligned_zeros((2, round_up(width + 1, LANES)), np.float64)
    factors[:width], offsets[:width], offsets[width] = 1, centre, -float(intercept)
    if csr is None:
        values, columns, starts = np.empty(0, dtype), np.empty(0, np.uint32), np.empty(0, np.int64)
    else:
        values, starts = np.ascontiguousarray(csr.data, dtype), np.ascontiguousarray(csr.indptr, np.int64)
        columns = np.ascontiguousarray(csr.indices, np.int32 if csr.indices.itemsize == 4 else np.uint32)
    arrays = frozen(values), frozen(columns.view(np.uint32)), frozen(starts)
    return Design(frozen(numbers), factors, offsets, *arrays, int(matrix.widths[2]))


def has_intercept(design: Design) -> bool:
    return bool(design.offsets[design.dense.shape[1]])


def row_cost(design: Design) -> float:
    """Roughly the processor cycles that it takes to read a row and multiply it twice."""
    return 12 + len(design.offsets) / 2 + 4 * len(design.values) / max(1, len(design.dense))


@inline
def buffer_row(design: Design, row: int, buffer: Array, at: int) -> None:
    dense, factors, offsets = design.dense, design.factors, design.offsets
    width, padded = dense.shape[1], len(offsets)
    if row * width + padded <= dense.size:  # the lanes that run on into the next row are multiplied by zero
        for j in range(0, padded, LANES):
            store(buffer, at + j, eight(dense, row * width + j) * load(factors, j, LANES) - load(offsets, j, LANES))
    else:
        for j in range(0, padded, LANES):
            store(buffer, at + j, 0.0 - load(offsets, j, LANES))
        for j in range(width):
            store(buffer, at + j, load(buffer, at + j, 1) + convert(load(dense, row * width + j, 1), np.float64))


@inline
def sparse_span(design: Design, row: int) -> tuple[int, int]:
    if not design.n_sparse:
        return 0, 0
    return design.starts[unsigned(row)], design.starts[unsigned(row + 1)]


@inline
def sparse_product(design: Design, row: int, slopes: Array) -> float:
    values, columns = design.values, design.columns
    at, stop = sparse_span(design, row)
    sums, last = splat(0.0, LANES), min(stop, len(values) - LANES)
    while at < last:  # lanes that run on into the next row are masked, which costs less than a loop over the rest
        sums = fma(
            select(lane_numbers(LANES) < stop - at, eight(values, at), 0.0), gather_listed(slopes, columns, at), sums
        )
        at += LANES
    for place in range(at, stop):  # the same sums, where a whole vector would leave the array
        value = select(lane_numbers(LANES) == (place - at) % LANES, splat(np.float64(values[place]), LANES), 0.0)
        sums = fma(value, slopes[columns[place]], sums)
    return total(sums)


@inline
def prefetch_dense(design: Design, row: int) -> None:
    """The processor goes on by itself after a row's first few cache lines."""
    width, line = design.dense.shape[1], lanes_in(design.dense, CACHE_LINE)
    at, last = row * width, row * width + min(width - 1, 8 * line)
    while at < last:
        prefetch(design.dense, at)
        at += line
    prefetch(design.dense, last)


@inline
def prefetch_sparse(design: Design, row: int) -> None:
    start, stop = sparse_span(design, row)
    for at in range(start, min(stop, start + 128), 16):
        prefetch(design.values, at)
        prefetch(design.values, at + 8)
        prefetch(design.columns, at)


@inline
def sparse_column(design: Design, at: int) -> int:
    return signed(design.columns[unsigned(at)])
