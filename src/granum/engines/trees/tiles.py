"""The rows that a model is asked about, as blocks of float64 with one feature in each line."""

from typing import NamedTuple

import numpy as np

from granum.engines.blocks import Blocks
from granum.engines.trees.cells import Cells, cells_of
from granum.engines.trees.model import Trees
from granum.engines.trees.nodes import NODE
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array, frozen, inline, unsigned

_NONE = np.empty(0, np.int64)


class Source(NamedTuple):
    cells: Cells
    width: int  # lines in a block
    used: Array  # each line's feature; empty if every feature has a line
    lines: Array  # each feature's line, or -1; empty likewise
    n_levels: Array  # for each line up to the last category's


def open_source(trees: Trees, blocks: Blocks) -> tuple[Array, Source]:
    """The trees' nodes, which test lines in place of features, and where the lines come from.

    Features that no tree tests are left out if that saves more than it costs to find them.
    """
    n_numbers, n_categories, n_sparse = blocks.widths
    if (n_numbers, n_sparse) != (trees.n_numbers, trees.n_sparse) or (
        (n_categories or len(trees.n_levels)) and not np.array_equal(blocks.n_levels, trees.n_levels)
    ):
        raise GranumError("The model's trees do not match its columns: it is damaged.")
    n_nodes, n_dense = len(trees.nodes), n_numbers + n_categories
    n_levels = np.concatenate([np.zeros(n_numbers, np.int64), blocks.n_levels]) if n_categories else _NONE
    if 16 * n_nodes + 50_000 > blocks.n_rows * (n_sparse + n_dense * (n_nodes < 16 * n_dense)):
        return frozen(trees.nodes), Source(cells_of(blocks), max(n_dense + n_sparse, 1), _NONE, _NONE, n_levels)
    nodes = trees.nodes.view(np.uint64).copy().view(NODE)  # records copy slowly
    splits = np.flatnonzero(nodes["child"])
    tests, lines = nodes["test"][splits], np.full(n_dense + n_sparse, -1)
    used = np.flatnonzero(np.bincount(tests >> 3))
    lines[used] = np.arange(len(used))
    nodes["test"][splits] = lines[tests >> 3] << 3 | tests & 7
    return frozen(nodes), Source(cells_of(blocks), max(len(used), 1), used, lines, n_levels[used[used < len(n_levels)]])


@inline
def _copy_line(values: Array, at: int, step: int, target: Array) -> None:
    for i in range(len(target)):
        target[i] = values[unsigned(at + i * step)]


@inline
def fill_block(source: Source, start: int, count: int, block: Array) -> None:
    """Write `count` rows from `start` to the first places of each line."""
    cells, narrowed = source.cells, len(source.lines) > 0
    n_lines = len(source.used) if narrowed else source.width
    # Few enough rows at a time to stay in the cache, however wide they are.
    step = 16 if cells.row_step > 1 and cells.n_numbers else count
    for first in range(0, count, step):
        for line in range(n_lines):
            feature, target = source.used[line] if narrowed else line, block[line, first : min(first + step, count)]
            at = (start + first) * cells.row_step + feature * cells.column_step
            if feature >= cells.n_dense:
                for i in range(len(target)):
                    target[i] = 0
            elif feature >= cells.n_numbers:
                _copy_line(cells.codes, (feature - cells.n_numbers) * cells.n_rows + start + first, 1, target)
            elif len(cells.single):
                _copy_line(cells.single, at, cells.row_step, target)
            else:
                _copy_line(cells.double, at, cells.row_step, target)
    for row in range(count if len(cells.starts) else 0):
        for at in range(cells.starts[start + row], cells.starts[start + row + 1]):
            line = cells.n_dense + cells.columns[unsigned(at)]
            line = source.lines[unsigned(line)] if narrowed else line
            if line >= 0:
                block[unsigned(line), row] = cells.values[unsigned(at)]
