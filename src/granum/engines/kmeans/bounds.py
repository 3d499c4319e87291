"""Elkan's bounds, kept for panels of rows so that the products that remain are still whole tiles.

A centre's *lead* on a panel is the least by which it is further from any of the rows than that row's own centre. Moves
of the centres wear it down, and until it is gone the centre need not be compared. Now and then the rows are sorted
by their two nearest centres, so that a panel's rows are alike and most centres have a lead.
"""

from typing import NamedTuple

import numpy as np

from granum.engines.kmeans.direct import panels_a_partition
from granum.engines.kmeans.points import Points
from granum.engines.kmeans.ranking import (
    Scratch,
    Step,
    filled_lanes,
    largest,
    least_steps,
    new_scratch,
    rank,
    safe_steps,
    settle,
)
from granum.engines.tiles.grid import LANES, empty_rows, snap_panels, snap_rows
from granum.engines.tiles.product import ROWS
from granum.engines.tiles.rows import prefetch_row
from granum.runtime.kernel import Array, frozen, inline, kernel, unsigned
from granum.runtime.memory import round_up
from granum.runtime.partitions import map_partitions
from granum.runtime.vector import (
    Vector,
    bits,
    convert,
    count_bits,
    greatest,
    least,
    load,
    lowest_bit,
    maximum,
    minimum,
    select,
    splat,
    store,
)

# A sort costs as much as comparing each panel with about a hundred centres. It waits for a few times that work.
_FIRST_SORT, _SORT_GROWTH = 190, 4
_OWNER = -np.inf  # the lead of a centre that has some of the panel's rows
_WEAR = 0.02  # steps; covers a subtraction in float32
_WIDTH = 16  # leads in a vector


class _State(NamedTuple):
    order: Array  # (rows,) int32: the row at each place of the panels
    by_place: Array  # (places,) int32: the labels
    labels: Array  # (rows,) int32
    leads: Array  # (panels, centres filled up to _WIDTH) float32, in steps
    moves: Array  # (centres filled up to _WIDTH,) float32: the steps since the last assignment
    keys: Array  # (places,) int64 to sort by, with the row in the low half; empty if they are not wanted
    is_sorted: bool  # until it is, a panel's rows are too unlike for leads to be worth working out


class Bounded:
    """An assigner."""

    def __init__(self, points: Points, n_centres: int) -> None:
        self._points, self._panels = points, points.give_panels()
        self._compared, self._next_sort = 0, _FIRST_SORT * len(self._panels.pairs)
        self._snapped, self._size = empty_rows(n_centres, len(points.anchor)), panels_a_partition(points, n_centres)
        self._previous: Array | None = None
        n_panels, width = len(self._panels.pairs), round_up(n_centres, _WIDTH)
        self._state = _State(
            np.arange(points.n_rows, dtype=np.int32),
            np.zeros(n_panels * LANES, np.int32),
            np.zeros(points.n_rows, np.int32),
            np.full((n_panels, width), np.inf, np.float32),
            np.zeros(width, np.float32),
            np.empty(0, np.int64),
            False,
        )
        self._state.leads[:, :n_centres] = 0

    def __call__(self, centres: Array) -> Array:
        points = self._points
        if len(self._state.keys):
            self._sort(len(centres))
        elif self._compared > self._next_sort:
            self._state = self._state._replace(keys=np.empty(len(self._state.by_place), np.int64))
        state, step = self._state, Step(points.rows.dense, points.grid, self._panels, frozen(centres), self._snapped)
        if self._previous is not None:
            moves = np.sqrt(np.square(centres - self._previous).sum(axis=1)) * points.grid.scale
            state.moves[: len(centres)] = np.minimum(moves * (1 + 1e-6) + _WEAR, 1e30)
        self._previous = centres
        snap_rows(step.centres, points.centre_grid, self._snapped)

        def work(start: int, stop: int) -> int:
            return _assign(step, state, new_scratch(len(centres)), np.empty(stop - start + 1, np.int64), start, stop)

        self._compared += sum(map_partitions(work, len(state.leads), self._size))
        return state.labels

    def _sort(self, n_centres: int) -> None:
        state, n_rows = self._state, self._points.n_rows
        state.keys[:n_rows].sort()
        state.order[:] = state.keys[:n_rows]
        state.labels.take(state.order, out=state.by_place[:n_rows], mode="clip")
        state.leads[:, :n_centres] = 0
        snap_panels(self._points.rows.dense, self._points.grid, state.order, self._panels)
        self._state = state._replace(keys=np.empty(0, np.int64), is_sorted=True)
        self._compared, self._next_sort = 0, self._next_sort * _SORT_GROWTH


@inline
def _wear(leads: Array, moves: Array) -> int:
    """Take the moves off a panel's leads, and return how many are gone."""
    own, count = splat(np.float32(0), _WIDTH), 0
    for c in range(0, len(leads), _WIDTH):
        own = maximum(select(load(leads, c, _WIDTH) == _OWNER, load(moves, c, _WIDTH), 0), own)
    most = greatest(own)
    for c in range(0, len(leads), _WIDTH):
        left = load(leads, c, _WIDTH) - load(moves, c, _WIDTH) - most
        store(leads, c, left)
        count += count_bits(bits(left <= 0))
    return count


@inline
def _list_candidates(leads: Array, n_centres: int, candidates: Array) -> int:
    count = 0
    for c in range(0, len(leads), 64):
        gone = 0
        for part in range(0, min(64, len(leads) - c), _WIDTH):
            gone |= bits(load(leads, c + part, _WIDTH) <= 0) << part
        while gone:
            candidates[unsigned(count)] = c + lowest_bit(gone)
            gone, count = gone & gone - 1, count + 1
    for k in range(ROWS):
        candidates[unsigned(count + k)] = n_centres
    return count


@inline
def _write_keys(
    step: Step, state: _State, p: int, scratch: Scratch, count: int, second: Vector, margin: Vector
) -> None:
    """A row's key is its centre, then the runner-up, then how far behind that one is."""
    n_centres, labels = len(step.centres), load(scratch.labels, 0, LANES)
    others = labels
    for k in range(count):
        others = select(load(scratch.scores, k * LANES, LANES) == second, scratch.candidates[k], others)
    n_bands = max(1, 2**31 // n_centres**2)
    bands = convert(convert(minimum(maximum(margin, 0), 65000) * (n_bands / 65536), np.int32), np.int64)
    keys = (convert(labels, np.int64) * n_centres + convert(others, np.int64)) * n_bands + bands
    store(state.keys, p * LANES, keys << 32)
    for place in range(p * LANES, min((p + 1) * LANES, len(state.order))):
        state.keys[unsigned(place)] |= state.order[unsigned(place)]


@inline
def _assign_panel(
    step: Step, state: _State, p: int, following: int, scratch: Scratch, rounding: float, any_excess: bool
) -> None:
    leads, order, lanes = state.leads[p], state.order[p * LANES :], filled_lanes(step, p)
    count = _list_candidates(leads, len(step.centres), scratch.candidates)
    best, second = rank(step, p, following, scratch, count)
    safe = safe_steps(step, p, best, scratch, rounding, any_excess)
    margin = least_steps(step, p, second) - safe
    doubtful = waiting = bits(margin <= 0) & lanes
    while waiting:
        prefetch_row(step.dense, order[lowest_bit(waiting)])
        waiting &= waiting - 1
    labels = load(scratch.labels, 0, LANES)
    for k in range(count if state.is_sorted and not len(state.keys) else 0):
        c, lead = scratch.candidates[k], least(least_steps(step, p, load(scratch.scores, k * LANES, LANES)) - safe)
        leads[unsigned(c)] = _OWNER if bits(labels == c) else lead
    while doubtful:
        k = lowest_bit(doubtful)
        settle(step, order[k], p * LANES + k, scratch, count)
        leads[scratch.labels[k]], doubtful = _OWNER, doubtful & doubtful - 1
    changed = bits(load(scratch.labels, 0, LANES) != load(state.by_place, p * LANES, LANES)) & lanes
    store(state.by_place, p * LANES, load(scratch.labels, 0, LANES))
    while changed:
        k = lowest_bit(changed)
        state.labels[order[k]], changed = scratch.labels[k], changed & changed - 1
    if len(state.keys):
        _write_keys(step, state, p, scratch, count, second, margin)


@kernel
def _assign(step: Step, state: _State, scratch: Scratch, active: Array, start: int, stop: int) -> int:
    """Return how many times a panel was compared with a centre."""
    rounding, any_excess = largest(step.snapped_centres.rounding), largest(step.snapped_centres.excess) > 0
    n_active = compared = 0
    for p in range(start, stop):
        active[n_active] = p
        count = _wear(state.leads[p], state.moves)
        n_active, compared = n_active + (count > 1 or len(state.keys) > 0), compared + count
    active[n_active] = stop - 1
    for k in range(n_active):
        _assign_panel(step, state, active[k], active[k + 1], scratch, rounding, any_excess)
    return compared
