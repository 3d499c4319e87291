"""Checks of the numbers that users and environments hand over."""

import math
import operator
from typing import Any

import numpy as np

from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array

LARGEST_REWARD = 1e100  # sums and squares of rewards stay finite
SUM_TOLERANCE = 1e-5  # of probabilities, which may have been rounded to float32


def as_numbers(name: str, value: Any) -> Array:
    try:
        array = np.asarray(value)
        if array.dtype.kind in "biufO":
            return np.asarray(array, np.float64)
    except (TypeError, ValueError):
        pass
    raise GranumError(f"{name} must be an array of numbers; got {value!r:.80}.")


def as_position(name: str, value: Any, first: int, count: int) -> int:
    """The place of `value` among the `count` whole numbers from `first` on."""
    try:
        position = operator.index(value) - first
    except TypeError:
        position = int(value) - first if isinstance(value, float | np.floating) and value.is_integer() else -1
    if 0 <= position < count:
        return position
    raise GranumError(f"{name} must be an integer from {first} to {first + count - 1}; got {value!r:.80}.")


def as_reward(value: Any, low: float = -LARGEST_REWARD, high: float = LARGEST_REWARD, advice: str = "") -> float:
    try:
        reward = float(value.item() if type(value) is np.ndarray else value)
    except (TypeError, ValueError, OverflowError):
        reward = math.nan
    if low <= reward <= high:
        return reward
    raise GranumError(f"A reward must be a number from {low:g} to {high:g}; got {value!r:.80}.{advice}")


def as_policy(value: Any, n_states: int, n_actions: int, first_action: int = 0) -> Array:
    """Integers from 0 (states,), or probabilities (states, actions)."""
    policy = as_numbers("policy", value)
    if policy.shape == (n_states,):
        if not (valid := np.isin(policy - first_action, np.arange(n_actions))).all():
            state, last = valid.argmin(), first_action + n_actions - 1
            raise GranumError(f"policy[{state}] is {policy[state]:g}, but the actions are {first_action} to {last}.")
        return policy.astype(np.int64) - first_action
    if policy.shape != (n_states, n_actions):
        raise GranumError(
            f"policy must be an action for each state, shape ({n_states},), or each action's probability, "
            f"shape ({n_states}, {n_actions}); got shape {policy.shape}."
        )
    totals = policy.sum(axis=1)
    if not (valid := (policy >= 0).all(axis=1) & (np.abs(totals - 1) <= SUM_TOLERANCE)).all():
        raise GranumError(
            f"policy[{valid.argmin()}] must be probabilities that sum to 1; got {policy[valid.argmin()]}."
        )
    return np.ascontiguousarray(policy / totals[:, None])
