"""NIPALS and GS-PCA (Andrecut, 2009): one component at a time, with every sum over the observed cells.

A row's *evidence* for a component is the sum of the squared loadings of its observed cells, and divides its score.
Where some rows lack all of a component's main columns, the best fit gives those rows scores without bound. Such a
component is found again with a floor under the evidence, which draws those scores toward the mean.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from granum.engines.pca.centred import Centred
from granum.runtime.kernel import Array, kernel
from granum.runtime.partitions import map_partitions, partitions
from granum.runtime.threads import checkpoint, parallel_map
from granum.runtime.vector import fma, load, select, splat, store, total

NO_EVIDENCE = 1e-12  # observed cells that hold less of a unit loading's squares hold only its rounding
_NEGLIGIBLE = 1e-24  # of the matrix's sum of squares
_CELLS = 1 << 19  # in a partition
_LANES = 16
_STRIP = 512  # rows whose sums stay in the first-level cache
_TRIAL_STEPS = 100  # after these, scores that run away have shown it
_INFLATED = 1.5  # the scores' variance over their variance weighted by evidence, beyond which they have run away
_LEAPING_STEPS = 1000  # after these, extrapolation is not helping and plain steps go on alone
_TIGHTEST, _LOOSEST, _STEPS_FOR_A_DIGIT = 1e-9, 1e-3, 200


class Component(NamedTuple):
    axis: Array
    square: float  # of the singular value
    explained: float  # the fall in the observed cells' sum of squares
    floor: float  # under the evidence
    n_iter: int
    converged: bool


def components(
    rows: Centred, whole: float, orthogonal: bool, tol: float | None, max_iter: int, random: np.random.Generator
) -> Iterator[Component]:
    """Until nothing is left of the sum of squares, `whole`. With `orthogonal` it is GS-PCA."""
    residual = _Residual(rows, orthogonal, _NEGLIGIBLE * whole)
    while True:
        start, residual.floor = _unit(residual.outside_axes(random.standard_normal(rows.shape[1]))), 0.0
        axis, n_iter, converged = _fixed_point(residual.improve, start, tol, min(max_iter, _TRIAL_STEPS))
        while (raised := residual.raise_floor(axis)) or not (converged or n_iter == max_iter):
            most = max_iter if raised else max_iter - n_iter
            axis, more, converged = _fixed_point(residual.improve, axis, tol, most)
            n_iter = max_iter - most + more
        square, explained = residual.deflate(axis)
        if not square:
            return
        yield Component(axis, square, explained, residual.floor, n_iter, converged)


def _unit(vector: Array) -> Array:
    norm = np.linalg.norm(vector)
    return vector / norm if norm else vector


def _usual_tolerance(n_iter: int) -> float:
    """An axis that still moves after the leaps is turning among components of all but equal variance.

    With gaps it may do so for ever, and where it stops hardly matters. So the tolerance then gives way.
    """
    digits = min(max(n_iter - _LEAPING_STEPS, 0) / _STEPS_FOR_A_DIGIT, 9)
    return min(_TIGHTEST * 10**digits, _LOOSEST)


def _fixed_point(
    improve: Callable[[Array], Array], axis: Array, tol: float | None, max_iter: int
) -> tuple[Array, int, bool]:
    """Repeat `improve` until it moves the axis by at most `tol`.

    Every second step is followed by a leap along the two (SQUAREM: Varadhan & Roland, 2008). A leap enlarges whatever
    a step enlarges, so it cannot settle on a lesser component.
    """
    trail, longest = [axis], 4.0
    for n_iter in range(1, max_iter + 1):
        checkpoint()
        axis = improve(trail[-1])
        axis *= np.copysign(1, axis @ trail[-1])
        if not axis.any() or np.linalg.norm(axis - trail[-1]) <= (tol or _usual_tolerance(n_iter)):
            return axis, n_iter, True
        trail.append(axis)
        if len(trail) == 4:  # the first step after a leap only steadies it
            first, bend = trail[2] - trail[1], trail[3] - 2 * trail[2] + trail[1]
            length = np.clip(np.linalg.norm(first) / (np.linalg.norm(bend) + 1e-300), 1, longest)
            longest *= 4 if length == longest else 1
            trail = [_unit(trail[1] + 2 * length * first + length**2 * bend) if n_iter < _LEAPING_STEPS else axis]
    return axis, max_iter, False


class _Residual:
    """What the components so far leave of the rows. Those of the sparse block are taken off at each use."""

    def __init__(self, rows: Centred, orthogonal: bool, negligible: float) -> None:
        self._rows, self._orthogonal, self._negligible = rows, orthogonal, negligible
        self._columns = np.array((_condensed(rows.dense) if rows.sparse is None else rows.dense).T, order="C")
        self._n_dense, self._n_rows = self._columns.shape
        self._size = max(_STRIP, _CELLS // max(1, self._n_dense))
        self._axes, self._scores = np.empty((0, rows.shape[1])), np.empty((0, self._n_rows))
        self._squares, self.floor = np.empty(0), 0.0
        weights, self._observed = rows.roots**2 / (rows.roots @ rows.roots), np.ones(rows.shape[1])
        for start, stop in partitions(len(weights), self._size):
            self._observed[: self._n_dense] -= weights[start:stop] @ np.isnan(rows.dense[start:stop])

    def raise_floor(self, axis: Array) -> bool:
        """Put a floor under the evidence, if there is none yet and the scores need it."""
        if self.floor:
            return False
        scores, _, evidence = self._score(axis)
        usual = float(self._observed @ axis**2)
        if usual * (scores @ scores) > _INFLATED * (scores**2 @ evidence):
            self.floor = usual / 2
        return self.floor > 0

    def outside_axes(self, axis: Array) -> Array:
        return axis - (self._axes @ axis) @ self._axes if self._orthogonal else axis

    def _score(self, axis: Array) -> tuple[Array, Array, Array]:
        """The rows' scores, and the sums above and below the line that give them."""
        above, below, tail = np.zeros(self._n_rows), np.zeros(self._n_rows), axis[self._n_dense :]
        if len(tail):
            above += self._rows.sparse_times(tail[:, None])[:, 0]
            above -= (self._axes[:, self._n_dense :] @ tail) @ self._scores
            below += tail @ tail
        scores = np.empty(self._n_rows)

        def fill(start: int, stop: int) -> Array:
            _score_rows(self._columns, axis, self.floor, start, stop, above, below, scores)
            return self._scores[:, start:stop] @ scores[start:stop] if self._orthogonal else self._squares * 0

        shared = np.sum(map_partitions(fill, self._n_rows, self._size), axis=0) / self._squares

        def remove_shared(start: int, stop: int) -> None:
            scores[start:stop] -= shared @ self._scores[:, start:stop]

        if shared.any():
            map_partitions(remove_shared, self._n_rows, self._size)
        return scores, above, below

    def improve(self, axis: Array) -> Array:
        """One step, from an axis through its scores to the next; zero if the residual is."""
        scores = self._score(axis)[0]
        square = scores @ scores
        if square <= self._negligible:
            return np.zeros(len(axis))

        def add_up(start: int, stop: int) -> Array:
            sums = np.empty((2, self._n_dense))
            _load_columns(self._columns, scores, start, stop, sums)
            return sums

        above, below = np.sum(map_partitions(add_up, self._n_rows, self._size), axis=0)
        axis = np.divide(above, below, out=np.zeros(self._n_dense), where=below > NO_EVIDENCE * square)
        if self._rows.sparse is not None:
            tail = self._rows.sparse_transposed_times(scores[:, None])[:, 0]
            tail -= (self._scores @ scores) @ self._axes[:, self._n_dense :]
            axis = np.concatenate([axis, tail / square])
        return _unit(self.outside_axes(axis))

    def deflate(self, axis: Array) -> tuple[float, float]:
        """Take a component off. Returns its squared singular value, or 0 if negligible, and what it explained."""
        scores, above, below = self._score(axis)
        if (square := float(scores @ scores)) <= self._negligible:
            return 0.0, 0.0
        map_partitions(lambda *span: _subtract(self._columns, axis, scores, *span), self._n_rows, self._size)
        self._axes, self._scores = np.vstack([self._axes, axis]), np.vstack([self._scores, scores])
        self._squares = np.append(self._squares, square)
        return square, float(scores @ (2 * above - scores * below))


def _condensed(rows: Array) -> Array:
    """Fewer rows with the same components. Many that share their gaps give way to the triangle of their QR factors.

    A score is linear in its row, so the iteration sees such rows only through their sums of products.
    """
    width = rows.shape[1]
    if len(rows) <= 8 * width:
        return rows
    gaps = np.isnan(rows)
    packed = np.packbits(gaps, axis=1)
    keys = np.pad(packed, ((0, 0), (0, -packed.shape[1] % 8))).view(np.uint64)
    order = np.lexsort(keys.T)
    ordered = keys[order]
    edges = np.flatnonzero(np.r_[True, (ordered[1:] != ordered[:-1]).any(axis=1), True])
    large = np.diff(edges) > 2 * width

    def triangle(members: Array) -> Array:
        seen = ~gaps[members[0]]
        factor, size = np.empty((0, np.count_nonzero(seen))), max(4 * width, _CELLS // 8 // width)
        for start in range(0, len(members) if seen.any() else 0, size):
            checkpoint()
            stacked = np.vstack([factor, rows[members[start : start + size]][:, seen]])
            factor = np.asarray(np.linalg.qr(stacked, mode="r"))
        condensed = np.full((len(factor), width), np.nan)
        condensed[:, seen] = factor
        return condensed

    groups = [order[edges[group] : edges[group + 1]] for group in np.flatnonzero(large)]
    return np.vstack([rows[order[~np.repeat(large, np.diff(edges))]], *parallel_map(triangle, groups)])


@kernel
def _score_rows(
    columns: Array, axis: Array, floor: float, start: int, stop: int, above: Array, below: Array, scores: Array
) -> None:
    for first in range(start, stop, _STRIP):
        last = min(first + _STRIP, stop)
        tops, bottoms, out = above[first:last], below[first:last], scores[first:last]
        for j in range(len(columns)):
            values, loading = columns[j, first:last], axis[j]
            whole = len(values) // _LANES * _LANES
            for i in range(0, whole, _LANES):
                cells = load(values, i, _LANES)
                store(tops, i, fma(select(cells == cells, cells, 0.0), loading, load(tops, i, _LANES)))
                store(bottoms, i, load(bottoms, i, _LANES) + select(cells == cells, splat(loading**2, _LANES), 0.0))
            for i in range(whole, len(values)):
                if values[i] == values[i]:
                    tops[i] += values[i] * loading
                    bottoms[i] += loading**2
        for i in range(len(out)):
            out[i] = tops[i] / max(bottoms[i], floor) if bottoms[i] > NO_EVIDENCE else 0.0


@kernel
def _load_columns(columns: Array, scores: Array, start: int, stop: int, sums: Array) -> None:
    own, whole = scores[start:stop], (stop - start) // _LANES * _LANES
    for j in range(len(columns)):
        values, aboves, belows = columns[j, start:stop], splat(0.0, _LANES), splat(0.0, _LANES)
        for i in range(0, whole, _LANES):
            cells, weights = load(values, i, _LANES), load(own, i, _LANES)
            aboves = fma(select(cells == cells, cells, 0.0), weights, aboves)
            belows = fma(select(cells == cells, weights, 0.0), weights, belows)
        sums[0, j], sums[1, j] = total(aboves), total(belows)
        for i in range(whole, len(values)):
            if values[i] == values[i]:
                sums[0, j] += values[i] * own[i]
                sums[1, j] += own[i] ** 2


@kernel
def _subtract(columns: Array, axis: Array, scores: Array, start: int, stop: int) -> None:
    own = scores[start:stop]
    for j in range(len(columns)):
        values, loading = columns[j, start:stop], axis[j]
        for i in range(len(values)):
            values[i] -= own[i] * loading
