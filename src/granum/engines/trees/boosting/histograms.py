"""A panel's histograms for one leaf: pairs of integers, as running totals along each feature's bins."""

import numpy as np

from granum.engines.trees.boosting.bins import ByRow, Features
from granum.runtime.kernel import Array, inline, signed, subroutine
from granum.runtime.vector import Vector, lane, load, prefetch, splat, store

AHEAD = 24  # rows between a prefetch and its use; a list of rows has as many spare places


@inline
def _add(histogram: Array, at: int, pair: Vector) -> None:
    store(histogram, at, load(histogram, at, 2) + pair)


@inline
def _add_run(histogram: Array, cells: Array, at: int, count: int, pair: Vector) -> int:
    """`count` is a constant, so that the loop unrolls."""
    for k in range(count):
        _add(histogram, lane(load(cells, at + k, 1), 0), pair)
    return at + count


@subroutine
def _add_dense(cells: Array, width: int, rows: Array, count: int, pairs: Array, histogram: Array) -> None:
    for i in range(count):
        ahead, row = signed(rows[np.uint64(i + AHEAD)]), signed(rows[i])
        prefetch(cells, ahead * width)
        prefetch(cells, ahead * width + width - 1)
        prefetch(pairs, 2 * ahead)
        pair, at = load(pairs, 2 * row, 2), row * width
        if width & 16:
            at = _add_run(histogram, cells, at, 16, pair)
        if width & 8:
            at = _add_run(histogram, cells, at, 8, pair)
        if width & 4:
            at = _add_run(histogram, cells, at, 4, pair)
        if width & 2:
            at = _add_run(histogram, cells, at, 2, pair)
        if width & 1:
            _add_run(histogram, cells, at, 1, pair)


@inline
def fill_panel(
    features: Features,
    by_row: ByRow,
    panel: int,
    rows: Array,
    count: int,
    pairs: Array,
    totals: Vector,
    histogram: Array,
) -> None:
    """Sum the first `count` of `rows`, whose pairs add up to `totals`."""
    first, stop = features.panels[panel], features.panels[panel + 1]
    own = histogram[2 * features.starts[first] : 2 * features.starts[stop]]
    for at in range(len(own)):
        own[at] = 0
    sparse_panel = panel - (len(features.panels) - 1 - len(by_row.sparse_starts))
    if sparse_panel < 0:
        n_rows = by_row.sparse_starts.shape[1] - 1
        _add_dense(by_row.dense[first * n_rows :], stop - first, rows, count, pairs, own)
    else:
        starts = by_row.sparse_starts[sparse_panel]
        for i in range(count):
            pair, places = load(pairs, 2 * signed(rows[i]), 2), by_row.sparse[starts[rows[i]] : starts[rows[i] + 1]]
            for k in range(len(places)):
                _add(own, places[k], pair)
    for feature in range(first, stop):
        start, end, running = 2 * features.starts[feature], 2 * features.starts[feature + 1], splat(0, 2)
        for at in range(start, end, 2):
            running += load(histogram, at, 2)
            store(histogram, at, running)
        if features.zero_bins[feature]:  # the rows without an entry are all the others
            for at in range(start + 2 * features.zero_bins[feature], end, 2):
                _add(histogram, at, totals - running)


@inline
def subtract_panel(features: Features, panel: int, sibling: Array, parent: Array) -> None:
    """Turn the parent's histograms into its other child's."""
    start, stop = 2 * features.starts[features.panels[panel]], 2 * features.starts[features.panels[panel + 1]]
    own, other = parent[start:stop], sibling[start:stop]
    for at in range(len(own)):
        own[at] -= other[at]
