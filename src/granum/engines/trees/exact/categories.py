"""Splits of a category: a branch for each level, or two subsets of the levels.

For numbers and two classes, the best subset is a cut of the levels in order of their mean (Fisher, 1958). With more
classes, the orders by the share of each of the heaviest few are tried.
"""

from typing import NamedTuple

import numpy as np

from granum.engines.trees.exact.level import NARROW, SIZE, TARGET, UNIT, WEIGHT, Amounts, Rules
from granum.engines.trees.exact.lists import IS_GAP, MOST_ROWS, STARTS_RUN, count_gaps, run_end
from granum.engines.trees.exact.scan import (
    GAPS,
    MULTIWAY,
    NO_ZEROS,
    OF_LEVELS,
    RUNNING,
    WHOLE,
    Candidate,
    NodeRows,
    Tally,
    add_up,
    entropy_of,
    least_size,
    node_rows,
    scan,
    surprise,
)
from granum.engines.trees.impurity import ENTROPY, GINI, trusted_share
from granum.runtime.kernel import Array, inline, kernel, signed

_FEW_LEVELS = 8  # with no more in the node, a gain is taken at face value
_MOST_ORDERS = 4
_LAST_RESORT = 1e-6


class Ordering(NamedTuple):
    entries: Array  # uint32: a node's list, with the levels in order of their mean
    keys: Array  # int64: each level's mean and number
    starts: Array  # int64: where each level starts in the original list


def new_ordering(n_rows: int) -> Ordering:
    return Ordering(np.empty(n_rows, np.uint32), np.empty(n_rows, np.int64), np.empty(n_rows + 1, np.int64))


class Condensed(NamedTuple):
    """A list in which the rows of one level, and among many classes of one class, have become one row."""

    entries: Array
    pairs: Array
    sizes: Array


def new_condensed(n_rows: int, amounts: Amounts) -> Condensed:
    sizes = np.empty(n_rows if len(amounts.sizes) else 0, np.int64)
    return Condensed(np.empty(n_rows, np.uint32), np.empty(2 * n_rows, np.int64), sizes)


@inline
def _condense(entries: Array, rows: NodeRows, sums: Array, out: Condensed) -> int:
    """After this one pass over the rows, all the work is on levels. Returns the length of the new list."""
    start, count = 0, 0
    while start < len(entries):
        stop, flags = run_end(entries, start), signed(entries[start] & IS_GAP | STARTS_RUN)
        add_up(entries[start:stop], rows, sums)
        for channel in range(TARGET, rows.width):
            first, second = (sums[WEIGHT], sums[TARGET]) if rows.width == NARROW else (sums[channel], channel)
            if first:
                out.entries[count], out.pairs[2 * count], out.pairs[2 * count + 1] = count << 2 | flags, first, second
                if len(out.sizes):
                    out.sizes[count] = sums[SIZE] * (flags & STARTS_RUN)
                count, flags = count + 1, flags & IS_GAP
        start = stop
    return count


@inline
def _sort(keys: Array) -> None:
    """Shell's sort, since a kernel cannot allocate."""
    step = len(keys)
    while step > 1:
        step = step * 4 // 9 | 1 if step > 12 else 1
        for i in range(step, len(keys)):
            key, place = keys[i], i
            while place >= step and keys[np.uint64(place - step)] > key:
                keys[np.uint64(place)] = keys[np.uint64(place - step)]
                place -= step
            keys[np.uint64(place)] = key


@inline
def order_levels(entries: Array, channel: int, rows: NodeRows, sums: Array, order: Ordering) -> tuple[int, float]:
    """Fill `order` by the levels' means of a channel. Returns how many they are, and the squares between them."""
    n_gaps, n_levels, between = count_gaps(entries), 0, 0.0
    start, mean = 0, rows.totals[channel] / rows.totals[WEIGHT]
    while start < len(entries):
        stop = run_end(entries, start)
        add_up(entries[start:stop], rows, sums)
        level_mean = sums[channel] / sums[WEIGHT]
        between += sums[WEIGHT] * (level_mean - mean) ** 2
        if start >= n_gaps:
            order.keys[n_levels], order.starts[n_levels] = int(level_mean * 2.0**32) * MOST_ROWS + n_levels, start
            n_levels += 1
        start = stop
    order.starts[n_levels] = start
    _sort(order.keys[:n_levels])
    filled = 0
    for k in range(-1, n_levels):
        level = order.keys[max(k, 0)] & MOST_ROWS - 1
        run = entries[:n_gaps] if k < 0 else entries[order.starts[level] : order.starts[level + 1]]
        target = order.entries[filled:]
        for i in range(len(run)):
            target[i] = run[i]
        filled += len(run)
    return n_levels, between


@inline
def _trust(between: float, squares: float, size: float, n_levels: int) -> float:
    if n_levels <= _FEW_LEVELS:
        return 1.0
    return max(trusted_share(between, squares / (size - 1), n_levels), _LAST_RESORT)


@inline
def _rate_multiway(entries: Array, rows: NodeRows, rules: Rules, sums: Array, out: Candidate) -> float:
    """Returns the squares between the levels. The last branch takes gaps and the levels that the node lacks."""
    n_gaps, branch, known = count_gaps(entries), sums[RUNNING], sums[WHOLE]
    start = n_gaps if rules.fractions else 0
    add_up(entries[:start], rows, sums[GAPS])
    for channel in range(rows.width):
        known[channel] = rows.totals[channel] - sums[GAPS, channel]
    n_levels, n_large, between, entropy, whole = 0, 0, 0.0, 0.0, rows.totals[WEIGHT]
    spread = surprise(sums[GAPS, WEIGHT], whole)
    while start < len(entries):
        stop = run_end(entries, start)
        add_up(entries[start:stop], rows, branch)
        for channel in range(TARGET, rows.width):
            between += branch[WEIGHT] * (branch[channel] / branch[WEIGHT] - known[channel] / known[WEIGHT]) ** 2
        if rules.criterion == ENTROPY:
            entropy, spread = entropy + entropy_of(branch, rows.width), spread + surprise(branch[WEIGHT], whole)
        n_large += branch[SIZE] >= least_size(rows, rules.min_leaf)
        n_levels, start = n_levels + (start >= n_gaps), stop
    if n_large >= 2:
        out.gain = between * UNIT * (1 + (rules.criterion == GINI and rows.width == NARROW))
        if rules.criterion == ENTROPY:
            out.gain = max(entropy_of(known, rows.width) - entropy, 0.0)
        out.spread, out.cut, out.n_branches = spread, MULTIWAY, n_levels + 1
    return between


@inline
def _squares(rows: NodeRows, channel: int, of_numbers: float) -> float:
    """The sum of squares of a channel about its mean."""
    total = np.float64(rows.totals[channel])
    return (of_numbers if rows.width == NARROW else total) - total * total / rows.totals[WEIGHT]


@inline
def _is_heavy(rows: NodeRows, channel: int) -> bool:
    heavier = 0
    for other in range(TARGET, rows.width):
        heavier += rows.totals[other] + (other < channel) > rows.totals[channel]
    return heavier < _MOST_ORDERS


@kernel
def search_categories(
    dense: Array,
    features: Array,
    n_levels: Array,
    nodes: Array,
    bounds: Array,
    amounts: Amounts,
    rules: Rules,
    tally: Tally,
    order: Ordering,
    condensed: Condensed,
    offsets: Array,
    candidates: Array,
    trial: Array,
) -> None:
    for k in range(len(nodes)):
        node = nodes[k]
        own, summary = node_rows(amounts, bounds, node), amounts.summaries[node]
        rows = NodeRows(condensed.pairs, condensed.sizes, own.totals, own.width, own.size_scale, own.row_weight)
        for j in range(len(features)):
            feature = features[j]
            listed, at = dense[feature, bounds[node] : bounds[node + 1]], offsets[k] + feature
            if run_end(listed, signed(0)) == len(listed):
                continue
            entries = condensed.entries[: _condense(listed, own, tally.sums[RUNNING], condensed)]
            if n_levels[j] <= rules.most_branches:
                between, squares = _rate_multiway(entries, rows, rules, tally.sums, candidates[at]), 0.0
                if not rules.by_ratio:  # the ratio has its own charge for many branches
                    for channel in range(TARGET, rows.width):
                        squares += _squares(rows, channel, summary.squares)
                    candidates[at].gain *= _trust(between, squares, summary.size, candidates[at].n_branches - 1)
            else:
                for channel in range(TARGET, rows.width):
                    if not _is_heavy(rows, channel):
                        continue
                    n_present, between = order_levels(entries, channel, rows, tally.sums[RUNNING], order)
                    found = trial[0]
                    found.n_branches, found.source = 0, channel
                    scan(order.entries[: len(entries)], NO_ZEROS, OF_LEVELS, 0.0, rows, rules, tally, found)
                    found.gain *= _trust(between, _squares(rows, channel, summary.squares), summary.size, n_present)
                    if found.n_branches and (not candidates[at].n_branches or found.gain > candidates[at].gain):
                        candidates[at] = found
                    if n_present <= 2:
                        break
            candidates[at].feature = feature
