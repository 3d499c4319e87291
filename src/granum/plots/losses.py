"""A network's loss, epoch by epoch."""

from collections.abc import Sequence
from typing import Any

from granum.plots.canvas import BLUE, GREY, INK, axes_or_new, label_axes


def draw_losses(ax: Any, training: Sequence[float], held_out: Sequence[float], kept_epoch: int) -> Any:
    from matplotlib.ticker import MaxNLocator

    ax, marker = axes_or_new(ax, 6.4, 4.2), "o" if len(training) < 15 else ""
    ax.plot(range(1, len(training) + 1), training, color=BLUE, marker=marker, label="training rows")
    if held_out:
        ax.plot(range(1, len(held_out) + 1), held_out, color=INK, marker=marker, label="held-out rows")
        ax.axvline(kept_epoch, color=GREY, linestyle="--", zorder=0, label=f"kept: epoch {kept_epoch}")
    ax.set_ylim(bottom=0)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(frameon=False, fontsize="small")
    label_axes(ax, "Loss", "epoch", "mean loss")
    return ax
