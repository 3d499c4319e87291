"""Moments as calendar parts, time of day and elapsed time, in a stored zone."""

import datetime as dt
import re
from bisect import bisect_left
from zoneinfo import ZoneInfo

import numpy as np

from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.table.date_strings import DAY, SECOND
from granum.table.values import NO_TIME, Times

PARTS = ("elapsed", "month", "day", "weekday", "hour")

_WEEK = 7 * 86_400  # seconds; no zone changes its offset and back within one
_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
_YEARS_2_TO_9998 = (-62_104_060_800, 253_339_228_800)  # seconds; where datetime can answer


def find_zone(name: str) -> dt.tzinfo:
    if name == "UTC":
        return dt.UTC
    if fixed := re.fullmatch(r"([+-])([01]\d|2[0-3]):?([0-5]\d)", name):
        return dt.timezone(int(fixed[1] + "1") * dt.timedelta(hours=int(fixed[2]), minutes=int(fixed[3])))
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise GranumError(f"The time zone {name!r} is unknown here. Install the tzdata package.") from None


def _offsets(moments: Array, name: str) -> Array | int:
    """How far the zone's clock is ahead of UTC at each moment, in microseconds."""
    zone = find_zone(name)
    if (fixed := zone.utcoffset(None)) is not None:
        return int(fixed.total_seconds()) * SECOND

    def offset(second: int) -> int:
        return int(
            ((_EPOCH + dt.timedelta(seconds=second)).astimezone(zone).utcoffset() or dt.timedelta()).total_seconds()
        )

    seconds = np.clip(moments // SECOND, *_YEARS_2_TO_9998)
    starts, offsets = [], []
    for start in (np.unique(seconds // _WEEK) * _WEEK).tolist():
        before, after = offset(start), offset(start + _WEEK)
        starts.append(start)
        offsets.append(before)
        if before != after:
            starts.append(start + bisect_left(range(start, start + _WEEK), True, key=lambda s: offset(s) == after))
            offsets.append(after)
    return np.array(offsets, np.int64)[np.searchsorted(starts, seconds, side="right") - 1] * SECOND


def to_utc(clock: Array, zone: str) -> Array:
    """The moments at which the zone's clock shows these times."""
    return clock - _offsets(clock - _offsets(clock, zone), zone)


def to_clock(moments: Array, zone: str) -> Array:
    return moments + _offsets(moments, zone)


def write_parts(times: Times, zone: str | None, parts: tuple[str, ...], out: Array) -> None:
    """Fill a column of `out` for each part. Times with no zone are taken to be on the clock of `zone`."""
    gaps = times.values == NO_TIME
    moments = np.where(gaps, times.values.max(initial=0), times.values) if gaps.any() else times.values
    if times.zone is not None:
        clock = to_clock(moments, zone or times.zone)
        moments = moments if zone else clock
    else:
        clock, moments = moments, to_utc(moments, zone) if zone else moments
    days = clock // DAY
    # A long column has far fewer days than rows, so the calendar is worked out once for each day.
    first, last = (int(days.min()), int(days.max())) if len(days) else (0, 0)
    dates, places = (np.arange(first, last + 1), days - first) if last - first < len(days) else (days, None)
    for part, column in zip(parts, out.T, strict=True):
        if part == "elapsed":
            np.divide(moments, SECOND, out=column)
        elif part == "hour":
            np.divide(clock - days * DAY, 3600 * SECOND, out=column)
        elif places is None:
            column[:] = _calendar_part(dates, part)
        else:
            _calendar_part(dates, part).astype(column.dtype).take(places, out=column, mode="clip")
    if gaps.any():
        out[gaps] = np.nan


def _calendar_part(days: Array, part: str) -> Array:
    if part == "weekday":
        return (days + 3) % 7 + 1  # Monday is 1
    months = days.view("M8[D]").astype("M8[M]")
    return months.view(np.int64) % 12 + 1 if part == "month" else days - months.astype("M8[D]").view(np.int64) + 1


def varying_parts(times: Times) -> tuple[str, ...]:
    """Elapsed time, and the other parts that are not the same in every row."""
    present = times.values[times.values != NO_TIME]
    varying = {"elapsed"}
    for moments in (present[:: len(present) // 500 + 1], present):  # a sample settles most columns
        doubtful = tuple(part for part in PARTS if part not in varying)
        if doubtful and len(moments):
            out = np.empty((len(moments), len(doubtful)), order="F")
            write_parts(Times(moments, times.zone), times.zone, doubtful, out)
            varying.update(part for part, column in zip(doubtful, out.T, strict=True) if column.min() < column.max())
    return tuple(part for part in PARTS if part in varying)
