import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from scipy.special import logsumexp
from sklearn import mixture
from sklearn.datasets import load_iris, make_blobs
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import adjusted_rand_score

import granum as gr
from granum.engines.blocks import Blocks
from granum.engines.moments.mixtures.expectation import Sample, expect
from granum.engines.moments.mixtures.model import Mixture
from tests.contract.subjects import assert_same, mixed, outputs

SHAPES = ["full", "tied", "diag", "spherical"]
unsettled = pytest.mark.filterwarnings("ignore:.*max_iter", "ignore:.*did not converge")


def close(actual, expected, tolerance=1e-8):
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def blobs(n_rows=300, n_columns=4, n_clusters=3, spread=2.0):
    X, y = make_blobs(n_rows, n_columns, centers=n_clusters, cluster_std=spread, random_state=1)
    return X @ (np.eye(n_columns) + np.random.default_rng(0).normal(0, 0.4 / n_columns**0.5, (n_columns,) * 2)), y


def start(X, n_clusters, shape):
    unit = np.eye(X.shape[1]) / 50
    precisions = {
        "full": [unit] * n_clusters,
        "tied": unit,
        "diag": [unit.diagonal()] * n_clusters,
        "spherical": [0.02] * n_clusters,
    }
    weights = np.full(n_clusters, 1 / n_clusters)
    return {"means_init": X[:n_clusters], "weights_init": weights, "precisions_init": np.array(precisions[shape])}


@unsettled
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("n_rows", "n_columns", "n_clusters"), [(101, 1, 2), (9001, 7, 9), (900, 32, 2), (900, 37, 2)])
def test_em_agrees_with_scikit_learn(shape, n_rows, n_columns, n_clusters):
    X, _ = blobs(n_rows, n_columns, n_clusters, spread=6.0)
    settings = start(X, n_clusters, shape) | {"covariance_type": shape, "reg_covar": 0, "max_iter": 4, "tol": 0}
    model = gr.GaussianMixture(n_clusters, **settings).fit(X)
    peer = mixture.GaussianMixture(n_clusters, init_params="random", **settings).fit(X)
    for name in ("weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_", "lower_bounds_"):
        close(getattr(model, name), getattr(peer, name), 1e-7)
    for method in ("predict_proba", "score_samples", "score", "bic", "aic"):
        close(getattr(model, method)(X), getattr(peer, method)(X), 1e-7)


@unsettled
@pytest.mark.parametrize("shape", SHAPES)
def test_an_integer_weight_equals_repeating_the_row(shape):
    X, _ = blobs()
    settings, weights = start(X, 3, shape) | {"covariance_type": shape}, np.arange(len(X)) % 4
    X[5::9, 1] = np.nan
    weighted, repeated = gr.GaussianMixture(3, **settings), gr.GaussianMixture(3, **settings)
    assert_same(
        outputs(weighted.fit(X, sample_weight=weights), X), outputs(repeated.fit(X.repeat(weights, 0)), X), 1e-8
    )
    close(weighted.bic(X, weights), repeated.bic(X.repeat(weights, 0)))


def slow_step(X, weights, means, covariances):
    """Textbook EM with gaps: each row's log likelihood, and the next parameters."""
    logs, filled, left = (
        np.zeros((len(X), len(means))),
        np.zeros((len(X), *means.shape)),
        np.zeros((len(X), *covariances.shape)),
    )
    for i, row in enumerate(X):
        seen = ~np.isnan(row)
        for k, (mean, cov) in enumerate(zip(means, covariances, strict=True)):
            slopes = cov[:, seen] @ np.linalg.inv(cov[seen][:, seen])
            filled[i, k], left[i, k] = mean + slopes @ (row - mean)[seen], cov - slopes @ cov[seen]
            logs[i, k] = (
                stats.multivariate_normal.logpdf(row[seen], mean[seen], cov[seen][:, seen]) if seen.any() else 0
            )
    totals = logsumexp(logs + np.log(weights), axis=1)
    shares = np.exp(logs + np.log(weights) - totals[:, None])
    means = np.einsum("ik,ikj->kj", shares, filled) / shares.sum(axis=0)[:, None]
    squares = left + np.einsum("ika,ikb->ikab", filled - means, filled - means)
    return totals, (
        shares.mean(axis=0),
        means,
        np.einsum("ik,ikab->kab", shares, squares) / shares.sum(axis=0)[:, None, None],
    )


@unsettled
def test_gaps_are_summed_out_exactly():
    X, _ = blobs(90, 5, 2, spread=5.0)
    settings = start(X.copy(), 2, "full")
    X[np.random.default_rng(0).random(X.shape) < 0.3] = X[7] = np.nan
    expected = settings["weights_init"], settings["means_init"], np.linalg.inv(settings["precisions_init"])
    for _ in range(3):
        expected = slow_step(X, *expected)[1]
    model = gr.GaussianMixture(2, reg_covar=0, max_iter=3, tol=0, **settings).fit(X)
    for actual, wanted in zip((model.weights_, model.means_, model.covariances_), expected, strict=True):
        close(actual, wanted)
    close(model.score_samples(X), slow_step(X, *expected)[0])


@pytest.mark.parametrize("init", ["kmeans", "k-means++", "random_from_data", "random"])
def test_every_start_finds_plain_clusters(init):
    X, y = blobs(spread=1.0)
    model = gr.GaussianMixture(3, init_params=init, n_init=8, tol=1e-5, max_iter=500)
    assert adjusted_rand_score(y, model.fit_predict(X)) > 0.98
    assert (np.diff(model.lower_bounds_) > -1e-7).all()


@pytest.mark.parametrize("weight", [None, 1 / 600])
def test_bic_finds_the_number_of_clusters(weight):
    X, _ = blobs(600, spread=1.0)
    assert np.argmin([gr.GaussianMixture(k).fit(X).bic(X, weight) for k in range(1, 6)]) == 2


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("reg_covar", [0, 1e-6])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_collinear_constant_and_huge_columns_are_survived(shape, reg_covar, dtype):
    X, y = blobs(spread=0.5)
    X = (np.column_stack([X, X[:, 0], X[:, 1] - X[:, 2], y == 0, np.ones(len(X))]) * 1e6 + 1e8).astype(dtype)
    model = gr.GaussianMixture(3, covariance_type=shape, reg_covar=reg_covar).fit(X)
    assert adjusted_rand_score(y, model.predict(X)) == 1
    assert np.isfinite(model.score_samples(X)).all()
    assert np.isfinite(model.precisions_).all()


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_the_ridge_swamps_neither_small_units_nor_tight_clusters(shape, unit):
    X = (np.random.default_rng(0).normal(0, 1e-3, (400, 2)) + np.arange(400)[:, None] % 2 * 1e5) * unit
    covariances = gr.GaussianMixture(2, covariance_type=shape).fit(X).covariances_
    assert covariances.max() == pytest.approx(1e-6 * unit**2, rel=0.3)


def test_collinear_columns_in_ordinary_units_get_scikit_learns_ridge():
    X, _ = blobs()
    X = np.column_stack([X, X[:, 0] + X[:, 1]])
    close(gr.GaussianMixture().fit(X).score(X), mixture.GaussianMixture().fit(X).score(X), 1e-6)


def test_too_few_distinct_rows_are_reported():
    with pytest.warns(gr.GranumWarning, match="Only 2 of n_components=3"):
        model = gr.GaussianMixture(3).fit([[0.0, 1.0], [2.0, 5.0]] * 10)
    assert len(set(model.predict([[0.0, 1.0], [2.0, 5.0]]))) == 2


@pytest.mark.parametrize("shape", SHAPES)
def test_samples_have_the_models_moments(shape):
    model = gr.GaussianMixture(3, covariance_type=shape).fit(blobs(spread=1.0)[0])
    rows, components = model.sample(30_000)
    refit = gr.GaussianMixture(
        3,
        covariance_type=shape,
        means_init=model.means_,
        weights_init=model.weights_,
        precisions_init=model.precisions_,
    ).fit(rows)
    close(np.bincount(components) / len(rows), model.weights_, 0.01)
    close(refit.means_, model.means_, 0.05)
    close(refit.covariances_, model.covariances_, 0.06)


@pytest.mark.parametrize("shape", ["full", "diag"])
def test_a_mixed_table_gives_one_model_at_any_thread_count_and_in_any_batch(shape):
    table = pd.DataFrame(mixed(gr.GaussianMixture(), 9000)[0])
    expected = outputs(gr.GaussianMixture(3, covariance_type=shape, tol=0.02, n_jobs=1).fit(table), table)
    model = gr.GaussianMixture(3, covariance_type=shape, tol=0.02, n_jobs=3).fit(table)
    assert_same(outputs(model, table[:2:-7]), {method: values[:2:-7] for method, values in expected.items()})
    assert model.describe().columns == ["component", "weight", *table.columns]
    assert np.isfinite(model.score(model.sample(5)[0]))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"means_init": [[0, 0]]}, r"means_init.*\(2, 4\)"),
        ({"weights_init": [1, 1]}, "weights_init.*sum to 1"),
        ({"precisions_init": -np.array([np.eye(4)] * 2)}, "positive definite"),
    ],
)
def test_a_bad_start_is_refused(settings, cause):
    with pytest.raises(gr.GranumError, match=cause):
        gr.GaussianMixture(2, **settings).fit(blobs()[0])


def test_too_wide_a_table_is_refused_with_a_way_out():
    with pytest.raises(gr.GranumError, match="covariance_type='diag'"):
        gr.GaussianMixture(2).fit(np.random.default_rng(0).random((5, 9000)))


def test_one_semi_supervised_step_by_hand():
    X, labels = np.array([[0.0], [4], [1], [2], [5]]), np.array([0, 1, -1, -1, -1])
    maximiser = gr.GaussianMixture(reg_covar=0).fit(X)._maximiser
    none = np.empty((2, 0))
    first = Mixture(np.full(2, 0.5), np.zeros(1), np.arange(1), X[:2], np.ones((2, 1, 1)), none, none)
    second = maximiser.maximise(first, expect(first, Sample(Blocks.of_numbers(X), None, labels), np.arange(2)))
    close(second.weights[0], 0.496404, 1e-6)
    close(second.means.ravel(), [0.798561, 3.978568], 1e-6)
    close(second.covariances.ravel(), [0.563808, 1.255257], 1e-6)


def few_labels(y, each):
    kept = np.concatenate([np.flatnonzero(y == label)[:each] for label in np.unique(y)])
    return np.where(np.isin(np.arange(len(y)), kept), y, np.nan)


def test_unlabelled_rows_help_when_the_model_is_right():
    X, y = blobs(900, 8, spread=5.0)
    labels = few_labels(y, 4)
    model = gr.GaussianMixtureClassifier().fit(X, labels)
    assert model.score(X, y) > max(
        0.95, gr.GaussianMixtureClassifier(unlabeled_weight=0).fit(X, labels).score(X, y) + 0.05
    )
    np.testing.assert_array_equal(model.transduction_, np.where(np.isnan(labels), model.predict(X), labels))


def test_without_smoothing_the_objective_never_falls():
    X, y = load_iris(return_X_y=True)
    model = gr.GaussianMixtureClassifier(shrinkage=0, reg_covar=0, unlabeled_weight=0.3, tol=1e-9).fit(
        X, few_labels(y, 2)
    )
    assert model.n_iter_ > 5
    assert (np.diff(model.lower_bounds_) > -1e-10).all()


def test_with_no_weight_for_unlabelled_rows_it_is_discriminant_analysis():
    X, y = load_iris(return_X_y=True)
    labels = few_labels(y, 20)
    model = gr.GaussianMixtureClassifier(covariance_type="tied", shrinkage=0, reg_covar=0, unlabeled_weight=0).fit(
        X, labels
    )
    peer = LinearDiscriminantAnalysis(solver="lsqr").fit(X[labels >= 0], y[labels >= 0])
    close(model.predict_proba(X), peer.predict_proba(X))


def test_several_components_fit_a_class_in_parts():
    X, parts = make_blobs(400, centers=[[0, 0], [9, 0], [18, 0], [27, 0]], random_state=0)
    model = gr.GaussianMixtureClassifier(2).fit(X, few_labels(parts, 3) % 2)
    assert model.component_classes_.tolist() == [0, 0, 1, 1]
    assert model.score(X, parts % 2) == 1


def test_unlabelled_counts_help_on_sparse_input():
    generator, y = np.random.default_rng(0), np.arange(600) % 2
    X = sparse.csr_array(generator.poisson(generator.gamma(2, 0.06, (2, 200))[y]))
    labels = few_labels(y, 3)
    assert (
        gr.GaussianMixtureClassifier().fit(X, labels).score(X, y) > 0.9 > gr.NaiveBayes().fit(X[:6], y[:6]).score(X, y)
    )


@pytest.mark.parametrize("shape", SHAPES)
def test_an_added_class_equals_a_refit(shape):
    X, y = blobs()
    y, settings = np.array(["b", "a", "c"], object)[y], {"covariance_type": shape, "shrinkage": 0, "reg_covar": 0}
    model = gr.GaussianMixtureClassifier(**settings).fit(X[y != "b"], y[y != "b"])
    old_means, novelty = model.means_, model.score_samples(X)
    assert np.median(novelty[y == "b"]) < novelty[y != "b"].min()
    model.add_class(X[y == "b"], "b")
    np.testing.assert_array_equal(model.means_[[0, 2]], old_means)
    assert_same(outputs(model, X), outputs(gr.GaussianMixtureClassifier(**settings).fit(X, y), X), 1e-7)
    with pytest.raises(gr.GranumError, match="already has the class 'a'"):
        model.add_class(X, y)


def test_an_empty_column_does_not_spoil_the_first_clusters():
    X, y = blobs(spread=0.5)
    padded = np.column_stack([X, np.full(len(X), np.nan)])
    assert adjusted_rand_score(gr.GaussianMixture(3).fit_predict(padded), y) == 1
    padded[y == 2, -1] = X[y == 2, 0]  # so it is empty in one class only
    model = gr.GaussianMixtureClassifier(2).fit(padded, y == 2)
    assert model.component_classes_.tolist() == [False, False, True, True]


def test_unlabelled_rows_are_left_out_when_their_clusters_are_not_the_classes():
    random = np.random.default_rng(0)
    y = random.integers(0, 2, 2000)
    group = y ^ (random.random(2000) < 0.3)
    X = random.normal(size=(2000, 6)) + np.column_stack([3 * y, *[3 * group] * 5])
    labels = np.where(np.arange(2000) < 60, y, np.nan)
    model, forced, alone = (
        gr.GaussianMixtureClassifier(covariance_type="diag", unlabeled_weight=w).fit(X, labels) for w in ("auto", 1, 0)
    )
    assert (model.unlabeled_weight_, forced.unlabeled_weight_) == (0, 1)
    assert model.score(X, y) > 0.9 > 0.8 > forced.score(X, y)
    assert_same(outputs(model, X), outputs(alone, X), 0)
