"""The rows to be clustered, with the layouts that every start and iteration shares."""

from functools import cached_property

import numpy as np

from granum.engines.neighbors.tree import Tree, build_tree
from granum.engines.tiles.grid import Grid, Snapped, lay_grid, middle, mirrored, sample_rows, snap_panels
from granum.engines.tiles.rows import Rows
from granum.runtime.kernel import Array, frozen

LEAF_SIZE = 64


class Points:
    """Each layout is made when it is first needed."""

    def __init__(self, rows: Rows, weights: Array | None = None, anchor: Array | None = None) -> None:
        self.rows, self.n_rows = rows, len(rows.dense)
        self.weights = frozen(np.empty(0) if weights is None else weights)  # empty if every row counts 1
        self.sample = sample_rows(rows.dense)
        self.anchor = frozen(middle(self.sample) if anchor is None else anchor)

    def weighted_sum(self, values: Array, start: int = 0) -> Array:
        """Along the last axis, which holds a value for each row from `start`."""
        if not len(self.weights):
            return values.sum(axis=-1)
        return np.einsum("...i,i", values, self.weights[start : start + values.shape[-1]])

    @cached_property
    def grid(self) -> Grid:
        return lay_grid(self.sample, self.anchor)

    @cached_property
    def panels(self) -> Snapped:
        return snap_panels(self.rows.dense, self.grid)

    def give_panels(self) -> Snapped:
        """The panels, for a caller that will overwrite them."""
        panels = self.panels
        del self.panels
        return panels

    @cached_property
    def tree(self) -> Tree:
        return build_tree(self.rows.dense, np.ones(len(self.anchor)), LEAF_SIZE)

    @cached_property
    def centre_grid(self) -> Grid:
        """For centres, which are less the anchor already, as the left side of a product."""
        return mirrored(self.grid)._replace(centre=np.zeros(len(self.anchor)))
