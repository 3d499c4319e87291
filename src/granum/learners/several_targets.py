"""The base of estimators that take a table of targets, classes and numbers mixed, and predict one like it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import ClassifierTags
from sklearn.utils.metaestimators import available_if

from granum.learners.base import Learner
from granum.learners.parameters import OneOf, Rule
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.sampling.tasks import amounts_as_numbers, infer_task
from granum.table.encoded import EncodedTable
from granum.table.target_table import TargetForm, TargetTable, encode_amounts, encode_classes, open_targets
from granum.table.targets import check_weights, null_labels

Tasks = str | Mapping[Any, str] | None


@dataclass(frozen=True)
class ByTarget(Rule):
    """A dict from targets to values that follow a rule."""

    each: Rule

    def accepts(self, value: Any) -> bool:
        return isinstance(value, Mapping) and all(map(self.each.accepts, value.values()))

    def __str__(self) -> str:
        return f"a dict that gives targets {self.each}"


TASKS = OneOf("classification", "regression", None) | ByTarget(OneOf("classification", "regression"))


def by_position(given: Any, form: TargetForm, parameter: str) -> list[Any]:
    """A parameter's value for each target. It is one for them all, or a dict, which gives the others None."""
    if not isinstance(given, Mapping):
        return [given] * len(form.names)
    values = {form.position(key, parameter): value for key, value in given.items()}
    return [values.get(j) for j in range(len(form.names))]


def encode_targets(y: TargetTable, tasks: list[str | None]) -> tuple[Array, list[Array | None]]:
    """(rows, targets) of codes or numbers, with NaN for a blank; and each target's classes, if it has any."""
    columns, classes = [], []
    for name, values, task in zip(y.form.names, y.columns, tasks, strict=True):
        if task is None and (known := ~null_labels(values)).any():
            task = infer_task(values.take(known), str(name))
        column, own = (
            (encode_amounts(amounts_as_numbers(values), name), None)
            if task == "regression"
            else encode_classes(values, name)
        )
        columns.append(column)
        classes.append(own)
    return np.column_stack(columns), classes


class SeveralTargets(Learner):
    """Write `_fit`, whose `y` is as `encode_targets` gives it, `_predict_each` and `_probabilities_each`."""

    _rules: ClassVar[dict[str, Rule]] = {"tasks": TASKS}

    _form: TargetForm
    _classes: list[Array | None]

    def _predict_each(self, table: EncodedTable) -> list[Array]:
        """Codes or numbers, for each target."""
        raise NotImplementedError

    def _probabilities_each(self, table: EncodedTable) -> list[Array]:
        """For each target that has classes."""
        raise NotImplementedError

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:  # type: ignore[override]
        """Learn from a table.

        Parameters
        ----------
        X : dataframe, array, sparse matrix or list of rows
            Numbers, categories, dates, text and gaps are taken as they are.
        y : dataframe, dict of columns or array
            A column for each target. A blank cell is left out of that target alone.
        sample_weight : column of numbers, optional
            How much each row counts.
        """
        return super().fit(X, y, sample_weight)

    def _open_target(self, y: Any, shape: tuple[int, int]) -> Any:
        targets = open_targets(y)
        if targets.n_rows != shape[0]:
            raise GranumError(f"X has shape {shape} but y has {targets.n_rows} rows. They must have the same rows.")
        return targets

    def _given_tasks(self) -> list[str | None]:
        return by_position(self.tasks, self._form, "tasks")

    def _encode_target(self, y: Any) -> Array:
        self._form = y.form
        encoded, self._classes = encode_targets(y, self._given_tasks())
        return encoded

    def _predicted_columns(self, X: Any) -> list[Array]:
        found = self._run(self._predict_each, X)
        return [column if own is None else own.take(column) for column, own in zip(found, self._classes, strict=True)]

    def predict(self, X: Any) -> Any:
        """A table like the `y` that it was fitted on, with the same columns."""
        columns = self._predicted_columns(X)
        return self._form.give_back(columns, X)

    @available_if(lambda self: not self.__sklearn_is_fitted__() or bool(self.classes_))
    def predict_proba(self, X: Any) -> Any:
        """A dict with an array for each target that has classes, in the order of `classes_[target]`.

        If `y` was a single column, that array alone.
        """
        found = self._run(self._probabilities_each, X)
        return found[0] if self._form.container == "column" else dict(zip(self.classes_, found, strict=True))

    def score_each(self, X: Any, y: Any, sample_weight: Any = None) -> dict[str | int, float]:
        """Each target's accuracy or R², on the rows where it is not blank. NaN if there are none."""
        from sklearn.metrics import r2_score

        predicted, scores = self._predicted_columns(X), {}
        given = self._open_target(y, (len(predicted[0]), self.n_features_in_)).matched(self._form)
        weights = check_weights(sample_weight, len(predicted[0]))
        for name, said, values, classes in zip(self._form.names, predicted, given, self._classes, strict=True):
            scored = ~null_labels(values) & (True if weights is None else weights > 0)
            said, values, own = said[scored], values.take(scored), None if weights is None else weights[scored]
            if not scored.any():
                scores[name] = np.nan
            elif classes is None:
                truth = encode_amounts(amounts_as_numbers(values), name)
                scores[name] = float(r2_score(truth, said, sample_weight=own)) if len(said) > 1 else np.nan
            else:
                codes, seen = encode_classes(values, name)
                if isinstance(seen.tolist()[0], str) != isinstance(classes.tolist()[0], str):
                    raise GranumError(f"The target {name!r} has labels of another type than {classes.tolist()[0]!r}.")
                scores[name] = float(np.average(said == seen[codes.astype(np.intp)], weights=own))
        return scores

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The mean of `score_each` over the targets that it could score."""
        if not (scores := [s for s in self.score_each(X, y, sample_weight).values() if not np.isnan(s)]):
            raise GranumError("Too few rows have a target, so there is nothing to score.")
        return float(np.mean(scores))

    @property
    def tasks_(self) -> dict[str | int, str]:
        with_classes = self.classes_
        return {name: "classification" if name in with_classes else "regression" for name in self._form.names}

    @property
    def classes_(self) -> dict[str | int, Array]:
        self._schema()
        return {name: own for name, own in zip(self._form.names, self._classes, strict=True) if own is not None}

    def _check_fitted(self) -> None:
        if not (
            {"_form", "_classes"} <= vars(self).keys()
            and len(self._classes) == len(self._form.names)
            and all(own is None or (own.ndim == 1 and len(own)) for own in self._classes)
        ):
            raise GranumError(f"The {type(self).__name__} has no list of its targets.")
        super()._check_fitted()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.multi_output = True
        tags.classifier_tags = ClassifierTags()  # read of anything that has predict_proba
        return tags
