"""Choosing one node's split among features drawn at random."""

from typing import NamedTuple

import numpy as np

from granum.engines.trees.forest.categories import FEW_LEVELS, LAST_RESORT, Levels, list_moments, order_levels
from granum.engines.trees.forest.gather import (
    Entries,
    close_listing,
    find_entries,
    gather_dense,
    index_node,
    list_entries,
)
from granum.engines.trees.forest.keys import DenseKeys, SparseKeys
from granum.engines.trees.forest.search import LANES, Cut, Search, Tile, best_cut, greatest_variance_gain
from granum.engines.trees.impurity import VARIANCE
from granum.runtime.kernel import Array, inline, signed
from granum.runtime.seeds import random_below, random_bits
from granum.runtime.vector import splat, store

_TOO_FEW_TO_ORDER = 6  # rows: they say nothing of their levels' means, which are then cut in the order of their codes


class Draw(NamedTuple):
    features: Array  # int32: the candidates, shuffled in place as they are drawn; LANES spare places follow
    wanted: int  # how many to try; more are drawn only while none can be cut


@inline
def _draw(draw: Draw, at: int, state: Array) -> int:
    features = draw.features
    other = np.uint64(at + random_below(state, len(features) - LANES - at))
    feature = features[other]
    features[other], features[np.uint64(at)] = features[np.uint64(at)], feature
    return signed(feature)


@inline
def best_dense(
    dense: DenseKeys,
    draw: Draw,
    members: Array,
    node: Tile,
    pair_ends: Array,
    search: Search,
    levels: Levels,
    state: Array,
    column: Array,
) -> tuple[int, Cut]:
    """The best feature and its cut. Its keys are left in `column`."""
    best, chosen = Cut(-1.0, 0, 0, 1, 0), -1
    listed, mean, variance = False, 0.0, 0.0
    drawn, available, count = 0, len(draw.features) - LANES, len(members)
    # Most of a regression tree's nodes are tiny, and the first features tried usually part those as well as any can.
    enough = np.inf
    if search.criterion == VARIANCE and count <= LANES < draw.wanted:
        enough = greatest_variance_gain(node.amounts, count) * (1 - 1e-9)
    while drawn < available and best.gain < (enough if drawn < draw.wanted else 0):
        n_lanes = min(LANES, available - drawn, draw.wanted - drawn if drawn < draw.wanted else draw.wanted)
        for lane in range(n_lanes):
            _draw(draw, drawn + lane, state)
        features = draw.features[drawn:]
        drawn += n_lanes
        gather_dense(dense, features, n_lanes, members, node.keys)
        store(search.trust, 0, splat(1.0, LANES))
        for lane in range(n_lanes):
            n_levels = dense.n_levels[np.uint32(features[lane])]
            if n_levels > 2 and count <= _TOO_FEW_TO_ORDER:
                search.trust[lane] = 1.0 if n_levels <= FEW_LEVELS else LAST_RESORT
            elif n_levels > 2:
                if not listed:
                    of_classes, listed = search.criterion != VARIANCE, True
                    mean, variance = list_moments(levels, members, node.amounts, of_classes, random_bits(state))
                search.trust[lane] = order_levels(levels, node.keys[lane:], count, n_levels, mean, variance)
        cut = best_cut(node, search, count, n_lanes, len(pair_ends))
        if cut.gain > best.gain:
            best, chosen, winner = cut, features[cut.lane], node.keys[cut.lane :]
            for i in range(count):
                column[i] = winner[np.uint64(i * LANES)]
    return chosen, best


@inline
def best_sparse(
    sparse: SparseKeys,
    draw: Draw,
    members: Array,
    node: Tile,
    pair_ends: Array,
    search: Search,
    entries: Entries,
    listing: Tile,
    state: Array,
    column: Array,
    rival: Cut,
) -> tuple[int, Cut]:
    """Like `best_dense`, if a sparse feature beats the rival; else the feature is -1."""
    best, chosen, drawn, available = rival, -1, 0, len(draw.features) - LANES
    features = draw.features[available:]
    index_node(entries, members, node, pair_ends, search.min_leaf > 1)
    store(search.trust, 0, splat(1.0, LANES))
    while drawn < (available if best.gain < 0 else draw.wanted):
        n_lanes = count = signed(0)
        while n_lanes < LANES and drawn < (available if best.gain < 0 and n_lanes == 0 else draw.wanted):
            features[n_lanes] = _draw(draw, drawn, state)
            drawn += 1
            n_found = find_entries(sparse, signed(features[n_lanes]), members, entries)
            count = list_entries(entries, n_found, n_lanes, sparse.zero, listing, count)
            n_lanes += n_found > 0
        if n_lanes:
            count = close_listing(entries, node, pair_ends, sparse.zero, listing, count)
            cut = best_cut(listing, search, count, n_lanes, len(pair_ends))
            if cut.gain > best.gain:
                best, chosen = cut, features[cut.lane]
    if chosen >= 0:
        for i in range(len(members)):
            column[i] = sparse.zero
        for k in range(find_entries(sparse, chosen, members, entries)):
            column[entries.found[k, 0]] = entries.found[k, 1]
    return chosen, best
