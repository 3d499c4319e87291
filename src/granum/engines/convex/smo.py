"""Sequential minimal optimisation, a working set at a time.

It minimises b'Kb / 2 - targets'b + epsilon * sum |b|, with lower <= b <= upper and sum b = 0. For classes, the targets
are ±1, epsilon is 0 and b is y times alpha; for numbers, b is alpha less alpha*. Pairs are chosen as in libsvm (Fan,
Chen & Lin, 2005), but within a working set of a few hundred rows. The other rows then catch up on all of its steps at
once, which is a matrix product that every core can share.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from granum.engines.convex import steps
from granum.engines.convex.gram import Gram
from granum.engines.convex.steps import COEFFICIENT, DOWN, LOWER, RESIDUAL, UP, UPPER
from granum.runtime.kernel import Array
from granum.runtime.memory import aligned_zeros, round_up
from granum.runtime.progress import Progress
from granum.runtime.threads import checkpoint

_WHOLE = 512  # a problem of up to this many rows is one working set
_STEPS_IN_A_CALL = 200_000
_ROUND_SHARE = 0.1  # of its violation, to which a working set is optimised: more would be undone by the next one
_ROUND_STEPS = 20  # for each of its rows, at most
_SHRINK_EVERY, _SHRINK_TO = 4, 0.6  # rounds, and the share of rows that may be left
_SHRUNK_SHARE = 0.03  # of the violation, at which the rows set aside are looked at again
_POLISH, _POLISH_STEPS = 1e-7, 50  # of tol; and for each row, at most


@dataclass(frozen=True)
class Settings:
    tol: float
    max_iter: int | None
    shrinking: bool
    epsilon: float = 0.0


class Solution(NamedTuple):
    coefficients: Array
    intercept: float
    n_iter: int
    converged: bool


def solve(gram: Gram, targets: Array, lower: Array, upper: Array, settings: Settings, progress: Progress) -> Solution:
    state = np.zeros((steps.N_FIELDS, len(targets)))
    state[RESIDUAL], state[LOWER], state[UPPER] = targets, lower, upper
    steps.start(state, settings.epsilon)
    solver = _Solver(settings, settings.max_iter or max(10_000_000, 100 * len(targets)), progress)
    solver.descend(gram, state, settings.tol, polish=gram.dtype == np.float64)
    converged = steps.violation(state) < settings.tol and np.isfinite(state[RESIDUAL]).all()
    return Solution(state[COEFFICIENT], _intercept(state), solver.n_steps, bool(converged))


def _intercept(state: Array) -> float:
    """The mean rate of the free rows; if there are none, the middle of what the others allow."""
    gains, losses = state[RESIDUAL] + state[UP], state[RESIDUAL] + state[DOWN]
    free = state[UP] == state[DOWN]
    return float(gains[free].mean() if free.any() else (gains.max() + losses.min()) / 2)


class _Solver:
    def __init__(self, settings: Settings, most_steps: int, progress: Progress) -> None:
        self._settings, self._most_steps, self._progress = settings, most_steps, progress
        self.n_steps = 0

    def _optimize(self, block: Array, local: Array, tol: float, share: float, most: int) -> int:
        checkpoint()
        most = min(most, self._most_steps - self.n_steps)
        taken = steps.optimize(block, local, self._settings.epsilon, tol, share, most)
        self.n_steps += taken
        self._progress.advance(0)
        return taken

    def descend(self, gram: Gram, state: Array, tol: float, polish: bool = False) -> None:
        """Bring the violation below `tol`, unless the steps run out."""
        n_rows = state.shape[1]
        if n_rows <= _WHOLE:
            return self._descend_whole(gram, state, tol, polish)
        width = gram.working_size
        chosen, moved, changes, size = np.empty(width, np.int64), np.empty(width, np.int64), np.empty(width), 0
        taken, keys, local = np.zeros(n_rows, np.bool_), np.empty(width + 1), _working_state(width)
        n_rounds, shrinks = 0, self._settings.shrinking and gram.gains_by_shrinking
        while (violation := steps.violation(state)) >= tol and self.n_steps < self._most_steps:
            n_rounds += 1
            if shrinks and n_rounds % _SHRINK_EVERY == 0:
                self._descend_shrunk(gram, state, max(tol, _SHRUNK_SHARE * violation))
                if steps.violation(state) < tol:
                    break
            size = steps.choose(state, chosen, size, taken, keys)
            block = gram.block(chosen[:size])
            steps.gather_state(state, chosen[:size], block, local)
            self._optimize(block, local, tol / 2, _ROUND_SHARE, _ROUND_STEPS * size)
            if not (count := steps.scatter_state(local, chosen[:size], state, moved, changes)):
                break  # the steps are lost in rounding
            state[RESIDUAL] -= gram.sums(moved[:count], changes[:count])
        return None

    def _descend_whole(self, gram: Gram, state: Array, tol: float, polish: bool) -> None:
        rows = np.arange(state.shape[1])
        block, local = gram.block(rows), _working_state(len(rows))
        steps.gather_state(state, rows, block, local)
        while self._optimize(block, local, tol * (1 - 1e-6), 0.0, _STEPS_IN_A_CALL) == _STEPS_IN_A_CALL:
            pass
        if polish:  # here it costs next to nothing, and the result no longer depends on the order of the rows
            met = local.copy()
            self._optimize(block, local, tol * _POLISH, 0.0, _POLISH_STEPS * len(rows))
            local = local if steps.violation(local) <= steps.violation(met) else met
        state[:] = local[: steps.N_FIELDS, : len(rows)]

    def _descend_shrunk(self, gram: Gram, state: Array, tol: float) -> None:
        """If most rows are in no violating pair, go on without them for a while, and then bring them up to date."""
        gains, losses = state[RESIDUAL] + state[UP], state[RESIDUAL] + state[DOWN]
        active = (gains >= losses.min()) | (losses <= gains.max())
        if not 0 < np.count_nonzero(active) <= _SHRINK_TO * len(active):
            return
        rows, others = np.flatnonzero(active), np.flatnonzero(~active)
        part = state.take(rows, axis=1)
        self.descend(gram.take(rows), part, tol)
        changes = part[COEFFICIENT] - state[COEFFICIENT, rows]
        state[:, rows] = part
        if len(moved := np.flatnonzero(changes)):
            state[RESIDUAL, others] -= gram.sums(rows[moved], changes[moved], others)


def _working_state(size: int) -> Array:
    return aligned_zeros((steps.N_FIELDS + 1, round_up(size, steps.LANES)), np.float64)
