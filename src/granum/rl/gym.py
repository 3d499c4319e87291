"""Everything that touches Gymnasium, which is imported only when one of its environments is used."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from types import ModuleType
from typing import Any

import numpy as np

from granum.rl.spaces import CATEGORY, MOST_ACTIONS, REAL, WHOLE, Spaces
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array

_UNBOUNDED = 1e18  # environments write the largest float32 or int64 for "no bound"
_NEUTRAL_WRAPPERS = {"OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics", "TimeLimit"}

# What Gymnasium's own environments call their actions and their states' components, for pictures.
_NAMES = {
    "BlackjackEnv": (("stick", "hit"), ("player's sum", "dealer's card", "usable ace")),
    "CartPoleEnv": (("push left", "push right"), ("position", "velocity", "angle", "angular velocity")),
    "CliffWalkingEnv": (("up", "right", "down", "left"), ("row", "column")),
    "FrozenLakeEnv": (("left", "down", "right", "up"), ("row", "column")),
    "MountainCarEnv": (("push left", "coast", "push right"), ("position", "velocity")),
    "TaxiEnv": (("down", "up", "right", "left", "pick up", "drop off"), ("row", "column", "passenger", "destination")),
}


def _gymnasium() -> ModuleType:
    try:
        import gymnasium
    except ImportError:
        raise GranumError("This needs Gymnasium. Install it with: pip install 'granum[rl]'") from None
    return gymnasium


def make(name: str, **options: Any) -> Any:
    gymnasium = _gymnasium()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # the error for a version that is gone says the same
            warnings.filterwarnings("ignore", ".*Using the latest versioned")  # which is what a bare name asks for
            return gymnasium.make(name, **options)
    except (gymnasium.error.Error, ImportError, TypeError, ValueError, KeyError) as error:
        raise GranumError(f"Gymnasium cannot make {name!r}: {error}") from None


@contextmanager
def opened(env: Any) -> Iterator[Any]:
    """The environment itself, or for a name a new one, which is closed afterwards."""
    if not isinstance(env, str):
        yield env
        return
    with make(env) as made:
        yield made


@contextmanager
def reporting_errors(name: str) -> Iterator[None]:
    """Gymnasium finds some faults, such as a missing package, only once the environment runs."""
    try:
        yield
    except _gymnasium().error.Error as error:
        raise GranumError(f"Gymnasium cannot run {name!r}: {error}") from None


def time_limit(env: Any) -> int | None:
    """The lowest of its limits. An environment that was wrapped by hand has no `spec` to tell of them."""
    limits = [getattr(getattr(env, "spec", None), "max_episode_steps", None)]
    while isinstance(env, _gymnasium().Wrapper):
        if isinstance(env, _gymnasium().wrappers.TimeLimit):
            limits.append(env._max_episode_steps)
        env = env.env
    return min((limit for limit in limits if limit is not None), default=None)


def spaces_of(env: Any, *, observed: bool = True) -> Spaces:
    if not all(hasattr(env, name) for name in ("reset", "step", "action_space", "observation_space")):
        raise GranumError(f"env must be an MDP, a Gymnasium environment or the name of one; got {env!r:.80}.")
    actions = env.action_space
    if not isinstance(actions, _gymnasium().spaces.Discrete) or actions.n > MOST_ACTIONS:
        raise GranumError(
            f"The environment's actions are {actions}, but an agent needs one Discrete choice. Pass a single "
            "environment, and wrap continuous actions in gymnasium.wrappers.DiscretizeAction."
        )
    low, high, kinds = _components(env.observation_space) if observed else np.zeros((3, 0))
    spaces = Spaces(low.copy(), high.copy(), kinds.astype(np.int64), int(actions.n), int(actions.start))
    return _with_names(spaces, env)


def _components(space: Any) -> Array:
    """(3, components): the low bounds, high bounds and kinds."""
    kinds = _gymnasium().spaces
    if isinstance(space, kinds.Dict):
        return np.hstack([_components(space[key]) for key in sorted(space.keys())])
    if isinstance(space, kinds.Tuple):
        return np.hstack([_components(part) for part in space])
    if isinstance(space, kinds.Discrete | kinds.MultiDiscrete):
        low, count = np.ravel(space.start).astype(float), np.ravel(space.nvec if hasattr(space, "nvec") else space.n)
        return np.array([low, low + count - 1, np.full(len(low), CATEGORY)])
    if isinstance(space, kinds.MultiBinary):
        return np.repeat([[0.0], [1.0], [WHOLE]], np.prod(space.shape), axis=1)
    if isinstance(space, kinds.Box):
        low, high = space.low.ravel().astype(float), space.high.ravel().astype(float)
        low[low < -_UNBOUNDED], high[high > _UNBOUNDED] = -np.inf, np.inf
        return np.array([low, high, np.where(np.isfinite(high - low) & (space.dtype.kind != "f"), WHOLE, REAL)])
    raise GranumError(
        f"The environment's observations hold a {type(space).__name__}, and an agent needs a fixed set of numbers. "
        "Wrap it in gymnasium.wrappers.TransformObservation."
    )


def _own_name(env: Any) -> str:
    """The class of one of Gymnasium's own environments, and "" for any other."""
    kind = type(getattr(env, "unwrapped", env))
    return kind.__name__ if kind.__module__.startswith("gymnasium.envs.") else ""


def _with_names(spaces: Spaces, env: Any) -> Spaces:
    if (name := _own_name(env)) not in _NAMES:
        return spaces
    inner, (action_names, component_names) = env.unwrapped, _NAMES[name]
    if env.action_space is inner.action_space:
        spaces = replace(spaces, action_names=action_names)
    if env.observation_space is not inner.observation_space or not len(spaces.kinds):
        return spaces
    layout = inner.desc.shape if name == "FrozenLakeEnv" else (5, 5, 5, 4) if name == "TaxiEnv" else ()
    return replace(spaces, layout=tuple(map(int, getattr(inner, "shape", layout))), component_names=component_names)


def left_out_of_table(env: Any) -> list[str]:
    """What is known to act on the environment that its table `P` does not show."""
    found = ["fickle_passenger"] if getattr(getattr(env, "unwrapped", env), "fickle_passenger", False) else []
    while isinstance(env, _gymnasium().Wrapper):
        if type(env).__name__ not in _NEUTRAL_WRAPPERS:
            found.append(f"the wrapper {type(env).__name__}")
        env = env.env
    return found


def has_exact_table(env: Any) -> bool:
    return bool(_own_name(env)) and hasattr(env.unwrapped, "P") and not left_out_of_table(env)
