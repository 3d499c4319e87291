"""Intervals for a predicted amount: held-out errors, each divided by a model of their size (Lei et al., 2018)."""

import math
from dataclasses import dataclass, replace

import numpy as np

from granum.engines.blocks import Blocks
from granum.engines.trees.boosting.fit import Booster, BoostingSettings
from granum.engines.trees.boosting.losses import Poisson
from granum.engines.trees.model import Trees
from granum.engines.trees.predict import predict_sums
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array

_PARTS = 3
_MOST_RATIOS = 1999
MEASURED_LEVELS = (0.5, 0.8, 0.9, 0.95)


@dataclass(frozen=True)
class Spread:
    trees: Trees  # the logarithm of an error's usual size, in `unit`, from the prediction and the features
    unit: float
    ratios: Array  # ascending quantiles of error over usual size
    coverage: dict[float, float]  # by level, on held-out rows that had no part in their own intervals' quantiles

    def interval(self, blocks: Blocks, predicted: Array, level: float) -> Array:
        sizes = self.unit * _sizes(self.trees, _with_prediction(blocks, predicted))
        return predicted[:, None] + sizes[:, None] * _bounds(self.ratios, level)

    def check(self) -> None:
        if (
            self.trees.n_outputs != 1
            or self.ratios.dtype != np.float64
            or self.ratios.ndim != 1
            or not self.ratios.size
        ):
            raise GranumError("its intervals are damaged")


def fit_spread(
    blocks: Blocks, y: Array, predicted: Array, weights: Array | None, units: Array, shrink: float
) -> Spread:
    """From held-out rows. Those that share one of `units` are not independent.

    `shrink` is how much smaller the saved model's errors should be, for having learned from more rows.
    """
    errors, blocks = y - predicted, _with_prediction(blocks, predicted)
    unit = float(np.sum(np.abs(errors) / len(y))) or 1e-300
    errors, parts, sizes = errors / unit, np.unique(units, return_inverse=True)[1] % _PARTS, np.ones(len(y))
    for part in range(_PARTS):
        inside, others = np.flatnonzero(parts == part), np.flatnonzero(parts != part)
        if len(inside) and len(others):
            sizes[inside] = _sizes(_fit_sizes(blocks.take(others), errors[others]), blocks.take(inside))
    ratios, coverage = errors / sizes, {}
    for level in MEASURED_LEVELS if parts.any() else ():
        bounds = [_bounds(_quantiles(ratios, weights, parts != part), level) for part in range(parts.max() + 1)]
        low, high = np.array(bounds)[parts].T
        coverage[level] = float(np.average((low <= ratios) & (ratios <= high), weights=weights))
    return Spread(_fit_sizes(blocks, errors), unit * shrink, _quantiles(ratios, weights, parts >= 0), coverage)


def _with_prediction(blocks: Blocks, predicted: Array) -> Blocks:
    return replace(blocks, numbers=np.column_stack([predicted, blocks.numbers]))


def _fit_sizes(blocks: Blocks, errors: Array) -> Trees:
    n_rows = len(errors)
    settings = BoostingSettings(
        learning_rate=0.08,
        max_leaves=int(min(max(n_rows**0.5 / 8, 3), 16)),
        max_depth=None,
        min_leaf=int(min(max(n_rows**0.5, 15), 100)),
        l2=10.0,
        subsample=1.0,
        tried=lambda n_features: n_features,
        max_bins=63,
        directions=np.zeros(blocks.n_features),
        patience=1,
        tolerance=0.0,
        seed=0,
    )
    # The errors' mean size is about 1, so the trees need no baseline. A freak error counts as a large one.
    return Booster(blocks, np.clip(np.abs(errors), 0.01, 10), None, None, Poisson(), settings).fit(50).trees


def _sizes(trees: Trees, blocks: Blocks) -> Array:
    return np.exp(predict_sums(trees, blocks)[:, 0])


def _quantiles(ratios: Array, weights: Array | None, chosen: Array) -> Array:
    count = min(int(chosen.sum()), _MOST_RATIOS)
    shares = np.arange(1, count + 1) / (count + 1)
    return np.quantile(
        ratios[chosen], shares, method="inverted_cdf", weights=weights if weights is None else weights[chosen]
    )


def _bounds(ratios: Array, level: float) -> Array:
    """A new ratio is as likely to fall in any of the gaps between these, or beyond either end."""
    beyond = max(math.floor((len(ratios) + 1) * (1 - level) / 2 + 1e-9), 1)
    return ratios[[beyond - 1, -beyond]]
