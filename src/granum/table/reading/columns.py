"""From cells of text to typed columns. A column that typing would take something from stays text."""

from dataclasses import dataclass

import polars as pl

from granum.runtime.errors import GranumError, warn
from granum.runtime.threads import parallel_map
from granum.table.reading.expected import Expected
from granum.table.reading.markers import markers_for, without_markers
from granum.table.reading.numbers import (
    as_numbers,
    choose_decimal,
    decimal_marks,
    is_mostly_numbers,
    may_be_numbers,
    plain_numbers,
    shared_unit,
    with_leading_signs,
    without_gaps,
)
from granum.table.reading.options import ReadOptions
from granum.table.reading.spellings import FULL_WIDTH
from granum.table.reading.words import Tidied, tidied, trimmed


@dataclass(frozen=True)
class Typing:
    """What decides the columns of one file."""

    names: list[str]
    separator: str
    options: ReadOptions
    expected: Expected
    is_ascii: bool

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

    def finish(survey: _Survey) -> tuple[Tidied, str | None]:
        name = typing.name(survey.cells)
        if survey.values is None or (typing.wants_text(name) and settled != {","}):
            return _as_text(survey.cells, typing), None
        decimal = typing.options.decimal or choose_decimal(name, survey.values, survey.marks, settled, typing.separator)
        return _as_numbers_or_text(survey.cells, survey.values, decimal, typing), decimal if survey.marks else None

    finished = parallel_map(finish, surveys)
    decimal = typing.options.decimal or ("," if any(mark == "," for _, mark in finished) else ".")
    if decimal == ",":
        notes.append("decimal commas")
    _announce([new for new, _ in finished], typing, notes)
    return table.with_columns(new.cells for new, _ in finished), decimal


def _announce(columns: list[Tidied], typing: Typing, notes: list[str]) -> None:
    named = {typing.name(column.cells): column for column in columns}
    if marked := [repr(name) for name, column in named.items() if column.has_markers]:
        notes.append(f"NA or a like marker means a gap in {', '.join(marked[:5])}{' ...' * (len(marked) > 5)}")
    for name, column in named.items():
        if column.cells.dtype == pl.String and (unit := shared_unit(column.cells)):
            notes.append(f"{name!r} is text, not numbers, because of the {unit!r} in its cells")
    if apart := [f"{each.apart[0]!r} and {each.apart[1]!r} in {name!r}" for name, each in named.items() if each.apart]:
        notes.append(f"kept apart, since neither is much the commoner: {', '.join(apart[:3])}")
    if slips := [(rare, usual, name) for name, each in named.items() for rare, usual in each.respelled.items()]:
        shown = ", ".join("{!r} as {!r} in {!r}".format(*slip) for slip in slips[:5])
        more = f" and {len(slips) - 5:,} more" if len(slips) > 5 else ""
        warn(f"Rare spellings were read as the usual ones: {shown}{more}. Pass keep={slips[0][0]!r} to keep one apart.")


@dataclass(frozen=True)
class _Survey:
    cells: pl.Series  # trimmed, if the column may be numbers
    values: pl.Series | None  # the same without any marker of a gap, if the column may be numbers
    marks: set[str] | None


def _survey(cells: pl.Series, typing: Typing) -> _Survey:
    markers = markers_for(typing.name(cells), typing.options.missing)
    if typing.name(cells) not in typing.expected.numbers and not may_be_numbers(cells, markers):
        return _Survey(cells, None, None)
    cells = trimmed(cells, typing.is_ascii)
    if markers:
        cells = without_markers(cells, markers)
    values = with_leading_signs(without_gaps(cells if typing.is_ascii else cells.str.replace_many(FULL_WIDTH)))
    return _Survey(cells, values, decimal_marks(values))


def _as_numbers_or_text(cells: pl.Series, values: pl.Series, decimal: str, typing: Typing) -> Tidied:
    wanted = typing.name(cells) in typing.expected.numbers
    if typing.wants_text(typing.name(cells)):
        # A level 1.5 is written 1,5 in this file.
        is_known = cells.is_in(typing.expected.levels.get(typing.name(cells), [])).fill_null(True)
        return _as_text(cells.zip_with(is_known, plain_numbers(cells, decimal)), typing)
    if not values.count() and not wanted:
        return _as_text(cells, typing)
    if decimal == "." and (numbers := as_numbers(values, keep_codes=not wanted)) is not None:
        return Tidied(numbers)
    plain = plain_numbers(values, decimal)
    if (numbers := as_numbers(plain, keep_codes=not wanted)) is not None:
        return Tidied(numbers)
    if typing.name(cells) in typing.expected.amounts:
        return _as_text(cells, typing)
    # Strays keep the column text, but whoever takes it for numbers must find the others readable.
    return Tidied(plain) if wanted or is_mostly_numbers(plain) else _as_text(cells, typing)


def _as_text(cells: pl.Series, typing: Typing) -> Tidied:
    name, options = typing.name(cells), typing.options
    markers, levels = markers_for(name, options.missing), typing.expected.levels.get(name)
    return tidied(cells, markers, options.keep, levels, typing.is_ascii)
