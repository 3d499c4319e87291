"""From the decision values of the pairs of classes to a class, and to probabilities that agree with it."""

import numpy as np

from granum.engines.convex.machine import pair_numbers
from granum.runtime.kernel import Array, kernel

_COLDEST, _HOTTEST = 1e-3, 1e3  # decision values are on the scale of the margin, which is 1


def class_scores(decisions: Array, n_classes: int) -> Array:
    """Each class's wins, plus less than a third for its total margin, which settles ties whatever their names."""
    scores, margins = np.zeros((len(decisions), n_classes)), np.empty(n_classes)
    _vote(decisions, margins, scores)
    return scores


@kernel
def _vote(decisions: Array, margins: Array, scores: Array) -> None:
    for i in range(len(scores)):
        wins, pair = scores[i], 0
        for a in range(len(wins)):
            margins[a] = 0
        for a in range(len(wins)):
            for b in range(a + 1, len(wins)):
                value = decisions[i, pair]
                wins[a] += value >= 0
                wins[b] += value < 0
                margins[a] += value
                margins[b] -= value
                pair += 1
            wins[a] += margins[a] / (3 * (abs(margins[a]) + 1))


def deficits(decisions: Array, n_classes: int) -> Array:
    """Each class's decision value against the row's winner: 0 for the winner, and below 0 for every other."""
    winners = class_scores(decisions, n_classes).argmax(axis=1)
    others = np.arange(n_classes - 1) + (np.arange(n_classes - 1) >= winners[:, None])
    values = np.take_along_axis(decisions, pair_numbers(n_classes)[winners], axis=1)
    values = np.where(others < winners[:, None], values, -values)
    result = np.zeros((len(decisions), n_classes))
    np.put_along_axis(result, others, np.minimum(values, -np.finfo(float).tiny), axis=1)
    return result


def probabilities(deficits: Array, temperature: float) -> Array:
    odds = np.exp(deficits / temperature)
    shares = odds / odds.sum(axis=1, keepdims=True)
    tied = np.flatnonzero(shares.argmax(axis=1) != (winners := deficits.argmax(axis=1)))
    shares[tied, winners[tied]] = np.nextafter(shares[tied, winners[tied]], 1)
    return shares


def fit_temperature(deficits: Array, labels: Array, weights: Array) -> float:
    """The temperature of the least log loss. As in Platt's method, one more row of doubt keeps it above zero."""
    from scipy.optimize import brentq

    if not len(labels):
        return 1.0
    doubt, shares = 2 / (len(labels) + 2), weights / weights.sum()
    observed = np.sum(shares * ((1 - doubt) * deficits[np.arange(len(labels)), labels] + doubt * deficits.mean(axis=1)))

    def excess(log_temperature: float) -> float:
        """The loss's slope, but for a positive factor: it rises with the temperature."""
        odds = np.exp(deficits / np.exp(log_temperature))
        return float(observed - np.sum(shares * (odds * deficits).sum(axis=1) / odds.sum(axis=1)))

    low, high = np.log([_COLDEST, _HOTTEST])
    if excess(high) <= 0:
        return _HOTTEST
    return _COLDEST if excess(low) >= 0 else float(np.exp(brentq(excess, low, high, xtol=1e-6)))
