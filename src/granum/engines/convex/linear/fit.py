"""Ridge regression, logistic regression and linear support vector machines, as problems for the Newton solver."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from granum.engines.blocks import Blocks
from granum.engines.convex.linear import narrow
from granum.engines.convex.linear.curvature import from_products
from granum.engines.convex.linear.design import Design, design_of
from granum.engines.convex.linear.dual import DualDescent, suits_the_dual
from granum.engines.convex.linear.losses import LOGISTIC, MARGIN, SOFTMAX, SQUARED, Loss
from granum.engines.convex.linear.model import Lines
from granum.engines.convex.linear.newton import Newton, Settings, Solution
from granum.engines.convex.linear.problem import Problem
from granum.engines.convex.linear.sweeps import EVERY_ROW, Layout
from granum.engines.tiles.grid import middle
from granum.runtime.kernel import Array
from granum.runtime.progress import Progress
from granum.runtime.threads import parallel_map

_SAMPLE_ROWS = 63
_FIRST_SMOOTHING, _LEAST_SMOOTHING, _SMOOTHING_FALL = 1.0, 0.02, 0.4


class Fit(NamedTuple):
    lines: Lines
    n_iter: int  # of the longest solve
    converged: bool


class Trainer:
    """A matrix and its rows' weights, ready for models that minimise their weighted loss plus penalty |w|² / 2."""

    def __init__(
        self,
        matrix: Blocks,
        weights: Array | None,
        penalty: float,
        intercept: bool,
        settings: Settings,
        progress: Progress,
    ) -> None:
        numbers = matrix.numbers
        centre = middle(numbers[:: len(numbers) // _SAMPLE_ROWS | 1]) if intercept else np.zeros(numbers.shape[1])
        unit = 1.0 if weights is None else float(weights.mean())
        self.design: Design = design_of(matrix, centre, intercept)
        self._weights = None if weights is None else weights / unit
        self.costs = np.broadcast_to(1.0, len(numbers)) if self._weights is None else self._weights
        self.penalty, self.settings, self.progress = penalty / unit, settings, progress
        self._intercept = intercept

    def solver(self, loss: Loss, targets: Array, penalty: float, n_outputs: int = 1) -> Newton:
        problem = Problem(self.design, loss, targets, self.costs, penalty, n_outputs)
        return Newton(problem, self.settings, self.progress)

    def _solve(self, loss: Loss, targets: Array, penalty: float, n_outputs: int = 1) -> Solution:
        solver = self.solver(loss, targets, penalty, n_outputs)
        return solver.solve(solver.first_guess())

    def gather(self, solutions: list[Solution]) -> Fit:
        layout = Layout.of(self.design, len(solutions[0].point.outputs))
        dense, sparse = (
            np.vstack([part(s.point.coefficients) for s in solutions]) for part in (layout.dense, layout.sparse)
        )
        n_iter, converged = max(s.n_iter for s in solutions), all(s.converged for s in solutions)
        return Fit(Lines.of(self.design, dense, sparse), n_iter, converged)

    def least_squares(self, targets: Array) -> Fit:
        """The loss is (output - target)² / 2."""
        anchor = targets[0] if self._intercept else 0.0
        if (lines := self._normal_equations(targets, anchor)) is not None:
            return Fit(lines, 1, True)
        targets = targets - anchor
        unit = max(targets.max(), -targets.min()) or 1.0  # keeps the squares in range
        targets /= unit
        lines, n_iter, converged = self.gather([self._solve(Loss(SQUARED), targets, self.penalty)])
        return Fit(Lines(lines.centre, lines.slopes * unit, lines.intercepts * unit + anchor), n_iter, converged)

    def _normal_equations(self, targets: Array, anchor: float) -> Lines | None:
        """Newton's one step from zero, in a single pass, if the table is narrow and the products are in range."""
        design, width = self.design, self.design.dense.shape[1]
        if design.n_sparse or not 0 < width <= min(narrow.MOST_COLUMNS, len(targets)):
            return None
        products = narrow.column_products(design, EVERY_ROW, self._weights, targets, anchor)
        if not (np.isfinite(products).all() and products[-1, -1] > 1e-200):
            return None
        mean, solve = from_products(products[:-1, :-1], self.penalty)
        slopes = solve(products[-1, :width] - mean * products[-1, width])
        intercept = anchor + (products[-1, width] / (products[width, width] or 1) - mean @ slopes)
        return Lines(design.offsets[:width].copy(), slopes[None], np.array([intercept]))

    def logistic(self, codes: Array, n_outputs: int) -> Fit:
        if n_outputs == 1:
            return self.gather([self._solve(Loss(LOGISTIC), 2 * codes - 1, self.penalty)])
        return self.gather([self._solve(Loss(SOFTMAX), codes, self.penalty, n_outputs)])

    def against_the_rest(self, solve: Callable[[int], Solution], n_outputs: int) -> Fit:
        """`solve(code)` for each class. A single output is for the second of two."""

        def one(code: int) -> Solution:
            point, n_iter, converged = solve(code)
            return Solution(point._replace(outputs=point.outputs[:, :0].copy()), n_iter, converged)

        return self.gather(parallel_map(one, [1] if n_outputs == 1 else range(n_outputs)))

    def squared_hinge(self, is_positive: Array) -> Solution:
        solver = self.solver(Loss(MARGIN), 2 * is_positive.view(np.int8) - 1, self.penalty / 2)
        if not suits_the_dual(self.design):
            return solver.solve(solver.first_guess())
        solution = DualDescent(solver, squared=True).solve(self.settings.tol)
        return solution if solution.converged else solver.solve(solution.point.coefficients)

    def hinge(self, is_positive: Array) -> Solution:
        """The method of multipliers: each round is smooth, and moves every row's margin to undo the smoothing."""
        signs = 2.0 * is_positive - 1
        solver = self.solver(Loss(MARGIN), signs, self.penalty)
        problem, tol = solver.problem, self.settings.tol
        if suits_the_dual(self.design) and (solution := DualDescent(solver, squared=False).solve(tol)).converged:
            return solution
        coefficients, shares, smoothing, gap = (
            np.zeros(problem.layout.size),
            np.zeros(len(signs)),
            _FIRST_SMOOTHING,
            1.0,
        )
        for n_iter in range(1, self.settings.max_iter + 1):
            problem.terms = problem.terms._replace(loss=Loss(MARGIN, smoothing))
            problem.targets[:], problem.costs[:] = signs * (1 + smoothing * shares), self.costs / smoothing
            point, _, converged = solver.solve(coefficients, max(tol, gap) / 10)
            coefficients, shortfalls = point.coefficients, 1 - signs * point.outputs[0, : len(signs)]
            shares = np.clip(shares + shortfalls / smoothing, 0, 1)
            gap = float(self.costs @ (np.maximum(shortfalls, 0) - shares * shortfalls)) / point.objective  # of duality
            if gap <= tol and n_iter > 1:
                break
            smoothing = max(_LEAST_SMOOTHING, smoothing * _SMOOTHING_FALL)
        return Solution(point, n_iter, converged and gap <= tol)
