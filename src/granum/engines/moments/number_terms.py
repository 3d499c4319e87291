"""What dense numbers add to each group's score. A panel of rows fills the lanes, so two groups waste none."""

from typing import NamedTuple

import numpy as np

from granum.engines.moments.cells import LANES, Cells, transpose
from granum.engines.tiles.rows import eight
from granum.runtime.kernel import Array, inline, kernel, signed, subroutine, unsigned
from granum.runtime.vector import Vector, bits, count_bits, fma, load, prefetch, select, splat, store

PANEL = 32  # rows


class Gaussians(NamedTuple):
    columns: Array  # (g,) of the numbers
    anchor: Array  # (g,)
    terms: Array  # (g, 3, lanes): the mean less the anchor, 1 / sqrt(2 variance), and the log density at the mean


class Pairs(NamedTuple):
    """Numbers that take two values. Any other is unseen."""

    columns: Array  # (p,)
    values: Array  # (p, 2)
    logs: Array  # (p, 2, lanes)


class Counted(NamedTuple):
    columns: Array  # (c,) of the numbers
    logs: Array  # (c, lanes) for each unit counted


class Work(NamedTuple):
    start: int
    stop: int
    n_groups: int
    strip: Array  # (LANES, PANEL) eight columns of a panel
    sums: Array  # (lanes, PANEL) a panel's scores
    scores: Array  # (rows up to whole panels, lanes)


@subroutine
def _swap(work: Work, first: int, back: int) -> None:
    """Bring a panel's scores into `sums`, or back. A literal for `back` would compile this twice."""
    lanes = work.scores.shape[1]
    for i in range(0, PANEL, LANES):
        for k in range(0, lanes, LANES):
            in_scores, in_sums = (
                (work.scores, (first - work.start + i) * lanes + k, lanes),
                (work.sums, k * PANEL + i, PANEL),
            )
            source, target = (in_sums, in_scores) if back else (in_scores, in_sums)
            transpose(source[0], source[1], source[2], target[0], target[1], target[2])


@subroutine
def _fill_strip(cells: Cells, first: int, stop: int, column: int, strip: Array) -> None:
    """Rows from `stop` on are gaps."""
    values, at, n_columns = (
        cells.values,
        first * cells.row_step + column * cells.column_step,
        min(LANES, cells.width - column),
    )
    is_whole = first + PANEL <= stop
    if is_whole and cells.row_step == 1:
        for j in range(n_columns):
            for i in range(0, PANEL, LANES):
                prefetch(values, at + j * cells.column_step + i + 2 * PANEL)
                store(strip, j * PANEL + i, eight(values, at + j * cells.column_step + i))
    elif is_whole and at + (PANEL - 1) * cells.row_step + LANES <= len(values):
        ahead = (first + PANEL) * cells.row_step + column * PANEL  # the next panel, fetched in the order it lies
        for i in range(0, PANEL, LANES):
            for line in range(0, LANES * LANES, LANES):
                prefetch(values, ahead + i * LANES + line)
            transpose(values, at + i * cells.row_step, cells.row_step, strip, i, PANEL)
    else:
        for j in range(n_columns):
            for i in range(PANEL):
                cell = unsigned(at + j * cells.column_step + i * cells.row_step)
                strip[j, i] = values[cell] if first + i < stop else np.nan


@inline
def _column(cells: Cells, columns: Array, j: int, first: int, work: Work) -> Vector:
    """A panel's values in the next of the listed columns."""
    if j == 0 or columns[j] >> 3 != columns[j - 1] >> 3:
        _fill_strip(cells, first, work.stop, columns[j] & ~7, work.strip)
    return load(work.strip, (columns[j] & 7) * PANEL, PANEL)


@kernel
def add_gaussians(cells: Cells, table: Gaussians, work: Work) -> None:
    for first in range(work.start, work.stop, PANEL):
        _swap(work, first, signed(0))
        for j in range(len(table.columns)):
            values, terms = _column(cells, table.columns, j, first, work) - table.anchor[j], table.terms[j]
            for k in range(work.n_groups):
                deviations, sums = (values - terms[0, k]) * terms[1, k], load(work.sums, k * PANEL, PANEL)
                store(
                    work.sums,
                    k * PANEL,
                    select(values == values, sums - fma(deviations, deviations, -terms[2, k]), sums),
                )
        _swap(work, first, signed(1))


@kernel
def add_pairs(cells: Cells, table: Pairs, work: Work, unseen: Array) -> None:
    for first in range(work.start, work.stop, PANEL):
        _swap(work, first, signed(0))
        for j in range(len(table.columns)):
            values = _column(cells, table.columns, j, first, work)
            is_high = values == table.values[j, 1]
            is_either = is_high | (values == table.values[j, 0])
            unseen[table.columns[j]] += count_bits(bits(values == values) & ~bits(is_either))
            for k in range(work.n_groups):
                logs = select(is_high, splat(table.logs[j, 1, k], PANEL), table.logs[j, 0, k])
                sums = load(work.sums, k * PANEL, PANEL)
                store(work.sums, k * PANEL, select(is_either, sums + logs, sums))
        _swap(work, first, signed(1))


@kernel
def add_counted(cells: Cells, table: Counted, work: Work) -> None:
    for first in range(work.start, work.stop, PANEL):
        _swap(work, first, signed(0))
        for j in range(len(table.columns)):
            counts = _column(cells, table.columns, j, first, work)
            for k in range(work.n_groups):
                sums = load(work.sums, k * PANEL, PANEL)
                store(work.sums, k * PANEL, select(counts > 0, fma(counts, table.logs[j, k], sums), sums))
        _swap(work, first, signed(1))
