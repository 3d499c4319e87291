"""PCA, with each library's own choice of solver. The second step is `transform`."""

from importlib import import_module
from typing import Any

import numpy as np
import scipy.sparse

from benchmarks import tables
from benchmarks.case import OURS, Case, Entry


def _case(table: tables.Table, n_components: float, dtype: Any = None, calls: int = 1) -> Case:
    X, X_test = (part.astype(dtype or part.dtype, copy=False) for part in (table.X, table.X_test))
    total = X.power(2).mean(axis=0).sum() - np.square(X.mean(axis=0)).sum() if scipy.sparse.issparse(X) else None
    total = X.var(axis=0, dtype=np.float64).sum() if total is None else total

    def entry(module: str) -> Entry:
        kind, last = import_module(module).PCA, {}

        def fit() -> Any:
            last["model"] = kind(n_components, random_state=0).fit(X)
            return last["model"]

        def share_kept(_: Any) -> float:
            return last["model"].transform(X).var(axis=0, dtype=np.float64).sum() / total

        return Entry(fit, lambda model: model.transform(X_test), share_kept)

    entries = {
        OURS: lambda: entry("granum"),
        "sklearnex": lambda: entry("sklearnex.decomposition"),
        "scikit-learn": lambda: entry("sklearn.decomposition"),
    }
    return Case(entries, "share of variance", calls)


def _filled(table: tables.Table) -> tables.Table:
    table = table.as_numbers()
    return tables.Table(np.nan_to_num(table.X), table.y, np.nan_to_num(table.X_test), table.y_test)


def _wide() -> tables.Table:
    """Each pixel as a row, and the first images as its columns."""
    X = tables.images().X
    return tables.Table(X[:20_000].T.copy(), np.empty(0), X[20_000:40_000].T.copy(), np.empty(0))


CASES = {
    "pca/images": lambda: _case(tables.images(), 50),
    "pca/images-float64": lambda: _case(tables.images(), 50, np.float64),
    "pca/images-95%": lambda: _case(tables.images(), 0.95),
    "pca/tall": lambda: _case(tables.tall(), 10),
    "pca/tall-float64": lambda: _case(tables.tall(), 10, np.float64),
    "pca/wide": lambda: _case(_wide(), 20),
    "pca/uneven": lambda: _case(_filled(tables.uneven()), 15),
    "pca/adult": lambda: _case(_filled(tables.adult()), 5),
    "pca/flights": lambda: _case(_filled(tables.flights()), 5),
    "pca/words": lambda: _case(tables.words(), 50),
    "pca/500-rows": lambda: _case(tables.small(), 5, calls=20),
}
