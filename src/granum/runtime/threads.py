"""One pool of threads for kernels that release the GIL.

Numba's own `prange` either aborts when two Python threads use it or dies in a forked child, depending on its backend.
"""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from numbers import Integral
from typing import Any, TypeVar

from granum.runtime.errors import GranumError
from granum.runtime.settings import setting

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 512
_limit: ContextVar[int | None] = ContextVar("granum_thread_limit", default=None)
_share: ContextVar[int] = ContextVar("granum_thread_share", default=_MOST_THREADS)
_stop_signals: ContextVar[tuple[threading.Event, ...]] = ContextVar("granum_stop_signals", default=())


class _Abandoned(BaseException):
    """Unwinds a task whose sibling failed or was interrupted."""


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_MOST_THREADS, thread_name_prefix="granum")  # threads start only when needed


@cache
def _cores() -> int:
    """The cores that this process may use, by its affinity and its container's quota."""
    import joblib

    return joblib.cpu_count()


def _reset_after_fork() -> None:
    _pool.cache_clear()  # the parent's threads do not exist here
    _cores.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)


def thread_count() -> int:
    """Threads for the work at hand: by `n_jobs`, else `config`, else joblib's limit, else the cores.

    A task of `parallel_map` gets no more than its share.
    """
    wanted = _limit.get() or setting("threads")
    if wanted is None:
        inherited = os.environ.get("NUMBA_NUM_THREADS") or os.environ.get("OMP_NUM_THREADS") or ""
        wanted = int(inherited) if inherited.isdecimal() else -1
    if wanted < 0:
        wanted += _cores() + 1
    return max(1, min(int(wanted), _share.get()))


@contextmanager
def thread_limit(n_jobs: int | None) -> Iterator[None]:
    """Apply an estimator's `n_jobs` to a block. As in joblib, -1 is every core and -2 all but one."""
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise GranumError(f"n_jobs must be None or an integer other than 0; got {n_jobs!r}.")
    token = _limit.set(n_jobs or _limit.get())
    try:
        yield
    finally:
        _limit.reset(token)


def checkpoint() -> None:
    """Call between kernels in a long task, so that it ends soon after Ctrl-C or a failure in another task."""
    for signal in _stop_signals.get():
        if signal.is_set():
            raise _Abandoned


class _Deadline(threading.Event):
    def __init__(self, moment: float) -> None:
        super().__init__()
        self._moment = moment

    def is_set(self) -> bool:
        return time.monotonic() >= self._moment


@contextmanager
def deadline(moment: float) -> Iterator[None]:
    """Raise TimeoutError from a block at its first checkpoint after a moment of `time.monotonic`."""
    token = _stop_signals.set((*_stop_signals.get(), _Deadline(moment)))
    try:
        try:
            yield
        finally:
            _stop_signals.reset(token)
    except _Abandoned:
        checkpoint()  # the signal may have come from further out
        raise TimeoutError from None


def parallel_map(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`[work(item) for item in items]` on the available threads, the calling one among them.

    No task is still running when it returns or raises. Tasks start in order.
    """
    tasks = list(items)
    available = thread_count() if len(tasks) > 1 else 1
    n_threads = min(available, len(tasks))
    results: list[Any] = [None] * len(tasks)
    failures: list[BaseException] = []
    claims, claiming, stop = iter(range(len(tasks))), threading.Lock(), threading.Event()

    def take_tasks() -> None:
        while True:
            checkpoint()
            with claiming:
                index = next(claims, None)
            if index is None:
                return
            results[index] = work(tasks[index])

    def member() -> None:
        _share.set(available // n_threads)
        _stop_signals.set((*_stop_signals.get(), stop))
        try:
            take_tasks()
        except BaseException as failure:
            failures.append(failure)
            stop.set()

    if n_threads <= 1:
        take_tasks()
        return results
    helpers = []
    try:
        for _ in range(n_threads - 1):
            helpers.append(_pool().submit(copy_context().run, member))
        copy_context().run(member)
        wait([helper for helper in helpers if not helper.cancel()])
    except BaseException:
        stop.set()
        wait([helper for helper in helpers if not helper.cancel()])
        raise
    if failures:
        raise next((failure for failure in failures if isinstance(failure, KeyboardInterrupt)), failures[0])
    return results
