"""Which distribution each feature follows, and the blocks that follow from that."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from granum.engines.blocks import GAP, Blocks
from granum.engines.moments.cells import Cells, as_cells
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array, kernel, signed, unsigned
from granum.runtime.partitions import map_partitions, partitions

# A number of the first kind is categorical for as long as it has shown only two values, and then Gaussian.
BY_VALUES, GAUSSIAN, CATEGORICAL, MULTINOMIAL, BERNOULLI = range(5)

_BATCH_CELLS = 1 << 23
_BLOCK = 256  # rows that stay in the cache while their columns are read


@dataclass(frozen=True, eq=False)
class Reading:
    """Arranged blocks keep every feature in its place, and some appear a second time.

    A sparse feature that is Gaussian or categorical also follows the numbers, and a categorical number also follows
    the codes. A word of a text, and a Bernoulli feature, become 0 or 1.
    """

    n_numbers: int
    n_levels: Array  # (categories,)
    kinds: Array  # (features,) int8
    texts: Array  # (sparse features,) int64: 0 for a number, and for a word its text's number, from 1
    values: tuple[Array, ...] = ()  # for each categorical number, its sorted values

    @cached_property
    def sparse_kinds(self) -> Array:
        return self.kinds[self.n_numbers + len(self.n_levels) :]

    @cached_property
    def densified(self) -> Array:
        return (self.sparse_kinds < MULTINOMIAL).nonzero()[0]

    @cached_property
    def number_features(self) -> Array:
        """The feature behind each arranged number."""
        return np.concatenate([np.arange(self.n_numbers), self.n_numbers + len(self.n_levels) + self.densified])

    @cached_property
    def number_kinds(self) -> Array:
        return self.kinds[self.number_features]

    @cached_property
    def coded(self) -> Array:
        """The arranged numbers that are categorical."""
        return (self.number_kinds == CATEGORICAL).nonzero()[0]

    @cached_property
    def level_features(self) -> Array:
        """The feature behind each arranged category."""
        return np.concatenate([self.n_numbers + np.arange(len(self.n_levels)), self.number_features[self.coded]])

    @cached_property
    def arranged_levels(self) -> Array:
        return np.array([*self.n_levels, *map(len, self.values)], np.int64)

    @cached_property
    def _flags(self) -> tuple[Array, Array]:
        """Which arranged numbers, and which sparse features, become 0 or 1."""
        return self.number_kinds == BERNOULLI, (self.sparse_kinds == BERNOULLI) | (self.texts > 0)

    @cached_property
    def _is_plain(self) -> bool:
        return not (len(self.densified) or len(self.coded) or self._flags[0].any() or self._flags[1].any())

    def knowing(self, blocks: Blocks) -> Self:
        """With the values that these rows have in its categorical numbers, beside any that it knew."""
        if not len(self.coded):
            return self
        values = list(self.values or [np.empty(0)] * len(self.coded))
        for batch in self._batches(blocks):
            numbers = self._numbers(batch)
            for k, j in enumerate(self.coded):
                values[k] = np.union1d(values[k], np.unique(numbers[:, j]))
                values[k] = values[k][~np.isnan(values[k])]
        return replace(self, values=tuple(values))

    def arrange_in_batches(self, blocks: Blocks) -> Iterator[Blocks]:
        """All the rows at once, unless sparse features must be made dense."""
        return map(self.arrange, self._batches(blocks))

    def _batches(self, blocks: Blocks) -> Iterator[Blocks]:
        if blocks.n_rows * len(self.densified) <= _BATCH_CELLS:
            return iter([blocks])
        spans = partitions(blocks.n_rows, max(1, _BATCH_CELLS // len(self.densified)))
        return (blocks.take(slice(*span)) for span in spans)

    def _numbers(self, blocks: Blocks) -> Array:
        if not len(self.densified):
            return blocks.numbers
        return np.ascontiguousarray(np.hstack([blocks.numbers, blocks.sparse[:, self.densified].toarray()]))

    def arrange(self, blocks: Blocks) -> Blocks:
        if self._is_plain:
            return blocks
        numbers, codes, sparse, (number_flags, word_flags) = (
            self._numbers(blocks),
            blocks.codes,
            blocks.sparse,
            self._flags,
        )
        if len(self.coded):
            codes = np.empty((blocks.n_rows, len(self.level_features)), np.int32, order="F")
            codes[:, : len(self.n_levels)] = blocks.codes
            exact_codes(numbers, self.coded, self.values, codes[:, len(self.n_levels) :])
        if number_flags.any():
            flags = np.ceil(numbers)
            np.clip(flags, 0, 1, out=flags)
            if not number_flags.all():
                np.copyto(flags, numbers, where=~number_flags)
            numbers = flags
        if word_flags.any():
            present = (sparse.data > 0).astype(sparse.dtype)
            data = present if word_flags.all() else np.where(word_flags[sparse.indices], present, sparse.data)
            sparse = type(sparse)((data, sparse.indices, sparse.indptr), shape=sparse.shape)
        return Blocks(numbers, codes, self.arranged_levels, sparse)

    def fits(self, widths: tuple[int, ...], n_levels: Array) -> bool:
        own = (self.n_numbers, len(self.n_levels), len(self.texts))
        return own == widths and np.array_equal(n_levels, self.n_levels)

    def check(self) -> None:
        arrays, dtypes = (self.n_levels, self.kinds, self.texts), (np.int64, np.int8, np.int64)
        if not (
            all(a.ndim == 1 and a.dtype == dtype and (a >= 0).all() for a, dtype in zip(arrays, dtypes, strict=True))
            and 0 <= self.n_numbers == len(self.kinds) - len(self.n_levels) - len(self.texts)
            and (self.kinds <= BERNOULLI).all()
            and (self.texts <= len(self.texts)).all()
            and len(self.values) == len(self.coded)
            and all(values.ndim == 1 and values.dtype == np.float64 for values in self.values)
        ):
            raise GranumError("The record of the columns' distributions is inconsistent.")


def exact_codes(numbers: Array, columns: Array, values: Sequence[Array], out: Array) -> None:
    """Write the place of each column's numbers among its sorted values, or GAP, to an F-contiguous `out`."""
    if not len(columns):
        return
    cells, starts, known = as_cells(numbers), np.cumsum([0, *map(len, values)]), np.concatenate(values)

    def write(start: int, stop: int) -> None:
        _exact_codes(cells, columns, known, starts, start, stop, out.T)

    map_partitions(write, len(numbers), _BATCH_CELLS // 16 // len(columns) + 1)


@kernel
def _exact_codes(cells: Cells, columns: Array, known: Array, starts: Array, start: int, stop: int, out: Array) -> None:
    for top in range(start, stop, _BLOCK):
        for j in range(len(columns)):
            values, first = known[starts[j] : starts[j + 1]], columns[j] * cells.column_step
            least = values[0] if len(values) else np.nan
            for i in range(top, min(top + _BLOCK, stop)):
                value = np.float64(cells.values[unsigned(first + i * cells.row_step)])
                low = signed(value - least) if 0 <= value - least < len(values) else 0  # right for a run of integers
                if not (len(values) and values[unsigned(low)] == value):
                    low, high = 0, len(values)
                    while low < high:
                        middle = (low + high) >> 1
                        low, high = (middle + 1, high) if values[middle] < value else (low, middle)
                    low = low if low < len(values) and values[low] == value else GAP
                out[j, unsigned(i)] = low
