"""Choosing each column's role from its training values. No rule depends on the container or on the order of rows."""

import re
from collections.abc import Callable
from dataclasses import replace
from itertools import compress, filterfalse, islice

import numpy as np

from granum.runtime.errors import GranumError, warn
from granum.runtime.kernel import Array
from granum.table import names
from granum.table.calendar import varying_parts
from granum.table.columns import (
    EXACT_INTEGERS,
    CategoryColumn,
    Column,
    DateColumn,
    IgnoredColumn,
    NumberColumn,
    TextColumn,
)
from granum.table.date_strings import ORDERS, likely_orders, looks_like_date, read_dates
from granum.table.spelling import (
    AMOUNTS,
    CLOCK,
    GAP_MARKERS,
    INTEGER,
    LEADING_ZERO,
    NUMBER,
    TRUTHS,
    UNITS,
    are_gap_markers,
    matches,
    read_numbers,
    spelled,
)
from granum.table.values import NO_TIME, Levels, Nested, Numbers, Times, Values
from granum.table.words import choose_words, mean_tokens

ROLES = ("number", "category", "date", "text", "ignored", *(f"date:{order}" for order in ORDERS))
BY_REQUEST = "as asked"

_MANY = 20  # distinct values; fewer say too little about a column
_NEARLY_ALL = 0.9
_STRAYS = 3  # unreadable spellings, such as "unknown", that a column of numbers or dates may hold
_DIGIT_CODE = re.compile(rf"{LEADING_ZERO.pattern}|\d{{20,}}|9\d{{18}}")  # digits that a number would not keep


def infer_column(
    name: str, values: Values, role: str | None, named: bool, weights: Array | None, max_words: int
) -> tuple[Column, Values]:
    """A column's record, under the `role` that the user gave if any, and the values in the form that it reads best."""
    if isinstance(values, Numbers) and role in (None, "number"):
        return _number(name, values, guess=named and role is None), values
    if isinstance(values, Times) and (role is None or role.startswith("date")):
        if role is None and values.missing().all():
            return _number(name, Numbers(np.empty(0)), guess=False), values
        return DateColumn(name, parts=varying_parts(values), zone=values.zone), values
    if isinstance(values, Times) and role == "number":
        raise GranumError(f"Column {name!r} holds dates, so its role cannot be 'number'. Use 'date' or 'category'.")
    original = values.as_levels()
    if role is None and original.values and matches(Nested.__instancecheck__, original.values).mean() > 0.5:
        return IgnoredColumn(name, "each cell holds several values"), values
    levels, counts = spelled(original)
    match role or _guess(name, levels, counts, named):
        case "number" if decimal := _decimal_mark(levels, counts):
            example = max(filter(AMOUNTS[decimal].fullmatch, levels.values))
            return NumberColumn(name, f"read from text such as {example}", decimal=decimal), levels
        case "number":
            return _number(name, _as_numbers(name, levels), guess=named and role is None), levels
        case "identifier":
            return _identifier(name, len(counts), counts.sum()), levels
        case "text":
            words, rarity = choose_words(levels.values, _text_weights(levels, counts, weights), max_words)
            return TextColumn(name, words=words, rarity=rarity), levels
        case "category":
            ordered = levels.ordered and role is None
            in_use = levels.values if ordered else sorted(compress(levels.values, counts))
            note = "constant" if counts.max(initial=0) == len(levels.codes) else ""
            return CategoryColumn(name, note, tuple(in_use), ordered), levels
        case _:
            return _date(name, levels, counts, role)


def _identifier(name: str, n_distinct: int, n_present: int) -> Column:
    return IgnoredColumn(name, f"identifier: {n_distinct:,} distinct values in {n_present:,} rows")


def _is_identifier(name: str, n_distinct: int, n_present: int) -> bool:
    """By name. An id that few rows share names them; one that many share, such as a shop's, describes them."""
    if names.names_an_identifier(name):
        return n_distinct >= max(0.3 * n_present, min(n_present, _MANY), 3)
    return names.may_name_a_counter(name) and n_distinct == n_present >= _MANY


def _number(name: str, numbers: Numbers, guess: bool) -> Column:
    values, note = numbers.values, _sameness(numbers)
    if guess and values.dtype.kind != "b" and (names.names_a_code(name) or names.may_name_a_counter(name)):
        present = numbers.present()
        if values.dtype.kind != "f" or (present == np.rint(present)).all():
            ranked = np.sort(present)
            n_distinct = int(np.count_nonzero(ranked[1:] != ranked[:-1])) + 1
            if _is_identifier(name, n_distinct, len(present)):
                return _identifier(name, n_distinct, len(present))
            if n_distinct > 2 and names.names_a_code(name):
                note = f"may be a code; if so pass roles={{{name!r}: 'category'}}"
    if values.dtype.kind not in "iu" or not integer_offset(values):
        return NumberColumn(name, note)
    distinct = np.unique(numbers.present())
    column = NumberColumn(name, note, integer_offset(distinct))
    if merged := len(distinct) - len(np.unique(column.less_offset(distinct))):
        warn(
            f"Column {name!r} holds integers so far apart that {merged:,} cannot be told from their neighbours. If they"
            f" are codes, pass roles={{{name!r}: 'category'}}."
        )
    return column


def _sameness(numbers: Numbers) -> str:
    values = numbers.values
    if numbers.gaps is None and len(values) and values[0] == values[0]:
        return "constant" if (values[:100] == values[0]).all() and (values == values[0]).all() else ""
    missing = numbers.missing()
    if missing.all():
        return "always missing"
    return "constant" if not missing.any() and (values == values[0]).all() else ""


def integer_offset(values: Array) -> int:
    """What to take from integers so that float64 keeps them apart: 0 unless some are beyond 2**53."""
    if values.dtype.kind not in "iu" or values.dtype.itemsize < 8 or not values.size:
        return 0
    if int(values.min()) >= -EXACT_INTEGERS and int(values.max()) <= EXACT_INTEGERS:
        return 0
    return int(np.partition(values, values.size // 2, axis=None)[values.size // 2])  # a sentinel cannot move the median


def _as_numbers(name: str, levels: Levels) -> Numbers:
    numbers = read_numbers(levels.values)
    if np.isnan(numbers).all() and (levels.codes >= 0).any() and not are_gap_markers(levels.values).all():
        raise GranumError(
            f"Column {name!r} has the role 'number' but holds values such as {max(levels.values)!r}. Convert it to"
            " numbers, or give it the role 'category'."
        )
    whole = matches(INTEGER.fullmatch, levels.values)
    if (np.abs(numbers) >= EXACT_INTEGERS).any() and (whole | np.isnan(numbers)).all():
        integers = np.zeros(len(whole), np.int64)
        integers[whole] = np.fromiter(map(int, compress(levels.values, whole)), np.int64)
        return Numbers(levels.spread(integers, 0), levels.spread(~whole, True))
    return Numbers(levels.spread(numbers, np.nan))


def _nearly_all(readable: Callable[[str], object], levels: Levels, counts: Array) -> bool:
    """Whether the strings are readable, but for gap markers and, among many others, a few rare strays."""
    failed = list(islice(filterfalse(readable, levels.values), 2 * len(GAP_MARKERS)))
    strays = list(compress(failed, ~are_gap_markers(failed)))
    if len(failed) in (len(counts), 2 * len(GAP_MARKERS)) or len(strays) > _STRAYS:
        return False
    if len(counts) < _MANY and "none" in map(str.lower, failed):  # as in none, 1, 2: an answer, and not a gap
        return False
    stray_rows = sum(counts[levels.values.index(stray)] for stray in strays)
    return not strays or (len(counts) >= _MANY and stray_rows <= 0.05 * counts.sum())


def _decimal_mark(levels: Levels, counts: Array) -> str | None:
    """The decimal mark of strings that are amounts in one unit, and not plain numbers. 1,200 is over a thousand."""
    for decimal, pattern in AMOUNTS.items():
        if _nearly_all(pattern.fullmatch, levels, counts):
            amounts = list(filter(pattern.fullmatch, levels.values))
            joined = "".join(amounts)
            formatted = not all(map(NUMBER.fullmatch, amounts))
            return decimal if formatted and sum(unit in joined for unit in UNITS) <= 1 else None
    return None


def _guess(name: str, levels: Levels, counts: Array, named: bool) -> str:
    strings, n_distinct, n_present = levels.values, len(counts), int(counts.sum())
    if not n_present:
        return "number"
    if levels.declared:
        return "category"
    if all(map(TRUTHS.__contains__, map(str.lower, strings))) or _nearly_all(CLOCK.fullmatch, levels, counts):
        return "number"
    if _nearly_all(NUMBER.fullmatch, levels, counts):
        if not any(map(_DIGIT_CODE.fullmatch, strings)):
            return "number"
    elif _nearly_all(looks_like_date, levels, counts) and _reads_as_dates(levels, counts):
        return "date"
    elif n_distinct >= _MANY and _decimal_mark(levels, counts):  # a few, such as 1,2 and 1,3, may be lists of answers
        return "number"
    tokens = mean_tokens(strings)
    nearly_unique = n_distinct >= max(_MANY, _NEARLY_ALL * n_present)
    if tokens >= 3 and (n_distinct > max(0.5 * n_present, 2) or n_distinct > 1000):
        return "text"
    if named and (_is_identifier(name, n_distinct, n_present) or (nearly_unique and tokens < 1.5)):
        return "identifier"
    return "text" if nearly_unique and tokens >= 1.5 else "category"


def _reads_as_dates(levels: Levels, counts: Array) -> bool:
    """Part numbers such as 1234-56 have a date's shape but not its ranges."""
    readable = (read_dates(levels.values, ORDERS)[0] != NO_TIME).any(axis=0)
    return bool(counts[readable].sum() >= 0.95 * counts[~are_gap_markers(levels.values)].sum())


def _date(name: str, levels: Levels, counts: Array, role: str | None) -> tuple[Column, Values]:
    moments, zoned = read_dates(levels.values, ORDERS)
    if counts.any() and (moments == NO_TIME).all():
        raise GranumError(
            f"Column {name!r} has the role 'date' but holds values such as {min(levels.values)!r}. Convert it to dates,"
            " or write them as year-month-day."
        )
    orders = [role[-3:]] if role and ":" in role else likely_orders(levels.values, moments)
    if len(orders) > 1:
        differing = moments[ORDERS.index(orders[0])] != moments[ORDERS.index(orders[1])]
        choices = " or ".join(f"'date:{order}'" for order in orders)
        raise GranumError(
            f"Column {name!r} holds dates such as {min(compress(levels.values, differing), default='')!r}, and none"
            f" shows the order of day, month and year. Give it the role {choices}, as in roles={{{name!r}:"
            f" 'date:{orders[0]}'}}."
        )
    column = DateColumn(name, zone="UTC" if zoned.any() else None, order=orders[0] if orders else None)
    times, lost = column.read(levels)
    return replace(column, parts=varying_parts(times)), levels if lost else times


def _text_weights(levels: Levels, counts: Array, weights: Array | None) -> Array:
    """How many rows each text stands for. Weights that average below 1 are shares, not counts."""
    return counts.astype(np.float64) if weights is None else levels.counts(weights) / min(1.0, weights.mean())
