"""The tabular agents. Their update rules are in `engines.episodes`."""

from typing import Any, ClassVar, Self

import numpy as np

from granum.engines.episodes.compiled import learn_from_both_actions
from granum.engines.episodes.differences import QRule, SarsaRule, TraceRule
from granum.engines.episodes.sweeping import DynaRule, SweepingRule
from granum.learners.parameters import Integer, OneOf, Real, Rule
from granum.rl.spaces import Spaces
from granum.rl.states import Labels
from granum.rl.table_agent import SHARE, TableAgent, with_shared_doc
from granum.rl.values import as_numbers, as_policy, as_position
from granum.runtime.errors import GranumError, warn
from granum.runtime.kernel import Array
from granum.runtime.seeds import RandomState

_MOST_BACKUPS = 10**6  # for one step, which cannot be interrupted


class _OneStepAgent(TableAgent):
    def __init__(
        self,
        *,
        learning_rate: float = 0.1,
        learning_rate_decay: float = 0.0,
        gamma: float = 0.99,
        epsilon: float = 0.1,
        epsilon_decay: float = 0.0,
        temperature: float | None = None,
        initial_value: float = 0.0,
        n_actions: int | None = None,
        n_states: int | None = None,
        bins: Any = None,
        bounds: Any = None,
        random_state: RandomState = 0,
    ) -> None:
        self._keep(locals())


@with_shared_doc
class QLearning(_OneStepAgent):
    """Learns the values of the best policy, whatever it does to explore (Watkins).

    Parameters
    ----------
    learning_rate, learning_rate_decay : float
        The step size is `learning_rate * visits ** -learning_rate_decay`. Where outcomes are random, values converge
        only if it decays: try 1 and 0.7.
    {shared}

    Examples
    --------
    >>> from granum import rl
    >>> cliff = rl.MDP.from_gymnasium("CliffWalking-v1")
    >>> rl.QLearning().learn(cliff, 100_000).evaluate("CliffWalking-v1", episodes=5)
    Evaluation(mean=-13, standard_error=0, episodes=5, truncated=0)

    In your own loop:

    >>> agent = rl.QLearning(n_actions=2, learning_rate=0.5)
    >>> agent.update("hungry", 1, 10.0, "fed")
    >>> agent.act("hungry", explore=False), agent.states_, agent.q_values_.tolist()
    (1, ['hungry', 'fed'], [[0.0, 5.0], [0.0, 0.0]])
    """

    _rule = QRule


@with_shared_doc
class Sarsa(_OneStepAgent):
    """Learns the values of the policy that it follows, exploration included, and so keeps clear of risky states.

    Parameters
    ----------
    learning_rate, learning_rate_decay : float
        The step size is `learning_rate * visits ** -learning_rate_decay`. Where outcomes are random, values converge
        only if it decays: try 1 and 0.7.
    {shared}

    Examples
    --------
    >>> from granum import rl
    >>> cliff = rl.MDP.from_gymnasium("CliffWalking-v1")
    >>> rl.Sarsa().learn(cliff, 50_000).evaluate(cliff).mean  # the way along the edge is -13
    -17.0
    """

    _rule = SarsaRule

    def update(
        self,
        state: Any,
        action: int,
        reward: float,
        next_state: Any = None,
        terminated: bool = False,
        truncated: bool = False,
        next_action: int | None = None,
    ) -> None:
        """Learn from one step of your own loop, as any agent does.

        The update needs the action that comes next. Unless you give it, the agent draws it now. Either way,
        `act(next_state)` then returns it.
        """
        if next_action is None or terminated:
            super().update(state, action, reward, next_state, terminated, truncated)
            return
        with self._lock:
            step = self._checked_step(state, action, reward, next_state, terminated, truncated)
            next_action = as_position("next_action", next_action, self._spaces.first_action, self._spaces.n_actions)
            learn_from_both_actions(self._actor.rule, *step[:4], next_action, *step[4:])
            self.history_.add_step(step[2], step[5])


@with_shared_doc
class TDLambda(TableAgent):
    """Learns the value of each state, and passes each surprise back to the states that led to it (Sutton).

    Given a policy, it follows that and predicts its returns. Without one it improves its own: an action's value
    follows the reward plus the value of the next state, and the agent acts on those (Wiering's QV-learning).

    Parameters
    ----------
    policy : array, optional
        An action for each state, or each one's probability (states, actions).
    trace_decay : float
        Lambda. With 0, only the last state learns from a step. With 1, the whole episode does.
    traces : "accumulating" or "replacing"
        Whether a second visit adds to a state's trace or resets it.
    learning_rate, learning_rate_decay : float
        The step size is `learning_rate * visits ** -learning_rate_decay`. Where outcomes are random, values converge
        only if it decays: try 1 and 0.7.
    {shared}

    Examples
    --------
    >>> from granum import rl
    >>> agent = rl.TDLambda(n_actions=1, learning_rate=0.5, gamma=0.9, trace_decay=0.8)
    >>> agent.update("a", 0, 0, "b")
    >>> agent.update("b", 0, 0, "c")
    >>> agent.update("c", 0, 1, terminated=True)
    >>> agent.values_
    array([0.2592, 0.36  , 0.5   ])
    """

    _rule = TraceRule
    _rules: ClassVar[dict[str, Rule]] = {"trace_decay": SHARE, "traces": OneOf("accumulating", "replacing")}

    policy: Any
    trace_decay: float
    traces: str

    def __init__(
        self,
        *,
        policy: Any = None,
        trace_decay: float = 0.9,
        traces: str = "replacing",
        learning_rate: float = 0.1,
        learning_rate_decay: float = 0.0,
        gamma: float = 0.99,
        epsilon: float = 0.1,
        epsilon_decay: float = 0.0,
        temperature: float | None = None,
        initial_value: float = 0.0,
        n_actions: int | None = None,
        n_states: int | None = None,
        bins: Any = None,
        bounds: Any = None,
        random_state: RandomState = 0,
    ) -> None:
        self._keep(locals())

    def _declared_spaces(self, state: Any) -> Spaces:
        spaces = super()._declared_spaces(state)
        if self.policy is None or len(spaces.kinds):
            return spaces
        return Spaces.numbered(len(np.atleast_1d(as_numbers("policy", self.policy))), spaces.n_actions)

    def _rule_settings(self) -> dict[str, Any]:
        n_states, n_actions = self._memory.shape
        if self.policy is None:
            policy = np.zeros((0, n_actions))
        elif isinstance(self._states, Labels):
            raise GranumError("A policy needs numbered states, and this agent's have labels. Use a new agent.")
        elif (policy := as_policy(self.policy, n_states, n_actions, self._spaces.first_action)).ndim == 1:
            policy = (policy[:, None] == np.arange(n_actions)).astype(np.float64)
        own = {"policy": policy, "trace_decay": float(self.trace_decay), "replacing": self.traces == "replacing"}
        return super()._rule_settings() | own

    def _preferences(self) -> Array:
        return super()._preferences() if self.policy is None else self._actor.rule.policy

    def learn(self, env: Any, steps: int, *, max_episode_steps: int | None = None) -> Self:
        super().learn(env, steps, max_episode_steps=max_episode_steps)
        if not np.abs(self._memory.arrays["values"]).max() < 1e150:
            warn("The values have diverged. Start again with a lower learning_rate, or with traces='replacing'.")
        return self

    learn.__doc__ = TableAgent.learn.__doc__

    @property
    def values_(self) -> Array:
        return self._learned("values")


class _ModelAgent(TableAgent):
    _rules: ClassVar[dict[str, Rule]] = {"n_backups": Integer(0, _MOST_BACKUPS)}

    n_backups: int

    def _rule_settings(self) -> dict[str, Any]:
        return super()._rule_settings() | {"n_backups": int(self.n_backups)}

    def _learner(self, n_steps: int) -> Any:
        if self._memory.spare_edges() < n_steps:
            self._move_to(self._memory.with_spare_edges(2 * n_steps + len(self._memory.arrays["edges"])))
        return self._actor

    def _between_runs(self) -> None:
        super()._between_runs()
        self._move_to(self._memory.with_spare_edges(0))


@with_shared_doc
class Dyna(_ModelAgent):
    """Counts what follows each action, and between steps backs up random actions from that model.

    This is Dyna as Kaelbling, Littman and Moore give it, with full backups. It is not Dyna-Q, which replays samples
    with a step size. Since the counts never fade, it is for worlds that do not change.

    Parameters
    ----------
    n_backups : int
        How many actions, of those tried so far, are backed up after each step, besides the one just taken.
    {shared}

    Examples
    --------
    >>> from granum import rl
    >>> cliff = rl.MDP.from_gymnasium("CliffWalking-v1")
    >>> rl.Dyna().learn(cliff, 5_000).evaluate(cliff).mean
    -13.0
    """

    _rule = DynaRule

    def __init__(
        self,
        *,
        n_backups: int = 10,
        gamma: float = 0.99,
        epsilon: float = 0.1,
        epsilon_decay: float = 0.0,
        temperature: float | None = None,
        initial_value: float = 0.0,
        n_actions: int | None = None,
        n_states: int | None = None,
        bins: Any = None,
        bounds: Any = None,
        random_state: RandomState = 0,
    ) -> None:
        self._keep(locals())


@with_shared_doc
class PrioritizedSweeping(_ModelAgent):
    """Learns a model as `Dyna` does, and spends its backups on the states that lead to a change (Moore and Atkeson).

    Parameters
    ----------
    n_backups : int
        The most states that are backed up after each step, the one just left among them.
    min_priority : float
        A smaller change of value is not passed on.
    {shared}

    Examples
    --------
    >>> from granum import rl
    >>> cliff = rl.MDP.from_gymnasium("CliffWalking-v1")
    >>> rl.PrioritizedSweeping().learn(cliff, 2_000).evaluate(cliff).mean
    -13.0
    """

    _rule = SweepingRule
    _rules: ClassVar[dict[str, Rule]] = {"n_backups": Integer(1, _MOST_BACKUPS), "min_priority": Real(minimum=0)}

    min_priority: float

    def __init__(
        self,
        *,
        n_backups: int = 10,
        min_priority: float = 1e-6,
        gamma: float = 0.99,
        epsilon: float = 0.1,
        epsilon_decay: float = 0.0,
        temperature: float | None = None,
        initial_value: float = 0.0,
        n_actions: int | None = None,
        n_states: int | None = None,
        bins: Any = None,
        bounds: Any = None,
        random_state: RandomState = 0,
    ) -> None:
        self._keep(locals())

    def _rule_settings(self) -> dict[str, Any]:
        return super()._rule_settings() | {"min_priority": float(self.min_priority)}
