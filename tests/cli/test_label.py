import csv
from pathlib import Path

import polars as pl
import pytest

import granum as gr
from granum.cli import main

ADDED = ["kind_label", "kind_labelled_by", "kind_confidence", "kind_review_rank"]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return lambda line: (main(line.split()), *capsys.readouterr())


def write(blank="", small="007", big="=big", has_label=lambda row: row % 3 == 0):
    labels = [(small if row % 10 < 5 else big) if has_label(row) else blank for row in range(90)]
    lines = [f"{row % 10}.50,{row},{label}\n" for row, label in enumerate(labels)]
    Path("rows.csv").write_text("size,day,kind\n" + "".join(lines))


def cells(path):
    return list(csv.reader(Path(path).read_text().splitlines()))


def test_it_writes_the_rows_as_they_were_with_four_more_columns(run):
    write()
    status, out, err = run("label rows.csv --target Kind")
    header, *rows = cells("rows-labelled.csv")
    assert (status, err, header[3:]) == (0, "", ADDED)
    assert [row[:3] for row in rows] == cells("rows.csv")[1:]
    assert [row[3] for row in rows] == (["007"] * 5 + ["'=big"] * 5) * 9
    assert [row[4] for row in rows] == ["expert", "machine", "machine"] * 30
    assert "30 rows have an expert's label; 60 got the machine's." in out
    assert "may not hold" not in out


def test_fit_and_a_second_run_know_the_added_columns(run):
    write()
    run("label rows.csv --target kind -o first.csv")
    assert run("label first.csv --target kind -o second.csv")[0] == 0
    assert cells("second.csv") == cells("first.csv")
    status, out, err = run("fit first.csv --target kind")
    assert (status, err, gr.load("first.granum").n_labelled_) == (0, "", 30)
    assert out.count("added by machine labelling") == 4
    assert run("predict first.granum rows.csv")[0] == 0


def test_labels_at_the_top_of_the_file_get_a_caution(run):
    write(has_label=lambda row: row < 30)
    assert "may not hold: labelled and unlabelled rows differ in 'day'" in run("label rows.csv --target kind")[1]
    assert "may not hold" not in run("label rows.csv --target kind --ignore day")[1]


@pytest.mark.parametrize("classes", [("0", "1"), ("no way", "fine")])
def test_minus_one_is_a_marker_only_when_asked(run, classes):
    write("-1", *classes)
    status, _, err = run("label rows.csv --target kind")
    assert (status, "--unlabeled -1" in err, Path("rows-labelled.csv").exists()) == (1, True, False)
    assert run("label rows.csv --target kind --unlabeled -1 -o out.parquet")[0] == 0
    written = pl.read_parquet("out.parquet").cast(pl.String)
    assert (set(written["kind"]), set(written["kind_label"])) == ({"-1", *classes}, set(classes))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--target kind -o rows.csv", "would overwrite the input"),
        ("--target knd", "Did you mean 'kind'"),
        ("--target kind --ignore kind", "is the target"),
        ("--target kind --min-confidence 3", "--min-confidence must be"),
        ("--target size", "continuous"),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(run, options, message):
    write()
    status, _, err = run(f"label rows.csv {options}")
    assert (status, err.count("\n"), message in err) == (1, 1, True)
    assert [path.name for path in Path().iterdir()] == ["rows.csv"]
