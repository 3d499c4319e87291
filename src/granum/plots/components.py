"""Principal components: how much each holds, and what each is made of."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from granum.plots.canvas import AS_TEXT, BLUE, GREY, INK, axes_or_new, label_axes, shortened
from granum.runtime.kernel import Array

_MOST_BARS, _MOST_LABELLED = 100, 12


def draw_scree(ax: Any, shares: Array, n_kept: int | None = None) -> Any:
    """Components after the first `n_kept` are grey."""
    from matplotlib.ticker import MaxNLocator, PercentFormatter

    ax, numbers, totals = axes_or_new(ax, 6.4, 4.2), np.arange(1, len(shares) + 1), np.cumsum(shares)
    n_kept = n_kept or len(shares)
    if len(shares) > _MOST_BARS:
        ax.stairs(shares, np.arange(len(shares) + 1) + 0.5, fill=True, color=BLUE, label="each")
    else:
        ax.bar(numbers[:n_kept], shares[:n_kept], color=BLUE, label="each")
        if n_kept < len(shares):
            ax.bar(numbers[n_kept:], shares[n_kept:], color=GREY, label="not kept")
    is_few = len(shares) <= _MOST_LABELLED
    ax.plot(numbers, totals, color=INK, marker="o" if is_few else "", markersize=4, linewidth=1, label="running total")
    for k in range(len(shares)) if is_few else [n_kept - 1]:
        place = (k + 1, totals[k])
        ax.annotate(f"{totals[k]:.0%}", place, (0, 5), textcoords="offset points", ha="center", size="small")
    ax.set_ylim(0, 1.12 * totals[-1] or 1)
    ax.xaxis.set_major_locator(MaxNLocator(_MOST_LABELLED, integer=True, min_n_ticks=1))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.set_xlim(0.4, len(shares) + 0.6)
    ax.legend(frameon=False, loc="best", fontsize="small")
    label_axes(ax, "Variance explained", "component", "share of the variance")
    return ax


def draw_loadings(
    ax: Any, names: Sequence[str], loadings: Array, numbers: Sequence[int], shares: Array, top: int
) -> Any:
    """A grid of the `top` columns by component. `loadings` has a row for each of the components `numbers`, from 0."""
    sizes = np.abs(loadings)
    # Each component is judged by its own heaviest column, so that none goes unexplained.
    chosen = np.argsort(-(sizes / sizes.max(axis=1, keepdims=True)).max(axis=0), kind="stable")[:top]
    chosen = chosen[np.lexsort((-sizes[:, chosen].max(axis=0), sizes[:, chosen].argmax(axis=0)))]
    cells, reach = loadings[:, chosen].T, sizes.max()
    ax = axes_or_new(ax, 3.6 + 0.7 * len(numbers), 1.3 + 0.28 * len(chosen))
    ax.imshow(cells, cmap="RdBu", vmin=-1.15 * reach, vmax=1.15 * reach, aspect="auto")
    for (row, column), value in np.ndenumerate(cells):
        colour = "white" if abs(value) > 0.65 * reach else INK
        ax.text(column, row, f"{value:z.2f}", ha="center", va="center", size="small", color=colour)
    ax.set_xticks(range(len(numbers)), [f"PC{k + 1}\n{share:.0%}" for k, share in zip(numbers, shares, strict=True)])
    ax.set_yticks(range(len(chosen)), [shortened(names[j]) for j in chosen], **AS_TEXT)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    ax.set_title("Loadings" + f": {len(chosen)} of {len(names):,}" * (len(chosen) < len(names)), loc="left")
    return ax
