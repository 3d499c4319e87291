"""Features as discrete variables."""

import heapq
from dataclasses import dataclass

import numpy as np
from scipy.special import xlogy

from granum.engines.blocks import GAP, Blocks
from granum.engines.moments.factors import text_starts
from granum.engines.moments.reading import exact_codes
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.runtime.threads import parallel_map

_CANDIDATES = 256  # quantiles, among which class labels choose the cuts


@dataclass(frozen=True, eq=False)
class States:
    """The variables are the numbers, the categories and then some words. Each has at least one state."""

    marks: tuple[Array, ...]  # for each number: its values; or its least value, the cuts between bins, and its greatest
    binned: Array  # (numbers,) bool
    n_levels: Array  # (categories,)
    words: Array  # the sparse columns that are variables: absent or present, and a gap in a text without any words
    texts: Array  # (sparse columns,) which text each belongs to

    @property
    def sizes(self) -> Array:
        n_values = [len(marks) - binned for marks, binned in zip(self.marks, self.binned.tolist(), strict=True)]
        return np.maximum(np.array([*n_values, *self.n_levels, *[2] * len(self.words)], np.int64), 1)

    @property
    def features(self) -> Array:
        """The feature behind each variable."""
        n_dense = len(self.marks) + len(self.n_levels)
        return np.concatenate([np.arange(n_dense), n_dense + self.words])

    def codes(self, blocks: Blocks) -> Array:
        """(rows, variables) int32, F-contiguous. A value beyond the bins is in the nearest."""
        n_numbers, n_categories, _ = blocks.widths
        codes = np.empty((blocks.n_rows, len(self.features)), np.int32, order="F")

        def write(j: int) -> None:
            values, marks = blocks.numbers[:, j].astype(np.float64), self.marks[j]
            if self.binned[j]:
                codes[:, j] = np.where(np.isnan(values), GAP, marks[1:-1].searchsorted(values, side="right"))
            else:
                exact_codes(blocks.numbers, np.array([j]), [marks], codes[:, j : j + 1])

        parallel_map(write, range(n_numbers))
        codes[:, n_numbers : n_numbers + n_categories] = blocks.codes
        if len(self.words):
            cells, has_text = blocks.sparse.tocoo(), np.zeros((blocks.n_rows, self.texts.max() + 1), bool)
            has_text[cells.coords[0], self.texts[cells.coords[1]]] = True
            present = blocks.sparse[:, self.words].toarray() > 0
            codes[:, n_numbers + n_categories :] = np.where(has_text[:, self.texts[self.words]], present, GAP)
        return codes

    def draw_values(self, codes: Array, generator: np.random.Generator) -> Blocks:
        """Rows with these states, but for words. Within its bin a number is uniform."""
        numbers = np.full((len(codes), len(self.marks)), np.nan)
        for j, marks in enumerate(self.marks):
            if self.binned[j]:
                low, high = marks[codes[:, j]], marks[codes[:, j] + 1]
                share = generator.random(len(codes))
                numbers[:, j] = low * (1 - share) + high * share
            elif len(marks):
                numbers[:, j] = marks[codes[:, j]]
        categories = codes[:, len(self.marks) : len(self.marks) + len(self.n_levels)]
        return Blocks(numbers, np.where(self.n_levels > 0, categories, GAP), self.n_levels)

    def check(self) -> None:
        if not (
            all(a.ndim == 1 and a.dtype == np.int64 and (a >= 0).all() for a in (self.n_levels, self.words, self.texts))
            and self.binned.dtype == bool
            and self.binned.shape == (len(self.marks),)
            and all(marks.ndim == 1 and marks.dtype == np.float64 for marks in self.marks)
            and all(len(marks) >= 2 for marks, binned in zip(self.marks, self.binned, strict=True) if binned)
            and (self.words < len(self.texts)).all()
            and (self.texts <= len(self.texts)).all()
        ):
            raise GranumError("The record of the variables' states is inconsistent.")


def find_states(
    blocks: Blocks, weights: Array | None, ranks: Array, texts: Array, n_bins: int, n_words: int, labels: Array | None
) -> States:
    """A number with at most `n_bins` values has those for states, and so does one that has `ranks` above zero.

    Others are cut at quantiles. With labels, cuts go where they tell the classes apart, and even few values are bins,
    so that a new one falls in with its nearest.
    """

    def marks_of(j: int) -> tuple[Array, bool]:
        if ranks[j]:
            return np.arange(ranks[j], dtype=np.float64), False
        column = blocks.numbers[:, j].astype(np.float64)
        known = ~np.isnan(column)
        column, own = column[known], None if weights is None else weights[known]
        values = np.unique(column)
        if len(values) <= n_bins and labels is None:
            return values, False
        if not len(values):
            return np.zeros(2), True
        firsts = np.arange(1, len(values))  # of the values that begin a bin
        if len(values) > (most := n_bins if labels is None else max(n_bins, _CANDIDATES)):
            ranked = np.sort(column) if own is None else column
            tops = np.quantile(ranked, np.arange(1, most) / most, method="inverted_cdf", weights=own)
            firsts = np.unique(np.minimum(values.searchsorted(tops) + 1, len(values) - 1))
        if labels is not None and len(values) > n_bins:
            n_classes, bins = int(labels.max()) + 1, values[firsts].searchsorted(column, side="right")
            counts = np.bincount(bins * n_classes + labels[known], own, (len(firsts) + 1) * n_classes)
            firsts = firsts[_informative_cuts(counts.reshape(-1, n_classes), n_bins) - 1]
        below, above = values[firsts - 1], values[firsts]
        middles = below / 2 + above / 2
        return np.concatenate([values[:1], np.where(middles > below, middles, above), values[-1:]]), True

    found = parallel_map(marks_of, range(blocks.widths[0]))
    binned = np.array([binned for _, binned in found], bool)
    words = _commonest_words(blocks, weights, texts, n_words)
    return States(tuple(marks for marks, _ in found), binned, blocks.n_levels, words, texts)


def _commonest_words(blocks: Blocks, weights: Array | None, texts: Array, n_words: int) -> Array:
    if blocks.sparse is None:
        return np.empty(0, np.int64)
    per_cell = None if weights is None else weights.repeat(np.diff(blocks.sparse.indptr))
    counts, starts = np.bincount(blocks.sparse.indices, per_cell, len(texts)), text_starts(texts)
    tops = [
        start + np.argsort(-own, kind="stable")[:n_words]
        for start, own in zip(starts, np.split(counts, starts[1:-1]), strict=False)
    ]
    return np.sort(np.concatenate(tops))


def _information(counts: Array) -> Array:
    """Along the last axis: the total times the entropy, in nats."""
    return xlogy(counts.sum(axis=-1), counts.sum(axis=-1)) - xlogy(counts, counts).sum(axis=-1)


def _informative_cuts(counts: Array, most_bins: int) -> Array:
    """The first rows of (bins, classes) counts to begin wider bins, by description length (Fayyad & Irani, 1993)."""
    waiting: list[tuple[float, int, int, int]] = []

    def consider(start: int, stop: int) -> None:
        if stop - start < 2:
            return
        own = counts[start:stop]
        left, right, whole = own.cumsum(axis=0)[:-1], own[::-1].cumsum(axis=0)[-2::-1], own.sum(axis=0)
        gains = _information(whole) - _information(left) - _information(right)
        best = int(gains.argmax())
        spreads = [
            np.count_nonzero(part) * _information(part) / part.sum() for part in (whole, left[best], right[best])
        ]
        n_classes = int(np.count_nonzero(whole))
        labelling = n_classes * np.log(3) + np.log1p(-2 * 3.0**-n_classes)
        if gains[best] > max(0, np.log(max(whole.sum() - 1, 1)) + labelling - spreads[0] + spreads[1] + spreads[2]):
            heapq.heappush(waiting, (-float(gains[best]), start + best + 1, start, stop))

    cuts: list[int] = []
    consider(0, len(counts))
    while waiting and len(cuts) < most_bins - 1:
        _, cut, start, stop = heapq.heappop(waiting)
        cuts.append(cut)
        consider(start, cut)
        consider(cut, stop)
    return np.sort(np.array(cuts, np.int64))
