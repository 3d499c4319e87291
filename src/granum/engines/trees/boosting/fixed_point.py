"""Gradients as pairs of integers: the gradient, and the hessian above the low bits that count the leaf's size.

The units are chosen for each tree from the totals over all rows, so no sum can overflow at any size or weight. The
gradients' total magnitude gets 61 bits. Hessians round up, so that an error can only lower a split's gain; at 50
million rows it is under a thousandth of the mean hessian. Where rounding could show in a leaf's value, `true_sums`
gives that value.
"""

import math
from typing import NamedTuple

import numpy as np

from granum.runtime.kernel import Array, inline
from granum.runtime.vector import (
    Vector,
    absolute,
    convert,
    interleave,
    lane_numbers,
    load,
    maximum,
    minimum,
    nearest_whole,
    select,
    splat,
    store,
    total,
)

LANES = 8
_SIZE_STEPS = 4  # to a row, if weights have fractions
_MOST_SIZE = 1 << 28  # a larger total would take too many of the hessian's bits


class Rows(NamedTuple):
    """Float arrays have LANES spare places at their end."""

    gradients: Array  # (rows,) float32, not weighted
    hessians: Array
    weights: Array  # (rows,) float64, 0 for a row outside the tree's sample; empty if all are 1
    pairs: Array  # (2 * rows,) int64
    size_bits: int
    size_steps: int
    most_size: float  # that one row counts
    repeats: bool  # the weights are small whole numbers, and must give just what repeated rows would


def plan_sizes(weights: Array | None, n_rows: int) -> tuple[int, int, float, bool]:
    """The last four fields of `Rows`."""
    if weights is None:
        return n_rows.bit_length(), 1, 1.0, True
    whole = bool((weights == np.rint(weights)).all())
    steps = 1 if whole else _SIZE_STEPS
    most = max(1.0, _MOST_SIZE // (n_rows * steps))
    size = int(np.clip(weights, 1, most).sum() * steps) + 1
    return size.bit_length(), steps, float(most), whole and bool(weights.sum() < 1 << 24)


@inline
def _weights(rows: Rows, at: int, stop: int) -> Vector:
    weights = load(rows.weights, at, LANES) if len(rows.weights) else splat(1.0, LANES)
    return select(lane_numbers(LANES) < stop - at, weights, 0)


@inline
def measure(rows: Rows, start: int, stop: int, sums: Array) -> None:
    """The weighted sums of |gradient|, hessian and gradient squared."""
    magnitudes = hessians = squares = splat(0.0, LANES)
    for at in range(start, stop, LANES):
        weight, gradient = _weights(rows, at, stop), convert(load(rows.gradients, at, LANES), np.float64)
        magnitudes += weight * absolute(gradient)
        hessians += weight * convert(load(rows.hessians, at, LANES), np.float64)
        squares += weight * gradient * gradient
    sums[0], sums[1], sums[2] = total(magnitudes), total(hessians), total(squares)


@inline
def scale_for(magnitude: float, n_bits: int) -> float:
    """The greatest power of two that keeps `magnitude` within `n_bits`."""
    return math.ldexp(1.0, n_bits - math.frexp(max(magnitude, 1e-200))[1])


@inline
def quantise(rows: Rows, start: int, stop: int, gradient_scale: float, hessian_scale: float, sums: Array) -> None:
    """Fill `pairs`, and their two sums."""
    firsts = seconds = splat(0, LANES)
    for at in range(start, stop, LANES):
        weight = _weights(rows, at, stop)
        factor = minimum(weight, 1) if rows.repeats else weight
        gradient = convert(load(rows.gradients, at, LANES), np.float64) * factor * gradient_scale
        hessian = convert(load(rows.hessians, at, LANES), np.float64) * factor * hessian_scale
        rounded = nearest_whole(hessian)
        first, second = convert(gradient, np.int64), convert(select(rounded < hessian, rounded + 1, rounded), np.int64)
        if rows.repeats and len(rows.weights):
            first, second = first * convert(weight, np.int64), second * convert(weight, np.int64)
        size = select(weight > 0, minimum(maximum(weight, 1), rows.most_size) * rows.size_steps, 0)
        second = second << rows.size_bits | convert(size, np.int64)
        store(rows.pairs, 2 * at, interleave(first, second))
        firsts, seconds = firsts + first, seconds + second
    sums[0], sums[1] = total(firsts), total(seconds)


@inline
def true_sums(rows: Rows, listed: Array) -> tuple[float, float]:
    """The weighted gradients and hessians of some rows, added as floats."""
    gradient = hessian = 0.0
    for i in range(len(listed)):
        weight = rows.weights[listed[i]] if len(rows.weights) else 1.0
        gradient, hessian = gradient + weight * rows.gradients[listed[i]], hessian + weight * rows.hessians[listed[i]]
    return gradient, hessian
