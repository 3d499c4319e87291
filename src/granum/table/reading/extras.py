"""The rows of a text file that are not data: blanks, rules, comments, repeats of the header, totals and footnotes."""

import re
from collections.abc import Sequence
from typing import Any

import polars as pl

from granum.runtime.errors import warn
from granum.table.reading.layout import Layout
from granum.table.reading.numbers import plain_numbers
from granum.table.reading.spellings import COMMENT, NUMBER, looks_like_number

_SUM = r"(?:totals?|sum|summe|gesamt|totale|totaal)"
_MEAN = r"(?:average|avg|mean|mittelwert|moyenne)"
_SUMMARY = rf"(?i)^\s*(?:(?:sub-?)?{_SUM}(?:[ :].*)?|.* (?:sub-?)?totals?:?|{_MEAN}:?)\s*$"
_RULE = re.compile(r"[-=+:\s]*")
_CLOSING = re.compile(r"```|\x1a|\(\d+ rows?\)|[-=+]{3,}")  # from Markdown, DOS and database shells
_FOOTNOTE = re.compile(r"(?i)(?:sources?|notes?|quelle|(?:generated|exported|printed)(?: \w+)?) ?:|\*+ ?\w+ \w|© ")
_MOST_FOOTNOTES = 20
_EDGES = " \t\u00a0\u202f\u3000\ufeff"


def data_rows(cells: pl.DataFrame, layout: Layout, footer: int | None, notes: list[str]) -> pl.DataFrame:
    if footer is None and cells.width > 1 and (n_footnotes := _count_footnotes(cells)):
        filled = [text for row in cells.tail(n_footnotes).rows() if (text := _texts(row)[0])]
        if told := [text for text in filled if not _CLOSING.fullmatch(text)]:
            warn(f"The notes below the table, from {told[0][:60]!r} on, were left out. Pass footer=0 to keep them.")
        cells = cells.head(cells.height - n_footnotes)
    first = cells.to_series(0).str.strip_chars(_EDGES).fill_null("")
    if cells.width == 1:  # here a blank line is a gap, unless nothing follows it
        filled_rows = (~first.is_in(["", "```"])).arg_true()
        return cells.head(max((filled_rows[-1] + 1 if len(filled_rows) else 0) - (footer or 0), 0))
    others = [""] * (cells.width - 1)
    cells = _without(cells, first == "", ["", *others], "blank rows", notes)
    if 2 * (comments := _comments(cells)).sum() < cells.height:  # else that is how its values start
        cells = _without(cells, comments, [None, *others], "comments", notes)
    header = [name.strip().lower() for name in layout.header or ()]
    if header and not any(map(looks_like_number, header)):  # or a row of data could equal it
        starts = [name.strip() for name in (layout.header or [])[:1]]
        alike = cells.to_series(0).str.contains_any(starts, ascii_case_insensitive=True).fill_null(True)
        cells = _without(cells, alike, header, "repeats of the header", notes)
    if cells.height > 1 and _is_rule(cells.row(0), cells.row(1)):
        notes.append("the line of dashes below the header left out")
        cells = cells.slice(1)
    return _without_totals(cells, notes) if footer is None else cells.head(max(cells.height - footer, 0))


def may_hold_extras(table: pl.DataFrame, layout: Layout) -> bool:
    """For rows whose numbers are already parsed. False only if `data_rows` would drop nothing but blank rows."""
    last = _texts(table.row(-1))
    written = [row.cells for row in layout.sample[:2]]
    return (
        any(isinstance(cell, str) and re.match(_SUMMARY, cell) for cell in (*table.row(0), *table.row(-1)))
        or not last[0]
        or _may_be_footnote(last)
        or (len(written) > 1 and _is_rule(*written))
        or (table.dtypes[0] == pl.String and table.to_series(-1).has_nulls() and _comments(table).any())
    )


def _texts(row: Sequence[Any]) -> list[str]:
    return ["" if cell is None else str(cell).strip() for cell in row]


def _comments(cells: pl.DataFrame) -> pl.Series:
    return cells.to_series(0).str.starts_with(COMMENT)


def _is_rule(row: Sequence[Any], below: Sequence[Any]) -> bool:
    """A lone dash can be a value, but not above numbers and in every cell."""
    line = " ".join(_texts(row))
    return bool(_RULE.fullmatch(line)) and ("--" in line or "==" in line or any(map(looks_like_number, _texts(below))))


def _without(
    cells: pl.DataFrame, candidates: pl.Series, row: Sequence[str | None], description: str, notes: list[str]
) -> pl.DataFrame:
    """Without those candidates that are `row`, in which None stands for any cell."""
    matches = candidates.arg_true()
    for column, cell in zip(cells, row, strict=True):
        if cell is not None:
            written = column.gather(matches).str.strip_chars(_EDGES).fill_null("")
            matches = matches.filter(written.str.to_lowercase() == cell)
        if matches.is_empty():
            return cells
    notes.append(f"{description} left out: {len(matches):,}")
    return _dropped(cells, matches)


def _dropped(cells: pl.DataFrame, rows: pl.Series) -> pl.DataFrame:
    return cells.filter(~pl.int_range(pl.len()).is_in(rows.implode()))


def _may_be_footnote(row: list[str]) -> bool:
    return not any(row[1:]) or (_FOOTNOTE.match(row[0]) is not None and not row[-1])


def _count_footnotes(cells: pl.DataFrame) -> int:
    """How many of the last rows are notes: lone cells that say so, or that are sentences below a blank row."""
    rows = list(map(_texts, cells.tail(_MOST_FOOTNOTES).rows()))
    count = 0
    for k in reversed(range(1, len(rows))):
        if not _may_be_footnote(rows[k]):
            break
        stands_apart = not any(rows[k - 1]) and len(rows[k][0].split()) > 2
        if stands_apart or _FOOTNOTE.match(rows[k][0]) or _CLOSING.fullmatch(rows[k][0]):
            count = len(rows) - k
    return count


def _without_totals(cells: pl.DataFrame, notes: list[str]) -> pl.DataFrame:
    """A row of totals says so, or is last and has no name, and holds the sum or mean of rows that are data."""
    if cells.height < 3:
        return cells
    ends = zip(cells.columns, _texts(cells.row(0)), _texts(cells.row(-1)), strict=True)
    labels = [name for name, *texts in ends if any(re.match(_SUMMARY, text) for text in texts)]
    if labels:
        is_summary = cells.select(pl.any_horizontal(pl.col(labels).str.contains(_SUMMARY))).to_series().fill_null(False)
    elif cells.item(-1, 0) is None and cells.to_series(0).null_count() == 1 and cells.height > 5:
        is_summary = cells.to_series(0).is_null()
    else:
        return cells
    agreements = pl.DataFrame([_adds_up(column, is_summary) for column in cells])
    n_agreeing = agreements.select(pl.sum_horizontal(pl.all())).to_series()
    all_agree = agreements.select(pl.all_horizontal(pl.all().fill_null(True))).to_series()
    summaries = cells.filter(is_summary)
    says_sum = summaries.select(pl.any_horizontal(pl.all().str.contains(rf"(?i){_SUM}\b")).fill_null(False)).to_series()
    is_sum = says_sum & (n_agreeing > 0)
    # A real row may be called "average", or lack a name, and match one column by chance.
    is_total = is_sum | (all_agree & (n_agreeing > (0 if is_sum.any() else 1)))
    totals = is_summary.arg_true().filter(is_total)
    if 2 * len(totals) < is_summary.sum():  # a level that has such a name may add up by chance
        if is_summary.sum() == 1 and labels:
            notes.append("a row that is named like a total was kept, since it is not the sum of the others")
        return cells
    rows = "A row holds totals and was" if len(totals) == 1 else f"{len(totals):,} rows hold totals and were"
    warn(f"{rows} left out. Pass footer=0 to keep every row.")
    return _dropped(cells, totals)


def _adds_up(column: pl.Series, is_summary: pl.Series) -> pl.Series:
    """For each summary row, whether its number sums up all the data or that just above it; null if it has none."""
    own, data = pl.col("number"), pl.when(~pl.col("is_summary")).then("number")
    group = pl.col("is_summary").shift(fill_value=False).cum_sum()
    figures = (data.sum(), data.mean(), data.sum().over(group))
    agrees = pl.any_horizontal((figure / own - 1).abs() < 1e-3 for figure in figures)
    agrees = pl.when(own.is_not_null()).then(agrees & (data.min() < data.max()))
    found = pl.DataFrame(
        {
            mark: pl.DataFrame({"number": _numbers(column, mark), "is_summary": is_summary})
            .select(agrees.filter("is_summary"))
            .to_series()
            for mark in NUMBER
        }
    )
    return found.select(pl.max_horizontal(pl.all())).to_series().alias(column.name)


def _numbers(column: pl.Series, decimal: str) -> pl.Series:
    return plain_numbers(column.str.strip_chars(_EDGES + "$€£"), decimal).cast(pl.Float64, strict=False)
