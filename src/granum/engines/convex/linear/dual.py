"""Dual coordinate descent (Hsieh et al., 2008), for an SVM on fewer sparse rows than columns.

There nearly any labels can be fitted, so rows cross their margins at every Newton step and the steps are cut short. In
the dual the same rows are nearly independent, and a few passes settle them. The intercept has no penalty because it
also moves after each pass, as the multiplier of the dual's one equation.
"""

from typing import NamedTuple

import numpy as np

from granum.engines.convex.linear.design import LANES, Design, buffer_row, has_intercept, row_cost, sparse_span
from granum.engines.convex.linear.newton import Newton, Solution
from granum.engines.convex.linear.problem import Point
from granum.engines.convex.linear.single_rows import add_row, prefetch_ahead, row_product, shuffle
from granum.engines.convex.linear.sweeps import outputs_of
from granum.runtime.kernel import Array, inline, kernel, signed, unsigned
from granum.runtime.memory import aligned_zeros
from granum.runtime.seeds import stream
from granum.runtime.vector import fma, load, splat, total

_MOST_ROUNDS = 20
_ROUND_PASSES, _ROUND_CYCLES = 50, 1 << 29  # the work of a round: as much as this many passes over every row, at most
_IMBALANCE = 10  # how much the equation's error counts in the gap


class _Dual(NamedTuple):
    signs: Array
    costs: Array
    penalty: float
    squared: bool  # the loss is half the squared hinge, and not the hinge
    multipliers: Array  # (rows,) the slopes are the rows times these and their signs, over the penalty
    norms: Array  # (rows,) squared; 0 until one is needed
    coefficients: Array
    buffer: Array
    random: Array


def suits_the_dual(design: Design) -> bool:
    return len(design.dense) <= design.n_sparse


class DualDescent:
    """For the solver's problem, whose signs and costs may change between solves."""

    def __init__(self, solver: Newton, squared: bool) -> None:
        self._solver, problem = solver, solver.problem
        self._signed = np.zeros(problem.n_rows)  # the multipliers times the signs that they were found with
        buffer, random = aligned_zeros(problem.layout.padded, np.float64), stream(solver.settings.seed)
        rest = *np.zeros((2, problem.n_rows)), np.zeros(problem.layout.size), buffer, random
        self._dual = _Dual(problem.targets, problem.costs, problem.penalty, squared, *rest)

    def solve(self, tol: float) -> Solution:
        """Until the duality gap is below `tol` of the objective. The point has no gradient."""
        design, dual = self._solver.problem.design, self._dual
        dual.multipliers[:] = self._signed * dual.signs  # that of a row whose sign has changed is set right at once
        pending = dual.costs > 0
        budget = int(min(_ROUND_PASSES * len(pending), _ROUND_CYCLES / row_cost(design)))
        for n_iter in range(1, _MOST_ROUNDS + 1):
            self._solver.pause()
            _descend(design, dual, np.flatnonzero(pending).astype(np.uint32), tol / 2, budget)
            outputs = outputs_of(design, dual.coefficients, 1)
            shortfalls = 1 - dual.signs * outputs[0]
            objective, gap = self._objective_and_gap(shortfalls)
            if not np.isfinite(gap):
                raise OverflowError
            if (converged := gap <= tol * objective) or n_iter == self._solver.settings.max_iter:
                break
            pending = ((dual.multipliers != 0) | (shortfalls > 0)) & (dual.costs > 0)
        self._signed = dual.multipliers * dual.signs
        return Solution(Point(dual.coefficients.copy(), objective, np.empty(0), outputs), n_iter, converged)

    def _objective_and_gap(self, shortfalls: Array) -> tuple[float, float]:
        design, dual = self._solver.problem.design, self._dual
        multipliers, held, intercept = dual.multipliers, np.maximum(shortfalls, 0), design.dense.shape[1]
        loss = dual.costs @ (held * held / 2 if dual.squared else held)
        gap = loss - multipliers @ shortfalls
        if dual.squared:
            gap += multipliers @ (multipliers / np.maximum(dual.costs, 1e-300)) / 2
        gap += has_intercept(design) * _IMBALANCE * (multipliers @ dual.signs) ** 2 / dual.penalty
        squares = dual.coefficients @ dual.coefficients - dual.coefficients[intercept] ** 2
        return float(loss + dual.penalty * squares / 2), float(gap)


@kernel
def _descend(design: Design, dual: _Dual, order: Array, tol: float, budget: int) -> None:
    """Passes over the rows in `order`, without those that lie well clear of their margin, until their gap is small."""
    multipliers, intercept = dual.multipliers, design.dense.shape[1]
    n_active, clearance, balance, weight = len(order), np.inf, 0.0, 0.0
    for row in range(len(multipliers)):
        balance, weight = balance + multipliers[row] * dual.signs[row], weight + multipliers[row]
    while budget > 0:
        shuffle(order[:n_active], dual.random)
        gap, worst, n_kept, budget = 0.0, 0.0, 0, budget - n_active - 1
        for place in range(n_active):
            prefetch_ahead(design, order, place)
            row = unsigned(order[unsigned(place)])
            sign, cost, before = dual.signs[row], dual.costs[row], multipliers[row]
            buffer_row(design, signed(row), dual.buffer, 0)
            shortfall = 1 - sign * row_product(design, signed(row), dual.buffer, dual.coefficients)
            if before == 0 and shortfall < -clearance:
                continue
            order[unsigned(n_kept)], order[unsigned(place)] = row, order[unsigned(n_kept)]
            n_kept += 1
            if before == 0 and shortfall <= 0:
                continue
            give, held = 1 / cost if dual.squared else 0.0, max(shortfall, 0.0)
            gap += cost * (held * held / 2 if dual.squared else held) + before * (before * give / 2 - shortfall)
            if dual.norms[row] == 0:
                dual.norms[row] = _squared_norm(design, signed(row), dual.buffer)
            slope = shortfall - before * give
            after = max(before + slope / (dual.norms[row] / dual.penalty + give), 0.0)
            after = after if dual.squared else min(after, cost)
            if after != before:
                add_row(design, signed(row), dual.buffer, sign * (after - before) / dual.penalty, dual.coefficients)
                multipliers[row], worst = after, max(worst, abs(slope))
                balance, weight = balance + sign * (after - before), weight + (after - before)
        n_active, clearance = n_kept, worst
        imbalance = -design.offsets[intercept] * balance / dual.penalty
        # At the optimum the objective is at least half the multipliers' sum.
        if not gap + _IMBALANCE * imbalance * balance > tol * weight / 2:
            break
        dual.coefficients[intercept] += imbalance


@inline
def _squared_norm(design: Design, row: int, buffer: Array) -> float:
    squares = splat(0.0, LANES)
    for j in range(0, len(buffer), LANES):
        squares = fma(load(buffer, j, LANES), load(buffer, j, LANES), squares)
    norm = total(squares)
    for at in range(*sparse_span(design, row)):
        norm += np.float64(design.values[unsigned(at)]) ** 2
    return norm
