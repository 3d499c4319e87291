"""One label's rules, by sequential covering with FOIL's gain; then their edges are softened, much as in FURIA.

A rule grows a condition at a time on the rows that no earlier rule covers. On each side of a number, its core then ends
at the last covered row that has the label, and its support at the first one beyond that lacks it; or, where labels are
noisy, some way further.
"""

from dataclasses import dataclass

import numpy as np

from granum.engines.blocks import Blocks
from granum.engines.rules.bins import Binned
from granum.engines.rules.model import Condition, Rule, feature_rows
from granum.engines.rules.search import best_condition, histogram
from granum.runtime.kernel import Array
from granum.runtime.threads import checkpoint

_PRIOR_ROWS, _PRIOR_SHARE = 2.0, 0.1  # of the m-estimate that prunes a rule, for a penalty of 1
_LEAST_LIFT = 2.0  # over the label's share, for a rule that is right less than half the time
_SLOPE_ODDS = 2.0  # against the label, among the rows under a slope, at which it ends
_PORTRAIT_WORDS = 20


@dataclass(frozen=True)
class Limits:
    max_rules: int
    max_conditions: int
    penalty: float


@dataclass(frozen=True, eq=False)
class Covering:
    binned: Binned
    has: Array  # (rows,) whether each has the label
    weights: Array
    limits: Limits

    def rules(self, label: int, rows: Array) -> list[Rule]:
        """For these rows, in the order in which they were found."""
        rules: list[Rule] = []
        lacking, having = self._totals(rows)
        share = having / (lacking + having or 1)
        prior_rows = self.limits.penalty * (_PRIOR_ROWS + _PRIOR_SHARE * having)
        while len(rules) < self.limits.max_rules and self.has[rows].any():
            lacking, having = self._totals(rows)
            is_last = len(rules) + 1 == self.limits.max_rules > 1
            tests = {} if is_last and having > lacking else self._grow(rows, share, prior_rows)
            conditions, covered = self._soften(tests, rows)
            lacking, having = self._totals(rows[covered])
            certainty = having / (lacking + having)
            if certainty <= (min(0.5, _LEAST_LIFT * share) if conditions else 0.5):
                if conditions and (rest := self._totals(rows))[1] > rest[0]:
                    rules.append(Rule(label, (), rest[1] / sum(rest), sum(rest)))
                break
            rules.append(Rule(label, conditions, certainty, lacking + having))
            rows = rows[~covered]
        return rules

    def _totals(self, rows: Array) -> tuple[float, float]:
        lacking, having = np.bincount(self.has[rows], self.weights[rows], 2).tolist()
        return lacking, having

    def _grow(self, rows: Array, share: float, prior_rows: float) -> dict[int, Array]:
        """For each feature that the rule tests, the bins that pass. It keeps the steps up to its best m-estimate."""
        tests: dict[int, Array] = {}
        best, best_value = tests, -1.0
        while True:
            checkpoint()
            lacking, having = self._totals(rows)
            if (value := (having + prior_rows * share) / (lacking + having + prior_rows)) > best_value:
                best, best_value = tests, value
            if not lacking:
                return best
            sums = histogram(self.binned, rows, self.has, self.weights)
            j, passes = best_condition(self.binned, sums, lacking, having, self.limits.penalty)
            if j < 0 or (j not in tests and len(tests) == self.limits.max_conditions):
                return best
            tests = tests | {j: passes & tests.get(j, True)}
            rows = rows[passes[self.binned.columns[j, rows]]]

    def _soften(self, tests: dict[int, Array], rows: Array) -> tuple[tuple[Condition, ...], Array]:
        """The conditions that rule out any row, and which rows are in all their cores."""
        binned, conditions = self.binned, []
        fails = {j: ~passes[binned.columns[j, rows]] for j, passes in tests.items()}
        n_failed = sum(fails.values(), np.zeros(len(rows), np.int32))
        # Each row that the rule gets wrong shows noise, and lets a slope run past one more row.
        patience = int(self._totals(rows[n_failed == 0])[0] / max(len(tests), 1))
        for j, passes in tests.items():
            is_near = n_failed == fails[j]  # no other condition rules it out
            near, is_out = rows[is_near], fails[j][is_near]
            n_failed -= fails[j]
            if self.has[near[is_out]].all():
                continue
            if binned.is_category[j]:
                conditions.append(Condition(int(binned.features[j]), levels=passes[binned.level_bins[j]]))
                n_failed += fails[j]
                continue
            values = binned.read(binned.features[j])[rows]
            corners = _trapezoid(values[is_near], is_out, self.has[near], self.weights[near], patience)
            if np.isfinite(corners).any():
                conditions.append(Condition(int(binned.features[j]), corners, float(binned.scales[j])))
                n_failed += (values < corners[1]) | (values > corners[2])
        return tuple(conditions), n_failed == 0


def _trapezoid(values: Array, is_out: Array, has: Array, weights: Array, patience: int) -> tuple[float, ...]:
    is_inside = ~is_out & ~np.isnan(values)
    if not is_inside.any():
        return -np.inf, -np.inf, np.inf, np.inf
    core = values[is_inside & has] if has[is_inside].any() else values[is_inside]

    def side(sign: int) -> tuple[float, float]:
        edge = (sign * core).max()
        beyond = np.flatnonzero(sign * values > edge)
        if has[beyond[is_out[beyond]]].all():
            return sign * np.inf, sign * np.inf
        beyond = beyond[np.argsort(sign * values[beyond])]
        # Equal values count together, so that their order does not matter.
        ends = np.flatnonzero(np.diff(values[beyond], append=np.inf))
        lacking, having = (np.cumsum(weights[beyond] * (has[beyond] == kind))[ends] for kind in (False, True))
        is_end = (lacking > np.minimum(patience, _SLOPE_ODDS * (having + 1))) | (lacking == lacking[-1])
        return sign * float(edge), float(values[beyond[ends[is_end.argmax()]]])

    return *side(-1)[::-1], *side(1)


def portrait(blocks: Blocks, has: Array, weights: Array, label: int) -> Rule:
    """The rule that describes a label's rows, where there are no others to tell them from.

    A number's core is its range, and fades over a quarter of that on either side. Of the sparse columns, only those
    that every row has are used.
    """
    own, (n_numbers, n_codes, _) = blocks.take(np.flatnonzero(has)), blocks.widths
    counts = np.empty(0) if own.sparse is None else (own.sparse != 0).sum(axis=0)
    shared = np.flatnonzero(counts == own.n_rows)[:_PORTRAIT_WORDS]
    features = np.concatenate([np.arange(n_numbers + n_codes), n_numbers + n_codes + shared])
    conditions = []
    for feature, values in zip(features.tolist(), feature_rows(own, features), strict=True):
        if not len(known := values[~np.isnan(values)]):
            continue
        if n_numbers <= feature < n_numbers + n_codes:
            levels = np.bincount(known.astype(np.intp), minlength=blocks.n_levels[feature - n_numbers]) > 0
            conditions += [] if levels.all() else [Condition(feature, levels=levels)]
        else:
            low, high = float(known.min()), float(known.max())
            margin = (high - low) / 4
            conditions.append(Condition(feature, (low - margin, low, high, high + margin), 2 * margin or 1.0))
    return Rule(label, tuple(conditions), 1.0, float(weights[has].sum()))
