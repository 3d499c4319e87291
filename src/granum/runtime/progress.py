"""Progress bars for long work, on standard error."""

import os
import sys
import threading
import time
from typing import Any, Self

from granum.runtime.settings import setting

_QUIET_SECONDS = 0.5  # shorter work shows nothing
_display = threading.Lock()  # held by the outermost work: nested and concurrent work stays silent
_compiling_announced = threading.Event()


def _reset_after_fork() -> None:
    global _display
    _display = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)


def _wanted() -> bool:
    chosen = setting("progress")
    if chosen is not None:
        return bool(chosen)
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def announce_compiling() -> None:
    """Explain, once, the pause that the first run after installing has."""
    if not _compiling_announced.is_set() and _wanted():
        _compiling_announced.set()
        print("Compiling for this processor. Later runs skip this.", file=sys.stderr)


class Progress:
    """A bar for the work of a `with` block. Any thread may call `advance`."""

    def __init__(self, description: str, total: float | None) -> None:
        self._description, self._total = description, total
        self._done = 0.0
        self._started = time.monotonic()
        self._updating = threading.Lock()
        self._owned: threading.Lock | None = None
        self._bar: Any = None

    def __enter__(self) -> Self:
        if _wanted() and _display.acquire(blocking=False):
            self._owned = _display
        return self

    def advance(self, amount: float = 1) -> None:
        if self._owned is None:
            return
        with self._updating:
            self._done += amount
            if self._bar is None and time.monotonic() - self._started > _QUIET_SECONDS:
                self._bar = self._start_bar()
            if self._bar is not None:
                self._bar.update(self._bar.task_ids[0], completed=self._done)

    def _heading(self) -> list[str]:
        """Lines to show above the bar."""
        return []

    def _start_bar(self) -> Any:
        from rich import console, markup, progress, text

        heading = self._heading

        class Bar(progress.Progress):
            def get_renderables(self) -> Any:
                return [*map(text.Text, heading()), *super().get_renderables()]

        bar = Bar(console=console.Console(stderr=True), transient=True, redirect_stdout=False)
        bar.add_task(markup.escape(self._description), total=self._total)
        bar.start()
        return bar

    def __exit__(self, *_: object) -> None:
        owned, self._owned = self._owned, None
        if owned is not None:
            try:
                if self._bar is not None:
                    self._bar.stop()
            finally:
                owned.release()
