"""What a split must respect, as plain arrays, and the hold-out or the folds that do."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy import sparse

from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.sampling.balancing import even_out
from granum.sampling.folds import Folds
from granum.sampling.partitioning import UNTESTED, cut_runs, deal, hold_out, hold_out_evenly, nested, training_counts
from granum.sampling.periods import time_folds

_SIZE_FIRST = 10  # with groups, a part's size counts this many times as much as its mix
_MOST_DRAWS = 1000


@dataclass(frozen=True, eq=False)
class Design:
    """Times overrule all else but groups, and groups come before the proportions."""

    strata: Array  # (rows,) from 0, or UNTESTED for a row without a label
    subclasses: Array | None = None  # (rows,) from 0 within each stratum
    labels: Any = None  # sparse (rows, labels): each is kept in proportion
    groups: Array | None = None  # (rows,) from 0
    times: Array | None = None  # (rows,) numbers
    order: Literal["shuffled", "fixed", "draw"] = "shuffled"

    @property
    def labelled(self) -> Array:
        return self.strata != UNTESTED

    def hold_out(self, n_train: int, random: np.random.Generator) -> Folds:
        """One fold, which leaves `n_train` of the labelled rows for training, or as nearly as groups and times let."""
        labelled = self.labelled
        n_labelled = int(labelled.sum())
        shares = np.array([n_train, n_labelled - n_train]) / n_labelled
        if self.times is not None:
            return time_folds(self.times, self.groups, labelled, shares)
        if self.groups is not None:
            is_test = self._by_group(self.groups, shares, random) == 1
            return Folds(np.where(is_test, 0, UNTESTED), 1, labelled, groups=self.groups)
        if self.order != "shuffled":
            is_test = self._in_order(shares, random) == 1
        elif self.labels is not None:
            sets = self._label_sets(random)
            is_test = hold_out_evenly(np.where(labelled, 0, UNTESTED), sets, np.array([n_train]), random)
            is_test = self._by_label(is_test, shares, random) == 1
        elif self.subclasses is not None:
            counts = training_counts(np.bincount(self.strata[labelled]), n_train)
            is_test = hold_out_evenly(self.strata, self.subclasses, counts, random)
        else:
            is_test = hold_out(self.strata, n_train, random)
        return Folds(np.where(is_test, 0, UNTESTED), 1)

    def folds(self, n_folds: int, random: np.random.Generator) -> Folds:
        labelled, shares = self.labelled, np.full(n_folds, 1 / n_folds)
        if (n_labelled := int(labelled.sum())) < n_folds:
            raise GranumError(f"{n_folds} folds are more than the {n_labelled} labelled rows. Use fewer folds.")
        if self.times is not None:
            return time_folds(self.times, self.groups, labelled, np.full(n_folds + 1, 1 / (n_folds + 1)))
        if self.groups is not None:
            return Folds(self._by_group(self.groups, shares, random), n_folds, labelled, groups=self.groups)
        if self.order != "shuffled":
            return Folds(self._in_order(shares, random), n_folds)
        if self.labels is not None:
            dealt = deal(np.where(labelled, self._label_sets(random), UNTESTED), n_folds, random)
            return Folds(self._by_label(dealt, shares, random), n_folds)
        return Folds(deal(self._finest_strata(), n_folds, random), n_folds)

    def _finest_strata(self) -> Array:
        return self.strata if self.subclasses is None else nested(self.strata, self.subclasses)

    def _spread(self, of_labelled: Array) -> Array:
        parts = np.full(len(self.strata), UNTESTED)
        parts[self.labelled] = of_labelled
        return parts

    def _in_order(self, shares: Array, random: np.random.Generator) -> Array:
        n_rows, edges = int(self.labelled.sum()), np.cumsum(shares[:-1])
        if self.order == "fixed":
            return self._spread(np.searchsorted(edges, (np.arange(n_rows) + 0.25) / n_rows))
        for _ in range(_MOST_DRAWS):
            parts = np.searchsorted(edges, random.random(n_rows))
            if np.bincount(parts, minlength=len(shares)).all():
                return self._spread(parts)
        raise GranumError(f"A draw for each of {n_rows} rows leaves one of {len(shares)} parts empty. Use by='random'.")

    def _label_sets(self, random: np.random.Generator) -> Array:
        """A number that rows with the same labels share. Dealing by it starts with the combinations even too."""
        return np.unique(self.labels @ random.random(self.labels.shape[1]), return_inverse=True)[1]

    def _by_label(self, parts: Array, shares: Array, random: np.random.Generator) -> Array:
        rows = np.flatnonzero(self.labelled)
        return self._spread(even_out(self.labels[rows], parts[rows], shares, random, resize=False))

    def _by_group(self, groups: Array, shares: Array, random: np.random.Generator) -> Array:
        """Each row's part. A group without a label is UNTESTED."""
        rows = np.flatnonzero(self.labelled)
        present, units, sizes = np.unique(groups[rows], return_inverse=True, return_counts=True)
        if len(present) < len(shares):
            raise GranumError(
                f"The labelled rows are in {len(present)} group{'s' * (len(present) > 1)}, too few for {len(shares)}"
                f" parts. {'Use fewer folds' if len(present) > 1 else 'Split without groups'}."
            )
        ones = np.ones(len(rows))
        if self.labels is None:
            holdings = sparse.csr_array((ones, (units, self._finest_strata()[rows])))
        else:
            holdings = sparse.csr_array((ones, (units, np.arange(len(rows))))) @ self.labels[rows]
        holdings = sparse.hstack([holdings, sizes[:, None] * (_SIZE_FIRST * max(holdings.sum() / len(rows), 1))])
        parts = np.full(groups.max() + 1, UNTESTED)
        parts[present] = even_out(holdings, _fill_in_turn(sizes, shares, random), shares, random, resize=True)
        return parts[groups]


def _fill_in_turn(sizes: Array, shares: Array, random: np.random.Generator) -> Array:
    """A part for each group, filling one part after another in random order. Each gets at least one."""
    order = random.permutation(len(sizes))
    return np.searchsorted(cut_runs(sizes[order], shares), np.argsort(order), side="right")
