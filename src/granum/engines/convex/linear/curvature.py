"""A stand-in for the Hessian that is quick to solve with: the preconditioner of the Newton solver.

Each output has its own. Taking the columns about their weighted mean uncouples the intercept. The dense columns then
get their block of the Hessian, from every row or from a sample; the sparse ones get their diagonal.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrs

from granum.engines.convex.linear import narrow
from granum.engines.convex.linear.design import has_intercept, row_cost
from granum.engines.convex.linear.losses import SOFTMAX, SQUARED
from granum.engines.convex.linear.problem import Problem
from granum.engines.convex.linear.sweeps import Terms
from granum.engines.moments.scatter import moments_of
from granum.runtime.kernel import Array
from granum.runtime.threads import parallel_map

_NARROW = 48  # columns: the Hessian of every row then costs no more than two sweeps
_LEAST_SAMPLE, _SAMPLE_PER_COLUMN = 2048, 8
_MOST_SIDE = 4096  # of a matrix that is factorised
_MOST_FACTOR_CELLS = 1 << 25  # of all the outputs' factors together
_FIXED_CYCLES = 300_000  # of Python's, in building a block
_ROUNDING = {4: 1e-8, 8: 1e-14}  # of a sum of products, by the bytes of a number
# The penalty gives most directions among words the same curvature, which suits conjugate gradients. The whole diagonal
# would scatter them, so only a share of it is used (Hsia, Chiang & Lin, 2018).
_DIAGONAL_SHARE = 0.3


class _Block(NamedTuple):
    weight: float  # the intercept's curvature
    mean: Array  # (dense columns,) of the centred rows
    solve: Callable[[Array], Array]


class Preconditioner:
    """`exact` says that it is the Hessian itself. `cost` is about what it took to build, in sweeps."""

    def __init__(self, problem: Problem, terms: Terms, random: np.random.Generator) -> None:
        self._problem, self._terms, self._layout = problem, terms, problem.layout
        design, n_outputs = problem.design, problem.layout.n_outputs
        self._width = width = design.dense.shape[1]
        everything = terms.loss.kind == SQUARED or width <= (_NARROW if n_outputs == 1 else _NARROW // 2)
        self._sample = terms.n_rows if everything else max(_LEAST_SAMPLE, _SAMPLE_PER_COLUMN * width)
        side = min(width, terms.n_rows)
        self._factorised = 0 < side <= _MOST_SIDE and n_outputs * side * width <= max(
            _MOST_FACTOR_CELLS, design.dense.size
        )
        self.exact = self._factorised and n_outputs == 1 and not design.n_sparse and self._sample >= terms.n_rows
        cycles = min(self._sample, terms.n_rows) * side * width / 30 + side**3 / 20 + _FIXED_CYCLES
        self.cost = self._factorised * cycles / ((terms.n_rows + 1) * row_cost(design) / 2 + _FIXED_CYCLES / 4)
        phases = random.random(n_outputs)
        self._blocks = parallel_map(lambda k: self._block(k, phases[k]), range(n_outputs))
        self._weights = np.array([block.weight for block in self._blocks])
        self._means = np.array([block.mean for block in self._blocks])
        if design.n_sparse:
            means, variances = (moment[self._layout.padded :] for moment in problem.column_moments)
            self._sparse_means, self._sparse_scales = means, self._scales(self._weights[:, None] * variances)

    def _scales(self, curvature: Array) -> Array:
        diagonal = _DIAGONAL_SHARE * curvature + self._problem.penalty
        return np.divide(1, diagonal, out=diagonal, where=diagonal > 0)

    def _block(self, output: int, phase: float) -> _Block:
        problem, terms, width = self._problem, self._terms, self._width
        weights = terms.curvature[output, : terms.n_rows]
        if terms.loss.kind == SOFTMAX:
            weights = weights * (1 - weights + 1e-12) * problem.costs
        total = float(weights.sum())
        if not (self._factorised and total > 0):
            total = total or float(problem.costs.mean())
            means, variances = (moment[:width] for moment in problem.column_moments) if width else np.empty((2, 0))
            return _Block(total, means, self._scales(total * variances).__mul__)
        rows = terms.rows
        if terms.n_rows > self._sample:
            places, weights = _sample(weights, self._sample, phase)
            rows = rows[places] if len(rows) else places
        if width <= min(narrow.MOST_COLUMNS, len(weights)):
            return _Block(total, *from_products(narrow.column_products(problem.design, rows, weights), problem.penalty))
        numbers = problem.design.dense.take(rows, axis=0) if len(rows) else problem.design.dense
        centre, centred = problem.design.offsets[:width], has_intercept(problem.design)
        by_side = _by_rows if len(numbers) < width and problem.penalty else _by_columns
        return _Block(total, *by_side(numbers, weights, centre if centred else None, problem.penalty))

    def __call__(self, residual: Array) -> Array:
        """The step that would remove this residual if the stand-in were the Hessian."""
        layout, width, step = self._layout, self._width, np.zeros(len(residual))
        given, dense = layout.dense(residual), layout.dense(step)
        of_intercepts = given[:, width]
        intercepts = of_intercepts / self._weights
        if width:
            centred = given[:, :width] - self._means * of_intercepts[:, None]
            for k, block in enumerate(self._blocks):
                dense[k, :width] = block.solve(centred[k])
            intercepts -= (dense[:, :width] * self._means).sum(axis=1)
        if layout.n_sparse:
            sparse = layout.sparse(step)
            np.multiply(-of_intercepts[:, None], self._sparse_means, out=sparse)
            sparse += layout.sparse(residual)
            sparse *= self._sparse_scales
            intercepts -= sparse @ self._sparse_means
        dense[:, width] = intercepts
        if layout.n_outputs > 1:  # adding one vector to every class changes no probability, and at the optimum it is 0
            for part in (dense, layout.sparse(step)):
                part -= part.mean(axis=0)
        return step


def _sample(weights: Array, size: int, phase: float) -> tuple[Array, Array]:
    """Evenly spaced draws along the running total of the weights, each standing for an equal part of it."""
    totals = np.cumsum(weights)
    drawn = np.searchsorted(totals[:-1], (np.arange(size) + phase) * (totals[-1] / size), side="right")
    places, counts = np.unique(drawn, return_counts=True)
    return places, counts * (totals[-1] / size)


def from_products(products: Array, penalty: float) -> tuple[Array, Callable[[Array], Array]]:
    """The mean, and a solver for the centred block, from products whose last column is the constant."""
    sums = products[-1, :-1]
    mean = sums / (products[-1, -1] or 1)
    return mean, _factorise(products[:-1, :-1] - mean[:, None] * sums, penalty, _ROUNDING[8])


def _by_columns(
    numbers: Array, weights: Array, centre: Array | None, penalty: float
) -> tuple[Array, Callable[[Array], Array]]:
    moments = moments_of(numbers, None if (even := weights.min() == weights.max()) else weights)
    scatter, mean = moments.scatter, moments.anchor + moments.mean
    if centre is None:
        scatter += np.outer(mean, mean * moments.weight)
    solve = _factorise(scatter * weights[0] if even else scatter, penalty, _ROUNDING[numbers.itemsize])
    return np.zeros(len(mean)) if centre is None else (moments.anchor - centre) + moments.mean, solve


def _by_rows(
    numbers: Array, weights: Array, centre: Array | None, penalty: float
) -> tuple[Array, Callable[[Array], Array]]:
    """With fewer rows than columns, Woodbury's identity leaves only their products with each other to factorise."""
    rows = np.subtract(numbers, 0.0 if centre is None else centre, dtype=np.float64)
    mean = np.zeros(rows.shape[1]) if centre is None else weights @ rows / weights.sum()
    rows -= mean
    rows *= np.sqrt(weights)[:, None]
    solve = _factorise(rows @ rows.T, penalty, _ROUNDING[8])
    return mean, lambda residual: (residual - solve(rows @ residual) @ rows) / penalty


def _factorise(products: Array, penalty: float, rounding: float) -> Callable[[Array], Array]:
    """Collinear columns leave eigenvalues that are all rounding, so the diagonal is raised until they are positive."""
    diagonal = products.diagonal().copy()
    if not np.isfinite(diagonal).all():
        raise OverflowError
    while True:
        raised = np.maximum(diagonal, 0) * (1 + rounding) + penalty
        np.fill_diagonal(products, np.where(raised > 0, raised, 1))
        try:
            factor = np.linalg.cholesky(products).T
        except np.linalg.LinAlgError:
            rounding, penalty = 30 * rounding, penalty + (rounding > 1) * max(penalty, np.abs(products).max())
        else:
            return lambda residual: dpotrs(factor, residual)[0]
