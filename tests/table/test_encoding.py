import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

import granum as gr
from granum.table.encoding import encode, learn_encoding


def test_a_worked_example(container):
    columns = {"note": ["red red car", None, "old car"], "shop": ["b", "a", None], "size": [1.5, None, np.inf]}
    table = learn_encoding(container(columns), {"note": "text"})
    assert table.feature_names == ("size", "shop", "note: car", "note: old", "note: red")
    assert table.feature_columns.tolist() == [2, 1, 0, 0, 0]
    assert [table.levels(feature) for feature in range(3)] == [None, ("a", "b"), None]
    np.testing.assert_array_equal(table.blocks.numbers, [[1.5], [np.nan], [np.inf]])
    np.testing.assert_array_equal(table.blocks.codes, np.array([[1], [0], [-1]], np.int32), strict=True)
    assert (table.blocks.sparse.toarray() > 0).tolist() == [[1, 0, 1], [0, 0, 0], [1, 1, 0]]


def test_a_long_table_is_encoded_as_its_rows_are(container):
    generator = np.random.default_rng(0)
    columns = {"a": generator.choice(["x", "y", " y", "", None], 31_000).tolist(), "b": [None, *range(30_999)]}
    table = learn_encoding(container(columns))
    assert table.blocks.codes[:, 0].tolist() == [{"x": 0, "y": 1, " y": 1}.get(cell, -1) for cell in columns["a"]]
    np.testing.assert_array_equal(table.blocks.numbers[:, 0], np.array(columns["b"], float))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("order", "CF")
def test_floats_are_not_copied(dtype, order):
    X = np.asarray(np.random.default_rng(0).normal(size=(9, 3)), dtype, order=order)
    for data in (X, pd.DataFrame(X, columns=list("abc"), copy=False)):
        table = learn_encoding(data)
        assert np.shares_memory(table.blocks.numbers, X)
        assert np.shares_memory(encode(data, table.schema).blocks.numbers, X)


@pytest.mark.parametrize(("given", "kept"), [("?", "f4"), ("u1", "f4"), ("f2", "f4"), ("f4", "f4"), ("i4", "f8")])
def test_numbers_are_float32_only_where_that_is_exact(given, kept):
    X = np.eye(3).astype(given)
    assert learn_encoding(X).blocks.numbers.dtype == kept
    assert learn_encoding(pl.DataFrame(X)).blocks.numbers.dtype == kept


def test_a_very_wide_sparse_matrix_stays_sparse_and_shared():
    X = sparse.csr_matrix(([1.0, 2.0], [5, 10**8], [0, 1, 2]), (2, 10**8 + 1))
    table = learn_encoding(X)
    assert table.blocks.widths == (0, 0, 10**8 + 1)
    assert np.shares_memory(table.blocks.sparse.data, X.data)
    assert len(pickle.dumps(table.schema)) < 500


def test_a_sparse_frame_stays_sparse_and_is_matched_by_name():
    frame = pd.DataFrame({"a": [0, 1.0], "b": [2.0, 0]}).astype(pd.SparseDtype(float, 0))
    schema = learn_encoding(frame).schema
    for rows in (frame, frame[["b", "a"]], {"b": [2, 0], "a": [0, 1]}):
        assert encode(rows, schema).blocks.sparse.toarray().tolist() == [[0, 2], [1, 0]]


@pytest.mark.parametrize("first", [2**53, 2**62, -(2**63), 2**63 + 5])
def test_huge_integers_stay_apart(first):
    cells = [first, first + 1, first + 2]
    for data in ({"t": cells}, np.array(cells)[:, None], pl.DataFrame({"t": np.array(cells)})):
        table = learn_encoding(data)
        assert table.blocks.numbers[:, 0].tolist() == [-1, 0, 1]
        assert encode(data, table.schema).blocks.numbers[:, 0].tolist() == [-1, 0, 1]


def test_huge_integers_stay_apart_as_strings_and_among_gaps():
    table = learn_encoding({"t": [str(2**62 + k) for k in range(3)] + [None]})
    np.testing.assert_array_equal(table.blocks.numbers[:, 0], [-1, 0, 1, np.nan])
    np.testing.assert_array_equal(
        encode(pl.DataFrame({"t": [2**62, None]}), table.schema).blocks.numbers, [[-1], [np.nan]]
    )


def test_integers_that_cannot_stay_apart_are_reported():
    with pytest.warns(gr.GranumWarning, match="'t'.*1 cannot be told"):
        learn_encoding({"t": [0, 1, 2, 2**62, 2**62 + 1]})


def test_leading_zeros_count_in_strings_but_a_number_finds_its_code():
    schema = learn_encoding({"zip": ["007", "12", "1.50"]}).schema
    assert encode({"zip": [7, 12.0, 1.5]}, schema).blocks.codes[:, 0].tolist() == [0, 2, 1]
    with pytest.warns(gr.GranumWarning, match="2 unseen"):
        assert encode({"zip": ["7", "012", "007", " "]}, schema).blocks.codes[:, 0].tolist() == [-1, -1, 0, -1]


def test_strings_that_hold_numbers_are_read_at_prediction():
    schema = learn_encoding({"a": [1.0, 2.0]}).schema
    numbers = encode({"a": ["1e3", " -.5 ", "NA", "TRUE", "-inf", "01:00"]}, schema).blocks.numbers[:, 0]
    np.testing.assert_array_equal(numbers, [1000, -0.5, np.nan, 1, -np.inf, 3600])
    with pytest.warns(gr.GranumWarning, match="2 unreadable"):
        encode({"a": ["1_000", "1,5"]}, schema)


def test_column_names():
    frame = pd.DataFrame([[1.0, 2.0], [3.0, 5.0]], columns=[2020, "a"])
    schema = learn_encoding(frame).schema
    assert encode(frame[["a", 2020]], schema).blocks.numbers[0].tolist() == [1, 2]
    assert encode(frame.to_numpy(), schema).blocks.numbers[0].tolist() == [1, 2]
    assert not learn_encoding(pd.DataFrame(np.eye(2))).schema.named
    with pytest.raises(gr.GranumError, match=r"lacks the column 'a'.*Did you mean 'A '"):
        encode(frame.rename(columns={"a": "A "}), schema)
    for attempt in (learn_encoding, lambda twice: encode(twice, schema)):
        with pytest.raises(gr.GranumError, match="more than one column named 'a'"):
            attempt(frame[[2020, "a", "a"]])


def test_an_ignored_column_is_not_needed_at_prediction():
    schema = learn_encoding({"id": [1, 2, 3], "a": [4, 5, 7]}).schema
    assert encode({"a": [6]}, schema).blocks.numbers.tolist() == [[6]]


def test_masked_and_structured_arrays():
    masked = np.ma.array([[1, 2]], mask=[[False, True]])
    np.testing.assert_array_equal(learn_encoding(masked).blocks.numbers, [[1, np.nan]])
    assert learn_encoding(np.array([(1.0, "x")], [("a", "f8"), ("b", "U1")])).feature_names == ("a", "b")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([[1, 2], [3]], "lengths from 1 to 2"),
        ({"a": [1], "b": [1, 2]}, "'a' has 1, 'b' has 2"),
        ({"a": 1}, r"pass \[row\]"),
        (["one text", "another"], "Reshape"),
        (pd.Series([1, 2]), "Reshape"),
        ("train.csv", "granum.read"),
        (pl.LazyFrame({"a": [1]}), "collect"),
        (None, "NoneType"),
        ([[10**400]], "above 1e308"),
    ],
)
def test_what_is_not_a_table_is_refused(data, message):
    with pytest.raises(gr.GranumError, match=message):
        learn_encoding(data)


TEXTS = ["The cat sat; the CAT ran.", "A dog sat", "caf\u00e9 au lait, it's a dog", "", "A dog sat"]


def test_word_weights_agree_with_scikit_learn():
    peer = TfidfVectorizer(sublinear_tf=True, token_pattern=r"\w+").fit(filter(None, TEXTS))
    schema = learn_encoding({"t": TEXTS}, {"t": "text"}).schema
    rows = [*TEXTS, "an unseen cat"]
    weights = encode({"t": rows}, schema).blocks.sparse
    assert schema.columns[0].words == tuple(peer.get_feature_names_out())
    assert weights.has_canonical_format
    np.testing.assert_allclose(weights.toarray(), peer.transform(rows).toarray(), rtol=1e-6)


def test_the_vocabulary_keeps_the_commonest_words():
    assert learn_encoding({"t": TEXTS}, {"t": "text"}, max_words=3).schema.columns[0].words == ("a", "dog", "sat")


def test_what_is_derived_is_made_once_and_belongs_to_its_rows():
    table, calls = learn_encoding(np.eye(3)), []
    with ThreadPoolExecutor(4) as pool:
        made = list(pool.map(lambda _: table.derived("bins", lambda: calls.append(1) or object()), range(20)))
    assert len(calls) == len(set(made)) == 1
    assert table.take(np.array([1])).derived("bins", list) == []
    assert pickle.loads(pickle.dumps(table)).n_rows == 3


def test_an_inconsistent_schema_fails_its_check():
    schema = learn_encoding({"a": ["x", "y"], "t": TEXTS[:2], "d": ["2020-01-01"] * 2}, {"t": "text"}).schema
    schema.check()
    category, text, date = schema.columns
    for damaged in (
        replace(schema, n_columns=4),
        replace(schema, sparse=True),
        replace(schema, records=(category, text, replace(date, name="a"))),
        replace(schema, records=(replace(category, levels=("x", "x")), text, date)),
        replace(schema, records=(category, replace(text, rarity=(1.0,)), date)),
        replace(schema, records=(category, text, replace(date, parts=("era",)))),
    ):
        with pytest.raises(gr.GranumError):
            damaged.check()


@pytest.mark.parametrize("weight", [1e-300, 1e300])
def test_words_are_chosen_and_weighed_under_extreme_weights(weight):
    table = learn_encoding({"note": ["red car", "red van", "old van"]}, {"note": "text"}, np.full(3, weight), 2)
    assert table.feature_names == ("note: red", "note: van")
    np.testing.assert_allclose(table.blocks.sparse.toarray() ** 2, [[1, 0], [0.5, 0.5], [0, 1]], rtol=1e-6)
