"""Entries ordered by distance and then by row, so that the earlier row wins a tie: short lists, and heaps."""

from typing import Any

from llvmlite import ir
from numba.extending import intrinsic

from granum.runtime.kernel import Array, inline, signed, subroutine, unsigned
from granum.runtime.vector import load, select, splat, store

BLOCK = 8  # entries in a vector
LONGEST_LIST = 128  # beyond this a heap is quicker


def _define_moved_up(_: Any, below: Any, vector: Any) -> Any:
    """Each lane takes the one before it, and the first the last of `below`."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        order = list(range(vector.lanes - 1, 2 * vector.lanes - 1))
        return builder.shuffle_vector(*values, ir.Constant(ir.VectorType(ir.IntType(32), vector.lanes), order))

    return vector(below, vector), emit


_moved_up: Any = intrinsic(_define_moved_up)


@inline
def before(distance: Any, row: Any, other_distance: Any, other_row: Any) -> Any:
    """For numbers or vectors."""
    return (distance < other_distance) | ((distance == other_distance) & (row < other_row))


@inline
def insert(distances: Array, rows: Array, start: int, size: int, distance: float, row: int) -> None:
    """Put an entry in a sorted list of whole blocks, whose last one drops out. No branch depends on the entries."""
    lower, lower_rows = splat(-1.0, BLOCK), splat(0, BLOCK)
    for at in range(start, start + size, BLOCK):
        own, own_rows = load(distances, at, BLOCK), load(rows, at, BLOCK)
        lower, lower_rows = _moved_up(lower, own), _moved_up(lower_rows, own_rows)
        stays, rises = before(own, own_rows, distance, row), before(distance, row, lower, lower_rows)
        store(distances, at, select(stays, own, select(rises, lower, distance)))
        store(rows, at, select(stays, own_rows, select(rises, lower_rows, row)))
        lower, lower_rows = own, own_rows


@subroutine
def sink(distances: Array, rows: Array, at: int, size: int, distance: float, row: int) -> None:
    """Put an entry in place of the one at `at` of a heap that has its worst first."""
    child = 2 * at + 1
    while child < size:
        left, right = unsigned(child), unsigned(min(child + 1, size - 1))
        child += before(distances[left], rows[left], distances[right], rows[right])
        worse = unsigned(child)
        if not before(distance, row, distances[worse], rows[worse]):
            break
        distances[unsigned(at)], rows[unsigned(at)] = distances[worse], rows[worse]
        at, child = child, 2 * child + 1
    distances[unsigned(at)], rows[unsigned(at)] = distance, row


@inline
def unheap(distances: Array, rows: Array, size: int) -> None:
    """Turn a heap into a sorted list."""
    for last in range(size - 1, 0, -1):
        end = unsigned(last)
        distance, row = distances[end], rows[end]
        distances[end], rows[end] = distances[0], rows[0]
        sink(distances, rows, signed(0), last, distance, row)
