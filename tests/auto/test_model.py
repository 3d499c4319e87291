import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import is_classifier, is_regressor

import granum as gr
from granum.auto import model as auto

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
    assert model.baseline_scores_["accuracy"] == TABLE["kind"].count("small") / 300


def test_numbers():
    model = gr.fit(np.column_stack([X, 3 * X[:, 0]]), -1)
    assert is_regressor(model)
    assert not hasattr(model, "predict_proba")
    assert model.scores_["r2"] > 0.9 > 0 >= model.baseline_scores_["r2"]


def test_prices_with_a_currency_sign_are_numbers():
    prices = np.round(5000 + 1000 * X[:, 0])
    written = gr.AutoModel().fit(X, [f"${price:,.0f}" for price in prices])
    assert written.scores_ == gr.AutoModel().fit(X, prices).scores_


def test_the_task_can_be_given():
    table = {"a": TABLE["a"], "y": [2, 4] * 150}
    assert gr.fit(table, "y").classes_.tolist() == [2, 4]
    assert gr.fit(table, "y", task="regression").task_ == "regression"


def test_noise_scores_as_noise_though_the_final_model_has_learned_it():
    y = RANDOM.integers(2, size=300)
    model = gr.AutoModel().fit(X, y)
    assert model.scores_["accuracy"] < 0.6 < 0.95 < model.score(X, y)


def test_blank_targets_are_counted_and_the_model_learns_from_all_other_rows(monkeypatch):
    monkeypatch.setattr(auto, "_ENOUGH_TEST_ROWS", 50)
    y = [None if row % 6 == 0 else kind for row, kind in enumerate(TABLE["kind"])]
    model = gr.AutoModel().fit(X, y)
    assert (model.n_labelled_, model.n_unlabelled_, model.n_held_out_) == (250, 50, 50)
    forest = gr.RandomForestClassifier().fit(X[np.arange(300) % 6 > 0], list(filter(None, y)))
    np.testing.assert_array_equal(model.predict_proba(X), forest.predict_proba(X))


def test_a_refit_forgets_the_old_task_and_target():
    model = gr.fit(TABLE, "kind").fit(X, X[:, 0])
    assert (model.task_, model.target_, hasattr(model, "classes_")) == ("regression", None, False)


@pytest.mark.parametrize(
    ("y", "cause"),
    [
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
