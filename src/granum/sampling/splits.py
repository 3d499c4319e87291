"""Hold-out splits and folds that keep classes and labels in proportion, groups together and time in order."""

import math
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from numbers import Integral, Real
from typing import Any, ClassVar, TypeVar

import numpy as np
from sklearn.model_selection import BaseCrossValidator

from granum.runtime.errors import GranumError, warn
from granum.runtime.kernel import Array
from granum.runtime.seeds import RandomState, generator, root_seed
from granum.sampling.design import Design
from granum.sampling.folds import Folds
from granum.sampling.partitioning import UNTESTED, training_total
from granum.sampling.strata import By, Wishes
from granum.sampling.tables import count_rows, named_columns, select_columns, take_rows, without_columns
from granum.sampling.tasks import name_of
from granum.sampling.truth import open_truth

Table = TypeVar("Table")

_ROWS_IN_A_QUANTILE = 10


def split(
    table: Table,
    target: Any = None,
    *,
    test_size: float = 0.3,
    by: By = "auto",
    groups: Any = None,
    time: Any = None,
    subclasses: Any = None,
    random_state: RandomState = 0,
) -> tuple[Table, Table]:
    """Divide the rows of a table into a training and a test table of the same type, each in the original order.

    Parameters
    ----------
    table : dataframe, array, sparse matrix or list of rows
    target : column name or position, list of column names, or the values, optional
        What to keep in proportion. Rows where it is blank go to the training table, or with their group or time.
    test_size : float or int
        The share of the labelled rows to test on, or their number.
    by : {"auto", "class", "subclass", "labels", "quantile", "random", "draw", "fixed", "group", "time"}
        Split at random within each class, within the clusters of each class, with each label in proportion, within
        quantiles of the target, or over all rows; draw each row's side by itself; or take the first rows for training.
        "auto" goes by `time`, `groups` and the target.
    groups : column name or position, or the values, optional
        Rows that share a value stay on one side.
    time : column name or position, or the values, optional
        The test rows are all later than the training rows.
    subclasses : column name or position, or the values, optional
        Sub-classes to keep in proportion within each class, in place of clusters.
    random_state : int

    Examples
    --------
    >>> import granum as gr
    >>> train, test = gr.split({"kind": ["a"] * 50 + ["b"] * 30 + ["c"] * 20}, "kind")
    >>> [train["kind"].count(kind) for kind in "abc"]
    [35, 21, 14]
    >>> gr.split({"year": [2021, 2024, 2022, 2023]}, time="year", test_size=1)
    ({'year': [2021, 2022, 2023]}, {'year': [2024]})
    """
    train, test = split_rows(table, target, test_size, Wishes(by, groups, time, subclasses), random_state)
    return take_rows(table, train), take_rows(table, test)


def split_rows(table: Any, target: Any, test_size: Any, wishes: Wishes, random_state: RandomState) -> tuple[Array, ...]:
    """The positions of the rows that `split` gives."""
    n_rows, random = count_rows(table), generator(root_seed(random_state))
    if (positions := named_columns(table, target)) is not None:
        target = select_columns(table, positions)
    share = _test_share(test_size, n_rows)
    # A quantile large enough to be on both sides in proportion leaves the sizes exact.
    least_size = max(_ROWS_IN_A_QUANTILE, math.ceil(2 / min(share, 1 - share)))
    design = _design(table, target, positions or [], wishes, least_size, random)
    n_labelled = int(design.labelled.sum())
    total = n_labelled - int(test_size) if isinstance(test_size, Integral) else training_total(n_labelled, share)
    if not 0 < total < n_labelled:
        raise GranumError(f"test_size={test_size} of {n_labelled:,} labelled rows leaves one side empty.")
    fold = design.hold_out(total, random)
    train, test = fold.train(0), np.flatnonzero(fold.held_out != UNTESTED)
    if not len(test):
        raise GranumError("Every class has a single row, so none is left to test on. Pass by='random'.")
    if n_between := n_rows - len(train) - len(test):
        warn(f"{n_between:,} rows are on neither side: they are too late to train on, and their groups do train.")
    return train, test


def _design(
    table: Any, y: Any, hidden: list[int], wishes: Wishes, least_size: int, random: np.random.Generator
) -> Design:
    """`hidden` are the table's columns that are no features."""
    design = wishes.design(table, None if y is None else open_truth(y), name_of(y), least_size)
    if wishes.by != "subclass" or design.subclasses is not None:
        return design
    from granum.sampling.subclasses import find_subclasses

    return replace(design, subclasses=find_subclasses(without_columns(table, hidden), design.strata, random))


def _test_share(test_size: Any, n_rows: int) -> Fraction:
    if isinstance(test_size, Integral) and 0 < int(test_size) < n_rows:
        return Fraction(int(test_size), n_rows)
    if isinstance(test_size, Real) and 0 < float(test_size) < 1:
        return Fraction(str(test_size))  # 0.3 means 3/10, not the float nearest to it
    raise GranumError(
        f"test_size must be a share between 0 and 1, or a count below {n_rows:,} rows; got {test_size!r}."
    )


class SemiRandomKFold(BaseCrossValidator):
    """Folds that are random within each class, label set or quantile of the target. A scikit-learn splitter.

    Fold sizes differ by at most one row, overall and in each class. Each labelled row is tested once, and a row with a
    blank target is in every training set. Groups and time come before all that: a fold never learns from a group that
    it tests, nor from a row that is as late as one that it tests.

    Parameters
    ----------
    n_splits : int
    by : {"auto", "class", "subclass", "labels", "quantile", "random", "draw", "fixed", "group", "time"}
        As in `split`. "fixed" gives runs of neighbouring rows.
    groups, time, subclasses : name or position of a column of X, or the values, optional
        As in `split`. Groups may also be passed to the method `split`, as scikit-learn does.
    random_state : int

    Examples
    --------
    >>> import granum as gr
    >>> y = ["a", "a", "a", "a", "b", "b", None]
    >>> [sorted(y[row] for row in test) for _, test in gr.SemiRandomKFold(2).split(y, y)]
    [['a', 'a', 'b'], ['a', 'a', 'b']]
    >>> for train, test in gr.SemiRandomKFold(2, time="day").split({"day": [1, 2, 3, 4, 5, 6]}):
    ...     print(train, test)
    [0 1] [2 3]
    [0 1 2 3] [4 5]
    """

    __metadata_request__split: ClassVar[dict[str, bool]] = {"groups": True}

    def __init__(
        self,
        n_splits: int = 10,
        *,
        by: By = "auto",
        groups: Any = None,
        time: Any = None,
        subclasses: Any = None,
        random_state: RandomState = 0,
    ) -> None:
        if not isinstance(n_splits, int | np.integer) or n_splits < 2:
            raise GranumError(f"n_splits must be an integer of at least 2; got {n_splits!r}.")
        self.n_splits = n_splits
        self.by = by
        self.groups = groups
        self.time = time
        self.subclasses = subclasses
        self.random_state = random_state

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.n_splits

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[Array, Array]]:
        """The positions of the training rows and of the test rows, for each fold."""
        if groups is not None and self.groups is not None:
            raise GranumError("groups were given both to SemiRandomKFold and to its split. Give them once.")
        return iter(self._folds(X, y, replace(self._wishes(), groups=self.groups if groups is None else groups)))

    def _wishes(self) -> Wishes:
        return Wishes(self.by, self.groups, self.time, self.subclasses)

    def _folds(self, X: Any, y: Any, wishes: Wishes) -> Folds:
        random = generator(root_seed(self.random_state))
        return _design(X, y, [], wishes, self.n_splits, random).folds(self.n_splits, random)
