"""Choosing, tuning and blending learners for one target.

Families are tried one after another, and each one's winners are fitted at once. So a whole model, with its held-out
predictions, stands ready after every family, should time run out.
"""

import math
import time
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from granum.auto.blend import Blend, Judge, pool
from granum.auto.candidates import Candidate, Family
from granum.auto.plan import Check, Contest, Plan, Sample
from granum.auto.target import Scale, Target, ask
from granum.learners.unlabelled import UNLABELLED
from granum.runtime.kernel import Array
from granum.runtime.threads import parallel_map

_SCREENING_ROWS = 1500  # enough to tune on, and to see that a candidate is weak
_HOPELESS = 2.0  # times the loss of the blend so far: such a family is not tuned
_LEAST_WEIGHT = 0.03  # as a share of all; a lighter member is not worth its time
_LEAST_GAIN = 0.5  # that a step of tuning must bring, in rows' worth of loss; and at least this share of all of it
_LEAST_SHARE = 0.003
_MORE_ROUNDS = 0.6  # the best number of rounds grows with about this power of the rows
_TUNING_SHARE = 0.15  # the last step, the other checks and the fits on more rows take the rest
_SURE = 2.0  # standard errors by which unlabelled rows must help


@dataclass(frozen=True)
class Member:
    candidate: Candidate
    learner: Any  # fitted on its contest's sample; kept only if someone will ask it about other rows
    said: Array  # about that sample's test rows


@dataclass(frozen=True)
class Standing:
    """Where one contest stands."""

    contest: Contest
    scale: Scale
    members: tuple[Member, ...] = ()
    weights: Array | None = field(default_factory=lambda: np.zeros(1))
    tried: tuple[Candidate, ...] = ()  # the best of each family

    def blend(self) -> Blend:
        return Blend(tuple(member.learner for member in self.members), self.weights, self.scale)

    def held_out(self) -> Array:
        said = [member.said for member in self.members]
        return pool(said, self.weights, self.scale, len(self.contest.sample.test))


class Search:
    def __init__(self, target: Target, plan: Plan) -> None:
        self.target = target
        self.standings = [Standing(each, target.scale(each.sample.train)) for each in (plan.final, *plan.scored)]
        self._said: dict[tuple[Candidate, Sample], Array] = {}
        self._tuning_ends = math.inf
        self._paused: dict[Sample, list[Any]] = {}
        self._fits: dict[tuple[Any, ...], tuple[Array, Array]] = {}

    def try_family(self, family: Family, seconds: float = math.inf) -> None:
        """Change every standing, or if this raises, none. Tuning ends early enough to be done in about `seconds`."""
        self._tuning_ends = time.monotonic() + seconds * _TUNING_SHARE
        try:
            proposals = [self._propose(standing, family) for standing in self.standings]
        finally:
            self._paused.clear()
        self.standings = parallel_map(lambda k: self._settle(*proposals[k], keep=k < 2), range(len(proposals)))

    def checked(self, standing: Standing) -> tuple[Array, Array]:
        """The rows of a contest's checks, and its blend's predictions for them."""
        return self._pooled(
            [m.candidate for m in standing.members], standing.weights, standing.contest.checks, standing
        )

    def screened(self, candidates: list[Candidate]) -> tuple[Array, Array]:
        """The rows on which the saved model's candidates were tuned, and the best blend of some of them."""
        final = self.standings[0]
        checks = _screening(final.contest.checks)
        plain = bool(candidates) and candidates[0].family.as_it_is
        return self._pooled(candidates, None if plain else self._fit(candidates, checks, final.scale)[0], checks, final)

    def _pooled(
        self, candidates: list[Candidate], weights: Array | None, checks: tuple[Check, ...], standing: Standing
    ) -> tuple[Array, Array]:
        rows = np.concatenate([check.rows for check in checks])
        return rows, pool(
            [self._ask(candidate, checks) for candidate in candidates], weights, standing.scale, len(rows)
        )

    def _propose(self, standing: Standing, family: Family) -> tuple[Standing, list[Candidate]]:
        """The standing with new weights, and the candidates that they are for."""
        checks, scale = standing.contest.checks, standing.scale
        chosen = [member.candidate for member in standing.members]
        if family.as_it_is:
            return replace(standing, weights=None, tried=(Candidate(family, ()),)), [Candidate(family, ())]
        if not checks:
            return standing, chosen
        first = _screening(checks)
        rival = self._fit(chosen, first, scale)[1].sum() if chosen else np.inf
        best = self._tune(family, first, scale, rival)
        standing = replace(standing, tried=(*standing.tried, best))
        if not _are_heavy(self._fit([*chosen, best], first, scale)[0])[-1]:
            return standing, chosen
        weights, losses = self._fit(candidates := [*chosen, best], checks, scale)
        if family.semi_supervised and not _is_sure(self._fit(chosen, checks, scale)[1] - losses, checks):
            return standing, chosen
        if not (heavy := _are_heavy(weights)).all():
            candidates = [candidate for candidate, is_heavy in zip(candidates, heavy, strict=True) if is_heavy]
            weights = self._fit(candidates, checks, scale)[0]
        return replace(standing, weights=weights), candidates

    def _tune(self, family: Family, checks: tuple[Check, ...], scale: Scale, rival: float) -> Candidate:
        def loss(candidate: Candidate) -> float:
            return float(self._fit([candidate], checks, scale)[1].sum())

        best = Candidate(family, family.start)
        least_gain = max(_LEAST_GAIN / len(np.unique(np.concatenate([check.rows for check in checks]))), _LEAST_SHARE)
        if loss(best) > _HOPELESS * rival and "n_estimators" not in family.ladders:
            return best
        for ladder in range(len(family.ladders)):
            start = best
            for step in (1, -1):
                while (other := best.stepped(ladder, step)) and time.monotonic() < self._tuning_ends:
                    if not loss(other) < (1 - least_gain) * loss(best):
                        break
                    best = other
                if best != start:
                    break
        return best

    def _fit(self, candidates: list[Candidate], checks: tuple[Check, ...], scale: Scale) -> tuple[Array, Array]:
        if (key := (*candidates, checks)) not in self._fits:
            target, rows = self.target, np.concatenate([check.rows for check in checks])
            judge = Judge(target.y[rows], target.weights_of(rows), scale, target.absolute, len(np.unique(rows)))
            self._fits[key] = judge.fit([self._ask(candidate, checks) for candidate in candidates])
        return self._fits[key]

    def _ask(self, candidate: Candidate, checks: tuple[Check, ...]) -> Array:
        def learn_and_ask(sample: Sample) -> None:
            learner = candidate.learner()
            if hasattr(learner, "_resuming") and list(candidate.family.ladders) == ["n_estimators"]:
                learner._resuming(self._paused.setdefault(sample, []))
            self._said[candidate, sample] = self._learn_and_ask(learner, candidate, sample)

        parallel_map(learn_and_ask, [c.sample for c in checks if (candidate, c.sample) not in self._said])
        return np.concatenate([self._said[candidate, check.sample][check.places] for check in checks])

    def _settle(self, standing: Standing, candidates: list[Candidate], keep: bool) -> Standing:
        fitted, sample = {member.candidate: member for member in standing.members}, standing.contest.sample
        for candidate in candidates:
            if candidate not in fitted:
                learner = candidate.learner()
                if "n_estimators" in candidate.family.ladders:
                    growth = len(sample.train) / len(standing.contest.checks[0].sample.train)
                    learner.n_estimators = round(learner.n_estimators * growth**_MORE_ROUNDS)
                said = self._learn_and_ask(learner, candidate, sample)
                fitted[candidate] = Member(candidate, learner if keep else None, said)
        return replace(standing, members=tuple(fitted[candidate] for candidate in candidates))

    def _learn_and_ask(self, learner: Any, candidate: Candidate, sample: Sample) -> Array:
        target, rows = self.target, sample.train
        rows = rows if candidate.family.semi_supervised else rows[target.labelled[rows]]
        y = np.where(target.labelled[rows], target.y[rows], UNLABELLED).astype(target.y.dtype)
        table = target.table if len(rows) == target.table.n_rows else target.table.take(rows)
        learner._fit_encoded(table, y, target.weights_of(rows), target.classes)
        return ask(learner, target.table.take(sample.test), candidate.family.as_it_is)


def _screening(checks: tuple[Check, ...]) -> tuple[Check, ...]:
    return checks[: np.searchsorted(np.cumsum([len(check.places) for check in checks]), _SCREENING_ROWS) + 1]


def _are_heavy(weights: Array) -> Array:
    return weights[:-1] > _LEAST_WEIGHT * max(weights[:-1].sum(), 0.1)


def _is_sure(gains: Array, checks: tuple[Check, ...]) -> bool:
    rows = np.unique(np.concatenate([check.rows for check in checks]), return_inverse=True)[1]
    by_row = np.bincount(rows, gains)
    return bool(by_row.mean() > _SURE * by_row.std() / len(by_row) ** 0.5)
