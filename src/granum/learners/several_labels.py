"""The base of classifiers that give a row any number of labels, or one class if that is what they learned from."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.metaestimators import available_if

from granum.learners.base import Classifier, check_length
from granum.learners.naive_merging import unite_classes
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.sampling.truth import only_column
from granum.table import targets
from granum.table.encoded import EncodedTable
from granum.table.label_form import LabelForm, Labels, lined_up, open_labels
from granum.table.label_sets import cells_of_lists


class LabelClassifier(Classifier):
    """Write `_fit_labels`, `_label_scores` and `_chosen`."""

    _takes_blank_cells: ClassVar[bool] = False  # whether a row may have some labels known and others blank
    _takes_targets: ClassVar[bool] = False  # whether `y` may be a table of targets that each have classes

    form_: LabelForm | None  # None if `y` was one column of classes

    def _fit_labels(self, table: EncodedTable, labels: Labels, weights: Array | None) -> None:
        raise NotImplementedError

    def _label_scores(self, table: EncodedTable) -> Array:
        """(rows, labels), from 0 to 1."""
        raise NotImplementedError

    def _chosen(self, table: EncodedTable) -> Array:
        """(rows, labels) booleans."""
        raise NotImplementedError

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:  # type: ignore[override]
        """Learn from a table.

        Parameters
        ----------
        X : dataframe, array, sparse matrix or list of rows
            Numbers, categories, dates, text and gaps are taken as they are.
        y : indicator columns, a sparse matrix, or a list of labels for each row
            Or one column of classes, and then each row is predicted one class.
        sample_weight : column of numbers, optional
            How much each row counts. A row of weight zero is left out.
        """
        return super().fit(X, y, sample_weight)

    def _open_target(self, y: Any, shape: tuple[int, int]) -> Any:
        if (labels := open_labels(_unwrapped(y), targets=self._takes_targets)) is None:
            return super()._open_target(next(iter(y.values())) if isinstance(y, dict) else y, shape)
        check_length("y", labels.n_rows, shape)
        return labels

    def _encode_target(self, y: Any) -> Any:
        if not isinstance(y, Labels):
            return super()._encode_target(y)
        self._refuse_blanks(y)
        if y.form is not None and y.form.kind == "lists" and not (used := y.members.sum(axis=0) > 0).all():
            if not used.any():
                raise GranumError("No row that has weight has a label.")
            y = y.only(np.flatnonzero(used))
        self.classes_ = y.classes
        return y

    def _refuse_blanks(self, labels: Labels) -> None:
        targets._refuse_nulls(labels.blank_rows())
        if labels.unknown.nnz and not self._takes_blank_cells:
            name = labels.classes.tolist()[labels.unknown.indices[0]]
            raise GranumError(
                f"y has blank cells, as in the label {name!r}, and {type(self).__name__} needs each row's whole set."
                " Fill them with 0 if they mean no, or use BinaryRelevance, which learns each label where it is known."
            )

    def _fit(self, table: EncodedTable, y: Any, weights: Array | None) -> None:
        labels = y if isinstance(y, Labels) else Labels.of_codes(y, self.classes_)
        self.form_ = labels.form
        self._fit_labels(table if table.kept is None else replace(table, kept=None), labels, weights)

    def _class_evidence(self, table: EncodedTable) -> Array:
        """What classes that exclude each other are given shares of."""
        return self._label_scores(table)

    def _predict_proba(self, table: EncodedTable) -> Array:
        if self.form_ is None:
            return _as_shares(self._class_evidence(table))
        if self.form_.kind != "targets":
            return self._label_scores(table)
        evidence = self._class_evidence(table)
        return np.hstack([_as_shares(evidence[:, span]) for span in self.form_.spans])

    def predict(self, X: Any) -> Any:
        """Each row's labels, in the form that `y` had. Columns are matched by name, and extra ones are ignored."""
        self._schema()
        if self.form_ is None:
            return super().predict(X)
        return self.form_.give_back(self._run(self._chosen, X), self.classes_, X)

    @available_if(lambda self: self._has_probabilities())
    def predict_proba(self, X: Any) -> Array:
        """(rows, labels), in the order of `classes_`. A row sums to 1 only where labels exclude each other."""
        return self._run(self._predict_proba, X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of labelled rows whose whole set is predicted right. `granum.evaluate` gives kinder scores too."""
        self._schema()
        if self.form_ is None:
            return super().score(X, y, sample_weight)
        chosen = self._run(self._chosen, X)
        if (labels := open_labels(_unwrapped(y), least_columns=1, targets=self._takes_targets)) is None:
            raise GranumError("The model predicts several labels, but y has one for each row. Pass them as in fit.")
        check_length("y", labels.n_rows, (len(chosen), self.n_features_in_))
        weights, scored = targets.check_weights(sample_weight, len(chosen)), ~labels.blank_rows()
        if not (scored := scored * (1.0 if weights is None else weights)).any():
            raise GranumError("No row has a label, so there is nothing to score.")
        members, unknown, has_others = lined_up(labels, self.classes_, self.form_)
        is_wrong = (chosen != members.astype(bool).toarray()) & ~unknown.astype(bool).toarray()
        return float(np.average(~(is_wrong.any(axis=1) | has_others), weights=scored))

    def _open_additions(self, X: Any, y: Any, sample_weight: Any) -> tuple[EncodedTable, Labels, Array | None]:
        """For `add_class`: the rows, with only the labels that the model lacks."""
        if not (table := self._encode(X)).n_rows:
            raise GranumError("X has no rows, so there is nothing to learn a class from.")
        labels = self._open_new_labels(y, table.n_rows)
        check_length("y", labels.n_rows, (table.n_rows, self.n_features_in_))
        known = set(self.classes_.tolist())
        if not len(new := np.flatnonzero([label not in known for label in labels.classes.tolist()])):
            raise GranumError(f"The model already has the class {labels.classes.tolist()[0]!r}, and y has no new one.")
        weights, labels = targets.check_weights(sample_weight, table.n_rows), labels.only(new)
        if weights is not None and not weights.all():
            kept = np.flatnonzero(weights)
            table, labels, weights = table.take(kept), labels.take(kept), weights[kept]
        if not (counts := labels.members.sum(axis=0)).all():
            raise GranumError(f"No row has the new label {labels.classes.tolist()[counts.argmin()]!r}.")
        return table, labels, weights

    def _open_new_labels(self, y: Any, n_rows: int) -> Labels:
        if self.form_ is None:
            is_one = y is not None and (isinstance(y, str) or not hasattr(y, "__len__"))
            return Labels.of_codes(*targets.encode_labels([y] * n_rows if is_one else y))
        if self.form_.kind == "targets":
            raise GranumError("add_class does not take a model of several targets. Fit it again with the new rows.")
        if isinstance(y := _unwrapped(y), str):
            y = [[y]] * n_rows
        elif open_labels(y, least_columns=1) is None:  # one indicator column
            name = getattr(y, "name", None)
            y = {name: y} if name and isinstance(name, str) else np.reshape(y, (-1, 1))
        labels = open_labels(y, least_columns=1)
        assert labels is not None
        assert labels.form is not None
        targets._refuse_nulls(labels.blank_rows())
        if labels.form.kind != "lists" and labels.classes.tolist() == list(range(len(labels.classes))):
            if self.classes_.tolist() != list(range(len(self.classes_))):
                raise GranumError("The model's labels have names, so the new one needs one too: pass {name: column}.")
            return replace(labels, classes=labels.classes + len(self.classes_))
        return labels

    def _add_labels(self, new: Array) -> Array:
        """Extend `classes_`. Returns its order, as places among the old labels followed by the new."""
        old, form = self.classes_, self.form_
        if form is None or form.kind == "lists":
            self.classes_ = unite_classes(old, new)
            return np.argsort(np.concatenate([self.classes_.searchsorted(part) for part in (old, new)]))
        self.classes_ = np.concatenate([old, new], dtype=old.dtype if old.dtype == new.dtype else object)
        if form.table is not None:
            self.form_ = replace(form, table=replace(form.table, names=tuple(self.classes_.tolist())))
        return np.arange(len(self.classes_))

    def _check_fitted(self) -> None:
        super()._check_fitted()
        if "form_" not in vars(self) or not (self.form_ is None or self.form_.fits(len(self.classes_))):
            raise GranumError(f"The {type(self).__name__}'s labels do not match their form.")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


def _unwrapped(y: Any) -> Any:
    """A table's only column, if that holds lists of labels."""
    only = only_column(y)
    return y if only is None or cells_of_lists(only) is None else only


def _as_shares(evidence: Array) -> Array:
    evidence = np.ascontiguousarray(evidence)
    totals = evidence.sum(axis=1, keepdims=True)
    return np.divide(evidence, totals, out=np.full(evidence.shape, 1 / evidence.shape[1]), where=totals > 0)
