"""One call from a table and its target to a fitted model with an honest score."""

import math
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from sklearn.utils import ClassifierTags, RegressorTags
from sklearn.utils.metaestimators import available_if

from granum.learners.base import Classifier, Regressor, Supervised
from granum.learners.forest import RandomForestClassifier, RandomForestRegressor
from granum.learners.parameters import OneOf, Rule
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.runtime.seeds import RandomState, generator, root_seed
from granum.sampling.out_of_fold import by_baseline, by_learner, out_of_fold
from granum.sampling.partitioning import deal, quantile_strata
from granum.sampling.scores import class_scores, number_scores
from granum.sampling.tables import find_column, without_column
from granum.sampling.tasks import Task, amounts_as_numbers, infer_task, name_of, target_called
from granum.table import targets
from granum.table.encoded import EncodedTable
from granum.table.encoding import Roles, check_not_empty
from granum.table.machine_columns import machine_columns
from granum.table.source import open_table
from granum.table.values import Values

_FOLDS = 5
_ENOUGH_TEST_ROWS = 10_000  # accuracy is then known to a point or better, so further folds are not worth their time
_MOST_GUESSED_CLASSES = 1000
_ROWS_FOR_FULL_TREES = 20_000


def _forest_for(task: Task, n_rows: int, seed: int) -> Classifier | Regressor:
    """Full trees grow with the table, to gigabytes, and their last splits add nothing that the mean keeps."""
    least = max(2, n_rows // _ROWS_FOR_FULL_TREES)
    if task == "regression":
        return RandomForestRegressor(min_samples_split=least, max_features=0.5, random_state=seed)
    return RandomForestClassifier(min_samples_split=least, random_state=seed)


class AutoModel(Supervised):
    """A model for one target, of classes or numbers, that is scored on held-out rows and then fitted on all of them.

    The learner is a random forest. Rows with a blank target are counted and left out.

    Parameters
    ----------
    task : {"classification", "regression"}, optional
        By default it follows from the target: codes such as 2 and 4 are classes, and a count or a price is a number.
    roles : dict, optional
        Roles for some columns, by name, in place of the inferred ones.
    random_state : int
    n_jobs : int, optional

    Attributes
    ----------
    task_ : str
    target_ : str or None
        The name of the target, if it had one.
    estimator_ : estimator
        The learner, fitted on every labelled row.
    scores_, baseline_scores_ : dict
        Held-out scores of the learner, and of predicting the class shares or the mean: `accuracy`, `balanced_accuracy`
        and `log_loss` for classes; `rmse`, `mae` and `r2` for numbers.
    n_labelled_, n_unlabelled_, n_held_out_ : int
        The rows that were learned from, that had a blank target, and that the scores come from.
    missing_markers_ : tuple of str
        The values that `granum fit --missing` took for gaps, which `granum predict` does too.
    schema_, classes_
        As in every estimator.

    Examples
    --------
    >>> import granum as gr
    >>> table = {"size": [1, 2, 3, 7, 8, 9] * 10, "kind": ["small", "small", None, "big", "big", "big"] * 10}
    >>> model = gr.fit(table, target="kind")
    >>> model.task_, model.n_unlabelled_, model.scores_["accuracy"], model.baseline_scores_["accuracy"]
    ('classification', 10, 1.0, 0.6)
    """

    _rules: ClassVar[dict[str, Rule]] = {"task": OneOf("classification", "regression", None)}
    _max_words = RandomForestClassifier._max_words
    _takes_unlabelled = True

    task_: Task
    target_: str | None
    classes_: Array
    estimator_: Classifier | Regressor
    scores_: dict[str, float]
    baseline_scores_: dict[str, float]
    n_labelled_: int
    n_unlabelled_: int
    n_held_out_: int
    missing_markers_: tuple[str, ...]

    def __init__(
        self, task: Task | None = None, *, roles: Roles = None, random_state: RandomState = 0, n_jobs: int | None = None
    ) -> None:
        self.task = task
        self.roles = roles
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _fit_table(self, X: Any, y: Any, sample_weight: Any) -> None:
        source = open_table(X)
        check_not_empty(source)
        labels = self._open_target(y, (source.n_rows, source.n_columns))
        is_blank = targets.null_labels(labels)
        self.target_, self.n_unlabelled_ = getattr(self, "target_", name_of(y)), int(is_blank.sum())
        if is_blank.all():
            raise GranumError(f"{target_called(self.target_)} is blank in every row, so there is nothing to learn.")
        if is_blank.any():
            weights = targets.check_weights(sample_weight, source.n_rows)
            sample_weight = np.where(is_blank, 0.0, 1.0 if weights is None else weights)
        super()._fit_table(X, labels, sample_weight)

    def _encode_target(self, y: Values) -> Array:
        called = target_called(self.target_)
        if (self.task or infer_task(y, self.target_)) == "regression":
            return targets.encode_numbers(amounts_as_numbers(y))
        codes, self.classes_ = targets.encode_labels(y)
        n_classes = len(self.classes_)
        if n_classes < 2:
            raise GranumError(f"{called} has only one class, {self.classes_.tolist()[0]!r}. It needs two or more.")
        if self.task is None and (n_classes > _MOST_GUESSED_CLASSES or n_classes > max(20, len(codes) / 2)):
            raise GranumError(
                f"{called} has {n_classes:,} different values in {len(codes):,} rows, such as "
                f"{self.classes_.tolist()[0]!r:.50}. If they are numbers, remove any unit from the cells; if they are "
                "classes, pass task='classification'."
            )
        return codes

    def _fit(self, table: EncodedTable, y: Array, weights: Array | None) -> None:
        if table.n_rows < 2:
            raise GranumError("There is only 1 sample with a label. A held-out score needs two or more rows.")
        weights = None if weights is None or (weights == 1).all() else weights
        classes, seed = vars(self).get("classes_"), root_seed(self.random_state)
        self.task_ = "regression" if classes is None else "classification"
        self.n_labelled_, self.missing_markers_ = table.n_rows, ()
        learner = _forest_for(self.task_, table.n_rows, seed)
        self._score(learner, table, y, weights, seed)
        self.estimator_ = learner._fit_encoded(table, y, weights, classes)

    def _score(self, learner: Any, table: EncodedTable, y: Array, weights: Array | None, seed: int) -> None:
        classes, n_folds = vars(self).get("classes_"), min(_FOLDS, len(y))
        folds = deal(quantile_strata(y, n_folds) if classes is None else y, n_folds, generator(seed, _FOLDS))
        n_tested = min(n_folds, math.ceil(_ENOUGH_TEST_ROWS * n_folds / len(y)))
        measure = number_scores if classes is None else class_scores
        scores = []
        for method in (by_learner(learner, table, y, weights, classes), by_baseline(y, weights, classes)):
            rows, predictions = out_of_fold(method, folds, n_tested)
            scores.append(measure(y[rows], predictions, None if weights is None else weights[rows]))
        self.scores_, self.baseline_scores_ = scores
        self.n_held_out_ = len(rows)

    def _known_task(self) -> Task | None:
        return vars(self).get("task_", self.task)

    def predict(self, X: Any) -> Array:
        """The class or number for each row. Columns are matched by name, and extra ones are ignored."""
        return self._run(lambda table: self.estimator_.predict(table), X)

    @available_if(lambda self: self._known_task() != "regression")
    def predict_proba(self, X: Any) -> Array:
        """Each row's probability of each class, in the order of `classes_`."""
        return self._run(lambda table: self.estimator_.predict_proba(table), X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy for classes and R² for numbers, on the rows that have a target."""
        return self._run(lambda table: self.estimator_.score(table, y, sample_weight), X)

    def _check_fitted(self) -> None:
        inner, is_classifier = self.estimator_, self.task_ == "classification"
        if not (
            inner.schema_ is self.schema_
            and isinstance(inner, Classifier) == is_classifier
            and np.array_equal(vars(inner).get("classes_", ()), vars(self).get("classes_", ()))
        ):
            raise GranumError("its learner does not match its task, columns or classes")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        if self._known_task() == "classification":
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        elif self._known_task() == "regression":
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        return tags


def fit(table: Any, target: str | int, **options: Any) -> AutoModel:
    """Fit an `AutoModel(**options)` that predicts one column of a table from the others.

    Parameters
    ----------
    table : dataframe, array, dict of columns or list of rows
    target : str or int
        The column's name, or its position.
    """
    if not isinstance(target, str | Integral):
        raise GranumError(
            f"target must be the name of one column; got a {type(target).__name__}. For a separate column of values, "
            "use AutoModel().fit(X, y)."
        )
    source = open_table(table)
    position = find_column(source, target)
    machine_columns(source, source.names[position] if source.names else None)  # refuses one as the target
    if source.n_columns == 1:
        raise GranumError(f"The table has no column besides the target {target!r} to learn from.")

    def work(draft: AutoModel) -> None:
        draft.target_ = source.names[position] if source.names else None
        draft._fit_table(without_column(table, position), source.column(position), None)

    return AutoModel(**options)._replace_model(work)
