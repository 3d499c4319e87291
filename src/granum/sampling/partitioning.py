"""Semi-random partitioning, after Liu & Cocea (2017): random within each stratum, with exact counts.

A stratum is an integer from 0 for each row, or UNTESTED.
"""

import math
from fractions import Fraction

import numpy as np

from granum.runtime.kernel import Array

UNTESTED = -1  # the stratum, and the fold, of a row that always trains

_MOST_QUANTILES = 100


def training_total(n_rows: int, test_share: Fraction) -> int:
    """Rounded half up, in exact fractions: 0.7 * 90 is just under 63 in floating point."""
    return math.floor((1 - test_share) * n_rows + Fraction(1, 2))


def training_counts(sizes: Array, total: int) -> Array:
    """Share `total` among strata by largest remainder, the earlier first among equals.

    A stratum of two or more rows is on both sides and a single row trains, even if the total must then change.
    """
    n_rows = int(sizes.sum())
    least, most = np.minimum(sizes, 1), np.where(sizes > 1, sizes - 1, sizes)
    counts = np.clip(sizes * total // n_rows, least, most)
    while short := total - int(counts.sum()):
        step = 1 if short > 0 else -1
        (movable,) = np.nonzero(counts < most if short > 0 else counts > least)
        if not len(movable):
            break
        owed = (sizes * total - counts * n_rows)[movable]
        counts[movable[np.argsort(-owed, kind="stable")][::step][: abs(short)]] += step
    return counts


def quantile_strata(values: Array, least_size: int) -> Array:
    """Strata of neighbouring values, with about `least_size` rows or more in each."""
    n_strata = max(1, min(len(values) // least_size, _MOST_QUANTILES))
    ordered = np.sort(values)
    edges = np.unique(ordered[np.arange(1, n_strata) * len(values) // n_strata])
    return np.searchsorted(edges, values, side="right")


def _shuffled_by_stratum(strata: Array, random: np.random.Generator) -> Array:
    """The rows that may be tested, a stratum after another, in random order within each."""
    rows = np.flatnonzero(strata != UNTESTED)
    random.shuffle(rows)
    narrow = strata.astype(np.min_scalar_type(max(int(strata.max(initial=0)), 0)))  # NumPy sorts these by radix
    return rows[np.argsort(narrow[rows], kind="stable")]


def hold_out(strata: Array, total: int, random: np.random.Generator) -> Array:
    """Whether each row is for testing, when `total` of those that may be tested are for training."""
    sizes = np.bincount(strata[strata != UNTESTED])
    counts = training_counts(sizes, total)
    runs = np.column_stack([counts, sizes - counts]).ravel()
    is_test = np.zeros(len(strata), bool)
    is_test[_shuffled_by_stratum(strata, random)] = np.repeat(np.tile([False, True], len(sizes)), runs)
    return is_test


def deal(strata: Array, n_folds: int, random: np.random.Generator) -> Array:
    """Each row's fold. Strata are dealt round in turn, each starting where the last one stopped."""
    rows = _shuffled_by_stratum(strata, random)
    folds = np.full(len(strata), UNTESTED, np.int32)
    folds[rows] = np.arange(len(rows), dtype=np.int32) % n_folds
    return folds


def hold_out_evenly(strata: Array, substrata: Array, counts: Array, random: np.random.Generator) -> Array:
    """Like `hold_out`, with `counts` training in each stratum, and each sub-stratum within a row of its share."""
    rows = _shuffled_by_stratum(nested(strata, substrata), random)
    sizes = np.bincount(strata[rows], minlength=len(counts))
    size, n_tested, start, phase = (
        each[strata[rows]] for each in (sizes, sizes - counts, np.cumsum(sizes) - sizes, random.integers(sizes.clip(1)))
    )
    is_test = np.zeros(len(strata), bool)
    is_test[rows] = ((np.arange(len(rows)) - start) * n_tested + phase) % size < n_tested
    return is_test


def nested(strata: Array, substrata: Array) -> Array:
    """A stratum for each pair. Those of one stratum are neighbours, so `deal` keeps both levels in proportion."""
    pairs = np.unique(strata.astype(np.int64) * (substrata.max() + 1) + substrata, return_inverse=True)[1]
    return np.where(strata == UNTESTED, UNTESTED, pairs)


def cut_runs(sizes: Array, shares: Array) -> Array:
    """Where each part but the first starts, in a row of items of these sizes. Each part gets an item or more."""
    nearest = np.searchsorted(np.cumsum(sizes) - sizes / 2, np.cumsum(shares[:-1]) * sizes.sum() + 1e-6)
    steps = np.arange(1, len(shares))
    return np.clip(np.maximum.accumulate(nearest - steps), 0, len(sizes) - len(shares)) + steps
