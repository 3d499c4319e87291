"""Where a map's units lie, and what follows from which of them touch."""

import math
from dataclasses import dataclass

import numpy as np

from granum.engines.kmeans.distances import as_targets, map_distances
from granum.engines.kmeans.model import Centres
from granum.engines.tiles.rows import Rows
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array

MOST_UNITS = 1 << 20


@dataclass(frozen=True)
class Lattice:
    """Unit `row * n_columns + column`. In a hexagonal lattice, odd rows are moved half a step to the right."""

    n_rows: int
    n_columns: int
    hexagonal: bool

    @property
    def n_units(self) -> int:
        return self.n_rows * self.n_columns

    def places(self) -> Array:
        """Each unit's x and y. The nearest units are 1 apart."""
        rows, columns = np.divmod(np.arange(self.n_units, dtype=np.float64), self.n_columns)
        if self.hexagonal:
            return np.column_stack([columns + rows % 2 / 2, rows * math.sqrt(3) / 2])
        return np.column_stack([columns, rows])

    def touch(self, first: Array, second: Array) -> Array:
        """Whether units are the same or share an edge or a corner: a hexagon has six such others, a square eight."""
        places = self.places()
        return np.square(places[first] - places[second]).sum(axis=-1) < 2.5

    def u_matrix(self, units: Array) -> Array:
        """Each unit's mean distance to those that it touches, as (rows, columns)."""
        totals, counts, own = np.zeros(self.n_units), np.zeros(self.n_units), np.arange(self.n_units)
        for step in {1, self.n_columns - 1, self.n_columns, self.n_columns + 1} - {0}:
            first = np.flatnonzero(self.touch(own[:-step], own[step:]))
            distances = np.linalg.norm(units[first] - units[first + step], axis=1)
            for end in (first, first + step):
                totals[end] += distances
                counts[end] += 1
        return (totals / np.maximum(counts, 1)).reshape(self.n_rows, self.n_columns)

    def topographic_error(self, rows: Rows, units: Centres) -> float:
        """The share of rows whose two nearest units do not touch."""
        nearest = np.empty((2, len(rows.dense)), np.intp)

        def choose(start: int, stop: int, squared: Array) -> None:
            nearest[0, start:stop] = best = squared.argmin(axis=1)
            squared[np.arange(len(best)), best] = np.inf
            nearest[1, start:stop] = squared.argmin(axis=1)

        map_distances(rows, as_targets(units.anchor, units.offsets), choose)
        return float(np.mean(~self.touch(*nearest)))

    def check(self) -> None:
        if min(self.n_rows, self.n_columns) < 1 or self.n_units > MOST_UNITS:
            raise GranumError("The record of the map's shape is inconsistent.")
