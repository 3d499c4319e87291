import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn import metrics
from sklearn.base import BaseEstimator
from sklearn.cluster import KMeans
from sklearn.datasets import load_iris
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, RepeatedKFold, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.semi_supervised import SelfTrainingClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import granum as gr
from tests.evaluation.spy import Spy

RANDOM = np.random.default_rng(0)
X, CODES = load_iris(return_X_y=True)
NAMES = np.array(["setosa", "versicolor", "virginica"], object)[CODES]
LABELS = (np.median(X, axis=0) < X + RANDOM.normal(size=X.shape) / 3).astype(int)


class Says(BaseEstimator):
    """It is asked only about rows that have a label."""

    def __init__(self, answers):
        self.answers = answers

    def predict(self, X):
        return self.answers


@pytest.mark.parametrize("estimator", [gr.NaiveBayes(), GaussianNB()], ids=["ours", "foreign"])
def test_the_scores_are_those_of_the_pooled_predictions(estimator):
    cv = gr.SemiRandomKFold(5)
    probabilities = cross_val_predict(estimator, X, NAMES, cv=cv, method="predict_proba")
    scores = gr.cross_validate(estimator, X, NAMES, 5)
    assert dict(scores) == pytest.approx(
        {
            "accuracy": np.mean(probabilities.argmax(axis=1) == CODES),
            "balanced_accuracy": metrics.balanced_accuracy_score(CODES, probabilities.argmax(axis=1)),
            "macro_f1": metrics.f1_score(CODES, probabilities.argmax(axis=1), average="macro"),
            "log_loss": metrics.log_loss(CODES, probabilities),
        }
    )
    assert np.mean(scores.folds["accuracy"]) == pytest.approx(scores["accuracy"])
    assert all(low < scores[name] < high for name, (low, high) in scores.intervals.items())
    assert json.loads(json.dumps(scores.to_dict()))["scores"]["accuracy"]["value"] == scores["accuracy"]
    assert "150 rows, held out in 5 folds" in str(scores)


def test_weights_count_in_fitting_and_scoring_and_zero_drops_a_row():
    weights, cv = RANDOM.integers(3, size=150), KFold(3, shuffle=True, random_state=0)
    predicted = cross_val_predict(LinearRegression(), X[:, :3], X[:, 3], cv=cv, params={"sample_weight": weights})
    table = pd.DataFrame(X, columns=list("abcd")).assign(weight=weights)
    scores = gr.cross_validate(LinearRegression(), table, "d", cv, sample_weight="weight")
    assert scores["r2"] == pytest.approx(metrics.r2_score(X[:, 3], predicted, sample_weight=weights))
    kept = weights > 0
    assert gr.cross_validate(GaussianNB(), X, CODES, sample_weight=kept) == pytest.approx(
        dict(gr.cross_validate(GaussianNB(), X[kept], CODES[kept]))
    )
    with pytest.warns(gr.GranumWarning, match="only the scores are weighted"):
        gr.cross_validate(KNeighborsClassifier(), X, CODES, 2, sample_weight=weights)


@pytest.mark.parametrize(
    ("estimator", "mark"),
    [
        (gr.SelfTrainingClassifier(gr.NaiveBayes()), None),
        (gr.SelfTrainingClassifier(gr.NaiveBayes(), unlabeled=-1), -1),
        (SelfTrainingClassifier(GaussianNB()), None),
        (SelfTrainingClassifier(GaussianNB()), -1),
        (GaussianNB(), None),
    ],
)
def test_unlabelled_rows_are_no_mistakes(estimator, mark):
    scores = gr.cross_validate(estimator, X, [code if row % 2 else mark for row, code in enumerate(CODES)], 3)
    assert (scores.n_rows, scores.n_unlabelled) == (75, 75)
    assert scores["accuracy"] > 0.9


def test_only_an_estimator_that_can_use_unlabelled_rows_gets_them(fits, monkeypatch):
    y = [None if row % 2 else name for row, name in enumerate(NAMES)]
    gr.cross_validate(Spy(), X, y, 3)
    monkeypatch.setattr(Spy, "_takes_unlabelled", True, raising=False)
    gr.cross_validate(Spy(), X, y, 3)
    assert [len(rows) for rows, _, _ in fits] == [50] * 3 + [125] * 3


@pytest.mark.parametrize(
    "estimator", [gr.NaiveBayes(), DecisionTreeClassifier(random_state=0)], ids=["ours", "foreign"]
)
def test_a_class_that_a_fold_lacks_is_a_mistake_and_no_crash(estimator):
    assert 0.85 < gr.cross_validate(estimator, X, ["lonely", *NAMES[1:]], 3)["accuracy"] < 1
    assert gr.cross_validate(estimator, X, ["lonely"] + ["rest"] * 149, 3)["balanced_accuracy"] <= 0.5


def test_an_abstention_lowers_the_coverage_and_not_the_accuracy():
    scores = gr.evaluate(Says(["a", None, "b", "b"]), X[:5], ["a", "a", "a", None, "b"])
    assert (scores["coverage"], scores["accuracy"]) == (0.75, pytest.approx(2 / 3))
    assert dict(gr.evaluate(Says([None] * 2), X[:2], ["a", "b"])) == {"coverage": 0}
    numbers = gr.evaluate(Says([1.0, np.nan, 3.0]), X[:3], [1.5, 2.5, 3.5])
    assert (numbers["coverage"], numbers["mae"]) == (pytest.approx(2 / 3), 0.5)


def test_labels_match_by_value_and_a_new_class_is_named():
    model = GaussianNB().fit(X[:100], CODES[:100])
    assert gr.evaluate(model, X[:100], list(map(str, CODES[:100] * 1.0)))["accuracy"] == 1
    scores = gr.evaluate(model, X, CODES)
    assert scores["accuracy"] == pytest.approx(2 / 3)
    assert "50 rows have a class that the model has never seen: '2'" in str(scores)


def test_the_positive_class_is_the_second_or_the_one_asked_for():
    model = SVC().fit(X[50:, :2], NAMES[50:])
    predicted, margins = model.predict(X[50:, :2]), model.decision_function(X[50:, :2])
    for positive, meant in ((None, "virginica"), ("versicolor", "versicolor")):
        scores = gr.evaluate(model, X[50:, :2], NAMES[50:], positive=positive)
        assert scores["recall"] == pytest.approx(metrics.recall_score(NAMES[50:], predicted, pos_label=meant))
        assert scores["roc_auc"] == pytest.approx(metrics.roc_auc_score(NAMES[50:], margins))


def test_every_form_of_labels_gives_the_same_scores():
    lists = [["abcd"[label] for label in np.flatnonzero(row)] for row in LABELS]
    cv = KFold(3, shuffle=True, random_state=0)
    predicted = cross_val_predict(KNeighborsClassifier(), X, LABELS, cv=cv)
    frame = pd.DataFrame(LABELS, columns=list("abcd"))
    said = [["abcd"[label] for label in np.flatnonzero(row)] for row in predicted]
    for y in (LABELS, sparse.csr_array(LABELS), frame, lists, pl.Series(lists)):
        scores = gr.cross_validate(KNeighborsClassifier(), X, y, cv)
        assert scores.task == "multilabel"
        assert scores["micro_f1"] == pytest.approx(metrics.f1_score(LABELS, predicted, average="micro"))
    backward = pd.DataFrame(predicted, columns=list("abcd")).iloc[:, ::-1]
    for answers in (predicted, sparse.csr_array(predicted), said, backward):
        for y in (frame, lists):
            assert gr.evaluate(Says(answers), X, y) == pytest.approx(dict(scores))


def test_blank_label_cells_and_rows_are_not_scored():
    y = {"a": [1, None, None, 0], "b": [0, 1, None, 1]}
    scores = gr.evaluate(Says([["a"], ["a", "b"], None]), X[:4], y)
    assert (scores["coverage"], scores["exact_match"], scores.n_unlabelled) == (pytest.approx(2 / 3), 1, 1)
    assert gr.evaluate(Says([["a", "new"], ["b"]]), X[:2], [["a"], ["b", "a"]])["hamming_loss"] == pytest.approx(1 / 3)


def test_each_of_several_targets_has_its_own_scores():
    y = {"kind": ["a", "b", None, "b"], "price": [1.5, None, 3.5, 4.5]}
    scores = gr.evaluate(Says(pl.DataFrame({"price": [2.5, 9, 3.5, 4], "kind": list("aaab")})), X[:4], y)
    assert (scores["kind: accuracy"], scores["price: mae"]) == pytest.approx((2 / 3, 0.5))
    together = gr.cross_validate(LinearRegression(), X[:, :2], X[:, 2:], KFold(3))
    assert together["x1: rmse"] == pytest.approx(
        gr.cross_validate(LinearRegression(), X[:, :2], X[:, 3], KFold(3))["rmse"]
    )


@pytest.mark.parametrize("estimator", [gr.KMeans(3), KMeans(3, random_state=0)], ids=["ours", "foreign"])
def test_clusterers(estimator):
    labels = estimator.fit(X).labels_
    assert dict(gr.evaluate(estimator, X, NAMES)) == pytest.approx(
        {"silhouette": metrics.silhouette_score(X, labels), "adjusted_rand": metrics.adjusted_rand_score(CODES, labels)}
    )
    assert list(gr.evaluate(estimator, X)) == ["silhouette"]
    assert gr.cross_validate(estimator, X, NAMES, 3)["adjusted_rand"] == pytest.approx(0.7, abs=0.15)


def test_an_untidy_table_suits_anyones_estimator(container):
    colours = [None if row % 9 == 0 else f"c{code}" for row, code in enumerate(CODES)]
    table = container({"length": [None, *X[1:, 2].tolist()], "colour": colours, "kind": NAMES.tolist()})
    for estimator in (gr.NaiveBayes(), GaussianNB(), GridSearchCV(gr.NaiveBayes(), {}, cv=2)):
        assert gr.cross_validate(estimator, table, "kind", 2)["accuracy"] > 0.9


def test_a_pipeline_gets_the_raw_input():
    pipeline = make_pipeline(CountVectorizer(), LogisticRegression())
    assert gr.cross_validate(pipeline, [f"it is {name}" for name in NAMES], CODES, 2)["accuracy"] == 1


def test_groups_keep_a_memoriser_honest_and_widen_the_interval():
    who = np.repeat(np.arange(30), 10)
    table, y = pd.DataFrame({"trait": RANDOM.random(30)[who]}), who % 2
    assert gr.cross_validate(DecisionTreeClassifier(), table, y)["accuracy"] == 1
    scores = gr.cross_validate(DecisionTreeClassifier(), table, y, groups=who)
    assert scores.intervals["accuracy"][0] < 0.5 < scores.intervals["accuracy"][1]
    assert scores.n_groups == 30
    model = DecisionTreeClassifier().fit(table[:150], y[:150])
    by_row, by_group = gr.evaluate(model, table, y), gr.evaluate(model, table.assign(who=who), y, groups="who")
    assert np.ptp(by_group.intervals["accuracy"]) > 2.5 * np.ptp(by_row.intervals["accuracy"])
    with pytest.warns(gr.GranumWarning, match="groups that it tests"):
        gr.cross_validate(DecisionTreeClassifier(), table, y, [(who < 20, who > 10)], groups=who)


def test_folds_in_time_learn_from_the_past(fits):
    scores = gr.cross_validate(Spy(), pd.DataFrame({"day": np.arange(120)[::-1]}), np.arange(120) % 2, time="day")
    assert [(len(rows), rows.day.max()) for rows, _, _ in fits] == [(n, n - 1) for n in range(20, 120, 20)]
    assert scores.n_rows == 100


def test_repeating_the_folds_does_not_narrow_the_interval():
    once, often = (
        gr.cross_validate(GaussianNB(), X[:, :2], CODES, RepeatedKFold(n_splits=3, n_repeats=n, random_state=0))
        for n in (1, 5)
    )
    assert often.n_rows == 150
    assert np.ptp(often.intervals["accuracy"]) > 0.8 * np.ptp(once.intervals["accuracy"])


def test_machine_labels_are_neither_features_nor_truth(fits):
    expert = [name if row % 3 == 0 else None for row, name in enumerate(NAMES)]
    givers = ["expert" if name else "machine" for name in expert]
    table = pd.DataFrame({"x": X[:, 0], "kind": expert, "kind_label": NAMES, "kind_labelled_by": givers})
    assert gr.cross_validate(make_pipeline(Spy()), table, "kind", 2).n_rows == 50
    assert [list(rows) for rows, _, _ in fits] == [["x"]] * 2
    with pytest.raises(gr.GranumError, match="guesses as truth"):
        gr.cross_validate(Spy(), table, "kind_label")


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: gr.evaluate(GaussianNB, X, CODES), "instance"),
        (lambda: gr.evaluate(GaussianNB().fit(X, CODES), X), "y is needed"),
        (lambda: gr.evaluate(GaussianNB().fit(X, CODES), X, NAMES), "none is a class of the model"),
        (lambda: gr.evaluate(GaussianNB().fit(X, CODES), X, CODES[:9]), "150 rows but y has 9"),
        (lambda: gr.evaluate(GaussianNB().fit(X, CODES), X, [None] * 150), "No row has a label"),
        (lambda: gr.evaluate(GaussianNB().fit(X, CODES), X, CODES, positive=7), "not a class"),
        (lambda: gr.evaluate(GaussianNB().fit(X, CODES), X, LABELS), "predicts one"),
        (lambda: gr.evaluate(KNeighborsClassifier().fit(X, LABELS), X, CODES), "predicts 4 targets"),
        (lambda: gr.evaluate(KNeighborsClassifier().fit(X, LABELS), X, LABELS[:, :2]), "predicts 4 labels"),
        (lambda: gr.cross_validate(GaussianNB(), X, CODES, level=95), "level"),
        (lambda: gr.cross_validate(GaussianNB(), X, CODES, 1), "2 or more"),
        (lambda: gr.cross_validate(GaussianNB(), X, CODES, "five"), "cv must be"),
        (lambda: gr.cross_validate(GaussianNB(), X, CODES, [([0], [999])]), "positions"),
        (lambda: gr.cross_validate(GaussianNB(), X, CODES, KFold(), time=CODES), "folds of its own"),
        (
            lambda: gr.cross_validate(GaussianNB(), pl.DataFrame({"a": CODES}), pl.Series("a", CODES)),
            "holds the target",
        ),
    ],
)
def test_mistakes_are_named(call, cause):
    with pytest.raises(gr.GranumError, match=cause):
        call()


def test_our_estimators_of_several_targets():
    table = pl.DataFrame({"x": X[:, 2], "big": LABELS[:, 2], "wide": LABELS[:, 3], "width": X[:, 3]})
    model = gr.MultiTarget(gr.NaiveBayes())
    assert "wide: accuracy" in gr.cross_validate(model, table, ["big", "wide"], 2)
    model.fit(table.select("x"), table.select("big", "wide"))
    each = model.score_each(table, table.select("big", "wide"))
    assert gr.evaluate(model, table, ["wide", "big"])["big: accuracy"] == pytest.approx(each["big"])
    assert gr.evaluate(model.fit(table.select("x"), table["big"]), table, "big")["accuracy"] == pytest.approx(
        each["big"]
    )


def test_a_model_from_fit_is_scored_as_it_reads_its_target():
    tags = [";".join(name for name, has in zip("ab", row[2:], strict=True) if has) or None for row in LABELS]
    table = pl.DataFrame({"x": X[:, 2], "tags": tags, "a": LABELS[:, 2], "b": LABELS[:, 3]})
    options = {"learner": gr.NaiveBayes(), "blank": "no-label"}
    by_text = gr.evaluate(gr.fit(table.select("x", "tags"), "tags", **options), table)
    assert (by_text.task, by_text.n_rows) == ("multilabel", 150)
    assert by_text == pytest.approx(dict(gr.evaluate(gr.fit(table.drop("tags"), ["a", "b"], **options), table)))
    flagged = {"x": X[:, 2], "flag": ["!" if code == 0 else None for code in CODES]}
    scores = gr.evaluate(gr.fit(flagged, "flag", **options), flagged)
    assert (scores.n_rows, scores.notes) == (150, ("The positive class is '!'.",))
