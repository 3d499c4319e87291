"""Tables whose columns are set apart by spaces, rewritten with tabs and with each line where it was."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import reduce
from operator import or_
from statistics import mode

from granum.runtime.errors import GranumError
from granum.table.reading.spellings import looks_like_number

Cutter = Callable[[str], list[str]]
Rows = dict[int, list[str]]  # by the index of the line

_WORD = re.compile(r'"(?:[^"]|"")*+"(?!\S)|\S+')
_WIDE_GAP = re.compile(r"\s\s+|\t")
_NO_DATA = re.compile(r"\s*(#.*|[-=+\s]*(---|===)[-=+\s]*)?")
_LINE_END = re.compile(r"\r\n?|\n")
_INK = re.compile(r"[^ ]")


def may_be_aligned(head: str, separator: str | None) -> bool:
    """Whether spaces could explain the first lines better than the `separator` that was found, if any."""
    lines = [line.strip(" ") for line in _LINE_END.split(head) if not _NO_DATA.fullmatch(line)]
    if separator == "\t":  # tabs that only pad, or that stand beside spaces
        widths = [line.rstrip("\t").count("\t") for line in lines] or [0]
        is_uneven = max(widths) > max(widths[0], mode(widths))
        return is_uneven or _most(lines, r"(?:^|\s)[-\d.]+  +[-\d.]+\s")
    if separator == ",":  # decimal commas
        return not re.search(r"\D,|,\D", "\n".join(lines)) and _most(lines, r"\d,\d+ +-?\d|\d  +-?\d+,\d")
    return separator is None and _most(lines, r"\S\s+\S")


def _most(lines: list[str], pattern: str) -> bool:
    return 2 * sum(re.search(pattern, line) is not None for line in lines) > len(lines)


def with_tabs(text: str, start: int, *, must: bool) -> bytes | None:
    """None if the lines from `start` on are not such a table. With `must`, no other separator explains them."""
    lines = _LINE_END.split(text)
    data = {k: line for k, line in enumerate(lines) if k >= start - 1 and not _NO_DATA.fullmatch(line)}
    if not data:
        return None
    cuts = [(_even_rows(data, cut), cut) for cut in (_words, _phrases)]
    rows, cut = max(cuts, key=lambda found: len(found[0]))
    # Even rows may be so by chance, if a blank cell makes up for a value of two words.
    if len(by_gutters := _by_gutters(data)) >= len(rows):
        rows = by_gutters
    if not rows or not _is_table(rows, data):
        if must and (odd := _odd_line(data)):
            raise GranumError(
                f"Its columns seem to be set apart by spaces, but line {odd} does not fit the others. "
                "Mend that line, or pass separator=',' if each line is one value."
            )
        return None
    above = min(rows) - 1
    if above in range(start - 1, len(lines)) and (names := cut(lines[above].lstrip("# "))):
        is_comment = lines[above].lstrip().startswith("#")
        rows[above] = [f"{'# ' * is_comment}{names[0]}", *names[1:]]
        if len(names) > len(rows[above + 1]) or _NO_DATA.fullmatch(lines[above].lstrip("# ")):
            del rows[above]
    return _written(rows.get(k) or _as_one_cell(line) for k, line in enumerate(lines)).rstrip(b"\n") + b"\n"


def _as_one_cell(line: str) -> list[str]:
    return [] if _NO_DATA.fullmatch(line) and "#" not in line else [line.strip()]


def _written(rows: Iterator[list[str]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(rows)
    return text.getvalue().encode()


def _words(line: str) -> list[str]:
    return list(map(_unquoted, _WORD.findall(line))) if '"' in line else line.split()


def _phrases(line: str) -> list[str]:
    return list(map(_unquoted, _WIDE_GAP.split(line.strip())))


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell


def _even_rows(data: dict[int, str], cut: Cutter) -> Rows:
    """The unbroken run of lines that `cut` gives one width, if only titles are above it and notes stand apart below."""
    rows = {k: cut(line) for k, line in data.items()}
    width, count = Counter(map(len, rows.values())).most_common(1)[0]
    even = [k for k, row in rows.items() if len(row) == width]
    if width < 2 or 2 * count <= len(rows) or even[-1] + 1 in data:
        return {}
    last_odd = max((k for k in rows if k < even[-1] and len(rows[k]) != width), default=-1)
    run = [k for k in even if k > last_odd]
    above = [rows[k] for k in rows if k < run[0]]
    has_rows_above = any(2 * sum(map(looks_like_number, row)) >= max(len(row), 3) for row in above)
    is_broken = len(run) < count and (run[0] - 1 in data or len(run) < count - 1)
    if len(run) > 2 and run[1] > run[0] + 1 and run[2] == run[1] + 1:  # the first stands apart, as a title would
        first, second, last = (sum(map(looks_like_number, rows[k])) for k in (run[0], run[1], run[-1]))
        run = run[1:] if last > second == 0 or 0 < first < width else run
    return {} if has_rows_above or is_broken else {k: rows[k] for k in run}


def _by_gutters(data: dict[int, str]) -> Rows:
    """Cut where every line has a space. This alone can tell which cell of a row is blank."""
    padded = [k for k, line in data.items() if "  " in line]
    if not padded or any("\t" in line for line in data.values()):
        return {}
    first = padded[0]
    while first - 1 in data and len(data[first - 1].rstrip()) == len(data[padded[0]].rstrip()):
        first -= 1
    lines = {k: line for k, line in data.items() if first <= k and (k <= padded[-1] or k - 1 in data)}
    header, *body = (int(_INK.sub("1", line).replace(" ", "0")[::-1], 2) for line in lines.values())
    values = reduce(or_, body, 0)
    spans: list[tuple[int, int]] = []

    def is_partial(start: int, stop: int) -> bool:
        mask = (1 << stop) - (1 << start)
        return not (header & mask and values & mask)

    for found in re.finditer("1+", f"{header | values:b}"[::-1]):
        # One space parts two columns only if each has a name and values; else it is inside a name or a value.
        if spans and found.start() == spans[-1][1] + 1 and (is_partial(*found.span()) or is_partial(*spans[-1])):
            spans[-1] = spans[-1][0], found.end()
        else:
            spans.append(found.span())
    rows = {k: [_unquoted(line[start:stop].strip()) for start, stop in spans] for k, line in lines.items()}
    has_joined_cells = any(re.search(r"  |^[-\d.]+ [-\d.]+$", cell) for row in rows.values() for cell in row)
    is_filled = all(2 * sum(map(bool, row)) >= len(row) for row in rows.values())
    return rows if len(spans) > 1 and body and is_filled and not has_joined_cells else {}


def _is_table(rows: Rows, data: dict[int, str]) -> bool:
    """Names and addresses also have a steady number of words."""
    last = rows[max(rows)]
    n_numbers = sum(map(looks_like_number, last))
    is_padded = _most([data[k].strip() for k in rows], _WIDE_GAP.pattern)
    is_whole = len(rows) == len(data) > 2
    return n_numbers > 1 or is_padded or (is_whole and (n_numbers > 0 or len(last) > 2))


def _odd_line(data: dict[int, str]) -> int | None:
    """The first line of an unusual width, if the lines are plainly not prose."""
    rows = {k: _words(line) for k, line in data.items()}
    if 2 * sum(2 * sum(map(looks_like_number, row)) >= max(len(row), 3) for row in rows.values()) <= len(rows):
        return None
    width = mode(map(len, rows.values()))
    return next((k + 1 for k, row in rows.items() if len(row) != width and any(map(looks_like_number, row))), None)
