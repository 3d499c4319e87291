import datetime as dt
import io
import re

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import granum as gr
from granum.table.reading import limits

HEAD = "@relation r\n@attribute x numeric\n@attribute k {a,b}\n@data\n"


def read(text, **options):
    return gr.read(io.StringIO(text), **options)


def test_each_column_has_its_declared_type():
    table = read(
        "% it's a comment\r\n@RELATION 'my data'\r\n@ATTRIBUTE 'body mass'\tREAL\r\n@attribute n integer [0,9]\r\n"
        "@attribute grade{ 1, 2, none,'?' } % it's ranked\r\n@attribute flag {0,1}\r\n@attribute zip string\r\n"
        '@attribute day date "dd/MM/yyyy"\r\n@attribute at date\r\n\r\n@DATA\r\n'
        "1, 2, '?', 1, 007, 01/02/2024, 2024-02-01T10:30:00 % first\r\n"
        "?\t?\t?\t0\t'NA, 5%'\t?\t?\r\n"
    )
    assert table.columns == ["body mass", "n", "grade", "flag", "zip", "day", "at"]
    assert table.dtypes[:5] == [pl.Float64, pl.Int64, pl.Categorical, pl.Int64, pl.String]
    assert table.rows() == [
        (1.0, 2, "?", 1, "007", dt.datetime(2024, 2, 1), dt.datetime(2024, 2, 1, 10, 30)),
        (None, None, None, 0, "NA, 5%", None, None),
    ]


def test_a_sparse_row_leaves_out_zeros_and_first_levels_and_not_gaps():
    assert read(HEAD + "{}\n{1 b}\n{0 ?, 1 ?}\n2,b\n").rows() == [(0, "a"), (0, "b"), (None, None), (2, "b")]
    assert read(HEAD).shape == (0, 2)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (HEAD + "1,a\n2,c\n", "Line 6 has 'c' for 'k'"),
        (HEAD + "{1 b}\n{0 one}\n", "Line 6 has 'one' for 'x'"),
        (HEAD + "1,a,b\n", "Line 5 has 3 values"),
        (HEAD + "1,'a\n", "Line 5 has quotes"),
        (HEAD + "1,a,{2}\n", "weight"),
        (HEAD + "{2 1}\n", "from 0 to 1"),
        (HEAD + "{0 1, 0 2}\n", "twice"),
        (HEAD + "{0 1, 1\n", "Line 5 is not a sparse row"),
        (HEAD.replace("numeric", "relational"), "Line 2 gives 'x' the type"),
        (HEAD.replace("numeric", "date 'ww'"), "date pattern"),
        (HEAD.replace(" k ", " x "), "both named 'x'"),
        (HEAD.replace("@data\n", ""), "no @data"),
    ],
)
def test_a_fault_is_named(text, cause):
    with pytest.raises(gr.GranumError, match=cause):
        read(text)


def test_sparse_rows_cannot_fill_the_memory(monkeypatch):
    monkeypatch.setattr(limits, "MOST_CELLS", 10)
    with pytest.raises(gr.GranumError, match="limit is 10"):
        read(HEAD + "{}\n" * 6)


WORDS = st.text("ab1 ,'\"\\%{}?\n\té", min_size=1, max_size=4)


@st.composite
def files(draw):
    def spelled(value):
        if not isinstance(value, str):
            return "?" if value is None else repr(value)
        quote = draw(st.sampled_from(["'", '"', ""] if value.isalnum() else ["'", '"']))
        return quote + re.sub(rf"([\\{quote or 'z'}])", r"\\\1", value).replace("\n", "\\n") + quote

    names = draw(st.lists(WORDS, min_size=1, max_size=3, unique=True))
    comma, comment = draw(st.sampled_from([",", " , "])), draw(st.sampled_from(["", " % it's, {so}"]))
    lines, cells, defaults = ["@relation r"], [], []
    for name in names:
        levels = draw(st.lists(WORDS, min_size=1, max_size=3, unique=True))
        nominal = "{" + comma.join(map(spelled, levels)) + "}", st.sampled_from(levels), levels[0]
        kind, values, default = draw(
            st.sampled_from([("real", st.floats(allow_nan=False), 0), ("string", WORDS, ...), nominal])
        )
        lines.append(f"@attribute {spelled(name)} {kind}")
        cells.append(st.none() | values)
        defaults.append(default)
    rows = draw(st.lists(st.tuples(*cells), max_size=4))
    lines.append("@data")
    for row in rows:
        entries = [f"{j} {spelled(value)}" for j, value in enumerate(row) if value != defaults[j]]
        lines.append("{" + comma.join(entries) + "}" if draw(st.booleans()) else comma.join(map(spelled, row)))
    return "".join(f"{line}{comment}\n" for line in lines), names, rows


@settings(max_examples=120, deadline=None, derandomize=True)
@given(files(), st.data())
def test_what_is_written_is_read_back_and_damage_gives_no_other_error(file, data):
    text, names, rows = file
    table = read(text)
    assert (table.columns, table.rows()) == (names, rows)
    cut = data.draw(st.integers(len("@relation r\n"), len(text)))
    try:
        damaged = read(text[:cut] + data.draw(st.sampled_from(["", *"'\",{}%\\ "])) + text[cut + 1 :])
    except gr.GranumError as error:
        assert re.search(r"Line \d|@data|both named", str(error))  # noqa: PT017
    else:
        assert abs(damaged.height - len(rows)) <= 2
