"""Exact Shapley values of trees (Lundberg et al., 2020), in time linear in their depth.

For one leaf, let o be 1 if the row agrees with all the splits on a column along the leaf's path, z the share of the
training weight that does, and f = z + (o - z) t. The column's value is the leaf's times the integral over t from 0 to 1
of (o - z) / f times the product of every column's f. That is a polynomial, so Gauss-Legendre quadrature is exact. One
walk carries the products down and their sums up, for a block of rows at once.
"""

from typing import NamedTuple

import numpy as np

from granum.engines.blocks import Blocks
from granum.engines.trees.model import Trees
from granum.engines.trees.nodes import LEAF_ROW, branch_count, branch_taken, feature_of, kind_of
from granum.engines.trees.tiles import Source, fill_block, open_source
from granum.runtime.kernel import Array, frozen, inline, kernel, signed
from granum.runtime.partitions import map_partitions, partitions
from granum.runtime.progress import Progress
from granum.runtime.threads import checkpoint

_MOST_ROWS = 64  # in a block
_SCRATCH_CELLS = 1 << 21
_BRIEF_STEPS = 500_000  # a row's work in one kernel call

_STEP = np.dtype([("node", "i8"), ("next_branch", "i8"), ("column", "i8"), ("earlier", "i8"), ("share", "f8")])


class _Path(NamedTuple):
    """The walk's state at each depth. A depth describes the split that led there."""

    steps: Array  # (depths,) _STEP; `earlier` is the last depth above with the same column, or 0
    branches: Array  # (depths, rows) float64: the branch that each row takes next
    agrees: Array  # (depths, rows) float64: o
    products: Array  # (depths, points, rows)
    sums: Array  # (depths, outputs, points, rows)
    values: Array  # (columns, outputs, rows)


def shapley_values(trees: Trees, blocks: Blocks, feature_columns: Array, n_columns: int) -> tuple[Array, Array]:
    """(rows, columns, outputs) values, and the (outputs,) mean sum. A column's features enter and leave together."""
    nodes, source = open_source(trees, blocks)
    model = nodes, frozen(trees.routes), frozen(trees.starts)
    shares, reach, depths = np.ones(len(trees.nodes)), np.ones(len(trees.nodes)), np.zeros(len(trees.nodes), np.int64)
    mean, spans = np.zeros(trees.n_outputs), np.empty((trees.n_trees, 2), np.int64)
    _survey(*model, frozen(trees.weights), frozen(trees.leaves), shares, reach, depths, spans, mean)
    line_columns = feature_columns[source.used] if len(source.lines) else feature_columns
    used = np.unique(line_columns[nodes["test"][nodes["child"] > 0] >> 3])
    columns, n_depths = np.searchsorted(used, line_columns), int(depths.max()) + 1
    points, masses = np.polynomial.legendre.leggauss(max(1, (min(n_depths - 1, len(used)) + 1) // 2))
    rule, n_outputs = np.stack([(points + 1) / 2, masses / 2]), int(np.diff(spans).max())
    steps_per_row = len(trees.nodes) * len(points) * n_outputs
    groups = partitions(trees.n_trees, max(1, _BRIEF_STEPS * trees.n_trees // steps_per_row))
    size = min(_MOST_ROWS, max(1, _SCRATCH_CELLS // (n_depths * len(points) * n_outputs + source.width)))
    values = np.zeros((blocks.n_rows, n_columns, trees.n_outputs))

    def explain(start: int, stop: int) -> None:
        n_rows = stop - start
        path = _Path(
            np.empty(n_depths, _STEP),
            np.empty((n_depths, n_rows)),
            np.ones((n_depths, n_rows)),
            np.ones((n_depths, len(points), n_rows)),
            np.empty((n_depths, n_outputs, len(points), n_rows)),
            np.zeros((len(used), trees.n_outputs, n_rows)),
        )
        block = np.empty((source.width, n_rows))
        _fill(source, start, block)
        for group in groups:
            checkpoint()
            _walk(*model, frozen(trees.leaves), shares, spans, *group, columns, rule, block, path)
        values[start:stop, used] = path.values.transpose(2, 0, 1)
        progress.advance(n_rows)

    with Progress("Explaining", blocks.n_rows) as progress:
        map_partitions(explain, blocks.n_rows, size)
    return values, mean


@kernel
def _fill(source: Source, start: int, block: Array) -> None:
    fill_block(source, start, block.shape[1], block)


@kernel
def _survey(
    nodes: Array,
    routes: Array,
    starts: Array,
    weights: Array,
    leaves: Array,
    shares: Array,
    reach: Array,
    depths: Array,
    spans: Array,
    mean: Array,
) -> None:
    """Each node's share of its parent's weight and of its root's, and its depth; each tree's range of outputs."""
    for tree in range(len(spans)):
        lowest, highest = len(mean), 0
        for at in range(starts[tree, 0], starts[tree + 1, 0]):
            node = nodes[at]
            if node.child:
                first, count, weight = starts[tree, 0] + node.child, branch_count(node, routes[starts[tree, 1] :]), 0.0
                for child in range(first, first + count):
                    weight += weights[child]
                for child in range(first, first + count):
                    shares[child] = weights[child] / weight if weight else 1 / count
                    reach[child], depths[child] = reach[at] * shares[child], depths[at] + 1
            elif kind_of(node) == LEAF_ROW:
                lowest, highest = 0, len(mean)
                for output in range(len(mean)):
                    mean[output] += reach[at] * leaves[starts[tree, 2] + int(node.value), output]
            else:
                lowest, highest = min(lowest, feature_of(node)), max(highest, feature_of(node) + 1)
                mean[feature_of(node)] += reach[at] * node.value
        spans[tree, 0], spans[tree, 1] = lowest, highest


@inline
def _go_down(path: _Path, depth: int, branch: int, share: float, rule: Array) -> None:
    step = path.steps[depth]
    before = path.steps[step.earlier].share
    step.share = after = before * share
    agreed, agrees, taken = path.agrees[step.earlier], path.agrees[depth], path.branches[depth - 1]
    for row in range(len(agrees)):
        agrees[row] = agreed[row] if taken[row] == branch else 0.0
    for point in range(rule.shape[1]):
        t, source, target = rule[0, point], path.products[depth - 1, point], path.products[depth, point]
        earlier = before + (1 - before) * t
        still, no_longer = (after + (1 - after) * t) / earlier, after * (1 - t) / earlier
        for row in range(len(target)):
            target[row] = source[row] * (still if agrees[row] else no_longer if agreed[row] else share)


@inline
def _go_up(path: _Path, depth: int, first_output: int, n_outputs: int, rule: Array) -> None:
    """Credit the split that led to `depth` with its change in (o - z) / f, and pass the sums to its parent."""
    step = path.steps[depth]
    before, after = path.steps[step.earlier].share, step.share
    agreed, agrees = path.agrees[step.earlier], path.agrees[depth]
    for point in range(rule.shape[1]):
        t, mass = rule[0, point], rule[1, point]
        earlier = (1 - before) / (before + (1 - before) * t)
        still, no_longer = mass * ((1 - after) / (after + (1 - after) * t) - earlier), mass * (1 / (t - 1) - earlier)
        for output in range(n_outputs):
            sums, parent = path.sums[depth, output, point], path.sums[depth - 1, output, point]
            values = path.values[step.column, first_output + output]
            for row in range(len(sums)):
                values[row] += sums[row] * (still if agrees[row] else no_longer if agreed[row] else 0.0)
                parent[row] += sums[row]


@inline
def _start_sums(path: _Path, depth: int, output: int, amount: float) -> None:
    for point in range(path.products.shape[1]):
        sums, products = path.sums[depth, output, point], path.products[depth, point]
        for row in range(len(sums)):
            sums[row] = amount * products[row]


@kernel
def _walk(
    all_nodes: Array,
    all_routes: Array,
    starts: Array,
    leaves: Array,
    shares: Array,
    spans: Array,
    first_tree: int,
    stop_tree: int,
    columns: Array,
    rule: Array,
    cells: Array,
    path: _Path,
) -> None:
    for tree in range(first_tree, stop_tree):
        nodes, routes = all_nodes[starts[tree, 0] :], all_routes[starts[tree, 1] :]
        first_output, n_outputs, depth = spans[tree, 0], spans[tree, 1] - spans[tree, 0], signed(0)
        path.steps[0].node, path.steps[0].next_branch, path.steps[0].share = 0, 0, 1.0
        while depth >= 0:
            step = path.steps[depth]
            node, branch = nodes[step.node], step.next_branch
            for output in range(0 if branch else n_outputs):
                amount = 0.0
                if node.child == 0 and kind_of(node) == LEAF_ROW:
                    amount = leaves[starts[tree, 2] + int(node.value), output]
                elif node.child == 0 and feature_of(node) == first_output + output:
                    amount = node.value
                _start_sums(path, depth, output, amount)
            if node.child == 0 or branch == branch_count(node, routes):
                if depth:
                    _go_up(path, depth, first_output, n_outputs, rule)
                depth -= 1
                continue
            below = path.steps[depth + 1]
            if branch == 0:
                for row in range(cells.shape[1]):
                    path.branches[depth, row] = branch_taken(node, routes, cells[feature_of(node), row])
                below.column, below.earlier = columns[feature_of(node)], depth
                while below.earlier and path.steps[below.earlier].column != below.column:
                    below.earlier -= 1
            step.next_branch, below.node, below.next_branch, depth = branch + 1, node.child + branch, 0, depth + 1
            _go_down(path, depth, branch, shares[starts[tree, 0] + below.node], rule)
