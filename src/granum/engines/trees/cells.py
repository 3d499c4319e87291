"""Any one cell of a table, read from whichever block holds it, with one compiled variant for all dtypes and layouts."""

from typing import NamedTuple

import numpy as np

from granum.engines.blocks import Blocks
from granum.engines.trees.ranks import flat_cells
from granum.runtime.kernel import Array, frozen, inline

_NO_SINGLES, _NO_DOUBLES = frozen(np.empty(0, np.float32)), frozen(np.empty(0))
_NO_ENTRIES = frozen(np.empty(0, np.int64)), frozen(np.empty(0, np.int32)), _NO_DOUBLES


class Cells(NamedTuple):
    single: Array  # the numbers if they are float32, else empty
    double: Array
    row_step: int
    column_step: int
    n_rows: int
    n_numbers: int
    n_dense: int
    codes: Array  # column after column
    starts: Array  # the CSR block
    columns: Array
    values: Array


def cells_of(blocks: Blocks) -> Cells:
    flat, steps = flat_cells(blocks.numbers)
    numbers = (flat, _NO_DOUBLES) if flat.dtype == np.float32 else (_NO_SINGLES, flat)
    n_numbers, n_categories, n_sparse = blocks.widths
    entries: tuple[Array, ...] = _NO_ENTRIES
    if n_sparse:
        parts = zip((blocks.sparse.indptr, blocks.sparse.indices, blocks.sparse.data), _NO_ENTRIES, strict=True)
        entries = tuple(frozen(np.ascontiguousarray(part, like.dtype)) for part, like in parts)
    codes = frozen(blocks.codes.ravel("F"))
    return Cells(*numbers, *steps, blocks.n_rows, n_numbers, n_numbers + n_categories, codes, *entries)


@inline
def read_number(cells: Cells, row: int, feature: int) -> float:
    at = np.uint64(row * cells.row_step + feature * cells.column_step)
    return np.float64(cells.single[at]) if len(cells.single) else cells.double[at]


@inline
def read_cell(cells: Cells, row: int, feature: int) -> float:
    """A number or a category's code."""
    if feature < cells.n_numbers:
        return read_number(cells, row, feature)
    if feature < cells.n_dense:
        return np.float64(cells.codes[np.uint64((feature - cells.n_numbers) * cells.n_rows + row)])
    first, column = cells.starts[row], feature - cells.n_dense
    count = cells.starts[row + 1] - first
    while count > 1:
        half = count >> 1
        first += half if cells.columns[np.uint64(first + half)] <= column else 0
        count -= half
    return cells.values[first] if count and cells.columns[first] == column else 0.0
