"""Agents: how their returns grew, and what they do where."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from granum.plots.canvas import AS_TEXT, BLUE, GREY, INK, axes_or_new, label_axes, shortened
from granum.runtime.kernel import Array

_ARROWS = {"up": "↑", "down": "↓", "left": "←", "right": "→"}
_COLOURS = (BLUE, "#ee6677", "#228833", "#ccbb44", "#66ccee", "#aa3377", "#ee7733", "#332288", "#44aa99", "#663333")
_WINDOWS, _MOST_DOTS, _MOST_MARKED, _MOST_ARMS = 100, 3000, 32, 30


class Axis(NamedTuple):
    name: str
    low: float  # the outer edges of the first and the last cell
    high: float
    is_whole: bool
    labels: tuple[str, ...] = ()

    def middles(self, n_cells: int) -> Array:
        return self.low + (np.arange(n_cells) + 0.5) * (self.high - self.low) / n_cells


def draw_learning_curve(ax: Any, returns: Array, lengths: Array, sizes: Array, label: str) -> Any:
    """Each entry is the mean of `sizes` episodes. The line is the mean within each of equal stretches of steps."""
    from matplotlib.ticker import EngFormatter

    ax, steps = axes_or_new(ax, 6.4, 4.2), np.cumsum(lengths * sizes)
    n_windows = int(np.clip(len(returns) ** 0.5, 25, _WINDOWS))
    firsts = np.unique(np.searchsorted(steps, np.arange(n_windows) * steps[-1] / n_windows, "right"))
    places, means = (np.add.reduceat(v * sizes, firsts) / np.add.reduceat(sizes, firsts) for v in (steps, returns))
    colour, dots = _COLOURS[len(ax.lines) % len(_COLOURS)], slice(None, None, len(returns) // _MOST_DOTS + 1)
    ax.scatter(steps[dots], returns[dots], s=5, color=colour, alpha=0.15 if len(returns) > 300 else 0.4, linewidths=0)
    ax.plot(places, means, color=colour, linewidth=1.8, label=shortened(label))
    # A few dreadful first episodes would flatten all the rest, so they may run off the bottom.
    line = np.concatenate([drawn.get_ydata() for drawn in ax.lines])
    (lowest, highest), usual = ax.dataLim.intervaly, np.quantile(line, 0.05, method="lower")
    bottom = max(lowest, usual - max(highest - usual, abs(usual)))
    if highest > bottom:
        ax.set_ylim(bottom - 0.04 * (highest - bottom), highest + 0.04 * (highest - bottom))
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    placing = {"loc": "lower right", "bbox_to_anchor": (1, 1), "borderaxespad": 0, "ncols": 2}
    for text in ax.legend(frameon=False, fontsize="small", **placing).get_texts():
        text.set(**AS_TEXT)
    label_axes(ax, "Learning curve", "steps", "return of an episode, while exploring")
    return ax


def draw_policy(
    ax: Any,
    actions: Array,
    values: Array | None,
    names: Sequence[str],
    across: Axis,
    up: Axis | None,
    note: str = "",
    meaning: str = "",
) -> Any:
    """`actions` is (rows, columns), with -1 for a blank. Cells with `values` are a map, whose first row is on top."""
    from matplotlib.ticker import MaxNLocator

    (n_rows, n_columns), is_map = actions.shape, values is not None
    height = 2.6 if up is None else float(np.clip(1.2 + 5 * n_rows / n_columns, 2.6, 5.2)) if is_map else 4.6
    ax, edges = axes_or_new(ax, 6.8, height), (up.low, up.high) if up else (-0.5, 0.5)
    placing = {
        "extent": (across.low, across.high, *(edges[::-1] if is_map else edges)),
        "origin": "upper" if is_map else "lower",
        "aspect": "equal" if is_map and up and 0.2 < n_rows / n_columns < 5 else "auto",
        "interpolation": "nearest",
    }
    if values is not None and max(actions.shape) <= _MOST_MARKED and (actions >= 0).any():
        _mark_actions(ax, actions, values, meaning, names, placing)
    else:
        _colour_actions(ax, actions, names, placing)
    ax.set_facecolor("#eeeeee")
    for axis, scale in ((ax.xaxis, across), (ax.yaxis, up)):
        if scale is None:
            axis.set_ticks([])
        elif scale.labels:
            turned = {"rotation": 45, "ha": "right"} if sum(map(len, scale.labels)) > 50 else {}
            axis.set_ticks(range(len(scale.labels)), [shortened(s, 20) for s in scale.labels], **turned, **AS_TEXT)
        elif scale.is_whole:
            axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    label_axes(ax, "Policy" + f" at {shortened(note, 60)}" * bool(note), across.name, up.name if up else "")
    return ax


def _mark_actions(
    ax: Any, actions: Array, values: Array, meaning: str, names: Sequence[str], placing: dict[str, Any]
) -> None:
    image = ax.imshow(np.ma.masked_where(actions < 0, values), cmap="viridis", **placing)
    ax.figure.colorbar(image, ax=ax, label=meaning, shrink=0.85)
    size = min(20, 240 / max(actions.shape))
    for (row, column), action in np.ndenumerate(actions):
        if action >= 0:
            mark = _ARROWS.get(names[action].lower(), shortened(names[action], 16).replace(" ", "\n", 1))
            fitted = min(size, 10, 2.2 * size / max(map(len, mark.split("\n")), default=1)) if len(mark) > 1 else size
            colour = INK if image.norm(values[row, column]) > 0.55 else "white"
            ax.text(column, row, mark, ha="center", va="center", size=fitted, color=colour, **AS_TEXT)


def _colour_actions(ax: Any, actions: Array, names: Sequence[str], placing: dict[str, Any]) -> None:
    from matplotlib.colors import ListedColormap
    from matplotlib.patches import Patch

    cells = np.ma.masked_less(actions, 0)
    if len(names) > len(_COLOURS):
        ax.figure.colorbar(ax.imshow(cells, cmap="viridis", **placing), ax=ax, label="action, from 0")
        return
    ax.imshow(cells, cmap=ListedColormap(_COLOURS), vmin=-0.5, vmax=len(_COLOURS) - 0.5, **placing)
    keys = [Patch(color=colour, label=shortened(name, 20)) for name, colour in zip(names, _COLOURS, strict=False)]
    keys += [Patch(color="#eeeeee", label="none")] * bool((actions < 0).any())
    legend = ax.legend(handles=keys, title="action", frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    for text in legend.get_texts():
        text.set(**AS_TEXT)


def draw_arms(ax: Any, names: Sequence[str], means: Array, errors: Array, pulls: Array, best: int) -> Any:
    """The most pulled arms, in their own order."""
    shown = np.sort(np.argsort(-np.where(np.arange(len(pulls)) == best, np.inf, pulls), kind="stable")[:_MOST_ARMS])
    ax, places = axes_or_new(ax, 6.4, 1.6 + 0.3 * len(shown)), np.arange(len(shown))
    colours = [BLUE if arm == best else GREY for arm in shown]
    ax.barh(places, means[shown], xerr=2 * np.nan_to_num(errors[shown]), color=colours, ecolor=INK)
    labels = [f"{shortened(names[arm], 24)}  ({pulls[arm]:,} pull{'s' * int(pulls[arm] != 1)})" for arm in shown]
    ax.set_yticks(places, labels, **AS_TEXT)
    ax.set_ylim(len(shown) - 0.4, -0.6)
    title = "Arms" + f": {len(shown)} of {len(names):,}" * (len(shown) < len(names))
    label_axes(ax, title, "mean reward, with two standard errors", "")
    return ax
