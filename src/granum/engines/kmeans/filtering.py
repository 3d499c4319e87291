"""Alsabti, Ranka and Singh's filtering: each box of a k-d tree drops the centres that can have none of its rows."""

from typing import NamedTuple

import numpy as np

from granum.engines.kmeans.direct import Assigner
from granum.engines.kmeans.distances import squared_distance
from granum.engines.kmeans.points import Points
from granum.engines.neighbors.tree import POINT, Tree
from granum.engines.tiles.grid import MARGIN
from granum.runtime.kernel import Array, frozen, inline, kernel, signed, unsigned
from granum.runtime.partitions import map_partitions
from granum.runtime.threads import thread_count
from granum.runtime.vector import (
    bits,
    convert,
    fma,
    lane_numbers,
    least,
    load,
    lowest_bit,
    maximum,
    minimum,
    select,
    splat,
    store,
)

_LANES = 16
_TINY = 1e-300  # squares below this have lost their digits
_LEAST_ROWS, _MOST_ROWS = 4096, 1 << 18  # in a partition


class _Walk(NamedTuple):
    """One thread's way down the tree. Level 0 holds every centre, and each later one those that a box has kept."""

    candidates: Array  # (levels, centres + _LANES) int32, rising
    coordinates: Array  # (levels, columns, centres + _LANES): those of the candidates
    counts: Array  # (levels,)
    stack: Array  # (levels, 2): a node, and its parent's level
    nearest: Array  # (centres + _LANES,) float64: scratch
    found: Array  # (_LANES,) int32: scratch


def filtered(points: Points, n_centres: int) -> Assigner:
    """Whole boxes take a label at once. It pays in a few columns, with many centres."""
    tree = points.tree
    labels, by_place = np.zeros(points.n_rows, np.int32), np.zeros(points.n_rows + _LANES, np.int32)
    size = min(max(points.n_rows // (4 * thread_count()) + 1, _LEAST_ROWS), _MOST_ROWS)

    def assign(centres: Array) -> Array:
        def work(start: int, stop: int) -> None:
            walk = _new_walk(centres, tree.depth + 2)
            _filter(tree, points.rows.dense, points.anchor, frozen(centres), walk, by_place, labels, start, stop)

        map_partitions(work, points.n_rows, size)
        return labels

    return assign


def _new_walk(centres: Array, n_levels: int) -> _Walk:
    count, width = len(centres), len(centres) + _LANES
    candidates, coordinates = np.empty((n_levels, width), np.int32), np.empty((n_levels, centres.shape[1], width))
    candidates[0, :count], coordinates[0, :, :count] = np.arange(count), centres.T
    counts, stack = np.full(n_levels, count), np.zeros((n_levels, 2), np.int64)
    return _Walk(candidates, coordinates, counts, stack, np.empty(width), np.empty(_LANES, np.int32))


@inline
def _prune(box: Array, anchor: Array, walk: _Walk, level: int) -> int:
    """Copy to the next level the candidates whose least distance to the box is not above the smallest greatest."""
    count, coordinates, bound = walk.counts[level], walk.coordinates[level], np.inf
    for first in range(0, count, 8):
        near = far = splat(0.0, 8)
        for j in range(len(anchor)):
            places = load(coordinates[j], first, 8)
            below, above = (box[0, j] - anchor[j]) - places, places - (box[1, j] - anchor[j])
            outside, across = maximum(maximum(below, above), 0), minimum(below, above)
            near, far = fma(outside, outside, near), fma(across, across, far)
        store(walk.nearest, first, near)
        bound = min(bound, least(select(lane_numbers(8) < count - first, far, np.inf)))
    kept, bound = unsigned(0), bound * MARGIN + _TINY
    for k in range(count):
        walk.candidates[level + 1, kept] = walk.candidates[level, k]
        for j in range(len(anchor)):
            walk.coordinates[level + 1, j, kept] = coordinates[j, k]
        kept += unsigned(walk.nearest[k] <= bound)
    walk.counts[level + 1] = kept
    return signed(kept)


@inline
def _nearest(row: Array, anchor: Array, centres: Array, candidates: Array) -> int:
    nearest, label = np.inf, candidates[0]
    for k in range(len(candidates)):
        squared = squared_distance(row, anchor, centres[candidates[k]])
        if squared < nearest:
            nearest, label = squared, candidates[k]
    return label


@inline
def _compare(tree: Tree, first: int, anchor: Array, walk: _Walk, level: int) -> int:
    """Leave the labels of the rows from place `first` in `walk.found`. Return the lanes that are too close to call."""
    best = second = splat(np.inf, _LANES)
    labels = splat(walk.candidates[level, 0], _LANES)
    for k in range(walk.counts[level]):
        squared = splat(0.0, _LANES)
        for j in range(len(anchor)):
            values = convert(load(tree.columns[j], first, _LANES), np.float64)
            difference = values - anchor[j] - walk.coordinates[level, j, k]
            squared = fma(difference, difference, squared)
        labels = select(squared < best, walk.candidates[level, k], labels)
        second, best = minimum(second, maximum(best, squared)), minimum(best, squared)
    store(walk.found, 0, labels)
    return bits(second <= best * MARGIN + _TINY)


@kernel
def _filter(
    tree: Tree,
    dense: Array,
    anchor: Array,
    centres: Array,
    walk: _Walk,
    by_place: Array,
    labels: Array,
    start: int,
    stop: int,
) -> None:
    """Label the rows at the places from `start` to `stop`. `by_place` spares most of the scattered writes."""
    height = 1
    while height:
        height -= 1
        at, level = walk.stack[height, 0], walk.stack[height, 1] + 1
        node = tree.nodes[at]
        low, high = max(node["start"], start), min(node["stop"], stop)
        if low >= high:
            continue
        count = _prune(tree.boxes[at], anchor, walk, level - 1)
        candidates = walk.candidates[level, :count]
        if count > 1 and node["child"] > 0:
            walk.stack[height, 0], walk.stack[height, 1] = node["child"] + 1, level
            walk.stack[height + 1, 0], walk.stack[height + 1, 1] = node["child"], level
            height += 2
            continue
        alike = count == 1 or node["child"] == POINT
        if alike:
            label = _nearest(dense[tree.order[low]], anchor, centres, candidates) if count > 1 else candidates[0]
            store(walk.found, 0, splat(np.int32(label), _LANES))
        for first in range(low, high, _LANES):
            lanes = (1 << min(high - first, _LANES)) - 1
            close = 0 if alike else _compare(tree, first, anchor, walk, level) & lanes
            while close:
                k = lowest_bit(close)
                walk.found[k] = _nearest(dense[tree.order[first + k]], anchor, centres, candidates)
                close &= close - 1
            changed = bits(load(walk.found, 0, _LANES) != load(by_place, first, _LANES)) & lanes
            while changed:
                k = lowest_bit(changed)
                by_place[first + k] = labels[tree.order[first + k]] = walk.found[k]
                changed &= changed - 1
