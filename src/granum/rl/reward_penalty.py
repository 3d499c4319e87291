"""A network that is told only whether its answer was right."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, ClassVar

from granum.engines.episodes.policies import reward_penalty_gradient
from granum.engines.networks.updates import Optimiser
from granum.learners.parameters import Real, Rule
from granum.rl.network_agent import NetworkAgent
from granum.rl.values import as_reward
from granum.runtime.kernel import Array
from granum.runtime.seeds import RandomState


class RewardPenaltyNetwork(NetworkAgent):
    """Associative reward-penalty (Barto and Anandan): repeat what was rewarded, and shy a little from what was not.

    It learns which action suits each state from a reward between 0 and 1 that comes at once. For rewards that come
    later, use `Reinforce`. Two actions take one logistic output, and more take a softmax. The outputs' error is
    backpropagated through the hidden layers.

    Parameters
    ----------
    hidden_layer_sizes : tuple of int
        The units of each hidden layer. With (), it is the classical single layer.
    activation : "relu", "tanh" or "logistic"
    learning_rate : float
        The size of the step after a reward.
    penalty : float
        That of the step after a failure, as a share of it. With 0, this is reward-inaction.
    standardize : bool
        Whether to scale a state's numbers by their mean and spread so far.
    n_actions, n_states : int, optional
        For your own loop, in place of `prepare(env)`. Without `n_states`, a state is a list of numbers.
    random_state : int, generator or None
        The seed of the first weights, of the actions and of the environment.

    Attributes
    ----------
    coefs_, intercepts_ : list of arrays
        Each layer's weights (inputs, units) and biases.
    episode_returns_, episode_lengths_, n_episodes_, n_steps_
        The course of learning.

    Examples
    --------
    >>> from granum import rl
    >>> agent, cases = rl.RewardPenaltyNetwork(n_actions=2), [(0, 0), (0, 1), (1, 0), (1, 1)]
    >>> for a, b in cases * 250:
    ...     answer = agent.act((a, b))
    ...     agent.update((a, b), answer, reward=answer == a ^ b)
    >>> [agent.act(case, explore=False) for case in cases]
    [0, 1, 1, 0]
    """

    _rules: ClassVar[dict[str, Rule]] = {"penalty": Real(minimum=0, maximum=1)}
    _most_rows = 1

    penalty: float

    def __init__(
        self,
        hidden_layer_sizes: Any = (32,),
        *,
        activation: str = "relu",
        learning_rate: float = 0.1,
        penalty: float = 0.05,
        standardize: bool = True,
        n_actions: int | None = None,
        n_states: int | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self._keep(locals())

    def _optimiser(self) -> Optimiser:
        return Optimiser(rate=float(self.learning_rate), adam=False, momentum=0.0)

    def _n_outputs(self, n_actions: int) -> int:
        return 1 if n_actions == 2 else n_actions

    @cached_property
    def _check_reward(self) -> Callable[[Any], float]:
        return partial(as_reward, low=0, high=1, advice=" Rescale it, or use Reinforce.")

    def _learn_step(self, state: Array, action: int, reward: float, following: Array, ended: bool, cut: bool) -> None:
        self._scale = self._scale.including(state[None])
        inputs = self._inputs(state[None])
        self._descend(inputs, reward_penalty_gradient(self._logits(inputs)[0], action, reward, self.penalty)[None])

    def update(
        self,
        state: Any,
        action: int,
        reward: float,
        next_state: Any = None,
        terminated: bool = False,
        truncated: bool = False,
    ) -> None:
        """Learn from the reward, from 0 to 1, of one action. Without `next_state`, the step is a whole episode."""
        super().update(state, action, reward, next_state, terminated or next_state is None, truncated)
