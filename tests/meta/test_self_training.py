import numpy as np
import pytest
from sklearn import linear_model, semi_supervised, svm
from sklearn.datasets import load_iris, make_classification
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

import granum as gr

X, Y = make_classification(200, 6, n_informative=4, n_classes=3, n_clusters_per_class=1, random_state=0)
MARKED = np.where(np.arange(200) < 30, Y, -1)


@pytest.mark.parametrize("base", [gr.LogisticRegression(), linear_model.LogisticRegression()], ids=["ours", "foreign"])
@pytest.mark.parametrize(
    "options", [{}, {"threshold": 0.0}, {"threshold": 0.95, "max_iter": 2}, {"criterion": "k_best", "max_iter": None}]
)
def test_it_takes_scikit_learns_rounds(base, options):
    model = gr.SelfTrainingClassifier(base, unlabeled=-1, **options).fit(X, MARKED)
    peer = semi_supervised.SelfTrainingClassifier(base, **options).fit(X, MARKED)
    assert (model.n_iter_, model.termination_condition_) == (peer.n_iter_, peer.termination_condition_)
    np.testing.assert_array_equal(model.labeled_iter_, peer.labeled_iter_)
    assert model.transduction_.tolist() == [None if label < 0 else label for label in peer.transduction_]
    np.testing.assert_allclose(model.predict_proba(X), peer.predict_proba(X), atol=1e-9)


def test_a_threshold_of_one_is_the_supervised_fit():
    forest = gr.RandomForestClassifier(n_estimators=5)
    model = gr.SelfTrainingClassifier(forest, threshold=1, unlabeled=-1).fit(X, MARKED)
    np.testing.assert_array_equal(model.predict_proba(X), forest.fit(X[:30], Y[:30]).predict_proba(X))


@pytest.mark.parametrize("base", [gr.LinearSVC(), gr.SVC(), svm.LinearSVC()])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_learner_without_probabilities_is_judged_by_its_margins(base, n_classes):
    rows = n_classes > Y
    model = gr.SelfTrainingClassifier(base, unlabeled=-1, max_iter=1).fit(X[rows], MARKED[rows])
    first = model.labeled_iter_ == 1
    assert np.mean(model.transduction_[first] == Y[rows][first]) > 0.75
    assert not hasattr(model, "predict_proba")
    assert model.decision_function(X).shape == ((200,) if n_classes == 2 else (200, 3))
    assert (model.labeled_iter_ < 0).any()


def test_a_pipeline_gets_the_texts_and_reaches_words_that_no_labelled_row_has():
    texts = ["goal goal", "vote vote", "goal goal match", "vote vote party", "match match", "party party"]
    base = make_pipeline(CountVectorizer(), MultinomialNB())
    model = gr.SelfTrainingClassifier(base).fit(texts, ["sport", "politics", *[None] * 4])
    assert model.labeled_iter_.tolist() == [0, 0, 1, 1, 2, 2]
    assert model.predict(["match", "party"]).tolist() == ["sport", "politics"]


def test_cross_validation_scores_the_labelled_rows_only():
    rows, y = load_iris(return_X_y=True)
    labels = np.where(np.arange(150) % 2, np.array(["a", "b", "c"], object)[y], None)
    assert cross_val_score(gr.SelfTrainingClassifier(), rows, labels, cv=gr.SemiRandomKFold()).mean() > 0.85


@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_foreign_learner_that_says_nan_is_named():
    with pytest.raises(gr.GranumError, match="LabelSpreading gave no probabilities"):
        gr.SelfTrainingClassifier(semi_supervised.LabelSpreading(), unlabeled=-1).fit(1000 * X, MARKED)
