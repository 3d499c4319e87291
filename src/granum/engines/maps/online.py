"""Kohonen's rule: each row in turn pulls the nearest unit, and its neighbours on the lattice, toward itself.

Units lie in float32 panels, one in each lane. One sweep over them applies a row's pull and measures the next row.
"""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from granum.engines.maps.lattice import Lattice
from granum.engines.tiles.exponential import LOG2_E, power_of_two
from granum.engines.tiles.panels import pack, panel_lanes
from granum.engines.tiles.rows import prefetch_row
from granum.runtime.kernel import Array, frozen, inline, kernel
from granum.runtime.memory import aligned_zeros
from granum.runtime.threads import checkpoint
from granum.runtime.vector import bits, fma, lane_numbers, least, load, select, splat, store

_LANES = panel_lanes(np.float32)
_NEGLIGIBLE = 1e-9  # a pull that float32 could hardly record
_PRODUCTS_IN_A_RUN = 1 << 29  # Ctrl-C waits for one run
_HEADROOM = 50  # rows are scaled to about this power of two, where squares neither overflow nor vanish
_AHEAD = 4  # rows


class Decay(NamedTuple):
    """A value that falls from `first` toward `last` as 1 / (1 + c t)."""

    first: float
    last: float


class Schedule(NamedTuple):
    n_steps: int
    rate: Decay
    sigma: Decay  # the neighbourhood's width; near 0, the winner alone moves
    averages: bool  # whether the rate is instead 1 over the winner's wins


class _Map(NamedTuple):
    panels: Array  # (panels, columns, lanes): (unit - anchor) * scale
    places: Array  # (3, panels * lanes): x, y, and an infinite distance for each lane that holds no unit
    wins: Array
    anchor: Array
    scale: float
    rows: Array  # (2, columns) scratch: the row that pulls, and the next


@inline
def decayed(decay: Decay, share: float) -> float:
    return decay.first / (1 + (decay.first / decay.last - 1) * share)


def learn_online(
    dense: Array,
    anchor: Array,
    units: Array,
    lattice: Lattice,
    schedule: Schedule,
    orders: Iterable[Array],
    advance: Callable[[float], None],
) -> Array:
    """The units after a step for each row that `orders` list, one after another. Units are less the anchor."""
    reach = max(abs(float(end)) for array in (dense, units) for end in (array.min(), array.max()))
    scale = 2.0 ** min(_HEADROOM - math.frexp(reach)[1], 1000)
    panels = pack(units * scale, np.float32)
    places = aligned_zeros((3, len(panels) * _LANES), np.float32)
    places[:2, : len(units)], places[2, len(units) :] = lattice.places().T, np.inf
    state = _Map(panels, places, np.zeros(len(units)), anchor, scale, aligned_zeros((2, len(anchor)), np.float32))
    n_done, run = 0, max(1, _PRODUCTS_IN_A_RUN // (panels.size + 1000))
    for order in orders:
        for start in range(0, len(order), run):
            _take_steps(frozen(dense), chosen := order[start : start + run], n_done, schedule, state)
            n_done += len(chosen)
            checkpoint()
            advance(len(chosen))
    return panels.transpose(0, 2, 1).reshape(-1, len(anchor))[: len(units)].astype(np.float64, order="C") / scale


@inline
def _sweep(state: _Map, pulling: Array, measured: Array, winner: int, rate: float, sigma: float) -> int:
    """Apply the pull of a row that `winner` won, and return the unit nearest the other: the first among equals."""
    panels, places, n_places = state.panels, state.places, state.places.shape[1]
    nearest, units = splat(np.float32(np.inf), _LANES), lane_numbers(_LANES)
    for p in range(len(panels)):
        panel, first = panels[p], p * _LANES
        across = load(places, first, _LANES) - places[0, winner]
        up = load(places, n_places + first, _LANES) - places[1, winner]
        nearness = power_of_two(fma(across, across, up * up) * (-0.5 * LOG2_E / (sigma * sigma)))
        pull, squared = select(nearness > _NEGLIGIBLE, nearness * rate, 0.0), load(places, 2 * n_places + first, _LANES)
        if bits(pull > 0.0):
            for j in range(len(measured)):
                weights = load(panel, j * _LANES, _LANES)
                weights = fma(pull, pulling[j] - weights, weights)
                store(panel, j * _LANES, weights)
                squared = fma(measured[j] - weights, measured[j] - weights, squared)
        else:
            for j in range(len(measured)):
                difference = measured[j] - load(panel, j * _LANES, _LANES)
                squared = fma(difference, difference, squared)
        closer = squared < nearest
        nearest, units = select(closer, squared, nearest), select(closer, lane_numbers(_LANES) + first, units)
    return min(least(select(nearest == least(nearest), units, n_places)), len(state.wins) - 1)


@kernel
def _take_steps(dense: Array, order: Array, n_done: int, schedule: Schedule, state: _Map) -> None:
    winner, rate, sigma = 0, 0.0, 1.0
    for step in range(len(order) + 1):  # the first sweep only measures, and the last only pulls
        prefetch_row(dense, order[min(step + _AHEAD, len(order) - 1)])
        row, measured = dense[order[min(step, len(order) - 1)]], state.rows[step & 1]
        for j in range(len(row)):
            measured[j] = (row[j] - state.anchor[j]) * state.scale
        winner = _sweep(state, state.rows[~step & 1], measured, winner, rate, sigma)
        state.wins[winner] += step < len(order)
        share = (n_done + step) / schedule.n_steps
        rate = 1 / state.wins[winner] if schedule.averages else decayed(schedule.rate, share)
        sigma = decayed(schedule.sigma, share)
