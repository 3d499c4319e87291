"""One schema for rows that came in parts: every level and word that any of them had, and every calendar part."""

from dataclasses import replace

import numpy as np

from granum.engines.blocks import GAP
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.table.calendar import PARTS
from granum.table.columns import CategoryColumn, Column, DateColumn, IgnoredColumn, NumberColumn, TextColumn
from granum.table.encoding import _find_columns, listing
from granum.table.roles import BY_REQUEST, infer_column
from granum.table.schema import Schema
from granum.table.source import Source
from granum.table.values import Levels


def widen(schema: Schema, source: Source, owner: str, max_words: int) -> Schema:
    """The schema with what a new batch of rows adds. A column that has had only gaps gets its role now."""
    places = _find_columns(source, schema, owner)
    if schema.sparse:
        return schema

    def widened(j: int, column: Column) -> Column:
        if isinstance(column, IgnoredColumn):
            return replace(column, note=BY_REQUEST)  # the user was told with the first batch
        if not (column.is_empty or isinstance(column, TextColumn) or _has_codes(column)):
            return _unite(column, column)
        values, role = source.column(j if places is None else places[j]), None if column.is_empty else column.role
        return _unite(column, infer_column(column.name, values, role, schema.named, None, max_words)[0])

    records = tuple(widened(j, column) for j, column in enumerate(schema.records))
    return schema if records == schema.records else replace(schema, records=records)


def unite(first: Schema, second: Schema) -> Schema:
    """The schema of two tables with the same columns, in the order of the first."""
    if first == second and first.is_plain:
        return first
    if first.sparse != second.sparse:
        raise GranumError("One model was fitted on sparse input and the other on a dense table. Use one kind for both.")
    if odd := sorted(set(first.names) ^ set(second.names)):
        raise GranumError(f"Only one of the models has the columns {listing(odd)}. Fit both on the same columns.")
    others = dict(zip(second.names, second.columns, strict=True))
    records = tuple(_unite(column, others[column.name]) for column in first.columns)
    return first if records == first.columns else replace(first, records=records)


def _has_codes(column: Column) -> bool:
    return isinstance(column, CategoryColumn) and not column.ordered


def _unite(first: Column, second: Column) -> Column:
    if first.is_empty or second.is_empty:
        return second if first.is_empty else first
    match first, second:
        case (NumberColumn(), NumberColumn()) | (IgnoredColumn(), IgnoredColumn()):
            return first
        case CategoryColumn(ordered=False) as own, CategoryColumn(ordered=False) as other:
            new = [other.levels[k] for k in np.flatnonzero(level_places(other, own) == GAP)]
            return replace(own, note="", levels=tuple(sorted([*own.levels, *new]))) if new else own
        case CategoryColumn(ordered=True) as own, CategoryColumn(ordered=True) as other if own.levels == other.levels:
            return own
        case DateColumn() as date, DateColumn() as later if date.zone == later.zone:
            return replace(date, parts=PARTS)  # one that is constant in each table may still differ between them
        case TextColumn() as text, TextColumn() as more:
            rarity = dict(zip(more.words + text.words, more.rarity + text.rarity, strict=True))
            words = tuple(sorted(rarity))
            return replace(text, words=words, rarity=tuple(map(rarity.__getitem__, words)))
    seen = [f"{column.role} ({column.detail()})" if column.detail() else column.role for column in (first, second)]
    raise GranumError(
        f"Column {first.name!r} is {seen[0]} in one model and {seen[1]} in the other. Give it one type, or the same"
        f" role in both with roles={{{first.name!r}: ...}}."
    )


def level_places(column: CategoryColumn, wider: CategoryColumn) -> Array:
    """The code in `wider` of each of a column's levels, matched as new rows are; or GAP."""
    codes = np.empty((len(column.levels), 1), np.int32)
    wider.write(Levels(np.arange(len(column.levels)), list(column.levels)), codes)
    return codes[:, 0]
