"""Columns that are independent within each group, as tables of log factors; and the scores that rows get from them.

A group is a class of naive Bayes or a component of a mixture. Groups lie along the last axis of every table, one in
each lane, so a row's score is a sum in a fixed order that does not depend on its batch or its layout.
"""

from dataclasses import dataclass

import numpy as np

from granum.engines.blocks import Blocks
from granum.engines.moments.cells import LANES, aligned_empty, as_cells
from granum.engines.moments.number_terms import (
    PANEL,
    Counted,
    Gaussians,
    Pairs,
    Work,
    add_counted,
    add_gaussians,
    add_pairs,
)
from granum.engines.tiles.exponential import LOG2_E, power_of_two
from granum.runtime.kernel import Array, frozen, inline, kernel, signed, unsigned
from granum.runtime.memory import aligned_zeros, round_up
from granum.runtime.vector import (
    Vector,
    bits,
    count_bits,
    fma,
    greatest,
    load,
    lowest_bit,
    maximum,
    select,
    splat,
    store,
    total,
)

_WORK = 1 << 21  # terms in a partition
_NEGLIGIBLE = -499.0  # a power of two; a smaller share is zero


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
    """Along the last axis, each level's entry replaced by the total of its category; or one total for all."""
    if len(starts) <= 2 or not per_level.shape[-1]:
        return per_level.sum(axis=-1, keepdims=True)
    sizes = np.diff(starts)
    return np.add.reduceat(per_level, starts[:-1][sizes > 0], axis=-1).repeat(sizes[sizes > 0], axis=-1)


@dataclass(frozen=True, eq=False)
class Factors:
    """A gap, and a count that is not above zero, add nothing to a score."""

    n_groups: int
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
        whole = aligned_empty((round_up(stop - start, PANEL), len(self.base)))
        scores = whole[: stop - start]
        _begin(self.base, whole)
        if blocks.widths[0]:
            cells, scratch = as_cells(blocks.numbers), aligned_empty((LANES + len(self.base), PANEL))
            work = Work(start, stop, self.n_groups, scratch[:LANES], scratch[LANES:], whole)
            if self.gaussians is not None:
                add_gaussians(cells, self.gaussians, work)
            if self.pairs is not None:
                add_pairs(cells, self.pairs, work, np.zeros(blocks.widths[0], np.int64) if unseen is None else unseen)
            if self.counted is not None:
                add_counted(cells, self.counted, work)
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
def pick_winners(scores: Array, winners: Array) -> bool:
    """Write each row's best group. Return whether all lead so clearly that `normalise` would rank them first too."""
    lanes, clear = scores.shape[1], True
    for i in range(len(scores)):
        peak, n_close = _peak(scores[i]), 0
        for k in range(0, lanes, LANES):
            close = bits(load(scores, i * lanes + k, LANES) >= peak - 1e-12)
            n_close += count_bits(close)
            if close:
                winners[i] = k + lowest_bit(close)
        clear &= (n_close == 1) & (abs(peak) < np.inf)
    return clear


@kernel
def unpad(padded: Array, out: Array) -> None:
    """`out[:] = padded[:, : out.shape[1]]`, which NumPy does slowly for short rows."""
    for i in range(len(out)):
        if (len(out) - i) * out.shape[1] >= padded.shape[1]:  # what runs on into later rows is overwritten
            for k in range(0, out.shape[1], LANES):
                store(out, i * out.shape[1] + k, load(padded, i * padded.shape[1] + k, LANES))
        else:
            for k in range(out.shape[1]):
                out[i, k] = padded[i, k]


@kernel
def _begin(base: Array, scores: Array) -> None:
    for i in range(len(scores)):
        for k in range(0, len(base), LANES):
            store(scores, i * len(base) + k, load(base, k, LANES))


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


@inline
def _plus_word(score: Vector, counts: Array, words: Array, logs: Array, at: int, k: int) -> Vector:
    count = counts[unsigned(at)]
    return fma(load(logs, words[unsigned(at)] * logs.shape[1] + k, LANES), count, score) if count > 0 else score


@kernel
def _add_words(counts: Array, words: Array, starts: Array, logs: Array, start: int, scores: Array) -> None:
    lanes = scores.shape[1]
    for i in range(len(scores)):
        for k in range(0, lanes, LANES):
            score = load(scores, i * lanes + k, LANES)
            at, end, other = signed(starts[start + i]), signed(starts[start + i + 1]), splat(0.0, LANES)
            while at + 1 < end:  # two sums, so that neither waits for the other
                score = _plus_word(score, counts, words, logs, at, k)
                other = _plus_word(other, counts, words, logs, at + 1, k)
                at += 2
            if at < end:
                score = _plus_word(score, counts, words, logs, at, k)
            store(scores, i * lanes + k, score + other)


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
