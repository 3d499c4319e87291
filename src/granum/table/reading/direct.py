"""The short way through a clean file: Polars parses its numbers directly, and we then prove that nothing was lost.

The result is always the one that reading every cell as text would have given.
"""

import re
from collections import Counter
from collections.abc import Callable
from math import isnan
from typing import Any

import numpy as np
import polars as pl

from granum.runtime.threads import parallel_map
from granum.table.reading.cells import parse, text_columns
from granum.table.reading.columns import Typing
from granum.table.reading.extras import may_hold_extras
from granum.table.reading.layout import Layout
from granum.table.reading.source import Content
from granum.table.reading.spellings import GAPS_AMONG_NUMBERS

_INTEGER = re.compile(r"-?(0|[1-9][0-9]{0,17})")
_FLOAT = re.compile(r"-?(0|[1-9][0-9]{0,14})?(\.[0-9]+)?(?<=[0-9])([eE][-+]?[0-9]+)?")
_MAY_BE_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2}\.[0-9]{3}")


def read_directly(content: Content, layout: Layout, typing: Typing) -> pl.DataFrame | None:
    """The rows with their plain numbers parsed; None if more care is needed."""
    if not layout.is_regular or layout.width == 1 or typing.options.footer or typing.options.missing:
        return None
    if content.data[-8:].rstrip(b"\r\n").endswith((b'\n"', f'{layout.separator}"'.encode())):
        return None  # cut short just after a quote opens, where Polars' number parser panics
    dtypes, gaps = _guess_types(layout, typing)
    if all(dtype == pl.String for dtype in dtypes.values()):
        return None
    try:
        jobs: list[Callable[[], Any]] = [lambda: parse(content, layout, dtypes, gaps), lambda: _scan(content, layout)]
        table, n_doubtful = parallel_map(lambda job: job(), jobs)
    except pl.exceptions.PolarsError:
        return None
    if table.is_empty() or may_hold_extras(table, layout) or _may_have_blank_rows(table):
        return None
    if n_doubtful and not _are_in_text(n_doubtful, table, layout):
        return None
    with_nan = [column.fill_nan(None) for column in table if column.dtype == pl.Float64 and isnan(column.sum())]
    return table.with_columns(with_nan) if with_nan else table


def _guess_types(layout: Layout, typing: Typing) -> tuple[dict[str, Any], dict[str, str]]:
    """Each column's type by the first rows, and the marker of its gaps."""
    dtypes: dict[str, Any] = text_columns(layout)
    gaps = {}
    markers_in_file = Counter[str]()
    for position, key in enumerate(dtypes):
        cells = {row.cell(position) for row in layout.sample}
        values = cells - GAPS_AMONG_NUMBERS
        if typing.wants_text(typing.names[position]) or not values:
            continue
        if all(map(_INTEGER.fullmatch, values)):
            dtypes[key] = pl.Int64
        elif typing.options.decimal != "," and all(map(_FLOAT.fullmatch, values)) and any(map(_settles_point, values)):
            dtypes[key] = pl.Float64
        else:
            continue
        markers_in_file.update(markers := cells - values - {""})
        gaps[key] = min(markers, default="")
    usual = max(sorted(markers_in_file), key=markers_in_file.__getitem__, default=None)
    if usual is None and any(cell == "NA" for row in layout.sample for cell in row.cells):
        usual = "NA"
    return dtypes, {key: marker or usual for key, marker in gaps.items()} if usual else {}


def _settles_point(value: str) -> bool:
    return "." in value and not _MAY_BE_THOUSANDS.fullmatch(value)


def _may_have_blank_rows(table: pl.DataFrame) -> bool:
    numbers = [column for column in table if column.dtype != pl.String]
    if not all(column.has_nulls() for column in numbers):
        return False
    rest = table.filter(pl.all_horizontal(column.is_null() for column in numbers)).select(pl.col(pl.String))
    return not rest.width or rest.select(pl.all_horizontal(pl.all().str.strip_chars().fill_null("") == "").any()).item()


def _scan(content: Content, layout: Layout) -> int:
    """How many cells might start as 007 does, perhaps after spaces.

    Polars would read 007 as 7. If the header and the text columns hold all such cells, no column of numbers has one.
    """
    separator = ord(layout.separator)
    opens_cell = np.isin(np.arange(256), [separator, *b'\n"'])
    is_blank = np.isin(np.arange(256), [code for code in b" \t" if code != separator])
    count = int(layout.header is None and re.match(rb"[ \t]?0\d", content.data[:3]) is not None)
    count += re.match(rb'[\n"%b]0\d' % re.escape(layout.separator).encode(), content.data[:3]) is not None
    for window in content.windows(overlap=3):
        # Line ends, quotes, blanks and commas all sort below "-", so one comparison finds them, among a few others.
        is_doubtful = window[1:-2] < ord("-")
        if separator >= ord("-"):
            is_doubtful |= window[1:-2] == separator
        is_doubtful &= window[2:-1] == ord("0")
        is_doubtful &= window[3:] >= ord("0")
        if is_doubtful.any():
            (places,) = is_doubtful.nonzero()
            earlier, before = window[places], window[places + 1]
            starts_cell = opens_cell[before] | (is_blank[before] & (opens_cell | is_blank)[earlier])
            count += int(np.count_nonzero(starts_cell & (window[places + 3] <= ord("9"))))
    return count


def _are_in_text(n_doubtful: int, table: pl.DataFrame, layout: Layout) -> bool:
    """Whether the header and the text columns account for that count. Prose may hold some that look alike as bytes."""
    opener, blank = re.escape(layout.separator) + '\n"', " \t".replace(layout.separator, "")
    n_doubtful -= len(re.findall(f"[{opener}][{blank}]*0[0-9]", layout.separator.join(layout.header or ())))
    pattern = f"(?:^|[{opener}])[{blank}]*0[0-9]"
    texts = [column for column in table if column.dtype == pl.String]
    for column in sorted(texts, key=lambda column: -column.head(1000).str.contains(pattern).sum()):
        if n_doubtful > 0:
            n_doubtful -= int(column.str.count_matches(pattern).sum())
    return n_doubtful == 0
