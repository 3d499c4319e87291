from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from granum.sampling.partitioning import UNTESTED, deal, hold_out, training_counts, training_total

SIZES = st.lists(st.integers(0, 40), min_size=1, max_size=8).filter(any).map(np.array)
quick = settings(max_examples=200, deadline=None, derandomize=True)


@pytest.mark.parametrize(("n_rows", "total"), [(90, 63), (15, 11), (5, 4), (45, 32), (100, 70)])
def test_sizes_round_half_up_in_exact_fractions(n_rows, total):
    assert training_total(n_rows, Fraction(3, 10)) == total


@pytest.mark.parametrize(
    ("sizes", "total", "counts"),
    [
        ([50, 30, 20], 70, [35, 21, 14]),
        ([5, 5, 5], 11, [4, 4, 3]),
        ([97, 2, 1], 90, [88, 1, 1]),
        ([98, 2], 10, [9, 1]),
        ([2, 2, 2], 5, [1, 1, 1]),
    ],
)
def test_worked_counts(sizes, total, counts):
    assert training_counts(np.array(sizes), total).tolist() == counts


@quick
@given(SIZES, st.integers(1, 99))
def test_a_hold_out_is_proportional_and_on_both_sides(sizes, percent):
    strata = np.append(np.repeat(np.arange(len(sizes)), sizes), UNTESTED)
    total = training_total(sizes.sum(), Fraction(percent, 100))
    is_test = hold_out(strata, total, np.random.default_rng(0))
    tested = np.bincount(strata[is_test], minlength=len(sizes))
    trained, shares = sizes - tested, sizes * total / sizes.sum()
    assert not is_test[-1]
    assert ((tested > 0) == (sizes > 1)).all()
    assert ((trained > 0) == (sizes > 0)).all()
    assert trained.sum() == np.clip(total, (sizes > 0).sum(), sizes.sum() - (sizes > 1).sum())
    if ((shares >= 1) & (shares <= sizes - 1))[sizes > 0].all():
        assert (abs(trained - shares) < 1).all()


@quick
@given(SIZES, st.integers(2, 10))
def test_folds_are_even_overall_and_in_each_stratum(sizes, n_folds):
    strata = np.repeat(np.arange(len(sizes)), sizes)
    folds = deal(strata, n_folds, np.random.default_rng(0))
    for rows in (folds, *(folds[strata == stratum] for stratum in range(len(sizes)))):
        assert np.ptp(np.bincount(rows, minlength=n_folds)) <= 1
