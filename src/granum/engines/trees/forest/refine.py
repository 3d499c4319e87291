"""From a cut between two slots of a histogram to the best cut between two keys near it.

Loops here read whole vectors and mask the excess, so each array has WIDE spare rows at its end.
"""

from typing import NamedTuple

import numpy as np

from granum.engines.trees.forest.search import LANES, SLOT, Cut, Search, Tile, best_cut
from granum.runtime.kernel import Array, inline, signed
from granum.runtime.vector import (
    Vector,
    bits,
    count_bits,
    every_other,
    greatest,
    interleave,
    lane,
    lane_numbers,
    least,
    load,
    lowest_bit,
    select,
    splat,
    store,
    total,
)

WIDE = 16
NO_KEY = 2**31 - 1


class Survey(NamedTuple):
    """A column of keys around a cut."""

    below: int  # the greatest key up to the cut; 0 if none is known
    above: int  # the least key beyond it; NO_KEY if there is none
    below_at: int  # a place of each
    above_at: int
    n_above: int
    n_gaps: int


@inline
def _survey(column: Array, count: int, cut: int) -> Survey:
    below = below_at = above_at = splat(np.int32(0), WIDE)
    above, n_above, n_gaps = below + NO_KEY, 0, 0
    for start in range(0, count, WIDE):
        keys, inside = load(column, start, WIDE), lane_numbers(WIDE) < count - start
        is_above = inside & (keys > cut)
        nearer_below, nearer_above = inside & (keys <= cut) & (keys > below), is_above & (keys < above)
        below, below_at = select(nearer_below, keys, below), select(nearer_below, start, below_at)
        above, above_at = select(nearer_above, keys, above), select(nearer_above, start, above_at)
        n_above += count_bits(bits(is_above))
        n_gaps += count_bits(bits(inside & (keys == 0)))
    low, high = lowest_bit(bits(below == greatest(below))), lowest_bit(bits(above == least(above)))
    return Survey(
        signed(greatest(below)),
        signed(least(above)),
        lane(below_at, low) + low,
        lane(above_at, high) + high,
        n_above,
        n_gaps,
    )


@inline
def _append(window: Tile, at: int, key: int, amount: Vector, pair: int, size: float) -> int:
    store(window.keys, at * LANES, select(lane_numbers(LANES) == 0, splat(np.int32(key), LANES), 0))
    store(window.amounts, 2 * at, amount)
    window.pairs[at], window.sizes[at] = pair, size
    return at + 1


@inline
def _append_sum(window: Tile, at: int, key: int, amounts: Vector, pair: int, sizes: Vector) -> int:
    amount = interleave(splat(total(every_other(amounts, 0)), 1), splat(total(every_other(amounts, 1)), 1))
    return _append(window, at, key, amount, pair, total(sizes))


@inline
def _fill_window(node: Tile, column: Array, pair_ends: Array, sized: bool, near: Survey, cut: Cut, window: Tile) -> int:
    """List the rows within a slot of the cut, and the others as one summed row a side for each histogram.

    Keys are renumbered to close the hole at the cut, so that each round narrows. Returns the number of rows, or 0 if
    the window holds no other cut.
    """
    low, high = max(near.below - cut.width, 0), near.above + cut.width  # the window lies strictly between
    count, start, crowded = 0, 0, False
    for pair in range(len(pair_ends)):
        left = right = splat(0.0, SLOT)
        left_sizes = right_sizes = splat(0.0, LANES)
        for first in range(start, pair_ends[pair], LANES):
            keys, inside = load(column, first, LANES), lane_numbers(LANES) < pair_ends[pair] - first
            keys = select(keys == 0, NO_KEY * cut.gap_branch, keys)
            is_left, is_right = inside & (keys <= low), inside & (keys >= high)
            amounts = load(node.amounts, 2 * first, SLOT)
            left = select(interleave(is_left, is_left), left + amounts, left)
            right = select(interleave(is_right, is_right), right + amounts, right)
            if sized:
                sizes = load(node.sizes, first, LANES)
                left_sizes, right_sizes = (
                    left_sizes + select(is_left, sizes, 0),
                    right_sizes + select(is_right, sizes, 0),
                )
            within = bits(inside ^ is_left ^ is_right)
            while within:
                i = first + lowest_bit(within)
                within &= within - 1
                own = column[np.uint64(i)]
                crowded |= (own != near.below) & (own != near.above)
                key = own - low + 1 - (own > near.below) * (near.above - near.below - 1)
                count = _append(window, count, key, load(node.amounts, 2 * i, 2), pair, node.sizes[np.uint64(i)])
        count = _append_sum(window, count, signed(1), left, pair, left_sizes)
        count = _append_sum(window, count, near.below - low + cut.width + 2, right, pair, right_sizes)
        start = pair_ends[pair]
    return count * crowded


@inline
def refine(node: Tile, column: Array, pair_ends: Array, window: Tile, search: Search, cut: Cut) -> tuple[Cut, Survey]:
    """Search the slot on each side of the cut again, until slots are one key wide. Gaps keep their side."""
    while True:
        near = _survey(column, pair_ends[len(pair_ends) - 1], cut.key)
        count = _fill_window(node, column, pair_ends, search.min_leaf > 1, near, cut, window) if cut.width > 1 else 0
        if count == 0:
            return cut, near
        finer, gain, key = best_cut(window, search, count, signed(1), len(pair_ends)), cut.gain, cut.key
        if finer.gain >= gain:
            gain, key = finer.gain, finer.key + max(near.below - cut.width, 0) - 1
            key += (key > near.below) * (near.above - near.below - 1)
        cut = Cut(gain, cut.lane, key, finer.width, cut.gap_branch)
