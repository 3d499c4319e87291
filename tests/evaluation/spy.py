import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin


class Spy(ClassifierMixin, BaseEstimator):
    """Keeps what each copy was fitted on."""

    fits = None

    def fit(self, X, y, sample_weight=None):
        Spy.fits.append((X, y, sample_weight))
        self.label_ = y[0]
        return self

    def predict(self, X):
        return np.full(len(X), self.label_)
