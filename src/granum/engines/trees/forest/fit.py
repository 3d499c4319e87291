"""Fitting a forest: Breiman's procedure, with trees grown side by side."""

import math
import threading
from dataclasses import dataclass

import numpy as np

from granum.engines.blocks import Blocks
from granum.engines.trees.cells import Cells, read_number
from granum.engines.trees.forest.categories import Levels
from granum.engines.trees.forest.gather import Entries
from granum.engines.trees.forest.grow import Limits, Sample, Sapling, grow
from granum.engines.trees.forest.keys import Keys
from granum.engines.trees.forest.refine import WIDE
from granum.engines.trees.forest.search import BATCH, LANES, MOST_SLOTS, SLOT, Search, Tile
from granum.engines.trees.forest.split import Draw
from granum.engines.trees.impurity import VARIANCE
from granum.engines.trees.model import Part, Shelf, Trees, assemble
from granum.engines.trees.nodes import NODE, feature_of, set_words, threshold_between
from granum.runtime.kernel import Array, frozen, kernel
from granum.runtime.memory import aligned_zeros
from granum.runtime.progress import Progress
from granum.runtime.seeds import generator, random_below
from granum.runtime.threads import checkpoint, parallel_map


@dataclass(frozen=True)
class ForestSettings:
    n_trees: int
    criterion: int
    dense_tried: int
    sparse_tried: int
    max_depth: int
    min_split: float
    min_leaf: float
    min_weight_share: float  # of the root's, in a leaf
    min_impurity_decrease: float
    n_drawn: int  # rows in a bootstrap sample; 0 takes every row once
    keep_bags: bool
    seed: int


@dataclass(frozen=True)
class Forest:
    trees: Trees  # with two classes, the one output is the second's share
    importances: Array  # (features,) summing to 1, unless no tree has a split
    bags: Array  # (trees, rows / 8) bits: the rows that each tree drew; no columns unless asked for


@dataclass(frozen=True)
class _Rows:
    """The training rows in order of class, as `Sample` holds them, before any is drawn."""

    members: Array
    amounts: Array
    targets: Array
    sizes: Array
    gain_unit: float  # what an impurity of 1 in the user's units has become


def fit_forest(
    blocks: Blocks, keys: Keys, y: Array, n_classes: int, weights: Array | None, settings: ForestSettings
) -> Forest:
    """`y` holds class codes, or numbers if `n_classes` is 0. Weights are positive."""
    rows = _prepare_rows(y, n_classes, weights, settings)
    seeds = generator(settings.seed).integers(2**64, size=settings.n_trees, dtype=np.uint64)
    bags = np.zeros((settings.n_trees, -(-len(y) // 8) if settings.keep_bags else 0), np.uint8)
    local = threading.local()

    def grow_tree(index: int) -> tuple[Part, Array, Array]:
        if not hasattr(local, "grower"):
            local.grower = _Grower(keys, rows, n_classes, blocks.n_features, settings)
        grown = local.grower.grow(seeds[index : index + 1], bags[index])
        progress.advance()
        return grown

    with Progress("Growing trees", settings.n_trees) as progress:
        grown = parallel_map(grow_tree, range(settings.n_trees))
    local.__dict__.clear()
    features, shares = (np.concatenate([tree[k] for tree in grown]) for k in (1, 2))
    importances = np.bincount(features, shares, blocks.n_features)
    parts = [tree[0] for tree in grown]
    grown.clear()
    return Forest(assemble(parts, blocks), importances / (importances.sum() or 1), bags)


def _prepare_rows(y: Array, n_classes: int, weights: Array | None, settings: ForestSettings) -> _Rows:
    sizes = np.empty(0)
    if settings.min_leaf > 1 or settings.min_split > 2:
        sizes = np.ones(len(y)) if weights is None else np.clip(weights, 1, settings.min_leaf + settings.min_split)
    # Weights and targets are scaled to about 1, by powers of two, so that no gain overflows or vanishes.
    scaled = np.ones(len(y)) if weights is None else np.maximum(np.ldexp(weights, -math.frexp(weights.max())[1]), 1e-60)
    amounts = np.empty((len(y), 2))
    if n_classes:
        order = np.argsort(y.astype(np.min_scalar_type(n_classes)), kind="stable")
        classes, scaled = y[order].astype(np.int64), scaled[order]
        amounts[:, 1] = scaled * (classes & 1)
        amounts[:, 0] = scaled - amounts[:, 1]
        return _Rows((classes << 32 | order).view(np.uint64), amounts, frozen(np.empty(0)), sizes, 1.0)
    centred = y / 2 - np.partition(y, len(y) // 2)[len(y) // 2] / 2
    exponent = max(math.frexp(np.abs(centred).max())[1], -500)
    amounts[:, 0], amounts[:, 1] = scaled, scaled * np.ldexp(centred, -exponent)
    targets = frozen(np.ascontiguousarray(y, np.float64))
    return _Rows(np.arange(len(y), dtype=np.uint64), amounts, targets, sizes, math.ldexp(0.25, -2 * exponent))


class _Grower:
    """One thread's scratch. Most of it is never touched, and so takes no memory."""

    def __init__(self, keys: Keys, rows: _Rows, n_classes: int, n_features: int, settings: ForestSettings) -> None:
        self._keys, self._rows, self._settings = keys, rows, settings
        n_rows, n_pairs = len(rows.members), max(1, -(-n_classes // 2))
        n_keys, listed = int(keys.dense.n_levels.max(initial=0)) + 1, n_rows + 2 * n_pairs + WIDE
        self._shelf = Shelf()
        self._counts = np.zeros(n_rows, np.uint32)
        self._sample = Sample(
            np.empty(2 * n_rows + 1, np.uint64),
            aligned_zeros(2 * (2 * n_rows + WIDE), np.float64),
            rows.targets,
            rows.sizes,
            np.empty(n_pairs, np.int64),
            aligned_zeros(n_rows + WIDE, np.int32),
        )
        self._tree = Sapling(
            np.empty(2 * n_rows, NODE),
            np.empty(2 * n_rows, np.float32),
            np.zeros(4 * set_words(n_keys) + 1024, np.uint64),
            np.zeros((16, n_classes if n_classes > 2 else 1)),
            np.zeros(5, np.int64),
            np.empty((n_rows + 1, 4), np.int64),
            np.empty((n_rows, 3), np.uint32),
            np.zeros(n_features),
        )
        self._draws = (
            Draw(np.zeros(len(keys.dense_varying) + LANES, np.int32), settings.dense_tried),
            Draw(np.zeros(len(keys.sparse_varying) + LANES, np.int32), settings.sparse_tried),
        )
        self._search = Search(
            settings.criterion,
            float(settings.min_leaf),
            0.0,
            aligned_zeros(3 * (n_pairs + 2) * (MOST_SLOTS + 2) * SLOT, np.float64),
            aligned_zeros(BATCH * LANES, np.int32),
            aligned_zeros(LANES, np.float64),
        )
        tile_keys = aligned_zeros((listed + 1) * LANES, np.int32)
        tile, window = (
            Tile(tile_keys, np.empty(2 * listed), np.empty(listed, np.int32), np.zeros(listed)) for _ in range(2)
        )
        levels = Levels(
            aligned_zeros(4 * n_rows, np.float64),
            aligned_zeros(16 * n_keys, np.float64),
            np.empty(n_keys + 1, np.uint32),
            np.empty(n_keys, np.uint32),
        )
        entries = Entries(
            np.zeros(n_rows, np.uint32),
            np.zeros(n_rows, np.uint32),
            np.zeros(n_rows, np.uint32),
            np.empty((n_rows, 2), np.int32),
            np.empty((n_pairs, 3)),
            np.empty((n_pairs, 3)),
        )
        self._scratch = tile, window, levels, entries

    def grow(self, state: Array, bag: Array) -> tuple[Part, Array, Array]:
        """A tree, the features that it uses, and their shares of its gain."""
        keys, rows, settings, tree = self._keys, self._rows, self._settings, self._tree
        for draw, varying in zip(self._draws, (keys.dense_varying, keys.sparse_varying), strict=True):
            draw.features[: len(varying)] = varying
        sample = self._sample
        weight = _plant(
            rows.members,
            rows.amounts,
            settings.n_drawn,
            settings.criterion != VARIANCE,
            state,
            self._counts,
            sample.members,
            sample.amounts,
            bag,
            tree.used,
            tree.waiting,
        )
        min_split = float(max(settings.min_split, 2 * settings.min_leaf))
        limits = Limits(settings.max_depth, min_split, settings.min_impurity_decrease * rows.gain_unit * weight)
        search = self._search._replace(min_weight=max(settings.min_weight_share * weight * (1 - 1e-12), 1e-300))
        tile, window, levels, entries = self._scratch
        while True:
            grow(
                keys.dense,
                keys.sparse,
                sample,
                tree,
                limits,
                *self._draws,
                search,
                tile,
                window,
                levels,
                entries,
                state,
            )
            n_nodes, n_routes, n_leaves, n_waiting, n_beside = tree.used.tolist()
            if not n_waiting:
                break
            checkpoint()
            self._tree = tree = tree._replace(
                routes=_with_room(tree.routes, n_routes), leaves=_with_room(tree.leaves, n_leaves)
            )
        _finish(tree.nodes[:n_nodes], tree.weights, tree.beside[:n_beside], keys.cells)
        features = np.flatnonzero(tree.gains)
        gains = tree.gains[features]
        part = self._shelf.keep(tree.nodes[:n_nodes], tree.weights, tree.routes[:n_routes], tree.leaves[:n_leaves])
        tree.routes[:n_routes], tree.leaves[:n_leaves], tree.gains[features] = 0, 0, 0
        return part, features, gains / gains.sum()


def _with_room(array: Array, used: int) -> Array:
    return array if 2 * used < len(array) else np.concatenate([array, np.zeros_like(array)])


@kernel
def _plant(
    all_members: Array,
    all_amounts: Array,
    n_drawn: int,
    of_classes: bool,
    state: Array,
    counts: Array,
    members: Array,
    amounts: Array,
    bag: Array,
    used: Array,
    waiting: Array,
) -> float:
    """Draw a tree's rows, make them its waiting root, and return their weight."""
    for row in range(len(counts)):
        counts[row] = n_drawn == 0
    for _ in range(n_drawn):
        counts[np.uint64(random_below(state, len(counts)))] += 1
    count, weight = np.uint64(0), 0.0
    for i in range(len(all_members)):
        times = counts[np.uint32(all_members[i])]
        first, second = all_amounts[i, 0] * times, all_amounts[i, 1] * times
        members[count], amounts[count + count], amounts[count + count + np.uint64(1)] = all_members[i], first, second
        count += np.uint64(times > 0)
        weight += first + second * of_classes
    for row in range(len(counts) if len(bag) else 0):
        bag[row >> 3] |= (counts[row] > 0) << (row & 7)
    used[0], used[1], used[2], used[3], used[4] = 1, 0, 0, 1, 0
    waiting[0, 0], waiting[0, 1], waiting[0, 2], waiting[0, 3] = 0, 0, count, 0
    return weight


@kernel
def _finish(nodes: Array, weights: Array, beside: Array, cells: Cells) -> None:
    """Sum the weights up the tree, and read the thresholds: in one loop their cache misses overlap."""
    for at in range(len(nodes) - 1, -1, -1):
        child = np.uint64(nodes[at].child)
        total = weights[child] + weights[child + np.uint64(1)]
        weights[at] = total if child else weights[at]
    for k in range(len(beside)):
        node = nodes[beside[k, 0]]
        low = read_number(cells, beside[k, 1], feature_of(node))
        high = read_number(cells, beside[k, 2], feature_of(node))
        node.value = threshold_between(low, high)
