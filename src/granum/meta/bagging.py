"""Bagging: the mean of members that each learn from their own bootstrap sample."""

from typing import Any, ClassVar

import numpy as np

from granum.engines.trees.model import Trees
from granum.engines.trees.predict import predict_sums
from granum.learners.base import Classifier, Regressor
from granum.learners.out_of_bag import keep_out_of_bag, times_left_out
from granum.learners.parameters import BOOLEAN, Integer, OneOf, Rule
from granum.learners.tree import DecisionTreeClassifier, DecisionTreeRegressor
from granum.learners.tree_parameters import SHARE, all_classes, features_tried, row_count
from granum.meta.ensemble import SHARED_DOCS, Additive, shared_table
from granum.meta.members import Estimator, draw_counts
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.runtime.progress import Progress
from granum.runtime.seeds import RandomState, generator, root_seed
from granum.table.encoded import EncodedTable

_SHARED_DOCS = f"""n_estimators : int, default 50
        The number of members.
    max_samples : int or float, optional
        How many rows each member draws, or what share. By default, as many as there are.
    max_features : int or float, default 1.0
        How many columns each member may use, or what share.
    bootstrap : bool, default True
        Whether rows are drawn with replacement, and then with chances in proportion to `sample_weight`.
    oob_score : bool, default False
        Whether to score each row by the members that did not draw it, which estimates the score on new rows.
    {SHARED_DOCS}
    oob_score_ : float
        With `oob_score`, the unweighted accuracy or R² of the out-of-bag predictions."""


class _Bagging(Additive):
    _rules: ClassVar[dict[str, Rule]] = {
        "max_samples": Integer(1, 2**31) | SHARE | OneOf(None),
        "max_features": Integer(1) | SHARE,
        "bootstrap": BOOLEAN,
        "oob_score": BOOLEAN,
    }

    max_samples: float | None
    max_features: float
    bootstrap: bool
    oob_score: bool

    member_columns_: Array | None  # (members, columns / 8) bits: those that each may use; None if all may use all

    def _fit(self, table: EncodedTable, y: Array, weights: Array | None) -> None:
        rows, seed, n_members = shared_table(table), root_seed(self.random_state), int(self.n_estimators)
        n_drawn, train = self._sample_size(table.n_rows), self._trainer(rows, y)
        self.member_columns_ = self._draw_columns(generator(seed))
        bags = np.zeros((n_members, -(-len(y) // 8) if self.oob_score else 0), np.uint8)

        def fit_member(number: int) -> Any:
            random = generator(seed, number)
            own = self._draw_rows(len(y), n_drawn, weights, random)
            if self.oob_score:
                bags[number] = np.packbits(own > 0, bitorder="little")
            member = train(own, random, self._member_features(number))
            progress.advance()
            return member

        with Progress("Bagging", n_members) as progress:
            members = self._map_members(fit_member, range(n_members))
        self._keep_members(members, np.ones(n_members), hard_votes=getattr(self, "voting", None) == "hard")
        if self.oob_score:
            keep_out_of_bag(self, table, y, self._out_of_bag(rows, bags))

    def _sample_size(self, n_rows: int) -> int:
        n_drawn = row_count(self.max_samples or 1.0, n_rows)
        if not self.bootstrap and n_drawn + self.oob_score > n_rows:
            limit = "oob_score needs a max_samples below" if self.oob_score else "max_samples cannot exceed"
            raise GranumError(f"With bootstrap=False, {limit} the {n_rows:,} rows; got {self.max_samples!r}.")
        return n_drawn

    def _draw_rows(self, n_rows: int, n_drawn: int, weights: Array | None, random: np.random.Generator) -> Array:
        """One member's weights. Those of the user are chances, which tell even on a tree that grows until pure."""
        if self.bootstrap and weights is not None:
            return draw_counts(weights, n_drawn, random)
        counts = np.bincount(random.choice(n_rows, n_drawn, replace=self.bootstrap), minlength=n_rows)
        return counts * (1.0 if weights is None else weights)

    def _draw_columns(self, random: np.random.Generator) -> Array | None:
        n_columns = self.schema_.n_columns
        if self._needs_raw() and features_tried(self.max_features, n_columns) < n_columns:
            raise GranumError(f"A Pipeline needs every column, so max_features must be 1.0; got {self.max_features}.")
        in_use = np.unique(self.schema_.feature_columns)
        if (n_drawn := features_tried(self.max_features, len(in_use))) == len(in_use):
            return None
        drawn = (random.choice(in_use, n_drawn, replace=False) for _ in range(self.n_estimators))
        return np.array([np.packbits(np.bincount(columns, minlength=n_columns)) for columns in drawn])

    def _member_features(self, number: int) -> Array | None:
        if self.member_columns_ is None:
            return None
        return np.unpackbits(self.member_columns_[number]).view(bool)[self.schema_.feature_columns]

    def _out_of_bag(self, table: EncodedTable, bags: Array) -> Array:
        counts, n_classes = times_left_out(bags, table.n_rows)[:, None], len(vars(self).get("classes_", ()))
        if isinstance(self.members_, Trees):
            return all_classes(predict_sums(self.trees_, table.blocks, bags) / counts, n_classes)
        sums = np.zeros((table.n_rows, n_classes or 1))
        for number, (member, bag) in enumerate(zip(self.members_, bags, strict=True)):
            rows = np.flatnonzero(np.unpackbits(~bag, count=table.n_rows, bitorder="little"))
            sums[rows] += self._member_outputs(member, table.take(rows), number)
        return sums / counts

    def _check_fitted(self) -> None:
        super()._check_fitted()
        columns = vars(self).get("member_columns_", np.empty(0))
        shape = len(self.estimator_weights_), -(-self.schema_.n_columns // 8)
        if columns is not None and (columns.shape, columns.dtype) != (shape, np.uint8):
            raise GranumError(f"The {type(self).__name__}'s members do not match their columns.")


class BaggingClassifier(_Bagging, Classifier):
    __doc__ = f"""The vote of classifiers that each learn from a bootstrap sample (Breiman, 1996).

    Parameters
    ----------
    estimator : classifier, optional
        Anyone's. By default a full, unpruned Gini tree.
    voting : "soft" or "hard", default "soft"
        Whether `predict_proba` is the mean of the members' probabilities, or each class's share of their votes.
    class_weight : "balanced" or dict, optional
        A weight for each class, which multiplies its rows' weights.
    {_SHARED_DOCS}
    oob_decision_function_ : array
        With `oob_score`, each training row's out-of-bag probabilities; NaN if every member drew it.

    Examples
    --------
    >>> import granum as gr
    >>> X = {{"sky": ["sun", "rain", None, "sun"] * 10, "wind": [3.0, 4.0, 3.5, None] * 10}}
    >>> gr.BaggingClassifier(oob_score=True).fit(X, ["play", "stay", "stay", "play"] * 10).oob_score_
    1.0
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "estimator": Estimator("classifier") | OneOf(None),
        "voting": OneOf("soft", "hard"),
    }

    def __init__(
        self,
        estimator: Any = None,
        n_estimators: int = 50,
        *,
        voting: str = "soft",
        max_samples: float | None = None,
        max_features: float = 1.0,
        bootstrap: bool = True,
        oob_score: bool = False,
        class_weight: str | dict[Any, float] | None = None,
        roles: dict[Any, str] | None = None,
        n_jobs: int | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self._keep(locals())

    def _default_member(self) -> Any:
        return DecisionTreeClassifier(criterion="gini", pruning=None)

    def _predict_proba(self, table: EncodedTable) -> Array:
        return self._means(table)


class BaggingRegressor(_Bagging, Regressor):
    __doc__ = f"""The mean of regressors that each learn from a bootstrap sample (Breiman, 1996).

    Parameters
    ----------
    estimator : regressor, optional
        Anyone's. By default a full tree.
    {_SHARED_DOCS}
    oob_prediction_ : array
        With `oob_score`, each training row's out-of-bag prediction; NaN if every member drew it.

    Examples
    --------
    >>> import granum as gr
    >>> model = gr.BaggingRegressor().fit({{"size": ["small", "large"] * 20}}, [10, 30] * 20)
    >>> model.predict({{"size": ["large"]}}).tolist()
    [30.0]
    """

    _rules: ClassVar[dict[str, Rule]] = {"estimator": Estimator("regressor") | OneOf(None)}

    def __init__(
        self,
        estimator: Any = None,
        n_estimators: int = 50,
        *,
        max_samples: float | None = None,
        max_features: float = 1.0,
        bootstrap: bool = True,
        oob_score: bool = False,
        roles: dict[Any, str] | None = None,
        n_jobs: int | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self._keep(locals())

    def _default_member(self) -> Any:
        return DecisionTreeRegressor()

    def _predict(self, table: EncodedTable) -> Array:
        return self._means(table)[:, 0]
