"""Rows of unit length, between which the cosine distance is half the squared Euclidean one."""

import numpy as np

from granum.engines.tiles.rows import Rows, add_neighbours, eight
from granum.runtime.kernel import Array, frozen, inline, kernel
from granum.runtime.partitions import map_partitions
from granum.runtime.vector import splat

_CELLS = 1 << 19  # in a partition


def unit_rows(rows: Rows, are_queries: bool) -> Rows:
    """In float64, with two more dense columns.

    A row of zeros has no direction. It is given one of those two, and a query the other: it is at 1 from every row.
    """
    n_rows, n_dense = rows.dense.shape
    dense, values = np.empty((n_rows, n_dense + 2)), np.empty(len(rows.values))

    def scale(start: int, stop: int) -> None:
        _scale(rows, n_dense + are_queries, dense, values, start, stop)

    map_partitions(scale, n_rows, _CELLS // (n_dense + 8 + len(values) // max(1, n_rows)) + 1)
    return rows._replace(dense=frozen(dense), values=frozen(values))


@kernel
def _scale(rows: Rows, spare_column: int, dense: Array, values: Array, start: int, stop: int) -> None:
    n_dense = rows.dense.shape[1]
    for i in range(start, stop):
        first, last = (rows.starts[i], rows.starts[i + 1]) if rows.n_sparse else (0, 0)
        row, out, entries, scaled = rows.dense[i], dense[i], rows.values[first:last], values[first:last]
        length = np.sqrt(_squared_norm(row) + _squared_norm(entries))
        has_direction = 0 < length < np.inf
        length = length if has_direction else np.inf
        for j in range(n_dense):
            out[j] = row[j] / length
        for j in range(len(entries)):
            scaled[j] = entries[j] / length
        out[n_dense] = out[n_dense + 1] = 0
        out[spare_column] = not has_direction


@inline
def _squared_norm(row: Array) -> float:
    sums, whole = splat(0.0, 8), len(row) & ~7
    for j in range(0, whole, 8):
        sums += eight(row, j) * eight(row, j)
    squared = add_neighbours(sums)
    for j in range(whole, len(row)):
        squared += np.float64(row[j]) ** 2
    return squared
