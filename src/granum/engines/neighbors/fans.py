"""The k-d tree with several levels merged into each node, so that one vector measures all of a node's boxes."""

from typing import NamedTuple

import numpy as np

from granum.engines.neighbors.tree import POINT, Tree
from granum.runtime.kernel import Array, kernel
from granum.runtime.memory import aligned_zeros

WIDTH = 16
UNUSED = 2**31 - 1


class Fans(NamedTuple):
    """The root is first. A slot holds a leaf of the tree, or another fan."""

    boxes: Array  # (fans, columns, 2, WIDTH) float64: each slot's least and greatest values
    slots: Array  # (fans, WIDTH) int32: 0, 1, 2 and so on, then UNUSED
    links: Array  # (fans, WIDTH, 2) int32: a fan and 0; or a leaf's first place and size, negative for a POINT


def merge_levels(tree: Tree) -> Fans:
    widths, is_fan = np.ones(len(tree.nodes), np.int64), np.zeros(len(tree.nodes), bool)
    _choose_fans(tree.nodes, widths, is_fan)
    count = int(is_fan.sum()) + 1
    boxes, slots = (
        aligned_zeros((count, len(tree.columns), 2, WIDTH), np.float64),
        np.full((count, WIDTH), UNUSED, "i4"),
    )
    fans = Fans(boxes, slots, np.zeros((count, WIDTH, 2), np.int32))
    _fill(tree, widths, is_fan, np.zeros(len(tree.nodes), np.int64), fans)
    return fans


@kernel
def _choose_fans(nodes: Array, widths: Array, is_fan: Array) -> None:
    """From the leaves up, count the slots that each node takes. Where they are too many, a child becomes a fan."""
    for at in range(len(nodes) - 1, -1, -1):
        child = nodes[at]["child"]
        if child > 0:
            while widths[child] + widths[child + 1] > WIDTH:
                wider = child + (widths[child + 1] > widths[child])
                widths[wider], is_fan[wider] = 1, True
            widths[at] = widths[child] + widths[child + 1]


@kernel
def _fill(tree: Tree, widths: Array, is_fan: Array, firsts: Array, fans: Fans) -> None:
    """From the root down. `firsts` is each node's first slot, counted through all the fans."""
    n_fans = 1
    for at in range(len(tree.nodes)):
        node, first = tree.nodes[at], firsts[at]
        fan, slot, child = first // WIDTH, first % WIDTH, node["child"]
        if is_fan[at] or child <= 0:
            fans.slots[fan, slot] = slot
            for j in range(len(tree.columns)):
                fans.boxes[fan, j, 0, slot], fans.boxes[fan, j, 1, slot] = tree.boxes[at, 0, j], tree.boxes[at, 1, j]
        if is_fan[at]:
            fans.links[fan, slot, 0], first, n_fans = n_fans, n_fans * WIDTH, n_fans + 1
        if child > 0:
            firsts[child], firsts[child + 1] = first, first + widths[child]
        else:
            size = node["stop"] - node["start"]
            fans.links[fan, slot, 0], fans.links[fan, slot, 1] = node["start"], -size if child == POINT else size
