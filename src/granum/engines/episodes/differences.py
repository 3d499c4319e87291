"""The temporal-difference rules: each moves an estimate towards the reward plus the value of what follows."""

from typing import Any, NamedTuple

from granum.engines.episodes.choosing import Settings, by_probability, explore, highest, state_visits
from granum.runtime.kernel import Array, inline

_FADED = 1e-9  # a trace is dropped at this share of its first size, so that a step's cost does not grow with the table


@inline
def _step_size(settings: Settings, visits: int) -> float:
    if settings.learning_rate_decay > 0:
        return settings.learning_rate * float(visits) ** -settings.learning_rate_decay
    return settings.learning_rate


@inline
def _move(rule: Any, state: int, action: int, target: float) -> None:
    rule.visits[state, action] += 1
    size = _step_size(rule.settings, rule.visits[state, action])
    rule.q_values[state, action] += size * (target - rule.q_values[state, action])


class QRule(NamedTuple):
    settings: Settings
    stream: Array
    q_values: Array
    visits: Array

    def choose(self, state: int) -> int:
        return explore(self, state)

    def learn(self, state: int, action: int, reward: float, following: int, ended: bool, cut: bool) -> None:
        future = 0.0 if ended else highest(self.q_values[following])
        _move(self, state, action, reward + self.settings.gamma * future)


class SarsaRule(NamedTuple):
    settings: Settings
    stream: Array
    q_values: Array
    visits: Array
    promise: Array  # the state that comes next, or -1, and the action that will be taken in it

    def choose(self, state: int) -> int:
        if self.promise[0] != state:
            return explore(self, state)
        self.promise[0] = -1
        return self.promise[1]

    def learn(self, state: int, action: int, reward: float, following: int, ended: bool, cut: bool) -> None:
        self.promise[0] = -1
        learn_with_next(self, state, action, reward, following, 0 if ended else explore(self, following), ended, cut)


@inline
def learn_with_next(
    rule: SarsaRule, state: int, action: int, reward: float, following: int, next_action: int, ended: bool, cut: bool
) -> None:
    future = 0.0 if ended else rule.q_values[following, next_action]
    _move(rule, state, action, reward + rule.settings.gamma * future)
    rule.promise[0], rule.promise[1] = -1 if ended or cut else following, next_action


class TraceRule(NamedTuple):
    """TD(lambda) for the states' values. An action's value follows the value of the state that it leads to."""

    settings: Settings
    trace_decay: float
    replacing: bool
    policy: Array  # (states, actions) of probabilities; with no rows, the agent explores and improves
    stream: Array
    q_values: Array
    visits: Array
    values: Array
    traces: Array  # each times its step size
    active: Array  # the states whose trace is not zero
    n_active: Array

    def choose(self, state: int) -> int:
        return by_probability(self.policy[state], self.stream) if len(self.policy) else explore(self, state)

    def learn(self, state: int, action: int, reward: float, following: int, ended: bool, cut: bool) -> None:
        values, traces, active, n_active = self.values, self.traces, self.active, self.n_active[0]
        target = reward + self.settings.gamma * (0.0 if ended else values[following])
        error = target - values[state]
        _move(self, state, action, target)
        if traces[state] == 0:
            active[n_active] = state
            n_active += 1
        size = _step_size(self.settings, state_visits(self.visits, state))
        traces[state] = size if self.replacing else traces[state] + size
        fade, n_kept = 0.0 if ended or cut else self.settings.gamma * self.trace_decay, 0
        for place in range(n_active):
            earlier = active[place]
            values[earlier] += error * traces[earlier]
            trace = traces[earlier] * fade
            is_kept = trace > _FADED * size
            traces[earlier], active[n_kept] = trace if is_kept else 0.0, earlier
            n_kept += is_kept
        self.n_active[0] = n_kept
