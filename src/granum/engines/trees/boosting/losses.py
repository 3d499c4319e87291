"""What boosting minimises. Scores are (outputs, rows); derivatives are float32, and weights are applied elsewhere."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from granum.engines.tiles.exponential import LOG2_E, power_of_two
from granum.runtime.kernel import Array, inline, kernel
from granum.runtime.vector import Vector, convert, lane, load, maximum, minimum, store

_LANES = 16
_LEAST_HESSIAN = np.float32(1e-16)


def weighted_quantile(values: Array, weights: Array | None, share: float) -> float:
    """The value at which `share` of the weight is reached; the mean of two if it is reached exactly between them."""
    if weights is None:
        reach = share * len(values)
        low, high = max(math.ceil(reach - 1e-9) - 1, 0), min(math.floor(reach + 1e-9), len(values) - 1)
        parted = np.partition(values, high)
        return float(parted[: low + 1].max() / 2 + parted[high] / 2) if low < high else float(parted[high])
    order = np.argsort(values)
    running = np.cumsum(weights[order])
    places = np.searchsorted(running, share * running[-1] * np.array([1 - 1e-13, 1 + 1e-13]))
    return float((values[order[np.minimum(places, len(values) - 1)]] / 2).sum())


class Loss(ABC):
    n_outputs = 1
    rows_per_task = 1 << 19  # for `derivatives`: fewer are not worth handing to another thread
    max_step = math.inf  # on a leaf's Newton step, which is wild where the hessian all but vanishes
    min_hessian = 0.0  # of a leaf
    refits_leaves = False  # whether `leaf_value` replaces the Newton step

    @abstractmethod
    def baseline(self, y: Array, weights: Array | None) -> Array:
        """The best constant scores."""

    @abstractmethod
    def derivatives(self, y: Array, scores: Array, gradients: Array, hessians: Array) -> None:
        """Fill the gradients and hessians. Hessians start as 1."""

    @abstractmethod
    def losses(self, y: Array, scores: Array) -> Array:
        """Each row's loss."""

    def adapted(self, y: Array, scores: Array, weights: Array | None) -> "Loss":
        """The loss for the next round."""
        return self

    def leaf_value(self, residuals: Array, weights: Array | None) -> float:
        raise NotImplementedError


class SquaredError(Loss):
    def baseline(self, y: Array, weights: Array | None) -> Array:
        return np.array([np.average(y, weights=weights)])

    def derivatives(self, y: Array, scores: Array, gradients: Array, hessians: Array) -> None:
        np.subtract(scores, y, out=gradients, casting="same_kind")

    def losses(self, y: Array, scores: Array) -> Array:
        return (scores[0] - y) ** 2 / 2


@dataclass(frozen=True)
class Quantile(Loss):
    """The pinball loss. At a share of one half, it is half the absolute error."""

    share: float
    refits_leaves = True

    def baseline(self, y: Array, weights: Array | None) -> Array:
        return np.array([self.leaf_value(y, weights)])

    def derivatives(self, y: Array, scores: Array, gradients: Array, hessians: Array) -> None:
        np.subtract(scores > y, np.float32(self.share), out=gradients)
        gradients *= scores != y

    def losses(self, y: Array, scores: Array) -> Array:
        return (scores[0] - y) * ((scores[0] > y) - self.share)

    def leaf_value(self, residuals: Array, weights: Array | None) -> float:
        return weighted_quantile(residuals, weights, self.share)


@dataclass(frozen=True)
class Huber(Loss):
    """Squared up to a bend and absolute beyond. Each round bends at a quantile of the errors (Friedman, 2001)."""

    share: float
    bend: float = math.inf
    refits_leaves = True

    def baseline(self, y: Array, weights: Array | None) -> Array:
        return np.array([weighted_quantile(y, weights, 0.5)])

    def adapted(self, y: Array, scores: Array, weights: Array | None) -> Loss:
        errors = np.abs(y - scores[0])
        # Where most rows are met exactly, the quantile is zero and would stop all learning.
        return Huber(self.share, weighted_quantile(errors, weights, self.share) or np.average(errors, weights=weights))

    def derivatives(self, y: Array, scores: Array, gradients: Array, hessians: Array) -> None:
        np.clip(scores - y, -self.bend, self.bend, out=gradients, casting="same_kind")

    def losses(self, y: Array, scores: Array) -> Array:
        errors = np.abs(scores[0] - y)
        within = np.minimum(errors, self.bend)
        return within * (errors - within / 2)

    def leaf_value(self, residuals: Array, weights: Array | None) -> float:
        median = weighted_quantile(residuals, weights, 0.5)
        return median + float(np.average(np.clip(residuals - median, -self.bend, self.bend), weights=weights))


class Poisson(Loss):
    """Scores are logarithms of means."""

    max_step = 2.0
    min_hessian = 1e-3

    def baseline(self, y: Array, weights: Array | None) -> Array:
        return np.log([np.average(y, weights=weights)])

    def derivatives(self, y: Array, scores: Array, gradients: Array, hessians: Array) -> None:
        means = np.exp(np.clip(scores, -36, 80))
        hessians[:], gradients[:] = means, means - y

    def losses(self, y: Array, scores: Array) -> Array:
        return np.exp(np.minimum(scores[0], 80)) - y * scores[0]


class Logistic(Loss):
    """Two classes: `y` is -1 or 1, as float32, and scores are the log odds of 1."""

    max_step = 10.0
    min_hessian = 1e-3

    def baseline(self, y: Array, weights: Array | None) -> Array:
        return np.diff(_log_shares((y > 0).astype(np.intp), weights, 2))

    def derivatives(self, y: Array, scores: Array, gradients: Array, hessians: Array) -> None:
        _logistic_derivatives(y, scores[0], gradients[0], hessians[0])

    def losses(self, y: Array, scores: Array) -> Array:
        return np.logaddexp(0, -y * scores[0])


@inline
def _logistic(y: Vector, scores: Vector) -> tuple[Vector, Vector]:
    """Through the odds of the true class, so that a sure row's tiny gradient keeps its digits."""
    odds = power_of_two(minimum(maximum(convert(scores, np.float32) * y * LOG2_E, -52), 52))
    doubt = -1 / (odds + 1)
    return doubt * y, odds * doubt * doubt


@kernel
def _logistic_derivatives(y: Array, scores: Array, gradients: Array, hessians: Array) -> None:
    whole = len(y) // _LANES * _LANES
    for at in range(0, whole, _LANES):
        gradient, hessian = _logistic(load(y, at, _LANES), load(scores, at, _LANES))
        store(gradients, at, gradient)
        store(hessians, at, hessian)
    for at in range(whole, len(y)):
        gradient, hessian = _logistic(load(y, at, 1), load(scores, at, 1))
        gradients[at], hessians[at] = lane(gradient, 0), lane(hessian, 0)


class Softmax(Loss):
    """`y` holds class codes, and each class has a score."""

    max_step = 10.0
    min_hessian = 1e-3

    def __init__(self, n_classes: int) -> None:
        self.n_outputs, self.rows_per_task = n_classes, max(2048, 100_000 // n_classes)

    def baseline(self, y: Array, weights: Array | None) -> Array:
        logs = _log_shares(y, weights, self.n_outputs)
        return logs - logs.mean()

    def derivatives(self, y: Array, scores: Array, gradients: Array, hessians: Array) -> None:
        shares = np.subtract(scores, scores.max(axis=0), out=gradients, casting="same_kind")
        np.exp(np.maximum(shares, -36, out=shares), out=shares)
        shares /= shares.sum(axis=0)
        np.subtract(1, shares, out=hessians)
        hessians *= shares
        hessians *= self.n_outputs / (self.n_outputs - 1)  # all the scores move at once, and one of them is redundant
        np.maximum(hessians, _LEAST_HESSIAN, out=hessians)
        shares[y, np.arange(len(y))] -= 1

    def losses(self, y: Array, scores: Array) -> Array:
        shifted = scores - scores.max(axis=0)
        return np.log(np.exp(shifted).sum(axis=0)) - shifted[y, np.arange(len(y))]


def _log_shares(codes: Array, weights: Array | None, n_classes: int) -> Array:
    totals = np.bincount(codes, weights, n_classes)
    return np.log(np.maximum(totals / totals.sum(), 1e-15))  # a wrapper's sample may lack a class
