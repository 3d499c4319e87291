"""Linear models. Every library gets the same numbers and penalty, and as many iterations as its tolerance needs."""

from dataclasses import replace
from functools import partial
from importlib import import_module

import numpy as np
import scipy.sparse
from scipy.special import log_softmax
from sklearn.feature_extraction.text import TfidfTransformer

from benchmarks import tables
from benchmarks.case import OURS, Case, Entry
from benchmarks.entries import estimator_entry


def documents(n_rows: int = 100_000, n_classes: int = 2, n_words: int = 50_000) -> tables.Table:
    """Word weights of made-up texts: 100 words each by Zipf's law, of which 15 come from the class's own ranking."""
    random, size = np.random.default_rng(0), n_rows + n_rows // 5
    y = random.integers(n_classes, size=size)
    shares = np.cumsum(1 / np.arange(10, n_words + 10))
    words = np.searchsorted(shares, random.random((size, 100)) * shares[-1])
    rankings = np.argsort(np.log1p(np.arange(n_words)) + random.normal(0, 1, (n_classes, n_words)), axis=1)
    words[:, :15] = rankings[y[:, None], words[:, :15]]
    counts = scipy.sparse.csr_matrix((np.ones(words.size), words.ravel(), np.arange(size + 1) * 100), (size, n_words))
    counts.sum_duplicates()
    X = TfidfTransformer().fit_transform(counts)
    return tables.Table(X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:])


def _outputs(model, table: tables.Table) -> np.ndarray:
    slopes = np.atleast_2d(model.coef_).astype(np.float64)
    parts = [table.X[at : at + 10_000] @ slopes.T for at in range(0, len(table.y), 10_000)]
    return np.vstack(parts) + model.intercept_


def _shortfalls(model, table: tables.Table) -> np.ndarray:
    outputs = _outputs(model, table)
    signs = 2 * (table.y[:, None] == model.classes_[-outputs.shape[1] :]) - 1
    return np.maximum(1 - signs * outputs, 0)


def _log_loss(model, table: tables.Table) -> float:
    outputs = _outputs(model, table)
    outputs = outputs if outputs.shape[1] > 1 else np.hstack([0 * outputs, outputs])
    return -log_softmax(outputs, axis=1)[np.arange(len(outputs)), np.searchsorted(model.classes_, table.y)].sum()


def _case(table: tables.Table, loss, makers: dict, calls: int = 1) -> Case:
    """`makers` gives each library's module, class and options. Quality is the objective, for each row."""

    def entry(module: str, name: str, options: dict) -> Entry:
        make = partial(getattr(import_module(module), name), **options)

        def objective(outcome) -> float:
            return (loss(outcome[0], table) + np.square(outcome[0].coef_, dtype=np.float64).sum() / 2) / len(table.y)

        return Entry(lambda: make().fit(table.X, table.y), lambda m: (m, m.predict(table.X_test)), objective)

    return Case({library: partial(entry, *maker) for library, maker in makers.items()}, "objective", calls)


def _ridge(table: tables.Table) -> Case:
    makers = {
        OURS: ("granum", "Ridge", {"standardize": False}),
        "sklearnex": ("sklearnex.linear_model", "Ridge", {}),
        "scikit-learn": ("sklearn.linear_model", "Ridge", {}),
    }
    table = replace(table, y=table.y.astype(np.float64))
    return _case(table, lambda model, t: np.square(_outputs(model, t)[:, 0] - t.y).sum() / 2, makers)


def _logistic(table: tables.Table, calls: int = 1, tol: float = 1e-4) -> Case:
    """`tol` is the peers', lowered where their default stops over 0.1% above the optimum."""
    options = {"max_iter": 10_000, "tol": tol}
    makers = {
        OURS: ("granum", "LogisticRegression", {"standardize": False}),
        "sklearnex": ("sklearnex.linear_model", "LogisticRegression", options),
        "scikit-learn": ("sklearn.linear_model", "LogisticRegression", options),
    }
    if table.X.shape[1] * len(np.unique(table.y)) < 1000:
        makers["newton-cholesky"] = ("sklearn.linear_model", "LogisticRegression", {"solver": "newton-cholesky"})
    return _case(table, _log_loss, makers, calls)


def _svm(table: tables.Table) -> Case:
    makers = {OURS: ("granum", "LinearSVC", {"standardize": False}), "scikit-learn": ("sklearn.svm", "LinearSVC", {})}
    return _case(table, lambda model, t: np.square(_shortfalls(model, t)).sum(), makers)


def _pegasos(table: tables.Table) -> Case:
    options = {"alpha": 1 / len(table.y), "max_iter": 10}
    makers = {
        OURS: ("granum", "PegasosClassifier", options | {"standardize": False}),
        "scikit-learn": ("sklearn.linear_model", "SGDClassifier", options | {"tol": None, "n_jobs": -1}),
    }
    return _case(table, lambda model, t: _shortfalls(model, t).sum(), makers)


def _transductive(table: tables.Table, share: float) -> Case:
    """The peer is our own SVM with every label, so the target is a ratio above 0.1."""
    import granum as gr

    labels = np.where(np.arange(len(table.y)) < share * len(table.y), table.y, np.nan)
    entries = {
        OURS: lambda: estimator_entry(gr.TransductiveSVC, replace(table, y=labels)),
        "every label": lambda: estimator_entry(gr.LinearSVC, table),
    }
    return Case(entries, table.measure)


def _first(table: tables.Table, n_rows: int) -> tables.Table:
    return replace(table, X=table.X[:n_rows], y=table.y[:n_rows])


_TABLES = {
    "tall": tables.tall,
    "images": lambda: _first(tables.images(), 20_000),
    "letter": lambda: tables.standardised(tables.letter()),
    "adult": lambda: tables.standardised(tables.adult()),
    "flights": lambda: tables.standardised(tables.flights()),
    "uneven": lambda: tables.standardised(tables.uneven()),
    "words": tables.words,
    "documents": documents,
    "topics": lambda: documents(20_000, 10),
    "500-rows": tables.small,
}
_FAMILIES = {"svm": _svm, "logistic": _logistic, "ridge": _ridge, "pegasos": _pegasos}

CASES = {
    f"linear/{family}-{name}": lambda case=case, table=table: case(table())
    for family, case in _FAMILIES.items()
    for name, table in _TABLES.items()
} | {
    "linear/ridge-tall": lambda: _ridge(tables.tall(classes=False)),
    "linear/ridge-images": lambda: _ridge(tables.images()),
    "linear/pegasos-images": lambda: _pegasos(tables.images()),
    "linear/transductive-1%": lambda: _transductive(documents(), 0.01),
    "linear/transductive-10%": lambda: _transductive(documents(), 0.1),
    "linear/logistic-one-row": lambda: _logistic(tables.tall(5000, 1), calls=200),
}
