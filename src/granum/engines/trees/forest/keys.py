"""A table as integer keys in the order of its values: ranks for numbers, code + 1 for categories, 0 for gaps."""

from typing import NamedTuple

import numpy as np

from granum.engines.blocks import Blocks
from granum.engines.trees.cells import Cells, cells_of
from granum.engines.trees.forest.permute import WINDOW
from granum.engines.trees.ranks import map_column_groups, rank_columns
from granum.runtime.kernel import Array, kernel
from granum.runtime.partitions import map_partitions


class DenseKeys(NamedTuple):
    """Row-major, each key in as few bytes as it needs, so that a deep node's rows stay in cache for all features."""

    octets: Array  # (rows * row_size + WINDOW,) uint8
    row_size: int
    offsets: Array  # (features,) int32: where a feature's key starts within a row
    masks: Array  # (features,) int32: its bits, of the four bytes from there
    n_levels: Array  # (features,) int64: 0 for a number


class SparseKeys(NamedTuple):
    """Column-major. Ranks are among all the values of the block."""

    starts: Array  # (features + 1,) int64
    rows: Array  # (entries,) uint32, ascending in each column
    keys: Array  # (entries,) int32
    values: Array  # (keys,) float64: what each key stands for
    zero: int  # the key of an absent entry


class Keys(NamedTuple):
    dense: DenseKeys
    sparse: SparseKeys
    cells: Cells  # the numbers as given, for thresholds
    dense_varying: Array  # int32: the features that are not constant
    sparse_varying: Array


def make_keys(blocks: Blocks) -> Keys:
    dense, dense_varying = _dense_keys(blocks)
    sparse, sparse_varying = _sparse_keys(blocks)
    return Keys(dense, sparse, cells_of(Blocks.of_numbers(blocks.numbers)), dense_varying, sparse_varying)


def _dense_keys(blocks: Blocks) -> tuple[DenseKeys, Array]:
    def summarised(keys: Array) -> tuple[Array, Array, Array]:
        return keys, keys.min(axis=1), keys.max(axis=1)

    groups = map_column_groups(lambda _, columns: summarised(rank_columns(columns)[1]), blocks.numbers)
    groups.append(summarised(np.add(blocks.codes.T, 1, order="C").view(np.uint32)))
    keys, *extremes = zip(*groups, strict=True)
    lowest, highest = map(np.concatenate, extremes)
    sizes = 1 + np.searchsorted([1 << 8, 1 << 16, 1 << 24], highest, side="right")
    offsets, row_size = (np.cumsum(sizes) - sizes).astype(np.int32), int(sizes.sum())
    octets = np.zeros(blocks.n_rows * row_size + WINDOW, np.uint8)

    def pack(start: int, stop: int) -> None:
        first = 0
        for group in keys:
            _pack(group, start, stop, offsets[first:], sizes[first:], row_size, octets)
            first += len(group)

    map_partitions(pack, blocks.n_rows, max(1024, 500_000 // max(row_size, 1)))
    masks = ((1 << 8 * sizes) - 1).astype(np.int32)
    n_levels = np.concatenate([np.zeros(blocks.widths[0], np.int64), np.maximum(blocks.n_levels, 1)])
    return DenseKeys(octets, row_size, offsets, masks, n_levels), np.flatnonzero(lowest < highest).astype(np.int32)


@kernel
def _pack(keys: Array, start: int, stop: int, offsets: Array, sizes: Array, row_size: int, octets: Array) -> None:
    for j in range(len(keys)):
        column = keys[j, start:stop]
        for byte in range(sizes[j]):
            target = octets[start * row_size + offsets[j] + byte :]
            for i in range(len(column)):
                target[np.uint64(i * row_size)] = column[i] >> 8 * byte


def _sparse_keys(blocks: Blocks) -> tuple[SparseKeys, Array]:
    if not blocks.widths[2]:
        none = np.empty(0, np.int32)
        return SparseKeys(np.zeros(1, np.int64), np.empty(0, np.uint32), none, np.empty(0), 1), none
    columns = blocks.sparse.tocsc(copy=True)
    columns.eliminate_zeros()
    entries = np.append(columns.data, columns.dtype.type(0))
    ranks = rank_columns(entries[None].copy())[1][0].view(np.int32)
    values = np.empty(ranks.max() + 1)
    values[ranks] = entries
    starts, keys = columns.indptr.astype(np.int64), ranks[:-1]
    filled = np.flatnonzero(np.diff(starts))
    differ = np.minimum.reduceat(keys, starts[filled]) < np.maximum.reduceat(keys, starts[filled])
    varying = filled[differ | (np.diff(starts)[filled] < blocks.n_rows)].astype(np.int32)
    return SparseKeys(starts, columns.indices.astype(np.uint32), keys, values, int(ranks[-1])), varying
