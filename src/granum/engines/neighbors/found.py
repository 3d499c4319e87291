"""What a search has found so far. Rows are ordered by distance and then by number, so the earlier row wins a tie."""

from typing import NamedTuple

import numpy as np

from granum.runtime.kernel import Array, inline, kernel

NO_ROW = 2**62


class Found(NamedTuple):
    """For k neighbours, each query has a heap with its worst first. For a radius, all share one list."""

    k: int  # 0 for a radius
    radius: float
    distances: Array  # (queries * k,), or the list
    rows: Array  # likewise, int64
    queries: Array  # whose each entry of the list is
    count: Array  # (1,): the entries offered to the list, which may be more than it holds


def nearest_list(n_queries: int, k: int) -> Found:
    size, nothing = n_queries * k, np.empty(0, np.int64)
    return Found(k, np.inf, np.full(size, np.inf), np.full(size, NO_ROW), nothing, nothing)


def radius_list(radius: float, capacity: int) -> Found:
    rows, queries = np.empty((2, capacity), np.int64)
    return Found(0, radius, np.empty(capacity), rows, queries, np.zeros(1, np.int64))


@inline
def reach(found: Found, q: int) -> float:
    """No further row is wanted."""
    return found.distances[np.uintp(q * found.k)] if found.k else found.radius


@inline
def _before(distance: float, row: int, other_distance: float, other_row: int) -> bool:
    return (distance < other_distance) | ((distance == other_distance) & (row < other_row))


@inline
def wanted(found: Found, q: int, distance: float, row: int) -> bool:
    if not found.k:
        return distance <= found.radius
    top = np.uintp(q * found.k)
    return _before(distance, row, found.distances[top], found.rows[top])


@inline
def _sink(distances: Array, rows: Array, at: int, size: int, distance: float, row: int) -> None:
    """Put an entry in place of the heap's at `at`."""
    child = 2 * at + 1
    while child < size:
        left, right = np.uintp(child), np.uintp(min(child + 1, size - 1))
        child += _before(distances[left], rows[left], distances[right], rows[right])
        worse = np.uintp(child)
        if not _before(distance, row, distances[worse], rows[worse]):
            break
        distances[np.uintp(at)], rows[np.uintp(at)] = distances[worse], rows[worse]
        at, child = child, 2 * child + 1
    distances[np.uintp(at)], rows[np.uintp(at)] = distance, row


@inline
def _unheap(distances: Array, rows: Array, size: int) -> None:
    for last in range(size - 1, 0, -1):
        end = np.uintp(last)
        distance, row = distances[end], rows[end]
        distances[end], rows[end] = distances[0], rows[0]
        _sink(distances, rows, 0, last, distance, row)


@inline
def offer(found: Found, q: int, distance: float, row: int) -> bool:
    """Keep the row if it is wanted, and say whether it was."""
    if not wanted(found, q, distance, row):
        return False
    if found.k:
        _sink(found.distances[q * found.k :], found.rows[q * found.k :], 0, found.k, distance, row)
        return True
    at = found.count[0]
    if at < len(found.rows):
        found.distances[at], found.rows[at], found.queries[at] = distance, row, q
    found.count[0] += 1
    return True


@kernel
def write_sorted(found: Found, places: Array, distances: Array, rows: Array) -> None:
    """Empty each query's heap into its place of the result, nearest first."""
    for q in range(len(places)):
        heap, heap_rows, at = found.distances[q * found.k :], found.rows[q * found.k :], np.uintp(places[q])
        _unheap(heap, heap_rows, found.k)
        for k in range(found.k):
            distances[at, k], rows[at, k] = heap[k], heap_rows[k]


def sort_list(found: Found, n_queries: int) -> tuple[Array, Array, Array]:
    """The list's distances and rows, by query and then nearest first; and how many each query has."""
    count = int(found.count[0])
    sizes = np.bincount(found.queries[:count], minlength=n_queries)
    distances, rows = np.empty(count), np.empty(count, np.int64)
    _sort_list(found, np.cumsum(sizes), distances, rows)
    return distances, rows, sizes


@kernel
def _sort_list(found: Found, stops: Array, distances: Array, rows: Array) -> None:
    """Deal the entries out to their queries, which turns `stops` into starts, and sort each query's by a heap."""
    for entry in range(len(rows)):
        stops[found.queries[entry]] -= 1
        at = stops[found.queries[entry]]
        distances[at], rows[at] = found.distances[entry], found.rows[entry]
    for q in range(len(stops)):
        size = (stops[q + 1] if q + 1 < len(stops) else len(rows)) - stops[q]
        heap, heap_rows = distances[stops[q] :], rows[stops[q] :]
        for top in range(size // 2 - 1, -1, -1):
            _sink(heap, heap_rows, top, size, heap[top], heap_rows[top])
        _unheap(heap, heap_rows, size)


def join_lists(parts: list[tuple[Array, Array, Array, Array]], n_queries: int) -> tuple[Array, Array, Array]:
    """From batches of (places of the queries, *`sort_list`): all distances and rows, and where each query's start."""
    starts = np.zeros(n_queries + 1, np.int64)
    for places, _, _, sizes in parts:
        starts[places + 1] = sizes
    np.cumsum(starts, out=starts)
    distances, rows = np.empty(starts[-1]), np.empty(starts[-1], np.int64)
    while parts:
        places, own_distances, own_rows, sizes = parts.pop()
        targets = np.repeat(starts[places] - (np.cumsum(sizes) - sizes), sizes) + np.arange(len(own_rows))
        distances[targets], rows[targets] = own_distances, own_rows
    return distances, rows, starts
