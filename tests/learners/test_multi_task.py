"""MultiTaskNetwork, and what it shares with MultiTarget."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.metrics import r2_score
from sklearn.model_selection import cross_val_score

import granum as gr

QUICK = {"hidden_layer_sizes": (32,), "learning_rate_init": 0.01, "tol": 1e-3}
both = pytest.mark.parametrize("model", [gr.MultiTaskNetwork(**QUICK), gr.MultiTarget()], ids=["network", "separate"])


def related(n_rows=600, n_columns=3):
    """Targets that all follow one hidden number."""
    random = np.random.default_rng(0)
    X = random.normal(size=(n_rows, n_columns))
    hidden = np.abs(X.sum(axis=1)) / np.sqrt(n_columns)
    grade = np.array(["low", "mid", "top"])[np.searchsorted([0.4, 1], hidden)]
    return X, pd.DataFrame({"price": 1e6 + 1e4 * hidden, "grade": grade, "sold": hidden > 0.7})


@both
def test_classes_and_numbers_with_blanks_come_back_as_the_same_table(model, tmp_path):
    X, y = related()
    blanked = y.astype({"sold": "boolean"}).mask(np.random.default_rng(1).random(y.shape) < 0.3)
    model = clone(model).fit(X[:500], blanked[:500])
    predicted = model.predict(pd.DataFrame(X)[500:])
    assert model.tasks_ == {"price": "regression", "grade": "classification", "sold": "classification"}
    assert predicted.dtypes.equals(y.dtypes)
    assert predicted.index.equals(y.index[500:])
    scores = model.score_each(X[500:], y[500:].iloc[:, ::-1])
    assert scores["price"] == r2_score(y["price"][500:], predicted["price"])
    assert scores["grade"] == np.mean(y["grade"][500:] == predicted["grade"])
    assert min(scores.values()) > 0.6
    assert model.score(X[500:], y[500:].assign(sold=None)) == np.mean([scores["price"], scores["grade"]])
    for name, shares in model.predict_proba(X[500:]).items():
        np.testing.assert_allclose(shares.sum(axis=1), 1)
        assert model.classes_[name][shares.argmax(axis=1)].tolist() == predicted[name].tolist()
    gr.save(model, tmp_path / "model.granum")
    pd.testing.assert_frame_equal(gr.load(tmp_path / "model.granum").predict(X), model.predict(X))


@both
def test_tasks_can_be_given_and_a_target_may_have_one_class(model):
    X, y = related(100)
    y = pl.DataFrame({"stars": np.searchsorted([1.004e6, 1.01e6], y["price"]), "open": ["yes"] * 100})
    model = clone(model).set_params(tasks={"stars": "regression"}).fit(X, y)
    assert model.predict(X).schema == {"stars": pl.Float64, "open": pl.String}
    assert model.predict_proba(X[:2])["open"].tolist() == [[1], [1]]
    with pytest.raises(gr.GranumError, match=r"tasks names the target 'star'.*Did you mean 'stars'"):
        model.set_params(tasks={"star": "regression"}).fit(X, y)


@both
def test_a_matrix_of_labels_is_cross_validated(model):
    X, _ = related(200)
    assert cross_val_score(model, X, (X > 0).astype(int), cv=2).min() > 0.9


@pytest.mark.parametrize(
    ("name", "plain"), [("price", gr.MLPRegressor), ("grade", gr.MLPClassifier), ("sold", gr.MLPClassifier)]
)
def test_one_task_is_the_plain_network(name, plain):
    X, y = related(150)
    one, plain = gr.MultiTaskNetwork(**QUICK).fit(X, y[[name]]), plain(**QUICK).fit(X, y[name])
    assert one.loss_curve_ == plain.loss_curve_
    assert one.predict(X)[name].tolist() == plain.predict(X).tolist()


def test_a_task_without_weight_changes_nothing_of_the_others():
    X, y = related(150)
    model = gr.MultiTaskNetwork(**QUICK, task_weights={"price": 0})
    expected = model.fit(X, y).predict_proba(X)["grade"]
    np.testing.assert_array_equal(model.fit(X, y.assign(price=X[:, 0])).predict_proba(X)["grade"], expected)
    with pytest.raises(gr.GranumError, match="main task, 'price', no weight"):
        model.set_params(main_task="price").fit(X, y)


def test_the_main_task_alone_decides_when_to_stop():
    X, y = related()
    y = y.assign(noise=np.random.default_rng(2).normal(size=len(y)))
    whole, main = (gr.MultiTaskNetwork(**QUICK, main_task=task).fit(X, y) for task in (None, "price"))
    assert min(main.validation_loss_curve_) < 0.02 < 0.2 < min(whole.validation_loss_curve_)


def test_related_tasks_help_one_with_few_labels():
    X, y = related(900, 12)
    few = y[:600].assign(price=y["price"][:40])
    alone = gr.MLPRegressor(**QUICK).fit(X[:40], y["price"][:40]).score(X[600:], y["price"][600:])
    assert gr.MultiTaskNetwork(**QUICK).fit(X[:600], few).score_each(X[600:], y[600:])["price"] > max(alone + 0.3, 0.5)


@pytest.mark.parametrize("fine_tune", [False, True])
def test_a_new_task_builds_on_the_old_ones_and_leaves_them_be(fine_tune):
    X, y = related(1000, 12)
    model = gr.MultiTaskNetwork(**QUICK).fit(X[:600], y[["price", "grade"]][:600])
    before = model.predict(X)
    model.add_task(X[600:660], y["sold"][600:660], fine_tune=fine_tune)
    after, alone = model.predict(X), gr.MLPClassifier(**QUICK).fit(X[600:660], y["sold"][600:660])
    assert after.columns.tolist() == ["price", "grade", "sold"]
    assert model.score_each(X[700:], y[700:])["sold"] > alone.score(X[700:], y["sold"][700:]) + 0.1
    assert after["price"].equals(before["price"]) != fine_tune
    assert r2_score(before["price"], after["price"]) > 0.9
    with pytest.raises(gr.GranumError, match="already has the target 'sold'"):
        model.add_task(X, y["sold"])
    pd.testing.assert_frame_equal(model.predict(X), after)


def test_new_tasks_without_names_take_the_next_places():
    X, _ = related(100)
    model = gr.MultiTaskNetwork(**QUICK).fit(X, X[:, :2]).add_task(X, X[:, 0] - X[:, 1])
    assert model.predict(X).shape == (100, 3)
    assert model.score(X, np.column_stack([X[:, :2], X[:, 0] - X[:, 1]])) > 0.9


@pytest.mark.parametrize("unit", [2.0**-20, 2.0**90])
def test_only_the_ratios_of_the_task_weights_matter(unit):
    X, y = related(100)
    plain, scaled = (
        gr.MultiTaskNetwork(**QUICK, task_weights={"price": u, "grade": 2 * u, "sold": u}).fit(X, y) for u in (1, unit)
    )
    pd.testing.assert_frame_equal(scaled.predict(X), plain.predict(X))
