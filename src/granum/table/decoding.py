"""From features back to the user's columns: new rows as a table, and fills for the gaps of a given one."""

from collections.abc import Mapping
from typing import Any

import narwhals as nw
import numpy as np

from granum.engines.blocks import Blocks
from granum.runtime.kernel import Array
from granum.table.calendar import to_clock
from granum.table.columns import CategoryColumn, DateColumn, NumberColumn
from granum.table.schema import Schema
from granum.table.spelling import are_gap_markers, matches, read_numbers, spell
from granum.table.values import Levels, Values


def feature_values(blocks: Blocks, feature: int) -> Array:
    """A number or a category as float64, with NaN for a gap."""
    if feature < blocks.widths[0]:
        return blocks.numbers[:, feature].astype(np.float64)
    codes = blocks.codes[:, feature - blocks.widths[0]]
    return np.where(codes < 0, np.nan, codes)


def in_user_terms(schema: Schema, feature: int, values: Array) -> Array:
    """Codes and ranks as the names of their levels, and numbers with any offset put back."""
    if (levels := schema.levels(feature)) is not None:
        return np.array([*levels, None], object)[np.nan_to_num(values, nan=-1).astype(np.intp)]
    return values + float(getattr(schema.columns[schema.feature_columns[feature]], "offset", 0))


def decode(blocks: Blocks, schema: Schema) -> Any:
    """A Polars table whose text columns are blank; or an array, if the schema is that of one."""
    if not schema.named and schema.is_plain:
        return blocks.numbers
    import polars as pl

    def series(j: int) -> pl.Series:
        column, feature = schema.columns[j], int(np.argmax(schema.feature_columns == j))
        if isinstance(column, NumberColumn | CategoryColumn):
            values = in_user_terms(schema, feature, feature_values(blocks, feature))
            return (
                pl.Series(values.tolist(), dtype=pl.String)
                if values.dtype == object
                else pl.Series(values).fill_nan(None)
            )
        if not isinstance(column, DateColumn):
            return pl.repeat(None, blocks.n_rows, dtype=pl.String, eager=True)
        seconds = blocks.numbers[:, feature]
        moments = np.rint(np.nan_to_num(seconds)).astype(np.int64) * 1_000_000
        clock = (to_clock(moments, column.zone) if column.zone else moments).astype("M8[us]")
        return pl.Series(np.where(np.isnan(seconds), np.datetime64("NaT", "us"), clock))

    return pl.DataFrame({schema.names[j]: series(j) for j in sorted(j for block in schema.layout for j in block)})


def blank_cells(values: Values) -> Array:
    """The cells that say nothing, unlike those that hold something unseen or unreadable."""
    if not isinstance(values, Levels):
        return values.missing()
    strings = spell(values.values)
    return values.spread(are_gap_markers(strings) | ~matches(bool, strings), True)


def with_fills(table: Any, fills: Mapping[int, tuple[Array, Array]]) -> Any:
    """A copy of the table, of the same type. `fills` has, by column position, some rows and a value for each."""
    if isinstance(frame := nw.from_native(table, eager_only=True, pass_through=True), nw.DataFrame):
        names = frame.columns
        return (
            frame.clone()
            .with_columns(*(_filled_series(frame[:, j], *fills[j]).alias(names[j]) for j in fills))
            .to_native()
        )
    if isinstance(table, Mapping):
        return {
            name: _filled(list(cells), *fills[j]) if j in fills else cells
            for j, (name, cells) in enumerate(table.items())
        }
    if isinstance(table, np.ndarray) and not table.dtype.names:
        copy = table.astype(object) if table.dtype.kind in "US" and fills else table.copy()
        for j, (rows, values) in fills.items():
            copy[rows, j] = _as_numbers(values) if copy.dtype != object else values
        return copy
    by_name = isinstance(table[0], Mapping) if len(table) else False
    keys = list(dict.fromkeys(key for row in table for key in row)) if by_name else range(len(table[0]) if fills else 0)
    copies: Any = [dict(row) if by_name else list(row) for row in table]
    for j, (rows, values) in fills.items():
        for row, value in zip(rows.tolist(), values.tolist(), strict=True):
            copies[row][keys[j]] = value
    return copies


def _as_numbers(values: Array) -> Array:
    return read_numbers(values.tolist()) if values.dtype == object else values


def _filled(cells: list[Any], rows: Array, values: Array) -> list[Any]:
    """Fills take the form that the other cells have: 7 for the level "7" among numbers, and "1.5" among strings."""
    known = [cell for cell in dict.fromkeys(cells) if cell is not None]
    forms, fills = dict(zip(spell(known), known, strict=True)), values.tolist()
    among_text = any(isinstance(cell, str) for cell in known)
    for row, fill, spelling in zip(rows.tolist(), fills, spell(fills), strict=True):
        cells[row] = forms.get(spelling, spelling if among_text else fill)
    return cells


def _filled_series(series: Any, rows: Array, values: Array) -> Any:
    dtype, library = series.dtype, series.implementation
    if dtype.is_numeric() or dtype == nw.Boolean:
        numbers = _as_numbers(values)
        if not np.isnan(numbers).any():
            typed = nw.new_series("", numbers if dtype.is_float() else np.rint(numbers), backend=library).cast(dtype)
            return series.scatter(rows.tolist(), typed)
    cells = [None if gap else cell for cell, gap in zip(series.to_list(), series.is_null().to_list(), strict=True)]
    filled = nw.new_series("", _filled(cells, rows, values), backend=library)
    if library.is_pandas_like():
        filled = nw.from_native(filled.to_native().set_axis(series.to_native().index), series_only=True)
    fits_enum = isinstance(dtype, nw.Enum) and bool(filled.drop_nulls().is_in(list(dtype.categories)).all())
    return filled.cast(dtype) if fits_enum or dtype == nw.Categorical else filled
