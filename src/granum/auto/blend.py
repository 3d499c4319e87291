"""A weighted sum of members' evidence. Its weights need not add up to 1, so fitting them also calibrates it."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls
from scipy.special import softmax

from granum.auto.target import Scale, ask
from granum.learners.base import Classifier, Regressor
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.sampling.scores import shares_of
from granum.table.encoded import EncodedTable

# The weights are drawn toward 0, and so toward each other, as by this many rows' log likelihood for each one squared.
_RIDGE = 2.0
_LEAST_PRIOR, _MOST_STEPS, _TOLERANCE = -5.0, 30, 1e-5
_SMOOTHING = 1e-2  # of the absolute error, as a share of its mean


@dataclass(frozen=True)
class Blend:
    members: tuple[Classifier | Regressor, ...]
    weights: Array | None  # the members', then the prior's; None if the one member's answers stand as they are
    scale: Scale

    def predict(self, table: EncodedTable) -> Array:
        """Probabilities, or amounts."""
        said = [ask(member, table, as_it_is=self.weights is None) for member in self.members]
        return pool(said, self.weights, self.scale, table.n_rows)

    def check(self) -> None:
        n_members, weights = len(self.members), self.weights
        if not (
            n_members == 1 if weights is None else weights.shape == (n_members + 1,) and np.isfinite(weights).all()
        ):
            raise GranumError("its blend's weights do not match its members")


def pool(said: list[Array], weights: Array | None, scale: Scale, n_rows: int) -> Array:
    """Probabilities, or amounts, from what the members said."""
    if weights is None:
        return said[0]
    total = np.zeros((n_rows, len(scale.prior)))
    for weight, answers in zip(weights, said, strict=False):
        total += weight * scale.evidence(answers)
    if scale.unit:
        return scale.prior[0] + total[:, 0] * scale.unit
    return softmax(total + (1 + weights[-1]) * scale.prior, axis=1)


class Judge:
    """Fits a blend's weights to some rows, of which `n_distinct` differ."""

    def __init__(self, y: Array, weights: Array | None, scale: Scale, absolute: bool, n_distinct: int) -> None:
        self._shares = shares_of(weights, len(y))
        self._scale, self._absolute, self._ridge = scale, absolute, _RIDGE / n_distinct
        self._y = (y - scale.prior[0]) / scale.unit if scale.unit else y
        if not scale.unit:  # as Platt does, so that rows that are all right do not make the blend certain
            doubt, n_classes = 0.5 / (n_distinct + 2), len(scale.prior)
            self._truth = np.where(np.arange(n_classes)[:, None] == y, 1 - doubt, doubt / (n_classes - 1))

    def fit(self, said: list[Array]) -> tuple[Array, Array]:
        """The weights, as `Blend` holds them, and each row's loss. By Newton's method, with no member below 0."""
        scale, n_members = self._scale, len(said)
        evidence = np.empty((n_members + 1, len(scale.prior), len(self._y)))
        for target, answers in zip(evidence, said, strict=False):
            target[:] = scale.evidence(answers).T
        evidence[-1] = 0 if scale.unit else scale.prior[:, None]
        weights = np.append(np.full(n_members, 0.8 / max(n_members, 1)), 0.0)
        lowest = np.append(np.zeros(n_members), _LEAST_PRIOR)
        loss, fitted = self._loss(evidence, weights)
        for _ in range(_MOST_STEPS):
            slope, curvature = self._derivatives(evidence, fitted)
            slope, curvature = slope + 2 * self._ridge * weights, curvature + 2 * self._ridge * np.eye(len(weights))
            sizes, axes = np.linalg.eigh(curvature)
            roots = np.sqrt(np.maximum(sizes, 1e-13 * sizes[-1]))
            step = (
                nnls((axes * roots).T, (weights - lowest) @ axes * roots - slope @ axes / roots)[0] + lowest - weights
            )
            while (gain := -slope @ step) > _TOLERANCE and not (trial := self._loss(evidence, weights + step))[
                0
            ] < loss:
                step /= 2
            if not gain > _TOLERANCE:
                break
            weights, (loss, fitted) = weights + step, trial
        if not scale.unit:
            return weights, -self._shares * np.log(np.maximum(fitted[self._y, np.arange(len(self._y))], 1e-15))
        return weights, self._shares * (np.abs(fitted) if self._absolute else fitted**2)

    def _loss(self, evidence: Array, weights: Array) -> tuple[float, Array]:
        """Minus the mean log likelihood, with the ridge; and the probabilities or the errors."""
        total, penalty = np.einsum("m,mki->ki", weights, evidence), self._ridge * weights @ weights
        if self._scale.unit:
            errors = total[0] - self._y
            mean = np.sum(self._shares * (np.abs(errors) if self._absolute else errors**2))
            return float(np.log(mean + 1e-20) / (1 if self._absolute else 2) + penalty), errors
        total += self._scale.prior[:, None]
        total -= total.max(axis=0)
        odds = np.exp(total)
        sums = odds.sum(axis=0)
        loss = np.sum(self._shares * (np.log(sums) - np.einsum("ki,ki->i", total, self._truth)))
        return float(loss + penalty), odds / sums

    def _derivatives(self, evidence: Array, fitted: Array) -> tuple[Array, Array]:
        # Sums go through einsum, since BLAS would add them in an order that depends on its threads.
        if self._scale.unit:
            pull, mean = self._shares, np.sum(self._shares * (np.abs(fitted) if self._absolute else fitted**2)) + 1e-20
            if self._absolute:
                pull = pull / np.maximum(np.abs(fitted), _SMOOTHING * mean)
            pulled = evidence[:, 0] * (pull / mean)
            return np.einsum("mi,i->m", pulled, fitted), np.einsum("mi,ni->mn", pulled, evidence[:, 0])
        slope = np.einsum("mki,ki->m", evidence, (fitted - self._truth) * self._shares)
        spread = (evidence - np.einsum("mki,ki->mi", evidence, fitted)[:, None]) * np.sqrt(fitted * self._shares)
        return slope, np.einsum("mki,nki->mn", spread, spread)
