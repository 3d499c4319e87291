"""The geometry of the page's line charts. The template draws them, so that users' text is escaped in one place."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

WIDTH, HEIGHT = 400, 240
_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 18, 12, 44


def line_chart(
    across: Sequence[float], lines: Sequence[Sequence[float]], *, shares: str = "", guide: str | None = None
) -> dict[str, Any]:
    """The first line leads, and two more make a band. `shares` names the axes, x or y, that are in percent.

    `guide` is "diagonal" or "zero".
    """
    extra = list(across) if guide == "diagonal" else [0.0] * (guide == "zero")
    x, x_ticks = _axis(across, _LEFT, WIDTH - _RIGHT, "x" in shares)
    y, y_ticks = _axis([*np.ravel(lines), *extra], HEIGHT - _BOTTOM, _TOP, "y" in shares)

    def placed(xs: Sequence[float], ys: Sequence[float]) -> list[tuple[float, float]]:
        return [(x(a), y(b)) for a, b in zip(xs, ys, strict=True)]

    ends = [min(across), max(across)]
    return {
        "points": placed(across, lines[0]),
        "band": placed(across, lines[1]) + placed(across, lines[2])[::-1] if len(lines) == 3 else [],
        "guide": placed(ends, ends if guide == "diagonal" else [0, 0]) if guide else [],
        "x_ticks": x_ticks,
        "y_ticks": y_ticks,
        "frame": {"left": _LEFT, "right": WIDTH - _RIGHT, "bottom": HEIGHT - _BOTTOM, "width": WIDTH, "height": HEIGHT},
    }


def _axis(values: Sequence[float], start: int, stop: int, percent: bool) -> tuple[Any, list[tuple[float, str]]]:
    low, high = min(values), max(values)
    rough = max((high - low) / 4, 0.005 if percent else 1e-9 * max(abs(low), abs(high)), 1e-300)
    unit = 10.0 ** math.floor(math.log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
    first = math.floor(low / step + 1e-9) - (low == high)
    ticks = [step * k for k in range(first, max(math.ceil(high / step - 1e-9), first + 1) + 1)]

    def place(value: float) -> float:
        return round(start + (stop - start) * (value - ticks[0]) / (ticks[-1] - ticks[0]), 1)

    def label(tick: float) -> str:
        return f"{100 * tick:g}%" if percent else f"{tick:z,.10g}" if 1e-4 < step < 1e7 else f"{tick:z.4g}"

    return place, [(place(tick), label(tick)) for tick in ticks]
