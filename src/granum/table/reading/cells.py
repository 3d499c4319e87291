"""Cutting a text file into cells, with Polars."""

import csv
import io
from collections import Counter
from collections.abc import Mapping
from itertools import islice
from typing import Any

import numpy as np
import polars as pl

from granum.runtime.errors import GranumError, warn
from granum.table.reading.layout import Layout, rows_of
from granum.table.reading.source import Content
from granum.table.reading.spellings import COMMENT


def column_names(layout: Layout) -> list[str]:
    written = [name.strip() for name in layout.header or [""] * layout.width]
    names = [name or f"column_{position}" for position, name in enumerate(written, 1)]
    if layout.header and not written[0] and "row_id" not in names:
        names[0] = "row_id"  # where pandas and R write their row labels, which no model should learn from
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        first, second, *_ = (position for position, name in enumerate(names, 1) if name == repeated[0])
        raise GranumError(f"Columns {first} and {second} are both named {repeated[0]!r}. Rename one of them.")
    return names


def text_columns(layout: Layout) -> dict[str, Any]:
    """Columns go by their positions until the end, since Polars takes a name such as ^a$ for a pattern."""
    return dict.fromkeys(map(str, range(layout.width)), pl.String)


def parse(content: Content, layout: Layout, dtypes: Mapping[str, Any], gaps: dict[str, str] | None = None) -> Any:
    return pl.read_csv(
        content.for_polars(),
        has_header=False,
        separator=layout.separator,
        skip_lines=layout.first_row - 1,
        schema=dtypes,
        null_values=gaps or None,
        raise_if_empty=False,
    )


def read_cells(content: Content, layout: Layout) -> pl.DataFrame:
    """Every cell as the text that it holds."""
    dtypes = text_columns(layout)
    if layout.is_regular:
        try:
            return parse(content, layout, dtypes)
        except pl.exceptions.PolarsError:
            pass  # the slow parser either copes or can say which line is at fault
    return pl.read_csv(_rewritten(content, layout), has_header=False, schema=dtypes, raise_if_empty=False)


def _rewritten(content: Content, layout: Layout) -> bytes:
    """The rows with regular quotes, line ends and widths."""
    regular = io.StringIO()
    writer = csv.writer(regular)
    for line, cells in rows_of(_body(content, layout), layout.separator, strict=True):
        if line < layout.first_row:
            continue
        if cells and cells[0].startswith(COMMENT) and len(cells) != layout.width:
            cells = [layout.separator.join(cells)]
        if len(cells) > layout.width and "".join(cells[layout.width :]).strip():
            raise GranumError(
                f"Line {line} has {len(cells)} cells but the table has {layout.width} columns. "
                f"Put quotes around any value that holds {layout.separator!r}, or pass separator=MARK."
            )
        writer.writerow(cells[: layout.width] + [""] * (layout.width - len(cells)))
    return regular.getvalue().encode()


def _body(content: Content, layout: Layout) -> str:
    """The text with the lines above the data left empty, so that line numbers hold."""
    lines = io.StringIO(content.data[:].decode(), newline="")
    for _ in range(layout.first_row - 1):
        lines.readline()
    return "\n" * (layout.first_row - 1) + lines.read()


def warn_of_short_rows(content: Content, layout: Layout, table: pl.DataFrame) -> None:
    """Polars fills a short row with gaps at the end, though the cell that it lacks may be any of them."""
    if not 0 < table.to_series(-1).null_count() < table.height:
        return
    n_separators = sum(int(np.count_nonzero(window == ord(layout.separator))) for window in content.windows())
    if content.holds(b'"'):
        texts = (column for column in table if column.dtype == pl.String)
        n_separators -= sum(int(column.str.count_matches(layout.separator, literal=True).sum()) for column in texts)
    if n_separators >= (table.height + (layout.header is not None)) * (layout.width - 1):
        return
    rows = rows_of(_body(content, layout), layout.separator)
    filled = (row for row in rows if "".join(row.cells).strip() and not row.cells[0].startswith((COMMENT, "---")))
    if short := [line for line, cells in islice(filled, table.height) if len(cells) < layout.width]:  # not footnotes
        warn(
            f"Line {short[0]} has fewer than {layout.width} cells (rows like it: {len(short):,}). "
            "The last columns were read as gaps: check that the file is whole and that no cell is out of place."
        )
