"""Which rows each fold tests, and which it may learn from."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from granum.runtime.kernel import Array


@dataclass(frozen=True, eq=False)
class Folds:
    """Iterating gives the training rows and the test rows of each fold."""

    held_out: Array  # (rows,) the fold that holds each row out, or UNTESTED
    n_folds: int
    labelled: Array | None = None  # if given, the other rows are held out with their group or time, but not tested
    trains_from: Array | None = None  # in time order: the first fold for which each row lies in the past
    groups: Array | None = None  # rows that are not independent share a number: the `groups` of an interval

    def train(self, fold: int) -> Array:
        return np.flatnonzero(self.held_out != fold if self.trains_from is None else self.trains_from <= fold)

    def test(self, fold: int) -> Array:
        held_out = self.held_out == fold
        return np.flatnonzero(held_out if self.labelled is None else held_out & self.labelled)

    def __iter__(self) -> Iterator[tuple[Array, Array]]:
        return ((self.train(fold), self.test(fold)) for fold in range(self.n_folds))
