"""Running the interaction loop in short batches: compiled where the actor and the world allow it, else as Python."""

import copy
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from granum.engines.episodes.compiled import SteppedRule, run_episodes
from granum.engines.episodes.loop import Log, interact
from granum.learners.parameters import Integer, check_parameter
from granum.rl import gym
from granum.rl.mdp import EPISODE_STEPS, MDP
from granum.rl.spaces import Spaces
from granum.rl.values import as_reward
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.runtime.progress import Progress
from granum.runtime.seeds import RandomState, generator, root_seed, stream
from granum.runtime.threads import checkpoint

DEFAULT_EPISODE_STEPS = 1000
ENDLESS = 2**62
_LOGGED, _LARGEST_BATCH, _BATCH_SECONDS = 1 << 13, 1 << 17, 0.05


def spaces_of(env: Any, *, observed: bool = True) -> Spaces:
    return env._spaces if isinstance(env, MDP) else gym.spaces_of(env, observed=observed)


def time_limit(env: Any, max_episode_steps: int | None) -> int | None:
    """The lower of the caller's limit and the environment's own, if there is either."""
    own = env.max_episode_steps if isinstance(env, MDP) else gym.time_limit(env)
    check_parameter("max_episode_steps", max_episode_steps, EPISODE_STEPS)
    check_parameter("The environment's max_episode_steps", own, EPISODE_STEPS)
    return min((int(limit) for limit in (own, max_episode_steps) if limit is not None), default=None)


class Actor(NamedTuple):
    choose: Callable[[Any], int]
    learn: Callable[..., None] = lambda *_: None


class World:
    """An environment as the loop sees it: states in the actor's form, and actions numbered from 0."""

    def __init__(
        self, env: Any, seed: int, encode: Callable[[Any], Any], check_reward: Callable[[Any], float], first_action: int
    ) -> None:
        self.env = copy.copy(env) if isinstance(env, MDP) else env  # several agents may share an MDP at once
        self.seed, self._is_seeded = seed, False
        self._encode, self._check_reward, self._first_action = encode, check_reward, first_action
        if isinstance(env, MDP):
            check_reward(float(env._rewards.min()))
            check_reward(float(env._rewards.max()))

    def restart(self) -> Any:
        first = self.env.reset() if self._is_seeded else self.env.reset(seed=self.seed)
        if not (isinstance(first, tuple | list) and len(first) == 2 and isinstance(first[1], dict | None)):
            raise _not_as_in_gymnasium("reset", "observation, info", first)
        self._is_seeded = True
        return self._encode(first[0])

    def step(self, state: Any, action: int) -> tuple[Any, float, bool, bool]:
        outcome = self.env.step(action + self._first_action)
        try:
            observation, reward, ended, cut, _ = outcome
        except (TypeError, ValueError):
            raise _not_as_in_gymnasium("step", "observation, reward, terminated, truncated, info", outcome) from None
        return state if ended else self._encode(observation), self._check_reward(reward), bool(ended), bool(cut)


def _not_as_in_gymnasium(method: str, parts: str, found: Any) -> GranumError:
    return GranumError(f"The environment's {method} must return ({parts}), as in Gymnasium; got {found!r:.80}.")


def world_seed(seed: int, *path: int) -> int:
    return int(stream(seed, *path)[0]) >> 33


def play(
    actor_for: Callable[[int], Any],
    world: World,
    longest: int | None,
    n_steps: int,
    n_episodes: int,
    record: Callable[[Array, Array, Array, int], None],
) -> None:
    """Interact for `n_steps` or `n_episodes`, whichever is reached first.

    `actor_for` gives an actor that has room for so many steps. After each batch, even one that fails, `record` gets
    the returns, lengths and `ended` flags of the episodes that finished, and the number of steps.
    """
    state = world.restart()
    run: Callable[..., Any] = interact
    stage: Any = world
    if is_compiled := isinstance(world.env, MDP) and isinstance(actor_for(0), SteppedRule):
        run, stage, state = run_episodes, world.env._simulator(), world.env._state
    log, size = Log.empty(_LOGGED), 16
    while n_steps > 0 and n_episodes > 0:
        checkpoint()
        size = min(size, n_steps)
        actor, carried, started = actor_for(size), int(log.lengths[0]), time.perf_counter()
        limits = (size, min(n_episodes, _LOGGED), longest or DEFAULT_EPISODE_STEPS)
        try:
            state = run(actor.rule if is_compiled else actor, stage, state, log, *limits)
        finally:
            n = int(log.n_finished[0])
            taken = int(log.lengths[: n + 1].sum()) - carried
            record(log.returns[:n], log.lengths[:n], log.ended[:n], taken)
        n_steps, n_episodes = n_steps - taken, n_episodes - n
        log.returns[0], log.lengths[0], log.n_finished[0] = log.returns[n], log.lengths[n], 0
        is_brief = time.perf_counter() - started < _BATCH_SECONDS
        size = min(2 * size, _LARGEST_BATCH) if is_brief else max(size // 2, 1)


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """The undiscounted return and the length of each episode, and whether it was cut off."""

    returns: Array
    lengths: Array
    truncated: Array

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def standard_error(self) -> float:
        """Of the mean; NaN for one episode."""
        return float(self.returns.std(ddof=1) / len(self.returns) ** 0.5) if len(self.returns) > 1 else np.nan

    def __repr__(self) -> str:
        return (
            f"Evaluation(mean={self.mean:.6g}, standard_error={self.standard_error:.2g}, "
            f"episodes={len(self.returns)}, truncated={self.truncated.sum()})"
        )


def evaluate(
    actor: Any, world_for: Callable[[int], World], episodes: int, max_episode_steps: int | None, seed: RandomState
) -> Evaluation:
    check_parameter("episodes", episodes, Integer(1))
    world, batches = world_for(world_seed(root_seed(seed), 2)), []

    def record(returns: Array, lengths: Array, ended: Array, n_steps: int) -> None:
        batches.append((returns.copy(), lengths.copy(), ~ended))
        progress.advance(len(returns))

    with Progress("Evaluating", episodes) as progress:
        play(lambda _: actor, world, time_limit(world.env, max_episode_steps), ENDLESS, int(episodes), record)
    return Evaluation(*map(np.concatenate, zip(*batches, strict=True)))


def evaluate_at_random(env: Any, episodes: int, seed: int) -> Evaluation:
    """What any agent has to beat."""
    spaces, random = spaces_of(env, observed=False), generator(seed, 5)
    actor = Actor(lambda _: int(random.random() * spaces.n_actions))
    return evaluate(
        actor, lambda seed: World(env, seed, lambda _: 0, as_reward, spaces.first_action), episodes, None, seed
    )
