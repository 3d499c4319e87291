"""Scoring a fitted model on new rows, and an estimator by cross-validation."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self

import numpy as np

from granum.evaluation.outcomes import Amounts, Classes, joined
from granum.evaluation.problem import Problem, check_level, warning_once
from granum.evaluation.scores import Scores
from granum.runtime.errors import GranumError, warn
from granum.runtime.kernel import Array
from granum.runtime.progress import Progress
from granum.sampling.keys import column_of, group_codes, moments
from granum.sampling.periods import stretches
from granum.sampling.splits import SemiRandomKFold
from granum.table.values import Levels, Numbers

_FOLDS, _FEWER_FOLDS, _MANY_ROWS = 10, 5, 10_000


def evaluate(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    time: Any = None,
    positive: Any = None,
    level: float = 0.95,
) -> Scores:
    """Score a fitted model, ours or anyone's, on rows that it has not learned from.

    Parameters
    ----------
    model : fitted classifier, regressor, clusterer, or estimator of several labels or targets
    X : table
    y : the truth, or the names of its columns in X
        One column, indicator columns, a sparse matrix, lists of labels, or a table of targets. A blank is not scored.
        A clusterer needs none, nor does a model from `granum.fit` if X has its target.
    sample_weight : column of numbers, or its name in X, optional
    groups, time : column, or its name in X, optional
        Rows that share a group, or are close in time, are not taken to be independent. This widens the intervals.
    positive : label, optional
        The class that precision, recall, F1 and ROC AUC are about. Of two classes it is by default the second.
    level : float
        The confidence of the intervals.

    Examples
    --------
    >>> import granum as gr
    >>> model = gr.DecisionTreeClassifier().fit({"size": [1, 2, 8, 9]}, ["small", "small", "big", "big"])
    >>> scores = gr.evaluate(model, {"size": [1, 3, 4, 7, 9] * 20}, ["small", "small", "big", "big", None] * 20)
    >>> scores["accuracy"], [round(end, 2) for end in scores.intervals["accuracy"]], scores.n_unlabelled
    (0.75, [0.64, 0.84], 20)
    """
    check_level(level)
    problem = Problem.open(model, X, y, sample_weight, positive, is_fitted=True)
    keys = [key for key in (groups, time) if isinstance(key, str)]
    problem = problem.without_unused(keys)
    rows, units = np.flatnonzero(problem.scorable), None
    if groups is not None and time is not None:
        raise GranumError("Pass groups or time, whichever ties the rows' errors together more, and not both.")
    if groups is not None:
        units = group_codes(column_of(X, groups, "groups"))[rows]
    elif time is not None:
        units = stretches(moments(column_of(X, time, "time").take(rows)))
    scores = problem.scores(rows, problem.answering(model)(rows), units, level)
    return _with_units(scores, units, in_time=time is not None)


def cross_validate(
    estimator: Any,
    X: Any,
    y: Any = None,
    cv: Any = None,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    time: Any = None,
    positive: Any = None,
    level: float = 0.95,
) -> Scores:
    """Score each row by a copy of the estimator that has not learned from it.

    The scores are of all the held-out predictions together, and the intervals are for the model that would learn from
    every row. Rows without a label go to estimators that can use them, and are never scored.

    Parameters
    ----------
    estimator : classifier, regressor, clusterer, or estimator of several labels or targets
    X, y, positive, level
        As in `evaluate`.
    cv : int, splitter or list of (training rows, test rows), optional
        By default 10 semi-random folds; 5 in time order, or with more than 10,000 labelled rows.
    sample_weight : column of numbers, or its name in X, optional
        For both fitting and scoring.
    groups : column, or its name in X, optional
        No fold learns from a group that it tests.
    time : column, or its name in X, optional
        Each fold learns only from earlier rows.

    Examples
    --------
    >>> import granum as gr
    >>> table = {"size": [1, 2, 3, 7, 8, 9] * 10, "kind": ["small", "small", None, "big", "big", "big"] * 10}
    >>> scores = gr.cross_validate(gr.DecisionTreeClassifier(), table, "kind")
    >>> scores["accuracy"], scores.n_rows, len(scores.folds["accuracy"])
    (1.0, 50, 10)
    """
    check_level(level)
    problem = Problem.open(estimator, X, y, sample_weight, positive, is_fitted=False)
    plan = Plan.of(problem, cv, groups, time)
    tests, answers, n_trained, scorable = [], [], [], problem.scorable
    with warning_once(), Progress("Cross-validating", plan.n_folds) as progress:
        for train, test in plan:
            tests.append(test)
            answers.append(problem.fit(train)(test))
            n_trained.append(np.count_nonzero(scorable[train]))
            progress.advance()
    rows = np.concatenate(tests)
    units = None if plan.groups is None else plan.groups[rows]
    repeats = rows if np.bincount(rows).max() > 1 else None  # a row that is tested twice is still one row
    trained_share = min(float(np.average(n_trained, weights=list(map(len, tests))) / scorable.sum()), 1.0)
    scores = problem.scores(rows, joined(answers), repeats if units is None else units, level, trained_share)
    each = list(map(problem.values, tests, answers))
    folds = {
        name: tuple(fold.get(name, 1.0 if name.endswith("coverage") else np.nan) for fold in each) for name in scores
    }
    return _with_units(replace(scores, folds=folds), units, in_time=plan.in_time)


def _with_units(scores: Scores, units: Array | None, *, in_time: bool) -> Scores:
    if units is None:
        return scores
    count = int(np.count_nonzero(np.bincount(units)))
    note = f"The intervals rest on {count:,} {'stretches of time' if in_time else 'groups'}, not on single rows."
    return replace(scores, n_groups=count, notes=(*scores.notes, note))


@dataclass(frozen=True, eq=False)
class Plan:
    """The folds that a `cv` parameter stands for. Iterating gives the training rows and the scorable test rows."""

    pairs: Iterable[tuple[Array, Array]]
    n_folds: int
    scorable: Array
    groups: Array | None
    in_time: bool = False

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
        wishes, outcome, y = replace(cv._wishes(), counted=problem.scorable), problem.outcome, problem.y
        for name, given in (("groups", groups), ("time", time)):
            if given is not None:
                if getattr(wishes, name) is not None:
                    raise GranumError(f"{name}= was given both here and to SemiRandomKFold. Give it once.")
                wishes = replace(wishes, **{name: given})
        if isinstance(outcome, Classes):  # the estimator knows the task better than the values show it
            y = Levels(outcome.codes, [f"class {code:09}" for code in range(len(outcome.labels))], declared=True)
        elif isinstance(outcome, Amounts):
            ranks = np.unique(outcome.values, return_inverse=True)[1]
            y = Numbers(np.where(outcome.labelled, ranks + 0.5, np.nan))
        keys = {name: getattr(wishes, name) for name in ("groups", "time", "subclasses")}
        keys = {name: column_of(problem.table, key, name) for name, key in keys.items() if key is not None}
        folds = cv._folds(problem.X, None if outcome.task == "clustering" else y, replace(wishes, **keys))
        return cls(folds, folds.n_folds, problem.scorable, folds.groups, in_time=wishes.time is not None)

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
