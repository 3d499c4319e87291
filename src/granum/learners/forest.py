"""Random forests."""

from typing import Any, ClassVar

import numpy as np

from granum.engines.trees.forest.fit import ForestSettings, fit_forest
from granum.engines.trees.forest.keys import make_keys
from granum.engines.trees.impurity import ENTROPY, GINI, VARIANCE
from granum.engines.trees.model import Trees
from granum.engines.trees.predict import predict_sums
from granum.learners.base import Classifier, Regressor
from granum.learners.explaining import Explains
from granum.learners.out_of_bag import keep_out_of_bag, times_left_out
from granum.learners.parameters import BOOLEAN, Integer, OneOf, Real, Rule
from granum.learners.tree_parameters import (
    SHARE,
    SIZE_RULES,
    TREE_WORDS,
    all_classes,
    check_trees,
    features_tried,
    row_count,
)
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.runtime.seeds import RandomState, root_seed
from granum.table.encoded import EncodedTable

_CRITERIA = {"gini": GINI, "entropy": ENTROPY, "log_loss": ENTROPY, "squared_error": VARIANCE}

_SHARED_DOCS = """n_estimators : int, default 100
        The number of trees.
    max_depth : int, optional
        The most splits from the root to a leaf. By default trees grow until their leaves are pure.
    min_samples_split, min_samples_leaf : int or float, default 2 and 1
        The fewest rows in a node that is split, and in a leaf; or, as a float, that share of the rows. A row counts
        as its weight if that is above 1.
    min_weight_fraction_leaf : float, default 0
        The least share of a tree's weight in a leaf.
    min_impurity_decrease : float, default 0
        The least fall in impurity, weighted by the node's share of the rows, that a split must bring.
    bootstrap : bool, default True
        Whether each tree learns from rows drawn with replacement, and not from all.
    max_samples : int or float, optional
        How many rows each tree draws, or what share. By default, as many as there are.
    oob_score : bool, default False
        Whether to score each row by the trees that did not draw it, which estimates the score on new rows.
    roles : dict, optional
        Column name or position to "number", "category", "date", "text" or "ignored", where inference is wrong.
    n_jobs : int, optional
        Threads. By default as `granum.config` says, else all cores. The model does not depend on it.
    random_state : int, default 0
        The seed.

    Attributes
    ----------
    schema_ : Schema
        How each column was understood.
    feature_importances_ : array
        Each column's share of the fall in impurity. A date's or a text's features count as one column.
    oob_score_ : float
        With `oob_score`, the unweighted accuracy or R² of the out-of-bag predictions."""


class _Forest(Explains):
    _rules: ClassVar[dict[str, Rule]] = SIZE_RULES | {
        "n_estimators": Integer(1, 1_000_000),
        "min_weight_fraction_leaf": Real(minimum=0, maximum=0.5),
        "bootstrap": BOOLEAN,
        "oob_score": BOOLEAN,
        "max_samples": Integer(1, 2**32 - 1) | SHARE | OneOf(None),
    }
    _max_words = TREE_WORDS

    n_estimators: int
    criterion: str
    max_depth: int | None
    min_samples_split: float
    min_samples_leaf: float
    min_weight_fraction_leaf: float
    max_features: float | str | None
    min_impurity_decrease: float
    bootstrap: bool
    max_samples: float | None
    oob_score: bool
    random_state: RandomState

    def _grow(self, table: EncodedTable, y: Array, n_classes: int, weights: Array | None) -> None:
        if not self.bootstrap and (self.oob_score or self.max_samples is not None):
            name = "oob_score" if self.oob_score else "max_samples"
            raise GranumError(f"{name}={getattr(self, name)!r} needs bootstrap=True, since all rows are used without.")
        keys = table.derived("forest keys", lambda: make_keys(table.blocks))
        # Words are drawn apart from the other features, so that a thousand of them do not crowd out ten numbers.
        n_dense, n_sparse = len(keys.dense_varying), len(keys.sparse_varying)
        size = table.n_rows if weights is None else float(np.maximum(weights, 1).sum())
        settings = ForestSettings(
            n_trees=int(self.n_estimators),
            criterion=_CRITERIA[self.criterion],
            dense_tried=features_tried(self.max_features, n_dense, n_dense + n_sparse),
            sparse_tried=features_tried(self.max_features, n_sparse, n_dense + n_sparse),
            max_depth=int(self.max_depth or table.n_rows),
            min_split=row_count(self.min_samples_split, size),
            min_leaf=row_count(self.min_samples_leaf, size),
            min_weight_share=float(self.min_weight_fraction_leaf),
            min_impurity_decrease=float(self.min_impurity_decrease),
            n_drawn=row_count(self.max_samples or 1.0, table.n_rows) if self.bootstrap else 0,
            keep_bags=bool(self.oob_score),
            seed=root_seed(self.random_state),
        )
        forest = fit_forest(table.blocks, keys, y, n_classes, weights, settings)
        self.trees_: Trees = forest.trees
        self.feature_importances_ = table.schema.sum_by_column(forest.importances)
        if self.oob_score:
            counts = times_left_out(forest.bags, table.n_rows)[:, None]
            means = predict_sums(forest.trees, table.blocks, forest.bags) / counts
            keep_out_of_bag(self, table, y, all_classes(means, n_classes))

    def _mean(self, table: EncodedTable) -> Array:
        sums = predict_sums(self.trees_, table.blocks)
        sums /= self.trees_.n_trees
        return sums

    def _additive(self) -> tuple[Trees, float, float]:
        return self.trees_, 1 / self.trees_.n_trees, 0.0


class RandomForestClassifier(_Forest, Classifier):
    __doc__ = f"""The mean class shares of trees grown on bootstrap samples and random features (Breiman, 2001).

    Categories are split by subsets of their levels, and each split learns where gaps go.

    Parameters
    ----------
    criterion : "gini", "entropy" or "log_loss", default "gini"
        The impurity that splits lower. The last two are the same.
    max_features : int, float, "sqrt", "log2" or None, default "sqrt"
        How many features a split tries: a count, a share, a function of their number, or all.
    class_weight : "balanced" or dict, optional
        A weight for each class, which multiplies its rows' weights.
    {_SHARED_DOCS}
    oob_decision_function_ : array
        With `oob_score`, each training row's out-of-bag probabilities; NaN if every tree drew it.

    Examples
    --------
    >>> import pandas as pd, granum as gr
    >>> X = pd.DataFrame({{"sky": ["sun", "rain", None, "sun"] * 10, "wind": [3.0, 4.0, 3.5, None] * 10}})
    >>> model = gr.RandomForestClassifier().fit(X, ["play", "stay", "stay", "play"] * 10)
    >>> model.predict(pd.DataFrame({{"sky": ["rain"], "wind": [4.2]}})).tolist()
    ['stay']
    """

    _rules: ClassVar[dict[str, Rule]] = {"criterion": OneOf("gini", "entropy", "log_loss")}

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "gini",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = "sqrt",
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        max_samples: float | None = None,
        oob_score: bool = False,
        class_weight: str | dict[Any, float] | None = None,
        roles: dict[Any, str] | None = None,
        n_jobs: int | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self._keep(locals())

    def _fit(self, table: EncodedTable, y: Array, weights: Array | None) -> None:
        self._grow(table, y, len(self.classes_), weights)

    def _predict_proba(self, table: EncodedTable) -> Array:
        return all_classes(self._mean(table), len(self.classes_))

    def _check_fitted(self) -> None:
        super()._check_fitted()
        check_trees(self, len(self.classes_) if len(self.classes_) > 2 else 1)


class RandomForestRegressor(_Forest, Regressor):
    __doc__ = f"""The mean prediction of trees grown on bootstrap samples and random features (Breiman, 2001).

    Categories are split by subsets of their levels, and each split learns where gaps go.

    Parameters
    ----------
    criterion : "squared_error"
        The impurity that splits lower.
    max_features : int, float, "sqrt", "log2" or None, default 1.0
        How many features a split tries: a count, a share, a function of their number, or all.
    {_SHARED_DOCS}
    oob_prediction_ : array
        With `oob_score`, each training row's out-of-bag prediction; NaN if every tree drew it.

    Examples
    --------
    >>> import numpy as np, granum as gr
    >>> seconds = 1.7e9 + np.arange(1000.0)[:, None]
    >>> model = gr.RandomForestRegressor().fit(seconds, np.where(np.arange(1000) < 400, 10.0, 30.0))
    >>> model.predict(seconds[[390, 410]]).tolist()
    [10.0, 30.0]
    """

    _rules: ClassVar[dict[str, Rule]] = {"criterion": OneOf("squared_error")}

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "squared_error",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = 1.0,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        max_samples: float | None = None,
        oob_score: bool = False,
        roles: dict[Any, str] | None = None,
        n_jobs: int | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self._keep(locals())

    def _fit(self, table: EncodedTable, y: Array, weights: Array | None) -> None:
        self._grow(table, y, 0, weights)

    def _predict(self, table: EncodedTable) -> Array:
        return self._mean(table)[:, 0]

    def _check_fitted(self) -> None:
        super()._check_fitted()
        check_trees(self, 1)
