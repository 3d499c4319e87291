"""Kernel values, as the last step of the tile product, and weighted sums of them."""

from typing import NamedTuple

import numpy as np

from granum.engines.tiles.exponential import LOG2_E, power_of_two
from granum.engines.tiles.panels import PANEL_BYTES
from granum.engines.tiles.product import ROWS, accumulate, panel_row, repeated
from granum.runtime.kernel import Array, inline, kernel, signed
from granum.runtime.vector import Vector, convert, fma, lanes_in, load, minimum, splat, store, total

POLYNOMIAL, SIGMOID, RBF, RBF_BY_DIFFERENCES = range(4)
SUM_LANES = 32  # a row of values has this much room after it, and weights come in multiples of it


class Form(NamedTuple):
    kind: int
    gamma: float
    coef0: float
    degree: int


class Side(NamedTuple):
    """One side of the product. On the right, `dense` is panels and the sparse block is stored by column."""

    dense: Array
    halves: Array  # half of each row's squared norm; by differences, of its sparse block's alone
    starts: Array  # int64; empty if there is no sparse block
    places: Array  # int64
    values: Array  # float64


class Weights(NamedTuple):
    """Runs of consecutive values, each with the same number of sets of weights."""

    edges: Array  # (runs + 1,) int64: where the runs start among the values
    offsets: Array  # (runs + 1,) int64: and among the weights, which are padded with zeros
    weights: Array  # (sets, padded values) float64
    targets: Array  # (runs, sets) int64: the output that each sum is added to


@kernel
def fill_values(
    form: Form, left: Side, rows: Array, right: Side, first: int, stop: int, out: Array, slots: Array
) -> None:
    """`out[slots[i]]` gets the values of left row `rows[i]` with the right panels from `first` to `stop`.

    With a sparse block, those must be all the panels.
    """
    lanes, depth, width = signed(lanes_in(out, PANEL_BYTES)), left.dense.shape[1], out.shape[1]
    zeros, is_sparse, last = splat(out.dtype.type(0), lanes_in(out, PANEL_BYTES)), len(left.starts) > 0, len(rows) - 1
    for i in range(len(rows) if is_sparse else 0):
        _sparse_products(left, rows[i], right, out[slots[i], : stop * lanes])
    for p in range(first, stop):
        halves = panel_row(right.halves, p * lanes)
        for top in range(0, len(rows), ROWS):
            starts = (
                rows[top] * depth,
                rows[min(top + 1, last)] * depth,
                rows[min(top + 2, last)] * depth,
                rows[min(top + 3, last)] * depth,
                rows[min(top + 4, last)] * depth,
                rows[min(top + 5, last)] * depth,
            )
            used = 0 if form.kind == RBF_BY_DIFFERENCES else depth
            tile = accumulate(repeated(zeros), left.dense, starts, 1, right.dense, p * depth * lanes, lanes, used)
            for r in range(min(ROWS, len(rows) - top)):
                row, at, products = rows[top + r], slots[top + r] * width + p * lanes, tile[r]
                if is_sparse:
                    products += panel_row(out, at)
                if form.kind == RBF_BY_DIFFERENCES:
                    products -= _squared_distances(left.dense[row], right.dense[p], zeros) * 0.5
                store(out, at, _last_step(form, products, left.halves[row], halves))


@inline
def _sparse_products(left: Side, row: int, right: Side, out: Array) -> None:
    for k in range(len(out)):
        out[k] = 0
    for at in range(left.starts[row], left.starts[row + 1]):
        column, value = left.places[at], left.values[at]
        for other in range(np.uintp(right.starts[column]), np.uintp(right.starts[column + 1])):
            out[np.uintp(right.places[other])] += value * right.values[other]


@inline
def _squared_distances(row: Array, panel: Array, sums: Vector) -> Vector:
    for j in range(len(row)):
        apart = panel_row(panel, j * panel.shape[1]) - row[j]
        sums = fma(apart, apart, sums)
    return sums


@inline
def _last_step(form: Form, products: Vector, own_half: float, halves: Vector) -> Vector:
    if form.kind >= RBF:
        return power_of_two(minimum(0, (products - (halves + own_half)) * (2 * LOG2_E * form.gamma)))
    base = fma(products, form.gamma, form.coef0)
    if form.kind == SIGMOID:
        return 1 - 2 / (power_of_two(base * (2 * LOG2_E)) + 1)
    power, degree = base if form.degree & 1 else halves * 0 + 1, form.degree >> 1
    while degree:
        base *= base
        if degree & 1:
            power *= base
        degree >>= 1
    return power


@kernel
def add_weighted(values: Array, weights: Weights, out: Array) -> None:
    """Add each row's weighted sums of values to its row of `out`. Sums are taken in float64."""
    for run in range(len(weights.targets)):
        edge, offset = weights.edges[run], weights.offsets[run]
        for which in range(len(weights.weights)):
            own, target = weights.weights[which, offset : weights.offsets[run + 1]], weights.targets[run, which]
            for i in range(len(out)):
                sums, at = splat(0.0, SUM_LANES), i * values.shape[1] + edge
                for k in range(0, len(own), SUM_LANES):
                    sums = fma(convert(load(values, at + k, SUM_LANES), np.float64), load(own, k, SUM_LANES), sums)
                out[i, target] += total(sums)


@kernel
def add_sums(
    form: Form, left: Side, rows: Array, right: Side, weights: Weights, scratch: Array, slots: Array, out: Array
) -> None:
    """The two steps above for a few rows at a time, so that the values never leave the processor's cache."""
    for top in range(0, len(rows), len(scratch)):
        bottom = top + len(scratch)
        fill_values(form, left, rows[top:bottom], right, signed(0), len(right.dense), scratch, slots)
        add_weighted(scratch, weights, out[top:bottom])


@kernel
def centre_rows(numbers: Array, centre: Array, start: int, stop: int, out: Array) -> None:
    for i in range(start, stop):
        source, target = numbers[i], out[i]
        for j in range(len(target)):
            target[j] = source[j] - centre[j]


@kernel(reorder=True)
def add_half_norms(dense: Array, halves: Array) -> None:
    for i in range(len(dense)):
        row, square = dense[i], 0.0
        for j in range(len(row)):
            square += np.float64(row[j]) ** 2
        halves[i] += square / 2
