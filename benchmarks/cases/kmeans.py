"""k-means for 30 iterations from the same rows, and as users call it: a k-means++ start, run until it settles."""

from importlib import import_module
from typing import Any

import numpy as np
import scipy.sparse

from benchmarks import tables
from benchmarks.case import OURS, Case, Entry

ITERATIONS = 30


def _error(X: Any, centres: np.ndarray) -> float:
    """The mean squared distance to the nearest centre, worked out in the same way for every library."""
    from sklearn.metrics import pairwise_distances_argmin_min

    return float(np.mean(pairwise_distances_argmin_min(X.astype(np.float64), centres.astype(np.float64))[1] ** 2))


def _estimator_entry(module: str, X: Any, **options: Any) -> Entry:
    kind = import_module(module).KMeans
    return Entry(lambda: kind(random_state=0, **options).fit(X), quality=lambda m: _error(X, m.cluster_centers_))


def _faiss_entry(X: np.ndarray, start: np.ndarray) -> Entry:
    import faiss

    def fit() -> Any:
        model = faiss.Kmeans(X.shape[1], len(start), niter=ITERATIONS, max_points_per_centroid=len(X))
        model.train(X, init_centroids=start)
        return model

    return Entry(fit, quality=lambda model: _error(X, model.centroids))


def _entries(X: Any, **options: Any) -> dict:
    return {
        OURS: lambda: _estimator_entry("granum", X, **options),
        "sklearnex": lambda: _estimator_entry("sklearnex.cluster", X, **options),
        "scikit-learn": lambda: _estimator_entry("sklearn.cluster", X, **options),
        "scikit-learn, Elkan": lambda: _estimator_entry("sklearn.cluster", X, algorithm="elkan", **options),
    }


def _fixed_work(X: Any, n_clusters: int = 64) -> Case:
    start = X[np.random.default_rng(0).choice(X.shape[0], n_clusters, replace=False)]
    start = start.toarray() if scipy.sparse.issparse(X) else start
    entries = _entries(X, n_clusters=n_clusters, init=start, max_iter=ITERATIONS, tol=0)
    if isinstance(X, np.ndarray) and X.dtype == np.float32:
        entries["faiss"] = lambda: _faiss_entry(X, start)
    return Case(entries, "error")


def _from_scratch(X: Any, n_clusters: int) -> Case:
    return Case(_entries(X, n_clusters=n_clusters, n_init=3), "error")


def _three_columns() -> np.ndarray:
    return np.ascontiguousarray(tables.tall().X[:, :3])


CASES = {
    "kmeans/images": lambda: _fixed_work(tables.images().X),
    "kmeans/images-float64": lambda: _fixed_work(tables.images().X.astype(np.float64)),
    "kmeans/tall": lambda: _fixed_work(tables.tall().X),
    "kmeans/tall-float64": lambda: _fixed_work(tables.tall().X.astype(np.float64)),
    "kmeans/3-columns": lambda: _fixed_work(_three_columns()),
    "kmeans/3-columns-float64": lambda: _fixed_work(_three_columns().astype(np.float64)),
    "kmeans/3-columns-1000-clusters": lambda: _fixed_work(_three_columns(), 1000),
    "kmeans/uneven": lambda: _fixed_work(np.nan_to_num(tables.uneven().X), 20),
    "kmeans/adult": lambda: _fixed_work(tables.adult().as_numbers().X),
    "kmeans/flights": lambda: _fixed_work(np.nan_to_num(tables.flights().as_numbers().X)),
    "kmeans/words": lambda: _fixed_work(tables.words().X, 20),
    "kmeans/tall-from-scratch": lambda: _from_scratch(tables.tall().X, 8),
    "kmeans/letter-from-scratch": lambda: _from_scratch(tables.letter().X, 26),
    "kmeans/500-rows": lambda: _from_scratch(tables.small().X, 8),
}
