"""All that is learned about one target, and the held-out evidence for it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import ndtri, softmax

from granum.auto.blend import Blend
from granum.auto.decisions import Decision, Wish
from granum.auto.leaderboard import BASELINE, BLEND, Entry
from granum.auto.search import Search, Standing
from granum.auto.spread import Spread, fit_spread
from granum.auto.target import Target
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.sampling import scores
from granum.sampling.intervals import Measure, estimate
from granum.table.encoded import EncodedTable

CLASS_METRICS = ("log_loss", "accuracy", "balanced_accuracy", "f1", "roc_auc")
AMOUNT_METRICS = ("rmse", "mae", "r2")
_LOWER_IS_BETTER = ("log_loss", "rmse", "mae")
_FEW_UNITS = 10  # too few groups or stretches of time to say how much they vary
_BY_CHANCE = 0.005  # that some target seems to beat its baseline when none does


@dataclass(frozen=True)
class Head:
    name: str | None
    classes: Array | None
    blend: Blend
    decision: Decision
    spread: Spread | None
    learned: bool  # whether it beats the baseline on held-out rows by more than chance would
    n_labelled: int
    used_unlabelled: bool | None  # None if there were none to try

    def predict(self, table: EncodedTable) -> Array:
        predicted = self.blend.predict(table)
        return predicted if self.classes is None else self.classes.take(self.decision.decide(predicted))

    def check(self) -> None:
        scale, costs, positive = self.blend.scale, self.decision.costs, self.decision.positive
        if self.classes is None:
            fits = bool(scale.unit) and not any(hasattr(member, "classes_") for member in self.blend.members)
        else:
            fits = (
                not scale.unit
                and self.classes.shape == scale.prior.shape
                and all(np.array_equal(vars(member).get("classes_", ()), self.classes) for member in self.blend.members)
                and (costs is None or costs.shape == 2 * self.classes.shape)
                and (positive is None or 0 <= positive < len(self.classes))
            )
        if not fits:
            raise GranumError("its learners do not match its target")


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Predictions for rows that had no part in choosing, fitting, blending or calibrating what predicted them."""

    rows: Array
    predicted: Array  # probabilities or amounts
    decided: Array  # class codes, or the amounts again


@dataclass(frozen=True, eq=False)
class Evidence:
    """What a fit knows of one target, and a saved model does not: it has a value for each row."""

    target: Target
    head: Head
    metric: str
    model: HeldOut
    baseline: HeldOut
    units: Array | None  # for each held-out row: those that are not independent share a number
    trained_share: float  # of the labelled rows, for the models that were scored
    witness: Standing  # one of those models, with the rows that it learned from and was scored on

    def measures(self, held_out: HeldOut) -> dict[str, Measure]:
        return _measures(self.target, held_out, self.head.decision)

    def estimates(self, held_out: HeldOut) -> dict[str, Any]:
        """The chosen metric comes first."""
        measures, share = self.measures(held_out), self.trained_share if held_out is self.model else None
        names = sorted(measures, key=lambda name: name != self.metric)
        return {name: tuple(estimate(measures[name], self.units, trained_share=share)) for name in names}


def conclude(
    name: str | None, search: Search, wish: Wish, metric: str, units: Array | None, n_targets: int
) -> Evidence:
    """`units` has a number for each row of the table."""
    target, (final, *scored) = search.target, search.standings
    rows = np.concatenate([standing.contest.sample.test for standing in scored])
    model = _joined(rows, [(each.held_out(), _decision(search, each, wish)) for each in scored], target)
    trivial = [replace(each, members=(), weights=np.zeros(1)) for each in scored]
    baseline = _joined(rows, [(each.held_out(), _plain(each, wish)) for each in trivial], target)
    units = None if units is None else np.unique(units[rows], return_inverse=True)[1]
    trained = np.mean([target.labelled[each.contest.sample.train].sum() for each in scored]) / target.n_labelled
    spread = None
    if target.classes is None:
        blocks, weights = target.table.blocks.take(rows), target.weights_of(rows)
        parts = np.arange(len(rows)) if units is None else units
        spread = fit_spread(blocks, target.y[rows], model.predicted, weights, parts, _shrink(search, model, trained))
    semi = [candidate for candidate in final.tried if candidate.family.semi_supervised]
    used = any(member.candidate in semi for member in final.members) if semi else None
    learned = _beats(target, model, baseline, units, -ndtri(_BY_CHANCE / n_targets))
    head = Head(
        name, target.classes, final.blend(), _decision(search, final, wish), spread, learned, target.n_labelled, used
    )
    return Evidence(target, head, metric, model, baseline, units, float(trained), scored[0])


def entries(name: str | None, search: Search, wish: Wish, metric: str) -> list[Entry]:
    """The leaderboard's lines, best first."""
    final, target = search.standings[0], search.target
    if not final.contest.checks:
        return []
    chosen, shares = (
        [member.candidate for member in final.members],
        np.ones(1) if final.weights is None else final.weights[:-1],
    )
    weights = dict(zip(chosen, (shares / (shares.sum() or 1)).tolist(), strict=True))
    lines = [(each.family.name, [each], weights.get(each, 0.0), each.settings) for each in final.tried]
    found = []
    for learner, candidates, weight, settings in [
        *[(BLEND, chosen, 0.0, {})] * (len(chosen) > 1),
        *lines,
        (BASELINE, [], 0.0, {}),
    ]:
        rows, predicted = search.screened(candidates)
        decision = _granted(wish, target, final, (rows, predicted))
        measure = _measures(target, _joined(rows, [(predicted, decision)], target), decision).get(metric)
        found.append(Entry(name, learner, measure.value if measure else 0.0, weight, settings))
    return sorted(found, key=lambda entry: entry.score if metric in _LOWER_IS_BETTER else -entry.score)


def _decision(search: Search, standing: Standing, wish: Wish) -> Decision:
    checked = search.checked(standing) if wish.needs_rows and standing.contest.checks else None
    return _granted(wish, search.target, standing, checked)


def _granted(wish: Wish, target: Target, standing: Standing, checked: tuple[Array, Array] | None) -> Decision:
    if checked is None or not wish.needs_rows:
        return _plain(standing, wish)
    rows, predicted = checked
    return wish.grant(softmax(standing.scale.prior), (target.y[rows], predicted, target.weights_of(rows)))


def _plain(standing: Standing, wish: Wish) -> Decision:
    """The decision as far as it takes no held-out rows."""
    return wish.grant(softmax(standing.scale.prior), None)


def _joined(rows: Array, parts: list[tuple[Array, Decision]], target: Target) -> HeldOut:
    predicted = np.concatenate([part for part, _ in parts])
    if target.classes is None:
        return HeldOut(rows, predicted, predicted)
    return HeldOut(rows, predicted, np.concatenate([decision.decide(part) for part, decision in parts]))


def _measures(target: Target, held_out: HeldOut, decision: Decision) -> dict[str, Measure]:
    y, weights = target.y[held_out.rows], target.weights_of(held_out.rows)
    if target.classes is None:
        return scores.number_measures(y, held_out.predicted, weights)
    measures = scores.class_measures(y, held_out.decided, held_out.predicted, weights, decision.positive)
    if decision.costs is not None:
        measures["cost"] = scores.mean_error(decision.costs[y, held_out.decided], weights)
    return measures


def _beats(target: Target, model: HeldOut, baseline: HeldOut, units: Array | None, sure: float) -> bool:
    """By `sure` standard errors. A learner taken as it is may be badly calibrated, and so can win on accuracy too."""
    ours, trivial = (_measures(target, held_out, Decision()) for held_out in (model, baseline))
    for name, sign in (
        (("log_loss", -1), ("accuracy", 1)) if target.classes is not None else (("rmse", -1), ("mae", -1))
    ):
        a, b = ours[name], trivial[name]
        ratio = (b.scale / a.scale) ** (2 if a.root else 1)  # each is in a unit of its own
        influence: Array = a.influence - ratio * b.influence
        influence = influence if units is None or units.max() < _FEW_UNITS else np.bincount(units, influence)
        if sign * (a.size - ratio * b.size) > sure * np.sqrt(np.sum(influence**2)) + 1e-3 * ratio * b.size:
            return True
    return False


def _shrink(search: Search, model: HeldOut, trained_share: float) -> float:
    """The fall in error from the checks' models to the scored ones, carried on to the model of all rows."""
    final, y = search.standings[0], search.target.y
    if not final.contest.checks:
        return 1.0
    rows, predicted = search.checked(final)
    smaller = np.mean([len(check.sample.train) for check in final.contest.checks]) / len(final.contest.sample.train)
    errors = np.full(len(y), np.nan)
    errors[model.rows] = np.abs(model.predicted - y[model.rows])
    both = ~np.isnan(errors[rows])
    before, after = np.abs(predicted - y[rows])[both].sum(), errors[rows][both].sum()
    if not (before > after > 0 and smaller < 0.9 * trained_share):
        return 1.0
    return float(trained_share ** min(np.log(after / before) / np.log(smaller / trained_share), 0.5))
