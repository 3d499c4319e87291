"""scikit-learn's protocol, saving, and errors."""

import inspect
import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import check_estimator

import granum as gr
from tests.contract.subjects import (
    PUBLIC,
    assert_same,
    draws_its_answers,
    each,
    has,
    mixed,
    numeric,
    outputs,
    randomised,
    supervised,
    takes_blank_labels,
    weighted,
)


def excused(model):
    """The checks that contradict the contract, or that ask a randomised learner for weight equivalence."""
    reasons = {}
    if randomised(model):
        for form in ("dense", "sparse"):
            reasons[f"check_sample_weight_equivalence_on_{form}_data"] = "repeating rows changes the random draws"
    if takes_blank_labels(model):
        reasons["check_supervised_y_no_nan"] = "a blank label means unlabelled"
    if hasattr(model, "memberships"):
        reasons["check_classifiers_multilabel_output_format_predict_proba"] = "a membership may be exactly 0 or 1"
    if draws_its_answers(model):
        reasons["check_classifiers_train"] = "it does not always predict the likeliest class"
    return reasons


def test_the_public_estimators_are_discovered():
    assert {gr.RandomForestClassifier, gr.RandomForestRegressor} <= set(map(type, PUBLIC))


@each()
@pytest.mark.filterwarnings("ignore::granum.GranumWarning", "ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
def test_scikit_learns_checks(model):
    if has("unlabeled")(model):
        model.set_params(unlabeled=None)  # the checks use -1 as a class
    results = check_estimator(model, expected_failed_checks=excused(model), on_fail=None)
    failures = [f"{r['check_name']}: {r['exception']!r:.400}" for r in results if r["status"] == "failed"]
    assert not failures, "\n".join(failures)
    assert sum(result["status"] == "passed" for result in results) > 30


@each(supervised)
def test_works_in_a_pipeline_inside_a_search(model):
    columns, y = mixed(model)
    table = pd.DataFrame(columns)
    pipeline = make_pipeline(FunctionTransformer(), model)
    choices = [{"size": "ignored"}, None]
    search = GridSearchCV(pipeline, {f"{pipeline.steps[-1][0]}__roles": choices}, cv=2, error_score="raise")
    assert search.fit(table, y).best_index_ == 1
    assert_same(outputs(search, table), outputs(model.fit(table, y), table))


@each()
def test_survives_pickle_and_joblib(model, tmp_path):
    X, y = mixed(model)
    expected = outputs(model.fit(X, y), X)
    joblib.dump(model, tmp_path / "model.joblib")
    assert_same(outputs(pickle.loads(pickle.dumps(model)), X), expected)
    assert_same(outputs(joblib.load(tmp_path / "model.joblib", mmap_mode="r"), X), expected)


@each(among=PUBLIC)
@pytest.mark.parametrize("table", [mixed, numeric])
def test_a_saved_model_predicts_bit_for_bit_the_same(model, table, tmp_path):
    X, y = table(model)
    model.fit(X, np.array(["low", "mid", "high"], object)[y] if is_classifier(model) else y)
    gr.save(model, tmp_path / "model.granum")
    loaded = gr.load(tmp_path / "model.granum")
    assert (type(loaded), repr(loaded), loaded.schema_) == (type(model), repr(model), model.schema_)
    assert_same(outputs(loaded, X), outputs(model, X))


@each(among=PUBLIC)
def test_a_callable_is_refused_by_name_before_anything_is_written(model, tmp_path):
    model.fit(*numeric(model)).set_params(roles=len)
    with pytest.raises(gr.GranumError, match=r"roles.*len"):
        gr.save(model, tmp_path / "model.granum")
    assert list(tmp_path.iterdir()) == []


@each()
def test_a_model_keeps_nothing_of_a_column_that_it_sets_aside(model):
    columns, y = mixed(model)
    columns["email"] = [f"person{row}@example.org" for row in range(len(y))]
    with pytest.warns(gr.GranumWarning, match="email"):
        model.fit(columns, y)
    assert b"example.org" not in pickle.dumps(model)


@each(has("random_state"))
def test_the_default_seed_is_zero(model):
    assert model.random_state == 0


@each(among=PUBLIC)
def test_every_parameter_is_documented_and_checked(model):
    X, y = numeric(model)
    for name in inspect.signature(type(model)).parameters:
        assert name in inspect.getdoc(type(model))
        with pytest.raises(gr.GranumError, match=f"(?s){name}.*nonsense"):
            clone(model).set_params(**{name: "nonsense"}).fit(X, y)


@each()
def test_an_unfitted_model_says_so(model):
    with pytest.raises(NotFittedError):
        outputs(model, numeric(model)[0])


@each()
def test_a_failed_fit_changes_nothing(model):
    X, y = numeric(model)
    unusable = {"day": ["01/02/2024", "03/04/2024"] * (len(y) // 2)}
    with pytest.raises(gr.GranumError, match="day"):
        model.fit(unusable, y)
    assert vars(model).keys() == vars(clone(model)).keys()
    expected = outputs(model.fit(X, y), X)
    with pytest.raises(gr.GranumError, match="day"):
        model.fit(unusable, y + 1)
    assert_same(outputs(model, X), expected)


@each()
def test_a_second_fit_forgets_the_first(model):
    X, y = numeric(model)
    fresh = clone(model).fit(X, y)
    model.fit(*mixed(model)).fit(X, y)
    assert not hasattr(model, "feature_names_in_")
    assert_same(outputs(model, X), outputs(fresh, X))


@each(supervised)
@pytest.mark.parametrize("n_targets", [0, 119, 121])
def test_a_target_of_the_wrong_length_is_refused_with_both_sizes(model, n_targets):
    X, y = numeric(model)
    with pytest.raises(gr.GranumError, match=f"(?=.*120)(?=.*{n_targets})"):
        model.fit(X, np.resize(y, n_targets))


@each(weighted)
@pytest.mark.parametrize("weights", [np.ones(7), np.ones((120, 2)), [-1] * 120, [np.nan] * 120, [0] * 120, ["a"] * 120])
def test_bad_weights_are_refused_by_name(model, weights):
    with pytest.raises(gr.GranumError, match="sample_weight"):
        model.fit(*numeric(model), sample_weight=weights)


@each()
@pytest.mark.parametrize("shape", [(5, 3), (5, 5), (5, 0), (4,), (5, 2, 2), ()])
def test_rows_of_the_wrong_shape_are_refused(model, shape):
    model.fit(*numeric(model))
    with pytest.raises(gr.GranumError, match=r"shape|features"):
        outputs(model, np.zeros(shape))


@each()
def test_no_rows_cannot_be_fitted_and_give_no_predictions(model):
    X, y = numeric(model)
    with pytest.raises(gr.GranumError, match="no rows"):
        model.fit(X[:0], y[:0])
    expected = {method: values[:0] for method, values in outputs(model.fit(X, y), X).items()}
    assert_same(outputs(model, X[:0]), expected)
