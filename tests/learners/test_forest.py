import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import ensemble
from sklearn.datasets import load_digits, make_friedman1

import granum as gr

Classifier, Regressor = gr.RandomForestClassifier, gr.RandomForestRegressor
ONE_TREE = {"n_estimators": 1, "bootstrap": False, "max_features": None}
N = 200_000
COLUMNS = {
    "normal": np.sort(np.random.default_rng(0).normal(size=N)),
    "epoch seconds": 1.7e9 + np.arange(N),
    "steps of 1e-9": 1 + np.arange(N) * 1e-9,
}


def leaves(model):
    return model.trees_.nodes["child"] == 0


@pytest.mark.parametrize("column", COLUMNS)
@pytest.mark.parametrize("kind", [Classifier, Regressor])
def test_a_step_at_any_row_takes_one_split(kind, column):
    random = np.random.default_rng(1)
    order = random.permutation(N)
    for step in random.integers(1, N, 3):
        X, y = COLUMNS[column][order, None], (order >= step).astype(int)
        model = kind(**ONE_TREE).fit(X, y)
        assert leaves(model).sum() == 2
        np.testing.assert_allclose(model.predict(X), y, atol=1e-9)


@pytest.mark.parametrize("column", COLUMNS)
def test_a_class_in_a_narrow_band_is_found(column):
    random = np.random.default_rng(2)
    X = np.column_stack([COLUMNS[column], random.normal(size=N)])
    for start in (0, *random.integers(0, N - 100, 2), N - 100):
        y = (np.arange(N) >= start) & (np.arange(N) < start + 100)
        predicted = Classifier(5, max_features=None).fit(X[::2], y[::2]).predict(X[1::2])
        assert np.count_nonzero(predicted != y[1::2]) <= 8


@pytest.mark.parametrize(
    ("kind", "criterion"), [("Regressor", "squared_error"), ("Classifier", "gini"), ("Classifier", "entropy")]
)
@pytest.mark.parametrize(
    "limit", [{"max_depth": 3}, {"min_samples_leaf": 60}, {"min_impurity_decrease": 0.01}], ids=str
)
def test_an_unsampled_tree_equals_scikit_learn(kind, criterion, limit):
    random = np.random.default_rng(0)
    X = random.integers(0, 12, (1000, 4)).astype(float)
    y = X[:, 0] / 4 + np.sin(X[:, 1]) + random.normal(0, 0.5, 1000)
    y, method = (y, "predict") if kind == "Regressor" else (np.digitize(y, [1, 2]), "predict_proba")
    ours, peer = (
        getattr(library, f"RandomForest{kind}")(criterion=criterion, **ONE_TREE, **limit) for library in (gr, ensemble)
    )
    weights = random.uniform(0.2, 1, 1000)
    ours, peer = (getattr(model.fit(X, y, weights), method)(X) for model in (ours, peer))
    np.testing.assert_allclose(ours, peer, atol=1e-4)


def test_scores_and_importances_match_scikit_learn():
    X, y = make_friedman1(3000, noise=1, random_state=0)
    ours = Regressor(40, oob_score=True).fit(X[:1000], y[:1000])
    peer = ensemble.RandomForestRegressor(40, random_state=0).fit(X[:1000], y[:1000])
    assert ours.score(X[1000:], y[1000:]) == pytest.approx(peer.score(X[1000:], y[1000:]), abs=0.01)
    assert ours.oob_score_ == pytest.approx(ours.score(X[1000:], y[1000:]), abs=0.03)
    np.testing.assert_allclose(ours.feature_importances_, peer.feature_importances_, atol=0.02)


@pytest.mark.parametrize("wrap", [np.asarray, sparse.csr_array])
def test_ten_classes_dense_or_sparse(wrap):
    X, y = load_digits(return_X_y=True)
    peer = ensemble.RandomForestClassifier(50, random_state=0).fit(X[::2], y[::2]).score(X[1::2], y[1::2])
    assert Classifier(50).fit(wrap(X[::2]), y[::2]).score(wrap(X[1::2]), y[1::2]) > peer - 0.015


def test_hundreds_of_classes():
    y = np.arange(6000) % 600
    X = np.column_stack([y // 25, y % 25]) + np.random.default_rng(0).uniform(0, 0.5, (6000, 2))
    assert Classifier(10).fit(X[:4800], y[:4800]).score(X[4800:], y[4800:]) > 0.95


def test_out_of_bag_scores_see_no_noise_and_ignore_how_labels_are_coded():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(900, 4)), random.integers(0, 3, 900)
    scores = {
        Classifier(40, oob_score=True).fit(X, labels).oob_score_ for labels in (y, y - 1, np.array(list("abc"))[y])
    }
    assert len(scores) == 1
    assert scores.pop() == pytest.approx(1 / 3, abs=0.05)


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_any_subset_of_levels_takes_one_split(n_classes):
    random = np.random.default_rng(0)
    shop = random.integers(0, 40, 4000)
    y = random.integers(0, n_classes or 2, 40)[shop]
    X = pd.DataFrame({"shop": pd.Categorical(shop)})
    model = (Classifier if n_classes else Regressor)(**ONE_TREE).fit(X, y)
    assert leaves(model).sum() == (n_classes or 2)
    np.testing.assert_allclose(model.predict(X), y, atol=1e-9)


@pytest.mark.parametrize("kind", [Classifier, Regressor])
def test_thousands_of_levels_help_if_they_matter_and_do_no_harm_if_not(kind):
    random = np.random.default_rng(0)
    X, seller = pd.DataFrame(random.normal(size=(24_000, 3))), np.arange(24_000) % 2000

    def score(table, signal):
        y = signal > 0 if kind is Classifier else signal
        return kind(20).fit(table[:16_000], y[:16_000]).score(table[16_000:], y[16_000:])

    signal, with_seller = X[0] + X[1] + random.normal(size=len(X)), X.assign(seller=pd.Categorical(seller))
    assert score(with_seller, signal) > score(X, signal) - 0.015
    signal += random.normal(0, 2, 2000)[seller]
    assert score(with_seller, signal) > score(X, signal) + 0.1


@pytest.mark.parametrize("cells", [[0.0, 1.0, None], ["a", "b", None]])
@pytest.mark.parametrize("labels", [[0, 1, 0], [0, 1, 1], [0, 0, 1]])
def test_gaps_go_where_they_belong(cells, labels):
    model = Classifier(**ONE_TREE).fit({"x": cells * 30}, labels * 30)
    assert leaves(model).sum() == 2
    assert model.predict({"x": cells}).tolist() == labels


@pytest.mark.parametrize("majority", ["no", "yes"])
def test_the_order_of_classes_ignores_their_frequency(majority):
    model = Classifier(5).fit([[0], [1]] * 5 + [[majority == "yes"]] * 20, ["no", "yes"] * 5 + [majority] * 20)
    assert model.classes_.tolist() == ["no", "yes"]
    assert model.predict_proba([[1]]).tolist() == [[0, 1]]
