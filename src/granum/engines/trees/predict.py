"""The one predictor: the sum of the leaves that each row reaches."""

import numpy as np

from granum.engines.blocks import Blocks
from granum.engines.trees.descent import LANES, MOST_SWEPT, WIDE, follow, sweep, walk
from granum.engines.trees.model import Trees
from granum.engines.trees.nodes import add_leaf
from granum.engines.trees.tiles import Source, fill_block, open_source
from granum.runtime.kernel import Array, frozen, kernel, signed
from granum.runtime.memory import aligned_zeros, round_up
from granum.runtime.partitions import map_partitions
from granum.runtime.threads import thread_count
from granum.runtime.vector import REGISTER_BYTES, convert, lane_numbers, prefetch, store

_BLOCK = 1024  # rows that descend a tree together, so that one's cache miss hides behind the others' steps
_BLOCK_CELLS = 1 << 17
_TILE_CELLS = 1 << 20  # large, because each tile brings every tree into the cache anew
_CACHED_NODES = 1 << 15  # a model of no more stays in the cache, and so can take its blocks one by one
_SWEEPS_PER_STEP = REGISTER_BYTES // 2  # splits tested on all rows, in the time that they all take one step
_ALL_ROWS = frozen(np.zeros((0, 0), np.uint8))


def predict_sums(trees: Trees, blocks: Blocks, skipped: Array = _ALL_ROWS) -> Array:
    """(rows, outputs) sums over the trees, each row's added in tree order.

    `skipped` has a row of bits for each tree, least significant first: the rows that it should leave out.
    """
    (nodes, source), n_rows = open_source(trees, blocks), blocks.n_rows
    model = nodes, frozen(trees.weights), frozen(trees.routes), frozen(trees.leaves), frozen(trees.starts)
    sums, skipped = np.zeros((n_rows, trees.n_outputs)), frozen(skipped)
    size = min(n_rows, _BLOCK, round_up(_BLOCK_CELLS // source.width + 1, 8 * WIDE if source.width < 1 << 14 else 1))
    pitch = size if size < WIDE else round_up(size, WIDE) + LANES  # lines must not all share their sets of the cache
    n_blocks = 1 if len(nodes) <= _CACHED_NODES else max(1, _TILE_CELLS // (source.width * max(pitch, 1)))

    def add_rows(start: int, stop: int) -> None:
        shape = min(n_blocks, -(-(stop - start) // size)), source.width, pitch
        tile = np.empty(shape) if size < WIDE else aligned_zeros(shape, np.float64)
        scratch = np.empty((10, max(_BLOCK, MOST_SWEPT) + 2 * WIDE), np.uint32)
        _add_leaves(*model, source, skipped, start, size, tile, scratch, sums[start:stop])

    work = 10 * trees.n_trees + source.width  # for a row, in about nanoseconds
    share = n_rows if n_rows * work < 200_000 else -(-n_rows // thread_count())
    map_partitions(add_rows, n_rows, max(1, min(share, 50_000_000 // work)))
    return sums


@kernel
def _add_leaves(
    all_nodes: Array,
    all_weights: Array,
    all_routes: Array,
    all_leaves: Array,
    starts: Array,
    source: Source,
    skipped: Array,
    first_row: int,
    size: int,
    tile: Array,
    scratch: Array,
    sums: Array,
) -> None:
    rows, places, ended_rows, ends = scratch[0], scratch[1], scratch[2], scratch[3]
    words = all_nodes.view(np.int64)
    for first in range(0, len(sums), len(tile) * size):
        stop = min(first + len(tile) * size, len(sums))
        for start in range(first, stop, size):
            fill_block(source, first_row + start, min(size, stop - start), tile[(start - first) // size])
        for tree in range(len(starts) - 1):
            nodes, weights = all_nodes[starts[tree, 0] : starts[tree + 1, 0]], all_weights[starts[tree, 0] :]
            routes, leaves = all_routes[starts[tree, 1] : starts[tree + 1, 1]], all_leaves[starts[tree, 2] :]
            least_weight = 0.0 if len(nodes) <= 8 * _SWEEPS_PER_STEP else weights[0] / _SWEEPS_PER_STEP
            if len(nodes) < 8 * (stop - first):  # most of it will be needed, and it comes fastest in order
                for at in range(0, len(nodes), 4):
                    prefetch(words, 2 * (starts[tree, 0] + at))
            for start in range(first, stop, size):
                block, out, count = tile[(start - first) // size], sums[start:], min(size, stop - start)
                if count < WIDE:
                    follow(nodes, routes, block, count, places)
                ended = count < WIDE or sweep(
                    nodes, weights, routes, source.n_levels, block, count, least_weight, scratch
                )
                if ended and not len(skipped):
                    for row in range(count):
                        add_leaf(nodes[places[row]], leaves, out, row)
                    continue
                for at in range(0, count, LANES):
                    store(rows, at, convert(lane_numbers(LANES) + at, np.uint32))
                if len(skipped):
                    listed, count = count, 0
                    for i in range(listed):
                        rows[count], places[count], row = i, places[i], first_row + start + i
                        count += 1 - (signed(skipped[tree, row >> 3]) >> (row & 7) & 1)
                walk(nodes, routes, block, count, scratch)
                for k in range(count):
                    add_leaf(nodes[ends[k]], leaves, out, ended_rows[k])
