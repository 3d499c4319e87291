"""One target of a table, and the numbers in which models' answers about it are blended.

For classes they are logarithms of probabilities, less their mean. For an amount they are its deviations from the
mean, in a unit of its own spread. Either way they have the shape (rows, outputs).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from granum.learners.forest import RandomForestClassifier
from granum.learners.neighbor_votes import KNeighborsClassifier
from granum.learners.svm import SVC
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.table.encoded import EncodedTable

_LEAST_PROBABILITY = 1e-5
_LEAST_VOTE = 0.02  # a share of votes can be 0 for a class that is merely unlikely
_MARGIN_ODDS = 2.5  # the log odds that one margin is roughly worth; the blend finds the rest
_OVERSHOOT = 0.5  # how far beyond the known amounts a member may go, as a share of their range


@dataclass(frozen=True, eq=False)
class Target:
    table: EncodedTable
    y: Array  # class codes, or amounts; anything where a row is not labelled
    labelled: Array
    weights: Array | None
    classes: Array | None
    absolute: bool = False  # whether amounts are judged by absolute error, and not squared

    @property
    def n_classes(self) -> int:
        return 0 if self.classes is None else len(self.classes)

    @cached_property
    def n_labelled(self) -> int:
        return int(self.labelled.sum())

    def weights_of(self, rows: Array) -> Array | None:
        return None if self.weights is None else self.weights[rows]

    def scale(self, rows: Array) -> "Scale":
        rows = rows[self.labelled[rows]]
        y, weights = self.y[rows], self.weights_of(rows)
        if self.classes is not None:
            totals = np.bincount(y, None if weights is None else weights / weights.mean(), self.n_classes)
            return Scale(centred(np.log(totals + 1 / self.n_classes)[None])[0], 0.0, 0.0, 0.0)
        low, high = float(y.min()), float(y.max())
        half_range = high / 2 - low / 2 or 1.0
        mean = low + float(np.average((y / 2 - low / 2) / half_range, weights=weights)) * half_range * 2
        margin = 2 * _OVERSHOOT * (high / 2 - low / 2)
        return Scale(np.array([mean]), half_range, low - margin, high + margin)


@dataclass(frozen=True)
class Scale:
    """What a target's training rows say without any feature."""

    prior: Array  # the classes' centred log shares, or the mean
    unit: float  # of an amount; 0 for classes
    lowest: float
    highest: float

    def evidence(self, said: Array) -> Array:
        """How far what a member `said` departs from the prior."""
        if not self.unit:
            return said - self.prior
        return (np.clip(said, self.lowest, self.highest) - self.prior) / self.unit

    def check(self) -> None:
        if self.prior.dtype != np.float64 or self.prior.ndim != 1 or (self.unit and len(self.prior) != 1):
            raise GranumError("its target's scale is damaged")


def centred(logs: Array) -> Array:
    return logs - logs.mean(axis=1, keepdims=True)


def ask(member: Any, table: EncodedTable, as_it_is: bool = False) -> Array:
    """A fitted member's answers as they are blended; or `as_it_is`, its own probabilities or amounts."""
    if as_it_is:
        return member.predict_proba(table) if hasattr(member, "classes_") else member.predict(table)
    if not hasattr(member, "classes_"):
        return member.predict(table)[:, None].astype(np.float64, copy=False)
    if hasattr(member, "predict_proba"):
        is_vote = isinstance(member, RandomForestClassifier | KNeighborsClassifier)
        least = _LEAST_VOTE / len(member.classes_) if is_vote else _LEAST_PROBABILITY
        return centred(np.log(member.predict_proba(table) + least))
    if isinstance(member, SVC):
        margins = member._run(member._margins, table)
    elif hasattr(member, "decision_function"):
        margins = member.decision_function(table)
    else:
        margins = member.predict(table)[:, None] == member.classes_
    margins = np.column_stack([0 * margins, margins]) if margins.ndim == 1 else margins.astype(np.float64)
    return centred(
        np.maximum(_MARGIN_ODDS * (margins - margins.max(axis=1, keepdims=True)), np.log(_LEAST_PROBABILITY))
    )
