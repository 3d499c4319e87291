"""Which rows each model learns from, which rows choose among models, and which rows score the choice.

A contest chooses, tunes and blends candidates on its checks. There is one for the saved model, and one for each scored
fold, whose rows are in none of that contest's checks and in none of the samples behind them. A model that has left
out two folds serves both their contests, so this costs less than three plain cross-validations.
"""

import math
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from granum.runtime.kernel import Array
from granum.sampling.folds import Folds

N_FOLDS = 5
_FEW_TARGETS = 3
_FEW_ROWS, _AMPLE_ROWS = 2000, 100_000
_SCORED_ROWS = 6000  # accuracy is then known to about a point, so further folds are not worth their time


@dataclass(frozen=True, eq=False)
class Sample:
    train: Array
    test: Array  # ascending; all the rows that a model fitted on `train` is asked about


@dataclass(frozen=True, eq=False)
class Check:
    sample: Sample
    places: Array  # among the sample's test rows

    @property
    def rows(self) -> Array:
        return self.sample.test[self.places]


@dataclass(frozen=True, eq=False)
class Contest:
    sample: Sample  # what its winners learn from, and are scored on
    checks: tuple[Check, ...]


@dataclass(frozen=True)
class Plan:
    final: Contest
    scored: tuple[Contest, ...]


def make_plan(folds: Folds, labelled: Array, n_targets: int) -> Plan:
    """The more rows, the fewer folds it takes to choose and to score well. Many targets take fewer still."""
    n_rows, n_folds, thrifty = int(labelled.sum()), folds.n_folds, n_targets > _FEW_TARGETS
    n_scored = min(n_folds, math.ceil(_SCORED_ROWS * n_folds / n_rows))
    outer = [Sample(folds.train(fold), _labelled(folds.test(fold), labelled)) for fold in range(n_folds)]
    everything = Sample(np.arange(len(labelled)), np.empty(0, np.intp))
    if folds.trains_from is not None:
        n_checks = 1 if n_scored == 1 or thrifty else 2
        first = max(n_folds - min(n_scored, 3), 0)
        inner = {
            fold: [_check(earlier, outer[fold].train) for earlier in outer[max(fold - n_checks, 0) : fold][::-1]]
            for fold in range(first, n_folds)
        }
        final = [_check(sample, everything.train) for sample in outer[::-1][:2]]
    else:
        pairs = {
            (i, j): Sample(
                np.intersect1d(outer[i].train, outer[j].train, assume_unique=True),
                np.sort(np.concatenate([outer[i].test, outer[j].test])),
            )
            for i, j in _pairs(n_folds, n_scored, n_rows, thrifty)
        }
        inner = {
            fold: [_check(sample, outer[fold].train) for pair, sample in pairs.items() if fold in pair]
            for fold in range(n_scored)
        }
        final = [_check(sample, everything.train) for sample in pairs.values()]

    def contest(sample: Sample, checks: list[Check]) -> Contest:
        return Contest(sample, tuple(c for c in checks if len(c.places) and labelled[c.sample.train].any()))

    scored = [contest(outer[fold], checks) for fold, checks in inner.items()]
    usable = (each for each in scored if len(each.sample.test) and labelled[each.sample.train].any())
    return Plan(contest(everything, final), tuple(usable))


def _pairs(n_folds: int, n_scored: int, n_rows: int, thrifty: bool) -> list[tuple[int, int]]:
    """The first few cover every fold, so that a candidate that loses on those costs no more."""
    covering = [(i, i + 1) if i + 1 < n_folds else (0, i) for i in range(0, n_folds, 2)]
    ring = [(i, i + 1) for i in range(1, n_folds - 1, 2)]
    rest = list(combinations(range(n_folds), 2)) if n_rows <= _FEW_ROWS else []
    pairs = dict.fromkeys(covering if thrifty or n_rows > _AMPLE_ROWS else covering + ring + rest)
    return [pair for pair in pairs if pair[0] < n_scored][: 1 if n_rows > _AMPLE_ROWS else None]


def _labelled(rows: Array, labelled: Array) -> Array:
    return rows[labelled[rows]]


def _check(sample: Sample, allowed: Array) -> Check:
    return Check(sample, np.flatnonzero(np.isin(sample.test, allowed)))
