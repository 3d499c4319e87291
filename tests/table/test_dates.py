import datetime as dt
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

import granum as gr
from granum.table.encoding import encode, learn_encoding


def parts_of(moment):
    """The slow way, from an aware datetime."""
    hour = moment.hour + moment.minute / 60 + moment.second / 3600
    return [moment.timestamp(), moment.month, moment.day, moment.isoweekday(), hour]


def moments(zone, n=300, years=(1969, 2060)):
    low, high = ((year - 1970) * 31_556_952 for year in years)
    return [dt.datetime.fromtimestamp(int(s), zone) for s in np.random.default_rng(0).integers(low, high, n)]


@pytest.mark.parametrize("zone", ["UTC", "America/New_York", "Australia/Lord_Howe"])
def test_parts_are_those_of_the_local_clock(zone, container):
    cells = moments(ZoneInfo(zone), years=(1950, 2037))
    table = learn_encoding(container({"t": [*cells, None]}))
    assert table.schema.columns[0].zone == zone
    np.testing.assert_allclose(table.blocks.numbers, [*map(parts_of, cells), [np.nan] * 5], rtol=1e-14)


def test_every_spelling_of_a_moment_gives_the_stored_zones_parts():
    local = pd.date_range("2024-03-01", "2024-04-03", freq="37min", tz="Europe/Paris")  # across a change of clocks
    table = learn_encoding(pd.DataFrame({"t": local}))
    np.testing.assert_allclose(table.blocks.numbers, [parts_of(moment) for moment in local], rtol=1e-14)
    for same in (local.tz_convert("Asia/Tokyo"), local.tz_localize(None), local.astype(str), local.strftime("%F %R")):
        np.testing.assert_array_equal(
            encode(pd.DataFrame({"t": same}), table.schema).blocks.numbers, table.blocks.numbers
        )


@pytest.mark.parametrize(
    "spelling",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m/%d/%y", "%d.%m.%y", "%Y-%m"),
        *("%d %b %Y", "%d-%b-%y", "%B %d, %Y", "%A, %d %B %Y", "%b %Y", "%d%b%Y", "%y-%m-%d"),
        *("%Y-%m-%dT%H:%M:%S", "%Y-%m-%d %H:%M:%S.%f", "%m/%d/%Y %I:%M %p", "%d/%m/%Y %H.%M.%S", "%Y%m%dT%H:%M:%SZ"),
    ],
)
def test_usual_spellings_read_as_strptime_reads_them(spelling):
    strings = [moment.strftime(spelling) for moment in moments(dt.UTC, years=(1970, 2060))]
    expected = [dt.datetime.strptime(string, spelling).replace(tzinfo=dt.UTC).timestamp() for string in strings]
    assert learn_encoding({"t": strings}).blocks.numbers[:, 0].tolist() == expected


def test_the_order_of_day_and_month_is_stored():
    for first, month in (("25/01/2024", 4), ("1/25/2024", 3)):
        schema = learn_encoding({"t": [first, "5/6/2024"]}).schema
        assert encode({"t": ["03/04/2024"]}, schema).blocks.numbers[0, 1] == month


def test_an_ambiguous_order_is_asked_for():
    table = {"t": ["01/02/2024", "01/03/2024"]}
    with pytest.raises(gr.GranumError, match=r"'t'.*'01/02/2024'.*'date:dmy' or 'date:mdy'"):
        learn_encoding(table)
    assert learn_encoding(table, {"t": "date:dmy"}).blocks.numbers[:, 1].tolist() == [2, 3]
    schema = learn_encoding({"t": ["2024-01-02", "2024-03-04"]}).schema
    assert encode({"t": ["25/12/2024", "11/25/2024"]}, schema).blocks.numbers[:, 1].tolist() == [12, 11]
    with pytest.raises(gr.GranumError, match="day first or month first"):
        encode(table, schema)


@pytest.mark.parametrize("dates", [["03/04/2024", "25/04/2024"], ["4/3/24", "4/25/24"], ["03.04.2024", "2024-04-25"]])
def test_new_rows_can_show_an_order_that_the_training_rows_did_not_have(dates):
    schema = learn_encoding({"t": ["2024-01-02", "2024-03-04"]}).schema
    assert encode({"t": dates}, schema).blocks.numbers[:, 1:3].tolist() == [[4, 3], [4, 25]]
    with pytest.raises(gr.GranumError, match="day first or month first"):
        encode({"t": ["03/04/2024", "25/04/2024", "04/25/2024"]}, schema)


def test_impossible_dates_are_gaps_and_are_counted():
    schema = learn_encoding({"t": ["2024-01-02", "2024-03-04"]}).schema
    with pytest.warns(gr.GranumWarning, match="4 unreadable in 't'"):
        table = encode({"t": ["2023-02-29", "2024-13-01", "2024-01-01 25:00", "soon", "", "2024-02-29"]}, schema)
    assert np.isnan(table.blocks.numbers).all(axis=1).tolist() == [True] * 5 + [False]


def test_parts_that_never_vary_are_left_out():
    mondays = pd.DataFrame({"t": pd.date_range("2024-01-01", periods=3000, freq="7D")})
    assert learn_encoding(mondays).feature_names == ("t (elapsed)", "t (month)", "t (day)")
    mondays.loc[1001, "t"] += pd.Timedelta(hours=1)
    assert "t (hour)" in learn_encoding(mondays).feature_names
