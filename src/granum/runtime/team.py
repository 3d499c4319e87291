"""Threads that share jobs of a few microseconds inside one kernel, where the pool's hand-off would cost too much.

Every member runs the same loop. A job is some tasks, and whoever ends the last one does the serial step and posts the
next job. So nobody waits for a thread that holds no task, and a team whose helpers never get a core still finishes:

    while True:
        task = claim(board, member, n_members)
        if task < 0:
            return task == DONE
        do(task)
        if finish(board):
            post(board, serial_step())  # 0 tasks end the run

A run starts with one task posted. A task sees all that earlier jobs wrote.
"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from granum.runtime.kernel import Array, inline
from granum.runtime.memory import aligned_zeros
from granum.runtime.threads import checkpoint, parallel_map
from granum.runtime.vector import address

DONE, IDLE = -1, -2

# Each word has its own cache line. A job is its number << 32 | its tasks; a claim is the last job to take that task.
_LINE = 8
_JOB, _UNFINISHED, _CLAIMS = 0, _LINE, 2 * _LINE
_PATIENCE = 4000  # looks at the board, about 0.1 ms, before a member gives up its core for a moment


def new_board(most_tasks: int) -> Array:
    return aligned_zeros(_CLAIMS + _LINE * max(most_tasks, 1), np.int64)


def run_team(serve: Callable[[int, int], bool], board: Array, n_members: int) -> None:
    """Run `serve(member, n_members)`, a kernel with the loop above, until it ends. A run must be brief, for Ctrl-C."""

    def take_part(member: int) -> None:
        while not serve(member, n_members):
            checkpoint()
            time.sleep(0)

    board[_UNFINISHED], board[_JOB] = 1, (board[_JOB] >> 32) + 1 << 32 | 1
    if n_members == 1:
        serve(0, 1)
    else:
        parallel_map(take_part, range(n_members))


def _atomic(operation: str) -> Any:
    """An intrinsic that applies `operation` to an int64 element and returns what it held before."""

    def definition(_: Any, array: Any, at: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            pointer = address(context, builder, array, values[0], types.int64, values[1], 1)
            return builder.atomic_rmw(operation, pointer, values[2], "acq_rel")

        return types.int64(array, types.int64, types.int64), emit

    return intrinsic(definition)


_add, _raise_to, _exchange = _atomic("add"), _atomic("max"), _atomic("xchg")


def _define_read(_: Any, array: Any, at: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(address(context, builder, array, values[0], types.int64, values[1], 1), "acquire", 8)

    return types.int64(array, types.int64), emit


def _define_relax(_: Any) -> Any:
    def emit(context: Any, builder: Any, *_: Any) -> None:
        if binding.get_process_triple().startswith("x86"):
            kind = ir.FunctionType(ir.VoidType(), [])
            builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.sse2.pause"), [])

    return types.void(), emit


_read: Any = intrinsic(_define_read)
_relax: Any = intrinsic(_define_relax)


@inline
def claim(board: Array, member: int, n_members: int) -> int:
    """Wait for a task and return its number; or DONE; or IDLE after a while without one.

    A member looks at its own stretch of the tasks first, so that it tends to meet the same data in each job.
    """
    exhausted = -1
    for _ in range(_PATIENCE):
        job = _read(board, _JOB)
        number, n_tasks = job >> 32, job & 0xFFFFFFFF
        if n_tasks == 0:
            return DONE
        if job != exhausted:
            task = member * n_tasks // n_members
            for _ in range(n_tasks):
                at = _CLAIMS + task * _LINE
                if _read(board, at) < number and _raise_to(board, at, number) < number:
                    return task
                task = task + 1 if task + 1 < n_tasks else 0
            exhausted = job
        _relax()
    return IDLE


@inline
def finish(board: Array) -> bool:
    """Mark a task as done. True if it was its job's last, and then the caller must `post`."""
    return _add(board, _UNFINISHED, -1) == 1


@inline
def post(board: Array, n_tasks: int) -> None:
    _exchange(board, _UNFINISHED, n_tasks)
    _exchange(board, _JOB, (_read(board, _JOB) >> 32) + 1 << 32 | n_tasks)
