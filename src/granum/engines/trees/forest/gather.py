"""Copying a node's keys into a tile, for a batch of dense or sparse features.

A node is a run of members, each `class << 32 | row`.
"""

from typing import NamedTuple

import numpy as np

from granum.engines.trees.forest.keys import DenseKeys, SparseKeys
from granum.engines.trees.forest.permute import CAN_PERMUTE, WINDOW, permute
from granum.engines.trees.forest.search import LANES, Tile
from granum.runtime.kernel import Array, inline, signed
from granum.runtime.vector import (
    concatenate,
    gather,
    gather_words,
    greatest,
    half,
    lane_numbers,
    least,
    load,
    prefetch,
    reinterpret,
    select,
    splat,
    store,
)

_AHEAD = 24  # rows between a prefetch and its use
_CACHED_BYTES = 1 << 18  # a smaller node's rows are still in cache from its parent


class Entries(NamedTuple):
    """Scratch for sparse features. An index here counts only if what it points to points back, so none is cleared."""

    member_of_row: Array  # (table rows,) uint32
    listed_at: Array  # (rows,) uint32: a member's row of the tile
    listed: Array  # (rows,) uint32: a tile row's member
    found: Array  # (rows, 2) int32: one feature's members and keys
    totals: Array  # (pairs, 3) float64: the node's amounts and size
    rest: Array  # the same, less the listed rows


@inline
def row_of(member: np.uint64) -> int:
    return signed(np.uint32(member))


@inline
def gather_dense(dense: DenseKeys, features: Array, n_lanes: int, members: Array, keys: Array) -> None:
    used = lane_numbers(LANES) < n_lanes
    chosen = select(used, load(features, 0, LANES), features[0])
    offsets, masks = gather(dense.offsets, chosen), select(used, gather(dense.masks, chosen), 0)
    first, last = least(offsets), greatest(offsets)
    octets, row_size = dense.octets, dense.row_size
    n_fetched = len(members) - _AHEAD if len(members) * max(row_size, 64) > _CACHED_BYTES else 0
    if CAN_PERMUTE and last - first <= WINDOW - 4:
        places = reinterpret((offsets - first) * 0x01010101 + 0x03020100, np.uint8)
        for i in range(len(members)):
            if i < n_fetched:
                ahead = row_of(members[np.uint64(i + _AHEAD)]) * row_size
                prefetch(octets, ahead + first)
                prefetch(octets, ahead + first + WINDOW - 1)
            window = load(octets, row_of(members[i]) * row_size + first, WINDOW)
            store(keys, i * LANES, reinterpret(permute(window, places), np.int32) & masks)
        return
    for i in range(len(members)):
        if i < n_fetched:
            ahead = row_of(members[np.uint64(i + _AHEAD)]) * row_size
            prefetch(octets, ahead + first)
            prefetch(octets, ahead + last)
        at = row_of(members[i]) * row_size
        four = gather_words(octets, at, half(offsets, 0))
        more = gather_words(octets, at, half(offsets, 1)) if n_lanes > 4 else four
        store(keys, i * LANES, concatenate(four, more) & masks)


@inline
def dense_key(dense: DenseKeys, row: int, feature: int) -> int:
    at = row * dense.row_size + dense.offsets[feature]
    return signed(least(gather_words(dense.octets, at, lane_numbers(1))) & dense.masks[feature])


@inline
def index_node(entries: Entries, members: Array, node: Tile, pair_ends: Array, sized: bool) -> None:
    """Prepare a node for `find_entries` and `close_listing`."""
    start = 0
    for pair in range(len(pair_ends)):
        amounts, size = splat(0.0, 2), 0.0
        for i in range(start, pair_ends[pair]):
            entries.member_of_row[np.uint32(members[i])] = i
            amounts += load(node.amounts, 2 * i, 2)
            size += node.sizes[i] if sized else 0.0
        store(entries.totals, 3 * pair, amounts)
        entries.totals[pair, 2], start = size, pair_ends[pair]


@inline
def find_entries(sparse: SparseKeys, feature: int, members: Array, entries: Entries) -> int:
    """Put the node's entries of a feature in `found`, from whichever of the column and the node is cheaper to walk."""
    start, stop = sparse.starts[feature], sparse.starts[feature + 1]
    rows, keys, found, count = sparse.rows[start:stop], sparse.keys[start:stop], entries.found, 0
    if len(rows) <= 16 * len(members):
        for k in range(len(rows)):
            i = entries.member_of_row[rows[k]]
            if i < len(members) and row_of(members[i]) == rows[k]:
                found[count, 0], found[count, 1] = i, keys[k]
                count += 1
        return count
    for i in range(len(members)):
        row, k, span = row_of(members[i]), 0, len(rows)
        while span > 1:
            k += span >> 1 if rows[np.uint64(k + (span >> 1))] <= row else 0
            span -= span >> 1
        if rows[k] == row:
            found[count, 0], found[count, 1] = i, keys[k]
            count += 1
    return count


@inline
def list_entries(entries: Entries, n_found: int, lane: int, zero: int, tile: Tile, count: int) -> int:
    """Write `found` into a lane of a tile that lists only rows with an entry. Returns the tile's new length."""
    for k in range(n_found):
        i = entries.found[k, 0]
        if not (entries.listed_at[i] < count and entries.listed[entries.listed_at[i]] == i):
            entries.listed_at[i], entries.listed[count] = count, i
            store(tile.keys, count * LANES, splat(np.int32(zero), LANES))
            count += 1
        tile.keys[signed(entries.listed_at[i]) * LANES + lane] = entries.found[k, 1]
    return count


@inline
def close_listing(entries: Entries, node: Tile, pair_ends: Array, zero: int, tile: Tile, count: int) -> int:
    """Give the listed rows their amounts, and add the rest as one summed row a histogram: zeros cost nothing."""
    rest, n_pairs = entries.rest, len(pair_ends)
    for pair in range(n_pairs):
        for k in range(3):
            rest[pair, k] = entries.totals[pair, k]
    for at in range(count):
        i = signed(entries.listed[at])
        pair, amounts = node.pairs[i] if n_pairs > 1 else 0, load(node.amounts, 2 * i, 2)
        store(tile.amounts, 2 * at, amounts)
        store(rest, 3 * pair, load(rest, 3 * pair, 2) - amounts)
        tile.pairs[at], tile.sizes[at] = pair, node.sizes[i]
        rest[pair, 2] -= node.sizes[i]
    if count == pair_ends[n_pairs - 1]:
        return count
    for pair in range(n_pairs):
        store(tile.keys, (count + pair) * LANES, splat(np.int32(zero), LANES))
        store(tile.amounts, 2 * (count + pair), load(rest, 3 * pair, 2))
        tile.pairs[count + pair], tile.sizes[count + pair] = pair, rest[pair, 2]
    return count + n_pairs
