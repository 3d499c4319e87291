"""First centres: distinct random rows, or greedy k-means++ (Arthur and Vassilvitskii)."""

import math

import numpy as np

from granum.engines.kmeans.distances import as_targets, map_distances, own_distances, squared_distance, take_points
from granum.engines.kmeans.points import Points
from granum.engines.tiles.grid import LANES, Grid, Snapped, empty_rows, score_limit, snap_rows
from granum.engines.tiles.product import ROWS, multiply
from granum.engines.tiles.rows import prefetch_row
from granum.runtime.kernel import Array, frozen, inline, kernel
from granum.runtime.memory import round_up
from granum.runtime.partitions import map_partitions
from granum.runtime.vector import bits, convert, load, lowest_bit, maximum, splat, total

_BLOCK = 256  # rows whose chances are added up together
_CELLS = 1 << 20  # in a partition


def choose_start(points: Points, n_clusters: int, generator: np.random.Generator, spread_out: bool) -> Array:
    """Draw rows by weight, among those unlike every centre so far.

    With `spread_out`, a row's chance also grows with its squared distance to the nearest centre, and of a few such
    draws the one that lowers the error most is kept.
    """
    n_trials = 2 + int(math.log(n_clusters)) if spread_out else 1
    fractions = generator.random((n_clusters, n_trials))
    centres = np.empty((n_clusters, len(points.anchor) + points.rows.n_sparse))
    chances, drawn = np.empty(-(-points.n_rows // _BLOCK)), np.empty(n_trials, np.int64)

    weights = points.weights if len(points.weights) else frozen(np.ones(points.n_rows))

    def draw(closest: Array, step: int) -> Array:
        _draw(closest, weights, spread_out, fractions[step], chances, drawn)
        return take_points(points.rows, points.anchor, drawn)

    centres[0] = draw(np.ones(points.n_rows), 0)[0]
    closest = own_distances(points.rows, points.anchor, centres[:1], np.zeros(points.n_rows, np.int32))
    trials = (_SparseTrials if points.rows.n_sparse else _DenseTrials)(points, closest, n_trials)
    for step in range(1, n_clusters):
        centres[step] = trials.adopt_best(draw(closest, step))
    return centres


class _SparseTrials:
    def __init__(self, points: Points, closest: Array, n_trials: int) -> None:
        self._points, self._closest = points, closest
        self._outcomes = np.empty((n_trials, points.n_rows))

    def adopt_best(self, candidates: Array) -> Array:
        """Return the candidate that lowers the error most, and bring `closest` up to date with it."""

        def compare(start: int, stop: int, distances: Array) -> Array:
            outcomes = np.minimum(distances.T, self._closest[start:stop], out=self._outcomes[:, start:stop])
            return self._points.weighted_sum(outcomes, start)

        errors = map_distances(self._points.rows, as_targets(self._points.anchor, candidates), compare)
        best = np.sum(errors, axis=0).argmin()
        self._closest[:] = self._outcomes[best]
        return candidates[best]


class _DenseTrials:
    """Candidates are compared on the grid. Only the winner is measured exactly, from the rows that it may take."""

    def __init__(self, points: Points, closest: Array, n_trials: int) -> None:
        self._points, self._closest = points, closest
        count = len(points.panels.half_norms)
        self._limits, self._weights = np.zeros(count, np.int32), np.zeros(count, np.float32)
        self._weights[: points.n_rows] = points.weights / points.weights.max() if len(points.weights) else 1
        _set_limits(points.grid, points.panels.half_norms, closest, self._limits)
        self._near = np.empty((round_up(n_trials, ROWS), count // LANES), np.int64)
        self._candidates = empty_rows(n_trials, len(points.anchor))
        self._size = round_up(_CELLS // (len(points.anchor) + 8), 64) // LANES  # the same rows on any processor

    def adopt_best(self, candidates: Array) -> Array:
        points, near, limits = self._points, self._near, self._limits
        snapped = self._candidates
        snap_rows(frozen(candidates), points.centre_grid, snapped)

        def compare(start: int, stop: int) -> Array:
            gains = np.zeros(len(near))
            _add_gains(points.panels, snapped, limits, self._weights, near, gains, start, stop)
            return gains

        best = sum(map_partitions(compare, near.shape[1], self._size), np.zeros(len(near)))[: len(candidates)].argmax()

        def adopt(start: int, stop: int) -> None:
            dense, half_norms = points.rows.dense, points.panels.half_norms
            _adopt(dense, points.grid, half_norms, candidates[best], near[best], self._closest, limits, start, stop)

        map_partitions(adopt, near.shape[1], 4 * self._size)
        return candidates[best]


@inline
def _chance(squared: float, weight: float, spread_out: bool) -> float:
    return weight * (squared if spread_out else np.float64(squared > 0))


@kernel(reorder=True)
def _draw(closest: Array, weights: Array, spread_out: bool, fractions: Array, chances: Array, drawn: Array) -> None:
    """The row at each fraction of the total chance; the first row if none has any."""
    whole = 0.0
    for block in range(len(chances)):
        distances, block_weights, chance = closest[block * _BLOCK :], weights[block * _BLOCK :], 0.0
        for i in range(min(_BLOCK, len(distances))):
            chance += distances[i] * block_weights[i] if spread_out else block_weights[i] * (distances[i] > 0)
        chances[block] = chance
        whole += chance
    for trial in range(len(drawn)):
        left, chosen, drawn[trial] = fractions[trial] * whole, 0, 0
        for block in range(len(chances)):
            chosen = block if chances[block] > 0 else chosen
            if left < chances[block]:
                break
            left -= chances[block]
        for i in range(chosen * _BLOCK, min((chosen + 1) * _BLOCK, len(closest))):
            chance = _chance(closest[i], weights[i], spread_out)
            if chance > 0:
                drawn[trial], left = i, left - chance
                if left < 0:
                    break


@kernel
def _set_limits(grid: Grid, half_norms: Array, closest: Array, limits: Array) -> None:
    for i in range(len(closest)):
        limits[i] = score_limit(grid, np.sqrt(closest[i]), half_norms[i])


@kernel
def _add_gains(
    rows: Snapped, candidates: Snapped, limits: Array, weights: Array, near: Array, gains: Array, start: int, stop: int
) -> None:
    """A row's limit is about the score of its nearest centre, so a candidate gains what its score is below that."""
    for p in range(start, stop):
        limit, weight = load(limits, p * LANES, LANES), load(weights, p * LANES, LANES)
        for first in range(0, len(gains), ROWS):
            tile = multiply(splat(np.int32(0), LANES), candidates.pairs, first, rows.pairs, p)
            for r in range(ROWS):
                scores = tile[r] + candidates.half_norms[first + r]
                near[first + r, p] = bits(scores < limit)
                gains[first + r] += total(maximum(convert(limit, np.float32) - convert(scores, np.float32), 0) * weight)


@kernel
def _adopt(
    dense: Array,
    grid: Grid,
    half_norms: Array,
    centre: Array,
    near: Array,
    closest: Array,
    limits: Array,
    start: int,
    stop: int,
) -> None:
    for p in range(start, stop):
        lanes = near[min(p + 2, stop - 1)]
        while lanes:
            prefetch_row(dense, (p + 2) * LANES + lowest_bit(lanes))
            lanes &= lanes - 1
        lanes = near[p]
        while lanes:
            i = p * LANES + lowest_bit(lanes)
            closest[i] = min(closest[i], squared_distance(dense[i], grid.centre, centre))
            limits[i] = score_limit(grid, np.sqrt(closest[i]), half_norms[i])
            lanes &= lanes - 1
