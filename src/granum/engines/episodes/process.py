"""A Markov decision process as arrays, and the world that samples it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from granum.runtime.kernel import Array, inline, kernel, signed
from granum.runtime.seeds import random_fraction


@dataclass(frozen=True, eq=False)
class Process:
    """Row `state * n_actions + action` lists that pair's outcomes, of which there is at least one.

    An outcome that ends the episode has the target `n_states`: one more state, whose value is always zero.
    """

    n_actions: int
    starts: Array  # (pairs + 1,) int32
    targets: Array  # (outcomes,) int32
    probabilities: Array  # (outcomes,)
    expected_rewards: Array  # (pairs,)

    @property
    def n_states(self) -> int:
        return len(self.expected_rewards) // self.n_actions

    @cached_property
    def matrix(self) -> Any:
        """(pairs, states + 1), on the same memory. A row may name a target twice, so it must never be sorted."""
        shape = (len(self.expected_rewards), self.n_states + 1)
        return sparse.csr_array((self.probabilities, self.targets, self.starts), shape=shape)

    def under(self, policy: Array) -> "Process":
        """The process with one action that `policy` leaves: an action for each state, or each one's probability."""
        if policy.ndim == 1:
            pairs = np.arange(self.n_states) * self.n_actions + policy
            rows, rewards = self.matrix[pairs], self.expected_rewards[pairs]
        else:
            pairs = np.flatnonzero(policy)
            shape = (self.n_states, policy.size)
            mixing = sparse.csr_array((policy.ravel()[pairs], (pairs // self.n_actions, pairs)), shape=shape)
            rows, rewards = mixing @ self.matrix, mixing @ self.expected_rewards
        return Process(1, np.asarray(rows.indptr, np.int32), np.asarray(rows.indices, np.int32), rows.data, rewards)

    @cached_property
    def running_totals(self) -> Array:
        totals = np.empty_like(self.probabilities)
        _add_along_rows(self.starts, self.probabilities, totals)
        return totals


@kernel
def _add_along_rows(starts: Array, values: Array, totals: Array) -> None:
    for row in range(len(starts) - 1):
        total = 0.0
        for at in range(starts[row], starts[row + 1]):
            total += values[at]
            totals[at] = total


def row_sums(starts: Array, values: Array) -> Array:
    """Several times as fast as `np.add.reduceat` on short rows."""
    rows = sparse.csr_array((values, np.zeros(len(values), np.int32), starts), shape=(len(starts) - 1, 1))
    return rows @ np.ones(1)


@inline
def _draw(totals: Array, first: int, count: int, stream: Array) -> int:
    """One of `count` places from `first` on, by their running totals of probability."""
    if count > 1:
        fraction = random_fraction(stream)
        while count > 1:
            half = count >> 1
            first += half * (totals[first + half - 1] <= fraction)
            count -= half
    return first


@kernel
def draw(totals: Array, first: int, count: int, stream: Array) -> int:
    return _draw(totals, first, count, stream)


class Simulator(NamedTuple):
    stream: Array
    n_states: int
    n_actions: int
    starts: Array
    targets: Array
    totals: Array
    rewards: Array  # (outcomes,)
    first_states: Array
    first_totals: Array

    def restart(self) -> int:
        return self.first_states[_draw(self.first_totals, 0, len(self.first_states), self.stream)]

    def step(self, state: int, action: int) -> tuple[int, float, bool, bool]:
        pair = state * self.n_actions + action
        first = signed(self.starts[pair])
        outcome = _draw(self.totals, first, self.starts[pair + 1] - first, self.stream)
        following = signed(self.targets[outcome])
        return following, self.rewards[outcome], following == self.n_states, False
