import datetime as dt

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import cluster as peer
from sklearn.metrics import adjusted_rand_score

import granum as gr

ALGORITHMS = ["lloyd", "elkan", "filter"]
each_algorithm = pytest.mark.parametrize("algorithm", ALGORITHMS)
may_stop_early = pytest.mark.filterwarnings("ignore:KMeans stopped at max_iter")


def plain_lloyd(X, centres, n_iter):
    for _ in range(n_iter):
        labels = cdist(X, centres, "sqeuclidean").argmin(axis=1)
        centres = np.array([X[labels == c].mean(axis=0) for c in range(len(centres))])
    distances = cdist(X, centres, "sqeuclidean")
    return centres, distances.argmin(axis=1), distances.min(axis=1).sum()


def blobs(n_rows, n_columns, n_blobs=6, spread=3):
    rng = np.random.default_rng(n_columns)
    labels = rng.integers(0, n_blobs, n_rows)
    return rng.normal(size=(n_rows, n_columns)) + spread * rng.normal(size=(n_blobs, n_columns))[labels], labels


@may_stop_early
@each_algorithm
def test_the_worked_example(algorithm):
    X = np.c_[[2, 3, 4, 10, 11, 12, 20, 25, 30]]
    for n_iter, centres in enumerate([(2.5, 16), (3, 18), (4.75, 19.6), (7, 25)], 1):
        model = gr.KMeans(2, init=[[2], [4]], max_iter=n_iter, algorithm=algorithm).fit(X)
        np.testing.assert_allclose(model.cluster_centers_[:, 0], centres)
    assert model.inertia_ == pytest.approx(150)
    assert model.labels_.tolist() == [0] * 6 + [1] * 3


@may_stop_early
@each_algorithm
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", ["plain", "mixed scales", "half offset", "heavy tails", "tiny"])
def test_every_algorithm_equals_the_plain_iteration(kind, dtype, algorithm):
    for n_columns, n_clusters in [(1, 3), (3, 37), (19, 9)]:
        X, _ = blobs(1500, n_columns)
        X *= {"mixed scales": np.logspace(-4, 4, n_columns), "tiny": 1e-20}.get(kind, 1)
        X[::2, 0] += (1.7e9 if dtype == np.float64 else 1e4) * (kind == "half offset")
        X[50::100] *= 30 if kind == "heavy tails" else 1
        X = X.astype(dtype)
        centres, labels, error = plain_lloyd(X.astype(np.float64), X[:n_clusters], 8)
        model = gr.KMeans(n_clusters, init=X[:n_clusters], max_iter=8, tol=0, algorithm=algorithm).fit(X)
        np.testing.assert_array_equal(model.labels_, labels)
        np.testing.assert_array_equal(model.predict(X), labels)
        np.testing.assert_allclose(model.cluster_centers_, centres, rtol=1e-6, atol=np.abs(X).max() * 1e-13)
        assert model.inertia_ == pytest.approx(error, rel=1e-7, abs=0)


@may_stop_early
@pytest.mark.parametrize(("n_columns", "rounded"), [(2, True), (3, False), (24, False)])
def test_long_runs_agree_bit_for_bit_across_algorithms_and_threads(n_columns, rounded):
    X, _ = blobs(30_000, n_columns)
    X = np.round(X) if rounded else X
    first, *others = (
        gr.KMeans(48, max_iter=30, tol=0, algorithm=algorithm, n_jobs=n_jobs).fit(X)
        for algorithm, n_jobs in [("lloyd", 1), ("lloyd", 3), ("elkan", 2), ("filter", 3), ("auto", 2)]
    )
    for other in others:
        np.testing.assert_array_equal(other.labels_, first.labels_)
        np.testing.assert_array_equal(other.cluster_centers_, first.cluster_centers_)
        assert (other.inertia_, other.n_iter_) == (first.inertia_, first.n_iter_)


@pytest.mark.parametrize("wrap", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("weighted", [False, True])
def test_it_agrees_with_scikit_learn(wrap, weighted):
    X = np.maximum(blobs(900, 40, spread=0.5)[0] - 1, 0)
    weights = np.random.default_rng(0).random(900) if weighted else None
    ours, theirs = (module.KMeans(19, init=X[:19]).fit(wrap(X), sample_weight=weights) for module in (gr, peer))
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-12)
    np.testing.assert_allclose(ours.transform(wrap(X)), theirs.transform(wrap(X)), atol=1e-6)
    assert ours.n_iter_ == theirs.n_iter_
    assert ours.inertia_ == pytest.approx(theirs.inertia_)
    assert ours.score(wrap(X[:99])) == pytest.approx(theirs.score(wrap(X[:99])))


@each_algorithm
@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_a_shift_changes_nothing(algorithm, init):
    shift = np.array([0, 1.7e9, 0, 0])
    X = blobs(2000, 4)[0] + shift
    far, near = (gr.KMeans(9, init=init, n_init=2, algorithm=algorithm).fit(rows) for rows in (X, X - shift))
    np.testing.assert_array_equal(far.labels_, near.labels_)
    np.testing.assert_allclose(far.cluster_centers_ - shift, near.cluster_centers_, atol=3e-7)
    assert far.inertia_ == near.inertia_


def test_groups_too_tight_for_the_grid_are_filtered():
    X, _ = blobs(2000, 12)
    assert gr.KMeans(4).fit(X).algorithm_ == "lloyd"
    X[::2, 0] += 1.7e9
    assert gr.KMeans(4).fit(X).algorithm_ == "filter"


def test_an_offset_in_a_sparse_column_costs_no_labels():
    X = np.maximum(blobs(400, 12)[0], 0)
    X[:, 0] += 1.7e9
    _, labels, error = plain_lloyd(X, X[:5], 30)
    model = gr.KMeans(5, init=X[:5], tol=0).fit(sparse.csr_array(X))
    np.testing.assert_array_equal(model.labels_, labels)
    assert model.inertia_ == pytest.approx(error)
    np.testing.assert_array_equal(gr.KMeans(5, init=X[:5]).fit(sparse.csr_array(X)).labels_, labels)


def test_tight_pairs_in_single_precision_keep_their_error():
    X = np.float32([[-1.0001], [-0.9999], [0.9999], [1.0001]])
    model = gr.KMeans(2).fit(X)
    assert model.inertia_ == pytest.approx(((X - model.cluster_centers_[model.labels_]) ** 2).sum(), rel=1e-9, abs=0)


@may_stop_early
def test_the_error_never_rises_and_can_be_the_stopping_rule():
    X, _ = blobs(1000, 5, spread=1)
    errors = np.array([gr.KMeans(12, init=X[:12], max_iter=n, tol=0).fit(X).inertia_ for n in range(1, 15)])
    falls = 1 - errors[1:] / errors[:-1]
    assert (falls >= 0).all()
    assert gr.KMeans(12, init=X[:12], tol=0.01, stop_on="error").fit(X).n_iter_ == 2 + np.argmax(falls <= 0.01)


@pytest.mark.parametrize("wrap", [np.asarray, sparse.csr_array])
def test_spread_out_starts_find_separate_groups(wrap):
    X, groups = blobs(1500, 10, n_blobs=20, spread=30)
    for seed in range(3):
        assert adjusted_rand_score(groups, gr.KMeans(20, random_state=seed).fit_predict(wrap(X))) == 1


def test_starts_are_drawn_by_weight():
    X, weights = np.c_[[0, 1, 2, 1000]], [1, 1, 1, 1e-30]
    for init in ("k-means++", "random"):
        model = gr.KMeans(3, init=init, n_init=1).fit(X, sample_weight=weights)
        np.testing.assert_allclose(np.sort(model.cluster_centers_[:, 0]), [0, 1, 2], atol=1e-12)


def test_more_starts_keep_the_best():
    X, _ = blobs(600, 2, n_blobs=15, spread=10)
    errors = [gr.KMeans(15, init="random", n_init=n).fit(X).inertia_ for n in (1, 3, 20)]
    assert errors[0] >= errors[1] >= errors[2] < errors[0]


@each_algorithm
def test_an_empty_cluster_takes_the_furthest_row(algorithm):
    model = gr.KMeans(3, init=[[1], [11], [500]], algorithm=algorithm).fit(np.c_[[0, 1, 2, 10, 11, 17]])
    assert model.labels_.tolist() == [0, 0, 0, 1, 1, 2]


@each_algorithm
@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_too_few_distinct_rows_stop_with_a_warning(algorithm, init):
    with pytest.warns(gr.GranumWarning, match="Found 2 clusters, not n_clusters=3"):
        model = gr.KMeans(3, init=init, algorithm=algorithm).fit([[0.1, 0.7], [0.3, 0.2]] * 50)
    assert model.n_iter_ <= 3
    assert model.inertia_ < 1e-25


def test_limits_are_named():
    X, _ = blobs(300, 2)
    with pytest.warns(gr.GranumWarning, match="max_iter=1"):
        gr.KMeans(max_iter=1, init="random").fit(X)
    with pytest.raises(gr.GranumError, match=r"n_clusters=8 .*n_samples=3"):
        gr.KMeans().fit(X[:3])
    with pytest.raises(gr.GranumError, match=r"shape \(2, 2\).*got shape \(3, 2\)"):
        gr.KMeans(2, init=X[:3]).fit(X)
    for wrap in (np.asarray, sparse.csr_array):
        with pytest.raises(gr.GranumError, match="too large a number"):
            gr.KMeans().fit(wrap(X * 1e200))


def test_batches_keep_each_centre_the_mean_of_its_rows():
    X, groups = blobs(900, 3, n_blobs=4, spread=40)
    model = gr.KMeans(4)
    for start in range(0, 900, 300):
        model.partial_fit(X[start : start + 300])
    labels = model.predict(X)
    assert adjusted_rand_score(groups, labels) == 1
    np.testing.assert_allclose(model.cluster_centers_, [X[labels == c].mean(axis=0) for c in range(4)])
    np.testing.assert_array_equal(model.cluster_sizes_, np.bincount(labels))


def test_clusters_are_described_in_the_tables_own_columns():
    table = {
        "spend": [10, 12, None, 14] * 5 + [900, 904] * 5,
        "plan": ["basic", "basic", "basic", "pro"] * 5 + ["pro"] * 10,
        "joined": [dt.datetime(2020, 1, 1)] * 20 + [dt.datetime(2024, 6, 10), dt.datetime(2024, 6, 12)] * 5,
        "note": ["slow late service"] * 20 + ["great service"] * 10,
    }
    described = gr.KMeans(2, roles={"note": "text"}).fit(table).describe().sort("rows")
    assert described.columns == ["cluster", "rows", "spend", "plan", "joined", "note"]
    assert described["rows"].to_list() == [10, 20]
    assert described["spend"].to_list() == pytest.approx([902, 12])
    assert described["plan"].to_list() == ["pro (100%)", "basic (75%)"]
    assert described["joined"].to_list() == [dt.datetime(2024, 6, 11), dt.datetime(2020, 1, 1)]
    assert [words.split(", ")[0] for words in described["note"]] == ["great", "late"]


def test_an_unrelated_date_does_not_hide_the_groups():
    random = np.random.default_rng(0)
    groups, seconds = random.integers(0, 2, 300), random.integers(0, 10**8, 300)
    table = {"size": 8 * groups + random.normal(size=300), "joined": seconds.astype("M8[s]"), "none": [np.nan] * 300}
    model = gr.KMeans(2, n_init=5).fit(table)
    assert adjusted_rand_score(groups, model.labels_) == 1
    assert gr.KMeans(1).fit(table).inertia_ == pytest.approx(2 * 300)
    assert model.describe()["none"].to_list() == [None, None]


def test_a_dataframe_of_first_centres_is_matched_by_name():
    table = pd.DataFrame({"a": [0.0, 1, 10, 11], "b": [10.0, 11, 0, 1]})
    assert gr.KMeans(2, init=table.loc[[0, 2], ["b", "a"]]).fit(table).labels_.tolist() == [0, 0, 1, 1]


def test_a_column_that_varies_only_after_the_first_batch_is_named():
    model = gr.KMeans(2, standardize=True).partial_fit({"a": [1, 2, 8, 9], "b": [0, 0, 0, 0]})
    with pytest.warns(gr.GranumWarning, match="'b' did not vary in the first batch"):
        model.partial_fit({"a": [1, 9], "b": [0, 50]})
