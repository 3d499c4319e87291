from collections import Counter

import numpy as np
import pandas as pd
import pytest
from sklearn import neighbors as peer

import granum as gr

VOTERS = [gr.KNeighborsClassifier, gr.KNeighborsRegressor, gr.FuzzyKNeighborsClassifier]


def column(*values):
    return np.array(values, float)[:, None]


def noisy(n_rows=200):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 4))
    return X, np.digitize(X[:, 0] + rng.normal(size=n_rows), [-0.5, 0.5]), rng.normal(size=(60, 4))


def answer(model, X):
    return model.predict_proba(X) if hasattr(model, "predict_proba") else model.predict(X)


@pytest.mark.parametrize(
    ("values", "labels", "winner"),
    [((-2, -3, 1, 3.5), "AABB", "B"), ((-2, -3, 1, 3.5), "BBAA", "A"), ((-1, 1), "AB", "B"), ((-1, 1), "BA", "B")],
)
def test_a_tied_vote_goes_to_the_least_sum_of_distances_and_then_to_the_last_class(values, labels, winner):
    model = gr.KNeighborsClassifier(len(values)).fit(column(*values), list(labels))
    shares = model.predict_proba([[0]])[0]
    assert model.predict([[0]])[0] == model.classes_[shares.argmax()] == winner
    np.testing.assert_allclose(shares, 0.5, rtol=1e-15)


def test_four_votes_to_one():
    model = gr.KNeighborsClassifier().fit(column(1, 2, 3, 4, 5, 60, 70), list("AABAABB"))
    assert model.predict_proba([[0]]).tolist() == [[0.8, 0.2]]


def test_votes_equal_a_count_by_hand():
    rng = np.random.default_rng(0)
    X, y, queries = rng.integers(0, 9, (80, 2)), rng.integers(0, 4, 80), rng.integers(0, 9, (150, 2))

    def vote(query):
        distances = np.abs(X - query).sum(axis=1)
        rows = np.argsort(distances, kind="stable")[:6]
        counts = Counter(y[rows])
        return max(counts, key=lambda c: (counts[c], -distances[rows][y[rows] == c].sum(), c))

    model = gr.KNeighborsClassifier(6, metric="manhattan", standardize=False).fit(X, y)
    assert model.predict(queries).tolist() == list(map(vote, queries))


@pytest.mark.parametrize("name", ["KNeighborsClassifier", "KNeighborsRegressor"])
@pytest.mark.parametrize("weights", ["uniform", "distance", lambda distances: np.exp(-distances)])
def test_it_agrees_with_scikit_learn_on_standardised_columns(name, weights):
    X, y, queries = noisy()
    queries, units = np.vstack([queries, X[:5]]), np.array([1, 1e4, 1e-4, 7])
    ours = getattr(gr, name)(weights=weights).fit(X * units, y)
    theirs = getattr(peer, name)(weights=weights).fit(X / X.std(axis=0), y)
    np.testing.assert_allclose(answer(ours, queries * units), answer(theirs, queries / X.std(axis=0)), atol=1e-9)


@pytest.mark.parametrize("kind", VOTERS)
def test_equal_weights_below_one_change_nothing(kind):
    X, y, queries = noisy(190)
    weighted = kind(4).fit(X, y, np.full(190, 1 / 190))
    np.testing.assert_allclose(answer(weighted, queries), answer(kind(4).fit(X, y), queries), atol=1e-12)
    np.testing.assert_array_equal(weighted.predict(queries), kind(4).fit(X, y).predict(queries))


def test_light_rows_leave_places_for_further_ones():
    model = gr.KNeighborsRegressor(2).fit(column(1, 2, 3, 4), [10, 20, 40, 80], [0.5, 0.5, 0.25, 9])
    assert model.predict([[0]])[0] == pytest.approx((5 + 10 + 10 + 0.75 * 80) / 2)


def test_neighbours_are_numbered_among_all_the_rows_given():
    model = gr.KNeighborsRegressor(1).fit(column(0, 1, 2, 3), [5, 6, 7, 8], [0, 1, 0, 1])
    assert model.kneighbors([[0], [2.1]])[1].tolist() == [[1], [3]]


@pytest.mark.parametrize(
    "model", [*(kind() for kind in VOTERS), gr.FuzzyKNeighborsClassifier(init="keller")], ids=lambda model: repr(model)
)
def test_batches_add_rows_and_classes(model):
    X, y, queries = noisy()
    X, y = X[np.argsort(-y)], np.sort(y)[::-1]
    for start in range(0, 200, 40):
        model.partial_fit(X[start : start + 40], y[start : start + 40])
    in_batches = answer(model, queries)
    np.testing.assert_array_equal(in_batches, answer(model.fit(X, y), queries))


def test_a_refused_batch_leaves_the_model_as_it_was():
    model = gr.KNeighborsClassifier(1).fit(column(0, 1), ["A", "B"])
    with pytest.raises(gr.GranumError, match="infinity"):
        model.partial_fit(column(np.inf), ["C"])
    assert (model.classes_.tolist(), model.n_samples_fit_) == (["A", "B"], 2)


def test_bad_votes_are_refused():
    with pytest.raises(gr.GranumError, match="weights must return"):
        gr.KNeighborsRegressor(2, weights=lambda distances: -distances).fit(column(0, 1), [0, 1]).predict([[3]])


def test_fuzzy_memberships_follow_the_worked_example():
    def membership(m, query=0):
        return gr.FuzzyKNeighborsClassifier(3, m=m).fit(column(1, 2, 4), list("ABB")).predict_proba([[query]])[0, 0]

    assert membership(2) == pytest.approx(16 / 21)
    assert membership(1e9) == pytest.approx(1 / 3)
    assert membership(1 + 1e-9) == 1
    assert membership(2, query=2) == 0


def test_kellers_memberships_follow_his_formulas():
    X, y, queries = noisy(90)
    between, to_queries = (np.linalg.norm(rows[:, None] - X, axis=2) for rows in (X, queries))
    memberships = 0.51 * np.eye(3)[y] + 0.49 * np.eye(3)[y[between.argsort()[:, 1:8]]].mean(axis=1)
    votes = np.sort(to_queries)[:, :5, None] ** (-2 / 1.5)
    expected = (memberships[to_queries.argsort()[:, :5]] * votes).sum(axis=1) / votes.sum(axis=1)
    model = gr.FuzzyKNeighborsClassifier(m=2.5, init="keller", init_neighbors=7, standardize=False).fit(X, y)
    np.testing.assert_allclose(model.memberships_, memberships)
    np.testing.assert_allclose(model.predict_proba(queries), expected, atol=1e-12)


def test_kellers_memberships_take_a_weight_as_repetition():
    X, y, queries = noisy(90)
    weights, model = np.arange(90) % 4, gr.FuzzyKNeighborsClassifier(init="keller")
    repeated = model.fit(X.repeat(weights, axis=0), y.repeat(weights)).predict_proba(queries)
    np.testing.assert_allclose(model.fit(X, y, weights).predict_proba(queries), repeated, atol=1e-12)


def test_given_memberships_are_matched_to_classes_by_name():
    given = pd.DataFrame({"B": [0.1, 0.8], "A": [0.9, 0.2]})
    model = gr.FuzzyKNeighborsClassifier(2).fit(column(1, 2), ["A", "B"], memberships=given)
    np.testing.assert_allclose(model.predict_proba([[0]]), [[(4 * 0.9 + 0.2) / 5, (4 * 0.1 + 0.8) / 5]])
    with pytest.raises(gr.GranumError, match="memberships must be"):
        model.fit(column(1, 2), ["A", "B"], memberships=given * 2)


@pytest.mark.parametrize("kind", [gr.KNeighborsClassifier, gr.FuzzyKNeighborsClassifier])
def test_adding_a_class_with_a_new_level_equals_a_fit_on_all_the_rows(kind):
    sizes, shops = np.random.default_rng(0).normal(size=60).tolist(), ["b", "d", None, "d"] * 10 + ["a", "c"] * 10
    table, y = {"size": sizes, "shop": shops}, ["p", "q"] * 20 + ["new"] * 20
    model = kind().fit({"size": sizes[:40], "shop": shops[:40]}, y[:40])
    model.add_class({"size": sizes[40:], "shop": shops[40:]}, "new")
    queries = table | {"size": sizes[::-1]}
    np.testing.assert_allclose(model.predict_proba(queries), kind().fit(table, y).predict_proba(queries))
    with pytest.raises(gr.GranumError, match="already has the class 'p'"):
        model.add_class(table, "p")
