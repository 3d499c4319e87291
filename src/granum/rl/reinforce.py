"""The policy gradient from whole episodes."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from granum.engines.episodes.policies import discount, reinforce_gradient
from granum.engines.networks.losses import Head, Loss
from granum.engines.networks.model import Network, network_rows
from granum.engines.networks.steps import shuffle
from granum.engines.networks.training import Momentum, Training, goals_of
from granum.engines.networks.updates import Optimiser
from granum.learners.parameters import Integer, OneOf, Real, Rule
from granum.rl.features import Scale
from granum.rl.mdp import GAMMA
from granum.rl.network_agent import NetworkAgent
from granum.rl.spaces import Spaces
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.runtime.seeds import RandomState, generator

_MOST_STEPS = 2048  # that wait for an update. A longer episode is learned from in parts
_CRITIC_BATCH = 64
_MEAN_MEMORY = 20  # updates


class Reinforce(NetworkAgent):
    """REINFORCE (Williams): make each action likelier by how much its return beat a baseline.

    Parameters
    ----------
    hidden_layer_sizes : tuple of int
        The units of each hidden layer.
    activation : "tanh", "logistic" or "relu"
    learning_rate : float
        Adam's step size.
    gamma : float
        The discount: what a reward is worth for each step that it is delayed.
    baseline : "value" or "mean"
        What a return is compared with: a second network's estimate for the state, or a running mean of earlier
        returns. It also completes the return of an episode that was cut off.
    entropy : float
        The weight of a bonus for staying undecided, which keeps up exploration.
    batch_size : int
        The network learns at the end of an episode, once at least so many steps have gathered.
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
    >>> agent = rl.Reinforce().learn("CartPole-v1", 10_000)
    >>> agent.evaluate("CartPole-v1", episodes=5).mean > 100  # random actions keep the pole up for about 22 steps
    True
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "gamma": GAMMA,
        "baseline": OneOf("value", "mean"),
        "entropy": Real(minimum=0),
        "batch_size": Integer(1, _MOST_STEPS),
    }
    _most_rows = _MOST_STEPS

    gamma: float
    baseline: str
    entropy: float
    batch_size: int
    _critic: Network  # predicts returns in the units of `_return_scale`
    _critic_momentum: Momentum | None
    _return_scale: Scale
    _mean_return: float
    _states: Array  # of the waiting steps, and then the state that followed the last; with room left
    _actions: list[int]
    _returns: list[float]  # of the waiting steps whose episode is over
    _rewards: list[float]  # of the others

    def __init__(
        self,
        hidden_layer_sizes: Any = (64,),
        *,
        activation: str = "tanh",
        learning_rate: float = 0.005,
        gamma: float = 0.99,
        baseline: str = "value",
        entropy: float = 0.03,
        batch_size: int = 32,
        standardize: bool = True,
        n_actions: int | None = None,
        n_states: int | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self._keep(locals())

    def _optimiser(self) -> Optimiser:
        return Optimiser(rate=float(self.learning_rate))

    def _begin(self, spaces: Spaces, seed: int) -> dict[str, Any]:
        critic = {"_critic": self._new_network(spaces, 1, generator(seed, 4)), "_critic_momentum": None}
        waiting = {"_states": np.zeros((2, len(spaces.kinds))), "_actions": [], "_returns": [], "_rewards": []}
        return super()._begin(spaces, seed) | critic | waiting | {"_return_scale": Scale.empty(1), "_mean_return": 0.0}

    @cached_property
    def _critic_training(self) -> Training:
        return Training(self._critic, self._optimiser(), _CRITIC_BATCH, self._critic_momentum)

    def _baselines(self, inputs: Array) -> Array:
        if self.baseline == "mean":
            return np.full(len(inputs), self._mean_return)
        return self._critic_training.outputs(inputs)[:, 0] * self._return_scale.spread + self._return_scale.mean

    def _learn_step(self, state: Array, action: int, reward: float, following: Array, ended: bool, cut: bool) -> None:
        n = len(self._actions)
        if n + 2 > len(self._states):
            self._states = np.vstack([self._states, np.zeros_like(self._states)])
        self._states[n], self._states[n + 1] = state, following
        self._actions.append(action)
        self._rewards.append(reward)
        if ended or cut or n + 1 >= _MOST_STEPS:
            self._close_episode(ended)

    def _close_episode(self, ended: bool) -> None:
        n, returns = len(self._actions), np.array(self._rewards, np.float64)
        after = 0.0 if ended else float(self._baselines(self._inputs(self._states[n : n + 1]))[0])
        discount(returns, float(self.gamma), after)
        self._returns, self._rewards = self._returns + returns.tolist(), []
        if n >= self.batch_size:
            batch = self._states[:n], np.array(self._actions), np.array(self._returns)
            self._actions, self._returns = [], []
            self._improve(*batch)

    def _improve(self, states: Array, actions: Array, returns: Array) -> None:
        is_first = not self._scale.count
        self._scale = self._scale.including(states)
        inputs = self._inputs(states)
        advantages = returns - self._baselines(inputs)  # before these returns move the baseline
        scale = self._return_scale.including(returns[:, None])
        mean = self._mean_return + (returns.mean() - self._mean_return) / (1 if is_first else _MEAN_MEMORY)
        self._return_scale, self._mean_return = scale, float(mean)
        if not is_first:  # with no baseline yet, the step would be mostly noise
            gradients = reinforce_gradient(self._logits(inputs), actions, advantages / scale.spread, self.entropy)
            self._descend(inputs, gradients * len(states))  # a sum, so that a long episode's steps count no less
        if self.baseline == "value":
            self._fit_critic(inputs, (returns[:, None] - scale.mean) / scale.spread)

    def _fit_critic(self, inputs: Array, targets: Array) -> None:
        training, order = self._critic_training, np.arange(len(inputs))
        shuffle(order, self._stream)
        training.learn(network_rows(inputs), goals_of([Head(Loss.SQUARED, 1)], targets), order)
        self._critic, self._critic_momentum = self._sound(training), training.momentum()

    def _between_runs(self) -> None:
        super()._between_runs()
        del self._actions[len(self._returns) + len(self._rewards) :]  # Ctrl-C can fall within a step
        if self._rewards:
            self._close_episode(ended=False)
        self._states = self._states[: len(self._actions) + 2].copy()

    def _check_fitted(self) -> None:
        super()._check_fitted()
        self._check_network(self._critic, self._critic_momentum, 1)
        n = len(self._actions)
        if not (
            n == len(self._returns) + len(self._rewards) < len(self._states)
            and all(0 <= action < self._spaces.n_actions for action in self._actions)
            and self._states.shape[1:] == self._spaces.kinds.shape
            and self._states.dtype == np.float64
            and len(self._return_scale.mean) == 1
            and np.isfinite([self._mean_return, *self._returns, *self._rewards]).all()
        ):
            raise GranumError("The steps that the Reinforce has gathered are inconsistent.")
        for state in self._states[: n + bool(n)]:
            self._encode(state)

    def _own_arrays(self) -> None:
        super()._own_arrays()
        for name in ("_states", "_actions", "_returns", "_rewards"):
            setattr(self, name, getattr(self, name).copy())
