"""What every estimator shares: the public methods, which check and encode their input and call a few private ones.

A subclass stores its parameters in `__init__`, lists their `_rules`, and writes `_fit` and one of `_predict_proba`,
`_predict` or `_transform`. If it has the parameters `roles`, `class_weight` or `n_jobs`, they are applied here.

Wrappers and the out-of-fold loop encode a table once. They fit each member with `_fit_encoded`, and pass an
EncodedTable to its public prediction methods.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    RegressorMixin,
    TransformerMixin,
)
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if

from granum.learners.parameters import Instance, Integer, OneOf, Rule, check_parameter
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.runtime.threads import thread_limit
from granum.table import targets
from granum.table.encoded import EncodedTable
from granum.table.encoding import MAX_WORDS, check_not_empty, encode, learn_encoding, warn_of_set_aside
from granum.table.schema import Schema
from granum.table.source import Source, open_table
from granum.table.values import Values

Result = TypeVar("Result")

_GENERATORS = Instance((np.random.RandomState, np.random.Generator), "a NumPy generator")
_SHARED_RULES = {"random_state": Integer(0, 2**64 - 1) | _GENERATORS | OneOf(None)}


class Configured(BaseEstimator):
    """Parameters and their rules: what estimators and agents have in common."""

    _rules: ClassVar[dict[str, Rule]] = {}  # added to those of the base classes

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Store each parameter as it was given: `self._keep(locals())` is the whole body of an `__init__`."""
        self.__dict__.update({name: value for name, value in arguments.items() if name not in ("self", "__class__")})

    def _check_parameters(self) -> None:
        rules = dict(_SHARED_RULES)
        for base in reversed(type(self).__mro__):
            rules |= vars(base).get("_rules", {})
        for name, rule in rules.items():
            if name in vars(self):
                check_parameter(name, getattr(self, name), rule)


class Learner(Configured):
    """The base of every estimator. By itself it learns without a target."""

    _max_words: ClassVar[int] = MAX_WORDS  # features for each text column
    _takes_sparse: ClassVar[bool] = True  # whether X may be a sparse matrix
    _takes_unlabelled: ClassVar[bool] = False  # whether `y` may be blank in some rows
    _takes_zero_weights: ClassVar[bool] = False  # whether `_fit_encoded` may leave rows without weight in the table

    schema_: Schema
    missing_markers_: tuple[str, ...]  # only if a command fitted it: the markers of gaps in its file, given or found

    def _fit(self, table: EncodedTable, y: Any, weights: Array | None) -> None:
        """Set the fitted attributes. There is at least one row, and every weight is above zero.

        `y` is int32 codes into `classes_`, of which some may be absent; or finite float64; or None. It and `weights`
        are contiguous, and may be the user's own arrays. A result for each row goes through `table.restore_rows`.
        """
        raise NotImplementedError

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from a table.

        Parameters
        ----------
        X : dataframe, array, sparse matrix or list of rows
            Numbers, categories, dates, text and gaps are taken as they are. `schema_` shows how each was understood.
        y : column
            The label or number to predict for each row. An unsupervised estimator ignores it.
        sample_weight : column of numbers, optional
            How much each row counts. A row of weight zero is left out.
        """
        return self._replace_model(lambda draft: draft._fit_table(X, y, sample_weight))

    def _fit_encoded(self, table: EncodedTable, y: Any, weights: Array | None, classes: Array | None = None) -> Self:
        """Fit on a table that a wrapper has encoded. `y` is as `_fit` takes it, with `classes` for a classifier."""

        def work(draft: Self) -> None:
            if classes is not None:
                draft.classes_ = classes
            rows = table if table.kept is None else replace(table, kept=None)
            target, row_weights = y, draft._weigh(y, weights)
            if not (row_weights is None or self._takes_zero_weights or (kept := row_weights > 0).all()):
                rows = replace(table.take(np.flatnonzero(kept)), kept=kept)
                target, row_weights = None if y is None else y[kept], row_weights[kept]
            draft._fit_rows(rows, target, row_weights)

        for name, column in (("y", y), ("sample_weight", weights)):
            if column is not None:
                check_length(name, len(column), (table.n_rows, table.schema.n_columns))
        if not table.n_rows or (weights is not None and not weights.any()):
            raise GranumError(f"{type(self).__name__} was given no rows to learn from.")
        return self._replace_model(work)

    def _replace_model(self, work: Callable[[Self], None]) -> Self:
        """Fit a draft and then take its state in one step, so that a failure or Ctrl-C leaves this one as it was."""
        self._check_parameters()
        draft = object.__new__(type(self))
        draft.__dict__ = {name: value for name, value in vars(self).items() if not _is_fitted_attribute(name)}
        # A NumPy scalar would carry its narrow type into the arithmetic.
        scalars = {
            name: value for name, value in vars(draft).items() if isinstance(value, np.number) and name[0] != "_"
        }
        draft.__dict__.update({name: value.item() for name, value in scalars.items()})
        with thread_limit(getattr(self, "n_jobs", None)):
            work(draft)
        self.__dict__ = draft.__dict__ | scalars
        return self

    def _fit_table(self, X: Any, y: Any, sample_weight: Any) -> None:
        source = open_table(X)
        check_not_empty(source)
        labels = self._open_target(y, (source.n_rows, source.n_columns))
        given = targets.check_weights(sample_weight, source.n_rows)
        kept = np.ones(source.n_rows, bool) if given is None else given > 0
        # Rows without weight go before anything is inferred, so that they leave no class, level or word behind.
        target, weights = self._encode_kept(labels, given, kept)
        if weights is not None and not weights.all():  # a class has no weight
            kept[kept] = weights > 0
            target, weights = None if labels is None else self._encode_target(labels.take(kept)), weights[weights > 0]
        dropped = not kept.all()
        rows = source.take(np.flatnonzero(kept)) if dropped else source
        table = self._learn_encoding(rows, weights)
        warn_of_set_aside(table.schema)
        self._fit_rows(replace(table, kept=kept) if dropped else table, target, weights)
        if dropped:
            self._fit_dropped(source, np.flatnonzero(~kept))

    def _learn_encoding(self, source: Source, weights: Array | None) -> EncodedTable:
        return learn_encoding(source, getattr(self, "roles", None), weights, self._max_words)

    def _encode_kept(self, labels: Values | None, weights: Array | None, kept: Array) -> tuple[Any, Array | None]:
        if not kept.all():
            labels = None if labels is None else labels.take(kept)
            weights = None if weights is None else weights[kept]
        target = None if labels is None else self._encode_target(labels)
        return target, self._weigh(target, weights)

    def _fit_rows(self, table: EncodedTable, y: Any, weights: Array | None) -> None:
        if table.schema.sparse and not self._takes_sparse:
            raise GranumError(
                f"{type(self).__name__} does not take sparse input. Pass X.toarray() if it fits in memory."
            )
        self.schema_ = table.schema
        self._fit(table, y, weights)

    def _fit_dropped(self, source: Source, dropped: Array) -> None:
        """A chance to give the rows without weight their part of a result for each row."""

    def _open_target(self, y: Any, shape: tuple[int, int]) -> Values | None:
        return None

    def _encode_target(self, y: Values) -> Array:
        raise NotImplementedError

    def _weigh(self, y: Any, weights: Array | None) -> Array | None:
        return weights

    def _check_fitted(self) -> None:
        """Called on a model read from a file. Extend it to check that the parts agree wherever a kernel trusts them."""
        if "schema_" not in vars(self):
            raise GranumError(f"The {type(self).__name__} has no schema.")

    def _encode(self, X: Any) -> EncodedTable:
        return encode(X, self._schema(), type(self).__name__)

    def _run(self, method: Callable[[EncodedTable], Result], X: Any) -> Result:
        """`method` on the encoded rows of X, under `n_jobs`: the body of any public method that takes a table."""
        if (n_jobs := getattr(self, "n_jobs", None)) is None:
            return method(self._encode(X))
        with thread_limit(n_jobs):
            return method(self._encode(X))

    def _schema(self) -> Schema:
        try:
            return self.schema_
        except AttributeError:
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.") from None

    @property
    def n_features_in_(self) -> int:
        """How many columns the training table had."""
        return self._schema().n_columns

    @property
    def feature_names_in_(self) -> Array:
        """The training table's column names, if it had any."""
        if not self._schema().named:
            raise AttributeError("The training table had no column names, so there is no feature_names_in_.")
        return np.array(self.schema_.names, object)

    def __sklearn_is_fitted__(self) -> bool:
        return "schema_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.input_tags.sparse = self._takes_sparse
        return tags


def _is_fitted_attribute(name: str) -> bool:
    return name.endswith("_") and not name.startswith("__")


def check_length(name: str, length: int, shape: tuple[int, int]) -> None:
    if length != shape[0]:
        raise GranumError(f"X has shape {shape} but {name} has shape ({length},). They must have the same rows.")


class Supervised(Learner):
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:  # type: ignore[override]
        return super().fit(X, y, sample_weight)

    fit.__doc__ = Learner.fit.__doc__

    def _open_target(self, y: Any, shape: tuple[int, int]) -> Values:
        values = targets.open_target(y)
        check_length("y", targets.n_values(values), shape)
        return values

    def _scored_rows(self, X: Any, y: Any, sample_weight: Any) -> tuple[Array, Values, Array | None]:
        """The predictions, targets and weights of the rows that have a label: an unlabelled row is no mistake."""
        predicted = self.predict(X)
        values = self._open_target(y, (len(predicted), self.n_features_in_))
        weights = targets.check_weights(sample_weight, len(predicted))
        scored = ~targets.null_labels(values) & (True if weights is None else weights > 0)
        if not scored.any():
            raise GranumError("No row has a label, so there is nothing to score.")
        return predicted[scored], values.take(scored), None if weights is None else weights[scored]


class Classifier(ClassifierMixin, Supervised):
    """Write `_predict_proba`; or `_predict`, which gives codes, if there are no probabilities."""

    classes_: Array

    def _predict_proba(self, table: EncodedTable) -> Array:
        """(rows, classes), with a column for every one of `classes_`."""
        raise NotImplementedError

    def _predict(self, table: EncodedTable) -> Array:
        return self._predict_proba(table).argmax(axis=1)

    def _check_fitted(self) -> None:
        super()._check_fitted()
        if "classes_" not in vars(self) or self.classes_.ndim != 1 or not len(self.classes_):
            raise GranumError(f"The {type(self).__name__} has no list of classes.")

    def _has_probabilities(self) -> bool:
        return type(self)._predict_proba is not Classifier._predict_proba

    def predict(self, X: Any) -> Array:
        """The most likely class of each row. Columns are matched by name, and extra ones are ignored."""
        codes = self._run(self._predict, X)
        return self.classes_.take(codes)

    @available_if(lambda self: self._has_probabilities())
    def predict_proba(self, X: Any) -> Array:
        """Each row's probability of each class, in the order of `classes_`."""
        return self._run(self._predict_proba, X)

    @available_if(lambda self: self._has_probabilities())
    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of labelled rows that are predicted right."""
        predicted, values, weights = self._scored_rows(X, y, sample_weight)
        codes, classes = targets.encode_labels(values)
        seen, known = classes.tolist()[0], self.classes_.tolist()[0]
        if isinstance(seen, str) != isinstance(known, str):
            raise GranumError(f"y holds labels such as {seen!r}, but the model's are such as {known!r}. Use one type.")
        return float(np.average(predicted == classes[codes], weights=weights))

    def _encode_target(self, y: Values) -> Array:
        codes, self.classes_ = targets.encode_labels(y)
        if len(self.classes_) < 2:
            raise GranumError(f"y has only one class, {self.classes_.tolist()[0]!r}. A classifier needs two or more.")
        return codes

    def _weigh(self, y: Any, weights: Array | None) -> Array | None:
        return targets.weigh_classes(getattr(self, "class_weight", None), y, self.classes_, weights)


class Regressor(RegressorMixin, Supervised):
    """Write `_predict`."""

    def _predict(self, table: EncodedTable) -> Array:
        raise NotImplementedError

    def predict(self, X: Any) -> Array:
        """The predicted number for each row. Columns are matched by name, and extra ones are ignored."""
        return self._run(self._predict, X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² on the rows that have a target: 1 is perfect, and 0 is no better than their mean."""
        from sklearn.metrics import r2_score

        predicted, values, weights = self._scored_rows(X, y, sample_weight)
        return float(r2_score(targets.encode_numbers(values), predicted, sample_weight=weights))

    def _encode_target(self, y: Values) -> Array:
        return targets.encode_numbers(y)


class Clusterer(ClusterMixin, Learner):
    """Write `_predict`, and have `_fit` set `labels_ = table.restore_rows(labels, -1)`."""

    labels_: Array

    def _predict(self, table: EncodedTable) -> Array:
        raise NotImplementedError

    def predict(self, X: Any) -> Array:
        """The cluster of each row."""
        return self._run(self._predict, X)

    def _fit_dropped(self, source: Source, dropped: Array) -> None:
        self.labels_[dropped] = self._predict(encode(source.take(dropped), self.schema_, quiet=True))


class Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Learner):
    """Write `_transform`, and the property `_n_features_out`."""

    def _transform(self, table: EncodedTable) -> Array:
        raise NotImplementedError

    def transform(self, X: Any) -> Array:
        """The new features of each row."""
        return self._run(self._transform, X)
