"""Any container gives the same model, and prediction takes the table as it comes."""

import copy

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.base import clone

import granum as gr
from tests.contract.subjects import assert_same, each, mixed, numeric, outputs, supervised, takes_sparse, weighted


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


LAYOUTS = {
    "fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "reversed": lambda X: X[::-1].copy()[::-1],
    "read-only": read_only,
    "big-endian": lambda X: X.astype(">f8"),
    "objects": lambda X: X.astype(object),
    "lists": np.ndarray.tolist,
    "pandas": pd.DataFrame,
    "polars": pl.DataFrame,
}


@each()
def test_the_container_does_not_change_the_model(model, container):
    columns, y = mixed(model)
    expected = outputs(clone(model).fit(columns, y), columns)
    model.fit(container(columns), y)
    assert [column.role for column in model.schema_.columns] == [*["number"] * 3, *["category"] * 2, "date", "text"]
    assert model.feature_names_in_.tolist() == list(columns)
    assert_same(outputs(model, container(columns)), expected)
    assert_same(outputs(model, columns), expected)


@each()
def test_the_layout_does_not_change_the_model(model):
    X, y = numeric(model)
    expected = outputs(clone(model).fit(X, y), X)
    for arrange in LAYOUTS.values():
        assert_same(outputs(model.fit(arrange(X), y), arrange(X)), expected)


@each(supervised)
def test_the_targets_container_does_not_change_the_model(model):
    X, y = numeric(model)
    expected = outputs(clone(model).fit(X, y), X)
    for wrap in (list, pd.Series, pl.Series, pa.array, read_only, lambda y: np.repeat(y, 2)[::2]):
        assert_same(outputs(model.fit(X, wrap(y)), X), expected)


@each()
@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.uint8])
def test_the_dtype_of_new_rows_does_not_change_their_predictions(model, dtype):
    X, y = numeric(model)
    X = np.rint(X * 20 + 100)
    assert_same(outputs(model.fit(X, y), X.astype(dtype)), outputs(model, X), tolerance=1e-5)


@each(takes_sparse)
def test_sparse_formats_give_one_model_that_also_takes_dense_rows(model):
    X, y = numeric(model)
    X[np.abs(X) < 0.7] = 0
    expected = outputs(clone(model).fit(sparse.csr_array(X), y), X)
    whole = sparse.csr_array(X)
    halves = sparse.csr_matrix((np.repeat(whole.data / 2, 2), np.repeat(whole.indices, 2), whole.indptr * 2), X.shape)
    for matrix in (sparse.csc_array(X), sparse.coo_matrix(X), halves):
        assert_same(outputs(model.fit(matrix, y), matrix), expected)
    assert halves.nnz == 2 * whole.nnz


@each(takes_sparse)
def test_sparse_rows_are_never_made_dense_silently(model):
    X, y = numeric(model)
    with pytest.warns(gr.GranumWarning, match="made dense"):
        assert_same(outputs(model.fit(X, y), sparse.csr_array(X)), outputs(model, X))


@each(takes_sparse)
@pytest.mark.parametrize("index", [-1, 4, 2**30])
def test_a_sparse_index_out_of_range_is_refused(model, index):
    X, y = numeric(model)
    matrix = sparse.csr_array(X)
    model.fit(matrix, y)
    matrix.indices[5] = index
    for attempt in (lambda: outputs(model, matrix), lambda: model.fit(matrix, y)):
        with pytest.raises(gr.GranumError, match="damaged"):
            attempt()


@each()
def test_input_is_neither_changed_nor_kept(model):
    X, y = numeric(model)
    X[::7, 1] = np.nan
    given = {"X": X, "y": y} | ({"sample_weight": np.linspace(0.5, 2, len(y))} if weighted(model) else {})
    before = copy.deepcopy(given)
    expected = outputs(model.fit(**given), X)
    for name, array in given.items():
        np.testing.assert_array_equal(array, before[name])
        assert array.flags.writeable
        array[...] = 0
    assert_same(outputs(model, before["X"]), expected)


@each()
def test_columns_are_matched_by_name(model):
    columns, y = mixed(model)
    table = pd.DataFrame(columns)
    expected = outputs(model.fit(table, y), table)
    pd.testing.assert_frame_equal(table, pd.DataFrame(columns))
    assert_same(outputs(model, table.iloc[:, ::-1].assign(extra=[[1]] * len(y))), expected)
    with pytest.raises(gr.GranumError, match="'shop'"):
        outputs(model, table.drop(columns="shop"))


@each()
def test_unseen_and_unreadable_values_are_gaps_and_are_counted(model):
    columns, y = mixed(model)
    model.fit(columns, y)
    rows = {name: cells[:3] for name, cells in columns.items()}
    with pytest.warns(gr.GranumWarning, match="2 unreadable in 'size'.*3 unseen in 'shop'"):
        actual = outputs(model, rows | {"size": ["big", "0.5", "huge"], "shop": ["moon"] * 3})
    assert_same(actual, outputs(model, rows | {"size": [None, 0.5, None], "shop": [None] * 3}))
    assert all(np.isfinite(values).all() for values in actual.values())


@each()
def test_categories_match_by_value(model):
    columns, y = mixed(model)
    model.fit(columns, y)
    rows = {name: cells[:2] for name, cells in columns.items()}
    expected = outputs(model, rows | {"floor": ["12", "24"]})
    for floors in ([12, 24], [12.0, 24.0], ["12.0", " 24"]):
        assert_same(outputs(model, pl.DataFrame(rows | {"floor": floors})), expected)


@each()
def test_a_gap_that_training_never_had_is_survived(model):
    X, y = numeric(model)
    said = outputs(model.fit(X, y), np.where(np.eye(4, dtype=bool), np.nan, X[:4]))
    assert all(np.isfinite(values).all() for values in said.values())


@each()
def test_an_infinity_is_used_or_refused_by_name(model):
    X, y = numeric(model)
    X[3, 1], X[4, 1] = np.inf, -np.inf
    table, refusal = pd.DataFrame(X, columns=["a", "ratio", "c", "d"]), "'ratio'"
    try:
        assert all(np.isfinite(values).all() for values in outputs(model.fit(table, y), table).values())
    except gr.GranumError as error:
        refusal = str(error)
    assert "'ratio'" in refusal


@each(supervised)
def test_constant_and_empty_columns_have_no_effect(model):
    X, y = numeric(model)
    table = pd.DataFrame(X, columns=list("abcd")).assign(year=2024, site="here", empty=np.nan)
    expected = outputs(model.fit(table, y), table)
    assert_same(outputs(model, table.assign(year=2025, site=None, empty=3.0)), expected)
