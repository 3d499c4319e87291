"""The training rows' kernel matrix, which the solver reads without its ever being held whole."""

from typing import Protocol

import numpy as np
from scipy import sparse

from granum.engines.convex.points import Points
from granum.engines.convex.values import SUM_LANES, Weights
from granum.runtime.kernel import Array, frozen, kernel
from granum.runtime.memory import CACHE_LINE, round_up
from granum.runtime.partitions import map_partitions

_CHEAP = 112  # multiplications: a value that costs fewer is computed sooner than it is fetched from memory
_CELLS = 1 << 20  # in a partition
_STRIP = 2048  # sums that stay in the first-level cache
_ONE_TARGET = np.zeros((1, 1), np.int64)
_IN_ORDER = np.empty(0, np.int64)


class Gram(Protocol):
    dtype: np.dtype
    working_size: int  # how many rows to optimise together
    gains_by_shrinking: bool

    def take(self, rows: Array) -> "Gram":
        """The matrix of some of the rows."""

    def block(self, rows: Array) -> Array:
        """The values among some rows, with finite padding on the right for whole vectors."""

    def sums(self, sources: Array, weights: Array, rows: Array | None = None) -> Array:
        """`weights @ K[sources][:, rows]`. Without `rows` it is for all, and the sources were in the last block."""


def gram_of(points: Points, cache_bytes: int, n_sharing: int = 1) -> Gram:
    """`n_sharing` solvers divide the cache among them, which changes no result."""
    if points.cost <= _CHEAP and points.sparse is None:
        return _Computed(points)
    return _Cached(points, cache_bytes, n_sharing)


def _lines(n_rows: int, width: int, dtype: np.dtype) -> Array:
    """Uninitialised rows that start on cache lines; pages that stay unused cost nothing."""
    buffer = np.empty(n_rows * width * dtype.itemsize + CACHE_LINE, np.uint8)
    return np.ndarray((n_rows, width), dtype, buffer, -buffer.__array_interface__["data"][0] % CACHE_LINE)


class _Computed:
    """Each value is computed where it is used."""

    gains_by_shrinking = True

    def __init__(self, points: Points) -> None:
        self.points, self.dtype, self._all = points, points.dense.dtype, np.arange(len(points))
        self.working_size = 128 if len(points) < 2500 else 256 if len(points) < 10_000 else 512

    def take(self, rows: Array) -> Gram:
        return _Computed(self.points.take(rows))

    def block(self, rows: Array) -> Array:
        others = self.points.take(rows)
        out = _lines(len(rows), others.room, self.dtype)
        out[:, -SUM_LANES:] = 0
        self.points.fill(rows, others, out, self._all[: len(rows)])
        return out

    def sums(self, sources: Array, weights: Array, rows: Array | None = None) -> Array:
        rows, others = self._all if rows is None else rows, self.points.take(sources)
        if others.kernel.name == "linear" and len(rows) > 2000:
            others, weights = others.combined(sparse.csr_array(weights[None])), np.ones(1)
        padded, out = np.zeros((1, round_up(len(weights), SUM_LANES))), np.zeros((len(rows), 1))
        padded[0, : len(weights)] = weights
        edges = np.array([0, padded.size])
        self.points.add_sums(rows, others, Weights(edges, edges, padded, _ONE_TARGET), out)
        return out[:, 0]


class _Cached:
    """Whole rows of values are kept, and those that were used longest ago make way."""

    def __init__(self, points: Points, cache_bytes: int, n_sharing: int) -> None:
        self._computed, self._budget, self.dtype = _Computed(points), (cache_bytes, n_sharing), points.dense.dtype
        n_rows, row_bytes = len(points), points.room * self.dtype.itemsize
        self.working_size = 96 if n_rows < 5000 else 192
        # A smaller problem starts with an empty cache, which pays only if this one could not hold all its rows.
        self.gains_by_shrinking = n_rows * row_bytes > 2 * cache_bytes
        capacity = min(n_rows, max(self.working_size, cache_bytes // n_sharing // row_bytes))
        self._values = _lines(capacity, points.room, self.dtype)
        self._slot_of, self._row_in = np.full(n_rows, -1), np.full(capacity, -1)
        self._last_used, self._clock = np.zeros(capacity, np.int64), 0

    def take(self, rows: Array) -> Gram:
        self._slot_of[:], self._row_in[:], self._last_used[:] = -1, -1, 0
        capacity, width = self._values.shape
        self._values = _lines(capacity, width, self.dtype)  # gives the memory back for the smaller problem's use
        return gram_of(self._computed.points.take(rows), *self._budget)

    def block(self, rows: Array) -> Array:
        if len(rows) == len(self._slot_of):
            return self._computed.block(rows)
        self._clock += 1
        slots = self._slot_of[rows]
        self._last_used[slots[slots >= 0]] = self._clock
        if len(missing := rows[slots < 0]):
            freed = np.argsort(self._last_used, kind="stable")[: len(missing)]
            evicted = self._row_in[freed]
            self._slot_of[evicted[evicted >= 0]] = -1
            self._slot_of[missing], self._row_in[freed], self._last_used[freed] = freed, missing, self._clock
            self._computed.points.fill(missing, self._computed.points, self._values, freed)
        return _block_of(self._values, self._slot_of[rows], rows)

    def sums(self, sources: Array, weights: Array, rows: Array | None = None) -> Array:
        if rows is not None:
            return self._computed.sums(sources, weights, rows)
        return _sums_of(self._values, self._slot_of[sources], weights, _IN_ORDER, len(self._slot_of))


class Given:
    """Some rows, and the same columns, of a C-contiguous matrix that the user computed."""

    working_size, gains_by_shrinking = 192, True

    def __init__(self, matrix: Array, members: Array) -> None:
        self._matrix, self._members, self.dtype = matrix, members, matrix.dtype

    def take(self, rows: Array) -> Gram:
        return Given(self._matrix, self._members[rows])

    def block(self, rows: Array) -> Array:
        return _block_of(self._matrix, self._members[rows], self._members[rows])

    def sums(self, sources: Array, weights: Array, rows: Array | None = None) -> Array:
        columns = self._members if rows is None else self._members[rows]
        return _sums_of(self._matrix, self._members[sources], weights, columns, len(columns))


def _block_of(matrix: Array, rows: Array, columns: Array) -> Array:
    out = np.zeros((len(rows), round_up(len(rows), SUM_LANES)), matrix.dtype)
    _gather(frozen(matrix), rows, columns, out)
    return out


def _sums_of(matrix: Array, rows: Array, weights: Array, columns: Array, count: int) -> Array:
    out, values = np.zeros(count), frozen(matrix)
    size = round_up(_CELLS // max(1, len(rows)) + 1, _STRIP)
    map_partitions(lambda start, stop: _add_rows(values, rows, weights, columns, start, stop, out), count, size)
    return out


@kernel
def _gather(matrix: Array, rows: Array, columns: Array, out: Array) -> None:
    for i in range(len(rows)):
        source, target = matrix[rows[i]], out[i]
        for k in range(len(columns)):
            target[k] = source[np.uintp(columns[k])]


@kernel
def _add_rows(matrix: Array, rows: Array, weights: Array, columns: Array, start: int, stop: int, out: Array) -> None:
    for first in range(start, stop, _STRIP):
        last = min(first + _STRIP, stop)
        sums, places = out[first:last], columns[first:last]
        for i in range(len(rows)):
            source, weight = matrix[rows[i]], weights[i]
            if len(columns):
                for k in range(len(sums)):
                    sums[k] += weight * source[np.uintp(places[k])]
            else:
                source = source[first:last]
                for k in range(len(sums)):
                    sums[k] += weight * source[k]
