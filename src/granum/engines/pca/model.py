"""Fitted components, and the scores of rows on them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from granum.engines.blocks import Blocks
from granum.engines.pca.nipals import NO_EVIDENCE
from granum.engines.pca.projection import BLOCK_ROWS, Projection
from granum.engines.pca.sparse_product import shifted_product
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array, frozen, kernel
from granum.runtime.partitions import map_partitions

_WORK = 1 << 25  # multiplications in a partition


@dataclass(frozen=True, eq=False)
class Components:
    """All arrays are float64. A value is centred and scaled as ((value - anchor) - mean) * factor."""

    anchor: Array  # (dense columns,)
    mean: Array  # (columns,)
    factor: Array  # (dense columns,); sparse columns keep their scale
    axes: Array  # (components, columns) unit rows
    squares: Array  # (components,) squared singular values
    explained: Array  # (components,) what each takes off the sum of squares; without gaps, `squares`
    floors: Array  # (components,) the least evidence that divides the score of a row with gaps
    total: float  # the sum of squares of all columns
    divisor: float  # from a sum of squares to a variance
    orthogonal: bool  # whether the axes are at right angles
    single: bool  # whether it was fitted on float32, and so scores float32 rows in float32

    def check(self) -> None:
        n_dense, width, count = self.anchor.size, self.mean.size, self.squares.size
        shapes = [(n_dense,), (width,), (n_dense,), (count, width), (count,), (count,), (count,)]
        arrays = [self.anchor, self.mean, self.factor, self.axes, self.squares, self.explained, self.floors]
        fitting = all(a.dtype == np.float64 and a.shape == shape for a, shape in zip(arrays, shapes, strict=True))
        fitting = fitting and all(np.isfinite(a).all() for a in arrays) and bool((abs(self.axes) <= 1 + 1e-6).all())
        if not (fitting and count and n_dense <= width and self.divisor > 0):
            raise GranumError("The record of the principal components is inconsistent.")

    def leading(self, count: int) -> Self:
        parts: dict[str, Any] = {
            name: getattr(self, name)[:count] for name in ("axes", "squares", "explained", "floors")
        }
        return replace(self, **parts)

    def __getstate__(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}  # panels suit only this processor

    @cached_property
    def _projections(self) -> dict[np.dtype, Projection]:
        return {}

    def _projection_in(self, dtype: np.dtype) -> Projection:
        if dtype not in self._projections:
            dense = slice(len(self.anchor))
            with np.errstate(invalid="ignore", over="ignore"):
                made = Projection(self.anchor, self.mean[dense], self.factor, self.axes[:, dense], dtype)
            self._projections[dtype] = made
        return self._projections[dtype]

    @cached_property
    def _tails(self) -> Array:
        """The sparse columns' loadings, (columns, components)."""
        return self.axes[:, len(self.anchor) :].T.copy()

    @cached_property
    def _tail_mean(self) -> Array:
        return np.einsum("j,jk", self.mean[len(self.anchor) :], self._tails)

    def score(self, matrix: Blocks) -> Array:
        """(rows, components). A row with a gap is scored on its other cells; one with an infinity is not finite."""
        numbers, count = frozen(matrix.numbers), len(self.axes)
        dtype = np.dtype(np.float32 if self.single and is_single(matrix) else np.float64)
        projection, scores = self._projection_in(dtype), np.empty((len(numbers), count), dtype)

        def fill(start: int, stop: int) -> None:
            out = scores[start:stop]
            finite = projection.fill(numbers, start, out)
            tails = None if matrix.sparse is None else self._sparse_scores(matrix.sparse, start, stop)
            if tails is not None:
                out += tails
            if not (finite and self.orthogonal):
                rows = np.flatnonzero(~np.isfinite(out[:, 0]) | (not self.orthogonal))
                out[rows] = self._in_turn(numbers[start + rows], None if tails is None else tails[rows])

        row_work = len(self.anchor) + (0 if matrix.sparse is None else 4 * matrix.sparse.nnz // max(1, len(numbers)))
        with np.errstate(invalid="ignore", over="ignore"):
            map_partitions(fill, len(numbers), max(BLOCK_ROWS, _WORK // ((row_work + 8) * max(count, 64))))
        return scores

    def _sparse_scores(self, rows: Any, start: int, stop: int) -> Array:
        rows = rows if stop - start == rows.shape[0] else rows[start:stop]
        return shifted_product(rows, self._tails, np.ones(stop - start), self._tail_mean)

    def _in_turn(self, numbers: Array, tails: Array | None) -> Array:
        """NIPALS's scores: each is the best fit to the observed cells that the earlier ones leave."""
        n_dense = len(self.anchor)
        residuals = np.ascontiguousarray(((numbers - self.anchor) - self.mean[:n_dense]) * self.factor)
        scores = np.zeros((len(numbers), len(self.axes))) if tails is None else np.ascontiguousarray(tails)
        _score_in_turn(residuals, *self._heads_and_overlaps, self.floors, scores)
        return scores

    @cached_property
    def _heads_and_overlaps(self) -> tuple[Array, Array]:
        return self.axes[:, : len(self.anchor)].copy(), np.einsum("jk,jl->kl", self._tails, self._tails, order="C")


def is_single(matrix: Blocks) -> bool:
    dtypes = [matrix.numbers.dtype] * (matrix.widths[0] > 0) + ([] if matrix.sparse is None else [matrix.sparse.dtype])
    return all(dtype == np.float32 for dtype in dtypes)


@kernel(reorder=True)
def _score_in_turn(residuals: Array, heads: Array, overlaps: Array, floors: Array, scores: Array) -> None:
    """`scores` comes in as the sparse block's products with the axes, whose own products there are `overlaps`."""
    for i in range(len(residuals)):
        residual, own = residuals[i], scores[i]
        for k in range(len(heads)):
            above, below, head = own[k], overlaps[k, k], heads[k]
            for earlier in range(k if below else 0):
                above -= own[earlier] * overlaps[k, earlier]
            for j in range(len(head)):
                seen, loading = residual[j] == residual[j], head[j]
                above += residual[j] * loading if seen else 0.0
                below += loading * loading if seen else 0.0
            own[k] = score = above / max(below, floors[k]) if below > NO_EVIDENCE else 0.0
            for j in range(len(head)):
                residual[j] -= score * head[j]
