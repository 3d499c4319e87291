"""Categories in a tile: a node orders the levels by their mean target, and then cuts them like a number.

For two classes or a numeric target that order holds the best of all subsets (Fisher, 1958). More classes are each given
a random number, anew at each node, and the mean of that orders the levels.
"""

from typing import NamedTuple

import numpy as np

from granum.engines.trees.forest.search import LANES
from granum.engines.trees.impurity import trusted_share
from granum.runtime.kernel import Array, inline, signed
from granum.runtime.seeds import scramble
from granum.runtime.vector import concatenate, interleave, lane, load, splat, store

_RESOLUTION = 1 << 14  # keys over the range of the levels' means
FEW_LEVELS = 16  # a feature with no more in the node is still cut when nothing better is tried
LAST_RESORT = 1e-6


class Levels(NamedTuple):
    moments: Array  # (rows * 4,) float64: each row's weight, weight * target, 1 and target
    totals: Array  # (4 * (levels + 1) * 4,) float64: the same by key; zero between uses
    present: Array  # (levels + 2,) uint32: the keys met
    keys: Array  # (levels + 1,) uint32: each one's place in the order


@inline
def list_moments(
    levels: Levels, members: Array, amounts: Array, of_classes: bool, salt: np.uint64
) -> tuple[float, float]:
    """Fill `moments` for a node. Returns its targets' mean and variance, with every row counted once."""
    origin, total, squares = 0.0 if of_classes else amounts[1] / amounts[0], 0.0, 0.0
    value, label = 0.0, np.uint64(2**32)
    for i in range(len(members)):
        first, second = amounts[np.uint64(2 * i)], amounts[np.uint64(2 * i + 1)]
        if not of_classes:
            weight, value = first, second / first - origin
        else:
            weight = first + second
            if members[i] >> np.uint64(32) != label:
                label = members[i] >> np.uint64(32)
                value = np.int32(scramble(salt + label)) * 2.0**-31
        targets = interleave(splat(1.0, 1), splat(value, 1))
        store(levels.moments, 4 * i, concatenate(targets * weight, targets))
        total, squares = total + value, squares + value * value
    mean = total / len(members)
    return mean, (squares - total * mean) / (len(members) - 1)


@inline
def _add_up(levels: Levels, column: Array, count: int, n_levels: int) -> int:
    """Sum the moments by level, list the levels present, and return how many they are."""
    totals, present, n_present = levels.totals, levels.present, np.uint64(0)
    if count < n_levels:
        for i in range(count):
            key = column[np.uint64(i * LANES)]
            before = load(totals, 4 * key, 4)
            present[n_present] = key
            n_present += np.uint64(lane(before, 0) == 0)
            store(totals, 4 * key, before + load(levels.moments, 4 * i, 4))
    else:
        # With few levels, rows take turns among four copies of the totals, so that an add seldom waits for the last.
        step = 4 * (n_levels + 1) if count > 8 * n_levels else 0
        for i in range(count):
            at = 4 * signed(column[np.uint64(i * LANES)]) + (i & 3) * step
            store(totals, at, load(totals, at, 4) + load(levels.moments, 4 * i, 4))
        for at in range(0, step, 4):
            for copy in range(at + step, 4 * step, step):
                store(totals, at, load(totals, at, 4) + load(totals, copy, 4))
                store(totals, copy, splat(0.0, 4))
        for level in range(n_levels + 1):
            present[n_present] = level
            n_present += np.uint64(totals[np.uint64(4 * level)] != 0)
    return signed(n_present)


@inline
def _trust(totals: Array, present: Array, mean: float, variance: float) -> float:
    between = 0.0
    for key in present:
        sums = load(totals, 4 * key, 4)
        excess = lane(sums, 3) - mean * lane(sums, 2)
        between += excess * excess / lane(sums, 2)
    return trusted_share(between, variance, len(present))


@inline
def order_levels(levels: Levels, keys: Array, count: int, n_levels: int, mean: float, variance: float) -> float:
    """Replace the codes in the first lane of `keys` by their levels' order. Returns the share of its gain to trust."""
    totals, column = levels.totals, keys.view(np.uint32)
    present = levels.present[: _add_up(levels, column, count, n_levels)]
    trust = _trust(totals, present, mean, variance) if len(present) > 2 else 1.0
    if trust > 0 and len(present) > 2:
        lowest, highest = np.inf, -np.inf
        for key in present:
            at = np.uint64(4) * key
            totals[at] = level_mean = totals[at + np.uint64(1)] / totals[at]
            lowest, highest = min(lowest, level_mean), max(highest, level_mean)
        scale = _RESOLUTION / max(highest - lowest, 1e-300)
        for key in present:
            levels.keys[key] = 1 + int((totals[np.uint64(4) * key] - lowest) * scale)
        levels.keys[0] = 0
        for i in range(count):
            column[np.uint64(i * LANES)] = levels.keys[column[np.uint64(i * LANES)]]
    elif len(present) > FEW_LEVELS:
        for i in range(count):
            column[np.uint64(i * LANES)] = 0
    for key in present:
        store(totals, 4 * key, splat(0.0, 4))
    return max(trust, LAST_RESORT)
