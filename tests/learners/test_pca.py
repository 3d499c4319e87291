import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.decomposition import PCA as Peer

import granum as gr

SOLVERS = ["auto", "covariance_eigh", "gram", "randomized", "full", "gs_pca", "nipals"]
NAN = np.nan
GAPPY = np.array(
    [
        (NAN, 67, 90, 98, 120),
        (NAN, 71, 93, 102, 129),
        (65, 76, 95, 105, 134),
        (50, 80, 102, 130, 138),
        (60, 82, 97, 135, 151),
        (65, 89, 106, 137, 153),
        (75, 95, 117, 133, 155),
    ]
)


def correlated(n_rows=200, n_columns=12, seed=0):
    random = np.random.default_rng(seed)
    rank = min(n_rows, n_columns)
    axes = np.linalg.qr(random.normal(size=(n_columns, rank)))[0].T
    return (random.normal(size=(n_rows, rank)) * 5 * 0.8 ** np.arange(rank)) @ axes + random.normal(size=n_columns)


def with_gaps(X, share=0.08):
    return np.where(np.random.default_rng(1).random(X.shape) < share, np.nan, X)


def assert_same_model(model, peer, tolerance):
    for name in ("components_", "explained_variance_", "explained_variance_ratio_", "singular_values_", "mean_"):
        np.testing.assert_allclose(getattr(model, name), getattr(peer, name), tolerance, tolerance, err_msg=name)


def plain_nipals(X, count, orthogonal):
    """The paper's loop, with every sum over the observed cells."""
    seen, residual = ~np.isnan(X), np.nan_to_num(X - np.nanmean(X, axis=0))
    loadings, scores = np.empty((0, X.shape[1])), np.empty((0, len(X)))
    for _ in range(count):
        t = residual[:, 0] + residual[:, -1]
        for _ in range(500):
            p = (t @ residual) / (t**2 @ seen)
            p -= orthogonal * (loadings @ p) @ loadings
            p /= np.linalg.norm(p) * np.sign(p[np.abs(p).argmax()])
            t = (residual @ p) / (seen @ p**2)
            t -= orthogonal * ((scores @ t) / (scores**2).sum(axis=1)) @ scores
        residual -= np.outer(t, p) * seen
        loadings, scores = np.vstack([loadings, p]), np.vstack([scores, t])
    return loadings, scores.T


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("shape", [(200, 12), (30, 90)])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_every_solver_agrees_with_scikit_learn(solver, shape, dtype):
    X, tolerance = correlated(*shape).astype(dtype), 2e-3 if dtype == np.float32 else 2e-5
    model, peer = gr.PCA(4, svd_solver=solver).fit(X), Peer(4, svd_solver="full").fit(X.astype(float))
    assert_same_model(model, peer, tolerance)
    assert model.noise_variance_ == pytest.approx(peer.noise_variance_, rel=tolerance)
    assert model.transform(X).dtype == dtype
    np.testing.assert_allclose(model.transform(X), peer.transform(X), atol=10 * tolerance)


@pytest.mark.parametrize(("shape", "solver"), [((1500, 700), "covariance_eigh"), ((620, 900), "gram")])
def test_a_few_components_of_a_large_matrix(shape, solver):
    X = correlated(*shape) + np.random.default_rng(2).normal(0, 0.05, shape)
    model = gr.PCA(5, svd_solver=solver).fit(X)
    assert_same_model(model, Peer(5, svd_solver="covariance_eigh").fit(X), 1e-7)


@pytest.mark.parametrize("count", [1, 7, 9, 16, 17, 33, 70])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_scores_for_any_number_of_components_and_rows(count, dtype):
    X = np.random.default_rng(0).normal(100, 1, (103, 70)).astype(dtype)
    model = gr.PCA(count, standardize=True).fit(X)
    expected = (X - model.mean_) / model.scale_ @ model.components_.T
    for rows in (X, np.asfortranarray(X), X[:1], X[:50]):
        np.testing.assert_allclose(model.transform(rows), expected[: len(rows)], atol=100 * np.finfo(dtype).eps * 5)


@pytest.mark.parametrize("solver", SOLVERS)
def test_no_start_is_trapped_by_a_lesser_component(solver):
    corners = np.array([(a, b) for a in (-1, 1) for b in (-1, 1)], float)
    np.testing.assert_allclose(gr.PCA(svd_solver=solver).fit(corners * (1, 2)).singular_values_, [4, 2])
    model = gr.PCA(svd_solver=solver).fit(corners[:, [0, 1, 1]] * (3, 2.5, 2.5))
    np.testing.assert_allclose(model.singular_values_, [7.071068, 6, 0], atol=1e-6)
    np.testing.assert_allclose(model.components_ @ model.components_.T, np.eye(3), atol=1e-7)


@pytest.mark.parametrize(
    ("solver", "values", "overlap"),
    [
        ("nipals", [4.876241, 2.044245, 1.072823, 0.237052, 0.143261], 0.417),
        ("auto", [4.876241, 2.035217, 1.078643, 0.233627, 0.132767], 0),
    ],
)
def test_the_published_example_with_gaps(solver, values, overlap):
    model = gr.PCA(svd_solver=solver).fit(GAPPY / np.nanstd(GAPPY, axis=0, ddof=1))
    np.testing.assert_allclose(model.singular_values_, values, atol=1e-6)
    assert np.abs(model.components_ @ model.components_.T - np.eye(5)).max() == pytest.approx(overlap, abs=5e-4)


@pytest.mark.parametrize("solver", ["nipals", "gs_pca"])
def test_gaps_are_left_out_of_every_sum(solver):
    X = with_gaps(correlated(400, 7))
    model, (loadings, scores) = gr.PCA(3, svd_solver=solver).fit(X), plain_nipals(X, 3, solver == "gs_pca")
    np.testing.assert_allclose(model.components_, loadings, atol=1e-7)
    np.testing.assert_allclose(model.singular_values_, np.linalg.norm(scores, axis=0), rtol=1e-7)
    if solver == "nipals":
        np.testing.assert_allclose(model.transform(X), scores, atol=1e-6)


def test_a_gap_in_an_exact_line_is_restored():
    line = np.outer(np.arange(10.0), [1, 100, -2])
    model = gr.PCA(1).fit(line)
    np.testing.assert_allclose(model.inverse_transform(model.transform([[4, NAN, -8]])), [[4, 400, -8]], rtol=1e-6)
    assert model.transform([[NAN] * 3]).tolist() == [[0]]


@pytest.mark.parametrize("seed", range(3))
def test_rows_that_lack_a_components_main_columns_do_not_run_away(seed):
    random = np.random.default_rng(0)
    tests = random.normal(size=(600, 1)) + random.normal(0, 0.4, (600, 4))
    untested = np.arange(600) < 60
    X = np.column_stack([np.where(untested[:, None], NAN, tests), untested, untested, random.normal(0, 0.5, 600)])
    model = gr.PCA(2, random_state=seed).fit(X)
    assert model.explained_variance_[0] == pytest.approx(Peer(1).fit(tests).explained_variance_[0], rel=0.2)
    assert np.abs(model.transform(X)[untested, 0]).max() < 1


def test_a_new_row_without_the_dominant_column_gets_a_plausible_score():
    X = np.random.default_rng(0).normal(size=(500, 3)) * (1e4, 1, 1)
    model = gr.PCA(1).fit(X)
    X[:, 0] = NAN
    assert np.abs(model.transform(X)).max() < 1e4


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_large_offset_changes_nothing(solver):
    shift = np.r_[1.7e9, np.zeros(11)]
    far = correlated() + shift
    far = with_gaps(far) if "pca" in solver else far
    model, near = gr.PCA(4, svd_solver=solver).fit(far), gr.PCA(4, svd_solver=solver).fit(far - shift)
    np.testing.assert_allclose(model.components_, near.components_, atol=1e-11)
    np.testing.assert_allclose(model.transform(far), near.transform(far - shift), atol=1e-10)


@pytest.mark.parametrize("solver", SOLVERS)
def test_single_precision_points_far_out(solver):
    model = gr.PCA(1, svd_solver=solver).fit(np.float32([[1, 0], [0, 1]]) + 10_000)
    np.testing.assert_allclose(model.components_, [[0.5**0.5, -(0.5**0.5)]], rtol=1e-6)


@pytest.mark.parametrize("solver", ["gram", "randomized"])
@pytest.mark.parametrize(("shape", "count"), [((40, 200), 5), ((40, 200), None), ((200, 30), 5)])
@pytest.mark.parametrize(("dtype", "scales"), [(np.float64, [1e10, 1e5]), (np.float32, [1e7, 1e4])])
def test_columns_of_a_far_larger_scale_do_not_drown_the_lesser_components(solver, shape, count, dtype, scales):
    X = np.random.default_rng(0).normal(size=shape).astype(dtype)
    X[:, :2] *= scales
    model = gr.PCA(count, svd_solver=solver).fit(X)
    _, singular, axes = np.linalg.svd(X - X.mean(axis=0, dtype=np.float64), full_matrices=False)
    np.testing.assert_allclose(model.singular_values_[:39], singular[: count or 39], rtol=1e-5)
    np.testing.assert_allclose(np.abs(model.components_[:5] @ axes[:5].T), np.eye(5), atol=1e-3)
    np.testing.assert_allclose(model.components_ @ model.components_.T, np.eye(model.n_components_), atol=1e-9)


def test_small_components_keep_their_digits_beside_a_timestamp():
    X = correlated(300, 5) * (1e8, 1, 1, 1, 1) + (1.7e9, 0, 0, 0, 0)
    expected = np.linalg.svd(X - X.mean(axis=0), compute_uv=False)
    np.testing.assert_allclose(gr.PCA().fit(X).singular_values_, expected, rtol=1e-6)


@pytest.mark.parametrize("solver", [solver for solver in SOLVERS if solver != "full"])
def test_sparse_input_equals_dense(solver):
    random = np.random.default_rng(0)
    X = random.random((80, 40)) * (random.random((80, 40)) < 0.15) * 0.85 ** np.arange(40)
    X[:, 3] = 1.7e9 + random.normal(0, 0.5, 80)
    model, peer = gr.PCA(3, svd_solver=solver).fit(sparse.csr_array(X)), Peer(3, svd_solver="full").fit(X)
    assert_same_model(model, peer, 1e-4)
    np.testing.assert_allclose(model.transform(sparse.csc_array(X)), peer.transform(X), atol=1e-4)


@pytest.mark.parametrize("shape", [(900, 650), (650, 900)])
@pytest.mark.parametrize("count", [3, 40])
def test_many_sparse_rows_and_columns(shape, count):
    X = sparse.random_array(shape, density=0.02, rng=0, format="csr") @ sparse.diags_array(0.99 ** np.arange(shape[1]))
    model, peer = gr.PCA(count, svd_solver="randomized").fit(X), Peer(count, svd_solver="arpack").fit(X)
    assert_same_model(model, peer, 1e-4)
    np.testing.assert_allclose(model.transform(X), (X.toarray() - model.mean_) @ model.components_.T, atol=1e-12)


def test_sparse_input_too_large_to_be_dense():
    n = 200_000
    X = sparse.csr_array((np.r_[50.0, 30, np.full(n - 2, 0.1)], (np.arange(n), np.arange(n))))
    model = gr.PCA(2, n_oversamples=2).fit(X)
    assert (model.svd_solver_, model.components_.argmax(axis=1).tolist()) == ("randomized", [0, 1])
    np.testing.assert_allclose(model.singular_values_, [50, 30], rtol=1e-4)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("share", [0.3, 0.95])
def test_a_share_of_the_variance(solver, share):
    X = correlated()
    assert gr.PCA(share, svd_solver=solver).fit(X).n_components_ == Peer(share).fit(X).n_components_


def test_whitening_and_the_way_back():
    X = correlated()
    model, peer = gr.PCA(5, whiten=True).fit(X), Peer(5, whiten=True).fit(X)
    scores = model.transform(X)
    np.testing.assert_allclose(np.cov(scores.T), np.eye(5), atol=1e-10)
    np.testing.assert_allclose(model.inverse_transform(scores), peer.inverse_transform(scores), atol=1e-9)
    repeated = X[:, [0, 1, 1]]
    assert not gr.PCA(whiten=True).fit_transform(repeated)[:, 2].any()
    scaled = gr.PCA(standardize=True).fit(X * 10.0 ** np.arange(12))
    np.testing.assert_allclose(scaled.inverse_transform(scaled.transform(X)), X, atol=1e-3)
    np.testing.assert_allclose(scaled.components_, Peer().fit(X / X.std(axis=0)).components_, atol=1e-8)


def test_the_probabilistic_model_agrees_with_scikit_learn():
    X = correlated()
    model, peer = gr.PCA(4).fit(X), Peer(4).fit(X)
    np.testing.assert_allclose(model.get_covariance(), peer.get_covariance(), atol=1e-9)
    np.testing.assert_allclose(model.get_precision(), peer.get_precision(), atol=1e-9)


@pytest.mark.parametrize("solver", SOLVERS)
def test_an_integer_weight_equals_repeating_the_row(solver):
    X, weights = correlated(60, 6), np.arange(60) % 4
    X = with_gaps(X) if "pca" in solver else X
    model = gr.PCA(3, svd_solver=solver).fit(X, sample_weight=weights)
    assert_same_model(model, gr.PCA(3, svd_solver=solver).fit(np.repeat(X, weights, axis=0)), 1e-6)


@pytest.mark.parametrize("wrap", [np.asarray, sparse.csr_array])
def test_batches_give_the_model_of_all_rows(wrap):
    X, model = correlated() + np.r_[1.7e9, np.zeros(11)], gr.PCA(3)
    for batch in np.split(X, [2, 3, 90]):
        model.partial_fit(wrap(batch))
    assert_same_model(model, Peer(3, svd_solver="full").fit(X), 1e-6)
    assert model.n_samples_ == len(X)


def test_loadings_go_by_the_tables_own_names():
    X = correlated(90, 2)
    table = pd.DataFrame({"a": X[:, 0], "shop": ["x", "y", "y"] * 30, "b": X[:, 1]})
    model = gr.PCA(2).fit(table)
    peer = Peer(2).fit(np.column_stack([X / X.std(axis=0), pd.get_dummies(table["shop"])]))
    assert list(model.loadings_) == ["a", "b", "shop = x", "shop = y"]
    np.testing.assert_allclose(np.abs(list(model.loadings_.values())), np.abs(peer.components_.T), atol=1e-9)


@pytest.mark.parametrize(
    ("options", "X", "message"),
    [
        ({"n_components": 6}, GAPPY, "at most 5"),
        ({"svd_solver": "full"}, GAPPY, "gaps in 'x0'"),
        ({"svd_solver": "full"}, sparse.eye_array(9, format="csr"), "dense"),
        ({}, np.nan_to_num(GAPPY, nan=np.inf), "'x0' holds infinity"),
    ],
)
def test_refusals_name_the_cause(options, X, message):
    with pytest.raises(gr.GranumError, match=message):
        gr.PCA(**options).fit(X)


def test_levels_of_equal_frequency_do_not_keep_a_fit_with_gaps_from_ending():
    X = with_gaps(correlated(960, 3), 0.2)
    model = gr.PCA().fit(pd.DataFrame(X, columns=list("abc")).assign(hour=[f"at {k % 12}" for k in range(960)]))
    assert model.n_iter_ < 2500
    np.testing.assert_allclose(model.explained_variance_[4:12], 1 / 12, rtol=0.02)


def test_running_out_of_steps_is_said():
    with pytest.warns(gr.GranumWarning, match="max_iter=2"):
        assert gr.PCA(2, max_iter=2).fit(GAPPY).n_iter_ == 2


@pytest.mark.parametrize("solver", ["covariance_eigh", "full"])
def test_a_date_has_the_variance_of_one_number(solver):
    random = np.random.default_rng(0)
    table = {"size": random.normal(size=100), "joined": random.integers(0, 10**8, 100).astype("M8[s]")}
    assert gr.PCA(svd_solver=solver).fit(table).transform(table).var(axis=0).sum() == pytest.approx(2)


def test_variances_near_the_largest_float_are_saved(tmp_path):
    model = gr.PCA(1).fit([[1e151], [-1e151]])
    gr.save(model, tmp_path / "pca.granum")
    assert gr.load(tmp_path / "pca.granum").explained_variance_ == pytest.approx(2e302)
