"""The E-step: share each row among the components, and add up what each gets. Sums of partitions merge by adding."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from granum.engines.blocks import Blocks
from granum.engines.moments.cells import LANES, Cells, as_cells
from granum.engines.moments.factors import csr_parts, level_starts, normalise
from granum.engines.moments.mixtures.correlated import Padded
from granum.engines.moments.mixtures.model import Mixture
from granum.engines.moments.number_terms import Gaussians
from granum.runtime.kernel import Array, frozen, inline, kernel, unsigned
from granum.runtime.memory import aligned_zeros
from granum.runtime.partitions import partitions
from granum.runtime.threads import checkpoint, parallel_map, thread_count
from granum.runtime.vector import Vector, fma, load, select, splat, store

_NEGLIGIBLE = 1e-16  # a smaller share of a row is dropped, which spares most products once components part
_BLOCK = 64  # rows whose sums stay in registers
_WAVE_BYTES = 1 << 24  # of partitions' sums that wait to be merged
_NO_WEIGHTS = frozen(np.empty(0))

Moments = tuple[Vector, Vector, Vector]  # weights, and weighted offsets and their squares


class Sample(NamedTuple):
    """Arranged rows to learn from."""

    blocks: Blocks
    weights: Array | None = None
    labels: Array | None = None  # a row with a label of 0 or more is shared only among the components that it owns

    def take(self, rows: Array) -> "Sample":
        weights, labels = (None if column is None else column[rows] for column in (self.weights, self.labels))
        return Sample(self.blocks.take(rows), weights, labels)

    @property
    def weight(self) -> float:
        return float(self.blocks.n_rows if self.weights is None else self.weights.sum())


@dataclass(eq=False)
class Sums:
    """Components lie along the first axis. Numbers are summed about the means that they were shared by."""

    log_likelihood: float
    weights: Array
    known: Array  # (components, g): the weight of the values behind `first` and `second`
    first: Array  # (components, g)
    second: Array  # (components, g), or the upper triangles of (components, g, g)
    levels: Array
    words: Array

    def absorb(self, other: Self) -> None:
        for name, part in vars(other).items():
            self.__dict__[name] += part


def expect(mixture: Mixture, sample: Sample, owners: Array | None = None) -> Sums:
    """`owners` has each component's label. Without it, labels are the components themselves, and nothing is scored."""
    blocks, lanes = sample.blocks, len(mixture.factors.base)
    mixture.prepare()

    def summarise(span: tuple[int, int]) -> Sums:
        rows, padded = slice(*span), mixture.padded(blocks, *span)
        weights = _NO_WEIGHTS if sample.weights is None else frozen(sample.weights[rows])
        if sample.labels is not None and owners is None:
            shares, logs = np.equal.outer(sample.labels[rows], np.arange(lanes)).astype(np.float64), np.zeros(1)
        else:
            shares = mixture.scores(blocks, *span, padded)
            if sample.labels is not None and owners is not None:
                labels = sample.labels[rows, None]
                np.copyto(shares[:, : len(owners)], -np.inf, where=(labels != owners) & (labels >= 0))
            logs = normalise(shares, mixture.factors.base)
        return _add_up(
            mixture, blocks, span[0], shares, weights, padded, (logs * weights if len(weights) else logs).sum()
        )

    entries = mixture.n_components * mixture.covariances[0].size + lanes * (
        mixture.levels[0].size + mixture.words[0].size
    )
    size = mixture.partition_rows(blocks)
    spans = partitions(blocks.n_rows, max(size, min(16 * size, (mixture.levels[0].size + mixture.words[0].size) // 4)))
    wave = thread_count() * max(1, _WAVE_BYTES // (8 * (entries + 1) * thread_count()))
    parts = (part for at in range(0, len(spans), wave) for part in parallel_map(summarise, spans[at : at + wave]))
    sums = next(parts)
    for part in parts:
        checkpoint()
        sums.absorb(part)
    return sums


def _add_up(
    mixture: Mixture, blocks: Blocks, start: int, shares: Array, weights: Array, padded: Padded | None, log: float
) -> Sums:
    n_components, gaussians = mixture.n_components, mixture.factors.gaussians
    sizes = np.cumsum([1, 3 * len(mixture.columns) * (padded is None), mixture.levels.shape[1], mixture.words.shape[1]])
    table = aligned_zeros((sizes[-1], shares.shape[1]), np.float64)
    totals, moments, levels, words = table[0], table[1 : sizes[1]], table[sizes[1] : sizes[2]], table[sizes[2] :]
    _weigh(shares, weights, totals)
    if gaussians is not None:
        _add_moments(as_cells(blocks.numbers), gaussians, start, shares, moments)
    if len(levels):
        _add_levels(frozen(blocks.codes.T), level_starts(blocks.n_levels), start, shares, levels)
    if len(words):
        _add_words(*csr_parts(blocks), start, shares, words)
    if padded is None:
        known, first, second = (moments[part::3, :n_components].T for part in range(3))
    else:
        first, second = mixture.correlated.products(padded, shares)
        known = totals[:n_components, None].repeat(first.shape[1], axis=1)
    own = slice(n_components)
    return Sums(float(log), totals[own], known, first, second, levels[:, own].T, words[:, own].T)


@inline
def _add(table: Array, at: int, values: Vector) -> None:
    store(table, at, load(table, at, LANES) + values)


@kernel
def _weigh(shares: Array, weights: Array, totals: Array) -> None:
    lanes = shares.shape[1]
    for i in range(len(shares)):
        weight = weights[i] if len(weights) else 1.0
        for k in range(0, lanes, LANES):
            own = load(shares, i * lanes + k, LANES)
            own = select(own > _NEGLIGIBLE, own * weight, 0.0)
            store(shares, i * lanes + k, own)
            _add(totals, k, own)


@inline
def _plus_value(sums: Moments, value: float, mean: Vector, shares: Vector) -> Moments:
    if value != value:
        return sums
    offsets = value - mean
    weighted = shares * offsets
    return sums[0] + shares, sums[1] + weighted, fma(weighted, offsets, sums[2])


@kernel
def _add_moments(cells: Cells, table: Gaussians, start: int, shares: Array, moments: Array) -> None:
    """Two columns at a time, so that no sum waits for its last term. An odd one out is paired with itself."""
    lanes, zeros, values = shares.shape[1], splat(0.0, LANES), cells.values[start * cells.row_step :]
    for top in range(0, len(shares), _BLOCK):
        for k in range(0, lanes, LANES):
            for a in range(0, len(table.columns), 2):
                b = min(a + 1, len(table.columns) - 1)
                tops = table.columns[a] * cells.column_step, table.columns[b] * cells.column_step
                means = load(table.terms, 3 * a * lanes + k, LANES), load(table.terms, 3 * b * lanes + k, LANES)
                anchors = table.anchor[a], table.anchor[b]
                left = right = zeros, zeros, zeros
                for i in range(top, min(top + _BLOCK, len(shares))):
                    own, row = load(shares, i * lanes + k, LANES), i * cells.row_step
                    left = _plus_value(left, values[unsigned(tops[0] + row)] - anchors[0], means[0], own)
                    right = _plus_value(right, values[unsigned(tops[1] + row)] - anchors[1], means[1], own)
                for part in range(3):
                    _add(moments, (3 * a + part) * lanes + k, left[part])
                    if b > a:
                        _add(moments, (3 * b + part) * lanes + k, right[part])


@kernel
def _add_levels(codes: Array, starts: Array, start: int, shares: Array, levels: Array) -> None:
    lanes = shares.shape[1]
    for i in range(len(shares)):
        for j in range(len(codes)):
            code = codes[j, unsigned(start + i)]
            for k in range(0, lanes if code >= 0 else 0, LANES):
                _add(levels, (starts[j] + code) * lanes + k, load(shares, i * lanes + k, LANES))


@kernel
def _add_words(counts: Array, words: Array, starts: Array, start: int, shares: Array, totals: Array) -> None:
    lanes = shares.shape[1]
    for i in range(len(shares)):
        for at in range(unsigned(starts[start + i]), unsigned(starts[start + i + 1])):
            for k in range(0, lanes if counts[at] > 0 else 0, LANES):
                _add(totals, words[at] * lanes + k, load(shares, i * lanes + k, LANES) * counts[at])
