"""The leaves of one tree that a row reaches. Under C4.5's fractions a gap takes every branch, by their weights."""

from typing import Any

import numpy as np

from granum.engines.blocks import Blocks
from granum.engines.trees.cells import Cells, cells_of, read_cell
from granum.engines.trees.grown import Pieces
from granum.engines.trees.model import Trees
from granum.engines.trees.nodes import LEAF_ROW, NUMBER, branch_count, branch_taken, feature_of, kind_of
from granum.engines.trees.predict import predict_sums
from granum.runtime.kernel import Array, frozen, inline, kernel, signed
from granum.runtime.partitions import map_partitions

_ROWS_A_TASK = 4096


@inline
def descend(
    nodes: Array,
    routes: Array,
    weights: Array,
    fractions: bool,
    cells: Cells,
    row: int,
    top: int,
    leaves: Array,
    shares: Array,
) -> int:
    """List the leaves that a row reaches from `top`, with its share in each. Needs room for every leaf."""
    leaves[0], shares[0], at, count = top, 1.0, 0, 1
    while at < count:
        place = leaves[at]
        while nodes[np.uint64(place)].child:
            node = nodes[np.uint64(place)]
            first, cell = signed(node.child), read_cell(cells, row, feature_of(node))
            place = first + branch_taken(node, routes, cell)
            if fractions and (cell != cell or (cell < 0 and kind_of(node) != NUMBER)):
                whole, share, heaviest = 0.0, shares[at], first
                for child in range(first, first + branch_count(node, routes)):
                    whole, heaviest = whole + weights[child], child if weights[child] > weights[heaviest] else heaviest
                for child in range(first, first + branch_count(node, routes)):
                    if child == heaviest:
                        place, shares[at] = child, share * (weights[child] / whole if whole else 1.0)
                    elif weights[child] > 0:
                        leaves[count], shares[count], count = child, share * (weights[child] / whole), count + 1
        leaves[at], at = place, at + 1
    return count


def reached_leaves(nodes: Array, routes: Array, weights: Array, fractions: bool, cells: Cells, rows: Array) -> Pieces:
    """The pieces of the given rows, in their order, with shares for weights."""
    tree, rows = (frozen(nodes), frozen(routes), frozen(weights.astype(np.float32, copy=False))), rows.astype(np.uint32)

    def some(start: int, stop: int) -> list[Pieces]:
        parts = []
        while start < stop:
            room = stop - start + (len(nodes) if fractions else 1)
            pieces = Pieces(np.empty(room, np.int64), np.empty(room, np.uint32), np.empty(room))
            n_rows, count = _list_pieces(*tree, fractions, cells, rows[start:stop], pieces)
            parts.append(Pieces(*(array[:count].copy() for array in pieces)))
            start += n_rows
        return parts

    parts = [part for parts in map_partitions(some, len(rows), _ROWS_A_TASK) for part in parts]
    return Pieces.join(parts)


@kernel
def _list_pieces(
    nodes: Array, routes: Array, weights: Array, fractions: bool, cells: Cells, rows: Array, pieces: Pieces
) -> tuple[int, int]:
    count = 0
    for i in range(len(rows)):
        if fractions and count + len(nodes) > len(pieces.rows):
            return i, count
        leaves, shares = pieces.leaves[count:], pieces.weights[count:]
        for _ in range(descend(nodes, routes, weights, fractions, cells, signed(rows[i]), 0, leaves, shares)):
            pieces.rows[count], count = rows[i], count + 1
    return len(rows), count


def rows_with_gaps(blocks: Blocks) -> Array:
    has_gap: Any = np.isnan(blocks.numbers).any(axis=1) | (blocks.codes < 0).any(axis=1)
    if blocks.sparse is not None:
        entries = np.flatnonzero(np.isnan(blocks.sparse.data))
        has_gap[blocks.sparse.indptr.searchsorted(entries, side="right") - 1] = True
    return np.flatnonzero(has_gap)


def predict_mixed(tree: Trees, blocks: Blocks) -> Array:
    """Like `predict_sums` for one tree, with the leaves that a row with gaps reaches mixed by its shares."""
    sums = predict_sums(tree, blocks)
    if len(rows := rows_with_gaps(blocks)):
        arrays = frozen(tree.nodes), frozen(tree.routes), frozen(tree.weights), frozen(tree.leaves)
        cells = cells_of(blocks)

        def mix(start: int, stop: int) -> None:
            _mix(*arrays, cells, rows[start:stop], np.empty(len(tree.nodes), np.int64), np.empty(len(tree.nodes)), sums)

        map_partitions(mix, len(rows), min(_ROWS_A_TASK, 20_000_000 // len(tree.nodes) + 1))
    return sums


@kernel
def _mix(
    nodes: Array,
    routes: Array,
    weights: Array,
    outputs: Array,
    cells: Cells,
    rows: Array,
    leaves: Array,
    shares: Array,
    sums: Array,
) -> None:
    for row in rows:
        count, whole = descend(nodes, routes, weights, True, cells, row, 0, leaves, shares), 0.0
        for output in range(sums.shape[1]):
            sums[row, output] = 0
        for k in range(count):
            leaf, whole = nodes[leaves[k]], whole + shares[k]
            if kind_of(leaf) == LEAF_ROW:
                for output in range(sums.shape[1]):
                    sums[row, output] += shares[k] * outputs[int(leaf.value), output]
            else:
                sums[row, feature_of(leaf)] += shares[k] * leaf.value
        for output in range(sums.shape[1]):
            sums[row, output] /= whole  # so that rounding lifts no probability above 1
