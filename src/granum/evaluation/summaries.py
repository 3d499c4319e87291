"""A table's columns as counts. They stand in for the table when drift is measured, and a model file can hold them."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.table.columns import CategoryColumn, Column, DateColumn, IgnoredColumn, NumberColumn, TextColumn
from granum.table.encoding import Roles, _each, check_not_empty, learn_encoding
from granum.table.schema import Schema, position_name
from granum.table.source import Source, open_table
from granum.table.spelling import spelled
from granum.table.values import Numbers, Values

_QUANTILES, _MOST_WORDS, _MOST_SPARSE_COLUMNS = 100, 100, 1000


def _no_counts() -> Array:
    return np.zeros(0, np.int64)


@dataclass(frozen=True, eq=False)
class ColumnSummary:
    """A number or a date has ranges, a category has items, and a text has both: its lengths, and its common words."""

    position: int  # in the schema
    n_present: int  # the rows that are neither blank nor unreadable
    edges: Array = field(default_factory=lambda: np.zeros(0))  # rising: the percentiles
    ranges: Array = field(default_factory=_no_counts)  # rows below the first edge, at it, up to the next, at that...
    items: Array = field(default_factory=_no_counts)  # places among the column's levels or words
    counts: Array = field(default_factory=_no_counts)  # the rows with each item

    def check(self) -> None:
        counts = (self.ranges, self.items, self.counts)
        if not (
            self.position >= 0
            and self.edges.dtype == np.float64
            and self.edges.ndim == 1
            and not np.isnan(self.edges).any()
            and (self.edges[1:] > self.edges[:-1]).all()
            and all(each.dtype == np.int64 and each.ndim == 1 and (each >= 0).all() for each in counts)
            and len(self.items) == len(self.counts)
            and max(self.ranges.max(initial=0), self.counts.max(initial=0)) <= self.n_present
        ):
            raise GranumError("The summary of a column is inconsistent.")

    def suits(self, column: Column) -> bool:
        if isinstance(column, CategoryColumn):
            return np.array_equal(self.items, np.arange(len(column.levels))) and self.counts.sum() <= self.n_present
        return (
            not isinstance(column, IgnoredColumn)
            and (len(self.ranges), self.ranges.sum()) == (2 * len(self.edges) + 1, self.n_present)
            and (len(self.edges) > 0) == (self.n_present > 0)
            and bool((self.items < len(column.words if isinstance(column, TextColumn) else ())).all())
        )


@dataclass(frozen=True, eq=False)
class TableSummary:
    """Percentiles and counts of each column in use. It holds no row, and its size does not grow with their number."""

    schema: Schema
    n_rows: int
    columns: tuple[ColumnSummary, ...]

    def record(self, position: int) -> Column:
        return _record(self.schema, position)

    def check(self) -> None:
        if not 0 < self.n_rows < 2**53 or not all(
            each.position < self.schema.n_columns
            and each.n_present <= self.n_rows
            and each.suits(self.record(each.position))
            for each in self.columns
        ):
            raise GranumError("The summary of the table does not match its columns.")

    def __repr__(self) -> str:
        return f"<Summary of {len(self.columns):,} columns in {self.n_rows:,} rows>"


def _record(schema: Schema, position: int) -> Column:
    return schema.records[position] if schema.records else NumberColumn(position_name(position))


def summarize(table: Any, schema: Schema | None = None, roles: Roles = None) -> TableSummary:
    """`schema`, if given, is the one that was learned from this table. Of sparse columns, the fullest are kept."""
    source = by_column(table)
    check_not_empty(source)
    schema = schema or learn_encoding(table, roles).schema
    if schema.sparse:
        fullest = np.argsort(-np.diff(sparse.csc_array(source.matrix).indptr), kind="stable")[:_MOST_SPARSE_COLUMNS]
        positions = sorted(fullest.tolist())
    else:
        positions = sorted(j for block in schema.layout for j in block)
    columns = _each(lambda j: count(_record(schema, j), j, source.column(j)).summary, positions, source)
    return TableSummary(schema, source.n_rows, tuple(columns))


def by_column(table: Any) -> Source:
    source = table if isinstance(table, Source) else open_table(table)
    if not sparse.issparse(source.matrix):
        return source
    matrix = source.matrix.tocsc()
    return Source(source.n_rows, source.n_columns, source.names, lambda j: Numbers(matrix[:, j].toarray()), matrix)


class Counted(NamedTuple):
    """A column's summary, and what a comparison needs beyond the old table's ranges and levels."""

    summary: ColumnSummary
    percentiles: Array
    unseen: dict[str, int]


def count(column: Any, position: int, values: Values, like: ColumnSummary | None = None) -> Counted:
    """In the ranges and items of `like`, if that is given."""
    if isinstance(column, CategoryColumn):
        return _count_levels(column, position, values)
    items = counts = _no_counts()
    if isinstance(column, TextColumn):
        levels = spelled(values.as_levels())[0]
        numbers = levels.spread(np.fromiter(map(len, levels.values), np.float64, len(levels.values)), np.nan)
        counts = np.bincount(column.weigh(levels).indices, minlength=len(column.words))
        items = np.argsort(-counts, kind="stable")[:_MOST_WORDS] if like is None else like.items
        counts = counts[items]
    else:
        reader = replace(column, parts=("elapsed",)) if isinstance(column, DateColumn) else column
        numbers = np.empty(len(values.missing()))
        reader.write(values, numbers[:, None])
    ordered = np.sort(numbers[~np.isnan(numbers)])
    places = np.arange(_QUANTILES + 1) * (len(ordered) - 1) // _QUANTILES
    percentiles = ordered[places] if len(ordered) else ordered
    edges = np.unique(percentiles) if like is None else like.edges
    ends = np.column_stack([ordered.searchsorted(edges, "left"), ordered.searchsorted(edges, "right")])
    ranges = np.diff(ends.ravel(), prepend=0, append=len(ordered))
    return Counted(ColumnSummary(position, len(ordered), edges, ranges, items, counts), percentiles, {})


def _count_levels(column: CategoryColumn, position: int, values: Values) -> Counted:
    levels = values.as_levels()
    places = np.empty((len(levels.codes), 1), np.float64 if column.ordered else np.int32)
    column.write(levels, places)
    is_known = places[:, 0] >= 0
    counts = np.bincount(places[is_known, 0].astype(np.intp), minlength=len(column.levels))
    others, n_others = spelled(levels.take(~is_known))
    summary = ColumnSummary(position, int(counts.sum() + n_others.sum()), items=np.arange(len(counts)), counts=counts)
    unseen = {name: n for name, n in sorted(zip(others.values, n_others.tolist(), strict=True)) if n}
    return Counted(summary, np.zeros(0), unseen)
