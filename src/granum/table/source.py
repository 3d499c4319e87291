"""Whatever the user passes as X, as rows and columns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import methodcaller
from os import PathLike
from typing import Any

import numpy as np
from scipy import sparse

from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.table.containers import from_arrow, from_pandas, from_polars, from_series, is_instance
from granum.table.values import Levels, Numbers, Times, Values, from_array, from_objects


@dataclass(frozen=True)
class Source:
    """A table whose columns are read on demand."""

    n_rows: int
    n_columns: int
    names: tuple[str, ...] | None  # None if columns are known by position alone
    column: Callable[[int], Values]
    matrix: Any = None  # all the columns, if they are one numeric array or one checked CSR array

    def take(self, rows: Array) -> "Source":
        if self.matrix is not None:
            return _from_matrix(self.matrix[rows], self.names)
        return Source(len(rows), self.n_columns, self.names, lambda j: self.column(j).take(rows))


def open_table(data: Any) -> Source:
    if isinstance(data, Source):
        return data
    if isinstance(data, np.ndarray):
        return _from_numpy(data)
    if sparse.issparse(data):
        return _from_matrix(checked_csr(data), None)
    if is_instance(data, "pandas", "DataFrame"):
        return _from_pandas(data)
    if is_instance(data, "polars", "DataFrame"):
        columns = data.get_columns()
        return Source(data.height, len(columns), tuple(data.columns), lambda j: from_polars(columns[j]))
    if is_instance(data, "pyarrow", "Table", "RecordBatch"):
        return Source(data.num_rows, data.num_columns, tuple(data.column_names), lambda j: from_arrow(data.column(j)))
    if is_instance(data, "polars", "LazyFrame"):
        raise GranumError("X is a Polars LazyFrame. Pass X.collect().")
    if isinstance(data, str | PathLike):
        raise GranumError(f"X must be a table; got {data!r}. If that is a file, pass granum.read({data!r}).")
    if isinstance(data, Mapping):
        return _from_columns(data)
    if isinstance(data, list | tuple):
        return _from_rows(data)
    if hasattr(data, "__array__"):
        return _from_numpy(np.asarray(data))
    raise GranumError(f"X must be a dataframe, an array, a sparse matrix or a list of rows; got {type(data).__name__}.")


def open_column(data: Any, what: str) -> Values:
    """The values of a series, a one-dimensional array or a list. `what` names it in an error."""
    if isinstance(data, Numbers | Times | Levels):
        return data
    if (values := from_series(data)) is not None:
        return values
    if isinstance(data, list | tuple | range):
        return from_objects(data)
    array = np.asanyarray(data)
    if array.ndim != 1:
        seen = f"shape {array.shape}" if array.ndim else repr(data)[:80]
        raise GranumError(f"{what} must be one column, with a value for each row; got {seen}.")
    return from_array(array)


def _from_matrix(matrix: Any, names: tuple[str, ...] | None) -> Source:
    def column(j: int) -> Values:
        return from_array(matrix[:, j] if isinstance(matrix, np.ndarray) else matrix[:, [j]].toarray()[:, 0])

    return Source(matrix.shape[0], matrix.shape[1], names, column, matrix)


def _from_numpy(array: Array) -> Source:
    if array.dtype.names and array.ndim == 1:
        return _from_columns({name: array[name] for name in array.dtype.names})
    if array.ndim != 2:
        raise _not_two_dimensional(array.shape)
    if isinstance(array, np.ma.MaskedArray):
        array = np.ma.filled(array.astype(np.float64), np.nan) if array.dtype.kind in "biuf" else array
    if array.dtype.kind in "biuf":
        return _from_matrix(np.asarray(array), None)
    return Source(array.shape[0], array.shape[1], None, lambda j: from_array(array[:, j]))


def _not_two_dimensional(shape: tuple[int, ...]) -> GranumError:
    return GranumError(
        f"X must have rows and columns; got shape {shape}. Reshape your data: X.reshape(-1, 1) or table[['name']] for"
        " one column, X.reshape(1, -1) or [row] for one row, X.reshape(len(X), -1) for images."
    )


def _from_pandas(frame: Any) -> Source:
    labels = frame.columns.tolist()
    names = None if labels == list(range(len(labels))) else tuple(map(str, labels))
    dtypes = set(frame.dtypes.tolist()) if labels else set()
    if len(dtypes) == 1 and isinstance(dtype := next(iter(dtypes)), np.dtype) and dtype.kind in "biuf":
        return _from_matrix(frame.to_numpy(), names)
    if dtypes and all(is_instance(dtype, "pandas", "SparseDtype") and dtype.fill_value == 0 for dtype in dtypes):
        return _from_matrix(checked_csr(frame.sparse.to_coo()), names)
    columns = [series for _, series in frame.items()]  # here, since pandas does not promise that threads can index
    return Source(len(frame), len(labels), names, lambda j: from_pandas(columns[j]))


def _from_columns(table: Mapping[Any, Any]) -> Source:
    for name, cells in table.items():
        if isinstance(cells, str) or not hasattr(cells, "__len__"):
            raise GranumError(f"Column {name!r} must be a list of values; got {cells!r}. For one row, pass [row].")
    names, columns = tuple(map(str, table)), list(table.values())
    lengths = dict(zip(map(len, columns), names, strict=True))
    if len(lengths) > 1:
        seen = ", ".join(f"{name!r} has {length}" for length, name in lengths.items())
        raise GranumError(f"Every column must have the same number of rows, but {seen}.")
    return Source(next(iter(lengths), 0), len(names), names, lambda j: open_column(columns[j], f"Column {names[j]!r}"))


def _from_rows(rows: Sequence[Any]) -> Source:
    kinds = set(map(type, rows))
    if kinds and all(issubclass(kind, Mapping) for kind in kinds):
        names = dict.fromkeys(chain.from_iterable(rows))
        return _from_columns({name: list(map(methodcaller("get", name), rows)) for name in names})
    if not kinds or any(issubclass(kind, str | bytes) or not hasattr(kind, "__len__") for kind in kinds):
        raise _not_two_dimensional((len(rows),))
    if len(widths := set(map(len, rows))) > 1:
        raise GranumError(f"Every row of X must have the same length; got lengths from {min(widths)} to {max(widths)}.")
    if all(issubclass(kind, np.ndarray) for kind in kinds) or set(map(type, chain.from_iterable(rows))) <= {float}:
        return _from_numpy(np.array(rows))
    columns = list(zip(*rows, strict=True))
    return Source(len(rows), len(columns), None, lambda j: from_objects(columns[j]))


def checked_csr(matrix: Any) -> Any:
    """A CSR array of floats that kernels can follow unchecked. It shares the user's arrays where it can."""
    if matrix.ndim != 2:
        raise _not_two_dimensional(matrix.shape)
    if matrix.dtype.kind == "c":
        raise GranumError("Complex data not supported. Give the real and imaginary parts a column each.")
    try:
        # SciPy's conversions trust the indices too, and its checks rewrite attributes: check a new shell first.
        if matrix.format in ("csr", "csc", "bsr"):
            shell = getattr(sparse, f"{matrix.format}_array")
            matrix = shell((matrix.data, matrix.indices, matrix.indptr), shape=matrix.shape)
            matrix.check_format(full_check=True)
            if (np.diff(matrix.indptr) < 0).any():
                raise ValueError("indptr must not decrease")
        elif matrix.format == "coo":
            matrix = sparse.coo_array((matrix.data, matrix.coords), shape=matrix.shape)
    except ValueError as error:
        raise GranumError(f"X is a damaged sparse matrix ({error}). Build it again.") from None
    rows = matrix if matrix.format == "csr" else sparse.csr_array(matrix)
    rows = rows.astype(float_type(rows.dtype), copy=False)
    if not (rows.has_canonical_format and rows.data.flags.c_contiguous and rows.indices.flags.c_contiguous):
        rows = rows.tocsc().tocsr() if rows.shape[1] < rows.nnz else rows.copy()  # a round trip sorts in linear time
        rows.sum_duplicates()
    return rows


def float_type(dtype: np.dtype[Any]) -> type:
    """float32 if it holds every value of `dtype` exactly, else float64."""
    return np.float32 if dtype.itemsize <= (4 if dtype.kind == "f" else 2) else np.float64
