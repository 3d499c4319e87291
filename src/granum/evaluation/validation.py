"""Scoring a fitted model on new rows, and an estimator by cross-validation."""

from typing import Any

import numpy as np

from granum.evaluation.plan import Plan, with_units
from granum.evaluation.problem import Problem, check_level, warning_once
from granum.evaluation.scores import Scores
from granum.runtime.errors import GranumError
from granum.runtime.progress import Progress
from granum.sampling.keys import column_of, group_codes, moments
from granum.sampling.periods import stretches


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
    return with_units(scores, units, in_time=time is not None)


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
    trained_share = float(np.average(n_trained, weights=list(map(len, tests))) / scorable.sum())
    return plan.scores(problem, tests, answers, level, min(trained_share, 1.0))
