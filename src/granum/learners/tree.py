"""Single decision trees."""

from typing import Any, ClassVar

import numpy as np
from sklearn.base import clone
from sklearn.utils import Bunch

from granum.engines.trees.exact.lists import features_with_gaps
from granum.engines.trees.grown import node_outputs, parents_of, split_gains
from granum.engines.trees.mixing import predict_mixed, rows_with_gaps
from granum.engines.trees.model import Trees
from granum.engines.trees.predict import predict_sums
from granum.learners.base import Classifier, Regressor
from granum.learners.explaining import Contributions, Explains
from granum.learners.parameters import Integer, OneOf, Real, Rule
from granum.learners.tree_fitting import CRITERIA, TreeFit
from granum.learners.tree_parameters import SHARE, SIZE_RULES, TREE_WORDS, all_classes, check_trees
from granum.learners.tree_views import TreeViews
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.runtime.seeds import RandomState
from granum.table.encoded import EncodedTable
from granum.table.source import Source

_UNSHARED = "unshared"  # the mark of a table that only one tree will see

_SHARED_DOCS = """category_split : "auto", "multiway" or "binary", default "auto"
        A branch for each level, or two subsets of the levels. "auto" is multiway under the gain ratio for a category
        of up to 16 levels, and binary otherwise.
    missing : "learned" or "fractions", default "learned"
        Gaps take the branch that suits them best or, as in C4.5, every branch in proportion to its weight.
    max_depth : int, optional
        The most splits from the root to a leaf.
    max_leaf_nodes : int, optional
        The most leaves. The splits that gain most are made first.
    min_samples_split : int or float, default 2
        The fewest rows in a node that is split or, as a float, that share of the rows. A row counts as its weight if
        that is above 1.
    min_samples_leaf : int or float, optional
        Likewise, the fewest rows in at least two branches of a split. By default 1, or 2 with error-based pruning.
    min_impurity_decrease : float, default 0
        The least fall in impurity, weighted by the node's share of the rows, that a split must bring.
    max_features : int, float, "sqrt" or "log2", optional
        How many features, drawn at random, a split chooses among. By default all.
    validation_fraction : float, default 1/3
        The share of the rows that reduced-error pruning holds out.
    ccp_alpha : float, optional
        The price of a leaf in cost-complexity pruning. By default cross-validation chooses it.
    cv : int, default 10
        The folds of that cross-validation.
    ccp_rule : "best" or "one_se", default "best"
        It takes the tree that does best, or the smallest within one standard error of that.
    roles : dict, optional
        Column name or position to "number", "category", "date", "text" or "ignored", where inference is wrong.
    n_jobs : int, optional
        Threads. By default as `granum.config` says, else all cores. The tree does not depend on it.
    random_state : int, default 0
        The seed for `max_features`, held-out rows and folds. Nothing else is random.

    Attributes
    ----------
    schema_ : Schema
        How each column was understood.
    feature_importances_ : array
        Each column's share of the fall in impurity. A date's or a text's features count as one column.
    ccp_alpha_ : float
        With cost-complexity pruning, the alpha that was used."""


class DecisionTree(TreeViews, Explains):
    _rules: ClassVar[dict[str, Rule]] = SIZE_RULES | {
        "category_split": OneOf("auto", "multiway", "binary"),
        "missing": OneOf("learned", "fractions"),
        "max_leaf_nodes": Integer(2, 2**31) | OneOf(None),
        "min_samples_leaf": Integer(1) | SHARE | OneOf(None),
        "validation_fraction": Real(above=0, below=1),
        "ccp_alpha": Real(minimum=0) | OneOf(None),
        "cv": Integer(2),
        "ccp_rule": OneOf("best", "one_se"),
    }
    _max_words = TREE_WORDS
    _takes_zero_weights = True  # so that the members of an ensemble share one sorted table

    criterion: str
    missing: str

    def _learn_encoding(self, source: Source, weights: Array | None) -> EncodedTable:
        table = super()._learn_encoding(source, weights)
        table.derived(_UNSHARED, lambda: True)
        return table

    def _prepare(self, table: EncodedTable, y: Array, weights: Array | None) -> TreeFit:
        return TreeFit.of(self, table, y, weights, None, random_ties=False)

    def _fit(self, table: EncodedTable, y: Array, weights: Array | None) -> None:
        self._grow(table, self._prepare(table, y, weights))

    def _fit_as_member(self, table: EncodedTable, y: Array, weights: Array | None, features: Array | None) -> None:
        """For an ensemble, which has set `schema_` and `classes_`. `features` marks those that it may split on."""
        self._grow(table, TreeFit.of(self, table, y, self._weigh(y, weights), features, random_ties=True))

    def _grow(self, table: EncodedTable, fit: TreeFit) -> None:
        self.features_with_gaps_ = table.derived("gap features", lambda: features_with_gaps(fit.table.lists))
        tree, alpha = fit.fit(owns_table=table.derived(_UNSHARED, lambda: False))
        self.trees_ = tree.as_trees(table.blocks, fit.exponent)
        self.mixes_gaps_ = self.missing == "fractions"
        if alpha is not None:
            self.ccp_alpha_ = alpha

    @property
    def feature_importances_(self) -> Array:
        """Each column's share of the fall in impurity."""
        schema, tree = self._schema(), self.trees_
        parents = parents_of(tree.nodes, tree.routes)
        outputs = all_classes(node_outputs(tree, parents), len(getattr(self, "classes_", ())))
        outputs /= np.abs(outputs).max() or 1  # so that no square overflows
        gains = split_gains(outputs, tree.weights.astype(np.float64), parents, CRITERIA[self.criterion])
        splits = tree.nodes["child"] != 0
        gains = np.bincount(schema.feature_columns[tree.nodes["test"][splits] >> 3], gains[splits], schema.n_columns)
        return gains / (gains.sum() or 1)

    def _additive(self) -> tuple[Trees, float, float]:
        return self.trees_, 1.0, 0.0

    def _contributions(self, table: EncodedTable) -> Contributions:
        if self.mixes_gaps_ and len(rows := rows_with_gaps(table.blocks)):
            raise GranumError(
                f"Row {rows[0]} has gaps, which missing='fractions' sends down several branches, so it has no"
                " contributions. Use `explain`, or fit with missing='learned'."
            )
        return super()._contributions(table)

    def _outputs(self, table: EncodedTable) -> Array:
        return (predict_mixed if self.mixes_gaps_ else predict_sums)(self.trees_, table.blocks)

    def cost_complexity_pruning_path(self, X: Any, y: Any, sample_weight: Any = None) -> Bunch:
        """The values of `ccp_alpha` at which the tree changes (`ccp_alphas`), and each one's risk (`impurities`)."""
        draft, paths = clone(self).set_params(pruning="cost_complexity"), []
        draft._fit = lambda *rows: paths.append(draft._prepare(*rows).pruning_path())
        draft._check_parameters()
        draft._fit_table(X, y, sample_weight)
        return Bunch(ccp_alphas=paths[0][0], impurities=paths[0][1])

    def _check_tree(self, n_outputs: int) -> None:
        check_trees(self, n_outputs)
        tree, gaps = self.trees_, getattr(self, "features_with_gaps_", None)
        if not (
            tree.n_trees == 1
            and (tree.n_numbers, len(tree.n_levels), tree.n_sparse) == self.schema_.widths
            and np.array_equal(tree.n_levels, self.schema_.n_levels)
            and isinstance(gaps, np.ndarray)
            and (gaps.ndim, gaps.dtype) == (1, np.int64)
            and hasattr(self, "mixes_gaps_")
        ):
            raise GranumError(f"The {type(self).__name__}'s tree does not match its columns and target.")


class DecisionTreeClassifier(DecisionTree, Classifier):
    __doc__ = f"""A classification tree with exact thresholds, by default grown and pruned as in C4.5 (Quinlan, 1993).

    `print(tree)`, `rules`, `plot` and `explain` show it in the table's own names.

    Parameters
    ----------
    criterion : "gain_ratio", "gini", "entropy" or "log_loss", default "gain_ratio"
        What a split is judged by. The last two are the same. A gain-ratio tree that is to be pruned is grown with
        C4.5's charge for trying many thresholds.
    pruning : "auto", "error_based", "reduced_error", "cost_complexity" or None, default "auto"
        None grows the full tree. "auto" is cost-complexity if `ccp_alpha` is given, none if `max_depth` or
        `max_leaf_nodes` is, and otherwise error-based.
    confidence : float, default 0.25
        For error-based pruning, at most 0.5. Less prunes more.
    ccp_risk : "impurity" or "error", default "impurity"
        What cost-complexity pruning weighs against leaves: impurity as in scikit-learn, or error rate as in CART.
    class_weight : "balanced" or dict, optional
        A weight for each class, which multiplies its rows' weights.
    {_SHARED_DOCS}

    Examples
    --------
    >>> import granum as gr
    >>> X = {{"sky": ["sun", "rain", "cloud", "rain"] * 10, "wind": [3.0, 9.0, 9.0, 2.0] * 10}}
    >>> tree = gr.DecisionTreeClassifier().fit(X, ["play", "stay", "play", "play"] * 10)
    >>> print(tree.explain({{"sky": ["rain"], "wind": [7.5]}})[0])
    if sky is rain and wind > 5.5 then stay (100% of 10)
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "criterion": OneOf("gain_ratio", "gini", "entropy", "log_loss"),
        "pruning": OneOf("auto", "error_based", "reduced_error", "cost_complexity", None),
        "confidence": Real(minimum=1e-9, maximum=0.5),
        "ccp_risk": OneOf("impurity", "error"),
    }

    def __init__(
        self,
        *,
        criterion: str = "gain_ratio",
        pruning: str | None = "auto",
        category_split: str = "auto",
        missing: str = "learned",
        max_depth: int | None = None,
        max_leaf_nodes: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float | None = None,
        min_impurity_decrease: float = 0.0,
        max_features: float | str | None = None,
        confidence: float = 0.25,
        validation_fraction: float = 1 / 3,
        ccp_alpha: float | None = None,
        ccp_risk: str = "impurity",
        ccp_rule: str = "best",
        cv: int = 10,
        class_weight: str | dict[Any, float] | None = None,
        roles: dict[Any, str] | None = None,
        n_jobs: int | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self._keep(locals())

    def _predict_proba(self, table: EncodedTable) -> Array:
        return all_classes(self._outputs(table), len(self.classes_))

    def _predict(self, table: EncodedTable) -> Array:
        outputs = self._outputs(table)
        return (outputs[:, 0] > 0.5).view(np.uint8) if len(self.classes_) == 2 else outputs.argmax(axis=1)

    def _check_fitted(self) -> None:
        super()._check_fitted()
        self._check_tree(1 if len(self.classes_) == 2 else len(self.classes_))


class DecisionTreeRegressor(DecisionTree, Regressor):
    __doc__ = f"""A regression tree with exact thresholds, whose leaves hold means (Breiman et al., 1984).

    `print(tree)`, `rules`, `plot` and `explain` show it in the table's own names.

    Parameters
    ----------
    criterion : "squared_error"
        The impurity that splits lower.
    pruning : "auto", "reduced_error", "cost_complexity" or None, default "auto"
        None grows the full tree, and so does "auto" unless `ccp_alpha` is given.
    {_SHARED_DOCS}

    Examples
    --------
    >>> import granum as gr
    >>> X = {{"day": ["2026-03-01", "2026-03-03", "2026-03-05", "2026-03-07"]}}
    >>> print(gr.DecisionTreeRegressor().fit(X, [10, 10, 30, 30]))
    all rows: 20 (mean of 4)
    ├─ day <= 2026-03-04: 10 (mean of 2)
    └─ day > 2026-03-04: 30 (mean of 2)
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "criterion": OneOf("squared_error"),
        "pruning": OneOf("auto", "reduced_error", "cost_complexity", None),
    }

    def __init__(
        self,
        *,
        criterion: str = "squared_error",
        pruning: str | None = "auto",
        category_split: str = "auto",
        missing: str = "learned",
        max_depth: int | None = None,
        max_leaf_nodes: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float | None = None,
        min_impurity_decrease: float = 0.0,
        max_features: float | str | None = None,
        validation_fraction: float = 1 / 3,
        ccp_alpha: float | None = None,
        ccp_rule: str = "best",
        cv: int = 10,
        roles: dict[Any, str] | None = None,
        n_jobs: int | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self._keep(locals())

    def _predict(self, table: EncodedTable) -> Array:
        return self._outputs(table)[:, 0]

    def _check_fitted(self) -> None:
        super()._check_fitted()
        self._check_tree(1)
