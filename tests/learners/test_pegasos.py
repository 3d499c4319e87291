import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_breast_cancer, make_classification
from sklearn.preprocessing import scale

import granum as gr

TWO_ROWS = [[2, 0], [0, 1]], [1, -1]


def iterates(X, signs, weights, alpha, size, n_passes):
    """The algorithm as it is printed, with the rows in order."""
    w, step = np.zeros(X.shape[1]), 0
    for _ in range(n_passes):
        for at in range(0, len(X), size):
            rows, y, step = X[at : at + size], signs[at : at + size], step + 1
            pull = (weights[at : at + size] * y * (y * (rows @ w) < 1)) @ rows
            w = (1 - 1 / step) * w + pull / (alpha * step * len(rows))
            w = w / max(1, np.sqrt(alpha) * np.linalg.norm(w))
            yield w


@pytest.mark.parametrize(
    ("steps", "expected"), [(1, (1.264911, -0.632456)), (2, (0.632456, -0.816228)), (3, (0.421637, -0.877485))]
)
def test_the_worked_example(steps, expected):
    model = gr.PegasosClassifier(alpha=0.5, batch_size=2, max_iter=steps, average=False, fit_intercept=False)
    np.testing.assert_allclose(model.fit(*TWO_ROWS).coef_[0], expected, atol=1e-6)


@pytest.mark.parametrize("wrap", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("size", [1, 7])
@pytest.mark.parametrize("alpha", [0.1, 1e-7])  # the second projects at every step, so the scale must be folded in
@pytest.mark.parametrize("average", [True, False])
def test_every_step_is_the_printed_one(wrap, size, alpha, average):
    X, y = make_classification(100, 45, n_informative=9, n_classes=3, flip_y=0.2, random_state=0)
    X[np.abs(X) < 0.5] = 0
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    options = {"alpha": alpha, "batch_size": size, "average": average}
    model = gr.PegasosClassifier(max_iter=4, shuffle=False, standardize=False, **options).fit(wrap(X), y, weights)
    centre = np.average(X, axis=0, weights=weights) * (wrap is np.asarray)
    rows = np.column_stack([X - centre, np.ones(len(y))])
    for code, outputs in enumerate(model.decision_function(wrap(X)).T):
        path = list(iterates(rows, np.where(y == code, 1, -1), weights / weights.mean(), alpha, size, 4))
        expected = rows @ (np.mean(path[len(path) // 2 :], axis=0) if average else path[-1])
        np.testing.assert_allclose(outputs, expected, atol=1e-7 * np.abs(expected).max())


def test_the_defaults_come_near_the_optimum():
    X, y = load_breast_cancer(return_X_y=True)
    X = np.column_stack([scale(X), np.ones(len(y))])

    def objective(model):
        return np.maximum(1 - (2 * y - 1) * model.fit(X, y).decision_function(X), 0).sum() + np.sum(model.coef_**2) / 2

    best = objective(gr.LinearSVC(loss="hinge", fit_intercept=False))
    assert best < objective(gr.PegasosClassifier(fit_intercept=False)) < 1.05 * best


def test_a_sparse_step_costs_the_rows_non_zeros_and_not_the_width():
    columns = np.arange(2000) % 2 * 999_999  # 200,000 steps of a million columns each would never end
    X = sparse.csr_array((np.ones(2000), columns, np.arange(2001)), (2000, 1_000_000))
    assert gr.PegasosClassifier().fit(X, columns).score(X, columns) == 1


def test_batches_take_the_same_steps_as_one_pass():
    X, y = make_classification(300, 10, n_informative=5, n_classes=3, random_state=0)
    options = {"alpha": 0.01, "shuffle": False, "average": False, "fit_intercept": False}
    model = gr.PegasosClassifier(**options)
    for rows in (slice(1), slice(1, 120), slice(120, 120), slice(120, None)):
        model.partial_fit(X[rows], y[rows], classes=[0, 1, 2])
    assert model.t_ == 300
    np.testing.assert_allclose(model.coef_, gr.PegasosClassifier(max_iter=1, **options).fit(X, y).coef_, atol=1e-9)


def test_a_stream_of_mixed_rows_is_learned_across_a_save(tmp_path):
    X, y = make_classification(4000, 6, class_sep=1.5, n_clusters_per_class=1, random_state=0)
    table, y = (
        pd.DataFrame(X, columns=list("abcdef")).assign(a=np.where(X[:, 0] > 0, "up", "down")),
        np.array(["n", "y"])[y],
    )
    model = gr.PegasosClassifier()
    for at in range(0, 4000, 200):
        gr.save(model.partial_fit(table[at : at + 200], y[at : at + 200]), tmp_path / "model.granum")
        model = gr.load(tmp_path / "model.granum")
    assert model.score(table, y) > gr.LinearSVC().fit(table, y).score(table, y) - 0.01


def test_a_bad_batch_is_refused_and_changes_nothing():
    model = gr.PegasosClassifier().partial_fit(*TWO_ROWS)
    before = model.coef_
    with pytest.raises(gr.GranumError, match=r"holds 5.*`classes`"):
        model.partial_fit(TWO_ROWS[0], [1, 5])
    with pytest.raises(gr.GranumError, match="classes must stay"):
        model.partial_fit(*TWO_ROWS, classes=[-1, 1, 5])
    with pytest.raises(gr.GranumError, match="same rows"):
        model.partial_fit(TWO_ROWS[0], [1])
    with pytest.raises(gr.GranumError, match="balanced"):
        model.set_params(class_weight="balanced").partial_fit(*TWO_ROWS)
    np.testing.assert_array_equal(model.coef_, before)


@pytest.mark.parametrize("size", [1, 50])
def test_a_number_that_is_constant_in_the_first_batch_still_counts(size):
    y = np.random.default_rng(0).integers(0, 2, 200) * (np.arange(200) >= 50)
    X, model = 1.7e9 + 1000.0 * y[:, None], gr.PegasosClassifier(alpha=0.02)
    for start in range(0, 200, size):
        model.partial_fit(X[start : start + size], y[start : start + size], classes=[0, 1])
    assert model.score(X, y) == 1
