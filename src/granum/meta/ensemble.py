"""What bagging, arcing and AdaBoost share: many copies of one estimator, and their weighted sum.

Our trees are kept as one `Trees` record, which the one predictor reads. Any other members are kept as a list.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from sklearn.base import clone
from sklearn.utils.metaestimators import available_if

from granum.engines.trees.model import Trees
from granum.engines.trees.predict import predict_sums
from granum.engines.trees.votes import as_votes
from granum.learners.explaining import Contributions, Explains
from granum.learners.parameters import Integer, Rule
from granum.learners.tree import DecisionTree, DecisionTreeClassifier, DecisionTreeRegressor
from granum.learners.tree_parameters import all_classes
from granum.meta.members import Wrapper, draw_counts, takes_weights
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.runtime.seeds import RandomState
from granum.runtime.threads import checkpoint
from granum.table.encoded import EncodedTable

# From the rows' weights, a generator and the features that may be used, to a fitted member.
Trainer = Callable[[Array | None, np.random.Generator, Array | None], Any]

_TREES = (DecisionTreeClassifier, DecisionTreeRegressor)

SHARED_DOCS = """roles : dict, optional
        Column name or position to "number", "category", "date", "text" or "ignored", where inference is wrong.
    n_jobs : int, optional
        Threads. By default as `granum.config` says, else all cores. The model does not depend on it.
    random_state : int, default 0
        The seed, from which each member gets its own.

    Attributes
    ----------
    schema_ : Schema
        How each column was understood.
    estimators_ : list
        The fitted members. A foreign classifier's labels are positions in `classes_`.
    feature_importances_ : array
        The weighted mean of the members', if they have them."""


def is_flat(estimator: Any) -> bool:
    """Whether it is a tree of ours in which each row reaches one leaf."""
    return type(estimator) in _TREES and estimator.missing != "fractions"


class Ensemble(Wrapper):
    _rules: ClassVar[dict[str, Rule]] = {"n_estimators": Integer(1, 1_000_000)}

    estimator: Any
    n_estimators: int
    random_state: RandomState

    estimator_: Any  # the unfitted member
    members_: Trees | list[Any]
    estimator_weights_: Array
    features_with_gaps_: Array  # for printing a member that is a tree
    hard_votes_: bool

    def _default_member(self) -> Any:
        raise NotImplementedError

    def _templates(self) -> list[Any]:
        return [self._default_member() if self.estimator is None else self.estimator]

    def _member_features(self, number: int) -> Array | None:
        return None

    def _trainer(self, table: EncodedTable, y: Array) -> Trainer:
        """`table` must have no `kept`, or each member would sort it anew."""
        template = self.estimator_ = clone(self._templates()[0], safe=False)
        if is_tree := type(template) in _TREES:
            template._check_parameters()

        def train(weights: Array | None, random: np.random.Generator, features: Array | None) -> Any:
            seed = int(random.integers(2**63))
            if not is_tree:
                return self._fit_member(template, table, y, weights, vars(self).get("classes_"), seed, features)
            tree = self._tree(random_state=seed)
            tree._fit_as_member(table, y, weights, features)
            return tree

        return train

    def _tree(self, **state: Any) -> DecisionTree:
        """A copy of `estimator_` on this ensemble's columns and classes, without the cost of cloning."""
        tree = object.__new__(type(self.estimator_))
        shared = {name: value for name, value in vars(self).items() if name in ("schema_", "classes_")}
        tree.__dict__ = vars(self.estimator_) | shared | state
        return tree

    def _keep_members(self, members: list[Any], weights: Any, hard_votes: bool) -> None:
        self.members_, self.estimator_weights_, self.hard_votes_ = members, np.array(weights, np.float64), hard_votes
        if is_flat(self.estimator_):
            self.members_ = Trees.join([member.trees_ for member in members])
            self.features_with_gaps_ = members[0].features_with_gaps_
            members.clear()
            self.trees_ = self._joint_trees(self.members_)

    def _joint_trees(self, members: Trees) -> Trees:
        return as_votes(members, self.estimator_weights_) if self.hard_votes_ else members

    @cached_property
    def trees_(self) -> Trees:
        """The trees as the predictor reads them. A file holds only the members."""
        if not isinstance(self.members_, Trees):
            raise AttributeError("The members are not Granum's trees, so there is no trees_.")
        return self._joint_trees(self.members_)

    @property
    def estimators_(self) -> list[Any]:
        """The fitted members."""
        self._schema()
        if not isinstance(trees := self.members_, Trees):
            return trees
        shared = {"mixes_gaps_": False, "features_with_gaps_": self.features_with_gaps_}
        return [self._tree(trees_=trees.span(k, k + 1), **shared) for k in range(trees.n_trees)]

    @property
    def feature_importances_(self) -> Array:
        """Each column's share of the fall in impurity, over all members."""
        members, shares = self.estimators_, np.zeros(self.n_features_in_)
        for number, (member, weight) in enumerate(zip(members, self.estimator_weights_, strict=True)):
            own = member.feature_importances_
            if self.view_ is not None:
                features, used = self.view_.features, self._member_features(number)
                columns = self.schema_.feature_columns[features if used is None else features[used[features]]]
                own = np.bincount(columns, own, len(shares))
            shares += weight * own
        return shares / (shares.sum() or 1)

    def _total_weight(self) -> float:
        return float(np.cumsum(self.estimator_weights_)[-1])  # in the predictor's order, so that no share exceeds 1

    def _means(self, table: EncodedTable) -> Array:
        """The members' weighted mean: (rows, 1) numbers, or (rows, classes) shares."""
        if isinstance(self.members_, Trees):
            means = predict_sums(self.trees_, table.blocks)
            means /= self._total_weight()
            return all_classes(means, len(vars(self).get("classes_", ())))
        sums: Any = 0.0
        for number, (member, weight) in enumerate(zip(self.members_, self.estimator_weights_, strict=True)):
            checkpoint()
            sums += weight * self._member_outputs(member, table, number)
        return sums / self._total_weight()

    def _member_outputs(self, member: Any, table: EncodedTable, number: int) -> Array:
        features, n_classes = self._member_features(number), len(vars(self).get("classes_", ()))
        if n_classes and not self.hard_votes_:
            return self._member_probabilities(member, table, n_classes, features)
        said = self._member_predictions(member, table, features)[:, None]
        return (said == np.arange(n_classes) if n_classes else said).astype(np.float64)

    def _check_fitted(self) -> None:
        super()._check_fitted()
        members, weights = vars(self).get("members_"), vars(self).get("estimator_weights_", np.empty(0))
        flat, kind = isinstance(members, Trees), type(vars(self).get("estimator_"))
        if not (
            {"view_", "hard_votes_"} <= vars(self).keys()
            and self.view_ is None
            and (weights.ndim, weights.dtype) == (1, np.float64)
            and len(weights) == (members.n_trees if isinstance(members, Trees) else len(members or ())) > 0
            and bool(((weights > 0) & (weights < 1e300)).all())
            and (not flat or (issubclass(kind, DecisionTree) and "features_with_gaps_" in vars(self)))
        ):
            raise GranumError(f"The {type(self).__name__}'s members do not match their weights.")
        self._check_members(self.estimators_[:1] if flat else members, vars(self).get("classes_"))
        if flat:
            self.estimators_[0]._check_fitted()


class Additive(Ensemble, Explains):
    """An ensemble whose output is the weighted mean of its members'."""

    def _additive(self) -> tuple[Trees, float, float]:
        return self.trees_, 1 / self._total_weight(), 0.0

    @available_if(lambda self: is_flat(vars(self).get("estimator_", self._templates()[0])))
    def contributions(self, X: Any) -> Contributions:
        """How far each column moves each row's output from the mean: exact Shapley values (TreeSHAP).

        The output is the prediction, the probabilities or, for AdaBoost, `decision_function`. The members must be
        Granum's trees, with learned gaps.
        """
        return super().contributions(X)


def shared_table(table: EncodedTable) -> EncodedTable:
    """The table for members, which need not know of the user's rows that had no weight."""
    return table if table.kept is None else replace(table, kept=None)


@dataclass(frozen=True)
class Rounds:
    """How a distribution over the rows reaches each member in turn."""

    start: Array  # the first distribution
    size: float  # the total weight that a member gets, so that its leaf sizes and penalties keep their meaning
    resample: bool

    @classmethod
    def of(cls, template: Any, resample: bool, n_rows: int, weights: Array | None) -> "Rounds":
        weights = np.ones(n_rows) if weights is None else weights
        total = float(weights.sum())
        return cls(weights / total, max(total, n_rows), resample or not takes_weights(template))

    def weights(self, distribution: Array, random: np.random.Generator) -> Array:
        checkpoint()
        return draw_counts(distribution, len(distribution), random) if self.resample else distribution * self.size
