"""Where the table is in a text file: its separator, its header and its first row, judged from the first lines."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, replace
from itertools import compress, islice, pairwise, zip_longest
from typing import NamedTuple

from granum.runtime.errors import GranumError
from granum.table.reading.aligned import may_be_aligned, with_tabs
from granum.table.reading.expected import name_key
from granum.table.reading.limits import MOST_COLUMNS, check_shape
from granum.table.reading.options import ReadOptions
from granum.table.reading.source import Content
from granum.table.reading.spellings import COMMENT, GAPS_AMONG_NUMBERS, looks_like_number

MOST_LINE_BYTES = 16 << 20

_SEPARATORS = "\t;|,"  # in order of preference: commas are also found inside numbers and prose
_SAMPLE_BYTES = 1 << 15
_SAMPLE_LINES = 20  # at least, however long they are
_SAMPLE_ROWS = 200  # at most


class Row(NamedTuple):
    line: int  # where it starts, from 1
    cells: list[str]

    @property
    def filled(self) -> set[int]:
        return set(compress(range(len(self.cells)), self.cells))

    def cell(self, position: int) -> str:
        return self.cells[position] if position < len(self.cells) else ""


@dataclass(frozen=True)
class Layout:
    separator: str
    header: list[str] | None  # as written, a name or "" for each column
    width: int
    first_row: int  # the line where the data starts
    skipped: list[int]  # lines above it that hold something other than the header
    sample: list[Row]  # the first rows of data, stripped
    is_regular: bool  # whether Polars would take its line ends and quotes as meant
    is_aligned: bool = False  # whether its separators were spaces in the file


def _skips_spaces(text: str, separator: str) -> bool:
    """Whether the spaces after a separator belong to no cell: they align columns, or stand before a quote."""
    return separator == " " or re.search(f'{re.escape(separator)} +"(?!")', text) is not None


def rows_of(text: str, separator: str, *, strict: bool = False) -> Iterator[Row]:
    """Rows by the standard library's parser, which is slow but forgiving and knows its line."""
    csv.field_size_limit(max(csv.field_size_limit(), MOST_LINE_BYTES))
    skips = _skips_spaces(text, separator)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=skips, strict=strict)
    line = 1
    try:
        for cells in reader:
            yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise GranumError(f"The quotes in the row on line {line} do not pair up ({error}). Mend that row.") from None


def find_layout(content: Content, options: ReadOptions, expected_names: Set[str]) -> tuple[Content, Layout]:
    """`expected_names` holds the `name_key` of each column that a model wants. Some texts are first made regular."""
    text = _head(content, options.first_row or options.header or 0)
    declared = re.match(r'"?sep=([ -~\t])"?[\r\n]', text)  # Excel's convention
    start = options.header or (options.first_row if options.header == 0 else None) or (2 if declared else 1)
    given = options.separator or (declared and declared[1])
    separator = given or _find_separator(text, start)
    is_one_name = name_key(text.partition("\n")[0]) in expected_names
    if given == " " or (not given and not is_one_name and may_be_aligned(text, separator)):
        tabbed = with_tabs(content.data[:].decode(), start, must=separator is None)
        if tabbed is not None:
            content = replace(content, data=tabbed, file=None)
            layout = _layout(_head(content, options.first_row or start), "\t", start, options, expected_names)
            return content, replace(layout, is_aligned=True)
    separator = separator or ","
    if _escapes_quotes(text, separator):
        doubled = re.sub(rb'\\([\\"])', lambda found: b'""' if found[1] == b'"' else found[0], content.data[:])
        content = replace(content, data=doubled, file=None)
        text = _head(content, options.first_row or start)
    return content, _layout(text, separator, start, options, expected_names)


def _escapes_quotes(text: str, separator: str) -> bool:
    """Whether a quoted cell holds a quote after a backslash, where a regular file would double it."""
    mark = re.escape(separator)
    regular, escaped = r'"(?:[^"]|"")*+"', r'"(?:[^"\\\n]|\\.)*+"'
    pattern = rf"(?m)(?:^|{mark})(?!{regular}(?:{mark}|\r?$)){escaped}(?:{mark}|\r?$)"
    return '\\"' in text and re.search(pattern, text) is not None


def _layout(text: str, separator: str, start: int, options: ReadOptions, expected_names: Set[str]) -> Layout:
    written = list(islice(_rows_from(text, separator, start), _SAMPLE_ROWS + (options.first_row or 0)))
    rows = [Row(row.line, [cell.strip() for cell in row.cells]) for row in written]
    if not rows:
        raise GranumError("It is empty." if start == 1 else f"It has nothing from line {start} on.")
    check_shape(1, max(len(row.cells) for row in rows))
    top, has_header = (0, options.header > 0) if options.header is not None else _find_top(rows, expected_names)
    if has_header and options.first_row and options.first_row <= rows[top].line:
        raise GranumError(f"Line {rows[top].line} looks like the header. If it is data, pass header=0 as well.")
    body = [row for row in rows[top + has_header :] if row.line >= (options.first_row or 0)]
    if has_header and options.first_row is None:
        _refuse_second_header(rows[top], body)
    width = max(len(rows[top].cells), _usual_width(body))
    header = [written[top].cell(position) for position in range(width)] if has_header else None
    if header and not header[0].startswith(f"{COMMENT}of "):
        header[0] = header[0].removeprefix(COMMENT) or header[0]  # as NumPy writes it
    first_row = options.first_row or rows[top].line + has_header + "".join(header or ()).count("\n")
    skipped = [row.line for index, row in enumerate(rows) if row.line < first_row and index != top]
    is_regular = not _skips_spaces(text, separator) and text.count("\r") == text.count("\r\n")
    return Layout(separator, header, width, first_row, skipped, body, is_regular)


def _head(content: Content, skipped_lines: int) -> str:
    size = _SAMPLE_BYTES
    while len(head := content.data[:size]) < len(content.data):
        if (lines := max(head.count(b"\n"), head.count(b"\r"))) > skipped_lines + _SAMPLE_LINES:
            return head[: max(head.rfind(b"\n"), head.rfind(b"\r", 0, -1)) + 1].decode()
        if size > MOST_LINE_BYTES * (lines + 1):
            raise GranumError(f"Its lines are longer than the limit of {MOST_LINE_BYTES >> 20} MiB.")
        size *= 2
    return head.decode()


def _rows_from(text: str, separator: str, start: int) -> Iterator[Row]:
    return (row for row in rows_of(text, separator) if row.line >= start and "".join(row.cells).strip())


def _usual_width(rows: list[Row]) -> int:
    counts = Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _find_separator(text: str, start: int) -> str | None:
    """The one that cuts most rows, the first of a table among them, to one width."""

    def agreement(separator: str) -> float:
        rows = list(islice(_rows_from(text, separator, start), _SAMPLE_ROWS))
        rows = [row for row in rows if not _is_comment(row)] or rows
        cut = [row for row in rows if len(row.cells) > 1]
        if 2 * len(cut) < len(rows) or not cut:
            return 0
        width = _usual_width(cut)
        # Rows may lose their empty last cells, so the width counts for less than being cut at all.
        return (len(cut) + sum(len(row.cells) == width for row in cut) / len(rows) / 2) / len(rows)

    scores = {separator: agreement(separator) for separator in _SEPARATORS if separator in text}
    return max(scores, key=scores.__getitem__) if any(scores.values()) else None


def _is_comment(row: Row) -> bool:
    return row.cells[0].startswith((COMMENT, "##")) or row.cells == ["#"]


def _find_top(rows: list[Row], expected_names: Set[str]) -> tuple[int, bool]:
    """The index of the table's first row, and whether it holds names."""
    for index, row in enumerate(rows if expected_names else ()):
        if 2 * len(expected_names & set(map(name_key, row.cells))) > len(expected_names):
            return index, True
    if n_comments := next((index for index, row in enumerate(rows) if not _is_comment(row)), 0):
        top, has_header = _find_top(below := [row for row in rows if not _is_comment(row)], frozenset())
        names = [cell.removeprefix(COMMENT) for cell in rows[n_comments - 1].cells]
        is_header = len(names) == len(below[0].cells) > 1 and not top and not any(map(looks_like_number, names))
        if is_header and not any(_is_word(below[0].cell(j)) for j in _numeric_columns(below[1:])):
            return n_comments - 1, True
        return rows.index(below[top]), has_header
    # A title, export details and a row of group names all leave many of the table's columns empty.
    lower = rows[len(rows) // 2 :]
    width = max(_usual_width(lower), 2)
    used = set().union(*(row.filled for row in lower if len(row.cells) <= width))
    top = next((index for index, row in enumerate(rows) if len((row.filled | {0}) & used) > 0.6 * len(used)), 0)
    if (below := rows[top + 1 : top + 2]) and below[0].filled > rows[top].filled | {0}:
        top += _has_names_over_numbers(below[0], rows[top + 2 :])
    has_header = _holds_names(rows[top], rows[top + 1 :])
    if top and not has_header:
        raise GranumError(
            f"Line {rows[top - 1].line} has {len(rows[top - 1].filled)} filled cells and the rows below it have "
            f"{len(used)}, so the column names are unclear. Pass header={rows[top - 1].line} if they are on that "
            f"line, or header=0 and first_row={rows[top].line} if there are none; else check the separator."
        )
    if has_header and len(rows[top].cells) <= max(used, default=0):
        raise GranumError(
            f"Line {rows[top].line} has {len(rows[top].cells)} names but the rows below it have {max(used) + 1} "
            f"cells. Add the missing names, or pass header={rows[top].line} if it is the last columns that have none."
        )
    return top, has_header


def _numeric_columns(rows: list[Row], most: int = MOST_COLUMNS) -> dict[int, list[str]]:
    """The cells of each column that holds only numbers and gaps in the first rows."""
    numeric = {}
    rows = [row for row in rows if any(row.cells[1:]) and not _is_comment(row)] or rows  # notes are not data
    for position in range(min(_usual_width(rows), most)):
        cells = [cell for row in rows[:_SAMPLE_LINES] if (cell := row.cell(position)) not in GAPS_AMONG_NUMBERS]
        if cells and all(map(looks_like_number, cells)):
            numeric[position] = cells
    return numeric


def _is_word(cell: str) -> bool:
    return cell not in GAPS_AMONG_NUMBERS and not looks_like_number(cell)


def _has_names_over_numbers(row: Row, below: list[Row]) -> bool:
    cells = [row.cell(position) for position in _numeric_columns(below)]
    return sum(map(_is_word, cells)) >= 2 and not any(map(looks_like_number, cells))


def _is_repeat(row: Row, header: Row) -> bool:
    pairs = zip_longest(row.cells, header.cells, fillvalue="")
    return all(cell.lstrip("\ufeff").lower() == name.lower() for cell, name in pairs)


def _holds_names(first: Row, below: list[Row]) -> bool:
    repeats = [row for row in below if _is_repeat(row, first)]
    data = [row for row in below[1:] or below if row not in repeats] or below
    for most in (_SAMPLE_LINES, MOST_COLUMNS):  # the first columns settle most wide tables
        numeric = _numeric_columns(data, most)
        if any(_is_word(first.cell(position)) for position in numeric):
            return True
    words = [position for position in first.filled if _is_word(first.cells[position])]
    recurring = sum(any(row.cell(position) == first.cells[position] for row in below) for position in words)
    if not words:
        numeric = {position: numeric.get(position, []) for position in sorted(first.filled)}
    if not (numbers := [first.cell(position) for position in numeric if looks_like_number(first.cell(position))]):
        return 2 * recurring <= len(words) or bool(repeats)
    return not recurring and _is_scale(numbers) and not _are_all_scales(numeric)


def _are_all_scales(columns: dict[int, list[str]]) -> bool:
    rows = list(zip(*columns.values(), strict=False))
    return bool(rows) and all(map(_is_scale, rows))


def _is_scale(cells: Sequence[str]) -> bool:
    """Whether numbers run as column names do: years, 0 1 2 ..., wavelengths."""
    try:
        steps = [after - before for before, after in pairwise(float(cell.replace(",", ".")) for cell in cells)]
    except ValueError:
        return False
    if len(steps) < 2:
        return steps == [1]
    return min(steps) > 0 and (len(set(steps)) == 1 or len(steps) >= 8)


def _is_second_header(row: Row, below: list[Row]) -> bool:
    if _is_comment(row) or not any(map(_is_word, row.cells)) or not re.search(r"[^-=+:\s]", "".join(row.cells)):
        return False
    is_lone_unit = len(row.cells) > len(row.filled) == 1 and row.filled <= _numeric_columns(below).keys()
    return _has_names_over_numbers(row, below) or is_lone_unit


def _refuse_second_header(header: Row, body: list[Row]) -> None:
    """Units or more names would turn every column of numbers into text, and only the user can tell them from data."""
    if len(body) > 3 and not _is_repeat(body[0], header) and _is_second_header(body[0], body[1:]):
        line = body[0].line
        raise GranumError(
            f"Line {line} has words where the rows below it have numbers. Pass header={line} if those are the column "
            f"names, first_row={body[1].line} to leave out a row of units, or first_row={line} if it is data."
        )
