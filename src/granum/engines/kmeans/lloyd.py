"""Lloyd's iteration: assign each row to its nearest centre, move each centre to the mean of its rows, repeat."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from granum.engines.kmeans.bounds import Bounded
from granum.engines.kmeans.direct import Assigner, direct
from granum.engines.kmeans.distances import own_distances, take_points
from granum.engines.kmeans.filtering import filtered
from granum.engines.kmeans.points import Points
from granum.engines.kmeans.sums import Membership
from granum.engines.tiles.grid import LANES
from granum.engines.tiles.resolution import is_coarse
from granum.runtime.kernel import Array
from granum.runtime.progress import Progress
from granum.runtime.threads import checkpoint

ASSIGNERS: dict[str, Callable[[Points, int], Assigner]] = {"lloyd": direct, "elkan": Bounded, "filter": filtered}


@dataclass(frozen=True)
class Stopping:
    max_iter: int
    tol: float
    on_error: bool  # whether `tol` bounds the error's relative fall, or else the centres' movement


@dataclass(frozen=True)
class Solution:
    centres: Array  # less the anchor
    labels: Array
    weights: Array  # of each cluster
    error: float
    n_iter: int
    converged: bool


def choose_algorithm(points: Points, n_clusters: int, wanted: str) -> str:
    """All give the same labels, so this is about speed alone. Sparse rows are always assigned directly."""
    if points.rows.n_sparse:
        return "lloyd"
    if wanted != "auto":
        return wanted
    n_columns, is_crowded = len(points.anchor), points.n_rows >= 128 * n_clusters
    if is_crowded and n_columns <= 4 and n_clusters >= 32 << n_columns:
        return "filter"
    if is_crowded and is_coarse(points.grid, points.sample):
        return "filter"
    leads_fit = n_clusters <= LANES * max(n_columns, 16)  # they then take no more memory than the rows
    return "elkan" if is_crowded and leads_fit and n_clusters >= 16 + 2000 // (n_columns + 16) else "lloyd"


def iterate(points: Points, centres: Array, algorithm: str, stopping: Stopping, progress: Progress) -> Solution:
    """The labels and the error that come back belong to the centres that come back."""
    assign = ASSIGNERS[algorithm](points, len(centres))
    members = Membership(points, len(centres))
    members.update(assign(centres))
    settled_below = stopping.tol * members.variance()
    error = members.error(centres) if stopping.on_error else np.inf
    n_iter, converged = 0, False
    while n_iter < stopping.max_iter and not converged:
        n_unfilled = _fill_empty_clusters(points, centres, members)
        centres, movement = members.means(centres)
        moved, n_iter = members.update(assign(centres)), n_iter + 1
        if stopping.on_error:
            previous_error, error = error, members.error(centres)
            converged = previous_error - error <= stopping.tol * previous_error
        else:
            converged = movement <= settled_below
        if not (converged or moved):  # the next iteration would find that nothing changes
            n_iter, converged = min(n_iter + 1, stopping.max_iter), True
        converged = converged and members.n_empty <= n_unfilled
        progress.advance()
    progress.advance(stopping.max_iter - n_iter)
    error = error if stopping.on_error else members.error(centres)
    return Solution(centres, members.labels, members.weights(), error, n_iter, bool(converged))


def _fill_empty_clusters(points: Points, centres: Array, members: Membership) -> int:
    """Give each the row that is furthest from its own centre, with that row's copies, if its cluster has others.

    Return how many stay empty.
    """
    if not members.n_empty:
        return 0
    empty = np.flatnonzero(members.weights() == 0).tolist()
    rows, labels = points.rows, members.labels.copy()
    distances = own_distances(rows, points.anchor, centres, labels)
    while empty and distances.max() > 0:
        checkpoint()
        furthest = distances.argmax()
        cluster = np.flatnonzero(labels == labels[furthest])
        alike = cluster[distances[cluster] == distances[furthest]]
        if len(alike) > 1:
            point = take_points(rows, points.anchor, np.array([furthest]))
            alike = alike[own_distances(rows, points.anchor, point, np.zeros_like(labels))[alike] == 0]
        distances[alike] = 0
        if len(alike) < len(cluster):
            labels[alike] = empty.pop(0)
    members.update(labels)
    return len(empty)
