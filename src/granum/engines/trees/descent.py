"""Taking a block of rows down a tree. `places` holds the node that each row has reached."""

import numpy as np

from granum.engines.trees.nodes import (
    LEVEL_LIST,
    LEVEL_SET,
    NUMBER,
    branch_count,
    branch_taken,
    feature_of,
    kind_of,
    listed_branch,
)
from granum.runtime.kernel import Array, inline, signed, unsigned
from granum.runtime.vector import (
    bits,
    compress,
    convert,
    count_bits,
    every_other,
    gather_listed,
    gather_pairs,
    lane,
    lane_numbers,
    load,
    lowest_bit,
    reinterpret,
    select,
    splat,
    store,
)

LANES, WIDE = 8, 16
MOST_SWEPT = 256  # splits of one tree


@inline
def follow(nodes: Array, routes: Array, block: Array, count: int, places: Array) -> None:
    """Take a few rows to their leaves, one after another."""
    store(places, 0, splat(np.uint32(0), WIDE))
    for row in range(count):
        at = 0
        while nodes[unsigned(at)].child:
            node = nodes[unsigned(at)]
            at = node.child + branch_taken(node, routes, block[unsigned(feature_of(node)), row])
        places[row] = at


@inline
def sweep(
    nodes: Array,
    weights: Array,
    routes: Array,
    n_levels: Array,
    block: Array,
    count: int,
    least_weight: float,
    scratch: Array,
) -> bool:
    """Test each split that at least `least_weight` reached on all the rows. True if they are then all in leaves.

    For a split that many rows meet, this is cheaper than looking up each row's node and cell.
    """
    places, listed, queue = scratch[1], scratch[2].view(np.int32), scratch[3]
    for at in range(0, count, WIDE):
        store(places, at, splat(np.uint32(0), WIDE))
    queue[0], n_splits = 0, signed(nodes[0].child != 0)
    n_queued, n_swept = n_splits * (weights[0] >= least_weight), 0
    while n_swept < n_queued:
        k = queue[unsigned(n_swept)]
        node, n_swept = nodes[k], n_swept + 1
        line, child, gap_branch = block[unsigned(feature_of(node))], signed(node.child), signed(node.test & 1)
        if kind_of(node) == NUMBER:
            # A gap fails every comparison, so the test is turned round if gaps take branch 1.
            threshold, passed = node.value, splat(np.uint32(child + 1 - gap_branch), WIDE)
            for at in range(0, count, WIDE):
                cell, place = load(line, at, WIDE), load(places, at, WIDE)
                passes = cell <= threshold if gap_branch else cell > threshold
                store(places, at, select(place == k, select(passes, passed, child + gap_branch), place))
        elif kind_of(node) == LEVEL_SET and n_levels[feature_of(node)] < 64:
            word = splat(routes[int(node.value)] ^ np.uint64(-gap_branch), WIDE)
            for at in range(0, count, WIDE):
                bit, place = reinterpret(load(line, at, WIDE) + (2.0**52 + 1), np.uint64), load(places, at, WIDE)
                store(places, at, select(place == k, convert(word >> (bit & 63) & 1, np.uint32) + child, place))
        else:
            n_here = 0
            for at in range(0, count, WIDE):
                here = (load(places, at, WIDE) == k) & (lane_numbers(WIDE) < count - at)
                store(listed, n_here, compress(lane_numbers(WIDE) + at, here))
                n_here += count_bits(bits(here))
            for i in range(n_here):
                places[unsigned(listed[i])] = child + branch_taken(node, routes, line[unsigned(listed[i])])
        for other in range(child, child + branch_count(node, routes)):
            is_split = signed(nodes[unsigned(other)].child != 0)
            queue[unsigned(n_queued)], n_splits = other, n_splits + is_split
            n_queued += is_split & signed((weights[unsigned(other)] >= least_weight) & (n_queued < MOST_SWEPT))
    return n_swept == n_splits


@inline
def walk(nodes: Array, routes: Array, block: Array, count: int, scratch: Array) -> None:
    """Walk the `count` listed rows on from their places, and list the leaves that they reach.

    A step is three passes over the rows still walking, one for each lookup, so that none waits for the one before.
    """
    rows, places, ended_rows, ends = scratch[0], scratch[1], scratch[2], scratch[3]
    children, tests, lookups, branches = scratch[4], scratch[5], scratch[6], scratch[7]
    words, flags, values = nodes.view(np.int64), routes.view(np.uint32), scratch[8:].view(np.float64)
    n_ended = 0
    while count:
        for at in range(0, count, LANES):
            node = gather_pairs(words, places, at)
            links = reinterpret(every_other(node, 1), np.uint32)
            child, test = select(lane_numbers(LANES) < count - at, every_other(links, 0), 0), every_other(links, 1)
            store(values, at, reinterpret(every_other(node, 0), np.float64))
            store(children, at, child)
            store(tests, at, select(child != 0, test, 0))
            store(lookups, at, select(child != 0, (test >> 3) * block.shape[1] + load(rows, at, LANES), 0))
        for at in range(0, count, LANES):
            cell = gather_listed(block, lookups, at)
            value, test = load(values, at, LANES), load(tests, at, LANES)
            branch = select(cell != cell, test & 1, convert(cell > value, np.uint32))
            if len(routes):
                is_set = test & 6 == 2 * LEVEL_SET
                bit = convert(select(is_set, value * 64 + cell + 1, 0), np.uint32)
                store(lookups, at, bit >> 5)
                branch = select(is_set, bit & 31, branch)
                listed = bits(test & 6 == 2 * LEVEL_LIST)
                while listed:
                    k = lowest_bit(listed)
                    listed &= listed - 1
                    taken = listed_branch(routes, int(lane(value, k)), int(lane(cell, k)))
                    branch = select(lane_numbers(LANES) == k, taken, branch)
            store(branches, at, branch)
        kept = 0
        for at in range(0, count, LANES):
            row, child, branch = load(rows, at, LANES), load(children, at, LANES), load(branches, at, LANES)
            if len(routes):
                test = load(tests, at, LANES)
                branch = select(
                    test & 6 == 2 * LEVEL_SET, (gather_listed(flags, lookups, at) >> branch ^ test) & 1, branch
                )
            moves = child != 0
            stops = (lane_numbers(LANES) < count - at) ^ moves
            store(ended_rows, n_ended, compress(row, stops))
            store(ends, n_ended, compress(load(places, at, LANES), stops))
            store(rows, kept, compress(row, moves))
            store(places, kept, compress(child + branch, moves))
            n_ended, kept = n_ended + count_bits(bits(stops)), kept + count_bits(bits(moves))
        count = kept
