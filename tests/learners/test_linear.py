import numpy as np
import pandas as pd
import pytest
from scipy import optimize, sparse
from scipy.special import log_softmax
from sklearn import linear_model, svm
from sklearn.datasets import make_classification

import granum as gr
from granum.table.matrix import as_one_array

NEWTON = [gr.Ridge, gr.LogisticRegression, gr.LinearSVC]


def problem(n_classes=2, n_rows=203, n_columns=13):
    return make_classification(n_rows, n_columns, n_informative=7, n_classes=n_classes, flip_y=0.05, random_state=0)


FORMS = {
    "dense": lambda X: X,
    "float32": lambda X: X.astype(np.float32),
    "sparse": lambda X: sparse.csr_array(X * (X > 0)),
    "wide": lambda X: np.hstack([X, np.random.default_rng(0).normal(size=(len(X), 300))]),
}


def objective(model, X, y, weights=1.0, coefficients=None):
    """Straight from the definitions, with the intercept in the last column."""
    fitted = np.column_stack([np.atleast_2d(model.coef_), np.zeros(len(np.atleast_2d(model.coef_))) + model.intercept_])
    slopes, intercepts = np.split(fitted if coefficients is None else coefficients.reshape(fitted.shape), [-1], axis=1)
    outputs, name = X @ slopes.T + intercepts.T, type(model).__name__
    if name == "Ridge":
        return np.sum(weights * (outputs[:, 0] - y) ** 2) + model.alpha * np.sum(slopes**2)
    if name == "LogisticRegression":
        outputs = outputs if len(slopes) > 1 else np.hstack([0 * outputs, outputs])
        losses = -log_softmax(outputs, axis=1)[np.arange(len(y)), y]
    else:
        shortfalls = np.maximum(1 - np.where(y[:, None] == model.classes_[-len(slopes) :], outputs, -outputs), 0)
        losses = np.sum(shortfalls ** (1 if model.loss == "hinge" else 2), axis=1)
    return model.C * np.sum(weights * losses) + np.sum(slopes**2) / 2


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("intercept", [True, False])
def test_ridge_equals_the_normal_equations(form, intercept):
    X, y = problem()
    X, weights = FORMS[form](X + 1), np.random.default_rng(0).uniform(0.1, 3, len(y))
    model = gr.Ridge(3.0, fit_intercept=intercept, standardize=False).fit(X, y, weights)
    rows = np.column_stack([X.toarray() if form == "sparse" else X, np.full(len(y), float(intercept))])
    penalty = np.diag([3.0] * X.shape[1] + [float(not intercept)])
    expected = np.linalg.solve(rows.T * weights @ rows + penalty, rows.T * weights @ y)
    np.testing.assert_allclose([*model.coef_, model.intercept_], expected, atol=1e-4 if form == "sparse" else 1e-8)
    np.testing.assert_allclose(model.predict(X), X @ model.coef_ + model.intercept_, atol=1e-10)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("intercept", [True, False])
def test_logistic_regression_agrees_with_scikit_learn(form, n_classes, intercept):
    X, y = problem(n_classes)
    X, weights = FORMS[form](X), np.random.default_rng(0).uniform(0.1, 3, len(y))
    options = {"C": 0.5, "fit_intercept": intercept, "tol": 1e-10}
    model = gr.LogisticRegression(standardize=False, **options).fit(X, y, weights)
    X = X.astype(np.float64)
    peer = linear_model.LogisticRegression(solver="newton-cg", **options).fit(X, y, weights)
    np.testing.assert_allclose(model.coef_, peer.coef_, atol=1e-4)
    np.testing.assert_allclose(model.intercept_, peer.intercept_, atol=1e-4)
    np.testing.assert_allclose(model.predict_proba(X), peer.predict_proba(X), atol=1e-4)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("loss", ["squared_hinge", "hinge"])
def test_the_svm_reaches_liblinears_objective(form, n_classes, loss):
    X, y = problem(n_classes)
    X, options = FORMS[form](X), {"C": 0.2, "loss": loss, "fit_intercept": False}
    peer = svm.LinearSVC(tol=1e-7, max_iter=10**6, random_state=0, **options).fit(X, y)
    assert objective(gr.LinearSVC(**options).fit(X, y), X, y) == pytest.approx(objective(peer, X, y), rel=3e-4)


def test_the_svms_intercept_has_no_penalty():
    X, y = problem()
    X += 50
    hinge = gr.LinearSVC(loss="hinge", standardize=False, tol=1e-8).fit(X, y)
    peer = svm.SVC(kernel="linear", tol=1e-8).fit(X - 50, y)
    np.testing.assert_allclose(hinge.decision_function(X), peer.decision_function(X - 50), atol=2e-3)
    squared = gr.LinearSVC(standardize=False).fit(X, y)
    best = optimize.minimize(lambda w: objective(squared, X - 50, y, coefficients=w), np.zeros(14))
    assert objective(squared, X, y) == pytest.approx(best.fun, rel=1e-5)


@pytest.mark.parametrize("kind", NEWTON)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_numbers_categories_gaps_and_words_are_fitted_together(kind, n_classes):
    X, y = problem(n_classes)
    words = np.array(["late", "cold", "fine", "good", "very", "quite", "warm"])
    texts = [" ".join(words[(np.abs(row[5:10]) * 3).astype(int) % 7]) for row in X]
    table = pd.DataFrame({"a": np.where(X[:, 2] > 1, np.nan, X[:, 0] * 100), "b": np.where(X[:, 1] > 0, "up", "down")})
    model = kind(standardize=False, tol=1e-9, roles={"text": "text"}).fit(table := table.assign(text=texts), y)
    matrix = as_one_array(model._view.apply(model._encode(table))).toarray()
    assert model.coef_names_[:4] == ["a", "a = (missing)", "b = down", "b = up"]
    np.testing.assert_allclose(model.coef_, kind(standardize=False, tol=1e-12).fit(matrix, y).coef_, atol=2e-4)


@pytest.mark.parametrize("kind", [*NEWTON, gr.PegasosClassifier])
def test_coefficients_are_in_the_users_units(kind):
    X, y = problem(3)
    X = X * np.geomspace(1e-3, 1e3, 13) + 7
    model = kind().fit(X, y)
    outputs = getattr(model, "decision_function", model.predict)(X)
    np.testing.assert_allclose(outputs, X @ model.coef_.T + model.intercept_, atol=1e-8)


@pytest.mark.parametrize("kind", [gr.LogisticRegression, gr.LinearSVC])
@pytest.mark.parametrize(("n_rows", "n_columns", "n_classes"), [(70_000, 9, 2), (5000, 60, 2), (5000, 12, 4)])
def test_sampled_starts_and_hessians_reach_the_same_optimum(kind, n_rows, n_columns, n_classes):
    X, y = problem(n_classes, n_rows, n_columns)
    X[:, 0] = 0
    X[:3, 0], y[:3] = 30, 1  # a column that a sample is likely to miss
    tight = kind(standardize=False, tol=1e-13, random_state=1).fit(X, y)
    best = objective(tight, X, y)
    assert objective(kind(standardize=False).fit(X, y), X, y) == pytest.approx(best, rel=1e-4)
    fitted = np.column_stack([tight.coef_, tight.intercept_])
    for nudge in np.random.default_rng(0).normal(0, 1e-4, (4, *fitted.shape)):
        assert min(objective(tight, X, y, coefficients=fitted + sign * nudge) for sign in (1, -1)) > best
    with gr.config(threads=1):
        np.testing.assert_array_equal(tight.coef_, kind(**tight.get_params()).fit(X, y).coef_)


@pytest.mark.parametrize("kind", [gr.LogisticRegression, gr.LinearSVC])
def test_an_integer_weight_equals_repeating_the_row(kind):
    X, y = problem(3)
    weights = np.random.default_rng(0).integers(0, 4, len(y))
    repeated = kind(tol=1e-12).fit(X.repeat(weights, axis=0), y.repeat(weights))
    np.testing.assert_allclose(kind(tol=1e-12).fit(X, y, weights).coef_, repeated.coef_, atol=1e-6)


@pytest.mark.parametrize("form", ["dense", "float32", "wide"])
def test_without_a_penalty_collinear_columns_give_the_least_squares_predictions(form):
    X, y = problem()
    X = FORMS[form](np.column_stack([X.round(1), X[:, 0].round(1)]))
    rows = np.column_stack([X, np.ones(len(y))])
    expected = rows @ np.linalg.lstsq(rows, y)[0]
    np.testing.assert_allclose(gr.Ridge(0, standardize=False).fit(X, y).predict(X), expected, atol=1e-4)


@pytest.mark.parametrize(
    "model", [gr.LogisticRegression(C=np.inf), gr.LinearSVC(C=1e9), gr.LinearSVC(C=1e4, loss="hinge")]
)
def test_separable_classes_with_hardly_a_penalty_end_without_a_warning(model):
    X, _ = problem()
    assert model.fit(X, X[:, 0] > X[:, 1]).score(X, X[:, 0] > X[:, 1]) == 1


@pytest.mark.parametrize("kind", NEWTON)
@pytest.mark.parametrize("wrap", [np.asarray, sparse.csr_array])
def test_badly_scaled_columns_are_solved_without_standardising(kind, wrap):
    X, y = problem(3)
    X = X * np.geomspace(1e-2, 1e5, 13) + np.where(np.arange(13) == 4, 2000, 0)
    best = objective(kind(standardize=False, tol=1e-12).fit(X, y), X, y)
    assert objective(kind(standardize=False).fit(wrap(X), y), X, y) == pytest.approx(best, rel=1e-3)


def test_targets_of_any_size_are_fitted():
    X, y = problem()
    expected = gr.Ridge().fit(X, y).predict(X)
    for size in (1e-200, 1e200):
        np.testing.assert_allclose(gr.Ridge().fit(X, y * size).predict(X) / size, expected, atol=1e-9)
    assert (gr.Ridge().fit(X, np.full(len(y), 3.5)).predict(X) == 3.5).all()


@pytest.mark.parametrize("kind", [*NEWTON, gr.PegasosClassifier])
def test_numbers_that_overflow_are_refused(kind):
    X, y = problem()
    with pytest.raises(gr.GranumError, match=r"overflow|too large"):
        kind().fit(sparse.csr_array(X * 1e200), y)
    with pytest.raises(gr.GranumError, match=r"overflow|too large"):
        kind().fit(X * 1e-3, y).predict(np.where(X > 0, 1.7e308, -1.7e308))


def test_stopping_short_warns():
    with pytest.warns(gr.GranumWarning, match="after 1 steps.*max_iter"):
        gr.LogisticRegression(max_iter=1).fit(*problem())


def test_an_output_too_small_to_move_the_probabilities_still_agrees_with_them():
    model = gr.LogisticRegression(fit_intercept=False).fit([[-1.0], [1.0]], [0, 1])
    rows = [[-1e-30], [0], [1e-30]]
    assert model.predict(rows).tolist() == model.predict_proba(rows).argmax(axis=1).tolist() == [0, 0, 1]


@pytest.mark.parametrize("kind", [gr.LinearSVC, gr.LogisticRegression, gr.TransductiveSVC])
@pytest.mark.parametrize(("n_classes", "present"), [(2, [0]), (2, [1]), (3, [1]), (3, [0, 2])])
def test_a_class_without_rows_is_never_predicted(kind, n_classes, present):
    X, y = problem(n_classes)
    table, rows = kind().fit(X, y)._encode(X), np.flatnonzero(np.isin(y, present))
    model = kind()._fit_encoded(table.take(rows), y[rows].astype(np.int32), None, np.arange(n_classes))
    assert np.unique(model.predict(X)).tolist() == present


@pytest.mark.parametrize("loss", ["squared_hinge", "hinge"])
def test_raw_counts_of_many_words_reach_the_optimum_with_a_free_intercept(loss):
    random = np.random.default_rng(0)
    counts = random.poisson(np.geomspace(0.3, 30, 200)[:, None] / np.arange(1, 601))
    y, weights = (counts[:, 3] + random.normal(size=200) > 1).astype(int), random.uniform(0.5, 2, 200)
    model = gr.LinearSVC(loss=loss).fit(sparse.csr_array(counts), y, weights)
    best = gr.LinearSVC(loss=loss, standardize=False, tol=1e-7, max_iter=1000).fit(counts, y, weights)
    assert objective(model, counts, y, weights) == pytest.approx(objective(best, counts, y, weights), rel=2e-4)


@pytest.mark.parametrize("seed", [0, 6])
def test_rows_that_cross_the_margin_do_not_end_the_fit_early(seed):
    random = np.random.default_rng(seed)
    kinds, kind = random.integers(4, size=(25, 16)), random.integers(25, size=1500)
    codes = np.where(random.random((1500, 16)) < 0.05, random.integers(4, size=(1500, 16)), kinds[kind])
    X, y = np.eye(4)[codes].reshape(1500, -1), kind % 2
    model, tight = (gr.LinearSVC(C=100, standardize=False, tol=tol).fit(X, y) for tol in (1e-4, 1e-12))
    assert objective(model, X, y) == pytest.approx(objective(tight, X, y), rel=1e-4)


def test_a_class_weight_of_zero_drops_the_class_without_naming_the_others():
    X, y = np.arange(9.0)[:, None], np.repeat(["a", "b", "c"], 3)
    model = gr.LogisticRegression(class_weight={"a": 0}).fit(X, y)
    assert model.classes_.tolist() == ["b", "c"]
    np.testing.assert_allclose(model.coef_, gr.LogisticRegression().fit(X[3:], y[3:]).coef_)
    with pytest.raises(gr.GranumError, match="names 'A'"):
        gr.LogisticRegression(class_weight={"A": 0}).fit(X, y)
