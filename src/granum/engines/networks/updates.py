"""The gradient of some rows of weights over a whole batch, and the optimiser's step on them."""

import math
from typing import NamedTuple

import numpy as np

from granum.engines.networks.passes import add_multiple
from granum.engines.tiles.matrices import LANES, Place, multiply_into
from granum.engines.tiles.rows import Rows
from granum.runtime.kernel import Array, inline, subroutine
from granum.runtime.vector import Vector, absolute, fma, load, maximum, select, splat, square_root, store

# Below these, numbers count as zero. Otherwise those of a unit that has gone silent decay into slow subnormal ones.
_LEAST_GRADIENT, _LEAST_MOMENT = 1e-15, 1e-30


class Optimiser(NamedTuple):
    """Adam (Kingma and Ba), or else gradient descent with momentum."""

    rate: float = 1e-3
    adam: bool = True
    momentum: float = 0.9  # Adam's beta 1
    nesterov: bool = False
    beta_2: float = 0.999
    epsilon: float = 1e-8
    penalty: float = 0.0  # half this times the squared weights, biases aside, is added to a batch's total loss


class State(NamedTuple):
    """Flat float32 arrays. The first three are laid out alike."""

    weights: Array
    velocity: Array
    squares: Array
    mirror: Array
    signals: Array


class Chains(NamedTuple):
    """Scratch for linking a batch's sparse entries by column."""

    last: Array  # (sparse columns,) each one's last link, or -1
    links: Array  # (entries of a batch, 3): the link before, the row of the batch, the entry


@inline
def for_step(optimiser: Optimiser, step: int, n_rows: int) -> Optimiser:
    """With Adam's correction for its start from zero in the rate, and the penalty shared among the rows."""
    rate, adam, momentum, nesterov, beta_2, epsilon, penalty = optimiser
    if adam:
        rate *= math.sqrt(1 - beta_2 ** float(step)) / (1 - momentum ** float(step))
    return Optimiser(rate, adam, momentum, nesterov, beta_2, epsilon, penalty / n_rows)


@inline
def _flushed(values: Vector, least: float) -> Vector:
    return select(absolute(values) < least, 0.0, values)


@inline
def _descend(state: State, at: int, gradient: Array, start: int, width: int, by: Optimiser, penalty: float) -> None:
    for j in range(0, width, LANES):
        weights, velocity = load(state.weights, at + j, LANES), load(state.velocity, at + j, LANES)
        slope = _flushed(fma(weights, penalty, load(gradient, start + j, LANES)), _LEAST_GRADIENT)
        if by.adam:
            velocity = fma(velocity, by.momentum, slope * (1 - by.momentum))
            squares = fma(load(state.squares, at + j, LANES), by.beta_2, slope * slope * (1 - by.beta_2))
            store(state.squares, at + j, maximum(_LEAST_MOMENT, squares))
            move = velocity / (square_root(squares) + by.epsilon)
        else:
            velocity = fma(velocity, by.momentum, slope)
            move = fma(velocity, by.momentum, slope) if by.nesterov else velocity
        store(state.velocity, at + j, _flushed(velocity, _LEAST_MOMENT))
        store(state.weights, at + j, fma(move, -by.rate, weights))


@subroutine
def update_dense(
    levels: Array, k: int, start: int, stop: int, state: State, n_rows: int, by: Optimiser, gradient: Array
) -> None:
    """Step rows `start` to `stop` of the weights into level `k`. `gradient` is scratch."""
    below, level = levels[k - 1], levels[k]
    units, stride = level.units, level.stride
    inputs, deltas = Place(below.values + start, 1, below.stride), Place(level.deltas, stride, 1)
    multiply_into(
        state.signals, inputs, state.signals, deltas, gradient, Place(0, stride, 1), stop - start, n_rows, units
    )
    for i in range(start, stop):
        penalty = by.penalty if i < below.units else 0.0
        _descend(state, level.weights + i * stride, gradient, (i - start) * stride, units, by, penalty)
    if k > 1:
        for j in range(units):
            column, row = state.weights[level.weights + j :], state.mirror[level.mirror + j * below.stride :]
            for i in range(start, min(stop, below.units)):
                row[np.uintp(i)] = column[np.uintp(i * stride)]


@subroutine
def update_sparse(
    levels: Array,
    part: int,
    mask: int,
    state: State,
    rows: Rows,
    batch: Array,
    chains: Chains,
    by: Optimiser,
    gradient: Array,
) -> None:
    """Step the weights of one part of the sparse columns that the batch holds. Those that it lacks stay as they are."""
    level, last, links, link = levels[1], chains.last, chains.links, 0
    for i in range(len(batch)):
        for entry in range(rows.starts[batch[i]], rows.starts[batch[i] + 1]):
            column = rows.columns[entry]
            if column >> 3 & mask == part:
                links[link, 0], links[link, 1], links[link, 2], last[column] = last[column], i, entry, link
            link += 1
    for i in range(len(batch)):
        for entry in range(rows.starts[batch[i]], rows.starts[batch[i] + 1]):
            column = rows.columns[entry]
            if column >> 3 & mask != part or last[column] < 0:
                continue
            for j in range(0, level.units, LANES):
                store(gradient, j, splat(np.float32(0), LANES))
            link, last[column] = last[column], -1
            while link >= 0:
                deltas = level.deltas + links[link, 1] * level.stride
                add_multiple(rows.values[links[link, 2]], state.signals, deltas, gradient, 0, level.units)
                link = links[link, 0]
            at = level.weights + (levels[0].units + 1 + column) * level.stride
            _descend(state, at, gradient, 0, level.units, by, by.penalty)
