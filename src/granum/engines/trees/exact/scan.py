"""The best cut of one list: tally the sums before each run, then rate a vector of cuts at a time."""

from typing import Any, NamedTuple

import numpy as np

from granum.engines.trees.exact.level import NARROW, SIZE, TARGET, UNIT, WEIGHT, Amounts, Rules
from granum.engines.trees.exact.lists import STARTS_RUN, count_gaps, count_runs, row_of
from granum.engines.trees.impurity import ENTROPY, GINI, information, variance_gain
from granum.runtime.kernel import Array, inline, signed
from granum.runtime.vector import (
    Vector,
    bits,
    convert,
    count_bits,
    greatest,
    lane,
    lane_numbers,
    least,
    load,
    prefetch,
    running_total,
    select,
    splat,
    store,
)

CANDIDATE = np.dtype(
    [
        ("gain", "f8"),  # in amounts times UNIT
        ("spread", "f8"),  # the entropy of the branches' weights, for the gain ratio
        ("source", "i8"),  # where a sparse feature's entries start, or the channel that ordered a category's levels
        ("feature", "i4"),
        ("cut", "i4"),  # how many runs lie before it; MULTIWAY for a branch a level
        ("gap_branch", "i4"),
        ("n_branches", "i4"),  # 0 if the feature has no valid split
    ]
)
MULTIWAY = -1
# NumPy's integers, since Numba would compile `scan` anew for each of Python's.
NO_ZEROS, OF_NUMBERS, OF_LEVELS = signed(-1), signed(0), signed(1)
RUNNING, GAPS, WHOLE, ZEROS = range(4)  # the rows of `Tally.sums`

Candidate = Any  # one element of a CANDIDATE array, inside a kernel

_LANES = 8
_CHUNK = 256
_AHEAD = 128  # entries that pass while a row comes from memory
_CACHED_PAIRS = 1 << 16  # a smaller node's rows are in the cache already
_CORNERS = 2 * _CHUNK + 2 * _LANES  # the four slots after those of any batch
_SLOTS = _CORNERS + _LANES
_ROUNDING = 1e-10  # well above that of any gain
_SLACK = 1 - 1e-9  # fractions of rows add up to a whole only to rounding


class Tally(NamedTuple):
    table: Array  # (channels * _SLOTS,) int64: the sums before each of a batch of cuts
    sums: Array  # (4, channels) int64


class NodeRows(NamedTuple):
    pairs: Array
    sizes: Array
    totals: Array
    width: int
    size_scale: float
    row_weight: float  # a weight of 1, as an amount times UNIT


def new_tally(amounts: Amounts) -> Tally:
    n_channels = amounts.totals.shape[1]
    return Tally(np.empty(n_channels * _SLOTS, np.int64), np.empty((4, n_channels), np.int64))


@inline
def node_rows(amounts: Amounts, bounds: Array, node: int) -> NodeRows:
    start, stop, summary, totals = bounds[node], bounds[node + 1], amounts.summaries[node], amounts.totals[node]
    pairs, sizes = amounts.pairs[2 * start : 2 * stop], amounts.sizes[start:stop]
    return NodeRows(pairs, sizes, totals, summary.width, summary.size_scale, totals[WEIGHT] * UNIT / summary.weight)


@inline
def add_up(entries: Array, rows: NodeRows, sums: Array) -> None:
    """Set `sums` to those of the listed rows."""
    pairs, weight, target, size = rows.pairs, 0, 0, 0
    if rows.width == NARROW:
        for entry in entries:
            at = np.uint64(2) * row_of(entry)
            weight, target = weight + pairs[at], target + pairs[at + np.uint64(1)]
        sums[TARGET] = target
    else:
        for channel in range(TARGET, rows.width):
            sums[channel] = 0
        for entry in entries:
            at = np.uint64(2) * row_of(entry)
            weight += pairs[at]
            sums[np.uint64(pairs[at + np.uint64(1)])] += pairs[at]
    if len(rows.sizes):
        for entry in entries:
            size += rows.sizes[row_of(entry)]
    sums[SIZE], sums[WEIGHT] = size if len(rows.sizes) else weight, weight


@inline
def least_size(rows: NodeRows, size: float) -> Any:
    return signed(min(size * _SLACK * rows.size_scale, 2 / UNIT))


@inline
def surprise(part: float, whole: float) -> float:
    """A part's term in the entropy of a whole."""
    return part / whole * np.log2(whole / part) if part > 0 else 0.0


@inline
def _fetch(ahead: Array, i: int, pairs: Array) -> None:
    if len(ahead):
        prefetch(pairs, np.uint64(2) * row_of(ahead[i]))


@inline
def _tally(
    entries: Array, ahead: Array, rows: NodeRows, with_sizes: bool, running: Array, table: Array, first: int
) -> int:
    """Note the running sums before each run, from slot `first` on. Returns the next free slot.

    `ahead` is empty, or as many later entries, whose rows are to be brought into the cache meanwhile.
    """
    pairs, slot, weight, target = rows.pairs, np.uint64(first), running[WEIGHT], running[TARGET]
    weights, targets = table[WEIGHT * _SLOTS :], table[TARGET * _SLOTS :]
    if rows.width == NARROW:
        for i in range(len(entries)):
            _fetch(ahead, i, pairs)
            entry = entries[i]
            at = np.uint64(2) * row_of(entry)
            weights[slot], targets[slot] = weight, target
            slot += np.uint64(entry & STARTS_RUN)
            weight, target = weight + pairs[at], target + pairs[at + np.uint64(1)]
        running[TARGET] = target
    else:
        last = first + count_runs(entries)
        for channel in range(TARGET, rows.width):
            for place in range(channel * _SLOTS + first, channel * _SLOTS + last + 1, _LANES):
                store(table, place, splat(np.int64(0), _LANES))
        for i in range(len(entries)):
            _fetch(ahead, i, pairs)
            entry = entries[i]
            at = np.uint64(2) * row_of(entry)
            weights[slot] = weight
            slot += np.uint64(entry & STARTS_RUN)
            weight += pairs[at]
            table[np.uint64(pairs[at + np.uint64(1)] * _SLOTS) + slot] += pairs[at]
        for channel in range(TARGET, rows.width):
            carried = running[channel]
            for place in range(channel * _SLOTS + first, channel * _SLOTS + last + 1, _LANES):
                sums = running_total(load(table, place, _LANES))
                store(table, place, sums + carried)
                carried += lane(sums, _LANES - 1)
            running[channel] = carried
    running[WEIGHT] = weight
    if with_sizes:
        place, size = first, running[SIZE]
        for entry in entries:
            table[np.uint64(SIZE * _SLOTS + place)] = size
            place, size = place + (entry & STARTS_RUN), size + rows.sizes[row_of(entry)]
        running[SIZE] = size
    return signed(slot)


@inline
def _sides(tally: Tally, channel: int, slot: int, gaps_left: int) -> tuple[Vector, Vector]:
    left = load(tally.table, channel * _SLOTS + slot, _LANES) + tally.sums[GAPS, np.uint64(channel)] * gaps_left
    return left, tally.sums[WHOLE, np.uint64(channel)] - left


@inline
def _real(amount: Vector) -> Vector:
    return convert(amount, np.float64) * UNIT


@inline
def _gains(tally: Tally, slot: int, gaps_left: int, width: int, criterion: int) -> Vector:
    """The gains of a vector of cuts. For entropy, the node's own is still to be added."""
    left, right = _sides(tally, WEIGHT, slot, gaps_left)
    if criterion == ENTROPY:
        gain = splat(0.0, _LANES)
        for channel in range(WEIGHT, width + (width == NARROW)):
            first, second = _sides(tally, min(channel, width - 1), slot, gaps_left)
            if channel == width:  # the other of two classes
                first, second = left - first, right - second
            gain += (information(_real(first)) + information(_real(second))) * (-1.0 if channel == WEIGHT else 1.0)
        return gain
    left_weight, right_weight = _real(left), _real(right)
    if width == NARROW:
        first, second = _sides(tally, TARGET, slot, gaps_left)
        return variance_gain(left_weight, _real(first), right_weight, _real(second)) * (1.0 + (criterion == GINI))
    gain = splat(0.0, _LANES)
    for channel in range(TARGET, width):  # `variance_gain` for each class, with one division for all
        first, second = _sides(tally, channel, slot, gaps_left)
        contrast = _real(first) * right_weight - _real(second) * left_weight
        gain += contrast * contrast
    return gain / (left_weight * right_weight * (left_weight + right_weight))


@inline
def _rate(
    tally: Tally, start: int, stop: int, gaps_left: int, width: int, criterion: int, size_channel: int, min_size: int
) -> tuple[float, int, int]:
    """The best gain among a span of slots, the first slot that has it, and how many cuts are valid."""
    best, best_slots, n_valid = splat(-np.inf, _LANES), splat(np.int32(0), _LANES), 0
    for first in range(start, stop, _LANES):
        slots = lane_numbers(_LANES) + first
        left, right = _sides(tally, size_channel, first, gaps_left)
        valid = (slots < stop) & (left >= min_size) & (right >= min_size)
        gains = _gains(tally, first, gaps_left, width, criterion)
        better = valid & (gains > best)
        best, best_slots = select(better, gains, best), select(better, slots, best_slots)
        n_valid += count_bits(bits(valid))
    gain = greatest(best)
    return gain, least(select(best == gain, best_slots, _SLOTS)), n_valid


@inline
def _mark_corners(table: Array, last: int) -> None:
    """A batch's sums of the target, and of the weight less the target, both rise: so its cuts lie in a box.

    A gain is convex in those sums, so no cut does better than the best corner.
    """
    for corner in range(4):
        one, other = last * (corner & 1), last * (corner >> 1)
        target, rest = table[TARGET * _SLOTS + one], table[WEIGHT * _SLOTS + other] - table[TARGET * _SLOTS + other]
        at = _CORNERS + corner
        table[SIZE * _SLOTS + at] = table[SIZE * _SLOTS + one]
        table[WEIGHT * _SLOTS + at], table[TARGET * _SLOTS + at] = target + rest, target


@inline
def entropy_of(sums: Array, width: int) -> float:
    whole, entropy = sums[WEIGHT] * UNIT, 0.0
    for channel in range(TARGET, width + (width == NARROW)):
        part = sums[channel] if channel < width else sums[WEIGHT] - sums[TARGET]
        entropy += surprise(part * UNIT, whole)
    return entropy * whole


@inline
def scan(
    entries: Array,
    zeros_at: int,
    kind: int,
    floor: float,
    rows: NodeRows,
    rules: Rules,
    tally: Tally,
    out: Candidate,
) -> None:
    """Put the best cut of a list in `out`, if any is valid. Cuts that gain less than `floor` may be passed over.

    Unless `zeros_at` is NO_ZEROS, the node's unlisted rows, whose sums are in ZEROS, are a run at that place.
    """
    sums, width, start = tally.sums, rows.width, count_gaps(entries)
    add_up(entries[:start], rows, sums[GAPS])
    for channel in range(width):
        sums[RUNNING, channel], sums[WHOLE, channel] = 0, rows.totals[channel] - sums[GAPS, channel] * rules.fractions
    min_leaf, corrected = rules.min_leaf, rules.cautious and kind == OF_NUMBERS
    if corrected:
        min_leaf = max(min_leaf, min(0.1 * sums[WHOLE, SIZE] / rows.size_scale / rules.n_classes, 25.0))
    limited = min_leaf > 1 or rules.fractions
    with_sizes, min_size = limited and len(rows.sizes) > 0, max(least_size(rows, min_leaf), 1) if limited else 1
    n_directions = 2 if start and not rules.fractions else 1
    criterion = rules.criterion
    own = entropy_of(sums[WHOLE], width) if criterion == ENTROPY else 0.0
    gain, slot, n_valid = 0.0, 0, 0
    best, cut, gap_branch, left, n_cuts, count, n_rated = -np.inf, 0, 0, 0, 0, signed(0), 0
    while start < len(entries) or start == zeros_at:
        if start == zeros_at:
            for channel in range(width):
                tally.table[channel * _SLOTS + count] = sums[RUNNING, channel]
                sums[RUNNING, channel] += sums[ZEROS, channel]
            count, zeros_at = count + 1, NO_ZEROS
        else:
            stop = min(start + _CHUNK, zeros_at if zeros_at > start else len(entries))
            fetches = len(rows.pairs) > _CACHED_PAIRS and stop + _AHEAD <= len(entries)
            ahead = entries[start + _AHEAD : (stop + _AHEAD) * fetches]
            count, start = _tally(entries[start:stop], ahead, rows, with_sizes, sums[RUNNING], tally.table, count), stop
        if count >= _CHUNK - _LANES or (start == len(entries) and start != zeros_at):
            screens, channel = width == NARROW and count > 4 * _LANES, SIZE if with_sizes else WEIGHT
            if screens:
                _mark_corners(tally.table, count - 1)
            for gaps_left in range(n_directions):
                for first, stop in ((_CORNERS, _CORNERS + 4 * screens), (0, count)):
                    if first < stop:
                        gain, slot, n_valid = _rate(tally, first, stop, gaps_left, width, criterion, channel, min_size)
                        if first and n_valid == 4 and gain + _ROUNDING < max(best, floor - own):
                            gain, n_valid = -np.inf, count
                            break
                n_cuts += n_valid
                if gain > best:
                    best, cut, gap_branch = gain, n_rated + slot, 1 - gaps_left
                    left = tally.table[WEIGHT * _SLOTS + slot] + sums[GAPS, WEIGHT] * gaps_left
            count, n_rated = 0, n_rated + count
    if best == -np.inf:
        return
    whole, right = rows.totals[WEIGHT], sums[WHOLE, WEIGHT] - left
    best = max(best + own, 0.0)
    if rules.by_ratio:
        out.spread = surprise(left, whole) + surprise(right, whole) + surprise(whole - left - right, whole)
        best -= np.log2(n_cuts) * rows.row_weight if corrected else 0.0
    out.gain, out.cut, out.n_branches = best, cut, 2
    out.gap_branch = gap_branch if n_directions == 2 else signed(right > left)
