"""One pass over the rows: their outputs, then perhaps a step of the loss and its product with the same rows.

A block of rows goes through all three while it is in the cache, so a gradient or a product with the Hessian reads the
table once.
"""

import math
from typing import NamedTuple

import numpy as np

from granum.engines.convex.linear.design import (
    LANES,
    Design,
    buffer_row,
    prefetch_dense,
    prefetch_sparse,
    row_cost,
    sparse_column,
    sparse_product,
    sparse_span,
)
from granum.engines.convex.linear.losses import SQUARED, Loss, assess, bend
from granum.runtime.kernel import Array, frozen, inline, kernel, subroutine, unsigned
from granum.runtime.memory import aligned_zeros, round_up
from granum.runtime.partitions import map_partitions
from granum.runtime.vector import Vector, concatenate, every_other, fma, lane, load, splat, store

OUTPUTS, GRADIENT, HESSIAN = range(3)
EVERY_ROW = frozen(np.empty(0, np.int64))

_GROUP = 4  # outputs whose sparse slopes lie side by side
_BLOCK_CELLS, _MOST_BLOCK_ROWS = 2048, 64
_AHEAD = 8  # rows
_LEAST_CYCLES, _MOST_CYCLES = 1 << 19, 1 << 28  # in a partition
_ENOUGH_PARTITIONS = 16
_NOTHING = np.empty(0)


class Layout(NamedTuple):
    """Where a model's coefficients lie in the one vector that the solver works on."""

    n_outputs: int
    padded: int
    n_sparse: int

    @classmethod
    def of(cls, design: Design, n_outputs: int) -> "Layout":
        return cls(n_outputs, len(design.offsets), design.n_sparse)

    @property
    def _stride(self) -> int:
        return 1 if self.n_outputs == 1 else round_up(self.n_outputs, _GROUP)

    @property
    def size(self) -> int:
        return self.n_outputs * self.padded + self.n_sparse * self._stride

    def dense(self, vector: Array) -> Array:
        """A view, (outputs, padded): the dense slopes, the intercept, and zeros."""
        return vector[: self.n_outputs * self.padded].reshape(self.n_outputs, self.padded)

    def sparse(self, vector: Array) -> Array:
        """A view, (outputs, sparse columns)."""
        return vector[self.n_outputs * self.padded :].reshape(self.n_sparse, self._stride).T[: self.n_outputs]


class Terms(NamedTuple):
    """The rows of a sweep and what is known of each, in their order. Arrays are padded to a multiple of LANES."""

    rows: Array  # int64, read-only; or EVERY_ROW
    n_rows: int
    loss: Loss
    targets: Array
    costs: Array
    outputs: Array  # (outputs, rows)
    curvature: Array  # (outputs, rows), as `assess` writes it


def padded(values: Array) -> Array:
    """A float64 copy with zeros after the last row, which runs along the last axis."""
    result = np.empty((*values.shape[:-1], round_up(values.shape[-1], LANES)))
    result[..., : values.shape[-1]], result[..., values.shape[-1] :] = values, 0
    return result


def outputs_of(design: Design, coefficients: Array, n_outputs: int) -> Array:
    """(outputs, rows). Each sum has one order, so a row's outputs do not depend on the others."""
    n_rows = len(design.dense)
    outputs = np.empty((n_outputs, round_up(n_rows, LANES)))
    if n_rows:
        terms = Terms(EVERY_ROW, n_rows, Loss(SQUARED), _NOTHING, _NOTHING, outputs, outputs)
        sweep(design, terms, OUTPUTS, coefficients)
    return outputs[:, :n_rows]


def sweep(design: Design, terms: Terms, mode: int, coefficients: Array) -> tuple[float, Array]:
    """OUTPUTS writes the outputs. GRADIENT writes the curvature too, and gives the loss and its gradient.

    HESSIAN reads the curvature, and gives the Hessian times `coefficients` in the gradient's place.
    """
    n_outputs, width = len(terms.curvature), len(design.offsets)
    block_rows = min(_MOST_BLOCK_ROWS, round_up(_BLOCK_CELLS // width + 1, LANES))
    n_sums = 0 if mode == OUTPUTS else len(coefficients)

    def work(start: int, stop: int) -> tuple[float, Array]:
        space = aligned_zeros(block_rows * (width + n_outputs) + n_sums, np.float64)
        block = space[: block_rows * width].reshape(block_rows, width)
        scores = space[block.size : block.size + block_rows * n_outputs].reshape(n_outputs, block_rows)
        sums = space[len(space) - n_sums :]
        return _sweep(design, terms, mode, coefficients, start, stop, block, scores, sums), sums

    cycles = terms.n_rows * row_cost(design) * (1 + n_outputs) / 2
    (loss, sums), *others = map_partitions(work, terms.n_rows, partition_rows(terms.n_rows, cycles, n_sums))
    for other_loss, other_sums in others:
        loss += other_loss
        sums += other_sums
    return loss, sums


def partition_rows(n_rows: int, cycles: float, n_sums: int) -> int:
    """A power of two of partitions, each with work enough to repay a hand-off and its own copy of the sums."""
    affordable = min(cycles / max(_LEAST_CYCLES, 32 * n_sums), max(_ENOUGH_PARTITIONS, cycles / _MOST_CYCLES))
    return round_up(-(-n_rows // (1 << int(math.log2(max(1, affordable))))), _MOST_BLOCK_ROWS)


@kernel
def _sweep(
    design: Design,
    terms: Terms,
    mode: int,
    coefficients: Array,
    start: int,
    stop: int,
    block: Array,
    scores: Array,
    sums: Array,
) -> float:
    n_dense, loss = len(scores) * block.shape[1], 0.0
    for first in range(start, stop, len(block)):
        count = min(len(block), stop - first)
        for i in range(count):
            prefetch_dense(design, row_at(terms.rows, min(first + i + len(block), stop - 1)))
            buffer_row(design, row_at(terms.rows, first + i), block, i * block.shape[1])
        _multiply_block(block, count, coefficients, scores)
        if design.n_sparse:
            _multiply_sparse(design, terms, first, count, coefficients[n_dense:], scores)
        if mode == HESSIAN:
            bend(terms.loss, terms.costs, terms.curvature, first, count, scores)
        else:
            for k in range(len(scores)):
                for i in range(0, count, LANES):
                    store(terms.outputs, k * terms.outputs.shape[1] + first + i, load(scores[k], i, LANES))
            if mode == OUTPUTS:
                continue
            loss += assess(terms.loss, terms.targets, terms.costs, first, count, scores, terms.curvature)
        _add_block(block, count, scores, sums)
        if design.n_sparse:
            _add_sparse(design, terms, first, count, scores, sums[n_dense:])
    return loss


@inline
def row_at(rows: Array, place: int) -> int:
    return rows[unsigned(place)] if len(rows) else place


@inline
def _add_pairs(first: Vector, second: Vector) -> Vector:
    both = concatenate(first, second)
    return every_other(both, 0) + every_other(both, 1)


@subroutine
def _multiply_block(block: Array, count: int, slopes: Array, scores: Array) -> None:
    width = block.shape[1]
    for i in range(0, (count + LANES - 1) & -LANES, 4):
        for k in range(len(scores)):
            a = b = c = d = splat(0.0, LANES)
            for j in range(0, width, LANES):
                slope, at = load(slopes, k * width + j, LANES), i * width + j
                a = fma(load(block, at, LANES), slope, a)
                b = fma(load(block, at + width, LANES), slope, b)
                c = fma(load(block, at + 2 * width, LANES), slope, c)
                d = fma(load(block, at + 3 * width, LANES), slope, d)
            halves = _add_pairs(_add_pairs(a, b), _add_pairs(c, d))
            store(scores, k * scores.shape[1] + i, every_other(halves, 0) + every_other(halves, 1))


@subroutine
def _add_block(block: Array, count: int, scores: Array, sums: Array) -> None:
    width = block.shape[1]
    for i in range(0, count, 4):
        for k in range(len(scores)):
            four = load(scores, k * scores.shape[1] + i, 4)
            a, b, c, d = lane(four, 0), lane(four, 1), lane(four, 2), lane(four, 3)
            for j in range(0, width, LANES):
                at = i * width + j
                part = fma(load(block, at + width, LANES), b, load(block, at, LANES) * a)
                part = fma(load(block, at + 3 * width, LANES), d, fma(load(block, at + 2 * width, LANES), c, part))
                store(sums, k * width + j, load(sums, k * width + j, LANES) + part)


@inline
def _multiply_sparse(design: Design, terms: Terms, first: int, count: int, slopes: Array, scores: Array) -> None:
    stride = (len(scores) + _GROUP - 1) & -_GROUP
    for i in range(count):
        row = row_at(terms.rows, first + i)
        prefetch_sparse(design, row_at(terms.rows, min(first + i + _AHEAD // 2, terms.n_rows - 1)))
        if len(scores) == 1:
            scores[0, i] += sparse_product(design, row, slopes)
            continue
        for k in range(0, len(scores), _GROUP):
            products = splat(0.0, _GROUP)
            for at in range(*sparse_span(design, row)):
                group = load(slopes, sparse_column(design, at) * stride + k, _GROUP)
                products = fma(group, design.values[unsigned(at)], products)
            for g in range(min(_GROUP, len(scores) - k)):
                scores[unsigned(k + g), i] += lane(products, g)


@inline
def _add_sparse(design: Design, terms: Terms, first: int, count: int, scores: Array, sums: Array) -> None:
    stride, last = (len(scores) + _GROUP - 1) & -_GROUP, len(scores) - 1
    for i in range(count):
        start, stop = sparse_span(design, row_at(terms.rows, first + i))
        if not last:
            factor = scores[0, i]
            if factor != 0:
                for at in range(start, stop):
                    sums[design.columns[unsigned(at)]] += factor * design.values[unsigned(at)]
            continue
        for k in range(0, len(scores), _GROUP):
            low = concatenate(_score(scores, k, i), _score(scores, k + 1, i))
            factors = concatenate(low, concatenate(_score(scores, k + 2, i), _score(scores, k + 3, i)))
            for at in range(start, stop):
                place = sparse_column(design, at) * stride + k
                store(sums, place, fma(factors, design.values[unsigned(at)], load(sums, place, _GROUP)))


@inline
def _score(scores: Array, k: int, i: int) -> Vector:
    return splat(scores[unsigned(k), i] if k < len(scores) else 0.0, 1)
