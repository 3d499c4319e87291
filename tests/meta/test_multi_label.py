import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn import multioutput
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import granum as gr
from granum.meta.label_wrapper import best_f1_threshold

WRAPPERS = [gr.LabelPowerset, gr.BinaryRelevance, gr.LabelCopy, gr.ClassifierChain]
every = pytest.mark.parametrize("kind", WRAPPERS)
IDS, SETS = [[1], [2], [3], [4]], [["A"], ["B"], ["A", "B"], ["A", "B"]]
NAMES = ["up", "both", "right", "rare"]


def labelled(n_rows=200, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, 4))
    noisy = X + random.normal(0, 0.5, X.shape)
    Y = [noisy[:, 0] > 0, noisy[:, 0] + noisy[:, 1] > 0, noisy[:, 1] > 0, X[:, 2] + 3 * (noisy - X)[:, 2] > 2.2]
    return X, np.column_stack(Y).astype(np.int64)


def as_lists(Y):
    return [sorted(name for name, has in zip(NAMES, row, strict=True) if has) for row in Y]


class Witness(ClassifierMixin, BaseEstimator):
    def fit(self, X, y, sample_weight=None):
        self.ids_, self.y_, self.weights_, self.classes_ = X[:, 0].tolist(), y.tolist(), sample_weight, np.unique(y)
        return self

    def predict(self, X):
        return np.zeros(len(X))


def test_each_transformation_gives_the_chapters_table():
    powerset = gr.LabelPowerset(Witness()).fit(IDS, SETS)
    assert powerset.label_sets_.toarray()[powerset.estimator_.y_].tolist() == [[1, 0], [0, 1], [1, 1], [1, 1]]
    assert powerset.estimator_.y_ == [0, 1, 2, 2]
    assert [own.y_ for own in gr.BinaryRelevance(Witness()).fit(IDS, SETS).estimators_] == [[1, 0, 1, 1], [0, 1, 1, 1]]
    copied = gr.LabelCopy(Witness(), weighted=True).fit([*IDS, [5]], [*SETS, []]).estimator_
    assert (copied.ids_, copied.y_) == ([1, 2, 3, 3, 4, 4], [0, 1, 0, 1, 0, 1])
    assert copied.weights_.tolist() == [1, 1, 0.5, 0.5, 0.5, 0.5]
    assert gr.LabelPowerset(DummyClassifier()).fit(IDS, SETS).predict_proba([[9]]).tolist() == [[0.75, 0.75]]


def test_copies_keep_the_labels_with_half_the_largest_probability():
    model = gr.LabelCopy(DummyClassifier()).fit([[0]] * 7, [["a"]] * 4 + [["b"]] * 2 + [["c"]])
    assert model.predict([[0]]).tolist() == [["a", "b"]]


@pytest.mark.parametrize("base", [LogisticRegression(), make_pipeline(StandardScaler(), LogisticRegression())])
@pytest.mark.parametrize("wrap", [np.asarray, lambda X: pd.DataFrame(X, columns=list("abcd"))])
def test_scores_agree_with_scikit_learns_wrappers(base, wrap):
    X, Y = labelled()
    for ours, theirs in [
        (gr.BinaryRelevance(base), OneVsRestClassifier(base)),
        (gr.ClassifierChain(base, order=[2, 0, 3, 1]), multioutput.ClassifierChain(base, order=[2, 0, 3, 1])),
    ]:
        ours.fit(wrap(X), Y), theirs.fit(X, Y)
        np.testing.assert_allclose(ours.predict_proba(wrap(X)), theirs.predict_proba(X), atol=1e-9)
        np.testing.assert_array_equal(ours.predict(wrap(X)), theirs.predict(X))


@pytest.mark.parametrize("wrap", [np.asarray, sparse.csr_array])
def test_our_members_give_what_they_give_in_scikit_learns_wrappers(wrap):
    X, Y = labelled()
    base = gr.LogisticRegression(tol=1e-12)
    for ours, theirs in [(gr.BinaryRelevance, OneVsRestClassifier), (gr.ClassifierChain, multioutput.ClassifierChain)]:
        expected = theirs(base).fit(wrap(X), Y).predict_proba(wrap(X))
        np.testing.assert_allclose(ours(base).fit(wrap(X), Y).predict_proba(wrap(X)), expected, atol=1e-5)


def test_an_estimator_without_probabilities_decides_by_its_margin():
    X, Y = labelled()
    model = gr.BinaryRelevance(LinearSVC()).fit(X, Y)
    assert not hasattr(model, "predict_proba")
    np.testing.assert_array_equal(model.predict(X), OneVsRestClassifier(LinearSVC()).fit(X, Y).predict(X))


@every
def test_labels_go_back_in_the_form_that_they_came_in(kind, tmp_path):
    X, Y = labelled(80)
    expected = kind().fit(X, Y).predict(X)
    columns = dict(zip(NAMES, Y.T, strict=True))
    for y in (
        Y.astype(bool),
        sparse.csr_array(Y),
        columns,
        pd.DataFrame(columns),
        pl.DataFrame(columns),
        pa.table(columns),
    ):
        gr.save(kind().fit(X, y), tmp_path / "model.granum")
        model = gr.load(tmp_path / "model.granum")
        said = model.predict(X)
        assert (type(said), getattr(said, "dtype", None)) == (type(y), getattr(y, "dtype", None))
        cells = said.toarray() if sparse.issparse(y) else said if hasattr(y, "dtype") else [said[n] for n in NAMES]
        np.testing.assert_array_equal(cells, expected if hasattr(y, "dtype") else expected.T)
        assert model.score(X, y) == (expected == Y).all(axis=1).mean()
    if kind is not gr.ClassifierChain:  # whose order follows the sorted names
        for wrap in (list, pd.Series, pl.Series, lambda lists: pl.DataFrame({"tags": lists})):
            model = kind().fit(X, wrap(as_lists(Y)))
            assert model.predict(X).tolist() == as_lists(expected)
            assert model.score(X, as_lists(Y)) == (expected == Y).all(axis=1).mean()


def test_items_of_lists_keep_their_type_and_a_list_of_one_is_a_set():
    model = gr.BinaryRelevance(gr.DecisionTreeClassifier(pruning=None)).fit(IDS * 3, [[10], [2], [2, 10], []] * 3)
    assert model.predict(IDS).tolist() == [[10], [2], [2, 10], []]
    assert model.score(IDS, [[10], [2, 7], None, []]) == pytest.approx(2 / 3)
    assert gr.BinaryRelevance().fit(IDS, [["a"], ["a"], ["b"], ["b"]]).predict([[0]]).tolist() == [["a"]]


@every
@pytest.mark.parametrize("base", [gr.DecisionTreeClassifier(), gr.NaiveBayes(), LogisticRegression()])
def test_a_mixed_table_with_gaps_and_constant_labels_is_taken(kind, base):
    X, Y = labelled(150)
    table = {"a": [None, *X[1:, 0]], "label up": np.where(X[:, 1] > 0, "high", "low"), "c": X[:, 2]}
    y = pd.DataFrame(Y, columns=NAMES).assign(never=0, always=int(kind is not gr.LabelCopy))
    said = kind(base).fit(table, y).predict(table)
    assert not said["never"].any()
    assert (said["right"] == y["right"]).mean() > 0.65


def test_a_blank_cell_is_left_out_of_its_label_alone():
    X, Y = labelled()
    blanked = np.where((np.arange(200) % 3 == 0)[:, None] & (np.arange(4) == 1), np.nan, Y)
    scores, known = gr.BinaryRelevance().fit(X, blanked).predict_proba(X), ~np.isnan(blanked[:, 1])
    for j, rows in ((0, slice(None)), (1, known)):
        expected = gr.LogisticRegression().fit(X[rows], Y[rows, j]).predict_proba(X)[:, 1]
        np.testing.assert_allclose(scores[:, j], expected, atol=2e-3)
    with pytest.raises(gr.GranumError, match=r"blank cells.*BinaryRelevance"):
        gr.LabelPowerset().fit(X, blanked)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([["A"], None, ["B"], []], "1 of 4 rows.*unlabelled"),
        (np.array([[0, 2]] * 4), "MultiTarget"),
        ([[]] * 4, "Every list in y is empty"),
        (np.eye(3), "same rows"),
    ],
)
def test_bad_labels_are_refused(y, message):
    with pytest.raises(gr.GranumError, match=message):
        gr.BinaryRelevance().fit(IDS, y)


def test_rows_without_weight_leave_no_label_behind():
    model = gr.BinaryRelevance().fit([*IDS, [5]], [*SETS, ["C"]], sample_weight=[1, 1, 1, 1, 0])
    assert model.classes_.tolist() == ["A", "B"]


def test_a_chain_takes_its_order_by_name():
    X, Y = labelled()
    y = pd.DataFrame(Y, columns=NAMES)
    assert gr.ClassifierChain(order=NAMES[::-1]).fit(X, y).order_.tolist() == [3, 2, 1, 0]
    with pytest.raises(gr.GranumError, match="order must hold each of"):
        gr.ClassifierChain(order=["up", "up", "right", "rare"]).fit(X, y)


def test_the_best_threshold_equals_a_search_over_all():
    random = np.random.default_rng(0)
    scores, weights = random.integers(0, 12, 60) / 12, random.random(60)
    truth = random.random(60) < scores
    best = max(f1_score(truth, scores >= cut, sample_weight=weights) for cut in np.unique(scores))
    assert f1_score(truth, scores > best_f1_threshold(scores, truth, weights), sample_weight=weights) == best


@every
def test_tuned_thresholds_find_a_rare_label_in_new_rows(kind):
    (X, Y), (new, truth) = labelled(600), labelled(3000, seed=1)
    plain, tuned = (kind(threshold=threshold).fit(X, Y) for threshold in (None, "macro_f1"))
    if kind is not gr.LabelCopy:
        assert f1_score(truth[:, 3], tuned.predict(new)[:, 3]) > f1_score(truth[:, 3], plain.predict(new)[:, 3]) + 0.1
    assert len(set(tuned.thresholds_)) == 4
    assert len(set(kind(threshold="micro_f1").fit(X, Y).thresholds_)) == 1


def test_thresholds_are_tuned_on_rows_that_were_held_out():
    X, Y = labelled(300)
    noise = np.random.default_rng(0).permutation(Y)[:, :2]
    model = gr.BinaryRelevance(gr.KNeighborsClassifier(1), threshold="micro_f1").fit(X, noise)
    assert model.predict(X).all()  # its own rows would say that it is never wrong


def test_the_summary_counts_each_cost():
    costs = gr.LabelCopy().fit([*IDS, [5]], [*SETS, []]).summary()
    assert (costs.n_sets, costs.n_lone_sets, costs.n_copies, costs.n_empty) == (4, 3, 6, 1)
    assert (costs.imbalance, costs.dependent) == ({"A": 1.5, "B": 1.5}, [])
    X, Y = labelled()
    costs = gr.BinaryRelevance().fit(X, pd.DataFrame(Y, columns=NAMES)).summary()
    found = {frozenset(pair): correlation for *pair, correlation in costs.dependent}
    assert found.keys() == {frozenset(["up", "both"]), frozenset(["right", "both"])}
    assert found[frozenset(["up", "both"])] == pytest.approx(np.corrcoef(Y.T)[0, 1])
    assert "ignores the dependence in 2 of 6 pairs" in repr(costs)


@pytest.mark.parametrize("form", ["matrix", "frame", "lists"])
def test_a_label_is_added_and_the_old_scores_do_not_move(form):
    X, Y = labelled()
    frame = pd.DataFrame(Y, columns=NAMES)
    old, new, whole = {
        "matrix": (Y[:, :3], Y[:, 3], Y),
        "frame": (frame[NAMES[:3]], frame["rare"], frame),
        "lists": (as_lists(Y * [1, 1, 1, 0]), as_lists(Y), as_lists(Y)),
    }[form]
    model, expected = gr.BinaryRelevance().fit(X, old), gr.BinaryRelevance().fit(X, whole)
    labels, before = model.classes_, model.predict_proba(X)
    after = model.add_class(X, new).predict_proba(X)
    np.testing.assert_array_equal(after[:, np.isin(model.classes_, labels)], before)
    np.testing.assert_allclose(after, expected.predict_proba(X), atol=2e-3)
    assert model.classes_.tolist() == expected.classes_.tolist()
    assert model.score(X, model.predict(X)) == 1


def test_a_class_is_added_from_its_rows_and_some_others():
    X = np.random.default_rng(0).normal(size=(90, 2)) + np.repeat([[0, 6], [6, 0], [-6, -6]], 30, axis=0)
    y = np.repeat(["b", "c", "a"], 30)
    model = gr.BinaryRelevance().fit(X[:60], y[:60])
    with pytest.raises(gr.GranumError, match="rows that lack it"):
        model.add_class(X[60:], "a")
    with pytest.raises(gr.GranumError, match="already has"):
        model.add_class(X[:60], y[:60])
    assert model.add_class(X[::2], y[::2]).score(X, y) > 0.95


@pytest.mark.parametrize("model", [*(kind() for kind in WRAPPERS), gr.FuzzyRuleClassifier()], ids=repr)
def test_evaluation_understands_each_form(model):
    X, Y = labelled()
    for y in (pl.DataFrame(Y, schema=NAMES), sparse.csr_array(Y), as_lists(Y)):
        fitted = clone(model).fit(X, y)
        assert gr.evaluate(fitted, X, y)["exact_match"] == pytest.approx(fitted.score(X, y))
        assert 0.65 < gr.cross_validate(model, X, y, cv=2)["micro_f1"] < 0.95


class OneAtATime(gr.LogisticRegression):
    """A subclass is never fitted jointly."""


@pytest.mark.parametrize("kind", [gr.BinaryRelevance, gr.ClassifierChain])
@pytest.mark.parametrize("shape", ["mixed", "wide", "shifted"])
def test_a_joint_fit_equals_one_for_each_label(kind, shape, tmp_path):
    (X, Y), random = labelled(120), np.random.default_rng(1)
    words = [" ".join(random.choice(["good", "bad", "slow", "fine", "late", "very"], 5)) for _ in X]
    table = {
        "mixed": {"a": [None, *X[1:, 0]], "b": np.where(X[:, 1] > 0, "high", "low"), "c": words},
        "wide": np.hstack([X, random.normal(size=(120, 150))]),
        "shifted": X + 1.7e9,
    }[shape]
    weights, roles = random.integers(1, 4, 120), {"c": "text"} if shape == "mixed" else None
    joint, alone = (
        kind(base(tol=1e-10, C=3), roles=roles).fit(table, Y, weights) for base in (gr.LogisticRegression, OneAtATime)
    )
    gr.save(joint, tmp_path / "model.granum")
    np.testing.assert_allclose(
        gr.load(tmp_path / "model.granum").predict_proba(table), alone.predict_proba(table), atol=1e-5
    )
    assert joint.estimators_[2].coef_names_ == alone.estimators_[2].coef_names_


@pytest.mark.parametrize("scale", [1e-25, 1e-3, 1e5, 1e12, 1e25])
@pytest.mark.parametrize("wrap", [np.asarray, sparse.csr_array])
def test_a_joint_fit_holds_at_any_scale(scale, wrap):
    X, Y = labelled(120)
    X = wrap(X * scale * [1, 30, 1, 0.1])
    bases = gr.LogisticRegression(standardize=False), OneAtATime(standardize=False)
    np.testing.assert_allclose(*(gr.BinaryRelevance(base).fit(X, Y).predict_proba(X) for base in bases), atol=0.01)


@pytest.mark.parametrize("n_labels", [53, 54])
def test_sets_that_differ_in_one_label_are_told_apart(n_labels):
    Y = np.ones((4, n_labels), int)
    Y[1, 0] = Y[3, -1] = 0
    model = gr.LabelPowerset(Witness()).fit(IDS, Y)
    assert model.estimator_.y_ == [0, 1, 0, 2]
    np.testing.assert_array_equal(model.label_sets_.toarray(), Y[[0, 1, 3]])
