import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.stats import fisher_exact
from sklearn.naive_bayes import GaussianNB

import granum as gr
from granum.auto import telltales

ADDED = ["kind_label", "kind_labelled_by", "kind_confidence", "kind_review_rank"]
QUICK = gr.LogisticRegression()


def partly_labelled(n_rows=300, n_labelled=100, seed=0):
    random = np.random.default_rng(seed)
    size, shop = random.normal(size=n_rows), random.integers(0, 3, n_rows)
    truth = np.where(2 * size + shop + random.logistic(size=n_rows) > 1, "big", "small")
    columns = {
        "size": size.tolist(),
        "shop": [f"shop {number}" for number in shop],
        "noise": random.random(n_rows).tolist(),
    }
    return columns | {"kind": [*truth[:n_labelled].tolist(), *[None] * (n_rows - n_labelled)]}, truth


def test_the_table_keeps_its_type_and_its_target(container):
    columns, _ = partly_labelled(60, 30)
    table = container(columns)
    result = gr.machine_label(table, "kind", estimator=QUICK)
    expected = gr.machine_label(columns, "kind", estimator=QUICK).table
    assert type(result.table) is type(table)
    assert pl.DataFrame(result.table).equals(pl.DataFrame(expected))
    assert list(expected) == [*columns, *ADDED]
    assert pl.DataFrame(table).columns == list(columns)
    assert expected["kind"] == columns["kind"]


def test_given_labels_stay_and_the_others_are_the_learners():
    columns, _ = partly_labelled()
    result = gr.machine_label(pd.DataFrame(columns, index=range(300, 0, -1)), "kind")
    given, guessed = result.table.iloc[:100], result.table.iloc[100:]
    assert given["kind_label"].tolist() == columns["kind"][:100]
    assert (set(given["kind_labelled_by"]), set(guessed["kind_labelled_by"])) == ({"expert"}, {"machine"})
    assert guessed["kind_label"].tolist() == result.model.predict(guessed).tolist()
    assert given["kind_review_rank"].isna().all()
    assert sorted(guessed["kind_review_rank"]) == list(range(1, 201))
    assert guessed.sort_values("kind_review_rank")["kind_confidence"].is_monotonic_increasing
    assert list(result.accuracies) == ["linear SVM", "random forest"]
    assert result.accuracy == max(map(max, result.accuracies.values()))
    assert "may not hold" not in str(result)


@pytest.mark.parametrize("estimator", [gr.TransductiveSVC(), GaussianNB()])
@pytest.mark.parametrize("least", [0, 0.8])
def test_the_estimate_and_the_confidences_match_the_hidden_truth(estimator, least):
    columns, truth = partly_labelled(3000, 1000)
    result = gr.machine_label(pl.DataFrame(columns), "kind", estimator=estimator, min_confidence=least)
    rows = result.table.with_columns(truth=truth)[1000:]
    doubtful, guessed = rows.filter(pl.col("kind_label").is_null()), rows.filter(kind_labelled_by="machine")
    assert (result.n_machine, result.n_doubtful) == (len(guessed), len(doubtful)) == (len(guessed), 2000 - len(guessed))
    assert bool(len(doubtful)) == bool(least)
    actual = (guessed["kind_label"] == guessed["truth"]).mean()
    assert result.accuracy_interval[0] < result.accuracy < result.accuracy_interval[1]
    assert result.accuracy == pytest.approx(actual, abs=0.04)
    assert guessed["kind_confidence"].mean() == pytest.approx(actual, abs=0.04)


def test_random_labels_are_not_reported_as_learnable():
    X = np.random.default_rng(0).normal(size=(300, 40))
    table = pl.DataFrame(X).with_columns(kind=pl.Series([*[0, 1] * 75, *[None] * 150]))
    assert gr.machine_label(table, "kind").accuracy_interval[0] < 0.5


def test_it_says_when_the_unlabelled_rows_helped_or_hurt():
    random, y = np.random.default_rng(0), np.arange(1500) % 2
    texts = [" ".join(f"{'ab'[code]}{word}" for word in random.integers(500, size=5)) for code in y]
    table = {"text": texts, "kind": [*y[:100].tolist(), *[None] * 1400]}  # most words are in no labelled row
    result = gr.machine_label(table, "kind", estimator=gr.TransductiveSVC(C=10))
    assert (result.unlabelled_effect, result.used_unlabelled) == ("helped", True)
    misled = gr.TransductiveSVC(class_shares={0: 0.02, 1: 0.98}, unlabeled_weight=20, C=0.001)
    result = gr.machine_label(table, "kind", estimator=misled)
    assert (result.unlabelled_effect, result.used_unlabelled) == ("hurt", False)


def test_labels_from_the_top_of_a_sorted_file_are_called_out():
    columns, _ = partly_labelled()
    columns["day"] = list(range(300))
    columns["branch"] = ["old"] * 150 + ["old", "new"] * 75
    columns["note"] = [f"{'posted' if row < 120 else 'emailed'} by the customer on day {row % 7}" for row in range(300)]
    result = gr.machine_label(columns, "kind", estimator=QUICK, roles={"note": "text"})
    assert sorted(result.differing_columns) == ["branch", "day", "note"]
    assert "may not hold" in str(result)
    assert "'day'" in str(result)


def test_labels_drawn_at_random_raise_no_alarm():
    results = [gr.machine_label(partly_labelled(200, 20, seed)[0], "kind", estimator=QUICK) for seed in range(8)]
    assert not any(result.differing_columns for result in results)


def test_the_chance_of_counts_is_close_above_twice_fishers_tail():
    for a, b in [(12, 3), (0, 150), (30, 60)]:
        table = [[a, 40 - a], [b, 300 - b]]
        tail = min(fisher_exact(table, side).pvalue for side in ("less", "greater"))
        assert 1.999 * tail < np.exp(telltales._log_chance_of_counts(np.array(a), 40, np.array(b), 300)) < 2.2 * tail


def test_a_repeated_row_is_worth_one_review():
    table = {"x": [-3, -2, 2, 3, 0.1, 0.1, 0.1, 1], "kind": [0, 0, 1, 1, *[None] * 4]}
    assert gr.machine_label(table, "kind", estimator=QUICK).table["kind_review_rank"][4:] == [1, 3, 4, 2]


def test_no_learner_takes_the_added_columns_for_features():
    columns, _ = partly_labelled()
    labelled = gr.machine_label(pl.DataFrame(columns), "kind", estimator=QUICK).table
    model, plain = gr.fit(labelled, "kind"), gr.fit(columns, "kind")
    assert (model.scores_, model.n_labelled_) == (plain.scores_, 100)
    np.testing.assert_array_equal(model.predict_proba(columns), plain.predict_proba(columns))
    for schema in (model.schema_, gr.Ridge().fit(labelled.drop("size"), labelled["size"]).schema_):
        assert [column.name for column in schema.columns if column.role == "ignored"] == ADDED
    with pytest.raises(gr.GranumError, match=r"'kind_label'.*guesses.*'kind'"):
        gr.fit(labelled, "kind_label")


def test_columns_of_the_users_own_with_such_names_are_features():
    columns, truth = partly_labelled(60)
    table = {"size": columns["size"], "kind_label": truth, "kind_labelled_by": ["Ann", "Bo"] * 30}
    assert gr.fit(table, "kind_label").schema_.columns[1].role == "category"
    with pytest.raises(gr.GranumError, match="already has a column 'kind_label'"):
        gr.machine_label(table | {"kind": truth}, "kind")


def test_a_second_run_replaces_the_columns_and_counts_new_labels_as_given():
    columns, truth = partly_labelled()
    first = gr.machine_label(columns, "kind", estimator=QUICK).table
    more = {"kind": [*truth[:150].tolist(), *[None] * 150]}
    assert gr.machine_label(first | more, "kind", estimator=QUICK).table == (
        gr.machine_label(columns | more, "kind", estimator=QUICK).table
    )


@pytest.mark.parametrize(("n_labelled", "n_machine"), [(2, 4), (6, 0)])
def test_two_labels_or_all_of_them_are_enough(n_labelled, n_machine):
    table = {"x": [1, 9, 2, 8, 3, 7], "kind": ([False, True] * 3)[:n_labelled] + [None] * (6 - n_labelled)}
    result = gr.machine_label(table, "kind")
    assert (result.n_machine, result.table["kind_label"]) == (n_machine, [False, True] * 3)
    assert ("6 given labels" if n_labelled == 6 else "unknown") in str(result)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([None] * 60, "No row has a label"),
        (["a", None] * 30, "only one class"),
        ([0, 1, -1] * 20, "unlabeled=-1"),
        ([0.5, 1.5, None] * 20, "continuous"),
        ([*range(50), *[None] * 10], "50 different values"),
    ],
)
def test_a_target_that_is_not_partly_labelled_classes_is_refused(labels, message):
    with pytest.raises(gr.GranumError, match=message):
        gr.machine_label({"x": list(range(60)), "kind": labels}, "kind")


def test_a_table_without_names_is_refused():
    with pytest.raises(gr.GranumError, match="dataframe"):
        gr.machine_label(np.ones((5, 2)), 1)


def test_one_label_for_each_class_gives_no_estimate_rather_than_zero():
    table = {"size": [1, 9, 0, 2, 8, 10], "kind": ["small", "big", None, None, None, None]}
    result = gr.machine_label(table, "kind", estimator=QUICK)
    assert result.table["kind_label"][2:] == ["small", "small", "big", "big"]
    assert min(result.table["kind_confidence"]) > 0.55
    assert (result.n_tested, result.accuracies, result.unlabelled_effect) == (0, {}, None)
    assert "the accuracy is unknown" in repr(result)
    table["kind"][2] = "small"
    assert "only one label (1) count as missed" in repr(gr.machine_label(table, "kind", estimator=QUICK))
