"""A block of numbers in either layout, as kernels read it: flat cells, and the steps between rows and columns."""

from typing import NamedTuple

import numpy as np

from granum.engines.tiles.rows import eight
from granum.runtime.kernel import Array, frozen, inline
from granum.runtime.memory import CACHE_LINE
from granum.runtime.vector import Vector, concatenate, every_other, store

LANES = 8  # of float64. Tables with an entry for each class or component are padded to a multiple of it.

Square = tuple[Vector, Vector, Vector, Vector, Vector, Vector, Vector, Vector]


class Cells(NamedTuple):
    values: Array  # float32 or float64
    row_step: int
    column_step: int
    width: int


def aligned_empty(shape: tuple[int, int]) -> Array:
    """float64 that starts on a cache line, for scratch that is written before it is read."""
    buffer = np.empty(shape[0] * shape[1] + LANES)
    return np.ndarray(shape, np.float64, buffer, -buffer.__array_interface__["data"][0] % CACHE_LINE)


def as_cells(numbers: Array) -> Cells:
    """`numbers` is C- or F-contiguous."""
    n_rows, width = numbers.shape
    row_step, column_step = (width, 1) if numbers.flags.c_contiguous else (1, n_rows)
    return Cells(frozen(numbers.ravel("K")), row_step, column_step, width)


@inline
def _deal(square: Square) -> Square:
    """The even cells of the 64, then the odd ones. Three deals transpose a square."""
    a, b = concatenate(square[0], square[1]), concatenate(square[2], square[3])
    c, d = concatenate(square[4], square[5]), concatenate(square[6], square[7])
    evens = every_other(a, 0), every_other(b, 0), every_other(c, 0), every_other(d, 0)
    return evens + (every_other(a, 1), every_other(b, 1), every_other(c, 1), every_other(d, 1))  # noqa: RUF005


@inline
def transpose(source: Array, at: int, step: int, target: Array, to: int, target_step: int) -> None:
    """Copy eight runs of eight cells, `step` apart, as float64 and with rows for columns."""
    square = (
        eight(source, at),
        eight(source, at + step),
        eight(source, at + 2 * step),
        eight(source, at + 3 * step),
        eight(source, at + 4 * step),
        eight(source, at + 5 * step),
        eight(source, at + 6 * step),
        eight(source, at + 7 * step),
    )
    for run in _deal(_deal(_deal(square))):
        store(target, to, run)
        to += target_step
