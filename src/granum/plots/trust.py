"""Charts of how far a score can be trusted: curves, bias and variance, and rows outside the training space."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from granum.plots.canvas import AS_TEXT, BLUE, GREY, INK, RED, axes_or_new, label_axes, shortened
from granum.runtime.kernel import Array

_KEY_BELOW = {"frameon": False, "fontsize": "small", "ncols": 3, "loc": "upper center", "bbox_to_anchor": (0.5, -0.16)}


def draw_curve(ax: Any, title: str, across: str, up: str, values: Sequence[Any], scores: Array) -> Any:
    """`scores` has rows for training, for held out, and for the two ends of that one's interval."""
    ax, (train, test, low, high) = axes_or_new(ax, 7, 4.4), scores
    places = np.arange(len(values))
    if all(isinstance(value, Real) and not isinstance(value, bool) and np.isfinite(float(value)) for value in values):
        places = np.array(values, float)
        ax.set_xscale("log" if 0 < 10 * places.min() <= places.max() else "linear")
    order = np.argsort(places)
    ax.fill_between(places[order], low[order], high[order], color=BLUE, alpha=0.18, linewidth=0)
    ax.vlines(places, train, test, color=GREY, linestyles=":", label="overfitting gap")
    ax.plot(places[order], train[order], "o-", color=RED, label="on the training rows")
    ax.plot(places[order], test[order], "o-", color=BLUE, label="held out, with its interval")
    step = -(-len(values) // 10)
    names = [
        f"{v:,}" if type(v) is int else f"{v:.3g}" if isinstance(v, float) else shortened(str(v), 14) for v in values
    ]
    ax.set_xticks(places[::step], names[::step], **AS_TEXT)
    ax.minorticks_off()
    ax.legend(**_KEY_BELOW)
    label_axes(ax, title, across, up)
    return ax


def draw_decomposition(ax: Any, unit: str, parts: Sequence[tuple[str, float]], figures: Sequence[str]) -> Any:
    """The parts add up to the last, and each starts where the one before it ends."""
    ax = axes_or_new(ax, 7, 1.4 + 0.45 * len(parts))
    names, sizes = zip(*parts, strict=True)
    starts = [0, *np.cumsum(sizes[:-2]), 0]
    colours = [INK, *(RED if size >= 0 else BLUE for size in sizes[1:-1]), GREY]
    ax.barh(range(len(parts)), sizes, 0.65, left=starts, color=colours)
    for place, (start, size, text) in enumerate(zip(starts, sizes, figures, strict=True)):
        ax.annotate(text, (start + max(size, 0), place), (4, 0), textcoords="offset points", va="center")
    ax.set_yticks(range(len(parts)), names)
    ax.set_xlim(0, 1.15 * max(np.add(starts, sizes)) or 1)
    ax.invert_yaxis()
    label_axes(ax, "Bias and variance", unit, "")
    return ax


def draw_reach(ax: Any, train: Array, test: Array, threshold: float) -> Any:
    """Distances to the nearest training row. The last bar also holds all that lie beyond it."""
    ax = axes_or_new(ax, 7, 4.2)
    end = max(min(np.quantile(test, 0.99), 6 * (threshold or np.inf)), 1.5 * threshold) or 1.0
    edges = np.linspace(0, end, int(np.clip(min(len(train), len(test)) ** 0.5, 12, 50)) + 1)
    for distances, label, style in (
        (train, "training rows, each left out", {"color": GREY, "fill": True}),
        (test, "test rows", {"color": BLUE, "linewidth": 2}),
    ):
        ax.stairs(np.histogram(distances.clip(max=end), edges)[0] / len(distances), edges, label=label, **style)
    ax.axvline(threshold, color=RED, linestyle="--", label="edge of the training space")
    ax.yaxis.set_major_formatter(lambda share, _: f"{share * 100:g}%")
    ax.legend(**_KEY_BELOW)
    title = f"{np.mean(test > threshold):.1%} of the test rows lie outside the training space"
    beyond = " (last bar: all beyond)" * bool(max(train.max(), test.max()) > end)
    label_axes(ax, title, f"distance to the nearest training row{beyond}", "share of rows")
    return ax
