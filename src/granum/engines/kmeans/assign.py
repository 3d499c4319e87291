"""The nearest centre of each row: directly, or only for the rows whose distance bounds leave it in doubt.

An assigner is called with the centres and returns the labels, in an array of its own. The first centre wins a tie.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from granum.engines.kmeans.distances import as_targets, map_distances, squared_distance
from granum.engines.kmeans.points import Points
from granum.engines.tiles.grid import FAR, LANES, MARGIN, Grid, Snapped, fill_panel, score_limit
from granum.engines.tiles.product import ROWS, multiply
from granum.runtime.kernel import Array, frozen, inline, kernel, subroutine
from granum.runtime.memory import aligned_zeros, round_up
from granum.runtime.partitions import map_partitions
from granum.runtime.threads import thread_count
from granum.runtime.vector import (
    Vector,
    bits,
    convert,
    gather,
    load,
    lowest_bit,
    maximum,
    minimum,
    select,
    splat,
    square_root,
    store,
)

Assigner = Callable[[Array], Array]

_FEW_PRODUCTS = 100_000  # up to here, measuring every distance costs less than laying a grid
_LEAST_WORK, _MOST_WORK = 1 << 23, 1 << 31  # products in a partition


class _Step(NamedTuple):
    dense: Array
    grid: Grid
    centres: Array
    snapped_centres: Snapped


class _Panel(NamedTuple):
    """One thread's view of the rows in the lanes."""

    rows: Array  # (2 * LANES,) int64: which they are; the second half queues the next ones
    half_norms: Array
    excess: Array
    scores: Array  # (centres filled up to ROWS, LANES) int32
    labels: Array  # (LANES,) int32
    leads: Array  # (LANES,) float64: the least that the second nearest centre can be further than the nearest


def _new_panel(step: _Step) -> _Panel:
    scores = aligned_zeros((len(step.snapped_centres.pairs), LANES), np.int32)
    half_norms, labels = np.zeros((2, LANES), np.int32)
    return _Panel(
        np.zeros(2 * LANES, np.int64), half_norms, np.zeros(LANES, np.float32), scores, labels, np.zeros(LANES)
    )


def _partition_size(points: Points, n_centres: int) -> int:
    """Labels are exact, so here the partitions may follow the number of threads."""
    work = round_up(n_centres, ROWS) * (len(points.anchor) + 16)
    size = min(max(points.n_rows // (4 * thread_count()), _LEAST_WORK // work), _MOST_WORK // work)
    return round_up(size + 1, LANES)


def nearest_centres(points: Points, centres: Array) -> Array:
    """The labels of rows that are assigned only once."""
    if points.rows.n_sparse or points.n_rows * (centres.size + 8 * len(centres)) > _FEW_PRODUCTS:
        return direct(points)(centres)
    labels = np.empty(points.n_rows, np.int32)
    _assign_plainly(points.rows.dense, points.anchor, frozen(centres), labels)
    return labels


def direct(points: Points) -> Assigner:
    """Compare every row with every centre."""
    labels = np.zeros(round_up(points.n_rows, LANES), np.int32)

    def assign_sparse(centres: Array) -> Array:
        def choose(start: int, stop: int, distances: Array) -> None:
            labels[start:stop] = distances.argmin(axis=1)

        map_distances(points.rows, as_targets(points.anchor, centres), choose)
        return labels[: points.n_rows]

    def assign(centres: Array) -> Array:
        step, panels = (
            _Step(points.rows.dense, points.grid, frozen(centres), points.snap_centres(centres)),
            points.panels,
        )

        def work(start: int, stop: int) -> None:
            _assign_all(step, panels, _new_panel(step), labels, start, stop)

        map_partitions(work, points.n_rows, _partition_size(points, len(centres)))
        return labels[: points.n_rows]

    return assign_sparse if points.rows.n_sparse else assign


def bounded(points: Points) -> Assigner:
    """Hamerly's bounds: a row keeps its label until the centres have moved as far as its lead."""
    labels, leads = np.zeros(points.n_rows, np.int32), np.zeros(points.n_rows)
    previous: Array | None = None

    def assign(centres: Array) -> Array:
        nonlocal previous
        moves = np.linalg.norm(centres - (centres if previous is None else previous), axis=1) * MARGIN
        previous, ranked = centres, np.sort(moves)
        losses = moves + np.where(moves < ranked[-1], ranked[-1], ranked[-2:][0])  # its own, and the largest other
        step = _Step(points.rows.dense, points.grid, frozen(centres), points.snap_centres(centres))
        snapped = points.snapped_rows

        def work(start: int, stop: int) -> None:
            pairs = aligned_zeros((1, snapped.pairs.shape[1], LANES), np.int32)
            _assign_doubtful(step, snapped, _new_panel(step), pairs, losses, leads, labels, start, stop)

        map_partitions(work, points.n_rows, _partition_size(points, len(centres)))
        return labels

    return assign


@kernel
def _assign_plainly(dense: Array, anchor: Array, centres: Array, labels: Array) -> None:
    for i in range(len(dense)):
        nearest, labels[i] = np.inf, 0
        for c in range(len(centres)):
            squared = squared_distance(dense[i], anchor, centres[c])
            if squared < nearest:
                nearest, labels[i] = squared, c


@inline
def _settle(step: _Step, panel: _Panel, k: int) -> None:
    """Decide lane k in float64, among the centres that the grid cannot rule out."""
    row, grid, guess = step.dense[panel.rows[k]], step.grid, panel.labels[k]
    label, nearest, second = guess, squared_distance(row, grid.centre, step.centres[guess]), np.inf
    limit, others = score_limit(grid, np.sqrt(nearest), panel.half_norms[k]), FAR
    for c in range(len(step.centres)):
        if panel.scores[c, k] >= limit:
            others = min(others, panel.scores[c, k])
        elif c != guess:
            squared = squared_distance(row, grid.centre, step.centres[c])
            second = min(second, max(squared, nearest))
            if squared < nearest or (squared == nearest and c < label):
                label, nearest = c, squared
    beyond = (np.sqrt(2.0 * max(others + panel.half_norms[k], 0)) - grid.slack) / grid.scale if others < FAR else np.inf
    panel.labels[k], panel.leads[k] = label, min(np.sqrt(second), beyond) / MARGIN - np.sqrt(nearest) * MARGIN


@inline
def _steps(scores: Vector, half_norms: Vector) -> Vector:
    """Distances on the grid."""
    return square_root(convert(maximum(minimum(scores, FAR - half_norms) + half_norms, 0), np.float32) * 2)


@subroutine
def _label_panel(step: _Step, pairs: Array, p: int, panel: _Panel, count: int) -> None:
    """Fill in the labels and leads of the first `count` lanes, whose rows are panel `p` of `pairs`."""
    centres, zeros = step.snapped_centres, splat(np.int32(0), LANES)
    labels, best, second = zeros, zeros + FAR, zeros + FAR
    for first in range(0, len(centres.pairs), ROWS):
        tile = multiply(zeros, centres.pairs, first, pairs, p)
        for r in range(ROWS):
            scores = tile[r] + centres.half_norms[np.uintp(first + r)]
            store(panel.scores, (first + r) * LANES, scores)
            labels = select(scores < best, first + r, labels)
            second, best = minimum(second, maximum(best, scores)), minimum(best, scores)
    half_norms = load(panel.half_norms, 0, LANES)
    excess = load(panel.excess, 0, LANES) + gather(centres.excess, labels)
    leads = _steps(second, half_norms) - _steps(best, half_norms) - excess - 2 * step.grid.slack
    store(panel.labels, 0, labels)
    store(panel.leads, 0, convert(leads, np.float64) * (1 / step.grid.scale))
    doubtful = bits(leads <= 0)
    while doubtful and lowest_bit(doubtful) < count:
        _settle(step, panel, lowest_bit(doubtful))
        doubtful &= doubtful - 1


@kernel
def _assign_all(step: _Step, snapped: Snapped, panel: _Panel, labels: Array, start: int, stop: int) -> None:
    for first in range(start, stop, LANES):
        for k in range(LANES):
            panel.rows[k] = first + k
        store(panel.half_norms, 0, load(snapped.half_norms, first, LANES))
        store(panel.excess, 0, load(snapped.excess, first, LANES))
        _label_panel(step, snapped.pairs, first // LANES, panel, stop - first)
        store(labels, first, load(panel.labels, 0, LANES))


@kernel
def _assign_doubtful(
    step: _Step,
    snapped: Snapped,
    panel: _Panel,
    pairs: Array,
    losses: Array,
    leads: Array,
    labels: Array,
    start: int,
    stop: int,
) -> None:
    rows, waiting, done = panel.rows, 0, start
    while done < stop or waiting:
        while done < stop and waiting < LANES:
            for i in range(np.uintp(done), np.uintp(min(done + LANES, stop))):
                leads[i] -= losses[np.uintp(labels[i])]
                rows[np.uintp(waiting)] = i
                waiting += not leads[i] > 0
            done += LANES
        if not waiting:
            break
        count = min(waiting, LANES)
        fill_panel(snapped.pairs, rows[:count], pairs[0])
        for k in range(count):
            panel.half_norms[k], panel.excess[k] = snapped.half_norms[rows[k]], snapped.excess[rows[k]]
        _label_panel(step, pairs, 0, panel, count)
        for k in range(count):
            labels[rows[k]], leads[rows[k]] = panel.labels[k], panel.leads[k]
        waiting -= count
        store(rows, 0, load(rows, LANES, LANES))
