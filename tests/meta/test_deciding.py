import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import granum as gr
from granum.meta.calibration import as_counts, least_confidence, upper_bound

CENTRES = np.array([[0, 0], [2.5, 0], [0, 2.5]])


def blobs(n_rows, seed=0):
    random = np.random.default_rng(seed)
    y = random.choice(3, n_rows, p=[0.6, 0.3, 0.1])
    return CENTRES[y] + random.normal(size=(n_rows, 2)), y


def over_draws(measure, n_draws=40, **options):
    new, truth = blobs(1000, seed=1000)
    models = (gr.AbstainingClassifier(gr.NaiveBayes(), **options).fit(*blobs(600, seed)) for seed in range(n_draws))
    return np.array([measure(model, new, truth) for model in models])


def error_and_coverage(model, X, y):
    answered = pd.notna(said := model.predict(X))
    return (said != y)[answered].sum() / max(answered.sum(), 1), answered.mean()


def test_the_conformal_rank_counts_the_new_row():
    values, counts = np.arange(19.0, 0, -1), np.ones(19)
    assert [upper_bound(values, counts, share) for share in (0.5, 0.9, 0.95, 0.96)] == [10, 18, 19, np.inf]
    assert as_counts(np.array([7.0, 7, 7]), 3).tolist() == pytest.approx([1, 1, 1])


def test_a_threshold_never_parts_equal_rows():
    sureness, is_wrong = np.repeat([0.9, 0.6], [19, 10]), np.arange(29) >= 25
    assert [least_confidence(sureness, is_wrong, np.ones(29), rate, None) for rate in (0.04, 0.05, 0.2)] == [
        np.inf,
        0.9,
        0,
    ]


def test_the_error_rate_holds_on_average_or_with_the_stated_confidence():
    errors, coverages = over_draws(error_and_coverage, error_rate=0.08).T
    assert 0.055 < errors.mean() < 0.087
    assert coverages.mean() > 0.6
    assert (over_draws(error_and_coverage, error_rate=0.2, confidence=0.9)[:, 0] <= 0.2).mean() >= 0.9


def test_the_coverage_holds_and_counts_novel_rows():
    assert over_draws(error_and_coverage, coverage=0.8, novelty=0.1)[:, 1].mean() == pytest.approx(0.805, abs=0.02)


def test_sets_hold_the_truth_overall_and_in_each_class():
    def hits(model, X, y):
        overall, each = (
            np.array(list(map(list.count, model.predict_set(X, 0.8, by_class=b), y))) for b in (False, True)
        )
        return overall.mean(), overall[y == 2].mean(), each[y == 2].mean()

    overall, rare, rare_by_class = over_draws(hits).mean(axis=0)
    assert overall == pytest.approx(0.805, abs=0.025)
    assert rare < 0.7 < 0.78 < rare_by_class


def test_coverage_falls_with_the_threshold_from_the_base_model():
    X, y = blobs(300)
    models = [gr.AbstainingClassifier(LogisticRegression(), threshold=t).fit(X, y) for t in (0, 0.5, 0.7, 0.9)]
    assert models[0].predict(X).tolist() == models[0].estimator_.predict(X).tolist()
    assert (np.diff([error_and_coverage(model, X, y)[1] for model in models]) < 0).all()


@pytest.mark.parametrize("base", [gr.LinearSVC(), make_pipeline(StandardScaler(), LogisticRegression())])
def test_it_says_why_it_abstains(base):
    model = gr.AbstainingClassifier(base, coverage=0.8, novelty=0.03).fit(*blobs(800))
    rows = [[-0.5, -0.5], [1.5, 0], [9, -3]]
    assert model.reasons(rows).tolist() == [None, "ambiguous", "novel"]
    assert model.predict(rows).tolist() == [0, None, None]


def test_a_saved_model_abstains_alike_and_is_scored_on_its_answers(tmp_path):
    X, y = blobs(400)
    model = gr.AbstainingClassifier(gr.NaiveBayes(), coverage=0.7, novelty=0.05).fit(X, y)
    gr.save(model, tmp_path / "model.granum")
    assert gr.load(tmp_path / "model.granum").reasons(X * 2).tolist() == model.reasons(X * 2).tolist()
    scores, (error, coverage) = gr.evaluate(model, X, y), error_and_coverage(model, X, y)
    assert (scores["accuracy"], scores["coverage"]) == pytest.approx((1 - error, coverage))
    assert gr.cross_validate(model, X, y, cv=4)["coverage"] == pytest.approx(0.7, abs=0.1)


def test_what_cannot_be_promised_is_said():
    X, y = blobs(40)
    with pytest.warns(gr.GranumWarning, match="no row will be answered"):
        assert set(gr.AbstainingClassifier(gr.NaiveBayes(), error_rate=0.01).fit(X, y).predict(X)) == {None}
    with pytest.warns(gr.GranumWarning, match="too few for novelty"):
        model = gr.AbstainingClassifier(gr.NaiveBayes(), novelty=0.01).fit(X, y)
    assert model.predict_set(X[:1], 0.99).tolist() == [[0, 1, 2]]
    with pytest.raises(gr.GranumError, match="error_rate and coverage"):
        gr.AbstainingClassifier(gr.NaiveBayes(), error_rate=0.1, coverage=0.5).fit(X, y)


@pytest.mark.parametrize("wrap", [np.asarray, sparse.csr_array])
def test_odds_of_four_to_one_are_drawn_so_and_cost_accuracy(wrap):
    random = np.random.default_rng(0)
    X, y = wrap(random.normal(size=(20_000, 2))), random.permutation(np.arange(20_000) % 5 == 0)
    model = gr.ProbabilisticVoting(DummyClassifier()).fit(X, y)
    said = model.predict(X)
    assert (said.mean(), model.score(X, y)) == pytest.approx((0.2, 0.68), abs=0.01)
    assert gr.evaluate(model, X, y)["accuracy"] == pytest.approx(model.score(X, y))
    np.testing.assert_array_equal(model.predict(X[500:900]), said[500:900])
    assert (model.set_params(random_state=1).fit(X, y).predict(X) != said).mean() == pytest.approx(0.32, abs=0.02)
    assert model.set_params(sharpness=2).predict(X).mean() == pytest.approx(1 / 17, abs=0.01)


def test_fresh_draws_differ_and_no_weight_is_never_drawn():
    model = gr.ProbabilisticVoting(gr.KNeighborsClassifier(2), draws="fresh").fit([[0], [1], [9]], ["b", "c", "a"])
    assert set(model.predict([[0.4]] * 200)) == {"b", "c"}
    assert len(set(model.set_params(draws="by_row").predict([[0.4]] * 200))) == 1


def test_a_pipelines_rows_get_their_own_draws():
    X, y = blobs(300)
    assert set(gr.ProbabilisticVoting(make_pipeline(DummyClassifier())).fit(X, y).predict(X)) == {0, 1, 2}


def test_merged_subsets_equal_one_naive_bayes():
    X, y = blobs(300)
    table = pd.DataFrame(X, columns=["a", "b"]).assign(day=pd.date_range("2024-01-01", periods=300), k=["p", "q"] * 150)
    model = gr.SubsetEnsemble(gr.NaiveBayes(), test_size=0).fit(table, y)
    np.testing.assert_allclose(model.predict_proba(table), gr.NaiveBayes().fit(table, y).predict_proba(table))
    assert model.n_trained_.tolist() == [75] * 4


def test_subsets_are_scored_on_rows_that_they_did_not_learn():
    X, y = blobs(600)
    model = gr.SubsetEnsemble(gr.KNeighborsClassifier(1), 3).fit(X, y)
    assert (model.n_trained_.tolist(), model.n_tested_.tolist()) == ([160] * 3, [40] * 3)
    assert 0.6 < model.pooled_score_ == pytest.approx(np.mean(list(model.scores_.values())))
    assert max(model.pooled_score_, model.combined_score_) < 0.92
    np.testing.assert_allclose(model.predict_proba(X), np.mean([own.predict_proba(X) for own in model.estimators_], 0))
    assert gr.cross_validate(model, X, y, cv=2)["accuracy"] > 0.7


def test_rows_are_routed_by_their_key_and_a_blank_gets_the_vote():
    X = {"site": ["north"] * 60 + ["south"] * 20, "level": [1, 2, 8, 9] * 20}
    y = [0, 0, 1, 1] * 15 + [2, 2, 0, 0] * 5
    model = gr.SubsetEnsemble(LogisticRegression(), by="site").fit(X, y)
    shares = model.predict_proba({"site": ["north", "south", None], "level": [1, 1, 1]})
    np.testing.assert_allclose(shares, [[1, 0, 0], [0, 0, 1], [0.75, 0, 0.25]], atol=0.05)
    assert model.scores_ == {"north": 1, "south": 1}
