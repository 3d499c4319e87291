"""From tallies to probabilities."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from granum.engines.blocks import Blocks
from granum.engines.moments.factors import (
    Factors,
    are_shares,
    gaussian_factors,
    in_lanes,
    level_starts,
    sum_within,
    text_starts,
)
from granum.engines.moments.naive.tallies import ANCHOR, FRACTION, KNOWN, MEAN, SCATTER, SECOND, THIRD, Tallies
from granum.engines.moments.number_terms import Counted, Gaussians, Pairs
from granum.engines.moments.reading import BERNOULLI, BY_VALUES, GAUSSIAN, MULTINOMIAL, Reading
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array

ROUNDING = 1 / 12  # the variance that rounding to whole numbers hides
_TINY = 1e-300


@dataclass(frozen=True, eq=False)
class NaiveModel:
    reading: Reading
    tallies: Tallies
    alpha: float
    var_smoothing: float
    chapter: bool  # whether a factor is P(class | value), and not P(value | class)
    priors: Array | None

    @cached_property
    def class_prior(self) -> Array:
        return self.tallies.weights / self.tallies.weights.sum() if self.priors is None else self.priors

    @cached_property
    def _smoothing(self) -> float:
        """`alpha` counts rows. Weights that average below 1 are shares, and it shrinks with them."""
        return self.alpha * min(1.0, self.tallies.weights.sum() / self.tallies.n_rows)

    @cached_property
    def paired(self) -> Array:
        """Which arranged numbers are categorical, with two values."""
        kinds, survey = self.reading.number_kinds, self.tallies.survey
        return (kinds == BERNOULLI) | ((kinds == BY_VALUES) & (survey[THIRD] == 0) & ~np.isnan(survey[SECOND]))

    @cached_property
    def normals(self) -> tuple[Array, Array, Array]:
        """For every arranged number: an anchor, and each class's mean less that and variance, zero for a constant."""
        moments, pooled, weights = self.tallies.moments, self.tallies.pooled(), self.tallies.weights
        known, scatter, row = moments[:, KNOWN], moments[:, SCATTER], min(1.0, weights.sum() / self.tallies.n_rows)
        with np.errstate(all="ignore"):
            overall = pooled[SCATTER] / pooled[KNOWN]
            # A class that has shown one value has no variance of its own. It borrows less, the more rows agree.
            borrowed = scatter.sum(axis=0) / pooled[KNOWN] * row
            variances = np.where(scatter > 0, scatter, borrowed * np.minimum(known / row, 1)) / known
            floor = np.maximum(self.var_smoothing * overall, np.where(self.tallies.survey[FRACTION], _TINY, ROUNDING))
            variances = np.maximum(np.where(known > 0, variances, overall), floor)
            means = np.where(known > 0, (moments[:, ANCHOR] - pooled[ANCHOR]) + moments[:, MEAN], pooled[MEAN])
        return pooled[ANCHOR], means, np.where(overall > 0, variances, 0)

    @cached_property
    def log_prior(self) -> Array:
        """(lanes,) A class without rows can have a stated prior, but is never predicted."""
        with np.errstate(divide="ignore"):
            prior = self.class_prior * (self.tallies.weights > 0)
            return in_lanes(np.log(prior if prior.any() else self.tallies.weights > 0, dtype=np.float64), -np.inf)

    @cached_property
    def absent_words(self) -> Array | None:
        """(sparse features, lanes): what a Bernoulli feature adds when it is zero. `factors.base` has their sum."""
        return self._sparse_flags[0]

    @cached_property
    def factors(self) -> Factors:
        reading, tallies = self.reading, self.tallies
        base = np.where(self.log_prior > -np.inf, 0, -np.inf) if self.chapter else self.log_prior
        with np.errstate(all="ignore"):
            counted, words = self._multinomials()
            absent, present = self._sparse_flags
            if absent is not None:
                base, words = base + absent.sum(axis=0), present - absent + (0 if words is None else words)
            levels = None
            if tallies.levels.size:
                levels = in_lanes(self._category_logs(tallies.levels, level_starts(reading.arranged_levels)))
            return Factors(len(tallies.weights), base, self._gaussians(), self._pairs(), counted, levels, words)

    def _logs(self, counts: Array, totals: Array, n_values: Array | int) -> Array:
        """The log factors of values, from (classes, values) of counts and the totals of each value's alternatives."""
        if self.chapter:
            totals, n_values = counts.sum(axis=0), int(np.count_nonzero(self.tallies.weights))
        shares = (counts + self._smoothing) / (totals + self._smoothing * n_values)
        return np.log(shares if self._smoothing else np.where(np.isnan(shares), 1 / np.maximum(n_values, 1), shares))

    def _category_logs(self, counts: Array, starts: Array) -> Array:
        seen = counts.sum(axis=0) > 0  # a table that was encoded for several models may list more
        n_values = sum_within(seen.astype(np.int64), starts)
        return np.where(seen & (n_values > 1), self._logs(counts, sum_within(counts, starts), n_values), 0)

    def _flag_logs(self, known: Array, high: Array) -> Array:
        """(classes, features, 2), from the weight of the known values and that of the higher ones."""
        counts = np.stack([np.maximum(known - high, 0), high], axis=-1)
        return self._logs(counts, known[..., None], 2)

    def _gaussians(self) -> Gaussians | None:
        if not (chosen := (self.reading.number_kinds <= GAUSSIAN) & ~self.paired).any():
            return None
        anchor, means, variances = self.normals
        columns = (chosen & (variances[0] > 0)).nonzero()[0]
        # Bayes's rule turns a density into P(class | value), but for a divisor that all classes share.
        lift = np.log(np.where(self.class_prior > 0, self.class_prior, 1))[:, None] if self.chapter else 0
        return gaussian_factors(columns, anchor[columns], means[:, columns], variances[:, columns], lift)

    def _pairs(self) -> Pairs | None:
        if not len(columns := self.paired.nonzero()[0]):
            return None
        values = np.ascontiguousarray(np.sort(self.tallies.survey[:THIRD, columns].T, axis=1))
        values[self.reading.number_kinds[columns] == BERNOULLI] = 0, 1
        known, anchor, mean, _ = self.tallies.moments[:, :, columns].transpose(1, 0, 2)
        high = known * np.clip(((anchor - values[:, 0]) + mean) / (values[:, 1] - values[:, 0]), 0, 1)
        high = np.where(np.abs(high - np.rint(high)) < 1e-12 * high, np.rint(high), high)  # whole, but for rounding
        return Pairs(columns, values, in_lanes(self._flag_logs(known, high)))

    @cached_property
    def _sparse_flags(self) -> tuple[Array | None, Array | None]:
        """What each Bernoulli sparse feature adds when it is zero, and when it is not."""
        if not (chosen := self.reading.sparse_kinds == BERNOULLI).any():
            return None, None
        with np.errstate(all="ignore"):
            logs = self._flag_logs(self.tallies.weights[:, None], self.tallies.words)
        logs = np.maximum(logs, np.log(_TINY)) * (chosen & self._in_vocabulary)[:, None]  # finite, to be subtracted
        return in_lanes(logs[..., 0]), in_lanes(logs[..., 1])

    @cached_property
    def _in_vocabulary(self) -> Array:
        return (self.reading.texts == 0) | self.tallies.words.any(axis=0)

    def _multinomials(self) -> tuple[Counted | None, Array | None]:
        """Each text is one distribution over its words. All other counts share one."""
        reading, tallies = self.reading, self.tallies
        columns, sparse = (reading.number_kinds == MULTINOMIAL).nonzero()[0], reading.sparse_kinds == MULTINOMIAL
        if not (len(columns) or sparse.any()):
            return None, None
        used, counts, texts = sparse & self._in_vocabulary, tallies.words, reading.texts
        if len(columns):
            known, anchor, mean, _ = tallies.moments[:, :, columns].transpose(1, 0, 2)
            counts = np.hstack([np.maximum(known * (anchor + mean), 0), counts])
            used, texts = np.pad(used, (len(columns), 0), constant_values=True), np.pad(texts, (len(columns), 0))
        counts, starts = counts if used.all() else counts * used, text_starts(texts)
        table = in_lanes(self._logs(counts, sum_within(counts, starts), sum_within(used.astype(np.int64), starts)))
        table[~used] = 0
        counted = Counted(columns, table[: len(columns)]) if len(columns) else None
        return counted, table[len(columns) :] if sparse.any() else None

    def __getstate__(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}  # without the cached properties

    def check(self) -> None:
        reading, tallies, priors = self.reading, self.tallies, self.priors
        widths = (len(reading.number_features), reading.arranged_levels.sum(), len(reading.texts))
        if not (
            widths == (tallies.survey.shape[1], tallies.levels.shape[1], tallies.words.shape[1])
            and 0 <= self.alpha < np.inf
            and 0 <= self.var_smoothing < np.inf
            and (priors is None or (priors.shape == tallies.weights.shape and are_shares(priors)))
        ):
            raise GranumError("The record of the naive Bayes model is inconsistent.")

    def column_logs(self, blocks: Blocks, owners: Array, n_owners: int) -> Array:
        """(rows, owners, classes): the sum of the log factors of each owner's features, for arranged rows."""
        factors, reading, n_classes = self.factors, self.reading, len(self.tallies.weights)
        logs, numbers = np.zeros((blocks.n_rows, n_owners, n_classes)), blocks.numbers
        number_owners, word_owners = owners[reading.number_features], owners[len(owners) - len(reading.texts) :]
        for j, anchor, terms in zip(*factors.gaussians or ((),), strict=True):
            mean, scale, peak = terms[:, :n_classes]
            values = numbers[:, j, None].astype(np.float64) - anchor
            logs[:, number_owners[j]] += np.where(np.isnan(values), 0, peak - ((values - mean) * scale) ** 2)
        for j, pair, table in zip(*factors.pairs or ((),), strict=True):
            for value, entry in zip(pair, table[:, :n_classes], strict=True):
                logs[numbers[:, j] == value, number_owners[j]] += entry
        for j, entry in zip(*factors.counted or ((),), strict=True):
            rows = numbers[:, j] > 0
            logs[rows, number_owners[j]] += numbers[rows, j, None] * entry[:n_classes]
        if factors.levels is not None:
            tables = np.split(factors.levels[:, :n_classes], level_starts(blocks.n_levels)[1:-1])
            for codes, owner, table in zip(blocks.codes.T, owners[reading.level_features], tables, strict=True):
                logs[codes >= 0, owner] += table[codes[codes >= 0]]
        if factors.words is not None:
            cells = blocks.sparse.tocoo()
            rows, words, counts = (part[cells.data > 0] for part in (*cells.coords, cells.data))
            np.add.at(logs, (rows, word_owners[words]), counts[:, None] * factors.words[words, :n_classes])
        if self.absent_words is not None:
            absent = np.zeros((n_owners, n_classes))
            np.add.at(absent, word_owners, self.absent_words[:, :n_classes])
            logs += absent
        return logs
