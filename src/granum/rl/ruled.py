"""The agents that are one of the engine's update rules and the arrays that it learns in."""

from functools import cached_property
from typing import Any, ClassVar

from granum.engines.episodes.compiled import SteppedRule
from granum.engines.episodes.memory import Memory, needed_by
from granum.rl.agent import Agent
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array, frozen


class RuledAgent(Agent):
    _rule: ClassVar[Any]

    _memory: Memory

    def _rule_settings(self) -> dict[str, Any]:
        """The rule's fields that come from parameters. Each must keep its type, or the rule would compile again."""
        raise NotImplementedError

    @cached_property
    def _actor(self) -> SteppedRule:
        self._check_parameters()
        return SteppedRule(self._rule(stream=self._stream, **self._rule_settings(), **self._memory.arrays))

    def _learner(self, n_steps: int) -> Any:
        return self._actor

    def _move_to(self, memory: Memory) -> None:
        self._forget_derived()
        self._memory = memory

    def _between_runs(self) -> None:
        super()._between_runs()
        self._memory.forget_episode()

    def _learned(self, name: str) -> Array:
        """A copy, so that it stays as it is while the agent goes on learning."""
        return frozen(self._require_started()._memory.arrays[name].copy())

    def _check_fitted(self) -> None:
        super()._check_fitted()
        if set(self._memory.arrays) != set(needed_by(self._rule)) or self._memory.shape[1] != self._spaces.n_actions:
            raise GranumError(f"The {type(self).__name__} does not have the arrays that it needs.")

    def _own_arrays(self) -> None:
        super()._own_arrays()
        self._move_to(self._memory.with_states(self._memory.shape[0]))
