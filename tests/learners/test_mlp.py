import signal

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import sparse
from sklearn import neural_network
from sklearn.datasets import load_digits, make_classification
from sklearn.metrics import log_loss

import granum as gr
from granum.runtime.progress import Progress

unsettled = pytest.mark.filterwarnings("ignore:.*stopped at max_iter")


def noisy(n_rows=300):
    return make_classification(n_rows, 8, n_informative=4, n_classes=3, flip_y=0.2, random_state=0)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"solver": "sgd", "activation": "tanh"},
        {"solver": "sgd", "nesterovs_momentum": False, "activation": "logistic"},
    ],
)
def test_it_takes_the_same_steps_as_scikit_learn_from_the_same_weights(options, n_classes):
    X, y = noisy(60)
    y, options = (
        y % n_classes,
        options | {"hidden_layer_sizes": (7, 5), "batch_size": 20, "shuffle": False, "alpha": 0.1},
    )
    ours = gr.MLPClassifier(**options, standardize=False, learning_rate_init=1e-30).partial_fit(X, y)
    peer = neural_network.MLPClassifier(**options, learning_rate_init=0.01).partial_fit(X, y, classes=np.unique(y))
    peer.coefs_, peer.intercepts_, ours._momentum = ours.coefs_, ours.intercepts_, None
    del peer._optimizer
    for _ in range(5):
        ours.set_params(learning_rate_init=0.01).partial_fit(X, y)
        peer.partial_fit(X, y)
    for found, expected in zip(ours.coefs_ + ours.intercepts_, peer.coefs_ + peer.intercepts_, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)
    np.testing.assert_allclose(ours.predict_proba(X), peer.predict_proba(X), atol=1e-5)


def test_the_defaults_read_digits():
    X, y = load_digits(return_X_y=True)
    assert gr.MLPClassifier().fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.94


def test_early_stopping_keeps_the_best_epoch_whatever_the_labels():
    X, y = noisy()
    model = gr.MLPClassifier(learning_rate="constant", learning_rate_init=0.01).fit(X, np.array(["a", "b", "c"])[y])
    assert model.best_epoch_ == np.argmin(model.validation_loss_curve_) + 1 < model.n_iter_ == len(model.loss_curve_)
    with pytest.warns(gr.GranumWarning, match="stopped at max_iter"):
        shorter = gr.MLPClassifier(**model.get_params() | {"max_iter": model.best_epoch_}).fit(X, y)
    np.testing.assert_array_equal(model.predict_proba(X), shorter.predict_proba(X))
    lines = model.plot_loss(Figure().add_subplot()).lines
    assert [list(line.get_ydata()) for line in lines[:2]] == [model.loss_curve_, model.validation_loss_curve_]


def test_an_adaptive_rate_goes_on_from_the_best_epoch():
    X, y = noisy()
    constant, adaptive = (gr.MLPClassifier(learning_rate=rate).fit(X, y) for rate in ("constant", "adaptive"))
    assert adaptive.validation_loss_curve_[: constant.n_iter_] == constant.validation_loss_curve_
    assert adaptive.validation_loss_curve_[constant.n_iter_] == pytest.approx(
        min(constant.validation_loss_curve_), 0.01
    )


@unsettled
@pytest.mark.parametrize("restraint", [{"dropout": 0.5}, {"alpha": 1.0}, {"early_stopping": True}])
def test_each_restraint_curbs_overfitting(restraint):
    X, y = noisy(600)
    options = {"early_stopping": False, "max_iter": 100, "learning_rate_init": 0.01}
    free, curbed = (gr.MLPClassifier(**options | more).fit(X[:150], y[:150]) for more in ({}, restraint))
    assert log_loss(y[150:], curbed.predict_proba(X[150:])) < 0.8 * log_loss(y[150:], free.predict_proba(X[150:]))


@pytest.mark.parametrize("unit", [2.0**-600, 2.0**600])
def test_the_targets_units_do_not_matter(unit):
    X, _ = noisy(100)
    model, y = gr.MLPRegressor(learning_rate_init=0.02), X[:, 0] * X[:, 1]
    np.testing.assert_array_equal(model.fit(X, y * unit).predict(X) / unit, model.fit(X, y).predict(X))
    assert model.fit(X, np.full(100, unit)).predict(X[:2]).tolist() == [unit] * 2


def test_the_weights_are_in_the_users_units():
    X, _ = noisy(100)
    X = X * [1, 10, 100, 1, 1, 1, 1, 1e-3] + 50
    model = gr.MLPRegressor((6, 4), learning_rate_init=0.02).fit(X, 1000 + X[:, 2])
    values = X
    for weights, biases in zip(model.coefs_, model.intercepts_, strict=True):
        sums = values @ weights + biases
        values = np.maximum(sums, 0)
    np.testing.assert_allclose(sums[:, 0], model.predict(X), rtol=1e-5)
    assert model.input_names_ == [f"x{j}" for j in range(8)]


def test_every_level_of_a_many_valued_category_is_learned():
    random = np.random.default_rng(0)
    shop, effect = random.integers(0, 300, 4000), random.normal(size=300)
    notes = random.choice(["the price was very good", "the price was rather bad"], 4000)
    table = pd.DataFrame({"shop": [f"shop {k}" for k in shop], "note": notes, "size": random.normal(size=4000)})
    y = effect[shop] + table["size"] + table["note"].str.endswith("good")
    model = gr.MLPRegressor((16,), learning_rate_init=0.01, roles={"note": "text"}).fit(table[:3500], y[:3500])
    assert model.score(table[3500:], y[3500:]) > 0.98
    vectors = model.embeddings_["shop"]
    assert (len(vectors), vectors["shop 7"].shape, vectors[None].any()) == (301, (16,), False)
    with pytest.warns(gr.GranumWarning, match="unseen"):
        unseen = model.predict(table[:200].assign(shop="new"))
    assert np.abs(unseen - (y - effect[shop])[:200]).mean() < 0.3


def test_sparse_input_of_many_columns():
    random = np.random.default_rng(0)
    y = random.integers(0, 2, 600)
    columns = np.column_stack([random.integers(0, 20, 600) * 2 + y, random.integers(40, 100_000, (600, 3))])
    X = sparse.csr_array((np.ones(2400), columns.ravel(), np.arange(601) * 4), (600, 100_000))
    assert gr.MLPClassifier((8,), learning_rate_init=0.05).fit(X[:500], y[:500]).score(X[500:], y[500:]) > 0.97


def test_partial_fit_learns_from_batches_and_resumes_after_saving(tmp_path):
    X, y = load_digits(return_X_y=True)
    model = gr.MLPClassifier((32,), standardize=False).partial_fit(X[:3], y[:3], classes=range(10))
    for start in [*range(0, 1500, 100)] * 6:
        model.partial_fit(X[start : start + 100], y[start : start + 100])
    assert model.n_iter_ == 91
    assert model.score(X[1500:], y[1500:]) > 0.8
    gr.save(model, tmp_path / "model.granum")
    loaded = gr.load(tmp_path / "model.granum")
    with pytest.raises(gr.GranumError, match="new class 10"):
        model.partial_fit(X, y + 1)
    np.testing.assert_array_equal(loaded.partial_fit(X, y).predict_proba(X), model.partial_fit(X, y).predict_proba(X))


def test_partial_fit_says_what_a_first_batch_could_not_scale():
    model = gr.MLPRegressor().partial_fit({"a": [1, 2], "b": [5, 5]}, [1.0, 2.0])
    with pytest.warns(gr.GranumWarning, match="'b' did not vary"):
        model.partial_fit({"a": [1, 2], "b": [5, 6]}, [1.0, 2.0])
    with pytest.raises(gr.GranumError, match="constant in the first batch"):
        gr.MLPRegressor().partial_fit([[1], [2]], [1.0, 1.0]).partial_fit([[1], [2]], [1.0, 2.0])


@pytest.mark.parametrize(
    ("options", "scale", "message"),
    [
        ({"solver": "sgd", "learning_rate_init": 1e4}, 1, "no longer finite.*learning_rate_init"),
        ({"standardize": False}, 1e60, "too large"),
        ({"hidden_layer_sizes": (10**6, 10**6)}, 1, "over the limit"),
        ({"hidden_layer_sizes": (5, 0)}, 1, "hidden_layer_sizes must"),
    ],
)
def test_what_cannot_work_is_refused(options, scale, message):
    X, y = noisy(60)
    with pytest.raises(gr.GranumError, match=message):
        gr.MLPRegressor(**options).fit(X * scale, y)


def test_ctrl_c_ends_a_long_fit(monkeypatch):
    monkeypatch.setattr(Progress, "advance", lambda *_: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        gr.MLPClassifier(max_iter=10**9, n_iter_no_change=10**9).fit(*noisy())


@pytest.mark.parametrize("sizes", [(100,), (20, 20, 20)])
def test_logistic_units_do_not_stall_at_the_start(sizes):
    X = np.random.default_rng(0).normal(size=(300, 4))
    y = X[:, 0] * X[:, 1]
    assert gr.MLPRegressor(sizes, activation="logistic").fit(X, y).score(X, y) > 0.8


def test_gradients_too_large_for_adam_are_refused():
    X, y = noisy(60)
    with pytest.raises(gr.GranumError, match=r"no longer finite.*sparse"):
        gr.MLPClassifier().fit(sparse.csr_array(X * 1e25), y)
