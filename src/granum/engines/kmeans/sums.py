"""Each cluster's totals, kept up to date by moving only the rows whose label changed."""

from typing import NamedTuple

import numpy as np

from granum.engines.kmeans.points import Points
from granum.engines.tiles.rows import Rows, eight
from granum.runtime.kernel import Array, inline, kernel
from granum.runtime.partitions import partitions
from granum.runtime.threads import checkpoint, parallel_map, thread_count
from granum.runtime.vector import fma, load, prefetch, splat, store, total

NO_CLUSTER = -1
COUNT, WEIGHT, SQUARES = range(3)
_WORN = np.array([0, 1e-4, 1e-8])  # a total that falls to this share of its peak has lost too many digits
_CELLS_FOR_THREADS, _CELLS_A_CALL = 1 << 18, 1 << 27
_AHEAD = 8  # rows


class Sums(NamedTuple):
    """Sums of separate sets of rows add up."""

    points: Array  # (clusters, columns): of weight * (row - anchor)
    totals: Array  # (clusters, 3): COUNT, WEIGHT and SQUARES, the sum of weight * |row - anchor|²


class Membership:
    """Which cluster each row is in, and the sums that follow."""

    def __init__(self, points: Points, n_clusters: int) -> None:
        self._points = points
        self.labels = np.full(points.n_rows, NO_CLUSTER, np.int32)
        self.sums = Sums(np.zeros((n_clusters, len(points.anchor) + points.rows.n_sparse)), np.zeros((n_clusters, 3)))
        self._peaks = np.zeros((n_clusters, 3))

    def update(self, labels: Array) -> int:
        """Take these labels, and say how many rows moved."""
        moved = np.flatnonzero(labels != self.labels)
        self._move(moved, labels)
        if (self.sums.totals < self._peaks * _WORN).any():
            for array in (*self.sums, self._peaks):
                array[:] = 0
            self.labels[:] = NO_CLUSTER
            self._move(np.arange(len(labels)), labels)
        np.maximum(self._peaks, self.sums.totals, out=self._peaks)
        return len(moved)

    def means(self, otherwise: Array) -> Array:
        """The centre of each cluster that has rows."""
        totals = self.sums.totals
        return np.divide(
            self.sums.points, totals[:, WEIGHT, None], out=otherwise.copy(), where=totals[:, COUNT, None] > 0
        )

    def empty_clusters(self) -> list[int]:
        return np.flatnonzero(self.sums.totals[:, COUNT] == 0).tolist()

    def variance(self) -> float:
        """The mean of the columns' variances."""
        _, weight, squares = self.sums.totals.sum(axis=0)
        mean = self.sums.points.sum(axis=0) / weight
        return max(float(squares / weight - np.square(mean).sum()), 0.0) / len(mean)

    def _move(self, moved: Array, labels: Array) -> None:
        """Each thread has clusters of its own and takes their rows in order, so no sum depends on the threads."""
        points, n_clusters = self._points, len(self._peaks)
        length = 16 + len(points.anchor) + len(points.rows.values) // points.n_rows
        n_threads = thread_count() if len(moved) * length > _CELLS_FOR_THREADS else 1

        def work(clusters: tuple[int, int]) -> None:
            first, last = clusters
            own = Sums(*(array[first:last].copy() for array in self.sums)) if n_threads > 1 else self.sums
            for start, stop in partitions(len(moved), _CELLS_A_CALL // length + 1):
                checkpoint()
                rows, changes = moved[start:stop], np.empty(2 * (stop - start) + _AHEAD + 1, np.int64)
                _move_rows(points.rows, points.anchor, points.weights, rows, self.labels, labels, first, own, changes)
            if own is not self.sums:  # it was a copy, so that no two threads wrote to one cache line
                self.sums.points[first:last], self.sums.totals[first:last] = own

        parallel_map(work, partitions(n_clusters, -(-n_clusters // n_threads)))
        self.labels[:] = labels


@inline
def _add_row(rows: Rows, i: int, anchor: Array, weight: float, out: Array) -> float:
    """Return the row's squared norm."""
    row, squares = rows.dense[i], splat(0.0, 8)
    whole = len(row) & ~7
    for j in range(0, whole, 8):
        offsets = eight(row, j) - load(anchor, j, 8)
        squares = fma(offsets, offsets, squares)
        store(out, j, load(out, j, 8) + offsets * weight)
    squared = total(squares) if whole else 0.0
    for j in range(np.uintp(whole), np.uintp(len(row))):
        offset = row[j] - anchor[j]
        squared += offset * offset
        out[j] += offset * weight
    if rows.n_sparse:
        for at in range(np.uintp(rows.starts[i]), np.uintp(rows.starts[i + 1])):
            squared += rows.values[at] * rows.values[at]
            out[np.uintp(len(row) + rows.columns[at])] += rows.values[at] * weight
    return squared


@kernel
def _move_rows(
    rows: Rows,
    anchor: Array,
    weights: Array,
    moved: Array,
    old: Array,
    new: Array,
    first: int,
    sums: Sums,
    changes: Array,
) -> None:
    """`sums` holds the clusters from `first` on. A change is twice a row's number, plus 1 if the row leaves."""
    count, n_clusters = np.uintp(0), np.uintp(len(sums.totals))
    for k in range(len(moved)):
        i = np.uintp(moved[k])
        changes[count] = 2 * moved[k]
        count += np.uintp(np.uintp(new[i] - first) < n_clusters)
        changes[count] = 2 * moved[k] + 1
        count += np.uintp(np.uintp(old[i] - first) < n_clusters)
    for k in range(np.int64(count)):
        for line in range(0, min(len(anchor), 64), 16):
            prefetch(rows.dense, (changes[k + _AHEAD] >> 1) * len(anchor) + line)
        i, leaves = changes[k] >> 1, changes[k] & 1
        c, sign = new[i] + leaves * (old[i] - new[i]) - first, 1.0 - 2 * leaves
        weight, totals = weights[i] * sign, sums.totals[c]
        totals[SQUARES] += weight * _add_row(rows, i, anchor, weight, sums.points[c])
        totals[COUNT] += sign
        totals[WEIGHT] += weight
