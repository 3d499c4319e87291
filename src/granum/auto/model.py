"""One call from a table and its targets to the best model, with an honest score."""

import math
import time as clock
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from sklearn.utils import ClassifierTags, RegressorTags
from sklearn.utils.metaestimators import available_if

from granum import __version__
from granum.auto.candidates import chosen_family, suited_families
from granum.auto.decisions import Wish, read_wish
from granum.auto.diagnosis import MOST_EXAMINED, Diagnosis, examine, summarise
from granum.auto.findings import Finding
from granum.auto.fitting import run_searches, shared_folds
from granum.auto.goals import BLANK_CLASS, Blank, Form, Goal, Goals, Task, encode_goals, open_goals
from granum.auto.head import AMOUNT_METRICS, CLASS_METRICS, Evidence, Head, conclude, entries
from granum.auto.leaderboard import Leaderboard
from granum.auto.plan import make_plan
from granum.auto.scoring import overall_scores
from granum.auto.search import Search
from granum.auto.target import Target
from granum.evaluation.problem import check_level
from granum.evaluation.reading import Conventions
from granum.evaluation.scores import Scores
from granum.evaluation.summaries import TableSummary, summarize
from granum.learners.base import Classifier, Regressor, Supervised, check_length
from granum.learners.parameters import Instance, OneOf, Real, Rule
from granum.runtime.errors import GranumError, muted
from granum.runtime.kernel import Array
from granum.runtime.seeds import RandomState, root_seed
from granum.runtime.threads import checkpoint, deadline
from granum.sampling.keys import group_codes, moments
from granum.sampling.periods import stretches
from granum.sampling.tables import find_column, select_columns, without_columns
from granum.sampling.tasks import name_of, target_called
from granum.sampling.truth import only_column
from granum.table import targets
from granum.table.encoded import EncodedTable
from granum.table.encoding import Roles, check_not_empty, column_position, learn_encoding, warn_of_set_aside
from granum.table.machine_columns import machine_columns
from granum.table.schema import position_name
from granum.table.source import Source, open_table

_SEARCH_SHARE, _DIAGNOSIS_SHARE = 0.8, 0.95  # of a time limit, by which each ends
_REFUSED_RULES = {"classification": (), "multilabel": ("costs", "positive")}
_COLUMN = Instance((str, Integral), "a column's name or position") | OneOf(None)


class AutoModel(Supervised):
    """Compares the learners that suit a table, blends the best, and scores the result on rows that had no part in it.

    The saved model has learned from every labelled row.

    Parameters
    ----------
    task : {"classification", "regression", "multilabel", "multitask"}, optional
        By default it follows from the targets: codes such as 2 and 4 are classes, and a count or a price is a number.
    metric : str, optional
        The score that leads and that ranks the learners: "log_loss" (the default), "accuracy", "balanced_accuracy",
        "f1" or "roc_auc" for classes; "rmse" (the default), "mae" or "r2" for numbers. "mae" also fits medians, and
        "balanced_accuracy" and "f1" also set the rule for deciding.
    time_limit : float, optional
        Seconds. Without one, the work follows from the table's shape, and one seed gives one model.
    random_state : int
    learner : str or estimator, optional
        One of Granum's learners, or its name, to fit and score alone.
    learner_settings : dict, optional
        Parameters for that learner.
    group, time : str, optional
        A column of X. No model is chosen or scored on a group that it learned from, or on rows earlier than those.
    weight : str, optional
        A column of X that says how much each row counts, in fitting and in the scores.
    blank : {"unlabelled", "no-label", "class"}, optional
        What a blank target means. By default it is unlabelled; where that is in doubt, you are asked.
    positive : label, optional
        The class that precision, recall, `threshold` and `recall` are about. Of two, by default the one that says
        yes, or else the rarer.
    costs : dict or matrix, optional
        The cost of missing a class, or of a pair (true, predicted); other mistakes cost 1.
    threshold, recall : float, optional
        Predict `positive` from this probability up, or from the one that finds this share of its rows.
    roles : dict, optional
        Roles for some columns, by name, in place of the inferred ones.
    n_jobs : int, optional

    Attributes
    ----------
    task_ : str
    target_ : str, tuple of str, or None
        The names of the targets, if they had any.
    scores_, baseline_scores_ : Scores
        Held-out scores with 95% intervals: the model's, and those of predicting the class shares or the mean.
    leaderboard_ : Leaderboard
        The learners that were compared.
    heads_ : tuple
        For each target or label: its `blend` of fitted `members`, its `decision`, and whether anything was `learned`.
    findings_ : list
        What would make the score a lie, each with its `kind`, `columns` and `message`.
    diagnoses_, summary_
        What `granum.report` shows of each target, and what `granum.drift` compares new rows with.
    n_labelled_, n_unlabelled_ : int
    seed_, versions_
        The seed that was used, and the versions of the libraries.
    missing_markers_, reading_
        The values that `granum fit` took for gaps, which `granum predict` does too, and its other reading options.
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

    _rules: ClassVar[dict[str, Rule]] = {
        "task": OneOf("classification", "regression", "multilabel", "multitask", None),
        "metric": OneOf(*CLASS_METRICS, *AMOUNT_METRICS, None),
        "time_limit": Real(above=0) | OneOf(None),
        "learner": Instance((str, Classifier, Regressor), "one of Granum's learners or its name") | OneOf(None),
        "learner_settings": Instance(Mapping, "a dict") | OneOf(None),
        "group": _COLUMN,
        "time": _COLUMN,
        "weight": _COLUMN,
        "blank": OneOf("unlabelled", "no-label", "class", None),
        "costs": Instance((Mapping, list, tuple, np.ndarray), "a dict or a matrix") | OneOf(None),
        "threshold": Real(above=0, below=1) | OneOf(None),
        "recall": Real(above=0, maximum=1) | OneOf(None),
    }
    _takes_unlabelled = True

    task: Task | None
    metric: str | None
    time_limit: float | None
    random_state: RandomState
    learner: Any
    learner_settings: Mapping[str, Any] | None
    group: str | int | None
    time: str | int | None
    weight: str | int | None
    blank: Blank | None
    roles: Roles

    task_: Task
    target_: str | tuple[str, ...] | None
    form_: Form
    heads_: tuple[Head, ...]
    diagnoses_: tuple[Diagnosis, ...]
    summary_: TableSummary
    reading_: dict[str, Any]
    scores_: Scores
    baseline_scores_: Scores
    leaderboard_: Leaderboard
    n_labelled_: int
    n_unlabelled_: int
    seed_: int
    versions_: dict[str, str]
    missing_markers_: tuple[str, ...]

    def __init__(
        self,
        task: Task | None = None,
        metric: str | None = None,
        time_limit: float | None = None,
        random_state: RandomState = 0,
        *,
        learner: Any = None,
        learner_settings: Mapping[str, Any] | None = None,
        group: str | int | None = None,
        time: str | int | None = None,
        weight: str | int | None = None,
        blank: Blank | None = None,
        positive: Any = None,
        costs: Any = None,
        threshold: float | None = None,
        recall: float | None = None,
        roles: Roles = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    def _fit_table(self, X: Any, y: Any, sample_weight: Any) -> None:
        started = clock.monotonic()
        if self.learner_settings and self.learner is None:
            raise GranumError(f"The settings {dict(self.learner_settings)} are for one learner. Name it with learner=.")
        source = open_table(X)
        check_not_empty(source)
        form, columns, are_labels = open_goals(y, vars(self).get("target_") or name_of(y), self.task, self.blank)
        check_length("y", targets.n_values(columns[0]), (source.n_rows, source.n_columns))
        weights = self._row_weights(source, sample_weight)
        if weights is not None and not weights.all():
            kept = np.flatnonzero(weights)
            source, columns, weights = source.take(kept), [column.take(kept) for column in columns], weights[kept]
        weights = None if weights is None or (weights == 1).all() else weights
        goals = encode_goals(form, columns, are_labels, self.task, self.blank)
        table = learn_encoding(source, self._all_roles(source), weights, self._max_words)
        warn_of_set_aside(table.schema)
        self.schema_, self.task_, self.form_, self.seed_ = table.schema, goals.task, form, root_seed(self.random_state)
        names = tuple(name for name in form.columns.names if isinstance(name, str))
        self.target_, self.missing_markers_ = names if len(names) > 1 else next(iter(names), None), ()
        self.versions_ = {"granum": __version__} | {name: version(name) for name in ("numpy", "scipy", "numba")}
        self.summary_, self.reading_, limit = summarize(source, table.schema), {}, self.time_limit or math.inf
        evidence = self._compare(source, table, goals, weights, started + _SEARCH_SHARE * limit)
        self._diagnose(evidence, source, started + _DIAGNOSIS_SHARE * limit)

    def _row_weights(self, source: Source, sample_weight: Any) -> Array | None:
        if self.weight is None:
            return targets.check_weights(sample_weight, source.n_rows)
        if sample_weight is not None:
            raise GranumError(f"Both weight={self.weight!r} and sample_weight were given. Give one of them.")
        column = source.column(self._position(source, "weight"))
        try:
            return targets.check_weights(column, source.n_rows)
        except GranumError as error:
            raise GranumError(str(error).replace("sample_weight", f"The weight {self.weight!r}")) from None

    def _position(self, source: Source, parameter: str) -> int:
        names = source.names or tuple(map(position_name, range(source.n_columns)))
        return column_position(getattr(self, parameter), names, parameter)

    def _all_roles(self, source: Source) -> Any:
        """A new row's group is one that was never seen, and its weight is no fact about it."""
        keys = [self._position(source, name) for name in ("group", "weight") if getattr(self, name) is not None]
        if not keys or not isinstance(self.roles, Mapping | None):
            return self.roles
        return {source.names[j] if source.names else j: "ignored" for j in keys} | dict(self.roles or {})

    def _compare(
        self, source: Source, table: EncodedTable, goals: Goals, weights: Array | None, ends: float
    ) -> list[Evidence]:
        groups = None if self.group is None else group_codes(source.column(self._position(source, "group")))
        times = None if self.time is None else moments(source.column(self._position(source, "time")))
        wishes, metrics = [self._wish(goal, goals) for goal in goals.parts], list(map(self._metric, goals.parts))
        if self.metric not in (None, *metrics):
            raise GranumError(f"metric={self.metric!r} does not suit {goals.task}, whose usual one is {metrics[0]!r}.")
        folds, searches, families = shared_folds(goals.parts, groups, times, self.seed_), [], []
        for goal, metric in zip(goals.parts, metrics, strict=True):
            target = Target(table, goal.y, goal.labelled, weights, goal.classes, absolute=metric == "mae")
            if not (plan := make_plan(folds, goal.labelled, len(goals.parts))).scored:
                raise GranumError(f"{target_called(goal.name)} has too few labelled rows to hold any out.")
            searches.append(Search(target, plan))
            if self.learner is None:
                families.append(suited_families(target, self.seed_, len(goals.parts), self.time_limit is not None))
            else:
                families.append([chosen_family(self.learner, self.learner_settings or {}, target, self.seed_)])
        each = list(zip([goal.name for goal in goals.parts], searches, wishes, metrics, strict=True))

        def board() -> Leaderboard:
            return Leaderboard({one[0]: one[3] for one in each}, tuple(line for one in each for line in entries(*one)))

        run_searches(searches, families, ends, board)
        units = groups if times is None else stretches(times)
        evidence = [conclude(*one, units, len(each)) for one in each]
        self.heads_, self.leaderboard_ = tuple(one.head for one in evidence), board()
        self.n_labelled_ = int(np.logical_or.reduce([goal.labelled for goal in goals.parts]).sum())
        self.n_unlabelled_ = table.n_rows - self.n_labelled_
        self.scores_, self.baseline_scores_ = overall_scores(goals.task, evidence, units, self.n_unlabelled_)
        return evidence

    def _diagnose(self, evidence: list[Evidence], source: Source, ends: float) -> None:
        found, keys = list(map(summarise, evidence)), (self.group is not None, self.time is not None)
        with suppress(TimeoutError, KeyboardInterrupt), muted(), deadline(ends):  # the model is whole without these
            for place, one in enumerate(evidence[:MOST_EXAMINED]):
                for fuller in examine(found[place], one, source, *keys, self.seed_):
                    found[place] = fuller
                    checkpoint()
        self.diagnoses_ = tuple(found)
        self.scores_ = replace(self.scores_, notes=(*self.scores_.notes, *map(str, self.findings_)))

    @property
    def findings_(self) -> list[Finding]:
        """What would make the score a lie. Of several targets, each kind of flaw in a column is named once."""
        self._schema()
        findings = [finding for diagnosis in self.diagnoses_ for finding in diagnosis.findings]
        return list({(finding.kind, finding.columns): finding for finding in findings[::-1]}.values())[::-1]

    def _metric(self, goal: Goal) -> str:
        suited = AMOUNT_METRICS if goal.classes is None else CLASS_METRICS
        return self.metric if self.metric and self.metric in suited else suited[0]

    def _wish(self, goal: Goal, goals: Goals) -> Wish:
        refused = _REFUSED_RULES.get(goals.task, ("costs", "positive", "threshold", "recall"))
        if given := [name for name in refused if getattr(self, name) is not None]:
            raise GranumError(
                f"{given[0]}={getattr(self, given[0])!r} is for one target of classes, not for {goals.task}."
            )
        if goal.classes is None:
            return Wish()
        return read_wish(goal.classes, np.bincount(goal.y[goal.labelled], minlength=len(goal.classes)), self)

    def _known_task(self) -> Task | None:
        return vars(self).get("task_", self.task)

    def _conventions(self) -> Conventions:
        blank = BLANK_CLASS if self.blank in ("no-label", "class") else None
        if not self.__sklearn_is_fitted__():
            return Conventions(self.task, blank_class=blank, positive=self.positive)
        head, positive = self.heads_[0], None
        if self.task_ == "classification" and head.decision.positive is not None:
            positive = self.classes_.tolist()[head.decision.positive]
        return Conventions(self.task_, self.form_.delimiter, blank, positive)

    @property
    def classes_(self) -> Array:
        """The classes of one target; or the names of the labels."""
        if self._known_task() == "multilabel" and self.__sklearn_is_fitted__():
            return np.array(self.form_.labels or self.form_.columns.names, object)
        if len(heads := vars(self).get("heads_", ())) != 1 or heads[0].classes is None:
            raise AttributeError("Only a fitted model of classes or labels has classes_.")
        return heads[0].classes

    def _target_names(self) -> list[str]:
        return [self.target_] if isinstance(self.target_, str) else list(self.target_ or ())

    @property
    def tasks_(self) -> list[str]:
        """Whether each target is one of "classification" or "regression"."""
        self._schema()
        return ["regression" if head.classes is None else "classification" for head in self.heads_]

    def predict(self, X: Any) -> Any:
        """The answer for each row, in the form that the targets had. Columns are matched by name."""
        return self._run(lambda table: self.form_.give_back([head.predict(table) for head in self.heads_], X), X)

    @available_if(lambda self: self._known_task() != "regression")
    def predict_proba(self, X: Any) -> Any:
        """Each row's probability of each of `classes_`. Several targets give a list, with None for a number."""
        each: Any = self._run(
            lambda table: [None if h.classes is None else h.blend.predict(table) for h in self.heads_], X
        )
        if self.task_ == "multilabel":
            return np.column_stack([probabilities[:, 1] for probabilities in each])
        return each if self.task_ == "multitask" else each[0]

    @available_if(lambda self: self._known_task() not in ("classification", "multilabel"))
    def predict_interval(self, X: Any, level: float = 0.9) -> Any:
        """(rows, 2): the bounds that each row's number lies within, with probability `level`.

        For several targets, a list of those, with None for one of classes.
        """
        check_level(level)

        def intervals(table: EncodedTable) -> list[Any]:
            return [h.spread and h.spread.interval(table.blocks, h.blend.predict(table), level) for h in self.heads_]

        each = self._run(intervals, X)
        return each if self.task_ == "multitask" else each[0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy for classes, R² for numbers and exact matches for labels; for several targets, the mean of those."""
        from granum.evaluation.validation import evaluate

        self._schema()
        if self.task_ in ("classification", "regression"):
            kind: Any = Classifier if self.task_ == "classification" else Regressor
            return kind.score(self, X, y, sample_weight)
        scores = evaluate(self, X, y, sample_weight=sample_weight)
        wanted = (name for name in scores if name.rpartition(": ")[2] in ("accuracy", "r2", "exact_match"))
        return float(np.mean([scores[name] for name in wanted]))

    def _check_fitted(self) -> None:
        super()._check_fitted()
        if missing := [name for name in AutoModel.__annotations__ if name.endswith("_") and name not in vars(self)]:
            raise GranumError(f"it lacks {missing[0]}")
        n_parts = len(self.form_.labels or self.form_.columns.names)
        members = [member for head in self.heads_ for member in head.blend.members]
        kinds = {head.classes is None for head in self.heads_}
        if self.task_ != "multitask" and kinds != {self.task_ == "regression"}:
            raise GranumError("its targets do not match its task")
        if not len(self.heads_) == len(self.diagnoses_) == n_parts or any(
            vars(member).get("schema_") != self.schema_ for member in members
        ):
            raise GranumError("its learners do not match its targets or its columns")
        for head, diagnosis in zip(self.heads_, self.diagnoses_, strict=True):
            diagnosis.check_against(self.schema_, 0 if head.classes is None else len(head.classes))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        if self._known_task() == "classification":
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        elif self._known_task() == "regression":
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        return tags


def fit(table: Any, target: Any, **options: Any) -> AutoModel:
    """Fit an `AutoModel(**options)` that predicts some columns of a table from the others.

    Parameters
    ----------
    table : dataframe, array, dict of columns or list of rows
    target : str, int, or a list of them
        The columns' names or positions.
    """
    wanted = list(target) if isinstance(target, list | tuple | range) else [target]
    source = open_table(table)
    if not (0 < len(wanted) <= source.n_columns and all(isinstance(each, str | Integral) for each in wanted)):
        raise GranumError(
            f"target must name one column or more; got {target!r:.60}. For a separate column of values, "
            "use AutoModel().fit(X, y)."
        )
    positions = list(dict.fromkeys(find_column(source, each) for each in wanted))
    names = [source.names[position] if source.names else None for position in positions]
    for name in names:
        machine_columns(source, name)  # refuses one as the target
    if source.n_columns == len(positions):
        raise GranumError(f"The table has no column besides the target {target!r:.60} to learn from.")

    def work(draft: AutoModel) -> None:
        draft.target_, chosen = names[0], select_columns(table, positions)
        if len(positions) == 1 and (chosen := only_column(chosen)) is None:
            chosen = source.column(positions[0])
        draft._fit_table(without_columns(table, positions), chosen, None)

    return AutoModel(**options)._replace_model(work)
