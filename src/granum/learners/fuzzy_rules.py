"""Fuzzy rules that give each label its own membership."""

from typing import Any, ClassVar, Self

import numpy as np

from granum.engines.blocks import Blocks
from granum.engines.rules import model
from granum.engines.rules.bins import Binned
from granum.engines.rules.covering import Covering, Limits, portrait
from granum.engines.rules.model import Rules
from granum.learners.fuzzy_wording import describe, read_rule
from granum.learners.parameters import Instance, Integer, OneOf, Real, Rule
from granum.learners.several_labels import LabelClassifier
from granum.learners.tree_views import Lines
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.runtime.progress import Progress
from granum.runtime.threads import parallel_map
from granum.table.encoded import EncodedTable
from granum.table.encoding import Roles
from granum.table.label_form import Labels

_TIE_BREAK = 1e-9  # what closeness counts beside a membership, and a label's share beside closeness


class FuzzyRuleClassifier(LabelClassifier):
    """A few readable rules for each label, which give a row a membership from 0 to 1 in each. After Liu & Cocea.

    A rule fires as strongly as its weakest condition, times its certainty, and a label takes its strongest rule. A gap
    meets every condition. `y` may be one column of classes, several labels for each row, or a table of targets that
    each have classes. Print the model to read it.

    Parameters
    ----------
    max_rules : int, default 12
        The most rules to learn for each label. With 0, only the written `rules` count.
    max_conditions : int, default 6
        The most columns that a learned rule tests.
    penalty : float, default 0.6
        How much evidence a condition needs: this many times the information that it takes to name it. With 0, rules
        grow until they make no mistake.
    rules : list, optional
        Rules written by hand, each (label, conditions) or (label, conditions, certainty). The conditions are a dict
        that gives a category a list of levels, and a number (a, b, c, d): 1 from b to c, fading to 0 at a and d, with
        None for an open side. Rules are learned for the rows that these leave out.
    uncovered : "nearest" or None, default "nearest"
        The class of a row on which no rule fires: that of the nearest rule, or None.
    roles : dict, optional
        Column name or position to "number", "category", "date", "text" or "ignored", where inference is wrong.
    n_jobs : int, optional
        Threads. By default as `granum.config` says, else all cores. The model does not depend on it.

    Attributes
    ----------
    rules_ : list
        Each rule's `label`, `conditions`, `certainty` and `weight` of training rows. It can be passed as `rules`.
    classes_ : array
        The labels. With several targets, each is named "target = class".
    schema_ : Schema
        How each column was understood.

    Examples
    --------
    >>> import granum as gr
    >>> model = gr.FuzzyRuleClassifier().fit({"size": [1, 2, 6, 8]}, ["A", "A", "B", "B"])
    >>> print(model)
    if size <= 2 (fading to 6) then A (100% of 2)
    if size >= 6 (fading to 2) then B (100% of 2)
    >>> model.memberships({"size": [3, 100]}).tolist()
    [[0.75, 0.25], [0.0, 1.0]]
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "max_rules": Integer(0),
        "max_conditions": Integer(1),
        "penalty": Real(minimum=0),
        "rules": Instance((list, tuple), "a list of rules") | OneOf(None),
        "uncovered": OneOf("nearest", None),
    }
    _max_words = 500
    _takes_blank_cells = _takes_targets = True

    max_rules: int
    max_conditions: int
    penalty: float
    rules: Any
    uncovered: str | None
    label_weights_: Array  # of the training rows that have each label
    label_rounds_: Array  # 0 for a label that `fit` learned, and then the number of its call of `add_class`
    _model: Rules

    def __init__(
        self,
        *,
        max_rules: int = 12,
        max_conditions: int = 6,
        penalty: float = 0.6,
        rules: Any = None,
        uncovered: str | None = "nearest",
        roles: Roles = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    def _fit_labels(self, table: EncodedTable, labels: Labels, weights: Array | None) -> None:
        weights, names = _as_rows(weights, table.n_rows), labels.classes.tolist()
        written = [read_rule(rule, table.schema, names) for rule in self.rules or ()]
        self._model = Rules.of(self._learn(table.blocks, labels, weights, written), len(names))
        self.label_weights_, self.label_rounds_ = weights @ labels.members, np.zeros(len(names))

    def _learn(self, blocks: Blocks, labels: Labels, weights: Array, written: list[model.Rule]) -> list[model.Rule]:
        binned, columns, n_labels = Binned.of(blocks, weights), labels.columns(), len(labels.classes)
        limits = Limits(int(self.max_rules), int(self.max_conditions), float(self.penalty))
        scales = dict(zip(binned.features.tolist(), binned.scales.tolist(), strict=True))

        def learn(label: int) -> list[model.Rule]:
            rules, known = [], columns.known_rows(label)
            rows = np.arange(blocks.n_rows) if known is None else known
            for rule in (rule for rule in written if rule.label == label):
                alone = Rules.of([rule._replace(label=0, certainty=1.0)], 1)
                covered = alone.fire(blocks)[0][rows, 0] == 1
                scaled = tuple(own._replace(scale=scales.get(own.feature, 1.0)) for own in rule.conditions)
                rules.append(rule._replace(conditions=scaled))
                rows = rows[~covered]
            rules += Covering(binned, columns.has(label), weights, limits).rules(label, rows)
            progress.advance()
            return rules

        with Progress("Learning rules", n_labels) as progress:
            return [rule for rules in parallel_map(learn, range(n_labels)) for rule in rules]

    def _label_scores(self, table: EncodedTable) -> Array:
        return self._model.fire(table.blocks)[0]

    def _class_evidence(self, table: EncodedTable) -> Array:
        memberships, closeness = self._model.fire(table.blocks)
        memberships *= 1 + 4 * _TIE_BREAK * self.label_rounds_  # the older rules never saw the newer label's rows
        return memberships + _TIE_BREAK * (
            closeness + _TIE_BREAK * self.label_weights_ / (self.label_weights_.sum() or 1)
        )

    def _chosen(self, table: EncodedTable) -> Array:
        if self.form_ is None or self.form_.kind != "targets":
            return self._label_scores(table) >= 0.5
        shares = self._predict_proba(table)
        chosen = np.zeros(shares.shape, bool)
        for span in self.form_.spans:
            chosen[np.arange(len(shares)), span.start + shares[:, span].argmax(axis=1)] = True
        return chosen

    def memberships(self, X: Any) -> Array:
        """(rows, labels), from 0 to 1, in the order of `classes_`. A row's memberships need not sum to 1."""
        return self._run(self._label_scores, X)

    def predict(self, X: Any) -> Any:
        """Of one target, the class with the highest membership; of several labels, those with at least a half."""
        self._schema()
        if self.uncovered is not None or not (self.form_ is None or self.form_.kind == "targets"):
            return super().predict(X)
        table = self._encode(X)
        memberships, shares = self.memberships(table), self.predict_proba(table)

        def column(classes: Array, span: slice) -> Array:
            codes = np.where(memberships[:, span].any(axis=1), shares[:, span].argmax(axis=1), -1)
            return np.append(classes.astype(object), [None])[codes]

        if self.form_ is None or self.form_.table is None:
            return column(self.classes_, slice(None))
        return self.form_.table.give_back(list(map(column, self.form_.target_classes, self.form_.spans)), X)

    @property
    def rules_(self) -> Lines:
        schema, labels = self._schema(), self.classes_.tolist()
        return Lines(describe(rule, schema, labels[rule.label]) for rule in self._model.each())

    def __str__(self) -> str:
        return (repr(self.rules_) or "no rules") if self.__sklearn_is_fitted__() else repr(self)

    def add_class(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn rules for new labels, and leave the old ones' rules as they are.

        `y` is the new label, or is in the form that `fit` had; the labels that the model already has are passed over.
        If every row has a new label, each gets one rule that describes its rows: each column's range or levels. Rows
        without a new label, beside them, give shorter and sharper rules.
        """
        table, labels, given = self._open_additions(X, y, sample_weight)
        weights = _as_rows(given, table.n_rows)

        def work(draft: Self) -> None:
            draft.__dict__.update(vars(self))
            order, columns = draft._add_labels(labels.classes), labels.columns()
            if (labels.members.sum(axis=1) == 0).any():
                new = self._learn(table.blocks, labels, weights, [])
            else:
                new = [portrait(table.blocks, columns.has(j), weights, j) for j in range(len(labels.classes))]
            places, n_old = np.argsort(order).tolist(), len(self.classes_)
            rules = [rule._replace(label=places[rule.label]) for rule in self._model.each()]
            rules += [rule._replace(label=places[n_old + rule.label]) for rule in new]
            draft._model = Rules.of(sorted(rules, key=lambda rule: rule.label), len(order))
            draft.label_weights_ = np.concatenate([self.label_weights_, weights @ labels.members])[order]
            rounds = np.full(len(labels.classes), self.label_rounds_.max() + 1)
            draft.label_rounds_ = np.concatenate([self.label_rounds_, rounds])[order]

        return self._replace_model(work)

    def _check_fitted(self) -> None:
        super()._check_fitted()
        rules, schema = vars(self).get("_model"), self.schema_
        per_label = [vars(self).get(name, np.empty(0)) for name in ("label_weights_", "label_rounds_")]
        if not (
            rules is not None
            and (rules.n_labels,) == self.classes_.shape
            and all((own.shape, own.dtype) == (self.classes_.shape, np.float64) for own in per_label)
            and all(((own >= 0) & (own < 1e300)).all() for own in per_label)
            and (rules.features < sum(schema.widths)).all()
            and np.array_equal(
                np.diff(rules.level_starts), _n_levels(rules.features, schema.widths[0], schema.n_levels)
            )
        ):
            raise GranumError("The FuzzyRuleClassifier's rules do not match its columns and labels.")


def _as_rows(weights: Array | None, n_rows: int) -> Array:
    """Evidence is counted in rows, so weights that average below 1 are rescaled."""
    return np.ones(n_rows) if weights is None else weights / min(1, weights.mean())


def _n_levels(features: Array, n_numbers: int, n_levels: Array) -> Array:
    return np.concatenate([[0], n_levels, [0]])[np.clip(features - n_numbers + 1, 0, len(n_levels) + 1)]
