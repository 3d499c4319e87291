"""Kernel SVMs. Every library gets the same standardised numbers, gamma and tolerance, and its default cache."""

from dataclasses import replace
from functools import partial
from importlib import import_module

import numpy as np
import scipy.sparse

from benchmarks import tables
from benchmarks.case import OURS, Case
from benchmarks.entries import estimator_entry


def _first(table: tables.Table, n_rows: int, n_test: int, dtype=None) -> tables.Table:
    X, X_test = (part.astype(dtype or part.dtype) for part in (table.X[:n_rows], table.X_test[:n_test]))
    return replace(table, X=X, y=table.y[:n_rows], X_test=X_test, y_test=table.y_test[:n_test])


def _case(table: tables.Table, calls: int = 1, **options) -> Case:
    name, is_sparse = "SVC" if table.classes else "SVR", scipy.sparse.issparse(table.X)
    options["gamma"] = 1.0 if is_sparse else float(1 / table.X.var(axis=0).sum())

    def entry(module: str, **own):
        return estimator_entry(partial(getattr(import_module(module), name), **options, **own), table)

    entries = {
        OURS: lambda: entry("granum", standardize=False),
        "sklearnex": lambda: entry("sklearnex.svm"),
        "scikit-learn": lambda: entry("sklearn.svm"),
    }
    return Case(entries, table.measure, calls)


CASES = {
    "svm/tall": lambda: _case(_first(tables.tall(), 20_000, 5000)),
    "svm/tall-float64": lambda: _case(_first(tables.tall(), 20_000, 5000, np.float64)),
    "svm/tall-C=100": lambda: _case(_first(tables.tall(), 10_000, 5000), C=100),
    "svm/tall-linear": lambda: _case(tables.standardised(_first(tables.tall(), 10_000, 5000)), kernel="linear"),
    "svm/tall-numbers": lambda: _case(tables.standardised(_first(tables.tall(classes=False), 20_000, 5000))),
    "svm/images": lambda: _case(_first(tables.images(), 10_000, 2000)),
    "svm/images-float64": lambda: _case(_first(tables.images(), 10_000, 2000, np.float64)),
    "svm/letter": lambda: _case(tables.standardised(tables.letter()), C=10),
    "svm/adult": lambda: _case(_first(tables.standardised(tables.adult()), 32_561, 5000)),
    "svm/flights": lambda: _case(_first(tables.standardised(tables.flights()), 30_000, 5000)),
    "svm/uneven": lambda: _case(tables.standardised(_first(tables.uneven(), 14_000, 3000))),
    "svm/words": lambda: _case(tables.words()),
    "svm/500-rows": lambda: _case(tables.small()),
    "svm/one-row": lambda: replace(_case(tables.tall(5000, 1), calls=50), quality=""),
}
