import csv
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import granum as gr
from granum.cli import main, rows

PENGUINS = str(Path(__file__).parents[2] / "examples" / "penguins.csv")
NEW = 'id,size, note\n00123,1.50," a, b "\n00124,NA,=1+1\n00125,9e0,\n'


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        return main(arguments), *capsys.readouterr()

    return run


def fitted(run, small="small", big="big"):
    Path("train.csv").write_text(
        "size,kind\n" + "".join(f"{n % 10},{small if n % 10 < 5 else big}\n" for n in range(60))
    )
    Path("new.csv").write_text(NEW)
    status, out, _ = run("fit", "train.csv", "--target", "kind", "--learner", "RandomForest", "--set", "n_estimators=9")
    assert status == 0
    return out


def parsed(text, **options):
    return list(csv.reader(io.StringIO(text), **options))


def test_fit_reports_roles_and_scores_and_saves_the_model(run):
    status, out, err = run("fit", PENGUINS, "--target", "Sex", "--ignore", "island", "--role", "year=category")
    model = gr.load("penguins.granum")
    words = " ".join(out.split())
    assert (status, err.endswith("means a gap in 'sex'.\n")) == (0, True)
    for part in ("333 labelled; 11 with a blank target", "island ignored", "year category", "body_mass_g number"):
        assert part in words
    assert "accuracy {:.3f} {:.3f} to {:.3f} 0.505".format(*model.scores_.estimates["accuracy"]) in words
    assert "<h1>Predicting sex</h1>" in Path("penguins.html").read_text()
    assert model.scores_["accuracy"] > 0.85


def test_predict_writes_each_row_as_it_was(run):
    fitted(run)
    status, out, err = run("predict", "train.granum", "new.csv")
    written = parsed(out)
    assert (status, err) == (0, "")
    assert [row[:3] for row in written] == parsed(NEW)
    assert written[0][3:] == ["prediction", "probability_big", "probability_small"]
    assert (written[1][3], written[3][3]) == ("small", "big")
    assert [float(row[4]) + float(row[5]) for row in written[1:]] == pytest.approx([1, 1, 1])


def test_parquet_and_tsv_in_and_out(run):
    fitted(run)
    assert run("predict", "train.granum", "new.csv", "--output", "out.parquet")[:2] == (0, "")
    table = pl.read_parquet("out.parquet")
    assert (table["id"].to_list(), table["size"].to_list()) == (["00123", "00124", "00125"], ["1.50", "NA", "9e0"])
    assert run("predict", "train.granum", "out.parquet", "-o", "again.tsv", "--prefix", "new_")[0] == 0
    again = parsed(Path("again.tsv").read_text(), delimiter="\t")
    assert [row[:3] for row in again] == parsed(NEW)
    assert again[0][6] == "new_prediction"
    assert [row[3:6] for row in again[1:]] == [row[6:] for row in again[1:]]


def test_numbers_follow_the_files_own_marks_and_the_markers_of_the_fit(run):
    Path("t.csv").write_text("x;y\n" + "".join(f"{n},5;{n},25\n" for n in range(40)) + "-999;90,5\n" * 20 + "1;-999\n")
    status, out, err = run("fit", "t.csv", "--target", "y", "--missing", "-999")
    assert (status, "1 with a blank" in out, "decimal commas" in err) == (0, True, True)
    Path("new.csv").write_text("k;x\n1,5;-999\n")
    row = parsed(run("predict", "t.granum", "new.csv")[1], delimiter=";")[1]
    assert (row[:2], round(int(row[2].partition(",")[0]), -1)) == (["1,5", "-999"], 90)


def test_the_file_can_be_standard_input(run, monkeypatch):
    fitted(run)
    expected = run("predict", "train.granum", "new.csv")
    with Path("new.csv").open() as piped:
        monkeypatch.setattr(sys, "stdin", piped)
        assert "would overwrite" in run("predict", "train.granum", "-", "-o", "new.csv")[2]
        assert run("predict", "train.granum", "-") == expected


def test_fractions_can_be_classes(run):
    Path("t.csv").write_text("x,y\n" + "1,0.5\n2,1.5\n" * 10)
    assert "2 classes (0.5, 1.5)" in run("fit", "t.csv", "--target", "y", "--task", "classification")[1]


def test_labels_stay_text_in_a_terminal_and_a_spreadsheet(run):
    out = fitted(run, small="=cmd()", big="[red]\x1b[2J")
    assert "[red]\\x1b[2J" in out
    assert "\x1b" not in out
    assert parsed(run("predict", "train.granum", "new.csv")[1])[1][3] == "'=cmd()"
    fitted(run, small="-1", big="1")
    assert parsed(run("predict", "train.granum", "new.csv")[1])[1][3] == "-1"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("fit absent.csv --target kind", "no such file"),
        ("fit train.csv --target knid", "Did you mean 'kind'"),
        ("fit train.csv", "--target"),
        ("fit train.csv --target kind --role size", "COLUMN=ROLE"),
        ("fit train.csv --target kind --role size=colour", "Choose from"),
        ("fit train.csv --target kind --ignore size", "No column is left"),
        ("fit train.csv --target kind --task regression", "must hold numbers"),
        ("fit train.csv --target kind --output ./train.csv", "would overwrite"),
        ("fit train.csv --target kind --output absent/m.granum", "no folder"),
        ("fit train.csv --target 2", "count from 0"),
        ("fit train.csv --target kind..size", "Turn it round"),
        ("fit train.csv --target kind --set C=1", "one learner"),
        ("fit train.csv --target kind --learner svc --set gama=1", "Did you mean 'gamma'"),
        ("fit train.csv --target kind --costs big", "CLASS=COST"),
        ("fit train.csv --target kind --report train.csv", "would overwrite"),
        ("fit train.csv --like train.granum", "would overwrite"),
        ("predict train.granum new.csv --interval 0.9", "model of numbers"),
        ("predict train.granum new.csv --abstain 90", "between 0 and 1"),
        ("fit one.csv --target prediction", "only one class"),
        ("fit header.csv --target size", "no rows"),
        ("fit dates.csv --target y", "--role 'day'=date:dmy"),
        ("fit marks.csv --target y", "--decimal '.'"),
        ("predict cut.granum new.csv -o out.csv", "damaged"),
        ("predict new.csv train.granum", "not a Granum model"),
        ("predict train.granum one.csv -o out.csv", "--prefix"),
        ("predict train.granum dates.csv -o out.csv", "The file lacks the column 'size'"),
        ("predict train.granum new.csv -o new.csv", "would overwrite"),
        ("predict train.granum new.csv -o out.xlsx", ".parquet"),
        ("cook", "cook"),
    ],
)
def test_a_mistake_gives_one_line_and_changes_no_file(arguments, cause, run):
    fitted(run)
    Path("one.csv").write_text("size,prediction\n1,a\n2,a\n")
    Path("header.csv").write_text("size,kind\n")
    Path("dates.csv").write_text("day,y\n01/02/2026,a\n03/04/2026,b\n")
    Path("marks.csv").write_text("x;y\n1.234;a\n")
    Path("cut.granum").write_bytes(Path("train.granum").read_bytes()[:-50])
    before = {path: path.read_bytes() for path in Path().iterdir()}
    status, out, err = run(*arguments.split())
    assert (status > 0, out, err.count("\n")) == (True, "", 1)
    assert cause in err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_ctrl_c_leaves_no_half_written_file(run, monkeypatch):
    def interrupted(*_):
        yield b"half"
        raise KeyboardInterrupt

    fitted(run)
    before = set(Path().iterdir())
    monkeypatch.setattr(rows, "_text_batches", interrupted)
    assert run("predict", "train.granum", "new.csv", "-o", "out.csv")[0] == 130
    assert set(Path().iterdir()) == before


@pytest.mark.skipif(os.name != "posix", reason="Windows reports a closed pipe as another error")
def test_a_closed_pipe_ends_quietly(run):
    fitted(run)
    reading_end, writing_end = os.pipe()
    os.close(reading_end)
    command = [sys.executable, "-m", "granum", "predict", "train.granum", "new.csv"]
    result = subprocess.run(command, stdout=writing_end, stderr=subprocess.PIPE)
    os.close(writing_end)
    assert (result.returncode, result.stderr) == (141, b"")


@pytest.mark.parametrize("output", ["out.csv", "out.parquet"])
def test_a_write_that_fails_gives_one_line_and_leaves_no_file(output, run):
    resource = pytest.importorskip("resource")
    fitted(run)
    before, limits = set(Path().iterdir()), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        status, _, err = run("predict", "train.granum", "new.csv", "-o", output)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (status, err) == (1, f"granum: error: Cannot write {output}: File too large.\n")
    assert set(Path().iterdir()) == before


def sales(path, seed=0, shift=0.0, **changed):
    random = np.random.default_rng(seed)
    price, shop = random.normal(shift, 1, 300), random.choice(["north", "south"], 300)
    amount = 3 * price + (shop == "north") + random.normal(size=300)
    day = np.datetime64("2025-01-01") + np.arange(300) + 400 * seed
    columns = {"day": day, "price": price, "shop": shop, "amount": amount, "big": np.where(amount > 2, "yes", "no")}
    pl.DataFrame(columns).with_columns(**changed).write_csv(path)


def test_several_targets_by_position_and_range(run):
    sales("old.csv")
    facts = json.loads(run("fit", "old.csv", "--target", "amount..-1", "--json")[1])
    assert (facts["task"], facts["target"]) == ("multitask", ["amount", "big"])
    assert json.loads(run("inspect", "old.granum", "--json")[1])["held_out"] == facts["held_out"]
    status, out, _ = run("predict", "old.granum", "old.csv", "--interval", "0.8", "--abstain", "0.9", "--explain")
    said = pl.read_csv(io.StringIO(out))
    assert (status, said["amount"].is_between(said["lower_amount"], said["upper_amount"]).mean() > 0.75) == (0, True)
    assert said["prediction_big"].is_null().equals(said["probability_big_yes"].is_between(0.1, 0.9))
    assert said["reasons_amount"].str.starts_with("price=").mean() > 0.8


def test_the_rule_is_saved_applied_and_used_again_by_like(run):
    sales("old.csv")
    sales("new.csv", seed=1, shop=pl.col("shop").replace("south", "east"))
    options = "--target big --ignore amount --time day --costs yes=9 --learner LogisticRegression"
    assert run("fit", "old.csv", *options.split())[0] == 0
    status, out, _ = run("fit", "new.csv", "--like", "old.granum")
    assert (status, "New levels of 'shop': 'east'." in out, "Drift in 1 of" in out) == (0, True, True)
    assert gr.load("new.granum").schema_.columns[3].role == "ignored"
    said = pl.DataFrame(json.loads(run("predict", "new.granum", "new.csv", "--json")[1]))
    assert (said["prediction"] == "yes").equals(said["probability_yes"] > 0.1)


def test_a_feed_is_checked_but_time_may_pass(run):
    sales("old.csv")
    assert run("fit", "old.csv", "--target", "amount", "--ignore", "big", "--learner", "ridge")[0] == 0
    sales("later.csv", seed=1)
    assert run("predict", "old.granum", "later.csv", "--fail-on-drift")[::2] == (0, "")
    sales("dearer.csv", shift=1)
    status, out, err = run("predict", "old.granum", "dearer.csv")
    assert (status, bool(out), "warning: Drift in 1 of 3 columns: 'price'" in err) == (0, True, True)
    assert run("predict", "old.granum", "dearer.csv", "--fail-on-drift")[:2] == (1, "")
    sales("broken.csv", price=None)
    status, out, err = run("predict", "old.granum", "broken.csv")
    assert (status, out, "relies on 'price'" in err) == (1, "", True)


def test_inspect_describes_a_table(run):
    columns = json.loads(run("inspect", PENGUINS, "--json")[1])["columns"]
    assert columns[5] == {"name": "body_mass_g", "role": "number", "blank": 2, "distinct": 94, "detail": "2700 to 6300"}
