"""A Markov decision process whose transitions and rewards are known."""

from numbers import Integral
from typing import Any, Self

import numpy as np

from granum.engines.episodes.planning import MOST_SWEEPS, policy_values
from granum.engines.episodes.process import Process, Simulator, draw, row_sums
from granum.learners.parameters import Integer, OneOf, Real, check_parameter
from granum.rl import gym
from granum.rl.outcomes import Outcomes, from_arrays, from_table
from granum.rl.spaces import Spaces
from granum.rl.values import SUM_TOLERANCE, as_numbers, as_policy, as_position
from granum.runtime.errors import GranumError, warn
from granum.runtime.kernel import Array
from granum.runtime.seeds import root_seed, stream

GAMMA = Real(minimum=0, maximum=1)
EPISODE_STEPS = Integer(1) | OneOf(None)


class MDP:
    """A finite Markov decision process. Planners solve it, and agents run whole episodes in it at compiled speed.

    Parameters
    ----------
    transitions : array, sparse array, or list of sparse arrays
        The probability of each next state: shape (states, actions, states); or (states * actions, states), with the
        row `state * n_actions + action`; or a sparse (states, states) matrix for each action.
    rewards : array or sparse array
        For each state that is left, shape (states,); for each action in it, (states, actions); or for each
        transition, laid out as `transitions` may be.
    terminal : list of states, or booleans, optional
        Reaching one ends the episode. Their own transitions and rewards are not used. A state that no action leaves
        and that pays nothing is terminal too.
    start : int or array of probabilities, optional
        Where episodes begin. By default it is any state that is not terminal.
    max_episode_steps : int, optional
        Where agents' episodes are cut off. Planning takes no account of it.

    Examples
    --------
    Staying pays 1 in the first state and 2 in the second. Switching pays nothing.

    >>> from granum import rl
    >>> stay, switch = [[1, 0], [0, 1]], [[0, 1], [1, 0]]
    >>> mdp = rl.MDP(list(zip(stay, switch)), rewards=[[1, 0], [2, 0]])
    >>> mdp
    MDP(2 states, 2 actions, 4 transitions)
    >>> mdp.evaluate([0, 0], gamma=0.9).round(6)
    array([10., 20.])
    """

    def __init__(
        self,
        transitions: Any,
        rewards: Any,
        *,
        terminal: Any = None,
        start: Any = None,
        max_episode_steps: int | None = None,
    ) -> None:
        outcomes, is_terminal = from_arrays(transitions, rewards, terminal)
        if start is None:
            if is_terminal.all():
                raise GranumError("Every state is terminal, or pays nothing and is never left. There is nothing to do.")
            start = ~is_terminal / np.count_nonzero(~is_terminal)
        self._hold(outcomes, start, max_episode_steps, Spaces.numbered(outcomes.n_states, outcomes.n_actions))

    @classmethod
    def from_gymnasium(cls, env: Any) -> Self:
        """The table `P` of an environment such as FrozenLake, CliffWalking or Taxi, with its start and time limit.

        `env` is the environment or its name.
        """
        with gym.opened(env) as env:
            spaces, inner = gym.spaces_of(env), getattr(env, "unwrapped", env)
            if not (hasattr(inner, "P") and spaces.is_numbered and spaces.low[0] == spaces.first_action == 0):
                raise GranumError(
                    f"{type(inner).__name__} has no table P of states and actions numbered from 0. "
                    "Let an agent learn on the environment itself."
                )
            if left_out := gym.left_out_of_table(env):
                warn(f"The MDP is the environment's table, which leaves out {' and '.join(left_out)}.")
            n_states = int(spaces.high[0]) + 1
            if (start := getattr(inner, "initial_state_distrib", None)) is None:
                warn("The environment has no initial_state_distrib, so the MDP's episodes start in any state.")
                start = np.full(n_states, 1 / n_states)
            mdp = object.__new__(cls)
            mdp._hold(from_table(inner.P, n_states, spaces.n_actions), start, gym.time_limit(env), spaces)
            return mdp

    @classmethod
    def bandit(cls, probabilities: Any) -> Self:
        """One state, whose actions each pay 1 with their probability and otherwise 0. An episode is one pull."""
        wins = as_numbers("probabilities", probabilities)
        if wins.ndim != 1 or not len(wins) or not ((wins >= 0) & (wins <= 1)).all():
            raise GranumError(f"probabilities must list a number from 0 to 1 for each arm; got {probabilities!r:.80}.")
        table = [[[(win, 0, 1, True), (1 - win, 0, 0, True)] for win in wins]]
        mdp = object.__new__(cls)
        mdp._hold(from_table(table, 1, len(wins)), 0, None, Spaces.numbered(1, len(wins)))
        return mdp

    def _hold(self, outcomes: Outcomes, start: Any, max_episode_steps: int | None, spaces: Spaces) -> None:
        check_parameter("max_episode_steps", max_episode_steps, EPISODE_STEPS)
        self.max_episode_steps, self._spaces = max_episode_steps, spaces
        self._start = _start_probabilities(start, outcomes.n_states)
        self._first_states = np.flatnonzero(self._start)
        self._first_totals = np.cumsum(self._start[self._first_states])
        self._arrivals, self._rewards, self._can_end = outcomes.arrivals, outcomes.rewards, bool(outcomes.ends.any())
        targets = (
            np.where(outcomes.ends, np.int32(outcomes.n_states), self._arrivals) if self._can_end else self._arrivals
        )
        expected = row_sums(outcomes.starts, outcomes.probabilities * outcomes.rewards)
        self._process = Process(outcomes.n_actions, outcomes.starts, targets, outcomes.probabilities, expected)
        self._stream = stream(0)
        self._state: int | None = None
        self._n_steps = 0

    @property
    def n_states(self) -> int:
        return self._process.n_states

    @property
    def n_actions(self) -> int:
        return self._process.n_actions

    @property
    def start(self) -> Array:
        """The probability that an episode begins in each state."""
        return self._start.copy()

    def __repr__(self) -> str:
        return f"MDP({self.n_states:,} states, {self.n_actions:,} actions, {len(self._rewards):,} transitions)"

    def evaluate(self, policy: Any, gamma: float = 0.99) -> Array:
        """Each state's exact expected return under a policy: an action for each state, or each one's probability."""
        check_parameter("gamma", gamma, GAMMA)
        values, settled = policy_values(self._process, as_policy(policy, self.n_states, self.n_actions), float(gamma))
        if not settled:
            warn(f"The policy's values still changed after {MOST_SWEEPS:,} sweeps. Lower gamma.")
        return values

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        """Begin an episode, as Gymnasium does. Returns the state and an empty dict. `options` is not used."""
        if seed is not None:
            self._stream = stream(root_seed(seed))
        self._state = state = int(
            self._first_states[draw(self._first_totals, 0, len(self._first_states), self._stream)]
        )
        self._n_steps = 0
        return state, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        """Act, as in Gymnasium. Returns the next state, the reward, terminated, truncated and an empty dict."""
        if self._state is None:
            raise GranumError("No episode is under way. Call reset first.")
        process, pair = self._process, self._state * self.n_actions + as_position("action", action, 0, self.n_actions)
        first, last = process.starts[pair : pair + 2].tolist()
        outcome = draw(process.running_totals, first, last - first, self._stream)
        self._n_steps += 1
        state, ended = int(self._arrivals[outcome]), bool(process.targets[outcome] == self.n_states)
        self._state = None if ended else state
        cut = self.max_episode_steps is not None and self._n_steps >= self.max_episode_steps
        return state, float(self._rewards[outcome]), ended, cut, {}

    def _simulator(self) -> Simulator:
        """The compiled form of `reset` and `step`, which goes on from their last random draw."""
        process = self._process
        return Simulator(
            self._stream,
            self.n_states,
            self.n_actions,
            process.starts,
            process.targets,
            process.running_totals,
            self._rewards,
            self._first_states,
            self._first_totals,
        )


def _start_probabilities(start: Any, n_states: int) -> Array:
    if isinstance(start, Integral):
        return (np.arange(n_states) == as_position("start", start, 0, n_states)).astype(np.float64)
    shares = as_numbers("start", start)
    if shares.shape != (n_states,) or not (shares >= 0).all() or abs(shares.sum() - 1) > SUM_TOLERANCE:
        raise GranumError(f"start must be a state, or {n_states} probabilities that sum to 1; got {start!r:.80}.")
    return shares / shares.sum()
