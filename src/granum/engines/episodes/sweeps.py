"""Bellman backups over all states, and their repetition until the values settle."""

from collections import deque
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from granum.engines.episodes.process import Process
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array, kernel, unsigned
from granum.runtime.threads import parallel_map

_BLOCK = 1 << 17  # outcomes for a task. It is fixed, so that the threads do not change the result
_ROUND = 8  # sweeps from one leap to the next
_MIXED_ROUNDS, _PATIENCE = 5, 12
_UP, _DOWN, _AT_ONCE = range(3)
ROUNDING = 16 * float(np.finfo(np.float64).eps)


@kernel
def _sweep(
    starts: Array,
    targets: Array,
    probabilities: Array,
    rewards: Array,
    n_actions: int,
    gamma: float,
    first: int,
    last: int,
    order: int,
    before: Array,
    values: Array,
) -> float:
    """Back up a block of states in place, from its own newest values and the other states' values `before`.

    In the order `_AT_ONCE`, all are from `before`.
    """
    change, size = 0.0, unsigned(0 if order == _AT_ONCE else last - first)
    for count in range(last - first):
        state = last - 1 - count if order == _DOWN else first + count
        best = -np.inf
        for pair in range(unsigned(state * n_actions), unsigned((state + 1) * n_actions)):
            future = 0.0
            for at in range(unsigned(starts[pair]), unsigned(starts[pair + unsigned(1)])):
                target = unsigned(targets[at])
                source = values if target - unsigned(first) < size else before
                future += probabilities[at] * source[target]
            best = max(best, rewards[pair] + gamma * future)
        change = max(change, abs(best - values[state]))
        values[state] = best
    return change


def action_values(process: Process, values: Array, gamma: float) -> Array:
    """(states, actions), from the values of the states and of the end."""
    q_values = process.matrix @ values
    q_values *= gamma
    q_values += process.expected_rewards
    return q_values.reshape(-1, process.n_actions)


class _Sweeper:
    def __init__(self, process: Process, gamma: float, values: Array) -> None:
        by_state = process.starts[:: process.n_actions]
        firsts = np.searchsorted(by_state, np.arange(0, by_state[-1], _BLOCK, dtype=np.int32))
        self._blocks = list(pairwise(np.union1d(firsts, process.n_states).tolist()))
        self._model = (process.starts, process.targets, process.probabilities, process.expected_rewards)
        self._settings, self.values, self.before = (process.n_actions, gamma), values, values.copy()

    def sweep(self, order: int) -> float:
        """Returns the largest change."""

        def sweep_block(block: tuple[int, int]) -> float:
            return _sweep(*self._model, *self._settings, *block, order, self.before, self.values)

        self.before[:] = self.values
        change = max(parallel_map(sweep_block, self._blocks))
        if not np.isfinite(change):
            raise GranumError("The values overflow. Scale the rewards down.")
        return change


class Settler:
    """Sweeps values until none changes by more than `tol`. Leaps and shifts only guess: a sweep decides that."""

    def __init__(self, gamma: float, tol: float, advance: Callable[[], None]) -> None:
        self.gamma, self._tol, self._advance = gamma, tol, advance
        self._may_mix = gamma < 1  # once one process has shown that it does not, its relatives are not tried

    def settle(self, process: Process, values: Array, most_sweeps: int) -> tuple[int, bool]:
        """Returns the number of sweeps and whether it got there. They go up and down, so news travels both ways."""
        sweeper = _Sweeper(process, self.gamma, values)
        self._may_mix = self._may_mix and process.targets.max() < process.n_states
        n_mixing = self._sweep_while_mixing(sweeper, most_sweeps - 1) if self._may_mix else 0
        leaps = _Leaps(values)
        for n_sweeps in range(1, most_sweeps - n_mixing + 1):
            change = sweeper.sweep(_UP if n_sweeps % 2 else _DOWN)
            self._advance()
            is_round_over = n_sweeps % _ROUND == 0
            if change <= self._tol or (is_round_over and change <= ROUNDING * np.abs(values).max()):
                return n_mixing + n_sweeps, True
            # At gamma=1 there can be many fixed points, and a leap could pass the right one.
            if is_round_over and self.gamma < 1 and n_mixing + n_sweeps < most_sweeps:
                leaps.after_round()
        return most_sweeps, False

    def _sweep_while_mixing(self, sweeper: _Sweeper, most_sweeps: int) -> int:
        """Where states soon forget where they were, all come to change alike, by a series that is known (MacQueen)."""
        values, spread, n_sweeps = sweeper.values[:-1], np.inf, 0
        while n_sweeps + 3 <= most_sweeps and self._may_mix and spread > self._tol / 2:
            for _ in range(3):
                sweeper.sweep(_AT_ONCE)
                self._advance()
            changes, n_sweeps = values - sweeper.before[:-1], n_sweeps + 3
            low, high = changes.min(), changes.max()
            self._may_mix, spread = high - low < 0.75 * spread, high - low
        if n_sweeps and spread < abs(low + high):
            values += self.gamma / (1 - self.gamma) * (low + high) / 2
        return n_sweeps


class _Leaps:
    """Anderson's acceleration: go to the mixture of the last few rounds' results that would change least."""

    def __init__(self, values: Array) -> None:
        self._values, self._start = values, values.copy()
        self._rounds: deque[tuple[Array, Array]] = deque(maxlen=_MIXED_ROUNDS)  # each one's result and change
        self._best, self._least, self._n_stalled = self._start, np.inf, 0
        self._n_resting, self._rest = 0, _PATIENCE + 1

    def after_round(self) -> None:
        result, change = self._values.copy(), self._values - self._start
        self._rounds.append((result, change))
        self._n_stalled += 1
        if (size := np.abs(change).max()) < 0.9 * self._least:
            self._best, self._least, self._n_stalled = result, size, 0
        if self._n_resting:
            self._n_resting, self._n_stalled = self._n_resting - 1, 0
        elif self._n_stalled > _PATIENCE:  # only plain sweeps are sure to converge, so they get ever longer turns
            self._values[:], self._n_resting, self._rest = self._best, self._rest, 2 * self._rest
            self._rounds.clear()
        elif len(self._rounds) > 1:
            earlier = list(self._rounds)[:-1]
            moves = np.array([other - change for _, other in earlier])
            # einsum, since the sums of BLAS depend on its threads.
            weights = np.linalg.lstsq(np.einsum("in,jn->ij", moves, moves), np.einsum("in,n->i", moves, change), 1e-12)
            for weight, (other, _) in zip(weights[0], earlier, strict=True):
                self._values -= weight * (other - result)
        self._start = self._values.copy()
