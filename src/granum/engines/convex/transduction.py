"""The search for the labels of unlabelled rows that leave the widest margin.

A fixed share of them is positive. Their cost starts near nothing and doubles, and at each level rows swap labels for as
long as that lowers the objective (Joachims, 1999). Every pair that gains swaps at once (Sindhwani & Keerthi, 2006).
"""

from typing import NamedTuple, Protocol

import numpy as np

from granum.engines.convex import smo
from granum.engines.convex.gram import Gram
from granum.engines.convex.linear.dual import DualDescent, suits_the_dual
from granum.engines.convex.linear.losses import MARGIN, Loss
from granum.engines.convex.linear.newton import Newton, Solution
from granum.engines.convex.linear.problem import Problem
from granum.runtime.kernel import Array
from granum.runtime.progress import Progress

LEVELS = 2.0 ** np.arange(-8, 1)  # of the unlabelled rows' full cost
_ROUNDS_AT_A_LEVEL, _MOST_ROUNDS = 20, 200
_SETTLED = 0.002  # the share of labels that may still be changing when the level rises
_ROUGH_GAP = 0.01
_LEAST_GAIN = 1e-6  # of the unlabelled rows' total cost


class Refits(Protocol):
    """A two-class SVM that is fitted again and again, each time from where it was."""

    power: int  # of the hinge

    def refit(self, signs: Array, costs: Array, exactly: bool) -> Array:
        """Every row's output. A row of cost 0 takes no part."""


class Transduction(NamedTuple):
    signs: Array  # ±1 for every row
    leads: Array  # how far each row's output is above the cut between the guesses
    settled: bool  # no swap is left


def transduce(machine: Refits, signs: Array, costs: Array, share: float) -> Transduction:
    """`signs` is 0 for an unlabelled row, and `share` of those rows' cost goes to the positive class."""
    unknown, signs = np.flatnonzero(signs == 0), signs.astype(np.float64)
    weights, now = costs[unknown], costs.copy()
    quota = share * weights.sum()
    signs[unknown], now[unknown] = 1, 0
    outputs = machine.refit(signs, now, exactly=True)
    if not len(unknown):
        return Transduction(signs, outputs, True)
    guesses = _highest(outputs[unknown], weights, quota)

    def refit_and_swap(exactly: bool) -> int:
        nonlocal outputs
        signs[unknown] = guesses
        outputs = machine.refit(signs, now, exactly)
        return _swap(guesses, outputs[unknown], weights, quota, machine.power)

    for level in LEVELS:
        now[unknown] = level * weights
        for _ in range(_ROUNDS_AT_A_LEVEL):
            if refit_and_swap(exactly=False) <= _SETTLED * len(unknown):
                break
    settled = any(not (refit_and_swap(exactly=False) or refit_and_swap(exactly=True)) for _ in range(_MOST_ROUNDS))
    cut = outputs[unknown][guesses < 0].max(initial=outputs[unknown].min())
    return Transduction(signs, outputs - cut, settled)


def _highest(outputs: Array, weights: Array, quota: float) -> Array:
    """+1 for the rows with the highest outputs, up to about the quota of weight. Ties go by position."""
    order, signs = np.argsort(-outputs, kind="stable"), np.empty(len(outputs))
    signs[order] = np.where(np.cumsum(weights[order]) - weights[order] / 2 < quota * (1 - 1e-9), 1, -1)
    return signs


def _swap(signs: Array, outputs: Array, weights: Array, quota: float, power: int) -> int:
    """Put the labels in the order of the outputs, if that lowers the loss. Returns how many changed."""
    is_positive = signs > 0
    lowest, highest = np.where(is_positive, outputs, np.inf).min(), np.where(is_positive, -np.inf, outputs).max()
    contested = np.flatnonzero((outputs >= lowest) & (outputs <= highest))
    values, costs, before = outputs[contested], weights[contested], signs[contested]
    after = _highest(values, costs, quota - np.sum(weights * (outputs > highest)))
    gain = np.sum(costs * (np.maximum(1 - before * values, 0) ** power - np.maximum(1 - after * values, 0) ** power))
    if gain <= _LEAST_GAIN * weights.sum():
        return 0
    signs[contested] = after
    return int(np.count_nonzero(after != before))


class LinearRefits:
    """With the squared hinge. Until the labels settle, one Newton step or a rough dual is all that a refit is worth."""

    power = 2
    solution: Solution

    def __init__(self, solver: Newton) -> None:
        self._solver, self._coefficients, self._n_steps = solver, np.zeros(solver.problem.layout.size), 0
        self._dual = DualDescent(solver, squared=True) if suits_the_dual(solver.problem.design) else None

    def refit(self, signs: Array, costs: Array, exactly: bool) -> Array:
        solver, problem = self._solver, self._solver.problem
        problem.targets[:], problem.costs[:] = signs, costs
        if self._dual is not None:
            solution = self._dual.solve(solver.settings.tol if exactly else _ROUGH_GAP)
            solution = solution if solution.converged else solver.solve(solution.point.coefficients)
        elif len(rows := np.flatnonzero(costs)) < len(costs):
            few = Problem(problem.design, Loss(MARGIN), signs[rows], costs[rows], problem.penalty, rows=rows)
            solution = solver.on(few).solve(self._coefficients)
            solution = solution._replace(point=problem.evaluate(solution.point.coefficients))
        else:
            solution = solver.solve(self._coefficients, max_iter=None if exactly else 1)
        self._coefficients, self._n_steps = solution.point.coefficients, self._n_steps + solution.n_iter
        self.solution = solution._replace(n_iter=self._n_steps)
        return solution.point.outputs[0, : len(signs)]


class KernelRefits:
    """With the hinge. SMO solves for the change in the coefficients, which is a problem of the same form."""

    power = 1

    def __init__(self, gram: Gram, n_rows: int, settings: smo.Settings, progress: Progress) -> None:
        self._gram, self._settings, self._progress = gram, settings, progress
        self._rough = smo.Settings(max(settings.tol, 0.03), settings.max_iter, settings.shrinking)
        self._coefficients, self._sums = np.zeros((2, n_rows))

    def refit(self, signs: Array, costs: Array, exactly: bool) -> Array:
        lower, upper = np.minimum(signs * costs, 0), np.maximum(signs * costs, 0)
        start = np.clip(self._coefficients, lower, upper)  # a row that swapped starts again from zero
        if excess := start.sum():
            heavier = start * excess > 0
            start[heavier] *= 1 - excess / start[heavier].sum()
        self._move_to(start)
        settings = self._settings if exactly else self._rough
        change = smo.solve(self._gram, signs - self._sums, lower - start, upper - start, settings, self._progress)
        self._move_to(start + change.coefficients)
        return self._sums + change.intercept

    def _move_to(self, coefficients: Array) -> None:
        changes = coefficients - self._coefficients
        if len(moved := np.flatnonzero(changes)):
            self._sums += self._gram.sums(moved, changes[moved], np.arange(len(changes)))
        self._coefficients = coefficients
