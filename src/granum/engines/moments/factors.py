"""Columns that are independent within each group, as tables of log factors; and the scores that rows get from them.

A group is a class of naive Bayes or a component of a mixture. Groups lie along the last axis of every table, one in
each lane, so a row's score is a sum in a fixed order that does not depend on its batch or its layout.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from granum.engines.blocks import Blocks
from granum.engines.moments.cells import LANES, Cells, as_cells
from granum.engines.tiles.exponential import LOG2_E, power_of_two
from granum.runtime.kernel import Array, frozen, inline, kernel, unsigned
from granum.runtime.memory import aligned_zeros, round_up
from granum.runtime.vector import Vector, fma, greatest, load, maximum, select, splat, store, total

_WORK = 1 << 21  # terms in a partition
_NEGLIGIBLE = -499.0  # a power of two; a smaller share is zero


class Gaussians(NamedTuple):
    columns: Array  # (g,) of the numbers
    anchor: Array  # (g,)
    terms: Array  # (g, 3, lanes): the mean less the anchor, 1 / sqrt(2 variance), and the log density at the mean


class Pairs(NamedTuple):
    """Numbers that take two values. Any other is unseen."""

    columns: Array  # (p,)
    values: Array  # (p, 2)
    logs: Array  # (p, 2, lanes)


class Counted(NamedTuple):
    columns: Array  # (c,) of the numbers
    logs: Array  # (c, lanes) for each unit counted


def in_lanes(per_group: Array, fill: float = 0.0) -> Array:
    """A table whose first axis is the groups, with that axis moved last and padded."""
    n_groups = len(per_group)
    table = aligned_zeros((*per_group.shape[1:], round_up(n_groups, LANES)), np.float64)
    table[..., :n_groups] = per_group.transpose(*range(1, per_group.ndim), 0)
    if fill:
        table[..., n_groups:] = fill
    return table


def gaussian_factors(
    columns: Array, anchor: Array, means: Array, variances: Array, lift: Array | float = 0
) -> Gaussians:
    """`means` and `variances` are (groups, columns). `lift` is added to each log density."""
    terms = np.empty((len(means), len(columns), 3))
    terms[..., 0], terms[..., 1] = means, np.sqrt(0.5 / variances)
    terms[..., 2] = lift - 0.5 * np.log(2 * np.pi * variances)
    return Gaussians(columns, frozen(anchor), in_lanes(terms))


def level_starts(n_levels: Array) -> Array:
    """Where each category's levels begin in a table of all levels, and then where the last ones end."""
    starts = np.zeros(len(n_levels) + 1, np.int64)
    n_levels.cumsum(out=starts[1:])
    return starts


def text_starts(texts: Array) -> Array:
    """Where each run of features from one text begins, and then where the last ends."""
    return np.concatenate([[0], (texts[1:] != texts[:-1]).nonzero()[0] + 1, [len(texts)]])


def are_shares(values: Array) -> bool:
    return values.dtype == np.float64 and bool(((values >= 0) & (values <= 1)).all() and abs(values.sum() - 1) < 1e-5)


def sum_within(per_level: Array, starts: Array) -> Array:
    """Along the last axis, each level's entry replaced by the total of its category."""
    sizes = np.diff(starts)
    if not per_level.shape[-1]:
        return per_level
    return np.add.reduceat(per_level, starts[:-1][sizes > 0], axis=-1).repeat(sizes[sizes > 0], axis=-1)


@dataclass(frozen=True, eq=False)
class Factors:
    """A gap, and a count that is not above zero, add nothing to a score."""

    base: Array  # (lanes,) the score of a row of gaps; minus infinity after the last group
    gaussians: Gaussians | None = None
    pairs: Pairs | None = None
    counted: Counted | None = None
    levels: Array | None = None  # (levels of every category, lanes)
    words: Array | None = None  # (sparse columns, lanes) for each unit counted

    def partition_rows(self, blocks: Blocks) -> int:
        terms = 16 + sum(blocks.widths[:2]) + (0 if blocks.sparse is None else blocks.sparse.nnz // (blocks.n_rows + 1))
        return round_up(max(1, _WORK // (terms * len(self.base))), 64)

    def scores(self, blocks: Blocks, start: int, stop: int, unseen: Array | None = None) -> Array:
        """(rows, lanes) of log joint probabilities. `unseen` counts each number's values that fit no pair."""
        scores = aligned_zeros((stop - start, len(self.base)), np.float64)
        _begin(self.base, scores)
        if self.gaussians is not None:
            _add_gaussians(as_cells(blocks.numbers), self.gaussians, start, scores)
        if self.pairs is not None:
            missed = np.zeros(blocks.widths[0], np.int64) if unseen is None else unseen
            _add_pairs(as_cells(blocks.numbers), self.pairs, start, scores, missed)
        if self.counted is not None:
            _add_counted(as_cells(blocks.numbers), self.counted, start, scores)
        if self.levels is not None:
            _add_levels(frozen(blocks.codes.T), level_starts(blocks.n_levels), self.levels, start, scores)
        if self.words is not None:
            _add_words(*csr_parts(blocks), self.words, start, scores)
        return scores


def csr_parts(blocks: Blocks) -> tuple[Array, Array, Array]:
    return frozen(blocks.sparse.data), frozen(blocks.sparse.indices), frozen(blocks.sparse.indptr)


def normalise(scores: Array, fallback: Array) -> Array:
    """Turn scores into shares that sum to 1, in place, and return the logarithm of what each row's summed to.

    A row that scores zero in every group gets minus infinity, and the shares of the scores `fallback`.
    """
    peaks, sums = np.empty((2, len(scores)))
    _normalise(scores, frozen(fallback), peaks, sums)
    return peaks + np.log(sums)


@kernel
def _begin(base: Array, scores: Array) -> None:
    for i in range(len(scores)):
        for k in range(0, len(base), LANES):
            store(scores, i * len(base) + k, load(base, k, LANES))


@inline
def _plus_gaussian(score: Vector, value: float, mean: Vector, scale: Vector, peak: Vector) -> Vector:
    deviation = (mean - value) * scale
    return score + fma(deviation, 0.0 - deviation, peak) if value == value else score


@kernel
def _add_gaussians(cells: Cells, table: Gaussians, start: int, scores: Array) -> None:
    """Four rows at a time share each load of the table. The last row fills a short four."""
    lanes, last, values = scores.shape[1], len(scores) - 1, cells.values
    for i in range(0, len(scores), 4):
        rows = i, min(i + 1, last), min(i + 2, last), min(i + 3, last)
        for k in range(0, lanes, LANES):
            a, b = load(scores, rows[0] * lanes + k, LANES), load(scores, rows[1] * lanes + k, LANES)
            c, d = load(scores, rows[2] * lanes + k, LANES), load(scores, rows[3] * lanes + k, LANES)
            for j in range(len(table.columns)):
                at, first = 3 * j * lanes + k, start * cells.row_step + table.columns[j] * cells.column_step
                mean, scale = load(table.terms, at, LANES), load(table.terms, at + lanes, LANES)
                peak, anchor = load(table.terms, at + 2 * lanes, LANES), table.anchor[j]
                a = _plus_gaussian(a, values[unsigned(first + rows[0] * cells.row_step)] - anchor, mean, scale, peak)
                b = _plus_gaussian(b, values[unsigned(first + rows[1] * cells.row_step)] - anchor, mean, scale, peak)
                c = _plus_gaussian(c, values[unsigned(first + rows[2] * cells.row_step)] - anchor, mean, scale, peak)
                d = _plus_gaussian(d, values[unsigned(first + rows[3] * cells.row_step)] - anchor, mean, scale, peak)
            store(scores, rows[0] * lanes + k, a)
            store(scores, rows[1] * lanes + k, b)
            store(scores, rows[2] * lanes + k, c)
            store(scores, rows[3] * lanes + k, d)


@kernel
def _add_pairs(cells: Cells, table: Pairs, start: int, scores: Array, unseen: Array) -> None:
    lanes = scores.shape[1]
    for i in range(len(scores)):
        for k in range(0, lanes, LANES):
            score = load(scores, i * lanes + k, LANES)
            for j in range(len(table.columns)):
                value = cells.values[unsigned((start + i) * cells.row_step + table.columns[j] * cells.column_step)]
                side = np.int64(value == table.values[j, 1])
                if value == table.values[j, side]:
                    score += load(table.logs, (2 * j + side) * lanes + k, LANES)
                elif value == value and k == 0:
                    unseen[table.columns[j]] += 1
            store(scores, i * lanes + k, score)


@kernel
def _add_counted(cells: Cells, table: Counted, start: int, scores: Array) -> None:
    lanes = scores.shape[1]
    for i in range(len(scores)):
        for k in range(0, lanes, LANES):
            score = load(scores, i * lanes + k, LANES)
            for j in range(len(table.columns)):
                value = cells.values[unsigned((start + i) * cells.row_step + table.columns[j] * cells.column_step)]
                counts = splat(np.float64(value), LANES)
                score += select(counts > 0, counts * load(table.logs, j * lanes + k, LANES), 0.0)
            store(scores, i * lanes + k, score)


@kernel
def _add_levels(codes: Array, starts: Array, logs: Array, start: int, scores: Array) -> None:
    """`codes` has a row for each category."""
    lanes = scores.shape[1]
    for i in range(len(scores)):
        for k in range(0, lanes, LANES):
            score = load(scores, i * lanes + k, LANES)
            for j in range(len(codes)):
                code = codes[j, unsigned(start + i)]
                if code >= 0:
                    score += load(logs, (starts[j] + code) * lanes + k, LANES)
            store(scores, i * lanes + k, score)


@kernel
def _add_words(counts: Array, words: Array, starts: Array, logs: Array, start: int, scores: Array) -> None:
    lanes = scores.shape[1]
    for i in range(len(scores)):
        for k in range(0, lanes, LANES):
            score = load(scores, i * lanes + k, LANES)
            for at in range(unsigned(starts[start + i]), unsigned(starts[start + i + 1])):
                if counts[at] > 0:
                    score += load(logs, words[at] * lanes + k, LANES) * counts[at]
            store(scores, i * lanes + k, score)


@inline
def _peak(scores: Array) -> float:
    """The greatest that is not NaN."""
    peaks = splat(-np.inf, LANES)
    for k in range(0, len(scores), LANES):
        peaks = maximum(load(scores, k, LANES), peaks)
    return greatest(peaks)


@kernel
def _normalise(scores: Array, fallback: Array, peaks: Array, sums: Array) -> None:
    lanes = scores.shape[1]
    for i in range(len(scores)):
        peaks[i] = _peak(scores[i])
    for i in range(len(scores)):
        peak, powers = peaks[i], splat(0.0, LANES)
        if not abs(peak) < np.inf:
            for k in range(lanes):
                scores[i, k] = fallback[k]
            peak, peaks[i] = _peak(fallback), -np.inf
        for at in range(i * lanes, (i + 1) * lanes, LANES):
            exponents = (load(scores, at, LANES) - peak) * LOG2_E
            power = select(exponents > _NEGLIGIBLE, power_of_two(exponents), 0.0)
            store(scores, at, power)
            powers += power
        sums[i] = total(powers)
    for i in range(len(scores)):
        for at in range(i * lanes, (i + 1) * lanes, LANES):
            store(scores, at, load(scores, at, LANES) * (1 / sums[i]))
