"""Naive Bayes."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import clone

from granum.engines.moments.naive.answers import Answer, answer
from granum.engines.moments.naive.counting import tally
from granum.engines.moments.naive.model import NaiveModel
from granum.engines.moments.reading import BY_VALUES, CATEGORICAL, GAUSSIAN, MULTINOMIAL, Reading
from granum.learners.base import Classifier, Result
from granum.learners.distributions import (
    KINDS,
    Distributions,
    check_priors,
    choose_reading,
    count_unseen,
    named_kinds,
    refuse_infinity,
    refuse_negative_counts,
    refuse_overflow,
    warn_of_left_out,
)
from granum.learners.explaining import _MOST_VALUES, Contributions
from granum.learners.naive_merging import Summary, merge_summaries, with_classes
from granum.learners.new_classes import new_labels
from granum.learners.parameters import Instance, OneOf, Real, Rule
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.runtime.threads import thread_limit
from granum.table import targets
from granum.table.encoded import EncodedTable
from granum.table.encoding import Roles, encode
from granum.table.source import Source, open_table
from granum.table.unsorted import in_any_order
from granum.table.values import Values
from granum.table.widening import widen

_NOT_CATEGORIES = " If a column is a measurement, pass distributions={column: 'gaussian'}."


class NaiveBayes(Classifier):
    """Bayes's rule with the columns independent within each class, for any mix of numbers, categories and words.

    A gap or an unseen category is left out of the product, in fitting and in predicting.

    Parameters
    ----------
    distributions : str or dict, optional
        "gaussian", "categorical", "multinomial" or "bernoulli": for every column of numbers, or by column name or
        position. By default a category or a number with two values is categorical, other dense numbers are Gaussian,
        and text and sparse columns are multinomial.
    alpha : float, default 1.0
        Added to the count of each category or word.
    var_smoothing : float, default 1e-9
        The least variance of a class, as a share of that column's own variance.
    priors : array, optional
        The classes' shares, in the order of `classes_`. By default those of the training rows.
    form : "standard" or "chapter", default "standard"
        The standard form multiplies the prior by each P(value | class). The other, from Liu and Cocea's chapter,
        multiplies each P(class | value), which leans to the commonest class.
    class_weight : dict or "balanced", optional
        A factor for the weights of each class's rows.
    roles : dict, optional
        Column name or position to "number", "category", "date", "text" or "ignored", where inference is wrong.
    n_jobs : int, optional
        Threads. By default as `granum.config` says, else all cores. The model does not depend on it.

    Attributes
    ----------
    classes_ : array
        The labels, sorted.
    class_count_, class_prior_ : array
        The rows of each class, or their weight; and its share.
    distributions_ : dict
        Each column's distribution.
    theta_, var_ : array
        (classes, features) the means and variances of Gaussian features; NaN for the others.
    feature_log_prob_ : array
        (classes, features) the log factor of one count of each multinomial feature; NaN for the others.
    schema_ : Schema
        How each column was understood. Its `feature_names` name the features.

    Examples
    --------
    >>> import granum as gr
    >>> table = {"spend": [10, 12, 17, 90, 94, None], "plan": ["basic", "basic", "pro", "pro", "pro", "pro"]}
    >>> model = gr.NaiveBayes().fit(table, ["left", "left", "left", "stayed", "stayed", "stayed"])
    >>> model.distributions_
    {'spend': 'gaussian', 'plan': 'categorical'}
    >>> model.predict_proba([{"spend": None, "plan": "basic"}])
    array([[0.75, 0.25]])
    >>> model.add_class({"spend": [40, 46], "plan": ["trial", "trial"]}, "new").classes_.tolist()
    ['left', 'new', 'stayed']
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "distributions": OneOf(None, *KINDS) | Instance(Mapping, "a dict of column to distribution"),
        "alpha": Real(minimum=0),
        "var_smoothing": Real(minimum=0),
        "priors": Instance((np.ndarray, list, tuple), "a share for each class") | OneOf(None),
        "form": OneOf("standard", "chapter"),
    }

    distributions: Distributions
    alpha: float
    var_smoothing: float
    priors: Any
    form: str
    class_weight: Any
    n_jobs: int | None
    _model: NaiveModel

    def __init__(
        self,
        distributions: Distributions = None,
        *,
        alpha: float = 1.0,
        var_smoothing: float = 1e-9,
        priors: Any = None,
        form: str = "standard",
        class_weight: Any = None,
        roles: Roles = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    def _fit(self, table: EncodedTable, y: Array, weights: Array | None) -> None:
        reading = self._choose_reading(table)
        refuse_negative_counts(table, reading)
        tallies, start = None, 0
        for blocks in reading.arrange_in_batches(table.blocks):
            rows, start = slice(start, start + blocks.n_rows), start + blocks.n_rows
            batch = tally(blocks, y[rows], None if weights is None else weights[rows], len(self.classes_))
            tallies = batch if tallies is None else tallies.merge(batch)
        assert tallies is not None
        refuse_overflow(table, tallies.moments, tallies.pooled(), tallies.words)
        self._adopt(Summary(table.schema, self.classes_, reading, tallies))

    def _fit_table(self, X: Any, y: Any, sample_weight: Any) -> None:
        super()._fit_table(in_any_order(X), y, sample_weight)

    def _run(self, method: Callable[[EncodedTable], Result], X: Any) -> Result:
        if not sparse.issparse(X):
            return super()._run(method, X)
        with thread_limit(self.n_jobs):
            return method(self._encode(in_any_order(X)))

    def _choose_reading(self, table: EncodedTable) -> Reading:
        return choose_reading(table, self.distributions)

    def _adopt(self, summary: Summary) -> None:
        self.schema_, self.classes_, reading, tallies = summary
        chapter = self.form == "chapter"
        if chapter and self.priors is not None:
            raise GranumError("form='chapter' has no prior, so priors cannot apply. Use class_weight instead.")
        priors = None if self.priors is None else check_priors(self.priors, len(self.classes_), "priors", "class")
        self._model = NaiveModel(reading, tallies, float(self.alpha), float(self.var_smoothing), chapter, priors)

    def _summary(self) -> Summary:
        return Summary(self._schema(), self.classes_, self._model.reading, self._model.tallies)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn from one more batch of rows, with the same result as one `fit` on them all.

        A batch may bring new classes, categories and words. `classes` lists labels to keep a column for even before
        they have rows. The first batch fixes the columns' roles.
        """
        earlier = [self._summary()] if self.__sklearn_is_fitted__() else []
        if earlier and not open_table(X).n_rows:
            return self

        def work(draft: Self) -> None:
            self._refuse_balancing("partial_fit")
            batch = _Batch(**self.get_params() | {"priors": None})
            batch._earlier = earlier[0] if earlier else None
            summary = batch.fit(X, y, sample_weight)._summary()
            summary = merge_summaries([*earlier, summary], self.distributions) if earlier else summary
            summary = summary if classes is None else with_classes(summary, targets.encode_labels(classes)[1])
            if self.priors is not None and len(self.priors) > len(summary.classes):
                raise GranumError("priors has more shares than there are classes so far. List them all in `classes`.")
            draft._adopt(summary)

        return self._replace_model(work)

    def add_class(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn new classes from their rows alone, with the same result as a `fit` on all the rows.

        `y` is the new label, or a label for each row.
        """
        self._schema()
        return self.partial_fit(X, new_labels(X, y, self.classes_), sample_weight=sample_weight)

    def merge(self, *others: "NaiveBayes") -> Self:
        """A new model, equal to one with this one's parameters that was fitted on all the models' rows together."""
        models: list[NaiveBayes] = [self, *others]
        for model in models:
            if not isinstance(model, NaiveBayes):
                raise GranumError(f"A NaiveBayes merges only with others; got {type(model).__name__}.")
            model._refuse_balancing("merge")
        summary = merge_summaries([model._summary() for model in models], self.distributions)
        return clone(self)._replace_model(lambda draft: draft._adopt(summary))

    def _refuse_balancing(self, method: str) -> None:
        if isinstance(self.class_weight, str) and self.class_weight == "balanced":
            raise GranumError(
                f"class_weight='balanced' needs all the rows at once, so {method} cannot use it. Give a dict of class"
                " to weight, or equal priors."
            )

    def _answers(self, table: EncodedTable, wanted: Answer) -> Array:
        reading, unseen, results = self._model.reading, [], []
        for blocks in reading.arrange_in_batches(table.blocks):
            result, missed, failed = answer(self._model, blocks, wanted)
            if failed:
                refuse_infinity(table)
            results.append(result)
            unseen.append(missed + count_unseen(blocks, reading))
        warn_of_left_out(table, reading, sum(unseen[1:], unseen[0]), _NOT_CATEGORIES)
        return results[0] if len(results) == 1 else np.concatenate(results)

    def _predict(self, table: EncodedTable) -> Array:
        return self._answers(table, "classes")

    def _predict_proba(self, table: EncodedTable) -> Array:
        return self._answers(table, "probabilities")

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`, which tells apart probabilities that are too small for a float."""
        return self._run(lambda table: self._answers(table, "logs"), X)

    def contributions(self, X: Any) -> Contributions:
        """Each column's evidence for each row's class, as a log factor. A gap or an unseen value gives none.

        For two classes, `baseline + values.sum(axis=1)` is the log odds of the second. For more, it is each class's
        log probability but for a constant, and a column's values sum to zero over the classes.
        """
        return self._run(self._contributions, X)

    def _contributions(self, table: EncodedTable) -> Contributions:
        model, schema, n_classes = self._model, table.schema, len(self.classes_)
        if (per_row := schema.n_columns * n_classes) * table.n_rows > _MOST_VALUES:
            raise GranumError(f"X has too many rows to explain at once. Pass at most {_MOST_VALUES // per_row:,}.")
        refuse_infinity(table)
        batches = model.reading.arrange_in_batches(table.blocks)
        baseline = model.log_prior[:n_classes]
        with np.errstate(all="ignore"):
            logs = np.concatenate([model.column_logs(b, schema.feature_columns, schema.n_columns) for b in batches])
            baseline = np.where(baseline > -np.inf, 0, baseline) if model.chapter else baseline
            if n_classes == 2:
                odds = np.where(logs[..., 1] == logs[..., 0], 0, logs[..., 1] - logs[..., 0])
                return Contributions(odds, float(baseline[1] - baseline[0]), schema.names)
        finite = np.isfinite(logs)
        logs -= logs.sum(axis=2, where=finite, keepdims=True) / np.maximum(finite.sum(axis=2, keepdims=True), 1)
        return Contributions(logs, baseline.copy(), schema.names)

    @property
    def class_count_(self) -> Array:
        return self._summary().tallies.weights.copy()

    @property
    def class_prior_(self) -> Array:
        self._schema()
        return self._model.class_prior.copy()

    @property
    def distributions_(self) -> dict[str, str]:
        return named_kinds(self._schema(), self._kinds())

    def _kinds(self) -> Array:
        reading = self._summary().reading
        kinds, paired = reading.kinds.copy(), reading.number_features[self._model.paired]
        kinds[paired[kinds[paired] == BY_VALUES]] = CATEGORICAL
        return np.where(kinds == BY_VALUES, GAUSSIAN, kinds)

    def _of_gaussians(self, per_number: Array) -> Array:
        table = np.full((len(self.classes_), len(self._model.reading.kinds)), np.nan)
        table[:, self._model.reading.number_features] = per_number
        return np.where(self._kinds() == GAUSSIAN, table, np.nan)

    @property
    def theta_(self) -> Array:
        self._schema()
        anchor, means, _ = self._model.normals
        return self._of_gaussians(anchor + means)

    @property
    def var_(self) -> Array:
        self._schema()
        return self._of_gaussians(self._model.normals[2])

    @property
    def feature_log_prob_(self) -> Array:
        reading, factors = self._summary().reading, self._model.factors
        table = np.full((len(reading.kinds), len(factors.base)), np.nan)
        if factors.counted is not None:
            table[reading.number_features[factors.counted.columns]] = factors.counted.logs
        if factors.words is not None:
            table[len(table) - len(factors.words) :][reading.sparse_kinds == MULTINOMIAL] = factors.words[
                reading.sparse_kinds == MULTINOMIAL
            ]
        return table[:, : len(self.classes_)].T

    def _check_fitted(self) -> None:
        super()._check_fitted()
        model, schema = getattr(self, "_model", None), self.schema_
        if not (model and model.reading.fits(schema.widths, schema.n_levels)) or len(self.class_count_) != len(
            self.classes_
        ):
            raise GranumError("The NaiveBayes's tallies do not match its columns and classes.")


class _Batch(NaiveBayes):
    """One batch of `partial_fit`. It may hold one class, and its columns are read as the earlier ones were."""

    _earlier: Summary | None

    def _encode_target(self, y: Values) -> Array:
        codes, self.classes_ = targets.encode_labels(y)
        return codes

    def _weigh(self, y: Any, weights: Array | None) -> Array | None:
        factors = self.class_weight
        if isinstance(factors, Mapping):  # it may name classes that are yet to come
            factors = {label: factors.get(label, 1.0) for label in self.classes_.tolist()}
        return targets.weigh_classes(factors, y, self.classes_, weights)

    def _learn_encoding(self, source: Source, weights: Array | None) -> EncodedTable:
        if self._earlier is None:
            return super()._learn_encoding(source, weights)
        return encode(source, widen(self._earlier.schema, source, "NaiveBayes", self._max_words), "NaiveBayes")

    def _choose_reading(self, table: EncodedTable) -> Reading:
        if self._earlier is None or not table.schema.sparse:
            return super()._choose_reading(table)
        return replace(self._earlier.reading, values=()).knowing(table.blocks)
