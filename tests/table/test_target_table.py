import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

import granum as gr
from granum.table.target_table import encode_amounts, encode_classes, open_targets

COLUMNS = {"grade": ["pass", None, "fail"], "hours": [3.5, 1.0, None]}
PREDICTED = [np.array(["pass", "fail"], object), np.array([2.5, 1.0])]


def test_any_container_gives_the_same_codes_and_numbers(container):
    grade, hours = open_targets(container(COLUMNS)).columns
    codes, classes = encode_classes(grade, "grade")
    np.testing.assert_array_equal([codes, encode_amounts(hours, "hours")], [[1, np.nan, 0], [3.5, 1, np.nan]])
    assert classes.tolist() == ["fail", "pass"]


@pytest.mark.parametrize("wrap", [pd.DataFrame, pl.DataFrame, pa.table, dict])
def test_predictions_come_back_in_the_same_kind_of_table(wrap):
    table = open_targets(wrap(COLUMNS)).form.give_back(PREDICTED)
    assert type(table) is type(wrap(COLUMNS))
    assert [np.asarray(table[name]).tolist() for name in COLUMNS] == [["pass", "fail"], [2.5, 1.0]]


def test_pandas_keeps_its_labels_and_the_index_of_the_rows():
    table = open_targets(pd.DataFrame({7: [1], "b": [2]})).form.give_back(PREDICTED, pd.DataFrame(index=[5, 3]))
    assert (table.columns.tolist(), table.index.tolist()) == ([7, "b"], [5, 3])


@pytest.mark.parametrize("y", [np.eye(2), [[1, 0], [0, 1]], sparse.eye_array(2)])
def test_a_matrix_comes_back_as_an_array(y):
    assert open_targets(y).form.give_back(PREDICTED).tolist() == [["pass", 2.5], ["fail", 1.0]]


def test_one_column_comes_back_as_one():
    form = open_targets(pd.Series([1, 2], name="hours")).form
    assert (form.names, form.give_back(PREDICTED[1:]).shape) == (("hours",), (2,))


def test_columns_are_matched_by_name_or_else_by_position():
    form = open_targets({"a": [0], "b": [0]}).form
    for y in ({"b": [2], "extra": [3], "a": [1]}, [[1, 2]]):
        assert [column.values[0] for column in open_targets(y).matched(form)] == [1, 2]
    with pytest.raises(gr.GranumError, match=r"'a', 'c'.*'a', 'b'"):
        open_targets({"a": [1], "c": [2]}).matched(form)


def test_errors_name_the_target():
    grade, blank = open_targets({"grade": ["pass"], "blank": [None]}).columns
    with pytest.raises(gr.GranumError, match=r"'grade'.*'pass'"):
        encode_amounts(grade, "grade")
    with pytest.raises(gr.GranumError, match="'blank' is blank in every row"):
        encode_classes(blank, "blank")
    with pytest.raises(gr.GranumError, match="more than one column named 'a'"):
        open_targets(pd.DataFrame([[1, 2]], columns=["a", "a"]))
