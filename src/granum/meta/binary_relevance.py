"""One two-class model for each label."""

import copy
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy import sparse

from granum.learners.many_logistic import fit_jointly, suits_joint_fit
from granum.meta.label_wrapper import ESTIMATOR_DOCS, SHARED_DOCS, LabelWrapper
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.runtime.progress import Progress
from granum.runtime.seeds import RandomState
from granum.runtime.threads import checkpoint
from granum.table.encoded import EncodedTable
from granum.table.encoding import Roles
from granum.table.label_form import Labels

NO_AND_YES = np.arange(2)

MEMBER_DOCS = """estimators_ : list
        Each label's model, whose classes are 0 and 1. A label that never varies has the number 0.0 or 1.0 instead."""


class ModelPerLabel(LabelWrapper):
    estimators_: list[Any]

    def _fit_label(self, table: EncodedTable, has: Array, weights: Array | None) -> Any:
        if not has.any() or has.all():
            return float(has.any())
        return self._fit_member(self._templates()[0], table, has.astype(np.int32), weights, NO_AND_YES)

    def _fit_the_rest(self, fitted: list[Any], fit_one: Callable[[int], Any]) -> list[Any]:
        """The members, with `fit_one(place)` for each that is None."""

        def fill(place: int) -> None:
            fitted[place] = fit_one(place)
            progress.advance()

        missing = [place for place, member in enumerate(fitted) if member is None]
        with Progress("Fitting each label", len(missing)) as progress:
            self._map_members(fill, missing)
        return fitted

    def _label_score(self, member: Any, table: EncodedTable) -> Array:
        checkpoint()
        if isinstance(member, float):
            return np.full(table.n_rows, member)
        return self._member_confidence(member, table, 2)[:, 1]

    def _check_label(self, member: Any) -> None:
        if not (isinstance(member, float) and member in (0, 1)):
            self._check_members([member], NO_AND_YES)

    def _check_fitted(self) -> None:
        super()._check_fitted()
        if len(vars(self).get("estimators_", ())) != len(self.classes_):
            raise GranumError(f"The {type(self).__name__} does not have a model for each label.")


class BinaryRelevance(ModelPerLabel):
    __doc__ = f"""A separate yes-or-no model for each label (Liu & Cocea's PT4).

    A blank cell of `y` is left out of that label alone. By default a label is predicted above a probability of 0.5.

    Parameters
    ----------
    {ESTIMATOR_DOCS}
    {SHARED_DOCS}
    {MEMBER_DOCS}

    Examples
    --------
    >>> import granum as gr
    >>> X, y = {{"tempo": [60, 70, 110, 120, 160, 170]}}, [["calm"]] * 2 + [["calm", "happy"]] * 2 + [["happy"]] * 2
    >>> gr.BinaryRelevance().fit(X, y).predict({{"tempo": [55, 115]}}).tolist()
    [['calm'], ['calm', 'happy']]
    """

    _takes_blank_cells = True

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
        columns, n_labels, template = labels.columns(), len(labels.classes), self._templates()[0]
        fitted = [None] * n_labels
        if suits_joint_fit(template, table, n_labels) and not labels.unknown.nnz:
            fitted = fit_jointly(
                template, table, labels.members.astype(bool).toarray(), weights, [table.schema] * n_labels
            )

        def fit_one(label: int) -> Any:
            own, has, own_weights = table, columns.has(label), weights
            if (rows := columns.known_rows(label)) is not None:
                own, has, own_weights = table.take(rows), has[rows], None if weights is None else weights[rows]
            return self._fit_label(own, has, own_weights)

        self.estimators_ = self._fit_the_rest(fitted, fit_one)

    def _label_scores(self, table: EncodedTable) -> Array:
        return np.column_stack([self._label_score(member, table) for member in self.estimators_])

    def add_class(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn new labels, and leave the old ones' models as they are.

        X needs rows that have each new label and rows that lack it. `y` is in the form that `fit` had; the labels that
        the model already has are passed over. Columns without names are taken to be all new.
        """
        table, labels, weights = self._open_additions(X, y, sample_weight)
        if (is_everywhere := (labels.members + labels.unknown).sum(axis=0) == table.n_rows).any():
            raise GranumError(
                f"Every row has the new label {labels.classes.tolist()[is_everywhere.argmax()]!r}, so nothing tells it"
                " from the others. Add some rows that lack it, with their own labels."
            )

        def work(draft: Self) -> None:
            draft.__dict__.update(vars(self))
            order, added = draft._add_labels(labels.classes), copy.copy(self)
            added._fit_labels(table, labels, weights)
            members = [*self.estimators_, *added.estimators_]
            draft.estimators_ = [members[place] for place in order]
            draft.thresholds_ = np.concatenate([self.thresholds_, added.thresholds_])[order]
            unseen = sparse.csr_array((len(self.set_counts_), len(labels.classes)))  # in the rows that `fit` had
            draft.label_sets_ = sparse.hstack([self.label_sets_, unseen], format="csr")[:, order]

        return self._replace_model(work)

    def _check_fitted(self) -> None:
        super()._check_fitted()
        for member in self.estimators_:
            self._check_label(member)
