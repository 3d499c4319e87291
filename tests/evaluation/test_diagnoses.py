"""Bias and variance, curves and representativeness."""

import json

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import sparse, stats
from scipy.spatial.distance import cdist
from sklearn import model_selection
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import granum as gr
from granum.evaluation import representativeness
from granum.evaluation.decomposition import of_classes, of_numbers
from tests.evaluation.spy import Spy

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(400, 3))
AMOUNTS = X[:, 0] + RANDOM.normal(size=400) / 2
CLASSES = (AMOUNTS > 0.6).astype(int)


def drawn(result):
    json.dumps(result.to_dict())
    ax = result.plot(Figure().add_subplot())
    ax.figure.draw_without_rendering()
    return ax


@pytest.mark.parametrize(
    ("said", "loss", "bias", "variance"),
    [("AAAAB", 1 / 5, 0, 1 / 5), ("BBBAA", 3 / 5, 1, 2 / 5), ("BBBCA", 4 / 5, 1, 2 / 5)],
)
def test_domingos_decomposition_of_one_row(said, loss, bias, variance):
    parts = of_classes(np.array([0]), 3, (np.array(["ABC".index(label)]) for label in said))
    assert (parts.bias[0], parts.variance[0]) == pytest.approx((bias, variance))
    assert parts.bias + parts.unbiased_variance - parts.biased_variance == pytest.approx(loss)


def test_squared_loss_decomposes_whatever_the_shift():
    said = RANDOM.integers(9, size=(7, 5))
    parts = of_numbers(np.full(5, 1.7e9), said + 1.7e9)
    np.testing.assert_allclose([parts.bias, parts.variance], [said.mean(axis=0) ** 2, said.var(axis=0)])


def test_the_variance_of_a_mean_is_known():
    found = gr.bias_variance(DummyRegressor(), X, AMOUNTS)
    assert found.variance == pytest.approx(AMOUNTS.var() / 280, rel=0.3)
    assert (found.n_train, found.n_test, found.seed_variance) == (280, 120, 0)
    assert [bar.get_width() for bar in drawn(found).patches] == pytest.approx([found.bias, found.variance, found.loss])


def test_one_neighbour_is_deterministic_and_yet_high_in_variance():
    one, many = (gr.bias_variance(KNeighborsClassifier(k), X, CLASSES, n_rounds=20) for k in (1, 41))
    assert one.seed_variance == 0
    assert one.variance > 0.04
    assert one.unbiased_variance > 1.5 * many.unbiased_variance
    assert f"{one.loss:.3f}" in str(one)
    assert gr.bias_variance(DummyClassifier(strategy="uniform"), X, CLASSES, n_rounds=50).seed_variance > 0.25


def test_a_bootstrap_sample_draws_whole_groups(fits):
    gr.bias_variance(Spy(), np.arange(400)[:, None], CLASSES, n_rounds=3, groups=np.arange(400) // 4)
    for rows, _, _ in fits:
        counts = np.bincount(rows[:, 0], minlength=400).reshape(100, 4)
        assert counts.max() > 1
        assert not np.ptp(counts, axis=1).any()


def test_repeated_rows_do_not_turn_an_identifier_into_a_feature():
    table = {"x": X[:, 0], "code": [f"c{row}" for row in range(400)]}
    ours, foreign = (gr.bias_variance(each, X[:, :1], CLASSES, n_rounds=3) for each in (gr.NaiveBayes(), GaussianNB()))
    with pytest.warns(gr.GranumWarning, match="Set aside 'code'") as caught:
        assert gr.bias_variance(gr.NaiveBayes(), table, CLASSES, n_rounds=3) == ours
    assert len(caught) == 1
    assert gr.bias_variance(GaussianNB(), table, CLASSES, n_rounds=3) == foreign


def test_a_validation_curve_agrees_with_scikit_learn():
    options = {"param_name": "max_depth", "param_range": [1, 3, 20], "cv": model_selection.KFold(4)}
    tree = DecisionTreeRegressor(random_state=0)
    train, test = model_selection.validation_curve(tree, X, AMOUNTS, scoring="neg_mean_absolute_error", **options)
    curve = gr.validation_curve(tree, X, AMOUNTS, metric="mae", **options)
    np.testing.assert_allclose([curve.train, curve.test], [-train.mean(axis=1), -test.mean(axis=1)], atol=1e-12)
    assert curve.best == 3
    assert 0 < curve.gap[0] < curve.gap[1] < curve.gap[2]
    assert drawn(curve).lines[1].get_ydata().tolist() == curve.test.tolist()


def test_a_learning_curve_shows_overfitting():
    curve = gr.learning_curve(DecisionTreeClassifier(random_state=0), X, CLASSES)
    assert (curve.metric, curve.values[0], curve.values[-1]) == ("accuracy", 20, 320)
    assert curve.train.tolist() == [1] * 6
    assert curve.test[-1] == gr.cross_validate(DecisionTreeClassifier(random_state=0), X, CLASSES, 5)["accuracy"]
    assert f"{curve.gap[-1]:.3f}" in str(curve)


def test_a_learning_curve_grows_by_class_by_group_and_back_in_time(fits):
    rows, y = np.arange(400)[:, None], np.arange(400) % 4 == 0
    gr.learning_curve(Spy(), rows, y, train_sizes=[20, 0.5], cv=2)
    assert [(len(codes), codes.sum()) for _, codes, _ in fits] == [(20, 5)] * 2 + [(100, 25)] * 2
    assert set(fits[0][0].ravel()) < set(fits[2][0].ravel())
    gr.learning_curve(Spy(), rows, y, train_sizes=[20], cv=2, groups=rows[:, 0] // 10)
    assert len(np.unique(fits[-1][0] // 10)) == 2
    gr.learning_curve(Spy(), rows, y, train_sizes=[20], cv=3, time=rows[:, 0])
    assert fits[-1][0].ravel().tolist() == list(range(280, 300))


def test_the_energy_distance_is_the_square_of_scipys():
    assert gr.representativeness([[0], [1]], [[3], [4]], standardize=False).energy_distance == pytest.approx(5)
    found = gr.representativeness(X[:300, :1] + 1.7e9, X[300:, 1:2] + 1 + 1.7e9, standardize=False)
    assert found.energy_distance == pytest.approx(stats.energy_distance(X[:300, 0], X[300:, 1] + 1) ** 2, rel=1e-5)


def test_the_rows_outside_are_those_of_a_slow_search():
    train, test = X[:300] * [1, 100, 1e-3], X[300:] * [1, 100, 3e-3]
    scaled = [(each - train.mean(axis=0)) / train.std(axis=0) for each in (train, test)]
    threshold = np.quantile(np.sort(cdist(scaled[0], scaled[0]))[:, 1], 0.95)
    found = gr.representativeness(train, test)
    assert found.outside.tolist() == (cdist(*scaled).min(axis=0) > threshold).tolist()
    assert next(iter(found.causes)) == "x2"
    assert f"{found.share_outside:.1%}" in drawn(found).get_title("left")


@pytest.mark.parametrize("reference_rows", [50, 1000])
def test_identical_sets_score_zero_even_against_a_sample(reference_rows, monkeypatch):
    monkeypatch.setattr(representativeness, "_REFERENCE_ROWS", reference_rows)
    notes = [f"a note on row {row}" for row in range(400)]
    table = pd.DataFrame({"x": [None, *X[1:, 0]], "shop": list("abcd") * 100, "note": notes, "kind": CLASSES})
    for rows, target in ((table, "kind"), (sparse.csr_array(X), (CLASSES, CLASSES))):
        found = gr.representativeness(rows, rows, target)
        assert (found.share_outside, found.energy_distance, found.class_distance, found.n_copies) == (0, 0, 0, 400)
    assert gr.representativeness(X[:200], X[200:]).share_outside < 0.15


@pytest.mark.parametrize("is_fitted", [False, True])
def test_the_model_is_scored_inside_and_outside(is_fitted):
    train = pd.DataFrame({"x": X[:300, 0], "kind": np.where(X[:300, 0] > 0, "up", "down")})
    test = pd.DataFrame({"kind": ["up"] * 10 + ["down"] * 30, "x": [0.5] * 10 + [-0.5] * 10 + [50.0] * 20})
    model = LogisticRegression().fit(train[["x"]], train.kind) if is_fitted else LogisticRegression()
    found = gr.representativeness(train, test, "kind", model)
    assert (found.scores_inside["accuracy"], found.scores_outside["accuracy"]) == (1, 0)
    assert found.class_distance == pytest.approx(abs(np.mean(train.kind == "up") - 0.25))
    assert "outside (20 rows)" in str(found)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: gr.bias_variance(GaussianNB(), X, CLASSES, n_rounds=1), "n_rounds"),
        (lambda: gr.bias_variance(KNeighborsClassifier(), X, X > 0), "one target"),
        (lambda: gr.learning_curve(GaussianNB(), X, CLASSES, train_sizes=[999]), "320 rows"),
        (lambda: gr.learning_curve(GaussianNB(), X, CLASSES, metric="rmse"), "metric must be one of 'accuracy'"),
        (lambda: gr.validation_curve(GaussianNB(), X, CLASSES, param_name="prior", param_range=[1]), "'priors'"),
        (lambda: gr.validation_curve(GaussianNB(), X, CLASSES, param_name="priors", param_range=[]), "no value"),
        (lambda: gr.representativeness(X[:1], X), "2 training rows"),
        (lambda: gr.representativeness(X, X, CLASSES), "the pair"),
        (lambda: gr.representativeness(X, X, model=GaussianNB()), "y is needed"),
    ],
)
def test_mistakes_are_named(call, cause):
    with pytest.raises(gr.GranumError, match=cause):
        call()
