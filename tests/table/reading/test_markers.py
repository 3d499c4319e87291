import io

import polars as pl
import pytest

import granum as gr
from granum.table.encoding import learn_encoding
from granum.table.reading.options import ReadOptions
from granum.table.reading.reader import read_file

SENSORS = {"heat": [-1.5, 20, 44, -200, -200], "gas": [1, 2, 9, -200, -200], "ozone": [300, 900, 2000, 500, -200]}


def reading(columns, schema=None, **options):
    text = pl.DataFrame(columns, strict=False).write_csv()
    return read_file(io.StringIO(text), schema, ReadOptions.of(options))


def test_a_far_code_that_columns_share_is_a_gap_aloud():
    with pytest.warns(gr.GranumWarning, match="-200 .*'heat', 'gas', 'ozone'.* 5 cells.*keep=-200"):
        found = reading(SENSORS, missing="lost")
    assert (found.table.null_count().row(0), found.missing) == ((2, 2, 1), ("lost", "-200"))
    assert reading(SENSORS, missing=found.missing).table.equals(found.table)
    kept = reading(SENSORS, keep=-200)
    assert (kept.table.null_count().row(0), kept.missing, kept.notes) == ((0, 0, 0), (), [])


def test_the_code_stays_a_value_in_a_column_whose_range_holds_it():
    columns = SENSORS | {"balance": [-500, -200, 0, 300, -200]}
    with pytest.warns(gr.GranumWarning, match="read as a gap"):
        found = reading(columns)
    assert found.table["balance"].to_list() == columns["balance"]
    assert reading({"gas": [-200], "balance": [-200]}, missing=found.missing).table.rows() == [(None, -200)]


def test_a_code_in_one_column_or_in_a_typed_file_is_only_pointed_out():
    gains = {"gain": [0, 5000, 41310, 99999, 99999], "pay": [99999, 120000, 80000, 1, 2]}
    found = reading(gains)
    assert (found.table.to_dict(as_series=False), found.missing) == (gains, ())
    assert "missing='gain=99999'" in found.notes[0]
    assert reading(gains, missing="gain=99999").table.null_count().row(0) == (2, 0)
    typed = read_file(io.StringIO(pl.DataFrame(SENSORS, strict=False).write_ndjson()), None, ReadOptions())
    assert (typed.table.null_count().row(0), "missing='-200'" in typed.notes[0]) == ((0, 0, 0), True)


@pytest.mark.parametrize(
    "values",
    [
        [0, 0, 99, 99, 0],
        [0, 1, 3, 100, 100],
        [0, 0, 70, 80, 90],
        [-1, -1, 0.5, 0.7, 1],
        [1, 2, 3, 4, -200],
        [9, 60, 99, 99, 3],
    ],
)
def test_what_may_be_real_is_left_alone(values):
    found = reading({"a": values, "b": values})
    assert (found.table["a"].to_list(), found.notes) == (values, [])


def test_rare_slips_of_spelling_join_the_usual_one_aloud():
    towns = ["New York"] * 5000 + ["Paris"] * 5000 + [" new  york", "PARIS ", "Paris "]
    with pytest.warns(gr.GranumWarning, match="'PARIS' as 'Paris' in 'town', 'new  york' as 'New York'"):
        assert reading({"town": towns, "n": range(len(towns))}).table["town"][-3:].to_list() == [*towns[4999:5002]]
    with pytest.warns(gr.GranumWarning):
        assert reading({"town": towns}, keep="PARIS").table["town"].n_unique() == 3


def test_case_that_may_mean_something_is_kept():
    genes, units = ["AA"] * 18 + ["Aa", "aa"], ["mB", "MB"] * 8 + ["kB"] * 4
    found = reading({"gene": genes, "unit": units})
    assert found.table.rows() == list(zip(genes, units, strict=True))
    assert "'MB' and 'mB' in 'unit'" in found.notes[0]


def test_a_slip_in_json_is_kept_and_pointed_out():
    found = read_file(io.StringIO('{"k": "yes"}\n{"k": "no"}\n' * 9 + '{"k": "YES"}'), None, ReadOptions())
    assert (found.table.item(-1, 0), "'YES' and 'yes' in 'k'" in found.notes[0]) == ("YES", True)


@pytest.mark.parametrize("late", ["NA", " 2024-01-05"])
def test_a_long_column_of_dates_is_tidied_to_its_last_cell(late):
    days = reading({"day": ["2024-01-05"] * 5001 + [late], "n": range(5002)}).table["day"]
    assert days.drop_nulls().unique().to_list() == ["2024-01-05"]


def test_a_models_spelling_wins_however_common_another_is():
    schema = learn_encoding({"k": ["yes", "no", "mB", "MB"]}).schema
    with pytest.warns(gr.GranumWarning, match="'YES' as 'yes'"):
        table = reading({"k": ["YES"] * 9 + ["yes", "mb", *["MB"] * 9, "mB"]}, schema).table
    assert table["k"].unique(maintain_order=True).to_list() == ["yes", "mb", "MB", "mB"]
