"""The encoded table, as every engine receives it."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from granum.runtime.kernel import Array

GAP = -1  # the code of a missing or unseen category


@dataclass(frozen=True)
class Blocks:
    """The rows of a table as three blocks of features, any of which may have no columns.

    Features are numbered through the blocks in this order. The arrays may be the user's own: never write to them.
    """

    numbers: Array  # (rows, features) float32 or float64, C- or F-contiguous; NaN is a gap; may hold infinities
    codes: Array  # (rows, features) int32, F-contiguous; GAP or 0 <= code < n_levels
    n_levels: Array  # (features of `codes`,) int64
    sparse: Any = None  # a SciPy CSR array (float32 or float64, sorted valid indices, no duplicates), or None

    @classmethod
    def of_numbers(cls, numbers: Array) -> Self:
        return cls(numbers, np.empty((len(numbers), 0), np.int32, order="F"), np.empty(0, np.int64))

    @property
    def n_rows(self) -> int:
        return len(self.numbers)

    @property
    def widths(self) -> tuple[int, int, int]:
        """How many features each block has."""
        return self.numbers.shape[1], self.codes.shape[1], 0 if self.sparse is None else self.sparse.shape[1]

    @property
    def n_features(self) -> int:
        return sum(self.widths)

    def take(self, rows: Array | slice) -> Self:
        """The given rows, in the given order."""
        numbers = self.numbers[rows]
        return replace(
            self,
            numbers=numbers if numbers.flags.forc else np.asfortranarray(numbers),
            codes=np.asfortranarray(self.codes[rows]),
            sparse=None if self.sparse is None else self.sparse[rows],
        )
