import datetime as dt
import gzip
import io
import json
import zipfile

import pytest
import xlsxwriter

import granum as gr
from granum.table.encoding import learn_encoding
from granum.table.reading import workbook


def read(content, **options):
    return gr.read(io.BytesIO(content if isinstance(content, bytes) else content.encode()), **options)


def book(**sheets):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"default_date_format": "dd/mm/yy hh:mm"}) as writer:
        for name, rows in sheets.items():
            sheet = writer.add_worksheet(name)
            for position, row in rows.items() if isinstance(rows, dict) else enumerate(rows):
                sheet.write_row(position, 1, row)
    return file.getvalue()


def test_a_sheet_is_tidied_as_a_text_file_is_and_loses_no_digit():
    rows = [
        ["Masses"],
        [],
        ["code", "mass", "star", "day", "clock", 2024],
        ["007", 1.234e-20, 1.9e30, dt.date(2024, 2, 1), dt.time(10, 30), 5],
        ["012", 0.123456789012345, 2e31, dt.date(2024, 2, 2), dt.time(0, 0), "n/a"],
    ]
    table = read(book(empty=[], data=rows))
    assert table.columns == ["code", "mass", "star", "day", "clock", "2024"]
    assert table.rows() == [
        ("007", 1.234e-20, 1.9e30, "2024-02-01", "10:30:00", 5),
        ("012", 0.123456789012345, 2e31, "2024-02-02", "00:00:00", None),
    ]


def test_the_choice_of_a_sheet_is_announced_and_can_be_made():
    content = book(cover=[["Read me"]], first=[["a", "b"], [1, 5]], second=[["c", "d"], [3, 7]])
    with pytest.warns(gr.GranumWarning, match="'first' was read.*'cover', 'second'"):
        assert read(content).columns == ["a", "b"]
    assert [read(content, sheet=sheet).columns for sheet in ("second", 3, "3")] == [["c", "d"]] * 3
    with pytest.raises(gr.GranumError, match="no sheet 'third'"):
        read(content, sheet="third")


def test_a_workbook_past_a_limit_or_another_archive_is_refused(monkeypatch):
    with pytest.raises(gr.GranumError, match="stray cell"):
        read(book(data={0: ["a", "b"], 1_000_000: [None] * 9000 + ["stray"]}))
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr("a.csv", "a\n1\n")
    with pytest.raises(gr.GranumError, match="not a workbook"):
        read(archive.getvalue())
    monkeypatch.setattr(workbook, "MOST_WORKBOOK_BYTES", 100)
    with pytest.raises(gr.GranumError, match="unpacks to more"):
        read(book(data=[["a"]]))


RECORDS = [{"zip": "007", "n": 1, "at": {"town": "NA"}}] * 200 + [{"n": 2.5, "zip": " 1", "tags": ["a"], "at": None}]
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)


@pytest.mark.parametrize(
    "content",
    [LINES, "\ufeff" + LINES.replace("\n", "\r\n\r\n"), gzip.compress(LINES.encode()), json.dumps(RECORDS, indent=1)],
    ids=["lines", "windows", "gzip", "list"],
)
def test_json_keeps_its_types_and_its_late_fields(content):
    table = read(content)
    assert table.columns == ["zip", "n", "at.town", "tags"]
    assert table[199:].rows() == [("007", 1.0, "NA", None), (" 1", 2.5, None, ["a"])]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1.5, float("nan")], [1.5, None]),
        ([1, True], ["1", "true"]),
        ([1, "x"], ["1", "x"]),
        ([1, [2]], ["1", "[2]"]),
        ([1, 10**25], ["1", str(10**25)]),
    ],
)
def test_a_json_field_of_several_types_loses_nothing(values, expected):
    assert read("".join(json.dumps({"x": value}) + "\n" for value in values))["x"].to_list() == expected


def test_svmlight_features_are_named_by_their_index():
    table = read("# note\n+1 1:0.5 3:2 # first\n-1\n-1 2:1e-3 \n")
    assert table.columns == ["target", "feature_1", "feature_2", "feature_3"]
    assert table.rows() == [(1, 0.5, 0, 2), (-1, 0, 0, 0), (-1, 0, 0.001, 0)]
    assert read("0.5 qid:7 0:3\n").to_dicts() == [{"target": 0.5, "qid": 7, "feature_0": 3}]
    assert read("1,2 1:1\n3 1:2\n")["target"].to_list() == ["1,2", "3"]
    schema = learn_encoding(table.drop("target")).schema
    assert read("1 2:4\n", schema=schema).rows() == [(1, 0, 4, 0)]


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ('{"a": 1}\n{"a": 2}\n{"a": 3', {}, "JSON is broken on line 3"),
        ('{"a": 1}\n[2]\n', {}, "line 2"),
        ('{"a": [1, 2], "b": [3, 4]}', {}, "one JSON object"),
        ('{"a.b": 1, "a": {"b": 2}}', {}, "both named 'a.b'"),
        ("1 1:1\n0 1:2\n1 2:1 1:1\n0 1:1\n", {}, "Line 3 is not valid svmlight"),
        ("1 1:1 900000000:1\n", {}, "limit is 100,000"),
        ('{"a": 1}\n', {"header": 1}, "JSON, to which header=1 does not apply"),
        ("a,b\n1,2\n", {"sheet": 1}, "does not apply"),
    ],
)
def test_a_fault_is_named(content, options, cause):
    with pytest.raises(gr.GranumError, match=cause):
        read(content, **options)
