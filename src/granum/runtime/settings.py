"""Process-wide and block-wide settings."""

from contextvars import ContextVar
from numbers import Integral
from typing import Any, Self

from granum.runtime.errors import GranumError

# Later entries win. A `with` block moves its entry from the process to its own thread or task, so that blocks in
# several threads cannot undo each other.
_process: list["config"] = []
_blocks: ContextVar[tuple["config", ...]] = ContextVar("granum_settings", default=())


class config:
    """Set the number of threads and whether progress shows: for good as a plain call, or within a `with` block.

    Parameters
    ----------
    threads : int, optional
        Threads for work whose `n_jobs` is None. -1 means every core that the process may use.
    progress : bool, optional
        Whether long work shows progress. By default it does on a terminal and in a notebook.

    Examples
    --------
    >>> import granum as gr
    >>> with gr.config(threads=1, progress=False):
    ...     pass
    """

    def __init__(self, *, threads: int | None = None, progress: bool | None = None) -> None:
        if threads is not None and (not isinstance(threads, Integral) or not (threads > 0 or threads == -1)):
            raise GranumError(f"threads must be a positive integer, or -1 for all cores; got {threads!r}.")
        if progress not in (None, True, False):
            raise GranumError(f"progress must be True or False; got {progress!r}.")
        self.threads, self.progress = threads, progress
        _process.append(self)

    def __enter__(self) -> Self:
        if self in _process:
            _process.remove(self)
        _blocks.set((*_blocks.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        _blocks.set(_blocks.get()[:-1])

    def __repr__(self) -> str:
        return f"config(threads={self.threads}, progress={self.progress})"


def setting(name: str) -> Any:
    """The value in force for `threads` or `progress`, or None if the user has set none."""
    for entry in reversed((*_process, *_blocks.get())):
        if (value := getattr(entry, name)) is not None:
            return value
    return None
