"""A matrix less its column means, as an operator, so that its sparse block stays sparse."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from granum.engines.blocks import Blocks
from granum.engines.moments.products import centred_products
from granum.engines.moments.scatter import Moments, moments_of
from granum.engines.pca.sparse_product import shifted_product
from granum.runtime.kernel import Array
from granum.runtime.partitions import map_partitions

_CELLS = 1 << 19  # in a partition


class Scaling(NamedTuple):
    """A value of the matrix is centred and scaled as ((value - anchor) - mean) * factor."""

    anchor: Array  # (dense columns,)
    mean: Array  # (columns,)
    factor: Array  # (dense columns,); sparse columns keep their scale


def sparse_mean(matrix: Blocks, weights: Array | None) -> Array:
    if matrix.sparse is None:
        return np.empty(0)
    weights = np.ones(matrix.n_rows) if weights is None else weights
    return (weights / weights.sum()) @ matrix.sparse


def moments_of_matrix(matrix: Blocks, weights: Array | None) -> Moments:
    if matrix.sparse is None:
        return moments_of(matrix.numbers, weights)
    n_dense, weight = matrix.widths[0], float(matrix.n_rows if weights is None else weights.sum())
    dense = moments_of(matrix.numbers, weights) if n_dense else None
    anchor, mean = (dense.anchor, dense.mean) if dense else (np.empty(0), np.empty(0))
    scaling = Scaling(anchor, np.concatenate([mean, sparse_mean(matrix, weights)]), np.ones(n_dense))
    scatter = Centred(matrix, scaling, weights, np.float64).column_products()
    return Moments(matrix.n_rows, weight, np.pad(anchor, (0, matrix.widths[2])), scaling.mean, scatter)


class Centred:
    """The centred and scaled rows, each times the root of its weight. `dense` keeps its gaps, as NaN."""

    def __init__(self, matrix: Blocks, scaling: Scaling, weights: Array | None, dtype: DTypeLike) -> None:
        (n_rows, n_dense), self.shape = matrix.numbers.shape, (matrix.n_rows, matrix.n_features)
        # Weights of any size stay within float32's range this way; `unit` restores them to squares.
        self.unit = 1.0 if weights is None or np.dtype(dtype) == np.float64 else float(weights.max())
        self.roots = np.ones(n_rows) if weights is None else np.sqrt(weights / self.unit)
        self.dense, self.sparse_mean = np.empty((n_rows, n_dense), dtype), scaling.mean[n_dense:]
        self.sparse: Any = None
        if matrix.sparse is not None:
            self.sparse = sparse.csr_array(sparse.diags_array(self.roots) @ matrix.sparse)

        def fill(start: int, stop: int) -> None:
            rows = np.subtract(matrix.numbers[start:stop], scaling.anchor, order="C")
            rows -= scaling.mean[:n_dense]
            rows *= scaling.factor
            self.dense[start:stop] = rows if weights is None else rows * self.roots[start:stop, None]

        map_partitions(fill, n_rows, max(1, _CELLS // 8 // max(1, n_dense)))

    def column_squares(self) -> Array:
        """Each column's sum of squares, gaps aside."""
        parts = map_partitions(
            lambda start, stop: np.nansum(np.square(self.dense[start:stop], dtype=np.float64), axis=0),
            len(self.dense),
            max(1, _CELLS // 8 // max(1, self.dense.shape[1])),
        )
        if self.sparse is None:
            return np.sum(parts, axis=0)
        squares = np.bincount(self.sparse.indices, self.sparse.data**2, len(self.sparse_mean))
        return np.concatenate([np.sum(parts, axis=0), squares - self.sparse_mean**2 * (self.roots @ self.roots)])

    def times(self, columns: Array) -> Array:
        """This matrix times (its columns, k)."""
        n_dense = self.dense.shape[1]
        if self.sparse is None:
            return product(self.dense, columns)
        result = self.sparse_times(columns[n_dense:])
        return result + product(self.dense, columns[:n_dense]) if n_dense else result

    def transposed_times(self, rows: Array) -> Array:
        """The transpose of this matrix times (its rows, k)."""
        if self.sparse is None:
            return product(self.dense.T, rows)
        n_dense, result = self.dense.shape[1], np.empty((self.shape[1], rows.shape[1]))
        result[:n_dense] = product(self.dense.T, rows)
        self.sparse_transposed_times(rows, result[n_dense:])
        return result

    def sparse_times(self, columns: Array) -> Array:
        return shifted_product(self.sparse, columns, self.roots, self.sparse_mean @ columns)

    def sparse_transposed_times(self, rows: Array, out: Array | None = None) -> Array:
        return shifted_product(self._transposed, rows, self.sparse_mean, self.roots @ rows, out)

    @cached_property
    def _transposed(self) -> Any:
        return self.sparse.T.tocsr()

    def column_products(self) -> Array:
        """A'A."""
        dense = _self_products(self.dense)
        if self.sparse is None:
            return dense
        across = self.sparse_transposed_times(self.dense.astype(np.float64, copy=False))
        within = _dense_product(self._transposed, self.sparse)
        within -= np.outer(self.sparse_mean * (self.roots @ self.roots), self.sparse_mean)
        return np.block([[dense, across.T], [across, within]])

    def row_products(self) -> Array:
        """AA'."""
        products = _self_products(self.dense.T)
        if self.sparse is not None:
            products += _dense_product(self.sparse, self._transposed)
            shift = self.sparse @ self.sparse_mean - self.roots * (self.sparse_mean @ self.sparse_mean / 2)
            products -= np.outer(shift, self.roots)
            products -= np.outer(self.roots, shift)
        return products


class Deflated:
    """What orthonormal `axes` leave of the rows. It multiplies as `Centred` does."""

    def __init__(self, rows: Centred, axes: Array) -> None:
        self._rows, self._axes = rows, axes
        self.shape, self.dense, self.sparse = rows.shape, rows.dense, rows.sparse

    def _outside(self, columns: Array) -> Array:
        return columns - product(self._axes.T, product(self._axes, columns))

    def times(self, columns: Array) -> Array:
        return self._rows.times(self._outside(columns))

    def transposed_times(self, rows: Array) -> Array:
        return self._outside(self._rows.transposed_times(rows))


def product(left: Array, right: Array) -> Array:
    """`left @ right` in the dtype of `left`, on all threads, as float64."""
    (n_rows, depth), right = left.shape, right.astype(left.dtype, copy=False)
    if depth > 16 * n_rows:  # too few rows to share out
        size = max(2048, -(-depth // 64))
        parts = map_partitions(lambda start, stop: left[:, start:stop] @ right[start:stop], depth, size)
        return np.array(parts, np.float64).sum(axis=0)
    result = np.empty((n_rows, right.shape[1]))

    def fill(start: int, stop: int) -> None:
        result[start:stop] = left[start:stop] @ right

    most = max(128, 64 * _CELLS // max(1, depth * max(16, right.shape[1])))
    n_parts = 1 << (max(n_rows - 1, 0) // most).bit_length()  # a power of two, which cores share evenly
    map_partitions(fill, n_rows, max(1, -(-n_rows // n_parts)))
    return result


def _self_products(numbers: Array) -> Array:
    width = numbers.shape[1]
    return centred_products(numbers, np.zeros(width), None)[1] if numbers.size else np.zeros((width, width))


def _dense_product(left: Any, right: Any) -> Array:
    """Of two CSR arrays."""
    count = min(-(-(left.nnz + left.shape[0]) // (_CELLS // 16)), 64)
    size = -(-left.shape[0] // count)
    return np.vstack(map_partitions(lambda start, stop: (left[start:stop] @ right).toarray(), left.shape[0], size))
