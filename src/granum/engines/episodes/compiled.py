"""The kernels by which Python reaches the rules: whole episodes at once, or one step at a time."""

from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import Any

from numba import boolean, float64, int64, typeof

from granum.engines.episodes.bandits import BanditRule
from granum.engines.episodes.choosing import Follower
from granum.engines.episodes.differences import QRule, SarsaRule, TraceRule, learn_with_next
from granum.engines.episodes.loop import Log, choose, interact, learn
from granum.engines.episodes.process import Simulator
from granum.engines.episodes.sweeping import DynaRule, SweepingRule
from granum.runtime.kernel import kernel

# A rule's module must be imported here, or the kernel cache would not see it change.
Rule = QRule | SarsaRule | TraceRule | DynaRule | SweepingRule | BanditRule | Follower


@kernel
def run_episodes(
    rule: Rule, world: Simulator, state: int, log: Log, n_steps: int, n_episodes: int, longest: int
) -> int:
    return interact(rule, world, state, log, n_steps, n_episodes, longest)


@kernel
def _choose(rule: Rule, state: int) -> int:
    return choose(rule, state)


@kernel
def _learn(rule: Rule, state: int, action: int, reward: float, following: int, ended: bool, cut: bool) -> None:
    learn(rule, state, action, reward, following, ended, cut)


@kernel
def learn_from_both_actions(
    rule: SarsaRule, state: int, action: int, reward: float, following: int, next_action: int, ended: bool, cut: bool
) -> None:
    learn_with_next(rule, state, action, reward, following, next_action, ended, cut)


class SteppedRule:
    """A rule as an actor for Python.

    It calls the machine code for its rule's type directly, since finding that anew takes ten times as long as a step.
    """

    def __init__(self, rule: Any) -> None:
        self.rule = rule

    @cached_property
    def choose(self) -> Callable[[int], int]:
        return partial(_machine_code(_choose, (typeof(self.rule), int64)), self.rule)

    @cached_property
    def learn(self) -> Callable[[int, int, float, int, bool, bool], None]:
        signature = (typeof(self.rule), int64, int64, float64, int64, boolean, boolean)
        return partial(_machine_code(_learn, signature), self.rule)


@cache
def _machine_code(function: Any, signature: tuple[Any, ...]) -> Any:
    return function.compile(signature)
