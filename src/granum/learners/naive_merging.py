"""Tallies of tables that were encoded apart, lined up on one schema and one list of classes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from granum.engines.moments.factors import level_starts
from granum.engines.moments.naive.tallies import ANCHOR, FIRST, FRACTION, KNOWN, THIRD, Places, Tallies
from granum.engines.moments.reading import Reading
from granum.learners.distributions import Distributions, named_kinds, reading_of
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.table.calendar import write_parts
from granum.table.columns import CategoryColumn, Column, DateColumn, TextColumn
from granum.table.schema import Schema
from granum.table.values import Times
from granum.table.widening import level_places, unite


class Summary(NamedTuple):
    schema: Schema
    classes: Array
    reading: Reading
    tallies: Tallies


def unite_classes(first: Array, second: Array) -> Array:
    def sort_of(labels: Array) -> str:
        return "text" if labels.dtype.kind in "OUT" else "number" if labels.dtype.kind in "iuf" else labels.dtype.kind

    if sort_of(first) != sort_of(second):
        seen, known = second.tolist()[0], first.tolist()[0]
        raise GranumError(f"The new labels are such as {seen!r}, but the model's are such as {known!r}. Use one type.")
    if first.dtype.kind in "iu" and (second.astype(first.dtype) == second).all():
        return np.union1d(first, second.astype(first.dtype))
    return np.union1d(first, second)


def with_classes(summary: Summary, classes: Array) -> Summary:
    """With no rows for those of `classes` that it lacks."""
    united = unite_classes(summary.classes, classes)
    if len(united) == len(summary.classes):
        return summary
    places = Places(united.searchsorted(summary.classes), len(united))
    return summary._replace(classes=united, tallies=summary.tallies.with_classes(places))


def merge_summaries(parts: Sequence[Summary], wishes: Distributions) -> Summary:
    schema, classes = parts[0].schema, reduce(unite_classes, (part.classes for part in parts))
    if any(part.schema is not schema for part in parts):  # else they are rows of one encoded table
        schema = reduce(unite, (part.schema for part in parts))
    reading = parts[0].reading if schema is parts[0].schema else reading_of(schema, wishes, np.empty(0, np.int64))
    places = [_feature_places(part.schema, schema) for part in parts]
    values = {feature: np.empty(0) for feature in reading.number_features[reading.coded].tolist()}
    for part, own in zip(parts, places, strict=True):
        _check_kinds(part, own, schema, reading)
        for feature, seen in zip(part.reading.number_features[part.reading.coded], part.reading.values, strict=True):
            if own[feature] in values:
                values[own[feature]] = np.union1d(values[own[feature]], seen + _shift(part.schema, feature, schema))
    reading = replace(reading, values=tuple(values.values())) if values else reading
    first, *others = (
        _move(with_classes(p, classes), own, schema, reading) for p, own in zip(parts, places, strict=True)
    )
    return Summary(schema, classes, reading, first.merge(*others))


def _feature_places(schema: Schema, wider: Schema) -> Array:
    """Where each feature is in the wider schema; -1 for a column of gaps that has since been given another role."""
    if schema == wider:
        return np.arange(sum(schema.widths))

    def keys(of: Schema) -> list[tuple[str, str, str]]:
        columns = [of.columns[j] for block in of.layout for j in block]
        return [(column.name, column.role, part) for column in columns for part in _parts(column)]

    places = {key: j for j, key in enumerate(keys(wider))}
    return np.array([places.get(key, -1) for key in keys(schema)], np.int64)


def _parts(column: Column) -> tuple[str, ...]:
    return column.words if isinstance(column, TextColumn) else column.parts if isinstance(column, DateColumn) else ("",)


def _columns(schema: Schema, feature: int, wider: Schema) -> tuple[Column, Column]:
    column = schema.columns[schema.feature_columns[feature]]
    return column, wider.columns[wider.names.index(column.name)]


def _shift(schema: Schema, feature: int, wider: Schema) -> float:
    """What to add to a number, if different offsets were taken from its large integers."""
    own, other = (getattr(column, "offset", 0) for column in _columns(schema, feature, wider))
    return float(own - other)


def _check_kinds(part: Summary, places: Array, schema: Schema, reading: Reading) -> None:
    if (differs := (places >= 0) & (reading.kinds[places] != part.reading.kinds)).any():
        name = part.schema.names[part.schema.feature_columns[differs.argmax()]]
        seen = named_kinds(schema, reading.kinds)[name], named_kinds(part.schema, part.reading.kinds)[name]
        how = f"is {seen[0]} in one model and {seen[1]} in the other" if seen[0] != seen[1] else "is stated in only one"
        raise GranumError(f"The distribution of column {name!r} {how}. Give both the same distributions=.")


def _move(part: Summary, places: Array, schema: Schema, reading: Reading) -> Tallies:
    if part.schema == schema and not len(reading.coded):
        return part.tallies
    old, n_words = part.reading, len(reading.texts)
    targets = places[old.number_features]
    numbers = np.where(targets < 0, -1, reading.number_features.searchsorted(targets))
    words = places[len(places) - len(old.texts) :] - (len(reading.kinds) - n_words)
    tallies = part.tallies.with_features(
        Places(numbers, len(reading.number_features)),
        _level_places(part, places, schema, reading),
        Places(words, n_words),
    )
    if part.schema != schema:
        for feature in np.flatnonzero(targets[: old.n_numbers] >= 0).tolist():
            _restate(tallies, numbers[feature], part.schema, feature, schema)
    return tallies


def _level_places(part: Summary, places: Array, schema: Schema, reading: Reading) -> Places:
    starts, n_coded = level_starts(reading.arranged_levels), len(part.reading.n_levels)
    slots = {feature: k for k, feature in enumerate(reading.level_features.tolist())}
    targets = [np.empty(0, np.int64)]
    for k, feature in enumerate(part.reading.level_features.tolist()):
        if not part.reading.arranged_levels[k]:
            continue
        slot, (own, wider) = slots[places[feature]], _columns(part.schema, feature, schema)
        if k < n_coded and isinstance(own, CategoryColumn) and isinstance(wider, CategoryColumn):
            targets.append(starts[slot] + level_places(own, wider))
        else:
            seen = part.reading.values[k - n_coded] + _shift(part.schema, feature, schema)
            targets.append(starts[slot] + reading.values[slot - len(reading.n_levels)].searchsorted(seen))
    return Places(np.concatenate(targets), int(starts[-1]))


def _restate(tallies: Tallies, place: int, schema: Schema, feature: int, wider: Schema) -> None:
    """Put a number in the wider schema's terms, in place. A date's elapsed time gives the parts that never varied."""
    if not schema.records:
        return
    shift, (own, other) = _shift(schema, feature, wider), _columns(schema, feature, wider)
    tallies.moments[:, ANCHOR, place] += shift
    tallies.survey[:THIRD, place] += shift
    if not (isinstance(own, DateColumn) and isinstance(other, DateColumn)):
        return
    seconds, is_elapsed = tallies.survey[FIRST, place], schema.feature_names[feature] == f"{own.name} (elapsed)"
    if is_elapsed and not np.isnan(seconds):
        constants = np.empty((1, len(other.parts)))
        write_parts(Times(np.array([round(seconds * 1e6)]), own.zone), own.zone, other.parts, constants)
        for j, (name, value) in enumerate(zip(other.parts, constants[0], strict=True), place):
            if name not in own.parts:
                tallies.moments[:, KNOWN, j], tallies.moments[:, ANCHOR, j] = tallies.moments[:, KNOWN, place], value
                tallies.survey[FIRST, j], tallies.survey[FRACTION, j] = value, value % 1
