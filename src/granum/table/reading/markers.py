"""Values that stand for a gap: those that the user names, and codes such as -200 that give themselves away."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import polars as pl

from granum.runtime.errors import warn
from granum.runtime.threads import parallel_map
from granum.table.encoding import listing
from granum.table.reading.expected import name_key

# No other positive number is taken for a code, since a round one is more often a cap or a full score.
_CODE = re.compile(r"-(9|\d\d+)|-?(9+[789]|9+\.9+|77+|88+)|32767|65535|2147483647")
_LEAST_REPEATS = 2
_PROBE_ROWS = 256


def markers_for(name: str, markers: Iterable[str]) -> list[str]:
    """Those that apply to a column: COLUMN=VALUE applies to that one alone."""
    parts = ((marker, *marker.rpartition("=")) for marker in markers)
    return [value if column and name_key(column) == name_key(name) else whole for whole, column, _, value in parts]


def without_markers(column: pl.Series, markers: Collection[str]) -> pl.Series:
    """One that is a number matches however that number is spelled."""
    name, column = column.name, column.alias("")
    if column.dtype.is_numeric():
        numbers = pl.Series(list(markers), dtype=pl.String).cast(pl.Float64, strict=False).drop_nulls()
        is_gap = column.cast(pl.Float64).is_in(numbers.to_list())
    elif column.dtype in (pl.String, pl.Categorical, pl.Enum):
        is_gap = column.cast(pl.String).is_in(list(markers))
    else:
        return column.alias(name)
    return pl.select(pl.when(~is_gap).then(column)).to_series().alias(name)


def with_gaps(table: pl.DataFrame, markers: Collection[str], verbatim: Collection[str]) -> pl.DataFrame:
    if not markers:
        return table
    return pl.DataFrame(
        [each if each.name in verbatim else without_markers(each, markers_for(each.name, markers)) for each in table]
    )


@dataclass(frozen=True)
class Code:
    """A number that is repeated at one end of a column, further from the other values than they are spread."""

    value: float
    columns: list[str]  # where it is so

    @property
    def spelling(self) -> str:
        return _spelled(self.value)


def _spelled(value: float) -> str:
    return str(value).removesuffix(".0")


def find_codes(table: pl.DataFrame, kept: Collection[str]) -> list[Code]:
    columns = [column for column in table if column.dtype.is_integer() or column.dtype.is_float()]
    holders = defaultdict(list)
    for column, values in zip(columns, parallel_map(_far_ends, columns), strict=True):
        for value in values:
            holders[float(value)].append(column.name)
    spared = set(pl.Series(list(kept), dtype=pl.String).cast(pl.Float64, strict=False))
    return [Code(value, names) for value, names in holders.items() if value not in spared]


def _far_ends(column: pl.Series) -> list[float]:
    ends = column.min(), column.max()
    return [
        end
        for end, other in (ends, ends[::-1])
        if isinstance(end, int | float)
        and isinstance(other, int | float)
        and _CODE.fullmatch(_spelled(end))
        and not _has_neighbours(column.head(_PROBE_ROWS), end, other)
        and not _has_neighbours(column, end, other)
        and (column == end).sum() >= _LEAST_REPEATS
        and ((column != end) & (column != other)).any()  # two values have no spread to judge by
    ]


def _has_neighbours(column: pl.Series, end: float, other: float) -> bool:
    low, high = sorted([end, (end + other) / 2])
    return bool(column.is_between(low, high).filter(column != end).any())


def markers_of(code: Code, table: pl.DataFrame) -> list[str]:
    """The code for the whole table, or column by column if it could be a real value of some column."""
    numeric = [column for column in table if column.dtype.is_numeric()]
    apart = [column.name for column in numeric if column.name in code.columns or _is_outside(code.value, column)]
    markers = [code.spelling] if len(apart) == len(numeric) else [f"{name}={code.spelling}" for name in apart]
    counts = {name: count for name in apart if (count := int((table[name] == code.value).sum()))}
    warn(
        f"{code.spelling} is far outside the other values of {listing(list(counts))}, and was read as a gap in "
        f"{sum(counts.values()):,} cells. Pass keep={code.spelling} if it is a real value."
    )
    return markers


def _is_outside(value: float, column: pl.Series) -> bool:
    rest = column.filter(column != value)
    low, high = rest.min(), rest.max()
    if not (isinstance(low, int | float) and isinstance(high, int | float)):
        return True
    return value < 0 <= low or max(low - value, value - high) > high - low


def suspicion(code: Code) -> str:
    marker = f"{code.columns[0]}={code.spelling}" if len(code.columns) == 1 else code.spelling
    return (
        f"{code.spelling} is far from the other values of {listing(code.columns)} and was kept "
        f"(pass missing={marker!r} if it means a gap)"
    )
