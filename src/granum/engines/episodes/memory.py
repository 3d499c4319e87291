"""The arrays that the rules learn in. A rule's fields name the ones that it needs."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from granum.engines.episodes.sweeping import ACTION, COUNT, NEXT_IN, NEXT_OUT, STATE, TARGET
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array

# By name: the shape, where S and A are the numbers of states and actions, and the first value, which gives the dtype.
_LAYOUT: dict[str, tuple[tuple[Any, ...], float]] = {
    "q_values": (("S", "A"), 0.0),
    "visits": (("S", "A"), 0),
    "values": (("S",), 0.0),
    "promise": ((2,), -1),
    "traces": (("S",), 0.0),
    "active": (("S",), 0),
    "n_active": ((1,), 0),
    "rewards": (("S", "A"), 0.0),
    "edges": (("edges", 6), 0),
    "n_edges": ((1,), 0),
    "first_out": (("S", "A"), -1),
    "first_in": (("S",), -1),
    "tried": (("SA", 2), 0),
    "n_tried": ((1,), 0),
    "queue": (("S",), 0),
    "n_queued": ((1,), 0),
    "places": (("S",), -1),
    "priorities": (("S",), 0.0),
    "squares": (("S", "A"), 0.0),
    "scores": (("S", "A"), 0.0),
    "probabilities": (("S", "A"), 0.0),
    "pooled": ((4,), 0.0),
}


def needed_by(rule: Any) -> list[str]:
    return [name for name in rule._fields if name in _LAYOUT]


def _shape(name: str, n_states: int, n_actions: int, n_edges: int) -> tuple[int, ...]:
    sizes = {"S": n_states, "A": n_actions, "SA": n_states * n_actions, "edges": n_edges}
    return tuple(sizes.get(size, size) for size in _LAYOUT[name][0])


def _within(array: Array, least: Any, bound: Any) -> bool:
    return bool(((least <= array) & (array < bound)).all())


@dataclass(frozen=True, eq=False)
class Memory:
    arrays: dict[str, Array]
    initial_value: float

    @classmethod
    def empty(cls, names: Iterable[str], n_states: int, n_actions: int, initial_value: float = 0.0) -> Self:
        arrays = {}
        for name in names:
            first = initial_value if name in ("q_values", "values") else _LAYOUT[name][1]
            shape = _shape(name, n_states, n_actions, 0)
            arrays[name] = np.full(shape, first) if first else np.zeros(shape, type(first))
        return cls(arrays, initial_value)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.arrays["q_values"].shape

    def with_states(self, n_states: int) -> Self:
        """A copy with room for at least as many states as this has."""
        larger = self.empty(self.arrays, n_states, self.shape[1], self.initial_value)
        for name, array in self.arrays.items():
            if name == "edges":
                larger.arrays[name] = array.copy()
            else:
                larger.arrays[name][: len(array)] = array
        return larger

    def spare_edges(self) -> float:
        """How many more steps can be taken for sure, since each adds at most one edge."""
        return len(self.arrays["edges"]) - self.arrays["n_edges"][0] if "edges" in self.arrays else np.inf

    def with_spare_edges(self, n_spare: int) -> Self:
        if "edges" not in self.arrays:
            return self
        n_edges = self.arrays["n_edges"][0]
        edges = np.zeros((n_edges + n_spare, 6), np.int64)
        edges[:n_edges] = self.arrays["edges"][:n_edges]
        return type(self)(self.arrays | {"edges": edges}, self.initial_value)

    def forget_episode(self) -> None:
        """Drop what ties the next step to the last one."""
        if "promise" in self.arrays:
            self.arrays["promise"][0] = -1
        if "traces" in self.arrays:
            self.arrays["traces"][self._listed("active")] = 0
            self.arrays["n_active"][0] = 0

    def _listed(self, name: str, count: str = "") -> Array:
        return self.arrays[name][: self.arrays[count or f"n_{name}"][0]]

    def check(self) -> None:
        n_states, n_actions = self.shape
        n_edges = len(self.arrays.get("edges", ()))
        for name, array in self.arrays.items():
            if array.shape != _shape(name, n_states, n_actions, n_edges) or array.dtype != type(_LAYOUT[name][1]):
                raise GranumError(f"The agent's array {name!r} has the wrong shape or type.")
        if not (n_states and n_actions and type(self.initial_value) is float and all(self._indices_hold())):
            raise GranumError("The agent's arrays do not agree with each other.")

    def _indices_hold(self) -> Iterable[bool]:
        arrays, (n_states, n_actions) = self.arrays, self.shape
        yield _within(arrays["visits"], 0, 2**62)
        if "promise" in arrays:
            yield arrays["promise"][0] == -1 or _within(arrays["promise"], 0, (n_states, n_actions))
        if "traces" in arrays:
            yield arrays["n_active"][0] == np.count_nonzero(arrays["traces"])
            yield np.array_equal(np.sort(self._listed("active")), np.flatnonzero(arrays["traces"]))
        if "tried" in arrays:
            yield arrays["n_tried"][0] == np.count_nonzero(arrays["visits"])
            yield _within(self._listed("tried"), 0, (n_states, n_actions))
        if "edges" in arrays:
            edges = self._listed("edges")
            yield arrays["n_edges"][0] == len(edges)
            yield _within(edges[:, [STATE, ACTION, TARGET, COUNT]], 0, (n_states, n_actions, n_states, 2**62))
            yield _within(edges[:, [NEXT_OUT, NEXT_IN]], -1, np.arange(len(edges))[:, None])
            yield _within(arrays["first_out"], -1, len(edges)) and _within(arrays["first_in"], -1, len(edges))
        if "queue" in arrays:
            queue, places = self._listed("queue", "n_queued"), arrays["places"]
            yield arrays["n_queued"][0] == np.count_nonzero(places >= 0) and _within(queue, 0, n_states)
            yield np.array_equal(places[queue], np.arange(len(queue)))
