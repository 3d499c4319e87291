"""Each node's best split: a candidate from every feature, and the choice among them."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from granum.engines.trees.exact.categories import new_condensed, new_ordering, search_categories
from granum.engines.trees.exact.level import UNIT, WEIGHT, Amounts, Rules
from granum.engines.trees.exact.lists import Lists, feature_span
from granum.engines.trees.exact.scan import (
    CANDIDATE,
    MULTIWAY,
    NO_ZEROS,
    OF_NUMBERS,
    ZEROS,
    Tally,
    add_up,
    new_tally,
    node_rows,
    scan,
)
from granum.runtime.kernel import Array, inline, kernel
from granum.runtime.partitions import partitions
from granum.runtime.seeds import random_below
from granum.runtime.threads import parallel_map, thread_count

_MOST_CANDIDATES = 1 << 18  # held at one time
_LEAST_TASK, _MOST_TASK = 60_000, 10_000_000  # entries: worth a hand-off, and brief enough for Ctrl-C
_TIE = 1e-12  # gains that are this close, relatively, are the same but for rounding


class Features(NamedTuple):
    """Those that a tree may use."""

    numbers: Array  # int64
    categories: Array  # int64
    n_levels: Array  # int64, for each of `categories`
    sparse: Array  # bool, for each feature of the sparse block
    many_levels: float  # under C4.5's corrections, a category with this many is left out of the mean gain
    best_wins: bool  # whether all compete by gain alone, so that the others' gains need not be known


def task_spans(n_items: int, n_entries: int) -> list[tuple[int, int]]:
    """Ranges of items, each a task's share of work on `n_entries`."""
    if n_entries < 2 * _LEAST_TASK or not n_items:
        return [(0, n_items)] if n_items else []
    n_threads = thread_count()
    n_tasks = max(min(3 * n_threads if n_threads > 1 else 1, n_entries // _LEAST_TASK), n_entries // _MOST_TASK)
    return partitions(n_items, -(-n_items // n_tasks))


def run_tasks(tasks: list[Callable[[], None]], n_entries: int) -> None:
    if n_entries < 2 * _LEAST_TASK:
        for task in tasks:
            task()
    else:
        parallel_map(lambda task: task(), tasks)


def best_splits(
    nodes: Array, lists: Lists, bounds: Array, amounts: Amounts, features: Features, rules: Rules, state: Array
) -> Array:
    """The CANDIDATE that each of the given nodes chooses, with its gain in the caller's units."""
    n_dense, n_sparse = len(lists.dense), len(features.sparse)
    chosen = np.zeros(len(nodes), CANDIDATE)
    ends = np.arange(len(nodes) + 1) * n_dense
    if n_sparse:
        ends[1:] += np.cumsum(np.minimum(np.diff(lists.bounds)[nodes], n_sparse))
    first = 0
    while first < len(nodes):
        stop = max(first + 1, int(ends.searchsorted(ends[first] + _MOST_CANDIDATES)) - 1)
        batch, offsets = nodes[first:stop], ends[first : stop + 1] - ends[first]
        candidates = np.zeros(offsets[-1], CANDIDATE)
        _search(batch, lists, bounds, amounts, features, rules, offsets, candidates)
        _choose(batch, amounts, features.many_levels, rules, state, offsets, candidates, chosen[first:])
        first = stop
    return chosen


def _search(
    nodes: Array,
    lists: Lists,
    bounds: Array,
    amounts: Amounts,
    features: Features,
    rules: Rules,
    offsets: Array,
    candidates: Array,
) -> None:
    first_node, stop_node = nodes[0], nodes[-1] + 1
    n_rows = int(bounds[stop_node] - bounds[first_node])
    n_stored = 4 * int(lists.bounds[stop_node] - lists.bounds[first_node])  # a sparse entry takes longer

    def numbers(first: int, stop: int) -> None:
        some = features.numbers[first:stop], features.best_wins
        _search_numbers(lists.dense, *some, nodes, bounds, amounts, rules, new_tally(amounts), offsets, candidates)

    def categories(first: int, stop: int) -> None:
        some = features.categories[first:stop], features.n_levels[first:stop]
        tally, order, condensed = new_tally(amounts), new_ordering(n_rows), new_condensed(n_rows, amounts)
        outputs = offsets, candidates, np.zeros(1, CANDIDATE)
        search_categories(lists.dense, *some, nodes, bounds, amounts, rules, tally, order, condensed, *outputs)

    def sparse(first: int, stop: int) -> None:
        tally = new_tally(amounts)
        _search_sparse(
            lists, features.sparse, nodes[first:stop], bounds, amounts, rules, tally, offsets[first:], candidates
        )

    n_numbers, n_categories = len(features.numbers), len(features.categories)
    work = (
        (sparse, len(nodes) if n_stored else 0, n_stored),
        (categories, n_categories, 3 * n_rows * n_categories),
        (numbers, n_numbers, n_rows * n_numbers),
    )
    tasks: list[Callable[[], None]] = [
        partial(search, *span) for search, n_items, n_entries in work for span in task_spans(n_items, n_entries)
    ]
    run_tasks(tasks, n_stored + n_rows * (n_numbers + 3 * n_categories))


@kernel
def _search_numbers(
    dense: Array,
    features: Array,
    best_wins: bool,
    nodes: Array,
    bounds: Array,
    amounts: Amounts,
    rules: Rules,
    tally: Tally,
    offsets: Array,
    candidates: Array,
) -> None:
    for k in range(len(nodes)):
        node = nodes[k]
        rows, start, stop = node_rows(amounts, bounds, node), bounds[node], bounds[node + 1]
        floor = 0.0
        for feature in features:
            found = candidates[offsets[k] + feature]
            found.feature = feature
            scan(dense[feature, start:stop], NO_ZEROS, OF_NUMBERS, floor, rows, rules, tally, found)
            floor = max(floor, found.gain * best_wins)


@kernel
def _search_sparse(
    lists: Lists,
    usable: Array,
    nodes: Array,
    bounds: Array,
    amounts: Amounts,
    rules: Rules,
    tally: Tally,
    offsets: Array,
    candidates: Array,
) -> None:
    n_dense, zeros = len(lists.dense), tally.sums[ZEROS]
    for k in range(len(nodes)):
        node = nodes[k]
        rows, n_rows = node_rows(amounts, bounds, node), bounds[node + 1] - bounds[node]
        start, at = lists.bounds[node], offsets[k] + n_dense
        while start < lists.bounds[node + 1]:
            positive, stop = feature_span(lists.keys, start, lists.bounds[node + 1])
            entries, feature = lists.sparse[start:stop], lists.keys[start] >> 1
            if usable[feature]:
                add_up(entries, rows, zeros)
                for channel in range(rows.width):
                    zeros[channel] = rows.totals[channel] - zeros[channel]
                found = candidates[at]
                found.feature, found.source, at = n_dense + feature, start, at + 1
                zeros_at = positive - start if len(entries) < n_rows else NO_ZEROS
                scan(entries, zeros_at, OF_NUMBERS, 0.0, rows, rules, tally, found)
            start = stop


@inline
def _keep_sample(candidates: Array, n_tried: int, state: Array) -> None:
    """Leave `n_tried` of the valid candidates, each set as likely as any other."""
    n_left = 0
    for k in range(len(candidates)):
        n_left += candidates[k].n_branches > 0
    for k in range(len(candidates) if n_left > n_tried else 0):
        if candidates[k].n_branches:
            if random_below(state, n_left) < n_tried:
                n_tried -= 1
            else:
                candidates[k].n_branches = 0
            n_left -= 1


@inline
def _mean_gain(candidates: Array, least: float, many_levels: float) -> float:
    total, count = 0.0, 0
    for k in range(len(candidates)):
        found = candidates[k]
        if found.n_branches and (found.n_branches <= many_levels if found.cut == MULTIWAY else found.gain > least):
            total, count = total + found.gain, count + 1
    return total / max(count, 1)


@kernel
def _choose(
    nodes: Array,
    amounts: Amounts,
    many_levels: float,
    rules: Rules,
    state: Array,
    offsets: Array,
    all_candidates: Array,
    chosen: Array,
) -> None:
    for k in range(len(nodes)):
        candidates, weight = all_candidates[offsets[k] : offsets[k + 1]], amounts.totals[nodes[k], WEIGHT] * UNIT
        if rules.n_tried < len(candidates):
            _keep_sample(candidates, rules.n_tried, state)
        least = 1e-6 * weight if rules.cautious else -1.0
        if rules.by_ratio:  # a lopsided split has a high ratio for little gain, so only the better half compete
            least = max(least, _mean_gain(candidates, least, many_levels) - 1e-3 * weight)
        best, n_best, scale = -1.0, 0, amounts.summaries[nodes[k]].gain_scale
        for j in range(len(candidates)):
            found = candidates[j]
            if found.n_branches and found.gain > least and found.gain * scale >= rules.min_gain:
                score = found.gain / max(found.spread, 1e-300) if rules.by_ratio else found.gain
                if score > best * (1 + _TIE):
                    best, n_best, chosen[k] = score, 1, found
                elif rules.random_ties and score >= best * (1 - _TIE):
                    n_best += 1
                    if random_below(state, n_best) == 0:
                        chosen[k] = found
        chosen[k].gain *= scale
