"""A node of a tree: how growers write one, and which way it sends a value.

A node is 16 bytes, so that a step down a tree touches one cache line:

    child  0 in a leaf; else the first of its children, which are adjacent
    test   feature << 3 | kind << 1 | the branch (0 or 1) that a gap takes
    value  by kind:

    kind        in a split                                      in a leaf
    NUMBER      the threshold: greater values take branch 1     the amount added to output `feature`
    LEVEL_SET   where its bits start in `routes`. Bit code + 1
                is set if that level does not follow the gaps
    LEVEL_LIST  where its list starts in `routes`: the number
                of entries, the number of branches, the branch
                of gaps and unlisted levels, then ascending
                entries of code << 32 | branch
    LEAF_ROW                                                    its row of `leaves`, added to all outputs
"""

from typing import Any

import numpy as np

from granum.runtime.kernel import Array, inline, signed
from granum.runtime.vector import count_bits, lowest_bit

NODE = np.dtype([("value", "<f8"), ("child", "<u4"), ("test", "<u4")])
NUMBER, LEVEL_SET, LEVEL_LIST, LEAF_ROW = range(4)

Node = Any  # one element of a NODE array, inside a kernel


@inline
def write_node(node: Node, kind: int, feature: int, value: float, child: int, gap_branch: int) -> None:
    node.value, node.child, node.test = value, child, feature << 3 | kind << 1 | gap_branch


@inline
def feature_of(node: Node) -> int:
    return signed(node.test) >> 3


@inline
def kind_of(node: Node) -> int:
    return signed(node.test) >> 1 & 3


@inline
def branch_count(node: Node, routes: Array) -> int:
    return signed(routes[int(node.value) + 1]) if kind_of(node) == LEVEL_LIST else 2


@inline
def threshold_between(below: float, above: float) -> float:
    """The midpoint, rounded down, so that it parts the two and shifting a column moves no row across it."""
    middle = below + (above / 2 - below / 2)
    if middle - below > above - middle:
        middle = np.nextafter(middle, -np.inf)
    return middle if below <= middle < above else below


@inline
def set_words(n_levels: int) -> int:
    return (n_levels >> 6) + 1


@inline
def add_level(routes: Array, at: int, code: int, wanted: int) -> None:
    """Mark a level in the set that starts at `at`, if `wanted` is 1."""
    word, bit = np.uint64(at + (code + 1 >> 6)), np.uint64(wanted) << np.uint64(code + 1 & 63)
    routes[word] |= bit


@inline
def finish_set(routes: Array, at: int, n_levels: int, gap_branch: int) -> tuple[int, int]:
    """Keep the set at `at`, or turn it into a list if that is far shorter. Returns the kind and the words used.

    With sets alone, a deep tree on many levels would take their square in memory. `routes` must have room for twice
    the set, and is left with zeros after the words used.
    """
    words, members = set_words(n_levels), 0
    for k in range(words):
        members += count_bits(routes[at + k])
    if 4 * (members + 3) > words:
        return LEVEL_SET, words
    entry = at + words
    for k in range(words):
        word = signed(routes[at + k])
        routes[at + k] = 0
        while word:
            routes[entry] = (64 * k + lowest_bit(word) - 1) << 32 | 1 - gap_branch
            word &= word - 1
            entry += 1
    routes[at], routes[at + 1], routes[at + 2] = members, 2, gap_branch
    for k in range(members):
        routes[at + 3 + k] = routes[at + words + k]
        routes[at + words + k] = 0
    return LEVEL_LIST, members + 3


@inline
def listed_branch(routes: Array, at: int, code: int) -> Any:
    first, count = at + 3, signed(routes[at])
    while count > 1:
        half = count >> 1
        first += half if signed(routes[first + half]) >> 32 <= code else 0
        count -= half
    if count and signed(routes[first]) >> 32 == code:
        return signed(routes[first]) & 0xFFFFFFFF
    return signed(routes[at + 2])


@inline
def branch_taken(node: Node, routes: Array, cell: float) -> Any:
    """The branch for a number (NaN is a gap) or a category's code (-1 is a gap)."""
    kind, gap_branch = kind_of(node), signed(node.test & 1)
    if kind == NUMBER:
        return gap_branch if cell != cell else signed(cell > node.value)
    if kind == LEVEL_LIST:
        return listed_branch(routes, int(node.value), int(cell))
    bit = int(node.value) * 64 + int(cell) + 1
    return (signed(routes[bit >> 6]) >> (bit & 63) & 1) ^ gap_branch


@inline
def add_leaf(leaf: Node, leaves: Array, sums: Array, row: int) -> None:
    if kind_of(leaf) == LEAF_ROW:
        for output in range(sums.shape[1]):
            sums[row, output] += leaves[int(leaf.value), output]
    else:
        sums[row, np.uint64(feature_of(leaf))] += leaf.value
