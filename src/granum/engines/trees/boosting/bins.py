"""A binned table, laid out for histograms. Only features that can be split are in it: numbers, categories, then sparse.

Features are grouped in panels. One task fills and scans a panel's histograms, which stay in its core's cache.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from granum.engines.blocks import Blocks
from granum.engines.trees.boosting.edges import Binned, bin_categories, bin_numbers, bin_sparse
from granum.runtime.kernel import Array, kernel
from granum.runtime.memory import aligned_zeros
from granum.runtime.partitions import map_partitions

_WIDEST_PANEL = 16
_MOST_PANEL_BINS = 1 << 15  # a place in its histograms, which is twice the bin, fits 16 bits


class Features(NamedTuple):
    originals: Array  # (features,) int64: each one's number in the table
    starts: Array  # (features + 1,) int64: where its bins start in a histogram
    meanings: Array  # (bins,) float64: the threshold after a bin, or the code of its level
    n_levels: Array  # (features,) int64: 0 for a number
    zero_bins: Array  # (features,) int64: the bin of an absent entry; 0 if the feature is dense
    panels: Array  # (panels + 1,) int64: where each panel's features start; dense panels come first


class ByRow(NamedTuple):
    """Each row's places in its panel's histograms."""

    dense: Array  # (rows * dense features,) uint16: panel after panel, row-major within each
    sparse_starts: Array  # (sparse panels, rows + 1) int64
    sparse: Array  # (entries,) uint32


class ByColumn(NamedTuple):
    """Each feature's bins."""

    dense: Array  # (the table's dense features, rows) uint16
    sparse_starts: Array  # (sparse features + 1,) int64
    sparse_rows: Array  # (entries,) uint32
    sparse: Array  # (entries,) uint16


def bin_table(
    blocks: Blocks, weights: Array | None, max_bins: int, min_leaf: float, n_threads: int
) -> tuple[Features, ByRow, ByColumn]:
    """The panels follow `n_threads`; no result does."""
    n_rows, (n_numbers, n_categories, n_sparse) = blocks.n_rows, blocks.widths
    columns = np.empty((n_numbers + n_categories, n_rows), np.uint16)
    numbers = bin_numbers(blocks.numbers, weights, max_bins, columns[:n_numbers])
    categories = bin_categories(blocks.codes, blocks.n_levels, weights, columns[n_numbers:])
    none = np.empty(0, np.int64)
    words, entries, zero_bins = Binned(none, none, np.empty(0)), None, none
    if n_sparse:
        words, entries, zero_bins = bin_sparse(blocks.sparse, weights, max_bins, min_leaf)
    originals = np.concatenate([numbers.features, n_numbers + categories.features, len(columns) + words.features])
    starts = np.cumsum(np.concatenate([[0], numbers.n_bins, categories.n_bins, words.n_bins]))
    n_dense = len(originals) - len(words.features)
    dense_panels = _dense_panels(starts[: n_dense + 1], n_threads)
    even_shares = np.searchsorted(starts, np.linspace(starts[n_dense], starts[-1], n_threads + 1))
    sparse_panels = np.unique(even_shares)
    features = Features(
        originals,
        starts,
        np.concatenate([numbers.meanings, categories.meanings, words.meanings]),
        np.concatenate([0 * numbers.features, blocks.n_levels[categories.features], 0 * words.features]),
        np.concatenate([np.zeros(n_dense, np.int64), zero_bins]),
        np.concatenate([dense_panels, sparse_panels[1:]]),
    )
    cells = aligned_zeros(n_rows * n_dense, np.uint16)
    map_partitions(
        lambda start, stop: _fill_panels(columns, originals, starts, dense_panels, start, stop, cells),
        n_rows,
        max(1024, 1_000_000 // max(n_dense, 1)),
    )
    row_starts, places = np.zeros((len(sparse_panels) - 1, n_rows + 1), np.int64), [np.empty(0, np.uint32)]
    if entries is None:
        by_column = ByColumn(columns, np.zeros(1, np.int64), places[0], np.empty(0, np.uint16))
        return features, ByRow(cells, row_starts, places[0]), by_column
    for panel, (first, stop) in enumerate(pairwise(sparse_panels)):
        rows = entries[:, first - n_dense : stop - n_dense].tocsr()
        row_starts[panel] = rows.indptr + np.int64(sum(map(len, places)))
        places.append((2 * (starts[first:][rows.indices] - starts[first] + rows.data)).astype(np.uint32))
    by_column = ByColumn(columns, entries.indptr.astype(np.int64), entries.indices.astype(np.uint32), entries.data)
    return features, ByRow(cells, row_starts, np.concatenate(places)), by_column


def _dense_panels(starts: Array, n_threads: int) -> Array:
    """Panels of about equal width, as many as a multiple of the threads."""
    n_features = len(starts) - 1
    wanted = -(-n_features // (_WIDEST_PANEL * n_threads)) * n_threads
    bounds = [0]
    for stop in np.unique(np.linspace(0, n_features, wanted + 1).round().astype(np.int64)):
        while bounds[-1] < stop:
            fitting = np.searchsorted(starts, starts[bounds[-1]] + _MOST_PANEL_BINS, side="right") - 1
            bounds.append(min(stop, fitting))
    return np.array(bounds, np.int64)


@kernel
def _fill_panels(
    columns: Array, originals: Array, starts: Array, panels: Array, start: int, stop: int, cells: Array
) -> None:
    for panel in range(len(panels) - 1):
        first, width = panels[panel], panels[panel + 1] - panels[panel]
        for block in range(start, stop, 512):
            for k in range(width):
                bins = columns[originals[first + k], block : min(block + 512, stop)]
                target, offset = (
                    cells[first * columns.shape[1] + block * width + k :],
                    starts[first + k] - starts[first],
                )
                for i in range(len(bins)):
                    target[np.uint64(i * width)] = 2 * (offset + bins[i])
