"""AdaBoost, bagging, arcing and voting."""

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble as peer
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_digits, load_iris
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import granum as gr
from granum.engines.trees.exact import grow
from granum.engines.trees.votes import weighted_medians
from tests.learners.test_tree import untidy

TEN = np.arange(10.0)[:, None], np.array([1, 1, 1, -1, -1, -1, 1, 1, 1, -1])
STUMP = gr.DecisionTreeClassifier(criterion="gini", max_depth=1)


class OtherTree(gr.DecisionTreeClassifier):
    """Not known to be a tree, so it is fitted and asked like any other learner of ours."""


class OtherRegressionTree(gr.DecisionTreeRegressor):
    pass


class Fixed(ClassifierMixin, BaseEstimator):
    """Gives every row the same probabilities, and notes its weights."""

    def __init__(self, shares=(1, 0)):
        self.shares = shares

    def fit(self, X, y, sample_weight=None):
        self.classes_, self.weights_ = np.unique(y), sample_weight
        return self

    def predict_proba(self, X):
        return np.tile(self.shares, (len(X), 1))

    def predict(self, X):
        return self.predict_proba(X).argmax(axis=1)


class Zero(RegressorMixin, Fixed):
    def predict(self, X):
        return np.zeros(len(X))

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.estimator_type = "regressor"
        return tags


def test_adaboost_matches_the_worked_example():
    model = gr.AdaBoostClassifier(n_estimators=3).fit(*TEN)
    np.testing.assert_allclose(model.estimator_errors_, [3 / 10, 3 / 14, 2 / 11])
    np.testing.assert_allclose(model.estimator_weights_ / 2, [0.423649, 0.649641, 0.752039], atol=1e-6)
    assert [member.rules()[0].conditions for member in model.estimators_] == [(f"x0 <= {t}",) for t in (2.5, 8.5, 5.5)]
    margins = model.decision_function(TEN[0]) * model.estimator_weights_.sum() / 2 * TEN[1]
    assert np.exp(-margins).mean() == pytest.approx(0.580193, abs=1e-6)
    assert [np.sum(said != TEN[1]) for said in model.staged_predict(TEN[0])] == [3, 3, 0]


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("rate", [1.0, 0.3])
@pytest.mark.parametrize("n_rows", [300, 3000])
def test_adaboost_agrees_with_scikit_learn(n_classes, rate, n_rows):
    random = np.random.default_rng(0)
    X, w = random.normal(size=(n_rows, 5)).astype(np.float32), random.uniform(1, 3, n_rows)
    y = pd.qcut(X[:, :3].sum(axis=1) + random.normal(size=n_rows), n_classes, labels=False)
    ours, theirs = (m.AdaBoostClassifier(n_estimators=20, learning_rate=rate).fit(X, y, w) for m in (gr, peer))
    np.testing.assert_allclose(ours.estimator_weights_, theirs.estimator_weights_)
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))


def test_boosted_probabilities_carry_information_and_agree_with_the_label():
    X, y = load_digits(return_X_y=True)
    model = gr.AdaBoostClassifier(n_estimators=20).fit(X[:1200], y[:1200])
    shares = model.predict_proba(X[1200:])
    np.testing.assert_array_equal(shares.argmax(axis=1), model.predict(X[1200:]))
    assert log_loss(y[1200:], shares) < 0.75 * np.log(10)
    np.testing.assert_allclose(list(model.staged_predict_proba(X[1200:]))[-1], shares)


@pytest.mark.parametrize("rate", [3, 1000])
def test_a_high_learning_rate_keeps_the_weights_finite(rate):
    X, y = load_iris(return_X_y=True)
    model = gr.AdaBoostClassifier(n_estimators=30, learning_rate=rate).fit(X, y)
    assert np.isfinite(model.estimator_weights_).all()
    np.testing.assert_allclose(model.predict_proba(X).sum(axis=1), 1)


def test_a_first_member_at_chance_is_kept_alone_with_a_warning():
    X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    with pytest.warns(gr.GranumWarning, match="no better than chance"):
        model = gr.AdaBoostClassifier().fit(X, y)
    assert len(model.estimators_) == 1
    np.testing.assert_allclose(model.predict_proba(X), 0.5, atol=1e-5)


def test_a_perfect_member_ends_boosting_and_decides():
    X, y = np.arange(40.0)[:, None], np.arange(40) >= 20
    model = gr.AdaBoostClassifier().fit(X, y)
    assert model.estimator_weights_.tolist() == [1]
    assert model.predict_proba(X).max(axis=1).min() > 0.95
    model = gr.AdaBoostClassifier(gr.DecisionTreeClassifier(pruning=None), resample=True).fit(*TEN)
    assert model.estimator_errors_[-1] == 0 < model.estimator_errors_[0]
    assert model.estimator_weights_[-1] == pytest.approx(1 + model.estimator_weights_[:-1].sum())


def test_resampling_starts_afresh_after_a_member_at_chance():
    model = gr.AdaBoostClassifier(Fixed(), n_estimators=4, resample=True).fit(np.zeros((100, 1)), np.arange(100) >= 60)
    np.testing.assert_allclose(model.estimator_errors_, [0.4] * 4)


def test_r2_matches_the_worked_example():
    model = gr.AdaBoostRegressor(Zero(), n_estimators=2, resample=False).fit(np.zeros((4, 1)), [0, 0, 1, 4])
    assert (model.estimator_errors_[0], model.estimator_weights_[0]) == pytest.approx((5 / 16, np.log(11 / 5)))
    np.testing.assert_allclose(model.estimators_[1].weights_ / 4, [0.184574, 0.184574, 0.224790, 0.406063], atol=1e-6)


def test_weighted_medians_match_sorting():
    random = np.random.default_rng(0)
    values, weights = random.normal(size=(200, 13)).round(1), random.random(13)
    expected = np.quantile(values, 0.5, axis=1, weights=weights, method="inverted_cdf")
    np.testing.assert_array_equal(weighted_medians(values, weights), expected)


def test_arcing_weighs_a_row_by_its_misses():
    model = gr.ArcingClassifier(Fixed(), n_estimators=3, resample=False).fit(np.zeros((2, 1)), [0, 1])
    np.testing.assert_allclose([m.weights_[1] / m.weights_[0] for m in model.estimators_], [1, 2, 17])


ENSEMBLES = [
    (gr.AdaBoostClassifier(n_estimators=8), 2),
    (gr.AdaBoostClassifier(n_estimators=8), 3),
    (gr.ArcingClassifier(n_estimators=8), 2),
    (gr.ArcingClassifier(n_estimators=8), 3),
    (gr.BaggingClassifier(n_estimators=8), 2),
    (gr.BaggingClassifier(n_estimators=8), 3),
    (gr.BaggingClassifier(n_estimators=8, voting="hard", max_features=3), 2),
    (gr.BaggingClassifier(n_estimators=8, voting="hard", max_features=3), 3),
    (gr.BaggingRegressor(n_estimators=8), 0),
    (gr.AdaBoostRegressor(n_estimators=8), 0),
]


@pytest.mark.parametrize(("model", "n_classes"), ENSEMBLES)
def test_the_flat_predictor_gives_what_the_members_say(model, n_classes):
    (X, y), rows = untidy(0, 200, n_classes), untidy(1, 100, n_classes)[0]
    member = gr.DecisionTreeClassifier(max_depth=3) if n_classes else gr.DecisionTreeRegressor(max_depth=3)
    model = clone(model).set_params(estimator=member).fit(X, y)
    method = "predict_proba" if n_classes else "predict"
    flat = getattr(model, method)(rows)
    model.members_ = model.estimators_
    np.testing.assert_allclose(getattr(model, method)(rows), flat, atol=1e-12)


@pytest.mark.parametrize(("model", "n_classes"), ENSEMBLES[:-1])
def test_contributions_sum_to_the_additive_output(model, n_classes):
    (X, y), rows = untidy(0, 200, n_classes), untidy(1, 100, n_classes)[0]
    model = clone(model).fit(X, y)
    if hasattr(model, "decision_function"):
        said = model.decision_function(rows)
    else:
        said = model.predict_proba(rows)[:, 1 if n_classes == 2 else slice(None)] if n_classes else model.predict(rows)
    found = model.contributions(rows)
    np.testing.assert_allclose(found.baseline + found.values.sum(axis=1), said, atol=1e-9)
    assert not hasattr(clone(model).set_params(estimator=GaussianNB()), "contributions")


@pytest.mark.parametrize("kind", [gr.AdaBoostClassifier, gr.ArcingClassifier, gr.BaggingClassifier])
@pytest.mark.parametrize("member", [STUMP, OtherTree(max_depth=2)])
def test_the_table_is_sorted_once(kind, member, monkeypatch):
    calls, sort_table = [], grow.sort_table
    monkeypatch.setattr(grow, "sort_table", lambda blocks: calls.append(1) or sort_table(blocks))
    model = kind(member, n_estimators=5).fit(*untidy(0, 100, 2), sample_weight=np.arange(100) % 3)
    assert (len(model.estimators_), len(calls)) == (5, 1)


@pytest.mark.parametrize("kind", [gr.AdaBoostClassifier, gr.ArcingClassifier, gr.BaggingClassifier])
@pytest.mark.parametrize(
    "member",
    [
        LogisticRegression(),
        KNeighborsClassifier(),
        make_pipeline(make_column_transformer((OneHotEncoder(), ["shop", "visits"])), LogisticRegression()),
        gr.DecisionTreeClassifier(missing="fractions"),
        gr.BaggingClassifier(GaussianNB(), n_estimators=2),
    ],
    ids=["weights", "no weights", "pipeline", "fractions", "nested"],
)
def test_any_estimator_is_a_member_on_an_untidy_table(kind, member):
    (X, y), (rows, truth) = untidy(0, 300, 2), untidy(1, 300, 2)
    names = np.array(["no", "yes"])
    model = kind(member, n_estimators=3).fit(pd.DataFrame(X), names[y])
    assert model.score(pd.DataFrame(rows), names[truth]) > 0.62


@pytest.mark.parametrize("member", [None, OtherRegressionTree()])
def test_out_of_bag_predictions_come_from_the_members_that_lack_the_row(member):
    X, y = np.arange(30.0)[:, None], np.random.default_rng(0).normal(size=30)
    model = gr.BaggingRegressor(member, n_estimators=40, oob_score=True).fit(X, y)
    said = np.array([each.predict(X) for each in model.estimators_])
    assert np.mean(said == y) == pytest.approx(1 - (29 / 30) ** 30, abs=0.03)  # a full tree repeats its own rows
    np.testing.assert_allclose(model.oob_prediction_, np.mean(said, axis=0, where=said != y))


def test_rows_that_are_never_left_out_are_skipped_aloud():
    with pytest.warns(gr.GranumWarning, match="skips"):
        model = gr.BaggingClassifier(n_estimators=2, oob_score=True).fit(*load_iris(return_X_y=True))
    assert np.isnan(model.oob_decision_function_).any()
    assert model.oob_score_ > 0.85


def test_a_class_that_some_samples_lack_keeps_its_column():
    X, y = np.append(np.arange(20.0), 99)[:, None], [0] * 10 + [2] * 10 + [1]
    model = gr.BaggingClassifier(KNeighborsClassifier(1), n_estimators=20).fit(X, y)
    saw = np.mean([len(member.classes_) == 3 for member in model.estimators_])
    np.testing.assert_allclose(model.predict_proba([[99]]), [[0, saw, 1 - saw]])
    assert 0 < saw < 1


@pytest.mark.parametrize("member", [None, OtherRegressionTree(), peer.ExtraTreesRegressor(1)])
def test_a_member_uses_only_its_own_columns(member):
    X, y = untidy(0, 100, 0)
    model = gr.BaggingRegressor(member, n_estimators=1, max_features=2).fit(X, y)
    unused = [name for name, share in zip(X, model.feature_importances_, strict=True) if not share]
    assert len(unused) == 3
    np.testing.assert_array_equal(model.predict(X | {name: X[name][::-1] for name in unused}), model.predict(X))


def test_the_columns_that_a_member_lacks_are_left_out_of_its_distances():
    X = np.random.default_rng(0).normal(size=(60, 2))
    model = gr.BaggingRegressor(gr.SVR(standardize=False), n_estimators=1, max_features=1).fit(X, X.sum(axis=1))
    assert any(np.array_equal(model.predict(X * kept), model.predict(X)) for kept in np.eye(2))


def test_sampling_without_replacement():
    X, y = np.arange(30.0)[:, None], np.arange(30.0)
    model = gr.BaggingRegressor(n_estimators=3, bootstrap=False, max_samples=0.5).fit(X, y)
    assert [member.get_n_leaves() for member in model.estimators_] == [15] * 3
    with pytest.raises(gr.GranumError, match="oob_score needs a max_samples below"):
        gr.BaggingRegressor(bootstrap=False, oob_score=True).fit(X, y)


def test_members_break_ties_between_columns_in_their_own_ways():
    X = np.repeat(np.arange(40.0)[:, None], 4, axis=1)
    assert gr.BaggingClassifier().fit(X, X[:, 0] > 20).feature_importances_.min() > 0.1


@pytest.mark.parametrize("voting", ["hard", "soft"])
def test_voting_agrees_with_scikit_learn(voting):
    X, y = load_iris(return_X_y=True)
    members = [("a", GaussianNB()), ("b", KNeighborsClassifier()), ("c", "drop"), ("d", LogisticRegression(C=0.01))]
    ours, theirs = (m.VotingClassifier(members, voting=voting, weights=[2, 3, 9, 4]).fit(X, y) for m in (gr, peer))
    method = "predict" if voting == "hard" else "predict_proba"
    np.testing.assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-9)
    assert list(ours.named_estimators_) == ["a", "b", "d"]


@pytest.mark.parametrize(
    ("first", "second", "winner"), [(0.6, 0.1, 1), (0.9, 0.4, 0), (0.25, 0.75, 1), (0.75, 0.25, 0)]
)
def test_a_tied_vote_goes_by_probability_and_then_to_the_first_member(first, second, winner):
    members = [("a", Fixed((first, 1 - first))), ("b", Fixed((second, 1 - second)))]
    model = gr.VotingClassifier(members).fit([[0], [1]], [0, 1])
    assert model.predict([[0]])[0] == model.predict_proba([[0]]).argmax() == winner


def test_voting_members_are_reached_by_name():
    members = [("tree", gr.DecisionTreeRegressor()), ("line", LinearRegression())]
    model = clone(gr.VotingRegressor(members, weights=[3, 1])).set_params(tree__max_depth=1)
    X, y = [[1], [2], [3], [4]], [10, 20, 30, 40]
    assert model.fit(X, y).predict([[4]]) == pytest.approx(0.75 * 35 + 0.25 * 40)
    assert model.set_params(line="drop").fit(X, y).predict([[4]]) == 35


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (gr.VotingClassifier([]), "must hold a member"),
        (gr.VotingClassifier([STUMP]), "pairs"),
        (gr.VotingClassifier([("a", STUMP), ("a", STUMP)]), "unique"),
        (gr.VotingClassifier([("a", STUMP)], weights=[1, 2]), "weights must be 1 numbers"),
        (gr.VotingClassifier([("a", LinearRegression())]), "'a' in estimators must be an instance of a classifier"),
        (gr.BaggingClassifier(gr.DecisionTreeClassifier), "instance of a classifier"),
        (gr.BaggingClassifier(gr.DecisionTreeClassifier(max_depth=0)), "max_depth"),
        (gr.BaggingClassifier(make_pipeline(GaussianNB()), max_features=1), "needs every column"),
    ],
)
def test_a_bad_member_is_refused_by_name(model, message):
    with pytest.raises(gr.GranumError, match=message):
        model.fit(*load_iris(return_X_y=True))


def test_a_foreign_member_is_refused_before_a_file_is_written(tmp_path):
    model = gr.BaggingClassifier(GaussianNB(), n_estimators=2).fit(*TEN)
    with pytest.raises(gr.GranumError, match="GaussianNB"):
        gr.save(model, tmp_path / "model.granum")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("member", [gr.RandomForestClassifier(2, max_depth=2), gr.AutoModel("classification")])
def test_members_of_ours_that_are_no_trees_are_saved(member, tmp_path):
    X, y = untidy(0, 100, 3)
    model = gr.AdaBoostClassifier(member, n_estimators=2).fit(X, y)
    gr.save(model, tmp_path / "model.granum")
    np.testing.assert_array_equal(gr.load(tmp_path / "model.granum").predict_proba(X), model.predict_proba(X))


def test_boosted_probabilities_of_many_classes_do_not_depend_on_the_batch():
    X = np.random.default_rng(0).normal(size=(120, 3))
    model = gr.AdaBoostClassifier(n_estimators=20).fit(X, np.argsort(np.argsort(X[:, 0])) // 10)
    np.testing.assert_array_equal(np.vstack([model.predict_proba(row[None]) for row in X]), model.predict_proba(X))
