"""Learning on disjoint subsets of the rows, in parallel."""

from typing import Any, ClassVar

import numpy as np

from granum.learners.base import Classifier
from granum.learners.naive_bayes import NaiveBayes
from granum.learners.parameters import Instance, Integer, OneOf, Real, Rule
from granum.meta.members import Estimator, Wrapper
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.runtime.progress import Progress
from granum.runtime.seeds import RandomState, generator, root_seed
from granum.sampling.partitioning import deal, hold_out
from granum.table.decoding import feature_values, in_user_terms
from granum.table.encoded import EncodedTable
from granum.table.encoding import Roles, column_position

_MOST_KEYS = 1000


class SubsetEnsemble(Wrapper, Classifier):
    """A classifier for each of several subsets of the rows, each tested on its own held-out rows. After Liu & Cocea.

    Parameters
    ----------
    estimator : classifier
        Anyone's. Granum's are fitted in parallel.
    n_subsets : int, default 4
        How many subsets to deal the rows into, with each class in proportion.
    by : name or position of a column, optional
        In place of that, a subset for each of the column's values.
    test_size : float, default 0.2
        The share of each subset that scores its model, and is not learned from. With 0 there are no scores.
    combine : "auto", "vote", "route" or "merge", default "auto"
        Whether a row gets the mean of the models' probabilities, weighted by their rows; those of the model for its
        value of `by`, with the vote for a blank or new value; or those of one `NaiveBayes` with all their counts.
        "auto" routes if there is a `by`, else merges if it can, and else votes.
    roles : dict, optional
        Column name or position to "number", "category", "date", "text" or "ignored", where inference is wrong.
    n_jobs : int, optional
        Threads. By default as `granum.config` says, else all cores. The model does not depend on it.
    random_state : int, default 0
        The seed of the subsets and their splits. The estimator keeps its own.

    Attributes
    ----------
    estimators_ : list
        The model of each subset.
    scores_ : dict
        For each subset, by number or by value, its own model's accuracy on its held-out rows. NaN if there are none.
    n_trained_, n_tested_ : array
        Each subset's rows on either side.
    pooled_score_ : float
        The accuracy of those predictions together.
    combined_score_ : float
        The accuracy of the whole ensemble on the same rows.
    schema_ : Schema
        How each column was understood.

    Examples
    --------
    >>> import granum as gr
    >>> X = {"site": ["north"] * 40 + ["south"] * 40, "level": [1, 2, 8, 9] * 20}
    >>> y = ["low", "low", "high", "high"] * 10 + ["high", "high", "low", "low"] * 10
    >>> gr.SubsetEnsemble(gr.LogisticRegression(), by="site").fit(X, y).scores_
    {'north': 1.0, 'south': 1.0}
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "estimator": Estimator("classifier"),
        "n_subsets": Integer(1),
        "by": Instance(str, "a column's name") | Integer(0) | OneOf(None),
        "test_size": Real(minimum=0, below=1),
        "combine": OneOf("auto", "vote", "route", "merge"),
    }

    estimator: Any
    n_subsets: int
    by: str | int | None
    test_size: float
    combine: str
    random_state: RandomState

    estimators_: list[Any]
    merged_: NaiveBayes | None
    route_feature_: int | None
    keys_: Array  # (subsets,) sorted float64: the values of `by`, with NaN last; or the subsets' numbers
    shares_: Array  # (subsets,) of the vote
    scores_: dict[Any, float]
    n_trained_: Array
    n_tested_: Array
    pooled_score_: float
    combined_score_: float

    def __init__(
        self,
        estimator: Any,
        n_subsets: int = 4,
        *,
        by: str | int | None = None,
        test_size: float = 0.2,
        combine: str = "auto",
        roles: Roles = None,
        n_jobs: int | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self._keep(locals())

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.combine == "route" and self.by is None:
            raise GranumError("combine='route' needs by=, the column that says which subset a row belongs to.")
        if self.combine == "merge" and not self._can_merge():
            raise GranumError("combine='merge' needs a NaiveBayes without class_weight='balanced'. Use 'vote'.")

    def _can_merge(self) -> bool:
        return type(self.estimator) is NaiveBayes and not isinstance(self.estimator.class_weight, str)

    def _needs_encoding(self) -> bool:
        return self.by is not None or super()._needs_encoding()

    def _fit(self, table: EncodedTable, y: Array, weights: Array | None) -> None:
        seed, feature = root_seed(self.random_state), None if self.by is None else self._key_feature()
        values = self._keys_of(table, feature) if feature is not None else deal(y, int(self.n_subsets), generator(seed))
        self.keys_, owners = np.unique(values.astype(np.float64), return_inverse=True)
        if feature is not None and len(self.keys_) > _MOST_KEYS:
            raise GranumError(
                f"by={self.by!r} has {len(self.keys_):,} values; the limit is {_MOST_KEYS:,}. Group them."
            )
        subsets = np.split(np.argsort(owners, kind="stable"), np.cumsum(np.bincount(owners))[:-1])
        is_tested, is_right = np.zeros((2, len(y)), bool)

        def fit_one(number: int) -> Any:
            rows = subsets[number]
            if self.test_size:
                is_tested[rows] = hold_out(y[rows], round((1 - self.test_size) * len(rows)), generator(seed, number))
            train, test = rows[~is_tested[rows]], rows[is_tested[rows]]
            own_weights = None if weights is None else weights[train]
            member = self._fit_member(self.estimator, table.take(train), y[train], own_weights, self.classes_)
            is_right[test] = self._member_predictions(member, table.take(test)) == y[test]
            progress.advance()
            return member

        with Progress("Fitting each subset", len(subsets)) as progress:
            self.estimators_ = self._map_members(fit_one, range(len(subsets)))
        counts = np.ones(len(y)) if weights is None else weights
        self.shares_ = np.bincount(owners, counts * ~is_tested) / counts[~is_tested].sum()
        self.n_trained_, self.n_tested_ = (
            np.bincount(owners, side).astype(np.int64) for side in (~is_tested, is_tested)
        )
        self._combine(feature)
        names = self.keys_.astype(np.int64) if feature is None else in_user_terms(self.schema_, feature, self.keys_)
        tested = counts * is_tested
        self.scores_ = {
            name: _mean(is_right[rows], tested[rows]) for name, rows in zip(names.tolist(), subsets, strict=True)
        }
        self.pooled_score_, test = _mean(is_right, tested), np.flatnonzero(is_tested)
        self.combined_score_ = _mean(self._predict(table.take(test)) == y[test], tested[test])

    def _key_feature(self) -> int:
        schema = self.schema_
        position = column_position(self.by, schema.names, "by")
        if (role := schema.columns[position].role) not in ("number", "category"):
            raise GranumError(f"by={self.by!r} has the role {role!r}. Pass roles={{{self.by!r}: 'category'}}.")
        return int(np.argmax(schema.feature_columns == position))

    def _keys_of(self, table: EncodedTable, feature: int) -> Array:
        if table.schema.sparse:
            return table.blocks.sparse[:, [feature]].toarray()[:, 0].astype(np.float64)
        return feature_values(table.blocks, feature)

    def _combine(self, feature: int | None) -> None:
        self.route_feature_ = feature if self.combine in ("auto", "route") else None
        merges = self.combine == "merge" or (self.combine == "auto" and feature is None and self._can_merge())
        self.merged_ = self.estimators_[0].merge(*self.estimators_[1:]) if merges else None

    def _predict_proba(self, table: EncodedTable) -> Array:
        n_classes = len(self.classes_)
        if self.merged_ is not None:
            return self._member_probabilities(self.merged_, table, n_classes)
        if self.route_feature_ is None:
            return self._vote(table)
        values, shares = self._keys_of(table, self.route_feature_), np.empty((table.n_rows, n_classes))
        places = np.minimum(np.searchsorted(self.keys_, values), len(self.keys_) - 1)
        places[self.keys_[places] != values] = -1
        for place in np.unique(places).tolist():
            own = table.take(rows := np.flatnonzero(places == place))
            member = self.estimators_[place]
            shares[rows] = self._vote(own) if place < 0 else self._member_probabilities(member, own, n_classes)
        return shares

    def _vote(self, table: EncodedTable) -> Array:
        sums = np.zeros((table.n_rows, len(self.classes_)))
        for member, share in zip(self.estimators_, self.shares_, strict=True):
            sums += share * self._member_probabilities(member, table, len(self.classes_))
        return np.minimum(sums, 1)

    def _check_fitted(self) -> None:
        super()._check_fitted()
        self._check_members(vars(self).get("estimators_"), self.classes_)
        per_subset = ((len(self.estimators_),), np.dtype(np.float64))
        if not (
            {"merged_", "route_feature_", "keys_", "shares_"} <= vars(self).keys()
            and (self.keys_.shape, self.keys_.dtype) == (self.shares_.shape, self.shares_.dtype) == per_subset
            and ((self.shares_ >= 0) & (self.shares_ <= 1)).all()
            and 0 <= (self.route_feature_ or 0) < max(1, sum(self.schema_.widths[: 3 if self.schema_.sparse else 2]))
        ):
            raise GranumError("The SubsetEnsemble's models do not match its subsets.")
        if self.merged_ is not None:
            self._check_members([self.merged_], self.classes_)


def _mean(is_right: Array, weights: Array) -> float:
    return float(np.average(is_right, weights=weights)) if weights.any() else np.nan
