"""A table as learners receive it."""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from granum.engines.blocks import Blocks
from granum.runtime.kernel import Array
from granum.table.matrix import MatrixView, part_scales, plan_matrix
from granum.table.schema import Schema

Derived = TypeVar("Derived")


@dataclass(frozen=True, eq=False)
class EncodedTable:
    """The blocks of features, and the schema that says what they mean."""

    blocks: Blocks
    schema: Schema
    kept: Array | None = None  # which of the caller's rows these are, if some had no weight and were dropped
    _memo: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    @property
    def n_rows(self) -> int:
        return self.blocks.n_rows

    @property
    def feature_names(self) -> tuple[str, ...]:
        return self.schema.feature_names

    @property
    def feature_columns(self) -> Array:
        """For each feature, the position of the column that it comes from."""
        return self.schema.feature_columns

    def levels(self, feature: int) -> tuple[str, ...] | None:
        """The names of a feature's codes or ranks; None if it is not from a category."""
        return self.schema.levels(feature)

    def take(self, rows: Array | slice) -> "EncodedTable":
        return EncodedTable(self.blocks.take(rows), self.schema)

    def restore_rows(self, per_row: Array, fill: Any = np.nan) -> Array:
        """Line a result up with the caller's rows, with `fill` for those that were dropped."""
        if self.kept is None:
            return per_row
        restored = np.full((len(self.kept), *per_row.shape[1:]), fill, np.result_type(per_row, fill))
        restored[self.kept] = per_row
        return restored

    def derived(self, key: Hashable, make: Callable[[], Derived]) -> Derived:
        """`make()`, computed once for all the learners and threads that share this table."""
        lock, made = self._memo.setdefault(key, (threading.Lock(), []))
        with lock:
            if not made:
                made.append(make())
        return made[0]

    def matrix(
        self,
        weights: Array | None = None,
        *,
        standardize: bool | str = False,
        dtype: type | None = None,
        by_column: bool = False,
    ) -> tuple[MatrixView, Blocks]:
        """These rows as finite numbers with no codes, and the record that does the same for new rows.

        `standardize="auto"` is on if any column is not a number. With `by_column`, a date weighs as one number: without
        a target to say otherwise, its many parts would outweigh the other columns.
        """
        scaled = not self.schema.all_numbers if standardize == "auto" else bool(standardize)
        view = plan_matrix(self.blocks, self.schema, weights, scaled)
        if by_column and view.standardized:
            view = replace(view, spread=view.spread / part_scales(self.schema))
        has_gaps = len(view.gap_features) or np.isnan(self.blocks.numbers[:1]).any()  # an empty column has no indicator
        return view, view.build(self.blocks, self.schema, known_finite=not has_gaps, dtype=dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return EncodedTable, (self.blocks, self.schema, self.kept)  # the memo holds locks
