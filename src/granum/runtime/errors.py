"""The one error and the one warning that Granum raises."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_muted = ContextVar("granum_muted", default=False)


class GranumError(ValueError):
    """Bad input or a bad parameter. The message names it, the value seen and the way out."""


class GranumWarning(UserWarning):
    """Something that Granum worked around and that the user should know of."""


def warn(message: str) -> None:
    """Issue a GranumWarning that points at the user's own line."""
    if _muted.get():
        return
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_globals.get("__name__", "").partition(".")[0] == "granum":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, GranumWarning, stacklevel=level)


@contextmanager
def muted() -> Iterator[None]:
    """Silence `warn` in a block and its tasks. Python's own filters would silence every thread."""
    token = _muted.set(True)
    try:
        yield
    finally:
        _muted.reset(token)
