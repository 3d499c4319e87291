import signal
import threading

import numpy as np
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.datasets import make_classification
from sklearn.metrics import log_loss
from sklearn.metrics.pairwise import pairwise_kernels, rbf_kernel

import granum as gr
from granum.engines.convex import smo

KERNELS = [
    {"kernel": "rbf", "gamma": 0.2},
    {"kernel": "linear"},
    {"kernel": "poly", "gamma": 0.1, "coef0": 1, "degree": 3},
    {"kernel": "sigmoid", "gamma": 0.01, "coef0": -0.5},
]
each_kernel = pytest.mark.parametrize("kernel", KERNELS, ids=lambda options: options["kernel"])


def classes(n_rows=150, n_columns=6, n_classes=2):
    X, y = make_classification(n_rows, n_columns, n_informative=4, n_classes=n_classes, flip_y=0.05, random_state=0)
    return X / X.std(axis=0), y


def numbers(n_rows=150):
    X = np.random.default_rng(0).normal(size=(n_rows, 5))
    return X[:, 1:], np.sin(2 * X[:, 1]) + X[:, 2] + 0.2 * X[:, 0]


def violation(model, X, y, bounds):
    """Of the conditions of the optimum, from the fitted attributes and an independent kernel."""
    signs, coefficients = 2.0 * y - 1, np.zeros(len(y))
    coefficients[model.support_] = model.dual_coef_[0]
    reach = signs * bounds
    assert abs(coefficients.sum()) < 1e-9 * np.max(bounds) * len(y)
    assert ((coefficients >= np.minimum(reach, 0)) & (coefficients <= np.maximum(reach, 0))).all()
    rates = signs - rbf_kernel(X.astype(float), gamma=model.gamma_) @ coefficients
    return rates[coefficients < np.maximum(reach, 0)].max() - rates[coefficients > np.minimum(reach, 0)].min()


def test_the_worked_example_of_xor():
    X = [[1, 1], [-1, -1], [1, -1], [-1, 1]]
    model = gr.SVC(C=10, kernel="poly", degree=2, gamma=1, coef0=1).fit(X, [-1, -1, 1, 1])
    np.testing.assert_allclose(model.dual_coef_, [[-1 / 8, -1 / 8, 1 / 8, 1 / 8]], atol=1e-9)
    np.testing.assert_allclose(model.decision_function([[2, 3], [0, 5], [-1, 4]]), [-6, 0, 4], atol=1e-8)


@each_kernel
@pytest.mark.parametrize(("n_rows", "n_classes"), [(150, 2), (150, 4), (900, 2)])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_decision_values_agree_with_scikit_learn(kernel, n_rows, n_classes, dtype):
    X, y = classes(n_rows, n_classes=n_classes)
    options = {**kernel, "C": 2, "tol": 1e-4, "decision_function_shape": "ovo", "class_weight": {0: 2}}
    X, weights = X.astype(dtype), 0.5 + np.arange(n_rows) % 3
    model = gr.SVC(standardize=False, **options).fit(X, y, sample_weight=weights)
    peer = svm.SVC(**options).fit(X, y, sample_weight=weights)
    np.testing.assert_allclose(model.decision_function(X), peer.decision_function(X), atol=5e-3)
    np.testing.assert_allclose(model.intercept_, peer.intercept_, atol=5e-3)


@each_kernel
@pytest.mark.parametrize("n_rows", [150, 900])
def test_regression_agrees_with_scikit_learn(kernel, n_rows):
    X, y = numbers(n_rows)
    model, peer = gr.SVR(standardize=False, tol=1e-4, **kernel).fit(X, y), svm.SVR(tol=1e-4, **kernel).fit(X, y)
    np.testing.assert_allclose(model.predict(X), peer.predict(X), atol=3e-3)
    metric = {name: value for name, value in kernel.items() if name != "kernel"}
    values = pairwise_kernels(X, model.support_vectors_, kernel["kernel"], **metric)
    np.testing.assert_allclose(values @ model.dual_coef_[0] + model.intercept_, model.predict(X), atol=1e-9)


def test_the_attributes_are_laid_out_as_in_scikit_learn():
    X, y = classes(n_classes=4)
    model = gr.SVC(gamma=0.2, standardize=False).fit(X, y)
    peer = svm.SVC(gamma=0.2, tol=1e-9, break_ties=True).fit(X, y)
    for name in ("support_", "n_support_", "support_vectors_", "dual_coef_", "intercept_"):
        np.testing.assert_allclose(getattr(model, name), getattr(peer, name), atol=1e-4, err_msg=name)
    np.testing.assert_allclose(model.decision_function(X), peer.decision_function(X), atol=1e-4)
    np.testing.assert_array_equal(model.predict(X), peer.predict(X))


@pytest.mark.parametrize("n_classes", [2, 3])
def test_slopes_are_in_the_tables_own_units(n_classes):
    X, y = classes(n_classes=n_classes)
    X = X * 10.0 ** np.arange(-2, 4) + 50
    model = gr.SVC(kernel="linear", decision_function_shape="ovo").fit(X, y)
    np.testing.assert_allclose((X @ model.coef_.T + model.intercept_).squeeze(), model.decision_function(X), atol=1e-8)


@pytest.mark.parametrize(
    ("n_columns", "options"),
    [(6, {}), (6, {"shrinking": False}), (200, {}), (200, {"cache_size": 0.1}), (200, {"cache_size": 3})],
)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_every_row_meets_the_conditions_of_the_optimum(n_columns, options, dtype):
    X, y = classes(1600)
    X = (X @ np.random.default_rng(0).normal(size=(6, n_columns))).astype(dtype)
    model = gr.SVC(C=30, standardize=False, **options).fit(X, y)
    assert violation(model, X, y, 30) < 1.3e-3


@pytest.mark.parametrize("n_classes", [2, 3])
def test_threads_do_not_change_a_large_fit(n_classes):
    X, y = classes(1500, 200, n_classes)
    one, three = (gr.SVC(n_jobs=n_jobs, cache_size=2).fit(X, y).decision_function(X) for n_jobs in (1, 3))
    np.testing.assert_array_equal(one, three)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("wrap", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kind", [gr.SVC, gr.SVR])
def test_a_large_offset_changes_nothing(kernel, wrap, kind):
    (X, y), shift = classes(700), np.r_[1.7e9, np.zeros(5)]
    far = X + shift

    def values(X):
        model = kind(kernel=kernel, standardize=False).fit(X, y)
        return getattr(model, "decision_function", model.predict)(X)

    np.testing.assert_allclose(values(wrap(far)), values(wrap(far - shift)), atol=1e-9)


@pytest.mark.parametrize(("dtype", "offset"), [(np.float64, 1.7e9), (np.float32, 1e4)])
def test_two_distant_groups_of_rows_are_both_exact(dtype, offset):
    X, y = classes()
    far = (X + offset).astype(dtype)
    near = far.astype(float) - offset
    model = gr.SVC(gamma=0.2, standardize=False).fit(np.vstack([near, far]).astype(dtype), np.tile(y, 2))
    expected = svm.SVC(gamma=0.2, tol=1e-9).fit(near, y).decision_function(near)
    np.testing.assert_allclose(model.decision_function(far), expected, atol=1e-4)


@each_kernel
@pytest.mark.parametrize("n_rows", [150, 700])
def test_sparse_input_agrees_with_scikit_learn(kernel, n_rows):
    X, y = classes(n_rows, 30, 3)
    X = sparse.csr_matrix(X * (np.abs(X) > np.linspace(0.3, 2.5, 30)))
    options = {**kernel, "tol": 1e-5, "decision_function_shape": "ovo"}
    model, peer = gr.SVC(**options).fit(X, y), svm.SVC(**options).fit(X, y)
    np.testing.assert_allclose(model.decision_function(X), peer.decision_function(X), atol=1e-3)
    np.testing.assert_allclose(model.support_vectors_.toarray(), X[model.support_].toarray(), atol=1e-12)


@pytest.mark.parametrize("n_rows", [150, 1200])
def test_a_precomputed_kernel_equals_the_named_one(n_rows):
    X, y = classes(n_rows, n_classes=3)
    K, weights = rbf_kernel(X, gamma=0.2), np.arange(n_rows) % 4
    options = {"tol": 1e-6, "probability": True}
    given = gr.SVC(kernel="precomputed", **options).fit(K, y, sample_weight=weights)
    named = gr.SVC(gamma=0.2, standardize=False, **options).fit(X, y, sample_weight=weights)
    np.testing.assert_allclose(given.predict_proba(K[:50]), named.predict_proba(X[:50]), atol=1e-4)
    regressor = gr.SVR(kernel="precomputed", C=1, epsilon=0.1).fit(K, y)
    np.testing.assert_allclose(regressor.predict(K), svm.SVR(gamma=0.2).fit(X, y).predict(X), atol=5e-3)
    with pytest.raises(gr.GranumError, match="square"):
        given.fit(X, y)


def test_the_default_gamma_is_one_over_the_total_variance():
    X, y = classes()
    X = X * np.arange(1, 7) + np.arange(6) * 100
    assert gr.SVC(standardize=False).fit(X, y).gamma_ == pytest.approx(1 / X.var(axis=0).sum())
    assert gr.SVC().fit(X, y).gamma_ == pytest.approx(1 / 6)


def test_the_regression_does_not_depend_on_the_targets_unit():
    X, y = numbers()
    np.testing.assert_allclose(gr.SVR().fit(X, y * 1e6).predict(X) / 1e6, gr.SVR().fit(X, y).predict(X), atol=1e-6)


@pytest.mark.parametrize("n_classes", [2, 3, 6])
@pytest.mark.parametrize("seed", range(3))
def test_probabilities_never_contradict_the_labels(n_classes, seed):
    random = np.random.default_rng(seed)
    X, y, new = random.normal(size=(60, 3)), random.integers(0, n_classes, 60), random.normal(size=(2000, 3))
    model = gr.SVC(probability=True, C=10).fit(X, y)
    np.testing.assert_array_equal(model.predict_proba(new).argmax(axis=1), model.predict(new))
    np.testing.assert_array_equal(model.predict(new), gr.SVC(C=10).fit(X, y).predict(new))
    assert model.predict_proba(X).max(axis=1).mean() < 1 / n_classes + 0.25  # noise, however well it was fitted


@pytest.mark.parametrize("n_classes", [2, 4])
def test_probabilities_are_calibrated_on_new_rows(n_classes):
    X, y = classes(3000, n_classes=n_classes)
    model = gr.SVC(probability=True).fit(X[:600], y[:600])
    probabilities = model.predict_proba(X[600:])
    assert probabilities.max(axis=1).mean() == pytest.approx(model.score(X[600:], y[600:]), abs=0.05)
    assert log_loss(y[600:], probabilities) < 0.65 * np.log(n_classes)


def test_a_tied_vote_does_not_depend_on_the_names_of_the_classes():
    random = np.random.default_rng(0)
    X, y, new = random.normal(size=(90, 2)), np.arange(90) % 3, random.normal(size=(3000, 2))
    model = gr.SVC(C=100).fit(X, y)
    assert (np.rint(model.decision_function(new)).max(axis=1) == 1).any()
    np.testing.assert_array_equal(2 - gr.SVC(C=100).fit(X, 2 - y).predict(new), model.predict(new))


def test_a_hopeless_problem_ends_with_a_warning_or_a_refusal():
    X, y = classes(60)
    with pytest.warns(gr.GranumWarning, match="stopped after 20,000 steps"):
        model = gr.SVC(kernel="poly", degree=7, gamma=1e3, max_iter=20_000, standardize=False).fit(X + 20, y)
    assert model.fit_status_ == 1
    assert np.isfinite(model.decision_function(X)).all()
    with pytest.raises(gr.GranumError, match="too large to compute with"):
        gr.SVC(kernel="poly", degree=90, gamma=1e3).fit(X, y)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_ctrl_c_stops_a_fit_that_would_not_end(n_classes, monkeypatch):
    (X, y), optimize, first = classes(60, n_classes=n_classes), smo.steps.optimize, threading.Lock()

    def interrupted(*arguments):
        if first.acquire(blocking=False):
            signal.raise_signal(signal.SIGINT)
        return optimize(*arguments)

    monkeypatch.setattr(smo.steps, "optimize", interrupted)
    model = gr.SVC(kernel="poly", degree=7, gamma=1e3, max_iter=2**62, standardize=False)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X + 20, y)
    assert not hasattr(model, "support_")


def test_a_sparse_column_of_a_few_timestamps_is_exact():
    random = np.random.default_rng(0)
    X = random.normal(size=(200, 4)) * (random.random((200, 4)) < 0.3)
    y = X.sum(axis=1) > 0
    X[X[:, 0] != 0, 0] += 1.7e9
    model = gr.SVC(gamma=0.5, standardize=False, tol=1e-6)
    expected = model.fit(X, y).decision_function(X)
    np.testing.assert_allclose(model.fit(sparse.csr_array(X), y).decision_function(X), expected, atol=1e-4)
