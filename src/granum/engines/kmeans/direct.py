"""The direct method: every row is compared with every centre.

An assigner is called with the centres and returns the labels, in an array of its own. The first centre wins a tie.
"""

from collections.abc import Callable

import numpy as np

from granum.engines.kmeans.distances import as_targets, map_distances, squared_distance
from granum.engines.kmeans.points import Points
from granum.engines.kmeans.ranking import (
    Scratch,
    Step,
    filled_lanes,
    largest,
    least_steps,
    new_scratch,
    rank,
    safe_steps,
    settle,
)
from granum.engines.tiles.grid import LANES, empty_rows, snap_rows
from granum.engines.tiles.rows import prefetch_row
from granum.runtime.kernel import Array, frozen, kernel
from granum.runtime.memory import round_up
from granum.runtime.partitions import map_partitions
from granum.runtime.threads import thread_count
from granum.runtime.vector import bits, load, lowest_bit, store

Assigner = Callable[[Array], Array]

_FEW_PRODUCTS = 400_000  # up to here, measuring every distance costs less than laying a grid
_LEAST_WORK, _MOST_WORK = 1 << 24, 1 << 32  # products in a partition


def panels_a_partition(points: Points, n_centres: int) -> int:
    """Labels are exact, so here the partitions may follow the number of threads."""
    work = (n_centres + 8) * (len(points.anchor) + 16)
    size = min(max(points.n_rows // (2 * thread_count()), _LEAST_WORK // work), _MOST_WORK // work)
    return size // LANES + 1


def nearest_centres(points: Points, centres: Array) -> Array:
    """The labels of rows that are assigned only once."""
    if points.rows.n_sparse or points.n_rows * (centres.size + 16 * len(centres)) > _FEW_PRODUCTS:
        return direct(points, len(centres))(centres)
    labels = np.empty(points.n_rows, np.int32)
    _assign_plainly(points.rows.dense, points.anchor, frozen(centres), labels)
    return labels


def direct(points: Points, n_centres: int) -> Assigner:
    return _sparse_assigner(points) if points.rows.n_sparse else _dense_assigner(points, n_centres)


def _sparse_assigner(points: Points) -> Assigner:
    labels, targets = np.zeros(points.n_rows, np.int32), None

    def choose(start: int, stop: int, distances: Array) -> None:
        labels[start:stop] = distances.argmin(axis=1)

    def assign(centres: Array) -> Array:
        nonlocal targets
        targets = as_targets(points.anchor, centres, targets)
        map_distances(points.rows, targets, choose)
        return labels

    return assign


def _dense_assigner(points: Points, n_centres: int) -> Assigner:
    labels, size = np.zeros(round_up(points.n_rows, LANES), np.int32), panels_a_partition(points, n_centres)
    snapped, first_scratch = empty_rows(n_centres, len(points.anchor)), new_scratch(n_centres)

    def assign(centres: Array) -> Array:
        step = Step(points.rows.dense, points.grid, points.panels, frozen(centres), snapped)
        snap_rows(step.centres, points.centre_grid, snapped)

        def work(start: int, stop: int) -> None:
            _assign(step, first_scratch if start == 0 else new_scratch(n_centres), labels, start, stop)

        map_partitions(work, len(labels) // LANES, size)
        return labels[: points.n_rows]

    return assign


@kernel
def _assign_plainly(dense: Array, anchor: Array, centres: Array, labels: Array) -> None:
    for i in range(len(dense)):
        nearest, labels[i] = np.inf, 0
        for c in range(len(centres)):
            squared = squared_distance(dense[i], anchor, centres[c])
            if squared < nearest:
                nearest, labels[i] = squared, c


@kernel
def _assign(step: Step, scratch: Scratch, labels: Array, start: int, stop: int) -> None:
    rounding, any_excess = largest(step.snapped_centres.rounding), largest(step.snapped_centres.excess) > 0
    for p in range(start, stop):
        best, second = rank(step, p, p + 1, scratch, len(step.centres))
        safe = safe_steps(step, p, best, scratch, rounding, any_excess)
        doubtful = waiting = bits(least_steps(step, p, second) <= safe) & filled_lanes(step, p)
        while waiting:
            prefetch_row(step.dense, p * LANES + lowest_bit(waiting))
            waiting &= waiting - 1
        while doubtful:
            row = p * LANES + lowest_bit(doubtful)
            settle(step, row, row, scratch, len(step.centres))
            doubtful &= doubtful - 1
        store(labels, p * LANES, load(scratch.labels, 0, LANES))
