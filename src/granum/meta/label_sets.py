"""Several labels as one problem with many classes: a class for each set, or a copy of the row for each label."""

from typing import Any, ClassVar

import numpy as np

from granum.learners.parameters import BOOLEAN, Rule
from granum.meta.label_wrapper import ESTIMATOR_DOCS, SHARED_DOCS, LabelWrapper
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.runtime.seeds import RandomState
from granum.table.encoded import EncodedTable
from granum.table.encoding import Roles
from granum.table.label_form import Labels


def _codes(count: int) -> Array:
    """A classifier has two classes or more, though some may have no rows."""
    return np.arange(max(count, 2))


class LabelPowerset(LabelWrapper):
    __doc__ = f"""Each set of labels that occurs is a class (Liu & Cocea's PT3).

    By default it predicts the likeliest set, and so never one that it has not seen. A label's probability is the sum
    over the sets that hold it; with a `threshold`, each label is decided by that.

    Parameters
    ----------
    {ESTIMATOR_DOCS}
    {SHARED_DOCS}
    estimator_ : classifier
        The model, whose classes are the rows of `label_sets_`.
    label_sets_ : sparse array
        The sets, with a column for each label.

    Examples
    --------
    >>> import granum as gr
    >>> model = gr.LabelPowerset().fit({{"same": [0] * 4}}, [["A"], ["B"], ["A", "B"], ["A", "B"]])
    >>> model.predict({{"same": [0]}}).tolist(), model.predict_proba({{"same": [0]}}).round(2).tolist()
    ([['A', 'B']], [[0.75, 0.75]])
    """

    estimator_: Any

    def __init__(
        self,
        estimator: Any = None,
        *,
        threshold: float | str | None = None,
        cv: int = 3,
        roles: Roles = None,
        n_jobs: int | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self._keep(locals())

    def _fit_members(self, table: EncodedTable, labels: Labels, weights: Array | None) -> None:
        codes, sets = labels.distinct
        self.estimator_ = self._fit_member(self._templates()[0], table, codes, weights, _codes(sets.shape[0]))

    def _label_scores(self, table: EncodedTable) -> Array:
        n_sets = len(self.set_counts_)
        shares = self._member_probabilities(self.estimator_, table, len(_codes(n_sets)))
        return np.minimum(shares[:, :n_sets] @ self.label_sets_, 1)

    def _chosen(self, table: EncodedTable) -> Array:
        if self.threshold is not None:
            return super()._chosen(table)
        codes = self._member_predictions(self.estimator_, table).astype(np.intp)
        return self.label_sets_.astype(bool)[np.minimum(codes, len(self.set_counts_) - 1)].toarray()

    def _check_fitted(self) -> None:
        super()._check_fitted()
        self._check_members([vars(self).get("estimator_")], _codes(len(self.set_counts_)))


class LabelCopy(LabelWrapper):
    __doc__ = f"""A row is copied once for each of its labels, and the labels become classes (Liu & Cocea's PT5).

    Their probabilities sum to 1, so a label's score is its probability over the row's largest. By default the labels
    that score at least a half are predicted. Rows without labels teach it nothing.

    Parameters
    ----------
    {ESTIMATOR_DOCS}
    weighted : bool, default False
        Whether a row's copies share its weight.
    {SHARED_DOCS}
    estimator_ : classifier
        The model, whose classes are positions in `classes_`.

    Examples
    --------
    >>> import granum as gr
    >>> model = gr.LabelCopy().fit({{"same": [0] * 4}}, [["A"], ["B"], ["A", "B"], ["A", "B"]])
    >>> model.predict({{"same": [0]}}).tolist(), model.summary().n_copies
    ([['A', 'B']], 6)
    """

    _rules: ClassVar[dict[str, Rule]] = {"weighted": BOOLEAN}

    weighted: bool
    estimator_: Any

    def __init__(
        self,
        estimator: Any = None,
        *,
        weighted: bool = False,
        threshold: float | str | None = None,
        cv: int = 3,
        roles: Roles = None,
        n_jobs: int | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self._keep(locals())

    def _fit_members(self, table: EncodedTable, labels: Labels, weights: Array | None) -> None:
        members = labels.members.sorted_indices()
        if not members.nnz:
            raise GranumError("No row has a label, so LabelCopy has no rows to learn from.")
        sizes = np.diff(members.indptr)
        rows = np.repeat(np.arange(table.n_rows), sizes)
        weights = None if weights is None else weights[rows]
        if self.weighted:
            weights = (1.0 if weights is None else weights) / sizes[rows]
        codes, classes = members.indices.astype(np.int32), _codes(len(labels.classes))
        self.estimator_ = self._fit_member(self._templates()[0], table.take(rows), codes, weights, classes)

    def _label_scores(self, table: EncodedTable) -> Array:
        n_labels = len(self.classes_)
        return self._member_confidence(self.estimator_, table, len(_codes(n_labels)))[:, :n_labels]

    def _compared(self, table: EncodedTable) -> Array:
        scores = self._label_scores(table)
        return scores / np.maximum(scores.max(axis=1, keepdims=True), np.finfo(np.float64).tiny)

    def _chosen(self, table: EncodedTable) -> Array:
        return self._compared(table) >= self.thresholds_

    def _check_fitted(self) -> None:
        super()._check_fitted()
        self._check_members([vars(self).get("estimator_")], _codes(len(self.classes_)))
