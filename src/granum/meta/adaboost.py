"""AdaBoost: each member learns most from the rows that the last one got wrong, and counts by how well it did."""

import math
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from granum.engines.trees.model import Trees
from granum.engines.trees.predict import predict_sums
from granum.engines.trees.votes import side_by_side, weighted_medians
from granum.learners.base import Classifier, Regressor
from granum.learners.parameters import BOOLEAN, OneOf, Real, Rule
from granum.learners.tree import DecisionTreeClassifier, DecisionTreeRegressor
from granum.meta.ensemble import SHARED_DOCS, Additive, Ensemble, Rounds, shared_table
from granum.meta.members import Estimator
from granum.runtime.errors import GranumError, warn
from granum.runtime.kernel import Array
from granum.runtime.progress import Progress
from granum.runtime.seeds import RandomState, generator, root_seed
from granum.table.encoded import EncodedTable

_RETRIES = 10  # samples from the first distribution, after a member that is no better than chance
_LEAST_SHARE = 1e-100  # of a row, which can then always come back
_ROUNDING = 1e-12
_CELLS_AT_ONCE = 1 << 21  # rows times members

_SHARED_DOCS = f"""n_estimators : int, default 50
        The most members. Boosting stops at one that is perfect, or no better than chance.
    learning_rate : float, default 1
        A factor on each member's weight, and so on how far the rows' weights move.
    {SHARED_DOCS}
    estimator_weights_, estimator_errors_ : array
        Each member's weight, and its weighted error on the training rows."""


class _AdaBoost(Ensemble):
    _rules: ClassVar[dict[str, Rule]] = {"learning_rate": Real(minimum=1e-9, maximum=1000), "resample": BOOLEAN}

    learning_rate: float
    resample: bool

    def _losses(self, said: Array, y: Array) -> Array:
        """Each row's loss, from 0 to 1."""
        raise NotImplementedError

    def _boost(self, table: EncodedTable, y: Array, weights: Array | None, n_choices: int) -> None:
        """SAMME for `n_choices` classes. With 2 choices and losses between 0 and 1, it is also AdaBoost.R2."""
        table, random = shared_table(table), generator(root_seed(self.random_state))
        train, rounds = self._trainer(table, y), Rounds.of(self.estimator_, self.resample, len(y), weights)
        start = np.maximum(rounds.start, _LEAST_SHARE)
        distribution, retries, chance = start, 0, 1 - 1 / n_choices - _ROUNDING
        kept: list[tuple[Any, float, float]] = []
        with Progress("Boosting", self.n_estimators) as progress:
            while len(kept) < self.n_estimators:
                member = train(rounds.weights(distribution, random), random, None)
                losses = self._losses(self._member_predictions(member, table), y)
                error = float(np.einsum("i,i", distribution, losses))
                if error == 0:  # its weight would be infinite: one that outvotes all the others does the same
                    kept.append((member, 1 + sum(alpha for _, alpha, _ in kept), error))
                    break
                if error < chance:
                    alpha = self.learning_rate * _log_odds(error, n_choices)
                    kept.append((member, alpha, error))
                    distribution, retries = _reweighted(distribution, losses, alpha), 0
                    progress.advance()
                elif rounds.resample and retries < _RETRIES:
                    distribution, retries = start, retries + 1
                else:
                    if not kept:
                        warn(
                            f"The first member has an error of {error:.3g}, no better than chance, so nothing was"
                            " boosted and it is the whole model. Pass a stronger estimator."
                        )
                        kept.append((member, 1.0, error))
                    break
        members, alphas, errors = zip(*kept, strict=True)
        self.estimator_errors_ = np.array(errors)
        self._keep_members(list(members), alphas, hard_votes=True)

    def _stages(self, X: Any) -> Iterator[tuple[float, Array]]:
        """Each member's weight and outputs."""
        table = self._encode(X)
        for number, (member, weight) in enumerate(zip(self.estimators_, self.estimator_weights_, strict=True)):
            yield weight, self._member_outputs(member, table, number)


def _log_odds(error: float, n_choices: int) -> float:
    return math.log((1 - error) / error * (n_choices - 1))


def _reweighted(distribution: Array, losses: Array, alpha: float) -> Array:
    """Lowering the rows that were right, rather than raising the others, cannot overflow."""
    if losses.dtype == bool:
        factors = np.array([math.exp(-alpha), 1.0]).take(losses.view(np.uint8))
    else:
        factors = np.exp(alpha * (losses - losses.max()))
    factors *= distribution
    factors /= factors.sum()
    return np.maximum(factors, _LEAST_SHARE, out=factors)


class AdaBoostClassifier(_AdaBoost, Additive, Classifier):
    __doc__ = f"""AdaBoost (Freund & Schapire, 1997), which for more than two classes is SAMME (Zhu et al., 2009).

    The probabilities are the softmax of the weighted votes, which is what the exponential loss estimates.

    Parameters
    ----------
    estimator : classifier, optional
        Anyone's. By default a Gini stump.
    resample : bool, default False
        Whether a member learns from rows drawn by their weights. One that takes no weights always does.
    {_SHARED_DOCS}

    Examples
    --------
    >>> import granum as gr
    >>> X, y = [[x] for x in range(10)], list("+++---+++-")
    >>> model = gr.AdaBoostClassifier(n_estimators=3).fit(X, y)
    >>> model.estimator_errors_.round(3).tolist(), model.score(X, y)
    ([0.3, 0.214, 0.182], 1.0)
    """

    _rules: ClassVar[dict[str, Rule]] = {"estimator": Estimator("classifier") | OneOf(None)}

    seen_classes_: Array  # bool: a table that is shared with other learners may lack some
    sharpness_: float  # the factor from votes to log odds

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_estimators: int = 50,
        learning_rate: float = 1.0,
        resample: bool = False,
        roles: dict[Any, str] | None = None,
        n_jobs: int | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self._keep(locals())

    def _default_member(self) -> Any:
        return DecisionTreeClassifier(criterion="gini", max_depth=1)

    def _losses(self, said: Array, y: Array) -> Array:
        return said != y

    def _fit(self, table: EncodedTable, y: Array, weights: Array | None) -> None:
        self.seen_classes_ = np.bincount(y, minlength=len(self.classes_)) > 0
        n_choices = max(int(self.seen_classes_.sum()), 2)
        self._boost(table, y, weights, n_choices)
        # A last weight that is only a convention must not set the odds. A perfect member is as sure as one that got
        # half a row wrong, and one at chance says next to nothing.
        error, self.sharpness_ = self.estimator_errors_[-1], 1.0
        if error == 0:
            self.sharpness_ = max(1.0, _log_odds(0.5 / (len(y) + 1), n_choices) / float(self.estimator_weights_[-1]))
        elif error >= 1 - 1 / n_choices - _ROUNDING:
            self.sharpness_ = 1e-6

    def _softmax(self, votes: Array) -> Array:
        votes = np.asfortranarray(votes * self.sharpness_)  # sums along a short row are slow
        votes[:, ~self.seen_classes_] = -np.inf
        votes -= votes.max(axis=1, keepdims=True)
        np.exp(votes, out=votes)
        # NumPy sums a lone row in another order, which would make its last digit depend on its batch.
        totals = votes.sum(axis=1, keepdims=True) if len(votes) > 1 else votes.cumsum(axis=1)[:, -1:]
        return np.divide(votes, totals, order="C")

    def _predict_proba(self, table: EncodedTable) -> Array:
        return self._softmax(self._means(table) * self._total_weight())

    def decision_function(self, X: Any) -> Array:
        """Each class's share of the weighted votes; for two classes, the second's less the first's."""
        shares = self._run(self._means, X)
        return shares[:, 1] - shares[:, 0] if len(self.classes_) == 2 else shares

    def _additive(self) -> tuple[Trees, float, float]:
        trees, factor, _ = super()._additive()
        return (trees, 2 * factor, -1.0) if len(self.classes_) == 2 else (trees, factor, 0.0)

    def staged_predict_proba(self, X: Any) -> Iterator[Array]:
        """The probabilities after each member."""
        votes: Any = 0.0
        for weight, outputs in self._stages(X):
            votes += weight * outputs
            yield self._softmax(votes)

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """The predictions after each member."""
        return (self.classes_.take(shares.argmax(axis=1)) for shares in self.staged_predict_proba(X))

    def _check_fitted(self) -> None:
        super()._check_fitted()
        seen = vars(self).get("seen_classes_", np.empty(0))
        fits = (seen.shape, seen.dtype) == (self.classes_.shape, bool) and seen.any()
        if not (fits and 0 < vars(self).get("sharpness_", 0) < np.inf):
            raise GranumError("The AdaBoostClassifier's votes do not match its classes.")


class AdaBoostRegressor(_AdaBoost, Regressor):
    __doc__ = f"""AdaBoost.R2 (Drucker, 1997). The prediction is the weighted median of the members'.

    Parameters
    ----------
    estimator : regressor, optional
        Anyone's. By default a tree of depth 3.
    loss : "linear", "square" or "exponential", default "linear"
        A row's loss, from its error's share e of the largest: e, e² or 1 - exp(-e).
    resample : bool, default True
        Whether a member learns from drawn rows or, if it takes weights, from all rows with those weights.
    {_SHARED_DOCS}

    Examples
    --------
    >>> import granum as gr
    >>> model = gr.AdaBoostRegressor().fit({{"size": ["small", "large"] * 20}}, [10, 30] * 20)
    >>> model.predict({{"size": ["large"]}}).tolist()
    [30.0]
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "estimator": Estimator("regressor") | OneOf(None),
        "loss": OneOf("linear", "square", "exponential"),
    }

    loss: str

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_estimators: int = 50,
        learning_rate: float = 1.0,
        loss: str = "linear",
        resample: bool = True,
        roles: dict[Any, str] | None = None,
        n_jobs: int | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self._keep(locals())

    def _default_member(self) -> Any:
        return DecisionTreeRegressor(max_depth=3)

    def _losses(self, said: Array, y: Array) -> Array:
        shares = np.abs(said / 2 - y / 2)
        shares /= shares.max() or 1
        return shares if self.loss == "linear" else shares * shares if self.loss == "square" else -np.expm1(-shares)

    def _fit(self, table: EncodedTable, y: Array, weights: Array | None) -> None:
        self._boost(table, y, weights, 2)

    def _joint_trees(self, members: Trees) -> Trees:
        return side_by_side(members)

    def _predict(self, table: EncodedTable) -> Array:
        medians, size = np.empty(table.n_rows), max(1, _CELLS_AT_ONCE // len(self.estimator_weights_))
        for start in range(0, table.n_rows, size):
            rows = table if table.n_rows <= size else table.take(slice(start, start + size))
            if isinstance(self.members_, Trees):
                said = predict_sums(self.trees_, rows.blocks)
            else:
                said = np.column_stack([self._member_predictions(member, rows) for member in self.members_])
            medians[start : start + size] = weighted_medians(said, self.estimator_weights_)
        return medians

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """The predictions after each member."""
        columns = []
        for _, outputs in self._stages(X):
            columns.append(outputs)
            yield weighted_medians(np.hstack(columns), self.estimator_weights_[: len(columns)])
