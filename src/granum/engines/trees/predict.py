"""The one predictor: the sum of the leaves that each row reaches."""

from collections.abc import Callable

import numpy as np

from granum.engines.blocks import Blocks
from granum.engines.trees.model import Trees
from granum.engines.trees.nodes import LEAF_ROW, branch_taken, feature_of, kind_of
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array, frozen, inline, kernel
from granum.runtime.partitions import map_partitions
from granum.runtime.threads import thread_count
from granum.runtime.vector import prefetch

_IN_FLIGHT = 256  # rows that descend a tree together, so that one's cache miss hides behind the others' steps
_TILE_CELLS = 1 << 17  # a tile and a tree share the second-level cache
_SPARSE_TILE_CELLS = 1 << 22
_NO_ROUTES = frozen(np.zeros(1, np.uint64))
_ALL_ROWS = frozen(np.zeros((0, 0), np.uint8))


def predict_sums(trees: Trees, blocks: Blocks, skipped: Array = _ALL_ROWS) -> Array:
    """(rows, outputs) sums over the trees, each row's added in tree order.

    `skipped` has a row of bits for each tree, least significant first: the rows that it should leave out.
    """
    sums = np.zeros((blocks.n_rows, trees.n_outputs))
    model = frozen(trees.nodes), frozen(trees.routes), frozen(trees.leaves), frozen(trees.starts), _NO_ROUTES
    skipped = frozen(skipped)

    def add_tile(start: int, tile: Array) -> None:
        scratch = np.empty((2, _IN_FLIGHT), np.uint64)
        _add_leaves(*model, tile, skipped, start, scratch, sums[start : start + len(tile)])

    map_tiles(add_tile, trees, blocks, steps_per_row=10 * trees.n_trees)
    return sums


def map_tiles(work: Callable[[int, Array], None], trees: Trees, blocks: Blocks, steps_per_row: int) -> None:
    """`work(start, tile)` in parallel, on row-major tiles that hold every feature as a float."""
    n_numbers, n_categories, n_sparse = blocks.widths
    if (n_numbers, n_sparse) != (trees.n_numbers, trees.n_sparse) or (
        (n_categories or len(trees.n_levels)) and not np.array_equal(blocks.n_levels, trees.n_levels)
    ):
        raise GranumError("The model's trees do not match its columns: it is damaged.")
    n_rows, n_dense = blocks.n_rows, n_numbers + n_categories

    def tile_and_work(start: int, stop: int) -> None:
        numbers = blocks.numbers[start:stop]
        if n_categories or n_sparse:
            tile = np.zeros((stop - start, n_dense + n_sparse))
            tile[:, :n_numbers], tile[:, n_numbers:n_dense] = numbers, blocks.codes[start:stop]
            if n_sparse:
                entries = blocks.sparse[start:stop].tocoo()
                tile[entries.row, n_dense + entries.col] = entries.data
        else:
            tile = np.ascontiguousarray(numbers)
        work(start, frozen(tile))

    if n_rows == 1:
        return tile_and_work(0, 1)
    width = max(1, n_dense + n_sparse)
    fits = max(1, _SPARSE_TILE_CELLS // width) if n_sparse else max(64, _TILE_CELLS // width)
    brief, worthwhile = max(1, 50_000_000 // (steps_per_row + 1)), 100_000 // (steps_per_row + width) + 1
    map_partitions(tile_and_work, n_rows, min(fits, brief, max(worthwhile, -(-n_rows // thread_count()))))
    return None


@inline
def _descend(nodes: Array, routes: Array, tile: Array, plain: bool, walkers: Array, count: int, ends: Array) -> None:
    """Walk `count` rows to their leaves. A walker is row << 32 | node; `ends[row]` gets the leaf."""
    while count:
        kept = np.uint64(0)
        for k in range(count):
            walker = walkers[k]
            row, at = walker >> np.uint64(32), walker & np.uint64(0xFFFFFFFF)
            node = nodes[at]
            is_split = node.child != 0
            cell = tile[row, np.uint64(feature_of(node) & -np.int64(is_split))]
            child = node.child + np.uint64(np.int64(cell > node.value) if plain else branch_taken(node, routes, cell))
            prefetch(nodes, child)
            ends[row], walkers[kept] = at, walker - at + child
            kept += np.uint64(is_split)
        count = np.int64(kept)  # type: ignore[assignment]


@kernel
def _add_leaves(
    all_nodes: Array,
    all_routes: Array,
    all_leaves: Array,
    starts: Array,
    no_routes: Array,
    tile: Array,
    skipped: Array,
    first_row: int,
    scratch: Array,
    sums: Array,
) -> None:
    walkers, ends = scratch[0], scratch[1]
    has_gaps = False
    for i in range(len(tile)):
        for j in range(tile.shape[1]):
            has_gaps |= tile[i, j] != tile[i, j]
    for tree in range(len(starts) - 1):
        nodes, leaves = all_nodes[starts[tree, 0] :], all_leaves[starts[tree, 2] :]
        has_routes = starts[tree + 1, 1] > starts[tree, 1]
        routes = all_routes[starts[tree, 1] :] if has_routes else no_routes
        for start in range(0, len(tile), _IN_FLIGHT):
            rows, out, count = tile[start : start + _IN_FLIGHT], sums[start:], 0
            for i in range(len(rows)):
                row = first_row + start + i
                wanted = len(skipped) == 0 or not skipped[tree, row >> 3] >> (row & 7) & 1
                walkers[np.uint64(count)], ends[i] = i << 32, 0 if wanted else -1
                count += wanted
            if nodes[0].child == 0:
                pass  # a lone leaf reads no cell, and the table may have none
            elif has_gaps or has_routes:
                _descend(nodes, routes, rows, False, walkers, count, ends)
            else:
                _descend(nodes, routes, rows, True, walkers, count, ends)
            for i in range(len(rows)):
                if np.int64(ends[i]) < 0:
                    continue
                leaf = nodes[ends[i]]
                if kind_of(leaf) == LEAF_ROW:
                    for output in range(sums.shape[1]):
                        out[i, output] += leaves[int(leaf.value), output]
                else:
                    out[i, np.uint64(feature_of(leaf))] += leaf.value
