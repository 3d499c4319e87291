"""Each cluster's totals, kept up to date by moving only the rows whose label changed."""

from typing import NamedTuple

import numpy as np

from granum.engines.kmeans.distances import own_distances
from granum.engines.kmeans.points import Points
from granum.engines.tiles.rows import Rows, eight, prefetch_row
from granum.runtime.kernel import Array, inline, kernel, signed, unsigned
from granum.runtime.partitions import partitions
from granum.runtime.threads import checkpoint, parallel_map, thread_count
from granum.runtime.vector import bits, convert, fma, load, lowest_bit, splat, store, total

_COUNT, _WEIGHT, _SQUARES = range(3)
_NO_CLUSTER = -1
_WORN = 1e-4  # a total that falls to this share of its peak has lost too many digits
_CANCELLED = 1e-2  # and so has an error that is below this share of the squares
_CELLS_FOR_THREADS, _CELLS_A_CALL = 1 << 19, 1 << 27
_ROWS_A_CALL = 1 << 18
_AHEAD = 24  # rows


class Sums(NamedTuple):
    """Sums of separate sets of rows add up."""

    points: Array  # (clusters, columns): of weight * (row - anchor)
    totals: Array  # (clusters, 3): the count, the weight, and the sum of weight * |row - anchor|²


def squared_error(points: Points, centres: Array, labels: Array) -> float:
    return float(points.weighted_sum(own_distances(points.rows, points.anchor, centres, labels)))


class Membership:
    """Which cluster each row is in, and the sums that follow."""

    def __init__(self, points: Points, n_clusters: int) -> None:
        self._points, self.n_empty = points, n_clusters
        self.labels = np.full(points.n_rows, _NO_CLUSTER, np.int32)
        self._sums = Sums(np.zeros((n_clusters, len(points.anchor) + points.rows.n_sparse)), np.zeros((n_clusters, 3)))
        self._peaks = np.zeros((n_clusters, 3))
        self._length = 32 + len(points.anchor) + len(points.rows.values) // points.n_rows
        self._batch = min(_ROWS_A_CALL, _CELLS_A_CALL // self._length + 1, points.n_rows)
        self._changes = np.empty((2 * self._batch, 2), np.int32)

    def update(self, labels: Array) -> bool:
        """Take these labels, and say whether any row moved."""
        moved = False
        for start in range(0, len(labels), self._batch):
            checkpoint()
            if count := _list_changes(self.labels, labels, start, min(start + self._batch, len(labels)), self._changes):
                self._apply(self._changes[:count])
                moved = True
        self.n_empty = _take_stock(self._sums.totals, self._peaks)
        if self.n_empty < 0:
            for array in (*self._sums, self._peaks):
                array[:] = 0
            self.labels[:] = _NO_CLUSTER
            self.update(labels)
        return moved

    def weights(self) -> Array:
        """Of each cluster; 0 for an empty one."""
        return self._sums.totals[:, _WEIGHT].copy()

    def means(self, previous: Array) -> tuple[Array, float]:
        """The new centres, and their total squared movement. That of an empty cluster stays."""
        centres = np.empty_like(previous)
        return centres, _divide(self._sums, previous, centres)

    def error(self, centres: Array) -> float:
        """The weighted sum of squared distances to the centres: from the sums, unless they would cancel."""
        _, weights, squares = self._sums.totals.T
        norms, products = (np.einsum("ij,ij->i", centres, other) for other in (centres, self._sums.points))
        error = float((squares - 2 * products + weights * norms).sum())
        if self._peaks[:, _SQUARES].sum() * _CANCELLED < error < np.inf:
            return error
        return squared_error(self._points, centres, self.labels)

    def variance(self) -> float:
        """The mean of the columns' variances."""
        _, weight, squares = self._sums.totals.sum(axis=0)
        mean = self._sums.points.sum(axis=0) / weight
        return max(float(squares / weight - np.square(mean).sum()), 0.0) / len(mean)

    def _apply(self, changes: Array) -> None:
        """Each thread has clusters of its own and takes their rows in order, so no sum depends on the threads."""
        points, n_clusters = self._points, len(self._peaks)
        if len(changes) * self._length < _CELLS_FOR_THREADS or thread_count() == 1:
            _move_rows(points.rows, points.anchor, points.weights, changes, self._sums)
            return

        def work(clusters: tuple[int, int]) -> None:
            first, last = clusters
            own = Sums(*(array[first:last].copy() for array in self._sums))  # so that threads share no cache line
            chosen = np.empty((len(changes) + 1, 2), np.int32)
            count = _choose_changes(changes, first, last, chosen)
            _move_rows(points.rows, points.anchor, points.weights, chosen[:count], own)
            self._sums.points[first:last], self._sums.totals[first:last] = own

        parallel_map(work, partitions(n_clusters, -(-n_clusters // thread_count())))


@kernel
def _list_changes(old: Array, new: Array, start: int, stop: int, changes: Array) -> int:
    """Update `old`. A change is a row, and twice a cluster's number plus 1 if the row leaves it."""
    count = 0
    for first in range(start, stop, 64):
        if first + 64 <= stop:
            moved = bits(load(old, first, 64) != load(new, first, 64))
        else:
            moved = 0
            for k in range(stop - first):
                moved |= signed(old[first + k] != new[first + k]) << k
        while moved:
            i = first + lowest_bit(moved)
            changes[count, 0], changes[count, 1] = i, 2 * new[i]
            changes[count + 1, 0], changes[count + 1, 1] = i, 2 * old[i] + 1
            count += 1 + (old[i] != _NO_CLUSTER)
            old[i], moved = new[i], moved & moved - 1
    return count


@kernel
def _choose_changes(changes: Array, first: int, last: int, chosen: Array) -> int:
    """Those of the clusters from `first` up to `last`, numbered from 0."""
    count = unsigned(0)
    for k in range(len(changes)):
        chosen[count, 0], chosen[count, 1] = changes[k, 0], changes[k, 1] - 2 * first
        count += unsigned(unsigned(changes[k, 1] - 2 * first) < unsigned(2 * (last - first)))
    return signed(count)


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
    if len(row) & 4:
        four = convert(load(row, whole, 4), np.float64) - load(anchor, whole, 4)
        store(out, whole, load(out, whole, 4) + four * weight)
        squared += total(four * four)
    for j in range(unsigned(len(row) & ~3), unsigned(len(row))):
        offset = row[j] - anchor[j]
        squared += offset * offset
        out[j] += offset * weight
    if rows.n_sparse:
        for at in range(unsigned(rows.starts[i]), unsigned(rows.starts[np.intp(i) + 1])):
            squared += rows.values[at] * rows.values[at]
            out[unsigned(len(row) + rows.columns[at])] += rows.values[at] * weight
    return squared


@kernel
def _move_rows(rows: Rows, anchor: Array, weights: Array, changes: Array, sums: Sums) -> None:
    for k in range(len(changes)):
        prefetch_row(rows.dense, changes[unsigned(min(k + _AHEAD, len(changes) - 1)), 0])
        i, c, sign = unsigned(changes[k, 0]), unsigned(changes[k, 1] >> 1), 1.0 - 2 * (changes[k, 1] & 1)
        weight, totals = weights[i] * sign if len(weights) else sign, sums.totals[c]
        totals[_SQUARES] += weight * _add_row(rows, i, anchor, weight, sums.points[c])
        totals[_COUNT] += sign
        totals[_WEIGHT] += weight


@kernel
def _take_stock(totals: Array, peaks: Array) -> int:
    """How many clusters are empty; or -1 if the sums must be made afresh, as they must once a cluster empties."""
    n_empty = 0
    for c in range(len(totals)):
        if totals[c, _WEIGHT] < peaks[c, _WEIGHT] * _WORN or totals[c, _SQUARES] < peaks[c, _SQUARES] * _WORN**2:
            return -1
        n_empty += totals[c, _COUNT] == 0
        for k in range(3):
            peaks[c, k] = max(peaks[c, k], totals[c, k])
    return n_empty


@kernel
def _divide(sums: Sums, previous: Array, centres: Array) -> float:
    moves, movement, width = splat(0.0, 8), 0.0, centres.shape[1]
    for c in range(len(centres)):
        filled = sums.totals[c, _COUNT] > 0
        source, weight = (sums.points[c], sums.totals[c, _WEIGHT]) if filled else (previous[c], 1.0)
        for j in range(0, width & ~7, 8):
            mean = load(source, j, 8) / weight
            store(centres[c], j, mean)
            moves = fma(mean - load(previous[c], j, 8), mean - load(previous[c], j, 8), moves)
        for j in range(width & ~7, width):
            centres[c, j] = source[j] / weight
            movement += (centres[c, j] - previous[c, j]) ** 2
    return movement + total(moves)
