"""The kinds of split beyond classes and quantiles."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from scipy import sparse
from sklearn.dummy import DummyClassifier
from sklearn.model_selection import cross_val_score

import granum as gr
from granum.sampling.design import Design
from granum.sampling.out_of_fold import out_of_fold

RANDOM = np.random.default_rng(0)
ROWS = np.arange(600)
LABELS = (RANDOM.random((600, 8)) < [0.6, 0.4, 0.3, 0.2, 0.1, 0.05, 0.02, 0.01]).astype(int)
GROUPS = RANDOM.choice(80, 600, p=RANDOM.dirichlet(np.ones(80)))
CLASSES = (RANDOM.random(80) < 0.3)[GROUPS]


def held_out(splitter, *arguments):
    return [test.tolist() for _, test in splitter.split(*arguments)]


def test_a_fixed_split_takes_the_first_rows():
    assert gr.split(np.arange(90), by="fixed")[0].tolist() == list(range(63))
    assert held_out(gr.SemiRandomKFold(3, by="fixed"), np.arange(7)) == [[0, 1, 2], [3, 4], [5, 6]]


def test_a_draw_for_each_row_gives_binomial_sizes():
    sizes = [len(gr.split(ROWS[:100], by="draw", random_state=seed)[0]) for seed in range(400)]
    assert np.mean(sizes) == pytest.approx(70, abs=0.8)
    assert np.var(sizes) == pytest.approx(21, rel=0.25)


@pytest.mark.parametrize("seed", range(5))
def test_subclasses_are_within_a_row_of_their_share_of_an_exact_class(seed):
    random = np.random.default_rng(seed)
    classes, subclasses = np.repeat([0, 1, 2], [50, 30, 20]), random.integers(7, size=100)
    train = gr.split(np.arange(100), classes, subclasses=subclasses, random_state=seed)[0]
    assert np.bincount(classes[train]).tolist() == [35, 21, 14]
    pairs = classes * 7 + subclasses
    assert np.abs(np.bincount(pairs[train], minlength=21) - 0.7 * np.bincount(pairs, minlength=21)).max() < 1
    folds = held_out(gr.SemiRandomKFold(4, subclasses=subclasses), classes, classes)
    for strata in (classes, pairs):
        assert np.ptp([np.bincount(strata[test], minlength=21) for test in folds], axis=0).max() <= 1


def test_subclasses_are_found_by_clustering_each_class():
    blob = np.repeat(np.arange(20), 20)
    table = {"x": blob * 100 + RANDOM.normal(size=400), "kind": ["ab"[each % 2] for each in blob]}
    for seed in range(3):
        test = gr.split(table, "kind", by="subclass", random_state=seed)[1]
        assert np.bincount(np.rint(test["x"] / 100).astype(int)).tolist() == [6] * 20


def test_each_label_is_within_a_row_of_its_share():
    test = gr.split(ROWS, LABELS)[1]
    assert len(test) == 180
    assert np.abs(LABELS[test].sum(axis=0) - 0.3 * LABELS.sum(axis=0)).max() < 1
    folds = held_out(gr.SemiRandomKFold(5), ROWS, LABELS)
    assert sorted(np.concatenate(folds)) == ROWS.tolist()
    assert list(map(len, folds)) == [120] * 5
    assert np.ptp([LABELS[test].sum(axis=0) for test in folds], axis=0).max() <= 1


def test_every_form_of_labels_gives_one_split_and_the_seed_decides():
    lists = [[f"l{label}" for label in np.flatnonzero(row)] for row in LABELS]
    frame = pd.DataFrame(LABELS.astype(bool), columns=[f"l{label}" for label in range(8)])
    expected = gr.split(ROWS, LABELS)[1].tolist()
    forms = [sparse.coo_array(LABELS), LABELS.tolist(), frame, lists, list(map(set, lists))]
    for y in (*forms, pd.Series(lists), pl.Series(lists), pa.array(lists), pl.DataFrame({"tags": lists})):
        assert gr.split(ROWS, y)[1].tolist() == expected
    assert gr.split(frame, list(frame))[1].index.tolist() == expected
    assert gr.split(ROWS, LABELS, random_state=1)[1].tolist() != expected


def test_no_labels_is_tested_and_a_blank_is_not():
    y = [["a"], [], None, ["a", "b"]] * 10
    assert sorted(map(len, gr.split(y, y)[1])) == [0] * 3 + [1] * 3 + [2] * 3


def test_several_targets_are_each_in_proportion():
    table = pd.DataFrame({"kind": RANDOM.choice(list("abc"), 600), "price": RANDOM.permutation(600) + 0.5})
    test = gr.split(table, ["kind", "price"])[1]
    assert np.bincount((test.price // 60).astype(int)).tolist() == [18] * 10
    assert (test.kind.value_counts() - 0.3 * table.kind.value_counts()).abs().max() < 1


@pytest.mark.parametrize("y", [None, CLASSES, ROWS + 0.5, LABELS])
def test_groups_stay_together_in_parts_of_the_right_size(y):
    train, test = gr.split(ROWS, y, groups=GROUPS)
    assert not set(GROUPS[train]) & set(GROUPS[test])
    assert len(train) + len(test) == 600
    assert len(test) == pytest.approx(180, abs=4)
    for train, test in gr.SemiRandomKFold(5).split(ROWS, y, GROUPS):
        assert not set(GROUPS[train]) & set(GROUPS[test])
        assert len(test) == pytest.approx(120, abs=8)


def test_groups_keep_the_classes_in_proportion_and_any_group_may_be_tested():
    tests = [gr.split(ROWS, CLASSES, groups=GROUPS, random_state=seed)[1] for seed in range(40)]
    assert max(abs(CLASSES[test].mean() - CLASSES.mean()) for test in tests) < 0.02
    assert set(GROUPS[np.concatenate(tests)]) == set(GROUPS)


def test_one_huge_group_leaves_no_fold_empty():
    assert all(held_out(gr.SemiRandomKFold(4), ROWS, None, np.minimum(ROWS, 3)))


def test_an_unlabelled_row_follows_its_group_but_is_not_tested():
    y = np.where(ROWS % 3, CLASSES, np.nan)
    for train, test in gr.SemiRandomKFold(3, groups="who").split({"who": GROUPS}, y):
        assert not np.isnan(y[test]).any()
        assert not set(GROUPS[train]) & set(GROUPS[test])
    train, test = gr.split(ROWS, y, groups=GROUPS)
    assert len(train) + len(test) == 600
    assert not set(GROUPS[train]) & set(GROUPS[test])


def test_groups_do_not_depend_on_the_container_and_a_blank_is_alone(container):
    columns = {"row": list(range(60)), "who": [None if row < 30 else f"p{row % 7}" for row in range(60)]}
    test = gr.split(columns, groups="who")[1]
    assert gr.split(np.arange(60), groups=columns["who"])[1].tolist() == test["row"]
    assert len(gr.split(container(columns), groups="who")[1]) == len(test["row"]) == 18
    assert 0 < test["who"].count(None) < 30


@pytest.mark.parametrize("routing", [False, True])
def test_scikit_learn_passes_groups_on(routing):
    with sklearn.config_context(enable_metadata_routing=routing):
        given = {"params": {"groups": CLASSES}} if routing else {"groups": CLASSES}
        scores = cross_val_score(DummyClassifier(), LABELS, CLASSES, cv=gr.SemiRandomKFold(2), **given)
    assert scores.tolist() == [0, 0]


DAYS = RANDOM.integers(50, size=600)
DATES = [dt.date(2020, 12, 1) + dt.timedelta(int(day)) for day in DAYS]


@pytest.mark.parametrize("time", [DAYS, DATES, [f"{date:%d/%m/%Y}" for date in DATES], list(map(str, DAYS))])
def test_the_test_rows_are_later_and_no_moment_is_cut(time):
    y = np.where(ROWS % 5, CLASSES, np.nan)
    train, test = gr.split(ROWS, y, time=time)
    assert DAYS[train].max() < DAYS[test].min()
    assert len(train) + len(test) == 600
    assert len(test) == pytest.approx(180, abs=15)
    folds = list(gr.SemiRandomKFold(4, time=time).split(ROWS, y))
    assert len(folds) == 4
    for train, test in folds:
        assert train.tolist() == ROWS[DAYS[test].min() > DAYS].tolist()
        assert len(test) == pytest.approx(96, abs=15)


def test_with_groups_and_time_a_fold_tests_new_groups_and_learns_from_the_past():
    time = GROUPS + DAYS % 10
    for train, test in gr.SemiRandomKFold(3, time=time).split(ROWS, None, GROUPS):
        assert time[train].max() < time[test].min()
        assert not set(GROUPS[train]) & set(GROUPS[test])
    with pytest.warns(gr.GranumWarning, match="on neither side"):
        gr.split(ROWS, time=time, groups=GROUPS)


def test_the_out_of_fold_loop_learns_only_from_the_past():
    folds = Design(np.zeros(600, int), times=DAYS).folds(4, RANDOM)
    rows, latest = out_of_fold(lambda train, test: np.full(len(test), DAYS[train].max()), folds, 4)
    assert (latest < DAYS[rows]).all()
    assert rows.tolist() == ROWS[latest.min() < DAYS].tolist()
