"""What the charts share: where they are drawn, and how users' names are written on them."""

import textwrap
from typing import Any

from granum.table.schema import _printable

BLUE, GREY, INK = "#4477aa", "#bbbbbb", "#222222"
RED = "#cc6677"
AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}  # so that $ in a name stays a dollar


def axes_or_new(ax: Any, width: float, height: float) -> Any:
    """`ax`, or those of a new pyplot figure of this size in inches."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.figure(figsize=(width, height), layout="constrained").add_subplot()


def shortened(name: str, most: int = 40) -> str:
    """It keeps both ends, since a level or a unit comes last."""
    name = _printable(name)
    return name if len(name) <= most else f"{name[: most // 2 - 1]}…{name[-(most // 2) :]}"


def label_axes(ax: Any, title: str, across: str, up: str) -> None:
    ax.set_title(title, loc="left", **AS_TEXT)
    ax.set_xlabel(textwrap.fill(across, 70), **AS_TEXT)
    ax.set_ylabel(textwrap.fill(up, 55), **AS_TEXT)
    ax.spines[["top", "right"]].set_visible(False)
