"""What an agent can see and do, as plain numbers that need no Gymnasium."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array

CATEGORY, WHOLE, REAL = range(3)  # the kinds of an observation's components
MOST_ACTIONS = 1 << 24


@dataclass(frozen=True, eq=False)
class Spaces:
    """An observation is a flat list of components. There are none if the states' form was never declared."""

    low: Array
    high: Array
    kinds: Array
    n_actions: int
    first_action: int = 0
    layout: tuple[int, ...] = ()  # how numbered states lie on a map, for pictures
    action_names: tuple[str, ...] = ()
    component_names: tuple[str, ...] = ()

    @classmethod
    def numbered(cls, n_states: int, n_actions: int) -> Self:
        return cls(np.zeros(1), np.array([n_states - 1.0]), np.array([CATEGORY]), int(n_actions))

    @classmethod
    def continuous(cls, n_components: int, n_actions: int) -> Self:
        far = np.full(n_components, np.inf)
        return cls(-far, far, np.full(n_components, REAL), int(n_actions))

    @property
    def is_numbered(self) -> bool:
        return len(self.kinds) == 1 and self.kinds[0] == CATEGORY

    def sees_as(self, other: "Spaces") -> bool:
        """Whether the observations are of one form. The bounds of continuous ones may differ."""
        if not np.array_equal(self.kinds == CATEGORY, discrete := other.kinds == CATEGORY):
            return False
        return bool(((self.low == other.low) & (self.high == other.high))[discrete].all())

    def describe_states(self) -> str:
        if self.is_numbered:
            return f"states from {self.low[0]:.0f} to {self.high[0]:.0f}"
        if not len(self.kinds):
            return "states known by their labels"
        sizes = (self.high - self.low + 1)[self.kinds == CATEGORY]
        discrete = f" (discrete ones of {', '.join(f'{size:.0f}' for size in sizes[:8])} values)" if len(sizes) else ""
        return f"observations of {len(self.kinds)} numbers{discrete}"

    def describe_actions(self) -> str:
        return f"actions from {self.first_action} to {self.first_action + self.n_actions - 1}"

    def components(self, observation: Any) -> Array:
        """An observation as finite numbers."""
        numbers = flatten(observation)
        if len(numbers) != len(self.kinds) or not np.abs(numbers).max(initial=0) < 1e30:
            raise GranumError(
                f"A state must be {len(self.kinds)} numbers, each below 1e30 in size; got {observation!r:.80}."
            )
        return numbers

    def check(self) -> None:
        discrete = self.kinds != REAL
        if not (
            self.low.dtype == self.high.dtype == np.float64
            and (self.kinds.dtype.kind, self.kinds.ndim) == ("i", 1)
            and self.low.shape == self.high.shape == self.kinds.shape
            and (self.low <= self.high).all()
            and np.isin(self.kinds, (CATEGORY, WHOLE, REAL)).all()
            and np.isfinite([self.low[discrete], self.high[discrete]]).all()
            and 0 < self.n_actions <= MOST_ACTIONS
            and len(self.action_names) in (0, self.n_actions)
            and len(self.component_names) in (0, len(self.layout or self.kinds))
            and (not self.layout or (self.is_numbered and math.prod(self.layout) == self.high[0] - self.low[0] + 1))
        ):
            raise GranumError("The record of the agent's states and actions is inconsistent.")


def flatten(observation: Any) -> Array:
    """The numbers in nested tuples and dicts, the latter in the order of their sorted keys."""
    try:
        if type(observation) is not np.ndarray:
            if isinstance(observation, Mapping):
                observation = [observation[key] for key in sorted(observation)]
            if isinstance(observation, tuple | list) and not all(type(part) in (int, float) for part in observation):
                return np.concatenate([flatten(part) for part in observation])
        return np.array(observation, np.float64).ravel()
    except (TypeError, ValueError, OverflowError):
        raise GranumError(f"A state must be made of numbers; got {observation!r:.80}.") from None
