"""The nodes at one depth, and their rows as integers that add up exactly.

Each node has its own scale, so a light node or a narrow range of targets loses no digits to the rest of the tree.
"""

import math
from typing import NamedTuple

import numpy as np

from granum.runtime.kernel import Array, inline, kernel, signed

# The channels of a sum of rows. TARGET is weight times target, scaled to between 0 and 1, in a node that has numbers
# or two classes; one with more classes has the weight of each from TARGET on.
SIZE, WEIGHT, TARGET = range(3)
NARROW = TARGET + 1
UNIT = 2.0**-61  # a node's total weight is between a half and the whole of 1 / UNIT

_TARGET_STEPS = 2.0**32

SUMMARY = np.dtype(
    [
        ("weight", "f8"),
        ("size", "f8"),
        ("size_scale", "f8"),  # from a size to its amount
        ("gain_scale", "f8"),  # from a gain in amounts times UNIT to the caller's units
        ("squares", "f8"),  # the sum of weight times target squared, as an amount; for numbers only
        ("width", "i8"),  # its channels; 0 if the node is not to be split
    ]
)


class Rules(NamedTuple):
    criterion: int
    by_ratio: bool  # whether features are compared by gain ratio
    cautious: bool  # whether C4.5's corrections apply
    fractions: bool  # whether a row with a gap takes every branch
    n_classes: int  # 0 for numbers
    most_branches: int  # a category with up to this many levels gets a branch for each
    min_split: float
    min_leaf: float
    min_gain: float
    n_tried: int  # features that a node chooses among
    random_ties: bool  # whether equally good features are drawn among, which makes an ensemble's trees differ more


class Level(NamedTuple):
    bounds: Array  # (nodes + 1,) int64: where each node's rows start
    rows: Array  # uint32: their places in the table
    targets: Array  # float64: numbers or class codes
    weights: Array  # float64
    sizes: Array  # float64: what each counts toward the size of a node; empty if that is its weight


class Amounts(NamedTuple):
    summaries: Array  # (nodes,) SUMMARY
    totals: Array  # (nodes, channels) int64
    pairs: Array  # (rows * 2,) int64: each row's WEIGHT and its TARGET or, among many classes, its channel
    sizes: Array  # (rows,) int64; empty if the weights stand for them


def measure(level: Level, rules: Rules, may_split: bool) -> tuple[Array, Amounts]:
    """Each node's class weights or mean, and the amounts of those that may be split."""
    n_nodes, n_rows = len(level.bounds) - 1, len(level.rows) * may_split
    values = np.zeros((n_nodes, max(rules.n_classes, 1)))
    amounts = Amounts(
        np.zeros(n_nodes, SUMMARY),
        np.zeros((n_nodes, TARGET + values.shape[1]), np.int64),
        np.empty(2 * n_rows, np.int64),
        np.empty(n_rows if len(level.sizes) else 0, np.int64),
    )
    min_split = rules.min_split if may_split else np.inf
    _measure(*level, rules.n_classes, min_split, values, *amounts, np.empty(rules.n_classes, np.int64))
    return values, amounts


@inline
def _power_above(value: float) -> float:
    return math.ldexp(1.0, math.frexp(value)[1])


@kernel(reorder=True)
def _measure(
    bounds: Array,
    _: Array,
    all_targets: Array,
    all_weights: Array,
    all_sizes: Array,
    n_classes: int,
    min_split: float,
    values: Array,
    summaries: Array,
    totals: Array,
    all_pairs: Array,
    size_amounts: Array,
    channels: Array,
) -> None:
    for node in range(len(summaries)):
        start, stop, summary = bounds[node], bounds[node + 1], summaries[node]
        if start == stop:
            continue
        targets, weights, sizes = all_targets[start:stop], all_weights[start:stop], all_sizes[start:stop]
        if n_classes:
            weight, lowest, highest, n_present = _weigh_classes(targets, weights, values[node], channels)
        else:
            weight, lowest, highest, values[node, 0] = _weigh_numbers(targets, weights)
            n_present = 0
        size = 0.0 if len(sizes) else weight
        for i in range(len(sizes)):
            size += sizes[i]
        summary.weight, summary.size = weight, size
        if highest - lowest < 1e-290 or size < min_split:
            continue
        scale, pairs = 1 / (UNIT * _power_above(weight)), all_pairs[2 * start : 2 * stop]
        span = 1.0 if n_classes else _power_above(highest - lowest)
        summary.gain_scale = span * span / (scale * UNIT)
        if n_present > 2:
            summary.width = TARGET + n_present
            _count_classes(targets, weights, scale, channels, pairs, totals[node])
        else:
            summary.width, steps = NARROW, _TARGET_STEPS / (highest - lowest if n_classes else span)
            summary.squares = _count_numbers(targets, weights, scale, lowest, steps, pairs, totals[node])
        summary.size_scale, total = 1 / (UNIT * _power_above(size)), 0
        counted = size_amounts[start:stop]
        for i in range(len(sizes)):
            counted[i] = signed(sizes[i] * summary.size_scale)
            total += counted[i]
        totals[node, SIZE] = total if len(sizes) else totals[node, WEIGHT]


@inline
def _weigh_classes(targets: Array, weights: Array, counts: Array, channels: Array) -> tuple[float, float, float, int]:
    """Fill `counts`, and number the classes present. Returns the weight, the first and last class, and how many."""
    if len(counts) == 2:
        first = second = 0.0
        for i in range(len(targets)):
            first, second = first + weights[i] * (1 - targets[i]), second + weights[i] * targets[i]
        counts[0], counts[1] = first, second
    else:
        for i in range(len(targets)):
            counts[np.uint64(signed(targets[i]))] += weights[i]
    weight, lowest, highest, n_present = 0.0, 0.0, 0.0, 0
    for k in range(len(counts)):
        if counts[k] > 0:
            lowest, highest, channels[k] = lowest if n_present else k, k, TARGET + n_present
            weight, n_present = weight + counts[k], n_present + 1
    return weight, lowest, highest, n_present


@inline
def _weigh_numbers(targets: Array, weights: Array) -> tuple[float, float, float, float]:
    """The weight, the least and greatest target, and the mean, which is exact if those two are one."""
    origin = lowest = highest = targets[0]
    weight = excess = 0.0
    for i in range(len(targets)):
        weight, excess = weight + weights[i], excess + weights[i] * (targets[i] - origin)
    for i in range(len(targets)):
        lowest, highest = targets[i] if targets[i] < lowest else lowest, targets[i] if targets[i] > highest else highest
    return weight, lowest, highest, origin + excess / weight


@inline
def _count_classes(targets: Array, weights: Array, scale: float, channels: Array, pairs: Array, totals: Array) -> None:
    total = 0
    for i in range(len(targets)):
        amount, channel = max(signed(weights[i] * scale), 1), channels[np.uint64(signed(targets[i]))]
        pairs[2 * i], pairs[2 * i + 1] = amount, channel
        totals[np.uint64(channel)] += amount
        total += amount
    totals[WEIGHT] = total


@inline
def _count_numbers(
    targets: Array, weights: Array, scale: float, lowest: float, steps: float, pairs: Array, totals: Array
) -> float:
    total_weight, total_target, squares = 0, 0, 0.0
    for i in range(len(targets)):
        # Rounding the target before weighting it makes a whole weight the same as so many rows.
        weight, target = weights[i] * scale, np.rint((targets[i] - lowest) * steps) * (1 / _TARGET_STEPS)
        weight = weight if weight > 1 else 1.0
        first, second = signed(weight), signed(weight * target)
        pairs[np.uint64(2 * i)], pairs[np.uint64(2 * i + 1)] = first, second
        total_weight, total_target = total_weight + first, total_target + second
        squares += weight * target * target
    totals[WEIGHT], totals[TARGET] = total_weight, total_target
    return squares
