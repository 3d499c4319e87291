from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import granum as gr
from granum.table.targets import encode_labels, encode_numbers, null_labels, weigh_classes


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        (pd.Series([10, 2, 10], dtype="category"), [10, 2, 10]),
        (pd.Series([10, 2, 10], dtype="Int64"), [10, 2, 10]),
        (pd.Series([True, False], dtype=object), [True, False]),
        (pd.Categorical(["b", "a"], ["unused", "b", "a"]), ["b", "a"]),
        (pl.Series(["b", "a"], dtype=pl.Enum(["b", "c", "a"])), ["b", "a"]),
        (pl.DataFrame({"y": ["1", "-1"]}), ["1", "-1"]),
        (pa.chunked_array([["b"], ["a "]]), ["b", "a "]),
        (np.array([2**63 + 1, 2**63], np.uint64), [2**63 + 1, 2**63]),
        (np.array([127, -128], np.int8), [127, -128]),
    ],
)
def test_codes_lead_back_to_the_labels(y, expected):
    codes, classes = encode_labels(y)
    assert codes.dtype == np.int32
    assert classes.tolist() == sorted(set(expected))
    assert list(map(repr, classes[codes].tolist())) == list(map(repr, expected))


@pytest.mark.parametrize(
    "y",
    [
        ["a", None],
        ["a", " "],
        ["a", float("nan")],
        [1, pd.NA],
        np.array([1, np.nan]),
        np.array(["a", ""]),
        pd.Series(["a", None], dtype="category"),
        pd.Series([True, None], dtype="boolean"),
        pd.Series([pd.Timestamp("2020-01-01"), pd.NaT]),
        pl.Series([1.0, float("nan")]),
        pl.Series([1, None]),
        pa.array(["NA", None]),
    ],
)
def test_null_labels_in_any_container(y):
    assert null_labels(y).tolist() == [False, True]


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([0.5, 1.0], "continuous.*0.5.*regressor"),
        ([1, "a"], "mixes"),
        (pd.Series([["a"], ["a", "b"]]), "one label in each row"),
        (np.eye(3), r"shape \(3, 3\)"),
        ("label", r"table\['label'\]"),
    ],
)
def test_what_cannot_be_classes_is_refused(y, message):
    with pytest.raises(gr.GranumError, match=message):
        encode_labels(y)


def test_numeric_targets():
    assert encode_numbers(["1.5", "2"]).tolist() == encode_numbers([Decimal("1.5"), 2]).tolist() == [1.5, 2]
    for y, message in ((["1", "many"], "'many'.*classifier"), ([1, np.inf], "infinity at position 1")):
        with pytest.raises(gr.GranumError, match=message):
            encode_numbers(y)


def test_class_weights():
    codes, classes = encode_labels(["a", "a", "b"])
    assert weigh_classes("balanced", codes, classes, np.array([1.0, 3, 2])).tolist() == [0.75, 2.25, 3]
    assert weigh_classes({"a": 2, "b": 1, "rare": 9}, codes, classes, None).tolist() == [2, 2, 1]
    for class_weight in ({"A": 2}, {"a": -1}, {"a": 0, "b": 0}, [1, 2]):
        with pytest.raises(gr.GranumError, match="class_weight"):
            weigh_classes(class_weight, codes, classes, None)
