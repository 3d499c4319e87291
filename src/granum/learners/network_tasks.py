"""One target column as a network's head: classes, or a number that is standardised."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit, softmax

from granum.engines.networks.losses import Head, Loss
from granum.engines.networks.model import Network
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.sampling.partitioning import UNTESTED


@dataclass(frozen=True)
class NetworkTask:
    n_classes: int = 0  # none for a number
    anchor: float = 0.0  # a training value, taken off first so that a large shift costs no digits
    mean: float = 0.0  # less the anchor
    spread: float = 1.0  # 0 for a constant

    @classmethod
    def of_numbers(cls, y: Array, weights: Array | None) -> Self:
        """NaN is a blank."""
        known = ~np.isnan(y)
        y, weights = y[known], None if weights is None else weights[known]
        with np.errstate(over="ignore"):
            reach = float(np.abs(y - y[0]).max())
        if math.isinf(reach):
            raise GranumError(f"y spans more than a float can hold, from {y.min():g} to {y.max():g}. Scale it down.")
        offsets = (y - y[0]) / (reach or 1)  # squares of these neither overflow nor vanish
        mean = float(np.average(offsets, weights=weights))
        return cls(0, float(y[0]), mean * reach, math.sqrt(np.average((offsets - mean) ** 2, weights=weights)) * reach)

    @property
    def width(self) -> int:
        return self.n_classes if self.n_classes > 2 else 1

    def head(self, weight: float = 1.0) -> Head:
        return Head({0: Loss.SQUARED, 2: Loss.LOGISTIC}.get(self.n_classes, Loss.SOFTMAX), self.width, weight)

    def targets(self, y: Array) -> Array:
        return y if self.n_classes else (y - self.anchor - self.mean) / (self.spread or 1)

    def strata(self, y: Array) -> Array:
        """For holding rows out: each class keeps its share, and a blank always trains."""
        return np.where(np.isnan(y), UNTESTED, y if self.n_classes else 0).astype(np.int32)

    def numbers(self, outputs: Array) -> Array:
        return outputs[:, 0] * self.spread + self.mean + self.anchor

    def probabilities(self, outputs: Array) -> Array:
        if self.n_classes == 2:
            return expit(_coarse(outputs) * [-1, 1])
        return softmax(_coarse(outputs), axis=1) if len(outputs) else outputs

    def codes(self, outputs: Array) -> Array:
        return (_coarse(outputs[:, 0]) > 0).astype(np.intp) if self.n_classes == 2 else _coarse(outputs).argmax(axis=1)

    def check(self) -> None:
        if self.n_classes < 0 or not all(map(math.isfinite, (self.anchor, self.mean, self.spread))):
            raise GranumError("The record of a network's target is inconsistent.")


def start_numbers_at_their_means(network: Network, tasks: Sequence[NetworkTask]) -> None:
    """Random output weights would add noise that a few rows cannot train away."""
    network.layers[-1][:, np.repeat([not task.n_classes for task in tasks], [task.width for task in tasks])] = 0


def _coarse(logits: Array) -> Array:
    """In steps of at least 1e-13, so that logits that differ never give probabilities that tie."""
    return logits + 1024.0 - 1024.0
