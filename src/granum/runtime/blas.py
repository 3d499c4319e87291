"""Keeps NumPy's and SciPy's linear algebra to one thread.

Their own threads would ignore `n_jobs`, make the last digits depend on the machine's cores, and spin after each call
on the cores that our kernels need. Work that is large enough is split over our pool instead.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

_counting = threading.Lock()
_holders: list[None] = []  # the limit is the whole process's, so the last block to end lifts it
_limit = ExitStack()


def _reset_after_fork() -> None:
    global _counting
    _counting = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)


@cache
def _libraries() -> Any:
    import scipy.linalg  # noqa: F401  (it loads a second BLAS, which must be among those found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def serial_blas() -> Iterator[None]:
    with _counting:
        if not _holders:
            _limit.enter_context(_libraries().limit(limits=1))
        _holders.append(None)
    try:
        yield
    finally:
        with _counting:
            _holders.pop()
            if not _holders:
                _limit.close()
