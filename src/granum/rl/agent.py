"""What every agent shares: learning on an environment or step by step, evaluation, and the learning curve.

What a subclass derives from its attributes goes in a `cached_property`. Setting a parameter drops those, so that
the change takes effect at once.
"""

import copy
import threading
from collections.abc import Callable
from functools import cache, cached_property
from inspect import getattr_static
from typing import Any, ClassVar, Self

from sklearn.exceptions import NotFittedError

from granum.learners.base import Configured
from granum.learners.parameters import Integer, check_parameter
from granum.rl import gym, interaction
from granum.rl.history import History
from granum.rl.interaction import Evaluation, World
from granum.rl.mdp import MDP
from granum.rl.spaces import Spaces
from granum.rl.values import as_position, as_reward
from granum.runtime.errors import GranumError, warn
from granum.runtime.kernel import Array
from granum.runtime.progress import Progress
from granum.runtime.seeds import RandomState, root_seed, stream


class Agent(Configured):
    _observes: ClassVar[bool] = True

    random_state: RandomState
    history_: History
    _spaces: Spaces
    _seed: int
    _stream: Array

    def _declared_spaces(self, state: Any) -> Spaces:
        """What the parameters say of the states and actions, given the first state of the user's own loop."""
        raise NotImplementedError

    def _begin(self, spaces: Spaces, seed: int) -> dict[str, Any]:
        """The attributes of an agent that knows nothing yet."""
        raise NotImplementedError

    def _encode(self, state: Any) -> Any:
        raise NotImplementedError

    def _learner(self, n_steps: int) -> Any:
        """The actor that explores and learns, with room for so many steps."""
        raise NotImplementedError

    def _greedy_action(self, state: Any) -> int:
        """For a state as the user gives it."""
        raise NotImplementedError

    def _greedy_actor(self, env: Any) -> Any:
        raise NotImplementedError

    def _between_runs(self) -> None:
        """Called before and after `learn`, whose episodes have nothing to do with those around them."""
        self.history_.forget_episode()

    @cached_property
    def _check_reward(self) -> Callable[[Any], float]:
        return as_reward

    def prepare(self, env: Any) -> Self:
        """Take the states and actions from an environment, for use in your own loop. `learn` does this itself."""
        with gym.opened(env) as env, self._lock:
            spaces = interaction.spaces_of(env, observed=self._observes)
            if not self.__sklearn_is_fitted__():
                self._start(spaces)
            own = self._spaces
            if (own.first_action, own.n_actions) != (spaces.first_action, spaces.n_actions):
                raise self._misfit(own.describe_actions(), spaces.describe_actions())
            if self._observes and not own.sees_as(spaces):
                raise self._misfit(own.describe_states(), spaces.describe_states())
        return self

    def _misfit(self, own: str, found: str) -> GranumError:
        return GranumError(f"This {type(self).__name__} has {own}, but the environment has {found}. Use a new agent.")

    def _start(self, spaces: Spaces) -> None:
        self._check_parameters()
        for name in ("n_actions", "n_arms"):
            if getattr(self, name, None) not in (None, spaces.n_actions):
                raise self._misfit(f"{name}={getattr(self, name)}", spaces.describe_actions())
        seed = root_seed(self.random_state)
        shared = {"_spaces": spaces, "_seed": seed, "_stream": stream(seed, 0), "history_": History()}
        self.__dict__.update(self._begin(spaces, seed) | shared)

    def _start_unless_started(self, state: Any) -> None:
        if "history_" not in self.__dict__:
            self._check_parameters()
            self._start(self._declared_spaces(state))

    def _needed(self, name: str) -> Any:
        if getattr(self, name) is None:
            raise GranumError(f"The agent does not know its actions yet. Give it {name}, or call prepare(env) first.")
        return getattr(self, name)

    def _world(self, env: Any, seed: int) -> World:
        return World(env, seed, self._encode, self._check_reward, self._spaces.first_action)

    def learn(self, env: Any, steps: int, *, max_episode_steps: int | None = None) -> Self:
        """Go on learning for so many steps, from a new episode. If it is interrupted, what was learned is kept.

        Parameters
        ----------
        env : MDP, Gymnasium environment, or the name of one
            It is reset with a seed that follows from the agent's.
        steps : int
            How many actions to take.
        max_episode_steps : int, optional
            Where an episode is cut off, if the environment has not done so. If neither has a limit, it is 1,000.
        """
        check_parameter("steps", steps, Integer(0))
        n_ended = 0

        def record(returns: Array, lengths: Array, ended: Array, n_steps: int) -> None:
            nonlocal n_ended
            n_ended += int((ended | (lengths < interaction.DEFAULT_EPISODE_STEPS)).sum())
            self.history_.add_episodes(returns, lengths, n_steps)
            progress.advance(n_steps)

        with gym.opened(env) as env, self._lock, Progress("Learning", steps) as progress:
            longest = interaction.time_limit(env, max_episode_steps)
            n_before = self.prepare(env).n_episodes_
            world = self._world(env, interaction.world_seed(self._seed, 1, self.n_steps_))
            self._between_runs()
            try:
                interaction.play(self._learner, world, longest, int(steps), interaction.ENDLESS, record)
            finally:
                self._between_runs()
        may_end = env._can_end if isinstance(env, MDP) else self._observes
        if longest is None and may_end and not n_ended and self.n_episodes_ > n_before:
            warn(
                f"Every episode was cut off at the default of {interaction.DEFAULT_EPISODE_STEPS:,} steps. "
                "Pass max_episode_steps to allow longer ones, or to keep this limit."
            )
        return self

    def act(self, state: Any, explore: bool = True) -> int:
        """The action to take. With `explore=False` it is the best known, the lowest in a tie, and nothing changes."""
        with self._lock:
            self._start_unless_started(state)
            if not explore:
                return self._greedy_action(state) + self._spaces.first_action
            state = self._encode(state)
            return self._learner(0).choose(state) + self._spaces.first_action

    def update(
        self,
        state: Any,
        action: int,
        reward: float,
        next_state: Any = None,
        terminated: bool = False,
        truncated: bool = False,
    ) -> None:
        """Learn from one step of your own loop.

        `terminated` is a real end, after which there is no more reward and `next_state` is not needed. `truncated`
        is a cut from outside, such as a time limit: it ends the episode, but `next_state` keeps its value.
        """
        with self._lock:
            step = self._checked_step(state, action, reward, next_state, terminated, truncated)
            self._learner(1).learn(*step)
            self.history_.add_step(step[2], step[4] or step[5])

    def _checked_step(
        self, state: Any, action: Any, reward: Any, next_state: Any, terminated: Any, truncated: Any
    ) -> tuple[Any, int, float, Any, bool, bool]:
        self._start_unless_started(state)
        action = as_position("action", action, self._spaces.first_action, self._spaces.n_actions)
        reward = self._check_reward(reward)
        if next_state is None and not terminated:
            raise GranumError("update needs next_state, unless terminated=True.")
        state = self._encode(state)
        return (
            state,
            action,
            reward,
            state if terminated else self._encode(next_state),
            bool(terminated),
            bool(truncated),
        )

    def evaluate(
        self, env: Any, episodes: int = 100, *, max_episode_steps: int | None = None, random_state: RandomState = 0
    ) -> Evaluation:
        """Play episodes without exploring or learning. The result has `mean`, `standard_error` and `returns`."""
        self._require_started()
        with gym.opened(env) as env, self._lock:
            actor = self.prepare(env)._greedy_actor(env)
            return interaction.evaluate(
                actor, lambda seed: self._world(env, seed), episodes, max_episode_steps, random_state
            )

    def plot_policy(self, ax: Any = None) -> Any:
        raise NotImplementedError

    def plot_learning_curve(self, ax: Any = None, *, label: str | None = None) -> Any:
        """Draw the return of each episode of learning, and return the Matplotlib axes. Agents can share them."""
        from granum.plots.agents import draw_learning_curve

        if not self.n_episodes_:
            raise GranumError("No episode has finished yet, so there is no learning curve. Learn for more steps.")
        returns, lengths = self.history_.means()
        return draw_learning_curve(ax, returns, lengths, self.history_.sizes(), label or type(self).__name__)

    @property
    def n_steps_(self) -> int:
        return self._require_started().history_.n_steps

    @property
    def n_episodes_(self) -> int:
        """How many episodes have finished."""
        return self._require_started().history_.n_episodes

    @property
    def episode_returns_(self) -> Array:
        """The sum of each episode's rewards. Beyond 262,144 episodes, each entry is the mean of several in a row."""
        return self._require_started().history_.means()[0]

    @property
    def episode_lengths_(self) -> Array:
        """The steps of each episode, laid out like `episode_returns_`."""
        return self._require_started().history_.means()[1]

    def _require_started(self) -> Self:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} has not learned yet. Call learn or update first.")
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return "history_" in vars(self)

    def _check_fitted(self) -> None:
        """Called on an agent read from a file. Extend it to check that the parts agree."""
        if not {"history_", "_spaces", "_seed", "_stream"} <= vars(self).keys():
            raise GranumError(f"The {type(self).__name__} lacks some of its parts.")
        if self._stream.shape != (1,) or self._stream.dtype != "uint64" or self._seed < 0:
            raise GranumError(f"The {type(self).__name__} has no sound random state.")
        self._own_arrays()

    def _own_arrays(self) -> None:
        """Learning writes in place, but arrays from a file can be read-only, or shared between parts."""
        self._stream, self.history_ = self._stream.copy(), copy.deepcopy(self.history_)

    @cached_property
    def _lock(self) -> Any:
        """The rules' lists would overflow if two threads extended them at once."""
        return self.__dict__.setdefault("_lock", threading.RLock())

    @classmethod
    @cache
    def _derived_names(cls) -> list[str]:
        return [name for name in dir(cls) if isinstance(getattr_static(cls, name), cached_property) and name != "_lock"]

    def _forget_derived(self) -> None:
        for name in self._derived_names():
            self.__dict__.pop(name, None)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if not name.startswith("_"):
            self._forget_derived()

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in super().__getstate__().items()
            if name not in (*self._derived_names(), "_lock")
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if self.__sklearn_is_fitted__():
            self._own_arrays()
