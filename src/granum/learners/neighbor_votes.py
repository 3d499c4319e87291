"""Prediction from the nearest training rows."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np

from granum.engines.neighbors.votes import class_shares, closeness, seats, weighted_means
from granum.learners.base import Classifier, Regressor
from granum.learners.neighbors import SEARCH_DOCS, NeighborSearch
from granum.learners.new_classes import new_labels
from granum.learners.parameters import Instance, Integer, OneOf, Rule, check_parameter
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.table.encoded import EncodedTable
from granum.table.encoding import Roles
from granum.table.source import open_table
from granum.table.targets import encode_labels, weigh_classes
from granum.table.values import Values

Weighting = str | Callable[[Array], Array]

_WEIGHTS = OneOf("uniform", "distance") | Instance(Callable, "a function of the distances")  # type: ignore[arg-type]

COUNT_DOCS = """n_neighbors : int, default 5
        How many training rows vote. A row of weight 3 counts as three rows, and one of weight 0.5 as half a row.
    standardize : bool, default True
        Whether numbers are scaled to unit variance."""
_WEIGHTS_DOCS = """weights : "uniform", "distance" or callable, default "uniform"
        Whether votes are equal, go by 1 / distance, or are a function of the array of distances."""
CLASS_DOCS = """class_weight : "balanced" or dict, optional
        A weight for each class, which multiplies its rows' weights."""


class _Voting(NeighborSearch):
    _targets: Array

    def _start(self, table: EncodedTable) -> None:
        super()._start(table)
        self._targets = np.empty(0, np.int32)

    def _add_rows(self, table: EncodedTable, y: Any, weights: Array | None) -> None:
        super()._add_rows(table, y, weights)
        self._targets = np.concatenate([self._targets, y])

    def _ballots(self, table: EncodedTable, weighting: Weighting | float) -> tuple[Array, Array, Array]:
        """The neighbours, their votes, and their distances times their places. A number is an exponent of closeness."""
        check_parameter("n_neighbors", self.n_neighbors, Integer(1))
        k, voters, n_rows = int(self.n_neighbors), self._kept.voters, len(self._targets)
        if k > n_rows:
            self._check_count("n_neighbors", k, n_rows if voters is None else voters.sizes.sum())
        distances, rows = self._search(table, min(k if voters is None else voters.needed(k), n_rows))
        if callable(weighting):
            votes = _checked_votes(weighting(distances), distances.shape)
        elif weighting == "uniform":
            votes = np.ones_like(distances)
        else:
            votes = closeness(distances, 1 if weighting == "distance" else float(weighting))
        if voters is None:
            return rows, votes, distances
        places = seats(voters.sizes[rows], k)
        return rows, votes * places * voters.strengths[rows], np.where(places > 0, distances, 0) * places


def _checked_votes(returned: Any, shape: tuple[int, ...]) -> Array:
    votes = np.ascontiguousarray(returned, np.float64)
    if votes.shape != shape or not (np.isfinite(votes) & (votes >= 0)).all() or not votes.any(axis=1).all():
        raise GranumError(f"weights must return finite votes of shape {shape}, not negative and not all 0 in a row.")
    return votes


class NeighborClassifier(_Voting, Classifier):
    class_weight: Any

    def _learn_classes(self, labels: Any) -> Array:
        """Add the labels to `classes_`, and return their codes."""
        codes, new = encode_labels(labels)
        if "classes_" not in vars(self):
            self.classes_ = new
            return codes
        old = self.classes_
        alike = old.dtype.kind == new.dtype.kind or {old.dtype.kind, new.dtype.kind} <= set("iuf")
        places, self.classes_ = encode_labels(np.concatenate([old, new], dtype=None if alike else object))
        if self.__sklearn_is_fitted__() and len(self.classes_) > len(old):
            self._renumber(places[: len(old)])
        return places[len(old) :][codes]

    def _renumber(self, places: Array) -> None:
        self._targets = places[self._targets]

    def _encode_batch(self, labels: Values | None, weights: Array | None) -> tuple[Any, Array | None]:
        if isinstance(self.class_weight, str) and self.class_weight == "balanced":
            raise GranumError("class_weight='balanced' needs all the rows at once. Give partial_fit a dict of weights.")
        codes = self._learn_classes(labels)
        return codes, weigh_classes(self.class_weight, codes, self.classes_, weights)

    def _fit_labelled_batch(self, X: Any, y: Any, classes: Any, sample_weight: Any) -> None:
        if classes is not None:
            self._learn_classes(classes)
        self._fit_batch(X, y, sample_weight)

    def add_class(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn new classes from their rows alone. `y` is the new label, or a label for each row.

        On numbers and categories the result is that of a `fit` on all the rows. Words stay those of the first fit.
        """
        self._schema()
        labels = new_labels(X, y, self.classes_)

        def work(draft: Self) -> None:
            draft._kept = self._kept.with_levels_of(open_table(X), type(self).__name__)
            draft.schema_ = draft._kept.schema
            draft._fit_batch(X, labels, sample_weight)

        return self._continue(work)

    def _check_fitted(self) -> None:
        super()._check_fitted()
        self._check_per_row(getattr(self, "_targets", None), np.int32, len(self.classes_))


class KNeighborsClassifier(NeighborClassifier):
    __doc__ = f"""The class that most of the nearest training rows have.

    A tied vote goes to the class whose voters have the least sum of distances, and then to the last such class.

    Parameters
    ----------
    {COUNT_DOCS}
    {_WEIGHTS_DOCS}
    {CLASS_DOCS}
    {SEARCH_DOCS}

    Examples
    --------
    >>> import granum as gr
    >>> model = gr.KNeighborsClassifier(4).fit([[-2], [-3], [1], [3.5]], ["A", "A", "B", "B"])
    >>> model.predict([[0]]).tolist()
    ['B']
    """

    _rules: ClassVar[dict[str, Rule]] = {"weights": _WEIGHTS}

    weights: Weighting

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Weighting = "uniform",
        metric: str = "minkowski",
        p: float = 2,
        algorithm: str = "auto",
        standardize: bool = True,
        class_weight: Any = None,
        roles: Roles = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add rows, and any classes that they or `classes` bring.

        The first batch fixes the columns' roles, levels and words; scales follow all the rows.
        """
        return self._continue(lambda draft: draft._fit_labelled_batch(X, y, classes, sample_weight))

    def _predict_proba(self, table: EncodedTable) -> Array:
        check_parameter("weights", self.weights, _WEIGHTS)
        rows, votes, lengths = self._ballots(table, self.weights)
        return class_shares(self._targets[rows], votes, len(self.classes_), lengths)


class KNeighborsRegressor(_Voting, Regressor):
    __doc__ = f"""The mean target of the nearest training rows.

    Parameters
    ----------
    {COUNT_DOCS}
    {_WEIGHTS_DOCS}
    {SEARCH_DOCS}

    Examples
    --------
    >>> import granum as gr
    >>> gr.KNeighborsRegressor(2).fit([[0], [1], [2], [9]], [10, 20, 30, 90]).predict([[1.6]])
    array([25.])
    """

    _rules: ClassVar[dict[str, Rule]] = {"weights": _WEIGHTS}

    weights: Weighting

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Weighting = "uniform",
        metric: str = "minkowski",
        p: float = 2,
        algorithm: str = "auto",
        standardize: bool = True,
        roles: Roles = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows. The first batch fixes the columns' roles, levels and words; scales follow all the rows."""
        return self._continue(lambda draft: draft._fit_batch(X, y, sample_weight))

    def _predict(self, table: EncodedTable) -> Array:
        check_parameter("weights", self.weights, _WEIGHTS)
        rows, votes, _ = self._ballots(table, self.weights)
        return weighted_means(self._targets, rows, votes)

    def _check_fitted(self) -> None:
        super()._check_fitted()
        self._check_per_row(getattr(self, "_targets", None), np.float64)
