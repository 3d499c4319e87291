import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import is_classifier, is_regressor

import granum as gr

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(300, 2))
TABLE = {"kind": np.where(X[:, 0] > 0.5, "big", "small").tolist(), "a": X[:, 0].tolist(), "b": X[:, 1].tolist()}


@pytest.mark.parametrize(
    "container", [pd.DataFrame, pl.DataFrame, pa.table, lambda table: pl.DataFrame(table).to_dicts()]
)
def test_fit_takes_the_target_out_of_any_table(container):
    model, reference = gr.fit(container(TABLE), target="kind"), gr.fit(TABLE, 0)
    assert (model.target_, model.schema_.names, model.scores_) == ("kind", ("a", "b"), reference.scores_)
    assert is_classifier(model)
    assert model.scores_["accuracy"] > 0.97
    assert model.baseline_scores_["accuracy"] == pytest.approx(TABLE["kind"].count("small") / 300)


def test_numbers():
    model = gr.fit(np.column_stack([X, 3 * X[:, 0]]), -1)
    assert is_regressor(model)
    assert not hasattr(model, "predict_proba")
    assert model.heads_[0].learned
    assert model.scores_["r2"] > 0.9 > 0 >= model.baseline_scores_["r2"]


def test_prices_with_a_currency_sign_are_numbers():
    prices = np.round(5000 + 1000 * X[:, 0])
    written = gr.AutoModel().fit(X, [f"${price:,.0f}" for price in prices])
    assert written.scores_ == gr.AutoModel().fit(X, prices).scores_


def test_the_task_can_be_given():
    table = {"a": TABLE["a"], "y": [2, 4] * 150}
    assert gr.fit(table, "y").classes_.tolist() == [2, 4]
    assert gr.fit(table, "y", task="regression").task_ == "regression"


@pytest.mark.parametrize("y", [RANDOM.integers(2, size=300), RANDOM.normal(size=300)], ids=["classes", "numbers"])
def test_noise_is_called_noise(y):
    model = gr.AutoModel().fit(X, y)
    assert not model.heads_[0].learned
    assert "Nothing was learned" in repr(model.scores_)


def test_a_chosen_learner_is_the_model_and_learns_from_every_labelled_row():
    y = [None if row % 6 == 0 else kind for row, kind in enumerate(TABLE["kind"])]
    model = gr.AutoModel(learner="random forest").fit(X, y)
    assert (model.n_labelled_, model.n_unlabelled_, model.scores_.n_rows) == (250, 50, 250)
    forest = gr.RandomForestClassifier().fit(X[np.arange(300) % 6 > 0], list(filter(None, y)))
    np.testing.assert_array_equal(model.predict_proba(X), forest.predict_proba(X))


def test_a_learner_without_probabilities_gets_them():
    model = gr.fit(TABLE, "kind", learner=gr.LinearSVC())
    assert model.scores_["log_loss"] < 0.1


@pytest.mark.parametrize(
    ("truth", "family"),
    [
        (lambda X: X @ np.arange(6), "ridge"),
        (lambda X: np.exp(-np.sum(X[:, :6] ** 2, axis=1) / 6) * 10, "kernel machine"),
        (lambda X: 3.0 * (X[:, 0] > 0) * (X[:, 1] > 0.5), "boosting"),
    ],
)
def test_the_family_that_suits_the_data_leads_the_blend(truth, family):
    X = np.random.default_rng(0).normal(size=(400, 6))
    board = gr.AutoModel().fit(X, truth(X) + RANDOM.normal(0, 0.2, 400)).leaderboard_
    assert max(board, key=lambda entry: entry.weight).learner in (family, "forest" * (family == "boosting"))
    assert board[-1].score >= board[0].score * 2


def test_groups_and_time_take_away_what_only_memory_could_predict():
    owner = np.arange(600) // 6
    table = {"owner": owner, "mark": RANDOM.normal(size=100)[owner], "y": RANDOM.normal(size=100)[owner]}
    assert gr.fit(table, "y").scores_["r2"] > 0.8
    grouped = gr.fit(table, "y", group="owner")
    assert grouped.schema_.columns[0].role == "ignored"
    assert grouped.scores_["r2"] < 0.1
    assert gr.fit(table, "y", time="owner").scores_["r2"] < 0.1


def test_a_weight_column_is_a_weight_and_no_feature():
    weights = RANDOM.integers(0, 4, 300)
    by_column = gr.fit(TABLE | {"w": weights}, "kind", weight="w", learner="LogisticRegression")
    by_argument = gr.AutoModel(learner="LogisticRegression").fit(X, TABLE["kind"], weights)
    assert by_column.scores_ == by_argument.scores_


def test_intervals_cover_and_follow_the_noise():
    random = np.random.default_rng(0)
    X = random.uniform(size=(6500, 2))
    y = X[:, 0] + (0.1 + X[:, 1]) * random.normal(size=len(X))
    low, high = gr.AutoModel().fit(X[:1500], y[:1500]).predict_interval(X[1500:], 0.8).T
    inside, is_noisy = (low <= y[1500:]) & (y[1500:] <= high), X[1500:, 1] > 0.5
    assert [inside[is_noisy].mean(), inside[~is_noisy].mean()] == pytest.approx([0.8, 0.8], abs=0.045)
    assert (high - low)[is_noisy].mean() > 1.8 * (high - low)[~is_noisy].mean()


@pytest.mark.parametrize("failure", [KeyboardInterrupt, TimeoutError])
def test_an_interrupted_search_keeps_the_families_that_were_done(failure, monkeypatch, recwarn):
    def fail(*_):
        raise failure

    monkeypatch.setattr(gr.SVC, "_fit", fail)
    model = gr.fit(TABLE, "kind")
    assert {entry.learner for entry in model.leaderboard_} - {"blend"} == {
        "boosting",
        "logistic regression",
        "baseline",
    }
    assert model.score(TABLE, TABLE["kind"]) > 0.97
    assert len(recwarn) == (failure is KeyboardInterrupt)


def test_a_limit_that_leaves_no_model_is_an_error():
    with pytest.raises(gr.GranumError, match="time_limit"):
        gr.fit(TABLE, "kind", time_limit=1e-9)


def test_unlabelled_rows_are_used_only_if_they_help():
    y = [kind if row < 200 else None for row, kind in enumerate(np.where(X[:, 0] * X[:, 1] > 0, "a", "b"))]
    assert gr.AutoModel().fit(X, y).heads_[0].used_unlabelled is False


def test_a_refit_forgets_the_old_task_and_target():
    model = gr.fit(TABLE, "kind").fit(X, X[:, 0])
    assert (model.task_, model.target_, hasattr(model, "classes_")) == ("regression", None, False)


@pytest.mark.parametrize(
    ("y", "cause"),
    [
        (["a", None] * 150, "blank='class'"),
        (["a;b", "a", "b", None] * 75, "blank='no-label'"),
        (["a"] * 300, "'y' has only one class"),
        ([None] * 300, "blank in every row"),
        ([f"item{number}" for number in range(300)], "300 different values"),
        ([1.5] + [None] * 299, "two or more rows"),
        (np.arange(300).astype("M8[D]"), "holds dates"),
    ],
)
def test_a_target_that_cannot_be_learned_is_refused(y, cause):
    with pytest.raises(gr.GranumError, match=cause):
        gr.fit({"a": TABLE["a"], "y": y}, "y")


def test_one_seed_gives_one_model_whatever_the_threads():
    one, three = (gr.fit(TABLE, "a", n_jobs=n_jobs) for n_jobs in (1, 3))
    np.testing.assert_array_equal(one.predict_interval(TABLE), three.predict_interval(TABLE))
