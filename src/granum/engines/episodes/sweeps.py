"""Bellman backups over all states, and their repetition until the values settle."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from granum.engines.episodes.process import Process
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array, kernel, unsigned
from granum.runtime.threads import parallel_map

_BLOCK = 1 << 19  # outcomes for a task. It is fixed, so that the threads do not change the result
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
    backward: bool,
    before: Array,
    values: Array,
) -> float:
    """Back up a block of states in place, each from the block's newest values and the others' values from `before`."""
    change, size = 0.0, unsigned(last - first)
    for count in range(last - first):
        state = last - 1 - count if backward else first + count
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


def _sweeper(process: Process, gamma: float, values: Array) -> Callable[[bool], float]:
    by_state = process.starts[:: process.n_actions]
    edges = np.unique(
        [*np.searchsorted(by_state, np.arange(0, by_state[-1], _BLOCK, dtype=np.int32)), process.n_states]
    )
    blocks, before = list(pairwise(edges.tolist())), values.copy()
    model = (process.starts, process.targets, process.probabilities, process.expected_rewards, process.n_actions, gamma)

    def sweep(backward: bool) -> float:
        if len(blocks) == 1:
            return _sweep(*model, *blocks[0], backward, values, values)
        before[:] = values
        return max(parallel_map(lambda block: _sweep(*model, *block, backward, before, values), blocks))

    return sweep


def settle(
    process: Process, gamma: float, values: Array, tol: float, most_sweeps: int, advance: Callable[[], None]
) -> tuple[int, bool]:
    """Sweep `values` until none changes by more than `tol`. Returns the number of sweeps and whether it got there.

    Sweeps go up and down in turn, so that news travels far in either direction.
    """
    sweep, leaps = _sweeper(process, gamma, values), _Leaps(values)
    for n_sweeps in range(1, most_sweeps + 1):
        change = sweep(n_sweeps % 2 == 0)
        advance()
        if not np.isfinite(change):
            raise GranumError("The values overflow. Scale the rewards down.")
        if change <= tol:
            return n_sweeps, True
        if n_sweeps % 2 == 0:
            if change <= ROUNDING * max(values.max(), -values.min()):
                return n_sweeps, True
            if gamma < 1:  # at 1 there can be many fixed points, and a leap could pass the right one
                leaps.consider()
    return most_sweeps, False


class _Leaps:
    """Once the changes only shrink by a constant ratio, add the rest of that geometric series at once.

    A leap is only a better guess. The sweeps that follow still decide when the values have settled.
    """

    def __init__(self, values: Array) -> None:
        self._values, self._before = values, values.copy()
        self._last: Array | None = None
        self._bar = np.inf  # each leap needs half the change of the one before, so they cannot undo the sweeps for ever

    def consider(self) -> None:
        change, last = self._values - self._before, self._last
        self._last = change
        size = max(change.max(), -change.min())
        if last is not None and size < min(self._bar, 1e150):
            at = int(np.abs(last).argmax())
            ratio = change[at] / last[at]
            if 0.2 < ratio < 1 and np.abs(change - ratio * last).max() < 0.3 * (1 - ratio) * size:
                self._values += change * (ratio / (1 - ratio))
                self._last, self._bar = None, size / 2
        self._before[:] = self._values
