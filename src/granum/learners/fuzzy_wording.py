"""Fuzzy rules in the user's terms: as they print, and as they are written by hand."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from granum.engines.blocks import GAP
from granum.engines.rules.model import LARGEST, Condition, Rule
from granum.learners.tree_conditions import _moment, number_text
from granum.runtime.errors import GranumError
from granum.table.columns import CategoryColumn, DateColumn
from granum.table.date_strings import SECOND
from granum.table.encoding import column_position, listing
from granum.table.schema import Schema, _printable
from granum.table.values import Levels

_MOST_LEVELS = 8  # that are printed


@dataclass(frozen=True, repr=False)
class FuzzyRule:
    """It unpacks as (label, conditions, certainty), the form in which rules are written."""

    label: Any
    conditions: dict[str, Any]
    certainty: float
    weight: float
    text: str

    def __iter__(self) -> Any:
        return iter((self.label, self.conditions, self.certainty))

    def __repr__(self) -> str:
        return self.text

    def check(self) -> None:
        """It is checked when it is read, like any rule that the user writes."""


def describe(rule: Rule, schema: Schema, label: Any) -> FuzzyRule:
    conditions = {schema.feature_names[own.feature]: _as_written(own, schema) for own in rule.conditions}
    tests = " and ".join(_condition_text(own, schema) for own in rule.conditions)
    verdict = f"{_printable(str(label))} ({rule.certainty:.0%}{f' of {rule.weight:,.0f}' if rule.weight else ''})"
    text = f"if {tests} then {verdict}" if tests else f"otherwise {verdict}"
    return FuzzyRule(label, conditions, rule.certainty, rule.weight, text)


def _as_written(condition: Condition, schema: Schema) -> Any:
    if len(condition.levels):
        return [
            name
            for name, passes in zip(schema.levels(condition.feature) or (), condition.levels, strict=True)
            if passes
        ]
    return tuple(corner if math.isfinite(corner) else None for corner in condition.corners)


def _condition_text(condition: Condition, schema: Schema) -> str:
    name, levels = _printable(schema.feature_names[condition.feature]), schema.levels(condition.feature) or ()
    if len(condition.levels):
        is_negated = condition.levels.sum() > max(len(levels) / 2, 1)
        names = [
            _printable(level) for level, passes in zip(levels, condition.levels, strict=True) if passes != is_negated
        ]
        if len(names) > _MOST_LEVELS:
            names[_MOST_LEVELS - 1 :] = [f"... {len(names) - _MOST_LEVELS + 1:,} more"]
        return f"{name} is {'not ' * int(is_negated)}{names[0] if len(names) == 1 else 'in {' + ', '.join(names) + '}'}"
    a, b, c, d = condition.corners
    show = _way_to_show(condition, schema)
    fades = [show(end) for end, edge in ((a, b), (d, c)) if math.isfinite(end) and end != edge]
    if math.isinf(a) or math.isinf(d):
        core = f">= {show(b)}" if math.isfinite(a) else f"<= {show(c)}" if math.isfinite(d) else "is anything"
    else:
        core = f"is {show(b)}" if b == c else f"is {show(b)} to {show(c)}"
    return f"{name} {core}" + f" (fading to {' and '.join(fades)})" * bool(fades)


def _way_to_show(condition: Condition, schema: Schema) -> Callable[[float], str]:
    column, finite = (
        schema.columns[schema.feature_columns[condition.feature]],
        set(filter(math.isfinite, condition.corners)),
    )
    if isinstance(column, CategoryColumn) and finite <= set(range(len(column.levels))):
        return lambda rank: _printable(column.levels[int(rank)])
    if _is_elapsed(schema, condition.feature) and all(abs(seconds) < 2e11 for seconds in finite):
        return lambda seconds: _moment(seconds, getattr(column, "zone", None))
    digits = next((d for d in range(4, 17) if len({number_text(corner, d) for corner in finite}) == len(finite)), 17)
    return lambda value: number_text(value, digits)


def _is_elapsed(schema: Schema, feature: int) -> bool:
    column = schema.columns[schema.feature_columns[feature]]
    return isinstance(column, DateColumn) and schema.feature_names[feature].endswith("(elapsed)")


def read_rule(written: Any, schema: Schema, labels: list[Any]) -> Rule:
    """From (label, conditions) or (label, conditions, certainty). Its conditions' scales are yet to be set."""
    parts = tuple(written) if isinstance(written, tuple | list | FuzzyRule) else ()
    if len(parts) not in (2, 3) or not isinstance(parts[1], Mapping):
        raise GranumError(
            f"Each of rules must be (label, {{column: condition}}), then perhaps a certainty; got {written!r}."
        )
    label, conditions, certainty = parts[0], parts[1], parts[2] if len(parts) == 3 else 1.0
    if label not in labels:
        raise GranumError(f"rules names the label {label!r}, which y does not have: {listing(list(map(str, labels)))}.")
    if not (isinstance(certainty, Real) and 0 < float(certainty) <= 1):
        raise GranumError(f"In rules, a certainty must be above 0 and at most 1; got {certainty!r}.")
    read = tuple(_read_condition(key, value, schema) for key, value in conditions.items())
    return Rule(labels.index(label), read, float(certainty), 0.0)


def _read_condition(key: Any, value: Any, schema: Schema) -> Condition:
    names = schema.feature_names
    if key not in names:
        column = schema.columns[column_position(key, schema.names, "rules")]
        if column.role in ("text", "ignored"):
            way_out = (
                f"Name one of its words, as in '{column.name}: word'" if column.role == "text" else "Give it a role"
            )
            raise GranumError(f"rules names the {column.role} column {key!r}. {way_out}.")
        key = column.feature_names()[0]
    feature = names.index(key)
    column = schema.columns[schema.feature_columns[feature]]
    if isinstance(column, CategoryColumn) and not column.ordered:
        codes = _codes(column, list(value) if isinstance(value, list | tuple | set | frozenset) else [value])
        return Condition(feature, levels=np.isin(np.arange(len(column.levels)), codes))
    given = (value[0], *value, value[1]) if isinstance(value, Sequence) and len(value) == 2 else value
    if not isinstance(value, str) and isinstance(given, Sequence) and len(given) == 4:
        a, b, c, d = (_corner(corner, -1 if k < 2 else 1, schema, feature) for k, corner in enumerate(given))
        if a <= b <= c <= d and b < math.inf and c > -math.inf:
            return Condition(feature, (a, b if a > -math.inf else a, c if d < math.inf else d, d))
    raise GranumError(
        f"In rules, {key!r} needs four rising values (a, b, c, d), or a range (low, high), with None for an open side;"
        f" got {value!r}."
    )


def _corner(value: Any, sign: int, schema: Schema, feature: int) -> float:
    """NaN if it cannot be read."""
    column = schema.columns[schema.feature_columns[feature]]
    if value is None:
        return sign * math.inf
    if isinstance(value, Real):
        return float(value) if abs(float(value)) <= LARGEST else float(value) * math.inf
    if isinstance(column, CategoryColumn):
        return float(_codes(column, [value])[0])
    if isinstance(column, DateColumn) and _is_elapsed(schema, feature):
        times, lost = column.read(Levels(np.zeros(1, np.int32), [str(value)]))
        return math.nan if lost else float(times.values[0] / SECOND)
    return math.nan


def _codes(column: CategoryColumn, values: list[Any]) -> list[int]:
    codes = np.empty((len(values), 1), np.int32)
    CategoryColumn(column.name, levels=column.levels).write(Levels(np.arange(len(values)), values), codes)
    if (codes == GAP).any():
        raise GranumError(
            f"rules gives {column.name!r} the level {values[int(codes.argmin())]!r}, which X does not have. Its levels"
            f" are {listing(column.levels)}."
        )
    return codes[:, 0].tolist()
