"""The record that every grower emits, and that prediction, explanation and saving read."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from granum.engines.blocks import Blocks
from granum.engines.trees.nodes import (
    LEAF_ROW,
    LEVEL_LIST,
    LEVEL_SET,
    NODE,
    NUMBER,
    branch_count,
    feature_of,
    kind_of,
    set_words,
)
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array, frozen, inline, kernel, signed
from granum.runtime.partitions import map_partitions

Part = tuple[Array, Array, Array, Array]  # one tree's nodes (as words: records copy slowly), weights, routes and leaves

_SLAB_WORDS = 1 << 20


@dataclass(frozen=True)
class Trees:
    """Trees whose leaves add up to `n_outputs` numbers a row. `nodes.py` gives the meaning of a node."""

    nodes: Array  # (nodes,) NODE; each tree's root comes first, and children come after their parent
    weights: Array  # (nodes,) float32: the training weight that reached each node, in any unit
    routes: Array  # (words,) uint64: the sets and lists of levels that category splits point to
    leaves: Array  # (rows, outputs) float64: the values of leaves that add to several outputs
    starts: (
        Array  # (trees + 1, 3) int64: where each tree's nodes, routes and leaves start; its offsets count from there
    )
    n_numbers: int
    n_levels: Array  # (category features,) int64
    n_sparse: int

    @property
    def n_trees(self) -> int:
        return len(self.starts) - 1

    @property
    def n_outputs(self) -> int:
        return self.leaves.shape[1]

    @property
    def n_features(self) -> int:
        return self.n_numbers + len(self.n_levels) + self.n_sparse

    def span(self, first: int, stop: int) -> Self:
        """The trees from `first` up to `stop`, as views."""
        nodes, routes, leaves = map(slice, self.starts[first], self.starts[stop])
        return replace(
            self,
            nodes=self.nodes[nodes],
            weights=self.weights[nodes],
            routes=self.routes[routes],
            leaves=self.leaves[leaves],
            starts=self.starts[first : stop + 1] - self.starts[first],
        )

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """All the trees of `parts`, in order."""
        counts = np.concatenate([np.zeros((1, 3), np.int64), *(np.diff(part.starts, axis=0) for part in parts)])
        return replace(
            parts[0],
            nodes=np.concatenate([part.nodes.view(np.uint64) for part in parts]).view(NODE),  # records copy slowly
            weights=np.concatenate([part.weights for part in parts]),
            routes=np.concatenate([part.routes for part in parts]),
            leaves=np.concatenate([part.leaves for part in parts]),
            starts=np.cumsum(counts, axis=0),
        )

    def check(self) -> None:
        """Raise GranumError unless every index that a kernel will follow is in range."""
        forms = [
            (self.nodes, NODE, 1),
            (self.weights, np.float32, 1),
            (self.routes, np.uint64, 1),
            (self.leaves, np.float64, 2),
            (self.starts, np.int64, 2),
            (self.n_levels, np.int64, 1),
        ]
        sound = (
            all(
                isinstance(array, np.ndarray)
                and array.dtype == dtype
                and array.ndim == ndim
                and array.flags.c_contiguous
                for array, dtype, ndim in forms
            )
            and all(type(count) is int and 0 <= count < 2**31 for count in (self.n_numbers, self.n_sparse))
            and bool(((self.n_levels >= 0) & (self.n_levels < 2**31)).all())
            and self.n_outputs > 0
            and self.starts.shape[1] == 3
            and len(self.starts) > 0
            and not self.starts[0].any()
            and list(self.starts[-1]) == [len(self.nodes), len(self.routes), len(self.leaves)]
            and bool((self.starts[1:] >= self.starts[:-1]).all() and (np.diff(self.starts[:, 0]) > 0).all())
            and len(self.weights) == len(self.nodes)
            and bool(np.isfinite(self.leaves).all())
        )
        if not sound or not _all_sound(
            frozen(self.nodes),
            frozen(self.weights),
            frozen(self.routes),
            frozen(self.starts),
            frozen(self.n_levels),
            self.n_numbers,
            self.n_features,
            self.n_outputs,
            np.empty(np.diff(self.starts[:, 0]).max(initial=0), np.uint8),
        ):
            raise GranumError("its trees are damaged")


class Shelf:
    """Keeps trees that are taken out of one grower's scratch.

    Large trees share slabs, which get huge pages: fresh small pages would cost more than the copying.
    """

    def __init__(self) -> None:
        self._room = np.empty(0, np.uint64)

    def keep(self, nodes: Array, weights: Array, routes: Array, leaves: Array) -> Part:
        words = nodes.view(np.uint64)
        if len(self._room) < len(words):
            self._room = np.empty(max(len(words), _SLAB_WORDS * (len(words) > _SLAB_WORDS >> 6)), np.uint64)
        kept, self._room = self._room[: len(words)], self._room[len(words) :]
        kept[:] = words
        return kept, weights[: len(nodes)].copy(), routes.copy(), leaves.copy()


def assemble(parts: list[Any], blocks: Blocks) -> Trees:
    """The `Part`s as one record. Each leaves the list once copied, so that a large forest is not held twice."""
    starts = np.cumsum([(0, 0, 0), *((len(part[1]), len(part[2]), len(part[3])) for part in parts)], axis=0)
    n_nodes, n_routes, n_leaves = starts[-1]
    words, weights = np.empty(2 * n_nodes, np.uint64), np.empty(n_nodes, np.float32)
    routes, leaves = np.empty(n_routes, np.uint64), np.empty((n_leaves, parts[0][3].shape[1]))

    def move(first: int, stop: int) -> None:
        (node, route, leaf), (node_end, route_end, leaf_end) = starts[first], starts[stop]
        targets = words[2 * node : 2 * node_end], weights[node:node_end], routes[route:route_end], leaves[leaf:leaf_end]
        for k, target in enumerate(targets):
            np.concatenate([part[k] for part in parts[first:stop]], out=target)
        parts[first:stop] = [None] * (stop - first)

    map_partitions(move, len(parts), max(1, 100_000 * len(parts) // n_nodes))
    return Trees(words.view(NODE), weights, routes, leaves, starts, blocks.widths[0], blocks.n_levels, blocks.widths[2])


@inline
def _list_is_sound(routes: Array, at: int) -> bool:
    count, n_branches = signed(routes[at]), signed(routes[at + 1])
    if not (0 <= count <= len(routes) - at - 3 and 0 <= signed(routes[at + 2]) < n_branches < 2**31):
        return False
    for k in range(count):  # noqa: SIM110
        if signed(routes[at + 3 + k]) & 0xFFFFFFFF >= n_branches:
            return False
    return True


@kernel
def _all_sound(
    all_nodes: Array,
    weights: Array,
    all_routes: Array,
    starts: Array,
    n_levels: Array,
    n_numbers: int,
    n_features: int,
    n_outputs: int,
    has_parent: Array,
) -> bool:
    for weight in weights:
        if not 0 <= weight < np.inf:
            return False
    for tree in range(len(starts) - 1):
        nodes, routes = (
            all_nodes[starts[tree, 0] : starts[tree + 1, 0]],
            all_routes[starts[tree, 1] : starts[tree + 1, 1]],
        )
        for k in range(len(nodes)):
            has_parent[k] = k == 0
        for k in range(len(nodes)):
            node = nodes[k]
            kind, feature, value = kind_of(node), feature_of(node), node.value
            is_category = 0 <= feature - n_numbers < len(n_levels)
            if node.child == 0 and kind == LEAF_ROW:
                sound = 0 <= value < starts[tree + 1, 2] - starts[tree, 2]
            elif node.child == 0:
                sound = kind == NUMBER and feature < n_outputs and abs(value) < np.inf
            elif kind == LEVEL_SET:
                sound = is_category and 0 <= value <= len(routes) - set_words(n_levels[feature - n_numbers])
            elif kind == LEVEL_LIST:
                sound = is_category and 0 <= value <= len(routes) - 3 and _list_is_sound(routes, int(value))
            else:
                sound = kind == NUMBER and feature < n_features and not is_category and value == value
            if not (sound and has_parent[k]):
                return False
            if node.child:
                for child in range(node.child, node.child + branch_count(node, routes)):
                    if not k < child < len(nodes) or has_parent[child]:
                        return False
                    has_parent[child] = True
    return True
