"""The best cut of a tile of keys, with one feature in each vector lane.

Each row adds a pair of amounts to one histogram: (weight, weight * target) for a numeric target; for classes, which go
two to a histogram, (weight, 0) or (0, weight). A histogram is (slots, lanes, 2), and slot 0 holds the gaps.
"""

from typing import NamedTuple

import numpy as np

from granum.engines.trees.impurity import ENTROPY, GINI, VARIANCE, information, variance_gain
from granum.runtime.kernel import Array, inline, signed, subroutine
from granum.runtime.vector import (
    Vector,
    bits,
    concatenate,
    convert,
    every_other,
    fma,
    greatest,
    half,
    lane,
    lane_numbers,
    load,
    lowest_bit,
    maximum,
    minimum,
    reinterpret,
    select,
    splat,
    store,
)

LANES = 8
SLOT = 2 * LANES  # float64 in one slot of a histogram
MOST_SLOTS = 256
BATCH = 256  # rows whose places are worked out before any is added
_MANY_ROWS = 8  # for each slot: from here, odd rows add to histograms of their own, so that fewer adds wait
FEW_ROWS = 24  # up to here, comparing all pairs of keys is cheaper than a histogram and its refinement


class Tile(NamedTuple):
    keys: Array  # (rows * LANES,) int32
    amounts: Array  # (rows * 2,) float64
    pairs: Array  # (rows,) int32: which histogram a row adds to; read only if there are several
    sizes: Array  # (rows,) float64: what a row counts toward a leaf's size; read only if `min_leaf` is above 1


class Search(NamedTuple):
    criterion: int
    min_leaf: float
    min_weight: float  # of a leaf; above zero
    histograms: Array  # (3 * (pairs + 2) * (MOST_SLOTS + 2) * SLOT,) float64: the pairs', one of sizes, and spare room
    places: Array  # (BATCH * LANES,) int32
    trust: Array  # (LANES,) float64: the share of each lane's gain that counts


class Cut(NamedTuple):
    gain: float  # negative if nothing can be cut
    lane: int
    key: int  # known keys up to this one go left
    width: int  # keys to a slot: above 1, a better cut may lie within this distance
    gap_branch: int


@inline
def _slot_bits(count: int, n_pairs: int) -> int:
    """Scanning a slot costs about as much as adding a row, so slots are kept fewer than rows."""
    slot_bits = 4
    while 1 << slot_bits < MOST_SLOTS and n_pairs << slot_bits + 2 <= min(count, 8192):
        slot_bits += 1
    return slot_bits


@inline
def _add_rows(amounts: Array, places: Array, count: int, n_lanes: int, histograms: Array) -> None:
    """`n_lanes` is a constant, so that the inner loop unrolls."""
    for i in range(count):
        amount = load(amounts, 2 * i, 2)
        for k in range(n_lanes):
            at = places[np.uint64(i * LANES + k)]
            store(histograms, at, load(histograms, at, 2) + amount)


@inline
def _fill(tile: Tile, search: Search, first: int, count: int, n_lanes: int, n_pairs: int, stride: int) -> None:
    """Add a batch of rows at their `places`."""
    histograms, places = search.histograms, search.places.view(np.uint32)
    if search.min_leaf > 1:
        sizes, counted = tile.sizes[first:], histograms[n_pairs * stride :]
        for i in range(count):
            for k in range(n_lanes):
                counted[places[np.uint64(i * LANES + k)]] += sizes[i]
    if n_pairs > 1:
        pairs = tile.pairs[first:]
        for i in range(count):
            store(places, i * LANES, load(places, i * LANES, LANES) + pairs[i] * stride)
    amounts = tile.amounts[2 * first :]
    if n_lanes <= 4:
        _add_rows(amounts, places, count, 4, histograms)
    elif n_lanes <= 6:
        _add_rows(amounts, places, count, 6, histograms)
    else:
        _add_rows(amounts, places, count, LANES, histograms)


@inline
def _twice(vector: Vector) -> Vector:
    """The lanes repeated, to work on two rows of keys at once."""
    return concatenate(vector, vector)


@inline
def _fold(pair: Vector) -> Vector:
    return every_other(pair, 0) + every_other(pair, 1)


@inline
def _sides(histograms: Array, start: int, slot: int, last: int, gap_branch: int) -> tuple[Vector, Vector]:
    """The amounts on each side of the cut after `slot`, from running totals. An empty side is exactly zero."""
    left, whole = load(histograms, start + slot * SLOT, SLOT), load(histograms, start + last * SLOT, SLOT)
    if gap_branch:
        gaps = load(histograms, start, SLOT)
        return left - gaps, whole - left + gaps
    return left, whole - left


@inline
def _gains(search: Search, n_pairs: int, last: int, slot: int, gap_branch: int) -> Vector:
    """Each lane's gain for the cut after `slot`; NaN where a side is empty or too small."""
    histograms, stride = search.histograms, (last + 1) * SLOT
    left, right = _sides(histograms, 0, slot, last, gap_branch)
    if search.criterion == VARIANCE:
        left_weight, right_weight = every_other(left, 0), every_other(right, 0)
        gain = variance_gain(left_weight, every_other(left, 1), right_weight, every_other(right, 1))
    elif search.criterion == GINI and n_pairs == 1:
        left_weight, right_weight = _fold(left), _fold(right)
        gain = variance_gain(left_weight, every_other(left, 1), right_weight, every_other(right, 1)) * 2
    else:
        lefts = rights = left_terms = right_terms = terms = splat(0.0, SLOT)
        for pair in range(n_pairs):
            left, right = _sides(histograms, pair * stride, slot, last, gap_branch)
            lefts, rights = lefts + left, rights + right
            if search.criterion == ENTROPY:
                terms += information(left) + information(right) - information(left + right)
            else:
                left_terms, right_terms = fma(left, left, left_terms), fma(right, right, right_terms)
                terms = fma(left, right, terms)
        left_weight, right_weight = _fold(lefts), _fold(rights)
        weight = left_weight + right_weight
        if search.criterion == ENTROPY:
            gain = _fold(terms) + information(weight) - information(left_weight) - information(right_weight)
        else:  # `variance_gain` summed over the classes, multiplied out
            both = left_weight * right_weight
            squares = _fold(left_terms) * right_weight * right_weight + _fold(right_terms) * left_weight * left_weight
            gain = (squares - _fold(terms) * both * 2) / (both * weight)
        gain = maximum(gain, 0)
    allowed = minimum(left_weight, right_weight) >= search.min_weight
    if search.min_leaf > 1:
        left, right = _sides(histograms, n_pairs * stride, slot, last, gap_branch)
        allowed &= minimum(every_other(left, 0), every_other(right, 0)) >= search.min_leaf
    return select(allowed, gain, np.nan)


@inline
def _key_ranges(keys: Array, count: int) -> tuple[Vector, Vector, Vector]:
    """For each lane: one below its lowest known key, how far the known keys spread, and whether gaps mix with them."""
    store(keys, count * LANES, load(keys, 0, LANES))  # an odd number of rows is made even
    known = splat(np.uint32(0xFFFFFFFF), SLOT)
    low = high = load(keys, 0, SLOT)
    for at in range(0, count * LANES, SLOT):
        two = load(keys, at, SLOT)
        known, low, high = minimum(reinterpret(two - 1, np.uint32), known), minimum(two, low), maximum(two, high)
    floor = reinterpret(minimum(half(known, 0), half(known, 1)), np.int32)
    highest = maximum(half(high, 0), half(high, 1))
    return floor, maximum(highest - floor - 1, 0), (minimum(half(low, 0), half(low, 1)) == 0) & (highest > 0)


@inline
def _accumulate(histograms: Array, size: int, stride: int, second_copy: int) -> None:
    """Turn each histogram into running totals."""
    for at in range(0, second_copy, SLOT):
        store(histograms, at, load(histograms, at, SLOT) + load(histograms, at + second_copy, SLOT))
    for start in range(0, size, stride):
        running = load(histograms, start, SLOT)
        for at in range(start + SLOT, start + stride, SLOT):
            running += load(histograms, at, SLOT)
            store(histograms, at, running)


@inline
def _scan(search: Search, n_pairs: int, last: int, any_gaps: int) -> tuple[float, int, int, int]:
    """The best trusted gain, with its lane, slot and gap branch. Ties go to the first lane."""
    best, choice = splat(-1.0, LANES), splat(0, LANES)
    for gap_branch in range(1 + any_gaps):
        for slot in range(1 - any_gaps + gap_branch, last):
            gains = _gains(search, n_pairs, last, slot, gap_branch)
            choice = select(gains > best, 2 * slot + gap_branch, choice)
            best = maximum(gains, best)
    best = select(best >= 0, best * load(search.trust, 0, LANES), -1)
    winner = lowest_bit(bits(best == greatest(best)) | 1 << LANES - 1)
    return greatest(best), winner, lane(choice, winner) >> 1, lane(choice, winner) & 1


@subroutine
def best_cut(tile: Tile, search: Search, count: int, n_lanes: int, n_pairs: int) -> Cut:
    """Search the first `count` rows and `n_lanes` lanes of the tile, whose other lanes must be constant."""
    keys, histograms, places = tile.keys, search.histograms, search.places
    floor, spread, has_gaps = _key_ranges(keys, count)
    varies = (spread > 0) | has_gaps
    if not bits(varies):
        return Cut(-1.0, 0, 0, 1, 0)

    by_comparison = count <= FEW_ROWS and greatest(spread) >= count
    slot_bits = 5 if count <= FEW_ROWS else _slot_bits(count, n_pairs)
    shift = maximum((reinterpret(convert(spread, np.float32), np.int32) >> 23) - (126 + slot_bits), 0)
    last = count if by_comparison else greatest(spread >> shift) + 1
    stride = (last + 1) * SLOT
    size = (n_pairs + (search.min_leaf > 1)) * stride
    second_copy = size if count > FEW_ROWS + _MANY_ROWS * last * n_pairs else 0
    for at in range(0, size + second_copy, SLOT):
        store(histograms, at, splat(0.0, SLOT))
    lanes = concatenate(lane_numbers(LANES) * 2, lane_numbers(LANES) * 2 + second_copy)
    for first in range(0, count, BATCH):
        rows = min(BATCH, count - first)
        for at in range(0, rows * LANES, SLOT):
            two = load(keys, first * LANES + at, SLOT)
            if by_comparison:
                slots = splat(np.int32(0), SLOT)
                for other in range(count):
                    slots = select(_twice(load(keys, other * LANES, LANES)) < two, slots + 1, slots)
            else:
                slots = (two - _twice(floor + 1)) >> _twice(shift)
            # A constant lane would add to one place over and over, and each add would wait for the last.
            aside = lane_numbers(SLOT) * 2 + (size + second_copy + (at & SLOT) * 2)
            store(places, at, select(_twice(varies), select(two > 0, slots + 1, 0) * SLOT + lanes, aside))
        _fill(tile, search, first, rows, n_lanes, n_pairs, stride)
    _accumulate(histograms, size, stride, second_copy)

    gain, winner, slot, gap_branch = _scan(search, n_pairs, last, signed(bits(has_gaps) != 0))
    if by_comparison:
        cut = splat(np.int32(0), LANES)
        for i in range(count):
            place = load(places, i * LANES, LANES) - (tile.pairs[i] * stride if n_pairs > 1 else 0)
            cut = maximum(select(place < (slot + 1) * SLOT, load(keys, i * LANES, LANES), 0), cut)
        return Cut(gain, winner, signed(lane(cut, winner)), 1, gap_branch)
    width = 1 << signed(lane(shift, winner))
    return Cut(gain, winner, lane(floor, winner) + slot * width, width, gap_branch)


@inline
def greatest_variance_gain(amounts: Array, count: int) -> float:
    """The gain of the best of all ways to part at most LANES rows: a cut in the order of their targets."""
    pairs = load(amounts, 0, SLOT)
    targets = every_other(pairs, 1) / every_other(pairs, 0)
    left_weight = left_sum = right_weight = right_sum = splat(0.0, LANES)
    for i in range(count):
        is_left, weight, weighted = targets >= lane(targets, i), amounts[2 * i], amounts[2 * i + 1]
        left_weight = select(is_left, left_weight + weight, left_weight)
        right_weight = select(is_left, right_weight, right_weight + weight)
        left_sum = select(is_left, left_sum + weighted, left_sum)
        right_sum = select(is_left, right_sum, right_sum + weighted)
    return greatest(maximum(variance_gain(left_weight, left_sum, right_weight, right_sum), 0))
