from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

import granum as gr
from granum.table.encoding import encode, learn_encoding
from granum.table.matrix import MAX_INDICATORS, as_one_array

X = np.random.default_rng(0).normal(5, [1, 1e-6, 1e6], (500, 3))


def test_a_worked_example():
    table = learn_encoding({"shop": ["a", "b", None, "a"], "size": [1, None, 3, 8], "site": ["x"] * 4})
    view, matrix = table.matrix(np.array([3.0, 1, 1, 1]))
    assert view.names(table.schema) == ["size", "size = (missing)", "shop = (missing)", "shop = a", "shop = b", "site"]
    assert view.features.tolist() == [0, 0, 1, 1, 1, 2]
    assert matrix.widths == (6, 0, 0)
    expected = [[1, 0, 0, 1, 0, 0], [14 / 5, 1, 0, 0, 1, 0], [3, 0, 1, 0, 0, 0], [8, 0, 0, 1, 0, 0]]
    np.testing.assert_allclose(matrix.numbers, expected)
    np.testing.assert_array_equal(view.apply(table).numbers, matrix.numbers)


@pytest.mark.parametrize("order", "CF")
def test_standardising_with_weights_equals_repeating_rows(order):
    weights = np.random.default_rng(1).integers(1, 4, len(X))
    repeated = np.repeat(X, weights, axis=0)
    _, matrix = learn_encoding(np.asarray(X, order=order)).matrix(weights.astype(float), standardize=True)
    np.testing.assert_allclose(matrix.numbers, (X - repeated.mean(axis=0)) / repeated.std(axis=0), atol=1e-7)


def test_standardising_is_exact_under_a_shift():
    far = X[:, :1] + 1.7e9
    far[0] = np.nan
    near, shifted = (learn_encoding(data).matrix(standardize=True)[1].numbers for data in (far - 1.7e9, far))
    np.testing.assert_array_equal(shifted, near)
    view, _ = learn_encoding(1e8 + np.arange(3.0)[:, None]).matrix(standardize=True)
    assert view.spread[0] ** 2 == pytest.approx(2 / 3, rel=1e-14)


def test_plain_numbers_pass_through_and_auto_standardises_only_mixed_tables():
    assert learn_encoding(X).matrix(standardize="auto")[1].numbers is X
    view, matrix = learn_encoding({"a": [0, 10], "b": ["x", "y"]}).matrix(standardize="auto")
    assert view.standardized
    assert matrix.numbers.tolist() == [[-1, 1, 0], [1, 0, 1]]


def test_rare_levels_share_one_indicator():
    table = learn_encoding({"a": [f"c{k:03}" for k in range(200)] * 2 + ["c199"] * 5})
    view, matrix = table.matrix()
    assert matrix.numbers.shape[1] == MAX_INDICATORS
    assert (matrix.numbers.sum(axis=1) == 1).all()
    assert view.names(table.schema)[-2:] == ["a = c199", "a = (other)"]


def test_results_map_back_to_the_users_units():
    view, matrix = learn_encoding(X).matrix(standardize=True)
    np.testing.assert_allclose(view.points_in_user_units(matrix.numbers), X, rtol=1e-9)
    np.testing.assert_allclose(view.points_from_user_units(X), matrix.numbers)
    slopes, intercept = view.slopes_in_user_units(np.array([1.0, -2, 3]), 4.0)
    np.testing.assert_allclose(X @ slopes + intercept, matrix.numbers @ [1, -2, 3] + 4, atol=1e-7)


def test_sparse_input_is_left_as_it_is_and_words_follow_the_dense_columns():
    table = learn_encoding(sparse.csr_array(X))
    assert as_one_array(table.matrix(standardize=True)[1]) is table.blocks.sparse
    mixed = learn_encoding({"t": ["red", "blue"], "a": [3, 4]}, {"t": "text"})
    assert as_one_array(mixed.matrix()[1]).toarray().tolist() == [[3, 0, 1], [4, 1, 0]]


@pytest.mark.parametrize("standardize", [False, True])
def test_infinities_are_refused_by_column(standardize):
    good, bad = {"a": [1.0, 2], "ratio": [3.0, 3]}, {"a": [1.0, None], "ratio": [-np.inf, 3]}
    table = learn_encoding(good)
    with pytest.raises(gr.GranumError, match="'ratio' holds infinity"):
        table.matrix(standardize=standardize)[0].apply(encode(bad, table.schema))
    with pytest.raises(gr.GranumError, match="'ratio' holds infinity"):
        learn_encoding(bad).matrix(standardize=standardize)
    with pytest.raises(gr.GranumError, match="'x1' of the sparse input holds NaN"):
        learn_encoding(sparse.csr_array([[0, np.nan]])).matrix()


def test_an_inconsistent_view_is_refused():
    table = learn_encoding({"a": [1, None], "b": ["x", "y"]})
    view, _ = table.matrix()
    view.check()
    for change in ({"slots": view.slots + 5}, {"gap_features": np.array([1])}, {"mean": np.zeros(2)}):
        with pytest.raises(gr.GranumError):
            replace(view, **change).check()
    with pytest.raises(gr.GranumError, match="does not match"):
        view.apply(learn_encoding(X))


@pytest.mark.parametrize("standardize", [False, True])
def test_an_empty_column_is_filled_though_no_other_has_gaps(standardize):
    matrix = learn_encoding(np.array([[1, np.nan], [2, np.nan]])).matrix(standardize=standardize)[1]
    assert matrix.numbers[:, 1:].tolist() == [[0], [0]]
