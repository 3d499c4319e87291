"""From a cut between two slots of a histogram to the best cut between two keys near it."""

import numpy as np

from granum.engines.trees.forest.search import LANES, Cut, Search, Tile, best_cut
from granum.runtime.kernel import Array, inline
from granum.runtime.vector import Vector, lane_numbers, load, select, splat, store

NO_KEY = 2**31 - 1


@inline
def goes_right(key: int, cut: int, gap_branch: int) -> bool:
    return (key > cut) | ((key == 0) & (gap_branch == 1))


@inline
def neighbours(column: Array, cut: int) -> tuple[int, int]:
    """The greatest key up to `cut` (0 if none is known) and the least above it (NO_KEY if there is none)."""
    below, above, limit = np.int32(0), np.int32(NO_KEY), np.int32(cut)
    for key in column:
        below = max(below, key if key <= limit else np.int32(0))
        above = min(above, key if key > limit else np.int32(NO_KEY))
    return np.int64(below), np.int64(above)  # type: ignore[return-value]


@inline
def _append(window: Tile, at: int, key: int, amount: Vector, pair: int, size: float) -> int:
    store(window.keys, at * LANES, select(lane_numbers(LANES) == 0, splat(np.int32(key), LANES), 0))
    store(window.amounts, 2 * at, amount)
    window.pairs[at], window.sizes[at] = pair, size
    return at + 1


@inline
def refine(node: Tile, column: Array, pair_ends: Array, window: Tile, search: Search, cut: Cut) -> Cut:
    """Search the slot on each side of the cut again, more finely, until slots are one key wide.

    The rest of the node enters as one summed row on each side for each histogram, and gaps keep their side.
    """
    gain, key, width, gap_branch = cut.gain, cut.key, cut.width, cut.gap_branch
    sized = search.min_leaf > 1
    while width > 1:
        below, above = neighbours(column, key)
        low, high = max(below - width, 0), above + width  # the window lies strictly between
        count, start, crowded = 0, 0, False
        for pair in range(len(pair_ends)):
            left = right = splat(0.0, 2)
            left_size = right_size = 0.0
            for i in range(start, pair_ends[pair]):
                own, amount = column[np.uint64(i)], load(node.amounts, 2 * i, 2)
                size = node.sizes[np.uint64(i)] if sized else 0.0
                if np.uint64(own - low - 1) < np.uint64(high - low - 1):
                    crowded |= own != below and own != above
                    # Keys are renumbered to close the hole between the two slots, so that each round narrows.
                    place = own - low + 1 if own <= below else own - above + below - low + 2
                    count = _append(window, count, place, amount, pair, size)
                else:
                    is_right = np.float64(goes_right(own, below, gap_branch))
                    right, left = right + amount * is_right, left + amount * (1 - is_right)
                    right_size, left_size = right_size + size * is_right, left_size + size * (1 - is_right)
            count = _append(window, count, 1, left, pair, left_size)
            count = _append(window, count, below - low + width + 2, right, pair, right_size)
            start = pair_ends[pair]
        if not crowded:
            break
        finer = best_cut(window, search, count, np.int64(1), len(pair_ends))
        if finer.gain >= gain:
            gain, key = finer.gain, finer.key + low - 1
            if key > below:
                key += above - below - 1
        width = finer.width
    return Cut(gain, cut.lane, key, 1, gap_branch)
