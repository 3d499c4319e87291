"""Which columns of text are numbers, and what their points and commas mean."""

import re
from collections.abc import Collection, Set

import polars as pl

from granum.runtime.errors import GranumError
from granum.table.reading.spellings import CODE, FULL_WIDTH, GAPS_AMONG_NUMBERS, GROUP_MARKS, NUMBER, looks_like_number

_PROBE_CELLS = 64
_GAPS = sorted(GAPS_AMONG_NUMBERS)
_WITH_UNIT = re.compile(r"-?\d[\d.,]* ?([A-Za-z°\u00b5][^\d\s.,]{0,7})")  # a schema reads currencies and percentages
_NARROWED = str.maketrans(FULL_WIDTH)
_MOSTLY = 0.9  # the share of numbers at which a column's other cells are strays


def _spread(cells: pl.Series) -> pl.Series:
    return cells.gather_every(len(cells) // _PROBE_CELLS + 1)


def _filled(cells: pl.Series, markers: Collection[str] = ()) -> list[str]:
    return [cell for cell in map(str.strip, cells) if cell not in GAPS_AMONG_NUMBERS and cell not in markers]


def may_be_numbers(cells: pl.Series, markers: Collection[str]) -> bool:
    """A quick look at a spread of cells, which spares columns of words the rest."""
    values = _filled(_spread(cells.drop_nulls()), markers)
    if len(values) < _PROBE_CELLS // 8 < len(cells):  # mostly gaps, so the spread says little
        values = _filled(_spread(without_gaps(cells.str.strip_chars()).drop_nulls()), markers)
    return 2 * sum(looks_like_number(value.translate(_NARROWED)) for value in values) >= len(values)


def shared_unit(cells: pl.Series) -> str | None:
    """The unit that keeps a column from being numbers."""
    probe = _filled(_spread(cells.drop_nulls()))
    units = {match and match[1] for match in map(_WITH_UNIT.fullmatch, probe)}
    return units.pop() if len(units) == 1 and len(set(probe)) > 5 else None


def without_gaps(cells: pl.Series) -> pl.Series:
    return cells.set(cells.is_in(_GAPS).fill_null(False), None)


def with_leading_signs(values: pl.Series) -> pl.Series:
    """Accountants write -1.50 as (1.50) or 1.50-."""
    if not (values.str.ends_with(")") | values.str.ends_with("-")).any():
        return values
    return values.str.replace(r"^(?:\(([0-9][0-9.,]*)\)|([0-9][0-9.,]*[.,][0-9]+)-)$", "-${1}${2}")


def decimal_marks(values: pl.Series) -> set[str] | None:
    """The decimal marks under which most values are numbers, if that is nearly all; None if they have no mark."""
    filled = values.drop_nulls()
    if len(filled) > 4 * _PROBE_CELLS and len(marks := decimal_marks(_spread(filled)) or set()) == 1:
        return marks
    if not filled.str.contains_any([".", ","]).any():
        return None
    counts = {mark: values.str.contains(pattern).sum() for mark, pattern in NUMBER.items()}
    return {mark for mark, count in counts.items() if count == max(counts.values()) >= _MOSTLY * values.count()}


def choose_decimal(name: str, values: pl.Series, own: Set[str] | None, in_file: Set[str], separator: str) -> str:
    """A column's decimal mark: by its `own` values, else by the marks that other columns settle, else by custom."""
    if not own or (separator == "," and "." in in_file):
        return "."  # beside 1.5 in a comma-separated file, "1,2" is a list
    for marks in (own, in_file):
        if len(marks) == 1:
            return next(iter(marks))
    has_commas = values.str.contains(",", literal=True).any()
    if separator == "," or (separator != ";" and not has_commas):
        return "."
    example = values.filter(values.str.contains("[.,]"))[0]
    raise GranumError(
        f"In column {name!r}, {example} could have a decimal mark or a thousands mark. "
        "Pass decimal='.' or decimal=',' to say which mark is the decimal one."
    )


def plain_numbers(values: pl.Series, decimal: str) -> pl.Series:
    """Numbers spelled as Polars reads them. Other cells stay as they are."""
    spellings = dict.fromkeys(GROUP_MARKS + ".,", "") | {decimal: ".", "\u2212": "-"}
    return values.str.replace_many(spellings).zip_with(values.str.contains(NUMBER[decimal]).fill_null(False), values)


def as_numbers(values: pl.Series, *, keep_codes: bool) -> pl.Series | None:
    """Plainly spelled values as integers or floats, if that loses nothing."""
    if keep_codes and ((values >= "00") & (values < "0:")).any() and values.str.contains(CODE).any():
        return None
    for dtype in (pl.Int64, pl.Float64):
        numbers = values.cast(dtype, strict=False)
        if numbers.null_count() != values.null_count():
            continue
        if dtype == pl.Int64:
            return numbers
        too_long = keep_codes and (numbers.abs() >= 2**53).any() and not values.str.contains("[.eEiI]").any()
        return None if too_long else numbers.fill_nan(None)
    return None


def is_mostly_numbers(values: pl.Series) -> bool:
    return values.cast(pl.Float64, strict=False).count() >= _MOSTLY * values.count()
