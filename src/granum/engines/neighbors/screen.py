"""Euclidean search by tiles: every query meets every panel."""

import math

import numpy as np

from granum.engines.neighbors.found import Found, reach
from granum.engines.neighbors.metrics import Metric
from granum.engines.neighbors.sifting import Batch, Gridded, new_batch, preview, settle, sift, tighten
from granum.engines.tiles.grid import LANES, lay_grid, middle, sample_rows, snap_panels
from granum.engines.tiles.product import ROWS
from granum.engines.tiles.rows import Rows
from granum.runtime.kernel import Array, kernel
from granum.runtime.partitions import partitions
from granum.runtime.threads import checkpoint

_PRODUCTS_A_CALL = 1 << 33
_QUERY_BYTES = 1 << 18  # a batch stays in the second-level cache while every panel passes by
_PREVIEW_ROWS, _PREVIEW_ROWS_A_NEIGHBOUR = 1024, 64


class Screen:
    """A search for dense rows, under EUCLIDEAN or COSINE."""

    def __init__(self, rows: Rows, metric: Metric) -> None:
        sample, order = sample_rows(rows.dense), np.arange(len(rows.dense), dtype=np.int32)
        grid = lay_grid(sample, middle(sample), metric.factors)
        self._rows = Gridded(rows.dense, order, snap_panels(rows.dense, grid, order), grid, metric)
        n_panels, depth, _ = self._rows.panels.pairs.shape
        self.batch = ROWS * min(max(_QUERY_BYTES // (4 * ROWS * depth), 4), 128)
        self.cost = len(rows.dense) * (depth + 2) // 64 + 200
        # Panels go in a scattered order: in a sorted table, each would else be nearer than all before it.
        stride = next(
            step for step in range(int(n_panels * 0.618) + 1, 2 * n_panels + 1) if math.gcd(step, n_panels) == 1
        )
        self._visits = np.arange(n_panels + 1) * stride % n_panels

    def search(self, queries: Rows, found: Found) -> None:
        n_queries, n_columns = queries.dense.shape
        batch = new_batch(queries.dense, self._rows.grid, found.k, n_queries * LANES)
        previewed = self._visits[:-1][: max(_PREVIEW_ROWS, _PREVIEW_ROWS_A_NEIGHBOUR * found.k) // LANES]
        size = _PRODUCTS_A_CALL // (n_queries * LANES * (n_columns + 16) * (1 + found.k // 16)) + 1
        for start, stop in partitions(len(self._visits) - 1, size):
            checkpoint()
            _search(batch, self._rows, previewed[: 0 if start else None], self._visits[start : stop + 1], found)


@kernel
def _search(batch: Batch, rows: Gridded, previewed: Array, visits: Array, found: Found) -> None:
    """Visit all but the last of the listed panels. Each is fetched, bit by bit, during the one before."""
    n_queries, depth = len(batch.dense), batch.snapped.pairs.shape[1]
    for first in range(0, n_queries if found.k and len(previewed) else 0, ROWS):
        preview(batch, first, rows, previewed, found.k)
    for q in range(n_queries):
        tighten(batch, q, reach(found, q), rows)
    stride = max(1, LANES * ROWS // len(batch.limits))
    for visit in range(len(visits) - 1):
        p, following, count = visits[visit], visits[visit + 1], 0
        for tile in range((n_queries + ROWS - 1) // ROWS):
            ahead = ((following * LANES + min(tile * stride, LANES - stride)) * depth, stride)
            count = sift(batch, tile * ROWS, rows, p, ahead, count)
        if count:
            settle(batch, rows, count, found)
