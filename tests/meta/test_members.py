"""The handling of members, through the least wrapper that there could be."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import granum as gr
from granum.learners.base import Classifier
from granum.meta.members import Wrapper, draw_counts


class Single(Wrapper, Classifier):
    def __init__(self, estimator, shares=None, roles=None):
        self._keep(locals())

    def _fit(self, table, y, weights):
        weights = weights if self.shares is None else np.asarray(self.shares, float)
        self.member_ = self._fit_member(self.estimator, table, y, weights, self.classes_, seed=0)

    def _predict_proba(self, table):
        return self._member_probabilities(self.member_, table, len(self.classes_))


class Recorder(ClassifierMixin, BaseEstimator):
    """Takes no weights and gives no probabilities."""

    def fit(self, X, y):
        self.X_, self.y_, self.classes_ = X, y, np.unique(y)
        return self

    def predict(self, X):
        return np.full(X.shape[0], self.classes_[-1])


TABLE = pd.DataFrame({"size": [1.0, 2.0, None, 7.0, 8.0, 9.0] * 5, "shop": ["n", "n", "s", "s", "e", "e"] * 5})
LABELS = np.array(["a", "a", "b", "b", "c", "c"] * 5)


def test_our_learner_shares_the_encoding_and_its_roles_count():
    model = Single(gr.RandomForestClassifier(3, roles={"size": "ignored"})).fit(TABLE, LABELS)
    assert model.member_.schema_ is model.schema_
    assert [column.role for column in model.schema_.columns] == ["ignored", "category"]
    assert model.score(TABLE, LABELS) == 1


def test_a_foreign_estimator_gets_a_finite_matrix():
    model = Single(Recorder()).fit(TABLE, LABELS)
    assert model.member_.X_.shape == (30, 5)
    assert np.isfinite(model.member_.X_).all()
    assert model.predict_proba(TABLE[:2]).tolist() == [[0, 0, 1]] * 2
    assert model.predict(TABLE[:0]).shape == (0,)


@pytest.mark.parametrize("wrap", [lambda member: member, Single])
def test_a_pipeline_gets_the_users_table_and_weights(wrap):
    pipeline = make_pipeline(make_column_transformer((OneHotEncoder(), ["shop"])), LogisticRegression())
    weights = np.arange(30) % 4
    model = Single(wrap(pipeline)).fit(TABLE, LABELS, sample_weight=weights)
    pipeline.fit(TABLE, LABELS, logisticregression__sample_weight=weights)
    np.testing.assert_allclose(model.predict_proba(TABLE), pipeline.predict_proba(TABLE), atol=1e-6)
    assert not any(isinstance(value, pd.DataFrame) for value in vars(model).values())


@pytest.mark.parametrize("wrap", [list, pd.Series, np.array])
def test_a_pipeline_may_take_what_is_no_table(wrap):
    texts = wrap(["good food", "bad food", "very good", "so bad"])
    model = Single(make_pipeline(CountVectorizer(), MultinomialNB())).fit(texts, [1, 0, 1, 0])
    assert model.predict(wrap(["bad", "good"])).tolist() == [0, 1]


def test_a_member_without_weights_gets_repeated_or_drawn_rows():
    X, y = np.arange(4.0)[:, None], [0, 1, 0, 1]
    assert Single(Recorder(), [2, 1, 0, 3]).fit(X, y).member_.X_.ravel().tolist() == [0, 0, 1, 3, 3, 3]
    drawn = Single(Recorder(), np.tile([0.1, 0.3, 0, 0.6], 500)).fit(np.tile(X, (500, 1)), y * 500).member_.X_
    np.testing.assert_allclose(np.bincount(drawn.ravel().astype(int)) / len(drawn), [0.1, 0.3, 0, 0.6], atol=0.04)


@pytest.mark.parametrize("present", [["a", "c"], ["b"]])
def test_classes_that_a_member_never_saw_keep_their_columns(present):
    model = Single(LogisticRegression(), np.isin(LABELS, present)).fit(TABLE, LABELS)
    np.testing.assert_allclose(model.predict_proba(TABLE)[:, np.isin(model.classes_, present)].sum(axis=1), 1)


def test_a_foreign_class_weight_names_the_users_labels():
    model = Single(LogisticRegression(class_weight={"a": 1e-6, "b": 1, "c": 1})).fit(TABLE, LABELS)
    assert "a" not in model.predict(TABLE)


def test_a_row_without_weight_is_never_drawn():
    counts = draw_counts(np.array([0, 1e-300, 0, 3e-300, 0]), 4000, np.random.default_rng(0))
    assert counts[::2].sum() == 0
    assert abs(counts[1] - 1000) < 100
