"""`granum split`, `granum evaluate` and `granum drift`."""

import json
from pathlib import Path

import polars as pl
import pytest

import granum as gr
from granum.cli import main
from granum.evaluation.summaries import summarize

HEADER = "code;size;kind;who;day"
LINES = [
    f"00{n};{n % 10},50;{['NA', 'EU'][n % 10 > 3]};p{n // 5};2024-{n // 25 + 1:02}-{n % 25 + 1:02}" for n in range(100)
]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write("rows.csv", LINES)
    return lambda *arguments: (main(arguments), *capsys.readouterr())


def write(name, lines, header=HEADER):
    Path(name).write_text("\n".join([header, *lines, ""]))


def sides():
    return [Path(f"rows-{side}.csv").read_text().splitlines() for side in ("train", "test")]


def saved_model(labels=("low", "high")):
    model = gr.NaiveBayes().fit({"size": [0.5, 1.5, 2.5, 4.5, 5.5, 6.5]}, [labels[0]] * 3 + [labels[1]] * 3)
    gr.save(model, "model.granum")
    return model


def test_split_writes_every_row_as_it_was(run):
    status, out, _ = run("split", "rows.csv", "--target", "Size", "--by", "class", "--json")
    train, test = sides()
    assert (status, train[0], test[0]) == (0, HEADER, HEADER)
    assert sorted(train[1:] + test[1:]) == sorted(LINES)
    assert (json.loads(out)["test"]["rows"], json.loads(out)["test"]["targets"]["size"]["mean"]) == (30, 5)


def test_split_by_group_and_by_time(run):
    assert "groups 14 6 30.0%" in " ".join(run("split", "rows.csv", "--group", "who")[1].split())
    train, test = ({line.split(";")[3] for line in side[1:]} for side in sides())
    assert not train & test
    assert run("split", "rows.csv", "--time", "day", "--test-size", "10")[0] == 0
    assert sides()[1][1:] == LINES[90:]


def test_split_keeps_parquet_as_it_is(run):
    table = pl.DataFrame({"tags": [["a"], ["b"], ["a", "b"], []] * 10, "n": range(40)})
    table.write_parquet("rows.parquet")
    assert run("split", "rows.parquet", "--target", "tags")[0] == 0
    assert pl.read_parquet("rows-test.parquet").equals(gr.split(table, "tags")[1])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--train", "rows.csv"), "overwrite the input rows.csv. Pass another --train"),
        (("--test", "./rows-train.csv"), "two different files"),
        (("--target", "knid"), "Did you mean 'kind'"),
        (("--by", "time"), "--by 'time' needs --time: a column of dates or numbers."),
        (("--test-size", "1.5"), "--test-size must be"),
    ],
)
def test_a_mistake_in_split_writes_nothing(run, options, cause):
    status, out, err = run("split", "rows.csv", *options)
    assert (status, out, cause in err) == (1, "", True)
    assert [path.name for path in Path().iterdir()] == ["rows.csv"]


def test_a_failure_on_the_second_file_leaves_the_first_as_it_was(run):
    pl.DataFrame({"tags": [["a"]] * 10}).write_parquet("rows.parquet")
    Path("rows-train.parquet").write_text("old")
    assert run("split", "rows.parquet", "--test", "test.csv")[0] == 1
    assert Path("rows-train.parquet").read_text() == "old"


def test_evaluate_prints_the_scores_of_the_library(run):
    model = saved_model(("NA", "EU"))
    expected = gr.evaluate(model, gr.read("rows.csv", verbatim="kind"), "kind", groups="who", positive="EU")
    arguments = ("evaluate", "model.granum", "rows.csv", "--target", "kind", "--group", "who", "--positive", "EU")
    status, out, err = run(*arguments, "--json")
    assert (status, json.loads(out), "separator" in err) == (0, expected.to_dict(), True)
    assert (expected.n_rows, expected.n_groups) == (100, 20)
    assert run(*arguments)[1] == f"{expected}\n"


def test_evaluate_keeps_classes_that_look_like_numbers(run):
    saved_model(("1.50", "other"))
    write("new.csv", ["1,1.50", "2,1.50"], "size,kind")
    assert (
        json.loads(run("evaluate", "model.granum", "new.csv", "--target", "kind", "--json")[1])["scores"]["accuracy"][
            "value"
        ]
        == 1
    )


def test_evaluate_finds_the_target_or_asks_for_it(run):
    model = saved_model(("NA", "EU"))
    assert "Pass --target" in run("evaluate", "model.granum", "rows.csv")[2]
    model.target_ = "kind"
    gr.save(model, "model.granum")
    assert "100 rows" in run("evaluate", "model.granum", "rows.csv")[1]


def test_a_code_for_a_gap_is_one_in_both_files(run):
    Path("t.csv").write_text("a,b\n" + "".join(f"{n},{n * n % 17}\n-200,-200\n" for n in range(100)))
    assert json.loads(run("drift", "t.csv", "t.csv", "--json")[1])["drifted"] == []


def test_drift_between_files_and_from_a_model(run):
    write("new.csv", [line.replace("2024", "2025").replace(",50", "0,50") for line in LINES])
    status, out, _ = run("drift", "rows.csv", "new.csv", "--json")
    assert (status, json.loads(out)["drifted"], json.loads(out)["advanced"]) == (0, ["size"], ["day"])
    status, out, err = run("drift", "rows.csv", "new.csv", "--fail-on-drift")
    assert (status, "Drift in 1" in out, "error: Drift in 1" in err) == (1, True, True)
    assert run("drift", "rows.csv", "new.csv", "--fail-on-drift", "--ignore", "size")[0] == 0
    model = saved_model()
    assert "holds no summary" in run("drift", "model.granum", "new.csv")[2]
    model.summary_ = summarize(gr.read("rows.csv").select("size"), model.schema_)
    gr.save(model, "model.granum")
    assert "Drift in 1 of 1 column" in run("drift", "model.granum", "new.csv")[1]
