"""Granum's wrappers over its learners, against scikit-learn's over its own, with the same settings."""

from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.metrics import f1_score

from benchmarks import tables
from benchmarks.case import OURS, Case, Entry

_LEARNERS = {  # Granum's, scikit-learn's, and the options of each
    "logistic": ("LogisticRegression", {"standardize": False}, "linear_model.LogisticRegression", {}),
    "forest": ("RandomForestClassifier", {"n_estimators": 20}, "ensemble.RandomForestClassifier", {"n_estimators": 20}),
}


def _split(X: Any, Y: np.ndarray, n_train: int) -> tables.Table:
    """Without the labels that never vary in training, which scikit-learn's chain refuses."""
    Y = Y[:, Y[:n_train].any(axis=0) & ~Y[:n_train].all(axis=0)].astype(np.int64)
    return tables.Table(X[:n_train], Y[:n_train], X[n_train:], Y[n_train:])


def _parquet(name: str, n_labels: int, n_train: int) -> tables.Table:
    cells = tables.real(f"multilabel/{name}").to_numpy(np.float64)
    return _split(np.ascontiguousarray(cells[:, :-n_labels]), cells[:, -n_labels:], n_train)


def corel() -> tables.Table:
    """Corel5k's 500 test images: 499 sparse features, then 374 labels."""
    lines = (tables.folder / "raw/Corel5k-test-sparse.arff").read_text().splitlines()
    rows = [[int(cell.split()[0]) for cell in line.strip("{}").split(",")] for line in lines if line.startswith("{")]
    cells = np.array([np.bincount(row, minlength=499 + 374) for row in rows], np.float64)
    cells = np.random.default_rng(0).permutation(cells)
    return _split(sparse.csr_matrix(cells[:, :499]), cells[:, 499:], 400)


def made_up() -> tables.Table:
    """20,000 x 60 with 40 labels, from common to rare."""
    random = np.random.default_rng(0)
    X = random.normal(size=(25_000, 60)) @ random.normal(size=(60, 60)) / 8
    odds = X @ random.normal(size=(60, 40)) / 3 - np.linspace(0, 8, 40)
    return _split(X, odds > random.logistic(size=odds.shape), 20_000)


def _case(wrapper: str, learner: str, make_table: Any) -> Case:
    table, (ours, our_options, theirs, their_options) = make_table(), _LEARNERS[learner]

    def entry(make: Any) -> Entry:
        def quality(said: Any) -> float:
            return f1_score(table.y_test, said, average="micro")

        return Entry(lambda: make().fit(table.X, table.y), lambda model: model.predict(table.X_test), quality)

    def granum() -> Entry:
        import granum as gr

        return entry(lambda: getattr(gr, wrapper)(getattr(gr, ours)(**our_options)))

    def scikit_learn(**options: Any) -> Entry:
        from sklearn.multiclass import OneVsRestClassifier
        from sklearn.multioutput import ClassifierChain

        module, name = theirs.split(".")
        base = getattr(import_module(f"sklearn.{module}"), name)(random_state=0, **their_options)
        return entry(partial(ClassifierChain if wrapper == "ClassifierChain" else OneVsRestClassifier, base, **options))

    entries = {OURS: granum, "scikit-learn": scikit_learn}
    if wrapper == "BinaryRelevance":
        entries["scikit-learn, processes"] = partial(scikit_learn, n_jobs=-1)
    return Case(entries, "micro F1")


_TABLES = {"yeast": partial(_parquet, "yeast", 14, 1500), "corel5k": corel, "made-up": made_up}

CASES = {
    f"multilabel/{short}-{learner}-{name}": partial(_case, wrapper, learner, make_table)
    for short, wrapper in (("relevance", "BinaryRelevance"), ("chain", "ClassifierChain"))
    for learner in _LEARNERS
    for name, make_table in _TABLES.items()
    if (learner, name) != ("forest", "made-up")
}
