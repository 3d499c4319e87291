"""A set of fuzzy rules as flat arrays, and the memberships that they give."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from granum.engines.blocks import GAP, Blocks
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array, frozen, kernel
from granum.runtime.partitions import map_partitions

LARGEST = 1e300  # values are capped here, so that no difference overflows

_ROWS = 2048  # in a partition
_NO_LEVELS = np.empty(0, bool)
_NO_CORNERS = (-np.inf, -np.inf, np.inf, np.inf)


class Condition(NamedTuple):
    """A trapezoid on a number, or the levels of a category that pass. A gap always passes."""

    feature: int
    corners: tuple[float, ...] = _NO_CORNERS  # it is 0 up to the first and from the last, and 1 between the middle two
    scale: float = 1.0  # the feature's spread, for telling which rule is nearest to a row that none fires on
    levels: Array = _NO_LEVELS


class Rule(NamedTuple):
    label: int
    conditions: tuple[Condition, ...]
    certainty: float
    weight: float  # of the training rows that it was the first of its label's rules to cover


@dataclass(frozen=True, eq=False)
class Rules:
    n_labels: int
    labels: Array  # (rules,) int64
    certainties: Array  # (rules,) float64
    weights: Array  # (rules,) float64
    starts: Array  # (rules + 1,) int64: where each rule's conditions start
    features: Array  # (conditions,) int64
    corners: Array  # (conditions, 4) float64
    scales: Array  # (conditions,) float64
    level_starts: Array  # (conditions + 1,) int64: a number has no levels
    levels: Array  # bool

    @classmethod
    def of(cls, rules: Sequence[Rule], n_labels: int) -> Self:
        conditions = [condition for rule in rules for condition in rule.conditions]
        return cls(
            n_labels,
            np.array([rule.label for rule in rules], np.int64),
            np.array([rule.certainty for rule in rules], np.float64),
            np.array([rule.weight for rule in rules], np.float64),
            np.cumsum([0, *(len(rule.conditions) for rule in rules)], dtype=np.int64),
            np.array([condition.feature for condition in conditions], np.int64),
            np.array([condition.corners for condition in conditions], np.float64).reshape(-1, 4),
            np.array([condition.scale for condition in conditions], np.float64),
            np.cumsum([0, *(len(condition.levels) for condition in conditions)], dtype=np.int64),
            np.concatenate([_NO_LEVELS, *(condition.levels for condition in conditions)]),
        )

    def each(self) -> list[Rule]:
        levels = np.split(self.levels, self.level_starts[1:-1])
        parts = zip(
            self.features.tolist(), map(tuple, self.corners.tolist()), self.scales.tolist(), levels, strict=False
        )
        conditions = [Condition(*part) for part in parts]
        own = [tuple(conditions[start:stop]) for start, stop in pairwise(self.starts.tolist())]
        return list(map(Rule, self.labels.tolist(), own, self.certainties.tolist(), self.weights.tolist()))

    def check(self) -> None:
        n_rules, n_conditions = self.labels.size, self.features.size
        layout: list[tuple[Array, Any, tuple[int, ...]]] = [
            *((array, np.float64, (n_rules,)) for array in (self.certainties, self.weights)),
            (self.labels, np.int64, (n_rules,)),
            (self.starts, np.int64, (n_rules + 1,)),
            (self.features, np.int64, (n_conditions,)),
            (self.corners, np.float64, (n_conditions, 4)),
            (self.scales, np.float64, (n_conditions,)),
            (self.level_starts, np.int64, (n_conditions + 1,)),
            (self.levels, np.bool_, (self.levels.size,)),
        ]
        spans = (self.starts, n_conditions), (self.level_starts, self.levels.size)
        if not (
            all(
                (array.dtype, array.shape) == (dtype, shape) and array.flags.c_contiguous
                for array, dtype, shape in layout
            )
            and all(at[0] == 0 and at[-1] == size and (at[:-1] <= at[1:]).all() for at, size in spans)
            and ((self.labels >= 0) & (self.labels < self.n_labels)).all()
            and (
                (self.certainties >= 0) & (self.certainties <= 1) & (self.weights >= 0) & (self.weights < np.inf)
            ).all()
            and (self.corners[:, :-1] <= self.corners[:, 1:]).all()
            and ((self.features >= 0) & (self.scales > 0)).all()
        ):
            raise GranumError("The record of the rules is inconsistent.")

    def __getstate__(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @cached_property
    def _used(self) -> tuple[Array, Array]:
        return np.unique(self.features, return_inverse=True)

    def fire(self, blocks: Blocks) -> tuple[Array, Array]:
        """Two (rows, labels) arrays: the memberships, and how close each row is to the core of a label's best rule."""
        memberships, closeness = np.empty((2, blocks.n_rows, self.n_labels))
        used, places = self._used
        smoothed = (self.certainties * self.weights + 1) / (self.weights + 2)
        rules = tuple(map(frozen, (self.labels, self.certainties, smoothed, self.starts)))
        conditions = tuple(map(frozen, (places, self.corners, self.scales, self.level_starts, self.levels)))

        def work(start: int, stop: int) -> None:
            found = np.zeros((2, self.n_labels, stop - start))
            _fire(feature_rows(blocks, used, slice(start, stop)), rules, conditions, np.empty((2, stop - start)), found)
            memberships[start:stop], closeness[start:stop] = found[0].T, found[1].T

        map_partitions(work, blocks.n_rows, _ROWS)
        return memberships, closeness


def feature_rows(blocks: Blocks, features: Array, rows: slice = slice(None)) -> Array:
    """(features, rows) float64, with NaN for a gap. The features are in rising order."""
    n_numbers, n_codes, _ = blocks.widths
    first_code, first_word = np.searchsorted(features, [n_numbers, n_numbers + n_codes])
    numbers = blocks.numbers[rows]
    values = np.empty((len(features), len(numbers)))
    values[:first_code] = numbers.T[features[:first_code]]
    if first_code < first_word:
        codes = blocks.codes[rows].T[features[first_code:first_word] - n_numbers]
        values[first_code:first_word] = np.where(codes == GAP, np.nan, codes)
    if first_word < len(features):
        values[first_word:] = blocks.sparse[rows][:, features[first_word:] - n_numbers - n_codes].T.toarray()
    return np.clip(values, -LARGEST, LARGEST, out=values)


@kernel
def _fire(values: Array, rules: tuple[Array, ...], conditions: tuple[Array, ...], room: Array, found: Array) -> None:
    labels, certainties, smoothed, starts = rules
    places, corners, scales, level_starts, levels = conditions
    degrees, distances, n_rows = room[0], room[1], values.shape[1]
    for rule in range(len(labels)):
        for i in range(n_rows):
            degrees[i], distances[i] = 1.0, 0.0
        for at in range(starts[rule], starts[rule + 1]):
            column, passes = values[places[at]], levels[level_starts[at] : level_starts[at + 1]]
            if len(passes):
                for i in range(n_rows):
                    if 0 <= column[i] < len(passes) and not passes[int(column[i])]:
                        degrees[i], distances[i] = 0.0, distances[i] + 1
                continue
            low, high, unit = corners[at, 1], corners[at, 2], 1 / scales[at]
            rise, fall = 1 / (low - corners[at, 0]), 1 / (corners[at, 3] - high)
            for i in range(n_rows):
                below, above = low - column[i], column[i] - high
                outside = below if below > 0 else above if above > 0 else 0.0
                lost = below * rise if below > 0 else above * fall if above > 0 else 0.0
                degrees[i] = min(degrees[i], 1 - lost if lost < 1 - 1e-15 else 0.0)
                distances[i] += outside * unit
        memberships, closeness = found[0, labels[rule]], found[1, labels[rule]]
        certainty, trust = certainties[rule], smoothed[rule]
        for i in range(n_rows):
            memberships[i] = max(memberships[i], certainty * degrees[i])
            closeness[i] = max(closeness[i], trust / (1 + distances[i]) ** 2)
