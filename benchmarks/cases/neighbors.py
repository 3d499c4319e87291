"""Five nearest neighbours. Libraries divide the work differently between fitting and asking, so both are one step."""

from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np

from benchmarks import tables
from benchmarks.case import OURS, Case, Entry
from benchmarks.tables import Table

K = 5
_PEERS = {"sklearnex": "sklearnex.neighbors", "scikit-learn": "sklearn.neighbors"}


def _mean_distance(found: tuple[Any, Any]) -> float:
    distances = found[0]
    return float(np.mean(np.concatenate(distances) if distances.dtype == object else distances, dtype=np.float64))


def _search_entry(module: str, X: Any, queries: Any, **options: Any) -> Entry:
    kind = import_module(module).NearestNeighbors
    method = "radius_neighbors" if "radius" in options else "kneighbors"
    return Entry(lambda: getattr(kind(**options).fit(X), method)(queries), quality=_mean_distance)


def _pykdtree_entry(X: np.ndarray, queries: np.ndarray, k: int) -> Entry:
    from pykdtree.kdtree import KDTree

    return Entry(lambda: KDTree(X).query(queries, k), quality=_mean_distance)


def _faiss_entry(X: np.ndarray, queries: np.ndarray, k: int) -> Entry:
    import faiss

    return Entry(lambda: faiss.knn(queries, X, k), quality=lambda found: _mean_distance((np.sqrt(found[0]), None)))


def _search(X: Any, queries: Any, n_neighbors: int = K, **options: Any) -> Case:
    entries = {
        library: lambda module=module: _search_entry(module, X, queries, n_neighbors=n_neighbors, **options)
        for library, module in {OURS: "granum", **_PEERS}.items()
    }
    if isinstance(X, np.ndarray) and not options:
        if X.shape[1] <= 16:
            entries["pykdtree"] = lambda: _pykdtree_entry(X, queries, n_neighbors)
        if X.shape[1] > 8 and X.dtype == np.float32:
            entries["faiss"] = lambda: _faiss_entry(X, queries, n_neighbors)
    return Case(entries, "mean distance")


def _held_out(table: Table, n_queries: int, dtype: type | None = None, **options: Any) -> Case:
    X, queries = table.X, table.X_test[:n_queries]
    if dtype is not None:
        X, queries = (np.nan_to_num(part).astype(dtype) for part in (X, queries))
    return _search(X, queries, **options)


def _all_rows(n_columns: int, dtype: type, **options: Any) -> Case:
    X = np.ascontiguousarray(tables.tall().X[:, :n_columns], dtype)
    return _search(X, X, **options)


def _as_peers_need(table: Table) -> Any:
    """What scikit-learn's users put before the neighbours, to get about the space that Granum makes by itself."""
    from sklearn.compose import make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    numbers = table.X.select_dtypes("number").columns
    return make_column_transformer(
        (make_pipeline(SimpleImputer(add_indicator=True), StandardScaler()), numbers),
        (OneHotEncoder(handle_unknown="ignore", max_categories=64), table.X.columns.difference(numbers)),
        sparse_threshold=0,
    )


def _vote_entry(module: str, table: Table) -> Entry:
    from sklearn.pipeline import make_pipeline

    kind, is_mixed = import_module(module).KNeighborsClassifier, hasattr(table.X, "columns")

    def make() -> Any:
        if module == "granum":
            return kind(K, standardize=is_mixed)
        return make_pipeline(_as_peers_need(table), kind(K)) if is_mixed else kind(K)

    return Entry(lambda: make().fit(table.X, table.y).predict(table.X_test), quality=table.score)


def _vote(table: Table) -> Case:
    modules = {OURS: "granum", **_PEERS}
    return Case(
        {name: lambda module=module: _vote_entry(module, table) for name, module in modules.items()}, "accuracy"
    )


def _flights() -> Table:
    table = tables.flights()
    X, X_test = (part.drop(columns="time_hour") for part in (table.X, table.X_test[:5000]))
    return replace(table, X=X, X_test=X_test, y_test=table.y_test[:5000])


CASES = {
    "neighbors/tall": lambda: _held_out(tables.tall(), 10_000),
    "neighbors/tall-float64": lambda: _held_out(tables.tall(), 10_000, np.float64),
    "neighbors/images": lambda: _held_out(tables.images(), 5000),
    "neighbors/images-float64": lambda: _held_out(tables.images(), 5000, np.float64),
    "neighbors/3-columns": lambda: _all_rows(3, np.float32),
    "neighbors/3-columns-float64": lambda: _all_rows(3, np.float64),
    "neighbors/3-columns-radius": lambda: _all_rows(3, np.float64, radius=0.2),
    "neighbors/8-columns": lambda: _search(tables.tall().X[:, :8].copy(), tables.tall().X_test[:, :8].copy()),
    "neighbors/tall-100-neighbours": lambda: _held_out(tables.tall(), 10_000, n_neighbors=100),
    "neighbors/tall-manhattan": lambda: _held_out(tables.tall(), 2000, metric="manhattan"),
    "neighbors/tall-cosine": lambda: _held_out(tables.tall(), 2000, metric="cosine"),
    "neighbors/uneven": lambda: _held_out(tables.uneven(), 10_000, np.float64),
    "neighbors/words": lambda: _held_out(tables.words(), 604),
    "neighbors/words-cosine": lambda: _held_out(tables.words(), 604, metric="cosine"),
    "neighbors/letter": lambda: _vote(tables.letter()),
    "neighbors/adult": lambda: _vote(tables.adult()),
    "neighbors/flights": lambda: _vote(_flights()),
    "neighbors/500-rows": lambda: _vote(tables.small()),
}
