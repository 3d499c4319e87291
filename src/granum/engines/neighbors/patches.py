"""Euclidean search by tiles, in the leaves of a k-d tree that are within reach of a tile's queries.

With more than a few columns a query meets many leaves, and walking a tree to each costs more than measuring every box.
A *gap* is at most a quarter of the squared distance on the grid to a leaf's box: coordinates are halved, so that their
differences fit 16 bits.
"""

from typing import NamedTuple

import numpy as np

from granum.engines.neighbors.found import Found, reach
from granum.engines.neighbors.metrics import Metric
from granum.engines.neighbors.sifting import Batch, Gridded, new_batch, preview, settle, sift, tighten
from granum.engines.neighbors.tree import build_tree
from granum.engines.tiles.grid import FAR, LANES, lay_grid, middle, sample_rows, snap_panels
from granum.engines.tiles.product import ROWS
from granum.engines.tiles.rows import Rows
from granum.runtime.kernel import Array, inline, kernel, signed, unsigned
from granum.runtime.memory import aligned_zeros
from granum.runtime.threads import checkpoint
from granum.runtime.vector import (
    bits,
    dot_add,
    every_other,
    greatest,
    least,
    load,
    lowest_bit,
    maximum,
    minimum,
    reinterpret,
    splat,
    store,
)

_LEAF_SIZE = 128
_GROUP = 32  # leaves in a vector
_PAIRS_TO_SETTLE = 16
_WORK_A_CALL = 1 << 22  # rows of a panel


class _Leaves(NamedTuple):
    firsts: Array  # (leaves + 1,): the first panel of each
    boxes: Array  # (groups, pairs, 2, _GROUP) int32: least and greatest halved pairs, mirrored as the queries are
    present: Array  # (groups,) int64: a bit for each leaf


class _Scratch(NamedTuple):
    gaps: Array  # (ROWS, groups * _GROUP) int32
    cuts: Array  # (ROWS,) int32: the greatest gap that each query asks for
    unvisited: Array  # (groups,) int64
    visits: Array  # (panels,) int64


class Patches:
    """A search for dense rows, under EUCLIDEAN or COSINE."""

    def __init__(self, rows: Rows, metric: Metric) -> None:
        tree, sample = build_tree(rows.dense, metric.factors, _LEAF_SIZE), sample_rows(rows.dense)
        edges = np.append(np.sort(tree.nodes["start"][tree.nodes["child"] <= 0]), len(rows.dense))
        n_panels = -(-np.diff(edges) // LANES)
        firsts = np.append(0, np.cumsum(n_panels))
        # Each leaf is filled up to whole panels with copies of its last row, which `_measure_boxes` then rubs out.
        places = (np.repeat(edges[:-1] - firsts[:-1] * LANES, n_panels) + np.arange(firsts[-1]) * LANES)[:, None]
        order = tree.order[np.minimum(places + np.arange(LANES), np.repeat(edges[1:] - 1, n_panels)[:, None])].ravel()
        self.nodes, grid = tree.nodes, lay_grid(sample, middle(sample), metric.factors)
        del tree
        self._rows = Gridded(rows.dense, order, snap_panels(rows.dense, grid, order), grid, metric)
        n_groups, depth = -(-len(n_panels) // _GROUP), self._rows.panels.pairs.shape[1]
        boxes = aligned_zeros((n_groups, depth, 2, _GROUP), np.int32)
        self._leaves = _Leaves(firsts, boxes, np.zeros(n_groups, np.int64))
        _measure_boxes(self._rows, edges, self._leaves, boxes.view(np.int16))
        self.batch, self.cost = 256 * ROWS, len(rows.dense) * (depth + 2) // 512 + 500

    def search(self, queries: Rows, found: Found) -> None:
        batch = new_batch(queries.dense, self._rows.grid, found.k, ROWS * LANES + _PAIRS_TO_SETTLE)
        present, visits = self._leaves.present, np.empty(self._leaves.firsts[-1], np.int64)
        gaps, done = aligned_zeros((ROWS, len(present) * _GROUP), np.int32), 0
        scratch = _Scratch(gaps, np.empty(ROWS, np.int32), np.empty_like(present), visits)
        while done < len(queries.dense):
            checkpoint()
            done = _search(batch, self._rows, self._leaves, scratch, found, done)


@kernel
def _measure_boxes(rows: Gridded, edges: Array, leaves: _Leaves, halves: Array) -> None:
    """`halves` is the boxes as int16. They are a step wider than the rows, for what halving rounds away."""
    pairs = rows.panels.pairs
    for leaf in range(len(edges) - 1):
        group, slot, first, stop = leaf // _GROUP, leaf % _GROUP, leaves.firsts[leaf], leaves.firsts[leaf + 1]
        leaves.present[group] |= 1 << slot
        for j in range(pairs.shape[1]):
            lows = highs = reinterpret(load(pairs[first, j], 0, LANES), np.int16)
            for p in range(first + 1, stop):
                values = reinterpret(load(pairs[p, j], 0, LANES), np.int16)
                lows, highs = minimum(lows, values), maximum(highs, values)
            halves[group, j, 0, 2 * slot] = (-greatest(every_other(highs, 0)) >> 1) - 1
            halves[group, j, 0, 2 * slot + 1] = (-greatest(every_other(highs, 1)) >> 1) - 1
            halves[group, j, 1, 2 * slot] = (-least(every_other(lows, 0)) >> 1) + 1
            halves[group, j, 1, 2 * slot + 1] = (-least(every_other(lows, 1)) >> 1) + 1
        for k in range(edges[leaf + 1] - edges[leaf] - (stop - 1 - first) * LANES, LANES):
            rows.panels.half_norms[(stop - 1) * LANES + k] = FAR
            for j in range(pairs.shape[1]):
                pairs[stop - 1, j, k] = 0
    for slot in range((len(edges) - 2) % _GROUP + 1, _GROUP):  # spare slots copy a real one, so none is nearer
        for j in range(pairs.shape[1]):
            for side in range(2):
                leaves.boxes[-1, j, side, slot] = leaves.boxes[-1, j, side, 0]


@inline
def _measure_gaps(query: Array, boxes: Array, gaps: Array) -> int:
    """Return the least."""
    lowest = splat(np.int32(FAR), _GROUP)
    for group in range(len(boxes)):
        sums, box = splat(np.int32(0), _GROUP), boxes[group]
        for j in range(len(query)):
            point = reinterpret(splat(query[j], _GROUP), np.int16) >> 1
            low = reinterpret(load(box, 2 * j * _GROUP, _GROUP), np.int16)
            high = reinterpret(load(box, (2 * j + 1) * _GROUP, _GROUP), np.int16)
            outside = reinterpret(minimum(maximum(point, low), high) - point, np.int32)
            sums = dot_add(outside, outside, sums)
        store(gaps, group * _GROUP, sums)
        lowest = minimum(lowest, sums)
    return least(lowest)


@inline
def _list_panels(leaves: _Leaves, scratch: _Scratch) -> int:
    """Those of the unvisited leaves that any query asks for, which then count as visited. Return how many."""
    count = 0
    for group in range(len(scratch.unvisited)):
        chosen = 0
        for r in range(ROWS):
            chosen |= bits(load(scratch.gaps[r], group * _GROUP, _GROUP) <= scratch.cuts[r])
        chosen &= scratch.unvisited[group]
        scratch.unvisited[group] ^= chosen
        while chosen:
            leaf, chosen = unsigned(group * _GROUP + lowest_bit(chosen)), chosen & chosen - 1
            for p in range(leaves.firsts[leaf], leaves.firsts[leaf + unsigned(1)]):
                scratch.visits[unsigned(count)], count = p, count + 1
    return count


@inline
def _visit(batch: Batch, first: int, rows: Gridded, visits: Array, found: Found) -> None:
    count, depth = signed(0), batch.snapped.pairs.shape[1]
    for at in range(len(visits)):
        later = visits[unsigned(min(at + 2, len(visits) - 1))]
        count = sift(batch, first, rows, visits[at], (later * depth * LANES, signed(LANES)), count)
        if count >= _PAIRS_TO_SETTLE or at == len(visits) - 1:
            settle(batch, rows, count, found)
            count = 0


@kernel
def _search(batch: Batch, rows: Gridded, leaves: _Leaves, scratch: _Scratch, found: Found, start: int) -> int:
    """Search from query `start` until the time is up, and return the next.

    A tile visits its queries' nearest leaves, and then those within ever greater shares of their shrinking reach.
    """
    n_queries, work = len(batch.dense), 0
    for first in range(start, n_queries, ROWS):
        if work * batch.snapped.pairs.shape[1] > _WORK_A_CALL:
            return first
        count = min(ROWS, n_queries - first)
        for r in range(ROWS):
            scratch.cuts[r] = -1
        for r in range(count):
            tighten(batch, first + r, reach(found, first + r), rows)
            scratch.cuts[r] = _measure_gaps(batch.snapped.pairs[first + r], leaves.boxes, scratch.gaps[r])
        for group in range(len(leaves.present)):
            scratch.unvisited[group] = leaves.present[group]
        shift = -1
        while True:
            visits = scratch.visits[: _list_panels(leaves, scratch)]
            if found.k and shift < 0:
                preview(batch, first, rows, visits, found.k)
            _visit(batch, first, rows, visits, found)
            work += len(visits) + len(leaves.present)
            if shift == 0:
                break
            shift = shift - 2 if shift > 0 else 0 if not found.k else 2 if found.k <= 16 else 14
            for r in range(count):
                widest = signed(batch.limits[first + r]) + batch.snapped.half_norms[first + r] + 2 >> 1
                scratch.cuts[r] = widest >> shift
    return n_queries
