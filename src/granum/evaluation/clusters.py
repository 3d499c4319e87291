"""The outcome of clustering: how far apart the clusters lie, and how well they match known classes."""

from itertools import count
from typing import Any

import numpy as np
from sklearn.metrics import silhouette_samples
from sklearn.pipeline import Pipeline

from granum.evaluation.outcomes import Answers, Outcome, Scored
from granum.learners.base import Learner
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.runtime.seeds import generator
from granum.sampling import scores
from granum.sampling.intervals import pooled
from granum.sampling.keys import sorted_codes
from granum.sampling.tables import take_rows
from granum.table.encoding import encode, learn_encoding
from granum.table.matrix import as_one_array
from granum.table.targets import open_target
from granum.table.values import Values

_SILHOUETTE_ROWS = 2000  # its cost grows with the square


class Clusters(Outcome):
    """Its answers are clusters, silhouettes for a sample, and which model gave them: each numbers its own clusters."""

    task = "clustering"

    def __init__(self, truth: Values | None, n_rows: int) -> None:
        self.codes = np.full(n_rows, -1) if truth is None else sorted_codes(truth)[0]
        self.labelled, self._models = np.ones(len(self.codes), bool), count()

    def ask(self, model: Any, X: Any) -> Answers:
        if not hasattr(model, "predict"):
            raise GranumError(f"A {type(model).__name__} cannot assign new rows to clusters, so it cannot be scored.")
        clusters = sorted_codes(open_target(model.predict(X)))[0] + 1
        sample = np.sort(generator(0).permutation(len(clusters))[:_SILHOUETTE_ROWS])
        silhouettes = np.full(len(clusters), np.nan)
        if 1 < len(np.unique(clusters[sample])) < len(sample):
            silhouettes[sample] = silhouette_samples(_as_seen_by(model, take_rows(X, sample)), clusters[sample])
        return clusters, silhouettes, np.full(len(clusters), next(self._models))

    def for_fitting(self, rows: Array) -> None:
        return None

    def score(self, rows: Array, answers: Answers, weights: Array | None) -> dict[str, Scored]:
        (clusters, silhouettes, models), codes, found = answers, self.codes[rows], {}
        weights = np.ones(len(rows)) if weights is None else weights
        if len(places := np.flatnonzero(~np.isnan(silhouettes))):
            found["silhouette"] = Scored(scores.silhouette(silhouettes[places], weights[places]), places)
        each = (np.flatnonzero((models == model) & (codes >= 0)) for model in np.unique(models))
        if parts := [places for places in each if len(places) > 1]:
            measures = [scores.adjusted_rand(codes[places], clusters[places], weights[places]) for places in parts]
            totals = np.array([weights[places].sum() for places in parts])
            found["adjusted_rand"] = Scored(pooled(measures, totals), np.concatenate(parts))
        return found


def _as_seen_by(model: Any, X: Any) -> Any:
    if isinstance(model, Pipeline):
        return _as_seen_by(model[-1], model[:-1].transform(X) if len(model) > 1 else X)
    table = encode(X, model.schema_, quiet=True) if isinstance(model, Learner) else learn_encoding(X)
    blocks = table.matrix(standardize=getattr(model, "standardize", "auto"), by_column=True)[1]
    matrix = as_one_array(blocks).astype(np.float64)
    return matrix - matrix[0] if isinstance(matrix, np.ndarray) else matrix  # distances lose no digits to a shift
