"""A fitted linear model, and its outputs."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from granum.engines.blocks import Blocks
from granum.engines.convex.linear.design import LANES, Design, design_of
from granum.engines.convex.linear.sweeps import Layout, outputs_of
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.runtime.memory import aligned_zeros, round_up

NEVER = -1e30  # the intercept of a class that no training row had


@dataclass(frozen=True, eq=False)
class Lines:
    """Outputs that are each slopes · (row - centre) + intercept. All arrays are float64."""

    centre: Array  # (dense columns,) taken off first, so that a large shift costs no digits
    slopes: Array  # (outputs, columns): the dense columns, then the sparse ones
    intercepts: Array  # (outputs,)

    @classmethod
    def of(cls, design: Design, dense: Array, sparse: Array) -> Self:
        """From the two parts of a `Layout`."""
        width = design.dense.shape[1]
        return cls(design.offsets[:width].copy(), np.hstack([dense[:, :width], sparse]), dense[:, width].copy())

    def check(self) -> None:
        arrays = ((self.centre, 1), (self.slopes, 2), (self.intercepts, 1))
        if not (
            all(array.dtype == np.float64 and array.ndim == ndim for array, ndim in arrays)
            and 0 < len(self.intercepts) == len(self.slopes)
            and len(self.centre) <= self.slopes.shape[1]
        ):
            raise GranumError("The record of the model's coefficients is inconsistent.")

    def __getstate__(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def among(self, present: Array) -> "Lines":
        """These outputs as those of the classes that are present, beside others that never win."""
        slopes, intercepts = np.zeros((len(present), self.slopes.shape[1])), np.full(len(present), NEVER)
        slopes[present], intercepts[present] = self.slopes, self.intercepts
        return Lines(self.centre, slopes, intercepts)

    @cached_property
    def _coefficients(self) -> Array:
        width = len(self.centre)
        layout = Layout(len(self.slopes), round_up(width + 1, LANES), self.slopes.shape[1] - width)
        vector = aligned_zeros(layout.size, np.float64)
        layout.dense(vector)[:, :width], layout.sparse(vector)[:] = self.slopes[:, :width], self.slopes[:, width:]
        layout.dense(vector)[:, width] = self.intercepts
        return vector

    def outputs(self, matrix: Blocks) -> Array:
        """(outputs, rows). A gap or an infinity makes those of its row, and perhaps of rows before it, not finite."""
        return outputs_of(design_of(matrix, self.centre, True), self._coefficients, len(self.slopes))
