"""One column's values, in three forms that say nothing of the container they came from."""

import datetime as dt
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import count
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array

NO_TIME = np.iinfo(np.int64).min  # NumPy's NaT
NESTED = (list, tuple, dict, set, frozenset, np.ndarray)


@dataclass(frozen=True)
class Numbers:
    """Booleans, integers or floats. A gap is NaN, or is marked in `gaps` where the dtype has no NaN."""

    values: Array
    gaps: Array | None = None

    def take(self, rows: Array) -> Self:
        return replace(self, values=self.values[rows], gaps=None if self.gaps is None else self.gaps[rows])

    def missing(self) -> Array:
        if self.gaps is not None:
            return self.gaps
        return np.isnan(self.values) if self.values.dtype.kind == "f" else np.zeros(len(self.values), bool)

    def present(self) -> Array:
        missing = self.missing()
        return self.values[~missing] if missing.any() else self.values

    def as_levels(self) -> "Levels":
        return _numbered(self.present(), self.missing())


@dataclass(frozen=True)
class Times:
    """Microseconds since 1970, or NO_TIME: in UTC if there is a zone, else on the wall clock."""

    values: Array
    zone: str | None = None

    def take(self, rows: Array) -> Self:
        return replace(self, values=self.values[rows])

    def missing(self) -> Array:
        return self.values == NO_TIME

    def as_levels(self) -> "Levels":
        missing = self.missing()
        return _numbered(self.values[~missing].view("M8[us]"), missing)


@dataclass(frozen=True)
class Levels:
    """Strings, categories or mixed objects, as places in a list of values, so that each is looked at once."""

    codes: Array  # -1 is a gap
    values: list[Any]  # no nulls; some may be unused
    declared: bool = False  # the container calls it categorical
    ordered: bool = False
    dtype: np.dtype[Any] | None = None  # of the NumPy array of strings that it came from, if any

    def take(self, rows: Array) -> Self:
        return replace(self, codes=self.codes[rows])

    def missing(self) -> Array:
        return self.codes < 0

    def as_levels(self) -> Self:
        return self

    def counts(self, weights: Array | None = None) -> Array:
        """The rows, or their weight, that hold each value."""
        return np.bincount(np.add(self.codes, 1, dtype=np.intp), weights, len(self.values) + 1)[1:]

    def spread(self, per_value: Array, gap: Any) -> Array:
        """For each row, the entry of its value."""
        return np.append(per_value, np.array(gap, per_value.dtype)).take(self.codes)


Values = Numbers | Times | Levels


def _numbered(present: Array, missing: Array) -> Levels:
    codes = np.full(len(missing), -1, np.intp)
    distinct, codes[~missing] = np.unique(present, return_inverse=True)
    return Levels(codes, list(distinct))


def from_array(array: Array) -> Values:
    """The values of a one-dimensional NumPy array of any dtype."""
    if isinstance(array, np.ma.MaskedArray):
        return from_objects(array.tolist())
    match array.dtype.kind:
        case "b" | "i" | "u" | "f":
            return Numbers(array)
        case "M":
            return Times(array.astype("M8[us]", copy=False).view(np.int64))
        case "m":
            return Numbers(array / np.timedelta64(1, "s"))
        case "c":
            raise GranumError("Complex data not supported. Give the real and imaginary parts a column each.")
        case "U" | "S":
            return Levels(*factorize(array.tolist()), dtype=array.dtype)
    return from_objects(array.tolist())


def factorize(cells: Sequence[Any]) -> tuple[Array, list[Any]]:
    """Each cell's place among the distinct cells, and those in order of appearance."""
    places = dict(zip(dict.fromkeys(cells), count()))
    return np.fromiter(map(places.__getitem__, cells), np.intp, len(cells)), list(places)


def _null_types() -> set[type]:
    pandas = sys.modules.get("pandas")
    return {type(None)} if pandas is None else {type(None), type(pandas.NA), type(pandas.NaT)}


def from_objects(cells: Sequence[Any]) -> Values:
    """The values of a list of Python objects, in the form that a typed container would give them."""
    types, null_types = set(map(type, cells)), _null_types()
    kinds: set[Any] = types - null_types
    if all(issubclass(kind, Real | Decimal | np.bool_) and kind is not np.timedelta64 for kind in kinds):
        return _from_number_objects(cells, kinds, types & null_types)
    if any(issubclass(kind, NESTED) or kind.__hash__ is None for kind in kinds):
        cells = [Nested(repr(cell)) if isinstance(cell, NESTED) or cell.__hash__ is None else cell for cell in cells]
    levels = without_nulls(Levels(*factorize(cells)))
    kinds = set(map(type, levels.values))
    if kinds and all(issubclass(kind, dt.date | np.datetime64) for kind in kinds):
        return _from_date_objects(levels)
    if kinds and all(issubclass(kind, dt.timedelta | np.timedelta64 | dt.time) for kind in kinds):
        return Numbers(levels.spread(np.array([_seconds(value) for value in levels.values]), np.nan))
    return levels


class Nested(str):
    """The spelling of a cell that holds several values."""


def without_nulls(levels: Levels) -> Levels:
    """Turn the values that are None, NaN, NA or NaT into gaps."""
    if set(map(type, levels.values)) <= {str}:
        return levels
    null_types = _null_types()
    kept = np.array([type(value) not in null_types and value == value for value in levels.values], bool)
    values = [value for value, keep in zip(levels.values, kept, strict=True) if keep]
    return replace(levels, codes=levels.spread(np.where(kept, np.cumsum(kept) - 1, -1), -1), values=values)


def _from_number_objects(cells: Sequence[Any], kinds: set[type], null_types: set[type]) -> Numbers:
    objects = np.fromiter(cells, object, len(cells))
    gaps = np.fromiter(map(null_types.__contains__, map(type, cells)), bool, len(cells))
    objects[gaps] = False
    gaps |= objects != objects
    if gaps.any():
        kinds = set(map(type, objects[~gaps]))
        objects[gaps] = False
    if kinds and all(issubclass(kind, Integral | np.bool_) for kind in kinds):
        for dtype in (bool,) if kinds <= {bool, np.bool_} else (np.int64, np.uint64):
            try:
                return Numbers(objects.astype(dtype), gaps if gaps.any() else None)
            except OverflowError:
                continue
    try:
        return Numbers(np.where(gaps, np.nan, objects.astype(np.float64)))
    except OverflowError:
        raise GranumError("The table holds an integer above 1e308. Rescale its column or make it text.") from None


def zone_name(zone: dt.tzinfo | None) -> str | None:
    """A zone's name in the tz database, or its fixed offset such as +05:30."""
    if zone is None:
        return None
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):
        return str(name)
    if "zoneinfo/" in (path := str(getattr(zone, "_filename", ""))):  # dateutil keeps only the file's path
        return path.rpartition("zoneinfo/")[2]
    minutes = int((zone.utcoffset(None) or dt.timedelta()).total_seconds()) // 60
    return f"{'-' if minutes < 0 else '+'}{abs(minutes) // 60:02}:{abs(minutes) % 60:02}" if minutes else "UTC"


def _from_date_objects(levels: Levels) -> Times:
    zones = {zone_name(getattr(value, "tzinfo", None)) for value in levels.values}
    moments = levels.values
    if zones != {None}:
        moments = [m.astimezone(dt.UTC).replace(tzinfo=None) if getattr(m, "tzinfo", None) else m for m in moments]
    micros = np.array(moments, "M8[us]").view(np.int64)
    return Times(levels.spread(micros, NO_TIME), zones.pop() if len(zones) == 1 else "UTC")


def _seconds(value: Any) -> float:
    if isinstance(value, dt.time):
        return value.hour * 3600 + value.minute * 60 + value.second + value.microsecond / 1e6
    return float(value.total_seconds() if isinstance(value, dt.timedelta) else value / np.timedelta64(1, "s"))
