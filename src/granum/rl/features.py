"""From observations to a network's inputs."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from granum.rl.spaces import CATEGORY, Spaces
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array

MOST_INPUTS = 1 << 14
_FURTHEST = 10.0  # standard deviations: early on, a new value can be any number of them away


@dataclass(frozen=True, eq=False)
class Scale:
    """The mean and spread of each column so far."""

    count: int
    mean: Array
    squares: Array

    @classmethod
    def empty(cls, width: int) -> Self:
        return cls(0, np.zeros(width), np.zeros(width))

    def including(self, rows: Array) -> Self:
        count = self.count + len(rows)
        # From one of the rows, so that a constant column has no spread at all, and not a rounding error's worth.
        old = self.mean if self.count else rows[0]
        deviations = rows - old
        mean = old + deviations.sum(axis=0) / count
        return type(self)(count, mean, self.squares + (deviations * (rows - mean)).sum(axis=0))

    @cached_property
    def spread(self) -> Array:
        return np.where(self.squares > 0, np.sqrt(np.abs(self.squares) / max(self.count, 1)), 1.0)

    def check(self) -> None:
        if not (
            self.mean.dtype == self.squares.dtype == np.float64
            and self.mean.shape == self.squares.shape == (self.mean.size,)
            and np.isfinite([self.mean, self.squares]).all()
            and self.count >= 0
        ):
            raise GranumError("The record of the observations' scale is inconsistent.")


class Features:
    """The components that are numbers, and then an indicator for each value of those that are categories."""

    def __init__(self, spaces: Spaces) -> None:
        is_category = spaces.kinds == CATEGORY
        self._numbers, self._categories = np.flatnonzero(~is_category), np.flatnonzero(is_category)
        sizes = (spaces.high - spaces.low + 1)[is_category]
        if not 0 < (width := len(self._numbers) + sizes.sum()) <= MOST_INPUTS:
            raise GranumError(
                f"A state would be {width:,.0f} inputs, and the network takes 1 to {MOST_INPUTS:,}. "
                "Describe it by fewer numbers, or use a tabular agent."
            )
        self.width = int(width)
        self._offsets = len(self._numbers) + np.cumsum(sizes) - sizes - spaces.low[is_category]
        self._low, self._high = spaces.low[is_category], spaces.high[is_category]

    def check(self, components: Array) -> None:
        if len(self._categories):
            values = components[self._categories]
            if not (valid := (self._low <= values) & (values <= self._high) & (values % 1 == 0)).all():
                low, high, value = (array[valid.argmin()] for array in (self._low, self._high, values))
                raise GranumError(f"A state must have an integer from {low:.0f} to {high:.0f} where it has {value:g}.")

    def of(self, rows: Array, scale: Scale | None) -> Array:
        numbers = rows
        if scale is not None:
            numbers = np.minimum(np.maximum((rows - scale.mean) / scale.spread, -_FURTHEST), _FURTHEST)
        if not len(self._categories):
            return numbers.astype(np.float32)
        inputs = np.zeros((len(rows), self.width), np.float32)
        inputs[:, : len(self._numbers)] = numbers[:, self._numbers]
        np.put_along_axis(inputs, (rows[:, self._categories] + self._offsets).astype(np.intp), 1, axis=1)
        return inputs
