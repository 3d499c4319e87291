"""Results as lines of text."""

import math
from collections.abc import Sequence

from granum.runtime.text import in_columns
from granum.table.schema import _printable


def aligned(rows: Sequence[Sequence[str]], sides: str) -> list[str]:
    """`sides` has < or > for each column."""
    return in_columns([[_printable(cell) for cell in row] for row in rows], sides)


def figure(value: float, like: float | None = None) -> str:
    """With three decimals, or as many as suit a number of the size `like`, by default its own."""
    size = abs(value if like is None else like)
    if not math.isfinite(value):
        return "-" if math.isnan(value) else f"{value}"
    if abs(value) >= 1e12 or 0 < size < 1e-4:
        return f"{value:.3g}"
    return f"{value:z,.{4 if 0 < size < 0.01 else 3 if size < 10 else 2 if size < 100 else 1 if size < 1000 else 0}f}"


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"
