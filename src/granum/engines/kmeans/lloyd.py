"""Lloyd's iteration: assign each row to its nearest centre, move each centre to the mean of its rows, repeat."""

from dataclasses import dataclass

import numpy as np

from granum.engines.kmeans.assign import Assigner, bounded, direct
from granum.engines.kmeans.distances import own_distances, take_points
from granum.engines.kmeans.filtering import filtered
from granum.engines.kmeans.points import Points
from granum.engines.kmeans.sums import COUNT, WEIGHT, Membership
from granum.runtime.kernel import Array
from granum.runtime.progress import Progress
from granum.runtime.threads import checkpoint

ASSIGNERS = {"lloyd": direct, "elkan": bounded, "filter": filtered}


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
    if len(points.anchor) <= 4 and n_clusters >= 128 and points.n_rows >= 100 * n_clusters:
        return "filter"
    return "lloyd"


def squared_error(points: Points, centres: Array, labels: Array) -> float:
    return float(np.einsum("i,i", own_distances(points.rows, points.anchor, centres, labels), points.weights))


def iterate(points: Points, centres: Array, algorithm: str, stopping: Stopping, progress: Progress) -> Solution:
    """The labels and the error that come back belong to the centres that come back."""
    assign: Assigner = ASSIGNERS[algorithm](points)
    members = Membership(points, len(centres))
    members.update(assign(centres))
    settled_below = stopping.tol * members.variance()
    error = squared_error(points, centres, members.labels) if stopping.on_error else np.inf
    n_iter, converged = 0, False
    while n_iter < stopping.max_iter and not converged:
        checkpoint()
        n_unfilled = _fill_empty_clusters(points, centres, members)
        previous, centres, n_iter = centres, members.means(otherwise=centres), n_iter + 1
        n_moved = members.update(assign(centres))
        if stopping.on_error:
            previous_error, error = error, squared_error(points, centres, members.labels)
            converged = previous_error - error <= stopping.tol * previous_error
        else:
            converged = np.square(centres - previous).sum() <= settled_below
        if not (converged or n_moved):  # the next iteration would find that nothing changes
            n_iter, converged = min(n_iter + 1, stopping.max_iter), True
        converged = converged and len(members.empty_clusters()) <= n_unfilled
        progress.advance()
    progress.advance(stopping.max_iter - n_iter)
    error = error if stopping.on_error else squared_error(points, centres, members.labels)
    weights = np.where(members.sums.totals[:, COUNT] > 0, members.sums.totals[:, WEIGHT], 0.0)
    return Solution(centres, members.labels, weights, error, n_iter, bool(converged))


def _fill_empty_clusters(points: Points, centres: Array, members: Membership) -> int:
    """Give each the row that is furthest from its own centre, with that row's copies, if its cluster has others.

    Return how many stay empty.
    """
    empty = members.empty_clusters()
    if not empty:
        return 0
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
