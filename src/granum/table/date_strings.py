"""Dates in their usual spellings.

Strings that differ only in their digits share a shape, and a column has few shapes. Each shape is matched once, and
its fields are then read from all its strings together.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import compress
from operator import methodcaller

import numpy as np

from granum.runtime.kernel import Array
from granum.table.values import NO_TIME, factorize

ORDERS = ("dmy", "mdy", "ymd")
SECOND = 1_000_000
DAY = 86_400 * SECOND

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_NAME = rf"(?P<name>{'|'.join(f'{month}|{month[:3]}' for month in _MONTHS)}|sept)\.?"
_DAY = r"(?P<d>99?)(?:st|nd|rd|th)?"
_WEEKDAY = r"(?:(?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?|sun)(?:day)?,? )?"
_CLOCK = (
    r"(?:(?:t|,? +)(?P<hour>99?)[:.](?P<minute>99)(?:[:.](?P<second>99)(?:[.,](?P<fraction>9{1,6})9{0,3})?)?"
    r" ?(?P<half>am|pm)? ?(?P<zone>z|utc|gmt|(?P<sign>[+-])(?P<zone_hour>99)(?::?(?P<zone_minute>99))?)?)?"
)
# The meaning of the fields a, b and c depends on the column's order.
_SHAPES = [
    re.compile(_WEEKDAY + date + _CLOCK, re.IGNORECASE | re.ASCII)
    for date in (
        r"(?P<y>9999)([-/.])(?P<m>99?)\2(?P<d>99?)",
        r"(?P<y>9999)(?P<m>99)(?P<d>99)",
        r"(?P<y>9999)[-/](?P<m>99)",
        r"(?P<a>99?)([-/.])(?P<b>99?)\2(?P<c>9999)",
        r"(?P<a>99?)/(?P<b>99?)/(?P<c>99)",
        r"(?P<a>99)([-.])(?P<b>99)\2(?P<c>99)",
        rf"{_DAY}[-/. ]*{_NAME}[-/, ]*(?P<y>9999|99)",
        rf"{_NAME}[-/ ]{_DAY}[-/, ]+(?P<y>9999|99)",
        rf"(?P<y>9999)[-/ ]{_NAME}[-/ ]{_DAY}",
        rf"{_NAME}[-/ ](?P<y>9999)",
    )
]
_shape_of = methodcaller("translate", str.maketrans("012345678", "9" * 9))
_LONGEST = 64


@lru_cache(maxsize=1024)
def _match(shape: str) -> re.Match[str] | None:
    return next(filter(None, (pattern.fullmatch(shape) for pattern in _SHAPES)), None)


def looks_like_date(string: str) -> bool:
    return len(string) <= _LONGEST and _match(_shape_of(string)) is not None


def read_dates(strings: Sequence[str], orders: Sequence[str]) -> tuple[Array, Array]:
    """Microseconds since 1970 under each order (orders x strings; NO_TIME if unreadable), and which are in UTC."""
    moments = np.full((len(orders), len(strings)), NO_TIME)
    zoned = np.zeros(len(strings), bool)
    codes, shapes = factorize(list(map(_shape_of, strings)))
    objects = np.fromiter(strings, object, len(strings))
    groups = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes)))
    for shape, members in zip(shapes, groups, strict=False):
        if len(shape) <= _LONGEST and (found := _match(shape)):
            characters = objects[members].astype(f"S{len(shape)}").view(np.uint8).reshape(len(members), -1)
            fields = _fields(found, characters)
            zoned[members] = found["zone"] is not None
            for k, order in enumerate(orders):
                moments[k, members] = _moments(found, fields, order)
    return moments, zoned


def _fields(found: re.Match[str], characters: Array) -> dict[str, Array]:
    fields = {}
    for name, text in found.groupdict().items():
        if text and text[0] == "9":
            digits = characters[:, slice(*found.span(name))] - np.uint8(ord("0"))
            fields[name] = digits @ 10 ** np.arange(len(text) - 1, -1, -1)
    return fields


def _moments(found: re.Match[str], fields: dict[str, Array], order: str) -> Array:
    year_field = "y"
    if "a" in fields:
        if order == "ymd" and len(found["c"]) == 4:
            return np.full(len(fields["a"]), NO_TIME)
        fields = fields | {part: fields[place] for part, place in zip(order, "abc", strict=True)}
        year_field = "abc"[order.index("y")]
    year = fields["y"]
    if len(found[year_field]) <= 2:
        year = year + np.where(year < 69, 2000, 1900)  # as POSIX reads it
    named = found.groupdict().get("name")
    month = [name[:3] for name in _MONTHS].index(named[:3].lower()) + 1 if named else fields["m"]
    day, hour, minute, second = (fields.get(name, int(name == "d")) for name in ("d", "hour", "minute", "second"))

    months = ((year - 1970) * 12 + month - 1).astype("M8[M]")
    first, following = (start.astype("M8[D]").view(np.int64) for start in (months, months + 1))
    valid = (year >= 1000) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= following - first)
    valid &= (hour <= (12 if found["half"] else 24)) & (minute < 60) & (second <= 60)
    if found["half"]:
        hour = hour % 12 + 12 * (found["half"].lower() == "pm")
    if found["sign"]:
        minute = minute - int(found["sign"] + "1") * (fields["zone_hour"] * 60 + fields.get("zone_minute", 0))
    fraction = fields["fraction"] * 10 ** (6 - len(found["fraction"])) if found["fraction"] else 0
    return np.where(valid, (first + day - 1) * DAY + ((hour * 60 + minute) * 60 + second) * SECOND + fraction, NO_TIME)


def likely_orders(strings: Sequence[str], moments: Array) -> list[str]:
    """The orders that could be a column's, given its readings under ORDERS; none if no spelling depends on one."""
    failures = (moments == NO_TIME).sum(axis=1)
    example = next((found for string in strings if (found := _order_dependent(string))), None)
    if example is None:
        return []
    orders = [order for order, failed in zip(ORDERS, failures, strict=True) if failed == failures.min()]
    # By custom the year comes last between slashes and points, and the day first between points.
    unusual = {"/": {"ymd"}, ".": {"ymd", "mdy"}, "-": set()}[example.string[example.end("a")]]
    orders = [order for order in orders if order not in unusual] or orders
    readings = moments[[ORDERS.index(order) for order in orders]]
    return orders[:1] if (readings == readings[0]).all() else orders


def evident_order(strings: Sequence[str], moments: Array) -> str | None:
    """Day first or month first, given the readings under those two, if one reads all that the other does and more."""
    day_first, month_first = moments != NO_TIME
    if (day_first != month_first).any():
        return "dmy" if (day_first >= month_first).all() else "mdy" if (month_first >= day_first).all() else None
    examples = filter(None, map(_order_dependent, compress(strings, moments[0] != moments[1])))
    return "dmy" if {found.string[found.end("a")] for found in examples} == {"."} else None


def _order_dependent(string: str) -> re.Match[str] | None:
    found = _match(_shape_of(string)) if len(string) <= _LONGEST else None
    return found if found and "a" in found.re.groupindex else None
