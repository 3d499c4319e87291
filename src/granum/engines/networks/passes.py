"""The forward and backward passes over some rows of a batch. No row's result depends on another's."""

from typing import Any, NamedTuple

import numpy as np

from granum.engines.networks.layout import IDENTITY, LOGISTIC, RELU, TANH
from granum.engines.tiles.exponential import LOG2_E, power_of_two
from granum.engines.tiles.matrices import LANES, Place, multiply_into
from granum.engines.tiles.rows import Rows, prefetch_row
from granum.runtime.kernel import Array, inline, subroutine
from granum.runtime.vector import Vector, convert, fma, lane_numbers, load, maximum, select, store

_AHEAD = 6  # rows


class Dropout(NamedTuple):
    share: float  # of the hidden units that are silenced
    key: int  # decides which


@inline
def _is_kept(dropout: Dropout, at: int) -> Vector:
    """A hash of the signals' places, so that the backward pass finds the same units without a stored mask."""
    bits = (convert(lane_numbers(LANES), np.uint32) + at) * 0x9E3779B1 + dropout.key
    bits = (bits ^ (bits >> 16)) * 0x85EBCA6B
    bits = (bits ^ (bits >> 13)) * 0xC2B2AE35
    return bits >= np.uint32(dropout.share * 4294967295.0)


@inline
def add_multiple(factor: float, source: Array, start: int, target: Array, at: int, width: int) -> None:
    for j in range(0, width, LANES):
        store(target, at + j, fma(factor, load(source, start + j, LANES), load(target, at + j, LANES)))


@inline
def _gather(inputs: Any, signals: Array, dense: Array, batch: Array, start: int, stop: int) -> None:
    width = inputs.units
    for i in range(start, stop):
        prefetch_row(dense, batch[min(i + _AHEAD, stop - 1)])
        row, at = dense[batch[i]], inputs.values + i * inputs.stride
        if width >= LANES:
            for j in range(0, width - LANES, LANES):
                store(signals, at + j, load(row, j, LANES))
            store(signals, at + width - LANES, load(row, width - LANES, LANES))
        else:
            for j in range(width):
                signals[at + j] = row[j]


@inline
def _activate(level: Any, signals: Array, start: int, stop: int, dropout: Dropout) -> None:
    activation, first, last = level.activation, level.values + start * level.stride, level.values + stop * level.stride
    if activation == RELU:
        for at in range(first, last, LANES):
            store(signals, at, maximum(0.0, load(signals, at, LANES)))
    elif activation != IDENTITY:
        height = 2.0 if activation == TANH else 1.0  # tanh is the logistic function stretched
        for at in range(first, last, LANES):
            decay = power_of_two(load(signals, at, LANES) * (-height * LOG2_E))
            store(signals, at, height / (decay + 1.0) - (height - 1.0))
    if dropout.share > 0:
        for at in range(first, last, LANES):
            store(signals, at, select(_is_kept(dropout, at), load(signals, at, LANES) / (1 - dropout.share), 0.0))


@subroutine
def forward(
    levels: Array, weights: Array, signals: Array, rows: Rows, batch: Array, start: int, stop: int, dropout: Dropout
) -> None:
    """Fill rows `start` to `stop` of every level's values, from the rows that `batch` lists there."""
    _gather(levels[0], signals, rows.dense, batch, start, stop)
    for k in range(1, len(levels)):
        below, level = levels[k - 1], levels[k]
        for i in range(start, stop):
            signals[below.values + i * below.stride + below.units] = 1
        inputs = Place(below.values + start * below.stride, below.stride, 1)
        sums, matrix = (
            Place(level.values + start * level.stride, level.stride, 1),
            Place(level.weights, level.stride, 1),
        )
        multiply_into(signals, inputs, weights, matrix, signals, sums, stop - start, below.units + 1, level.units)
        if k == 1 and rows.n_sparse:
            for i in range(start, stop):
                for entry in range(rows.starts[batch[i]], rows.starts[batch[i] + 1]):
                    own = level.weights + (below.units + 1 + rows.columns[entry]) * level.stride
                    add_multiple(
                        rows.values[entry], weights, own, signals, level.values + i * level.stride, level.units
                    )
        _activate(level, signals, start, stop, dropout if k < len(levels) - 1 else Dropout(0.0, dropout.key))


@subroutine
def backward(levels: Array, mirror: Array, signals: Array, start: int, stop: int, dropout: Dropout) -> None:
    """Carry the outputs' deltas down to the first hidden level."""
    for k in range(len(levels) - 2, 0, -1):
        level, above = levels[k], levels[k + 1]
        given = Place(above.deltas + start * above.stride, above.stride, 1)
        found, matrix = (
            Place(level.deltas + start * level.stride, level.stride, 1),
            Place(above.mirror, level.stride, 1),
        )
        multiply_into(signals, given, mirror, matrix, signals, found, stop - start, above.units, level.units)
        activation, apart, kept = level.activation, level.deltas - level.values, 1 - dropout.share
        for at in range(level.values + start * level.stride, level.values + stop * level.stride, LANES):
            value, delta = load(signals, at, LANES), load(signals, at + apart, LANES)
            if dropout.share > 0:
                value, delta = value * kept, select(_is_kept(dropout, at), delta / kept, 0.0)
            if activation == RELU:
                delta = select(value > 0.0, delta, 0.0)
            elif activation == LOGISTIC:
                delta *= value * (1.0 - value)
            elif activation == TANH:
                delta *= 1.0 - value * value
            store(signals, at + apart, delta)
