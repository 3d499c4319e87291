"""A learner's loss as bias and variance, after Domingos (2000)."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from granum.evaluation.outcomes import Amounts, Classes
from granum.evaluation.printing import aligned, counted, figure
from granum.evaluation.problem import Problem, check_count, warning_once
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.runtime.progress import Progress
from granum.runtime.seeds import RandomState, generator, root_seed
from granum.sampling.keys import group_codes
from granum.sampling.splits import split_rows
from granum.sampling.strata import Wishes

_MOST_TEST_ROWS, _MOST_SEEDS = 20_000, 20


@dataclass(frozen=True, repr=False)
class BiasVariance:
    """What `bias_variance` found: `loss = bias + net_variance`, as an error rate or a mean squared error.

    Attributes
    ----------
    bias : float
        The loss of the main prediction: the commonest class, or the mean. Noise in the labels counts here.
    variance : float
        How far the predictions stray from the main one, over training sets.
    unbiased_variance, biased_variance : float
        What straying costs on rows whose main prediction is right, and what it saves on the others.
    net_variance : float
        The first less the second.
    seed_variance : float
        How far predictions stray when only the estimator's seed changes. It is no part of the sum.
    """

    task: str
    loss: float
    bias: float
    variance: float
    unbiased_variance: float
    biased_variance: float
    net_variance: float
    seed_variance: float
    n_rounds: int
    n_train: int
    n_test: int

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def _parts(self) -> list[tuple[str, float]]:
        if self.task == "regression":
            return [("squared bias", self.bias), ("variance", self.variance), ("mean squared error", self.loss)]
        variances = [
            ("variance on unbiased rows", self.unbiased_variance),
            ("variance on biased rows", -self.biased_variance),
        ]
        return [("bias", self.bias), *variances, ("error rate", self.loss)]

    def plot(self, ax: Any = None) -> Any:
        """Draw how bias and variance add up to the loss, and return the Matplotlib axes."""
        from granum.plots.trust import draw_decomposition

        parts = self._parts()
        return draw_decomposition(ax, parts[-1][0], parts, [figure(size, self.loss) for _, size in parts])

    def __repr__(self) -> str:
        parts = self._parts()
        signs = [" ", "+", *["-"] * (len(parts) - 3), "="]
        rows = [
            (f"{sign} {name}", figure(abs(size), self.loss)) for sign, (name, size) in zip(signs, parts, strict=True)
        ]
        others = [("net variance", self.net_variance)] * (self.task != "regression")
        others.append(("variance from the seed alone", self.seed_variance))
        lines = aligned([*rows, *((f"  {name}", figure(size, self.loss)) for name, size in others)], "<>")
        sizes = (
            f"{self.n_rounds:,} bootstrap samples of {counted(self.n_train, 'row')}, tested on {self.n_test:,} others."
        )
        return "\n".join([*lines[: len(rows)], "", *lines[len(rows) :], sizes])


class Parts(NamedTuple):
    """For each row."""

    bias: Array
    variance: Array
    unbiased_variance: Array
    biased_variance: Array


def of_classes(codes: Array, n_classes: int, rounds: Iterable[Array]) -> Parts:
    """An abstention, -1, is a wrong class of its own."""
    votes, rows = np.zeros((len(codes), n_classes + 1), np.int32), np.arange(len(codes))
    for predicted in rounds:
        votes[rows, predicted] += 1
    main, n_rounds = votes.argmax(axis=1), votes.sum(axis=1)
    is_biased, variance = main != codes, 1 - votes[rows, main] / n_rounds
    return Parts(is_biased, variance, variance * ~is_biased, votes[rows, codes] / n_rounds * is_biased)


def of_numbers(values: Array, rounds: Iterable[Array]) -> Parts:
    mean, squares, n_rounds = np.zeros(len(values)), np.zeros(len(values)), 0
    for n_rounds, predicted in enumerate(rounds, 1):  # Welford's update, on errors, which a shift leaves small
        step = predicted - values - mean
        mean += step / n_rounds
        squares += step**2 * (n_rounds - 1) / n_rounds
    return Parts(mean**2, squares / n_rounds, squares / n_rounds, np.zeros(len(values)))


def bias_variance(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    n_rounds: int = 200,
    test_size: float = 0.3,
    sample_weight: Any = None,
    groups: Any = None,
    time: Any = None,
    random_state: RandomState = 0,
) -> BiasVariance:
    """Fit on many bootstrap samples, and split the loss on one test set into bias and variance.

    High bias calls for a more flexible learner, and high variance for more rows, pruning or an ensemble.

    Parameters
    ----------
    estimator : classifier or regressor
    X, y, sample_weight
        As in `cross_validate`, with one target.
    n_rounds : int
        How many samples to fit on.
    test_size, groups, time
        As in `split`. Up to 20,000 of the test rows are used. With groups, a sample draws whole groups.
    random_state : int

    Examples
    --------
    >>> import granum as gr
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> tree, bayes = (gr.bias_variance(e, X, y, n_rounds=20) for e in (gr.DecisionTreeClassifier(), gr.NaiveBayes()))
    >>> tree.variance > bayes.variance
    True
    """
    check_count("n_rounds", n_rounds, 2)
    problem, seed = Problem.open(estimator, X, y, sample_weight, is_fitted=False), root_seed(random_state)
    if not isinstance(outcome := problem.outcome, Classes | Amounts):
        raise GranumError(f"bias_variance needs one target of classes or numbers; the task here is {outcome.task}.")
    wishes = problem.resolved(Wishes("auto", groups, time))
    train, test = split_rows(problem.X, problem.for_splitting(), test_size, wishes, seed)
    test = np.sort(generator(seed, 1).permutation(test[problem.scorable[test]])[:_MOST_TEST_ROWS])
    units = (
        np.arange(len(train))
        if groups is None
        else np.unique(group_codes(wishes.groups)[train], return_inverse=True)[1]
    )
    seeds = [name for name in getattr(estimator, "get_params", dict)() if name.endswith("random_state")]
    n_seeds = min(_MOST_SEEDS, max(n_rounds // 10, 2)) if seeds else 0

    def on_a_sample(number: int) -> Array:
        n_units = units.max() + 1
        counts = np.bincount(generator(seed, 2, number).integers(n_units, size=n_units), minlength=n_units)[units]
        progress.advance()
        return problem.fit(train[counts > 0], counts[counts > 0])(test)[0]

    def with_a_seed(number: int) -> Array:
        drawn = generator(seed, 3, number).integers(2**31, size=len(seeds)).tolist()
        progress.advance()
        return problem.with_parameters(**dict(zip(seeds, drawn, strict=True))).fit(train)(test)[0]

    def means(rounds: Iterable[Array]) -> list[float]:
        if isinstance(outcome, Classes):
            parts = of_classes(outcome.codes[test], len(outcome.labels), rounds)
        else:
            parts = of_numbers(outcome.values[test], rounds)
        return np.average(parts, axis=1, weights=None if problem.weights is None else problem.weights[test]).tolist()

    with warning_once(), Progress("Fitting on samples", n_rounds + n_seeds) as progress:
        bias, variance, unbiased, biased = means(map(on_a_sample, range(n_rounds)))
        from_seed = means(map(with_a_seed, range(n_seeds)))[1] if seeds else 0.0
    net = unbiased - biased
    return BiasVariance(
        outcome.task, bias + net, bias, variance, unbiased, biased, net, from_seed, n_rounds, len(train), len(test)
    )
