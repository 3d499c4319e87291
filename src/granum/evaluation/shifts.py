"""How far one column has moved between two summaries, and how likely chance alone was to move it so far.

A distance is a difference between two shares of rows, so it runs from 0 to 1 whatever the column holds.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from granum.evaluation.summaries import ColumnSummary, Counted
from granum.runtime.kernel import Array
from granum.table.columns import CategoryColumn, Column, DateColumn, NumberColumn, TextColumn

_LEAST_EXPECTED = 5  # rows in a cell, for the chi-square law to hold
_MOST_CELLS, _FEW_VALUES, _BARS = 50, 10, 10


class Shift(NamedTuple):
    distance: float
    chance: float  # the p-value
    detail: str
    is_later: bool = False  # whether the values have only moved upward


Profile = tuple[tuple[str, float, float], ...]  # a name, and its share of the old and of the new rows


def compare(
    column: Column, old: ColumnSummary, new: Counted, n_old: int, n_new: int, is_time: bool
) -> tuple[list[Shift], Profile]:
    """The shift in the column's gaps, and then those in its values."""
    present = np.array([old.n_present, new.summary.n_present])
    gaps = np.array([n_old, n_new]) - present
    shifts = [_in_share("blank or unreadable", gaps, present)]
    profile: list[tuple[str, float, float]] = []
    if present.all():
        if isinstance(column, CategoryColumn):
            shifts += _in_levels(column, old, new)
            profile = _commonest(*_level_counts(column, old, new), present)
        elif isinstance(column, TextColumn):
            words = [column.words[item] for item in old.items]
            counts = np.array([old.counts, new.summary.counts])
            shifts += [
                _in_ranges(old, new, lambda length: f"{length:,.0f}", "length"),
                *_in_words(words, counts, present),
            ]
            profile = _commonest(words, counts, present, with_rest=False)
        else:
            shifts.append(_in_ranges(old, new, _speller(column), "times" if is_time else "values"))
            profile = _by_range(old, new.summary, _speller(column))
    scale = present / [n_old, n_new]
    profile = [(name, float(one * scale[0]), float(other * scale[1])) for name, one, other in profile]
    return shifts, (*profile, *[("(blank)", float(1 - scale[0]), float(1 - scale[1]))] * bool(gaps.any()))


def _chance_of_any(counts: Array, totals: Array) -> float:
    """An exact test of each column of (2, items) counts. Rows fall on each side like coin tosses, or more evenly."""
    counts, shares = counts[:, counts.any(axis=0)], (totals / totals.sum())[:, None]
    tails = np.where(counts > 0, special.betainc(counts, counts[::-1] + 1, shares), 1)
    return min(2 * max(counts.shape[1], 1) * float(tails.min(initial=1)), 1.0)


def _chance_of_counts(counts: Array) -> float:
    """For (2, cells) counts of rows: the exact test of each cell, and Pearson's of the large cells together."""
    totals, cells = counts.sum(axis=1), _large_cells(counts, _LEAST_EXPECTED)
    if cells.shape[1] < 2:
        return _chance_of_any(counts, totals)
    expected = np.outer(totals, cells.sum(axis=0) / totals.sum())
    pearson = float(special.chdtrc(cells.shape[1] - 1, np.sum((cells - expected) ** 2 / expected)))
    return min(2 * _chance_of_any(counts, totals), 2 * pearson, 1.0)


def _large_cells(counts: Array, least_expected: float) -> Array:
    """With the small cells merged. They are chosen by both sides together, which favours neither."""
    pooled, totals = counts.sum(axis=0), counts.sum(axis=1)
    least = least_expected * totals.sum() / totals.min()
    order = np.argsort(-pooled, kind="stable")
    n_kept = min(int(np.count_nonzero(pooled >= least)), _MOST_CELLS)
    if 0 < pooled[order[n_kept:]].sum() < least:
        n_kept = max(n_kept - 1, 0)
    cells = np.column_stack([counts[:, order[:n_kept]], counts[:, order[n_kept:]].sum(axis=1)])
    return cells[:, cells.any(axis=0)]


def _percent(share: float) -> str:
    return f"{share:.1%}" if 0 < share < 0.1 or 0.99 < share < 1 else f"{share:.0%}"


def _change(what: str, shares: Array) -> str:
    return f"{what}: {_percent(shares[0])} -> {_percent(shares[1])}"


def _in_share(what: str, have: Array, lack: Array) -> Shift:
    shares = have / (have + lack)
    return Shift(float(np.ptp(shares)), _chance_of_counts(np.column_stack([have, lack])), _change(what, shares))


def _level_counts(column: CategoryColumn, old: ColumnSummary, new: Counted) -> tuple[list[str], Array]:
    unseen = np.array([[0] * len(new.unseen), list(new.unseen.values())], np.int64)
    return [*column.levels, *new.unseen], np.hstack([[old.counts, new.summary.counts], unseen])


def _in_levels(column: CategoryColumn, old: ColumnSummary, new: Counted) -> list[Shift]:
    names, counts = _level_counts(column, old, new)
    present = np.array([old.n_present, new.summary.n_present])
    if not counts.any(axis=1).all():
        return []
    shares, cells = counts / present[:, None], _large_cells(counts, 1) / present[:, None]
    changes = np.abs(shares[1] - shares[0])
    distance, most = max(np.abs(cells[1] - cells[0]).sum() / 2, changes.max()), int(changes.argmax())
    shifts = [Shift(float(distance), _chance_of_counts(counts), _change(f"{names[most]!r:.40}", shares[:, most]))]
    # As many new rows should have an unseen level as old rows had a level to themselves (Good and Turing).
    rare = np.array([np.count_nonzero(counts[0] == 1), counts[1, counts[0] == 0].sum()])
    if rare[1] / present[1] > rare[0] / present[0]:
        found = _in_share("", rare / 2, (present - rare) / 2)  # halved, since such rows come in clumps
        example = names[int(np.argmax(counts[1] * (counts[0] == 0)))]
        detail = f"{_percent(rare[1] / present[1])} are new levels, such as {example!r:.40}"
        shifts.append(found._replace(detail=detail))
    return shifts


def _in_words(words: list[str], counts: Array, present: Array) -> list[Shift]:
    if not words:
        return []
    shares = counts / present[:, None]
    most = int(np.ptp(shares, axis=0).argmax())
    chance = _chance_of_any(counts, present)
    return [
        Shift(float(np.ptp(shares[:, most])), chance, _change(f"with the word {words[most]!r:.40}", shares[:, most]))
    ]


def _in_ranges(old: ColumnSummary, new: Counted, spell: Callable[[float], str], what: str) -> Shift:
    """Kuiper's distance: the most that any range of values has gained or lost. It sees a change of spread too."""
    counts = np.array([old.ranges, new.summary.ranges])
    totals = counts.sum(axis=1)
    below = counts.cumsum(axis=1) / totals[:, None]
    later, earlier = float(np.max(below[0] - below[1])), float(np.max(below[1] - below[0]))
    if np.count_nonzero(counts[0]) <= _FEW_VALUES <= totals[0] / 2:
        chance = _chance_of_counts(counts)
    else:
        root = float(np.prod(totals / totals.sum()) * totals.sum()) ** 0.5
        squares = np.square(np.arange(1, 20) * max((root + 0.155 + 0.24 / root) * (later + earlier), 0.4))
        chance = min(float(2 * np.sum((4 * squares - 1) * np.exp(-2 * squares))), 1.0)  # Stephens's series
    return Shift(later + earlier, chance, _describe(old, new, below, spell, what), earlier <= later / 4)


def _describe(old: ColumnSummary, new: Counted, below: Array, spell: Callable[[float], str], what: str) -> str:
    if what == "times":
        ends = [" to ".join(dict.fromkeys(map(spell, each[[0, -1]]))) for each in (old.edges, new.percentiles)]
        return " -> ".join(ends)
    medians = [
        spell(old.edges[np.searchsorted(below[0, 1::2], 0.5)]),
        spell(new.percentiles[len(new.percentiles) // 2]),
    ]
    # The range that gained most runs from the low point of the difference to its high point, or round the ends.
    difference = np.concatenate([[0], below[1] - below[0]])
    start, stop = sorted((int(difference.argmin()), int(difference.argmax())))
    if start == stop:
        return "no change"
    shares = np.diff(np.hstack([np.zeros((2, 1)), below])[:, [start, stop]])[:, 0]
    if shares[0] > 0.5 and (start == 0 or stop == below.shape[1]):  # the other tail is the news
        (start, stop), shares = (0, start) if start else (stop, below.shape[1]), (1 - shares).round(12)
    change = _change(f"{what} {_range_name(old.edges, start, stop, spell)}", shares)
    return change if medians[0] == medians[1] else f"median {medians[0]} -> {medians[1]}; {change}"


def _range_name(edges: Array, start: int, stop: int, spell: Callable[[float], str]) -> str:
    """For the cells of `ranges` from `start` up to `stop`. An odd cell is an edge itself."""
    low = None if start == 0 else spell(edges[(start - 1) // 2])
    high = None if stop > 2 * len(edges) else spell(edges[(stop - 1) // 2])
    if stop - start == 1 and start % 2:
        return f"of {low}"
    if start % 2 and not stop % 2 and low is not None and high is not None:
        return f"{low} to {high}"
    words = [f"{'from' if start % 2 else 'over'} {low}"] * (low is not None)
    return " and ".join(words + [f"{'under' if stop % 2 else 'up to'} {high}"] * (high is not None))


def _speller(column: Column) -> Callable[[float], str]:
    def number(value: float) -> str:
        value += column.offset if isinstance(column, NumberColumn) else 0
        return f"{value:z,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:z.4g}"

    def date(seconds: float) -> str:
        return str(np.datetime64(int(np.clip(seconds, -1e15, 1e15)), "s").astype("M8[D]"))

    return date if isinstance(column, DateColumn) else number


def _by_range(old: ColumnSummary, new: ColumnSummary, spell: Callable[[float], str]) -> list[tuple[str, float, float]]:
    """Shares of what lies below the old values, of their tenths, and of what lies above."""
    shares = np.array([old.ranges / old.n_present, new.ranges / new.n_present])
    tenths = np.searchsorted(shares[0].cumsum()[1::2], np.arange(1, _BARS) / _BARS - 1e-9)
    last_edges = tenths if len(old.edges) > _BARS else np.arange(len(old.edges))
    starts = np.unique([0, 1, *(2 * last_edges + 2), len(old.ranges) - 1])
    bars = []
    for start, stop in zip(starts.tolist(), [*starts[1:].tolist(), len(old.ranges)], strict=True):
        if len(used := np.flatnonzero(shares[:, start:stop].any(axis=0))):
            name = _range_name(old.edges, start + int(used[0]), start + int(used[-1]) + 1, spell)
            bars.append((name.removeprefix("of "), shares[0, start:stop].sum(), shares[1, start:stop].sum()))
    return bars


def _commonest(
    names: list[str], counts: Array, present: Array, with_rest: bool = True
) -> list[tuple[str, float, float]]:
    shares = counts / present[:, None]
    order = np.argsort(-(shares.sum(axis=0) if with_rest else np.ptp(shares, axis=0)), kind="stable")
    rest = shares[:, order[_BARS:]].sum(axis=1)
    bars = [(names[item], shares[0, item], shares[1, item]) for item in order[:_BARS]]
    return bars + [("(others)", rest[0], rest[1])] * (with_rest and len(order) > _BARS)
