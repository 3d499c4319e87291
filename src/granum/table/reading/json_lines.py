"""JSON with a record on each line, or with one list of records."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import polars as pl

from granum.runtime.errors import GranumError
from granum.table.reading.limits import check_shape
from granum.table.reading.source import Content

_PROBE_BYTES = 1 << 16
_NEXT_VALUE = re.compile(r"\S")


def read_json(content: Content) -> pl.DataFrame:
    """A record inside a record gives columns such as `address.town`."""
    table, records = _with_polars(content), []
    if table is None:
        table = _table_of(records := _records(content.data[:].decode()))
    if table.height == 1 and all(dtype.is_nested() for dtype in table.dtypes):
        raise GranumError("It holds one JSON object and not rows. Save a list of records, or a record on each line.")
    columns = [flat for column in table for flat in _flattened(column)]
    if repeated := [name for name, count in Counter(column.name for column in columns).items() if count > 1]:
        raise GranumError(f"Two fields are both named {repeated[0]!r}. Rename one of them.")
    # Polars orders fields as its threads meet them, so the first record decides, and then the alphabet.
    first = _table_of(records[:1] or _records(_first_line(content)))
    places = {flat.name: k for k, flat in enumerate(flat for column in first for flat in _flattened(column))}
    return pl.DataFrame(sorted(columns, key=lambda column: (places.get(column.name, len(places)), column.name)))


def _first_line(content: Content) -> str:
    return found[0].decode() if (found := re.search(rb"\S[^\n]*", content.data)) else ""


def _with_polars(content: Content) -> pl.DataFrame | None:
    """None for what Polars does not take: a list, NaN, a field of several types, or a fault whose line is wanted."""
    if content.data[:_PROBE_BYTES].lstrip().startswith(b"["):
        return None
    try:
        schema = pl.scan_ndjson(content.for_polars(), infer_schema_length=None).collect_schema()
        check_shape(sum(int((window == ord("\n")).sum()) for window in content.windows()), len(schema))
        return pl.read_ndjson(content.for_polars(), schema=schema)
    except pl.exceptions.PolarsError:
        return None


def _records(text: str) -> list[dict[str, Any]]:
    decoder, records, end = json.JSONDecoder(), list[Any](), 0
    try:
        while start := _NEXT_VALUE.search(text, end):
            value, end = decoder.raw_decode(text, start.start())
            found = value if isinstance(value, list) and not records else [value]
            if not all(isinstance(record, dict) for record in found):
                raise json.JSONDecodeError("Expecting a record in braces", text, start.start())
            records += found
    except json.JSONDecodeError as error:
        raise GranumError(f"Its JSON is broken on line {error.lineno} ({error.msg}).") from None
    except (RecursionError, ValueError):
        raise GranumError("Its JSON is nested too deeply, or holds a number with thousands of digits.") from None
    return records


def _table_of(records: list[dict[str, Any]]) -> pl.DataFrame:
    names = list(dict.fromkeys(name for record in records for name in record))
    check_shape(len(records), len(names))
    return pl.DataFrame([_column(name, [record.get(name) for record in records]) for name in names])


def _column(name: str, values: list[Any]) -> pl.Series:
    """Values of several types become text, so that none is lost."""
    values = [None if value != value else value for value in values]
    types = set(map(type, values)) - {type(None)}
    if types == {dict} and any(values):
        return _table_of([value or {} for value in values]).to_struct(name)
    try:
        if types == {int, float}:
            return pl.Series(name, values, pl.Float64)
        if len(types) <= 1:
            return pl.Series(name, values)
    except (TypeError, OverflowError, pl.exceptions.PolarsError):
        pass
    texts = [value if isinstance(value, str | None) else json.dumps(value, ensure_ascii=False) for value in values]
    return pl.Series(name, texts, pl.String)


def _flattened(column: pl.Series) -> Iterator[pl.Series]:
    if column.dtype == pl.Struct:
        for field in column.struct.unnest():
            yield from _flattened(field.alias(f"{column.name}.{field.name}"))
    else:
        yield column.cast(pl.String) if column.dtype in (pl.Int128, pl.UInt128, pl.Null) else column
