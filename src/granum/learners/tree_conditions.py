"""What a branch of a tree asks of a row, in the user's column and category names."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from granum.engines.trees.model import Trees
from granum.engines.trees.nodes import LEVEL_LIST, NUMBER, branch_count, feature_of, kind_of, set_words
from granum.runtime.kernel import Array
from granum.table.calendar import to_clock
from granum.table.columns import DateColumn, TextColumn
from granum.table.date_strings import SECOND
from granum.table.schema import Schema, _printable

_DIGITS = 6
_MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
_WEEKDAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday".split()  # noqa: SIM905


@dataclass(frozen=True)
class Condition:
    """The values of one feature that pass. A category's are its `levels`, or with `excluded` all but those."""

    feature: int
    gaps: bool
    above: float | None = None
    at_most: float = math.inf
    levels: frozenset[int] = frozenset()
    excluded: bool = True

    def __and__(self, other: "Condition") -> "Condition":
        if self.excluded and other.excluded:
            levels = self.levels | other.levels
        elif self.excluded or other.excluded:
            levels = other.levels - self.levels if self.excluded else self.levels - other.levels
        else:
            levels = self.levels & other.levels
        above = max((bound for bound in (self.above, other.above) if bound is not None), default=None)
        gaps, excluded = self.gaps and other.gaps, self.excluded and other.excluded
        return Condition(self.feature, gaps, above, min(self.at_most, other.at_most), levels, excluded)


def branch_conditions(tree: Trees, at: int) -> list[Condition]:
    """One for each branch of a split."""
    node = tree.nodes.view(np.recarray)[at]
    feature, gap_branch = int(feature_of(node)), int(node.test & 1)
    if kind_of(node) == NUMBER:
        threshold = float(node.value)
        return [Condition(feature, gap_branch == 0, at_most=threshold), Condition(feature, gap_branch == 1, threshold)]
    routes, listed = tree.routes[int(node.value) :], defaultdict(set)
    if kind_of(node) == LEVEL_LIST:
        gap_branch = int(routes[2])
        for entry in routes[3 : 3 + int(routes[0])].tolist():
            listed[entry & 0xFFFFFFFF].add(entry >> 32)
    else:
        words = routes[: set_words(tree.n_levels[feature - tree.n_numbers])].astype("<u8")
        listed[1 - gap_branch] = set(
            (np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little")) - 1).tolist()
        )
    others = Condition(feature, True, levels=frozenset().union(*listed.values()))
    return [
        others if branch == gap_branch else Condition(feature, False, levels=frozenset(listed[branch]), excluded=False)
        for branch in range(branch_count(node, tree.routes))
    ]


def number_text(value: float, digits: int = _DIGITS) -> str:
    """With at least `digits` significant digits, and every digit down to the tenths."""
    whole_digits = len(f"{abs(value):.0f}")
    return f"{value:.{max(digits, whole_digits + 1) if whole_digits < 16 else digits}g}"


class Wording:
    """Conditions as text. Gaps are mentioned for the features in `with_gaps`."""

    def __init__(self, tree: Trees, schema: Schema, with_gaps: Array) -> None:
        self._schema, self._with_gaps, self._n_numbers = schema, set(with_gaps.tolist()), tree.n_numbers
        cuts = tree.nodes[(tree.nodes["child"] != 0) & (tree.nodes["test"] & 6 == 2 * NUMBER)]
        self._cut_features, self._cut_values = cuts["test"] >> 3, cuts["value"]
        self._digits: dict[int, int] = {}

    def name(self, feature: int) -> str:
        return _printable(self._schema.feature_names[feature])

    def is_possible(self, condition: Condition) -> bool:
        """Whether a level of the training table meets a condition on a category."""
        return not condition.excluded or len(condition.levels) < len(self._schema.levels(condition.feature) or ())

    def text(self, condition: Condition, most_levels: float = math.inf) -> str:
        feature = condition.feature
        column = self._schema.columns[self._schema.feature_columns[feature]]
        name, levels = self.name(feature), self._schema.levels(feature)
        part = self._schema.feature_names[feature][len(column.name) + 2 :]
        if isinstance(column, DateColumn) and part == "elapsed)":
            name = _printable(column.name)
        gaps = " (or missing)" * (condition.gaps and feature in self._with_gaps)
        if condition.above == math.inf or (levels is not None and not self.is_possible(condition)):
            return f"{name} is missing"
        if condition.above is None and condition.at_most == math.inf and not condition.levels:
            return f"{name} is not missing"
        if levels is not None:
            return f"{name} is {self._choice(condition, levels, most_levels)}{gaps}"
        if isinstance(column, TextColumn):
            verb = "has little or no" if condition.above is None else "has"
            return f'{_printable(column.name)} {verb} "{_printable(part)}" ({self._range("weight", condition)})'
        if isinstance(column, DateColumn):
            return self._date_range(name, part[:-1], column.zone, condition) + gaps
        return self._range(name, condition) + gaps

    def _choice(self, condition: Condition, levels: tuple[str, ...], most: float) -> str:
        if condition.feature < self._n_numbers:  # an ordered category, cut by rank
            ranks = frozenset(_whole_numbers(condition, 0, len(levels) - 1))
            condition = replace(condition, levels=ranks, excluded=False)
        codes, excluded = condition.levels, condition.excluded
        if excluded and len(levels) - len(codes) <= max(len(codes), 3):
            codes, excluded = frozenset(range(len(levels))) - codes, False
        names = [_printable(levels[code]) for code in sorted(codes)]
        if len(names) > most:
            names[int(most) - 1 :] = [f"... {len(names) - int(most) + 1:,} more"]
        if len(names) == 1:
            return f"{'not ' * excluded}{names[0]}"
        return f"{'not ' * excluded}in {{{', '.join(names)}}}"

    def _range(self, name: str, condition: Condition) -> str:
        if (feature := condition.feature) not in self._digits:  # enough to tell the feature's thresholds apart
            cuts = np.unique(self._cut_values[self._cut_features == feature]).tolist()
            distinct = (d for d in range(_DIGITS, 17) if len({number_text(cut, d) for cut in cuts}) == len(cuts))
            self._digits[feature] = next(distinct, 17)
        show = partial(number_text, digits=self._digits[feature])
        return _between(name, condition, show, rounded_up=lambda bound: float(show(bound)) > bound)

    def _date_range(self, name: str, part: str, zone: str | None, condition: Condition) -> str:
        if part == "elapsed":
            return _between(name, condition, lambda seconds: _moment(seconds, zone))
        if part == "hour":
            return _between(name, condition, lambda hours: _moment(hours * 3600, None)[11:] or "00:00")
        names = {"month": _MONTHS, "weekday": _WEEKDAYS}.get(part) or list(map(str, range(1, 32)))
        span = _whole_numbers(condition, 1, len(names))
        first, last = names[span.start - 1], names[span.stop - 2]
        return f"{name} is {first}" if first == last else f"{name} is {first} {'or' if len(span) == 2 else 'to'} {last}"


def _whole_numbers(condition: Condition, first: int, last: int) -> range:
    start = first if condition.above is None else math.floor(min(max(condition.above, first - 1), last - 1)) + 1
    return range(start, math.floor(max(min(condition.at_most, last), start)) + 1)


def _between(
    name: str, condition: Condition, show: Callable[[float], str], rounded_up: Callable[[float], bool] = lambda _: False
) -> str:
    """A threshold that is shown rounded up is itself on the upper side: that between 0.1 and 0.3 is just under 0.2."""
    low, high = condition.above, condition.at_most
    if low is not None and high == math.inf:
        return f"{name} {'>=' if rounded_up(low) else '>'} {show(low)}"
    start = "" if low is None else f"{show(low)} {'<=' if rounded_up(low) else '<'} "
    return f"{start}{name} {'<' if rounded_up(high) else '<='} {show(high)}"


def _moment(seconds: float, zone: str | None) -> str:
    """On the column's own clock, without the parts at the end that are zero."""
    moments = np.array([round(seconds * SECOND)], np.int64)
    text = str((to_clock(moments, zone) if zone else moments).view("M8[us]")[0]).replace("T", " ")
    return text.rstrip("0").removesuffix(".").removesuffix(":00").removesuffix(" 00:00")
