"""Newton's method with a line search, for every linear model.

A step comes straight from the Hessian where that is cheap to form. Otherwise conjugate gradients find it, each for one
sweep of the rows (Lin, Weng & Keerthi, 2008). With the squared hinge this is Keerthi & DeCoste's finite Newton method.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from granum.engines.convex.linear.curvature import Preconditioner
from granum.engines.convex.linear.losses import SQUARED
from granum.engines.convex.linear.problem import Point, Problem
from granum.engines.convex.linear.sweeps import Terms
from granum.runtime.kernel import Array
from granum.runtime.progress import Progress
from granum.runtime.seeds import generator
from granum.runtime.threads import checkpoint

_FORCING = 0.2  # the share of the residual that conjugate gradients may leave
_CHEAP = 6  # sweeps: a preconditioner that costs less is formed afresh for every step
_MOST_PRODUCTS = 500  # for one step
_NEGLIGIBLE = 1e-12  # of the total cost: an objective that counts as zero
_ENOUGH_DECREASE, _FLAT, _MOST_TRIALS = 0.05, 0.1, 60
_NEAR = 100  # times the tolerance: a gain from which the end is in sight
_CROSSING = 0.005  # of the rows inside the margin
_PILOT_SHARE, _PILOT_ROWS, _PILOT_TOL = 16, 64, 1e-2  # one row in 16, if that leaves 64 for each coefficient


@dataclass(frozen=True)
class Settings:
    tol: float  # the share of the objective below which a step's promised gain makes it the last
    max_iter: int
    seed: int


class Solution(NamedTuple):
    point: Point
    n_iter: int
    converged: bool


class Newton:
    """A solver for one problem, whose targets and costs may change between solves."""

    def __init__(self, problem: Problem, settings: Settings, progress: Progress) -> None:
        self.problem, self.settings, self._progress = problem, settings, progress
        self._random = generator(settings.seed)
        self._preconditioner: Preconditioner | None = None
        self._tol, self._floor = settings.tol, 0.0
        self._products = 0  # with the Hessian, since the preconditioner was built

    def on(self, problem: Problem) -> "Newton":
        return Newton(problem, self.settings, self._progress)

    def pause(self) -> None:
        """Between sweeps: a chance to stop, and to show that work goes on."""
        checkpoint()
        self._progress.advance(0)

    def first_guess(self) -> Array:
        """Zeros; or, on a tall table, a rough fit to a few of the rows, which saves the first steps on them all."""
        problem = self.problem
        size, n_coefficients = problem.n_rows // _PILOT_SHARE, problem.layout.size
        if problem.terms.loss.kind == SQUARED or size < _PILOT_ROWS * max(n_coefficients, _PILOT_ROWS):
            return np.zeros(n_coefficients)
        places = np.arange(size) * _PILOT_SHARE + self._random.integers(_PILOT_SHARE, size=size)
        return self.on(problem.part(places)).solve(np.zeros(n_coefficients), _PILOT_TOL).point.coefficients

    def solve(self, start: Array, tol: float | None = None, max_iter: int | None = None) -> Solution:
        """For the squared loss, only the point's coefficients are those of the last step."""
        problem, max_iter = self.problem, max_iter or self.settings.max_iter
        self._tol, self._floor = tol or self.settings.tol, _NEGLIGIBLE * float(problem.costs.sum())
        point, is_settled = problem.evaluate(start), False
        for n_iter in range(1, max_iter + 1):
            small = self._small(point.objective)
            step, is_last = self._step(point, is_settled)
            promise = -float(point.gradient @ step) / 2
            if not np.isfinite(promise + point.objective):
                raise OverflowError
            if is_last or promise <= 1e-15 * max(point.objective, self._floor):  # too little for rounding to show
                return Solution(point._replace(coefficients=point.coefficients + step), n_iter, True)
            curved = problem.curved_rows() if promise <= _NEAR * small else None
            following = self._search(point, step, promise)
            gain = point.objective - following.objective
            point = following if gain > 0 else point
            # While rows cross their margins the Hessian jumps, and a small step says little of what is left to gain.
            is_settled = curved is not None and np.sum(curved != problem.curved_rows()) <= _CROSSING * curved.sum()
            if gain <= 0 or max(promise, gain) <= (small if is_settled else small / _NEAR):
                return Solution(point, n_iter, True)
        return Solution(point, max_iter, False)

    def _small(self, objective: float) -> float:
        return self._tol * max(objective, self._floor)

    def _step(self, point: Point, is_settled: bool) -> tuple[Array, bool]:
        """A step, and whether it is known to end the work. `is_settled` says that the Hessian has changed little."""
        last, residual = self._preconditioner, -point.gradient
        is_quadratic = self.problem.terms.loss.kind == SQUARED
        if last is not None and last.exact and (is_settled or is_quadratic):
            step = last(residual)
            if (is_small := bool(residual @ step <= 2 * self._small(point.objective))) or is_quadratic:
                return step, is_small and is_quadratic
        terms = self.problem.curved_terms()
        if last is None or self._products >= last.cost or last.cost < _CHEAP:
            last = self._preconditioner = Preconditioner(self.problem, terms, self._random)
            self._products = 0
            if last.exact:
                return last(residual), False
        return self._conjugate_gradients(terms, last, residual, point.objective)

    def _conjugate_gradients(
        self, terms: Terms, precondition: Preconditioner, residual: Array, objective: float
    ) -> tuple[Array, bool]:
        step, direction = np.zeros(len(residual)), precondition(residual)
        size = first_size = float(residual @ direction)
        promise, is_quadratic = 0.0, terms.loss.kind == SQUARED
        for count in range(1, _MOST_PRODUCTS + 1):
            self.pause()
            product = self.problem.hessian_times(terms, direction)
            self._products += 1
            if not (curvature := float(direction @ product)) > 0:
                return step if promise else direction, False
            length = size / curvature
            step += length * direction
            promise += (gained := length * size / 2)
            residual -= length * product
            preconditioned = precondition(residual)
            size, last_size = float(residual @ preconditioned), size
            if is_quadratic:  # its promise is kept, and starting again would lose what the earlier directions found
                if max(count * gained, size) <= self._small(objective - promise) or size <= 1e-24 * first_size:
                    return step, True
            elif size <= (_FORCING**2 if count * gained <= promise / 2 else 1e-4) * first_size:
                break
            direction *= size / last_size
            direction += preconditioned
        return step, False

    def _search(self, point: Point, step: Array, promise: float) -> Point:
        """The end of the step if the objective has fallen enough there; else about the lowest point on the way."""
        self.pause()
        problem = self.problem
        end = problem.evaluate(point.coefficients + step)
        low, high, at_low, at_high = 0.0, 1.0, -2 * promise, float(end.gradient @ step)
        if at_high <= 0 or end.objective <= point.objective - _ENOUGH_DECREASE * promise:
            return end
        slope = problem.slope_between(point, end)
        for trial in range(_MOST_TRIALS):
            # The slope can rise very steeply. Then the secant creeps, so every other trial halves the logarithm's span.
            share = low + (high - low) * at_low / (at_low - at_high)
            if trial % 2 or not low < share < high:
                share = np.sqrt(low * high) if low else high / 16
            if (at_share := slope(share)) > 0 or np.isnan(at_share):
                high, at_high = share, at_share
            else:
                low, at_low = share, at_share
            if -at_low <= _FLAT * 2 * promise or high - low <= 0.01 * high:
                break
        return problem.evaluate(point.coefficients + low * step)
