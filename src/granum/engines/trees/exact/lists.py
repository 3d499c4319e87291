"""Each feature's rows in ascending order, gaps first: all that a split needs to know of a table.

An entry is `row << 2 | IS_GAP | STARTS_RUN`. Rows are numbered within their node, so a deep node's rows stay in cache,
and a run is the rows that share a value.
"""

from typing import Any, NamedTuple

import numpy as np

from granum.engines.blocks import Blocks
from granum.engines.trees.ranks import GAP_RANK, map_column_groups, rank_columns
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array, inline, kernel, signed
from granum.runtime.partitions import map_partitions
from granum.runtime.vector import bits, load, lowest_bit

STARTS_RUN, IS_GAP = 1, 2
MOST_ROWS = 1 << 30
MARGIN = 16  # entries after the last, which a vector may read or overwrite
_LANES = 16


class Lists(NamedTuple):
    dense: Array  # (numbers and categories, rows + MARGIN) uint32; a node's entries lie where its rows do
    sparse: Array  # (entries,) uint32: for each node, the entries that are not zero, by feature and then by value
    keys: Array  # (entries,) uint32: feature << 1 | whether the value is above zero
    bounds: Array  # (nodes + 1,) int64: where each node's sparse entries start


def sort_table(blocks: Blocks) -> Lists:
    """The lists of a root that holds every row."""
    if blocks.n_rows >= MOST_ROWS:
        raise GranumError(f"A tree takes fewer than {MOST_ROWS:,} rows; got {blocks.n_rows:,}. Fit on a sample.")
    n_numbers, n_categories, _ = blocks.widths
    dense = np.empty((n_numbers + n_categories, blocks.n_rows + MARGIN), np.uint32)

    def list_categories(first: int, stop: int) -> None:
        ranks = np.add(blocks.codes.T[first:stop], 1, order="C").view(np.uint32)
        narrow = ranks.astype(np.min_scalar_type(blocks.n_levels[first:stop].max()))  # NumPy sorts these by radix
        _list_entries(np.argsort(narrow, axis=1, kind="stable"), ranks, dense[n_numbers + first :])

    map_column_groups(lambda first, columns: _list_entries(*rank_columns(columns), dense[first:]), blocks.numbers)
    map_partitions(list_categories, n_categories, max(1, 50_000 // blocks.n_rows))
    entries, keys = _sort_sparse(blocks.sparse) if blocks.widths[2] else (np.empty(0, np.uint32),) * 2
    return Lists(dense, entries, keys, np.array([0, len(entries)], np.int64))


@kernel
def _list_entries(order: Array, ranks: Array, lists: Array) -> None:
    for j in range(len(order)):
        rows, ranked, entries, previous = order[j], ranks[j], lists[j], -1
        for i in range(len(rows)):
            rank = signed(ranked[np.uint64(rows[i])])
            entries[i] = rows[i] << 2 | IS_GAP * (rank == GAP_RANK) | (rank != previous)
            previous = rank


def _sort_sparse(matrix: Any) -> tuple[Array, Array]:
    stored = np.flatnonzero(matrix.data)
    rows = np.repeat(np.arange(matrix.shape[0], dtype=np.uint32), np.diff(matrix.indptr))[stored]
    values = matrix.data[stored]
    ranks = rank_columns(values[None].copy())[1][0]
    keys = matrix.indices[stored].astype(np.int64) << 1 | (values > 0)
    places = keys << 32 | ranks
    order = np.argsort(places)
    entries = rows[order] << 2 | np.uint32(IS_GAP) * (ranks[order] == GAP_RANK)
    entries |= np.diff(places[order], prepend=-1) != 0
    return entries, keys[order].astype(np.uint32)


@inline
def row_of(entry: Any) -> Any:
    return np.uint64(entry) >> np.uint64(2)


@inline
def count_gaps(entries: Array) -> int:
    count = 0
    while count < len(entries) and entries[np.uint64(count)] & IS_GAP:
        count += 1
    return count


@inline
def count_runs(entries: Array) -> int:
    count = 0
    for i in range(len(entries)):
        count += entries[i] & STARTS_RUN
    return count


@inline
def run_end(entries: Array, start: int) -> int:
    stop = start + 1
    while stop + _LANES <= len(entries):
        starts = bits(load(entries, stop, _LANES) & STARTS_RUN != 0)
        if starts:
            return stop + lowest_bit(starts)
        stop += _LANES
    while stop < len(entries) and not entries[np.uint64(stop)] & STARTS_RUN:
        stop += 1
    return stop


@inline
def feature_span(keys: Array, start: int, stop: int) -> tuple[int, int]:
    """For the sparse feature whose entries begin at `start`: where its positive values start, and where it ends."""
    positive, key = start, signed(keys[start]) | 1
    while positive < stop and keys[np.uint64(positive)] < key:
        positive += 1
    end = positive
    while end < stop and keys[np.uint64(end)] == key:
        end += 1
    return positive, end


def features_with_gaps(root: Lists) -> Array:
    sparse = np.unique(root.keys[root.sparse & IS_GAP != 0] >> 1).astype(np.int64)
    return np.concatenate([np.flatnonzero(root.dense[:, 0] & IS_GAP), len(root.dense) + sparse])
