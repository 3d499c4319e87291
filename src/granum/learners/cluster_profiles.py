"""Centres, which are points of the matrix, told in the user's own columns."""

from typing import TYPE_CHECKING, Any

import numpy as np

from granum.runtime.kernel import Array
from granum.table.calendar import to_clock
from granum.table.columns import CategoryColumn, Column, DateColumn, IgnoredColumn, NumberColumn, TextColumn
from granum.table.matrix import MatrixView
from granum.table.schema import Schema

if TYPE_CHECKING:
    import polars as pl

_WORDS = 5
_NONE = 1e-9  # a share below this is rounding


def describe_centres(schema: Schema, view: MatrixView, centres: Array, sizes: Array) -> "pl.DataFrame":
    """A row for each centre. `centres` are in the user's units, and `sizes` are their clusters' weights."""
    import polars as pl

    values, names = _without_fills(view, centres), np.array(view.names(schema), object)
    owners = schema.feature_columns[view.features]
    by_owner = np.argsort(owners, kind="stable")
    places = np.split(by_owner, np.searchsorted(owners[by_owner], np.arange(1, schema.n_columns)))
    described = [
        pl.Series(column.name, _typical(column, values[:, own], names[own], sizes))
        for column, own in zip(schema.columns, places, strict=True)
        if len(own) and not isinstance(column, IgnoredColumn)
    ]
    cluster, rows = (_unused(name, schema.names) for name in ("cluster", "rows"))
    return pl.DataFrame([pl.Series(cluster, np.arange(len(sizes))), pl.Series(rows, sizes), *described]).fill_nan(None)


def _unused(name: str, taken: tuple[str, ...]) -> str:
    return _unused(f"{name}_", taken) if name in taken else name


def _without_fills(view: MatrixView, centres: Array) -> Array:
    """Each number as the mean of the values that are there; NaN if a cluster has none."""
    values, features = centres.copy(), view.gap_features
    present = 1 - centres[:, len(view.anchor) : len(view.anchor) + len(features)]
    fills = (view.anchor + view.mean)[features]
    values[:, features] = fills + (centres[:, features] - fills) / np.where(present > _NONE, present, np.nan)
    return values


def _typical(column: Column, values: Array, names: Array, sizes: Array) -> Any:
    """`values` and `names` are those of the column's own part of the matrix."""
    if isinstance(column, NumberColumn):
        return values[:, 0] + (np.nan if column.is_empty else column.offset)
    if isinstance(column, DateColumn):
        return _moments(values[:, column.parts.index("elapsed")], column.zone)
    if isinstance(column, TextColumn):
        excess = values - np.average(values, axis=0, weights=sizes)
        tops = np.argsort(-excess, axis=1, kind="stable")[:, :_WORDS]
        return [
            ", ".join(column.words[j] for j in top if row[j] > _NONE) for row, top in zip(excess, tops, strict=True)
        ]
    if isinstance(column, CategoryColumn) and column.ordered:
        return [None if np.isnan(rank) else column.levels[round(rank)] for rank in values[:, 0]]
    if isinstance(column, CategoryColumn) and len(names) == 1:  # a constant has no indicator of its own
        return [column.levels[0] if len(column.levels) == 1 else None] * len(values)
    return [f"{names[row.argmax()].removeprefix(f'{column.name} = ')} ({row.max():.0%})" for row in values]


def _moments(seconds: Array, zone: str | None) -> Any:
    import polars as pl

    known = ~np.isnan(seconds)
    moments = np.rint(np.where(known, seconds, 0)).astype(np.int64) * 1_000_000
    clock = (to_clock(moments, zone) if zone else moments).astype("M8[us]")
    return pl.Series(np.where(known, clock, np.datetime64("NaT", "us")))
