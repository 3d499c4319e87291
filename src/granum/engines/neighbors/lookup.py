"""Search through an inverted index: only the sparse columns that a query has are read."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from granum.engines.neighbors.found import Found
from granum.engines.neighbors.metrics import Metric, term
from granum.engines.neighbors.scan import LANES, ROUNDING, least_sums, offer_lanes
from granum.engines.tiles.panels import pack
from granum.engines.tiles.rows import Rows
from granum.runtime.kernel import Array, inline, kernel, subroutine
from granum.runtime.memory import aligned_zeros
from granum.runtime.partitions import partitions
from granum.runtime.threads import checkpoint
from granum.runtime.vector import bits, fma, lane_numbers, least, load, minimum, select, splat, store

_CYCLES_A_CALL = 1 << 26
_COMMON = 6  # a column that one in this many rows has is quicker to read whole


class _Postings(NamedTuple):
    """The sparse block by columns. Against a row that shares none of its columns, a row adds just its `mass`."""

    starts: Array
    rows: Array  # uint32
    values: Array
    masses: Array  # (rows filled up to LANES,): a little less than each row's sum of terms
    common: Array  # (common columns, rows filled up to LANES): these once more, with their zeros
    places: Array  # (columns,) int32: where each is in `common`, or -1


class Lookup:
    """A search for rows that have sparse columns."""

    def __init__(self, rows: Rows, metric: Metric) -> None:
        self._rows, self._metric, (n_rows, n_dense) = rows, metric, rows.dense.shape
        self._panels = pack(rows.dense, rows.dense.dtype, lanes=LANES)
        self.batch, self.cost = 256, n_rows * (n_dense + 2) // 8 + len(rows.values) // 8
        csc = sparse.csr_array((rows.values, rows.columns, rows.starts), (n_rows, rows.n_sparse)).tocsc()
        masses = aligned_zeros(len(self._panels) * LANES, np.float64)
        _weigh_rows(rows, metric.halves, masses)
        starts, holders = csc.indptr.astype(np.int64), csc.indices.astype(np.uint32)
        chosen = np.flatnonzero(np.diff(starts) * _COMMON > (len(masses) if metric.halves == 4 else np.inf))
        common, places = aligned_zeros((len(chosen), len(masses)), np.float64), np.full(rows.n_sparse, -1, np.int32)
        places[chosen] = np.arange(len(chosen))
        self._postings = _Postings(starts, holders, csc.data, masses, common, places)
        _spread_out(self._postings, chosen)

    def search(self, queries: Rows, found: Found) -> None:
        bounds, cost = aligned_zeros(len(self._postings.masses), np.float64), self.cost * (1 + found.k // 16) + 1
        for start, stop in partitions(len(queries.dense), _CYCLES_A_CALL // cost + 1):
            checkpoint()
            _search(queries, self._rows, self._panels, self._postings, self._metric, found, bounds, start, stop)


@inline
def _mass(rows: Rows, i: int, halves: int) -> float:
    mass = 0.0
    for at in range(rows.starts[i], rows.starts[i + 1]):
        mass += term(rows.values[at], halves)
    return mass * (1 - (rows.starts[i + 1] - rows.starts[i] + halves + 4) * 2 * ROUNDING) if halves else 0.0


@kernel
def _weigh_rows(rows: Rows, halves: int, masses: Array) -> None:
    for i in range(len(rows.dense)):
        masses[i] = _mass(rows, i, halves)


@kernel
def _spread_out(postings: _Postings, chosen: Array) -> None:
    for place, column in enumerate(chosen):
        for at in range(postings.starts[column], postings.starts[column + 1]):
            postings.common[place, postings.rows[at]] = postings.values[at]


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
        if postings.places[column] >= 0:
            whole = postings.common[postings.places[column]]
            for first in range(0, len(sums), LANES):
                store(sums, first, fma(load(whole, first, LANES), -2 * value, load(sums, first, LANES)))
        elif halves == 4:
            for at in range(len(rows)):
                sums[rows[at]] -= 2 * value * values[at]
        else:
            alone = term(value, halves)
            for at in range(len(rows)):
                sums[rows[at]] += term(value - values[at], halves) - alone - term(values[at], halves)


@inline
def _add_dense_sums(query: Array, n_rows: int, panels: Array, metric: Metric, k: int, bounds: Array) -> float:
    """Complete the lower bounds. Return a value that about the k least are at or below."""
    lowest = splat(np.inf, LANES)
    for p in range(len(panels)):
        words = load(bounds, p * LANES, LANES)
        words = select((words > 0) & (words < np.inf), words, 0)  # an overflow bounds nothing
        sums = least_sums(query, panels, p, words, metric)
        store(bounds, p * LANES, sums)
        lowest = minimum(select(lane_numbers(LANES) < n_rows - p * LANES, sums, np.inf), lowest)
    for _ in range(min(k, LANES) - 1):
        lowest = select(lowest == least(lowest), np.inf, lowest)
    return least(lowest)


@kernel
def _search(
    queries: Rows,
    rows: Rows,
    panels: Array,
    postings: _Postings,
    metric: Metric,
    found: Found,
    bounds: Array,
    start: int,
    stop: int,
) -> None:
    """The rows with the least bounds are measured first, which leaves few of the others in reach."""
    for q in range(start, stop):
        _sparse_sums(queries, q, postings, metric.halves, bounds)
        likely = _add_dense_sums(queries.dense[q], len(rows.dense), panels, metric, found.k, bounds)
        for others in (0, -1):
            for p in range(len(panels)):
                sums = load(bounds, p * LANES, LANES)
                offer_lanes(queries, q, rows, p, sums, bits(sums <= likely) ^ others, metric, found)
