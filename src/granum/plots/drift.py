"""How far columns have moved between two tables."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from granum.plots.canvas import AS_TEXT, BLUE, GREY, RED, axes_or_new, label_axes, shortened

_MOST_BARS = 25
_KEYS = {"drifted": RED, "absent": "#882255", "advanced": BLUE, "steady": GREY}
_WORDS = {"advanced": "time moved on"}


def draw_distances(ax: Any, columns: Sequence[tuple[str, float, str]]) -> Any:
    """Each is a name, a distance and a status."""
    shown = columns[:_MOST_BARS]
    ax = axes_or_new(ax, 7.5, 1.4 + 0.25 * max(len(shown), 4))
    for status, colour in _KEYS.items():
        if places := [place for place, column in enumerate(shown) if column[2] == status]:
            bars = ax.barh(places, [shown[k][1] for k in places], color=colour, label=_WORDS.get(status, status))
            ax.bar_label(bars, fmt="%.2f", padding=3, size="small")
    _name_rows(ax, [name for name, _, _ in shown])
    ax.set_xlim(0, max(0.2, *(1.1 * distance for _, distance, _ in shown)))
    of_all = f" ({len(shown)} of {len(columns):,} columns)" * (len(shown) < len(columns))
    label_axes(ax, f"Drift{of_all}", "distance: the share of rows that has moved", "")
    return ax


def draw_profile(ax: Any, name: str, profile: Sequence[tuple[str, float, float]]) -> Any:
    """Each is a range or level, with its share of the old and of the new rows."""
    ax = axes_or_new(ax, 7.5, 1.4 + 0.35 * max(len(profile), 3))
    for side, (label, colour) in enumerate((("old", GREY), ("new", BLUE))):
        shares = [bar[side + 1] for bar in profile]
        ax.barh(np.arange(len(profile)) + 0.4 * side - 0.2, shares, 0.4, color=colour, label=label)
    _name_rows(ax, [bar[0] for bar in profile])
    ax.xaxis.set_major_formatter(lambda share, _: f"{share * 100:g}%")
    label_axes(ax, shortened(name, 60), "share of rows", "")
    return ax


def _name_rows(ax: Any, names: list[str]) -> None:
    ax.set_yticks(range(len(names)), list(map(shortened, names)), **AS_TEXT)
    ax.set_ylim(max(len(names), 1) - 0.4, -0.6)
    ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1), fontsize="small")
