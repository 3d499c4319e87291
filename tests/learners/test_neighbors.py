"""Searches, against a float64 brute force that holds every distance."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import neighbors as peer

import granum as gr
from granum.engines.neighbors import index

each_search = pytest.mark.parametrize("algorithm", ["brute", "kd_tree"])
POWERS = [1, 2, 3, 1.3, 0.5, np.inf]


def all_distances(queries, X, p=2):
    differences = np.abs(queries.astype(np.float64)[:, None] - X.astype(np.float64))
    return differences.max(axis=2) if p == np.inf else (differences**p).sum(axis=2) ** (1 / p)


def assert_nearest(found, distances, exact_ties=True):
    """Where sums are rounded, rows whose distances differ only by rounding may come in either order."""
    expected = np.argsort(distances, axis=1, kind="stable")[:, : found[1].shape[1]]
    nearest = np.take_along_axis(distances, expected, 1)
    np.testing.assert_allclose(found[0], nearest, rtol=1e-12, atol=0 if exact_ties else 1e-12)
    if exact_ties:
        np.testing.assert_array_equal(found[1], expected)
    else:
        np.testing.assert_allclose(np.take_along_axis(distances, found[1], 1), nearest, rtol=1e-12, atol=1e-12)
        assert (np.diff(np.sort(found[1]), axis=1) > 0).all()


def assert_within(found, distances, radius):
    for own_distances, rows, all_of_them in zip(*found, distances, strict=True):
        expected = np.argsort(all_of_them, kind="stable")[: (all_of_them <= radius).sum()]
        np.testing.assert_array_equal(rows, expected)
        np.testing.assert_allclose(own_distances, all_of_them[expected], rtol=1e-12)


def awkward_rows(kind, n_rows, n_columns):
    rng = np.random.default_rng(n_columns)
    X = rng.normal(size=(n_rows, n_columns))
    match kind:
        case "lattice":
            X = np.round(X)
        case "copies":
            X = X[rng.integers(0, 9, n_rows)]
        case "offset":
            X[:, 0] += 1.7e9
        case "half offset":
            X[::2, 0] += 1.7e9
        case "mixed scales":
            X *= np.logspace(-6, 6, n_columns)
        case "heavy tails":
            X = X / rng.normal(size=(n_rows, 1)) ** 3
        case "sorted":
            X = X[X[:, 0].argsort()]
        case "tiny":
            X *= 1e-30
        case "huge":
            X *= 1e30
        case "constant":
            X[:] = 3
    return X


KINDS = [
    "lattice",
    "copies",
    "constant",
    "offset",
    "half offset",
    "mixed scales",
    "heavy tails",
    "sorted",
    "tiny",
    "huge",
]


@pytest.fixture(params=["Screen", "Patches", "Descent", "Scan"])
def every_search(request, monkeypatch):
    """Reruns a test with each of the searches for dense rows, whether or not it would be chosen."""
    monkeypatch.setattr(index, "choose_search", lambda *_: getattr(index, request.param))


@pytest.mark.usefixtures("every_search")
@pytest.mark.parametrize(
    ("kind", "dtype"), [*((kind, np.float64) for kind in KINDS), ("lattice", np.float32), ("mixed scales", np.float32)]
)
def test_neighbours_equal_a_brute_force(kind, dtype):
    for n_columns in (1, 3, 8, 21):
        rows = awkward_rows(kind, 733, n_columns).astype(dtype)
        X, queries = rows[:700], rows[690:]
        model, distances = gr.NearestNeighbors().fit(X), all_distances(queries, X)
        for k in (1, 5, 8, 12, 128, 129, 700):
            assert_nearest(model.kneighbors(queries, k), distances)
        radius = np.quantile(distances, 0.15, method="lower")
        assert_within(model.radius_neighbors(queries, radius), distances, radius)


@each_search
@pytest.mark.parametrize("p", POWERS)
@pytest.mark.parametrize("kind", ["lattice", "half offset", "heavy tails"])
def test_every_power_equals_a_brute_force(kind, p, algorithm):
    for n_columns in (2, 11):
        rows = awkward_rows(kind, 440, n_columns)
        found = gr.NearestNeighbors(7, p=p, algorithm=algorithm).fit(rows[:400]).kneighbors(rows[390:])
        assert_nearest(found, all_distances(rows[390:], rows[:400], p), exact_ties=p in (1, 2, np.inf))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
@pytest.mark.parametrize("n_columns", [3, 7])
def test_large_searches_agree_bit_for_bit_on_any_threads(n_columns, metric):
    X = np.round(np.random.default_rng(0).normal(size=(20_000, n_columns)), 1)
    answers = [
        gr.NearestNeighbors(metric=metric, algorithm=algorithm, n_jobs=n_jobs).fit(X).kneighbors(X[:2500])
        for algorithm, n_jobs in [("brute", 2), ("kd_tree", 1), ("kd_tree", 3), ("auto", 2)]
    ]
    assert_nearest(
        [part[:40] for part in answers[0]], cdist(X[:40], X, metric.replace("manhattan", "cityblock")), False
    )
    for answer in answers[1:]:
        np.testing.assert_array_equal(answer, answers[0])


def test_the_search_suits_the_rows_unless_one_is_asked_for():
    def chosen(kind, n_columns, algorithm="auto"):
        return gr.NearestNeighbors(algorithm=algorithm).fit(awkward_rows(kind, 5000, n_columns)).algorithm_

    assert chosen("plain", 2) == chosen("plain", 6) == chosen("half offset", 30) == "kd_tree"
    assert chosen("plain", 30) == chosen("plain", 2, "brute") == "brute"
    assert chosen("plain", 30, "kd_tree") == "kd_tree"


@pytest.mark.usefixtures("every_search")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_queries_far_outside_the_rows_and_finer_than_them(dtype):
    rng = np.random.default_rng(0)
    X, queries = rng.normal(size=(500, 6)).astype(dtype), rng.normal(size=(60, 6)) * np.logspace(-9, 7, 60)[:, None]
    assert_nearest(gr.NearestNeighbors().fit(X).kneighbors(queries), all_distances(queries, X))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev", "cosine"])
def test_it_agrees_with_scikit_learn(metric):
    rng = np.random.default_rng(0)
    X, queries = rng.normal(size=(300, 7)), rng.normal(size=(40, 7))
    ours, theirs = (module.NearestNeighbors(metric=metric).fit(X) for module in (gr, peer))
    radius = np.median(theirs.kneighbors(queries)[0]) * 1.001
    for asked in (queries, None):
        np.testing.assert_allclose(ours.kneighbors(asked), theirs.kneighbors(asked), rtol=1e-9)
        for method, size in (("kneighbors_graph", 3), ("radius_neighbors_graph", radius)):
            for mode in ("connectivity", "distance"):
                graphs = [getattr(model, method)(asked, size, mode=mode).toarray() for model in (ours, theirs)]
                np.testing.assert_allclose(*graphs, rtol=1e-9)


@each_search
def test_close_single_precision_numbers_keep_their_distance(algorithm):
    model = gr.NearestNeighbors(1, algorithm=algorithm).fit(np.float32([[10_000]]))
    assert model.kneighbors(np.float32([[10_001]]))[0].tolist() == [[1]]


@each_search
@pytest.mark.parametrize("shifted", [slice(None), slice(None, None, 2)])
def test_shifted_rows_find_their_sources(algorithm, shifted):
    X = np.random.default_rng(0).normal(size=(200, 20))
    X[shifted, 3] += 1.7e9
    found = gr.NearestNeighbors(1, algorithm=algorithm).fit(X).kneighbors(X + 1e-3, return_distance=False)
    np.testing.assert_array_equal(found[:, 0], np.arange(200))


@each_search
def test_the_earlier_row_wins_a_tie_and_a_nearer_one_displaces_the_furthest(algorithm):
    def nearest(values, k):
        return gr.NearestNeighbors(k, algorithm=algorithm).fit(np.c_[values]).kneighbors([[0]])[1][0].tolist()

    assert nearest([-1, 1], 1) == nearest([1, -1], 1) == [0]
    assert nearest([1, 5, 3], 2) == [0, 2]


def test_a_row_is_not_its_own_neighbour_even_among_copies():
    model = gr.NearestNeighbors(2).fit([[1], [1], [1], [1], [5]])
    assert model.kneighbors()[1].tolist() == [[1, 2], [0, 2], [0, 1], [0, 1], [0, 1]]
    assert [rows.tolist() for rows in model.radius_neighbors(radius=0)[1]][3:] == [[0, 1, 2], []]


def sparse_rows(n_rows, whole):
    """A few common columns and many rare ones, with an empty row and some copies."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 90)) * (rng.random((n_rows, 90)) < 1 / np.arange(1, 91))
    X[7], X[20:25] = 0, X[3]
    return np.round(2 * X) if whole else X


@pytest.mark.parametrize("p", POWERS)
@pytest.mark.parametrize("kind", ["real", "whole", "offset", "tiny", "huge"])
def test_sparse_rows_equal_a_brute_force(kind, p):
    X = sparse_rows(330, kind == "whole") * {"tiny": 1e-30, "huge": 1e30}.get(kind, 1)
    X[::2, 0] += 1.7e9 * (kind == "offset")
    queries = np.vstack([X[:30], X[300:]])
    model, distances = gr.NearestNeighbors(9, p=p).fit(sparse.csr_array(X[:300])), all_distances(queries, X[:300], p)
    is_exact = kind == "whole" and p in (1, 2, np.inf)
    assert_nearest(model.kneighbors(sparse.csr_array(queries)), distances, is_exact)
    if is_exact:
        assert_within(model.radius_neighbors(sparse.csr_array(queries), 3), distances, 3)


def test_sparse_rows_whose_powers_overflow_still_find_themselves():
    X = sparse.csr_array(np.c_[np.arange(70) % 2 * 1e100, np.arange(70)])
    np.testing.assert_array_equal(gr.NearestNeighbors(1, p=5).fit(X).kneighbors(X)[1][:, 0], np.arange(70))


@pytest.mark.parametrize("wrap", [np.asarray, sparse.csr_array])
def test_cosine_ignores_length_and_puts_a_row_of_zeros_at_one(wrap):
    X = sparse_rows(200, whole=False)
    X[30] = 7 * X[3]
    distances, rows = found = gr.NearestNeighbors(8, metric="cosine").fit(wrap(X)).kneighbors(wrap(X[:40]))
    assert_nearest(found, np.nan_to_num(cdist(X[:40], X, "cosine"), nan=1), exact_ties=False)
    assert rows[30, :7].tolist() == [3, 20, 21, 22, 23, 24, 30]
    assert not distances[30, :7].any()


def test_gower_leaves_out_gaps_and_weighs_columns_alike():
    rng = np.random.default_rng(0)
    cells = np.c_[rng.normal(size=150) + 1.7e9, rng.integers(0, 50, 150), rng.integers(0, 4, 150)]
    cells[rng.random(cells.shape) < 0.2] = np.nan
    shops = [None if np.isnan(code) else "abcd"[int(code)] for code in cells[:, 2]]
    table = pd.DataFrame({"time": cells[:, 0], "age": cells[:, 1], "shop": shops})
    parts = np.abs(cells[100:, None] - cells[:100]) / (np.nanmax(cells[:100], 0) - np.nanmin(cells[:100], 0))
    parts[..., 2] = np.sign(parts[..., 2])
    known = (~np.isnan(parts)).sum(axis=2)
    distances = np.where(known > 0, np.nansum(parts, axis=2) / np.maximum(known, 1), 1)
    assert_nearest(gr.NearestNeighbors(metric="gower").fit(table[:100]).kneighbors(table[100:]), distances, False)


def test_a_mixed_table_is_standardised_and_its_text_counts():
    rng = np.random.default_rng(0)
    price, shop = rng.normal(50, 1000, 120), rng.integers(0, 3, 120)
    table = pd.DataFrame({"price": price, "shop": np.array(["a", "b", "c"])[shop]})
    points = np.c_[price / price.std(), np.eye(3)[shop]]
    assert_nearest(gr.NearestNeighbors().fit(table).kneighbors(table), cdist(points, points), exact_ties=False)

    table["note"] = [" ".join(rng.choice(["red", "green", "blue", "old", "new", "big", "wet"], 4)) for _ in price]
    model = gr.NearestNeighbors(120, roles={"note": "text"}).fit(table)
    distances, rows = model.kneighbors(table)
    from_words = distances**2 - np.take_along_axis(cdist(points, points), rows, 1) ** 2
    assert -1e-9 < from_words.min() < 0.5 < from_words.max() < 2 + 1e-6
    np.testing.assert_array_equal(model.kneighbors(table, 4), (distances[:, :4], rows[:, :4]))


def test_a_date_weighs_as_much_as_one_number():
    hours = np.random.default_rng(0).integers(0, 20_000, 200)
    table = pd.DataFrame({"when": pd.Timestamp("2024-01-01") + pd.to_timedelta(hours, "h")})
    distances, _ = gr.NearestNeighbors(200).fit(table).kneighbors(table)
    assert np.mean(distances**2) == pytest.approx(2)  # twice the variance


@pytest.mark.parametrize("wrap", [np.asarray, sparse.csr_array])
def test_batches_equal_one_fit(wrap):
    X = sparse_rows(150, whole=False)
    model = gr.NearestNeighbors(standardize=True)
    for start in range(0, 150, 50):
        model.partial_fit(wrap(X[start : start + 50])).kneighbors(wrap(X[:2]))
    whole = gr.NearestNeighbors(standardize=True).fit(wrap(X))
    np.testing.assert_array_equal(model.kneighbors(wrap(X)), whole.kneighbors(wrap(X)))


def test_changing_the_input_later_does_not_change_the_model():
    X = np.arange(10.0)[:, None]
    model = gr.NearestNeighbors(1).fit(X)
    X[:] = 0
    assert model.kneighbors([[7.2]])[1].tolist() == [[7]]


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "gower"])
def test_no_matrix_of_distances_is_held(metric):
    X = np.random.default_rng(0).normal(size=(4000, 12))
    model = gr.NearestNeighbors(metric=metric, n_jobs=2).fit(X)
    model.kneighbors(X[:2000])
    tracemalloc.start()
    model.kneighbors(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(X) ** 2 / 2


def test_bad_requests_are_refused_by_name():
    model = gr.NearestNeighbors().fit([[0], [1], [2]])
    with pytest.raises(gr.GranumError, match=r"n_neighbors=5 .*n_samples=3"):
        model.kneighbors([[0]])
    with pytest.raises(gr.GranumError, match=r"n_neighbors=3 .*n_samples=2"):
        model.kneighbors(n_neighbors=3)
    with pytest.raises(gr.GranumError, match="radius must be"):
        model.radius_neighbors([[0]], -1)
    with pytest.raises(gr.GranumError, match="infinity"):
        model.kneighbors([[np.inf]], 1)
    with pytest.raises(gr.GranumError, match="does not take sparse input"):
        gr.NearestNeighbors(metric="gower").fit(sparse.eye_array(3))


@pytest.mark.usefixtures("every_search")
def test_a_query_whose_distances_overflow_still_gets_real_rows():
    model = gr.NearestNeighbors(3).fit(np.arange(200.0).reshape(100, 2))
    assert model.kneighbors([[1e200, -1e300]])[1].tolist() == [[0, 1, 2]]
