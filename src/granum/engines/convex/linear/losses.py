"""The losses of linear models, with their first and second derivatives in the outputs, eight rows at a time."""

from typing import NamedTuple

import numpy as np

from granum.engines.convex.linear.design import LANES
from granum.engines.tiles.exponential import LOG2_E, power_of_two
from granum.runtime.kernel import Array, inline, kernel
from granum.runtime.vector import (
    Vector,
    absolute,
    convert,
    fma,
    load,
    maximum,
    minimum,
    reinterpret,
    select,
    splat,
    store,
    total,
)

SQUARED, MARGIN, LOGISTIC, SOFTMAX = range(4)

_LN_2, _ROOT_2 = float(np.log(2)), float(np.sqrt(2))
_ATANH = tuple(2 / power for power in range(19, 0, -2))  # 2 atanh(s) / s in powers of s², the highest first


class Loss(NamedTuple):
    """A row's loss at the output o, given its target t.

    SQUARED is (o - t)² / 2. MARGIN is the same until o has passed t, away from zero, and then nothing; from a shortfall
    of `cap` it goes on as a straight line. LOGISTIC is log(1 + exp(-to)), for t = ±1. SOFTMAX has an output for each
    class, and t is a class's number.
    """

    kind: int
    cap: float = np.inf


@kernel
def assess(loss: Loss, targets: Array, costs: Array, start: int, count: int, outputs: Array, curvature: Array) -> float:
    """The costed loss of `count` rows from `start`, whose `outputs` (outputs, count or more) become its slopes.

    It also writes those rows' `curvature`: second derivatives, or for SOFTMAX probabilities. Rows go eight at a time,
    so every array is padded, and with a cost of zero.
    """
    sums = splat(0.0, LANES)
    for i in range(0, count, LANES):
        target, cost = load(targets, start + i, LANES), load(costs, start + i, LANES)
        if loss.kind == SOFTMAX:
            value = _softmax(target, cost, outputs, i, curvature, start + i)
        else:
            output = load(outputs, i, LANES)
            if loss.kind == LOGISTIC:
                value, slope, bend = _logistic(target, output)
            elif loss.kind == MARGIN:
                value, slope, bend = _margin(target, output, loss.cap)
            else:
                value, slope, bend = (output - target) * (output - target) * 0.5, output - target, splat(1.0, LANES)
            store(outputs, i, cost * slope)
            store(curvature, start + i, cost * bend)
        sums = fma(cost, value, sums)
    return total(sums)


@inline
def _margin(target: Vector, output: Vector, cap: float) -> tuple[Vector, Vector, Vector]:
    ones = splat(1.0, LANES)
    sign = select(target > 0.0, ones, -1.0)
    shortfall = sign * (target - output)
    held = minimum(maximum(shortfall, 0.0), cap)
    return held * (shortfall - held * 0.5), 0.0 - sign * held, select(held == shortfall, ones, 0.0)


@inline
def _logistic(target: Vector, output: Vector) -> tuple[Vector, Vector, Vector]:
    margin = target * output
    odds = power_of_two(absolute(margin) * -LOG2_E)
    likelier = 1.0 / (odds + 1.0)
    wrong = select(margin < 0.0, likelier, odds * likelier)
    return _log1p(odds) - minimum(margin, 0.0), 0.0 - target * wrong, odds * likelier * likelier


@inline
def _softmax(target: Vector, cost: Vector, outputs: Array, i: int, probabilities: Array, at: int) -> Vector:
    step, stride = outputs.shape[1], probabilities.shape[1]
    top = own = load(outputs, i, LANES)
    for k in range(1, len(outputs)):
        output = load(outputs, k * step + i, LANES)
        top, own = maximum(output, top), select(target == k, output, own)
    sums = splat(0.0, LANES)
    for k in range(len(outputs)):
        odds = power_of_two((load(outputs, k * step + i, LANES) - top) * LOG2_E)
        store(outputs, k * step + i, odds)
        sums += odds
    scale = 1.0 / sums
    for k in range(len(outputs)):
        share = load(outputs, k * step + i, LANES) * scale
        store(probabilities, k * stride + at, share)
        store(outputs, k * step + i, cost * select(target == k, share - 1.0, share))
    return _log1p(sums - 1.0) + (top - own)


@inline
def _log1p(x: Vector) -> Vector:
    """log(1 + x) for x >= 0, as k log 2 + 2 atanh((1 + x - 2**k) / (1 + x + 2**k)) with the nearest power of two."""
    exponent = reinterpret((x + 1.0) * _ROOT_2, np.int64) >> 52
    power = reinterpret(exponent << 52, np.float64)
    s = (x + (1.0 - power)) / (x + (1.0 + power))
    square, series = s * s, splat(0.0, LANES)
    for term in _ATANH:
        series = fma(series, square, term)
    return fma(convert(convert(exponent - 1023, np.int32), np.float64), _LN_2, s * series)


@inline
def bend(loss: Loss, costs: Array, curvature: Array, start: int, count: int, changes: Array) -> None:
    """Multiply changes of the outputs, (outputs, count or more), by the loss's second derivatives."""
    step, stride = changes.shape[1], curvature.shape[1]
    for i in range(0, count, LANES):
        if loss.kind != SOFTMAX:
            store(changes, i, load(changes, i, LANES) * load(curvature, start + i, LANES))
            continue
        mean, cost = splat(0.0, LANES), load(costs, start + i, LANES)
        for k in range(len(changes)):
            mean = fma(load(curvature, k * stride + start + i, LANES), load(changes, k * step + i, LANES), mean)
        for k in range(len(changes)):
            share = load(curvature, k * stride + start + i, LANES)
            store(changes, k * step + i, cost * share * (load(changes, k * step + i, LANES) - mean))
