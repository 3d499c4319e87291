"""The columns that say whose a row is and when it was, as plain arrays."""

from numbers import Integral
from typing import Any

import numpy as np

from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.sampling.tables import count_rows, find_column
from granum.table.columns import CategoryColumn, DateColumn, NumberColumn
from granum.table.roles import infer_column
from granum.table.source import open_column, open_table
from granum.table.spelling import spelled
from granum.table.targets import n_values
from granum.table.values import Levels, Numbers, Times, Values


def column_of(table: Any, given: Any, parameter: str) -> Values:
    """The column of `table` that `given` names, or `given` itself if it is a value for each row."""
    if isinstance(given, str | Integral):
        source = open_table(table)
        return source.column(find_column(source, given))
    values = given if isinstance(given, Numbers | Times | Levels) else open_column(given, parameter)
    if n_values(values) != (n_rows := count_rows(table)):
        raise GranumError(f"The table has {n_rows:,} rows but {parameter} has {n_values(values):,}.")
    return values


def sorted_codes(values: Values) -> tuple[Array, list[Any]]:
    """Each row's place among the distinct values, or -1 for a blank, in an order that no container changes."""
    if not isinstance(values, Levels):
        levels = values.as_levels()
        return levels.codes, levels.values
    levels = spelled(values)[0]
    order = sorted(range(len(levels.values)), key=levels.values.__getitem__)
    return levels.spread(np.argsort(np.array(order, np.intp)), -1), [levels.values[place] for place in order]


def group_codes(values: Values) -> Array:
    """Each row's group, from 0. A row with a blank is a group of its own."""
    codes, distinct = sorted_codes(values)
    return np.where(codes < 0, len(distinct) + np.cumsum(codes < 0) - 1, codes)


def moments(values: Values) -> Array:
    """A number for each row that grows with its time."""
    if isinstance(values, Levels):
        values = _read_times(values)
    if (blank := values.missing()).any():
        raise GranumError(
            f"time is blank or unreadable in {blank.sum():,} of {len(blank):,} rows, first at position"
            f" {blank.argmax()}, so they are neither earlier nor later. Fill or drop those rows."
        )
    return values.values


def _read_times(levels: Levels) -> Numbers | Times:
    try:
        column, values = infer_column("time", levels, None, False, None, max_words=1)
    except GranumError as error:
        raise GranumError(f"{str(error).partition(' Give it')[0]} Write the dates as year-month-day.") from None
    if isinstance(column, DateColumn):
        return values if isinstance(values, Times) else column.read(values.as_levels())[0]
    if isinstance(column, NumberColumn) or (isinstance(column, CategoryColumn) and column.ordered):
        numbers = np.empty((len(levels.codes), 1))
        column.write(values, numbers)
        return Numbers(numbers[:, 0])
    raise GranumError(f"time must hold dates, numbers or ordered categories; got {levels.values[0]!r:.50}.")
