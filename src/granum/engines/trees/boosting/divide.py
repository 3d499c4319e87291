"""Dividing a leaf's rows between its children, in chunks that threads share. Rows stay in ascending order."""

from typing import Any, NamedTuple

import numpy as np

from granum.engines.trees.boosting.bins import ByColumn, Features
from granum.runtime.kernel import Array, inline, signed
from granum.runtime.vector import (
    bits,
    compress,
    convert,
    count_bits,
    gather,
    gather_listed,
    lane_numbers,
    load,
    select,
    store,
)

LANES = 8

CHUNK = np.dtype([("start", "i8"), ("stop", "i8"), ("n_left", "i8"), ("left", "i8"), ("right", "i8")])


class Lists(NamedTuple):
    rows: Array  # (rows + spare,) uint32: the tree's sample, then the other rows, which only need their leaves
    lefts: Array  # (rows + LANES * chunks,) uint32 scratch
    rights: Array
    chunks: Array  # CHUNK: a stretch of `rows`, and where its two sides go
    marks: Array  # (rows,) uint16: a sparse feature's bins while it is split on, else zero


@inline
def mark_entries(features: Features, by_column: ByColumn, split: Any, marks: Array, on: bool) -> None:
    """Spread a sparse feature's bins over `marks`, or clear them. A gap is marked as a bin on its own side."""
    column = split.feature - (len(features.originals) - (len(by_column.sparse_starts) - 1))
    gap_mark = 0xFFFF if split.gap_branch else 1
    if column >= 0:
        for at in range(by_column.sparse_starts[column], by_column.sparse_starts[column + 1]):
            own = np.int64(by_column.sparse[np.uint64(at)])
            marks[by_column.sparse_rows[np.uint64(at)]] = (own if own else gap_mark) * on


@inline
def sort_chunk(features: Features, by_column: ByColumn, lists: Lists, index: int, split: Any, sides: Array) -> None:
    """Copy a chunk's rows to `lefts` and `rights`."""
    chunk, zero_bin, is_category = (
        lists.chunks[index],
        features.zero_bins[split.feature],
        features.n_levels[split.feature] > 0,
    )
    column = lists.marks if zero_bin else by_column.dense[features.originals[split.feature]]
    blank = zero_bin if zero_bin else 0xFFFF * split.gap_branch  # what bin 0 stands for
    start, stop, last = chunk.start, chunk.stop, split.bin
    left = right = start + index * LANES
    for at in range(start, stop, LANES):
        rows, inside = load(lists.rows, at, LANES), lane_numbers(LANES) < stop - at
        bins = convert(gather_listed(column, lists.rows, at), np.int32)
        goes_right = inside & (gather(sides, bins) != 0 if is_category else select(bins == 0, blank, bins) > last)
        goes_left = inside ^ goes_right
        store(lists.lefts, left, compress(rows, goes_left))
        store(lists.rights, right, compress(rows, goes_right))
        left, right = left + count_bits(bits(goes_left)), right + count_bits(bits(goes_right))
    chunk.n_left = left - start - index * LANES


@inline
def _copy(source: Array, target: Array) -> None:
    for i in range(len(target)):
        target[i] = source[i]


@inline
def return_chunk(lists: Lists, index: int) -> None:
    """Copy a sorted chunk back, into the children's stretches of `rows`."""
    chunk = lists.chunks[index]
    at, n_right = chunk.start + index * LANES, chunk.stop - chunk.start - chunk.n_left
    _copy(lists.lefts[at:], lists.rows[chunk.left : chunk.left + chunk.n_left])
    _copy(lists.rights[at:], lists.rows[chunk.right : chunk.right + n_right])


@inline
def cut_into_chunks(chunks: Array, first: int, start: int, stop: int, n_members: int) -> int:
    """Add chunks for a stretch of rows after the `first` that there are, and return how many there are then."""
    count = min(n_members, (stop - start + 2047) // 2048)
    for k in range(count):
        chunks[first + k].start = start + (stop - start) * k // count
        chunks[first + k].stop = start + (stop - start) * (k + 1) // count
    return first + count


@inline
def place_chunks(chunks: Array, start: int, stop: int) -> int:
    """Say where the sides of the sorted chunks within a stretch go. Returns where its right side starts."""
    left = middle = start
    for k in range(len(chunks)):
        middle += chunks[k].n_left if start <= chunks[k].start < stop else 0
    right = middle
    for k in range(len(chunks)):
        chunk = chunks[k]
        if start <= chunk.start < stop:
            chunk.left, chunk.right = left, right
            left, right = left + chunk.n_left, right + chunk.stop - chunk.start - chunk.n_left
    return middle


@inline
def add_to_rows(rows: Array, first_row: int, stop_row: int, amount: float, scores: Array) -> None:
    """Add to the scores of those of the ascending `rows` that lie in a range."""
    at, count = 0, len(rows)
    while count:
        half = (count + 1) >> 1
        at += half if rows[np.uint64(at + half - 1)] < first_row else 0
        count -= half
    while at < len(rows) and signed(rows[np.uint64(at)]) < stop_row:
        scores[rows[np.uint64(at)]] += amount
        at += 1
