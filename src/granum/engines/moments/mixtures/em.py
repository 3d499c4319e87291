"""Expectation-maximisation (Dempster, Laird & Rubin, 1977): the one loop behind every mixture."""

from collections.abc import Callable
from typing import NamedTuple

from granum.engines.moments.mixtures.expectation import Sums
from granum.engines.moments.mixtures.model import Mixture
from granum.runtime.progress import Progress


class Ascent(NamedTuple):
    mixture: Mixture
    scores: list[float]  # one for each cycle
    converged: bool


def run_em(
    mixture: Mixture,
    summarise: Callable[[Mixture], Sums],
    update: Callable[[Mixture, Sums], Mixture],
    max_iter: int,
    settled: Callable[[float, float], bool],
    progress: Progress,
    judge: Callable[[Mixture], float] | None = None,
) -> Ascent:
    """Cycle until `settled(last score, new score)`. `summarise` is one pass over the rows, wherever they are.

    A score is the mean log likelihood before the cycle's update; or what `judge` says of the mixture after it.
    """
    scores: list[float] = []
    converged = False
    while len(scores) < max_iter and not converged:
        sums = summarise(mixture)
        mixture = update(mixture, sums)
        scores.append(sums.log_likelihood / float(sums.weights.sum()) if judge is None else judge(mixture))
        converged = len(scores) > 1 and settled(*scores[-2:])
        progress.advance()
    progress.advance(max_iter - len(scores))
    return Ascent(mixture, scores, converged)
