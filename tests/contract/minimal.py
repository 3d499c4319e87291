"""The least that each base class needs, so that the bases are held to the contract apart from any real learner."""

import numpy as np
from scipy.special import softmax

from granum.learners.base import Classifier, Clusterer, Regressor, Transformer
from granum.learners.parameters import BOOLEAN
from granum.learners.unlabelled import UNLABELLED, SemiSupervised
from granum.table.matrix import as_one_array


def dense(blocks):
    matrix = as_one_array(blocks)
    return np.array(matrix if isinstance(matrix, np.ndarray) else matrix.toarray(), np.float64, order="C")


def distances(rows, centres):
    return ((rows[:, None] - centres) ** 2).sum(axis=2)


def means(rows, groups, weights):
    return np.array([np.average(rows[g], axis=0, weights=None if weights is None else weights[g]) for g in groups])


class OnMatrix:
    _rules = {"standardize": BOOLEAN}  # noqa: RUF012

    def __init__(self, *, standardize=True, roles=None, n_jobs=None):
        self.standardize, self.roles, self.n_jobs = standardize, roles, n_jobs

    def _learn_matrix(self, table, weights):
        self._view, blocks = table.matrix(weights, standardize=self.standardize)
        return dense(blocks)

    def _matrix(self, table):
        return dense(self._view.apply(table))


class NearestMean(OnMatrix, Classifier):
    def __init__(self, *, standardize=True, class_weight=None, roles=None, n_jobs=None):
        super().__init__(standardize=standardize, roles=roles, n_jobs=n_jobs)
        self.class_weight = class_weight

    def _fit(self, table, y, weights):
        self._present = np.unique(y)
        self._means = means(self._learn_matrix(table, weights), [y == code for code in self._present], weights)
        self._log_prior = np.log(np.bincount(y, weights)[self._present])

    def _predict_proba(self, table):
        scores = np.full((table.n_rows, len(self.classes_)), -np.inf)
        scores[:, self._present] = self._log_prior - distances(self._matrix(table), self._means)
        return softmax(scores, axis=1)


class NearestLabelledMean(SemiSupervised, NearestMean):
    def __init__(self, *, unlabeled="auto", standardize=True, class_weight=None, roles=None, n_jobs=None):
        self._keep(locals())

    def _fit(self, table, y, weights):
        known = np.flatnonzero(y != UNLABELLED)
        super()._fit(table.take(known), y[known], None if weights is None else weights[known])


class LeastSquares(OnMatrix, Regressor):
    def _fit(self, table, y, weights):
        weights = np.ones(len(y)) if weights is None else weights
        rows, shares = self._learn_matrix(table, weights), weights / weights.sum()
        self._centre, self._mean = shares @ rows, shares @ y
        rows -= self._centre
        gram = (rows.T * shares) @ rows + 0.01 * np.eye(rows.shape[1])
        self._slopes = np.linalg.solve(gram, (rows.T * shares) @ (y - self._mean))

    def _predict(self, table):
        return ((self._matrix(table) - self._centre) * self._slopes).sum(axis=1) + self._mean


class FarthestFirst(OnMatrix, Clusterer):
    def _fit(self, table, y, weights):
        rows = self._learn_matrix(table, weights)
        centres = means(rows, [slice(None)], weights)
        for k in range(3):
            centres = np.vstack([centres if k else rows[:0], rows[distances(rows, centres).min(axis=1).argmax()]])
        self._centres = centres
        self.labels_ = table.restore_rows(distances(rows, centres).argmin(axis=1), -1)

    def _predict(self, table):
        return distances(self._matrix(table), self._centres).argmin(axis=1)


class AsMatrix(OnMatrix, Transformer):
    def _fit(self, table, y, weights):
        self._n_features_out = self._learn_matrix(table, weights).shape[1]

    def _transform(self, table):
        return self._matrix(table)


MINIMAL = [NearestMean, NearestLabelledMean, LeastSquares, FarthestFirst, AsMatrix]
