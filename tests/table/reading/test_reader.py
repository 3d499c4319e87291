import gzip
import io
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import granum as gr
from granum.table.reading import layout, source
from granum.table.reading.options import ReadOptions
from granum.table.reading.reader import read_file

HEADER = ["town", "code", "price", "units"]
ROWS = [
    ["Besançon", "00123", "1.5", "1200"],
    ["Orléans", "04500", "22.25", "35"],
    ["Nîmes, Gard", "30000", "", "7"],
    ["Sète", "34200", "1003.125", "18000"],
    ["Orléans", "04500", "4", "2"],
]
CLEAN = pl.DataFrame(
    {
        "town": ["Besançon", "Orléans", "Nîmes, Gard", "Sète", "Orléans"],
        "code": ["00123", "04500", "30000", "34200", "04500"],
        "price": [1.5, 22.25, None, 1003.125, 4.0],
        "units": [1200, 35, 7, 18000, 2],
    }
)


def written(separator=",", end="\n", cell=lambda text: text, pad=""):
    def quoted(text):
        return f'"{text}"' if separator in text and not text.startswith('"') else text

    return "".join((separator + pad).join(quoted(cell(text)) for text in row) + end for row in [HEADER, *ROWS])


def read(content, **options):
    return gr.read(io.BytesIO(content if isinstance(content, bytes) else content.encode()), **options)


def column(*cells, **options):
    return read("x,n\n" + "".join(f"{cell},{row}\n" for row, cell in enumerate(cells)), **options)["x"].to_list()


def respell(**spellings):
    changes = {"1003.125": spellings["price"], "1200": spellings["small"], "18000": spellings["large"]}
    return lambda text: changes.get(text, text.replace(".", spellings["mark"]))


VARIANTS = {
    "clean": written(),
    "semicolons": written(";"),
    "tabs": written("\t"),
    "pipes": written("|"),
    "crlf": written(end="\r\n"),
    "cr": written(end="\r"),
    "no last line end": written().rstrip(),
    "blank lines": written(end="\n\n"),
    "lines of spaces": written(end="\n   \n"),
    "rows of separators": written() + ",,,\n,,,\n",
    "trailing separator": written(end=",\n"),
    "trailing separator in rows only": written(end=",\n").replace("units,", "units"),
    "all quoted": written(cell=lambda text: f'"{text}"'),
    "space after separator": written(pad=" "),
    "stray spaces": written(";", cell=lambda text: f" {text}\u00a0"),
    "title": "Sales\n\n" + written(),
    "title with a comma and a quote": 'Sales, 5" disks\n' + written(),
    "padded title": "Sales,,,\n,,,\n" + written(),
    "export details": "Exported:;2026-01-05\nBy:;sales\n\n" + written(";"),
    "group names": "where,,what,\n" + written(),
    "code fence": "```csv\n" + written() + "```\n",
    "sep line": "sep=;\n" + written(";"),
    "repeated header": written().replace("Sète", ",".join(HEADER) + "\nSète"),
    "repeated header after a mark, in capitals": written().replace("Sète", "\ufeffTOWN,CODE,PRICE,UNITS\nSète"),
    "comments": "# by a, b, c, d\n# today\n" + written().replace("Sète", "# late, a, b, c, d\nSète"),
    "header as a comment": "# " + written(),
    "markdown": "".join(f"| {line} |\n" for line in written("|").splitlines()).replace("\n", "\n|--|--|--|-:|\n", 1),
    "database shell": written("|").replace("\n", "\n----+----+----+----\n", 1) + "(5 rows)\n",
    "aligned left": "".join("".join(cell.ljust(14) for cell in row) + "\n" for row in [HEADER, *ROWS]),
    "aligned right": "Sales\n\n" + "".join(" ".join(cell.rjust(11) for cell in row) + "\n" for row in [HEADER, *ROWS]),
    "full-width digits": written().replace("22.25", "\uff12\uff12\uff0e25"),
    "decimal commas": written(";", cell=lambda text: text.replace(".", ",")),
    "quoted decimal commas": written(cell=lambda text: text.replace(".", ",")),
    "thousands commas": written(cell=respell(mark=".", price="1,003.125", small="1,200", large="18,000")),
    "thousands points": written(";", cell=respell(mark=",", price="1.003,125", small="1.200", large="18.000")),
    "thousands spaces": written(";", cell=respell(mark=",", price="1 003,125", small="1\u00a0200", large="18 000")),
    "decomposed accents": written().replace("é", "e\u0301", 1),
    **{f"gap {marker}": written(cell=lambda text, marker=marker: text or marker) for marker in ("NA", "?", "-", "NaN")},
    "bom": written().encode("utf-8-sig"),
    "latin-1": written(";").encode("latin-1"),
    "utf-16": written("\t", "\r\n").encode("utf-16"),
    "gzip": gzip.compress(written().encode()),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_file_as_people_save_it_reads_as_the_clean_one(name, tmp_path):
    content = VARIANTS[name]
    path = tmp_path / "sales [2026]*.dat"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    assert_frame_equal(gr.read(path), CLEAN)
    assert_frame_equal(read_file(path, None, ReadOptions(), keep_cells=True).table, CLEAN)


def test_parquet_is_not_reinterpreted(tmp_path):
    table = pl.DataFrame({" a ": ["1", "NA", " x"], "b": [1.5, -200, None]})
    table.write_parquet(tmp_path / "t.csv")
    assert_frame_equal(gr.read(tmp_path / "t.csv"), table)
    assert gr.read(tmp_path / "t.csv", missing=[-200, "NA"]).rows() == [("1", 1.5), (None, None), (" x", None)]


@pytest.mark.parametrize(
    "cells",
    [
        ["DE", "NA", "FR"],
        ["none", "-", "some"],
        ["none", "1", "2"],
        ["true", "False"],
        ["1" * 25, "2" * 25],
        ["12", "007"],
        [*map(str, range(20_000)), "007"],
        [*map(str, range(20_000)), "ca. 5"],
        [*map(str, range(20_000)), "9" * 20],
        [*(f"{number}.5" for number in range(20_000)), "007"],
    ],
    ids=lambda cells: f"{len(cells)} to {cells[-1]}",
)
def test_no_value_is_destroyed(cells):
    assert column(*cells) == cells


def test_long_integers_stay_exact_and_late_fractions_count():
    assert column(2**53 + 1, 1) == [2**53 + 1, 1]
    assert column(*range(20_000), 0.5)[-2:] == [19_999, 0.5]


def test_markers_among_words_are_gaps():
    assert column("YES", "NA", "NO", "?") == ["YES", None, "NO", None]


def test_a_list_is_not_a_decimal_comma():
    assert read('tags,x\n"1,2",0.5\n"3,4",1.5\n')["tags"].to_list() == ["1,2", "3,4"]


def test_stray_quotes_are_text():
    assert column('5" disk', "tape", '8" disk') == ['5" disk', "tape", '8" disk']


@pytest.mark.parametrize(
    ("content", "names", "n_rows"),
    [
        ("1,5.5,a\n2,3.5,b\n3,1.5,a\n", ["column_1", "column_2", "column_3"], 3),
        ("e,x,s\np,x,y\ne,b,s\n", ["column_1", "column_2", "column_3"], 3),
        ("land,2019,2020\nPeru,5,3\nChad,7,9\n", ["land", "2019", "2020"], 2),
        ("0,1,2\n0.5,3,1\n0.25,7,0\n", ["0", "1", "2"], 2),
        ("0,1\n1,0\n0,1\n1,1\n", ["0", "1"], 3),
        ("colour,size\nred,big\nblue,small\n", ["colour", "size"], 2),
        (",x\n0,5\n1,7\n", ["row_id", "x"], 2),
        ('"a\nb",c\n1,2\n', ["a\nb", "c"], 1),
        ("^a.*$,*\n1,x\n,NA\n", ["^a.*$", "*"], 2),
        ("x y\n1 2.5\n3   4.5\n", ["x", "y"], 2),
        ('1.5  8\t"a b"\n2.5  ?\t"c"\n3.5  6\t"a b"\n', ["column_1", "column_2", "column_3"], 3),
        ("1.5\t7\t1\n2.5\t\t3\t1\n0.5\t4\t2\n", ["column_1", "column_2", "column_3"], 3),
        ("a    b\n1,5  2,5\n3,5  4,25\n", ["a", "b"], 2),
        ("# a b c\n1 2 3\n4 5 7\n", ["a", "b", "c"], 2),
        ("# of items,b\n1,x\n4,y\n", ["# of items", "b"], 2),
        ("#,b\n1,x\n4,y\n", ["#", "b"], 2),
        ("address\n12 High St\n4 Low Rd\n7 Mid Av\n", ["address"], 3),
        ("x\n1\n\n3\n\n", ["x"], 3),
        ("a,b\n", ["a", "b"], 0),
        ("a,b", ["a", "b"], 0),
    ],
)
def test_the_header_is_told_from_data(content, names, n_rows):
    table = read(content)
    assert (table.columns, table.height) == (names, n_rows)


@pytest.mark.parametrize(
    ("content", "cause", "way_out", "rows"),
    [
        ("a;b\n1.234;x\n5.678;y\n", "1.234 could have", {"decimal": ","}, [(1234, "x"), (5678, "y")]),
        ("a\tb\n1,234\tx\n", "1,234 could have", {"decimal": ","}, [(1.234, "x")]),
        ("a,b\nmm,kg\n1,2\n3,4\n5,1\n", "first_row=3", {"first_row": 3}, [(1, 2), (3, 4), (5, 1)]),
        ("Title\n1,7,2\n4,3,5\n", "header=0 and first_row=2", {"header": 0, "first_row": 2}, [(1, 7, 2), (4, 3, 5)]),
        ("a,b\n1,7,2\n4,3,5\n", "Line 1 has 2 names", {"header": 1}, [(1, 7, 2), (4, 3, 5)]),
        ("a,b\n東京都の天気,1\n".encode("shift_jis") + b"\x81\x8d,2\n", "encoding=", {"encoding": "shift_jis"}, None),
    ],
)
def test_what_is_ambiguous_is_named_and_has_a_way_out(content, cause, way_out, rows):
    with pytest.raises(gr.GranumError, match=cause):
        read(content)
    table = read(content, **way_out)
    assert table.rows() == rows if rows else table.item(0, 0) == "東京都の天気"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("a,b\n1,2\n3,4\n5,6,7\n8,9\n", "Line 4 has 3 cells"),
        ('a,b\n1,2\n3,"4\n5,6\n', "line 3 do not pair up"),
        ('a,b\n1,2\n3,"', "line 3 do not pair up"),
        ("x\n1,5\n1,5\nb\n3,7\n", "column names are unclear"),
        ("1 2 5\n4 5 7\n7 1\n3 3 3\n8 1 2\n", "line 3 does not fit"),
        ("a,b\ncm,\n1,2\n3,4\n5,1\n", "row of units"),
        ("a,b,a\n1,2,3\n", "both named 'a'"),
        (b"PK\x03\x04rest", "workbook is damaged"),
        ("<!DOCTYPE html>\n<html>", "HTML"),
        (b"PAR1\0\0\0\0 cut", "damaged or cut short"),
        (gzip.compress(b"a,b\n" * 100)[:-10], "cut short"),
    ],
)
def test_a_broken_or_foreign_file_is_refused_by_cause(content, cause):
    with pytest.raises(gr.GranumError, match=cause):
        read(content)


def test_a_path_is_never_a_pattern(tmp_path):
    (tmp_path / "a.csv").write_text("x\n1\n")
    for path in (tmp_path / "*.csv", f"file://{tmp_path}/a.csv"):
        with pytest.raises(gr.GranumError, match="no such file"):
            gr.read(path)


@pytest.mark.parametrize(
    "option",
    [
        {"sep": ";"},
        {"separator": ";;"},
        {"decimal": ";"},
        {"encoding": "rot13"},
        {"header": -1},
        {"first_row": 1},
        {"verbatim": "z"},
    ],
)
def test_a_bad_option_is_refused(option):
    with pytest.raises(gr.GranumError):
        read("a,b\n1,2\n", **option)


def test_limits(monkeypatch):
    monkeypatch.setattr(source, "MOST_UNPACKED_BYTES", 1000)
    monkeypatch.setattr(layout, "MOST_LINE_BYTES", 1000)
    with pytest.raises(gr.GranumError, match="unpacks to more than"):
        read(gzip.compress(b"1\n" * 1000))
    with pytest.raises(gr.GranumError, match="lines are longer"):
        read("x" * 100_000)


def test_rows_that_are_left_out_or_short_are_announced():
    with pytest.warns(gr.GranumWarning, match="totals"):
        assert read("k,v\na,1\nb,2\nTotal,3\n").rows() == [("a", 1), ("b", 2)]
    assert read("k,v\na,1\nb,2\nTotal,3\n", footer=0).height == 3
    assert read("k,v\nShell,1\nBP,2\nTotal,9\n").height == 3
    with pytest.warns(gr.GranumWarning, match="Line 4 has fewer than 3 cells"):
        assert read('a,b,c\n"x,y",1,2\nz,3,4\nw,5').height == 3


@pytest.mark.parametrize(
    "lines",
    [
        "* * * * * * Total,39,",
        "Total,39, * * * * * *",
        "* * Subtotal,3, * * * * Subtotal,36, Grand_total,39, Average,6.5,",
        "* * * * * * ,, Source:_the_office,,",
        "* * * * * * Total,39,  These_are_final_figures.",
    ],
)
def test_totals_and_notes_are_left_out_aloud(lines):
    rows = [(f"shop {n}", n, "x") for n in (1, 2, 5, 8, 10, 13)]
    data = (",".join(map(str, row)) for row in rows)
    body = [next(data) if line == "*" else line.replace("_", " ") for line in lines.split(" ")]
    content = "\n".join(["k,v,w", *body, ""])
    with pytest.warns(gr.GranumWarning, match="footer=0"):
        assert read(content).rows() == rows


def test_a_row_without_a_name_or_called_average_needs_two_columns_to_be_a_total():
    content = "k,v,w\n" + "".join(f"shop,{n},{n * n}\n" for n in (1, 2, 3, 4, 5, 9))
    assert [read(content + last).height for last in (",24,7", ",24,", "average,4,7", "average,4,")] == [7] * 4
    with pytest.warns(gr.GranumWarning, match="totals"):
        assert read(content + ",24,136").height == 6
    assert read("rank,v\n# 1,5\n# 2,\n# 3,7\n").height == 3


def test_other_spellings_of_numbers_and_quotes():
    assert column("(1.50)", "2.25-", '"1,23,456.5"', "3", "4") == [-1.5, -2.25, 123456.5, 3, 4]
    assert column("(1)", "(2)") == ["(1)", "(2)"]
    assert column(r'"a \"b\", c"', "d") == ['a "b", c', "d"]
    assert column(r'"C:\"', r'"a \""b"') == ["C:\\", 'a \\"b']


def test_own_markers_and_verbatim_columns():
    assert column("1.5", "-200", "-200.0", "lost", missing=["-200", "lost"]) == [1.5, None, None, None]
    assert column("1.10", "NA", verbatim="x") == ["1.10", "NA"]


def test_a_unit_that_keeps_numbers_text_is_named():
    content = "mass,price\n" + "".join(f"{n}.5 kg,${n}\n" for n in range(9))
    (note,) = read_file(io.StringIO(content), None, ReadOptions()).notes
    assert "'kg'" in note


def test_the_example_file():
    penguins = gr.read(Path(__file__).parents[3] / "examples" / "penguins.csv")
    assert penguins.shape == (344, 8)
    assert penguins.null_count().row(0) == (0, 0, 2, 2, 2, 2, 11, 0)


LATE_CELLS = [
    "7",
    "007",
    " 007",
    "  007",
    "\t007",
    "x 007",
    '"007"',
    "-0",
    "+1",
    "1.5",
    "1e3",
    "",
    " ",
    "NA",
    "nan",
    "inf",
    "x",
    "1 ",
    "9" * 20,
    "-",
]


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(st.lists(st.sampled_from(LATE_CELLS), min_size=3, max_size=3), min_size=1, max_size=2))
def test_the_short_way_gives_what_reading_every_cell_gives(late_rows):
    content = "a,b,c\n" + "1,2.5,01 x\n" * 250 + "".join(",".join(row) + "\n" for row in late_rows)
    careful = read_file(io.StringIO(content), None, ReadOptions(), keep_cells=True)
    assert_frame_equal(read(content), careful.table)
