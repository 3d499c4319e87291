"""Online maps for a fixed number of steps, with MiniSom's schedule: the rate and the width fall to a third."""

from typing import Any

import numpy as np

from benchmarks import tables
from benchmarks.case import OURS, Case, Entry

RATE, SIGMA = 0.5, 3.0


def _error(X: np.ndarray, units: np.ndarray) -> float:
    """The mean distance to the nearest unit, worked out in the same way for both libraries."""
    from sklearn.metrics import pairwise_distances_argmin_min

    return float(pairwise_distances_argmin_min(X.astype(np.float64), units.reshape(-1, X.shape[1]))[1].mean())


def _our_entry(X: np.ndarray, shape: tuple[int, int], n_steps: int, topology: str) -> Entry:
    import granum as gr

    schedule = {"sigma": SIGMA, "final_sigma": SIGMA / 3, "learning_rate": RATE, "final_learning_rate": RATE / 3}
    return Entry(
        lambda: gr.SelfOrganizingMap(shape, topology=topology, n_steps=n_steps, **schedule).fit(X),
        quality=lambda model: _error(X, model.units_),
    )


def _minisom_entry(X: np.ndarray, shape: tuple[int, int], n_steps: int, topology: str) -> Entry:
    from minisom import MiniSom

    def fit() -> Any:
        model = MiniSom(*shape[::-1], X.shape[1], sigma=SIGMA, learning_rate=RATE, topology=topology, random_seed=0)
        model.random_weights_init(X)
        model.train(X, n_steps, random_order=True)
        return model

    return Entry(fit, quality=lambda model: _error(X, model.get_weights()))


def _case(X: np.ndarray, shape: tuple[int, int], n_steps: int, topology: str = "rectangular") -> Case:
    arguments = X, shape, n_steps, topology
    return Case({OURS: lambda: _our_entry(*arguments), "MiniSom": lambda: _minisom_entry(*arguments)}, "error")


CASES = {
    "maps/tall": lambda: _case(tables.tall().X, (20, 20), 50_000),
    "maps/images": lambda: _case(tables.images().X_test, (12, 12), 10_000),
    "maps/uneven-hexagonal": lambda: _case(np.nan_to_num(tables.uneven().X[:20_000]), (15, 25), 20_000, "hexagonal"),
    "maps/500-rows": lambda: _case(tables.small().X, (8, 8), 10_000),
}
