"""The one predictor: the sum of the leaves that each row reaches."""

from collections.abc import Callable

import numpy as np

from granum.engines.blocks import Blocks
from granum.engines.trees.model import Trees
from granum.engines.trees.nodes import LEVEL_LIST, LEVEL_SET, add_leaf, listed_branch
from granum.engines.trees.sweep import suits_sweep, sweep
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array, frozen, inline, kernel, signed
from granum.runtime.partitions import map_partitions
from granum.runtime.threads import thread_count
from granum.runtime.vector import (
    bits,
    compress,
    convert,
    count_bits,
    every_other,
    gather_listed,
    gather_pairs,
    lane,
    lane_numbers,
    load,
    lowest_bit,
    reinterpret,
    select,
    splat,
    store,
)

_IN_FLIGHT = 512  # rows that descend a tree together, so that one's cache miss hides behind the others' steps
_TILE_CELLS = 1 << 20  # large, because each tile brings every tree into the cache anew
_SPARSE_TILE_CELLS = 1 << 22
_LANES = 8
_ALL_ROWS = frozen(np.zeros((0, 0), np.uint8))


def predict_sums(trees: Trees, blocks: Blocks, skipped: Array = _ALL_ROWS) -> Array:
    """(rows, outputs) sums over the trees, each row's added in tree order.

    `skipped` has a row of bits for each tree, least significant first: the rows that it should leave out.
    """
    sums = np.zeros((blocks.n_rows, trees.n_outputs))
    if not len(skipped) and suits_sweep(trees, blocks.n_rows):
        _check_match(trees, blocks)
        sweep(trees, blocks, sums)
        return sums
    model = frozen(trees.nodes), frozen(trees.routes), frozen(trees.leaves), frozen(trees.starts)
    skipped = frozen(skipped)

    def add_tile(start: int, tile: Array) -> None:
        scratch = np.empty((10, _IN_FLIGHT + 2 * _LANES), np.uint32)
        _add_leaves(*model, tile, skipped, start, scratch, sums[start : start + len(tile)])

    map_tiles(add_tile, trees, blocks, steps_per_row=10 * trees.n_trees)
    return sums


def _check_match(trees: Trees, blocks: Blocks) -> None:
    n_numbers, n_categories, n_sparse = blocks.widths
    if (n_numbers, n_sparse) != (trees.n_numbers, trees.n_sparse) or (
        (n_categories or len(trees.n_levels)) and not np.array_equal(blocks.n_levels, trees.n_levels)
    ):
        raise GranumError("The model's trees do not match its columns: it is damaged.")


def map_tiles(work: Callable[[int, Array], None], trees: Trees, blocks: Blocks, steps_per_row: int) -> None:
    """`work(start, tile)` in parallel, on row-major tiles that hold every feature as a float."""
    n_numbers, n_categories, n_sparse = blocks.widths
    _check_match(trees, blocks)
    n_rows, n_dense = blocks.n_rows, n_numbers + n_categories
    width, dtype = max(1, n_dense + n_sparse), blocks.numbers.dtype
    if (n_sparse and blocks.sparse.dtype == np.float64) or (n_categories and blocks.n_levels.max() > 2**24):
        dtype = np.dtype(np.float64)

    def tile_and_work(start: int, stop: int) -> None:
        numbers = blocks.numbers[start:stop]
        if n_categories or n_sparse or not n_numbers:
            tile = np.zeros((stop - start, width), dtype)
            tile[:, :n_numbers], tile[:, n_numbers:n_dense] = numbers, blocks.codes[start:stop]
            if n_sparse:
                entries = blocks.sparse[start:stop].tocoo()
                tile[entries.row, n_dense + entries.col] = entries.data
        else:
            tile = np.ascontiguousarray(numbers)
        work(start, frozen(tile))

    if n_rows == 1:
        return tile_and_work(0, 1)
    fits = max(1, _SPARSE_TILE_CELLS // width) if n_sparse else max(64, _TILE_CELLS // width)
    brief, worthwhile = max(1, 50_000_000 // (steps_per_row + 1)), 100_000 // (steps_per_row + width) + 1
    map_partitions(tile_and_work, n_rows, min(fits, brief, max(worthwhile, -(-n_rows // thread_count()))))
    return None


@inline
def _descend(nodes: Array, routes: Array, cells: Array, width: int, count: int, scratch: Array) -> None:
    """Walk the `count` listed rows down a tree, and list the leaves that they reach.

    A step is three passes over the rows still walking, one for each lookup, so that none waits for the one before.
    """
    rows, places, ended_rows, ends = scratch[0], scratch[1], scratch[2], scratch[3]
    children, tests, lookups, branches = scratch[4], scratch[5], scratch[6], scratch[7]
    words, flags, values = nodes.view(np.int64), routes.view(np.uint32), scratch[8:].view(np.float64)
    n_ended = 0
    while count:
        for at in range(0, count, _LANES):
            node = gather_pairs(words, places, at)
            links = reinterpret(every_other(node, 1), np.uint32)
            child, test = select(lane_numbers(_LANES) < count - at, every_other(links, 0), 0), every_other(links, 1)
            store(values, at, reinterpret(every_other(node, 0), np.float64))
            store(children, at, child)
            store(tests, at, select(child != 0, test, 0))
            store(lookups, at, select(child != 0, load(rows, at, _LANES) * width + (test >> 3), 0))
        for at in range(0, count, _LANES):
            cell = convert(gather_listed(cells, lookups, at), np.float64)
            value, test = load(values, at, _LANES), load(tests, at, _LANES)
            branch = select(cell != cell, test & 1, convert(cell > value, np.uint32))
            if len(routes):
                is_set = test & 6 == 2 * LEVEL_SET
                bit = convert(select(is_set, value * 64 + cell + 1, 0), np.uint32)
                store(lookups, at, bit >> 5)
                branch = select(is_set, bit & 31, branch)
                listed = bits(test & 6 == 2 * LEVEL_LIST)
                while listed:
                    k = lowest_bit(listed)
                    listed &= listed - 1
                    taken = listed_branch(routes, int(lane(value, k)), int(lane(cell, k)))
                    branch = select(lane_numbers(_LANES) == k, taken, branch)
            store(branches, at, branch)
        kept = 0
        for at in range(0, count, _LANES):
            row, child, branch = load(rows, at, _LANES), load(children, at, _LANES), load(branches, at, _LANES)
            if len(routes):
                test = load(tests, at, _LANES)
                branch = select(
                    test & 6 == 2 * LEVEL_SET, (gather_listed(flags, lookups, at) >> branch ^ test) & 1, branch
                )
            moves = child != 0
            stops = (lane_numbers(_LANES) < count - at) ^ moves
            store(ended_rows, n_ended, compress(row, stops))
            store(ends, n_ended, compress(load(places, at, _LANES), stops))
            store(rows, kept, compress(row, moves))
            store(places, kept, compress(child + branch, moves))
            n_ended, kept = n_ended + count_bits(bits(stops)), kept + count_bits(bits(moves))
        count = kept


@kernel
def _add_leaves(
    all_nodes: Array,
    all_routes: Array,
    all_leaves: Array,
    starts: Array,
    tile: Array,
    skipped: Array,
    first_row: int,
    scratch: Array,
    sums: Array,
) -> None:
    rows, places, ended_rows, ends = scratch[0], scratch[1], scratch[2], scratch[3]
    for tree in range(len(starts) - 1):
        nodes, leaves = all_nodes[starts[tree, 0] :], all_leaves[starts[tree, 2] :]
        routes = all_routes[starts[tree, 1] : starts[tree + 1, 1]]
        for start in range(0, len(tile), _IN_FLIGHT):
            out, count = sums[start:], min(_IN_FLIGHT, len(tile) - start)
            for first in range(0, count, _LANES):
                store(rows, first, convert(lane_numbers(_LANES) + first, np.uint32))
                store(places, first, splat(np.uint32(0), _LANES))
            if len(skipped):
                listed, count = count, 0
                for i in range(listed):
                    rows[count], row = i, first_row + start + i
                    count += 1 - (signed(skipped[tree, row >> 3]) >> (row & 7) & 1)
            _descend(nodes, routes, tile[start:], tile.shape[1], count, scratch)
            for k in range(count):
                add_leaf(nodes[ends[k]], leaves, out, ended_rows[k])
