"""Handing a level's rows and lists to the next, with every list still in order.

A row that is shared out comes first in each child, so that it has one number in all of them.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from granum.engines.trees.exact.level import Level
from granum.engines.trees.exact.lists import IS_GAP, MARGIN, MOST_ROWS, STARTS_RUN, Lists, row_of
from granum.engines.trees.exact.search import run_tasks, task_spans
from granum.engines.trees.exact.split import EVERY_BRANCH, Splits
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array, inline, kernel, signed
from granum.runtime.vector import (
    Vector,
    bits,
    compress,
    convert,
    count_bits,
    gather,
    lane_numbers,
    load,
    select,
    splat,
    store,
)

_LANES = 16
_ALL_LANES = (1 << _LANES) - 1


class Moves(NamedTuple):
    bounds: Array  # the level's
    child_bounds: Array  # the next level's
    places: Array  # uint32, for each row of the level: its number in its child << 2 | the low bit of its branch
    n_shared: Array  # int64, for each split


def divide_rows(level: Level, splits: Splits) -> tuple[Level, Moves]:
    n_children = splits.children[-1]
    bounds, n_shared = np.zeros(n_children + 1, np.int64), np.empty(len(splits.nodes), np.int64)
    shares = np.zeros(n_children)
    n_rows = _count_rows(level.bounds, level.weights, splits, bounds, n_shared, shares)
    if n_rows >= MOST_ROWS:
        raise GranumError("Sharing out the rows with gaps made too many of them. Use missing='learned'.")
    sizes = np.empty(n_rows if len(level.sizes) else 0)
    children = Level(bounds, np.empty(n_rows, np.uint32), np.empty(n_rows), np.empty(n_rows), sizes)
    moves = Moves(level.bounds, bounds, np.empty(len(level.rows), np.uint32), n_shared)
    _move_rows(level, splits, shares, children, moves.places, n_shared, np.empty(n_children, np.int64))
    return children, moves


@kernel
def _count_rows(
    bounds: Array, weights: Array, splits: Splits, child_bounds: Array, n_shared: Array, all_shares: Array
) -> int:
    for k in range(len(splits.nodes)):
        start, stop, first = bounds[splits.nodes[k]], bounds[splits.nodes[k] + 1], splits.children[k]
        branches, counts = splits.branches[start:stop], child_bounds[first + 1 : splits.children[k + 1] + 1]
        shared, second, shares = 0, 0, all_shares[first:]
        for i in range(len(branches)):
            shared, second = shared + (branches[i] == EVERY_BRANCH), second + (branches[i] == 1)
        n_shared[k], known = shared, 0.0
        if len(counts) == 2 and not shared:
            counts[0], counts[1] = len(branches) - second, second
        else:
            for i in range(len(branches)):
                if branches[i] != EVERY_BRANCH:
                    counts[branches[i]] += 1
                    shares[branches[i]] += weights[start + i]
                    known += weights[start + i]
        for branch in range(len(counts)):
            shares[branch] /= known or 1.0
            counts[branch] += child_bounds[first + branch] + (shared if counts[branch] else 0)
    return child_bounds[-1]


@inline
def _copy_row(level: Level, source: int, share: float, children: Level, target: int) -> None:
    at, to = np.uint64(source), np.uint64(target)
    children.rows[to], children.targets[to] = level.rows[at], level.targets[at]
    children.weights[to] = level.weights[at] * share
    if len(level.sizes):
        children.sizes[to] = level.sizes[at] * share


@kernel
def _move_rows(
    level: Level, splits: Splits, shares: Array, children: Level, places: Array, n_shared: Array, filled: Array
) -> None:
    for k in range(len(splits.nodes)):
        start, stop = level.bounds[splits.nodes[k]], level.bounds[splits.nodes[k] + 1]
        first, last, n_met = splits.children[k], splits.children[k + 1], 0
        for child in range(first, last):
            filled[child] = n_shared[k]
        for at in range(start, stop):
            branch = splits.branches[np.uint64(at)]
            if branch != EVERY_BRANCH:
                own = np.uint64(first + branch)
                place = filled[own]
                filled[own], places[np.uint64(at)] = place + 1, place << 2 | branch & 1
                _copy_row(level, at, 1.0, children, children.bounds[own] + place)
                continue
            for child in range(first, last):
                if children.bounds[child + 1] > children.bounds[child]:
                    _copy_row(level, at, max(shares[child], 1e-30), children, children.bounds[child] + n_met)
            places[at], n_met = n_met << 2, n_met + 1


def divide_lists(lists: Lists, features: Array, splits: Splits, moves: Moves, widths: Array, reuse: bool) -> Lists:
    """The lists of the children whose `widths` are not 0. With `reuse`, they may overwrite the given ones."""
    n_rows, n_children = int(moves.child_bounds[-1]), len(widths)
    in_place = reuse and n_rows + MARGIN <= lists.dense.shape[1]
    dense = lists.dense if in_place else np.empty((len(lists.dense), n_rows + MARGIN), np.uint32)
    bounds, entries, keys = np.zeros(n_children + 1, np.int64), lists.sparse, lists.keys

    def some_dense(first: int, stop: int) -> None:
        scratch, cursors = np.empty((2, len(moves.places) + MARGIN), np.uint32), np.empty((n_children, 2), np.int64)
        _divide_dense(lists.dense, features[first:stop], splits, moves, widths, in_place, dense, scratch, cursors)

    n_entries = n_rows * len(features)
    tasks: list[Callable[[], None]] = [partial(some_dense, *span) for span in task_spans(len(features), n_entries)]
    if len(entries):
        entries, keys = np.empty((2, _count_sparse(lists, splits, moves, widths, bounds)), np.uint32)
        cursors = np.empty((n_children, 2), np.int64)
        tasks.insert(0, partial(_divide_sparse, lists, splits, moves, bounds, entries, keys, cursors))
    run_tasks(tasks, n_entries)
    return Lists(dense, entries, keys, bounds)


@inline
def _with_run_starts(entries: Vector, starts: int, others: int, carry: int) -> tuple[Vector, int]:
    """Pass each run's start on from the lanes of `others` to the next lane that is not one of them.

    An addition does just that with its carries. Returns the entries and the carry for the next vector.
    """
    carried = others + (starts & others) + carry
    marks = splat(np.uint32(carried), _LANES) >> convert(lane_numbers(_LANES), np.uint32)
    return entries | marks & STARTS_RUN, carried >> _LANES


@inline
def _halve(source: Array, places: Array, out: Array, spare: Array) -> None:
    """Both children's entries, one after the other. Overwrites up to MARGIN entries beyond them."""
    n_first, n_second, first_carry, second_carry = 0, 0, 0, 0
    for at in range(0, len(places), _LANES):
        live = lane_numbers(_LANES) < len(places) - at
        entries = select(live, load(source, at, _LANES), 0)
        moved = gather(places, entries >> 2)
        second = live & (moved & 1 == 1)
        first = live ^ second
        entries, starts = moved >> 2 << 2 | entries & (IS_GAP | STARTS_RUN), bits(entries & STARTS_RUN != 0)
        marked, first_carry = _with_run_starts(entries, starts, bits(first) ^ _ALL_LANES, first_carry)
        store(out, n_first, compress(marked, first))
        marked, second_carry = _with_run_starts(entries, starts, bits(second) ^ _ALL_LANES, second_carry)
        store(spare, n_second, compress(marked, second))
        n_first, n_second = n_first + count_bits(bits(first)), n_second + count_bits(bits(second))
    for at in range(0, n_second, _LANES):
        store(out, n_first + at, load(spare, at, _LANES))


@inline
def _deal(
    source: Array,
    keys: Array,
    branches: Array,
    places: Array,
    bounds: Array,
    out: Array,
    out_keys: Array,
    cursors: Array,
) -> None:
    """Entries, and their keys if any, to any number of children. A child whose `bounds` leave no room gets none."""
    for child in range(len(bounds) - 1):
        cursors[child, 0], cursors[child, 1] = bounds[child], -1
    run = 0
    for i in range(len(source)):
        entry = source[i]
        branch, moved = signed(branches[row_of(entry)]), places[row_of(entry)] >> 2 << 2 | entry & IS_GAP
        run += entry & STARTS_RUN
        child, last = (0, len(bounds) - 1) if branch == EVERY_BRANCH else (branch, branch + 1)
        while child < last:
            own = np.uint64(child)
            at = cursors[own, 0]
            if at < bounds[own + np.uint64(1)]:
                out[np.uint64(at)] = moved | (cursors[own, 1] != run)
                cursors[own, 0], cursors[own, 1] = at + 1, run
                if len(keys):
                    out_keys[np.uint64(at)] = keys[i]
            child += 1


@kernel
def _divide_dense(
    dense: Array,
    features: Array,
    splits: Splits,
    moves: Moves,
    widths: Array,
    in_place: bool,
    children: Array,
    scratch: Array,
    cursors: Array,
) -> None:
    for feature in features:
        source, out = dense[feature], children[feature]
        if in_place:
            source, original = scratch[0], source
            for i in range(len(moves.places)):
                source[i] = original[i]
        for k in range(len(splits.nodes)):
            start, stop = moves.bounds[splits.nodes[k]], moves.bounds[splits.nodes[k] + 1]
            first, last, places = splits.children[k], splits.children[k + 1], moves.places[start:stop]
            if last - first > 2 or moves.n_shared[k]:
                bounds = moves.child_bounds[first : last + 1]
                _deal(source[start:stop], source[:0], splits.branches[start:], places, bounds, out, out, cursors)
            elif widths[first] or widths[first + 1]:
                _halve(source[start:], places, out[moves.child_bounds[first] :], scratch[1])


@kernel
def _count_sparse(lists: Lists, splits: Splits, moves: Moves, widths: Array, bounds: Array) -> int:
    for k in range(len(splits.nodes)):
        node, first, last = splits.nodes[k], splits.children[k], splits.children[k + 1]
        branches, counts, shared = splits.branches[moves.bounds[node] :], bounds[first + 1 :], 0
        for entry in lists.sparse[lists.bounds[node] : lists.bounds[node + 1]]:
            branch = branches[row_of(entry)]
            if branch == EVERY_BRANCH:
                shared += 1
            else:
                counts[np.uint64(branch)] += 1
        for child in range(first, last):
            bounds[child + 1] = bounds[child] + (bounds[child + 1] + shared if widths[child] else 0)
    return bounds[-1]


@kernel
def _divide_sparse(
    lists: Lists, splits: Splits, moves: Moves, bounds: Array, entries: Array, keys: Array, cursors: Array
) -> None:
    for k in range(len(splits.nodes)):
        node = splits.nodes[k]
        start, stop, first_row = lists.bounds[node], lists.bounds[node + 1], moves.bounds[node]
        own = bounds[splits.children[k] : splits.children[k + 1] + 1]
        branches, places = splits.branches[first_row:], moves.places[first_row:]
        _deal(lists.sparse[start:stop], lists.keys[start:stop], branches, places, own, entries, keys, cursors)
