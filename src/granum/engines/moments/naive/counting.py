"""The passes that add rows to their classes' tallies."""

import numpy as np

from granum.engines.blocks import Blocks
from granum.engines.moments.cells import LANES, Cells, as_cells, transpose
from granum.engines.moments.factors import csr_parts, level_starts
from granum.engines.moments.naive.tallies import (
    ANCHOR,
    FIRST,
    FRACTION,
    KNOWN,
    MEAN,
    SCATTER,
    SECOND,
    THIRD,
    Tallies,
    empty_survey,
)
from granum.engines.tiles.rows import eight
from granum.runtime.kernel import Array, frozen, inline, kernel, unsigned
from granum.runtime.memory import aligned_zeros, round_up
from granum.runtime.partitions import map_partitions
from granum.runtime.vector import absolute, bits, fma, load, maximum, nearest_whole, prefetch, select, splat, store

_BLOCK = 128  # rows that are put in order of class together
_CELLS = 1 << 20  # in a partition, at least
_NO_WEIGHTS = frozen(np.empty(0))


def tally(blocks: Blocks, labels: Array, weights: Array | None, n_classes: int) -> Tallies:
    """Of one or more rows. `labels` are int32 codes."""
    (n_numbers, n_categories, n_sparse), starts = blocks.widths, level_starts(blocks.n_levels)
    labels, row_weights = frozen(labels), _NO_WEIGHTS if weights is None else frozen(weights)

    def summarise(start: int, stop: int) -> Tallies:
        own, own_weights = labels[start:stop], row_weights[start:stop]
        totals, levels, words = np.zeros(n_classes), np.zeros((n_classes, starts[-1])), np.zeros((n_classes, n_sparse))
        _add_classes(own, own_weights, totals)
        if n_categories:
            _add_levels(frozen(blocks.codes.T), starts, start, own, own_weights, levels)
        if n_sparse:
            _add_words(*csr_parts(blocks), start, own, own_weights, words)
        moments, survey = _tally_numbers(blocks.numbers, start, own, own_weights, n_classes)
        return Tallies(stop - start, totals, moments, survey, levels, words)

    row_cells = 2 + n_numbers + n_categories + (blocks.sparse.nnz // blocks.n_rows if n_sparse else 0)
    entries = n_classes * (4 * n_numbers + int(starts[-1]) + n_sparse)  # merging them must cost little beside the rows
    size = round_up(max(_CELLS, 64 * entries) // row_cells + 1, _BLOCK)
    size = (
        round_up(-(-blocks.n_rows // round_up(-(-blocks.n_rows // size), 2)), _BLOCK) if size < blocks.n_rows else size
    )
    first, *others = map_partitions(summarise, blocks.n_rows, size)
    return first.merge(*others)


def _tally_numbers(numbers: Array, start: int, labels: Array, weights: Array, n_classes: int) -> tuple[Array, Array]:
    width = numbers.shape[1]
    if not width:
        return np.zeros((n_classes, 4, 0)), empty_survey(0)
    sums, survey = (
        aligned_zeros((n_classes, 4, round_up(width, LANES)), np.float64),
        empty_survey(round_up(width, LANES)),
    )
    strip, order = aligned_zeros((_BLOCK, LANES), np.float64), np.empty((3, _BLOCK + 1), np.int64)
    moments = np.zeros((n_classes, 4, width))
    _add_numbers(as_cells(numbers), start, labels, weights, strip, order, np.zeros(n_classes, np.int64), sums, survey)
    _centre(sums, moments)
    return moments, survey[:, :width].copy()


@kernel
def _add_classes(labels: Array, weights: Array, totals: Array) -> None:
    for i in range(len(labels)):
        totals[unsigned(labels[i])] += weights[i] if len(weights) else 1.0


@kernel
def _add_levels(codes: Array, starts: Array, start: int, labels: Array, weights: Array, levels: Array) -> None:
    for i in range(len(labels)):
        weight = weights[i] if len(weights) else 1.0
        own = levels[unsigned(labels[i])]
        for j in range(len(codes)):
            code = codes[j, unsigned(start + i)]
            if code >= 0:
                own[unsigned(starts[j] + code)] += weight


@kernel
def _add_words(
    counts: Array, words: Array, starts: Array, start: int, labels: Array, weights: Array, totals: Array
) -> None:
    for i in range(len(labels)):
        weight = weights[i] if len(weights) else 1.0
        own = totals[unsigned(labels[i])]
        for at in range(unsigned(starts[start + i]), unsigned(starts[start + i + 1])):
            if counts[at] > 0:
                own[unsigned(words[at])] += weight * counts[at]


@inline
def _sort_by_class(labels: Array, rows: Array, classes: Array, ends: Array, sizes: Array) -> int:
    """List the rows in runs of one class, and return how many runs there are. `sizes` is zeros, before and after."""
    n_runs = 0
    for i in range(len(labels)):
        classes[n_runs] = label = labels[i]
        n_runs += sizes[unsigned(label)] == 0
        sizes[unsigned(label)] += 1
    end = 0
    for run in range(n_runs):
        end, sizes[classes[run]] = end + sizes[classes[run]], end
        ends[run] = end
    for i in range(len(labels)):
        rows[unsigned(sizes[unsigned(labels[i])])] = i
        sizes[unsigned(labels[i])] += 1
    for run in range(n_runs):
        sizes[classes[run]] = 0
    return n_runs


@inline
def _fill_strip(cells: Cells, first: int, count: int, column: int, strip: Array) -> None:
    """Eight columns of some rows. Lanes past the last column hold other cells, and nothing reads what they add to."""
    values, at, done = cells.values, first * cells.row_step + column * cells.column_step, 0
    if cells.column_step == 1 and at + (count - 1) * cells.row_step + LANES <= len(values):
        ahead = (first + _BLOCK) * cells.row_step + column * _BLOCK  # the next block, fetched in the order it lies
        for i in range(count):
            prefetch(values, ahead + i * LANES)
            store(strip, i * LANES, eight(values, at + i * cells.row_step))
        return
    if cells.row_step == 1 and column + LANES <= cells.width:
        done = count - count % LANES
        for i in range(0, done, LANES):
            transpose(values, at + i, cells.column_step, strip, i * LANES, LANES)
    for k in range(LANES):
        top = at + min(k, cells.width - 1 - column) * cells.column_step
        for i in range(done, count):
            strip[unsigned(i), k] = values[unsigned(top + i * cells.row_step)]


@inline
def _survey_strip(strip: Array, count: int, survey: Array, column: int) -> None:
    step = survey.shape[1]
    third, fraction = load(survey, THIRD * step + column, LANES), load(survey, FRACTION * step + column, LANES)
    if not bits((third == 0) | (fraction == 0)):  # there is nothing more to find
        return
    first, second = load(survey, FIRST * step + column, LANES), load(survey, SECOND * step + column, LANES)
    for i in range(count):
        values = load(strip, i * LANES, LANES)
        first = select(first == first, first, values)
        second = select((second == second) | (values == first), second, values)
        third = select((values == values) & (values != first) & (values != second), 1.0, third)
        fraction = maximum(absolute(values - nearest_whole(values)), fraction)
    store(survey, FIRST * step + column, first)
    store(survey, SECOND * step + column, second)
    store(survey, THIRD * step + column, third)
    store(survey, FRACTION * step + column, fraction)


@inline
def _add_run(strip: Array, rows: Array, weights: Array, sums: Array, column: int) -> None:
    """Sums are taken about the class's first value, so a class that has one value has a scatter of exactly zero."""
    step = sums.shape[1]
    known, anchor = load(sums, KNOWN * step + column, LANES), load(sums, ANCHOR * step + column, LANES)
    first, second = load(sums, MEAN * step + column, LANES), load(sums, SCATTER * step + column, LANES)
    if bits(known == 0):
        for i in range(len(rows) - 1, -1, -1):
            values = load(strip, rows[i] * LANES, LANES)
            anchor = select((known == 0) & (values == values), values, anchor)
        store(sums, ANCHOR * step + column, anchor)
    for i in range(len(rows)):
        values = load(strip, rows[i] * LANES, LANES)
        weight = splat(weights[unsigned(rows[i])] if len(weights) else 1.0, LANES)
        offsets = select(values == values, values - anchor, 0.0)
        weighted = offsets * weight
        known, first = select(values == values, known + weight, known), first + weighted
        second = fma(weighted, offsets, second)
    store(sums, KNOWN * step + column, known)
    store(sums, MEAN * step + column, first)
    store(sums, SCATTER * step + column, second)


@kernel
def _add_numbers(
    cells: Cells,
    start: int,
    labels: Array,
    weights: Array,
    strip: Array,
    order: Array,
    sizes: Array,
    sums: Array,
    survey: Array,
) -> None:
    rows, classes, ends = order[0], order[1], order[2]
    for first in range(0, len(labels), _BLOCK):
        count = min(_BLOCK, len(labels) - first)
        n_runs = _sort_by_class(labels[first : first + count], rows, classes, ends, sizes)
        for column in range(0, cells.width, LANES):
            _fill_strip(cells, start + first, count, column, strip)
            _survey_strip(strip, count, survey, column)
            begin = 0
            for run in range(n_runs):
                _add_run(strip, rows[begin : ends[run]], weights[first:], sums[classes[run]], column)
                begin = ends[run]


@kernel
def _centre(sums: Array, moments: Array) -> None:
    for k in range(len(moments)):
        for j in range(moments.shape[2]):
            known = sums[k, KNOWN, j]
            if known > 0:
                mean = sums[k, MEAN, j] / known
                scatter = sums[k, SCATTER, j] - mean * sums[k, MEAN, j]
                moments[k, KNOWN, j], moments[k, ANCHOR, j], moments[k, MEAN, j] = known, sums[k, ANCHOR, j], mean
                moments[k, SCATTER, j] = 0.0 if scatter < 0 else scatter
