import dataclasses
import datetime as dt
import json

import numpy as np
import polars as pl
import pytest
from matplotlib.figure import Figure
from scipy import sparse

import granum as gr
from granum.evaluation.summaries import summarize

WORDS = np.array([f"word{number}" for number in range(200)])


def columns(n_rows, seed, start=0):
    random = np.random.default_rng(seed)
    return {
        "size": random.normal(size=n_rows).tolist(),
        "visits": [None if random.random() < 0.1 else int(n) for n in random.poisson(1, n_rows)],
        "shop": random.choice(["north", "south", "east"], n_rows).tolist(),
        "plane": [f"N{n}" for n in random.zipf(1.3, n_rows)],
        "day": [dt.date(2024, 1, 1) + dt.timedelta(int(n)) for n in random.integers(start, start + 90, n_rows)],
        "note": [" ".join(row) for row in WORDS[random.zipf(1.5, (n_rows, 6)) % 200]],
    }


OLD, NEW = columns(600, 0), columns(500, 1)
SUMMARY = summarize(OLD)


def test_random_parts_of_one_table_seldom_drift():
    table = pl.DataFrame(columns(400, 2))
    alarms = [
        bool(
            gr.drift(*gr.split(table, by="random", test_size=(0.5, 0.05)[seed % 2], random_state=seed), least=0).drifted
        )
        for seed in range(80)
    ]
    assert np.mean(alarms) <= 0.05


@pytest.mark.parametrize(
    ("name", "change", "detail"),
    [
        ("size", lambda row, x: x + 0.6, "median"),
        ("size", lambda row, x: x * 2, "values"),
        ("size", lambda row, x: x if row % 5 else "oops", "blank or unreadable: 0% -> 20%"),
        ("size", lambda row, x: x if row % 3 else np.inf, "values over"),
        ("visits", lambda row, x: x and x + 1, "values"),
        ("visits", lambda row, x: None, "-> 100%"),
        ("shop", lambda row, x: x if row % 3 else "north", "'north'"),
        ("shop", lambda row, x: x if row % 10 else "west", "'west'"),
        ("plane", lambda row, x: x if row % 2 else f"new{row}", "new levels"),
        ("day", lambda row, x: x - dt.timedelta(60), "-> 2023-11"),
        ("note", lambda row, x: x.replace("word1 ", "word9 "), "the word"),
        ("note", lambda row, x: f"{x} and so on and so forth", "length"),
    ],
)
def test_the_column_that_moved_is_named(name, change, detail):
    found = gr.drift(SUMMARY, NEW | {name: [change(row, cell) for row, cell in enumerate(NEW[name])]})
    assert found.drifted == [name]
    assert detail in found.columns[name].detail
    assert detail in str(found)


def test_distances_are_shares_of_rows():
    old = {"x": np.arange(1001), "kind": ["a"] * 501 + ["b"] * 500}
    found = gr.drift(old, {"x": np.arange(1001) + 300, "kind": ["a"] * 201 + ["b"] * 700 + ["c"] * 100}).columns
    assert [found[name].distance for name in old] == pytest.approx([0.3, 0.3], abs=0.005)
    assert np.sum([bar[1:] for bar in found["x"].profile], axis=0) == pytest.approx([1, 1])
    assert [column.distance for column in gr.drift(OLD, OLD).columns.values()] == [0] * 6


def test_a_sure_but_slight_change_is_no_drift():
    old, new = ({"x": np.random.default_rng(seed).normal(seed / 20, size=100_000)} for seed in (0, 1))
    assert gr.drift(old, new).drifted == []
    assert gr.drift(old, new, least=0.01).drifted == ["x"]


def test_the_advance_of_time_is_apart_from_drift():
    old, new = OLD | {"year": [2023, 2024] * 300, "week": [1, 2] * 300}, columns(500, 1, start=400)
    new |= {"year": [2025] * 500, "week": [60, 61] * 250}
    assert gr.drift(old, new).drifted == ["week"]
    found = gr.drift(old, new, time="week")
    assert (found.drifted, sorted(found.advanced)) == ([], ["day", "week", "year"])
    assert "Time has moved on in 'day'" in str(found)
    assert gr.drift(OLD, new | {"day": [*new["day"][:250], *[None] * 250]}).drifted == ["day"]


def test_the_container_and_the_order_of_columns_do_not_matter(container):
    new = dict(reversed(NEW.items())) | {"extra": [1] * 500}
    assert gr.drift(container(OLD), container(new)).to_dict() == gr.drift(OLD, NEW).to_dict()


def test_a_column_may_be_absent_or_the_new_table_one_row():
    assert gr.drift(SUMMARY, {"size": NEW["size"]}).columns["shop"].status == "absent"
    assert gr.drift(SUMMARY, {name: cells[:1] for name, cells in NEW.items()}).drifted == []


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_matrices(form):
    old, new = np.random.default_rng(0).poisson(0.3, (2, 500, 5))
    assert gr.drift(form(old), form(new * [1, 1, 0, 1, 1])).drifted == ["x2"]


def test_a_large_shift_of_both_tables_changes_nothing():
    old, new = np.arange(100), np.arange(50, 150)
    plain, shifted = (gr.drift({"x": old + shift}, {"x": new + shift}).columns["x"] for shift in (0, 2**60))
    assert (shifted.distance, shifted.p_value) == (plain.distance, plain.p_value)


def test_a_model_file_holds_the_summary_and_checks_it(tmp_path):
    model = gr.NaiveBayes().fit(OLD, [0, 1] * 300)
    model.summary_ = summarize(OLD, model.schema_)
    gr.save(model, path := tmp_path / "model.granum")
    found = gr.drift(gr.load(path), NEW).to_dict()
    assert json.dumps(found) == json.dumps(gr.drift(OLD, NEW).to_dict())
    for column in SUMMARY.columns:
        for damage in ({"position": 9}, {"n_present": 9999}, {"items": np.array([10**6]), "counts": np.array([1])}):
            model.summary_ = dataclasses.replace(SUMMARY, columns=(dataclasses.replace(column, **damage),))
            gr.save(model, path)
            with pytest.raises(gr.GranumError, match="summary"):
                gr.load(path)


def test_the_summary_does_not_grow_with_the_rows():
    (column,) = summarize({"x": np.random.default_rng(0).random(100_000)}).columns
    assert len(column.edges) + len(column.ranges) < 310


def test_names_are_drawn_and_printed_as_text():
    found = gr.drift({"$\\bad$\x1b": ["a"] * 50}, {"$\\bad$\x1b": ["$\\worse$"] * 50})
    assert "\x1b" not in str(found)
    for column, widths in ((None, [1]), ("$\\bad$\x1b", [1, 0, 0, 1])):
        ax = found.plot(column, Figure().add_subplot())
        ax.figure.draw_without_rendering()
        assert [bar.get_width() for bar in ax.patches] == widths


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: gr.drift(SUMMARY, {"other": [1]}), "none of the old"),
        (lambda: gr.drift(SUMMARY, {"size": []}), "no rows"),
        (lambda: gr.drift(np.eye(3), np.eye(2)), "3 columns but the new has 2"),
        (lambda: gr.drift(SUMMARY, NEW, time="dya"), "Did you mean 'day'"),
        (lambda: gr.drift(SUMMARY, NEW, alpha=5), "alpha"),
        (lambda: gr.drift(SUMMARY, NEW, roles={"size": "ignored"}), "already has its roles"),
        (lambda: gr.drift(gr.NaiveBayes(), NEW), "no summary"),
    ],
)
def test_mistakes_are_named(call, cause):
    with pytest.raises(gr.GranumError, match=cause):
        call()
