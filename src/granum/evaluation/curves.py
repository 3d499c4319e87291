"""Scores on the training rows and on held-out rows, as the rows or a parameter change."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from granum.evaluation.outcomes import Classes, joined
from granum.evaluation.plan import Plan
from granum.evaluation.printing import aligned, figure
from granum.evaluation.problem import Problem, warning_once
from granum.evaluation.scores import Scores
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.runtime.progress import Progress
from granum.runtime.seeds import RandomState, generator, root_seed
from granum.sampling.scores import is_loss
from granum.table.encoding import listing, suggestion

_FOLDS, _SIZES, _ENOUGH_ROWS = 5, 6, 20_000
_HEADLINES = ("accuracy", "r2", "micro_f1", "adjusted_rand", "silhouette")

Pairs = list[tuple[Array, Array]]


@dataclass(frozen=True, eq=False, repr=False)
class Curve:
    """One score at each of several values: numbers of training rows, or settings of a parameter.

    Attributes
    ----------
    parameter, metric : str
    values : tuple
    train, test, gap : arrays
        The score on the rows that were learned from, and on held-out rows, and by how much the first is better.
    scores : tuple of Scores
        Every held-out score at each value, with its interval.
    best : value
        The one with the best held-out score. Having been chosen, that score flatters it a little.
    """

    parameter: str
    values: tuple[Any, ...]
    metric: str
    train: Array
    scores: tuple[Scores, ...]

    @property
    def test(self) -> Array:
        return self._held_out()[0]

    @property
    def gap(self) -> Array:
        return self.test - self.train if is_loss(self.metric) else self.train - self.test

    @property
    def best(self) -> Any:
        return self.values[int(np.nanargmax(-self.test if is_loss(self.metric) else self.test))]

    def _held_out(self) -> Array:
        return np.array([scores.estimates.get(self.metric, (np.nan,) * 3) for scores in self.scores]).T

    def to_dict(self) -> dict[str, Any]:
        arrays = dict(
            zip(("train", "gap", "test", "low", "high"), (self.train, self.gap, *self._held_out()), strict=True)
        )
        named = {"parameter": self.parameter, "values": list(self.values), "metric": self.metric}
        return named | {name: array.tolist() for name, array in arrays.items()}

    def plot(self, ax: Any = None) -> Any:
        """Draw both scores and the gap between them, and return the Matplotlib axes."""
        from granum.plots.trust import draw_curve

        title = "Learning curve" if self.parameter == "training rows" else "Validation curve"
        return draw_curve(
            ax, title, self.parameter, self.metric, self.values, np.vstack([self.train, self._held_out()])
        )

    def __repr__(self) -> str:
        rows = [(self.parameter, f"training {self.metric}", "held out (95% interval)", "overfitting gap")]
        for value, train, test, scores, gap in zip(
            self.values, self.train, self.test, self.scores, self.gap, strict=True
        ):
            name = f"{value:,}" if type(value) is int else f"{value:.4g}" if isinstance(value, float) else str(value)
            rows.append((name, figure(train, test), scores.described(self.metric), figure(gap, test)))
        return "\n".join(aligned(rows, ">>>>"))


def learning_curve(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    train_sizes: Sequence[float] | None = None,
    metric: str | None = None,
    cv: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    time: Any = None,
    random_state: RandomState = 0,
) -> Curve:
    """Score an estimator as it learns from more and more rows. If the held-out score still climbs, more would help.

    Parameters
    ----------
    estimator, X, y, cv, sample_weight, groups, time
        As in `cross_validate`, but with 5 folds by default, of which only enough to test 20,000 rows are used.
    train_sizes : list of shares or counts, optional
        Of each fold's labelled training rows. By default six, each about twice the last. The rows are taken with the
        classes in proportion, or group by group, or from the latest backward.
    metric : str, optional
        The name of a score. By default accuracy, r2 or micro_f1.
    random_state : int

    Examples
    --------
    >>> import granum as gr
    >>> from sklearn.datasets import load_wine
    >>> curve = gr.learning_curve(gr.NaiveBayes(), *load_wine(return_X_y=True), train_sizes=[10, 140])
    >>> bool(curve.gap[0] > 0.1 > curve.gap[1])
    True
    """
    problem = Problem.open(estimator, X, y, sample_weight, is_fitted=False)
    plan, random = Plan.of(problem, cv, groups, time, _FOLDS), generator(root_seed(random_state))
    pairs, scorable = _enough(plan), problem.scorable
    ordered = [train[np.argsort(_turns(train, problem, plan, random), kind="stable")] for train, _ in pairs]
    totals = np.array([np.count_nonzero(scorable[rows]) for rows in ordered])
    sizes = {round(counts.mean()): counts for counts in _sizes(train_sizes, totals, problem)}

    def at(size: int) -> tuple[Problem, Pairs]:
        ends = (
            np.searchsorted(np.cumsum(scorable[rows]), n, "right") for rows, n in zip(ordered, sizes[size], strict=True)
        )
        return problem, [(np.sort(rows[:end]), test) for rows, end, (_, test) in zip(ordered, ends, pairs, strict=True)]

    return _curve("training rows", sorted(sizes), at, plan, metric)


def validation_curve(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    param_name: str,
    param_range: Iterable[Any],
    metric: str | None = None,
    cv: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    time: Any = None,
) -> Curve:
    """Score an estimator at each value of a parameter, on the same folds. Where the gap opens, it overfits.

    Parameters
    ----------
    param_name : str
        As for `set_params`.
    param_range : list of values
    estimator, X, y, metric, cv, sample_weight, groups, time
        As in `learning_curve`.

    Examples
    --------
    >>> import granum as gr
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> gr.validation_curve(gr.DecisionTreeClassifier(), X, y, param_name="max_depth", param_range=[1, 4]).best
    4
    """
    problem = Problem.open(estimator, X, y, sample_weight, is_fitted=False)
    if param_name not in (names := list(estimator.get_params())):
        hint = suggestion(str(param_name), names) or f" Its parameters are {listing(names)}."
        raise GranumError(f"{type(estimator).__name__} has no parameter {param_name!r}.{hint}")
    if isinstance(param_range, str) or not isinstance(param_range, Iterable):
        raise GranumError(f"param_range must be a list of values; got {param_range!r}.")
    values = [value.item() if isinstance(value, np.generic) else value for value in param_range]
    plan = Plan.of(problem, cv, groups, time, _FOLDS)
    pairs = _enough(plan)
    return _curve(
        param_name, values, lambda value: (problem.with_parameters(**{param_name: value}), pairs), plan, metric
    )


def _enough(plan: Plan) -> Pairs:
    """The last folds, which in time order have the most to learn from."""
    pairs = list(plan)[::-1]
    return pairs[: int(np.searchsorted(np.cumsum([len(test) for _, test in pairs]), _ENOUGH_ROWS)) + 1][::-1]


def _turns(rows: Array, problem: Problem, plan: Plan, random: np.random.Generator) -> Array:
    """A number for each of a fold's training rows. The lowest are learned from first."""
    if plan.times is not None:
        return -np.unique(plan.times[rows], return_inverse=True)[1]
    if plan.groups is not None:
        return random.random(plan.groups.max() + 1)[plan.groups[rows]]
    turns = random.random(len(rows))
    if isinstance(problem.outcome, Classes):
        codes = problem.outcome.codes[rows]
        order, sizes = np.lexsort((turns, codes)), np.bincount(codes + 1)
        ranks = np.arange(len(rows)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        turns[order] = (ranks + random.random(len(rows))) / np.repeat(sizes, sizes)
    return turns


def _sizes(given: Any, totals: Array, problem: Problem) -> list[Array]:
    """Each as a count for each fold."""
    if given is None:
        least = max(20, 3 * len(getattr(problem.outcome, "labels", ())))
        given = np.geomspace(min(max(2.0 ** (1 - _SIZES), least / totals.max()), 0.5), 1, _SIZES).tolist()
    sizes = []
    for size in given if isinstance(given, Iterable) else [None]:
        if isinstance(size, Integral) and 1 < int(size) <= totals.max():
            sizes.append(np.minimum(totals, int(size)))
        elif isinstance(size, Real) and 0 < float(size) <= 1:
            sizes.append(np.maximum(np.rint(totals * float(size)).astype(int), 1))
        else:
            raise GranumError(
                f"train_sizes must list shares up to 1, or counts up to a fold's {totals.max():,} rows; got {given!r}."
            )
    return sizes


def _curve(
    parameter: str, values: list[Any], at: Callable[[Any], tuple[Problem, Pairs]], plan: Plan, metric: str | None
) -> Curve:
    if not values:
        raise GranumError(f"There is no value of {parameter} to try.")
    train, held_out = [], []
    with warning_once(), Progress("Drawing the curve", len(values)) as progress:
        for value in values:
            problem, pairs = at(value)
            answers, on_own_rows = [], []
            for rows, test in pairs:
                answer, rows = problem.fit(rows), rows[problem.scorable[rows]]
                own = np.sort(generator(0).permutation(rows)[: _ENOUGH_ROWS // len(pairs) + 1])
                answers.append(answer(test))
                on_own_rows.append((own, answer(own)))
            held_out.append(plan.scores(problem, [test for _, test in pairs], answers, 0.95, 1.0))
            metric = _chosen(metric, held_out[0])
            own_rows, said = zip(*on_own_rows, strict=True)
            train.append(problem.values(np.concatenate(own_rows), joined(said)).get(metric, np.nan))
            progress.advance()
    return Curve(parameter, tuple(values), str(metric), np.array(train), tuple(held_out))


def _chosen(metric: str | None, scores: Scores) -> str:
    if metric is None:
        found = (name for headline in _HEADLINES for name in scores if name.rpartition(": ")[2] == headline)
        return next(found, next(iter(scores)))
    if metric not in scores:
        raise GranumError(f"metric must be one of {listing(list(scores))}; got {metric!r}.")
    return metric
