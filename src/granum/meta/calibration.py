"""Thresholds that held-out rows set, so that new rows like them meet a stated rate (Vovk, Gammerman & Shafer, 2005).

The weights here count rows: see `as_counts`.
"""

import numpy as np
from scipy.special import betaincinv

from granum.runtime.kernel import Array

_CUTS_TRIED = 20  # where a rate must hold with some confidence, which is shared among them


def as_counts(weights: Array | None, n_rows: int) -> Array:
    """Weights whose total is their effective number of rows."""
    if weights is None or not n_rows:
        return np.ones(n_rows)
    shares = weights / weights.sum()
    return shares / np.square(shares).sum()


def upper_bound(values: Array, counts: Array, share: float) -> float:
    """What a new row's value is at or below, with at least this chance. Infinite if the rows are too few to say."""
    order = np.argsort(values, kind="stable")
    place = np.searchsorted(np.cumsum(counts[order]), share * (counts.sum() + 1) - 1e-9)
    return float(values[order[place]]) if place < len(values) else np.inf


def least_confidence(sureness: Array, is_wrong: Array, counts: Array, rate: float, confidence: float | None) -> float:
    """The lowest threshold at which the rows that reach it have at most this rate of errors; infinite if none has.

    Without a `confidence` the rate holds on average, for one error more than was seen. With one, it must lie above
    Clopper and Pearson's bound.
    """
    if not len(sureness):
        return np.inf
    order = np.argsort(-sureness, kind="stable")
    sureness, answered, errors = sureness[order], np.cumsum(counts[order]), np.cumsum((counts * is_wrong)[order])
    cuts = np.flatnonzero(np.append(sureness[:-1] > sureness[1:], True))
    if confidence is None:
        bounds = (errors[cuts] + 1) / (answered[cuts] + 1)
    else:
        steps = np.linspace(0, len(sureness) - 1, _CUTS_TRIED + 1)[1:]
        cuts = np.unique(cuts[np.searchsorted(cuts, steps)])
        right = np.maximum(answered[cuts] - errors[cuts], 1e-9)
        bounds = betaincinv(errors[cuts] + 1, right, 1 - (1 - confidence) / len(cuts))
    if not len(passed := cuts[bounds <= rate]):
        return np.inf
    return 0.0 if passed[-1] == len(sureness) - 1 else float(sureness[passed[-1]])
