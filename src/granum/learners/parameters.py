"""Rules for parameters. An estimator lists them in `_rules`, and `fit` checks them.

>>> check_parameter("max_depth", 0, Integer(minimum=1) | OneOf(None))
Traceback (most recent call last):
granum.runtime.errors.GranumError: max_depth must be an integer of at least 1, or None; got 0.
"""

import math
import numbers
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from granum.runtime.errors import GranumError

_BOOLEANS = (bool, np.bool_)


class Rule(ABC):
    """The values that a parameter may take. `str` gives them in words, and `|` joins two rules."""

    @abstractmethod
    def accepts(self, value: Any) -> bool: ...

    def __or__(self, other: "Rule") -> "Rule":
        return _Either(self, other)


@dataclass(frozen=True)
class _Either(Rule):
    first: Rule
    second: Rule

    def accepts(self, value: Any) -> bool:
        return self.first.accepts(value) or self.second.accepts(value)

    def __str__(self) -> str:
        return f"{self.first}, or {self.second}"


@dataclass(frozen=True)
class Integer(Rule):
    minimum: int = 0
    maximum: int | None = None

    def accepts(self, value: Any) -> bool:
        whole = isinstance(value, numbers.Integral) and not isinstance(value, _BOOLEANS)
        return whole and self.minimum <= int(value) <= (2**63 - 1 if self.maximum is None else self.maximum)

    def __str__(self) -> str:
        if self.maximum is None:
            return f"an integer of at least {self.minimum}"
        return f"an integer from {self.minimum} to {self.maximum}"


@dataclass(frozen=True, kw_only=True)
class Real(Rule):
    """A finite number. `minimum` and `maximum` are allowed themselves; `above` and `below` are not."""

    minimum: float = -math.inf
    maximum: float = math.inf
    above: float = -math.inf
    below: float = math.inf

    def accepts(self, value: Any) -> bool:
        real: Any = isinstance(value, numbers.Real) and not isinstance(value, _BOOLEANS)
        return bool(real and self.minimum <= value <= self.maximum and self.above < value < self.below)

    def __str__(self) -> str:
        bounds = {"of at least": self.minimum, "above": self.above, "at most": self.maximum, "below": self.below}
        stated = " and ".join(f"{words} {bound:g}" for words, bound in bounds.items() if math.isfinite(bound))
        return f"a number {stated}" if stated else "a finite number"


class OneOf(Rule):
    """Strings, None, True or False."""

    def __init__(self, *options: str | bool | None) -> None:
        self.options = options

    def accepts(self, value: Any) -> bool:
        return (value is None or isinstance(value, (str, *_BOOLEANS))) and value in self.options

    def __str__(self) -> str:
        *others, last = map(repr, self.options)
        return f"{', '.join(others)} or {last}" if others else last


@dataclass(frozen=True)
class Instance(Rule):
    kinds: type | tuple[type, ...]
    description: str

    def accepts(self, value: Any) -> bool:
        return isinstance(value, self.kinds)

    def __str__(self) -> str:
        return self.description


BOOLEAN = OneOf(True, False)


def check_parameter(name: str, value: Any, rule: Rule) -> None:
    if not rule.accepts(value):
        raise GranumError(f"{name} must be {rule}; got {value!r}.")
