"""All that naive Bayes keeps of its rows. Smoothing comes later, so tallies of any two sets of rows merge exactly."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array, frozen, kernel

# The rows of a class's moments: the weight of known values, one of them, the mean less that, and their scatter.
KNOWN, ANCHOR, MEAN, SCATTER = range(4)
# The rows of a survey: two different values or NaN, then above zero if there is a third, and if any is not whole.
FIRST, SECOND, THIRD, FRACTION = range(4)


def empty_survey(width: int) -> Array:
    survey = np.zeros((4, width))
    survey[:THIRD] = np.nan
    return survey


class Places(NamedTuple):
    """Where each entry of an axis goes in another; -1 for nowhere."""

    targets: Array
    size: int

    def move(self, array: Array, axis: int, fill: Array | float = 0.0) -> Array:
        moved = np.empty((*array.shape[:axis], self.size, *array.shape[axis + 1 :]))
        moved[...] = fill
        kept = self.targets >= 0
        moved.swapaxes(0, axis)[self.targets[kept]] = array.swapaxes(0, axis)[kept]
        return moved


@dataclass(frozen=True, eq=False)
class Tallies:
    n_rows: int
    weights: Array  # (classes,)
    moments: Array  # (classes, 4, numbers)
    survey: Array  # (4, numbers)
    levels: Array  # (classes, levels of every category)
    words: Array  # (classes, sparse columns)

    def merge(self, *others: Self) -> Self:
        if not others:
            return self
        weights, moments, survey, levels, words = map(np.array, self._arrays())
        for other in others:
            _merge_moments(frozen(other.moments), moments)
            _merge_survey(frozen(other.survey), survey)
            weights += other.weights
            levels += other.levels
            words += other.words
        return type(self)(sum(part.n_rows for part in (self, *others)), weights, moments, survey, levels, words)

    def pooled(self) -> Array:
        """(4, numbers): the moments of all the classes together."""
        moments = np.zeros((1, *self.moments.shape[1:]))
        _merge_moments(frozen(self.moments), moments)
        return moments[0]

    def with_classes(self, classes: Places) -> Self:
        weights, moments, levels, words = (
            classes.move(array, 0) for array in (self.weights, self.moments, self.levels, self.words)
        )
        return replace(self, weights=weights, moments=moments, levels=levels, words=words)

    def with_features(self, numbers: Places, levels: Places, words: Places) -> Self:
        return replace(
            self,
            moments=numbers.move(self.moments, 2),
            survey=numbers.move(self.survey, 1, empty_survey(1)),
            levels=levels.move(self.levels, 1),
            words=words.move(self.words, 1),
        )

    def _arrays(self) -> tuple[Array, ...]:
        return self.weights, self.moments, self.survey, self.levels, self.words

    def check(self) -> None:
        n_classes, counts = self.weights.size, (self.weights, self.levels, self.words)
        if not (
            all(array.dtype == np.float64 and array.flags.c_contiguous for array in self._arrays())
            and [array.ndim for array in self._arrays()] == [1, 3, 2, 2, 2]
            and self.moments.shape == (n_classes, 4, self.survey.shape[1])
            and (len(self.survey), len(self.levels), len(self.words)) == (4, n_classes, n_classes)
            and np.isfinite(self.moments).all()
            and all(((array >= 0) & (array < np.inf)).all() for array in (*counts, self.moments[:, [KNOWN, SCATTER]]))
            and self.weights.any()
            and self.n_rows > 0
        ):
            raise GranumError("The record of the classes' tallies is inconsistent.")


@kernel
def _merge_moments(other: Array, moments: Array) -> None:
    """As Chan, Golub & LeVeque (1979). If `moments` has one class, every class of `other` goes into it."""
    for k in range(len(other)):
        new, own = other[k], moments[min(k, len(moments) - 1)]
        for j in range(new.shape[1]):
            if new[KNOWN, j] > 0:
                if own[KNOWN, j] == 0:
                    own[ANCHOR, j] = new[ANCHOR, j]
                apart = (new[ANCHOR, j] - own[ANCHOR, j]) + (new[MEAN, j] - own[MEAN, j])
                share = new[KNOWN, j] / (own[KNOWN, j] + new[KNOWN, j])
                own[SCATTER, j] += new[SCATTER, j] + apart * apart * own[KNOWN, j] * share
                own[MEAN, j] += apart * share
                own[KNOWN, j] += new[KNOWN, j]


@kernel
def _merge_survey(other: Array, survey: Array) -> None:
    for j in range(survey.shape[1]):
        for value in (other[FIRST, j], other[SECOND, j]):
            if np.isnan(survey[FIRST, j]):
                survey[FIRST, j] = value
            elif value != survey[FIRST, j] and np.isnan(survey[SECOND, j]):
                survey[SECOND, j] = value
            elif value == value and value != survey[FIRST, j] and value != survey[SECOND, j]:
                survey[THIRD, j] = 1.0
        survey[THIRD, j] = max(survey[THIRD, j], other[THIRD, j])
        survey[FRACTION, j] = max(survey[FRACTION, j], other[FRACTION, j])
