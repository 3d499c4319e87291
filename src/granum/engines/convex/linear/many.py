"""Many two-class logistic regressions on one short matrix, stepped together.

On a short matrix a single fit is nearly all fixed cost. Here each Newton and conjugate-gradient step serves a block of
labels with one matrix product. The dense columns are first turned to their principal axes, which changes neither the
outputs nor the penalty, and leaves the Hessian's diagonal a good preconditioner.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from granum.engines.blocks import Blocks
from granum.engines.convex.linear.newton import Settings
from granum.runtime.kernel import Array
from granum.runtime.partitions import map_partitions
from granum.runtime.threads import checkpoint

_LABELS = 64  # in a block
_FORCING, _MOST_PRODUCTS, _MOST_HALVINGS = 0.2, 100, 30
_DIAGONAL_SHARE = 0.01  # for sparse columns, as in the preconditioner of a single fit


class ManyFits(NamedTuple):
    centre: Array  # (dense columns,)
    slopes: Array  # (labels, columns)
    intercepts: Array
    n_iter: Array  # 0 for a label that did not converge


def fit_many(
    matrix: Blocks, has: Array, allowed: Array | None, weights: Array, penalty: float, settings: Settings
) -> ManyFits:
    """`has` is (rows, labels). `allowed` is (columns, labels): the slopes that may differ from zero."""
    numbers, n_labels = matrix.numbers.astype(np.float64), has.shape[1]
    width, anchor = numbers.shape[1], numbers[0].copy()
    numbers -= anchor
    numbers -= (mean := weights @ numbers / weights.sum())
    is_shared = np.ones(width, bool) if allowed is None else allowed[:width].all(axis=1)
    axes = _principal_axes(numbers[:, is_shared])
    dense = np.column_stack([np.ones(len(numbers)), numbers[:, is_shared] @ axes, numbers[:, ~is_shared]])
    n_turned, words = 1 + axes.shape[1], None if matrix.sparse is None else matrix.sparse.astype(np.float64)
    design, rough = (
        _Design(dense, words),
        _Design(dense.astype(np.float32), None if words is None else words.astype(np.float32)),
    )
    is_own = np.append(~is_shared, np.ones(matrix.widths[2], bool))

    def solve(start: int, stop: int) -> tuple[Array, Array]:
        free = np.ones((n_turned + is_own.sum(), stop - start))
        if allowed is not None:
            free[n_turned:] = allowed[is_own, start:stop]
        signs = np.where(has[:, start:stop], 1.0, -1.0)
        return _newton(design, rough, signs, free, weights[:, None], penalty, settings)

    found, n_iter = (np.hstack(parts) for parts in zip(*map_partitions(solve, n_labels, _LABELS), strict=True))
    slopes = np.empty((len(is_own), n_labels))
    slopes[is_own], slopes[~is_own] = found[n_turned:], axes @ found[1:n_turned]
    return ManyFits(anchor, slopes.T, found[0] - mean @ slopes[:width], n_iter)


def _principal_axes(centred: Array) -> Array:
    """Orthonormal columns that span the rows, where the best slopes lie."""
    if centred.shape[1] <= len(centred):
        return np.linalg.eigh(centred.T @ centred)[1]
    basis, rows = np.linalg.qr(centred.T)
    return basis @ np.linalg.eigh(rows @ rows.T)[1]


@dataclass
class _Design:
    dense: Array  # its first column is the intercept's
    words: Any

    @cached_property
    def _columns(self) -> Any:
        return self.words.T.tocsr()

    @cached_property
    def _squares(self) -> tuple[Array, Any]:
        return np.square(self.dense), None if self.words is None else self._columns.power(2) * _DIAGONAL_SHARE

    def times(self, coefficients: Array) -> Array:
        width = self.dense.shape[1]
        if self.words is None:
            return self.dense @ coefficients
        outputs = self.words @ coefficients[width:]
        outputs += self.dense @ coefficients[:width] if width > 1 else coefficients[0]
        return outputs

    def back(self, per_row: Array) -> Array:
        dense = self.dense.T @ per_row
        return dense if self.words is None else np.concatenate([dense, self._columns @ per_row])

    def diagonal(self, curvature: Array) -> Array:
        dense, words = self._squares
        return dense.T @ curvature if words is None else np.concatenate([dense.T @ curvature, words @ curvature])


def _dots(first: Array, second: Array) -> Array:
    return np.einsum("ij,ij->j", first, second)


def _newton(
    design: _Design, rough: _Design, signs: Array, free: Array, costs: Array, penalty: float, settings: Settings
) -> tuple[Array, Array]:
    """The coefficients, a column for each label, and the steps that each took.

    Directions need few digits, and come from the `rough` copy in float32. Gradients and objectives are exact.
    """
    found, n_iter, active = np.zeros(free.shape), np.zeros(free.shape[1], np.int64), np.arange(free.shape[1])
    pulls = np.full((len(free), 1), penalty)
    pulls[0] = 0

    def assess(point: Array, margins: Array) -> tuple[Array, Array]:
        """The objectives, and each row's chance of the wrong class."""
        odds = np.exp(np.minimum(-margins, 700))
        return costs[:, 0] @ np.log1p(odds) + _dots(pulls * point, point) / 2, odds / (1 + odds)

    point = found.copy()
    point[0] = np.log(costs[:, 0] @ (signs > 0)) - np.log(costs[:, 0] @ (signs < 0))
    margins = signs * point[0]
    objectives, errors = assess(point, margins)
    for count in range(1, settings.max_iter + 1):
        checkpoint()
        costed = costs * errors
        residual = (design.back(costed * signs) - pulls * point) * free
        parts = costed * (1 - errors), pulls, free, residual
        step = _conjugate_gradients(rough, *(part.astype(np.float32) for part in parts)).astype(np.float64)
        promises, changes, lengths = _dots(residual, step) / 2, signs * design.times(step), np.ones(len(active))
        is_done = np.abs(promises) <= max(settings.tol / 4, 1e-15) * objectives
        for _ in range(_MOST_HALVINGS):
            following, errors = assess(point + lengths * step, margins + lengths * changes)
            if not (is_long := ~is_done & (following > objectives - 0.05 * lengths * promises)).any():
                break
            lengths[is_long] /= 2
        point, margins, objectives = point + lengths * step, margins + lengths * changes, following
        found[:, active[is_done]], n_iter[active[is_done]] = point[:, is_done], count
        if not len(left := np.flatnonzero(~is_done & ~is_long & np.isfinite(objectives))):
            break
        if len(left) < len(active):
            active, objectives = active[left], objectives[left]
            point, margins, errors, signs, free = (part.take(left, 1) for part in (point, margins, errors, signs, free))
    return found, n_iter


def _conjugate_gradients(design: _Design, curvature: Array, pulls: Array, free: Array, residual: Array) -> Array:
    scales, tiny = free / (design.diagonal(curvature) + pulls), np.finfo(np.float32).tiny
    step, direction = np.zeros_like(residual), scales * residual
    sizes = _dots(residual, direction)
    enough = _FORCING**2 * sizes
    for _ in range(_MOST_PRODUCTS):
        outputs = design.times(direction)
        outputs *= curvature
        product = design.back(outputs)
        product += pulls * direction
        lengths = sizes / (_dots(direction, product) + tiny)
        step += lengths * direction
        product *= lengths
        residual -= product
        preconditioned = np.multiply(scales, residual, out=product)
        sizes, last_sizes = _dots(residual, preconditioned), sizes
        if not (sizes > enough).any():
            break
        direction *= sizes / (last_sizes + tiny)
        direction += preconditioned
    return step
