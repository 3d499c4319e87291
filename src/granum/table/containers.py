"""The columns of pandas, Polars and Arrow, read by each library's own means.

No library is imported here: an object can only be its frame if the user has loaded it. So pandas and Arrow stay
optional, and Polars, which hangs in a forked child, runs only for its own input.
"""

import sys
from typing import Any

import numpy as np

from granum.table.values import (
    NO_TIME,
    Levels,
    Numbers,
    Times,
    Values,
    from_array,
    from_objects,
    without_nulls,
    zone_name,
)

_FEW_ROWS = 2000  # below this a Python dict numbers the strings sooner than Polars plans a query


def is_instance(data: object, library: str, *classes: str) -> bool:
    module = sys.modules.get(library)
    return module is not None and isinstance(data, tuple(getattr(module, name, ()) for name in classes))


def from_series(series: Any) -> Values | None:
    """The values of any library's column, or None if this is not one."""
    if is_instance(series, "pandas", "Series", "Index", "Categorical"):
        return from_pandas(series if hasattr(series, "iloc") else sys.modules["pandas"].Series(series))
    if is_instance(series, "polars", "Series"):
        return from_polars(series)
    if is_instance(series, "pyarrow", "Array", "ChunkedArray"):
        return from_arrow(series)
    return None


def from_pandas(series: Any) -> Values:
    pandas, dtype = sys.modules["pandas"], series.dtype
    if isinstance(dtype, np.dtype):
        return _from_pandas_objects(series.to_numpy()) if dtype.kind == "O" else from_array(series.to_numpy())
    array = series.array
    if isinstance(dtype, pandas.CategoricalDtype):
        categories = dtype.categories
        values = list(categories.to_numpy()) if categories.dtype.kind == "f" else categories.tolist()
        return Levels(array.codes, values, declared=True, ordered=bool(dtype.ordered))
    if isinstance(dtype, pandas.DatetimeTZDtype):
        return Times(array.tz_convert(None).to_numpy().astype("M8[us]", copy=False).view(np.int64), zone_name(dtype.tz))
    if isinstance(dtype, pandas.PeriodDtype):
        return from_array(array.to_timestamp().to_numpy())
    if isinstance(array, pandas.arrays.ArrowExtensionArray):
        return from_arrow(sys.modules["pyarrow"].array(array))
    if dtype.kind in "biuf" and hasattr(dtype, "numpy_dtype"):
        if dtype.kind == "f":
            return Numbers(array.to_numpy(dtype.numpy_dtype, na_value=np.nan))
        return Numbers(array.to_numpy(dtype.numpy_dtype, na_value=0), array.isna())
    return _from_pandas_objects(np.asarray(array)) if dtype.kind == "O" else from_array(np.asarray(array))


def _from_pandas_objects(cells: Any) -> Values:
    pandas = sys.modules["pandas"]
    if pandas.api.types.infer_dtype(cells, skipna=True) != "string":
        return from_array(cells)
    codes, distinct = pandas.factorize(cells)
    return Levels(codes, distinct.tolist())


def from_polars(series: Any) -> Values:
    polars, dtype = sys.modules["polars"], series.dtype
    if dtype.is_float() or dtype.is_decimal() or dtype in (polars.Int128, polars.UInt128):
        return Numbers((series if dtype.is_float() else series.cast(polars.Float64)).to_numpy())
    if dtype.is_integer() or dtype == polars.Boolean:
        if not series.has_nulls():
            return Numbers(series.to_numpy())
        return Numbers(series.fill_null(strategy="zero").to_numpy(), series.is_null().to_numpy())
    if dtype == polars.Enum:
        return Levels(_polars_codes(series), dtype.categories.to_list(), declared=True, ordered=True)
    if dtype == polars.String or dtype == polars.Categorical:
        return _polars_strings(series, declared=dtype != polars.String)
    if dtype == polars.Datetime:
        return Times(series.to_numpy().astype("M8[us]", copy=False).view(np.int64), dtype.time_zone)
    if dtype == polars.Date or dtype == polars.Duration:
        return from_array(series.to_numpy())
    if dtype == polars.Time:
        return Numbers(series.to_physical().to_numpy() / 1e9)
    return from_objects(series.to_list())


def _polars_codes(series: Any) -> Any:
    codes = series.to_physical()
    return (codes.cast(sys.modules["polars"].Int32).fill_null(-1) if codes.has_nulls() else codes).to_numpy()


def _polars_strings(series: Any, declared: bool) -> Levels:
    if len(series) < _FEW_ROWS:
        found = from_objects(series.to_list()).as_levels()
        return Levels(found.codes, found.values, declared)
    polars = sys.modules["polars"]
    distinct = series.unique().drop_nulls().cast(polars.String)
    return Levels(_polars_codes(series.cast(polars.Enum(distinct))), distinct.to_list(), declared)


def from_arrow(column: Any) -> Values:
    arrow = sys.modules["pyarrow"]
    kind, types = column.type, arrow.types
    if types.is_floating(kind) or types.is_duration(kind) or types.is_date(kind):
        return from_array(column.to_numpy(zero_copy_only=False))
    if types.is_integer(kind) or types.is_boolean(kind):
        if not column.null_count:
            return Numbers(column.to_numpy(zero_copy_only=False))
        filled = column.fill_null(False if types.is_boolean(kind) else 0)
        return Numbers(filled.to_numpy(zero_copy_only=False), column.is_null().to_numpy(zero_copy_only=False))
    if types.is_timestamp(kind):
        micros = column.cast(arrow.timestamp("us", kind.tz), safe=False).cast(arrow.int64())
        return Times(micros.fill_null(NO_TIME).to_numpy(), kind.tz)
    if types.is_dictionary(kind):
        return without_nulls(_arrow_levels(column, declared=True))
    if types.is_string(kind) or types.is_large_string(kind):
        return _arrow_levels(column.dictionary_encode(), declared=False)
    return from_objects(column.to_pylist())


def _arrow_levels(column: Any, declared: bool) -> Levels:
    if hasattr(column, "chunks"):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    codes = column.indices.cast("int32").fill_null(-1) if column.null_count else column.indices
    return Levels(codes.to_numpy(), column.dictionary.to_pylist(), declared, bool(column.type.ordered))
