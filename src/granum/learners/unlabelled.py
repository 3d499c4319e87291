"""The base of classifiers that also learn from rows without a label."""

from dataclasses import replace
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from granum.learners.base import Classifier
from granum.learners.parameters import Instance, OneOf, Rule
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.table import targets
from granum.table.encoded import EncodedTable
from granum.table.spelling import spell
from granum.table.values import Levels, Numbers, Values

UNLABELLED = -1  # the code of a row without a label; the user's label -1 is a class like any other


class SemiSupervised(Classifier):
    """A classifier whose `_fit` and `_fit_encoded` take the code UNLABELLED in `y`. At least one row has a label.

    A subclass has the parameter `unlabeled="auto"`. `class_weight`, if it has that, leaves unlabelled rows alone.
    """

    _rules: ClassVar[dict[str, Rule]] = {"unlabeled": Instance((str, Real), "a label") | OneOf("auto", None)}
    _takes_unlabelled = True

    unlabeled: str | float | None

    def _open_target(self, y: Any, shape: tuple[int, int]) -> Values:
        return blank_out(super()._open_target(y, shape), self.unlabeled)

    def _encode_target(self, y: Values) -> Array:
        if self.unlabeled == "auto":
            refuse_to_guess(y)
        labelled = ~targets.null_labels(y)
        _require_labels(labelled)
        codes = np.full(len(labelled), UNLABELLED, np.int32)
        codes[labelled] = super()._encode_target(y.take(labelled))
        return codes

    def _weigh(self, y: Any, weights: Array | None) -> Array | None:
        labelled = y != UNLABELLED
        _require_labels(labelled if weights is None else weights[labelled] > 0)
        if getattr(self, "class_weight", None) is None:
            return weights
        weighed = np.ones(len(y)) if weights is None else weights.copy()
        weighed[labelled] = super()._weigh(y[labelled], weighed[labelled])
        return weighed

    def _transduce(self, table: EncodedTable, codes: Array) -> Array:
        """The labels of the training rows' codes, for `transduction_`. A row that has none holds None."""
        codes = table.restore_rows(codes, UNLABELLED)
        if (codes != UNLABELLED).all():
            return self.classes_.take(codes)
        return np.array([*self.classes_.tolist(), None], object).take(codes)


def _require_labels(labelled: Array) -> None:
    if not labelled.any():
        raise GranumError("No row has a label to learn from. Label a few rows of each class.")


def _holds(y: Values, label: str | float) -> Array:
    """Which rows have this label. As for categories, -1, -1.0 and "-1" are one."""
    if isinstance(y, Levels):
        return y.spread(np.array(spell(y.values), object) == spell([label])[0], False)
    if isinstance(y, Numbers) and not isinstance(label, str):
        return (y.values == label) & ~y.missing()
    return np.zeros(targets.n_values(y), bool)


def blank_out(y: Values, unlabeled: str | float | None) -> Values:
    """The labels, with a gap wherever they hold the user's mark for an unlabelled row."""
    if unlabeled is None or unlabeled == "auto":
        return y
    if isinstance(y, Levels):
        return replace(y, codes=np.where(_holds(y, unlabeled), np.intp(-1), y.codes))  # codes may be unsigned
    if isinstance(y, Numbers) and not isinstance(unlabeled, str):
        return replace(y, gaps=y.missing() | _holds(y, unlabeled))
    raise GranumError(
        f"unlabeled={unlabeled!r} is not of the type that y holds. Give the value that marks an unlabelled row, or"
        " None if those are blank."
    )


def refuse_to_guess(y: Values) -> None:
    """-1 is a class here, but marks an unlabelled row in scikit-learn. Only a blank beside it shows which is meant."""
    if (marked := _holds(y, -1)).any() and not targets.null_labels(y).any():
        raise GranumError(
            f"y holds -1 in {marked.sum():,} of {len(marked):,} rows, and no blank. Pass unlabeled=-1 if it marks the"
            " unlabelled rows, or unlabeled=None if it is a class."
        )
