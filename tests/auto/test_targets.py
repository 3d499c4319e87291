import numpy as np
import pandas as pd
import pytest

import granum as gr

RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.normal(size=(240, 3)), columns=list("abc"))
MARKS = (X > 0).astype(int).set_axis(["blue", "green", "red"], axis=1)
LISTS = [list(MARKS.columns[row > 0]) for row in MARKS.to_numpy()]
LINEAR = {"learner": "LogisticRegression"}


def test_labels_go_back_in_the_form_that_they_came_in():
    by_column = gr.fit(X.join(MARKS), list(MARKS), **LINEAR)
    assert (by_column.task_, by_column.classes_.tolist()) == ("multilabel", list(MARKS))
    assert by_column.scores_["micro_f1"] > 0.95
    said = by_column.predict(X)
    expected = [list(said.columns[row > 0]) for row in said.to_numpy()]
    assert gr.fit(X.assign(y=LISTS), "y", **LINEAR).predict(X).tolist() == expected
    for delimiter in (";", ", ", "|"):
        model = gr.fit(X.assign(y=list(map(delimiter.join, LISTS))), "y", blank="no-label", **LINEAR)
        assert model.predict(X).tolist() == list(map(delimiter.join, expected))
        np.testing.assert_array_equal(model.predict_proba(X), by_column.predict_proba(X))


@pytest.mark.parametrize(
    "names", [["Paris, France", "Lyon, France", "Paris, Texas"], ["low", "high, urgent", "high"], ["a|1", "b|1", "a|2"]]
)
def test_classes_with_a_delimiter_in_their_names_stay_classes(names):
    assert gr.fit(X.assign(y=names * 80), "y", **LINEAR).task_ == "classification"


def test_a_blank_can_be_a_class_or_a_missing_label():
    marked = np.where(X["a"] > 0, "x", None)
    model = gr.fit(X.assign(y=marked), "y", blank="class", **LINEAR)
    assert (model.classes_.tolist(), model.n_unlabelled_) == (["x", "(blank)"], 0)
    ticks = X.join(MARKS.replace(0, np.nan))
    with pytest.raises(gr.GranumError, match="'blue' holds only 1 and blanks"):
        gr.fit(ticks, list(MARKS))
    assert gr.fit(ticks, list(MARKS), blank="no-label", **LINEAR).scores_["micro_f1"] > 0.95


def test_mixed_targets_with_blanks(tmp_path):
    y = pd.DataFrame({"kind": np.where(X["a"] > 0, "up", "down"), "size": 3 * X["b"]}).mask(
        RANDOM.random((240, 2)) < 0.2
    )
    gr.save(gr.fit(X.join(y), ["kind", "size"]), tmp_path / "model.granum")
    model = gr.load(tmp_path / "model.granum")
    assert (model.task_, list(model.predict(X))) == ("multitask", ["kind", "size"])
    assert min(model.scores_["kind: accuracy"], model.scores_["size: r2"], model.score(X, y)) > 0.95
    assert [each is None for each in (*model.predict_proba(X), *model.predict_interval(X))] == [0, 1, 1, 0]


class TestDecisions:
    random = np.random.default_rng(1)
    X = random.normal(size=(8000, 2))
    y = np.where(X[:, 0] + random.normal(size=8000) > 1.8, "fraud", "fine")

    def fit(self, **options):
        return gr.AutoModel(**LINEAR, **options).fit(self.X[:2000], self.y[:2000])

    @pytest.mark.parametrize(
        "rule",
        [
            {"threshold": 0.2},
            {"costs": {"fraud": 4}},
            {"costs": {("fine", "fraud"): 0.25}},
            {"costs": [[0, 1], [4, 0]]},
        ],
    )
    def test_costs_and_thresholds_are_bayes_rule(self, rule):
        model = self.fit(**rule)
        np.testing.assert_array_equal(model.predict(self.X) == "fraud", model.predict_proba(self.X)[:, 1] >= 0.2)

    def test_a_wanted_recall_holds_on_new_rows_and_is_scored(self):
        model = self.fit(recall=0.9)
        found = model.predict(self.X[2000:])[self.y[2000:] == "fraud"] == "fraud"
        assert [found.mean(), model.scores_["recall"]] == pytest.approx([0.9, 0.9], abs=0.04)

    @pytest.mark.parametrize("metric", ["f1", "balanced_accuracy"])
    def test_a_metric_sets_the_rule_that_serves_it(self, metric):
        scores = self.fit(metric=metric).scores_
        assert next(iter(scores)) == metric
        assert scores[metric] > self.fit().scores_[metric] + 0.05

    @pytest.mark.parametrize(
        ("options", "cause"),
        [
            ({"positive": "froud"}, "the classes are"),
            ({"recall": 0.9, "threshold": 0.5}, "Give one"),
            ({"costs": {"fraud": -1}}, "number from 0"),
            ({"metric": "rmse"}, "does not suit"),
        ],
    )
    def test_a_wrong_wish_is_named(self, options, cause):
        with pytest.raises(gr.GranumError, match=cause):
            self.fit(**options)
