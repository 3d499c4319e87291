from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.dummy import DummyClassifier
from sklearn.model_selection import cross_val_score

import granum as gr
from granum.table.source import open_table

KINDS = [0] * 50 + [1] * 30 + [2] * 20
COLUMNS = {"row": list(range(100)), "kind": KINDS}
MATRIX = np.column_stack(list(COLUMNS.values()))


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame(COLUMNS, index=[7] * 100),
        pl.DataFrame(COLUMNS),
        pa.table(COLUMNS),
        COLUMNS,
        MATRIX,
        MATRIX.tolist(),
        sparse.csc_array(MATRIX),
    ],
    ids=lambda table: type(table).__module__,
)
def test_every_container_gives_the_same_rows_in_its_own_type(table):
    sides = gr.split(table, 1)
    assert [type(side) for side in sides] == [type(table)] * 2
    train, test = (open_table(side).column(0).values.tolist() for side in sides)
    assert Counter(KINDS[int(row)] for row in train) == {0: 35, 1: 21, 2: 14}
    assert sorted(train + test) == COLUMNS["row"]
    assert test == sorted(test) == gr.split(COLUMNS["row"], KINDS)[1]


def test_the_seed_decides():
    first, again, other = (gr.split(COLUMNS, "kind", random_state=seed) for seed in (1, 1, 2))
    assert first == again != other
    first, again, other = (next(gr.SemiRandomKFold(random_state=seed).split(KINDS, KINDS))[1] for seed in (1, 1, 2))
    assert first.tolist() == again.tolist() != other.tolist()


def test_a_plain_random_split_is_as_uneven_as_the_hypergeometric_law_says():
    halves = np.arange(100) // 50
    missed = [gr.split(halves, by="random", random_state=seed)[0].sum() != 35 for seed in range(1500)]
    assert np.mean(missed) == pytest.approx(0.827517, abs=0.03)


@pytest.mark.parametrize(("test_size", "n_test"), [(0.3, 300), (0.001, 1), (0.99, 990), (17, 17)])
def test_a_numeric_target_gives_exact_sizes(test_size, n_test):
    values = np.random.default_rng(0).lognormal(size=1000)
    assert len(gr.split(values, values, test_size=test_size)[1]) == n_test


def test_a_numeric_target_is_spread_over_its_quantiles():
    values = np.random.default_rng(0).permutation(1000) + 0.5
    assert np.bincount((gr.split(values, values)[1] // 100).astype(int)).tolist() == [30] * 10
    for _, test in gr.SemiRandomKFold(5).split(values, values):
        assert np.bincount((values[test] // 100).astype(int)).tolist() == [20] * 10


def test_only_labelled_rows_are_tested():
    y = ["a", None, "b", " "] * 10
    assert Counter(gr.split(y, y)[1]) == {"a": 3, "b": 3}
    folds = list(gr.SemiRandomKFold(3).split(y, y))
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(0, 40, 2))
    assert all(sorted([*train, *test]) == list(range(40)) for train, test in folds)


def test_it_serves_scikit_learn():
    assert cross_val_score(DummyClassifier(), MATRIX, KINDS, cv=gr.SemiRandomKFold()).tolist() == [0.5] * 10


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: gr.split(COLUMNS, "knid"), "Did you mean 'kind'"),
        (lambda: gr.split(COLUMNS, test_size=1.5), "test_size"),
        (lambda: gr.split(COLUMNS, test_size=0.001), "one side empty"),
        (lambda: gr.split(COLUMNS, by="class"), "needs a target"),
        (lambda: gr.split(COLUMNS, "row", by="class"), "single row"),
        (lambda: gr.split(COLUMNS, "kind", by="shop"), "by must be"),
        (lambda: gr.split(COLUMNS, "kind", by="time"), "needs time="),
        (lambda: gr.split(COLUMNS, by="group"), "needs groups="),
        (lambda: gr.split(COLUMNS, by="fixed", groups="kind"), "cannot respect groups"),
        (lambda: gr.split(COLUMNS, by="random", time="row"), "cannot respect time"),
        (lambda: gr.split(COLUMNS, ["row", "knid"]), "Did you mean 'kind'"),
        (lambda: gr.split(COLUMNS, ["row", "kind"], by="class"), "one target column"),
        (lambda: gr.split(COLUMNS, groups=[1] * 100), "1 group,"),
        (lambda: gr.split(COLUMNS, time=[1] * 100), "only 1 distinct time"),
        (lambda: gr.split(COLUMNS, time=[None, *range(99)]), "blank or unreadable in 1 of"),
        (lambda: gr.split(COLUMNS, time=["soon", "late"] * 50), "must hold dates"),
        (lambda: gr.split(COLUMNS, time=["01/02/2020", "03/04/2020"] * 50), "year-month-day"),
        (lambda: gr.SemiRandomKFold(100, by="draw").split(KINDS), "empty"),
        (lambda: gr.split(COLUMNS, [1, 2]), "100 rows but the target has 2"),
        (lambda: gr.SemiRandomKFold(1), "at least 2"),
        (lambda: gr.SemiRandomKFold(3).split([1, 2, 3], ["a", None, "b"]), "2 labelled rows"),
        (lambda: gr.SemiRandomKFold().split(KINDS, KINDS, KINDS), "3 groups"),
    ],
)
def test_mistakes_are_named(call, cause):
    with pytest.raises(gr.GranumError, match=cause):
        call()
