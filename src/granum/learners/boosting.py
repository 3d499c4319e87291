"""Gradient boosting."""

import math
from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import expit, softmax

from granum.engines.trees.boosting import losses
from granum.engines.trees.boosting.edges import MOST_BINS
from granum.engines.trees.boosting.fit import Booster, BoostingSettings
from granum.engines.trees.model import Trees
from granum.engines.trees.predict import predict_sums
from granum.learners.base import Classifier, Regressor
from granum.learners.explaining import Explains
from granum.learners.parameters import Instance, Integer, OneOf, Real, Rule
from granum.learners.tree_parameters import SHARE, SIZE_RULES, TREE_WORDS, check_trees, features_tried, row_count
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.runtime.seeds import RandomState, generator, root_seed
from granum.sampling.partitioning import hold_out, quantile_strata, training_total
from granum.table.encoded import EncodedTable
from granum.table.encoding import column_position
from granum.table.schema import Schema

_ROWS_FOR_AUTO_STOPPING = 10_000
_HEAVIEST = 1e100  # mean weight: beyond it no penalty or leaf size matters, and gains would overflow
_HOLD_OUT = 1  # the seed's stream

_SHARED_DOCS = """n_estimators : int, default 100
        The number of rounds. Each adds a tree, or one for each class if there are more than two.
    learning_rate : float, default 0.1
        The share of each tree's step that is taken.
    max_leaf_nodes : int or None, default 31
        The most leaves in a tree. The leaf with the best split is split first.
    max_depth : int, optional
        The most splits from the root to a leaf.
    min_samples_leaf : int or float, default 20
        The fewest rows in a leaf, or that share of the rows. A row counts as its weight if that is above 1.
    l2_regularization : float, default 0.2
        Draws leaf values toward zero: it is added to each leaf's sum of second derivatives.
    subsample : float, default 1
        The chance that a row is used in a round.
    max_features : int, float, "sqrt", "log2" or None, default 1.0
        How many features a split tries: a count, a share, a function of their number, or all.
    max_bins : int, default 255
        The most bins for a number's values. Gaps have one more, and each level of a category has its own.
    monotonic_cst : dict or list, optional
        Column name or position to 1 (the output never falls as it rises), -1 or 0; or one of these for each column.
    early_stopping : bool or "auto", default False
        Whether to hold rows out and keep the round that does best on them. "auto" does so above 10,000 rows.
    validation_fraction : float, default 0.1
        The share of rows that is held out.
    n_iter_no_change : int, default 10
        Stop after so many rounds without a gain on the held-out rows.
    tol : float, default 1e-7
        The least gain, as a share of the loss before the first round.
    roles : dict, optional
        Column name or position to "number", "category", "date", "text" or "ignored", where inference is wrong.
    n_jobs : int, optional
        Threads. By default as `granum.config` says, else all cores. The model does not depend on it.
    random_state : int, default 0
        The seed for `subsample`, `max_features` and `early_stopping`.

    Attributes
    ----------
    schema_ : Schema
        How each column was understood.
    n_estimators_ : int
        The rounds that were kept.
    feature_importances_ : array
        Each column's share of the fall in loss. A date's or a text's features count as one column.
    validation_score_ : array
        With early stopping, minus the held-out loss before the first round and after each that ran."""


class _Boosting(Explains):
    _rules: ClassVar[dict[str, Rule]] = SIZE_RULES | {
        "n_estimators": Integer(1, 1_000_000),
        "learning_rate": Real(above=0, maximum=10),
        "max_leaf_nodes": Integer(2) | OneOf(None),
        "l2_regularization": Real(minimum=0),
        "subsample": SHARE,
        "max_bins": Integer(2, MOST_BINS),
        "monotonic_cst": Instance((Mapping, list, tuple, np.ndarray), "a dict or a list") | OneOf(None),
        "early_stopping": OneOf(True, False, "auto"),
        "validation_fraction": Real(above=0, below=1),
        "n_iter_no_change": Integer(1),
        "tol": Real(minimum=0),
    }
    _max_words = TREE_WORDS

    n_estimators: int
    loss: str
    learning_rate: float
    max_leaf_nodes: int | None
    max_depth: int | None
    min_samples_leaf: float
    l2_regularization: float
    subsample: float
    max_features: float | str | None
    max_bins: int
    monotonic_cst: Any
    early_stopping: bool | str
    validation_fraction: float
    n_iter_no_change: int
    tol: float
    random_state: RandomState

    def _resuming(self, paused: list[Any]) -> Self:
        """Have the next fit carry on from others that were given this list, and that differed only in rounds."""
        self._paused = paused
        return self

    def _boost(self, table: EncodedTable, y: Array, weights: Array | None, loss: losses.Loss) -> None:
        if weights is not None and (mean := weights.mean()) < 1:
            weights = weights / mean
        elif weights is not None and mean > _HEAVIEST:
            weights = weights * (_HEAVIEST / mean)
        seed, size = root_seed(self.random_state), table.n_rows if weights is None else np.maximum(weights, 1).sum()
        settings = BoostingSettings(
            learning_rate=float(self.learning_rate),
            max_leaves=self.max_leaf_nodes and int(self.max_leaf_nodes),
            max_depth=self.max_depth and int(self.max_depth),
            min_leaf=row_count(self.min_samples_leaf, size),
            l2=float(self.l2_regularization),
            subsample=float(self.subsample),
            tried=lambda n_features: features_tried(self.max_features, n_features),
            max_bins=int(self.max_bins),
            directions=_directions(self.monotonic_cst, table.schema),
            patience=int(self.n_iter_no_change),
            tolerance=float(self.tol),
            seed=seed,
        )
        paused = self.__dict__.pop("_paused", [])
        if not paused:
            paused.append(Booster(table.blocks, y, weights, self._hold_out(y, seed), loss, settings))
        boosted = paused[0].fit(int(self.n_estimators))
        if not np.isfinite(boosted.trees.nodes["value"][boosted.trees.nodes["child"] == 0]).all():
            raise GranumError(f"With learning_rate={self.learning_rate:g} the errors grew without bound. Lower it.")
        self.trees_, self.baseline_ = boosted.trees, boosted.baseline
        self.feature_importances_ = table.schema.sum_by_column(boosted.gains / (boosted.gains.sum() or 1))
        self.validation_score_ = -boosted.held_out_losses

    def _hold_out(self, y: Array, seed: int) -> Array | None:
        if not (len(y) > _ROWS_FOR_AUTO_STOPPING if self.early_stopping == "auto" else self.early_stopping):
            return None
        total = training_total(len(y), Fraction(self.validation_fraction).limit_denominator())
        held_out = hold_out(self._strata(y), total, generator(seed, _HOLD_OUT))
        if not held_out.any():
            raise GranumError(f"{len(y)} rows are too few to hold any out. Pass early_stopping=False.")
        return held_out

    def _strata(self, y: Array) -> Array:
        raise NotImplementedError

    @property
    def n_estimators_(self) -> int:
        self._schema()
        return self.trees_.n_trees // self.trees_.n_outputs

    def _additive(self) -> tuple[Trees, float, Array]:
        return self.trees_, 1.0, self.baseline_

    def _scores(self, table: EncodedTable) -> Array:
        scores = predict_sums(self.trees_, table.blocks)
        scores += self.baseline_
        return scores

    def _staged_scores(self, X: Any) -> Iterator[Array]:
        table = self._encode(X)
        sums, step = np.zeros((table.n_rows, len(self.baseline_))), len(self.baseline_)
        for first in range(0, self.trees_.n_trees, step):
            trees = self.trees_.span(first, first + step)
            sums += self._run(lambda rows, trees=trees: predict_sums(trees, rows.blocks), table)  # type: ignore[misc]
            yield sums + self.baseline_

    def _check_parts(self, n_outputs: int) -> None:
        check_trees(self, n_outputs)
        baseline = getattr(self, "baseline_", None)
        if not isinstance(baseline, np.ndarray) or baseline.shape != (n_outputs,) or self.trees_.n_trees % n_outputs:
            raise GranumError(f"The {type(self).__name__}'s baseline does not match its trees.")


def _directions(constraints: Any, schema: Schema) -> Array:
    """Each feature's 1, -1 or 0."""
    directions = np.zeros(sum(schema.widths), np.int64)
    if constraints is None:
        return directions
    if isinstance(constraints, Mapping):
        given = {column_position(key, schema.names, "monotonic_cst"): value for key, value in constraints.items()}
    elif (shape := np.asarray(constraints, object).shape) == (schema.n_columns,):
        given = dict(enumerate(constraints))
    else:
        raise GranumError(f"monotonic_cst has shape {shape}, but X has {schema.n_columns} columns.")
    for position, direction in given.items():
        column = schema.columns[position]
        if np.ndim(direction) or direction not in (1, -1, 0):
            raise GranumError(f"monotonic_cst gives column {column.name!r} {direction!r}. Choose from 1, -1 and 0.")
        if direction and not (column.role == "number" or getattr(column, "ordered", False)):
            raise GranumError(
                f"monotonic_cst constrains column {column.name!r}, whose role is {column.role}. "
                "Only a number or an ordered category can rise or fall."
            )
        directions[schema.feature_columns == position] = direction
    return directions


class GradientBoostingClassifier(_Boosting, Classifier):
    __doc__ = f"""Trees that each correct the log odds of those before (Friedman, 2001), grown on histograms.

    Categories are split by subsets of their levels, and each split learns where gaps go.

    Parameters
    ----------
    loss : "log_loss"
        What is minimised.
    class_weight : "balanced" or dict, optional
        A weight for each class, which multiplies its rows' weights.
    {_SHARED_DOCS}

    Examples
    --------
    >>> import pandas as pd, granum as gr
    >>> X = pd.DataFrame({{"sky": ["sun", "rain", None, "sun"] * 25, "wind": [3.0, 4.0, 3.5, None] * 25}})
    >>> model = gr.GradientBoostingClassifier().fit(X, ["play", "stay", "stay", "play"] * 25)
    >>> model.predict(pd.DataFrame({{"sky": ["rain"], "wind": [4.2]}})).tolist()
    ['stay']
    """

    _rules: ClassVar[dict[str, Rule]] = {"loss": OneOf("log_loss")}

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        loss: str = "log_loss",
        learning_rate: float = 0.1,
        max_leaf_nodes: int | None = 31,
        max_depth: int | None = None,
        min_samples_leaf: float = 20,
        l2_regularization: float = 0.2,
        subsample: float = 1.0,
        max_features: float | str | None = 1.0,
        max_bins: int = 255,
        monotonic_cst: Any = None,
        early_stopping: bool | str = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-7,
        class_weight: str | dict[Any, float] | None = None,
        roles: dict[Any, str] | None = None,
        n_jobs: int | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self._keep(locals())

    def _fit(self, table: EncodedTable, y: Array, weights: Array | None) -> None:
        if len(self.classes_) == 2:
            self._boost(table, np.array([-1, 1], np.float32).take(y), weights, losses.Logistic())
        elif _directions(self.monotonic_cst, table.schema).any():
            raise GranumError(f"monotonic_cst needs two classes, but y has {len(self.classes_)}. Leave it out.")
        else:
            self._boost(table, y, weights, losses.Softmax(len(self.classes_)))

    def _strata(self, y: Array) -> Array:
        return np.maximum(y, 0).astype(np.int32)

    def _predict_proba(self, table: EncodedTable) -> Array:
        return _probabilities(self._scores(table))

    def decision_function(self, X: Any) -> Array:
        """The raw scores: the log odds of the second class, or a column for each of more than two."""
        return _squeezed(self._run(self._scores, X))

    def staged_decision_function(self, X: Any) -> Iterator[Array]:
        """`decision_function` after each round."""
        return map(_squeezed, self._staged_scores(X))

    def staged_predict_proba(self, X: Any) -> Iterator[Array]:
        """`predict_proba` after each round."""
        return map(_probabilities, self._staged_scores(X))

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """`predict` after each round."""
        return (self.classes_.take(shares.argmax(axis=1)) for shares in self.staged_predict_proba(X))

    def _check_fitted(self) -> None:
        super()._check_fitted()
        self._check_parts(1 if len(self.classes_) == 2 else len(self.classes_))


def _probabilities(scores: Array) -> Array:
    return expit(scores * (-1.0, 1.0)) if scores.shape[1] == 1 else softmax(scores, axis=1)


def _squeezed(scores: Array) -> Array:
    return scores[:, 0] if scores.shape[1] == 1 else scores


class GradientBoostingRegressor(_Boosting, Regressor):
    __doc__ = f"""Trees that each correct the errors of those before (Friedman, 2001), grown on histograms.

    Categories are split by subsets of their levels, and each split learns where gaps go.

    Parameters
    ----------
    loss : "squared_error", "absolute_error", "huber", "quantile" or "poisson", default "squared_error"
        What is minimised. They predict the mean, the median, a mean that resists outliers, a quantile, and the mean
        of counts. With "poisson", `contributions` add up to the logarithm of the prediction.
    quantile : float, default 0.9
        The quantile to predict; or, for "huber", the share of the errors that are squared.
    {_SHARED_DOCS}

    Examples
    --------
    >>> import numpy as np, granum as gr
    >>> hours = np.arange(1000.0)[:, None] % 10
    >>> model = gr.GradientBoostingRegressor(loss="absolute_error").fit(hours, np.where(hours[:, 0] < 4, 10.0, 30.0))
    >>> model.predict([[2], [7]]).round(1).tolist()
    [10.0, 30.0]
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "loss": OneOf("squared_error", "absolute_error", "huber", "quantile", "poisson"),
        "quantile": Real(above=0, below=1),
    }

    quantile: float

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        loss: str = "squared_error",
        quantile: float = 0.9,
        learning_rate: float = 0.1,
        max_leaf_nodes: int | None = 31,
        max_depth: int | None = None,
        min_samples_leaf: float = 20,
        l2_regularization: float = 0.2,
        subsample: float = 1.0,
        max_features: float | str | None = 1.0,
        max_bins: int = 255,
        monotonic_cst: Any = None,
        early_stopping: bool | str = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-7,
        roles: dict[Any, str] | None = None,
        n_jobs: int | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self._keep(locals())

    def _fit(self, table: EncodedTable, y: Array, weights: Array | None) -> None:
        # Gradients are float32, so the target is fitted in a unit of its own size.
        self.log_link_ = self.loss == "poisson"
        if self.log_link_:
            if y.min() < 0 or not y.any():
                raise GranumError(f"loss='poisson' needs counts, none negative and not all zero; y has {y.min():g}.")
            unit = float(np.average(y / y.max(), weights=weights) * y.max())
            self._boost(table, y / unit, weights, losses.Poisson())
            self.baseline_ = self.baseline_ + math.log(unit)
            return
        loss = {
            "squared_error": losses.SquaredError(),
            "absolute_error": losses.Quantile(0.5),
            "huber": losses.Huber(float(self.quantile)),
            "quantile": losses.Quantile(float(self.quantile)),
        }[self.loss]
        unit = math.ldexp(0.5, math.frexp(max(y.max(), -y.min()))[1])
        self._boost(table, y / unit, weights, loss)
        nodes = self.trees_.nodes
        nodes["value"][nodes["child"] == 0] *= unit
        self.baseline_ = self.baseline_ * unit
        with np.errstate(over="ignore"):
            self.validation_score_ *= unit if isinstance(loss, losses.Quantile) else np.square(unit)

    def _strata(self, y: Array) -> Array:
        return quantile_strata(y, math.ceil(1 / min(self.validation_fraction, 1 - self.validation_fraction)))

    def _from_scores(self, scores: Array) -> Array:
        return np.exp(scores[:, 0]) if self.log_link_ else scores[:, 0]

    def _predict(self, table: EncodedTable) -> Array:
        return self._from_scores(self._scores(table))

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """`predict` after each round."""
        return map(self._from_scores, self._staged_scores(X))

    def _check_fitted(self) -> None:
        super()._check_fitted()
        self._check_parts(1)
        if not isinstance(getattr(self, "log_link_", None), bool):
            raise GranumError("The GradientBoostingRegressor does not say what its scores mean.")
