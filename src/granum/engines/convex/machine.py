"""A fitted kernel machine, and its decision values."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from granum.engines.blocks import Blocks
from granum.engines.convex.points import Kernel, Points, weights_of_runs
from granum.engines.convex.values import SUM_LANES, Weights, add_weighted
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.runtime.partitions import partitions
from granum.runtime.progress import Progress

_CELLS = 1 << 22  # of rows, or of their decision values, that are held at once
_BATCH_VALUES = 1 << 29  # kernel values between two reports of progress


def pair_numbers(n_groups: int) -> Array:
    """(groups, groups - 1): each group's pairs with the others. Pairs run (0, 1), (0, 2), ..., (1, 2), ..."""
    if n_groups == 1:
        return np.zeros((1, 1), np.int64)
    own, other = np.arange(n_groups)[:, None], np.arange(n_groups - 1)
    other = other + (other >= own)
    low, high = np.minimum(own, other), np.maximum(own, other)
    return low * (2 * n_groups - low - 1) // 2 + high - low - 1


@dataclass(frozen=True, eq=False)
class Machine:
    """A decision function for each pair of classes, positive for the first of them; or one for a number."""

    kernel: Kernel
    support: Array  # (vectors,) int64: their training rows, class by class; for a precomputed kernel, their columns
    counts: Array  # (classes,) int64: how many each class has; a regression has one count
    coefficients: Array  # (classes - 1, vectors) float64: in the pairs with each other class
    intercepts: Array  # (pairs,) float64, for centred rows
    centre: Array  # (dense columns,) float64
    vectors: Array  # (vectors, dense columns) less the centre, in the dtype that kernel values are computed in
    sparse_vectors: Any  # their CSR block in float64, or None

    def check(self) -> None:
        count, n_groups, csr = self.support.size, self.counts.size, self.sparse_vectors
        shapes = [
            (self.support, np.int64, (count,)),
            (self.counts, np.int64, (n_groups,)),
            (self.coefficients, np.float64, (max(1, n_groups - 1), count)),
            (self.intercepts, np.float64, (max(1, n_groups * (n_groups - 1) // 2),)),
            (self.centre, np.float64, (self.centre.size,)),
            (self.vectors, np.float32 if self.vectors.dtype == np.float32 else np.float64, (count, self.centre.size)),
        ]
        if not (
            all(array.dtype == dtype and array.shape == shape for array, dtype, shape in shapes)
            and n_groups
            and ((self.counts >= 0) & (self.counts <= count)).all()
            and self.counts.sum() == count
            and (self.support >= 0).all()
            and (csr is None or (isinstance(csr, sparse.csr_array) and csr.shape[0] == count and csr.dtype == float))
        ):
            raise GranumError("The record of the support vectors is inconsistent.")

    def __getstate__(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}  # panels suit only this processor

    def by_pair(self) -> Any:
        """The coefficients as a sparse matrix of (pairs, vectors)."""
        pairs = np.repeat(pair_numbers(len(self.counts)), self.counts, axis=0).T
        others, vectors = np.nonzero(self.coefficients)
        shape = len(self.intercepts), len(self.support)
        return sparse.csr_array((self.coefficients[others, vectors], (pairs[others, vectors], vectors)), shape)

    @cached_property
    def slopes(self) -> Points:
        """For the linear kernel, the one point that stands for each pair's vectors."""
        return Points(self.kernel, self.vectors.astype(np.float64), self.sparse_vectors).combined(self.by_pair())

    @cached_property
    def _expansion(self) -> tuple[Points, Weights]:
        if self.kernel.name == "linear":
            pairs = np.arange(len(self.intercepts))
            return self.slopes, weights_of_runs(np.ones((1, len(pairs))), np.ones_like(pairs), pairs[:, None])
        weights = weights_of_runs(self.coefficients, self.counts, pair_numbers(len(self.counts)))
        return Points(self.kernel, np.ascontiguousarray(self.vectors), self.sparse_vectors), weights

    def decide(self, matrix: Blocks, finish: Callable[[Array], Array] = np.asarray) -> Array:
        """The decision values, (rows, pairs), or what `finish` makes of each batch of them."""
        width = max(len(self.intercepts), matrix.numbers.shape[1])
        size = max(1, min(_CELLS // width, max(1024, _BATCH_VALUES // max(1, len(self.support)))))
        if matrix.n_rows <= size:
            return finish(self._decide(matrix))
        parts = []
        with Progress("Predicting", matrix.n_rows) as progress:
            for start, stop in partitions(matrix.n_rows, size):
                parts.append(finish(self._decide(matrix.take(slice(start, stop)))))
                progress.advance(stop - start)
        return np.concatenate(parts)

    @np.errstate(over="ignore", invalid="ignore")
    def _decide(self, matrix: Blocks) -> Array:
        vectors, weights = self._expansion
        decisions = np.zeros((matrix.n_rows, len(self.intercepts)))
        if self.kernel.name == "precomputed":
            given = np.zeros((matrix.n_rows, len(self.support) + SUM_LANES), matrix.numbers.dtype)
            given[:, :-SUM_LANES] = matrix.numbers.take(self.support, axis=1)
            add_weighted(given, weights, decisions)
        else:
            rows = Points.of(self.kernel, matrix, self.centre, vectors.dense.dtype)
            rows.add_sums(np.arange(len(rows)), vectors, weights, decisions)
        decisions += self.intercepts
        if not np.isfinite(decisions).all():
            raise GranumError("X holds numbers so large that their kernel values overflow. Cap them, or blank them.")
        return decisions
