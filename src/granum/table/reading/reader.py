"""Reading a table from a file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from granum.runtime.errors import GranumError
from granum.table.reading.arff import read_arff
from granum.table.reading.cells import column_names, read_cells, warn_of_short_rows
from granum.table.reading.columns import Typing, typed_columns
from granum.table.reading.direct import read_directly
from granum.table.reading.expected import Expected
from granum.table.reading.extras import data_rows
from granum.table.reading.json_lines import read_json
from granum.table.reading.layout import Layout, find_layout
from granum.table.reading.markers import find_codes, markers_of, suspicion, with_gaps
from granum.table.reading.options import ReadOptions
from granum.table.reading.source import ARFF, JSON, SVMLIGHT, TEXT, WORKBOOK, Content, Source, opened
from granum.table.reading.svmlight import read_svmlight
from granum.table.reading.words import tidied
from granum.table.reading.workbook import sheet_as_csv
from granum.table.schema import Schema

_MOST_SUSPECTS = 3
_OPTIONS_OF = {
    TEXT: ("separator", "decimal", "encoding", "header", "first_row", "footer"),
    WORKBOOK: ("sheet", "decimal", "header", "first_row", "footer"),
    **dict.fromkeys((ARFF, JSON, SVMLIGHT), ("encoding",)),
}


@dataclass(frozen=True)
class Reading:
    """A table, and how it stood in its file."""

    table: pl.DataFrame
    cells: pl.DataFrame | None = None  # the same rows with nothing typed or tidied
    header: list[str] = field(default_factory=list)  # the names of `cells`, as they were written
    separator: str | None = None  # None for a format that has types of its own
    decimal: str = "."
    encoding: str | None = None
    notes: list[str] = field(default_factory=list)  # each guess that a plain CSV file would not have needed
    missing: tuple[str, ...] = ()  # the markers of gaps that were given or found, for reading later files alike


def read(source: Source, *, schema: Schema | None = None, **overrides: Any) -> pl.DataFrame:
    """Read a table as people really save it: CSV, Excel, Parquet, JSON Lines, ARFF or svmlight, gzipped or not.

    The format, separator, encoding, header line, decimal mark and markers of gaps are found from the content. A column
    becomes numbers only if that loses nothing, so 00123 stays text. What is ambiguous raises an error that names the
    option which settles it.

    Parameters
    ----------
    source : path or open file
        A path is one local file, never a URL or a pattern.
    schema : Schema, optional
        A model's `schema_`, to read the file as that model expects.
    separator : str, optional
        One character, or "tab".
    decimal : {".", ","}, optional
    encoding : str, optional
    header : int, optional
        The line that holds the column names, counted from 1. With 0 they become `column_1`, `column_2` and so on.
    first_row : int, optional
        The line on which the data starts.
    footer : int, optional
        How many rows at the end are not data.
    missing : str or list of str, optional
        More values that mean a gap, such as "-999", or "age=-999" for one column.
    keep : str or list of str, optional
        Values that are real, though they look like a code for a gap or a slip of spelling.
    verbatim : str or list of str, optional
        Columns to keep as the text that is in the file.
    sheet : str or int, optional
        The name of a workbook's sheet, or its position from 1.

    Examples
    --------
    >>> import io
    >>> import granum as gr
    >>> gr.read(io.StringIO("Prices, 2026\\n\\ncode;price\\n00123;1,5\\n00124;NA\\n")).rows()
    [('00123', 1.5), ('00124', None)]
    """
    return read_file(source, schema, ReadOptions.of(overrides)).table


def read_file(
    source: Source, schema: Schema | None, options: ReadOptions, *, keep_cells: bool = False, adopt_codes: bool = True
) -> Reading:
    """Without `adopt_codes`, as when a model brings its own markers, a code such as -200 is only pointed out."""
    expected = Expected.of(schema)
    with _named_in_errors(source), opened(source, options.encoding) as content:
        form = TEXT if options.separator and content.form == SVMLIGHT else content.form
        for name in (*_OPTIONS_OF[TEXT], "sheet"):
            if (value := getattr(options, name)) is not None and name not in _OPTIONS_OF.get(form, ()):
                raise GranumError(f"It is {form}, to which {name}={value!r} does not apply. Leave that out.")
        if form == WORKBOOK:
            sheet = Content(sheet_as_csv(content.data[:], options.sheet))
            reading = _read_text(sheet, replace(options, separator=","), expected, keep_cells)
        elif form == TEXT:
            reading = _read_text(content, options, expected, keep_cells)
        else:
            cells = _read_typed(content, expected)
            reading = Reading(cells.rename(expected.renames(cells.columns)), cells, cells.columns)
            if form == JSON:
                reading.notes.extend(_slip_notes(cells))
    return _with_markers(reading, options, adopt_codes and form in (TEXT, WORKBOOK))


@contextmanager
def _named_in_errors(source: Source) -> Iterator[None]:
    name = source if isinstance(source, str | os.PathLike) else getattr(source, "name", "the input")
    try:
        yield
    except GranumError as error:
        raise GranumError(f"Cannot read {name}. {error}") from None
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        reason = str(error).strip().partition("\n")[0][:200]
        raise GranumError(f"Cannot read {name}. It is damaged or cut short ({reason}).") from error


def _read_typed(content: Content, expected: Expected) -> pl.DataFrame:
    if content.form == ARFF:
        return read_arff(content.data[:].decode())
    if content.form == SVMLIGHT:
        return read_svmlight(content.data[:], expected.numbers | expected.texts)
    return read_json(content) if content.form == JSON else pl.read_parquet(content.for_polars())


def _slip_notes(table: pl.DataFrame) -> list[str]:
    """JSON has types and is not reinterpreted, but it may have been typed by hand."""
    slips = [
        f"{rare!r} and {usual!r} in {column.name!r}"
        for column in table
        if column.dtype == pl.String
        for rare, usual in tidied(column.alias(""), (), (), None, is_ascii=False).respelled.items()
    ]
    return [f"kept apart, as JSON's values are: {', '.join(slips[:3])}"] if slips else []


def _read_text(content: Content, options: ReadOptions, expected: Expected, keep_cells: bool) -> Reading:
    content, layout = find_layout(content, options, expected.keys)
    notes = _layout_notes(content, layout)
    renames = expected.renames(column_names(layout))
    names = [renames.get(name, name) for name in column_names(layout)]
    typing = Typing(names, layout.separator, options, expected, content.is_ascii)
    cells = None
    if keep_cells or (rows := read_directly(content, layout, typing)) is None:
        rows = cells = data_rows(read_cells(content, layout), layout, options.footer, notes)
    warn_of_short_rows(content, layout, rows)
    table, decimal = typed_columns(rows, typing, notes)
    header = layout.header or names
    # Separators at the start or end of each line leave columns with no name and no values.
    kept = [new.alias(name) for new, name, own in zip(table, names, header, strict=True) if own.strip() or new.count()]
    return Reading(pl.DataFrame(kept), cells, header, layout.separator, decimal, content.encoding, notes)


def _layout_notes(content: Content, layout: Layout) -> list[str]:
    notes = []
    if content.encoding not in (None, "utf-8-sig"):
        notes.append(f"encoding {content.encoding}")
    if layout.is_aligned:
        notes.append("columns set apart by spaces")
    elif layout.separator != ",":
        notes.append(f"separator {layout.separator!r}")
    if layout.header is None:
        notes.append(f"no header, so the columns are column_1 to column_{layout.width}")
    if layout.skipped:
        notes.append(f"lines left out above the data: {', '.join(map(str, layout.skipped))}")
    return notes


def _with_markers(reading: Reading, options: ReadOptions, adopt_codes: bool) -> Reading:
    table, found, suspects = with_gaps(reading.table, options.missing, options.verbatim), [], []
    for code in find_codes(table, options.keep):
        if adopt_codes and len(code.columns) > 1:
            found += markers_of(code, table)
        else:
            suspects.append(suspicion(code))
    notes, missing = [*reading.notes, *suspects[:_MOST_SUSPECTS]], tuple(dict.fromkeys([*options.missing, *found]))
    return replace(reading, table=with_gaps(table, found, options.verbatim), notes=notes, missing=missing)
