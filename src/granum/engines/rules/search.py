"""The condition that best sets a label's rows apart from the others that a rule still covers."""

import math

import numpy as np

from granum.engines.rules.bins import MOST_BINS, Binned
from granum.runtime.kernel import Array, inline, kernel, unsigned
from granum.runtime.partitions import map_partitions

_CELLS = 1 << 22  # in a partition


def histogram(binned: Binned, rows: Array, has: Array, weights: Array) -> Array:
    """(bins, 2): the weight of the rows without the label, and with it."""

    def add_up(start: int, stop: int) -> Array:
        sums = np.zeros((binned.starts[-1], 2))
        _add_rows(binned.rows, binned.starts, rows[start:stop], has, weights, sums.reshape(-1))
        return sums

    first, *others = map_partitions(add_up, len(rows), _CELLS // max(len(binned.features), 1) + 1) or [add_up(0, 0)]
    return sum(others, first)


def best_condition(binned: Binned, sums: Array, lacking: float, having: float, penalty: float) -> tuple[int, Array]:
    """The feature, and which of its bins pass; or -1 if no condition is significant."""
    order, best_order = np.empty((2, MOST_BINS), np.int64)
    cost = penalty * math.log(max(2 * (len(sums) - 2 * len(binned.features)), 1))
    costs = cost, penalty * math.log(2)
    feature, count = _scan(sums, binned.starts, binned.is_category, lacking, having, costs, order, best_order)
    passes = np.zeros(MOST_BINS + 1, bool)
    passes[0] = passes[best_order[:count]] = True
    return feature, passes


@kernel
def _add_rows(bins: Array, starts: Array, rows: Array, has: Array, weights: Array, sums: Array) -> None:
    for at in range(len(rows)):
        row = unsigned(rows[at])
        own, side, weight = bins[row], np.int64(has[row]), weights[row]
        for j in range(len(own)):
            sums[unsigned(2 * (starts[j] + own[j]) + side)] += weight


@inline
def _entropy(lacking: float, having: float) -> float:
    """In nats, for all the rows together."""
    if lacking <= 0 or having <= 0:
        return 0.0
    return having * math.log1p(lacking / having) + lacking * math.log1p(having / lacking)


@inline
def _by_purity(sums: Array, order: Array) -> int:
    """Sort the bins that have rows, the purest first, and count them."""
    count = 0
    for b in range(1, len(sums)):
        if sums[b, 0] + sums[b, 1] > 0:
            at = count
            while at and sums[b, 1] * sums[order[at - 1], 0] > sums[order[at - 1], 1] * sums[b, 0]:
                order[at] = order[at - 1]
                at -= 1
            order[at] = b
            count += 1
    return count


@inline
def _best_cut(
    sums: Array, order: Array, lacking: float, having: float, cost: float, to_beat: float
) -> tuple[int, float]:
    """How many bins of `order` should pass, beside the gaps, and the gain; 0 if no cut is better than `to_beat`."""
    entropy, odds, found = _entropy(lacking, having), 1 + lacking / having, 0
    n, p = sums[0, 0], sums[0, 1]
    for k in range(len(order) - 1):
        b = unsigned(order[k])
        n += sums[b, 0]
        p += sums[b, 1]
        lift = odds * p / (p + n)
        if sums[b, 1] > 0 and p * (lift - 1) > to_beat:  # the bound spares most of the logarithms
            gain = p * math.log(lift)
            if gain > to_beat and entropy - _entropy(n, p) - _entropy(lacking - n, having - p) > cost:
                found, to_beat = k + 1, gain * (1 + 1e-9)
    return found, to_beat


@kernel
def _scan(
    sums: Array,
    starts: Array,
    is_category: Array,
    lacking: float,
    having: float,
    costs: tuple[float, float],
    order: Array,
    best_order: Array,
) -> tuple[int, int]:
    """By FOIL's gain, among conditions whose information pays for naming them. The passing bins lead `best_order`."""
    best_feature, best_count, best_gain = -1, 0, 1e-9 * having
    for j in range(len(is_category)):
        own = sums[starts[j] : starts[j + 1]]
        for direction in range(1 if is_category[j] else 2):
            count, cost = len(own) - 1, costs[0]
            if is_category[j]:
                count = _by_purity(own, order)
                cost += costs[1] * max(count - 2, 0)
            else:
                for k in range(count):
                    order[k] = count - k if direction else k + 1
            found, gain = _best_cut(own, order[:count], lacking, having, cost, best_gain)
            if found:
                best_feature, best_count, best_gain = j, found, gain
                for k in range(found):
                    best_order[k] = order[k]
    return best_feature, best_count
