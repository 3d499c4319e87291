"""The rules of the reinforced networks, as the gradient of a loss by the network's outputs."""

import numpy as np
from scipy.special import softmax

from granum.engines.episodes.choosing import boltzmann
from granum.runtime.kernel import Array, kernel


@kernel
def draw_action(logits: Array, stream: Array) -> int:
    return boltzmann(logits, 1.0, stream)


@kernel
def discount(rewards: Array, gamma: float, after: float) -> None:
    """Turn rewards into returns, in place. `after` is the value of what follows the last."""
    for step in range(len(rewards) - 1, -1, -1):
        rewards[step] = after = rewards[step] + gamma * after


def reinforce_gradient(logits: Array, actions: Array, advantages: Array, entropy: float = 0.0) -> Array:
    """For each row, of minus the advantage times log pi(action), less `entropy` times the policy's entropy."""
    chances = softmax(logits, axis=1)
    gradient = chances * advantages[:, None]
    gradient[np.arange(len(actions)), actions] -= advantages
    if entropy:
        gradient += entropy * chances * (logits - (chances * logits).sum(axis=1, keepdims=True))
    return gradient


def reward_penalty_gradient(logits: Array, action: int, reward: float, penalty: float) -> Array:
    """A reward pulls the policy towards the action. Its lack pulls, `penalty` times as hard, towards all others."""
    chances = np.exp(logits - logits.max())
    push = penalty * (1 - reward)
    gradient = chances * ((reward + push) / chances.sum()) - push / max(len(logits) - 1, 1)
    gradient[action] += push / max(len(logits) - 1, 1) - reward
    return gradient
