"""Naive Bayes estimation (Lowd & Domingos, 2005): a mixture that grows for as long as held-out rows gain by it."""

from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import NamedTuple

import numpy as np

from granum.engines.moments.mixtures.em import run_em
from granum.engines.moments.mixtures.expectation import Sample, Sums, expect
from granum.engines.moments.mixtures.maximisation import Maximiser
from granum.engines.moments.mixtures.model import Mixture
from granum.runtime.progress import Progress

_PRUNE_EVERY = 5  # cycles
_FINAL_CYCLES = 2


@dataclass(frozen=True)
class Growth:
    held_out: float  # the share of rows
    first_added: int
    most_components: int
    kept_weight: float  # pruning keeps the heaviest components that make up this share
    max_iter: int  # in a round
    cycle_tolerance: float
    round_tolerance: float


class Round(NamedTuple):
    n_components: int
    score: float  # the mean log likelihood of the held-out rows
    n_iter: int
    converged: bool


def prune(mixture: Mixture, kept_weight: float) -> Mixture:
    """The heaviest components, in order of weight."""
    order = np.argsort(-mixture.weights, kind="stable")
    return mixture.take(order[: mixture.weights[order].cumsum().searchsorted(kept_weight) + 1])


class _Judge:
    """Scores mixtures on the held-out rows, and remembers the best. Mixtures never change, so it needs no copy."""

    def __init__(self, held_out: Sample, first: Mixture) -> None:
        self._rows, self.best, self.best_score = held_out, first, -np.inf
        self(first)
        # A density depends on its number's unit. Gains are relative to the score that unit variances would give.
        logs = np.where(np.isnan(held_out.blocks.numbers[:, first.columns]), 0, np.log(first.covariances[0]))
        self._units = 0.5 * float(np.average(logs.sum(axis=1), weights=held_out.weights))

    def __call__(self, mixture: Mixture) -> float:
        score = float(np.average(mixture.posterior(self._rows.blocks, False)[1], weights=self._rows.weights))
        if score > self.best_score:
            self.best, self.best_score = mixture, score
        return score

    def gains_little(self, tolerance: float, old: float, new: float) -> bool:
        return not new - old > tolerance * max(abs(old + self._units), 1e-3)


def grow(
    sample: Sample, maximiser: Maximiser, growth: Growth, generator: np.random.Generator, progress: Progress
) -> tuple[Mixture, list[Round]]:
    """The mixture, heaviest component first; and the best one after each round, from the single one on."""
    n_rows = sample.blocks.n_rows
    if n_rows < 2:
        return maximiser.marginal, []
    order, n_held = generator.permutation(n_rows), min(max(round(growth.held_out * n_rows), 1), n_rows - 1)
    training = np.sort(order[n_held:])
    as_one = sample.take(training)._replace(labels=np.zeros(len(training), np.int32))
    judge = _Judge(sample.take(np.sort(order[:n_held])), maximiser.from_groups(as_one, 1))
    mixture, rounds, n_added = judge.best, [Round(1, judge.best_score, 0, True)], growth.first_added
    cycles = count(1)

    def update(mixture: Mixture, sums: Sums) -> Mixture:
        mixture = maximiser.maximise(mixture, sums)
        return mixture if next(cycles) % _PRUNE_EVERY else prune(mixture, growth.kept_weight)

    while 0 < (n_added := min(n_added, growth.most_components - mixture.n_components)) <= len(training) / 2:
        keys = generator.exponential(size=len(training)) / (1 if sample.weights is None else sample.weights[training])
        seeds = np.argsort(keys)[:n_added]  # drawn by weight, without replacement
        added = maximiser.from_groups(Sample(sample.blocks.take(training[seeds]), None, np.arange(n_added)), n_added)
        mixture, training = (
            mixture.joined(added, n_added / (mixture.n_components + n_added)),
            np.delete(training, seeds),
        )
        summarise, cycles = partial(expect, sample=sample.take(training)), count(1)
        settled = partial(judge.gains_little, growth.cycle_tolerance)
        ascent = run_em(mixture, summarise, update, growth.max_iter, settled, progress, judge)
        mixture, n_added = prune(judge.best, growth.kept_weight), 2 * n_added
        rounds.append(Round(mixture.n_components, judge.best_score, len(ascent.scores), ascent.converged))
        if judge.gains_little(growth.round_tolerance, rounds[-2].score, rounds[-1].score):
            break
    summarise = partial(expect, sample=sample)
    mixture = run_em(mixture, summarise, maximiser.maximise, _FINAL_CYCLES, lambda *_: False, progress).mixture
    return prune(mixture, growth.kept_weight), rounds
