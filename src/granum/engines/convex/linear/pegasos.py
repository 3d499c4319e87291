"""Pegasos (Shalev-Shwartz, Singer & Srebro, 2007): subgradient steps on penalty |w|² / 2 plus the mean hinge loss.

An iterate is a scale times a vector, so shrinking and projecting it cost nothing and a step touches only the row's
non-zeros. The sum of the iterates is the sum of their scales times that vector, less a correction kept the same way.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from granum.engines.convex.linear.design import LANES, Design, buffer_row, row_cost, sparse_product, sparse_span
from granum.engines.tiles.rows import prefetch_row
from granum.runtime.kernel import Array, inline, kernel, signed, subroutine, unsigned
from granum.runtime.memory import aligned_zeros, round_up
from granum.runtime.partitions import partitions
from granum.runtime.progress import Progress
from granum.runtime.seeds import random_below, stream
from granum.runtime.threads import checkpoint, parallel_map, thread_count
from granum.runtime.vector import fma, load, prefetch, splat, store, total

_SCALE, _SQUARED_NORM, _SCALES = range(3)  # of each output's vector; the last is the sum over the averaged iterates
_LEAST_SCALE, _LEAST_AVERAGED_SCALE = 1e-60, 1e-6  # the sum of the iterates loses as many digits as the scale falls
_AHEAD = 8  # rows
_CALL_CYCLES, _THREAD_CYCLES = 1 << 27, 1 << 21


@dataclass(frozen=True)
class Schedule:
    penalty: float
    batch_size: int
    n_before: int  # steps taken on earlier rows
    n_steps: int
    n_averaged: int  # the last ones
    shuffle: bool
    seed: int


class _Task(NamedTuple):
    """Some classes, each against the rest. They share each row while it is in the cache."""

    codes: Array  # (rows,) int32
    weights: Array  # (rows,) with a mean of 1; or empty
    first_code: int
    penalty: float
    vectors: Array  # (classes, padded + sparse columns)
    corrections: Array
    states: Array  # (classes, 3)
    violated: Array  # (batch, classes)
    buffer: Array  # (padded,)


def descend(
    design: Design, codes: Array, weights: Array | None, start: Array, schedule: Schedule, progress: Progress
) -> tuple[Array, Array]:
    """The last iterate and the mean of the averaged ones. A single output is for the second of two classes."""
    n_outputs, n_rows, size = len(start), len(codes), schedule.batch_size
    shares = np.empty(0) if weights is None else weights / weights.mean()
    codes = np.array(codes, np.int32)
    steps_in_pass = -(-n_rows // size)

    def run(span: tuple[int, int]) -> tuple[Array, Array]:
        task = _new_task(design, codes, shares, start[span[0] : span[1]], span[0] + (n_outputs == 1), schedule)
        order, random = np.arange(n_rows, dtype=np.uint32), stream(schedule.seed, schedule.n_before)
        most = 1 + int(_CALL_CYCLES / (size * row_cost(design) * len(task.vectors)))
        done, unaveraged = 0, schedule.n_steps - schedule.n_averaged
        while done < schedule.n_steps:
            checkpoint()
            if not (at := done % steps_in_pass) and schedule.shuffle:
                _shuffle(order, random)
            if done == unaveraged:
                _settle(task)
            count = min(most, steps_in_pass - at, (unaveraged if done < unaveraged else schedule.n_steps) - done)
            rows = order[at * size : (at + count) * size]
            _take_steps(design, task, rows, size, schedule.n_before + done, done >= unaveraged)
            done += count
            progress.advance(count * len(task.vectors))
        _settle(task)
        return task.vectors[:, : start.shape[1]], task.corrections[:, : start.shape[1]] / -schedule.n_averaged

    n_groups = thread_count() if schedule.n_steps * size * row_cost(design) > _THREAD_CYCLES else 1
    last, mean = zip(*parallel_map(run, partitions(n_outputs, -(-n_outputs // n_groups))), strict=True)
    return np.vstack(last), np.vstack(mean)


def _new_task(design: Design, codes: Array, shares: Array, start: Array, first_code: int, schedule: Schedule) -> _Task:
    vectors, corrections = aligned_zeros((2, len(start), round_up(start.shape[1], LANES)), np.float64)
    vectors[:, : start.shape[1]] = start
    states = aligned_zeros((len(start), 3), np.float64)
    states[:, _SCALE], states[:, _SQUARED_NORM] = 1, np.square(start).sum(axis=1)
    violated = aligned_zeros((schedule.batch_size, len(start)), np.bool_)
    buffer = aligned_zeros(len(design.offsets), np.float64)
    return _Task(codes, shares, first_code, schedule.penalty, vectors, corrections, states, violated, buffer)


@kernel
def _shuffle(order: Array, random: Array) -> None:
    for i in range(len(order) - 1, 0, -1):
        j = unsigned(random_below(random, i + 1))
        order[unsigned(i)], order[j] = order[j], order[unsigned(i)]


@kernel
def _settle(task: _Task) -> None:
    for k in range(len(task.vectors)):
        _fold(task.vectors[k], task.corrections[k], task.states[k])


@subroutine
def _fold(vector: Array, correction: Array, state: Array) -> None:
    """Multiply the scale in, so that it is 1 again."""
    squared_norm = 0.0
    for j in range(len(vector)):
        correction[j] -= state[_SCALES] * vector[j]
        vector[j] *= state[_SCALE]
        squared_norm += vector[j] * vector[j]
    state[_SCALE], state[_SQUARED_NORM], state[_SCALES] = 1.0, squared_norm, 0.0


@kernel
def _take_steps(design: Design, task: _Task, rows: Array, size: int, n_before: int, averaging: bool) -> None:
    step, states = n_before, task.states
    least_scale = _LEAST_AVERAGED_SCALE if averaging else _LEAST_SCALE
    for first in range(0, len(rows), size):
        step, count = step + 1, min(size, len(rows) - first)
        for i in range(count):
            _fetch(design, task, rows, first + i)
            row = signed(rows[unsigned(first + i)])
            buffer_row(design, row, task.buffer, 0)
            for k in range(len(states)):
                product = _product(design, row, task.buffer, task.vectors[k])
                task.violated[i, k] = _sign(task, row, k) * states[k, _SCALE] * product < 1
        for k in range(len(states)):
            states[k, _SCALE] *= 1 - 1 / step if step > 1 else 1.0  # the first iterate is zero at any scale
        for i in range(count):
            row, is_buffered = signed(rows[unsigned(first + i)]), count == 1
            for k in range(len(states)):
                if task.violated[i, k]:
                    if not is_buffered:
                        buffer_row(design, row, task.buffer, 0)
                        is_buffered = True
                    weight = task.weights[unsigned(row)] if len(task.weights) else 1.0
                    amount = _sign(task, row, k) * weight / (task.penalty * step * count * states[k, _SCALE])
                    states[k, _SQUARED_NORM] += _add_row(design, row, task.buffer, amount, task.vectors[k])
                    if averaging:
                        _add_row(design, row, task.buffer, amount * states[k, _SCALES], task.corrections[k])
        for k in range(len(states)):
            if task.penalty * states[k, _SQUARED_NORM] * states[k, _SCALE] * states[k, _SCALE] > 1:
                excess = task.penalty * states[k, _SQUARED_NORM]
                states[k, _SCALE] = np.sqrt(excess) / excess  # an overflow leaves NaN, for the caller to find
            if averaging:
                states[k, _SCALES] += states[k, _SCALE]
            if states[k, _SCALE] < least_scale:
                _fold(task.vectors[k], task.corrections[k], states[k])


@inline
def _sign(task: _Task, row: int, k: int) -> float:
    return 2.0 * (task.codes[unsigned(row)] == task.first_code + k) - 1.0


@inline
def _fetch(design: Design, task: _Task, rows: Array, place: int) -> None:
    row = signed(rows[unsigned(min(place + _AHEAD, len(rows) - 1))])
    prefetch_row(design.dense, row)
    prefetch(task.codes, row)
    if design.n_sparse:
        prefetch(design.starts, row)
        start, stop = sparse_span(design, signed(rows[unsigned(min(place + _AHEAD // 2, len(rows) - 1))]))
        for at in range(start, min(stop, start + 128), 8):
            prefetch(design.values, at)
            prefetch(design.columns, at)


@inline
def _product(design: Design, row: int, buffer: Array, vector: Array) -> float:
    wide, j, product = splat(0.0, 32), 0, splat(0.0, LANES)
    while j + 32 <= len(buffer):  # four sums at once, or each step would wait for the last
        wide = fma(load(buffer, j, 32), load(vector, j, 32), wide)
        j += 32
    for at in range(j, len(buffer), LANES):
        product = fma(load(buffer, at, LANES), load(vector, at, LANES), product)
    dense = total(wide) + total(product)
    return dense + sparse_product(design, row, vector[len(buffer) :]) if design.n_sparse else dense


@inline
def _add_row(design: Design, row: int, buffer: Array, amount: float, vector: Array) -> float:
    """Add `amount` times the row to the vector, and return the rise in its squared norm."""
    rises = splat(0.0, LANES)
    for j in range(0, len(buffer), LANES):
        before, change = load(vector, j, LANES), load(buffer, j, LANES) * amount
        store(vector, j, before + change)
        rises += change * (before + before + change)
    rise, slopes = total(rises), vector[len(buffer) :]
    for at in range(*sparse_span(design, row)):
        column, change = design.columns[unsigned(at)], design.values[unsigned(at)] * amount
        rise += change * (2 * slopes[column] + change)
        slopes[column] += change
    return rise
