"""Choosing each feature's bins. Bin 0 holds the gaps."""

from typing import Any, NamedTuple

import numpy as np

from granum.engines.trees.nodes import threshold_between
from granum.engines.trees.ranks import map_column_groups, rank_columns
from granum.runtime.kernel import Array, inline, kernel
from granum.runtime.vector import bits, count_bits, load

MOST_BINS = 255  # for a number's known values
MOST_LEVELS = 16_000  # with a bin of their own; rarer ones go with the gaps
_EDGES = 256
_ENTRIES_PER_BIN = 8  # in a sparse column, whose bins would otherwise cost more to scan than its entries to add


class Binned(NamedTuple):
    """The features of one block that can be split."""

    features: Array  # their places in the block
    n_bins: Array
    meanings: Array  # for all their bins in turn: the threshold after the bin, or the code of its level


@inline
def _choose_edges(values: Array, weights: Array, max_bins: int, edges: Array) -> int:
    """Fill `edges` for ascending values, and return the number of bins. `weights` is empty if all are 1.

    Each distinct value gets a bin if that fits. If not, those that would fill a bin alone get one, and the rest share
    the other bins evenly.
    """
    total, n_distinct = np.float64(len(values)), 0
    for i in range(len(values)):
        n_distinct += i == 0 or values[i] != values[i - 1]
        total += weights[i] - 1 if len(weights) else 0.0
    heavy = total / max_bins if n_distinct > max_bins else 0.0
    light_weight, light_bins, n_edges, filled = total, max_bins, 0, 0.0
    for counting in (True, False):
        run = 0.0
        for i in range(len(values)):
            run += weights[i] if len(weights) else 1.0
            if i + 1 < len(values) and values[i + 1] == values[i]:
                continue
            if counting:
                if run >= heavy:
                    light_weight, light_bins = light_weight - run, light_bins - 1
            else:
                if run >= heavy and filled > 0 and n_edges < max_bins - 1:
                    before = i - 1
                    while values[before] == values[i]:
                        before -= 1
                    edges[n_edges] = threshold_between(np.float64(values[before]), np.float64(values[i]))
                    n_edges, light_weight, light_bins, filled = n_edges + 1, light_weight - filled, light_bins - 1, 0.0
                filled += run if run < heavy else 0.0
                is_full = run >= heavy or filled * light_bins >= light_weight
                if is_full and i + 1 < len(values) and n_edges < max_bins - 1:
                    edges[n_edges] = threshold_between(np.float64(values[i]), np.float64(values[i + 1]))
                    n_edges, light_weight, light_bins, filled = (
                        n_edges + 1,
                        light_weight - filled,
                        light_bins - (filled > 0),
                        0.0,
                    )
            run = 0.0
    for k in range(n_edges, _EDGES):
        edges[k] = np.inf
    return n_edges + 2


@inline
def _find_bins(values: Array, edges: Array, every_16th: Array, bins: Array) -> None:
    for k in range(16):
        every_16th[k] = edges[16 * k + 15]
    coarse = load(every_16th, 0, 16)
    for i in range(len(values)):
        first = 16 * count_bits(bits(coarse < values[i]))
        bins[i] = first + count_bits(bits(load(edges, first, 16) < values[i])) + (values[i] == values[i])


@kernel
def _bin_columns(
    columns: Array,
    ordered: Array,
    weights: Array,
    max_bins: int,
    meanings: Array,
    n_bins: Array,
    bins: Array,
    spare: Array,
) -> None:
    """`ordered` holds each column sorted, gaps last, and `weights` its rows' weights in that order."""
    for j in range(len(columns)):
        n_known = columns.shape[1]
        while n_known and ordered[j, n_known - 1] != ordered[j, n_known - 1]:
            n_known -= 1
        count = _choose_edges(ordered[j, :n_known], weights[j, :n_known], max_bins, meanings[j, 1:])
        n_bins[j] = count if count > 2 or 0 < n_known < columns.shape[1] else 0
        _find_bins(columns[j], meanings[j, 1:], spare, bins[j])


def _used(n_bins: Array, meanings: Array) -> Binned:
    features = np.flatnonzero(n_bins)
    return Binned(features, n_bins[features], meanings[np.arange(meanings.shape[1]) < n_bins[:, None]])


def bin_numbers(numbers: Array, weights: Array | None, max_bins: int, bins: Array) -> Binned:
    """Fill `bins`, a row for each column. The edges are exact weighted quantiles, so row order does not matter."""
    meanings, n_bins = np.zeros((len(bins), _EDGES + 1)), np.zeros(len(bins), np.int64)

    def bin_group(first: int, columns: Array) -> None:
        if weights is None:
            ordered, in_order = np.sort(columns), np.empty((len(columns), 0))
        else:
            order = np.argsort(np.where(np.isnan(columns), np.inf, np.minimum(columns, np.finfo(columns.dtype).max)))
            ordered, in_order = np.take_along_axis(columns, order, axis=1), weights[order]
        _bin_columns(columns, ordered, in_order, max_bins, meanings[first:], n_bins[first:], bins[first:], np.empty(16))

    map_column_groups(bin_group, numbers)
    return _used(n_bins, meanings)


def bin_categories(codes: Array, n_levels: Array, weights: Array | None, bins: Array) -> Binned:
    """Fill `bins`, a row for each column, with a bin for each level that is present."""
    features, meanings = [], []
    for j, column in enumerate(codes.T):
        keys = column + 1
        totals = np.bincount(keys, weights, n_levels[j] + 1)
        levels = np.sort(np.argsort(-totals[1:], kind="stable")[: min(MOST_LEVELS, np.count_nonzero(totals[1:]))])
        if np.count_nonzero(totals) > 1:
            bin_of_key = np.zeros(len(totals), np.uint16)
            bin_of_key[levels + 1] = np.arange(1, len(levels) + 1)
            bin_of_key.take(keys, out=bins[j, : len(keys)], mode="clip")
            features.append(j)
            meanings.append(np.append(-1.0, levels))
    return Binned(
        np.array(features, np.int64), np.array([len(m) for m in meanings], np.int64), np.concatenate([[], *meanings])
    )


def bin_sparse(sparse: Any, weights: Array | None, max_bins: int, min_leaf: float) -> tuple[Binned, Any, Array]:
    """Also returns the used columns as CSC with bins for values, and each one's bin of zero."""
    columns = sparse.tocsc(copy=True)
    columns.eliminate_zeros()
    row_weights = np.ones(columns.shape[0]) if weights is None else weights
    pattern = type(columns)((np.ones(columns.nnz), columns.indices, columns.indptr), columns.shape)
    features = np.flatnonzero(np.maximum(row_weights, 1) @ pattern >= min_leaf)  # else no leaf could be split off
    masses, columns = (row_weights @ pattern)[features], columns[:, features]
    # Zero joins each column as one more entry, heavy enough for a bin of its own.
    owners = np.append(np.repeat(np.arange(len(features)), np.diff(columns.indptr)), np.arange(len(features)))
    values = np.append(columns.data, np.zeros(len(features)))
    order = np.argsort(owners << 32 | rank_columns(values[None].copy())[1][0])
    in_order = np.append(row_weights[columns.indices], masses)[order]
    limits = np.clip(masses // min(min_leaf, _ENTRIES_PER_BIN) + 2, 2, max_bins).astype(np.int64)
    n_bins, meanings = np.zeros(len(features), np.int64), np.zeros(limits.sum() + len(features) + _EDGES)
    starts, bins = columns.indptr + np.arange(len(features) + 1), np.empty(len(values), np.uint16)
    ordered_bins = np.empty_like(bins)
    _bin_entries(values[order], in_order, starts, limits, meanings, n_bins, ordered_bins, np.empty(16))
    bins[order] = ordered_bins
    columns.data, zero_bins = bins[: columns.nnz], bins[columns.nnz :]
    return Binned(features, n_bins, meanings[: n_bins.sum()]), columns, zero_bins


@kernel
def _bin_entries(
    values: Array,
    weights: Array,
    starts: Array,
    limits: Array,
    meanings: Array,
    n_bins: Array,
    bins: Array,
    spare: Array,
) -> None:
    used = 0
    for j in range(len(limits)):
        start, stop, edges = starts[j], starts[j + 1], meanings[used + 1 :]
        known = start
        while values[known] != values[known]:  # gaps come first, and every column has its zero
            known += 1
        n_bins[j] = _choose_edges(values[known:stop], weights[known:stop], limits[j], edges)
        _find_bins(values[start:stop], edges, spare, bins[start:stop])
        used += n_bins[j]
