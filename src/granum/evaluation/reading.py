"""Which task a model and a target make."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from granum.evaluation.clusters import Clusters
from granum.evaluation.outcomes import Amounts, Classes, Outcome
from granum.evaluation.several import Labels, Targets
from granum.learners.several_targets import SeveralTargets
from granum.learners.unlabelled import blank_out, refuse_to_guess
from granum.runtime.errors import GranumError
from granum.sampling.tasks import name_of, task_of
from granum.sampling.truth import open_truth
from granum.table.label_sets import LabelSets, from_delimited
from granum.table.source import Source
from granum.table.spelling import spell
from granum.table.targets import null_labels
from granum.table.values import Levels, Values

_KINDS = {"classifier": "classification", "regressor": "regression", "clusterer": "clustering"}


def is_search(estimator: Any) -> bool:
    return type(estimator).__name__.endswith("SearchCV")


def learner_in(estimator: Any) -> Any:
    """The last step of a pipeline, or what a search is for."""
    if isinstance(estimator, Pipeline):
        return learner_in(estimator[-1])
    return learner_in(estimator.estimator) if is_search(estimator) else estimator


def marks_with_minus_one(estimator: Any) -> bool:
    return type(learner_in(estimator)).__module__.startswith("sklearn.semi_supervised")


def takes_unlabelled(estimator: Any) -> bool:
    return getattr(learner_in(estimator), "_takes_unlabelled", False) or marks_with_minus_one(estimator)


def declared_task(estimator: Any) -> str | None:
    if not hasattr(estimator, "__sklearn_tags__"):
        return "classification" if hasattr(estimator, "classes_") or hasattr(estimator, "predict_proba") else None
    kind = get_tags(estimator).estimator_type
    return "clustering" if kind == "density_estimator" else _KINDS.get(kind)


class Conventions(NamedTuple):
    """How an estimator reads its target, where that is its own choice. It says so through `_conventions()`."""

    task: str | None = None
    delimiter: str | None = None  # between the labels of one text
    blank_class: str | None = None  # if given, a blank is this class, or no label, and is scored
    positive: Any = None


def outcome_of(estimator: Any, y: Any, n_rows: int, positive: Any, *, is_fitted: bool) -> Outcome:
    task, learner = declared_task(estimator), learner_in(estimator)
    if y is None:
        if task != "clustering":
            raise GranumError("y is needed to score this model. Pass the target's values, or its column's name.")
        return Clusters(None, n_rows)
    own = getattr(learner, "_conventions", Conventions)()
    has_targets = task == "regression" or own.task == "multitask" or isinstance(learner, SeveralTargets)
    truth = open_truth(y, indicators=not has_targets)
    if own.task == "multilabel" and not isinstance(truth, LabelSets | Source):
        if own.delimiter is None:
            raise GranumError("y is one column, but the task is multilabel. Pass indicator columns or lists of labels.")
        truth = from_delimited(truth.as_levels(), own.delimiter)
    if isinstance(truth, LabelSets | Source):
        if task == "clustering" or positive is not None:
            raise GranumError(f"y must be one column for {'a clusterer' if positive is None else 'positive='}.")
        if isinstance(truth, LabelSets):
            return Labels(truth.without_blanks() if own.blank_class else truth, own.delimiter)
        parts: list[Amounts | Classes] = []
        for j, name in enumerate(truth.names or [None] * truth.n_columns):
            values = truth.column(j)
            is_number = (_stated_task(learner, j, name) or task or task_of(values, name)) == "regression"
            parts.append(Amounts(values) if is_number else Classes(_filled(values, own.blank_class)))
        return Targets(truth, parts)
    if task == "clustering":
        return Clusters(truth, n_rows)
    known = getattr(estimator, "classes_", None) if is_fitted else None
    if isinstance(learner, SeveralTargets):
        task, known = _stated_task(learner, 0, name_of(y)), None
    if (task or ("classification" if known is not None else task_of(truth, name_of(y)))) == "regression":
        if positive is not None:
            raise GranumError(f"positive={positive!r} names a class, but the model predicts a number.")
        return Amounts(truth)
    if isinstance(known, list) and not np.isscalar(next(iter(known), 0)):
        raise GranumError(f"The model predicts {len(known)} targets, but y has one column. Pass them all.")
    is_marked = marks_with_minus_one(estimator)
    mark = -1 if is_marked else getattr(learner, "unlabeled", None)
    if mark == "auto" and not is_fitted:
        refuse_to_guess(truth)
    truth, positive = _filled(blank_out(truth, mark), own.blank_class), own.positive if positive is None else positive
    return Classes(truth, known, positive, as_codes=is_marked and not is_fitted)


def _stated_task(learner: Any, position: int, name: str | None) -> str | None:
    tasks = getattr(learner, "tasks_", None) or getattr(learner, "tasks", None)
    if isinstance(tasks, Mapping):
        by_name = {str(key): task for key, task in tasks.items()}
        if name in by_name or not hasattr(learner, "tasks_"):
            return by_name.get(str(name), tasks.get(position))
        tasks = list(tasks.values())
    if isinstance(tasks, list):
        return tasks[position] if position < len(tasks) else None
    return tasks


def _filled(values: Values, blank_class: str | None) -> Values:
    if blank_class is None or not (is_blank := null_labels(values)).any():
        return values
    levels = values.as_levels()
    return Levels(np.where(is_blank, len(levels.values), levels.codes), [*spell(levels.values), blank_class])
