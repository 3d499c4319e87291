"""Rows cut into partitions that do not depend on the number of threads, and so neither do results."""

from collections.abc import Callable
from typing import TypeVar

from granum.runtime.threads import parallel_map

Result = TypeVar("Result")


def partitions(n_rows: int, size: int) -> list[tuple[int, int]]:
    """Consecutive (start, stop) spans of `size` rows; the last may be shorter."""
    return [(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]


def map_partitions(work: Callable[[int, int], Result], n_rows: int, size: int) -> list[Result]:
    """`work(start, stop)` for each partition, in parallel, with the results in row order.

    Choose `size` so that a partition takes between about a millisecond and a tenth of a second: a hand-off costs
    tens of microseconds, and Ctrl-C waits for one partition.
    """
    if 0 < n_rows <= size:
        return [work(0, n_rows)]
    return parallel_map(lambda span: work(*span), partitions(n_rows, size))
