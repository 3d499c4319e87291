"""The batch map: each unit becomes the mean of all the rows, weighted by how near their winners are on the lattice."""

from collections.abc import Callable

import numpy as np

from granum.engines.kmeans.direct import direct
from granum.engines.kmeans.points import Points
from granum.engines.kmeans.sums import Membership
from granum.engines.maps.lattice import Lattice
from granum.engines.maps.online import Decay, decayed
from granum.runtime.blas import serial_blas
from granum.runtime.kernel import Array

_FAINTEST = 1e-250  # a unit with less weight around it stays where it is


def learn_in_batches(
    points: Points, units: Array, lattice: Lattice, sigma: Decay, n_epochs: int, advance: Callable[[float], None]
) -> Array:
    """Units are less the points' anchor."""
    assign, members = direct(points, len(units)), Membership(points, len(units))
    with serial_blas():
        for epoch in range(n_epochs):
            members.update(assign(units))
            shares = (members.weights() / members.weights().sum())[:, None]
            totals = np.hstack([members.means(units)[0] * shares, shares])
            totals = _blur(totals, lattice, decayed(sigma, epoch / (n_epochs - 1) if n_epochs > 1 else 1))
            units = np.divide(totals[:, :-1], totals[:, -1:], out=units.copy(), where=totals[:, -1:] > _FAINTEST)
            advance(1)
    return units


def _blur(values: Array, lattice: Lattice, sigma: float) -> Array:
    """A Gaussian is a product of one across and one up, so no matrix of all pairs of units is needed."""

    def bell(to: Array, source: Array) -> Array:
        return np.exp(-0.5 * np.square(np.subtract.outer(to, source) / sigma))

    places = lattice.places().reshape(lattice.n_rows, lattice.n_columns, 2)
    grid = values.reshape(lattice.n_rows, lattice.n_columns, -1)
    blurred, n_kinds = np.zeros(grid.shape), min(1 + lattice.hexagonal, lattice.n_rows)  # of row, by their offset
    for to in range(n_kinds):
        for source in range(n_kinds):
            across = bell(places[to, :, 0], places[source, :, 0]) @ grid[source::n_kinds]
            blurred[to::n_kinds] += np.tensordot(
                bell(places[to::n_kinds, 0, 1], places[source::n_kinds, 0, 1]), across, 1
            )
    return blurred.reshape(values.shape)
