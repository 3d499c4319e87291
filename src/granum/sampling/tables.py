"""Taking rows or a column from a table, and leaving it the type that it was."""

from collections.abc import Collection, Mapping, Sequence
from numbers import Integral
from typing import Any

import narwhals as nw
import numpy as np
from scipy import sparse

from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.table.encoding import listing, suggestion
from granum.table.source import Source, open_table


def count_rows(table: Any) -> int:
    if isinstance(table, Mapping):
        return min(map(len, table.values()), default=0)
    if isinstance(table, str) or not (sparse.issparse(table) or hasattr(table, "__len__")):
        raise GranumError(f"Expected a dataframe, an array or a list of rows; got a {type(table).__name__}.")
    return table.shape[0] if sparse.issparse(table) else len(table)


def take_rows(table: Any, rows: Array) -> Any:
    if isinstance(table, Mapping):
        return {name: take_rows(column, rows) for name, column in table.items()}
    if isinstance(table, list | tuple):
        return type(table)(map(table.__getitem__, rows.tolist()))
    if isinstance(table, range):
        return np.asarray(table)[rows]
    if sparse.issparse(table):
        return table.tocsr()[rows].asformat(table.format)
    if hasattr(table, "take") and not isinstance(table, np.ndarray):  # pandas and Arrow
        return table.take(rows)
    return table[rows]


def find_column(source: Source, column: Any) -> int:
    """The position of a column that is given by name, or by position."""
    names = source.names or ()
    if names.count(str(column)) > 1:
        raise GranumError(f"The table has more than one column named {column!r}. Rename or drop the extra ones.")
    if str(column) in names:
        return names.index(str(column))
    if isinstance(column, Integral) and -source.n_columns <= int(column) < source.n_columns:
        return int(column) % source.n_columns
    known = f" Its columns are {listing(names)}." if names else f" Give a position below {source.n_columns}."
    raise GranumError(f"The table has no column {column!r}.{suggestion(str(column), names) or known}")


def named_columns(table: Any, given: Any) -> list[int] | None:
    """The positions of the column or list of columns that `given` names; None if it is values for the rows."""
    if isinstance(given, str | Integral):
        return [find_column(open_table(table), given)]
    if not (isinstance(given, list | tuple) and given and all(isinstance(name, str) for name in given)):
        return None
    try:
        source = open_table(table)
    except GranumError:
        return None
    if not source.names or len(set(given)) < len(given):
        return None
    if len(given) == source.n_rows and not set(given) <= set(source.names):
        return None
    return [find_column(source, name) for name in given]


def select_columns(table: Any, positions: Sequence[int]) -> Any:
    def chosen(items: Any) -> list[Any]:
        return list(map(list(items).__getitem__, positions))

    if isinstance(table, Mapping):
        return dict(chosen(table.items()))
    if isinstance(table, list | tuple):
        if isinstance(table[0], Mapping):
            names = chosen(dict.fromkeys(key for row in table for key in row))
            return {name: [row.get(name) for row in table] for name in names}
        return list(map(chosen, table))
    if hasattr(table, "iloc"):
        return table.iloc[:, list(positions)]
    if isinstance(frame := nw.from_native(table, eager_only=True, pass_through=True), nw.DataFrame):
        return frame[:, list(positions)].to_native()
    if isinstance(table, np.ndarray) and table.dtype.names:
        return table[chosen(table.dtype.names)]
    return (table.tocsr() if sparse.issparse(table) else np.asarray(table))[:, list(positions)]


def without_columns(table: Any, positions: Collection[int]) -> Any:
    if not positions:
        return table
    others = select_columns(table, [j for j in range(open_table(table).n_columns) if j not in positions])
    if isinstance(others, Mapping) and not isinstance(table, Mapping):
        return [{name: cell for name, cell in row.items() if name in others} for row in table]
    return others


def without_column(table: Any, position: int) -> Any:
    return without_columns(table, [position])
