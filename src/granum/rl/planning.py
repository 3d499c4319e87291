"""Planning: the best policy of an MDP that is known."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from granum.engines.episodes.choosing import Follower
from granum.engines.episodes.compiled import SteppedRule
from granum.engines.episodes.planning import MOST_SWEEPS, Solution, iterate_policies, iterate_values
from granum.learners.parameters import Integer, Real, check_parameter
from granum.rl import gym, interaction
from granum.rl.interaction import Evaluation, World
from granum.rl.mdp import GAMMA, MDP
from granum.rl.pictures import plot_table
from granum.rl.spaces import Spaces
from granum.rl.states import Grid
from granum.rl.values import as_policy, as_position, as_reward
from granum.runtime.errors import GranumError, warn
from granum.runtime.kernel import Array
from granum.runtime.seeds import RandomState
from granum.runtime.threads import thread_limit


@dataclass(frozen=True, eq=False)
class Plan:
    """The best action and the value of each state, each action's value, and the value where episodes start."""

    policy: Array = field(repr=False)
    values: Array = field(repr=False)
    q_values: Array = field(repr=False)
    start_value: float
    n_iter: int
    converged: bool
    _spaces: Spaces = field(repr=False)

    def _row(self, state: Any) -> int:
        return as_position("A state", state, 0, len(self.values))

    def act(self, state: int) -> int:
        """The best action."""
        return int(self.policy[self._row(state)])

    def evaluate(
        self, env: Any, episodes: int = 100, *, max_episode_steps: int | None = None, random_state: RandomState = 0
    ) -> Evaluation:
        """Play episodes by the policy, as an agent's `evaluate` does."""
        with gym.opened(env) as env:
            own, found = self._spaces, interaction.spaces_of(env)
            if not own.sees_as(found) or own.describe_actions() != found.describe_actions():
                raise GranumError(
                    f"The plan has {own.describe_states()} and {own.describe_actions()}, but the environment has "
                    f"{found.describe_states()} and {found.describe_actions()}."
                )
            actor = SteppedRule(Follower(as_policy(self.policy, int(own.high[0]) + 1, own.n_actions)))
            return interaction.evaluate(
                actor, lambda seed: World(env, seed, self._row, as_reward, 0), episodes, max_episode_steps, random_state
            )

    def plot_policy(
        self,
        ax: Any = None,
        *,
        shape: Sequence[int] | None = None,
        actions: Sequence[str] | None = None,
        dimensions: Sequence[int] = (0, 1),
        at: int | None = None,
    ) -> Any:
        """Draw the policy as an agent's `plot_policy` does. States in which nothing can be won or lost are blank."""
        grid, row = Grid.over(self._spaces, None, None), None if at is None else self._row(at)
        matters = np.asarray(self.q_values.any(axis=1), np.int64)
        return plot_table(ax, self._spaces, grid, self.policy, self.values, matters, shape, actions, dimensions, row)


def value_iteration(
    mdp: MDP, gamma: float = 0.99, *, tol: float = 1e-10, max_iter: int = MOST_SWEEPS, n_jobs: int | None = None
) -> Plan:
    """Back up every state's value from its successors' until none changes by more than `tol`.

    The policy then loses at most `2 * tol * gamma / (1 - gamma)`. If all rewards are below 1 in size, `tol` is
    relative to the largest. The result has `policy`, `values`, `q_values`, `start_value`, `n_iter` and `converged`.

    Examples
    --------
    >>> from granum import rl
    >>> plan = rl.value_iteration(rl.MDP.from_gymnasium("FrozenLake-v1"), gamma=0.99)
    >>> round(plan.start_value, 6), plan.act(0)
    (0.542026, 0)
    """
    return _plan(iterate_values, "value_iteration", mdp, gamma, tol, max_iter, n_jobs)


def policy_iteration(
    mdp: MDP, gamma: float = 0.99, *, tol: float = 1e-10, max_iter: int = 10_000, n_jobs: int | None = None
) -> Plan:
    """Work out a policy's values and switch to any action that is better by more than `tol`, until none is.

    At `gamma=1` it finds the best of the policies that end. The result is like that of `value_iteration`.

    Examples
    --------
    >>> from granum import rl
    >>> rl.policy_iteration(rl.MDP.from_gymnasium("CliffWalking-v1"), gamma=1).start_value
    -13.0
    """
    return _plan(iterate_policies, "policy_iteration", mdp, gamma, tol, max_iter, n_jobs)


def _plan(
    solve: Callable[..., Solution], name: str, mdp: MDP, gamma: float, tol: float, max_iter: int, n_jobs: int | None
) -> Plan:
    if not isinstance(mdp, MDP):
        raise GranumError(f"{name} takes an MDP, such as MDP.from_gymnasium(env); got {mdp!r:.80}.")
    check_parameter("gamma", gamma, GAMMA)
    check_parameter("tol", tol, Real(minimum=0))
    check_parameter("max_iter", max_iter, Integer(1))
    with thread_limit(n_jobs):
        values, q_values, policy, n_iter, converged = solve(mdp._process, float(gamma), float(tol), int(max_iter))
    if not converged:
        endless = " At gamma=1, rewards can add up without end." if gamma == 1 else ""
        warn(f"{name} stopped unsettled after {n_iter:,} iterations.{endless} Lower gamma, or raise max_iter or tol.")
    return Plan(policy, values, q_values, float((mdp._start * values).sum()), n_iter, converged, mdp._spaces)
