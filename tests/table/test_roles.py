import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import granum as gr
from granum.table.encoding import encode, learn_encoding

N = 200
ROWS = np.arange(N)
WORDS = ["good", "bad", "slow", "cheap", "fine", "late", "very"]
PROSE = [" ".join(row) for row in np.random.default_rng(0).choice(WORDS, (N, 6))]


def cycled(*values):
    return [values[row % len(values)] for row in range(N)]


def column_of(name, cells, wrap=dict, **options):
    return learn_encoding(wrap({name: cells, "other": (ROWS / 7).tolist()}), **options).schema.columns[0]


@pytest.mark.parametrize(
    ("name", "cells", "role"),
    [
        ("weight", (1613 + 7 * ROWS).tolist(), "number"),
        ("seen", (1_700_000_000 + ROWS).tolist(), "number"),
        ("paid", ROWS.tolist(), "number"),
        ("number of rooms", ROWS.tolist(), "number"),
        ("air quality index", ROWS.tolist(), "number"),
        ("id", (ROWS + 0.5).tolist(), "number"),
        ("store_id", cycled(1, 2, 3, 4), "number"),
        ("Sample Number", (ROWS % 88).tolist(), "ignored"),
        ("PassengerId", [None, *ROWS[1:].tolist()], "ignored"),
        ("customerID", [str(row) for row in ROWS], "ignored"),
        ("Unnamed: 0", ROWS.tolist(), "ignored"),
        ("ticket", [f"T{row}" for row in ROWS], "ignored"),
        ("zip", cycled("02134", "10001"), "category"),
        ("card", cycled("1" * 24, "1" * 23 + "2"), "category"),
        ("size", cycled("1.5", " 2", "?", "", None), "number"),
        ("children", cycled("none", "1", "2"), "category"),
        ("country", cycled("NA", "DE", "FR"), "category"),
        ("floor", cycled("1", "2", "ground"), "category"),
        ("plan", cycled("pay as you go", "two years with a phone"), "category"),
        ("version", cycled("1.2.10", "2.10.11"), "category"),
        ("part", cycled("1234-56", "2020-03"), "category"),
        ("review", PROSE, "text"),
        ("review", [f"\u8fd9\u4e2a\u5f88\u597d{chr(0x4E00 + row)}" for row in ROWS], "text"),
        ("name", [f"Ann Smith{row}" for row in ROWS], "text"),
        ("member", cycled(True, False, None), "number"),
        ("member", cycled("True", "false"), "number"),
        ("price", cycled(Decimal("1.50"), None, Decimal("2.25")), "number"),
        ("wait", cycled(dt.timedelta(hours=1), None), "number"),
        ("opens", cycled(dt.time(9), dt.time(10, 30), None), "number"),
        ("opens", cycled("09:00", "10:30:15"), "number"),
        ("born", cycled(dt.date(1600, 1, 1), dt.date(2001, 5, 6), None), "date"),
        ("born", cycled("2020-01-05", "2021-12-31", "NA"), "date"),
        ("tags", cycled([1], [2, 3]), "ignored"),
        ("empty", [None] * N, "number"),
    ],
)
def test_roles_are_the_same_in_every_container(name, cells, role, container):
    found = column_of(name, cells, container)
    assert found.role == role
    assert found == column_of(name, cells[::-1])


def test_a_few_stray_words_do_not_make_numbers_an_identifier():
    with pytest.warns(gr.GranumWarning, match="2 unreadable in 'price'.*'unknown'"):
        assert column_of("price", ["unknown"] * 2 + [f"{row}.5" for row in ROWS[2:]]).role == "number"


@pytest.mark.parametrize(
    "write",
    [
        "${:,.2f}".format,
        "{:,}".format,
        "{}%".format,
        lambda number: f"{number:,.2f} \u20ac".translate(str.maketrans(",.", ".,")),
    ],
)
def test_formatted_amounts_are_numbers(write):
    numbers = (ROWS * 10.25).tolist()
    table = learn_encoding({"price": list(map(write, numbers))})
    assert table.blocks.numbers[:, 0].tolist() == numbers
    assert encode({"price": [write(1234567.5)]}, table.schema).blocks.numbers.tolist() == [[1234567.5]]


def test_amounts_in_several_currencies_are_not_merged():
    assert column_of("price", cycled(*(f"{unit}{k}" for unit in "$\u00a3" for k in range(15)))).role == "category"


def test_an_unnamed_column_is_never_an_identifier():
    assert learn_encoding([[f"T{row}"] for row in ROWS]).schema.columns[0].role == "category"


def test_code_like_integers_are_flagged_with_the_override():
    assert "roles={'postcode': 'category'}" in column_of("postcode", cycled(10001, 94105, 60601)).note
    assert column_of("postcode", cycled(10001, 94105), roles={"postcode": "category"}).levels == ("10001", "94105")


def test_one_value_with_gaps_is_not_constant():
    for value in (3, 3.5, "yes"):
        assert column_of("a", cycled(value)).note == "constant"
        assert column_of("a", cycled(value, None)).note == ""


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame({"a": pd.Categorical([12, 3, None, 12], categories=[12, 5, 3])}),
        pl.DataFrame({"a": pl.Series(["12", "3", None, "12"], dtype=pl.Categorical)}),
        pa.table({"a": pa.chunked_array([pa.array(part).dictionary_encode() for part in ([12, 3], [None, 12])])}),
    ],
)
def test_declared_categoricals_are_categories_of_the_levels_in_use(table):
    encoded = learn_encoding(table)
    assert encoded.levels(0) == ("12", "3")
    assert encoded.blocks.codes[:, 0].tolist() == [0, 1, -1, 0]


def test_ordered_categoricals_become_ranks():
    order, cells = ["low", "mid", "high"], ["high", None, "low"]
    frame = pd.DataFrame({"a": pd.Categorical(cells, order, ordered=True)})
    for table in (frame, pl.DataFrame({"a": pl.Series(cells, dtype=pl.Enum(order))}), pa.table(frame)):
        encoded = learn_encoding(table)
        np.testing.assert_array_equal(encoded.blocks.numbers[:, 0], [2, np.nan, 0])
        assert encode({"a": ["mid"]}, encoded.schema).blocks.numbers.tolist() == [[1]]
        assert learn_encoding(table, {"a": "category"}).levels(0) == ("high", "low")


def test_roles_can_be_given_by_position():
    schema = learn_encoding(np.array([[1.0, 2, 3], [2, 2, 4]]), {0: "category", "x2": "ignored"}).schema
    assert [column.role for column in schema.columns] == ["category", "number", "ignored"]
    assert schema.feature_columns.tolist() == [1, 0]
    assert schema.sum_by_column(np.array([0.25, 0.75])).tolist() == [0.75, 0.25, 0]


@pytest.mark.parametrize(
    ("roles", "message"),
    [
        ({"Shop": "category"}, "Did you mean 'shop'"),
        ({"shop": "factor"}, "'factor'.*'category'"),
        ({"shop": "number"}, "'shop'.*'south'"),
        ({"shop": "date"}, "'shop'.*'north'"),
        ({"shop": "ignored"}, "No column is left"),
        (["shop"], "must map"),
    ],
)
def test_a_role_that_cannot_hold_is_refused(roles, message):
    with pytest.raises(gr.GranumError, match=message):
        learn_encoding({"shop": ["north", "south"]}, roles)


def test_the_schema_prints_users_text_as_text():
    shown = repr(learn_encoding({"a\x1b[2J": ["x\ny", "z"], "b": [1, 2]}).schema).splitlines()
    assert shown == ["column    role      detail", r"a\x1b[2J  category  2 levels: x\ny, z", "b         number"]


def test_a_wide_schema_prints_its_notes_and_counts_the_rest():
    shown = repr(learn_encoding({f"c{j}": [0, j < 99] for j in range(100)}).schema).splitlines()
    assert shown[-2:] == ["c99     number    constant", "and 69 more: 69 number"]
