"""Prediction with small trees: every split is tested on a whole block of rows, which beats following each row."""

import numpy as np

from granum.engines.blocks import Blocks
from granum.engines.trees.model import Trees
from granum.engines.trees.nodes import NUMBER, add_leaf, branch_taken, feature_of, kind_of
from granum.engines.trees.ranks import flat_cells
from granum.runtime.kernel import Array, frozen, inline, kernel, signed, unsigned
from granum.runtime.memory import aligned_zeros
from granum.runtime.partitions import map_partitions
from granum.runtime.threads import thread_count
from granum.runtime.vector import (
    REGISTER_BYTES,
    bits,
    compress,
    count_bits,
    lane_numbers,
    load,
    select,
    splat,
    store,
)

_BLOCK = 128  # rows
_PITCH = _BLOCK + 8  # cells between features, so that they do not all fall in the same sets of the cache
_LANES = 16
_NO_ENTRIES = frozen(np.zeros(0, np.int64)), frozen(np.zeros(0, np.int64)), frozen(np.zeros(0))


def suits_sweep(trees: Trees, n_rows: int) -> bool:
    return n_rows >= _BLOCK // 2 and len(trees.nodes) <= 4 * REGISTER_BYTES * trees.n_trees


def sweep(trees: Trees, blocks: Blocks, sums: Array) -> None:
    """Add each row's leaves to `sums`, in tree order. Only the features that are split on are read."""
    model = frozen(trees.nodes), frozen(trees.routes), frozen(trees.leaves), frozen(trees.starts)
    is_used = np.zeros(trees.n_features, bool)
    is_used[trees.nodes["test"][trees.nodes["child"] > 0] >> 3] = True
    used = np.flatnonzero(is_used)
    slots = np.full(len(is_used), len(used))  # the others share a spare one
    slots[used] = np.arange(len(used))
    numbers, steps = flat_cells(blocks.numbers)
    dense = numbers, *steps, frozen(blocks.codes.ravel("F")), blocks.n_rows, trees.n_numbers, len(trees.n_levels)

    def sweep_rows(start: int, stop: int) -> None:
        entries = _NO_ENTRIES
        if trees.n_sparse:
            bounds = blocks.sparse.indptr[start : stop + 1].astype(np.int64)
            own = slice(bounds[0], bounds[-1])
            indices, values = blocks.sparse.indices[own].astype(np.int64), blocks.sparse.data[own].astype(np.float64)
            entries = frozen(bounds - bounds[0]), frozen(indices), frozen(values)
        cells, scratch = aligned_zeros((len(used) + 1, _PITCH), np.float64), aligned_zeros((2, 2 * _BLOCK), np.uint32)
        _sweep(*model, used, slots, dense, entries, start, cells, scratch, sums[start:stop])

    work = len(trees.nodes) + 16 * len(used) + 1  # for a row, in about a fortieth of a nanosecond
    size = min(1_000_000_000 // work, max(4_000_000 // work, blocks.n_rows // thread_count()))
    map_partitions(sweep_rows, blocks.n_rows, (size // _BLOCK + 1) * _BLOCK)


@inline
def _fill(used: Array, dense: tuple[Array, int, int, Array, int, int, int], row: int, count: int, cells: Array) -> None:
    numbers, row_step, column_step, codes, n_rows, n_numbers, n_categories = dense
    for first in range(0, count, 16):  # few enough rows to stay in the cache, however wide they are
        for slot in range(len(used)):
            feature, target = used[slot], cells[slot, first : min(first + 16, count)]
            if feature < n_numbers:
                at = (row + first) * row_step + feature * column_step
                for i in range(len(target)):
                    target[i] = numbers[unsigned(at + i * row_step)]
            else:
                at, is_category = (feature - n_numbers) * n_rows + row + first, feature < n_numbers + n_categories
                for i in range(len(target)):
                    target[i] = codes[unsigned(at + i)] if is_category else 0


@inline
def _find_leaves(nodes: Array, routes: Array, slots: Array, cells: Array, places: Array, listed: Array) -> None:
    """Children come after their parent, so one pass over the nodes takes each row to its leaf."""
    for at in range(0, _BLOCK, _LANES):
        store(places, at, splat(np.uint32(0), _LANES))
    for k in range(len(nodes)):
        node = nodes[k]
        if node.child == 0:
            continue
        column, child, threshold = cells[unsigned(slots[unsigned(feature_of(node))])], node.child, node.value
        if kind_of(node) == NUMBER:
            # A gap fails every comparison, so the test is turned round if gaps take branch 1.
            gap_branch = signed(node.test & 1)
            passed, failed = splat(np.uint32(child + 1 - gap_branch), _LANES), child + gap_branch
            for at in range(0, _BLOCK, _LANES):
                cell, place = load(column, at, _LANES), load(places, at, _LANES)
                passes = cell <= threshold if gap_branch else cell > threshold
                store(places, at, select(place == k, select(passes, passed, failed), place))
        else:
            count = 0
            for at in range(0, _BLOCK, _LANES):
                here = load(places, at, _LANES) == k
                store(listed, count, compress(lane_numbers(_LANES) + at, here))
                count += count_bits(bits(here))
            for i in range(count):
                places[unsigned(listed[i])] = child + branch_taken(node, routes, column[unsigned(listed[i])])


@kernel
def _sweep(
    all_nodes: Array,
    all_routes: Array,
    all_leaves: Array,
    starts: Array,
    used: Array,
    slots: Array,
    dense: tuple[Array, int, int, Array, int, int, int],
    entries: tuple[Array, Array, Array],
    first_row: int,
    cells: Array,
    scratch: Array,
    sums: Array,
) -> None:
    (bounds, indices, values), places, sparse_slots = entries, scratch[0], slots[dense[5] + dense[6] :]
    for start in range(0, len(sums), _BLOCK):
        out = sums[start : start + _BLOCK]
        _fill(used, dense, first_row + start, len(out), cells)
        for row in range(len(out) if len(bounds) else 0):
            for at in range(bounds[start + row], bounds[start + row + 1]):
                cells[unsigned(sparse_slots[unsigned(indices[unsigned(at)])]), row] = values[unsigned(at)]
        for tree in range(len(starts) - 1):
            nodes, leaves = all_nodes[starts[tree, 0] : starts[tree + 1, 0]], all_leaves[starts[tree, 2] :]
            _find_leaves(nodes, all_routes[starts[tree, 1] :], slots, cells, places, scratch[1].view(np.int32))
            for row in range(len(out)):
                add_leaf(nodes[places[row]], leaves, out, row)
