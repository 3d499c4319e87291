"""Growing one tree, a level at a time."""

import math
from dataclasses import dataclass

import numpy as np

from granum.engines.blocks import Blocks
from granum.engines.trees.cells import Cells, cells_of
from granum.engines.trees.exact.divide import divide_lists, divide_rows
from granum.engines.trees.exact.level import Level, Rules, measure
from granum.engines.trees.exact.lists import Lists, sort_table
from granum.engines.trees.exact.search import Features, best_splits
from granum.engines.trees.exact.split import Splits, write_splits
from granum.engines.trees.grown import Grown, Pieces
from granum.engines.trees.nodes import NODE
from granum.runtime.kernel import Array
from granum.runtime.progress import Progress
from granum.runtime.seeds import stream
from granum.runtime.threads import checkpoint


@dataclass(frozen=True)
class SortedTable:
    """What all the trees that grow on one table share."""

    lists: Lists
    cells: Cells
    n_levels: Array

    @classmethod
    def of(cls, blocks: Blocks) -> "SortedTable":
        return cls(sort_table(blocks), cells_of(blocks), np.ascontiguousarray(blocks.n_levels).copy())


@dataclass(frozen=True)
class Sample:
    """What one tree learns from. Each array has an element for every row, or every feature, of the table."""

    targets: Array  # float64: class codes, or numbers of magnitude at most 1
    weights: Array  # float64; 0 leaves a row out
    sizes: Array  # float64: what each row counts toward the size of a node; empty if that is its weight
    usable: Array  # bool: the features that it may split on


@dataclass(frozen=True)
class Growth:
    rules: Rules
    max_depth: float
    max_leaves: float  # only nodes that may be among the best so many are split; `best_first` finishes the choice
    keep_pieces: bool
    seed: int


def grow_tree(table: SortedTable, sample: Sample, growth: Growth, last_use: bool = False) -> tuple[Grown, Pieces]:
    """The tree and, if asked for, the rows that reached each leaf. On their `last_use`, the lists are overwritten."""
    rules, state = growth.rules, stream(growth.seed)
    features = _usable_features(table, sample, rules)
    dense = np.flatnonzero(sample.usable[: len(table.lists.dense)])
    level, lists = _root(table.lists, sample, dense)
    values, amounts = measure(level, rules, True)
    columns = table.cells, table.n_levels, rules.fractions
    parts: list[tuple[Array, ...]] = []
    pieces, ranking, n_nodes, n_routes = [], _Ranking(growth.max_leaves), 0, 0
    with Progress("Growing a tree", len(level.rows)) as progress:
        while True:
            checkpoint()
            records, first = np.zeros(len(values), NODE), n_nodes
            nodes, n_nodes = np.flatnonzero(amounts.summaries["width"]), n_nodes + len(values)
            chosen = best_splits(nodes, lists, level.bounds, amounts, features, rules, state)
            is_split = ranking.admit(nodes, chosen)
            nodes, chosen = nodes[is_split], chosen[is_split]
            splits, routes = write_splits(records, n_nodes, n_routes, nodes, chosen, level, lists, amounts, *columns)
            parts.append((records.view(np.uint64), routes, values, amounts.summaries["weight"]))
            n_routes += len(routes)
            if growth.keep_pieces:
                pieces.append(_leaf_pieces(level, records, first))
            if not len(nodes):
                break
            n_rows, (level, moves) = len(level.rows), divide_rows(level, splits)
            values, amounts = measure(level, rules, len(parts) < growth.max_depth)
            if (widths := np.ascontiguousarray(amounts.summaries["width"])).any():
                lists = divide_lists(lists, dense, splits, moves, widths, reuse=last_use or lists is not table.lists)
            progress.advance(n_rows - len(level.rows))
    words, routes, values, weights = map(np.concatenate, zip(*parts, strict=True))
    n_levels = np.concatenate([np.zeros(table.cells.n_numbers, np.int64), table.n_levels])
    grown = Grown(words.view(NODE), routes, values, weights, rules.n_classes, n_levels)
    return grown, Pieces.join(pieces)


def _usable_features(table: SortedTable, sample: Sample, rules: Rules) -> Features:
    n_numbers, n_dense = table.cells.n_numbers, len(table.lists.dense)
    categories = np.flatnonzero(sample.usable[n_numbers:n_dense])
    many_levels = math.inf
    if rules.cautious and len(categories):
        many_levels = 0.3 * float(sample.sizes[sample.weights > 0].sum() if len(sample.sizes) else sample.weights.sum())
    numbers, sparse = np.flatnonzero(sample.usable[:n_numbers]), sample.usable[n_dense:].copy()
    best_wins = not rules.by_ratio and rules.n_tried == int(np.count_nonzero(sample.usable))
    return Features(numbers, n_numbers + categories, table.n_levels[categories], sparse, many_levels, best_wins)


def _root(lists: Lists, sample: Sample, dense: Array) -> tuple[Level, Lists]:
    """The rows that have weight: the first child of a split of the whole table."""
    n_rows = len(sample.weights)
    whole = Level(
        np.array([0, n_rows]), np.arange(n_rows, dtype=np.uint32), sample.targets, sample.weights, sample.sizes
    )
    if sample.weights.all():
        return whole, lists
    splits = Splits(np.zeros(1, np.int64), np.array([0, 2]), (sample.weights == 0).astype(np.int32))
    both, moves = divide_rows(whole, splits)
    root = Level(both.bounds[:2], *(array[: both.bounds[1]] for array in both[1:]))
    return root, divide_lists(lists, dense, splits, moves, np.array([1, 0]), reuse=False)


def _leaf_pieces(level: Level, records: Array, first: int) -> Pieces:
    leaves = np.flatnonzero(records["child"] == 0)
    starts = level.bounds[leaves]
    counts = level.bounds[leaves + 1] - starts
    places = np.arange(counts.sum()) + np.repeat(starts + counts - np.cumsum(counts), counts)
    return Pieces(np.repeat(first + leaves, counts), level.rows[places], level.weights[places])


class _Ranking:
    """Best-first growth reaches a split only after those above it, so it ranks by the least gain on its path."""

    def __init__(self, max_leaves: float) -> None:
        self._max_leaves, self._inherited, self._best = max_leaves, np.full(1, np.inf), np.empty(0)

    def admit(self, nodes: Array, chosen: Array) -> Array:
        """Which of the nodes to split."""
        is_split = chosen["n_branches"] > 0
        if self._max_leaves == math.inf:
            return is_split
        ranks = np.minimum(self._inherited[nodes], chosen["gain"])
        self._best = np.sort(np.append(self._best, ranks[is_split]))[1 - int(self._max_leaves) :]
        if len(self._best) == self._max_leaves - 1:
            is_split &= ranks >= self._best[0] * (1 - 1e-6)
        self._inherited = np.repeat(ranks[is_split], chosen["n_branches"][is_split])
        return is_split
