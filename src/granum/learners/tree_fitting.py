"""From a decision tree's parameters to a grown and pruned tree."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np

from granum.engines.trees.exact.grow import Growth, Sample, SortedTable, grow_tree
from granum.engines.trees.exact.level import Rules
from granum.engines.trees.grown import Grown, Pieces
from granum.engines.trees.impurity import ENTROPY, GINI, VARIANCE
from granum.engines.trees.pruning import cost_complexity
from granum.engines.trees.pruning.error_based import prune_by_errors
from granum.engines.trees.pruning.held_out import node_losses, prune_by_held_out
from granum.learners.tree_parameters import features_tried, row_count
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array, frozen
from granum.runtime.progress import Progress
from granum.runtime.seeds import generator, root_seed
from granum.sampling.partitioning import UNTESTED, deal, hold_out, quantile_strata, training_total
from granum.table.encoded import EncodedTable

CRITERIA = {"gain_ratio": ENTROPY, "entropy": ENTROPY, "log_loss": ENTROPY, "gini": GINI, "squared_error": VARIANCE}

_AUTO_BRANCHES = 16  # more branches than this leave each too few rows, and a reader too many


def sorted_table(table: EncodedTable) -> SortedTable:
    return table.derived("sorted", lambda: SortedTable.of(table.blocks))


def resolved_pruning(tree: Any) -> str | None:
    """What `pruning` stands for, given the other parameters."""
    if tree.ccp_alpha is not None and tree.pruning not in ("auto", "cost_complexity"):
        if tree.ccp_alpha > 0:
            raise GranumError(f"ccp_alpha={tree.ccp_alpha!r} needs pruning='cost_complexity'; got {tree.pruning!r}.")
    elif tree.pruning == "auto":
        if tree.ccp_alpha is not None:
            return "cost_complexity"
        bounded = tree.max_depth is not None or tree.max_leaf_nodes is not None
        return None if bounded or tree.criterion == "squared_error" else "error_based"
    return tree.pruning


@dataclass(frozen=True)
class TreeFit:
    """One tree's rows and settings. Numeric targets are the user's times 2**-exponent, so no square overflows."""

    parameters: Any
    table: SortedTable
    sample: Sample
    growth: Growth
    exponent: int

    @classmethod
    def of(
        cls, tree: Any, table: EncodedTable, y: Array, weights: Array | None, usable: Array | None, random_ties: bool
    ) -> "TreeFit":
        """`tree` has the parameters, and the classes if any. Weights may be 0."""
        n_classes = len(getattr(tree, "classes_", ()))
        pruning, fractions = resolved_pruning(tree), tree.missing == "fractions"
        exponent = 0 if n_classes else math.frexp(max(y.max(), -y.min()))[1]
        targets = np.ldexp(y, -exponent) if exponent else y.astype(np.float64)
        usable = np.ones(table.blocks.n_features, bool) if usable is None else usable
        sample = Sample(targets, *_weights_and_sizes(weights, table.n_rows), usable)
        weight = float(sample.weights.sum())
        size = float(sample.sizes.sum()) if len(sample.sizes) else weight
        min_leaf = row_count(tree.min_samples_leaf or (2 if pruning == "error_based" else 1), size)
        by_ratio = tree.criterion == "gain_ratio"
        most_branches = {"multiway": 2**31, "binary": -1, "auto": _AUTO_BRANCHES if by_ratio else -1}
        rules = Rules(
            criterion=CRITERIA[tree.criterion],
            by_ratio=by_ratio,
            cautious=by_ratio and pruning is not None,
            fractions=fractions,
            n_classes=n_classes,
            most_branches=most_branches[tree.category_split],
            min_split=max(row_count(tree.min_samples_split, size), 2 * min_leaf) * (1 - 1e-9),
            min_leaf=float(min_leaf),
            min_gain=_scaled(tree.min_impurity_decrease, -2 * exponent) * weight * (1 - 1e-12),
            n_tried=features_tried(tree.max_features, int(np.count_nonzero(usable))),
            random_ties=random_ties,
        )
        max_leaves = tree.max_leaf_nodes or math.inf
        max_depth = min(tree.max_depth or math.inf, max_leaves - 1)
        growth = Growth(rules, max_depth, max_leaves, pruning == "error_based", root_seed(tree.random_state))
        return cls(tree, sorted_table(table), sample, growth, exponent)

    def fit(self, owns_table: bool = False) -> tuple[Grown, float | None]:
        """The pruned tree, and the alpha if it was pruned by cost and complexity. A table of its own is used up."""
        pruning, alpha = resolved_pruning(self.parameters), None
        if pruning == "reduced_error":
            strata = self._strata(3)
            share = Fraction(float(self.parameters.validation_fraction)).limit_denominator(10**6)
            total = training_total(int(np.count_nonzero(strata != UNTESTED)), share)
            held_out = hold_out(strata, total, generator(self.growth.seed))
            tree, losses = self._grow_and_test(held_out)
            return prune_by_held_out(tree, losses) if held_out.any() else tree, None
        tree, pieces = grow_tree(self.table, self.sample, self.growth, owns_table and pruning != "cost_complexity")
        if pruning == "error_based":
            tree = self._prune_by_errors(tree, pieces)
        tree = self._bounded(tree)
        if pruning == "cost_complexity":
            alphas = self._alphas(tree)
            given = self.parameters.ccp_alpha
            alpha = self._validated_alpha(alphas) if given is None else _scaled(given, -2 * self.exponent)
            tree, alpha = cost_complexity.prune_at(tree, alphas, alpha), _scaled(alpha, 2 * self.exponent)
        return tree, alpha

    def pruning_path(self) -> tuple[Array, Array]:
        """The alphas at which the best subtree changes, and the risk of each one's leaves."""
        tree = self._bounded(grow_tree(self.table, self.sample, self.growth)[0])
        alphas = self._alphas(tree)
        path = cost_complexity.alpha_path(alphas)
        risks = np.maximum(self._root_risk(tree) - cost_complexity.kept_sums(alphas, self._risk_falls(tree), path), 0)
        return np.ldexp(path, 2 * self.exponent), np.ldexp(risks, 2 * self.exponent)

    def _prune_by_errors(self, tree: Grown, pieces: Pieces) -> Grown:
        fractions, confidence = self.growth.rules.fractions, float(self.parameters.confidence)
        return prune_by_errors(tree, pieces, self.table.cells, frozen(self.sample.targets), fractions, confidence)

    def _bounded(self, tree: Grown) -> Grown:
        if self.growth.max_leaves == math.inf:
            return tree
        return cost_complexity.best_first(tree, tree.gains(self.growth.rules.criterion), int(self.growth.max_leaves))

    def _strata(self, least_size: int) -> Array:
        kept, targets = self.sample.weights > 0, self.sample.targets
        strata = np.full(len(kept), UNTESTED)
        strata[kept] = targets[kept] if self.growth.rules.n_classes else quantile_strata(targets[kept], least_size)
        return strata

    def _grow_and_test(self, held_out: Array) -> tuple[Grown, Array]:
        sample = replace(self.sample, weights=self.sample.weights * ~held_out)
        tree = self._bounded(grow_tree(self.table, sample, self.growth)[0])
        weights = self.sample.weights * held_out
        return tree, node_losses(tree, self.table.cells, sample.targets, weights, self.growth.rules.fractions)

    def _counts_errors(self) -> bool:
        return getattr(self.parameters, "ccp_risk", None) == "error"

    def _risk_falls(self, tree: Grown) -> Array:
        if not self._counts_errors():
            return tree.gains(self.growth.rules.criterion) / tree.weights[0]
        fallen = cost_complexity.falls(tree, tree.errors())
        return np.where(fallen > 1e-12 * tree.weights, fallen, 0) / tree.weights[0]

    def _root_risk(self, tree: Grown) -> float:
        said = tree.predictions[0]
        if not tree.n_classes:
            return float(np.average((self.sample.targets - said[0]) ** 2, weights=self.sample.weights))
        if self._counts_errors():
            return float(1 - said.max())
        return float(
            1 - said @ said if self.growth.rules.criterion == GINI else -said[said > 0] @ np.log2(said[said > 0])
        )

    def _alphas(self, tree: Grown) -> Array:
        return cost_complexity.critical_alphas(tree, self._risk_falls(tree))

    def _validated_alpha(self, alphas: Array) -> float:
        path = cost_complexity.alpha_path(alphas)
        n_folds = min(int(self.parameters.cv), int(np.count_nonzero(self.sample.weights)))
        if len(path) == 1:
            return 0.0
        folds = deal(self._strata(n_folds), n_folds, generator(self.growth.seed))

        def tested() -> Iterator[tuple[Grown, Array, Array]]:
            for fold in range(n_folds):
                tree, losses = self._grow_and_test(folds == fold)
                yield tree, self._alphas(tree), losses
                progress.advance()

        with Progress("Choosing how far to prune", n_folds) as progress:
            one_error = self.parameters.ccp_rule == "one_se"
            return cost_complexity.choose_alpha(path, tested(), float(self.sample.weights.sum()), one_error)


def _scaled(value: float, exponent: int) -> float:
    with np.errstate(over="ignore"):
        return float(np.ldexp(float(value), exponent))


def _weights_and_sizes(weights: Array | None, n_rows: int) -> tuple[Array, Array]:
    """Weights whose mean is at least 1, and sizes, which are at least 1 each."""
    if weights is None:
        return np.ones(n_rows), np.empty(0)
    kept = weights > 0
    if np.count_nonzero(weights >= 1) == (n_kept := np.count_nonzero(kept)):
        return np.array(weights, np.float64), np.empty(0)
    if np.count_nonzero(weights == weights.max()) == n_kept:  # exactly, or rounding would break ties
        return kept.astype(np.float64), np.empty(0)
    scaled = weights / min(weights.sum() / n_kept, 1)
    return np.maximum(scaled, 1e-100, out=scaled, where=kept), np.maximum(weights, kept)
