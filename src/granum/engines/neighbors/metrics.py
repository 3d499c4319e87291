"""The distances. `distance` alone decides who is a neighbour: every search only chooses which rows to put to it."""

import math
from typing import NamedTuple

import numpy as np

from granum.engines.tiles.rows import Rows, add_neighbours, eight
from granum.runtime.kernel import Array, inline, subroutine, unsigned
from granum.runtime.vector import (
    Vector,
    absolute,
    convert,
    greatest,
    lane,
    load,
    maximum,
    minimum,
    select,
    splat,
    square_root,
)

EUCLIDEAN, COSINE, MANHATTAN, CHEBYSHEV, MINKOWSKI, GOWER = range(6)
SEQUENTIAL = 8  # fewer columns than this are added up in order, as lanes of rows add them
_MOST_HALVES = 32
_COSINE_SPLIT = 2.0**11 + 1  # drops the 11 bits that scaling rows to unit length leaves in doubt
_COSINE_ZERO = 1e-30


class Metric(NamedTuple):
    """A column's difference is multiplied by its factor. COSINE is for rows of unit length."""

    kind: int
    power: float  # of MINKOWSKI
    halves: int  # bounds use this many halves as the power, since a higher one gives a shorter distance; 0 is infinity
    factors: Array  # (dense columns,) float64
    caps: Array  # for GOWER, (dense columns,): the most that a column's difference counts
    shares: Array  # for GOWER, (dense columns + 1,): what each column weighs, and then all the sparse ones


def minkowski(power: float, factors: Array) -> Metric:
    kind = {1.0: MANHATTAN, 2.0: EUCLIDEAN, math.inf: CHEBYSHEV}.get(power, MINKOWSKI)
    halves = math.ceil(2 * power) if 2 * power <= _MOST_HALVES else 0
    return Metric(kind, power, halves, factors, np.empty(0), np.empty(0))


def cosine(n_columns: int) -> Metric:
    return minkowski(2.0, np.ones(n_columns))._replace(kind=COSINE)


def gower(factors: Array, caps: Array, shares: Array) -> Metric:
    """Its `halves` are those of its sparse columns, which count as half their squared Euclidean distance."""
    return Metric(GOWER, 2.0, 4, factors, caps, shares)


@inline
def add_term(sums: Vector, difference: Vector, halves: int) -> Vector:
    """Add a power of the differences. It is not fused, so that every processor gives the same bits."""
    if halves == 4:
        return sums + difference * difference
    size = absolute(difference)
    if halves == 2:
        return sums + size
    if halves == 0:
        return maximum(sums, size)
    term = square_root(size) if halves & 1 else size
    for _ in range((halves - 1) // 2):
        term *= size
    return sums + term


@inline
def term(value: float, halves: int) -> float:
    return lane(add_term(splat(0.0, 1), splat(value, 1), halves), 0)


@inline
def gower_terms(difference: Vector, metric: Metric, j: int) -> tuple[Vector, Vector]:
    """A column's part of the sum and of its divisor. A gap on either side leaves it out of both."""
    size, known = minimum(absolute(difference) * metric.factors[j], metric.caps[j]), difference == difference
    return select(known, size * metric.shares[j], 0), convert(known, np.float64) * metric.shares[j]


@inline
def from_sum(total: float, metric: Metric) -> float:
    """The distance that a sum of `add_term`'s terms stands for. For MINKOWSKI it is a lower bound."""
    if metric.kind == EUCLIDEAN:
        return np.sqrt(total)
    if metric.kind == COSINE:  # rounded, so that rows at the same angle tie
        half = total * 0.5 * _COSINE_SPLIT
        return half - (half - total * 0.5) if total > _COSINE_ZERO else 0.0
    return total ** (2 / metric.halves) * (1 - 1e-13) if metric.kind == MINKOWSKI and metric.halves else total


@inline
def to_sum(distance: float, metric: Metric) -> float:
    """A little more than the greatest sum of terms of a row within this distance."""
    if metric.kind == COSINE:
        return 2 * distance * (1 + 1e-9) + _COSINE_ZERO
    return (distance if metric.kind == GOWER else term(distance, metric.halves)) * (1 + 1e-9) + 1e-300


@inline
def _dense_sum(a: Array, b: Array, metric: Metric) -> float:
    whole, halves, sums = len(a) & ~7, metric.halves, splat(0.0, 8)
    for j in range(0, whole, 8):
        sums = add_term(sums, (eight(a, j) - eight(b, j)) * load(metric.factors, j, 8), halves)
    total = splat(add_neighbours(sums) if halves else greatest(sums), 1)
    for j in range(whole, len(a)):
        difference = convert(load(a, j, 1), np.float64) - convert(load(b, j, 1), np.float64)
        total = add_term(total, difference * load(metric.factors, j, 1), halves)
    return lane(total, 0)


@inline
def _add_power(total: float, difference: float, power: float, unit: float) -> float:
    size = abs(difference)
    if power == np.inf:
        return max(total, size)
    return total + (size * size if power == 2 else size if power == 1 else (size / unit) ** power)


@subroutine
def _sparse_sum(total: float, queries: Rows, q: int, rows: Rows, i: int, power: float, unit: float) -> float:
    """Add the sparse columns, by merging the two rows."""
    a, a_stop, b, b_stop = queries.starts[q], queries.starts[q + 1], rows.starts[i], rows.starts[i + 1]
    while power == 2 and a < a_stop and b < b_stop:  # the usual case, with no branch to mispredict
        left, right = queries.columns[unsigned(a)], rows.columns[unsigned(b)]
        difference = queries.values[unsigned(a)] * (left <= right) - rows.values[unsigned(b)] * (right <= left)
        total, a, b = total + difference * difference, a + (left <= right), b + (right <= left)
    while a < a_stop or b < b_stop:
        left = queries.columns[a] if a < a_stop else rows.n_sparse
        right = rows.columns[b] if b < b_stop else rows.n_sparse
        difference = (queries.values[a] if left <= right else 0.0) - (rows.values[b] if right <= left else 0.0)
        total = _add_power(total, difference, power, unit)
        a, b = a + (left <= right), b + (right <= left)
    return total


@subroutine
def _power_sum(queries: Rows, q: int, rows: Rows, i: int, factors: Array, power: float, unit: float) -> float:
    total = 0.0
    for j in range(len(factors)):
        total = _add_power(total, (queries.dense[q, j] - np.float64(rows.dense[i, j])) * factors[j], power, unit)
    return _sparse_sum(total, queries, q, rows, i, power, unit) if rows.n_sparse else total


@subroutine
def _rare_distance(queries: Rows, q: int, rows: Rows, i: int, metric: Metric) -> float:
    if metric.kind == MINKOWSKI:
        total, unit = _power_sum(queries, q, rows, i, metric.factors, metric.power, 1.0), 1.0
        if not 1e-290 < total < np.inf:  # a high power soon leaves the range of float64
            unit = _power_sum(queries, q, rows, i, metric.factors, np.inf, 1.0)
            total = _power_sum(queries, q, rows, i, metric.factors, metric.power, unit) if 0 < unit < np.inf else 1.0
        return unit * total ** (1 / metric.power)
    sums = weights = splat(0.0, 1)
    for j in range(len(metric.factors)):
        part, weight = gower_terms(splat(queries.dense[q, j] - np.float64(rows.dense[i, j]), 1), metric, j)
        sums, weights = sums + part, weights + weight
    words = 0.5 * _sparse_sum(0.0, queries, q, rows, i, 2.0, 1.0) if rows.n_sparse else 0.0
    divisor = lane(weights, 0) + metric.shares[len(metric.factors)]
    return (lane(sums, 0) + words) / divisor if divisor > 0 else 1.0


@inline
def dense_distance(a: Array, b: Array, metric: Metric) -> float:
    """`distance`, for rows with no sparse columns and a kind below MINKOWSKI."""
    return from_sum(_dense_sum(a, b, metric), metric)


@inline
def distance(queries: Rows, q: int, rows: Rows, i: int, metric: Metric) -> float:
    """From a query, whose dense block is float64, to a row."""
    if metric.kind >= MINKOWSKI:
        return _rare_distance(queries, q, rows, i, metric)
    total = _dense_sum(queries.dense[q], rows.dense[i], metric)
    return from_sum(_sparse_sum(total, queries, q, rows, i, metric.power, 1.0) if rows.n_sparse else total, metric)
