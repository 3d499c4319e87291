"""Voting: unlike learners on the same rows, combined by weights."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import Bunch

from granum.learners.base import Classifier, Regressor
from granum.learners.parameters import OneOf, Real, Rule, check_parameter
from granum.meta.ensemble import shared_table
from granum.meta.members import Estimator, Wrapper
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.runtime.progress import Progress
from granum.table.encoded import EncodedTable

_SHARED_DOCS = """estimators : list of (str, estimator)
        The members, anyone's, with names. `set_params(name__parameter=...)` reaches into one, and "drop" in place of
        an estimator leaves it out.
    weights : list of float, optional
        How much each member counts. By default they are equal.
    roles : dict, optional
        Column name or position to "number", "category", "date", "text" or "ignored", where inference is wrong.
    n_jobs : int, optional
        Threads. By default as `granum.config` says, else all cores. The model does not depend on it.

    Attributes
    ----------
    schema_ : Schema
        How each column was understood.
    estimators_, named_estimators_ : list, dict
        The fitted members. A foreign classifier's labels are positions in `classes_`."""


@dataclass(frozen=True)
class _NamedList(Rule):
    def accepts(self, value: Any) -> bool:
        return isinstance(value, list | tuple) and all(
            isinstance(pair, list | tuple) and len(pair) == 2 and isinstance(pair[0], str) for pair in value
        )

    def __str__(self) -> str:
        return "a list of (name, estimator) pairs"


class _Voting(Wrapper):
    _rules: ClassVar[dict[str, Rule]] = {"estimators": _NamedList()}
    _member_rule: ClassVar[Rule]

    estimators: Any
    weights: Any

    estimators_: list[Any]
    estimator_names_: list[str]
    estimator_weights_: Array

    def _named(self) -> dict[str, Any]:
        return dict(self.estimators) if _NamedList().accepts(self.estimators) else {}

    def _templates(self) -> list[Any]:
        return [member for member in self._named().values() if not isinstance(member, str)]

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """With `deep`, also each member by its name, and its parameters as `name__parameter`."""
        parameters = super().get_params(deep)
        for name, member in self._named().items() if deep else ():
            own = member.get_params() if hasattr(member, "get_params") and not isinstance(member, type) else {}
            parameters = {name: member} | {f"{name}__{key}": value for key, value in own.items()} | parameters
        return parameters

    def set_params(self, **parameters: Any) -> Self:
        """A member's name replaces that member."""
        self.estimators = parameters.pop("estimators", self.estimators)
        if self._named().keys() & parameters.keys():
            self.estimators = [(name, parameters.pop(name, member)) for name, member in self.estimators]
        return super().set_params(**parameters)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        names = [name for name, _ in self.estimators]
        for name, member in self.estimators:
            check_parameter(f"{name!r} in estimators", member, self._member_rule | OneOf("drop"))
            if names.count(name) > 1 or "__" in name or name in self.get_params(deep=False):
                raise GranumError(
                    f"estimators has the name {name!r}. Each must be unique, lack '__' and be no parameter's name."
                )
        if self.weights is not None:
            listed = isinstance(self.weights, list | tuple) or np.ndim(self.weights) == 1
            if not (listed and len(self.weights) == len(names) and all(map(Real(minimum=0).accepts, self.weights))):
                raise GranumError(f"weights must be {len(names)} numbers of at least 0; got {self.weights!r}.")
        if not any(self._weights().values()):
            raise GranumError(f"estimators must hold a member whose weight is above 0; got {self.estimators!r}.")

    def _weights(self) -> dict[str, float]:
        given = [1.0] * len(self.estimators) if self.weights is None else self.weights
        pairs = zip(self.estimators, given, strict=True)
        return {name: float(weight) for (name, member), weight in pairs if not isinstance(member, str)}

    def _fit(self, table: EncodedTable, y: Array, weights: Array | None) -> None:
        table, shares, self.estimators_ = shared_table(table), self._weights(), []
        self.estimator_names_, self.estimator_weights_ = list(shares), np.array(list(shares.values()))
        with Progress("Fitting the members", len(shares)) as progress:
            for template in self._templates():  # one at a time, since each can use every thread
                self.estimators_.append(self._fit_member(template, table, y, weights, vars(self).get("classes_")))
                progress.advance()

    @property
    def named_estimators_(self) -> Bunch:
        """The fitted members by name."""
        self._schema()
        return Bunch(**dict(zip(self.estimator_names_, self.estimators_, strict=True)))

    def _voters(self) -> list[tuple[Any, float]]:
        """The members that count, with weights that sum to 1."""
        weights = self.estimator_weights_ / self.estimator_weights_.max()
        return [pair for pair in zip(self.estimators_, weights / weights.sum(), strict=True) if pair[1] > 0]

    def _check_fitted(self) -> None:
        super()._check_fitted()
        self._check_members(vars(self).get("estimators_"), vars(self).get("classes_"))
        weights = vars(self).get("estimator_weights_", np.empty(0))
        if not (
            (weights.shape, weights.dtype) == ((len(self.estimators_),), np.float64)
            and len(vars(self).get("estimator_names_", ())) == len(weights)
            and 0 <= weights.min() <= weights.max() < np.inf
            and weights.any()
        ):
            raise GranumError(f"The {type(self).__name__}'s members do not match their weights.")


class VotingClassifier(_Voting, Classifier):
    __doc__ = f"""The weighted vote of unlike classifiers.

    Parameters
    ----------
    voting : "hard" or "soft", default "hard"
        Whether `predict_proba` is each class's share of the votes, or the mean of the members' probabilities, where
        one that has none gives its vote. Tied votes go to the class with the most probability, and then to that of
        the earliest member.
    {_SHARED_DOCS}

    Examples
    --------
    >>> import granum as gr
    >>> from sklearn.linear_model import LogisticRegression
    >>> members = [("tree", gr.DecisionTreeClassifier()), ("linear", LogisticRegression())]
    >>> X = {{"sky": ["sun", "rain", None, "sun"] * 10, "wind": [3.0, 4.0, 3.5, None] * 10}}
    >>> model = gr.VotingClassifier(members, voting="soft").fit(X, ["play", "stay", "stay", "play"] * 10)
    >>> model.predict({{"sky": ["rain"], "wind": [4.2]}}).tolist()
    ['stay']
    """

    _rules: ClassVar[dict[str, Rule]] = {"voting": OneOf("hard", "soft")}
    _member_rule = Estimator("classifier")

    voting: str

    def __init__(
        self,
        estimators: Any,
        *,
        voting: str = "hard",
        weights: Any = None,
        roles: dict[Any, str] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    def _mean_probabilities(self, table: EncodedTable) -> Array:
        shares = np.zeros((table.n_rows, len(self.classes_)))
        for member, weight in self._voters():
            shares += weight * self._member_probabilities(member, table, len(self.classes_))
        return np.minimum(shares, 1, out=shares)

    def _predict_proba(self, table: EncodedTable) -> Array:
        if self.voting == "soft":
            return self._mean_probabilities(table)
        shares, rows, votes = np.zeros((table.n_rows, len(self.classes_))), np.arange(table.n_rows), []
        for member, weight in self._voters():
            votes.append(self._member_predictions(member, table).astype(np.intp))
            shares[rows, votes[-1]] += weight
        leading = _leading(shares)
        if len(tied := np.flatnonzero(leading.sum(axis=1) > 1)):
            leading = _leading(np.where(leading[tied], self._mean_probabilities(table.take(tied)), -1))
            cast = np.column_stack(votes)[tied]
            earliest = np.take_along_axis(leading, cast, axis=1).argmax(axis=1)
            shares[tied, cast[np.arange(len(tied)), earliest]] = np.nextafter(shares[tied].max(axis=1), 1)
        return np.minimum(shares, 1, out=shares)


def _leading(shares: Array) -> Array:
    """Which are the greatest of their row, but for rounding."""
    return shares >= shares.max(axis=1, keepdims=True) - 1e-12


class VotingRegressor(_Voting, Regressor):
    __doc__ = f"""The weighted mean of unlike regressors.

    Parameters
    ----------
    {_SHARED_DOCS}

    Examples
    --------
    >>> import granum as gr
    >>> from sklearn.linear_model import LinearRegression
    >>> members = [("tree", gr.DecisionTreeRegressor()), ("line", LinearRegression())]
    >>> gr.VotingRegressor(members).fit([[1], [2], [3]], [10, 20, 30]).predict([[5]]).round(6).tolist()
    [40.0]
    """

    _member_rule = Estimator("regressor")

    def __init__(
        self, estimators: Any, *, weights: Any = None, roles: dict[Any, str] | None = None, n_jobs: int | None = None
    ) -> None:
        self._keep(locals())

    def _predict(self, table: EncodedTable) -> Array:
        means = np.zeros(table.n_rows)
        for member, weight in self._voters():
            means += weight * self._member_predictions(member, table)
        return means
