"""What a split gains: the weighted impurity of a node less that of its children. Arguments may be vectors."""

import numpy as np

from granum.runtime.kernel import inline
from granum.runtime.vector import Vector, convert, fma, maximum, reinterpret

VARIANCE, GINI, ENTROPY = range(3)

_ROOT_HALF_BITS = int(np.float64(0.5**0.5).view(np.int64))
_ATANH_SERIES = tuple(2 / np.log(2) / power for power in range(19, 0, -2))


@inline
def variance_gain(left_weight: Vector, left_sum: Vector, right_weight: Vector, right_sum: Vector) -> Vector:
    """The fall in the sum of squares. This form subtracts no squares, so a small gain in a large node survives."""
    contrast = left_sum * right_weight - right_sum * left_weight
    return contrast * contrast / (left_weight * right_weight * (left_weight + right_weight))


@inline
def information(weight: Vector) -> Vector:
    """weight * log2(weight) in each float64 lane, 0 at 0. A node's weighted entropy is this of its total less its
    classes'."""
    bits = reinterpret(maximum(weight, 1e-300), np.int64)
    exponent = (bits - _ROOT_HALF_BITS) >> 52
    mantissa = reinterpret(bits - (exponent << 52), np.float64)  # between the roots of 1/2 and 2
    ratio = (mantissa - 1) / (mantissa + 1)
    series = ratio * 0
    for coefficient in _ATANH_SERIES:
        series = fma(series, ratio * ratio, coefficient)
    return weight * fma(series, ratio, convert(convert(exponent, np.int32), np.float64))


@inline
def trusted_share(between: float, variance: float, n_levels: int) -> float:
    """The share of the sum of squares between a category's levels that chance does not explain.

    Ordering levels by the target finds a gain in pure noise, the more the more levels there are. One cut between two
    levels is no freer than a cut of a number; for many levels, chance gets a margin of two standard deviations.
    """
    freedom = max(n_levels - 2, 0)
    chance = variance * (freedom + 2 * max(np.sqrt(2.0 * freedom) - 4, 0.0))
    return 1 - chance / between if between > chance >= 0 else 0.0
