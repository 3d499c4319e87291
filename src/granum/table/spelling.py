"""Values as strings and strings as numbers, so that 12, 12.0 and "12" are one thing."""

import datetime as dt
import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import partial
from itertools import compress, repeat
from operator import contains
from typing import Any

import numpy as np

from granum.runtime.kernel import Array
from granum.table.values import Levels, factorize

NUMBER = re.compile(r"[+-]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?|inf|infinity)", re.ASCII | re.IGNORECASE)
INTEGER = re.compile(r"[+-]?\d{1,18}|[+-]?[1-8]\d{18}", re.ASCII)  # fits int64
LEADING_ZERO = re.compile(r"0\d+", re.ASCII)
CLOCK = re.compile(r"(\d\d?):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?", re.ASCII)
UNITS = "$\u20ac\u00a3\u00a5\u20b9%"
AMOUNTS = {  # by decimal mark
    decimal: re.compile(
        rf"[+-]?(?:[{UNITS}] ?)?(?:0|[1-9]\d*|[1-9]\d{{0,2}}(?:[{group}'\u00a0\u202f]\d{{3}})+)(?:[{decimal}]\d+)?"
        rf"(?:[ \u00a0\u202f]?[{UNITS}])?",
        re.ASCII,
    )
    for decimal, group in (".,", ",.")
}
TRUTHS = {"true": 1.0, "false": 0.0}

# These mean a gap among numbers and dates. Among categories they are levels: NA is Namibia.
GAP_MARKERS = frozenset({"", "?", "-", "--", ".", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "<na>"})

_without_point_zero = partial(re.compile(r"\A(-?(?:0|[1-9]\d*))\.0+\Z", re.ASCII).sub, lambda found: found[1])


def matches(test: Callable[[Any], object], strings: Sequence[Any]) -> Array:
    return np.fromiter(map(bool, map(test, strings)), bool, len(strings))


def are_gap_markers(strings: Sequence[str]) -> Array:
    return matches(GAP_MARKERS.__contains__, list(map(str.lower, strings)))


def _spell_object(value: Any) -> str:
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, float | np.floating | Decimal):
        return str(int(value)) if np.isfinite(float(value)) and value == int(value) else str(float(str(value)))
    if isinstance(value, np.datetime64 | dt.date):
        return str(value).replace("T", " ").removesuffix(".000000").removesuffix(" 00:00:00")
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def spell(values: Sequence[Any]) -> list[str]:
    """The one spelling of each value. A blank one is a gap."""
    strings = list(map(str.strip, values if set(map(type, values)) <= {str} else map(_spell_object, values)))
    return list(map(_without_point_zero, strings)) if any(map(contains, strings, repeat(".0"))) else strings


def spelled(levels: Levels) -> tuple[Levels, Array]:
    """The same column with one string for each value in use (or, if ordered, declared), and the rows of each."""
    counts = levels.counts()
    strings = spell(levels.values)
    kept = matches(bool, strings) & (True if levels.ordered else counts > 0)
    if kept.all() and len(set(strings)) == len(strings):
        return Levels(levels.codes, strings, levels.declared, levels.ordered), counts
    places, distinct = factorize(list(compress(strings, kept)))
    new_codes = np.full(len(strings), -1, np.intp)
    new_codes[kept] = places
    merged = Levels(levels.spread(new_codes, -1), distinct, levels.declared, levels.ordered)
    return merged, np.bincount(places, counts[kept], len(distinct)).astype(np.intp)


def _read_other(string: str) -> float:
    if clock := CLOCK.fullmatch(string):
        return int(clock[1]) * 3600 + int(clock[2]) * 60 + float(clock[3] or 0)
    return TRUTHS.get(string.lower(), np.nan)


def without_formatting(strings: Sequence[str], decimal: str) -> list[str]:
    """Amounts such as $1,200.50 or 12,5 % as plain numbers. Other strings stay as they are."""
    table = str.maketrans(dict.fromkeys(f"{UNITS} \u00a0\u202f'.,") | {decimal: "."})
    return [string.translate(table) if AMOUNTS[decimal].fullmatch(string) else string for string in strings]


def read_numbers(strings: Sequence[str], offset: int = 0) -> Array:
    """Each string's number less `offset`, or NaN. True and false are 1 and 0, and a time of day is its seconds."""
    readable = matches(NUMBER.fullmatch, strings)
    numbers = np.full(len(strings), np.nan)
    numbers[readable] = np.fromiter(map(float, compress(strings, readable)), np.float64)
    numbers[~readable] = list(map(_read_other, compress(strings, ~readable)))
    if offset:
        numbers -= offset
        whole = matches(INTEGER.fullmatch, strings)
        numbers[whole] = np.fromiter(map(offset.__rsub__, map(int, compress(strings, whole))), np.float64)
    return numbers
