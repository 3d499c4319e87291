"""A directed graph without cycles, drawn in layers from left to right."""

from collections.abc import Sequence
from graphlib import TopologicalSorter
from itertools import pairwise
from typing import Any

import numpy as np

from granum.plots.canvas import BLUE, shortened
from granum.plots.tree import _FAINT, _LINE, _MARGIN, _PAD, _rectangle, _width, _write
from granum.runtime.kernel import Array

# In points, which are also the drawing's units.
_HEIGHT, _PITCH, _COLUMN_GAP, _HEAD = _LINE + 2 * _PAD, _LINE + 2 * _PAD + 9, 44.0, 6.0
_SWEEPS = 4


def draw_network(ax: Any, names: Sequence[str], parents: Sequence[Sequence[int]], note: str, resize: bool) -> Any:
    """With `resize` the figure takes the drawing's size; otherwise the drawing shrinks to fit the axes."""
    labels = list(map(shortened, names))
    layers, routes = _layers(parents)
    heights = _heights(layers, [link for route in routes for link in pairwise(route)]) * _PITCH + _MARGIN + _HEIGHT / 2
    widths = np.zeros(layers.max() + 1)
    np.maximum.at(widths, layers[: len(names)], [_width((label, True)) + 2 * _PAD for label in labels])
    lefts = np.cumsum(widths + _COLUMN_GAP) - widths - _COLUMN_GAP + _MARGIN
    bottom = heights.max() + _HEIGHT / 2 + _MARGIN
    width, height = (
        max(lefts[-1] + widths[-1], _MARGIN + _width((note, False))) + _MARGIN,
        bottom + 2 * _LINE * bool(note),
    )
    if resize:
        ax.figure.set_size_inches(width / 72, height / 72)
    scale = min(ax.bbox.width / width, ax.bbox.height / height) * 72 / ax.figure.dpi
    ax.set(xlim=(0, width), ylim=(height, 0), aspect="equal")
    ax.set_axis_off()
    for route in routes:
        _arrow(ax, lefts[layers[route]], widths[layers[route]], heights[route], scale)
    for label, layer, middle in zip(labels, layers, heights, strict=False):
        corner, size = (lefts[layer], middle - _HEIGHT / 2), (widths[layer], _HEIGHT)
        _rectangle(ax, corner, size, facecolor="#f8f9fb", edgecolor=BLUE, linewidth=0.8 * scale)
        _write(ax, corner[0] + _PAD, corner[1] + _PAD, label, True, scale)
    if note:
        _write(ax, _MARGIN, bottom, note, False, scale)
    return ax


def _layers(parents: Sequence[Sequence[int]]) -> tuple[Array, list[list[int]]]:
    """The layer of each node and then each waypoint, which keeps long edges clear of boxes; and each edge's route."""
    layers, routes = [0] * len(parents), []
    order = list(TopologicalSorter(dict(enumerate(parents))).static_order())
    for node in order:
        layers[node] = max((layers[parent] + 1 for parent in parents[node]), default=0)
    for node in order:
        if not parents[node]:  # a source stands just before its first child
            layers[node] = min((layers[child] - 1 for child, own in enumerate(parents) if node in own), default=0)
    for node, own in enumerate(parents):
        for parent in own:
            between = range(layers[parent] + 1, layers[node])
            routes.append([parent, *range(len(layers), len(layers) + len(between)), node])
            layers += between
    return np.array(layers), routes


def _heights(layers: Array, links: list[tuple[int, int]]) -> Array:
    """In rows. Each sweep moves a layer's nodes as near their neighbours in the last layer as they can stand."""
    from scipy.optimize import isotonic_regression

    sources, targets = np.array(links, np.intp).reshape(-1, 2).T
    heights = np.arange(len(layers), dtype=np.float64)
    for sweep in range(2 * _SWEEPS):
        pulled, pulling = (sources, targets) if sweep % 2 else (targets, sources)
        counts = np.bincount(pulled, minlength=len(layers))
        for layer in range(layers.max() + 1)[:: -1 if sweep % 2 else 1]:
            own = np.flatnonzero(layers == layer)
            means = np.bincount(pulled, heights[pulling], len(layers))[own] / np.maximum(counts[own], 1)
            wanted, steps = np.where(counts[own], means, heights[own] if sweep else 0), np.arange(len(own))
            order = np.lexsort((heights[own], wanted))
            heights[own[order]] = isotonic_regression(wanted[order] - steps).x + steps
    return heights - heights.min()


def _arrow(ax: Any, lefts: Array, widths: Array, heights: Array, scale: float) -> None:
    along = np.linspace(0, 1, 24)
    eased, tip = along * along * (3 - 2 * along), lefts[-1]
    starts, ends = (lefts + widths)[:-1], np.append(lefts[1:-1], tip - _HEAD)
    x = starts[:, None] + (ends - starts)[:, None] * along
    y = heights[:-1, None] + np.diff(heights)[:, None] * eased
    ax.plot(x.ravel(), y.ravel(), color=_FAINT, linewidth=0.9 * scale, zorder=1)
    ax.fill([tip, tip - _HEAD, tip - _HEAD], heights[-1] + np.array([0, 0.4, -0.4]) * _HEAD, color=_FAINT, linewidth=0)
