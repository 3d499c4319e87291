"""Pegasos (Shalev-Shwartz, Singer & Srebro, 2007): subgradient steps on penalty |w|² / 2 plus the mean hinge loss.

An iterate is a scale times a vector, so shrinking and projecting it cost nothing and a step touches only the row's
non-zeros. The sum of the iterates is the sum of their scales times that vector, less a correction kept the same way.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from granum.engines.convex.linear.design import LANES, Design, buffer_row, row_cost
from granum.engines.convex.linear.single_rows import add_row, prefetch_ahead, row_product, shuffle
from granum.runtime.kernel import Array, inline, kernel, signed, unsigned
from granum.runtime.memory import aligned_zeros, round_up
from granum.runtime.partitions import partitions
from granum.runtime.progress import Progress
from granum.runtime.seeds import stream
from granum.runtime.threads import checkpoint, parallel_map, thread_count
from granum.runtime.vector import fma, load, prefetch, splat, store, total

_SCALE, _SQUARED_NORM, _SCALES = range(3)  # of each output's vector; the last is the sum over the averaged iterates
_LEAST_SCALE, _LEAST_AVERAGED_SCALE = 1e-60, 1e-6  # the sum of the iterates loses as many digits as the scale falls
_BLOCK_ROWS = 4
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
    violators: Array  # (batch,) places in the block
    block: Array  # (whole batches of rows, padded)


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
                shuffle(order, random)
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
    size, width = schedule.batch_size, len(design.offsets)
    violators = aligned_zeros(size, np.int64)
    n_rows = 1 if design.n_sparse else _BLOCK_ROWS  # fetching several sparse rows at once would stall
    block = aligned_zeros((round_up(n_rows, size), width), np.float64)
    return _Task(codes, shares, first_code, schedule.penalty, vectors, corrections, states, violators, block)


def _settle(task: _Task) -> None:
    for vector, correction, state in zip(task.vectors, task.corrections, task.states, strict=True):
        state[:] = 1, _fold(vector, correction, state[_SCALE], state[_SCALES]), 0


@kernel
def _fold(vector: Array, correction: Array, scale: float, scales: float) -> float:
    """Multiply the scales in, and return the vector's squared norm."""
    squares = splat(0.0, LANES)
    for j in range(0, len(vector), LANES):
        values = load(vector, j, LANES)
        store(correction, j, load(correction, j, LANES) - values * scales)
        store(vector, j, values * scale)
        squares = fma(values * scale, values * scale, squares)
    return total(squares)


@kernel
def _take_steps(design: Design, task: _Task, rows: Array, size: int, n_before: int, averaging: bool) -> None:
    block = task.block
    for first in range(0, len(rows), len(block)):
        some = rows[first : first + len(block)]
        for i in range(len(some)):
            prefetch(task.codes, prefetch_ahead(design, rows, first + i))
            buffer_row(design, signed(some[i]), block, i * block.shape[1])
        for k in range(len(task.states)):
            if size == 1:  # as a constant, it lets the compiler drop the loops over the batch
                _step_through(design, task, k, some, 1, n_before + first, averaging)
            else:
                _step_through(design, task, k, some, size, n_before + first // size, averaging)


@inline
def _step_through(design: Design, task: _Task, k: int, rows: Array, size: int, step: int, averaging: bool) -> None:
    """One class's steps on the rows of the block."""
    vector, correction, state, penalty = task.vectors[k], task.corrections[k], task.states[k], task.penalty
    scale, squared_norm, scales = state[_SCALE], state[_SQUARED_NORM], state[_SCALES]
    first = 0
    while first < len(rows):
        step, count, violations = step + 1, min(size, len(rows) - first), 0
        for i in range(count):
            row = signed(rows[unsigned(first + i)])
            if _sign(task, row, k) * scale * row_product(design, row, task.block[unsigned(first + i)], vector) < 1:
                task.violators[unsigned(violations)] = first + i
                violations += 1
        scale *= (step - 1) / step if step > 1 else 1.0  # the first iterate is zero at any scale
        for i in range(violations):
            place = unsigned(task.violators[i])
            row, buffer = signed(rows[place]), task.block[place]
            weight = task.weights[unsigned(row)] if len(task.weights) else 1.0
            amount = _sign(task, row, k) * weight / (penalty * step * count * scale)
            squared_norm += add_row(design, row, buffer, amount, vector)
            if averaging:
                add_row(design, row, buffer, amount * scales, correction)
        if penalty * squared_norm * scale * scale > 1:
            scale = np.sqrt(penalty * squared_norm) / (penalty * squared_norm)  # an overflow leaves NaN, to be found
        scales += scale if averaging else 0.0
        if scale < (_LEAST_AVERAGED_SCALE if averaging else _LEAST_SCALE):
            scale, squared_norm, scales = 1.0, _fold(vector, correction, scale, scales), 0.0
        first += size
    state[_SCALE], state[_SQUARED_NORM], state[_SCALES] = scale, squared_norm, scales


@inline
def _sign(task: _Task, row: int, k: int) -> float:
    return 2.0 * (task.codes[unsigned(row)] == task.first_code + k) - 1.0
