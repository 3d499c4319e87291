"""What the Newton solver minimises: the rows' costed losses, plus penalty / 2 times the squared slopes."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from granum.engines.convex.linear.design import LANES, Design, buffer_row, has_intercept, sparse_span
from granum.engines.convex.linear.losses import MARGIN, Loss, assess
from granum.engines.convex.linear.sweeps import EVERY_ROW, GRADIENT, HESSIAN, Layout, Terms, padded, row_at, sweep
from granum.runtime.kernel import Array, frozen, kernel, unsigned
from granum.runtime.memory import aligned_zeros
from granum.runtime.partitions import map_partitions
from granum.runtime.vector import fma, load, store

_WORTH_LISTING = 0.8  # the share of rows with curvature below which the others are skipped
_MOMENT_CELLS = 1 << 24  # in a partition


class Point(NamedTuple):
    coefficients: Array
    objective: float
    gradient: Array
    outputs: Array  # (outputs, rows), padded


class Problem:
    """`targets` and `costs` have an entry for each of `rows`. The intercept has no penalty."""

    def __init__(
        self,
        design: Design,
        loss: Loss,
        targets: Array,
        costs: Array,
        penalty: float,
        n_outputs: int = 1,
        rows: Array = EVERY_ROW,
    ) -> None:
        self.design, self.layout, self.penalty = design, Layout.of(design, n_outputs), penalty
        self.n_rows = len(targets)
        targets, costs = padded(targets), padded(costs)
        curvature = np.empty((n_outputs, len(costs)))
        self.terms = Terms(frozen(rows), self.n_rows, loss, targets, costs, curvature, curvature)

    @property
    def targets(self) -> Array:
        """A view, which may be written to between solves; so may `costs`."""
        return self.terms.targets[: self.n_rows]

    @property
    def costs(self) -> Array:
        return self.terms.costs[: self.n_rows]

    def rows_at(self, places: Array) -> Array:
        return self.terms.rows[places] if len(self.terms.rows) else places

    def part(self, places: Array) -> "Problem":
        """Some of the rows, standing in for all."""
        costs = self.costs[places] * (self.n_rows / len(places))
        return Problem(
            self.design,
            self.terms.loss,
            self.targets[places],
            costs,
            self.penalty,
            self.layout.n_outputs,
            self.rows_at(places),
        )

    def _pull(self, coefficients: Array) -> Array:
        """The penalty's gradient."""
        pull = self.penalty * coefficients
        self.layout.dense(pull)[:, self.design.dense.shape[1]] = 0
        return pull

    def evaluate(self, coefficients: Array) -> Point:
        """The point, whose curvature is the one in force from now on."""
        terms = self.terms._replace(outputs=np.empty_like(self.terms.curvature))
        loss, gradient = sweep(self.design, terms, GRADIENT, coefficients)
        pull = self._pull(coefficients)
        gradient += pull
        return Point(coefficients, loss + float(pull @ coefficients) / 2, gradient, terms.outputs)

    def slope_between(self, start: Point, end: Point) -> Callable[[float], float]:
        """The objective's slope at a share of the way. It needs only the outputs, and overwrites the curvature."""
        terms, step, changes = self.terms, end.coefficients - start.coefficients, end.outputs - start.outputs
        pull = self._pull(step)
        at_start, rise = float(pull @ start.coefficients), float(pull @ step)

        def slope(share: float) -> float:
            slopes = changes * share
            slopes += start.outputs
            assess(terms.loss, terms.targets, terms.costs, 0, self.n_rows, slopes, terms.curvature)
            return at_start + share * rise + float(slopes.ravel() @ changes.ravel())

        return slope

    def curved_rows(self) -> Array:
        """Which rows are inside their margin; no rows, for a loss that has none."""
        return self.terms.curvature[0, : self.n_rows * (self.terms.loss.kind == MARGIN)] > 0

    def curved_terms(self) -> Terms:
        """The terms that the Hessian needs: a row beyond its margin adds nothing to it."""
        terms = self.terms
        if terms.loss.kind != MARGIN or np.count_nonzero(terms.curvature) > _WORTH_LISTING * self.n_rows:
            return terms
        places = np.flatnonzero(terms.curvature[0] > 0)
        curvature = padded(terms.curvature[:, places])
        return terms._replace(rows=frozen(self.rows_at(places)), n_rows=len(places), curvature=curvature)

    def hessian_times(self, terms: Terms, vector: Array) -> Array:
        product = self._pull(vector)
        if terms.n_rows:
            product += sweep(self.design, terms, HESSIAN, vector)[1]
        return product

    @cached_property
    def column_moments(self) -> tuple[Array, Array]:
        """Each column's mean and variance under the costs, laid out as one output's coefficients."""
        design, width = self.design, len(self.design.offsets)

        def add_up(start: int, stop: int) -> Array:
            sums = np.zeros((2, width + design.n_sparse))
            _add_moments(design, self.terms, start, stop, aligned_zeros(width, np.float64), *sums)
            return sums

        size = _MOMENT_CELLS // (width + len(design.values) // len(design.dense)) + 1
        means, squares = sum(map_partitions(add_up, self.n_rows, size)) / self.costs.sum()
        if not np.isfinite(squares).all():
            raise OverflowError
        means *= has_intercept(design)
        return means, np.maximum(squares - means * means, 1e-14 * squares)


@kernel
def _add_moments(design: Design, terms: Terms, start: int, stop: int, row: Array, sums: Array, squares: Array) -> None:
    sparse_sums, sparse_squares = sums[len(row) :], squares[len(row) :]
    for place in range(start, stop):
        i, cost = row_at(terms.rows, place), terms.costs[unsigned(place)]
        buffer_row(design, i, row, 0)
        for j in range(0, len(row), LANES):
            values = load(row, j, LANES)
            store(sums, j, fma(values, cost, load(sums, j, LANES)))
            store(squares, j, fma(values * values, cost, load(squares, j, LANES)))
        for at in range(*sparse_span(design, i)):
            column, value = design.columns[unsigned(at)], np.float64(design.values[unsigned(at)])
            sparse_sums[column] += cost * value
            sparse_squares[column] += cost * value * value
