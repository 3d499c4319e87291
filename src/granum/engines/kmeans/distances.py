"""Squared distances from rows to centres, in float64.

Centres are kept less an `anchor`, a point among the rows, so that shifting a column changes the anchor alone.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from granum.engines.tiles.rows import Rows, add_neighbours, eight
from granum.runtime.kernel import Array, frozen, inline, kernel, unsigned
from granum.runtime.memory import aligned_zeros
from granum.runtime.partitions import map_partitions
from granum.runtime.vector import (
    bits,
    convert,
    fma,
    gather,
    lane,
    lane_numbers,
    load,
    lowest_bit,
    minimum,
    splat,
    store,
)

Result = TypeVar("Result")

LANES = 16
_CELLS = 1 << 20  # products in a partition, per lane
_CANCELLED = 1e-4  # a distance below this share of the centre's norm has lost too many digits to the quick formula


class Targets(NamedTuple):
    """Centres laid out to be measured all at once."""

    anchor: Array  # (dense columns,)
    points: Array  # (centres, columns)
    panels: Array  # (panels, columns, LANES)
    norms: Array  # (2, panels * LANES): the squared norm in the sparse columns, and its rounding error


def as_targets(anchor: Array, centres: Array, spent: Targets | None = None) -> Targets:
    """`spent` are targets of the same shape to overwrite, which for wide centres is much quicker than new memory."""
    shape = (-(-len(centres) // LANES), centres.shape[1], LANES)
    panels = aligned_zeros(shape, np.float64) if spent is None else spent.panels
    targets = Targets(frozen(anchor), frozen(centres), panels, np.zeros((2, len(panels) * LANES)))
    map_partitions(lambda start, stop: _lay_out(targets, start, stop), len(panels), _CELLS // panels[0].size + 1)
    return targets


def take_points(rows: Rows, anchor: Array, chosen: Array) -> Array:
    """The chosen rows as centres."""
    points = np.zeros((len(chosen), len(anchor) + rows.n_sparse))
    points[:, : len(anchor)] = rows.dense[chosen] - anchor
    for point, i in zip(points, chosen, strict=True) if rows.n_sparse else ():
        entries = slice(rows.starts[i], rows.starts[i + 1])
        point[len(anchor) + rows.columns[entries]] = rows.values[entries]
    return points


def map_distances(rows: Rows, targets: Targets, work: Callable[[int, int, Array], Result]) -> list[Result]:
    """`work(start, stop, squared distances of those rows to every centre)` for each partition."""
    n_rows, n_centres = len(rows.dense), len(targets.points)

    def measure(start: int, stop: int) -> Result:
        distances = np.empty((stop - start, targets.norms.shape[1]))
        _measure_all(rows, targets, start, distances)
        return work(start, stop, distances[:, :n_centres])

    return map_partitions(measure, n_rows, max(1, _CELLS // (len(targets.panels) * 4 * (_row_length(rows) + LANES))))


def own_distances(rows: Rows, anchor: Array, centres: Array, labels: Array) -> Array:
    """Each row's squared distance to the centre that its label names."""
    distances = np.empty(len(labels))
    unpacked = Targets(frozen(anchor), frozen(centres), np.empty((0, 0, LANES)), np.empty((2, 0)))
    targets = as_targets(anchor, centres) if rows.n_sparse else unpacked

    def measure(start: int, stop: int) -> None:
        _measure_own(rows, targets, labels, distances, start, stop)

    map_partitions(measure, len(labels), max(1, _CELLS // (_row_length(rows) + 8)))
    return distances


def _row_length(rows: Rows) -> int:
    return rows.dense.shape[1] + len(rows.values) // max(1, len(rows.dense))


@inline
def squared_distance(row: Array, anchor: Array, centre: Array) -> float:
    """Over the dense columns. This is the distance that decides a dense row's label."""
    whole, sums = len(row) & ~7, splat(0.0, 8)
    for j in range(0, whole, 8):
        difference = eight(row, j) - load(anchor, j, 8) - load(centre, j, 8)
        sums += difference * difference
    squared = add_neighbours(sums) if whole else 0.0
    for j in range(unsigned(whole), unsigned(len(row))):
        step = row[j] - anchor[j] - centre[j]
        squared += step * step
    return squared


@inline
def _add_exactly(high: Any, low: Any, term: Any) -> tuple[Any, Any]:
    """Knuth's two-sum: `low` gathers what `high` loses."""
    result = high + term
    part = result - high
    return result, low + ((high - (result - part)) + (term - part))


@kernel
def _lay_out(targets: Targets, start: int, stop: int) -> None:
    """Fill the panels and the norms in one pass. The last centre fills a short panel."""
    count, width = targets.points.shape
    for p in range(start, stop):
        places = convert(minimum(lane_numbers(LANES) + p * LANES, count - 1), np.int64) * width
        high = low = splat(0.0, LANES)
        for j in range(width):
            values = gather(targets.points, places + j)
            store(targets.panels[p], j * LANES, values)
            if j >= len(targets.anchor):
                high, low = _add_exactly(high, low, values * values)
        store(targets.norms[0], p * LANES, high)
        store(targets.norms[1], p * LANES, low)


@inline
def _sparse_distance(rows: Rows, i: int, targets: Targets, c: int) -> float:
    """Over the sparse columns. Those that the row lacks add the centre's norm less the part in those that it has."""
    centre, present, high, low = targets.points[c, len(targets.anchor) :], 0.0, 0.0, 0.0
    for at in range(rows.starts[i], rows.starts[i + 1]):
        value = centre[rows.columns[at]]
        present += (rows.values[at] - value) ** 2
        high, low = _add_exactly(high, low, value * value)
    return present + max((targets.norms[0, c] - high) + (targets.norms[1, c] - low), 0.0)


@kernel
def _measure_own(rows: Rows, targets: Targets, labels: Array, out: Array, start: int, stop: int) -> None:
    for i in range(start, stop):
        out[i] = squared_distance(rows.dense[i], targets.anchor, targets.points[labels[i]])
        if rows.n_sparse:
            out[i] += _sparse_distance(rows, i, targets, labels[i])


@kernel
def _measure_all(rows: Rows, targets: Targets, start: int, out: Array) -> None:
    n_dense = len(targets.anchor)
    for p in range(len(targets.panels)):
        panel, norms = targets.panels[p], load(targets.norms, p * LANES, LANES)
        for i in range(start, start + len(out)):
            row, dense = rows.dense[i], splat(0.0, LANES)
            for j in range(n_dense):
                difference = (row[j] - targets.anchor[j]) - load(panel, j * LANES, LANES)
                dense = fma(difference, difference, dense)
            if not rows.n_sparse:
                store(out[i - start], p * LANES, dense)
                continue
            products, own = splat(0.0, LANES), 0.0
            for at in range(unsigned(rows.starts[i]), unsigned(rows.starts[i + 1])):
                value = rows.values[at]
                products = fma(value, load(panel, (n_dense + rows.columns[at]) * LANES, LANES), products)
                own += value * value
            quick = norms + own - products * 2
            store(out[i - start], p * LANES, dense + quick)
            doubtful = ~bits(quick >= norms * _CANCELLED) & (1 << min(LANES, len(targets.points) - p * LANES)) - 1
            while doubtful:
                k = lowest_bit(doubtful)
                out[i - start, p * LANES + k] = lane(dense, k) + _sparse_distance(rows, i, targets, p * LANES + k)
                doubtful &= doubtful - 1
