"""One tree with the statistics of every node: what pruning works on, before it becomes a `Trees`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from granum.engines.blocks import Blocks
from granum.engines.trees.impurity import ENTROPY
from granum.engines.trees.model import Trees
from granum.engines.trees.nodes import (
    LEAF_ROW,
    LEVEL_SET,
    NODE,
    NUMBER,
    branch_count,
    feature_of,
    kind_of,
    set_words,
    write_node,
)
from granum.runtime.kernel import Array, frozen, kernel, signed


class Pieces(NamedTuple):
    """The rows that reached each leaf. A row that was shared out is in several."""

    leaves: Array  # int64
    rows: Array  # uint32
    weights: Array  # float64

    @classmethod
    def join(cls, parts: Sequence["Pieces"]) -> "Pieces":
        none = np.empty(0, np.int64), np.empty(0, np.uint32), np.empty(0)
        return cls(*map(np.concatenate, zip(none, *parts, strict=True)))


@dataclass(frozen=True)
class Grown:
    nodes: Array  # NODE, as in `Trees`, but a leaf holds no value
    routes: Array
    values: Array  # (nodes, classes) class weights, or (nodes, 1) means
    weights: Array  # (nodes,) float64; 0 in a branch that no row took
    n_classes: int  # 0 for numbers
    n_levels: Array  # (numbers and categories,) int64; 0 for a number

    @cached_property
    def parents(self) -> Array:
        return parents_of(self.nodes, self.routes)

    @cached_property
    def predictions(self) -> Array:
        """Each node's class shares or mean. A node without rows takes its parent's."""
        source = np.where(self.weights > 0, np.arange(len(self.nodes)), self.parents)
        values = self.values.take(source, axis=0)
        return values / values.sum(axis=1, keepdims=True) if self.n_classes else values

    def gains(self, criterion: int) -> Array:
        return split_gains(self.predictions, self.weights, self.parents, criterion)

    def errors(self) -> Array:
        """The weight that each node would get wrong as a leaf."""
        return self.values.sum(axis=1) - self.values.max(axis=1)

    def pruned(self, is_leaf: Array) -> Self:
        """With the marked nodes as leaves, and without the nodes and routes that nothing leads to."""
        nodes, routes, sources = (
            np.zeros(len(is_leaf), NODE),
            np.empty_like(self.routes),
            np.empty(len(is_leaf), np.int64),
        )
        n_nodes, n_routes = _keep_reached(self.nodes, self.routes, self.n_levels, is_leaf, nodes, routes, sources)
        sources = sources[:n_nodes]
        return replace(
            self,
            nodes=nodes[:n_nodes],
            routes=routes[:n_routes],
            values=self.values[sources],
            weights=self.weights[sources],
        )

    def as_trees(self, blocks: Blocks, exponent: int) -> Trees:
        """The record for prediction, with numbers times 2**exponent. With two classes its output is the second's."""
        outputs = self.predictions[:, 1:] if self.n_classes == 2 else self.predictions
        nodes, leaves = with_leaves(self.nodes, np.ldexp(outputs, exponent) if exponent else outputs)
        weights = (self.weights * min(1.0, 1e30 / self.weights[0])).astype(np.float32)
        weights[(weights == 0) & (self.weights > 0)] = np.finfo(np.float32).tiny
        starts = np.array([[0, 0, 0], [len(nodes), len(self.routes), len(leaves)]], np.int64)
        n_numbers, _, n_sparse = blocks.widths
        return Trees(nodes, weights, self.routes.copy(), leaves, starts, n_numbers, blocks.n_levels, n_sparse)


def parents_of(nodes: Array, routes: Array) -> Array:
    """Each node's parent in one tree. The root is its own."""
    parents = np.zeros(len(nodes), np.int64)
    _list_parents(frozen(nodes), frozen(routes), parents)
    return parents


def with_leaves(nodes: Array, outputs: Array) -> tuple[Array, Array]:
    """A copy of one tree's nodes whose leaves add their rows of `outputs`, and the rows that they point to."""
    nodes, rows = nodes.view(np.uint64).copy().view(NODE), np.empty(len(nodes), np.int64)
    outputs = np.ascontiguousarray(outputs)
    return nodes, outputs[rows[: _write_leaves(outputs, nodes, rows)]]


def leaf_outputs(tree: Trees) -> Array:
    """(nodes, outputs): what each leaf of one tree adds, and zeros for its splits."""
    outputs, nodes = np.zeros((len(tree.nodes), tree.n_outputs)), tree.nodes
    is_leaf, is_row = nodes["child"] == 0, nodes["test"] & 6 == 2 * LEAF_ROW
    single = np.flatnonzero(is_leaf & ~is_row)
    outputs[single, nodes["test"][single] >> 3] = nodes["value"][single]
    outputs[is_row] = tree.leaves[nodes["value"][is_row].astype(np.intp)]
    return outputs


def node_outputs(tree: Trees, parents: Array) -> Array:
    """(nodes, outputs): what each leaf of one tree adds, and for each split the weighted mean of its leaves."""
    is_leaf, outputs = tree.nodes["child"] == 0, leaf_outputs(tree)
    shares = tree.weights * is_leaf / np.float64(tree.weights[0])
    means = sum_up(parents, shares[:, None] * outputs) / np.maximum(sum_up(parents, shares), 1e-300)[:, None]
    return np.where(is_leaf[:, None], outputs, means)


def split_gains(predictions: Array, weights: Array, parents: Array, criterion: int) -> Array:
    """The fall in weighted impurity at each split: how far its children's predictions are from its own."""
    gains = np.zeros(len(parents))
    _add_gains(predictions, weights, parents, criterion == ENTROPY, gains)
    return gains


def sum_up(parents: Array, amounts: Array) -> Array:
    """For each node, the total of `amounts` (one or a row for each node) over it and all below it."""
    totals = np.array(amounts, np.float64, order="C")
    _sum_up(parents, totals.reshape(len(totals), -1))
    return totals


@kernel
def _sum_up(parents: Array, totals: Array) -> None:
    for node in range(len(parents) - 1, 0, -1):
        for k in range(totals.shape[1]):
            totals[parents[node], k] += totals[node, k]


@kernel
def _list_parents(nodes: Array, routes: Array, parents: Array) -> None:
    for at in range(len(nodes)):
        first = signed(nodes[at].child)
        for child in range(first, first + branch_count(nodes[at], routes) if first else 0):
            parents[child] = at


@kernel
def _add_gains(predictions: Array, weights: Array, parents: Array, of_entropy: bool, gains: Array) -> None:
    for node in range(1, len(parents)):
        distance = 0.0
        for k in range(predictions.shape[1]):
            own, above = predictions[node, k], predictions[parents[node], k]
            if not of_entropy:
                distance += (own - above) ** 2
            elif own > 0 and above > 0:
                distance += own * np.log2(own / above)
        gains[parents[node]] += weights[node] * max(distance, 0.0)


@kernel
def _write_leaves(outputs: Array, nodes: Array, rows: Array) -> int:
    n_rows = 0
    for at in range(len(nodes)):
        if nodes[at].child == 0:
            n_used, output = 0, 0
            for k in range(outputs.shape[1]):
                if outputs[at, k] != 0:
                    n_used, output = n_used + 1, k
            if n_used > 1:
                write_node(nodes[at], LEAF_ROW, 0, n_rows, 0, 0)
                rows[n_rows], n_rows = at, n_rows + 1
            else:
                write_node(nodes[at], NUMBER, output, outputs[at, output], 0, 0)
    return n_rows


@kernel
def _keep_reached(
    old_nodes: Array, old_routes: Array, n_levels: Array, is_leaf: Array, nodes: Array, routes: Array, sources: Array
) -> tuple[int, int]:
    sources[0], at, n_nodes, n_routes = 0, 0, 1, 0
    while at < n_nodes:
        source, old = sources[at], old_nodes[sources[at]]
        if old.child and not is_leaf[source]:
            value = old.value
            if kind_of(old) != NUMBER:
                is_set = kind_of(old) == LEVEL_SET
                length = set_words(n_levels[feature_of(old)]) if is_set else 3 + signed(old_routes[int(value)])
                for k in range(length):
                    routes[n_routes + k] = old_routes[int(value) + k]
                value, n_routes = n_routes, n_routes + length
            write_node(nodes[at], kind_of(old), feature_of(old), value, n_nodes, signed(old.test & 1))
            for branch in range(branch_count(old, old_routes)):
                sources[n_nodes], n_nodes = old.child + branch, n_nodes + 1
        at += 1
    return n_nodes, n_routes
