"""The learning curve, in bounded memory."""

from dataclasses import dataclass, field

import numpy as np

from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array

MOST_ENTRIES = 1 << 18


@dataclass(eq=False)
class History:
    """An entry sums `group` episodes in a row. That is 1 until there are too many, and then doubles as needed."""

    sums: Array = field(default_factory=lambda: np.zeros((2, 16)))  # of the returns and of the lengths; with room left
    group: int = 1
    n_episodes: int = 0
    n_steps: int = 0
    open_return: float = 0.0  # of the episode that the user's own loop is in
    open_length: int = 0

    def _make_room(self, n_episodes: int) -> None:
        while n_episodes > self.sums.shape[1] * self.group:
            kept, group = self.sums, self.group
            if kept.shape[1] >= MOST_ENTRIES:
                kept, group = kept[:, ::2] + kept[:, 1::2], 2 * group
            self.sums, self.group = np.hstack([kept, np.zeros_like(kept)]), group

    def add_episodes(self, returns: Array, lengths: Array, n_steps: int) -> None:
        self.n_steps += n_steps
        if not len(returns):
            return
        self._make_room(self.n_episodes + len(returns))
        first, filled = divmod(self.n_episodes, self.group)
        edges = np.maximum(np.arange(-filled, len(returns), self.group), 0)
        for sums, values in zip(self.sums, (returns, lengths), strict=True):
            sums[first : first + len(edges)] += values if self.group == 1 else np.add.reduceat(values, edges)
        self.n_episodes += len(returns)

    def add_step(self, reward: float, is_last: bool) -> None:
        self.n_steps += 1
        self.open_return += reward
        self.open_length += 1
        if is_last:
            self._make_room(self.n_episodes + 1)
            self.sums[0, self.n_episodes // self.group] += self.open_return
            self.sums[1, self.n_episodes // self.group] += self.open_length
            self.n_episodes += 1
            self.forget_episode()

    def forget_episode(self) -> None:
        self.open_return, self.open_length = 0.0, 0

    def sizes(self) -> Array:
        """How many episodes each entry holds."""
        return np.minimum(self.n_episodes - np.arange(0, self.n_episodes, self.group), self.group)

    def means(self) -> Array:
        """(2, entries)."""
        sizes = self.sizes()
        return self.sums[:, : len(sizes)] / sizes

    def check(self) -> None:
        if not (
            self.sums.dtype == np.float64
            and self.sums.shape[:-1] == (2,)
            and self.sums.shape[1] > 1
            and self.sums.shape[1].bit_count() == 1
            and 0 < self.group < 2**62
            and 0 <= self.n_episodes <= self.sums.shape[1] * self.group
            and min(self.n_steps, self.open_length) >= 0
        ):
            raise GranumError("The record of the agent's episodes is inconsistent.")
