"""The whole job: from encoded targets to a search for each, within the time allowed."""

import time
from collections.abc import Callable
from itertools import zip_longest

import numpy as np
from scipy import sparse

from granum.auto.candidates import Family
from granum.auto.goals import Goal
from granum.auto.leaderboard import Leaderboard, LiveBoard
from granum.auto.plan import N_FOLDS
from granum.auto.search import Search
from granum.runtime.errors import GranumError, muted, warn
from granum.runtime.kernel import Array
from granum.runtime.seeds import generator
from granum.runtime.threads import deadline
from granum.sampling.design import Design
from granum.sampling.folds import Folds
from granum.sampling.partitioning import UNTESTED, quantile_strata
from granum.sampling.scores import indicators

_COARSE_QUANTILES = 10


def shared_folds(goals: list[Goal], groups: Array | None, times: Array | None, seed: int) -> Folds:
    labelled = np.logical_or.reduce([goal.labelled for goal in goals])
    keys = groups if times is None else times
    n_units = int(labelled.sum()) if keys is None else len(np.unique(keys[labelled]))
    if n_units < 2:
        what = "sample with a label" if keys is None else "group" if times is None else "time"
        raise GranumError(f"There is only 1 {what}. A held-out score needs two or more rows that differ in that.")
    n_folds, strata = min(N_FOLDS, n_units - (times is not None)), []
    for goal in goals:
        least_size = n_folds if groups is None and len(goals) == 1 else len(goal.y) // _COARSE_QUANTILES + 1
        own = np.zeros(len(goal.y), np.intp)
        known = goal.y[goal.labelled]
        own[goal.labelled] = known if goal.classes is not None else quantile_strata(known, least_size)
        strata.append(own)
    if len(goals) == 1:
        design = Design(np.where(labelled, strata[0], UNTESTED), groups=groups, times=times)
    else:
        labels = sparse.hstack([indicators(own, max(own.max() + 1, 2))[:, 1:] for own in strata], format="csr")
        design = Design(np.where(labelled, 0, UNTESTED), labels=labels, groups=groups, times=times)
    return design.folds(n_folds, generator(seed, N_FOLDS))


def run_searches(
    searches: list[Search], families: list[list[Family]], ends: float, board: Callable[[], Leaderboard]
) -> None:
    """Every target gets its first family before any gets its second, since the search may be cut short."""
    turns = [
        (search, family)
        for each_target in zip_longest(*families)
        for search, family in zip(searches, each_target, strict=True)
        if family is not None
    ]
    n_done, n_first = 0, sum(map(bool, families))
    try:
        with LiveBoard("Comparing learners", len(turns)) as live, muted(), deadline(ends):
            for search, family in turns:
                try:
                    search.try_family(family, (ends - time.monotonic()) / len(searches))
                except (
                    GranumError
                ):  # a table that one family cannot take, such as one with huge numbers, is the others'
                    if family.chosen:
                        raise
                n_done += 1
                if live.is_shown and len(searches) == 1:
                    live.text = repr(board())
                live.advance()
    except KeyboardInterrupt:
        if n_done < n_first:
            raise
        warn(f"Stopped after {n_done} of {len(turns)} learners. The model is the best blend of those.")
    except TimeoutError:
        if n_done < n_first:
            raise GranumError("No learner could be fitted within time_limit. Raise it, or use fewer rows.") from None
