"""What a case is, and how one is measured."""

import ctypes
import gc
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import psutil

OURS = "granum"


@dataclass
class Entry:
    """One library's way to do a case. Each step is timed whole, so convert the data before it."""

    fit: Callable[[], Any]  # returns the model
    predict: Callable[[Any], Any] | None = None  # takes the model
    quality: Callable[[Any], float] | None = None  # takes what `predict` returned, or else the model


@dataclass
class Case:
    entries: dict[str, Callable[[], Entry]]  # by library; made on demand, so that a missing peer is only skipped
    quality: str = ""  # what the quality figure is
    calls: int = 1  # how often to repeat `predict` in one timing, where one call is too brief to time


@dataclass
class Result:
    seconds: dict[str, float] = field(default_factory=dict)  # by step
    quality: float | None = None
    peak_bytes: int = 0


def measure(entry: Entry, calls: int, repeats: int, patience: float) -> Result:
    """The best of `repeats` runs after a warm-up. A step that takes over `patience` seconds is not repeated."""
    result = Result()
    with _PeakMemory() as memory:
        first, outcome = _timed(entry.fit)
    result.seconds["fit"] = first
    if first < patience:
        del outcome
        with _PeakMemory() as memory:  # the warm-up's peak includes loading code
            outcome = entry.fit()
        result.seconds["fit"] = _best(entry.fit, repeats)
    result.peak_bytes = memory.peak
    if (predict := entry.predict) is not None:
        model = outcome
        first, outcome = _timed(lambda: predict(model))
        result.seconds["predict"] = first if first > patience else _best(lambda: predict(model), repeats, calls)
    if entry.quality is not None:
        result.quality = float(entry.quality(outcome))
    return result


def _timed(step: Callable[[], Any], calls: int = 1) -> tuple[float, Any]:
    started = time.perf_counter()
    for _ in range(calls):
        outcome = step()
    return (time.perf_counter() - started) / calls, outcome


def _best(step: Callable[[], Any], repeats: int, calls: int = 1) -> float:
    return min(_timed(step, calls)[0] for _ in range(repeats))


class _PeakMemory:
    """How far resident memory rose during a block, the model included, sampled every millisecond."""

    def __enter__(self) -> "_PeakMemory":
        gc.collect()
        if psutil.LINUX:
            ctypes.CDLL(None).malloc_trim(0)  # else the last run's freed pages hide this one's
        self._process, self._done, self.peak = psutil.Process(), threading.Event(), 0
        self._before = self._process.memory_info().rss
        self._watcher = threading.Thread(target=self._watch)
        self._watcher.start()
        return self

    def _watch(self) -> None:
        while True:
            done = self._done.wait(0.001)
            self.peak = max(self.peak, self._process.memory_info().rss - self._before)
            if done:
                return

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._watcher.join()
