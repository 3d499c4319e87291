"""Gaussian mixtures for 20 iterations from the same start, and as users call them: from k-means, until they settle."""

from typing import Any

import numpy as np
from sklearn import mixture

import granum as gr
from benchmarks import tables
from benchmarks.case import OURS, Case, Entry
from benchmarks.tables import Table

ITERATIONS = 20


def _case(X: Any, X_test: Any, **options: Any) -> Case:
    def entry(kind: Any) -> Entry:
        return Entry(lambda: kind(random_state=0, **options).fit(X), lambda model: model.score_samples(X_test), np.mean)

    entries = {OURS: lambda: entry(gr.GaussianMixture), "scikit-learn": lambda: entry(mixture.GaussianMixture)}
    return Case(entries, "log likelihood")


def _fixed_work(
    table: Table, k: int = 8, shape: str = "full", dtype: type = np.float64, width: int | None = None
) -> Case:
    X, X_test = (np.nan_to_num(part[:, :width]).astype(dtype) for part in (table.X, table.X_test))
    inverse = 1 / X.var(axis=0)
    precisions = {"full": [np.diag(inverse)] * k, "tied": np.diag(inverse), "diag": [inverse] * k}
    return _case(
        X,
        X_test,
        n_components=k,
        covariance_type=shape,
        max_iter=ITERATIONS,
        tol=0,
        init_params="random_from_data",
        weights_init=np.full(k, 1 / k),
        means_init=X[np.random.default_rng(0).choice(len(X), k, replace=False)],
        precisions_init=np.array(precisions.get(shape, [inverse.mean()] * k), dtype),
    )


def _from_scratch(table: Table, k: int) -> Case:
    return _case(table.X.astype(np.float64), table.X_test.astype(np.float64), n_components=k)


CASES = {
    "mixture/tall": lambda: _fixed_work(tables.tall()),
    "mixture/tall-tied": lambda: _fixed_work(tables.tall(), shape="tied"),
    "mixture/tall-diagonal": lambda: _fixed_work(tables.tall(), shape="diag"),
    "mixture/tall-spherical": lambda: _fixed_work(tables.tall(), shape="spherical"),
    "mixture/3-columns": lambda: _fixed_work(tables.tall(), width=3),
    "mixture/uneven": lambda: _fixed_work(tables.uneven(), 5),
    "mixture/uneven-float32": lambda: _fixed_work(tables.uneven(), 5, dtype=np.float32, width=20),
    "mixture/tall-from-scratch": lambda: _from_scratch(tables.tall(), 8),
    "mixture/500-rows": lambda: _from_scratch(tables.small(), 3),
}
