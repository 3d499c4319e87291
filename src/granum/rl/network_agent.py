"""What the reinforced networks share: a network from the state to each action's probability."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy.special import softmax

from granum.engines.episodes.policies import draw_action
from granum.engines.networks.model import Network
from granum.engines.networks.training import Momentum, Training
from granum.engines.networks.updates import Optimiser
from granum.learners.parameters import BOOLEAN, Instance, Integer, OneOf, Real, Rule
from granum.rl.agent import Agent
from granum.rl.features import MOST_INPUTS, Features, Scale
from granum.rl.interaction import Actor
from granum.rl.pictures import plot_function
from granum.rl.spaces import Spaces, flatten
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.runtime.seeds import generator

_WIDTH = Integer(1, MOST_INPUTS)


class NetworkAgent(Agent):
    """A subclass writes `_learn_step` and `_optimiser`, and calls `_descend`."""

    _rules: ClassVar[dict[str, Rule]] = {
        "hidden_layer_sizes": _WIDTH | Instance((tuple, list), "a tuple of them"),
        "activation": OneOf("logistic", "tanh", "relu"),
        "learning_rate": Real(above=0),
        "standardize": BOOLEAN,
        "n_states": _WIDTH | OneOf(None),
        "n_actions": _WIDTH | OneOf(None),
    }
    _most_rows: ClassVar[int]  # in one step of descent

    hidden_layer_sizes: Any
    activation: str
    learning_rate: float
    standardize: bool
    n_states: int | None
    _network: Network
    _momentum: Momentum | None
    _scale: Scale

    def _optimiser(self) -> Optimiser:
        raise NotImplementedError

    def _learn_step(self, state: Array, action: int, reward: float, following: Array, ended: bool, cut: bool) -> None:
        raise NotImplementedError

    def _n_outputs(self, n_actions: int) -> int:
        """If it is one fewer than the actions, the first action's logit is always zero."""
        return n_actions

    def _declared_spaces(self, state: Any) -> Spaces:
        if self.n_states is not None:
            return Spaces.numbered(self.n_states, self._needed("n_actions"))
        spaces = Spaces.continuous(len(flatten(state)), self._needed("n_actions"))
        spaces.components(state)  # a bad first state must not fix the form of all later ones
        return spaces

    def _new_network(self, spaces: Spaces, n_outputs: int, random: np.random.Generator) -> Network:
        """Its last layer is zero, so that every action starts with the same chance."""
        hidden = (
            self.hidden_layer_sizes if isinstance(self.hidden_layer_sizes, tuple | list) else [self.hidden_layer_sizes]
        )
        if not all(map(_WIDTH.accepts, hidden)):
            raise GranumError(f"Each of hidden_layer_sizes must be {_WIDTH}; got {self.hidden_layer_sizes!r}.")
        network = Network.start([Features(spaces).width, *map(int, hidden), n_outputs], self.activation, random)
        return replace(network, layers=(*network.layers[:-1], np.zeros_like(network.layers[-1])))

    def _begin(self, spaces: Spaces, seed: int) -> dict[str, Any]:
        if self.n_states is not None and not (spaces.is_numbered and Features(spaces).width == self.n_states):
            raise self._misfit(f"n_states={self.n_states}", spaces.describe_states())
        network = self._new_network(spaces, self._n_outputs(spaces.n_actions), generator(seed, 3))
        return {"_network": network, "_momentum": None, "_scale": Scale.empty(len(spaces.kinds))}

    @cached_property
    def _features(self) -> Features:
        return Features(self._spaces)

    @cached_property
    def _training(self) -> Training:
        self._check_parameters()
        return Training(self._network, self._optimiser(), self._most_rows, self._momentum)

    def _encode(self, state: Any) -> Array:
        self._features.check(components := self._spaces.components(state))
        return components

    def _inputs(self, rows: Array) -> Array:
        return self._features.of(rows, self._scale if self.standardize else None)

    def _logits(self, inputs: Array) -> Array:
        outputs = self._training.outputs(inputs)
        if outputs.shape[1] == self._spaces.n_actions:
            return outputs
        logits = np.zeros((len(outputs), self._spaces.n_actions))
        logits[:, 1:] = outputs
        return logits

    def _descend(self, inputs: Array, gradients: Array) -> None:
        """`gradients` are by the logits. If the step fails, the agent keeps the weights that it had."""
        self._training.descend(inputs, gradients[:, -self._network.layers[-1].shape[1] :])
        self._network, self._momentum = self._sound(self._training), self._training.momentum()

    def _sound(self, training: Training) -> Network:
        network = training.network()
        if not all(np.abs(layer).max() < 1e15 for layer in network.layers):
            self._forget_derived()
            raise GranumError("The network's weights have diverged. Lower learning_rate, or use standardize=True.")
        return network

    def _choose(self, state: Array) -> int:
        return draw_action(self._logits(self._inputs(state[None]))[0], self._stream)

    def _best(self, state: Array) -> int:
        return int(self._logits(self._inputs(state[None])).argmax())

    def _learner(self, n_steps: int) -> Actor:
        return Actor(self._choose, self._learn_step)

    def _greedy_action(self, state: Any) -> int:
        return self._best(self._encode(state))

    def _greedy_actor(self, env: Any) -> Actor:
        return Actor(self._best)

    def _probabilities(self, rows: Array) -> Array:
        with self._lock:
            return softmax(self._logits(self._inputs(rows)), axis=1)

    def probabilities(self, state: Any) -> Array:
        """The chance that `act` takes each action in this state."""
        with self._lock:
            self._start_unless_started(state)
            return self._probabilities(self._encode(state)[None])[0]

    @property
    def coefs_(self) -> list[Array]:
        return [layer[:-1].copy() for layer in self._require_started()._network.layers]

    @property
    def intercepts_(self) -> list[Array]:
        return [layer[-1].copy() for layer in self._require_started()._network.layers]

    def plot_policy(
        self,
        ax: Any = None,
        *,
        shape: Sequence[int] | None = None,
        actions: Sequence[str] | None = None,
        dimensions: Sequence[int] = (0, 1),
        at: Any = None,
    ) -> Any:
        """Draw the likeliest action over the range of states seen, and return the Matplotlib axes.

        The options are those of a tabular agent. The parts not shown are held at their means, unless `at` is given.
        """
        scale, held = self._require_started()._scale, None if at is None else self._encode(at)
        return plot_function(
            ax, self._spaces, self._probabilities, scale.mean, scale.spread, shape, actions, dimensions, held
        )

    def _check_network(self, network: Network, momentum: Momentum | None, n_outputs: int) -> None:
        if (
            (network.sizes[0], network.sizes[-1], network.n_sparse) != (Features(self._spaces).width, n_outputs, 0)
            or len(self._scale.mean) != len(self._spaces.kinds)
            or (momentum is not None and len(momentum.velocity) != network.layout(1).n_weights)
        ):
            raise GranumError(f"The {type(self).__name__}'s network does not fit its states and actions.")

    def _check_fitted(self) -> None:
        super()._check_fitted()
        self._check_network(self._network, self._momentum, self._n_outputs(self._spaces.n_actions))
