"""From a policy over any states to the two-dimensional map that is drawn of it."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from granum.learners.parameters import Integer
from granum.plots.agents import Axis, draw_policy
from granum.rl.spaces import CATEGORY, REAL, Spaces
from granum.rl.states import Grid, Labels
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array

_MOST_IN_A_LINE, _MOST_CELLS = 30, 120
_ROUND_WIDTHS = [digit * 10**power for power in range(1, 6) for digit in (1, 2, 3, 5)]
_REACH = 2.5  # standard deviations


def action_names(spaces: Spaces, given: Sequence[str] | None) -> list[str]:
    if given is not None and len(given) != spaces.n_actions:
        raise GranumError(f"actions must name all {spaces.n_actions} actions; got {len(given)} names.")
    numbers = range(spaces.first_action, spaces.first_action + spaces.n_actions)
    return [str(name) for name in (given if given is not None else spaces.action_names or numbers)]


def part_names(spaces: Spaces, n_parts: int) -> Sequence[str]:
    return spaces.component_names if len(spaces.component_names) == n_parts else [f"part {k}" for k in range(n_parts)]


def two_dimensions(dimensions: Any, n_parts: int) -> tuple[int, int]:
    if (
        np.shape(dimensions) != (2,)
        or not all(map(Integer(0, n_parts - 1).accepts, dimensions))
        or len({*dimensions}) < 2
    ):
        raise GranumError(f"dimensions must be two different numbers from 0 to {n_parts - 1}; got {dimensions!r}.")
    return int(dimensions[0]), int(dimensions[1])


def plot_table(
    ax: Any,
    spaces: Spaces,
    states: Grid | Labels,
    policy: Array,
    values: Array,
    visits: Array,
    shape: Sequence[int] | None,
    actions: Sequence[str] | None,
    dimensions: Sequence[int],
    at: int | None,
    meaning: str = "value of the state",
) -> Any:
    """`at` is a row of the table. States without `visits` are left blank. `meaning` says what `values` are."""
    names, policy = action_names(spaces, actions), np.where(visits > 0, policy, -1)
    if shape is not None:
        if np.ndim(shape) != 1 or not all(map(Integer(1).accepts, shape)) or math.prod(shape) != len(policy):
            raise GranumError(f"shape must be sizes whose product is {len(policy):,}, the states; got {shape!r}.")
    elif isinstance(states, Labels):
        return _plot_line(ax, policy, values, meaning, names, [str(label) for label in states.rows])
    is_map = shape is not None or spaces.is_numbered
    if is_map:
        sizes = tuple(shape if shape is not None else spaces.layout)
        parts = ("row", "column") if len(sizes) == 2 else part_names(spaces, len(sizes))
        axes = [Axis(name, -0.5, size - 0.5, True) for name, size in zip(parts, sizes, strict=True)]
    else:
        assert isinstance(states, Grid)
        sizes, shift = tuple(states.counts.tolist()), 0.5 * states.exact
        ends = (states.low - shift, states.high - shift, states.exact)
        axes = list(map(Axis, part_names(spaces, len(sizes)), *ends))
    if len(sizes) < 2:
        if is_map:
            first = int(spaces.low[0]) if spaces.is_numbered else 0
            return _plot_line(ax, policy, values, meaning, names, range(first, first + len(policy)))
        return draw_policy(ax, policy[None], None, names, axes[0], None)
    shown = two_dimensions(dimensions, len(sizes))
    if at is None:
        at = int(np.broadcast_to(visits.reshape(sizes).sum(axis=shown, keepdims=True), sizes).argmax())
    held = np.unravel_index(at, sizes)
    notes = [f"{axis.name} {axis.middles(sizes[k])[held[k]]:.3g}" for k, axis in enumerate(axes) if k not in shown]
    # A map has its first dimension running down, and a graph has it running across.
    vertical, horizontal = shown if is_map else shown[::-1]
    others = tuple(held[k] for k in range(len(sizes)) if k not in shown)
    policy, values = (np.moveaxis(a.reshape(sizes), (vertical, horizontal), (-2, -1))[others] for a in (policy, values))
    return draw_policy(
        ax, policy, values if is_map else None, names, axes[horizontal], axes[vertical], ", ".join(notes), meaning
    )


def _plot_line(ax: Any, policy: Array, values: Array, meaning: str, names: list[str], labels: Sequence[Any]) -> Any:
    """States with no layout: in a line if they are few, and otherwise wrapped like text."""
    if not len(policy):
        raise GranumError("The agent has seen no state yet, so there is no policy to draw.")
    if len(policy) <= _MOST_IN_A_LINE:
        across = Axis("state", -0.5, len(policy) - 0.5, True, tuple(map(str, labels)))
        return draw_policy(ax, policy[None], values[None], names, across, None, meaning=meaning)
    width = min(size for size in _ROUND_WIDTHS if size * size >= len(policy))
    padding = (0, -len(policy) % width)
    policy, values = np.pad(policy, padding, constant_values=-1).reshape(-1, width), np.pad(values, padding)
    across = Axis(f"state's place % {width}", -0.5, width - 0.5, True)
    down = Axis(f"state's place // {width}", -0.5, len(policy) - 0.5, True)
    return draw_policy(ax, policy, values.reshape(policy.shape), names, across, down, meaning=meaning)


def plot_function(
    ax: Any,
    spaces: Spaces,
    probabilities: Callable[[Array], Array],
    mean: Array,
    spread: Array,
    shape: Sequence[int] | None,
    actions: Sequence[str] | None,
    dimensions: Sequence[int],
    at: Array | None,
) -> Any:
    """For a policy that gives the actions' probabilities for rows of components, which have this mean and spread."""
    if spaces.is_numbered:
        grid = Grid.over(spaces, None, None)
        states = np.arange(len(grid))[:, None] + spaces.low
        chances = np.vstack([probabilities(states[first : first + 256]) for first in range(0, len(states), 256)])
        best, row = chances.max(axis=1), None if at is None else grid.row(at)
        return plot_table(
            ax,
            spaces,
            grid,
            chances.argmax(axis=1),
            best,
            best,
            shape,
            actions,
            dimensions,
            row,
            "chance of the action",
        )
    parts, is_whole = part_names(spaces, len(mean)), spaces.kinds != REAL
    shown = two_dimensions(dimensions, len(mean)) if len(mean) > 1 else (0,)
    held = np.where(is_whole, mean.round(), mean).clip(spaces.low, spaces.high) if at is None else at
    reach = np.where(spaces.kinds == CATEGORY, np.inf, _REACH * spread)
    lows, highs = ((mean + side * reach).clip(spaces.low, spaces.high) for side in (-1, 1))
    axes, middles = [], []
    for k in shown:
        low, high = (round(lows[k]) - 0.5, round(highs[k]) + 0.5) if is_whole[k] else (lows[k], highs[k])
        n_cells = int(min(high - low, _MOST_CELLS)) if is_whole[k] else _MOST_CELLS
        axes.append(Axis(parts[k], low, high if high > low else low + 1, is_whole[k]))
        middles.append(axes[-1].middles(n_cells).round() if is_whole[k] else axes[-1].middles(n_cells))
    rows, policy = np.tile(held, (len(middles[0]), 1)), []
    rows[:, shown[0]] = middles[0]
    for height in middles[1] if len(shown) == 2 else [middles[0]]:
        rows[:, shown[-1]] = height
        policy.append(probabilities(rows).argmax(axis=1))
    notes = ", ".join(f"{parts[k]} {held[k]:z.2g}" for k in range(min(len(held), 12)) if k not in shown)
    up = axes[1] if len(shown) == 2 else None
    return draw_policy(ax, np.array(policy), None, action_names(spaces, actions), axes[0], up, notes)
