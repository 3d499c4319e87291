"""Steps of gradient descent, shared by a team of threads.

A step is two jobs. The first is cut by rows of the batch, and the second by rows of the weights. No sum is split
between tasks, so the result is the same however the jobs are cut.
"""

from typing import NamedTuple

import numpy as np

from granum.engines.networks.losses import Goals, judge, prefetch_goals
from granum.engines.networks.passes import Dropout, backward, forward
from granum.engines.networks.updates import Chains, Optimiser, State, for_step, update_dense, update_sparse
from granum.engines.tiles.product import ROWS
from granum.engines.tiles.rows import Rows
from granum.runtime.kernel import Array, inline, kernel, signed
from granum.runtime.seeds import random_below, scramble
from granum.runtime.team import DONE, claim, finish, post

JOB, BATCH, STOP, STEPS = range(4)  # the clock: the job at hand, its batch, the batch to stop at, the steps so far
STARTING, _PASSING, _UPDATING = range(3)
SPARSE = 0  # in place of an update's level; its start and stop are then a part and a mask


class Crew(NamedTuple):
    board: Array
    clock: Array
    n_passes: int  # tasks in the first job
    updates: Array  # (tasks, 3): a level, and the start and stop of some rows of its weights
    gradients: Array  # (members, scratch)
    losses: Array  # of each row of the batch, and last the total so far


class Course(NamedTuple):
    order: Array  # the rows to go through
    n_batches: int  # of sizes as equal as can be
    learns: bool  # or only adds up the loss
    dropout: float
    seed: int


@kernel
def shuffle(order: Array, random: Array) -> None:
    for i in range(len(order) - 1, 0, -1):
        j = random_below(random, i + 1)
        order[i], order[j] = order[j], order[i]


@inline
def _next_job(crew: Crew, learns: bool, n_rows: int) -> int:
    clock = crew.clock
    if clock[JOB] == _PASSING:
        total = crew.losses[-1]
        for i in range(n_rows):
            total += crew.losses[i]
        crew.losses[-1] = total
        if learns:
            clock[JOB], clock[STEPS] = _UPDATING, clock[STEPS] + 1
            return len(crew.updates)
    clock[JOB], clock[BATCH] = _PASSING, clock[BATCH] + (clock[JOB] != STARTING)
    return crew.n_passes if clock[BATCH] < clock[STOP] else 0


@kernel
def serve(
    levels: Array,
    state: State,
    optimiser: Optimiser,
    rows: Rows,
    goals: Goals,
    chains: Chains,
    course: Course,
    crew: Crew,
    member: int,
    n_members: int,
) -> bool:
    clock, order, gradient = crew.clock, course.order, crew.gradients[member]
    while True:
        task = claim(crew.board, member, n_members)
        if task < 0:
            return task == DONE
        batch = order[
            clock[BATCH] * len(order) // course.n_batches : (clock[BATCH] + 1) * len(order) // course.n_batches
        ]
        if clock[JOB] == _PASSING:
            n_tiles = (len(batch) + ROWS - 1) // ROWS
            start = task * n_tiles // crew.n_passes * ROWS
            stop = min((task + 1) * n_tiles // crew.n_passes * ROWS, len(batch))
            dropout = Dropout(course.dropout, signed(scramble(np.uint64(course.seed + clock[STEPS]))))
            prefetch_goals(goals, batch, start, stop)
            forward(levels, state.weights, state.signals, rows, batch, start, stop, dropout)
            judge(levels[-1], state.signals, goals, batch, start, stop, crew.losses)
            if course.learns:
                backward(levels, state.mirror, state.signals, start, stop, dropout)
        elif clock[JOB] == _UPDATING:
            k, start, stop = crew.updates[task, 0], crew.updates[task, 1], crew.updates[task, 2]
            by = for_step(optimiser, clock[STEPS], len(batch))
            if k == SPARSE:
                update_sparse(levels, start, stop, state, rows, batch, chains, by, gradient)
            else:
                update_dense(levels, k, start, stop, state, len(batch), by, gradient)
        if finish(crew.board):
            post(crew.board, _next_job(crew, course.learns, len(batch)))
