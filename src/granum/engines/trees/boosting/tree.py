"""A tree as it grows leaf by leaf: the serial steps between a team's jobs."""

from typing import Any, NamedTuple

import numpy as np

from granum.engines.trees.boosting.bins import Features
from granum.engines.trees.boosting.fixed_point import Rows, true_sums
from granum.engines.trees.boosting.scan import Limits, leaf_value
from granum.engines.trees.nodes import NUMBER, add_level, finish_set, write_node
from granum.runtime.kernel import Array, inline, signed

NO_SLOT = -1
_SURE_BITS = 20  # of a leaf's sums, which are off by at most a unit for each row

LEAF = np.dtype(
    [
        *((name, "i8") for name in ("start", "stop", "other_start", "other_stop")),  # its stretches of the rows
        *((name, "i8") for name in ("gradient", "packed", "depth", "slot")),  # its pair, and its place in `histograms`
        ("lowest", "f8"),
        ("highest", "f8"),
    ]
)
STATE = np.dtype(
    [
        *((name, "i8") for name in ("job", "node", "n_nodes", "n_routes", "n_open", "n_free", "n_chunks", "work")),
        *((name, "i8") for name in ("n_sampled", "salt")),
        *((name, "f8") for name in ("gradient_scale", "hessian_scale", "dispersion")),
    ]
)


class Rules(NamedTuple):
    max_leaves: int
    best_first: bool  # else depth first, which keeps fewer histograms, when no limit on leaves can be met
    max_depth: int
    min_size: int
    size_bits: int
    min_hessian: float
    l2: float
    max_step: float
    learning_rate: float
    n_tried: int
    directions: Array  # (features,) int64: 1, -1, or 0 for no monotone constraint
    turns: Array  # (features,) int64: a random order of the features


class Sapling(NamedTuple):
    state: Array  # (1,) STATE
    nodes: Array  # as in `Trees`
    weights: Array
    routes: Array
    leaves: Array  # (nodes,) LEAF: each node as it was when it was a leaf
    splits: Array  # (nodes,) SPLIT: its best split
    sides: Array  # (nodes, most bins of a category) uint8: each bin's branch, if that split is of a category
    open: Array  # (leaves,) int64: the leaves with a split to make
    histograms: Array  # (slots, 2 * bins + spare) int64
    free: Array  # (slots,) int64: the slots not in use
    gains: Array  # (nodes,) float64: 0 in a leaf


@inline
def limits_of(leaf: Any, state: Any, rules: Rules) -> Limits:
    scale = state.hessian_scale
    return Limits(
        leaf.gradient,
        leaf.packed,
        rules.size_bits,
        rules.min_size,
        max(rules.min_hessian * scale, 1.0),
        rules.l2 * scale,
        state.dispersion,
        leaf.lowest,
        leaf.highest,
    )


@inline
def can_split(leaf: Any, state: Any, rules: Rules) -> bool:
    size = leaf.packed & (1 << rules.size_bits) - 1
    return (leaf.depth < rules.max_depth) & (size >= 2 * rules.min_size) & (state.n_nodes < 2 * rules.max_leaves - 1)


@inline
def _value(leaf: Any, state: Any, rules: Rules) -> float:
    hessian = max((leaf.packed >> rules.size_bits) + rules.l2 * state.hessian_scale, 1.0)
    return leaf_value(leaf.gradient, hessian, leaf.lowest, leaf.highest)


@inline
def take_slot(state: Any, free: Array) -> int:
    state.n_free -= 1
    return free[state.n_free]


@inline
def release_slot(leaf: Any, state: Any, free: Array) -> None:
    if leaf.slot != NO_SLOT:
        free[state.n_free], leaf.slot = leaf.slot, NO_SLOT
        state.n_free += 1


@inline
def offer(tree: Sapling, node: int, found: Array, found_sides: Array) -> None:
    """Open a leaf with the best of the panels' splits, if there is one."""
    state, best = tree.state[0], 0
    for panel in range(len(found)):
        best = panel if found[panel].gain > found[best].gain else best
    if found[best].gain > 0:
        tree.splits[node] = found[best]
        for k in range(tree.sides.shape[1]):
            tree.sides[node, k] = found_sides[best, k]
        tree.open[state.n_open] = node
        state.n_open += 1
    if found[best].gain == 0 or state.n_free < 2:  # without its own histograms, both its children's are summed anew
        release_slot(tree.leaves[node], state, tree.free)


@inline
def take_best(tree: Sapling, rules: Rules) -> int:
    state = tree.state[0]
    state.n_open -= 1
    best = state.n_open
    for k in range(state.n_open if rules.best_first else 0):
        best = k if tree.splits[tree.open[k]].gain > tree.splits[tree.open[best]].gain else best
    node, tree.open[best] = tree.open[best], tree.open[state.n_open]
    return node


@inline
def split_leaf(tree: Sapling, features: Features, rules: Rules, middle: int, other_middle: int) -> None:
    """Make the split of `state.node`, whose rows have been divided."""
    state = tree.state[0]
    parent, split, child = tree.leaves[state.node], tree.splits[state.node], state.n_nodes
    tree.leaves[child] = parent
    tree.leaves[child + 1] = parent
    left, right = tree.leaves[child], tree.leaves[child + 1]
    left.stop = right.start = middle
    left.other_stop = right.other_start = other_middle
    left.gradient, right.gradient = split.gradient, parent.gradient - split.gradient
    left.packed, right.packed = split.packed, parent.packed - split.packed
    left.depth = right.depth = parent.depth + 1
    left.slot = right.slot = NO_SLOT
    direction = rules.directions[split.feature]
    if direction:
        bound = (_value(left, state, rules) + _value(right, state, rules)) / 2
        if direction > 0:
            left.highest = right.lowest = bound
        else:
            left.lowest = right.highest = bound

    meanings = features.meanings[features.starts[split.feature] : features.starts[split.feature + 1]]
    kind, value = NUMBER, meanings[min(split.bin, len(meanings) - 1)]
    if features.n_levels[split.feature]:
        for k in range(1, len(meanings)):
            add_level(
                tree.routes, state.n_routes, int(meanings[k]), signed(tree.sides[state.node, k]) ^ split.gap_branch
            )
        kind, words = finish_set(tree.routes, state.n_routes, features.n_levels[split.feature], split.gap_branch)
        value = np.float64(state.n_routes)
        state.n_routes += words
    write_node(tree.nodes[state.node], kind, features.originals[split.feature], value, child, split.gap_branch)
    tree.nodes[child].child = tree.nodes[child + 1].child = 0
    tree.gains[state.node] = split.gain / state.gradient_scale * (state.hessian_scale / state.gradient_scale)
    state.n_nodes += 2


@inline
def write_leaves(tree: Sapling, rules: Rules, rows: Rows, listed: Array, output: int) -> None:
    state = tree.state[0]
    for node in range(state.n_nodes):
        leaf = tree.leaves[node]
        tree.weights[node] = leaf.packed & (1 << rules.size_bits) - 1
        if tree.nodes[node].child == 0:
            tree.gains[node] = 0
            value = _value(leaf, state, rules)
            if (leaf.stop - leaf.start) << _SURE_BITS > min(abs(leaf.gradient), leaf.packed >> rules.size_bits):
                gradient, hessian = true_sums(rows, listed[leaf.start : leaf.stop])
                hessian = max(hessian + rules.l2, 1e-100) * state.hessian_scale
                value = leaf_value(gradient * state.gradient_scale, hessian, leaf.lowest, leaf.highest)
            step = value * (state.hessian_scale / state.gradient_scale)
            step = min(max(step, -rules.max_step), rules.max_step) * rules.learning_rate
            write_node(tree.nodes[node], NUMBER, output, step, 0, 0)
