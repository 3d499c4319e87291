"""Sums and products of columns about a centre, on the tile engine.

A block of rows is centred into strips of a panel's width, which serve as both sides of the product. Sums run in the
rows' own dtype within a block, and in float64 across blocks.
"""

import operator
from collections.abc import Callable, Iterator
from functools import reduce

import numpy as np

from granum.engines.tiles.panels import PANEL_BYTES, panel_lanes
from granum.engines.tiles.product import ROWS, accumulate, panel_row, repeated
from granum.runtime.blas import serial_blas
from granum.runtime.kernel import Array, frozen, inline, kernel, signed
from granum.runtime.memory import CACHE_LINE, aligned_zeros, round_up
from granum.runtime.partitions import partitions
from granum.runtime.threads import checkpoint, parallel_map, thread_count
from granum.runtime.vector import REGISTER_BYTES, convert, fma, lanes_in, load, prefetch, splat, store

_BLOCK_ROWS = 128  # one strip of them fits the first-level cache
_PARTITION_ROWS = 8192  # with fewer, clearing and adding a partition's products would show
_PARTITION_WORK = 1 << 25  # multiplications: the least that is worth a thread
_CALL_WORK = 1 << 33
_WAVE_BYTES = 1 << 25
_WIDE, _LIBRARY_ROWS = 256, 1024


def centred_products(numbers: Array, centre: Array, roots: Array | None) -> tuple[Array, Array]:
    """With z = numbers - centre and weights roots², the weighted sums of z and of zz'."""
    (n_rows, width), dtype = numbers.shape, numbers.dtype
    if REGISTER_BYTES < 64 and width >= _WIDE and n_rows >= _WIDE:
        return _by_library(numbers, centre, roots)
    lanes = panel_lanes(dtype)
    n_strips = -(-width // lanes)
    cells, steps = frozen(numbers.ravel("K")), (width, 1) if numbers.flags.c_contiguous else (1, n_rows)
    padded = np.zeros(n_strips * lanes, dtype)
    padded[:width] = centre
    factors = np.empty(0, dtype) if roots is None else roots.astype(dtype)
    row_work = width * n_strips * lanes

    def add_up(span: tuple[int, int]) -> Array:
        strips = aligned_zeros((n_strips, _BLOCK_ROWS, lanes), dtype)
        totals = aligned_zeros((n_strips, width + ROWS, lanes), np.float64)  # a strip's last row holds its sums
        for start, stop in partitions(span[1] - span[0], round_up(_CALL_WORK // row_work + 1, _BLOCK_ROWS)):
            checkpoint()
            _add_rows(
                cells, steps[0], steps[1], width, padded, factors, span[0] + start, span[0] + stop, strips, totals
            )
        return totals

    parts = _each_partition(add_up, n_rows, row_work)
    totals = next(parts)
    for part in parts:
        _add_triangle(part, totals)
    products = np.empty((width, width))
    _unfold(totals, products)
    return totals[:, -1].reshape(-1)[:width], products


def _by_library(numbers: Array, centre: Array, roots: Array | None) -> tuple[Array, Array]:
    """The same by BLAS. Without AVX-512 our tiles are no faster on wide rows, and it may have wider instructions."""
    (n_rows, width), dtype = numbers.shape, numbers.dtype
    origin, factors = centre.astype(dtype), np.ones(n_rows, dtype) if roots is None else roots.astype(dtype)

    def add_up(span: tuple[int, int]) -> Array:
        totals, products = np.zeros((width + 1, width)), np.empty((width, width), dtype)
        size = min(_LIBRARY_ROWS, span[1] - span[0], max(_BLOCK_ROWS, 4 * _CALL_WORK // width**2))
        room = np.empty_like(numbers[:size])
        for start in range(*span, size):
            checkpoint()
            rows = slice(start, min(start + size, span[1]))
            block = np.subtract(numbers[rows], origin, out=room[: rows.stop - start])
            if roots is not None:
                block *= factors[rows, None]
            totals[:-1] += np.matmul(block.T, block, out=products)
            totals[-1] += factors[rows] @ block
        return totals

    with serial_blas():
        totals = reduce(operator.iadd, _each_partition(add_up, n_rows, width * width))
    return totals[-1], totals[:-1]


def _each_partition(add_up: Callable[[tuple[int, int]], Array], n_rows: int, row_work: int) -> Iterator[Array]:
    """In order, and in waves, so that few partitions' totals are held at once."""
    spans = _spans(n_rows, row_work)
    wave = thread_count() * max(1, _WAVE_BYTES // (8 * row_work * thread_count()))
    return (part for at in range(0, len(spans), wave) for part in parallel_map(add_up, spans[at : at + wave]))


def _spans(n_rows: int, row_work: int) -> list[tuple[int, int]]:
    """A power of two of equal partitions, which the usual numbers of cores share evenly."""
    count = 1
    while n_rows * row_work > count * _PARTITION_WORK and (count == 1 or n_rows > count * _PARTITION_ROWS):
        count *= 2
    return partitions(n_rows, round_up(-(-n_rows // count), _BLOCK_ROWS))


@kernel
def _add_rows(
    cells: Array,
    row_step: int,
    column_step: int,
    width: int,
    centre: Array,
    roots: Array,
    start: int,
    stop: int,
    strips: Array,
    totals: Array,
) -> None:
    for first in range(start, stop, _BLOCK_ROWS):
        count = min(_BLOCK_ROWS, stop - first)
        # A whole vector may run on into the next row: those lanes lie past the last column, and nothing reads them.
        if column_step == 1 and (first + count - 1) * width + len(centre) <= len(cells):
            _centre_rows(cells, first * width, width, count, centre, strips)
        else:
            _centre_cells(cells[first * row_step :], row_step, column_step, width, count, centre, strips)
        for strip in range(len(strips)):
            _weigh(strips[strip], count, roots[first:], totals[strip, -1])
        for strip in range(len(strips)):
            _multiply(strips, strip, width, count, totals[strip])


@inline
def _centre_rows(cells: Array, at: int, width: int, count: int, centre: Array, strips: Array) -> None:
    lanes = strips.shape[2]
    for i in range(count):
        for strip in range(len(strips)):
            values = panel_row(cells, at + i * width + strip * lanes) - panel_row(centre, strip * lanes)
            store(strips, (strip * _BLOCK_ROWS + i) * lanes, values)


@inline
def _centre_cells(
    cells: Array, row_step: int, column_step: int, width: int, count: int, centre: Array, strips: Array
) -> None:
    lanes = signed(lanes_in(strips, PANEL_BYTES))
    for j in range(width):
        column, middle = strips[j // lanes, :, j % lanes], centre[j]
        for i in range(count):
            column[i] = cells[np.uintp(i * row_step + j * column_step)] - middle


@inline
def _weigh(strip: Array, count: int, roots: Array, sums: Array) -> None:
    """Scale each row by the root of its weight, if there are weights, and add the weighted rows to `sums`."""
    lanes = strip.shape[1]
    total = splat(strip.dtype.type(0), lanes_in(strip, PANEL_BYTES))
    for i in range(count):
        if len(roots):
            values = panel_row(strip, i * lanes) * roots[i]
            store(strip, i * lanes, values)
            total = fma(values, roots[i], total)
        else:
            total += panel_row(strip, i * lanes)
    store(sums, 0, load(sums, 0, lanes_in(strip, PANEL_BYTES)) + convert(total, np.float64))


@inline
def _multiply(strips: Array, strip: int, width: int, count: int, totals: Array) -> None:
    """Add the products of one strip's columns with those from its first on."""
    lanes = signed(lanes_in(strips, PANEL_BYTES))
    zeros = repeated(splat(strips.dtype.type(0), lanes_in(strips, PANEL_BYTES)))
    for j in range(strip * lanes, width, ROWS):
        for ahead in range(j * lanes, (j + ROWS) * lanes, CACHE_LINE // 8):
            prefetch(totals, ahead)
        starts = (
            _column_start(j, width, lanes),
            _column_start(j + 1, width, lanes),
            _column_start(j + 2, width, lanes),
            _column_start(j + 3, width, lanes),
            _column_start(j + 4, width, lanes),
            _column_start(j + 5, width, lanes),
        )
        at = j * lanes
        for sums in accumulate(zeros, strips, starts, lanes, strips, strip * _BLOCK_ROWS * lanes, lanes, count):
            store(totals, at, load(totals, at, lanes_in(strips, PANEL_BYTES)) + convert(sums, np.float64))
            at += lanes


@inline
def _column_start(column: int, width: int, lanes: int) -> int:
    column = min(column, width - 1)
    return column // lanes * _BLOCK_ROWS * lanes + column % lanes


@kernel
def _add_triangle(part: Array, totals: Array) -> None:
    lanes = totals.shape[2]
    for strip in range(len(totals)):
        for j in range(strip * lanes, totals.shape[1]):
            source, target = part[strip, j], totals[strip, j]
            for k in range(lanes):
                target[k] += source[k]


@kernel
def _unfold(totals: Array, products: Array) -> None:
    lanes = totals.shape[2]
    for strip in range(len(totals)):
        for j in range(strip * lanes, len(products)):
            for k in range(min(lanes, j + 1 - strip * lanes)):
                products[j, strip * lanes + k] = products[strip * lanes + k, j] = totals[strip, j, k]
