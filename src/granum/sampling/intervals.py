"""Confidence intervals for scores, in one pass over the rows.

Each score comes with every row's influence on it: the score's error is close to the sum of these. Adding them within
each group first gives the variance when a group's rows are not independent. The interval then follows the score's own
shape, and allows for a kind of row that is too rare to have been seen, as the normal interval does not.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
from scipy import special

from granum.runtime.kernel import Array

# Out-of-fold errors are correlated, since the models share rows, and the final model is not one of those models.
_REFITTED_VARIANCE = 1.5
_STEEPEST_LEARNING = 0.5  # errors seldom fall faster than this power of the number of training rows


@dataclass(frozen=True, eq=False)
class Measure:
    """A score is `offset + scale * size`, where the size is a share, or else an error that has no upper bound."""

    size: float
    influence: Array  # (rows,) on the size; they sum to 0
    weights: Array  # (rows,) how much each row takes part, in any unit
    kind: Literal["share", "error"]
    steps: Array  # how far one more row could move the size: one step for each class or label that is averaged
    offset: float = 0.0
    scale: float = 1.0
    root: bool = False  # whether the size is the score's square
    unseen: float = 0.0  # of a mean over classes: the share of them that these rows may have missed

    @property
    def value(self) -> float:
        return self.score_at(self.size)

    def score_at(self, size: float) -> float:
        return float(self.offset + self.scale * (size**0.5 if self.root else size))


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def estimate(
    measure: Measure, groups: Array | None = None, level: float = 0.95, trained_share: float | None = None
) -> Estimate:
    """A score, and where it would lie on endless new rows.

    `groups` numbers the rows that are not independent, from 0. For out-of-fold predictions, `trained_share` is the
    share of the rows that a fold learned from: the interval is then for the model that learns from all of them.
    """
    tail = (1 - level) / 2
    variance, n_units = _variance(measure, groups)
    widening = 1.0 if trained_share is None else _REFITTED_VARIANCE
    if groups is not None or measure.kind == "error":  # the variance is itself an estimate
        widening *= (special.stdtrit(max(n_units - 1, 1), tail) / special.ndtri(tail)) ** 2
    if n_units <= 1 + 1e-9:
        low, high = 0.0, 1.0 if measure.kind == "share" else np.inf
    elif measure.kind == "share":
        low, high = _share_bounds(measure, variance, None if groups is None else n_units, widening, tail)
    else:
        low, high = _error_bounds(measure, variance, widening, tail)
    if trained_share is not None:
        low, high = _allow_for_learning(measure, low, high, trained_share)
    return Estimate(measure.value, *sorted(map(measure.score_at, (low, high))))


def pooled(measures: Sequence[Measure], weights: Array) -> Measure:
    """The weighted mean of one score on several sets of rows, which follow one another."""
    parts = list(zip(measures, weights / weights.sum(), strict=True))
    return replace(
        measures[0],
        size=sum(measure.size * share for measure, share in parts),
        influence=np.concatenate([measure.influence * share for measure, share in parts]),
        weights=np.concatenate([measure.weights * share for measure, share in parts]),
        steps=np.array([sum(measure.steps.sum() * share**2 for measure, share in parts)]),
    )


def effective_count(weights: Array) -> float:
    """How many equal weights would give a mean as steady (Kish)."""
    return float(1 / np.sum(np.square(weights / weights.sum())))


def _variance(measure: Measure, groups: Array | None) -> tuple[float, float]:
    """And the effective number of independent units."""
    if groups is None:
        return float(np.sum(np.square(measure.influence))), effective_count(measure.weights)
    weights = np.bincount(groups, measure.weights)
    # A large group pulls the score toward itself, and so seems to deviate less than it does.
    others = np.maximum(1 - weights / weights.sum(), 1e-12)
    return float(np.sum(np.square(np.bincount(groups, measure.influence)) / others)), effective_count(weights)


def _share_bounds(
    measure: Measure, variance: float, n_groups: float | None, widening: float, tail: float
) -> tuple[float, float]:
    """Clopper and Pearson's interval for as many coin tosses as would be equally sure (Korn and Graubard)."""
    share = min(max(measure.size, 0.0), 1.0)
    spread, steps = share * (1 - share), measure.steps
    if n_groups is not None:
        variance = max(variance, float(np.sum(np.square(measure.influence))))
    count = (spread + steps.sum()) / (variance + np.square(steps).sum())
    if n_groups is not None and spread < 1e-12:  # nothing shows that the rows of a group would not all fail together
        count = min(count, n_groups)
    hits, misses = np.array([share, 1 - share]) * count / widening
    low = special.betaincinv(hits, misses + 1, tail) if hits > 1e-9 else 0.0
    high = special.betaincinv(hits + 1, misses, 1 - tail) if misses > 1e-9 else 1.0
    return float(low * (1 - measure.unseen)), float(high)


def _error_bounds(measure: Measure, variance: float, widening: float, tail: float) -> tuple[float, float]:
    """Symmetric in the logarithm. The upper end adds one more row as bad as the worst, as Fay and Feuer's does."""
    size, step, reach = measure.size, float(measure.steps.sum()), -special.ndtri(tail) * widening**0.5
    if size + step == 0:
        return 0.0, 0.0
    with np.errstate(over="ignore"):
        low = size * np.exp(-reach * variance**0.5 / size) if size else 0.0
        return float(low), float((size + step) * np.exp(reach * (variance + step**2) ** 0.5 / (size + step)))


def _allow_for_learning(measure: Measure, low: float, high: float, trained_share: float) -> tuple[float, float]:
    """The final model has more rows to learn from. Where the interval is narrow, rows are too many for that to help."""
    gain = 1 - trained_share**_STEEPEST_LEARNING
    if measure.kind == "error":
        return low - min(gain * low, measure.size - low), high
    return low, high + min(gain * (1 - high), high - measure.size)
