"""Rows made ready for queries, behind the search that suits them."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from granum.engines.neighbors.descent import Descent
from granum.engines.neighbors.found import join_lists, nearest_list, radius_list, sort_list, write_sorted
from granum.engines.neighbors.lookup import Lookup
from granum.engines.neighbors.metrics import COSINE, GOWER, Metric
from granum.engines.neighbors.patches import Patches
from granum.engines.neighbors.scan import Scan
from granum.engines.neighbors.screen import Screen
from granum.engines.neighbors.tree import arrange
from granum.engines.tiles.grid import lay_grid, middle, sample_rows
from granum.engines.tiles.resolution import is_coarse
from granum.engines.tiles.rows import Rows
from granum.runtime.kernel import Array, frozen
from granum.runtime.memory import round_up
from granum.runtime.partitions import map_partitions
from granum.runtime.progress import Progress
from granum.runtime.threads import thread_count

Result = TypeVar("Result")
Search = Descent | Lookup | Patches | Scan | Screen

_LEAST_COST = 400_000  # of a partition, in cycles
_MOST_FOUND = 1 << 18  # neighbours of a partition
_QUERIES_TO_ARRANGE = 200
_ROWS_FOR_A_TREE, _ROWS_FOR_PATCHES = 512, 4096
_CUTS_FOR_DESCENT, _CUTS_FOR_PATCHES, _CUTS_OFF_GRID = 3.6, 1.4, 1.5


def choose_search(rows: Rows, metric: Metric, algorithm: str) -> type[Search]:
    """`algorithm` is "auto", "brute" or "kd_tree". All give the same answers. A tree is used only where it can be."""
    if rows.n_sparse or metric.kind == GOWER:
        return Lookup if rows.n_sparse else Scan
    on_grid = metric.kind <= COSINE
    if algorithm == "brute" or (algorithm == "auto" and len(rows.dense) < _ROWS_FOR_A_TREE):
        return Screen if on_grid else Scan
    sample = sample_rows(rows.dense)
    centre = middle(sample)
    cuts = _cuts_a_column(sample - centre, metric.factors, len(rows.dense))
    if not on_grid:
        return Descent if algorithm == "kd_tree" or cuts >= _CUTS_OFF_GRID else Scan
    if cuts >= _CUTS_FOR_DESCENT or is_coarse(lay_grid(sample, centre, metric.factors), sample):
        return Descent
    return (
        Patches
        if algorithm == "kd_tree" or (cuts >= _CUTS_FOR_PATCHES and len(rows.dense) >= _ROWS_FOR_PATCHES)
        else Screen
    )


def _cuts_a_column(offsets: Array, factors: Array, n_rows: int) -> float:
    """How often a tree can halve each column that matters at the scale of neighbours.

    Columns are taken by falling spread, until cells of the tree would be wider than the next one's.
    """
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        spreads, halvings = np.sort(np.log2(np.abs(offsets).mean(axis=0) * factors))[::-1], np.log2(n_rows)
        cells = (np.cumsum(spreads) - halvings) / np.arange(1, len(spreads) + 1)
    return float(halvings / max(np.count_nonzero(spreads > cells), 1))


class Index:
    def __init__(self, rows: Rows, metric: Metric, algorithm: str) -> None:
        self._search = choose_search(rows, metric, algorithm)(rows, metric)
        self._nodes = self._search.nodes if isinstance(self._search, Descent | Patches) else None
        self.algorithm = "brute" if self._nodes is None else "kd_tree"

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
            if (count := int(found.n_offered[0])) > len(found.rows):
                expected, found = count / len(places), radius_list(radius, count)
                self._search.search(batch, found)
            return places, *sort_list(found, len(places))

        return join_lists(self._map_batches(work, queries, min(self._search.batch, 1024)), len(queries.dense))

    def _map_batches(self, work: Callable[[Array, Rows], Result], queries: Rows, most: int) -> list[Result]:
        """`work(places, those queries)`. Answers are exact, so here the partitions may follow the number of threads."""
        n_queries, search = len(queries.dense), self._search
        nodes = self._nodes if n_queries >= _QUERIES_TO_ARRANGE else None
        order = np.arange(n_queries) if nodes is None else arrange(nodes, queries.dense)
        n_parts = min(round_up(-(-n_queries // most), thread_count()), n_queries * search.cost // _LEAST_COST + 1)

        def run(start: int, stop: int) -> Result:
            dense = queries.dense[start:stop] if nodes is None else queries.dense.take(order[start:stop], axis=0)
            batch = queries._replace(dense=frozen(dense.astype(np.float64, copy=False)), starts=queries.starts[start:])
            result = work(order[start:stop], batch)
            progress.advance(stop - start)
            return result

        with Progress("Finding neighbours", n_queries) as progress:
            return map_partitions(run, n_queries, min(-(-n_queries // max(n_parts, 1)), most) or 1)
