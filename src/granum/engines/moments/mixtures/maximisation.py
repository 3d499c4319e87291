"""The M-step: each component's parameters from its sums, smoothed towards those of all the rows."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from granum.engines.moments.factors import level_starts, sum_within, text_starts
from granum.engines.moments.mixtures.correlated import mirror
from granum.engines.moments.mixtures.expectation import Sample, Sums, expect
from granum.engines.moments.mixtures.model import Mixture
from granum.engines.moments.naive.model import ROUNDING
from granum.engines.moments.naive.tallies import ANCHOR, FRACTION, KNOWN, MEAN, SCATTER, Tallies
from granum.engines.moments.reading import GAUSSIAN, MULTINOMIAL, Reading
from granum.engines.tiles.grid import sample_rows
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array

Shape = Literal["full", "tied", "diag", "spherical"]

_EMPTY = 1e-12  # of a row: a component with less keeps the parameters that it had
_LEAST_SCALE = 1e-20  # of a column's variance
_RIDGE_SCALES = 1.0, 1e4  # for a scale outside these the ridge follows it, so that it neither swamps nor vanishes
_LEAST_RIDGE = 1e-12  # of a column's scale, whatever was asked for


class Smoothing(NamedTuple):
    ridge: float  # added to each variance; but see `_RIDGE_SCALES`
    variance_rows: float  # each component has as if this many more rows with that scale for their variance
    rounded: bool  # whether a column of whole numbers also has the variance that rounding hides


@dataclass(frozen=True, eq=False)
class Maximiser:
    """How sums become a mixture. A category has one more row in each component, spread as in `marginal`."""

    shape: Shape
    marginal: Mixture  # one component, with independent numbers
    scales: Array  # (g,) about the variance within a cluster of each number's values
    ridge: Array  # (g,)
    variance_rows: float
    n_levels: Array
    texts: Array

    def maximise(self, mixture: Mixture, sums: Sums) -> Mixture:
        weights, known = np.maximum(sums.weights, _EMPTY), np.maximum(sums.known, _EMPTY)
        moves = np.where(sums.known > _EMPTY, sums.first / known, 0)
        levels, words = mixture.levels, mixture.words
        if levels.size:
            levels = _shares(sums.levels + self.marginal.levels, level_starts(self.n_levels))
        if words.size:
            starts, used = text_starts(self.texts), self.marginal.words < 1
            vocabularies = sum_within(used.astype(np.int64), starts)
            words = np.where(used, _shares((sums.words + self.marginal.words * vocabularies) * used, starts), 1)
        covariances = self._covariances(sums, known, moves) if len(mixture.columns) else moves
        return Mixture(
            weights / weights.sum(), mixture.anchor, mixture.columns, mixture.means + moves, covariances, levels, words
        )

    def _covariances(self, sums: Sums, known: Array, moves: Array) -> Array:
        extra = max(self.variance_rows, _EMPTY)  # so an empty component has the scales for its variances
        if sums.second.ndim == 2:
            scatter, ridge = np.maximum(sums.second - moves * sums.first, 0) + extra * self.scales, self.ridge
            if self.shape != "spherical":
                return scatter / (known + extra) + ridge
            pooled = scatter.sum(axis=1) / (known + extra).sum(axis=1) + ridge.mean()
            return pooled[:, None].repeat(len(ridge), axis=1)
        scatter, weights = mirror(sums.second - moves[:, :, None] * sums.first[:, None, :]), known[:, :1]
        if self.shape == "tied":
            scatter, weights = scatter.sum(axis=0, keepdims=True), weights.sum(axis=0, keepdims=True)
        covariances, j = scatter / (weights + extra)[:, :, None], np.arange(len(self.scales))
        covariances[:, j, j] = (
            np.maximum(covariances[:, j, j], 0) + extra / (weights + extra) * self.scales + self.ridge
        )
        return covariances

    def from_groups(self, sample: Sample, n_groups: int) -> Mixture:
        """A component for each label. The first pass finds the means, so that the second can sum about them."""
        mixture = self.marginal.take(np.zeros(n_groups, np.int64))
        mixture = self.maximise(mixture, expect(mixture, sample))
        if self.shape in ("full", "tied"):
            mixture = replace(mixture, covariances=mixture.covariances[:, :, None] * np.eye(len(self.scales)))
        return self.maximise(mixture, expect(mixture, sample))

    def check(self) -> None:
        marginal = self.marginal
        if not (
            marginal.n_components == 1
            and marginal.covariances.ndim == 2
            and all(a.dtype == np.float64 and a.shape == marginal.columns.shape for a in (self.scales, self.ridge))
            and all(((array > 0) & (array < np.inf)).all() for array in (self.scales, self.ridge))
            and 0 <= self.variance_rows < np.inf
        ):
            raise GranumError("The record of the mixture's smoothing is inconsistent.")

    def fits(self, reading: Reading, mixture: Mixture) -> bool:
        pairs = (
            (self.n_levels, reading.arranged_levels),
            (self.texts, reading.texts),
            (self.marginal.columns, mixture.columns),
        )
        return self.marginal.fits(reading) and all(a.dtype == b.dtype and np.array_equal(a, b) for a, b in pairs)


def _shares(counts: Array, starts: Array) -> Array:
    return counts / np.maximum(sum_within(counts, starts), 1e-300)


def plan_maximiser(tallies: Tallies, numbers: Array, reading: Reading, shape: Shape, smoothing: Smoothing) -> Maximiser:
    """From the tallies of all the rows as one class, and any large part of their arranged numbers."""
    moments = tallies.moments[0]
    with np.errstate(invalid="ignore"):
        variances = moments[SCATTER] / moments[KNOWN]
    columns = ((reading.number_kinds <= GAUSSIAN) & (variances > 1e-280)).nonzero()[0]
    anchor = np.where(moments[KNOWN] > 0, moments[ANCHOR] + moments[MEAN], np.nan)
    means, variances = ((moments[ANCHOR] - anchor) + moments[MEAN])[columns], variances[columns]
    scales = np.clip(_local_variances(sample_rows(numbers)[:, columns]), _LEAST_SCALE * variances, variances)
    ridge = np.maximum(smoothing.ridge * scales / np.clip(scales, *_RIDGE_SCALES), _LEAST_RIDGE * scales)
    if smoothing.rounded:
        ridge += ROUNDING * (tallies.survey[FRACTION, columns] == 0)
    used = (reading.sparse_kinds == MULTINOMIAL) & (tallies.words[0] > 0)
    words = np.where(used, _shares(tallies.words * used, text_starts(reading.texts)), 1)
    levels = _shares(tallies.levels + 1, level_starts(reading.arranged_levels))
    marginal = Mixture(np.ones(1), anchor, columns, means[None], variances[None] + ridge, levels, words)
    return Maximiser(shape, marginal, scales, ridge, smoothing.variance_rows, reading.arranged_levels, reading.texts)


def _local_variances(sample: Array) -> Array:
    """From the median step between neighbouring values, which neither outliers nor the gulfs between clusters move.

    For Gaussian values it is about their variance. It is infinite if the sample has only one.
    """
    steps = np.diff(np.sort(sample, axis=0), axis=0, append=np.nan)
    steps = np.sort(np.where(steps > 0, steps, np.inf), axis=0)
    counts = (steps < np.inf).sum(axis=0)
    with np.errstate(over="ignore"):
        return (steps[np.maximum(counts - 1, 0) // 2, np.arange(len(counts))] * (counts + 1) / 2) ** 2
