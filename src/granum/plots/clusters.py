"""Rows as points in a plane, coloured by cluster."""

from typing import Any, NamedTuple

import numpy as np

from granum.plots.canvas import BLUE, INK, axes_or_new, label_axes
from granum.runtime.kernel import Array

_MOST_KEYS, _MOST_NUMBERED = 20, 50
_FAR_SHARE, _FAR = 0.005, 2  # at most this share of the rows on a side, and this many times the others' range away


class Plane(NamedTuple):
    points: Array  # (rows, 2)
    captions: tuple[str, str]
    n_rows: int  # of which the points may be a sample


def draw_rows(ax: Any, plane: Plane, title: str, colours: Any = BLUE) -> Any:
    """A few rows so far out that they would squeeze the others into a corner are drawn at the edge."""
    ax, points = axes_or_new(ax, 7.5, 5.4), plane.points
    low, high = np.quantile(points, [_FAR_SHARE, 1 - _FAR_SHARE], axis=0)
    room = np.where(high > low, _FAR * (high - low), np.inf)
    is_far = ((points < low - room) | (points > high + room)).any(axis=1)
    placed = np.clip(points, points[~is_far].min(axis=0), points[~is_far].max(axis=0))
    size, alpha = np.clip(9000 / len(points), 6, 30), 0.8 if len(points) < 1000 else 0.55
    ax.scatter(*placed.T, s=size, color=colours, alpha=alpha, linewidths=0, rasterized=len(points) > 1000)
    notes = [f"{len(points):,} of {plane.n_rows:,} rows"] * (len(points) < plane.n_rows)
    if is_far.any():
        ax.scatter(*placed[is_far].T, s=45, facecolors="none", edgecolors=INK, linewidths=0.7, marker="D")
        notes.append(f"◇ {np.count_nonzero(is_far)} beyond the edge")
    label_axes(ax, title + f" ({'; '.join(notes)})" * bool(notes), *plane.captions)
    return ax


def draw_clusters(ax: Any, plane: Plane, labels: Array, sizes: Array) -> Any:
    """`labels` are those of the points, and `sizes` count every row."""
    from matplotlib import colormaps
    from matplotlib.lines import Line2D

    paired = colormaps["tab20"](np.arange(20))
    palette = np.vstack([paired[::2], paired[1::2]])[np.arange(len(sizes)) % 20]
    ax = draw_rows(ax, plane, f"{len(sizes)} cluster{'s' * (len(sizes) > 1)}", palette[labels])
    limits = np.array([ax.get_xlim(), ax.get_ylim()]).T
    for cluster in np.unique(labels) if len(sizes) <= _MOST_NUMBERED else ():
        middle = np.clip(np.median(plane.points[labels == cluster], axis=0), *limits)
        ring = {"boxstyle": "circle,pad=0.25", "facecolor": "white", "edgecolor": palette[cluster], "alpha": 0.85}
        ax.text(*middle, str(cluster), ha="center", va="center", size="small", weight="bold", color=INK, bbox=ring)
    if len(sizes) <= _MOST_KEYS:
        keys = [
            Line2D([], [], color=palette[k], marker="o", linestyle="", label=f"{k}: {size:,} row{'s' * (size != 1)}")
            for k, size in enumerate(sizes.tolist())
        ]
        ax.legend(handles=keys, frameon=False, loc="upper left", bbox_to_anchor=(1, 1), fontsize="small")
    return ax
