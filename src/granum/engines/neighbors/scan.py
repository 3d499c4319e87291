"""Search by differences, a row in each lane: for any metric, and for rows with sparse columns."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from granum.engines.neighbors.found import Found, offer, reach, wanted
from granum.engines.neighbors.metrics import GOWER, Metric, add_term, distance, from_sum, gower_terms, term, to_sum
from granum.engines.tiles.panels import pack
from granum.engines.tiles.rows import Rows
from granum.runtime.kernel import Array, inline, kernel, subroutine
from granum.runtime.threads import checkpoint
from granum.runtime.vector import Vector, bits, convert, lane, load, lowest_bit, select, splat, store

LANES = 32
_ROUNDING = 2.0**-51  # twice what one term can add to a sum's relative error
_CELLS_A_CALL = 1 << 29


class _Postings(NamedTuple):
    """The sparse block by columns. Against a row that shares none of its columns, a row adds just its `mass`."""

    starts: Array
    rows: Array  # uint32
    values: Array
    masses: Array  # (rows filled up to LANES,): a little less than each row's sum of terms


class Scan:
    """A search for any rows."""

    def __init__(self, rows: Rows, metric: Metric) -> None:
        self._rows, self._metric, (n_rows, n_dense) = rows, metric, rows.dense.shape
        self._panels = pack(rows.dense, rows.dense.dtype, lanes=LANES)
        self.cost = n_rows * (n_dense + 2) // 8 + len(rows.values) // 8
        self.batch = 256 if rows.n_sparse else 64
        self._postings = _Postings(np.empty(0, np.int64), np.empty(0, np.uint32), np.empty(0), np.empty(0))
        if rows.n_sparse:
            csc = sparse.csr_array((rows.values, rows.columns, rows.starts), (n_rows, rows.n_sparse)).tocsc()
            masses = np.zeros(len(self._panels) * LANES)
            _weigh_rows(rows, metric.halves, masses)
            self._postings = _Postings(csc.indptr.astype(np.int64), csc.indices.astype(np.uint32), csc.data, masses)

    def search(self, queries: Rows, found: Found) -> None:
        n_queries, n_panels = len(queries.dense), len(self._panels)
        shared, work = np.empty(len(self._postings.masses)), 8 * self.cost * (1 + found.k // 16) + 1
        # Dense panels serve many queries while they are in cache. The sparse block is gone through for one at a time.
        per_call = _CELLS_A_CALL // work + 1 if self._rows.n_sparse else n_queries
        panels_a_call = n_panels if self._rows.n_sparse else _CELLS_A_CALL * n_panels // (work * n_queries) + 1
        for first in range(0, n_queries, per_call):
            for p in range(0, n_panels, panels_a_call):
                checkpoint()
                spans = (first, min(first + per_call, n_queries)), (p, min(p + panels_a_call, n_panels))
                _search(queries, self._rows, self._panels, self._postings, self._metric, found, shared, *spans)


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
def _mass(rows: Rows, i: int, halves: int) -> float:
    mass = 0.0
    for at in range(rows.starts[i], rows.starts[i + 1]):
        mass += term(rows.values[at], halves)
    return mass * (1 - (rows.starts[i + 1] - rows.starts[i] + halves + 4) * 2 * _ROUNDING) if halves else 0.0


@kernel
def _weigh_rows(rows: Rows, halves: int, masses: Array) -> None:
    for i in range(len(rows.dense)):
        masses[i] = _mass(rows, i, halves)


@subroutine
def _sparse_sums(queries: Rows, q: int, postings: _Postings, halves: int, sums: Array) -> None:
    """Lower bounds on the sparse columns' sums of terms, from the columns that the query shares with each row."""
    own = _mass(queries, q, halves)
    for first in range(0, len(sums), LANES):
        store(sums, first, load(postings.masses, first, LANES) + own)
    for entry in range(queries.starts[q], queries.starts[q + 1] if halves else 0):
        column, value = queries.columns[entry], queries.values[entry]
        start, stop = postings.starts[column], postings.starts[column + 1]
        rows, values = postings.rows[start:stop], postings.values[start:stop]
        if halves == 4:
            for at in range(len(rows)):
                sums[rows[at]] -= 2 * value * values[at]
        else:
            alone = term(value, halves)
            for at in range(len(rows)):
                sums[rows[at]] += term(value - values[at], halves) - alone - term(values[at], halves)


@inline
def _least_sums(query: Array, panels: Array, p: int, words: Vector, metric: Metric) -> Vector:
    """Lower bounds on the sums of terms of a panel's rows; for GOWER, on their distances."""
    at, shrink = p * len(query) * LANES, 1 - (len(query) + metric.halves) * _ROUNDING
    if metric.kind != GOWER:
        return (lane_sums(query, panels, at, LANES, metric) + words) * shrink
    sums = weights = splat(0.0, LANES)
    for j in range(len(query)):
        part, weight = gower_terms(query[j] - _column(panels, at + j * LANES), metric, j)
        sums, weights = sums + part, weights + weight
    weights += metric.shares[len(query)]
    return select(weights > 0, (sums + words * 0.5) / weights, 1)


@kernel
def _search(
    queries: Rows,
    rows: Rows,
    panels: Array,
    postings: _Postings,
    metric: Metric,
    found: Found,
    shared: Array,
    query_span: tuple[int, int],
    panel_span: tuple[int, int],
) -> None:
    together = 1 if rows.n_sparse else query_span[1] - query_span[0]
    for first in range(query_span[0], query_span[1], together):
        if rows.n_sparse:
            _sparse_sums(queries, first, postings, metric.halves, shared)
        for p in range(panel_span[0], panel_span[1]):
            words = load(shared, p * LANES, LANES) if rows.n_sparse else splat(0.0, LANES)
            words = select(words > 0, words, 0)  # also where an overflow has left NaN
            filled = (1 << min(len(rows.dense) - p * LANES, LANES)) - 1
            for q in range(first, first + together):
                sums = _least_sums(queries.dense[q], panels, p, words, metric)
                lanes = ~bits(sums > to_sum(reach(found, q), metric)) & filled
                while lanes:
                    k, lanes = lowest_bit(lanes), lanes & lanes - 1
                    if wanted(found, q, from_sum(lane(sums, k), metric), p * LANES + k):
                        offer(found, q, distance(queries, q, rows, p * LANES + k, metric), p * LANES + k)
