"""From cells of text to typed columns. A column that typing would take something from stays text."""

from collections.abc import Collection
from dataclasses import dataclass

import polars as pl

from granum.runtime.errors import GranumError
from granum.runtime.threads import parallel_map
from granum.table.reading.expected import Expected
from granum.table.reading.numbers import (
    as_numbers,
    choose_decimal,
    decimal_marks,
    is_mostly_numbers,
    may_be_numbers,
    plain_numbers,
    shared_unit,
    without_gaps,
)
from granum.table.reading.options import ReadOptions
from granum.table.reading.spellings import GAPS

_SPACES = " \t\u00a0\u202f\u3000"
_LONGEST_GAP = max(map(len, GAPS))


@dataclass(frozen=True)
class Typing:
    """What decides the columns of one file."""

    names: list[str]
    separator: str
    options: ReadOptions
    expected: Expected
    is_ascii: bool
    is_padded: bool = True

    def name(self, column: pl.Series) -> str:
        return self.names[int(column.name)]

    def wants_text(self, name: str) -> bool:
        return name in self.options.verbatim or name in self.expected.texts


def typed_columns(table: pl.DataFrame, typing: Typing, notes: list[str]) -> tuple[pl.DataFrame, str]:
    """The table with its text columns tidied and typed, and the file's decimal mark."""
    if absent := [name for name in typing.options.verbatim if name not in typing.names]:
        raise GranumError(f"There is no column {absent[0]!r} to read verbatim.")
    columns = [
        column for column in table if column.dtype == pl.String and typing.name(column) not in typing.options.verbatim
    ]
    surveys = parallel_map(lambda column: _survey(column, typing), columns)
    settled = {mark for survey in surveys if len(survey.marks or ()) == 1 for mark in survey.marks or ()}
    if pl.Float64 in table.dtypes:
        settled.add(".")

    def finish(survey: _Survey) -> tuple[pl.Series, str | None]:
        name = typing.name(survey.cells)
        if survey.values is None or (typing.wants_text(name) and settled != {","}):
            return _as_text(survey.cells, typing), None
        decimal = typing.options.decimal or choose_decimal(name, survey.values, survey.marks, settled, typing.separator)
        return _as_numbers_or_text(survey.cells, survey.values, decimal, typing), decimal if survey.marks else None

    finished = parallel_map(finish, surveys)
    decimal = typing.options.decimal or ("," if any(mark == "," for _, mark in finished) else ".")
    if decimal == ",":
        notes.append("decimal commas")
    if marked := [
        repr(typing.name(new)) for old, (new, _) in zip(columns, finished, strict=True) if _gained_gaps(old, new)
    ]:
        notes.append(f"NA or a like marker means a gap in {', '.join(marked[:5])}{' ...' * (len(marked) > 5)}")
    for column, _ in finished:
        if column.dtype == pl.String and (unit := shared_unit(column)):
            notes.append(f"{typing.name(column)!r} is text, not numbers, because of the {unit!r} in its cells")
    return table.with_columns(column for column, _ in finished), decimal


def _gained_gaps(old: pl.Series, new: pl.Series) -> bool:
    return new.dtype == pl.String and new.null_count() > old.null_count()


@dataclass(frozen=True)
class _Survey:
    cells: pl.Series  # stripped
    values: pl.Series | None  # the same without any marker of a gap, if the column may be numbers
    marks: set[str] | None


def _survey(cells: pl.Series, typing: Typing) -> _Survey:
    if not typing.is_ascii and cells.str.len_bytes().sum() != cells.str.len_chars().sum():
        cells = cells.str.strip_chars(_SPACES).str.normalize("NFC")
    elif typing.is_padded:
        cells = cells.str.strip_chars(_SPACES)
    if typing.options.missing:
        cells = without_markers(cells, typing.options.missing)
    if typing.name(cells) not in typing.expected.numbers and not may_be_numbers(cells):
        return _Survey(cells, None, None)
    values = without_gaps(cells)
    return _Survey(cells, values, decimal_marks(values))


def _as_numbers_or_text(cells: pl.Series, values: pl.Series, decimal: str, typing: Typing) -> pl.Series:
    wanted = typing.name(cells) in typing.expected.numbers
    if typing.wants_text(typing.name(cells)):
        # A level 1.5 is written 1,5 in this file.
        is_known = cells.is_in(typing.expected.levels.get(typing.name(cells), [])).fill_null(True)
        return _as_text(cells.zip_with(is_known, plain_numbers(cells, decimal)), typing)
    if not values.count() and not wanted:
        return _as_text(cells, typing)
    if decimal == "." and (numbers := as_numbers(values, keep_codes=not wanted)) is not None:
        return numbers
    plain = plain_numbers(values, decimal)
    if (numbers := as_numbers(plain, keep_codes=not wanted)) is not None:
        return numbers
    if typing.name(cells) in typing.expected.amounts:
        return _as_text(cells, typing)
    # Strays keep the column text, but whoever takes it for numbers must find the others readable.
    return plain if wanted or is_mostly_numbers(plain) else _as_text(cells, typing)


def _as_text(cells: pl.Series, typing: Typing) -> pl.Series:
    short = cells.filter(cells.str.len_bytes() <= _LONGEST_GAP)
    if short.is_empty() or not (is_gap := short.is_in(sorted(GAPS))).any():
        return cells
    found = set(short.filter(is_gap).unique())
    if (levels := typing.expected.levels.get(typing.name(cells))) is not None:
        found -= set(levels) - {""}
    elif "NA" in found and _has_two_letter_codes(short):
        found.remove("NA")
    return without_markers(cells, found) if found else cells


def _has_two_letter_codes(cells: pl.Series) -> bool:
    """Among DE and FR, NA is Namibia; beside EU it is North America."""
    short = cells.filter(cells.str.len_bytes() == 2).unique()
    return any(code.isalpha() and code.isupper() and code not in ("NA", "NO", "OK") for code in short)


def without_markers(column: pl.Series, markers: Collection[str]) -> pl.Series:
    """The user's own markers as gaps. One that is a number matches however that number is spelled."""
    name, column = column.name, column.alias("")
    if column.dtype.is_numeric():
        numbers = pl.Series(list(markers)).cast(pl.Float64, strict=False).drop_nulls()
        is_gap = column.cast(pl.Float64).is_in(numbers.to_list())
    elif column.dtype in (pl.String, pl.Categorical, pl.Enum):
        is_gap = column.cast(pl.String).is_in(list(markers))
    else:
        return column.alias(name)
    return pl.select(pl.when(~is_gap).then(column)).to_series().alias(name)
