"""How a wrapper fits and asks its members, whoever wrote them.

Our own learners share the wrapper's encoded table, and all that they derive from it. A foreign estimator gets that
table as a matrix, with class codes for labels. A `Pipeline`, or anything that holds one, gets the user's table.

A wrapper derives from `Wrapper` and from `Classifier` or `Regressor`. Its `_fit` calls `_fit_member` on the table
that it is given or on rows taken from it, and its predictions call `_member_predictions` or `_member_probabilities`.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from sklearn import get_config
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from granum.engines.blocks import Blocks
from granum.learners.base import Classifier, Learner, Regressor
from granum.learners.parameters import Rule
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.runtime.seeds import generator
from granum.runtime.threads import parallel_map
from granum.sampling.tables import count_rows, take_rows
from granum.table.columns import IgnoredColumn
from granum.table.encoded import EncodedTable
from granum.table.encoding import MAX_WORDS, learn_encoding
from granum.table.matrix import MatrixView, as_one_array, plan_matrix
from granum.table.roles import BY_REQUEST
from granum.table.schema import Schema, position_name
from granum.table.source import Source, open_table

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_REPEATS = 10  # whole weights of a greater mean are resampled like any others


@dataclass(frozen=True)
class Estimator(Rule):
    """The rule for a member: `kind` is "classifier" or "regressor". One that does not say which is trusted."""

    kind: str

    def accepts(self, value: Any) -> bool:
        if isinstance(value, type) or not (hasattr(value, "fit") and hasattr(value, "predict")):
            return False
        return not hasattr(value, "__sklearn_tags__") or get_tags(value).estimator_type in (self.kind, None)

    def __str__(self) -> str:
        return f"an instance of a {self.kind}"


def is_ours(estimator: Any) -> bool:
    """Whether it can learn from a shared encoded table."""
    return isinstance(estimator, Classifier | Regressor)


def needs_raw_table(estimator: Any) -> bool:
    """Whether it, or an estimator inside it, reads the user's table itself."""
    parts = (estimator, *_parameters(estimator).values())
    return any(isinstance(part, Pipeline | Learner) and not is_ours(part) for part in parts)


def takes_weights(estimator: Any) -> bool:
    return _weight_keyword(estimator) is not None


def draw_counts(weights: Array, n_drawn: int, random: np.random.Generator) -> Array:
    """How often each row comes up in draws with replacement, with chances in proportion to `weights`."""
    edges = np.cumsum(weights)
    points = np.sort(random.random(n_drawn)) * edges[-1]  # in order, so that the search stays in cache
    rows = np.minimum(edges.searchsorted(points, side="right"), edges.searchsorted(edges[-1]))
    return np.bincount(rows, minlength=len(weights)).astype(np.float64)


@dataclass(frozen=True, eq=False)
class _WithRaw(EncodedTable):
    """An encoded table, and the same rows as the user gave them."""

    raw: Any = None

    def take(self, rows: Array | slice) -> EncodedTable:
        return _WithRaw(self.blocks.take(rows), self.schema, raw=take_rows(self.raw, np.arange(self.n_rows)[rows]))


class Wrapper(Learner):
    """An estimator whose members are copies of its `_templates`."""

    view_: MatrixView | None  # how foreign members see the table
    keeps_raw_: bool  # whether new rows, too, travel with the user's table

    def _templates(self) -> list[Any]:
        """The unfitted estimators."""
        return [self.estimator]

    def _fit_member(
        self,
        template: Any,
        table: EncodedTable,
        y: Array,
        weights: Array | None,
        classes: Array | None = None,
        seed: int | None = None,
        features: Array | None = None,
    ) -> Any:
        """A fitted copy of `template`. `y` is codes into `classes`, of which some may be absent, or else numbers.

        Weights may be 0. A member that takes none gets its rows repeated if they are whole, and else drawn by them.
        `seed` replaces each `random_state` in the member. `features` marks those of the table that it may use.
        """
        member = clone(template, safe=False)
        if seed is not None and (names := [name for name in _parameters(member) if name.endswith("random_state")]):
            member.set_params(
                **dict(zip(names, generator(seed).integers(2**31, size=len(names)).tolist(), strict=True))
            )
        keyword = _weight_keyword(member)
        if weights is not None and keyword is None:
            rows = _resampled(weights, generator(seed or 0, 1))
            table, y, weights = table.take(rows), y[rows], None
        if is_ours(member):
            return member._fit_encoded(with_features(features, table), y, weights, classes)
        if weights is not None and not weights.all():
            rows = np.flatnonzero(weights)
            table, y, weights = table.take(rows), y[rows], weights[rows]
        if classes is not None:
            if y.min() == y.max():  # most estimators refuse this
                return _OneClass()._fit_encoded(table, y, None, classes)
            _code_class_weights(member, classes)
        options = {keyword: weights} if keyword and weights is not None else {}
        member.fit(self._foreign_input(member, table, features), y, **options)
        return member

    def _member_predictions(self, member: Any, table: EncodedTable, features: Array | None = None) -> Array:
        """Class codes or numbers."""
        if is_ours(member):
            return member._run(member._predict, with_features(features, table))
        if not table.n_rows:
            return np.empty(0, np.intp)
        return np.asarray(member.predict(self._foreign_input(member, table, features))).reshape(table.n_rows)

    def _member_probabilities(
        self, member: Any, table: EncodedTable, n_classes: int, features: Array | None = None
    ) -> Array:
        """(rows, classes), with a column for every class. A member without probabilities gives its vote."""
        shares = np.zeros((table.n_rows, n_classes))
        if not (table.n_rows and hasattr(member, "predict_proba")):
            shares[np.arange(table.n_rows), self._member_predictions(member, table, features).astype(np.intp)] = 1
        elif is_ours(member):
            return member.predict_proba(with_features(features, table))
        else:
            said = np.asarray(member.predict_proba(self._foreign_input(member, table, features)), np.float64)
            totals = said.sum(axis=1, keepdims=True)
            if n_bad := np.count_nonzero(~(np.isfinite(totals) & (totals > 0))):
                raise GranumError(
                    f"{type(member).__name__} gave no probabilities for {n_bad:,} of {len(said):,} rows. Check its "
                    "settings, or put it in a Pipeline that scales the columns."
                )
            shares[:, np.asarray(member.classes_, np.intp)] = said / totals
        return shares

    def _member_confidence(self, member: Any, table: EncodedTable, n_classes: int | None = None) -> Array:
        """(rows, classes): probabilities; or the softmax of decision values, but over the best two alone."""
        n_classes = n_classes or len(self.classes_)
        if hasattr(member, "predict_proba") or not hasattr(member, "decision_function"):
            return self._member_probabilities(member, table, n_classes)
        decisions = self._member_decisions(member, table, n_classes)
        odds = np.exp(decisions - decisions.max(axis=1, keepdims=True))
        return odds / np.sort(odds, axis=1)[:, -2:].sum(axis=1, keepdims=True)

    def _member_decisions(self, member: Any, table: EncodedTable, n_classes: int) -> Array:
        decisions = np.full((table.n_rows, n_classes), -np.inf)
        if table.n_rows:
            said = member.decision_function(table if is_ours(member) else self._foreign_input(member, table, None))
            said = np.column_stack([-said, said]) if said.ndim == 1 else said
            columns = np.arange(n_classes) if is_ours(member) else np.asarray(member.classes_, np.intp)
            if said.shape[1] != len(columns):  # one for each pair of classes
                return np.where(np.eye(n_classes)[self._member_predictions(member, table)], 0, -np.inf)
            decisions[:, columns] = said
        return decisions

    def _map_members(self, work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """In parallel only if every member is ours: others may share a random state, as libsvm's do."""
        parts = [part for template in self._templates() for part in (template, *_parameters(template).values())]
        if all(is_ours(part) for part in parts if hasattr(part, "fit")):
            return parallel_map(work, items)
        return list(map(work, items))

    def _foreign_input(self, member: Any, table: EncodedTable, features: Array | None) -> Any:
        if (view := self.view_) is not None and not needs_raw_table(member):
            matrix = table.derived(view, lambda: as_one_array(view.apply(table)))
            return matrix if features is None else matrix[:, features[view.features]]
        if not isinstance(table, _WithRaw):
            raise GranumError(f"A {type(member).__name__} inside a {type(self).__name__} needs the original table.")
        return table.raw

    def _needs_raw(self) -> bool:
        return any(map(needs_raw_table, self._templates()))

    def _needs_encoding(self) -> bool:
        return any(
            template._needs_encoding() if isinstance(template, Wrapper) else not needs_raw_table(template)
            for template in self._templates()
        )

    def _member_roles(self) -> Any:
        """The roles that the members were given, and then this wrapper's."""
        given = [
            template._member_roles() if isinstance(template, Wrapper) else getattr(template, "roles", None)
            for template in filter(is_ours, self._templates())
        ]
        roles: dict[Any, str] = {}
        for own in (*given, getattr(self, "roles", None)):
            if not isinstance(own, Mapping | None):
                return own  # for the encoder to refuse
            roles |= own or {}
        return roles

    def _most_words(self) -> int:
        return max(
            template._most_words() if isinstance(template, Wrapper) else getattr(template, "_max_words", MAX_WORDS)
            for template in self._templates()
        )

    def _fit_table(self, X: Any, y: Any, sample_weight: Any) -> None:
        if self._needs_raw():
            self._raw_ = X  # until `_fit_rows`
            if not self._needs_encoding() and _is_one_column(X):  # such as texts, for a vectoriser
                X = np.empty((count_rows(X), 1))
        super()._fit_table(X, y, sample_weight)

    def _learn_encoding(self, source: Source, weights: Array | None) -> EncodedTable:
        if self._needs_encoding():
            return learn_encoding(source, self._member_roles(), weights, self._most_words())
        names = source.names or tuple(map(position_name, range(source.n_columns)))
        columns = tuple(IgnoredColumn(name, BY_REQUEST) for name in names)
        return EncodedTable(_no_features(source.n_rows), Schema(source.n_columns, columns, source.names is not None))

    def _fit_rows(self, table: EncodedTable, y: Any, weights: Array | None) -> None:
        if (raw := self.__dict__.pop("_raw_", None)) is not None:
            raw = raw if table.kept is None else take_rows(raw, np.flatnonzero(table.kept))
            table = _WithRaw(table.blocks, table.schema, table.kept, raw=raw)
        foreign = any(not is_ours(template) and not needs_raw_table(template) for template in self._templates())
        self.view_ = plan_matrix(table.blocks, table.schema, weights, standardize=False) if foreign else None
        self.keeps_raw_ = isinstance(table, _WithRaw)
        super()._fit_rows(table, y, weights)

    def _encode(self, X: Any) -> EncodedTable:
        if isinstance(X, EncodedTable) or not getattr(self, "keeps_raw_", False):
            return super()._encode(X)
        if sum(self.schema_.widths):
            return _WithRaw(super()._encode(X).blocks, self.schema_, raw=X)
        n_rows = count_rows(X) if _is_one_column(X) else open_table(X).n_rows
        return _WithRaw(_no_features(n_rows), self.schema_, raw=X)

    def _check_members(self, members: Any, classes: Array | None) -> None:
        """For `_check_fitted`: that the members read from a file were fitted on these columns and classes."""

        def matches(member: Any) -> bool:
            if not is_ours(member):  # such as an AutoModel, which encodes the user's table itself
                return isinstance(member, Learner) and self.keeps_raw_ and member.__sklearn_is_fitted__()
            return (
                isinstance(member, Regressor if classes is None else Classifier)
                and vars(member).get("schema_") == self.schema_
                and (classes is None or np.array_equal(member.classes_, classes))
            )

        listed = isinstance(members, list) and members and {"view_", "keeps_raw_"} <= vars(self).keys()
        if not (listed and all(map(matches, members))):
            raise GranumError(f"The {type(self).__name__}'s members do not match its columns and target.")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tagged = [template for template in self._templates() if hasattr(template, "__sklearn_tags__")]
        tags.input_tags.sparse = all(isinstance(t, type) or get_tags(t).input_tags.sparse for t in tagged)
        return tags


class _OneClass(Classifier):
    def _fit(self, table: EncodedTable, y: Array, weights: Array | None) -> None:
        self.code_ = int(y[0])

    def _predict_proba(self, table: EncodedTable) -> Array:
        return np.tile(np.arange(len(self.classes_)) == self.code_, (table.n_rows, 1)).astype(np.float64)


def _parameters(estimator: Any) -> dict[str, Any]:
    return estimator.get_params() if hasattr(estimator, "get_params") else {}


def _weight_keyword(estimator: Any) -> str | None:
    if not isinstance(estimator, Pipeline):
        return "sample_weight" if has_fit_parameter(estimator, "sample_weight") else None
    name, last = estimator.steps[-1]
    keyword = None if get_config()["enable_metadata_routing"] else _weight_keyword(last)
    return keyword and f"{name}__{keyword}"


def _resampled(weights: Array, random: np.random.Generator) -> Array:
    n_rows = int(np.count_nonzero(weights))
    if weights.sum() > _MOST_REPEATS * n_rows or (weights != np.rint(weights)).any():
        weights = np.ones(len(weights)) if np.ptp(weights) == 0 else draw_counts(weights, n_rows, random)
    return np.repeat(np.arange(len(weights)), weights.astype(np.intp))


def _code_class_weights(member: Any, classes: Array) -> None:
    codes = {label: code for code, label in enumerate(classes.tolist())}
    for name, value in _parameters(member).items():
        if name.endswith("class_weight") and isinstance(value, Mapping):
            member.set_params(**{name: {codes.get(label, label): weight for label, weight in value.items()}})


def with_features(features: Array | None, table: EncodedTable) -> EncodedTable:
    """With the unmarked features constant, which leaves them no effect on our learners."""
    if features is None:
        return table
    blocks = table.blocks
    numbers, codes, words = np.split(features, np.cumsum(blocks.widths[:2]))
    sparse = blocks.sparse
    if sparse is not None:
        sparse = sparse.copy()
        sparse.data[~words[sparse.indices]] = 0
        sparse.eliminate_zeros()
    dense = np.where(numbers, blocks.numbers, 0), np.asfortranarray(blocks.codes * codes)
    return replace(table, blocks=Blocks(*dense, blocks.n_levels, sparse))


def _no_features(n_rows: int) -> Blocks:
    return Blocks.of_numbers(np.empty((n_rows, 0)))


def _is_one_column(X: Any) -> bool:
    if isinstance(X, list | tuple):
        return bool(X) and isinstance(X[0], str | bytes)
    return len(getattr(X, "shape", ())) == 1 and not getattr(X.dtype, "names", None)
