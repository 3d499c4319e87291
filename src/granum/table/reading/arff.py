"""Weka's ARFF, with dense or sparse rows. Each column gets the type that the file declares."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from granum.runtime.errors import GranumError
from granum.table.reading.limits import check_shape

Lines = Iterator[tuple[int, str]]

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_BEFORE_COMMENT = re.compile(rf"""(?:(?<![^\s,{{])(?:{_QUOTED})|[^%]|(?<![\s'"}}])%)*+""")
_ATTRIBUTE = re.compile(rf"(?i)@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.+)")
_VALUE = re.compile(rf"""\s*+({_QUOTED}|(?!['"])[^,]*+)\s*+(,|\Z)""")
_ENTRY = re.compile(rf"""\s*+([0-9]{{1,9}})\s++({_QUOTED}|(?!['"])[^,]++)\s*+(,|\Z)""")
_WORD = re.compile(rf"{_QUOTED}|\S+")
_WEIGHT = re.compile(r"[,\s}]\s*\{[\d.eE+-]+\}$")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_ISO = "yyyy-MM-dd'T'HH:mm:ss"
_DATE_FIELDS = {
    **{"yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "MM": "%m", "M": "%m", "dd": "%d", "d": "%d"},
    **{"HH": "%H", "H": "%H", "hh": "%I", "h": "%I", "mm": "%M", "ss": "%S", "SSS": "%3f", "a": "%p", "EEE": "%a"},
    **{"Z": "%z", "X": "%#z", "XXX": "%#z"},
}


@dataclass(frozen=True)
class _Attribute:
    name: str
    kind: str  # numeric, integer, string, date or nominal
    levels: tuple[str, ...] = ()
    date_pattern: str = _ISO

    @property
    def left_out(self) -> str | None:
        """The value that a sparse row does not write."""
        return self.levels[0] if self.levels else "0" if self.kind in ("numeric", "integer") else None


def read_arff(text: str) -> pl.DataFrame:
    lines = _lines(text)
    attributes = _attributes(lines)
    rows = list(lines)
    check_shape(len(rows), len(attributes))
    places: list[list[int]] = [[] for _ in attributes]
    cells: list[list[str | None]] = [[] for _ in attributes]
    for row, (number, line) in enumerate(rows):
        try:
            for position, cell in _entries(line, len(attributes)):
                places[position].append(row)
                cells[position].append(None if cell in ("?", "") else _unquoted(cell))
        except GranumError as error:
            raise GranumError(f"Line {number} {error}") from None
    columns = []
    for attribute, own_places, own_cells in zip(attributes, places, cells, strict=True):
        column = _typed(attribute, pl.Series([*own_cells, attribute.left_out], dtype=pl.String))
        if column.null_count() > own_cells.count(None) + (attribute.left_out is None):
            k = next(k for k in column.is_null().arg_true() if own_cells[k] is not None)
            raise GranumError(
                f"Line {rows[own_places[k]][0]} has {own_cells[k]!r} for {attribute.name!r}, "
                f"which its @attribute line does not allow."
            )
        sources = pl.repeat(len(own_cells), len(rows), dtype=pl.UInt32, eager=True)
        if own_places:
            sources.scatter(own_places, pl.int_range(len(own_places), dtype=pl.UInt32, eager=True))
        columns.append(column.gather(sources).alias(attribute.name))
    return pl.DataFrame(columns).fill_nan(None)


def _lines(text: str) -> Lines:
    """Those that hold more than a comment, with their numbers."""
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        if "%" in line and (kept := _BEFORE_COMMENT.match(f" {line}")):
            line = kept[0]
        if line := line.strip():
            yield number, line


def _attributes(lines: Lines) -> list[_Attribute]:
    attributes: list[_Attribute] = []
    for number, line in lines:
        if line.lower() == "@data" and attributes:
            break
        if not line.lower().startswith("@relation"):
            try:
                attributes.append(_attribute(line))
            except GranumError as error:
                raise GranumError(f"Line {number} {error}") from None
    else:
        raise GranumError("It has no @data line, so it may be cut short.")
    if repeated := [name for name, count in Counter(each.name for each in attributes).items() if count > 1]:
        raise GranumError(f"Two attributes are both named {repeated[0]!r}. Rename one of them.")
    return attributes


def _attribute(line: str) -> _Attribute:
    if not (found := _ATTRIBUTE.fullmatch(line)):
        raise GranumError("should be @attribute with a name and a type.")
    name, declared = _unquoted(found[1]), found[2]
    if declared[0] + declared[-1] == "{}":
        levels = _values(declared[1:-1])
        return _Attribute(name, "nominal", tuple(_unquoted(level) for level in levels if level))
    match declared.split()[0].lower().partition("[")[0], declared.split(maxsplit=1)[1:]:
        case "numeric" | "real", _:
            return _Attribute(name, "numeric")
        case "integer" | "string" as kind, _:
            return _Attribute(name, kind)
        case "date", pattern:
            return _Attribute(name, "date", date_pattern=_unquoted(pattern[0]) if pattern else _ISO)
    raise GranumError(f"gives {name!r} the type {declared[:40]!r}. Granum reads numeric, string, date and {{levels}}.")


def _entries(line: str, width: int) -> Iterator[tuple[int, str]]:
    if line[-1] == "}" and _WEIGHT.search(line[-40:]):
        raise GranumError("ends with a weight in braces. Make the weights an attribute.")
    if line[0] == "{":
        return iter(_sparse_entries(line, width).items())
    is_spaced = width > 1 and "," not in re.sub(_QUOTED, "", line)
    values = _WORD.findall(line) if is_spaced else _values(line)
    if len(values) == width + 1 and not values[-1]:
        values.pop()
    if len(values) != width:
        raise GranumError(f"has {len(values)} values but there are {width} attributes.")
    return enumerate(values)


def _values(text: str) -> list[str]:
    if "'" not in text and '"' not in text:
        return [value.strip() for value in text.split(",")]
    return [found[1].rstrip() for found in _parts(_VALUE, text, "has quotes that do not pair up.")]


def _sparse_entries(line: str, width: int) -> dict[int, str]:
    fault = "is not a sparse row such as {0 1.5, 3 yes}."
    if line[-1] != "}":
        raise GranumError(fault)
    parts = _parts(_ENTRY, line[1:-1], fault) if line[1:-1].strip() else []
    entries = {int(found[1]): found[2].rstrip() for found in parts}
    if len(entries) < len(parts) or max(entries, default=0) >= width:
        raise GranumError(f"has an index twice, or one that is not from 0 to {width - 1}.")
    return entries


def _parts(pattern: re.Pattern[str], text: str, fault: str) -> list[re.Match[str]]:
    """The matches that cover `text`, each ending in a comma but the last."""
    parts: list[re.Match[str]] = []
    while not parts or parts[-1][0].endswith(","):
        if not (found := pattern.match(text, parts[-1].end() if parts else 0)):
            raise GranumError(fault)
        parts.append(found)
    return parts


def _unquoted(value: str) -> str:
    if value[0] not in "'\"":
        return value
    if not re.fullmatch(_QUOTED, value):
        raise GranumError("has quotes that do not pair up.")
    return re.sub(r"\\(.)", lambda found: _ESCAPES.get(found[1], found[1]), value[1:-1])


def _typed(attribute: _Attribute, cells: pl.Series) -> pl.Series:
    """A cell that is not of the attribute's type becomes a gap."""
    if attribute.kind == "nominal":
        cells = cells.set(~cells.is_in(attribute.levels).fill_null(True), None)
        return cells.cast(pl.Int64 if set(attribute.levels) == {"0", "1"} else pl.Categorical)
    if attribute.kind == "date":
        return cells.str.to_datetime(_date_format(attribute), time_unit="us", strict=False)
    if attribute.kind == "integer" and (whole := cells.cast(pl.Int64, strict=False)).count() == cells.count():
        return whole
    return cells if attribute.kind == "string" else cells.cast(pl.Float64, strict=False)


def _date_format(attribute: _Attribute) -> str:
    """From Java's notation to that of strftime."""

    def field(found: re.Match[str]) -> str:
        if found[1] is None and found[0] not in _DATE_FIELDS:
            raise GranumError(f"The date pattern of {attribute.name!r} has {found[0]!r}. Declare it a string.")
        return _DATE_FIELDS[found[0]] if found[1] is None else found[1]

    return re.sub(r"'([^']*)'|([A-Za-z])\2*", field, attribute.date_pattern.replace("%", "%%"))
