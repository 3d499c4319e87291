"""A leaf's best split, from its histograms. Gains and values here are in the tree's integer units."""

from typing import Any, NamedTuple

import numpy as np

from granum.engines.trees.boosting.bins import Features
from granum.engines.trees.impurity import trusted_share
from granum.runtime.kernel import Array, inline, signed, subroutine
from granum.runtime.vector import (
    Vector,
    convert,
    every_other,
    greatest,
    lane_numbers,
    least,
    load,
    maximum,
    minimum,
    select,
    splat,
    store,
)

LANES = 8
_PAIRS = 2 * LANES
_FEW_LEVELS = 8  # so few find no more in noise than the bins of a number do
SLOTS = 256  # that a category's levels are ordered into
_EXACTLY_ORDERED = 64  # levels; more are spread over the slots by their values

SPLIT = np.dtype(
    [
        ("gain", "f8"),
        ("feature", "i8"),
        ("bin", "i8"),  # the last that goes left
        ("gap_branch", "i8"),
        ("gradient", "i8"),  # the left side's pair
        ("packed", "i8"),
    ]
)


class Limits(NamedTuple):
    """What a leaf's splits are held to."""

    gradient: int  # the leaf's pair
    packed: int
    size_bits: int
    min_size: int
    min_hessian: float
    l2: float
    dispersion: float  # the gain that one degree of freedom finds in noise
    lowest: float  # bounds on the values of its children, from monotone constraints
    highest: float


class Ordering(NamedTuple):
    """Scratch for a category."""

    values: Array  # (bins,) float64
    present: Array  # (bins,) uint32
    slots: Array  # (bins,) int32: each bin's place in the order; 0 if it goes with the gaps
    histogram: Array  # (2 * (SLOTS + 1 + LANES),) int64


@inline
def leaf_value(gradient: float, hessian: float, lowest: float, highest: float) -> float:
    return min(max(-gradient / hessian, lowest), highest)


@inline
def _bounded_score(gradient: Vector, hessian: Vector, limits: Limits) -> tuple[Vector, Vector]:
    value = minimum(maximum((0 - gradient) / hessian, limits.lowest), limits.highest)
    return value, 0 - value * (gradient * 2 + hessian * value)


@subroutine
def _scan(histogram: Array, n_bins: int, limits: Limits, direction: int) -> tuple[float, int, int]:
    """The best gain (0 if there is none), with its bin and gap branch. Ties go to the lowest bin."""
    size_mask = (1 << limits.size_bits) - 1
    bounded = direction != 0 or limits.lowest > -np.inf or limits.highest < np.inf
    hessian = (limits.packed >> limits.size_bits) + limits.l2
    value = leaf_value(limits.gradient, hessian, limits.lowest, limits.highest)
    unsplit = -value * (2.0 * limits.gradient + hessian * value)
    floor = unsplit + 1e-12 * abs(unsplit)  # above rounding
    best, choice = splat(floor, LANES), splat(np.int32(0), LANES)
    for gap_branch in range(2 if histogram[1] else 1):
        gap_gradient, gap_packed = histogram[0] * gap_branch, histogram[1] * gap_branch
        for first in range(1, n_bins, LANES):
            pairs, bins = load(histogram, 2 * first, _PAIRS), lane_numbers(LANES) + first
            left, left_packed = every_other(pairs, 0) - gap_gradient, every_other(pairs, 1) - gap_packed
            right_packed = limits.packed - left_packed
            left_hessian = convert(left_packed >> limits.size_bits, np.float64) + limits.l2
            right_hessian = convert(right_packed >> limits.size_bits, np.float64) + limits.l2
            allowed = (bins < n_bins) & (minimum(left_packed & size_mask, right_packed & size_mask) >= limits.min_size)
            allowed &= minimum(left_hessian, right_hessian) >= limits.min_hessian + limits.l2
            left_gradient, right_gradient = convert(left, np.float64), convert(limits.gradient - left, np.float64)
            if bounded:
                left_value, left_score = _bounded_score(left_gradient, left_hessian, limits)
                right_value, right_score = _bounded_score(right_gradient, right_hessian, limits)
                allowed &= (right_value - left_value) * direction >= 0
                score = left_score + right_score
            else:
                squares = left_gradient * left_gradient * right_hessian + right_gradient * right_gradient * left_hessian
                score = squares / (left_hessian * right_hessian)
            score = select(allowed, score, floor)
            choice, best = select(score > best, bins * 2 + gap_branch, choice), maximum(score, best)
    chosen = signed(least(select(best == greatest(best), choice, 2**31 - 1)))
    return greatest(best) - unsplit if chosen else 0.0, chosen >> 1, chosen & 1


@inline
def _order_levels(histogram: Array, n_bins: int, limits: Limits, order: Ordering) -> tuple[float, int]:
    """Sum a category's bins into `order.histogram` by ascending value. Returns the trust in its gain, and its slots.

    A level with few rows in the leaf is drawn toward the leaf's value, and one with very few goes with the gaps.
    """
    size_mask, hessian = (1 << limits.size_bits) - 1, np.float64(limits.packed >> limits.size_bits)
    mean, smoothing = limits.gradient / hessian, hessian / (limits.packed & size_mask) * (limits.min_size - 1) / 2
    n_present, between, least_size = 0, 0.0, max(limits.min_size // 4, 1)
    for level in range(1, n_bins):
        order.present[np.uint64(n_present)] = level
        n_present += (
            histogram[np.uint64(2 * level + 1)] - histogram[np.uint64(2 * level - 1)]
        ) & size_mask >= least_size
    lowest, highest = np.inf, -np.inf
    for k in range(n_present):
        at = np.uint64(2) * order.present[k]
        own = np.float64((histogram[at + np.uint64(1)] - histogram[at - np.uint64(1)]) >> limits.size_bits)
        excess = (histogram[at] - histogram[at - np.uint64(2)]) - mean * own
        order.values[k] = value = excess / (own + smoothing)
        between, lowest, highest = between + excess * value, min(lowest, value), max(highest, value)
    trust = trusted_share(between, limits.dispersion, n_present)
    if n_present <= _FEW_LEVELS:
        trust = 1.0
    if trust == 0 or n_present == 0:
        return 0.0, 0
    n_slots = 1 + (n_present if n_present <= _EXACTLY_ORDERED else SLOTS)
    for at in range(2 * n_slots):
        order.histogram[at] = 0
    for level in range(n_bins):
        order.slots[level] = 0
    rest = load(histogram, 2 * n_bins - 2, 2)
    for k in range(n_present):
        slot, level = 1, signed(order.present[k])
        if n_present <= _EXACTLY_ORDERED:
            for other in range(n_present):
                slot += order.values[other] < order.values[k]
        else:
            slot += int((order.values[k] - lowest) / (highest - lowest) * (SLOTS - 1)) if highest > lowest else 0
        pair = load(histogram, 2 * level, 2) - load(histogram, 2 * level - 2, 2)
        store(order.histogram, 2 * slot, load(order.histogram, 2 * slot, 2) + pair)
        order.slots[level], rest = slot, rest - pair
    for slot in range(n_slots):
        rest += load(order.histogram, 2 * slot, 2)
        store(order.histogram, 2 * slot, rest)
    return trust, n_slots


@inline
def scan_panel(
    features: Features,
    panel: int,
    histograms: Array,
    limits: Limits,
    directions: Array,
    turns: Array,
    first_turn: int,
    n_tried: int,
    order: Ordering,
    best: Any,
    sides: Array,
) -> None:
    """Write the panel's best SPLIT to `best`. For a category, `sides` gets each bin's branch.

    The features tried are the `n_tried` whose `turns` follow `first_turn`.
    """
    best.gain = 0.0
    for feature in range(features.panels[panel], features.panels[panel + 1]):
        if n_tried < len(turns) and (turns[feature] + first_turn) % len(turns) >= n_tried:
            continue
        histogram = histograms[2 * features.starts[feature] :]
        n_bins = n_slots = features.starts[feature + 1] - features.starts[feature]
        trust = 1.0
        if features.n_levels[feature]:
            trust, n_slots = _order_levels(histogram, n_bins, limits, order)
            histogram = order.histogram
        if trust == 0:
            continue
        gain, last, gap_branch = _scan(histogram, n_slots, limits, directions[feature])
        if gain * trust > best.gain:
            best.gain, best.feature, best.bin = gain * trust, feature, last
            best.gradient = histogram[2 * last] - histogram[0] * gap_branch
            best.packed = histogram[2 * last + 1] - histogram[1] * gap_branch
            if not histogram[1]:  # the leaf has no gaps to learn from, so they will go with the greater weight
                gap_branch = signed(best.packed >> limits.size_bits < limits.packed - best.packed >> limits.size_bits)
            best.gap_branch = gap_branch
            for level in range(n_bins if features.n_levels[feature] else 0):
                sides[level] = order.slots[level] > last if order.slots[level] else gap_branch
