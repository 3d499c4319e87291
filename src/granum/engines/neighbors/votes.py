"""From each query's neighbours, nearest first, to a prediction."""

import math
from typing import NamedTuple, Self

import numpy as np

from granum.runtime.kernel import Array, frozen, kernel

_LEAST_SIZE = 1 / 8  # bounds the search
_GRAIN = 2.0**-20  # sizes are multiples of it, so that their sums are exact


class Voters(NamedTuple):
    """Weighted rows. Nearest first, each takes its weight's worth of the k places, as if it were repeated."""

    sizes: Array  # the places that each row can take
    strengths: Array  # its vote for each place: below 1 for a row that is lighter than the least size

    @classmethod
    def of(cls, weights: Array) -> Self:
        """A mean weight below 1 is rescaled to 1."""
        weights = np.minimum(weights / min(weights.mean(), 1), 2.0**31)
        sizes = np.maximum(np.rint(weights / _GRAIN) * _GRAIN, _LEAST_SIZE)
        return cls(sizes, np.minimum(weights / _LEAST_SIZE, 1))

    def needed(self, k: int) -> int:
        """So many rows are sure to fill the places."""
        return math.ceil(k / self.sizes.min())


def seats(sizes: Array, k: Array | float) -> Array:
    """How many of the k places each neighbour takes."""
    before = np.zeros_like(sizes)
    np.cumsum(sizes[:, :-1], axis=1, out=before[:, 1:])
    return np.clip(k - before, 0, sizes)


def closeness(distances: Array, exponent: float) -> Array:
    """distance ** -exponent, over that of the nearest. If that one is at distance 0, only such rows count."""
    nearest = distances[:, :1]
    ratios = np.divide(nearest, distances, out=np.ones_like(distances), where=distances > nearest)
    return ratios if exponent == 1 else ratios**exponent


def weighted_means(values: Array, rows: Array, votes: Array) -> Array:
    """Of the neighbours' values, which may be numbers or rows of numbers."""
    shares = votes / votes.sum(axis=1, keepdims=True)
    shares = shares.reshape(shares.shape + (1,) * (values.ndim - 1))
    first = values[rows[:, 0]]  # taken off the others, so that equal values give exactly that value
    return first + sum(shares[:, j] * (values[rows[:, j]] - first) for j in range(1, rows.shape[1]))


def class_shares(codes: Array, votes: Array, n_classes: int, lengths: Array | None = None) -> Array:
    """Each class's share of the votes. `codes`, `votes` and `lengths` are (queries, neighbours).

    With `lengths`, a tie for the most votes goes to the class with the least sum of them, and then to the last class.
    Its share is lifted by one ulp.
    """
    shares, tie_breaks = np.zeros((len(codes), n_classes)), np.empty((0, 0)) if lengths is None else lengths
    _tally(frozen(codes), frozen(votes), frozen(tie_breaks), shares)
    return shares


@kernel
def _tally(codes: Array, votes: Array, lengths: Array, shares: Array) -> None:
    for q in range(len(codes)):
        own, whole, most = shares[q], 0.0, 0.0
        for j in range(codes.shape[1]):
            own[codes[q, j]] += votes[q, j]
            whole += votes[q, j]
        for c in range(len(own)):
            own[c] /= whole
            most = max(most, own[c])
        n_tied = 0
        for c in range(len(own)):
            n_tied += own[c] == most
        if n_tied < 2 or not len(lengths):
            continue
        winner, shortest = 0, np.inf
        for c in range(len(own)):
            if own[c] == most:
                length = 0.0
                for j in range(codes.shape[1]):
                    length += lengths[q, j] if codes[q, j] == c else 0.0
                winner, shortest = (c, length) if length <= shortest else (winner, shortest)
        own[winner] = np.nextafter(most, 2.0)
