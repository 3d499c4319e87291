"""Hold-out splits and folds that keep each class, or each range of a numeric target, in proportion."""

import math
from collections.abc import Iterator
from fractions import Fraction
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np
from sklearn.model_selection import BaseCrossValidator

from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.runtime.seeds import RandomState, generator, root_seed
from granum.sampling.partitioning import UNTESTED, deal, hold_out, training_total
from granum.sampling.strata import By, strata_of
from granum.sampling.tables import count_rows, find_column, take_rows
from granum.sampling.tasks import name_of
from granum.table.source import open_table

Table = TypeVar("Table")

_ROWS_IN_A_QUANTILE = 10


def split(
    table: Table, target: Any = None, *, test_size: float = 0.3, by: By = "auto", random_state: RandomState = 0
) -> tuple[Table, Table]:
    """Divide the rows of a table into a training and a test table of the same type, each in the original order.

    Parameters
    ----------
    table : dataframe, array, sparse matrix or list of rows
    target : column name, position or column of values, optional
        What to keep in proportion. Rows where it is blank all go to the training table.
    test_size : float or int
        The share of the labelled rows to test on, or their number.
    by : {"auto", "class", "quantile", "random"}
        Split at random within each class, within quantiles of the target, or over all rows. "auto" goes by the target.
    random_state : int

    Examples
    --------
    >>> import granum as gr
    >>> train, test = gr.split({"kind": ["a"] * 50 + ["b"] * 30 + ["c"] * 20}, "kind")
    >>> [train["kind"].count(kind) for kind in "abc"]
    [35, 21, 14]
    """
    n_rows, name = count_rows(table), name_of(target)
    if isinstance(target, str | Integral):
        source = open_table(table)
        position = find_column(source, target)
        target, name = source.column(position), source.names[position] if source.names else None
    share = _test_share(test_size, n_rows)
    # A quantile large enough to be on both sides in proportion leaves the sizes exact.
    strata = strata_of(target, name, n_rows, by, max(_ROWS_IN_A_QUANTILE, math.ceil(2 / min(share, 1 - share))))
    n_labelled = int(np.count_nonzero(strata != UNTESTED))
    total = n_labelled - int(test_size) if isinstance(test_size, Integral) else training_total(n_labelled, share)
    if not 0 < total < n_labelled:
        raise GranumError(f"test_size={test_size} of {n_labelled:,} labelled rows leaves one side empty.")
    is_test = hold_out(strata, total, generator(root_seed(random_state)))
    if not is_test.any():
        raise GranumError("Every class has a single row, so none is left to test on. Pass by='random'.")
    return take_rows(table, np.flatnonzero(~is_test)), take_rows(table, np.flatnonzero(is_test))


def _test_share(test_size: Any, n_rows: int) -> Fraction:
    if isinstance(test_size, Integral) and 0 < int(test_size) < n_rows:
        return Fraction(int(test_size), n_rows)
    if isinstance(test_size, Real) and 0 < float(test_size) < 1:
        return Fraction(str(test_size))  # 0.3 means 3/10, not the float nearest to it
    raise GranumError(
        f"test_size must be a share between 0 and 1, or a count below {n_rows:,} rows; got {test_size!r}."
    )


class SemiRandomKFold(BaseCrossValidator):
    """Folds that are random within each class, or within quantiles of a numeric target. A scikit-learn splitter.

    Fold sizes differ by at most one row, overall and in each class. Each labelled row is tested once, and a row with a
    blank target is in every training set.

    Parameters
    ----------
    n_splits : int
    by : {"auto", "class", "quantile", "random"}
        As in `split`.
    random_state : int

    Examples
    --------
    >>> import granum as gr
    >>> y = ["a", "a", "a", "a", "b", "b", None]
    >>> [sorted(y[row] for row in test) for _, test in gr.SemiRandomKFold(2).split(y, y)]
    [['a', 'a', 'b'], ['a', 'a', 'b']]
    """

    def __init__(self, n_splits: int = 10, *, by: By = "auto", random_state: RandomState = 0) -> None:
        if not isinstance(n_splits, int | np.integer) or n_splits < 2:
            raise GranumError(f"n_splits must be an integer of at least 2; got {n_splits!r}.")
        self.n_splits = n_splits
        self.by = by
        self.random_state = random_state

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.n_splits

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[Array, Array]]:
        """The positions of the training rows and of the test rows, for each fold."""
        if groups is not None:
            raise GranumError("SemiRandomKFold does not keep groups together. Use scikit-learn's GroupKFold.")
        strata = strata_of(y, name_of(y), count_rows(X), self.by, self.n_splits)
        if (n_labelled := np.count_nonzero(strata != UNTESTED)) < self.n_splits:
            raise GranumError(f"n_splits={self.n_splits} is more than the {n_labelled} labelled rows. Use fewer folds.")
        folds = deal(strata, self.n_splits, generator(root_seed(self.random_state)))
        return ((np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in range(self.n_splits))
