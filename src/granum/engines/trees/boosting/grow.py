"""Growing one tree as a run of jobs that a team of threads shares."""

from typing import NamedTuple

import numpy as np

from granum.engines.trees.boosting.bins import ByColumn, ByRow, Features
from granum.engines.trees.boosting.divide import (
    Lists,
    add_to_rows,
    cut_into_chunks,
    mark_entries,
    place_chunks,
    return_chunk,
    sort_chunk,
)
from granum.engines.trees.boosting.fixed_point import Rows, measure, quantise, scale_for
from granum.engines.trees.boosting.histograms import fill_panel, subtract_panel
from granum.engines.trees.boosting.scan import Ordering, scan_panel
from granum.engines.trees.boosting.tree import (
    NO_SLOT,
    Rules,
    Sapling,
    can_split,
    limits_of,
    offer,
    release_slot,
    split_leaf,
    take_best,
    take_slot,
    write_leaves,
)
from granum.runtime.kernel import Array, inline, kernel, signed
from granum.runtime.seeds import scramble
from granum.runtime.team import DONE, claim, finish, post
from granum.runtime.vector import interleave, splat

# The jobs, in order. From SORT to SEARCH they repeat for each split. START, PAUSE and END have nothing to share.
START, MEASURE, QUANTISE, SORT, RETURN, SEARCH, PAUSE, UPDATE, END = range(9)

BLOCK = 16_384  # rows in a task that passes over all of them
_WORK_BETWEEN_PAUSES = 300_000_000  # cells


class Scratch(NamedTuple):
    measures: Array  # (blocks, 8) float64
    totals: Array  # (blocks, 8) int64
    found: Array  # (2, panels) SPLIT: each new leaf's best in each panel
    found_sides: Array  # (2, panels, most bins of a category) uint8
    initial_rows: Array  # (rows,) uint32: what `Lists.rows` starts as


@inline
def _search(
    features: Features,
    by_row: ByRow,
    panel: int,
    pairs: Array,
    rows: Array,
    tree: Sapling,
    rules: Rules,
    scratch: Scratch,
    order: Ordering,
) -> None:
    """Fill and scan one panel for the newest leaves: the smaller from its rows, the larger by subtraction."""
    state = tree.state[0]
    first = max(state.n_nodes - 2, 0)
    inherited = tree.leaves[state.node].slot if first else NO_SLOT
    larger = first + signed(tree.leaves[first].slot != inherited) if first else 0
    for turn in range(state.n_nodes - first):
        node = larger if turn or not first else 2 * first + 1 - larger
        leaf, best = tree.leaves[node], scratch.found[node - first, panel]
        best.gain = 0.0
        if leaf.slot == NO_SLOT:
            continue
        histogram = tree.histograms[leaf.slot]
        if leaf.slot == inherited:
            subtract_panel(features, panel, tree.histograms[tree.leaves[2 * first + 1 - node].slot], histogram)
        else:
            totals = interleave(splat(leaf.gradient, 1), splat(leaf.packed, 1))
            fill_panel(features, by_row, panel, rows[leaf.start :], leaf.stop - leaf.start, pairs, totals, histogram)
        if can_split(leaf, state, rules):
            first_turn = signed(scramble(np.uint64(state.salt + node)) >> np.uint64(32))
            sides, limits = scratch.found_sides[node - first, panel], limits_of(leaf, state, rules)
            scan_panel(
                features,
                panel,
                histogram,
                limits,
                rules.directions,
                rules.turns,
                first_turn,
                rules.n_tried,
                order,
                best,
                sides,
            )


@inline
def _plant(tree: Sapling, totals: Array, n_rows: int) -> None:
    state, root = tree.state[0], tree.leaves[0]
    for slot in range(len(tree.free)):
        tree.free[slot] = len(tree.free) - 1 - slot
    state.n_nodes, state.n_routes, state.n_open, state.n_free = 1, 0, 0, len(tree.free)
    root.start, root.stop, root.other_start, root.other_stop = 0, state.n_sampled, state.n_sampled, n_rows
    root.gradient, root.packed, root.depth, root.lowest, root.highest = 0, 0, 0, -np.inf, np.inf
    for block in range(len(totals)):
        root.gradient += totals[block, 0]
        root.packed += totals[block, 1]
    root.slot, tree.nodes[0].child = take_slot(state, tree.free), 0


@inline
def _choose_scales(tree: Sapling, measures: Array, rules: Rules) -> None:
    state, magnitude, hessian, squares = tree.state[0], 0.0, 0.0, 0.0
    for block in range(len(measures)):
        magnitude, hessian = magnitude + measures[block, 0], hessian + measures[block, 1]
        squares += measures[block, 2]
    state.gradient_scale, state.hessian_scale = scale_for(magnitude, 61), scale_for(hessian, 62 - rules.size_bits)
    state.dispersion = squares * state.gradient_scale * state.gradient_scale / (hessian * state.hessian_scale)


@inline
def _give_slots(tree: Sapling, rules: Rules) -> bool:
    """Give histograms to those of the two newest leaves that need them. False if neither can be split."""
    state = tree.state[0]
    parent, left, right = tree.leaves[state.node], tree.leaves[state.n_nodes - 2], tree.leaves[state.n_nodes - 1]
    smaller, larger = (left, right) if left.stop - left.start <= right.stop - right.start else (right, left)
    split_smaller, split_larger = can_split(smaller, state, rules), can_split(larger, state, rules)
    if split_larger:
        larger.slot = parent.slot if parent.slot != NO_SLOT else take_slot(state, tree.free)
    else:
        release_slot(parent, state, tree.free)
    if split_smaller or (split_larger and parent.slot != NO_SLOT):
        smaller.slot = take_slot(state, tree.free)
    return split_smaller or split_larger


@inline
def _next_job(
    features: Features,
    by_column: ByColumn,
    rows: Rows,
    lists: Lists,
    tree: Sapling,
    rules: Rules,
    scratch: Scratch,
    output: int,
    n_members: int,
) -> tuple[int, int]:
    """The serial step after a job: the next one, and its number of tasks."""
    state, n_blocks, n_panels = tree.state[0], len(scratch.totals), len(features.panels) - 1
    if state.job == START:
        return MEASURE, n_blocks
    if state.job == MEASURE:
        _choose_scales(tree, scratch.measures, rules)
        return QUANTISE, n_blocks
    if state.job == SORT:
        leaf, chunks = tree.leaves[state.node], lists.chunks[: state.n_chunks]
        mark_entries(features, by_column, tree.splits[state.node], lists.marks, False)
        middle, other_middle = (
            place_chunks(chunks, leaf.start, leaf.stop),
            place_chunks(chunks, leaf.other_start, leaf.other_stop),
        )
        split_leaf(tree, features, rules, middle, other_middle)
        return RETURN, state.n_chunks
    if state.job == UPDATE:
        return END, 0
    if state.job == QUANTISE:
        _plant(tree, scratch.totals, len(scratch.initial_rows))
    if n_panels and (state.job == QUANTISE or (state.job == RETURN and _give_slots(tree, rules))):
        return SEARCH, n_panels
    if state.job == SEARCH:
        first = max(state.n_nodes - 2, 0)
        for node in range(first, state.n_nodes):
            offer(tree, node, scratch.found[node - first], scratch.found_sides[node - first])

    if state.n_open == 0 or state.n_nodes >= 2 * rules.max_leaves - 1:
        write_leaves(tree, rules, rows, lists.rows, output)
        return UPDATE, min(n_blocks, 2 * n_members)
    if state.work > _WORK_BETWEEN_PAUSES:
        state.work = 0
        return PAUSE, 0
    state.node = take_best(tree, rules)
    leaf = tree.leaves[state.node]
    state.work += (leaf.stop - leaf.start) * len(features.originals) + 4 * len(features.meanings)
    mark_entries(features, by_column, tree.splits[state.node], lists.marks, True)
    n_chunks = cut_into_chunks(lists.chunks, signed(0), leaf.start, leaf.stop, n_members)
    state.n_chunks = cut_into_chunks(lists.chunks, n_chunks, leaf.other_start, leaf.other_stop, n_members)
    return SORT, state.n_chunks


@kernel
def serve(
    features: Features,
    by_row: ByRow,
    by_column: ByColumn,
    rows: Rows,
    lists: Lists,
    tree: Sapling,
    rules: Rules,
    scratch: Scratch,
    order: Ordering,
    output: int,
    scores: Array,
    board: Array,
    member: int,
    n_members: int,
) -> bool:
    """One member's part in growing a tree for `output`, and in adding it to `scores` unless that is empty."""
    state, n_rows = tree.state[0], len(scratch.initial_rows)
    while True:
        task = claim(board, member, n_members)
        if task < 0:
            return task == DONE
        start, stop = task * BLOCK, min((task + 1) * BLOCK, n_rows)
        if state.job == MEASURE:
            measure(rows, start, stop, scratch.measures[task])
        elif state.job == QUANTISE:
            quantise(rows, start, stop, state.gradient_scale, state.hessian_scale, scratch.totals[task])
            initial, listed = scratch.initial_rows[start:stop], lists.rows[start:]
            for i in range(len(initial)):
                listed[i] = initial[i]
        elif state.job == SORT:
            sort_chunk(features, by_column, lists, task, tree.splits[state.node], tree.sides[state.node])
        elif state.job == RETURN:
            return_chunk(lists, task)
        elif state.job == SEARCH:
            _search(features, by_row, task, rows.pairs, lists.rows, tree, rules, scratch, order)
        elif state.job == UPDATE and len(scores):
            n_tasks = min(len(scratch.totals), 2 * n_members)
            start, stop = n_rows * task // n_tasks, n_rows * (task + 1) // n_tasks
            for node in range(state.n_nodes):
                leaf = tree.leaves[node]
                if tree.nodes[node].child == 0:
                    add_to_rows(lists.rows[leaf.start : leaf.stop], start, stop, tree.nodes[node].value, scores)
                    add_to_rows(
                        lists.rows[leaf.other_start : leaf.other_stop], start, stop, tree.nodes[node].value, scores
                    )
        if finish(board):
            state.job, n_tasks = _next_job(features, by_column, rows, lists, tree, rules, scratch, output, n_members)
            post(board, n_tasks)
