"""What the tabular agents share: a value for each state and action, exploration, and the picture of the policy."""

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from granum.engines.episodes.choosing import Follower, Settings
from granum.engines.episodes.compiled import SteppedRule
from granum.engines.episodes.memory import Memory, needed_by
from granum.learners.parameters import Instance, Integer, OneOf, Real, Rule
from granum.rl.mdp import GAMMA
from granum.rl.pictures import plot_table
from granum.rl.ruled import RuledAgent
from granum.rl.spaces import MOST_ACTIONS, Spaces, flatten
from granum.rl.states import Grid, Labels
from granum.rl.values import LARGEST_REWARD
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array

SHARE = Real(minimum=0, maximum=1)
_LIST = (list, tuple, np.ndarray)

SHARED_DOC = """gamma : float
        The discount: what a reward is worth for each step that it is delayed.
    epsilon, epsilon_decay : float
        A random action is taken with probability `epsilon * (1 + visits to the state) ** -epsilon_decay`.
    temperature : float, optional
        If given, actions are instead drawn in proportion to exp(value / temperature).
    initial_value : float
        Where the values start. A high one drives the agent to try everything.
    n_actions, n_states : int, optional
        For your own loop, in place of `prepare(env)`. Without `n_states`, a state is any string, integer or tuple.
    bins : int, or one for each part of a state, optional
        The bins that a continuous part is cut into: by default 20, and fewer from four parts on.
    bounds : (lows, highs), optional
        The range that is cut, in place of the environment's. None for a part keeps the environment's.
    random_state : int, generator or None
        The seed of the exploration and of the environment.

    Attributes
    ----------
    q_values_, visits_ : array (states, actions)
        The value of each action, and how often it was taken.
    values_, policy_ : array (states,)
        The value of each state, and its best action.
    states_ : list or array
        The state of each row: its label or number, or the middle of its cell.
    episode_returns_, episode_lengths_, n_episodes_, n_steps_
        The course of learning."""


def with_shared_doc(kind: Any) -> Any:
    kind.__doc__ = kind.__doc__ and kind.__doc__.replace("{shared}", SHARED_DOC)
    return kind


class TableAgent(RuledAgent):
    _rules: ClassVar[dict[str, Rule]] = {
        "gamma": GAMMA,
        "learning_rate": Real(above=0, maximum=1),
        "learning_rate_decay": SHARE,
        "epsilon": SHARE,
        "epsilon_decay": Real(minimum=0),
        "temperature": Real(above=0) | OneOf(None),
        "initial_value": Real(minimum=-LARGEST_REWARD, maximum=LARGEST_REWARD),
        "n_states": Integer(1) | OneOf(None),
        "n_actions": Integer(1, MOST_ACTIONS) | OneOf(None),
        "bins": Integer(1) | Instance(_LIST, "a list of them") | OneOf(None),
        "bounds": Instance(_LIST, "a pair (lows, highs)") | OneOf(None),
    }

    initial_value: float
    n_states: int | None
    bins: Any
    bounds: Any
    _states: Grid | Labels

    def _declared_spaces(self, state: Any) -> Spaces:
        n_actions = self._needed("n_actions")
        if self.n_states is not None:
            return Spaces.numbered(self.n_states, n_actions)
        return Spaces.continuous(0 if self.bounds is None and self.bins is None else len(flatten(state)), n_actions)

    def _begin(self, spaces: Spaces, seed: int) -> dict[str, Any]:
        states = Grid.over(spaces, self.bins, self.bounds) if len(spaces.kinds) else Labels({})
        if self.n_states not in (None, len(states)):
            raise self._misfit(f"n_states={self.n_states}", spaces.describe_states())
        memory = Memory.empty(needed_by(self._rule), len(states) or 1, spaces.n_actions, float(self.initial_value))
        return {"_states": states, "_memory": memory}

    def _rule_settings(self) -> dict[str, Any]:
        return {"settings": Settings(*(float(getattr(self, name, None) or 0) for name in Settings._fields))}

    @cached_property
    def _n_plain_states(self) -> int:
        """How many states are their own row's number: the usual case, which needs no more than a range check."""
        return len(self._states) if self._spaces.is_numbered and self._spaces.low[0] == 0 else 0

    def _encode(self, state: Any) -> int:
        if type(state) is int and 0 <= state < self._n_plain_states:
            return state
        row = self._states.row(state)
        if row >= len(self._memory.arrays["q_values"]):
            self._move_to(self._memory.with_states(2 * row))
        return row

    def _greedy_action(self, state: Any) -> int:
        row = self._states.find(state)
        return 0 if row is None or row >= self._memory.shape[0] else int(self._preferences()[row].argmax())

    def _preferences(self) -> Array:
        return self._memory.arrays["q_values"]

    def _greedy_actor(self, env: Any) -> Any:
        return SteppedRule(Follower(self._preferences().argmax(axis=1)))

    def _learned(self, name: str) -> Array:
        return super()._learned(name)[: len(self._states)]

    @property
    def q_values_(self) -> Array:
        return self._learned("q_values")

    @property
    def visits_(self) -> Array:
        return self._learned("visits")

    @property
    def values_(self) -> Array:
        return self.q_values_.max(axis=1)

    @property
    def policy_(self) -> Array:
        return self._require_started()._preferences()[: len(self._states)].argmax(axis=1) + self._spaces.first_action

    @property
    def states_(self) -> Any:
        states = self._require_started()._states
        if isinstance(states, Labels):
            return list(states.rows)
        cells = np.indices(states.counts.tolist()).reshape(len(states.counts), -1).T
        middles = states.low + (cells + 0.5 * ~states.exact) * (states.high - states.low) / states.counts
        middles = middles.astype(np.int64) if states.exact.all() else middles
        return middles[:, 0] if self._spaces.is_numbered else middles

    def plot_policy(
        self,
        ax: Any = None,
        *,
        shape: Sequence[int] | None = None,
        actions: Sequence[str] | None = None,
        dimensions: Sequence[int] = (0, 1),
        at: Any = None,
    ) -> Any:
        """Draw the best action in each state that was visited, and return the Matplotlib axes.

        Parameters
        ----------
        shape : tuple, optional
            How numbered states lie on a map, such as (rows, columns). It is known for Gymnasium's grid worlds.
        actions : list of str, optional
            The actions' names. "up", "down", "left" and "right" are drawn as arrows over the states' values.
        dimensions : pair of int
            Which two parts of a state to show.
        at : state, optional
            Where the other parts are held. By default it is where the agent has been most.
        """
        visits = self.visits_.sum(axis=1)
        row = None if at is None else self._states.find(at)
        policy = self.policy_ - self._spaces.first_action
        return plot_table(ax, self._spaces, self._states, policy, self.values_, visits, shape, actions, dimensions, row)

    def _check_fitted(self) -> None:
        super()._check_fitted()
        n_rows, n_states, is_grid = self._memory.shape[0], len(self._states), isinstance(self._states, Grid)
        if not (
            (n_states == n_rows if is_grid else n_states <= n_rows)
            and len(self._spaces.kinds) == len(getattr(self._states, "counts", ()))
            and (not self._spaces.is_numbered or n_states == self._spaces.high[0] - self._spaces.low[0] + 1)
        ):
            raise GranumError(f"The {type(self).__name__}'s table does not fit its states.")

    def _own_arrays(self) -> None:
        super()._own_arrays()
        self._states = copy.deepcopy(self._states)
