"""The folds that a `cv` parameter stands for, and the scores of their predictions."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self

import numpy as np

from granum.evaluation.outcomes import Answers, Classes, joined
from granum.evaluation.problem import Problem
from granum.evaluation.scores import Scores
from granum.runtime.errors import GranumError, warn
from granum.runtime.kernel import Array
from granum.sampling.keys import column_of, group_codes, moments
from granum.sampling.splits import SemiRandomKFold

_FOLDS, _FEWER_FOLDS, _MANY_ROWS = 10, 5, 10_000


@dataclass(frozen=True, eq=False)
class Plan:
    """Iterating gives the training rows and the scorable test rows."""

    pairs: Iterable[tuple[Array, Array]]
    n_folds: int
    scorable: Array
    groups: Array | None
    times: Array | None = None

    @classmethod
    def of(cls, problem: Problem, cv: Any, groups: Any, time: Any, default: int = _FOLDS) -> Self:
        table, scorable = problem.table, problem.scorable
        codes = None if groups is None else group_codes(column_of(table, groups, "groups"))
        if cv is None:
            n_units = scorable.sum() if codes is None else len(np.unique(codes[scorable]))
            cv = max(2, min(default if time is None and scorable.sum() <= _MANY_ROWS else _FEWER_FOLDS, n_units))
        if isinstance(cv, Integral):
            if int(cv) < 2:
                raise GranumError(f"cv must be 2 or more folds; got {cv!r}.")
            cv = SemiRandomKFold(int(cv))
        if isinstance(cv, SemiRandomKFold):
            return cls._semi_random(problem, cv, groups, time)
        if time is not None:
            raise GranumError("time= makes folds of its own. Pass a number as cv, or leave time out.")
        if isinstance(cv, str) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
            raise GranumError(f"cv must be a number of folds, a splitter or a list of (train, test); got {cv!r:.80}.")
        given = cv.split(np.empty((len(scorable), 0)), _plain_target(problem), codes) if hasattr(cv, "split") else cv
        pairs = [(_positions(train, len(scorable)), _positions(test, len(scorable))) for train, test in given]
        if not any(scorable[test].any() for _, test in pairs):
            raise GranumError("cv tests no row that has a label.")
        owners = np.arange(len(scorable)) if codes is None else codes
        if any(np.isin(owners[test], owners[train]).any() for train, test in pairs):
            warn(f"cv learns from {'rows' if codes is None else 'groups'} that it tests, which flatters the scores.")
        return cls(pairs, len(pairs), scorable, codes)

    @classmethod
    def _semi_random(cls, problem: Problem, cv: SemiRandomKFold, groups: Any, time: Any) -> Self:
        wishes = cv._wishes()
        for name, given in (("groups", groups), ("time", time)):
            if given is not None:
                if getattr(wishes, name) is not None:
                    raise GranumError(f"{name}= was given both here and to SemiRandomKFold. Give it once.")
                wishes = replace(wishes, **{name: given})
        wishes = problem.resolved(wishes)
        folds = cv._folds(problem.X, problem.for_splitting(), wishes)
        times = None if wishes.time is None else moments(wishes.time)
        return cls(folds, folds.n_folds, problem.scorable, folds.groups, times)

    def scores(
        self, problem: Problem, tests: list[Array], answers: list[Answers], level: float, trained_share: float
    ) -> Scores:
        rows = np.concatenate(tests)
        units = None if self.groups is None else self.groups[rows]
        repeats = rows if np.bincount(rows).max() > 1 else None  # a row that is tested twice is still one row
        scores = problem.scores(rows, joined(answers), repeats if units is None else units, level, trained_share)
        each = list(map(problem.values, tests, answers))
        lacking = {name: 1.0 if name.endswith("coverage") else np.nan for name in scores}
        folds = {name: tuple(fold.get(name, lacking[name]) for fold in each) for name in scores}
        return with_units(replace(scores, folds=folds), units, in_time=self.times is not None)

    def __iter__(self) -> Iterator[tuple[Array, Array]]:
        for train, test in self.pairs:
            if len(test := test[self.scorable[test]]):
                yield train, test


def _plain_target(problem: Problem) -> Any:
    outcome = problem.outcome
    if isinstance(outcome, Classes):
        return outcome.codes
    return outcome.for_fitting(np.arange(len(outcome.labelled)))


def _positions(rows: Any, n_rows: int) -> Array:
    try:
        return np.arange(n_rows)[np.asarray(rows) if len(rows) else []]
    except (IndexError, TypeError):
        raise GranumError(f"cv must give positions among {n_rows:,} rows; got {rows!r:.80}.") from None


def with_units(scores: Scores, units: Array | None, *, in_time: bool) -> Scores:
    if units is None:
        return scores
    count = int(np.count_nonzero(np.bincount(units)))
    note = f"The intervals rest on {count:,} {'stretches of time' if in_time else 'groups'}, not on single rows."
    return replace(scores, n_groups=count, notes=(*scores.notes, note))
