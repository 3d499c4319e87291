"""Ways to pick an action from a row of scores. Whatever the scores, NaN included, the pick is within the row."""

import math
from typing import Any, NamedTuple

from granum.runtime.kernel import Array, inline
from granum.runtime.seeds import random_below, random_fraction


class Settings(NamedTuple):
    gamma: float
    learning_rate: float
    learning_rate_decay: float
    epsilon: float
    epsilon_decay: float
    temperature: float  # 0 for epsilon-greedy


@inline
def highest(scores: Array) -> float:
    top = scores[0]
    for action in range(1, len(scores)):
        top = max(top, scores[action])
    return top


@inline
def best_action(scores: Array, stream: Array) -> int:
    """Ties go at random: with equal starting values, the first action would otherwise be the only one tried."""
    top, n_best, last = highest(scores), 0, 0
    for action in range(len(scores)):
        is_best = scores[action] == top
        n_best += is_best
        last = action if is_best else last
    if n_best > 1:
        passed = random_below(stream, n_best)
        for action in range(last):
            passed -= scores[action] == top
            if passed < 0:
                return action
    return last


@inline
def epsilon_greedy(scores: Array, epsilon: float, stream: Array) -> int:
    if random_fraction(stream) < epsilon:
        return random_below(stream, len(scores))
    return best_action(scores, stream)


@inline
def boltzmann(scores: Array, temperature: float, stream: Array) -> int:
    """An action with probability proportional to exp(score / temperature)."""
    top, total = highest(scores), 0.0
    for action in range(len(scores)):
        total += math.exp((scores[action] - top) / temperature)
    left = random_fraction(stream) * total
    for action in range(len(scores) - 1):
        left -= math.exp((scores[action] - top) / temperature)
        if left < 0:
            return action
    return len(scores) - 1


@inline
def by_probability(probabilities: Array, stream: Array) -> int:
    left, chosen = random_fraction(stream), 0
    for action in range(len(probabilities)):
        if probabilities[action] > 0:
            chosen = action
            left -= probabilities[action]
            if left < 0:
                break
    return chosen


@inline
def state_visits(visits: Array, state: int) -> int:
    total = 0
    for action in range(visits.shape[1]):
        total += visits[state, action]
    return total


@inline
def explore(rule: Any, state: int) -> int:
    """The choice of a rule that has `settings`, `q_values`, `visits` and `stream`."""
    settings = rule.settings
    if settings.temperature > 0:
        return boltzmann(rule.q_values[state], settings.temperature, rule.stream)
    epsilon = settings.epsilon
    if settings.epsilon_decay > 0:
        epsilon *= (1.0 + state_visits(rule.visits, state)) ** -settings.epsilon_decay
    return epsilon_greedy(rule.q_values[state], epsilon, rule.stream)


class Follower(NamedTuple):
    """An actor that takes a given action in each state and learns nothing."""

    actions: Array

    def choose(self, state: int) -> int:
        return self.actions[state]

    def learn(self, state: int, action: int, reward: float, following: int, ended: bool, cut: bool) -> None:
        pass
