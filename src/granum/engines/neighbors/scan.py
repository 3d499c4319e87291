"""Search by differences, a row in each lane: for any metric."""

import numpy as np

from granum.engines.neighbors.found import Found, offer, reach, wanted
from granum.engines.neighbors.metrics import GOWER, Metric, add_term, distance, from_sum, gower_terms, to_sum
from granum.engines.tiles.panels import pack
from granum.engines.tiles.rows import Rows
from granum.runtime.kernel import Array, inline, kernel
from granum.runtime.partitions import partitions
from granum.runtime.threads import checkpoint
from granum.runtime.vector import Vector, bits, convert, lane, load, lowest_bit, select, splat

LANES = 32
ROUNDING = 2.0**-51  # twice what one term can add to a sum's relative error
_CELLS_A_CALL = 1 << 29


class Scan:
    """A search for dense rows."""

    def __init__(self, rows: Rows, metric: Metric) -> None:
        self._rows, self._metric, (n_rows, n_columns) = rows, metric, rows.dense.shape
        self._panels = pack(rows.dense, rows.dense.dtype, lanes=LANES)
        self.batch, self.cost = 64, n_rows * (n_columns + 2) // 8

    def search(self, queries: Rows, found: Found) -> None:
        cells = len(queries.dense) * LANES * (queries.dense.shape[1] + 2) * (1 + found.k // 16)
        for start, stop in partitions(len(self._panels), _CELLS_A_CALL // cells + 1):
            checkpoint()
            _search(queries, self._rows, self._panels, self._metric, found, start, stop)


@inline
def lane_sums(query: Array, values: Array, at: int, step: int, metric: Metric) -> Vector:
    """The sums of terms between a query and LANES rows, whose column j starts at `at + j * step`."""
    sums, factors = splat(0.0, LANES), metric.factors
    if metric.halves == 4:  # the usual cases, with no branch in their loops
        for j in range(len(query)):
            sums = add_term(sums, (query[j] - _column(values, at + j * step)) * factors[j], 4)
    elif metric.halves == 2:
        for j in range(len(query)):
            sums = add_term(sums, (query[j] - _column(values, at + j * step)) * factors[j], 2)
    else:
        for j in range(len(query)):
            sums = add_term(sums, (query[j] - _column(values, at + j * step)) * factors[j], metric.halves)
    return sums


@inline
def _column(values: Array, at: int) -> Vector:
    return convert(load(values, at, LANES), np.float64)


@inline
def least_sums(query: Array, panels: Array, p: int, words: Vector, metric: Metric) -> Vector:
    """Lower bounds on the sums of terms of a panel's rows; for GOWER, on their distances."""
    at, shrink = p * len(query) * LANES, 1 - (len(query) + metric.halves) * ROUNDING
    if metric.kind != GOWER:
        return (lane_sums(query, panels, at, LANES, metric) + words) * shrink
    sums = weights = splat(0.0, LANES)
    for j in range(len(query)):
        part, weight = gower_terms(query[j] - _column(panels, at + j * LANES), metric, j)
        sums, weights = sums + part, weights + weight
    weights += metric.shares[len(query)]
    return select(weights > 0, (sums + words * 0.5) / weights, 1)


@inline
def offer_lanes(
    queries: Rows, q: int, rows: Rows, p: int, sums: Vector, chosen: int, metric: Metric, found: Found
) -> None:
    """Measure those of a panel's chosen rows that their lower bounds leave in reach."""
    lanes = ~bits(sums > to_sum(reach(found, q), metric)) & chosen & (1 << min(len(rows.dense) - p * LANES, LANES)) - 1
    while lanes:
        k, lanes = lowest_bit(lanes), lanes & lanes - 1
        if wanted(found, q, from_sum(lane(sums, k), metric), p * LANES + k):
            offer(found, q, distance(queries, q, rows, p * LANES + k, metric), p * LANES + k)


@kernel
def _search(queries: Rows, rows: Rows, panels: Array, metric: Metric, found: Found, start: int, stop: int) -> None:
    for p in range(start, stop):
        for q in range(len(queries.dense)):
            sums = least_sums(queries.dense[q], panels, p, splat(0.0, LANES), metric)
            offer_lanes(queries, q, rows, p, sums, -1, metric, found)
