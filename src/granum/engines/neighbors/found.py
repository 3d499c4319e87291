"""What a search has found so far."""

from typing import NamedTuple

import numpy as np

from granum.engines.neighbors.order import BLOCK, LONGEST_LIST, before, insert, sink, unheap
from granum.runtime.kernel import Array, inline, kernel, signed, unsigned
from granum.runtime.memory import aligned_zeros, round_up
from granum.runtime.threads import parallel_map
from granum.runtime.vector import prefetch

NO_ROW = 2**62
_AHEAD = 8  # queries


class Found(NamedTuple):
    """For k neighbours, each query has a sorted list, or a heap if k is large. For a radius, all share one list."""

    k: int  # 0 for a radius
    stride: int  # from one query's entries to the next one's
    worst: int  # the place among them of the k-th
    radius: float
    distances: Array  # (queries * stride,), or the shared list
    rows: Array  # likewise, int64
    queries: Array  # whose each entry of the shared list is
    n_offered: Array  # (1,): the entries offered to it, which may be more than it holds


def nearest_list(n_queries: int, k: int) -> Found:
    stride, nothing = round_up(k, BLOCK), np.empty(0, np.int64)
    distances, rows = (aligned_zeros(n_queries * stride, dtype) for dtype in (np.float64, np.int64))
    distances[:], rows[:] = np.inf, NO_ROW
    return Found(k, stride, k - 1 if k <= LONGEST_LIST else 0, np.inf, distances, rows, nothing, nothing)


def radius_list(radius: float, capacity: int) -> Found:
    rows, queries = np.empty((2, capacity), np.int64)
    return Found(0, 0, 0, radius, np.empty(capacity), rows, queries, np.zeros(1, np.int64))


@inline
def reach(found: Found, q: int) -> float:
    """No further row is wanted."""
    return found.distances[unsigned(q * found.stride + found.worst)] if found.k else found.radius


@inline
def wanted(found: Found, q: int, distance: float, row: int) -> bool:
    if not found.k:
        return distance <= found.radius
    worst = unsigned(q * found.stride + found.worst)
    return before(distance, row, found.distances[worst], found.rows[worst])


@inline
def offer(found: Found, q: int, distance: float, row: int) -> None:
    """Keep the row if it is wanted."""
    start = q * found.stride
    if 0 < found.k <= LONGEST_LIST:
        insert(found.distances, found.rows, start, found.stride, distance, row)
    elif not wanted(found, q, distance, row):
        return
    elif found.k:
        sink(found.distances[start:], found.rows[start:], signed(0), found.k, distance, row)
    else:
        at = unsigned(found.n_offered[0])
        if at < len(found.rows):
            found.distances[at], found.rows[at], found.queries[at] = distance, row, q
        found.n_offered[0] += 1


@kernel
def write_sorted(found: Found, places: Array, distances: Array, rows: Array) -> None:
    """Put each query's entries in its place of the result, nearest first."""
    for q in range(len(places)):
        later = places[min(q + _AHEAD, len(places) - 1)] * found.k
        for at in (later, later + found.k - 1):
            prefetch(distances, at)
            prefetch(rows, at)
        own, own_rows, place = found.distances[q * found.stride :], found.rows[q * found.stride :], unsigned(places[q])
        if found.k > LONGEST_LIST:
            unheap(own, own_rows, found.k)
        for k in range(found.k):
            distances[place, k], rows[place, k] = own[k], own_rows[k]


def sort_list(found: Found, n_queries: int) -> tuple[Array, Array, Array]:
    """The shared list's distances and rows, by query and then nearest first; and how many each query has."""
    count = int(found.n_offered[0])
    sizes = np.bincount(found.queries[:count], minlength=n_queries)
    distances, rows = np.empty(count), np.empty(count, np.int64)
    _sort_list(found, np.cumsum(sizes), distances, rows, nearest_list(1, LONGEST_LIST))
    return distances, rows, sizes


@kernel
def _sort_list(found: Found, stops: Array, distances: Array, rows: Array, spare: Found) -> None:
    """Deal the entries out to their queries, which turns `stops` into starts, and sort each query's."""
    for entry in range(len(rows)):
        stops[found.queries[entry]] -= 1
        at = stops[found.queries[entry]]
        distances[at], rows[at] = found.distances[entry], found.rows[entry]
    for q in range(len(stops)):
        size = (stops[q + 1] if q + 1 < len(stops) else len(rows)) - stops[q]
        own, own_rows = distances[stops[q] :], rows[stops[q] :]
        if size > LONGEST_LIST:
            for top in range(size // 2 - 1, -1, -1):
                sink(own, own_rows, top, size, own[top], own_rows[top])
            unheap(own, own_rows, size)
            continue
        for k in range(size):
            insert(spare.distances, spare.rows, 0, k + 1, own[k], own_rows[k])
        for k in range(size):
            own[k], own_rows[k] = spare.distances[k], spare.rows[k]
            spare.distances[k], spare.rows[k] = np.inf, NO_ROW


def join_lists(parts: list[tuple[Array, Array, Array, Array]], n_queries: int) -> tuple[Array, Array, Array]:
    """From batches of (places of the queries, *`sort_list`): all distances and rows, and where each query's start."""
    starts = np.zeros(n_queries + 1, np.int64)
    for places, _, _, sizes in parts:
        starts[places + 1] = sizes
    np.cumsum(starts, out=starts)
    distances, rows = np.empty(starts[-1]), np.empty(starts[-1], np.int64)

    def copy(_turn: int) -> None:
        places, own_distances, own_rows, _ = parts.pop()  # so that it is freed
        _copy_lists(places, own_distances, own_rows, starts, distances, rows)

    parallel_map(copy, range(len(parts)))
    return distances, rows, starts


@kernel
def _copy_lists(places: Array, own: Array, own_rows: Array, starts: Array, distances: Array, rows: Array) -> None:
    entry = 0
    for place in places:
        for at in range(starts[place], starts[place + 1]):
            distances[unsigned(at)], rows[unsigned(at)] = own[unsigned(entry)], own_rows[unsigned(entry)]
            entry += 1
