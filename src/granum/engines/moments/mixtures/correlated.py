"""Gaussians with full covariances, on the tile engine: log densities of rows, and their weighted products.

All of it is float64. Rows are centred on each component before any product, so tight components that lie far apart
lose no digits.
"""

from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from granum.engines.moments.cells import LANES, Cells, as_cells, transpose
from granum.engines.moments.mixtures.gaps import complete
from granum.engines.tiles.panels import panel_lanes
from granum.engines.tiles.product import ROWS, accumulate, panel_row, repeated, row_starts
from granum.runtime.blas import serial_blas
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array, kernel, unsigned
from granum.runtime.memory import aligned_zeros, round_up
from granum.runtime.vector import fma, splat, store

_PANEL = panel_lanes(np.float64)
_BLOCK = 128  # rows whose products are added up in registers


class Padded:
    """Some rows' numbers less the anchor, then a 1, then zeros up to whole panels. Rows with gaps are held apart."""

    def __init__(self, numbers: Array, columns: Array, anchor: Array, start: int, stop: int) -> None:
        self.values = aligned_zeros((round_up(stop - start, _PANEL), _padded_width(len(columns))), np.float64)
        has_gap = np.empty(stop - start, bool)
        _gather(as_cells(numbers), columns, anchor, start, self.values, has_gap)
        self.gap_rows = has_gap.nonzero()[0]
        self.with_gaps = self.values[self.gap_rows]
        self.values[self.gap_rows] = 0


def _padded_width(width: int) -> int:
    return round_up(width + 1, _PANEL)


class Correlated:
    def __init__(self, means: Array, covariances: Array) -> None:
        """`covariances` has a matrix for each component, or one for all."""
        (n_components, width), self.width = means.shape, means.shape[1]
        self.means = aligned_zeros((n_components, _padded_width(width)), np.float64)
        self.means[:, :width] = means
        self.whiteners = np.zeros((n_components, round_up(width, ROWS), width))  # inverse Cholesky factors
        with serial_blas():
            self.whiteners[:, :width] = [_whitener(covariance) for covariance in covariances]
        scales = self.whiteners.diagonal(axis1=1, axis2=2)
        self.peaks = np.log(scales).sum(axis=1) - 0.5 * width * np.log(2 * np.pi)

    @cached_property
    def precisions(self) -> Array:
        with serial_blas():
            return self.whiteners.transpose(0, 2, 1) @ self.whiteners

    def add_log_densities(self, rows: Padded, scores: Array) -> None:
        """Gaps are summed out: the density of what is known is that of the completed row, over that of the fills."""
        marginals = scores[rows.gap_rows]
        self._add_log_densities(rows.values, slice(None), scores)
        for k in range(len(self.means) if len(marginals) else 0):
            completed, logs, _ = complete(rows.with_gaps, self.means[k], self.precisions[k], _PANEL)
            self._add_log_densities(completed, slice(k, k + 1), logs.reshape(-1, 1))
            marginals[:, k] += logs
        scores[rows.gap_rows] = marginals

    def _add_log_densities(self, values: Array, chosen: slice, scores: Array) -> None:
        panel, centred = aligned_zeros((2, values.shape[1], _PANEL), np.float64)
        _add_log_densities(
            values, self.means[chosen], self.whiteners[chosen], self.peaks[chosen], panel, centred, scores
        )

    def products(self, rows: Padded, shares: Array) -> tuple[Array, Array]:
        """With z a row less a component's mean, the sums of z and of zz' by each one's shares, expected over gaps."""
        n_components, width = len(self.means), self.width
        totals = aligned_zeros((n_components, round_up(width, ROWS), self.means.shape[1]), np.float64)
        scratch = aligned_zeros((_BLOCK, self.means.shape[1]), np.float64)
        _add_products(rows.values, self.means, shares, width, scratch, totals)  # a row with gaps is all zeros here
        for k in range(n_components if len(rows.gap_rows) else 0):
            own = shares[rows.gap_rows, k]
            completed, _, unexplained = complete(
                rows.with_gaps[own > 0], self.means[k], self.precisions[k], 1, own[own > 0]
            )
            _add_products(
                completed, self.means[k : k + 1], own[own > 0, None].copy(), width, scratch, totals[k : k + 1]
            )
            totals[k, :width, :width] += unexplained
        return totals[:, :width, width], totals[:, :width, :width]


def mirror(products: Array) -> Array:
    """Symmetric matrices from sums of `Correlated.products`, which fill only the upper triangle."""
    return np.where(np.tri(products.shape[1], dtype=bool), products.transpose(0, 2, 1), products)


def _whitener(covariance: Array) -> Array:
    """Collinear columns can leave a matrix singular to rounding, so its diagonal grows until it is not."""
    for lift in (0, 1e-12, 1e-9, 1e-6, 1e-3):
        factor, failed = lapack.dpotrf(covariance + np.diag(lift * covariance.diagonal()) if lift else covariance, 1)
        if not failed and (factor.diagonal() ** 2 > 1e-14 * covariance.diagonal()).all():
            return lapack.dtrtri(factor, 1)[0]
    raise GranumError("A component's covariance is not positive definite.")


@kernel
def _gather(cells: Cells, columns: Array, anchor: Array, start: int, values: Array, has_gap: Array) -> None:
    for i in range(len(has_gap)):
        found = False
        for j in range(len(columns)):
            value = cells.values[unsigned((start + i) * cells.row_step + columns[j] * cells.column_step)] - anchor[j]
            values[i, j] = value
            found |= value != value
        values[i, len(columns)], has_gap[i] = 1.0, found


@kernel
def _add_log_densities(
    values: Array, means: Array, whiteners: Array, peaks: Array, panel: Array, centred: Array, scores: Array
) -> None:
    width, step = whiteners.shape[2], values.shape[1]
    for first in range(0, len(scores), _PANEL):
        for i in range(0, _PANEL, LANES):
            for j in range(0, width, LANES):
                transpose(values, (first + i) * step + j, step, panel, j * _PANEL + i, _PANEL)
        for k in range(len(means)):
            for j in range(width):
                store(centred, j * _PANEL, panel_row(panel, j * _PANEL) - means[k, j])
            squares = zeros = splat(0.0, _PANEL)
            for j in range(0, width, ROWS):
                starts, depth = row_starts(j, j + ROWS, width), min(j + ROWS, width)
                for whitened in accumulate(repeated(zeros), whiteners[k], starts, 1, centred, 0, _PANEL, depth):
                    squares = fma(whitened, whitened, squares)
            store(centred, 0, fma(squares, -0.5, peaks[k]))
            for i in range(min(_PANEL, len(scores) - first)):
                scores[unsigned(first + i), k] += centred[0, i]


@kernel
def _add_products(values: Array, means: Array, shares: Array, width: int, scaled: Array, totals: Array) -> None:
    """Only rows with a share are multiplied. The column of ones gives the plain sums."""
    step, zeros = values.shape[1], repeated(splat(0.0, _PANEL))
    for first in range(0, len(shares), _BLOCK):
        for k in range(len(means)):
            count = 0
            for i in range(first, min(first + _BLOCK, len(shares))):
                root = np.sqrt(shares[unsigned(i), k]) * values[unsigned(i), width]
                for j in range(0, step, _PANEL):
                    offsets = panel_row(values, i * step + j) - panel_row(means, k * step + j)
                    store(scaled, count * step + j, offsets * root)
                count += root > 0
            for strip in range(0, step, _PANEL):
                for j in range(0, min(strip + _PANEL, width), ROWS):
                    at = (k * totals.shape[1] + j) * step + strip
                    for sums in accumulate(zeros, scaled, row_starts(j, width, 1), step, scaled, strip, step, count):
                        store(totals, at, panel_row(totals, at) + sums)
                        at += step
