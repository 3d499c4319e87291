"""Fitted centres, and what they say of new rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from granum.engines.kmeans.direct import nearest_centres
from granum.engines.kmeans.distances import as_targets, map_distances
from granum.engines.kmeans.points import Points
from granum.engines.kmeans.sums import Membership
from granum.engines.tiles.rows import Rows
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array


@dataclass(frozen=True, eq=False)
class Centres:
    anchor: Array  # (dense columns,)
    offsets: Array  # (clusters, columns): the centres, less the anchor in the dense columns
    weights: Array  # (clusters,) of the rows in each

    def positions(self) -> Array:
        positions = self.offsets.copy()
        positions[:, : len(self.anchor)] += self.anchor
        return positions

    def label(self, points: Points) -> Array:
        return nearest_centres(points, self.offsets)

    def distances(self, rows: Rows) -> Array:
        """(rows, clusters)."""
        distances = np.empty((len(rows.dense), len(self.offsets)))

        def write(start: int, stop: int, squared: Array) -> None:
            np.sqrt(squared, out=distances[start:stop])

        map_distances(rows, as_targets(self.anchor, self.offsets), write)
        return distances

    def absorb(self, points: Points) -> Self:
        """Each centre as the mean of the rows that it had and of the new ones that are nearest it (MacQueen)."""
        members = Membership(points, len(self.offsets))
        members.update(self.label(points))
        added = members.weights()
        weights = self.weights + added
        shares = np.divide(added, weights, out=np.zeros(len(added)), where=added > 0)[:, None]
        means, _ = members.means(np.array(self.offsets))
        return type(self)(self.anchor, self.offsets + shares * (means - self.offsets), weights)

    def check(self) -> None:
        arrays = (self.anchor, self.offsets, self.weights)
        if not (
            all(array.dtype == np.float64 and array.flags.c_contiguous and np.isfinite(array).all() for array in arrays)
            and (self.anchor.ndim, self.offsets.ndim, self.weights.ndim) == (1, 2, 1)
            and len(self.offsets) == len(self.weights) > 0
            and self.offsets.shape[1] >= max(len(self.anchor), 1)
        ):
            raise GranumError("The record of the clusters' centres is inconsistent.")
