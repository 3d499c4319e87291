"""An estimator, a table and its truth: fitting on some rows and scoring on others."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils import get_tags

from granum.evaluation.outcomes import Amounts, Answers, Classes, Outcome
from granum.evaluation.reading import is_search, learner_in, outcome_of, takes_unlabelled
from granum.evaluation.scores import Scores
from granum.evaluation.several import Targets
from granum.learners.base import Learner
from granum.meta.members import _weight_keyword, needs_raw_table
from granum.runtime.errors import GranumError, GranumWarning, warn
from granum.runtime.kernel import Array
from granum.sampling.intervals import estimate
from granum.sampling.keys import column_of
from granum.sampling.strata import Wishes
from granum.sampling.tables import count_rows, named_columns, select_columns, take_rows, without_columns
from granum.sampling.tasks import name_of
from granum.table.encoding import encode, learn_encoding
from granum.table.machine_columns import machine_columns
from granum.table.matrix import as_one_array
from granum.table.source import Source, open_table
from granum.table.targets import check_weights
from granum.table.values import Levels, Numbers

Answering = Callable[[Array], Answers]  # a fitted model's answers for some rows


@dataclass(frozen=True, eq=False)
class Problem:
    estimator: Any
    table: Any  # as it was given
    X: Any  # without the columns that are no features
    y: Any
    outcome: Outcome
    weights: Array | None

    @classmethod
    def open(
        cls, estimator: Any, table: Any, y: Any, sample_weight: Any = None, positive: Any = None, *, is_fitted: bool
    ) -> Self:
        """`y` and `sample_weight` may name columns of the table."""
        if isinstance(estimator, type) or not hasattr(estimator, "predict"):
            raise GranumError(f"Expected an instance of an estimator that has predict; got {estimator!r:.80}.")
        n_rows, source = count_rows(table), _as_source(table)
        if not n_rows:
            raise GranumError("X has no rows.")
        names = (source and source.names) or ()
        if y is None and names and getattr(estimator, "target_", None):
            y = estimator.target_
        if hidden := named_columns(table, y) or []:
            y = select_columns(table, hidden)
        if isinstance(sample_weight, str):
            hidden += named_columns(table, sample_weight) or []
            sample_weight = _numbers(column_of(table, sample_weight, "sample_weight"))
        if source is not None:
            hidden += map(names.index, machine_columns(source, name_of(y)))
            if not is_fitted and name_of(y) in names and names.index(name_of(y)) not in hidden:
                raise GranumError(f"X holds the target {name_of(y)!r}. Drop it, or pass y={name_of(y)!r}.")
        if is_fitted:  # it says itself which columns it needs
            needed = set(getattr(estimator, "feature_names_in_", ()))
            hidden = [j for j in hidden if not (names and names[j] in needed)]
        outcome = outcome_of(estimator, y, n_rows, positive, is_fitted=is_fitted)
        if len(outcome.labelled) != n_rows:
            raise GranumError(f"X has {n_rows:,} rows but y has {len(outcome.labelled):,}.")
        problem = cls(
            estimator, table, without_columns(table, hidden), y, outcome, check_weights(sample_weight, n_rows)
        )
        if not problem.scorable.any():
            raise GranumError("No row has a label, so there is nothing to score.")
        return problem

    @property
    def counted(self) -> Array:
        return np.ones(len(self.outcome.labelled), bool) if self.weights is None else self.weights > 0

    @property
    def scorable(self) -> Array:
        return self.outcome.labelled & self.counted

    def without_unused(self, keys: list[str]) -> Self:
        """Without those of these columns that a fitted foreign model does not know, and would refuse."""
        source, needed = _as_source(self.X), getattr(self.estimator, "feature_names_in_", None)
        if source is None or needed is None or isinstance(self.estimator, Learner):
            return self
        unused = [j for j, name in enumerate(source.names or ()) if name in keys and name not in needed]
        return replace(self, X=without_columns(self.X, unused))

    def with_parameters(self, **parameters: Any) -> Self:
        return replace(self, estimator=clone(self.estimator).set_params(**parameters))

    def answering(self, model: Any, prepare: Callable[[Any], Any] = lambda X: X) -> Answering:
        def answer(rows: Array) -> Answers:
            is_whole = len(rows) == len(self.outcome.labelled) and (np.diff(rows) > 0).all()
            return self.outcome.ask(model, prepare(self.X if is_whole else take_rows(self.X, rows)))

        return answer

    def for_splitting(self) -> Any:
        """The target in a form that leaves no doubt of its task, which the estimator knows better than values show."""
        outcome = self.outcome
        if isinstance(outcome, Classes):
            return Levels(outcome.codes, [f"class {code:09}" for code in range(len(outcome.labels))], declared=True)
        if isinstance(outcome, Amounts):
            return Numbers(np.where(outcome.labelled, np.unique(outcome.values, return_inverse=True)[1] + 0.5, np.nan))
        return None if outcome.task == "clustering" else self.y

    def resolved(self, wishes: Wishes) -> Wishes:
        """With the values of the columns that they name, and for the rows that can be scored."""
        given = {name: getattr(wishes, name) for name in ("groups", "time", "subclasses")}
        keys: Any = {name: column_of(self.table, key, name) for name, key in given.items() if key is not None}
        return replace(wishes, counted=self.scorable, **keys)

    def fit(self, rows: Array, counts: Array | None = None) -> Answering:
        """What a fresh copy of the estimator says, having learned from these rows, each `counts` times over."""
        outcome = self.outcome
        if (
            isinstance(outcome, Classes)
            and len(codes := outcome.codes[rows[self.scorable[rows]]])
            and not np.ptp(codes)
        ):
            return _always(int(codes[0]), len(outcome.labels))
        return self.answering(*self.fitted(rows, counts))

    def fitted(self, rows: Array, counts: Array | None = None) -> tuple[Any, Callable[[Any], Any]]:
        """The model, and what a table goes through before it. Even how to read the columns comes from these rows."""
        model, outcome = clone(self.estimator, safe=False), self.outcome
        is_ours = isinstance(learner_in(model), Learner)
        usable = True if takes_unlabelled(model) else outcome.labelled if is_ours else outcome.complete()
        if not (self.scorable & usable)[rows].any():
            raise GranumError(f"None of the {len(rows):,} training rows of a fold has a label. Use fewer folds.")
        kept = (self.counted & usable)[rows]
        rows, counts = rows[kept], None if counts is None else counts[kept]
        if isinstance(model, Learner) and vars(model).get("task", "") is None:
            model.set_params(task=outcome.task)  # or each fold would guess by itself
        if isinstance(outcome, Targets) and vars(model).get("tasks", "") is None:
            model.set_params(tasks={j: part.task for j, part in enumerate(outcome.parts)})
        X = take_rows(self.X, rows)
        prepare = _preparation(model, X)
        weights = None if self.weights is None else self.weights[rows]
        if counts is not None and isinstance(model, Learner):  # repeated rows would hide an identifier or a text
            weights = counts if weights is None else counts * weights
        elif counts is not None:
            rows, weights = np.repeat(rows, counts), None if weights is None else np.repeat(weights, counts)
            X = take_rows(self.X, rows)
        as_given = is_ours and outcome.task in ("multilabel", "multitask")
        y = take_rows(self.y, rows) if as_given else outcome.for_fitting(rows)
        model.fit(prepare(X), y, **_weighing(model, weights))
        return model, prepare

    def values(self, rows: Array, answers: Answers) -> dict[str, float]:
        found = self.outcome.score(rows, answers, None if self.weights is None else self.weights[rows])
        return {name: scored.measure.value for name, scored in found.items()}

    def scores(
        self, rows: Array, answers: Answers, groups: Array | None, level: float, trained_share: float | None = None
    ) -> Scores:
        """`groups` has a number for each of `rows`."""
        found = self.outcome.score(rows, answers, None if self.weights is None else self.weights[rows])
        if not found:
            raise GranumError("There is no score for rows that are all in one cluster, or each in its own.")
        estimates = {
            name: estimate(measure, None if groups is None else groups[places], level, trained_share)
            for name, (measure, places) in found.items()
        }
        notes = self.outcome.notes()
        if any(name.endswith("coverage") for name in found):
            notes.append("Coverage is the share of rows that got an answer. The other scores are of those rows.")
        n_rows, n_unlabelled = np.count_nonzero(np.bincount(rows)), np.count_nonzero(~self.outcome.labelled)
        return Scores(estimates, self.outcome.task, level, int(n_rows), int(n_unlabelled), notes=tuple(notes))


def check_level(level: Any, name: str = "level") -> None:
    if not (isinstance(level, Real) and 0 < float(level) < 1):
        raise GranumError(f"{name} must be a share between 0 and 1, such as 0.95; got {level!r}.")


def check_count(name: str, count: Any, least: int) -> None:
    if not isinstance(count, Integral) or int(count) < least:
        raise GranumError(f"{name} must be an integer of at least {least}; got {count!r}.")


@contextmanager
def warning_once() -> Iterator[None]:
    """Many fits on parts of one table would repeat each warning, and name categories that only a part lacks."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.filterwarnings("ignore", "Some values were treated as missing", GranumWarning)
        yield
    for found in {(each.category, each.filename, str(each.message)[:20]): each for each in caught}.values():
        warnings.warn_explicit(found.message, found.category, found.filename, found.lineno)


def _as_source(table: Any) -> Source | None:
    """None for what only a pipeline can read, such as a list of texts."""
    is_flat = isinstance(table, Sequence) and isinstance(table[0], str | bytes)
    return (
        None
        if is_flat or (getattr(table, "ndim", 2) != 2 and not getattr(table.dtype, "names", ()))
        else open_table(table)
    )


def _numbers(values: Any) -> Any:
    if isinstance(values, Numbers):
        return np.where(values.missing(), np.nan, values.values)
    levels = values.as_levels()
    return levels.spread(np.array(levels.values, object), None)


def _weighing(model: Any, weights: Array | None) -> dict[str, Array]:
    if weights is None:
        return {}
    if (keyword := _weight_keyword(model.estimator if is_search(model) else model)) is None:
        warn(f"{type(learner_in(model)).__name__} takes no sample_weight, so only the scores are weighted.")
        return {}
    return {keyword: weights}


def _always(code: int, n_classes: int) -> Answering:
    """Estimators refuse to learn from one class."""
    return lambda rows: (np.full(len(rows), code), np.tile(np.eye(1, n_classes, code), (len(rows), 1)), None)


def _preparation(model: Any, X: Any) -> Callable[[Any], Any]:
    """A foreign estimator gets a matrix in place of a table that it could not take."""
    if isinstance(learner_in(model), Learner) or needs_raw_table(model) or (source := _as_source(X)) is None:
        return lambda rows: rows
    table = learn_encoding(source)
    takes_gaps = hasattr(model, "__sklearn_tags__") and get_tags(model).input_tags.allow_nan
    is_typed = source.matrix is not None or all(isinstance(source.column(j), Numbers) for j in range(source.n_columns))
    is_ready = is_typed and hasattr(X, "shape") and table.schema.is_plain
    if is_ready and (takes_gaps or not np.isnan(table.blocks.numbers).any()):
        return lambda rows: rows
    view = table.matrix()[0]
    return lambda rows: as_one_array(view.apply(encode(rows, table.schema, quiet=True)))
