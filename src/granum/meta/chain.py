"""A model for each label, which also sees the labels before it."""

import copy
from dataclasses import replace
from typing import Any, ClassVar, Self

import narwhals as nw
import numpy as np
from scipy import sparse

from granum.learners.many_logistic import fit_jointly, suits_joint_fit
from granum.learners.parameters import Instance, OneOf, Rule
from granum.meta.binary_relevance import MEMBER_DOCS, ModelPerLabel
from granum.meta.label_wrapper import ESTIMATOR_DOCS, SHARED_DOCS
from granum.meta.members import _WithRaw
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.runtime.seeds import RandomState, generator, root_seed
from granum.table.columns import NumberColumn
from granum.table.encoded import EncodedTable
from granum.table.encoding import Roles, listing
from granum.table.label_form import Labels
from granum.table.matrix import MatrixView


class ClassifierChain(ModelPerLabel):
    __doc__ = f"""A yes-or-no model for each label, given the table and the labels before it (Read et al., 2009).

    Each learns from the true earlier labels, and predicts from those that score above 0.5.

    Parameters
    ----------
    {ESTIMATOR_DOCS}
    order : "random" or list, optional
        The labels, by name or position, as they follow each other. By default as in `classes_`.
    {SHARED_DOCS}
    order_ : array
        The positions in `classes_`, as they follow each other.
    {MEMBER_DOCS}

    Examples
    --------
    >>> import granum as gr
    >>> y = {{"rain": [0, 0, 0, 1, 1, 1], "umbrella": [0, 0, 0, 1, 1, 1]}}
    >>> gr.ClassifierChain().fit({{"cloud": [0, 1, 2, 6, 7, 8]}}, y).predict({{"cloud": [1, 7]}})
    {{'rain': array([0, 1]), 'umbrella': array([0, 1])}}
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "order": OneOf("random", None) | Instance((list, tuple, np.ndarray), "a list of the labels")
    }

    order: Any
    order_: Array

    def __init__(
        self,
        estimator: Any = None,
        *,
        order: Any = None,
        threshold: float | str | None = None,
        cv: int = 3,
        roles: Roles = None,
        n_jobs: int | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self._keep(locals())

    def _fit_labels(self, table: EncodedTable, labels: Labels, weights: Array | None) -> None:
        self.order_ = self._read_order(labels.classes.tolist())
        super()._fit_labels(table, labels, weights)

    def _read_order(self, names: list[Any]) -> Array:
        if self.order is None:
            return np.arange(len(names))
        if isinstance(self.order, str):
            return generator(root_seed(self.random_state), 1).permutation(len(names))
        for known in (names, list(range(len(names)))):
            places = {name: place for place, name in enumerate(known)}
            if len(self.order) == len(names) and set(self.order) == places.keys():
                return np.array([places[name] for name in self.order], np.int64)
        raise GranumError(f"order must hold each of {listing(list(map(str, names)))} once; got {self.order!r:.200}.")

    def _fit_members(self, table: EncodedTable, labels: Labels, weights: Array | None) -> None:
        truth, columns = labels.members[:, self.order_].astype(bool).toarray(), self._label_columns()
        links = [self._link(columns[:place]) for place in range(len(columns))]
        fitted, template = [None] * len(links), self._templates()[0]
        if suits_joint_fit(template, table, len(links)):
            widest = links[-1]._extended(table, truth[:, :-1])
            fitted = fit_jointly(template, widest, truth, weights, [link.schema_ for link in links])

        def fit_one(place: int) -> Any:
            return links[place]._fit_label(links[place]._extended(table, truth[:, :place]), truth[:, place], weights)

        members = self._fit_the_rest(fitted, fit_one)
        self.estimators_ = [members[place] for place in np.argsort(self.order_)]

    def _label_scores(self, table: EncodedTable) -> Array:
        scores, columns = np.empty((table.n_rows, len(self.order_))), self._label_columns()
        said, left = np.zeros(scores.shape, bool), np.ones(table.n_rows)
        for place, label in enumerate(self.order_.tolist()):
            link = self._link(columns[:place])
            scores[:, label] = link._label_score(self.estimators_[label], link._extended(table, said[:, :place]))
            if self.form_ is None:  # a class can be the row's only if none before it is
                scores[:, label], left = scores[:, label] * left, left * (1 - scores[:, label])
            else:
                said[:, place] = scores[:, label] > 0.5
        return scores

    def _label_columns(self) -> tuple[NumberColumn, ...]:
        taken, labels, columns = set(self.schema_.names if self.schema_.records else ()), self.classes_.tolist(), []
        for label in self.order_.tolist():
            name = f"label {labels[label]}"
            while name in taken:
                name += "'"
            taken.add(name)
            columns.append(NumberColumn(name))
        return tuple(columns)

    def _link(self, earlier: tuple[NumberColumn, ...]) -> Self:
        """This wrapper as it would be on a table that has the earlier labels as its last columns."""
        link, schema = copy.copy(self), self.schema_
        records = schema.records + earlier if schema.records else ()
        link.schema_ = replace(schema, n_columns=schema.n_columns + len(earlier), records=records)
        link.view_ = self.view_ and _wider_view(self.view_, len(earlier), schema.sparse)
        return link

    def _extended(self, table: EncodedTable, earlier: Array) -> EncodedTable:
        blocks = table.blocks
        if self.schema_.sparse:
            added = sparse.csr_array(earlier, dtype=blocks.sparse.dtype)
            blocks = replace(blocks, sparse=sparse.hstack([blocks.sparse, added], format="csr"))
        else:
            blocks = replace(blocks, numbers=np.hstack([blocks.numbers, earlier], dtype=blocks.numbers.dtype))
        if not isinstance(table, _WithRaw):
            return EncodedTable(blocks, self.schema_)
        names = self.schema_.names[self.schema_.n_columns - earlier.shape[1] :]
        return _WithRaw(blocks, self.schema_, raw=_with_columns(table.raw, names, earlier.astype(np.int64)))

    def _check_fitted(self) -> None:
        super()._check_fitted()
        order = vars(self).get("order_", np.empty(0))
        if order.dtype != np.int64 or order.ndim != 1 or not np.array_equal(np.sort(order), range(len(self.classes_))):
            raise GranumError("The ClassifierChain's order does not match its labels.")
        columns = self._label_columns()
        for place, label in enumerate(order.tolist()):
            self._link(columns[:place])._check_label(self.estimators_[label])


def _wider_view(view: MatrixView, n_added: int, is_sparse: bool) -> MatrixView:
    if is_sparse:
        return replace(view, n_sparse=view.n_sparse + n_added)
    anchor, mean, spread = (np.append(part, np.zeros(n_added)) for part in (view.anchor, view.mean, view.spread))
    return replace(view, anchor=anchor, mean=mean, spread=spread)


def _with_columns(raw: Any, names: tuple[str, ...], values: Array) -> Any:
    """The user's table with more columns, for a `Pipeline`."""
    if not names:
        return raw
    if sparse.issparse(raw):
        return sparse.hstack([raw, values], format="csr")
    if isinstance(raw, dict):
        return raw | dict(zip(names, values.T, strict=True))
    frame = nw.from_native(raw, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame) and all(isinstance(name, str) for name in frame.columns):
        pairs = zip(names, values.T, strict=True)
        return frame.with_columns(nw.new_series(*pair, backend=frame.implementation) for pair in pairs).to_native()
    if np.ndim(raw) != 2:
        raise GranumError(
            "A Pipeline inside a ClassifierChain needs a table, to which the earlier labels are added as columns. Put"
            " the chain at the end of the Pipeline instead."
        )
    return np.hstack([raw, values])
