"""From each node's chosen candidate to its record and to the branch of each of its rows."""

from typing import NamedTuple

import numpy as np

from granum.engines.trees.cells import Cells, read_cell
from granum.engines.trees.exact.categories import Ordering, new_ordering, order_levels
from granum.engines.trees.exact.level import Amounts, Level
from granum.engines.trees.exact.lists import STARTS_RUN, Lists, count_gaps, count_runs, feature_span, row_of, run_end
from granum.engines.trees.exact.scan import MULTIWAY, Candidate, node_rows
from granum.engines.trees.nodes import (
    LEVEL_LIST,
    NUMBER,
    Node,
    add_level,
    finish_set,
    set_words,
    threshold_between,
    write_node,
)
from granum.runtime.kernel import Array, inline, kernel, signed

EVERY_BRANCH = -1  # the branch of a row that is shared out

_NO_ROUTES = np.empty(0, np.uint64)


class Splits(NamedTuple):
    nodes: Array  # int64: the nodes of the level that are split
    children: Array  # (splits + 1,) int64: where each one's children start in the next level
    branches: Array  # int32, for each row of the level


def write_splits(
    records: Array,
    first_child: int,
    first_route: int,
    nodes: Array,
    chosen: Array,
    level: Level,
    lists: Lists,
    amounts: Amounts,
    cells: Cells,
    n_levels: Array,
    fractions: bool,
) -> tuple[Splits, Array]:
    """Fill in the level's `records`. Returns its splits, and the routes that they add to the tree."""
    splits = Splits(nodes, np.zeros(len(nodes) + 1, np.int64), np.empty(len(level.rows), np.int32))
    room = _write_numbers(records, first_child, splits, chosen, level, lists, cells, n_levels, fractions)
    if not room:
        return splits, _NO_ROUTES
    routes, sums = np.zeros(room, np.uint64), np.empty(amounts.totals.shape[1], np.int64)
    scratch = sums, new_ordering(len(level.rows))
    used = _write_categories(
        records, first_route, splits, chosen, level, lists.dense, amounts, cells, n_levels, fractions, routes, *scratch
    )
    return splits, routes[:used].copy()


@inline
def _send(entries: Array, branch: int, branches: Array) -> None:
    for entry in entries:
        branches[row_of(entry)] = branch


@inline
def _run_start(entries: Array, first: int, n_runs: int) -> int:
    """Where the run after `n_runs` others starts, counting from `first`."""
    for at in range(first, len(entries)):
        n_runs -= entries[np.uint64(at)] & STARTS_RUN
        if n_runs < 0:
            return at
    return len(entries)


@inline
def _cut_number(
    found: Candidate, entries: Array, positive: int, rows: Array, cells: Cells, fractions: bool, branches: Array
) -> tuple[float, int]:
    """Send the rows down their branches. Returns the threshold and the branch of gaps."""
    n_gaps, cut = count_gaps(entries), found.cut
    zero_run = count_runs(entries[n_gaps:positive]) if len(entries) < len(rows) else len(rows) + 1
    at = _run_start(entries, n_gaps, cut - (cut > zero_run))
    if cut == 0:  # gaps against all the rest
        threshold, gap_branch, at = np.inf, 1, len(entries)
    else:
        below = 0.0 if cut == zero_run + 1 else read_cell(cells, rows[row_of(entries[at - 1])], found.feature)
        above = 0.0 if cut == zero_run else read_cell(cells, rows[row_of(entries[at])], found.feature)
        threshold, gap_branch = threshold_between(below, above), found.gap_branch
    commoner = signed(threshold < 0 if len(entries) < len(rows) else 2 * at < len(rows) + n_gaps)
    for i in range(len(branches)):
        branches[i] = commoner
    _send(entries[n_gaps:at] if commoner else entries[at:], 1 - commoner, branches)
    _send(entries[:n_gaps], EVERY_BRANCH if fractions else gap_branch, branches)
    return threshold, gap_branch


@kernel
def _write_numbers(
    records: Array,
    first_child: int,
    splits: Splits,
    chosen: Array,
    level: Level,
    lists: Lists,
    cells: Cells,
    n_levels: Array,
    fractions: bool,
) -> int:
    """Number the children and write the cuts of numbers. Returns the words of routes that categories may need."""
    room = 0
    for k in range(len(chosen)):
        node, found = splits.nodes[k], chosen[k]
        start, stop, child = level.bounds[node], level.bounds[node + 1], first_child + splits.children[k]
        splits.children[k + 1], records[node].child = splits.children[k] + found.n_branches, child
        if found.feature >= len(lists.dense):
            positive, end = feature_span(lists.keys, found.source, lists.bounds[node + 1])
            entries, positive = lists.sparse[found.source : end], positive - found.source
        elif found.feature < cells.n_numbers:
            entries, positive = lists.dense[found.feature, start:stop], 0
        else:
            words = set_words(n_levels[found.feature - cells.n_numbers])
            room += found.n_branches + 2 if found.cut == MULTIWAY else 2 * words
            continue
        rows, branches = level.rows[start:stop], splits.branches[start:stop]
        threshold, gap_branch = _cut_number(found, entries, positive, rows, cells, fractions, branches)
        write_node(records[node], NUMBER, found.feature, threshold, child, gap_branch)
    return room


@inline
def _route_levels(found: Candidate, entries: Array, rows: Array, codes: Array, routes: Array, branches: Array) -> None:
    """Send each level's rows down their branch, and note it in the list or set at the start of `routes`."""
    start, run = count_gaps(entries), 0
    while start < len(entries):
        stop, code = run_end(entries, start), signed(codes[rows[row_of(entries[start])]])
        branch = run if found.cut == MULTIWAY else signed(run >= found.cut)
        if found.cut == MULTIWAY:
            routes[3 + run] = code << 32 | run
        else:
            add_level(routes, 0, code, branch ^ found.gap_branch)
        _send(entries[start:stop], branch, branches)
        start, run = stop, run + 1


@inline
def _finish_routes(record: Node, found: Candidate, n_levels: int, at: int, routes: Array) -> tuple[int, int]:
    """Returns the branch of gaps and the words used."""
    if found.cut != MULTIWAY:
        kind, words = finish_set(routes, 0, n_levels, found.gap_branch)
        write_node(record, kind, found.feature, at, record.child, found.gap_branch)
        return found.gap_branch, words
    last = found.n_branches - 1
    routes[0], routes[1], routes[2] = last, found.n_branches, last
    write_node(record, LEVEL_LIST, found.feature, at, record.child, 0)
    return last, last + 3


@kernel
def _write_categories(
    records: Array,
    first_route: int,
    splits: Splits,
    chosen: Array,
    level: Level,
    dense: Array,
    amounts: Amounts,
    cells: Cells,
    n_levels: Array,
    fractions: bool,
    routes: Array,
    sums: Array,
    order: Ordering,
) -> int:
    used = 0
    for k in range(len(chosen)):
        node, found = splits.nodes[k], chosen[k]
        category, start, stop = found.feature - cells.n_numbers, level.bounds[node], level.bounds[node + 1]
        if not 0 <= category < len(n_levels):
            continue
        entries, branches, own = dense[found.feature, start:stop], splits.branches[start:stop], routes[used:]
        if found.cut != MULTIWAY:
            order_levels(entries, found.source, node_rows(amounts, level.bounds, node), sums, order)
            entries = order.entries[: len(entries)]
        _route_levels(found, entries, level.rows[start:stop], cells.codes[category * cells.n_rows :], own, branches)
        gap_branch, words = _finish_routes(records[node], found, n_levels[category], first_route + used, own)
        _send(entries[: count_gaps(entries)], EVERY_BRANCH if fractions else gap_branch, branches)
        used += words
    return used
