"""The rules that learn a model of the world by counting, and plan with it between steps.

The model is each pair's mean reward and an edge for each state that has followed it. An edge is on two linked lists:
that of its pair, and that of the state it leads to. A step that ends the episode makes no edge.
"""

import math
from typing import Any, NamedTuple

from granum.engines.episodes.choosing import Settings, explore, highest
from granum.runtime.kernel import Array, inline, subroutine
from granum.runtime.seeds import random_below

# The columns of `edges`. A link is the number of an earlier edge, or -1.
STATE, ACTION, TARGET, COUNT, NEXT_OUT, NEXT_IN = range(6)


@inline
def _count(rule: Any, state: int, action: int, reward: float, following: int, ended: bool) -> None:
    rule.visits[state, action] += 1
    rule.rewards[state, action] += (reward - rule.rewards[state, action]) / rule.visits[state, action]
    if ended:
        return
    edges, edge = rule.edges, rule.first_out[state, action]
    while edge >= 0 and edges[edge, TARGET] != following:
        edge = edges[edge, NEXT_OUT]
    if edge < 0:
        edge = rule.n_edges[0]
        rule.n_edges[0] += 1
        edges[edge, STATE], edges[edge, ACTION], edges[edge, TARGET], edges[edge, COUNT] = state, action, following, 0
        edges[edge, NEXT_OUT], edges[edge, NEXT_IN] = rule.first_out[state, action], rule.first_in[following]
        rule.first_out[state, action] = rule.first_in[following] = edge
    edges[edge, COUNT] += 1


@inline
def _back_up(rule: Any, state: int, action: int) -> None:
    future, edge = 0.0, rule.first_out[state, action]
    while edge >= 0:
        future += rule.edges[edge, COUNT] * rule.values[rule.edges[edge, TARGET]]
        edge = rule.edges[edge, NEXT_OUT]
    future /= rule.visits[state, action]
    rule.q_values[state, action] = rule.rewards[state, action] + rule.settings.gamma * future


class DynaRule(NamedTuple):
    settings: Settings
    n_backups: int
    stream: Array
    q_values: Array
    visits: Array
    values: Array
    rewards: Array
    edges: Array
    n_edges: Array
    first_out: Array
    first_in: Array
    tried: Array  # (pairs, 2): the states and actions that have been visited
    n_tried: Array

    def choose(self, state: int) -> int:
        return explore(self, state)

    def learn(self, state: int, action: int, reward: float, following: int, ended: bool, cut: bool) -> None:
        if self.visits[state, action] == 0:
            self.tried[self.n_tried[0], 0], self.tried[self.n_tried[0], 1] = state, action
            self.n_tried[0] += 1
        _count(self, state, action, reward, following, ended)
        for backup in range(1 + self.n_backups):
            if backup:
                pair = random_below(self.stream, self.n_tried[0])
                state, action = self.tried[pair, 0], self.tried[pair, 1]
            _back_up(self, state, action)
            self.values[state] = highest(self.q_values[state])


class SweepingRule(NamedTuple):
    settings: Settings
    n_backups: int
    min_priority: float
    stream: Array
    q_values: Array
    visits: Array
    values: Array
    rewards: Array
    edges: Array
    n_edges: Array
    first_out: Array
    first_in: Array
    queue: Array  # a binary heap of states, the most urgent first
    n_queued: Array
    places: Array  # of each state in the queue, or -1
    priorities: Array

    def choose(self, state: int) -> int:
        return explore(self, state)

    def learn(self, state: int, action: int, reward: float, following: int, ended: bool, cut: bool) -> None:
        _count(self, state, action, reward, following, ended)
        _promote(self.queue, self.n_queued, self.places, self.priorities, state, math.inf)
        for _ in range(self.n_backups):
            if self.n_queued[0] == 0:
                break
            _sweep_state(self, _pop(self.queue, self.n_queued, self.places, self.priorities))


@inline
def _sweep_state(rule: SweepingRule, state: int) -> None:
    for action in range(rule.q_values.shape[1]):
        if rule.visits[state, action]:
            _back_up(rule, state, action)
    value = highest(rule.q_values[state])
    change = abs(value - rule.values[state])
    rule.values[state] = value
    edges, edge = rule.edges, rule.first_in[state] if change > rule.min_priority else -1
    while edge >= 0:
        source = edges[edge, STATE]
        priority = change * edges[edge, COUNT] / rule.visits[source, edges[edge, ACTION]]
        if priority > max(rule.min_priority, rule.priorities[source]):
            _promote(rule.queue, rule.n_queued, rule.places, rule.priorities, source, priority)
        edge = edges[edge, NEXT_IN]


@subroutine
def _promote(queue: Array, n_queued: Array, places: Array, priorities: Array, state: int, priority: float) -> None:
    place = places[state]
    if place < 0:
        place = n_queued[0]
        n_queued[0] += 1
    while place > 0:
        parent = queue[(place - 1) >> 1]
        if not priorities[parent] < priority:
            break
        queue[place], places[parent] = parent, place
        place = (place - 1) >> 1
    queue[place], places[state], priorities[state] = state, place, priority


@inline
def _pop(queue: Array, n_queued: Array, places: Array, priorities: Array) -> int:
    n_queued[0] -= 1
    n, top, place = n_queued[0], queue[0], 0
    last = queue[n]
    while 2 * place + 1 < n:
        child = 2 * place + 1
        child += child + 1 < n and priorities[queue[child + 1]] > priorities[queue[child]]
        if not priorities[queue[child]] > priorities[last]:
            break
        queue[place] = queue[child]
        places[queue[place]], place = place, child
    queue[place], places[last] = last, place
    places[top], priorities[top] = -1, 0.0
    return top
