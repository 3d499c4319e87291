"""The features that rules may test, cut into at most 255 bins each."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from granum.engines.blocks import Blocks
from granum.engines.rules.model import LARGEST, feature_rows
from granum.runtime.kernel import Array
from granum.runtime.threads import parallel_map

MOST_BINS = 255  # of known values; bin 0 holds the gaps
MOST_SPARSE = 1000  # columns: those with entries in the most rows


@dataclass(frozen=True, eq=False)
class Binned:
    """Only features that vary are here."""

    features: Array  # (features,) their numbers in the table
    read: Callable[[int], Array]  # a feature's values in every row, by its number in the table
    columns: Array  # (features, rows) uint8
    rows: Array  # the same, transposed
    starts: Array  # (features + 1,) int64: where each feature's bins start in a histogram
    is_category: Array  # (features,)
    level_bins: list[Array]  # the bin of each of a category's levels
    scales: Array  # (features,) a number's spread

    @classmethod
    def of(cls, blocks: Blocks, weights: Array) -> Self:
        n_numbers, n_codes, _ = blocks.widths
        features = np.concatenate([np.arange(n_numbers + n_codes), n_numbers + n_codes + _commonest(blocks, weights)])
        is_category = (features >= n_numbers) & (features < n_numbers + n_codes)
        columns, is_even = np.zeros((len(features), blocks.n_rows), np.uint8), weights.min() == weights.max()
        words: Any = None if blocks.sparse is None else blocks.sparse.tocsc()

        def read(feature: int) -> Array:
            if feature < n_numbers + n_codes:
                return feature_rows(blocks, np.array([feature]))[0]
            values = np.zeros(blocks.n_rows)
            own = slice(*words.indptr[feature - n_numbers - n_codes :][:2])
            values[words.indices[own]] = words.data[own]
            return np.clip(values, -LARGEST, LARGEST, out=values)

        def cut(j: int) -> tuple[Array, float]:
            values = read(features[j])
            known = ~np.isnan(values)
            if is_category[j]:
                codes = values[known].astype(np.intp)
                level_bins = _level_bins(np.bincount(codes, weights[known], blocks.n_levels[j - n_numbers]))
                columns[j, known] = level_bins[codes]
                return level_bins, 1.0
            columns[j, known], scale = _number_bins(values[known], None if is_even else weights[known])
            return np.empty(0, np.intp), scale

        cuts = parallel_map(cut, range(len(features)))
        sizes = columns.max(axis=1).astype(np.int64) + 1
        if len(kept := np.flatnonzero(sizes > 2)) < len(features):
            columns = columns[kept]
        starts = np.cumsum([0, *sizes[kept]], dtype=np.int64)
        level_bins, scales = [cuts[j][0] for j in kept], np.array([cuts[j][1] for j in kept])
        return cls(features[kept], read, columns, columns.T.copy(), starts, is_category[kept], level_bins, scales)


def _commonest(blocks: Blocks, weights: Array) -> Array:
    if blocks.sparse is None:
        return np.empty(0, np.int64)
    totals = weights @ (blocks.sparse != 0)
    return np.sort(np.argsort(-totals, kind="stable")[: min(MOST_SPARSE, np.count_nonzero(totals))])


def _level_bins(totals: Array) -> Array:
    """The rarest levels share the last bin. One that no row has is like a gap."""
    ranks = np.argsort(np.argsort(-totals, kind="stable"))
    return np.where(totals > 0, np.minimum(ranks + 1, MOST_BINS), 0)


def _number_bins(values: Array, weights: Array | None) -> tuple[Array, float]:
    """Bins of about equal weight, and half the distance between the 10th and 90th percentiles."""
    distinct, places = np.unique(values, return_inverse=True)
    if len(distinct) < 2:
        return places + 1, 1.0
    totals = np.bincount(places, weights)
    running = np.cumsum(totals)
    low, high = distinct[np.searchsorted(running, np.array([1, 9]) * running[-1] / 10)]
    scale = max(float((high - low) or (distinct[-1] - distinct[0])) / 2, np.finfo(np.float64).tiny)
    if len(distinct) <= MOST_BINS:
        return places + 1, scale
    quantiles = np.minimum((running - totals / 2) * MOST_BINS // running[-1], MOST_BINS - 1)
    return np.cumsum(np.diff(quantiles, prepend=-1) > 0)[places], scale
