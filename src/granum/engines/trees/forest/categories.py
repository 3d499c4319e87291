"""Categories in a tile: a node orders the levels by their mean target, and then cuts them like a number.

For two classes or a numeric target that order holds the best of all subsets (Fisher, 1958). More classes are each given
a random number, anew at each node, and the mean of that orders the levels.
"""

from typing import NamedTuple

import numpy as np

from granum.engines.trees.forest.search import LANES, Tile
from granum.runtime.kernel import Array, inline
from granum.runtime.seeds import random_fraction
from granum.runtime.vector import load, store

_RESOLUTION = 1 << 14  # keys over the range of the levels' means
_FEW_LEVELS = 16  # a feature with no more in the node is still cut when nothing better is tried
_LAST_RESORT = 1e-6


class Levels(NamedTuple):
    moments: Array  # (rows * 4,) float64: each row's weight, weight * centred target, weight squared, and a spare
    totals: Array  # ((levels + 1) * 4,) float64: the same by key; zero between uses
    present: Array  # (levels + 2,) uint32: the keys met
    keys: Array  # (levels + 1,) int32: each one's place in the order


@inline
def centre_targets(levels: Levels, node: Tile, pair_ends: Array, of_classes: bool, state: Array) -> float:
    """Fill `moments` for a node, and return its target's variance."""
    moments, amounts = levels.moments, node.amounts
    weight = total = squared_weights = 0.0
    start = 0
    for stop in pair_ends:
        even, odd = (random_fraction(state), random_fraction(state)) if len(pair_ends) > 1 else (0.0, 1.0)
        for i in range(np.uint64(start), np.uint64(stop)):
            first, second = amounts[np.uint64(2) * i], amounts[np.uint64(2) * i + np.uint64(1)]
            own, weighted = first + second * of_classes, first * even + second * odd
            at = np.int64(i) * 4
            moments[at], moments[at + 1], moments[at + 2] = own, weighted, own * own
            weight, total, squared_weights = weight + own, total + weighted, squared_weights + own * own
        start = stop
    mean, squares = total / weight, 0.0
    for i in range(start):
        centred = moments[4 * i + 1] - mean * moments[4 * i]
        moments[4 * i + 1] = centred
        squares += centred * centred / moments[4 * i]
    return squares / max(weight - squared_weights / weight, 1e-9 * weight)


@inline
def order_levels(levels: Levels, keys: Array, lane: int, count: int, variance: float) -> float:
    """Replace a lane's codes by keys in the order of the levels' means, and return the share of its gain to trust.

    Ordering levels by the target finds a gain in pure noise, the more the more levels there are. So the spread between
    levels that chance would give is taken off, as in an analysis of variance, with a margin when they are many.
    """
    totals, present, n_present = levels.totals, levels.present, np.uint64(0)
    column = keys[lane:].view(np.uint32)
    for i in range(count):
        key = column[np.uint64(i * LANES)]
        present[n_present] = key
        n_present += np.uint64(totals[np.uint64(4) * key] == 0)
        store(totals, 4 * key, load(totals, 4 * key, 4) + load(levels.moments, 4 * i, 4))
    met = present[: np.int64(n_present)]
    lowest, highest, between, chance = np.inf, -np.inf, 0.0, 0.0
    for key in met:
        at = np.uint64(4) * key
        inverse = 1 / totals[at]
        mean = totals[at + np.uint64(1)] * inverse
        lowest, highest = min(lowest, mean), max(highest, mean)
        between += mean * totals[at + np.uint64(1)]
        chance += totals[at + np.uint64(2)] * inverse
        totals[at + np.uint64(3)] = mean
    freedom = max(len(met) - 2, 0)  # one cut between two levels is no freer than a cut of a number
    chance *= variance / len(met) * (freedom + 2 * max(np.sqrt(2.0 * freedom) - 4, 0.0))
    trust = 1 - chance / between if between > chance else 0.0
    if len(met) <= _FEW_LEVELS:
        trust = max(trust, _LAST_RESORT)
    scale = _RESOLUTION / (highest - lowest)
    reordered = trust > 0 and len(met) > 2 and scale < np.inf
    for key in met:
        at = np.uint64(4) * key
        if reordered:
            levels.keys[key] = 1 + int((totals[at + np.uint64(3)] - lowest) * scale) if key else 0
        store(totals, at, load(totals, at, 4) * 0)
    if reordered:
        for i in range(count):
            column[np.uint64(i * LANES)] = levels.keys[column[np.uint64(i * LANES)]]
    elif trust == 0:
        for i in range(count):
            column[np.uint64(i * LANES)] = 0
    return trust
