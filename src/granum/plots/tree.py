"""A decision tree, drawn from left to right so that long names and many branches stay readable."""

import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from granum.runtime.kernel import Array

# In points, which are also the drawing's units.
_FONT, _LINE, _PAD, _BAR, _ROW_GAP, _COLUMN_GAP, _MARGIN = 9.0, 11.5, 5.0, 5.0, 7.0, 30.0, 8.0
_WIDEST, _MOST_LINES = 30, 3  # of a box's text
_COLOURS = ("#4477aa", "#ee6677", "#228833", "#ccbb44", "#66ccee", "#aa3377", "#ee7733", "#009988", "#332288")
_OTHER, _INK, _FAINT = "#bbbbbb", "#222222", "#666666"


class Box(NamedTuple):
    parent: int | None  # its place in the list, which is before this one's
    condition: str
    verdict: str
    outputs: Array  # class shares, or one number
    weight: float
    n_hidden: int  # leaves below it that are not drawn


def draw_tree(ax: Any, boxes: Sequence[Box], classes: Sequence[str] | None, resize: bool) -> Any:
    """With `resize` the figure takes the drawing's size; otherwise the drawing shrinks to fit the axes."""
    texts = [_lines(box) for box in boxes]
    sizes = np.array([(max(map(_width, lines)) + 2 * _PAD, len(lines) * _LINE + 2 * _PAD + _BAR) for lines in texts])
    corners = _lay_out(boxes, sizes)
    colours, keys = _class_colours(boxes, classes)
    key_width = max((_width((name, False)) + 30 for name, _ in keys), default=0)
    extent = (corners + sizes).max(axis=0) + _MARGIN
    width, height = extent[0] + key_width, max(extent[1], len(keys) * _LINE * 1.2 + 2 * _MARGIN)
    if resize:
        ax.figure.set_size_inches(width / 72, height / 72)
    scale = min(ax.bbox.width / width, ax.bbox.height / height) * 72 / ax.figure.dpi
    ax.set(xlim=(0, width), ylim=(height, 0), aspect="equal")
    ax.set_axis_off()
    bars = _bars(boxes, colours)
    for k, box in enumerate(boxes):
        if box.parent is not None:
            start = corners[box.parent] + sizes[box.parent] * (1, 0.5)
            _link(ax, start, corners[k] + sizes[k] * (0, 0.5), scale * (0.7 + 7 * box.weight / boxes[0].weight))
        _draw_box(ax, corners[k], sizes[k], texts[k], bars[k], scale)
    for k, (name, colour) in enumerate(keys):
        left, top = extent[0] + 6, _MARGIN + k * _LINE * 1.2
        _rectangle(ax, (left, top + 1), (9, 9), facecolor=colour, linewidth=0)
        _write(ax, left + 13, top, name, False, scale)
    return ax


def _wrapped(text: str, most: int) -> list[str]:
    return textwrap.wrap(text, _WIDEST, max_lines=most, placeholder=" ...") or [""]


def _lines(box: Box) -> list[tuple[str, bool]]:
    """Each line of a box, and whether it is bold."""
    more = [f"+ {box.n_hidden:,} {'leaf' if box.n_hidden == 1 else 'leaves'} not drawn"] if box.n_hidden else []
    said, _, support = box.verdict.rpartition(" (")
    plain = [box.verdict, *more] if len(box.verdict) <= _WIDEST else [*_wrapped(said, 2), f"({support}", *more]
    return [(line, True) for line in _wrapped(box.condition, _MOST_LINES)] + [(line, False) for line in plain]


def _width(line: tuple[str, bool]) -> float:
    from matplotlib.font_manager import FontProperties
    from matplotlib.textpath import text_to_path

    font = FontProperties(size=_FONT, weight="bold" if line[1] else "normal")
    return 1.04 * text_to_path.get_text_width_height_descent(line[0], font, ismath=False)[0]


def _lay_out(boxes: Sequence[Box], sizes: Array) -> Array:
    """Each box's top left corner. Widens `sizes`, so that the boxes of one depth line up."""
    children: list[list[int]] = [[] for _ in boxes]
    depths, spans, corners = np.zeros(len(boxes), int), sizes[:, 1] + _ROW_GAP, np.zeros((len(boxes), 2))
    for k, box in enumerate(boxes):
        if box.parent is not None:
            children[box.parent].append(k)
            depths[k] = depths[box.parent] + 1
    widths = np.array([sizes[depths == depth, 0].max() for depth in range(depths.max() + 1)])
    sizes[:, 0], corners[:, 0] = widths[depths], (np.cumsum(widths + _COLUMN_GAP) - widths - _COLUMN_GAP)[depths]
    for k in reversed(range(len(boxes))):
        spans[k] = max(spans[k], spans[children[k]].sum())
    tops = np.zeros(len(boxes))
    for k, own in enumerate(children):
        tops[own] = tops[k] + (spans[k] - spans[own].sum()) / 2 + np.cumsum(spans[own]) - spans[own]
    middles = tops + spans / 2
    for k in reversed(range(len(boxes))):
        if children[k]:
            room = (sizes[k, 1] + _ROW_GAP) / 2
            middles[k] = np.clip(middles[children[k]][[0, -1]].mean(), tops[k] + room, tops[k] + spans[k] - room)
    corners[:, 1] = middles - sizes[:, 1] / 2
    return corners + _MARGIN


def _class_colours(boxes: Sequence[Box], classes: Sequence[str] | None) -> tuple[list[str], list[tuple[str, str]]]:
    """A colour for each class, and the key. Of many classes, those that stand out most in the drawing get their own."""
    if classes is None:
        return [], []
    prominence = np.sum([box.outputs**2 for box in boxes], axis=0)
    own = dict(zip(np.sort(np.argsort(-prominence, kind="stable")[: len(_COLOURS)]).tolist(), _COLOURS, strict=False))
    keys = [(_wrapped(classes[k], 1)[0], colour) for k, colour in own.items()]
    return [own.get(k, _OTHER) for k in range(len(classes))], keys + [("others", _OTHER)] * (len(own) < len(classes))


def _bars(boxes: Sequence[Box], colours: list[str]) -> list[dict[str, float]]:
    """The length of each colour in each box's bar: class shares, or where its number lies among those drawn."""
    if colours:
        palette = [*(colour for colour in _COLOURS if colour in colours), _OTHER]
        return [{colour: box.outputs[np.equal(colours, colour)].sum() for colour in palette} for box in boxes]
    values = np.array([box.outputs[0] / 2 for box in boxes])
    return [{_COLOURS[0]: 0.04 + 0.96 * share} for share in (values - values.min()) / (np.ptp(values) or 1)]


def _rectangle(ax: Any, corner: Any, size: Any, **style: Any) -> None:
    from matplotlib.patches import Rectangle

    ax.add_artist(Rectangle(tuple(corner), *size, zorder=2, **style))


def _write(ax: Any, left: float, top: float, text: str, bold: bool, scale: float) -> None:
    style = {"weight": "bold", "color": _INK} if bold else {"color": _FAINT}
    ax.text(left, top + 0.78 * _LINE, text, size=_FONT * scale, parse_math=False, usetex=False, **style)


def _link(ax: Any, start: Array, end: Array, thickness: float) -> None:
    along = np.linspace(0, 1, 24)
    eased = along * along * (3 - 2 * along)
    x, y = start[0] + (end[0] - start[0]) * along, start[1] + (end[1] - start[1]) * eased
    ax.plot(x, y, color="#c4c9d0", linewidth=thickness, solid_capstyle="butt", zorder=1)


def _draw_box(
    ax: Any, corner: Array, size: Array, lines: list[tuple[str, bool]], bar: dict[str, float], scale: float
) -> None:
    _rectangle(ax, corner, size, facecolor="#f8f9fb", edgecolor="#c4c9d0", linewidth=0.7 * scale)
    for k, (text, bold) in enumerate(lines):
        _write(ax, corner[0] + _PAD, corner[1] + _PAD + k * _LINE, text, bold, scale)
    left = corner[0]
    for colour, share in bar.items():
        if share > 0:
            _rectangle(ax, (left, corner[1] + size[1] - _BAR), (share * size[0], _BAR), facecolor=colour, linewidth=0)
            left += share * size[0]
