"""One independent model for each of several targets."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from sklearn.utils import get_tags

from granum.learners.forest import RandomForestClassifier, RandomForestRegressor
from granum.learners.parameters import OneOf, Rule
from granum.learners.several_targets import ByTarget, SeveralTargets, Tasks, by_position
from granum.meta.members import Estimator, Wrapper
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.runtime.progress import Progress
from granum.runtime.seeds import RandomState, root_seed
from granum.table.encoded import EncodedTable
from granum.table.encoding import Roles

_MEMBER = Estimator("classifier") | Estimator("regressor")
_TASK_OF_TYPE = {"classifier": "classification", "regressor": "regression"}


class MultiTarget(SeveralTargets, Wrapper):
    """A separate model for each target, fitted on the rows where that target is not blank.

    Parameters
    ----------
    estimator : classifier, regressor or dict, optional
        The model for every target, or for those that a dict names; anyone's. The others get a random forest.
    tasks : "classification", "regression" or dict, optional
        What the targets are. By default their estimators say, and else it is inferred.
    roles : dict, optional
        Column name or position to "number", "category", "date", "text" or "ignored", where inference is wrong.
    n_jobs : int, optional
        Threads. By default as `granum.config` says, else all cores. The model does not depend on it.
    random_state : int, default 0
        The seed of the default forests. An estimator that is given keeps its own.

    Attributes
    ----------
    estimators_ : list
        The model of each target, in order; None for one with a single class.
    tasks_ : dict
        What each target was taken for.
    classes_ : dict
        The sorted labels of each target that has classes.
    schema_ : Schema
        How each column was understood.

    Examples
    --------
    >>> import granum as gr
    >>> targets = {"mark": [30, 50, None, 90], "passed": ["no", None, "yes", "yes"]}
    >>> model = gr.MultiTarget({"mark": gr.DecisionTreeRegressor(), "passed": gr.NaiveBayes()})
    >>> model.fit({"hours": [5, 15, 25, 35]}, targets).predict({"hours": [5, 35]})
    {'mark': array([30., 90.]), 'passed': array(['no', 'yes'], dtype=object)}
    """

    _rules: ClassVar[dict[str, Rule]] = {"estimator": _MEMBER | ByTarget(_MEMBER) | OneOf(None)}

    estimators_: list[Any]

    def __init__(
        self,
        estimator: Any = None,
        *,
        tasks: Tasks = None,
        roles: Roles = None,
        n_jobs: int | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self._keep(locals())

    def _templates(self) -> list[Any]:
        if self.estimator is None or isinstance(self.estimator, Mapping):
            return [*(self.estimator or {}).values(), RandomForestClassifier()]
        return [self.estimator]

    def _given_tasks(self) -> list[str | None]:
        tasks, templates = super()._given_tasks(), by_position(self.estimator, self._form, "estimator")
        for j, template in enumerate(templates):
            kind = get_tags(template).estimator_type if hasattr(template, "__sklearn_tags__") else None
            if kind is not None and tasks[j] not in (None, _TASK_OF_TYPE[kind]):
                name = self._form.names[j]
                raise GranumError(f"tasks asks for {tasks[j]} of the target {name!r}, but its estimator is a {kind}.")
            tasks[j] = tasks[j] if kind is None else _TASK_OF_TYPE[kind]
        return tasks

    def _fit(self, table: EncodedTable, y: Array, weights: Array | None) -> None:
        templates, seed = by_position(self.estimator, self._form, "estimator"), root_seed(self.random_state)

        def fit_one(j: int) -> Any:
            template, classes, rows = templates[j], self._classes[j], np.flatnonzero(~np.isnan(y[:, j]))
            if classes is not None and len(classes) == 1:
                return None
            if template is None:
                template = (RandomForestRegressor if classes is None else RandomForestClassifier)(random_state=seed)
            target, own = y[rows, j].astype(np.float64 if classes is None else np.int32), table
            if len(rows) < table.n_rows:
                own = table.take(rows)
            member = self._fit_member(template, own, target, None if weights is None else weights[rows], classes)
            progress.advance()
            return member

        with Progress("Fitting each target", len(templates)) as progress:
            self.estimators_ = self._map_members(fit_one, range(len(templates)))

    def _predict_each(self, table: EncodedTable) -> list[Array]:
        def predict(j: int) -> Array:
            member = self.estimators_[j]
            said = np.zeros(table.n_rows) if member is None else self._member_predictions(member, table)
            return said.astype(np.float64 if self._classes[j] is None else np.intp)

        return list(map(predict, range(len(self.estimators_))))

    def _probabilities_each(self, table: EncodedTable) -> list[Array]:
        return [
            np.ones((table.n_rows, 1)) if member is None else self._member_probabilities(member, table, len(classes))
            for member, classes in zip(self.estimators_, self._classes, strict=True)
            if classes is not None
        ]

    def _check_fitted(self) -> None:
        super()._check_fitted()
        if len(vars(self).get("estimators_", ())) != len(self._classes):
            raise GranumError("The MultiTarget does not have a model for each target.")
        for member, classes in zip(self.estimators_, self._classes, strict=True):
            if member is not None or classes is None or len(classes) > 1:
                self._check_members([member], classes)
