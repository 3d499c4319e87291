"""The columns of a sparse block that are mostly filled, which do better among the dense numbers.

Only such a column can lie far from zero against its spread, and only a dense one can be centred. It takes no more
memory there.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from granum.engines.blocks import Blocks
from granum.runtime.kernel import Array, frozen, kernel


def full_columns(matrix: Blocks) -> Array:
    if matrix.sparse is None:
        return np.empty(0, np.int64)
    return np.flatnonzero(2 * np.bincount(matrix.sparse.indices) > matrix.n_rows)


def are_columns(columns: Array, n_sparse: int) -> bool:
    """Whether an array from a file could have come from `full_columns`."""
    shaped = columns.dtype == np.int64 and columns.ndim == 1
    return shaped and bool((np.diff(columns, prepend=-1, append=n_sparse) > 0).all())


def made_dense(matrix: Blocks, columns: Array) -> Blocks:
    """The same rows with these sparse columns moved to the end of the dense block."""
    if not len(columns):
        return matrix
    csr, (n_dense, _, n_sparse) = matrix.sparse, matrix.widths
    numbers = np.zeros((matrix.n_rows, n_dense + len(columns)), np.result_type(matrix.numbers, csr.dtype))
    numbers[:, :n_dense] = matrix.numbers
    values, indices, starts = np.empty_like(csr.data), np.empty_like(csr.indices), np.zeros_like(csr.indptr)
    places = places_after(columns, 0, n_sparse) - len(columns)
    _divide(frozen(csr.data), frozen(csr.indices), frozen(csr.indptr), places, numbers, values, indices, starts)
    shape, count = (matrix.n_rows, n_sparse - len(columns)), starts[-1]
    rest = sparse.csr_array((values[:count], indices[:count], starts), shape) if shape[1] else None
    return replace(matrix, numbers=numbers, sparse=rest)


@kernel
def _divide(
    data: Array, columns: Array, edges: Array, places: Array, dense: Array, values: Array, indices: Array, starts: Array
) -> None:
    """A column with a negative place goes to `dense`, counting from its end."""
    count = 0
    for i in range(len(dense)):
        for at in range(edges[i], edges[i + 1]):
            place = places[columns[at]]
            if place < 0:
                dense[i, place] = data[at]
            else:
                values[count], indices[count] = data[at], place
                count += 1
        starts[i + 1] = count


def places_after(columns: Array, n_dense: int, n_sparse: int) -> Array:
    """Where `made_dense` puts each column of a matrix."""
    is_full = np.zeros(n_sparse, np.int64)
    is_full[columns] = 1
    places = np.arange(len(columns), len(columns) + n_sparse) - np.cumsum(is_full)
    places[columns] = np.arange(len(columns))
    return np.concatenate([np.arange(n_dense), n_dense + places])
