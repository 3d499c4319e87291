"""A record for each role: what was learned about a column, and how it turns new values into features.

Each `write` fills its columns of a block and returns how many values it had to treat as gaps, with an example.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import count, repeat
from typing import Any, ClassVar

import numpy as np

from granum.engines.blocks import GAP
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.table import calendar
from granum.table.date_strings import ORDERS, evident_order, read_dates
from granum.table.spelling import LEADING_ZERO, are_gap_markers, matches, read_numbers, spell, without_formatting
from granum.table.values import NO_TIME, Levels, Numbers, Times, Values
from granum.table.words import weigh_words

Lost = tuple[int, str] | None
EXACT_INTEGERS = 2**53  # float64 holds every integer up to here


def _lost(levels: Levels, failed: Array) -> Lost:
    """The rows whose value is marked in `failed`, and the commonest such value."""
    if not failed.any():
        return None
    counts = levels.counts() * failed
    return (int(counts.sum()), spell([levels.values[counts.argmax()]])[0]) if counts.any() else None


def _are(kind: type, items: object) -> bool:
    return isinstance(items, tuple) and set(map(type, items)) <= {kind}


@dataclass(frozen=True)
class Column:
    """A column's name and role, and a note on anything that the user should know of it."""

    name: str
    note: str = ""
    role: ClassVar[str]

    def feature_names(self) -> tuple[str, ...]:
        return (self.name,)

    def detail(self) -> str:
        return self.note

    @property
    def is_empty(self) -> bool:
        """Whether it had only gaps, which are held as numbers."""
        return self.role == "number" and self.note == "always missing"

    def check(self) -> None:
        if not (_are(str, (self.name, self.note)) and self._is_consistent()):
            raise GranumError(f"The record of column {self.name!r} is inconsistent.")

    def _is_consistent(self) -> bool:
        return True


@dataclass(frozen=True)
class IgnoredColumn(Column):
    role = "ignored"

    def feature_names(self) -> tuple[str, ...]:
        return ()


@dataclass(frozen=True)
class NumberColumn(Column):
    offset: int = 0  # taken from integers that are too large for float64 to tell apart
    decimal: str | None = None  # the decimal mark, if the training strings were amounts such as $1,200.50
    role = "number"

    def feature_names(self) -> tuple[str, ...]:
        return (f"{self.name} {'-' if self.offset > 0 else '+'} {abs(self.offset)}" if self.offset else self.name,)

    def write(self, values: Values, out: Array) -> Lost:
        if isinstance(values, Numbers):
            out[:, 0] = self.less_offset(values.values) if self.offset else values.values
            if values.gaps is not None:
                np.copyto(out[:, 0], np.nan, where=values.gaps)
            return None
        levels = values.as_levels()
        strings = spell(levels.values)
        numbers = read_numbers(without_formatting(strings, self.decimal) if self.decimal else strings, self.offset)
        out[:, 0] = levels.spread(numbers, np.nan)
        failed = np.isnan(numbers)
        return _lost(levels, failed & ~are_gap_markers(strings)) if failed.any() else None

    def less_offset(self, values: Array) -> Array:
        if values.dtype.kind not in "iu" or values.dtype.itemsize < 8:
            return values.astype(np.float64) - float(self.offset)
        high, low = divmod(self.offset, 2**32)  # in halves, so that nothing overflows
        return ((values >> 32).astype(np.float64) - high) * 2.0**32 + ((values & 0xFFFFFFFF).astype(np.float64) - low)

    def _is_consistent(self) -> bool:
        return type(self.offset) is int and abs(self.offset) <= 2**64 and self.decimal in (None, ".", ",")


@dataclass(frozen=True)
class CategoryColumn(Column):
    """Its feature is a code, or, if the levels are ordered, a number: the level's rank."""

    levels: tuple[str, ...] = ()
    ordered: bool = False
    role = "category"

    def detail(self) -> str:
        shown = (" < " if self.ordered else ", ").join([*self.levels[:4], *["..."] * (len(self.levels) > 4)])
        summary = f"{len(self.levels):,} level{'s' * (len(self.levels) != 1)}"
        return f"{summary}; {self.note}" if self.note else f"{summary}: {shown}"

    @cached_property
    def _places(self) -> dict[str, int]:
        return dict(zip(self.levels, count()))

    def write(self, values: Values, out: Array) -> Lost:
        levels = values.as_levels()
        codes = np.fromiter(map(self._places.get, levels.values, repeat(GAP)), np.int32, len(levels.values))
        failed = codes == GAP
        if failed.any():
            others = [levels.values[k] for k in np.flatnonzero(failed).tolist()]
            strings = spell(others)
            codes[failed] = found = self._match(others, strings)
            failed[failed] = (found == GAP) & matches(bool, strings)
        if self.ordered:
            out[:, 0] = levels.spread(np.where(codes == GAP, np.nan, codes), np.nan)
        else:
            np.append(codes, np.int32(GAP)).take(levels.codes, out=out[:, 0], mode="wrap")
        return _lost(levels, failed)

    def _match(self, values: list[Any], strings: list[str]) -> Array:
        """Codes by spelling, else by numeric value: 1.50 is 1.5, and the number 7 is what a reader made of 007."""
        codes = np.fromiter(map(self._places.get, strings, repeat(GAP)), np.int32, len(strings))
        if (codes == GAP).any() and self._places_by_number:
            numbers = read_numbers(strings)
            for k in np.flatnonzero((codes == GAP) & (np.abs(numbers) < EXACT_INTEGERS)).tolist():
                code = self._places_by_number.get(numbers[k], GAP)
                padded = LEADING_ZERO.fullmatch(strings[k]) or LEADING_ZERO.fullmatch(self.levels[code])
                codes[k] = GAP if padded and isinstance(values[k], str) else code
        return codes

    @cached_property
    def _places_by_number(self) -> dict[float, int]:
        numbers, places, counts = np.unique(read_numbers(self.levels), return_index=True, return_counts=True)
        alone = (counts == 1) & ~np.isnan(numbers)
        return dict(zip(numbers[alone].tolist(), places[alone].tolist(), strict=True))

    def _is_consistent(self) -> bool:
        return _are(str, self.levels) and len(set(self.levels)) == len(self.levels) and type(self.ordered) is bool


@dataclass(frozen=True)
class DateColumn(Column):
    parts: tuple[str, ...] = ("elapsed",)
    zone: str | None = None
    order: str | None = None  # "dmy", "mdy" or "ymd", if the training strings had one
    role = "date"

    def feature_names(self) -> tuple[str, ...]:
        return tuple(f"{self.name} ({part})" for part in self.parts)

    def detail(self) -> str:
        order = {"dmy": "day first", "mdy": "month first", "ymd": "year first", None: None}[self.order]
        return "; ".join(filter(None, [", ".join(self.parts), order, self.zone, self.note]))

    def write(self, values: Values, out: Array) -> Lost:
        lost = None
        if not isinstance(values, Times):
            values, lost = self.read(values.as_levels())
        calendar.write_parts(values, self.zone, self.parts, out)
        return lost

    def read(self, levels: Levels) -> tuple[Times, Lost]:
        strings = spell(levels.values)
        readings, zoned = read_dates(strings, [self.order] if self.order else ["dmy", "mdy"])
        if not self.order and (order := evident_order(strings, readings)):
            readings = readings[[ORDERS.index(order)]]
        moments = readings.max(axis=0, initial=NO_TIME)
        if doubtful := _lost(levels, ((readings != moments) & (readings != NO_TIME)).any(axis=0)):
            raise GranumError(
                f"Column {self.name!r} holds {doubtful[1]!r}, which could be day first or month first, and neither"
                " these rows nor the training rows show which. Write the dates as year-month-day."
            )
        if self.zone is not None:
            local = ~zoned & (moments != NO_TIME)
            moments[local] = calendar.to_utc(moments[local], self.zone)
        failed = (moments == NO_TIME) & ~are_gap_markers(strings)
        return Times(levels.spread(moments, NO_TIME), self.zone), _lost(levels, failed)

    def _is_consistent(self) -> bool:
        known_parts = _are(str, self.parts) and bool(self.parts) and set(self.parts) <= set(calendar.PARTS)
        return known_parts and self.order in (None, *ORDERS) and isinstance(self.zone, str | None)


@dataclass(frozen=True)
class TextColumn(Column):
    words: tuple[str, ...] = ()
    rarity: tuple[float, ...] = ()
    role = "text"

    def feature_names(self) -> tuple[str, ...]:
        return tuple(f"{self.name}: {word}" for word in self.words)

    def detail(self) -> str:
        return f"{len(self.words):,} words"

    @cached_property
    def _lookup(self) -> tuple[dict[str, int], Array]:
        return dict(zip(self.words, count())), np.array(self.rarity)

    def weigh(self, values: Values) -> Any:
        """The column's part of the CSR block."""
        levels = values.as_levels()
        weights = weigh_words([*spell(levels.values), ""], *self._lookup)
        return weights[np.where(levels.codes < 0, len(levels.values), levels.codes.astype(np.intp))]

    def _is_consistent(self) -> bool:
        typed = _are(str, self.words) and _are(float, self.rarity)
        return (
            typed
            and len(set(self.words)) == len(self.words) == len(self.rarity)
            and all(0 < r < 1e3 for r in self.rarity)
        )
