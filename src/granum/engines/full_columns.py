"""The columns of a sparse block that are mostly filled, which do better among the dense numbers.

Only such a column can lie far from zero against its spread, and only a dense one can be centred. It takes no more
memory there.
"""

from dataclasses import replace

import numpy as np

from granum.engines.blocks import Blocks
from granum.runtime.kernel import Array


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
    rest = np.delete(np.arange(matrix.widths[2]), columns)
    numbers = np.hstack([matrix.numbers, matrix.sparse[:, columns].toarray()])
    return replace(matrix, numbers=numbers, sparse=matrix.sparse[:, rest] if len(rest) else None)


def places_after(columns: Array, n_dense: int, n_sparse: int) -> Array:
    """Where `made_dense` puts each column of a matrix."""
    sparse_order = np.concatenate([columns, np.delete(np.arange(n_sparse), columns)])
    return np.concatenate([np.arange(n_dense), n_dense + np.argsort(sparse_order)])
