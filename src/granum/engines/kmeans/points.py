"""The rows to be clustered, with the layouts that every start and iteration shares."""

from functools import cached_property

import numpy as np

from granum.engines.neighbors.tree import Tree, build_tree
from granum.engines.tiles.grid import Grid, Snapped, lay_grid, middle, sample_rows, snap_panels, snap_rows
from granum.engines.tiles.rows import Rows
from granum.runtime.kernel import Array, frozen

LEAF_SIZE = 64


class Points:
    """Each layout is made when it is first needed."""

    def __init__(self, rows: Rows, weights: Array | None = None, anchor: Array | None = None) -> None:
        self.rows, self.n_rows = rows, len(rows.dense)
        self.weights = frozen(np.ones(self.n_rows) if weights is None else weights)
        self._sample = sample_rows(rows.dense)
        self.anchor = frozen(middle(self._sample) if anchor is None else anchor)

    @cached_property
    def grid(self) -> Grid:
        return lay_grid(self._sample, self.anchor)

    @cached_property
    def panels(self) -> Snapped:
        return snap_panels(self.rows.dense, self.grid)

    @cached_property
    def snapped_rows(self) -> Snapped:
        return snap_rows(self.rows.dense, self.grid)

    @cached_property
    def tree(self) -> Tree:
        return build_tree(self.rows.dense, np.ones(len(self.anchor)), LEAF_SIZE)

    def snap_centres(self, centres: Array) -> Snapped:
        """Centres, which are less the anchor already, as the left side of a product."""
        grid = self.grid
        return snap_rows(centres, Grid(np.zeros(len(grid.steps)), -grid.steps, grid.scale, grid.slack, grid.radius))
