"""A sheet of a workbook as CSV text, so that its titles, totals and markers are handled as any file's are."""

import io
import re
import zipfile
import zlib
from typing import Any

import polars as pl

from granum.runtime.errors import GranumError, warn
from granum.table.encoding import listing
from granum.table.reading.limits import MOST_CELLS, check_shape

MOST_WORKBOOK_BYTES = 1 << 30  # unpacked

_MAIN_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
_DIMENSION = re.compile(rb'dimension ref="\w+:([A-Z]+)(\d+)"')
_FILLED_CELL = re.compile(rb'c r="([A-Z]+)(\d+)"[^>]*(?<!/)>')
_DAY_ZERO = r"^1899-12-3[01] "  # a time of day is stored as a moment of this day


def sheet_as_csv(data: bytes, sheet: str | int | None) -> bytes:
    import fastexcel

    try:
        if data.startswith(b"PK"):
            _check_archive(data)
        book = fastexcel.read_excel(data)
        position, texts = _first_table(book) if sheet is None else _chosen(book, sheet)
        numbers = _load(book, position, "float").to_polars()
    except (fastexcel.FastExcelError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        reason = str(error).partition("\n")[0][:200]
        raise GranumError(f"The workbook is damaged, cut short or locked by a password ({reason}).") from None
    cells = pl.DataFrame([_spelled(*pair) for pair in zip(texts, numbers, strict=True)])
    return cells.write_csv(include_header=False).encode() if cells.width else b""


def _check_archive(data: bytes) -> None:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if not _MAIN_PARTS & set(archive.namelist()):
            raise GranumError("It is a zip archive and not a workbook. Unpack it first.")
        if sum(part.file_size for part in archive.infolist()) > MOST_WORKBOOK_BYTES:
            raise GranumError(f"It unpacks to more than {MOST_WORKBOOK_BYTES >> 30} GiB. Save the sheet as CSV.")
        for name in filter(re.compile(r"xl/worksheets/[^/]+\.xml").fullmatch, archive.namelist()):
            with archive.open(name) as part:
                head = part.read(4096)
                n_rows, n_columns = _extent(_DIMENSION.findall(head))
                if not 0 < n_rows * n_columns <= MOST_CELLS:  # formatting alone can stretch the declared extent
                    way_out = " Delete any stray cell far from the table, or save the sheet as CSV."
                    check_shape(*_extent(_FILLED_CELL.findall(head + part.read())), way_out)


def _extent(cells: list[tuple[bytes, bytes]]) -> tuple[int, int]:
    letters = max((column for column, _ in cells), key=lambda column: (len(column), column), default=b"")
    n_columns = sum((letter - ord("@")) * 26**place for place, letter in enumerate(reversed(letters)))
    return max((int(row) for _, row in cells), default=0), n_columns


def _load(book: Any, position: int, dtype: str) -> Any:
    return book.load_sheet(position, header_row=None, skip_rows=0, dtypes=dtype)


def _chosen(book: Any, sheet: str | int) -> tuple[int, pl.DataFrame]:
    names = book.sheet_names
    positions = {str(k + 1): k for k in range(len(names))} | {name: k for k, name in enumerate(names)}
    position = sheet - 1 if isinstance(sheet, int) else positions.get(sheet, -1)
    if not 0 <= position < len(names):
        raise GranumError(f"It has no sheet {sheet!r}. Its sheets are {listing(names)}.")
    return position, _load(book, position, "string").to_polars()


def _first_table(book: Any) -> tuple[int, pl.DataFrame]:
    """The first sheet that is not hidden, empty or a cover with a few lines of notes."""
    sheets = {position: _load(book, position, "string") for position in range(len(book.sheet_names))}
    sizes = {
        k: sheet.height * sheet.width for k, sheet in sheets.items() if sheet.height and sheet.visible == "visible"
    }
    if not sizes:
        raise GranumError("It is empty.")
    largest = max(sizes.values())
    position = next(k for k, size in sizes.items() if size == largest or (sheets[k].width > 1 and 10 * size > largest))
    if others := [sheets[k].name for k in sizes if k != position]:
        warn(f"The sheet {sheets[position].name!r} was read. Pass sheet=NAME for another: {listing(others)}.")
    return position, sheets[position].to_polars()


def _spelled(texts: pl.Series, numbers: pl.Series) -> pl.Series:
    """The library's text of a number stops at nine decimals, and spells out a large one as if it were a code."""
    long = texts.filter((texts.str.len_bytes() > 18) & numbers.is_not_null())
    spelled_out = [text for text in long if text.lstrip("-").isdigit() and f"{float(text):.0f}" == text]
    is_inexact = (texts.cast(pl.Float64, strict=False) != numbers) | texts.is_in(spelled_out)
    texts = numbers.cast(pl.String).zip_with(is_inexact.fill_null(False), texts)
    is_moment = texts.str.contains(r"^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(\.\d+)?$").fill_null(False)
    if not is_moment.any():
        return texts
    moments = texts.str.replace(_DAY_ZERO, "")
    if moments.filter(is_moment).str.ends_with(" 00:00:00").all():
        moments = moments.str.strip_suffix(" 00:00:00")
    return moments.zip_with(is_moment, texts)
