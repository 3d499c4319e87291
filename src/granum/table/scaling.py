"""The passes over a block of numbers that filling and standardising need."""

import numpy as np

from granum.runtime.kernel import Array, frozen, kernel
from granum.runtime.partitions import map_partitions
from granum.runtime.vector import convert, load, prefetch, select, splat, store

_CELLS = 1 << 20  # in a partition
_LANES, _BLOCK_ROWS = 8, 16
_NO_WEIGHTS = frozen(np.empty(0))


def _rows_per_partition(numbers: Array) -> int:
    return max(64, _CELLS // max(1, numbers.shape[1]))


def all_finite(numbers: Array) -> bool:
    def finite(start: int, stop: int) -> bool:
        return bool(np.isfinite(numbers[start:stop]).all())

    return all(map_partitions(finite, len(numbers), _rows_per_partition(numbers)))


def summarize(numbers: Array, weights: Array | None) -> tuple[Array, Array, Array, Array]:
    """Each column's anchor, its weighted mean less that, its standard deviation, and whether it mixes gaps and values.

    The anchor is the column's first value. Sums are taken about it, so adding a constant to a column changes the
    anchor and nothing else. An infinity makes the mean infinite or NaN.
    """
    anchor = numbers[0].astype(np.float64)
    for j in np.flatnonzero(np.isnan(anchor)):
        anchor[j] = np.nan_to_num(numbers[np.argmin(np.isnan(numbers[:, j])), j], posinf=0, neginf=0)
    anchor[np.isinf(anchor)] = 0
    numbers, row_weights = frozen(numbers), _NO_WEIGHTS if weights is None else frozen(weights)

    padded = np.concatenate([anchor, np.zeros(-len(anchor) % _LANES)])

    def add_up(start: int, stop: int) -> Array:
        sums = np.zeros((4, len(padded)))
        # Whole vectors run on into the next row, so the last few rows are left to the plain loop.
        split = max(start, min(stop, len(numbers) - _LANES)) if numbers.flags.c_contiguous else start
        if split > start:
            _add_rows(numbers, row_weights, start, split, padded, sums)
        _add_moments(numbers, row_weights, split, stop, anchor, *sums)
        return sums[:, : len(anchor)]

    with np.errstate(invalid="ignore", over="ignore"):
        parts = (
            map_partitions(add_up, len(numbers), _rows_per_partition(numbers)) if len(anchor) else [np.zeros((4, 0))]
        )
        weight, first, second, gaps = np.sum(parts, axis=0)
        gaps[weight == 0], weight[weight == 0] = 0, 1  # a column of nothing but gaps is a constant
        mean = first / weight
        return anchor, mean, np.sqrt(np.maximum(second / weight - mean * mean, 0)), gaps > 0


@kernel
def _add_rows(numbers: Array, weights: Array, start: int, stop: int, anchor: Array, sums: Array) -> None:
    """`_add_moments` to the last bit, with eight columns' sums held in registers."""
    for top in range(start, stop, _BLOCK_ROWS):
        for j in range(0, len(anchor), _LANES):
            weight, first = load(sums[0], j, _LANES), load(sums[1], j, _LANES)
            second, gaps = load(sums[2], j, _LANES), load(sums[3], j, _LANES)
            for i in range(top, min(top + _BLOCK_ROWS, stop)):
                row_weight = splat(weights[np.uintp(i)] if len(weights) else 1.0, _LANES)
                prefetch(numbers, (i + _BLOCK_ROWS) * numbers.shape[1] + j)
                value = convert(load(numbers, i * numbers.shape[1] + j, _LANES), np.float64) - load(anchor, j, _LANES)
                present = value == value
                value = select(present, value, 0.0)
                weight += select(present, row_weight, 0.0)
                first += row_weight * value
                second += row_weight * value * value
                gaps = select(present, gaps, gaps + 1.0)
            for k, total in enumerate((weight, first, second, gaps)):
                store(sums[k], j, total)


@kernel
def _add_moments(
    numbers: Array,
    weights: Array,
    start: int,
    stop: int,
    anchor: Array,
    weight: Array,
    first: Array,
    second: Array,
    gaps: Array,
) -> None:
    for i in range(start, stop):
        row_weight = weights[np.uintp(i)] if len(weights) else 1.0
        for j in range(numbers.shape[1]):
            value = numbers[np.uintp(i), j] - anchor[j]
            present = value == value
            value = value if present else 0.0
            weight[j] += row_weight if present else 0.0
            first[j] += row_weight * value
            second[j] += row_weight * value * value
            gaps[j] += 0.0 if present else 1.0


def rescale(numbers: Array, anchor: Array, mean: Array, factor: Array, fill: Array, out: Array) -> bool:
    """Write ((number - anchor) - mean) * factor, or the fill, to the first columns of `out`; say if all are finite."""
    if not numbers.size:
        return True
    arrays = [frozen(array) for array in (numbers, anchor, mean, factor, fill)]

    def write(start: int, stop: int) -> bool:
        return _rescale(arrays[0], arrays[1], arrays[2], arrays[3], arrays[4], start, stop, out)

    return all(map_partitions(write, len(numbers), _rows_per_partition(out)))


@kernel
def _rescale(
    numbers: Array, anchor: Array, mean: Array, factor: Array, fill: Array, start: int, stop: int, out: Array
) -> bool:
    finite = True
    for i in range(start, stop):
        for j in range(numbers.shape[1]):
            value = numbers[np.uintp(i), j]
            out[np.uintp(i), j] = ((value - anchor[j]) - mean[j]) * factor[j] if value == value else fill[j]
            finite &= abs(out[np.uintp(i), j]) < np.inf
    return finite
