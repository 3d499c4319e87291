"""What would make a held-out score a lie."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from granum.auto.head import Evidence
from granum.auto.probing import Effect, row_losses
from granum.auto.target import Target
from granum.evaluation.representativeness import fingerprints
from granum.learners.forest import RandomForestClassifier, RandomForestRegressor
from granum.meta.members import with_features
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.runtime.seeds import generator
from granum.sampling.keys import group_codes, moments
from granum.table.columns import Column
from granum.table.encoded import EncodedTable
from granum.table.encoding import listing
from granum.table.names import names_a_time, names_an_identifier
from granum.table.source import Source
from granum.table.spelling import spell

_GIVEN_AWAY = 0.03  # of the baseline's squared error is all that is left
_SMALL_CLASS = 10
_MANY_COPIES, _VARIED = 0.03, 0.1  # in a table with fewer distinct rows than that share, equal rows are chance
_LEAST_ENTITIES, _MOST_TRIALS, _TRIAL_ROWS, _TRIAL_PARTS = 20, 3, 6000, 3
_LOST_SKILL, _SURE = 0.08, 3  # of the baseline's squared error, and in standard errors


@dataclass(frozen=True)
class Finding:
    kind: str  # "leak", "duplicates", "entity", "time" or "small classes"
    columns: tuple[str, ...]
    message: str

    def __str__(self) -> str:
        return self.message

    def check(self) -> None:
        """Nothing computes with it."""


def find_flaws(
    evidence: Evidence, effects: tuple[Effect, ...], source: Source, grouped: bool, timed: bool, seed: int
) -> Iterator[Finding]:
    """The cheapest come first, since time may run out."""
    target = evidence.target
    yield from _small_classes(target, evidence.head.name)
    if not evidence.head.learned:
        return
    yield from _duplicates(evidence)
    trial = _Trial(target, seed)
    yield from _leaks(evidence, effects, trial)
    if not timed and target.table.schema.named:
        yield from _ignored_structure(target, source, trial, grouped)


def _small_classes(target: Target, name: str | None) -> Iterator[Finding]:
    if target.classes is None:
        return
    counts = np.bincount(target.y[target.labelled], minlength=target.n_classes)
    if len(small := np.flatnonzero(counts < _SMALL_CLASS)):
        classes, of = listing(spell(target.classes[small].tolist())), f" of {name!r}" * bool(name)
        subject = f"The class {classes}{of} has" if len(small) == 1 else f"The classes {classes}{of} each have"
        message = f"{subject} fewer than {_SMALL_CLASS} rows, too few to score. The scores say little about such rows."
        yield Finding("small classes", (name,) if name else (), message)


def _duplicates(evidence: Evidence) -> Iterator[Finding]:
    target, sample = evidence.target, evidence.witness.contest.sample
    prints = fingerprints(target.table)
    share = np.isin(prints[sample.test], prints[sample.train[target.labelled[sample.train]]]).mean()
    if share >= _MANY_COPIES and len(np.unique(prints)) >= _VARIED * len(prints):
        yield Finding(
            "duplicates",
            (),
            f"{share:.0%} of the held-out rows have a duplicate among the training rows. Unless new rows will repeat"
            " old ones as often, the score is too good: drop the duplicates.",
        )


def _leaks(evidence: Evidence, effects: tuple[Effect, ...], trial: "_Trial") -> Iterator[Finding]:
    y, table = evidence.target.y[evidence.model.rows], evidence.target.table
    ours, trivial = (row_losses(y, each.predicted).sum() for each in (evidence.model, evidence.baseline))
    for effect in effects[:8] if ours < 2 * _GIVEN_AWAY * trivial else ():
        alone = with_features(table.feature_columns == effect.column, trial.table)
        if trial.left_over(trial.at_random, alone).mean() < _GIVEN_AWAY:
            name = table.schema.names[effect.column]
            yield Finding(
                "leak",
                (name,),
                f"{name!r} by itself gives the target away. If it is not known before the target is, the score is a"
                f" lie: leave it out with roles={{{name!r}: 'ignored'}}.",
            )


def _ignored_structure(target: Target, source: Source, trial: "_Trial", grouped: bool) -> Iterator[Finding]:
    columns, usual = list(enumerate(target.table.schema.records)), None
    clocks = [(j, column) for j, column in columns if column.role == "date" or names_a_time(column.name)]
    owners = sorted(
        (pair for pair in columns if _may_be_entity(pair[1])), key=lambda p: not names_an_identifier(p[1].name)
    )
    for kind, candidates in (("time", clocks), ("entity", [] if grouped else owners)):
        for position, column in candidates[:_MOST_TRIALS]:
            try:
                values = source.column(position).take(trial.rows)
                splits = trial.in_order(moments(values)) if kind == "time" else trial.by_owner(group_codes(values))
            except GranumError:  # a time with gaps gives no order
                continue
            if not splits:
                continue
            usual = trial.left_over(trial.at_random) if usual is None else usual
            # A forest does badly beyond the times it has seen, even where time is of no account.
            without = with_features(trial.table.feature_columns != position, trial.table)
            strict = min(trial.left_over(splits), trial.left_over(splits, without), key=np.nanmean)
            tested = ~np.isnan(strict)
            losses, before = (strict - usual)[tested], usual[tested].mean()
            if losses.mean() > max(_LOST_SKILL, _SURE * losses.std() / len(losses) ** 0.5) and before < 1 - _LOST_SKILL:
                yield _structure_finding(kind, column.name, before, strict[tested].mean())
                break


def _may_be_entity(column: Column) -> bool:
    return names_an_identifier(column.name) or len(getattr(column, "levels", ())) >= _LEAST_ENTITIES


def _structure_finding(kind: str, name: str, usual: float, strict: float) -> Finding:
    fall = f"a trial model explains {max(1 - strict, 0):.0%} of the variation, against {1 - usual:.0%} in random folds"
    if kind == "time":
        message = f"On rows that are later by {name!r}, {fall}. To predict the future, pass time={name!r}."
    else:
        message = f"On unseen values of {name!r}, {fall}. If new rows will have new ones, pass group={name!r}."
    return Finding(kind, (name,), message)


Splits = list[tuple[Array, Array]]


class _Trial:
    """A quick forest, which remembers whatever can be remembered, on a sample of the labelled rows."""

    def __init__(self, target: Target, seed: int) -> None:
        self._target, self._random = target, generator(seed, 2)
        self.rows = np.sort(self._random.permutation(np.flatnonzero(target.labelled))[:_TRIAL_ROWS])
        self.table, self._y = target.table.take(self.rows), target.y[self.rows]
        self.at_random = self._parted(self._random.permutation(len(self.rows)))

    def _parted(self, keys: Array) -> Splits:
        parts = range(_TRIAL_PARTS)
        splits = [(np.flatnonzero(keys % _TRIAL_PARTS != k), np.flatnonzero(keys % _TRIAL_PARTS == k)) for k in parts]
        return [(train, test) for train, test in splits if len(train) and len(test)]

    def by_owner(self, owners: Array) -> Splits:
        is_repeated = _LEAST_ENTITIES <= owners.max() + 1 <= 0.8 * len(owners)
        return self._parted(self._random.permutation(owners.max() + 1)[owners]) if is_repeated else []

    def in_order(self, times: Array) -> Splits:
        is_late = times > np.quantile(times, 1 - 1 / _TRIAL_PARTS, method="lower")
        return (
            [(np.flatnonzero(~is_late), np.flatnonzero(is_late))] if is_late.sum() >= max(len(times) / 10, 30) else []
        )

    def left_over(self, splits: Splits, table: EncodedTable | None = None) -> Array:
        """Each test row's squared error, as a share of the baseline's mean on all rows. The others' are NaN."""
        table, y, classes = table or self.table, self._y, self._target.classes
        predicted = np.full(len(y) if classes is None else (len(y), len(classes)), np.nan)
        for train, test in splits:
            forest = RandomForestRegressor(20, max_features=0.4) if classes is None else RandomForestClassifier(20)
            forest._fit_encoded(table.take(train), y[train], None, classes)
            predicted[test] = (forest.predict if classes is None else forest.predict_proba)(table.take(test))
        trivial = (
            np.full(len(y), y.mean())
            if classes is None
            else np.tile(np.bincount(y, None, len(classes)) / len(y), (len(y), 1))
        )
        return row_losses(y, predicted) / (row_losses(y, trivial).mean() or 1)
