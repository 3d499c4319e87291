"""What the four transformations of a multi-label problem share: thresholds, their tuning, and the summary."""

import copy
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from granum.learners.linear import LogisticRegression
from granum.learners.parameters import Integer, OneOf, Real, Rule
from granum.learners.several_labels import LabelClassifier
from granum.meta.label_costs import LabelCosts
from granum.meta.members import Estimator, Wrapper
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.runtime.seeds import RandomState, generator, root_seed
from granum.sampling.design import Design
from granum.sampling.out_of_fold import out_of_fold
from granum.table.encoded import EncodedTable
from granum.table.label_form import Labels

_LEAST_TO_TUNE = 10  # rows with a label, for a threshold of its own

ESTIMATOR_DOCS = """estimator : classifier, optional
        Granum's, another library's or a `Pipeline`. By default `LogisticRegression()`."""

SHARED_DOCS = """threshold : float, "micro_f1" or "macro_f1", optional
        The score above which a label is predicted. "micro_f1" tunes one threshold for all labels on held-out rows, and
        "macro_f1" one for each. It has no effect if `y` is one column of classes.
    cv : int, default 3
        The folds that hold rows out for tuning.
    roles : dict, optional
        Column name or position to "number", "category", "date", "text" or "ignored", where inference is wrong.
    n_jobs : int, optional
        Threads. By default as `granum.config` says, else all cores. The model does not depend on it.
    random_state : int, default 0
        The seed of the folds. The estimator keeps its own.

    Attributes
    ----------
    classes_ : array
        The labels: the names of the columns of `y`, their positions, or the sorted items of its lists.
    thresholds_ : array
        Each label's threshold.
    schema_ : Schema
        How each column was understood."""


class LabelWrapper(Wrapper, LabelClassifier):
    """Write `_fit_members` and `_label_scores`."""

    _rules: ClassVar[dict[str, Rule]] = {
        "estimator": Estimator("classifier") | OneOf(None),
        "threshold": Real(minimum=0, maximum=1) | OneOf("micro_f1", "macro_f1", None),
        "cv": Integer(2),
    }

    estimator: Any
    threshold: float | str | None
    cv: int
    random_state: RandomState
    thresholds_: Array
    label_sets_: sparse.csr_array  # (distinct sets, labels)
    set_counts_: Array  # the training rows that have each

    def _fit_members(self, table: EncodedTable, labels: Labels, weights: Array | None) -> None:
        raise NotImplementedError

    def _templates(self) -> list[Any]:
        return [LogisticRegression() if self.estimator is None else self.estimator]

    def _has_probabilities(self) -> bool:
        return hasattr(self._templates()[0], "predict_proba")

    def _fit_labels(self, table: EncodedTable, labels: Labels, weights: Array | None) -> None:
        self._fit_sets(table, labels, weights)
        if isinstance(self.threshold, str) and labels.form is not None:
            self.thresholds_ = self._tune(table, labels, weights)
        else:
            is_given = not isinstance(self.threshold, str | None)
            self.thresholds_ = np.full(len(labels.classes), self.threshold if is_given else 0.5, np.float64)

    def _fit_sets(self, table: EncodedTable, labels: Labels, weights: Array | None) -> None:
        codes, self.label_sets_ = labels.distinct
        self.set_counts_ = np.bincount(codes).astype(np.int64)
        self._fit_members(table, labels, weights)

    def _compared(self, table: EncodedTable) -> Array:
        """What the thresholds apply to."""
        return self._label_scores(table)

    def _chosen(self, table: EncodedTable) -> Array:
        return self._compared(table) > self.thresholds_

    def _tune(self, table: EncodedTable, labels: Labels, weights: Array | None) -> Array:
        def fit_and_score(train: Array, test: Array) -> Array:
            model = copy.copy(self)
            model._fit_sets(table.take(train), labels.take(train), None if weights is None else weights[train])
            return model._compared(table.take(test))

        design = Design(np.zeros(table.n_rows, np.int32), labels=labels.members)
        folds = design.folds(int(self.cv), generator(root_seed(self.random_state)))
        scores, truth = out_of_fold(fit_and_score, folds, folds.n_folds)[1], labels.members.astype(bool).toarray()
        counted = ~labels.unknown.astype(bool).toarray() * (1.0 if weights is None else weights[:, None])
        thresholds = np.full(truth.shape[1], best_f1_threshold(scores.ravel(), truth.ravel(), counted.ravel()))
        if self.threshold == "macro_f1":
            for j in np.flatnonzero(truth.sum(axis=0) >= _LEAST_TO_TUNE):
                thresholds[j] = best_f1_threshold(scores[:, j], truth[:, j], counted[:, j])
        return thresholds

    def label_scores(self, X: Any) -> Array:
        """(rows, labels): what `thresholds_` applies to. Use it to rank labels if there are no probabilities."""
        return self._run(self._compared, X)

    def summary(self) -> LabelCosts:
        """What each transformation costs on the training labels: classes, imbalance, rows and dependence."""
        self._schema()
        return LabelCosts.of(self.label_sets_, self.set_counts_, self.classes_)

    def _check_fitted(self) -> None:
        super()._check_fitted()
        n_labels = len(self.classes_)
        if not (
            {"thresholds_", "label_sets_", "set_counts_", "view_", "keeps_raw_"} <= vars(self).keys()
            and (self.thresholds_.shape, self.thresholds_.dtype) == ((n_labels,), np.dtype(np.float64))
            and (self.set_counts_.ndim, self.set_counts_.dtype) == (1, np.dtype(np.int64))
            and self.label_sets_.shape == (len(self.set_counts_), n_labels)
            and len(self.set_counts_)
            and (self.label_sets_.data == 1).all()
        ):
            raise GranumError(f"The {type(self).__name__}'s thresholds and sets do not match its labels.")


def best_f1_threshold(scores: Array, truth: Array, weights: Array) -> float:
    """Midway between the two neighbouring scores where a cut has the highest F1."""
    order = np.argsort(-scores, kind="stable")
    scores, hits, chosen = scores[order], np.cumsum((truth * weights)[order]), np.cumsum(weights[order])
    if not hits[-1]:
        return 0.5
    below = np.append(scores[1:], -scores[-1] - 1e-9)
    best = np.argmax(np.where(scores > below, hits / (chosen + hits[-1]), -1))
    return float(scores[best] + below[best]) / 2
