"""What the report shows of one target. It is summaries alone, so a saved model can hold it."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from granum.auto.findings import Finding, find_flaws
from granum.auto.head import Evidence, HeldOut
from granum.auto.probing import Effect, column_effects
from granum.evaluation.representativeness import Space
from granum.learners.tree import DecisionTreeClassifier, DecisionTreeRegressor
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.runtime.seeds import generator
from granum.table.schema import Schema
from granum.table.source import Source

Points = tuple[tuple[float, ...], ...]

MOST_EXAMINED = 6  # targets
_MOST_CLASSES, _BINS, _BIN_ROWS = 12, 10, 20
_LEAST_ROWS = 30  # with fewer, a closer look would show only noise
_SAMPLED_ROWS, _TREE_ROWS = 1000, 20_000


@dataclass(frozen=True)
class Diagnosis:
    scores: dict[str, float]  # held out
    classes: tuple[int, ...] = ()  # the commonest
    confusion: Points = ()  # their rows by (true, predicted), with a last column for any other class
    calibration: Points = ()  # (mean probability, share that came true)
    selective: Points = ()  # (share of rows answered, accuracy, least probability), the surest first
    residuals: Points = ()  # (mean prediction, then the 10th, 50th and 90th percentiles of the error)
    findings: tuple[Finding, ...] = ()
    effects: tuple[Effect, ...] = ()
    overfitting: dict[str, tuple[float, ...]] = field(default_factory=dict)  # on training rows, and on held-out ones
    outside: dict[str, float] = field(default_factory=dict)  # the `share` of far rows, and the score in and `outside`
    tree: str = ""

    def check(self) -> None:
        widths = (
            (self.calibration, 2),
            (self.selective, 3),
            (self.residuals, 4),
            (self.confusion, len(self.classes) + 1),
        )
        if len(self.confusion) != len(self.classes) or any(len(row) != width for rows, width in widths for row in rows):
            raise GranumError("its diagnosis is damaged")

    def check_against(self, schema: Schema, n_classes: int) -> None:
        classes = [*self.classes, *(effect.of_class for effect in self.effects if effect.of_class is not None)]
        if any(each.column >= schema.n_columns for each in self.effects) or not set(classes) <= set(range(n_classes)):
            raise GranumError("its diagnosis does not match its columns and classes")


def summarise(evidence: Evidence) -> Diagnosis:
    """All that needs no further fit."""
    target, held_out = evidence.target, evidence.model
    y, found = target.y[held_out.rows], Diagnosis({name: m.value for name, m in evidence.measures(held_out).items()})
    weights = np.ones(len(y)) if target.weights is None else target.weights[held_out.rows]
    if target.classes is None:
        parts, errors = _bins(held_out.predicted), y - held_out.predicted
        rows = [(np.median(held_out.predicted[p]), *np.quantile(errors[p], [0.1, 0.5, 0.9])) for p in parts]
        return replace(found, residuals=_points(rows))
    common = np.sort(np.argsort(-np.bincount(y, minlength=target.n_classes), kind="stable")[:_MOST_CLASSES])
    places = np.full(target.n_classes, len(common))
    places[common] = np.arange(len(common))
    confusion = np.zeros((len(common) + 1,) * 2)
    np.add.at(confusion, (places[y], places[held_out.decided]), 1)
    about = (
        held_out.predicted.argmax(axis=1) if target.n_classes > 2 else np.full(len(y), evidence.head.decision.positive)
    )
    chances, came_true = held_out.predicted[np.arange(len(y)), about], y == about
    calibration = [[np.average(each[p], weights=weights[p]) for each in (chances, came_true)] for p in _ranges(chances)]
    sureness = held_out.predicted[np.arange(len(y)), held_out.decided]
    order = np.argsort(-sureness, kind="stable")
    answered, right = np.cumsum(weights[order]), np.cumsum((weights * (y == held_out.decided))[order])
    ends = np.unique(np.ceil(np.arange(2, 21) / 20 * len(y)).astype(int) - 1)
    selective = np.column_stack([answered / answered[-1], right / answered, sureness[order]])[ends]
    return replace(
        found,
        classes=tuple(common.tolist()),
        confusion=_points(confusion[:-1]),
        calibration=_points(calibration),
        selective=_points(selective),
    )


def examine(
    found: Diagnosis, evidence: Evidence, source: Source, grouped: bool, timed: bool, seed: int
) -> Iterator[Diagnosis]:
    """Ever fuller diagnoses, so that the last stands if time runs out."""
    if is_enough := evidence.target.n_labelled >= _LEAST_ROWS and evidence.head.learned:
        yield (found := replace(found, effects=column_effects(evidence, seed)))
    for finding in find_flaws(evidence, found.effects, source, grouped or not is_enough, timed or not is_enough, seed):
        yield (found := replace(found, findings=(*found.findings, finding)))
    if is_enough:
        yield (found := replace(found, overfitting=_overfitting(evidence, seed)))
        yield (found := replace(found, tree=_small_tree(evidence, seed)))
        yield replace(found, outside=_outside(evidence, seed))


def _points(rows: Any) -> Points:
    return tuple(map(tuple, np.array(rows, float).tolist()))


def _bins(values: Array) -> list[Array]:
    return np.array_split(np.argsort(values, kind="stable"), min(max(len(values) // _BIN_ROWS, 1), _BINS))


def _ranges(chances: Array) -> list[Array]:
    """Tenths of the probability, joined until each has rows enough. Equal counts would hide a rare class."""
    order, ends = np.argsort(chances, kind="stable"), [0]
    for end in np.searchsorted(chances[order], np.arange(1, _BINS) / _BINS):
        ends += [end] * int(min(end - ends[-1], len(order) - end) >= _BIN_ROWS)
    return np.split(order, ends[1:])


def _plain_scores(evidence: Evidence, rows: Array) -> dict[str, float]:
    predicted = evidence.witness.blend().predict(evidence.target.table.take(rows))
    decided = predicted if predicted.ndim == 1 else evidence.head.decision.decide(predicted)
    measures = evidence.measures(HeldOut(rows, predicted, decided))
    return {name: measures[name].value for name in ("accuracy", "log_loss", "rmse", "r2") if name in measures}


def _some(evidence: Evidence, rows: Array, most: int, seed: int) -> Array:
    return np.sort(generator(seed, 3).permutation(rows[evidence.target.labelled[rows]])[:most])


def _overfitting(evidence: Evidence, seed: int) -> dict[str, tuple[float, ...]]:
    trained = _plain_scores(evidence, _some(evidence, evidence.witness.contest.sample.train, _SAMPLED_ROWS, seed))
    held_out = evidence.measures(evidence.model)
    return {name: (score, held_out[name].value) for name, score in trained.items()}


def _small_tree(evidence: Evidence, seed: int) -> str:
    target, rows = evidence.target, _some(evidence, np.arange(len(evidence.target.y)), _TREE_ROWS, seed)
    options: dict[str, Any] = {
        "max_depth": 3,
        "max_leaf_nodes": 7,
        "min_samples_leaf": 0.02,
        "category_split": "binary",
    }
    tree = (
        DecisionTreeRegressor(pruning=None, **options)
        if target.classes is None
        else DecisionTreeClassifier(criterion="entropy", **options)
    )
    return tree._fit_encoded(target.table.take(rows), target.y[rows], target.weights_of(rows), target.classes).to_text()


def _outside(evidence: Evidence, seed: int) -> dict[str, float]:
    sample, table = evidence.witness.contest.sample, evidence.target.table
    space = Space(table.take(_some(evidence, sample.train, 5 * _SAMPLED_ROWS, seed)), True, seed)
    rows = _some(evidence, sample.test, 2 * _SAMPLED_ROWS, seed)
    is_far = space.nearest(table.take(rows))[0] > np.quantile(space.own_distances, 0.95) * (1 + 1e-6)
    sides = {side: rows[mask] for side, mask in (("inside", ~is_far), ("outside", is_far)) if mask.sum() >= _BINS}
    scores = {side: next(iter(_plain_scores(evidence, own).values())) for side, own in sides.items()}
    return {"share": float(is_far.mean()), **scores}
