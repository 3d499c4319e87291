"""Which task a model and a target make."""

from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from granum.evaluation.clusters import Clusters
from granum.evaluation.outcomes import Amounts, Classes, Outcome
from granum.evaluation.several import Labels, Targets
from granum.learners.base import Learner
from granum.learners.unlabelled import blank_out, refuse_to_guess
from granum.runtime.errors import GranumError
from granum.sampling.tasks import name_of, task_of
from granum.sampling.truth import open_truth
from granum.table.label_sets import LabelSets
from granum.table.source import Source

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


def outcome_of(estimator: Any, y: Any, n_rows: int, positive: Any, *, is_fitted: bool) -> Outcome:
    task, learner = declared_task(estimator), learner_in(estimator)
    if y is None:
        if task != "clustering":
            raise GranumError("y is needed to score this model. Pass the target's values, or its column's name.")
        return Clusters(None, n_rows)
    # A learner of ours that is told each target's task is for several targets, even if all are 0 and 1.
    has_tasks = isinstance(learner, Learner) and "tasks" in vars(learner)
    truth = open_truth(y, indicators=task != "regression" and not has_tasks)
    known = getattr(estimator, "classes_", None) if is_fitted else None
    if isinstance(truth, LabelSets | Source):
        if task == "clustering" or positive is not None:
            raise GranumError(f"y must be one column for {'a clusterer' if positive is None else 'positive='}.")
        if isinstance(truth, LabelSets):
            return Labels(truth)
        names = truth.names or [None] * truth.n_columns
        stated = getattr(learner, "tasks_" if is_fitted else "tasks", None)
        parts = []
        for j, name in enumerate(names):
            own = _stated_task(stated, j, name) or task or task_of(truth.column(j), name)
            parts.append(Amounts(truth.column(j)) if own == "regression" else Classes(truth.column(j)))
        return Targets(truth, parts)
    if task == "clustering":
        return Clusters(truth, n_rows)
    if (task or ("classification" if known is not None else task_of(truth, name_of(y)))) == "regression":
        if positive is not None:
            raise GranumError(f"positive={positive!r} names a class, but the model predicts a number.")
        return Amounts(truth)
    if isinstance(known, list | dict) and not np.isscalar(next(iter(known), 0)):
        raise GranumError(f"The model predicts {len(known)} targets, but y has one column. Pass them all.")
    is_marked = marks_with_minus_one(estimator)
    mark = -1 if is_marked else getattr(learner, "unlabeled", None)
    if mark == "auto" and not is_fitted:
        refuse_to_guess(truth)
    return Classes(blank_out(truth, mark), known, positive, as_codes=is_marked and not is_fitted)


def _stated_task(tasks: Any, position: int, name: str | None) -> str | None:
    if isinstance(tasks, dict):
        return tasks.get(name, tasks.get(position))
    return tasks[position] if isinstance(tasks, list | tuple) and position < len(tasks) else None
