"""Rows made ready for queries, behind the search that suits them."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from granum.engines.neighbors.descent import Descent
from granum.engines.neighbors.found import join_lists, nearest_list, radius_list, sort_list, write_sorted
from granum.engines.neighbors.lookup import Lookup
from granum.engines.neighbors.metrics import COSINE, GOWER, Metric
from granum.engines.neighbors.scan import Scan
from granum.engines.neighbors.screen import Screen
from granum.engines.tiles.grid import lay_grid, middle, sample_rows
from granum.engines.tiles.resolution import is_coarse
from granum.engines.tiles.rows import Rows
from granum.runtime.kernel import Array, frozen
from granum.runtime.memory import round_up
from granum.runtime.partitions import map_partitions
from granum.runtime.progress import Progress
from granum.runtime.threads import thread_count

Result = TypeVar("Result")

_LEAST_COST = 400_000  # of a partition, in cycles
_MOST_FOUND = 1 << 18  # neighbours of a partition
_QUERIES_TO_ARRANGE = 2000
_ROWS_FOR_A_TREE = 512


def suits_tree(rows: Rows, metric: Metric) -> bool:
    return not rows.n_sparse and metric.kind != GOWER


def prefers_tree(rows: Rows, metric: Metric) -> bool:
    """A tree pays when it has rows enough to halve, a few times, each column that matters at the scale of neighbours.

    Columns are taken by falling spread, until cells of the tree would be wider than the next one's. A tree also
    beats a grid that is too coarse.
    """
    if len(rows.dense) < _ROWS_FOR_A_TREE:
        return False
    sample = sample_rows(rows.dense)
    centre = middle(sample)
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        spreads = np.sort(np.log2(np.abs(sample - centre).mean(axis=0) * metric.factors))[::-1]
        halvings = np.log2(len(rows.dense))
        cells = (np.cumsum(spreads) - halvings) / np.arange(1, len(spreads) + 1)
        n_cut = np.count_nonzero(spreads > cells)
    if metric.kind > COSINE:
        return bool(halvings >= 1.5 * n_cut)
    return bool(halvings >= 2.2 * n_cut) or is_coarse(lay_grid(sample, centre, metric.factors), sample)


class Index:
    """`algorithm` is "auto", "brute" or "kd_tree". All give the same answers. A tree is used only where it can be."""

    def __init__(self, rows: Rows, metric: Metric, algorithm: str) -> None:
        self._search: Descent | Lookup | Screen | Scan
        if suits_tree(rows, metric) and algorithm != "brute" and (algorithm == "kd_tree" or prefers_tree(rows, metric)):
            self._search = Descent(rows, metric)
        else:
            self._search = (Lookup if rows.n_sparse else Screen if metric.kind <= COSINE else Scan)(rows, metric)
        self.algorithm = "kd_tree" if isinstance(self._search, Descent) else "brute"

    def nearest(self, queries: Rows, k: int) -> tuple[Array, Array]:
        """The distances and numbers of each query's k nearest rows, nearest first. There must be k rows."""
        distances, rows = np.empty((len(queries.dense), k)), np.empty((len(queries.dense), k), np.int64)

        def work(places: Array, batch: Rows) -> None:
            found = nearest_list(len(places), k)
            self._search.search(batch, found)
            write_sorted(found, places, distances, rows)

        self._map_batches(work, queries, min(self._search.batch, _MOST_FOUND // k + 1))
        return distances, rows

    def within(self, queries: Rows, radius: float) -> tuple[Array, Array, Array]:
        """The rows up to `radius` from each query, nearest first: distances, rows, and where each query's start."""
        expected = 16.0  # for each query; a batch that finds more is searched again

        def work(places: Array, batch: Rows) -> tuple[Array, Array, Array, Array]:
            nonlocal expected
            found = radius_list(radius, int(1.5 * expected * len(places)))
            self._search.search(batch, found)
            if (count := int(found.count[0])) > len(found.rows):
                expected, found = count / len(places), radius_list(radius, count)
                self._search.search(batch, found)
            return places, *sort_list(found, len(places))

        return join_lists(self._map_batches(work, queries, min(self._search.batch, 1024)), len(queries.dense))

    def _map_batches(self, work: Callable[[Array, Rows], Result], queries: Rows, most: int) -> list[Result]:
        """`work(places, those queries)`. Answers are exact, so here the partitions may follow the number of threads."""
        n_queries, search = len(queries.dense), self._search
        arranged = isinstance(search, Descent) and n_queries >= _QUERIES_TO_ARRANGE
        order = search.arrange(queries.dense) if isinstance(search, Descent) and arranged else np.arange(n_queries)
        n_parts = min(round_up(-(-n_queries // most), thread_count()), n_queries * search.cost // _LEAST_COST + 1)

        def run(start: int, stop: int) -> Result:
            dense = queries.dense.take(order[start:stop], axis=0) if arranged else queries.dense[start:stop]
            batch = queries._replace(dense=frozen(dense.astype(np.float64, copy=False)), starts=queries.starts[start:])
            result = work(order[start:stop], batch)
            progress.advance(stop - start)
            return result

        with Progress("Finding neighbours", n_queries) as progress:
            return map_partitions(run, n_queries, min(-(-n_queries // max(n_parts, 1)), most) or 1)
