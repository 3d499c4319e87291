"""Predictions for rows by models that never saw them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import clone

from granum.runtime.kernel import Array
from granum.sampling.folds import Folds
from granum.table.encoded import EncodedTable

FitAndPredict = Callable[[Array, Array], Array]  # from training rows and test rows to a prediction for each test row


def out_of_fold(fit_and_predict: FitAndPredict, folds: Folds | Array, n_folds: int) -> tuple[Array, Array]:
    """The rows of the first `n_folds` folds, in order, and for each the prediction made without its fold.

    `folds` may be just each row's fold.
    """
    chosen = folds if isinstance(folds, Folds) else Folds(folds, n_folds)
    tests = [chosen.test(fold) for fold in range(n_folds)]
    predictions = [fit_and_predict(chosen.train(fold), test) for fold, test in enumerate(tests)]
    rows = np.concatenate(tests)
    order = np.argsort(rows, kind="stable")
    return rows[order], np.concatenate(predictions)[order]


def by_learner(
    learner: Any, table: EncodedTable, y: Array, weights: Array | None, classes: Array | None
) -> FitAndPredict:
    """A fresh copy of one of our learners. Given `classes`, it has a probability for each, seen or not."""

    def fit_and_predict(train: Array, test: Array) -> Array:
        train_weights = None if weights is None else weights[train]
        model = clone(learner)._fit_encoded(table.take(train), y[train], train_weights, classes)
        return (model.predict if classes is None else model.predict_proba)(table.take(test))

    return fit_and_predict


def by_baseline(y: Array, weights: Array | None, classes: Array | None) -> FitAndPredict:
    """What can be said with no features: the share of each class, or the mean."""

    def fit_and_predict(train: Array, test: Array) -> Array:
        shares = np.ones(len(train)) if weights is None else weights[train]
        shares = shares / shares.sum()
        if classes is None:
            return np.full(len(test), y[train[0]] + np.sum(shares * (y[train] - y[train[0]])))
        return np.tile(np.bincount(y[train], shares, len(classes)), (len(test), 1))

    return fit_and_predict
