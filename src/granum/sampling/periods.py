"""Folds in time order, in which a model learns only from the past."""

import numpy as np

from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.sampling.folds import Folds
from granum.sampling.partitioning import UNTESTED, cut_runs

_STRETCHES = 20  # few enough to outlast most runs of alike rows, and enough to show their spread


def time_folds(times: Array, groups: Array | None, labelled: Array, shares: Array) -> Folds:
    """`shares` divides the labelled rows into periods. Each period but the first is a fold.

    With groups, a fold tests the groups that first appear in its period, and learns from the rows before that period.
    """
    began = times if groups is None else _first_times(times, groups)
    starts = _period_starts(began[labelled], shares)
    if len(starts) < len(shares) - 1:
        what = "The labelled rows have" if groups is None else "The groups first appear at"
        found = len(starts) + 1
        way_out = "Use fewer folds" if found > 2 else "Split by something else"
        way_out = way_out if groups is None else f"{way_out}, or pass only one of groups and time"
        raise GranumError(f"{what} only {found} distinct time{'s' * (found > 1)}; {len(shares)} are needed. {way_out}.")
    held_out = np.searchsorted(starts, began, side="right") + UNTESTED
    trains_from = np.searchsorted(starts, times, side="right")
    alike = np.full(len(times), _STRETCHES)
    tested = labelled & (held_out != UNTESTED)
    alike[tested] = stretches(began[tested])
    return Folds(held_out, len(starts), labelled, trains_from, alike)


def stretches(times: Array) -> Array:
    """Runs of rows that are close in time. They stand in for groups, since such rows tend to go wrong together."""
    return np.searchsorted(_period_starts(times, np.full(_STRETCHES, 1 / _STRETCHES)), times, side="right")


def _first_times(times: Array, groups: Array) -> Array:
    first = np.full(groups.max() + 1, times.max())
    np.minimum.at(first, groups, times)
    return first[groups]


def _period_starts(times: Array, shares: Array) -> Array:
    """The first time of each period but the first. Rows of one time stay together, and no period is empty."""
    distinct, counts = np.unique(times, return_counts=True)
    return distinct[1:] if len(distinct) <= len(shares) else distinct[cut_runs(counts, shares)]
