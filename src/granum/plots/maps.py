"""A self-organising map's units, as squares or hexagons coloured by a value."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from granum.engines.maps.lattice import Lattice
from granum.plots.canvas import AS_TEXT, BLUE, GREY, axes_or_new, shortened
from granum.runtime.kernel import Array

_MOST_COLOURS = 10
_PLANES_ACROSS = 4


def _size(lattice: Lattice, longer: float) -> tuple[float, float]:
    """In inches."""
    extent = np.ptp(lattice.places(), axis=0) + 1
    width, height = np.maximum(extent / extent.max(), 0.35) * longer
    return width, height


def _draw_cells(ax: Any, lattice: Lattice, values: Array, colours: Any) -> Any:
    """Row 0 is at the top, as an array prints. Returns the colour bar."""
    from matplotlib.collections import PolyCollection

    n_corners, radius = (6, 1 / math.sqrt(3)) if lattice.hexagonal else (4, math.sqrt(0.5))
    angles = (np.arange(n_corners) + 0.5) * 2 * math.pi / n_corners
    corners = lattice.places()[:, None] + radius * np.column_stack([np.cos(angles), np.sin(angles)])
    cells = PolyCollection(list(corners), array=values, cmap=colours, edgecolors="face", linewidths=0.3)
    ax.add_collection(cells)
    low, high = corners.min(axis=(0, 1)), corners.max(axis=(0, 1))
    ax.set(xlim=(low[0], high[0]), ylim=(high[1], low[1]), aspect="equal")
    ax.set_axis_off()
    bar = ax.figure.colorbar(cells, ax=ax, shrink=0.8, pad=0.03)
    bar.outline.set_visible(False)
    bar.ax.tick_params(labelsize="small")
    return bar


def draw_u_matrix(
    ax: Any, lattice: Lattice, distances: Array, counts: Array | None, names: Sequence[str] | None
) -> Any:
    """`counts` is (units, labels): the rows that land on each."""
    from matplotlib.colors import LinearSegmentedColormap

    width, height = _size(lattice, 5.5)
    ax = axes_or_new(ax, width + 1.3, height + 0.6 + 0.6 * bool(names))
    greys = LinearSegmentedColormap.from_list("", ["#f7f7f7", "#333333"])
    _draw_cells(ax, lattice, distances, greys).set_label("distance to neighbouring units")
    ax.set_title("U-matrix", loc="left")
    if counts is not None and counts.any():
        _draw_dots(ax, lattice, counts, names)
    return ax


def _draw_dots(ax: Any, lattice: Lattice, counts: Array, names: Sequence[str] | None) -> None:
    from matplotlib import colormaps
    from matplotlib.collections import EllipseCollection
    from matplotlib.lines import Line2D

    shown = np.sort(np.argsort(-counts.sum(axis=0), kind="stable")[:_MOST_COLOURS]).tolist()
    colours = dict(zip(shown, map(colormaps["tab10"], range(_MOST_COLOURS)), strict=False)) if names else {0: BLUE}
    totals = counts.sum(axis=1)
    hit = np.flatnonzero(totals)
    sizes, faces = 0.8 * np.sqrt(totals[hit] / totals.max()), [colours.get(k, GREY) for k in counts[hit].argmax(axis=1)]
    placing = {"units": "xy", "offsets": lattice.places()[hit], "offset_transform": ax.transData}
    ax.add_collection(
        EllipseCollection(sizes, sizes, 0, facecolors=faces, edgecolors="white", linewidths=0.5, **placing)
    )
    if names:
        entries = [(shortened(names[k], 20), colours[k]) for k in shown] + [("other", GREY)] * (len(names) > len(shown))
        dots = [Line2D([], [], color=colour, marker="o", linestyle="") for _, colour in entries]
        place = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "ncols": 4, "frameon": False, "fontsize": "small"}
        for text, (name, _) in zip(ax.legend(dots, ["-"] * len(dots), **place).get_texts(), entries, strict=True):
            text.set(text=name, **AS_TEXT)


def draw_components(figure: Any, lattice: Lattice, planes: Sequence[tuple[str, Array]]) -> Any:
    n_down = math.ceil(len(planes) / _PLANES_ACROSS)
    n_across, (width, height) = math.ceil(len(planes) / n_down), _size(lattice, 2.3)
    if figure is None:
        from matplotlib import pyplot

        figure = pyplot.figure(
            figsize=(n_across * max(width + 0.8, 2.4), n_down * (height + 0.4)), layout="constrained"
        )
    for k, (name, values) in enumerate(planes, 1):
        _draw_cells(ax := figure.add_subplot(n_down, n_across, k), lattice, values, "viridis")
        ax.set_title(shortened(name, 30), loc="left", size="medium", **AS_TEXT)
    return figure
