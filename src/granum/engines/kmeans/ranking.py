"""The nearest centre of each row of a panel: ranked on the grid, with close calls settled in float64."""

from typing import Any, NamedTuple

import numpy as np

from granum.engines.kmeans.distances import squared_distance
from granum.engines.tiles.grid import FAR, LANES, Grid, Snapped, score_limit
from granum.engines.tiles.product import ROWS, accumulate, repeated
from granum.runtime.kernel import Array, inline, unsigned
from granum.runtime.memory import aligned_zeros
from granum.runtime.vector import (
    Vector,
    convert,
    load,
    maximum,
    minimum,
    select,
    splat,
    square_root,
    store,
)

_ROOTS = np.float32(0.1)  # steps; covers square roots and differences in float32


class Step(NamedTuple):
    """What one assignment works on."""

    dense: Array
    grid: Grid
    rows: Snapped
    centres: Array
    snapped_centres: Snapped


class Scratch(NamedTuple):
    candidates: Array  # (centres + ROWS,) int32: those to be compared
    scores: Array  # (centres + ROWS, LANES) int32: those of the candidates
    labels: Array  # (LANES,) int32


def new_scratch(n_centres: int) -> Scratch:
    """With every centre as a candidate."""
    candidates = np.minimum(np.arange(n_centres + ROWS, dtype=np.int32), n_centres)
    return Scratch(candidates, aligned_zeros((n_centres + ROWS, LANES), np.int32), np.zeros(LANES, np.int32))


@inline
def largest(values: Array) -> float:
    most: Any = np.float32(0)
    for k in range(len(values)):
        most = max(most, values[k])
    return most


@inline
def rank(step: Step, p: int, following: int, scratch: Scratch, count: int) -> tuple[Vector, Vector]:
    """The two lowest scores of panel `p` among `count` candidates, which are filled up to a tile with one that is FAR.

    Leaves every score, and the centre with the lowest, in `scratch`. Fetches the `following` panel meanwhile.
    """
    centres, pairs, zeros = step.snapped_centres, step.rows.pairs, splat(np.int32(0), LANES)
    labels, best, second = zeros, zeros + FAR, zeros + FAR
    depth = pairs.shape[1]
    stride = LANES // ((count + ROWS - 1) // ROWS)
    for first in range(0, count, ROWS):
        c = scratch.candidates[first:]
        starts = (c[0] * depth, c[1] * depth, c[2] * depth, c[3] * depth, c[4] * depth, c[5] * depth)
        ahead = ((following * LANES + first // ROWS * stride) * depth, stride)
        tile = accumulate(repeated(zeros), centres.pairs, starts, 1, pairs, p * depth * LANES, LANES, depth, ahead)
        for r in range(ROWS):
            store(scratch.scores, (first + r) * LANES, tile[r] + centres.half_norms[unsigned(c[r])])
    for k in range(count):
        scores = load(scratch.scores, k * LANES, LANES)
        labels = select(scores < best, scratch.candidates[k], labels)
        second, best = minimum(second, maximum(best, scores)), minimum(best, scores)
    store(scratch.labels, 0, labels)
    return best, second


@inline
def _half_squares(step: Step, p: int, scores: Vector) -> Vector:
    """Half the squared distances on the grid, or up to 1 less. A lane that holds no row is far from every centre."""
    half_norms = load(step.rows.half_norms, p * LANES, LANES)
    return convert(minimum(scores, FAR - half_norms) + half_norms, np.float32)


@inline
def least_steps(step: Step, p: int, scores: Vector) -> Vector:
    """The distances on the grid that scores of panel `p` stand for, or a little less."""
    halves = _half_squares(step, p, scores)
    return square_root(maximum(halves + halves, 0))


@inline
def safe_steps(step: Step, p: int, best: Vector, scratch: Scratch, rounding: float, any_excess: bool) -> Vector:
    """A centre that is further than this on the grid is in truth further than the one with the best score.

    No centre's rounding is above `rounding`.
    """
    rows, at = step.rows, p * LANES
    halves = _half_squares(step, p, best) + 1
    steps = square_root(halves + halves) + (load(rows.rounding, at, LANES) + rounding) * 2 + _ROOTS
    steps += load(rows.excess, at, LANES)
    if any_excess:
        labels = load(scratch.labels, 0, LANES)
        for c in range(len(step.centres)):
            if step.snapped_centres.excess[c] > 0:
                steps = select(labels == c, steps + step.snapped_centres.excess[c], steps)
    return steps


@inline
def settle(step: Step, row: int, place: int, scratch: Scratch, count: int) -> None:
    """Decide the label of a row at a place of the panels, among the candidates that the grid cannot rule out."""
    values, anchor, k = step.dense[row], step.grid.centre, place & LANES - 1
    guess = label = scratch.labels[k]
    nearest = squared_distance(values, anchor, step.centres[guess])
    limit = score_limit(step.grid, np.sqrt(nearest), step.rows.half_norms[place])
    for at in range(count):
        if scratch.scores[at, unsigned(k)] < limit and scratch.candidates[at] != guess:
            c = scratch.candidates[at]
            squared = squared_distance(values, anchor, step.centres[c])
            if squared < nearest or (squared == nearest and c < label):
                label, nearest = c, squared
    scratch.labels[k] = label


@inline
def filled_lanes(step: Step, p: int) -> int:
    """A bit for each lane of the panel that holds a row."""
    count = len(step.dense) - p * LANES
    return (1 << count) - 1 if count < LANES else -1
