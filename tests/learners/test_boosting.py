import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import roc_auc_score

import granum as gr
from granum.engines.trees.boosting import fixed_point, grow, grower

Classifier, Regressor = gr.GradientBoostingClassifier, gr.GradientBoostingRegressor


def coarse(n_rows=2000, seed=0):
    """So few distinct values that binning loses nothing, and every library has the same cuts to choose from."""
    random = np.random.default_rng(seed)
    X = random.integers(0, 40, (n_rows, 5)).astype(float)
    return X, np.sin(X[:, 0] / 6) + X[:, 1] * X[:, 2] / 500 + random.normal(0, 0.3, n_rows)


@pytest.mark.parametrize(
    "options",
    [{}, {"max_leaf_nodes": None, "max_depth": 4}, {"min_samples_leaf": 150}],
    ids=str,
)
def test_squared_error_equals_scikit_learn(options):
    X, y = coarse()
    X[::7, 1] = np.nan
    ours = Regressor(8, l2_regularization=2.0, **options).fit(X, y)
    peer = HistGradientBoostingRegressor(max_iter=8, l2_regularization=2.0, **options).fit(X, y)
    np.testing.assert_allclose(ours.predict(X), peer.predict(X), atol=1e-6)


def test_log_loss_equals_scikit_learn():
    X, y = coarse()
    options = {"l2_regularization": 0.5, "max_leaf_nodes": 6}
    ours = Classifier(10, **options).fit(X, y > 1)
    peer = HistGradientBoostingClassifier(max_iter=10, **options).fit(X, y > 1)
    np.testing.assert_allclose(ours.decision_function(X), peer.decision_function(X), atol=1e-5)
    np.testing.assert_allclose(ours.predict_proba(X)[:, 1], expit(ours.decision_function(X)))


def test_three_classes_equal_scikit_learn_with_friedmans_factor():
    X, y = coarse()
    y, options = np.digitize(y, [0.5, 1.5]), {"l2_regularization": 0, "max_leaf_nodes": 4}
    ours = Classifier(5, learning_rate=0.3, **options).fit(X, y)
    peer = HistGradientBoostingClassifier(max_iter=5, learning_rate=0.3 * 2 / 3, **options).fit(X, y)
    np.testing.assert_allclose(ours.predict_proba(X), peer.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize(
    ("options", "statistic"),
    [
        ({}, np.mean),
        ({"loss": "poisson"}, np.mean),
        ({"loss": "absolute_error"}, np.median),
        ({"loss": "quantile", "quantile": 0.8}, lambda values: np.quantile(values, 0.8)),
    ],
)
@pytest.mark.parametrize("unit", [1.0, 1e-120, 1e120])
def test_each_loss_reaches_its_statistic_in_any_unit(options, statistic, unit):
    groups = np.arange(3003) % 3
    y = np.random.default_rng(0).lognormal(groups, 1) * unit
    predicted = Regressor(60, learning_rate=0.3, **options).fit(groups[:, None], y).predict([[0], [1], [2]])
    np.testing.assert_allclose(predicted, [statistic(y[groups == group]) for group in range(3)], rtol=0.01)


def test_huber_ignores_wild_targets():
    X, y = coarse()
    wild = np.where(np.arange(len(y)) % 50, y, 1e9)
    assert Regressor(loss="huber").fit(X, wild).score(X, y) > 0.85


def test_poisson_refuses_negative_counts():
    with pytest.raises(gr.GranumError, match="none negative"):
        Regressor(loss="poisson").fit([[0], [1]], [1, -1])


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "huber", "poisson"])
def test_monotone_constraints_hold_everywhere(loss):
    X, y = coarse()
    table = pd.DataFrame(X, columns=list("abcde"))
    model = Regressor(30, loss=loss, monotonic_cst={"a": -1, 2: 1}).fit(table, np.exp(y))
    for name, sign in (("a", -1), ("c", 1)):
        steps = sign * np.diff([model.predict(table[:200].assign(**{name: value})) for value in range(40)], axis=0)
        assert steps.min() >= 0
        assert steps.max() > 0


@pytest.mark.parametrize(
    ("constraints", "message"),
    [({"sise": 1}, "Did you mean 'size'"), ({"shop": 1}, "role is category"), ([1], "2 columns"), ([2, 0], "Choose")],
)
def test_a_wrong_constraint_is_named(constraints, message):
    with pytest.raises(gr.GranumError, match=message):
        Regressor(monotonic_cst=constraints).fit({"size": [1, 2, 3], "shop": ["a", "b", "a"]}, [1, 2, 3])


@pytest.mark.parametrize("loss", ["squared_error", "quantile", "huber"])
def test_an_integer_weight_equals_repeating_the_row(loss):
    random = np.random.default_rng(0)
    X, weights = random.normal(size=(1500, 3)), random.integers(0, 4, 1500)
    y, rows = X[:, 0] * X[:, 1] + random.normal(size=1500), np.repeat(np.arange(1500), weights)
    repeated = Regressor(10, loss=loss).fit(X[rows], y[rows]).predict(X)
    np.testing.assert_allclose(Regressor(10, loss=loss).fit(X, y, weights).predict(X), repeated, atol=1e-6)


def test_leaves_are_exact_under_heavy_tails_and_extreme_weights():
    random = np.random.default_rng(0)
    groups = random.integers(0, 8, 300_000)
    y, weights = random.standard_cauchy(len(groups)) + 1e3 * groups, 10 ** random.uniform(-6, 9, len(groups))
    model = Regressor(1, learning_rate=1, l2_regularization=0).fit(groups[:, None], y, weights)
    expected = np.bincount(groups, y * weights) / np.bincount(groups, weights)
    np.testing.assert_allclose(model.predict(np.arange(8)[:, None]), expected, atol=1e-3)


@pytest.mark.parametrize("heavy", [1e6, 1e12, 1e15])
def test_one_heavy_row_does_not_stop_the_others_from_being_learned(heavy):
    X, y = coarse(20_000)
    weights = np.append(heavy, np.ones(len(y) - 1))
    assert Regressor().fit(X, y, weights).score(X, y) > Regressor().fit(X, y).score(X, y) - 0.01
    assert Classifier().fit(X, y > 1, weights).score(X, y > 1) > Classifier().fit(X, y > 1).score(X, y > 1) - 0.01


def test_sums_keep_their_digits_with_the_bits_left_at_fifty_million_rows(monkeypatch):
    X, y = coarse()
    expected = Classifier(5).fit(X, y > 1).decision_function(X)
    size_bits = fixed_point.plan_sizes(None, 50_000_000)[0]
    # The hessians' total shrinks to these rows' share of it, as if the others were there.
    monkeypatch.setattr("granum.engines.trees.boosting.fit.plan_sizes", lambda *_: (size_bits + 15, 1, 1.0, True))
    assert abs(Classifier(5).fit(X, y > 1).decision_function(X) - expected).mean() < 0.005


def test_a_class_of_one_in_ten_thousand_is_found():
    X = np.random.default_rng(0).normal(size=(400_000, 3)).astype(np.float32)
    y = (X[:, 0] > 2.33) & (X[:, 1] > 2.33)
    shares = Classifier(30).fit(X[::2], y[::2]).predict_proba(X[1::2])[:, 1]
    assert roc_auc_score(y[1::2], shares) > 0.99
    assert 0.5 < shares.mean() / y.mean() < 2


def test_categories_are_split_by_subsets_and_noise_levels_are_not_memorised():
    random = np.random.default_rng(0)
    shop, noise = random.integers(0, 300, 12_000), random.integers(0, 3000, 12_000)
    y = shop % 2 + random.normal(size=len(shop))
    X = pd.DataFrame({"shop": pd.Categorical(shop, range(300)), "noise": pd.Categorical(noise, range(3000))})
    model = Regressor(50).fit(X[:9000], y[:9000])
    assert np.mean((model.predict(X[:9000]) - shop[:9000] % 2) ** 2) < 0.06
    assert model.feature_importances_[1] < 0.1


@pytest.mark.parametrize("like", [0, 1])
def test_gaps_go_where_they_belong(like):
    x = np.tile([0.0, 1.0, np.nan], 100)[:, None]
    model = Classifier(20, max_leaf_nodes=2).fit(x, np.tile([0, 1, like], 100))
    assert model.predict(x[:3]).tolist() == [0, 1, like]


@pytest.mark.parametrize("gaps", [False, True])
def test_sparse_input_gives_the_dense_model(gaps):
    X, y = coarse()
    X = np.where(gaps & (X % 5 == 0), np.nan, np.where(X % 2, X % 8 - 4, 0))
    expected = Regressor(10).fit(X, y).predict(X)
    np.testing.assert_allclose(Regressor(10).fit(sparse.csr_array(X), y).predict(sparse.csr_array(X)), expected)


def test_stages_equal_shorter_fits():
    X, y = coarse(500)
    labels = np.array(["low", "mid", "high"])[np.digitize(y, [0.5, 1.5])]
    model = Classifier(4).fit(X, labels)
    for rounds, shares in enumerate(model.staged_predict_proba(X), 1):
        np.testing.assert_array_equal(shares, Classifier(rounds).fit(X, labels).predict_proba(X))
    assert rounds == model.n_estimators_ == 4
    np.testing.assert_array_equal(list(model.staged_predict(X))[-1], model.predict(X))


def test_early_stopping_keeps_the_best_round_and_is_not_fooled_by_noise():
    X, y = coarse()
    model = Regressor(2000, learning_rate=0.3, early_stopping=True).fit(X, y)
    assert model.n_estimators_ == model.validation_score_.argmax() == len(model.validation_score_) - 11 < 100
    noise = np.random.default_rng(1).normal(size=len(y))
    assert Regressor(early_stopping=True).fit(X, noise).n_estimators_ < 10
    assert -model.validation_score_.max() == pytest.approx(0.3**2 / 2, rel=0.5)


@pytest.mark.parametrize("options", [{"subsample": 0.5}, {"max_features": 0.4}, {"subsample": 0.5, "loss": "huber"}])
def test_sampling_follows_the_seed_and_not_the_threads(options):
    X, y = coarse(40_000)
    one, three, other = (
        Regressor(25, learning_rate=0.3, n_jobs=n_jobs, random_state=seed, **options).fit(X, y)
        for n_jobs, seed in ((1, 0), (3, 0), (1, 1))
    )
    np.testing.assert_array_equal(one.predict(X), three.predict(X))
    assert (one.predict(X) != other.predict(X)).any()
    assert np.mean((one.predict(X) - y) ** 2) < 0.1


def test_too_little_room_for_histograms_changes_nothing(monkeypatch):
    X, y = coarse(grow.BLOCK + 100)
    expected = Regressor(3).fit(X, y).predict(X)
    monkeypatch.setattr(grower, "_HISTOGRAM_BYTES", 0)
    np.testing.assert_array_equal(Regressor(3).fit(X, y).predict(X), expected)


@pytest.mark.filterwarnings("ignore:overflow")
def test_a_fit_that_diverges_is_refused():
    with pytest.raises(gr.GranumError, match="learning_rate=10"):
        Regressor(400, learning_rate=10, max_leaf_nodes=4).fit(*coarse(200))


def test_importances_survive_the_largest_weights():
    X, y = coarse(200)
    heavy, heaviest = (Regressor(3).fit(X, y, np.full(200, weight)).feature_importances_ for weight in (1e30, 1e300))
    np.testing.assert_allclose(heaviest, heavy, atol=1e-3)
