from itertools import combinations

import numpy as np
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.datasets import make_blobs, make_classification, make_moons

import granum as gr


def hidden(y, per_class):
    shown = np.concatenate([np.flatnonzero(y == code)[:per_class] for code in np.unique(y)])
    return np.where(np.isin(np.arange(len(y)), shown), y, np.nan)


def worked_example(unlabelled):
    """The published form has a constant column for the intercept, a penalty of 0.1 and half the guesses positive."""
    X = np.column_stack([[(1, 1), (-1, -1), *unlabelled], np.ones(8)])
    model = gr.TransductiveSVC(C=1 / (2 * 0.1 * 2), fit_intercept=False, tol=1e-10).fit(X, [1, -1, *[None] * 6])
    costs = np.array([1 / 2] * 2 + [1 / 6] * 6)

    def objective(signs, w):
        return 0.05 * w @ w + costs @ np.maximum(1 - signs * (X @ w), 0) ** 2 / 2

    def best_for(signs):
        peer = svm.LinearSVC(C=5, fit_intercept=False, tol=1e-10, dual=False).fit(X, signs, sample_weight=costs)
        return objective(signs, peer.coef_[0])

    labellings = [np.array([1, -1, *np.where(np.isin(range(6), up), 1, -1)]) for up in combinations(range(6), 3)]
    return model, min(objective(signs, model.coef_[0]) for signs in labellings), min(map(best_for, labellings))


def test_the_worked_example_swaps_to_the_best_labelling():
    model, reached, best = worked_example([(2, 1), (2, -2), (4, 3), (2, 4), (-4, 0), (4, 0)])
    np.testing.assert_allclose(model.coef_[0], [0.028241, 1.255771, -0.479437], atol=1e-6)
    assert model.transduction_.tolist() == [1, -1, 1, -1, 1, 1, -1, -1]
    assert reached == pytest.approx(best) == pytest.approx(0.149549, abs=1e-6)


def test_the_search_can_end_in_a_local_optimum():
    _, reached, best = worked_example([(x, y) for x in (-1.5, 0, 1.5) for y in (-1, 1)])
    assert (reached, best) == pytest.approx((0.094744, 0.047085), abs=1e-6)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("wrap", [np.asarray, sparse.csr_array])
def test_no_swap_is_left_and_the_model_is_the_svm_of_its_own_guesses(kernel, wrap):
    X, y = make_classification(700, 8, random_state=0)
    X, labels = wrap(X), hidden(y, 10)
    unknown, options = np.isnan(labels), {"standardize": False, "tol": 1e-7}
    model = gr.TransductiveSVC(kernel=kernel, gamma=0.1, **options).fit(X, labels)
    outputs = model.decision_function(X)
    guesses = np.where(unknown, outputs > np.median(outputs[unknown]), y)
    plain = gr.LinearSVC(**options) if kernel == "linear" else gr.SVC(gamma=0.1, **options)
    plain.fit(X, guesses, sample_weight=np.where(unknown, 20 / 680, 1))
    np.testing.assert_allclose(outputs, plain.decision_function(X), atol=5e-3)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(("kernel", "plain"), [("linear", gr.LinearSVC()), ("rbf", gr.SVC(tol=1e-4))])
def test_without_unlabelled_rows_or_their_weight_it_is_the_plain_svm(n_classes, kernel, plain):
    X, y = make_classification(150, 6, n_informative=4, n_classes=n_classes, random_state=0)
    expected = plain.set_params(standardize=False).fit(X[:90], y[:90]).decision_function(X)
    model = gr.TransductiveSVC(kernel=kernel, standardize=False)
    np.testing.assert_allclose(model.fit(X[:90], y[:90]).decision_function(X), expected, atol=1e-9)
    model.set_params(unlabeled_weight=0).fit(X, [*y[:90], *[None] * 60])
    np.testing.assert_allclose(model.decision_function(X), expected, atol=1e-2)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_unlabelled_rows_help_where_classes_are_clusters(n_classes, kernel):
    X, y = make_blobs(400, 40, centers=n_classes, cluster_std=11, random_state=0)
    labels = hidden(y, 2)
    known = ~np.isnan(labels)
    alone = gr.TransductiveSVC(kernel=kernel).fit(X[known], y[known]).score(X, y)
    model = gr.TransductiveSVC(kernel=kernel).fit(X, labels)
    assert model.score(X, y) > max(alone + 0.05, 0.85)
    np.testing.assert_array_equal(model.transduction_, np.where(known, y, model.predict(X)))


def test_a_kernel_follows_curved_classes_and_survives_saving(tmp_path):
    X, y = make_moons(200, noise=0.05, random_state=0)
    model = gr.TransductiveSVC(kernel="rbf", gamma=4, C=100).fit(X, hidden(y, 4))
    gr.save(model, tmp_path / "model.granum")
    assert gr.load(tmp_path / "model.granum").score(X, y) == 1
    assert not hasattr(model, "coef_")


def test_class_shares_correct_a_labelled_set_that_is_balanced_by_design():
    X, y = make_blobs([450, 50], 10, cluster_std=4, random_state=0)
    labels = hidden(y, 5)
    stated = gr.TransductiveSVC(class_shares={0: 9, 1: 1}).fit(X, labels)
    assert stated.score(X, y) > 0.98 > 0.8 > gr.TransductiveSVC().fit(X, labels).score(X, y)
    with pytest.raises(gr.GranumError, match=r"class_shares\[1.0\]"):
        gr.TransductiveSVC(class_shares={0: 1}).fit(X, labels)


def test_one_unlabelled_row_does_not_outweigh_the_labelled_ones():
    X, y = make_classification(300, 5, random_state=0)
    model = gr.TransductiveSVC().fit(X, [*y[:-1], None])
    assert np.mean(model.predict(X) == gr.LinearSVC().fit(X[:-1], y[:-1]).predict(X)) > 0.98


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_unlabelled_rows_that_all_tie_are_survived(kernel):
    model = gr.TransductiveSVC(kernel=kernel).fit([[-1], [1], *[[0]] * 9], [0, 1, *[None] * 9])
    assert model.predict([[-1], [1]]).tolist() == [0, 1]


def test_on_more_words_than_rows_the_model_is_the_svm_of_its_own_guesses():
    random, y = np.random.default_rng(0), np.arange(300) % 2
    X = sparse.csr_array(random.poisson(np.where(np.arange(400) % 2 == y[:, None], 0.04, 0.01)))
    unknown = np.isnan(labels := hidden(y, 20))
    outputs = gr.TransductiveSVC(tol=1e-9).fit(X, labels).decision_function(X)
    guesses = np.where(unknown, outputs > np.median(outputs[unknown]), y)
    plain = gr.LinearSVC(tol=1e-9).fit(X, guesses, sample_weight=np.where(unknown, 40 / 260, 1))
    np.testing.assert_allclose(outputs, plain.decision_function(X), atol=1e-3)
    assert np.mean(guesses == y) > gr.LinearSVC().fit(X[~unknown], y[~unknown]).score(X, y)
