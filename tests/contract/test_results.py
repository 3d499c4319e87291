"""Labels, exactness, probabilities and weights."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone, is_classifier, is_clusterer, is_regressor

import granum as gr
from tests.contract.subjects import (
    assert_same,
    draws_its_answers,
    each,
    has,
    mixed,
    numeric,
    offers,
    outputs,
    randomised,
    supervised,
    takes_blank_labels,
    target_for,
    weighted,
)

LABELS = {
    "text": np.array(["a", "b ", "\u00e9"]),
    "objects": np.array(["007", "7", "NA"], object),
    "from-minus-one": np.array([-1, 0, 1], np.int8),
    "huge": np.array([2**62, 2**62 + 1, 2**62 + 2]),
    "floats": np.array([2.0, 4.0, 8.0], np.float32),
    "dates": np.array(["2020-01-01", "2021-01-01", "2022-01-01"], "M8[us]"),
}


@each(is_classifier)
@pytest.mark.parametrize("labels", LABELS.values(), ids=LABELS)
def test_labels_come_back_as_they_went_in_and_do_not_change_the_model(model, labels):
    X, codes = numeric(model)
    if has("oob_score")(model):
        model.set_params(oob_score=True, n_estimators=40)
    if has("unlabeled")(model):
        model.set_params(unlabeled=None)
    plain = clone(model).fit(X, codes)
    model.fit(X, labels[codes])
    np.testing.assert_array_equal(model.classes_, labels, strict=True)
    np.testing.assert_array_equal(model.predict(X), labels[plain.predict(X)], strict=True)
    assert model.score(X, labels[codes]) == plain.score(X, codes)
    assert getattr(model, "oob_score_", None) == getattr(plain, "oob_score_", None)


@each(is_classifier)
def test_the_order_of_classes_does_not_depend_on_their_frequency(model):
    X, codes = numeric(model)
    for y in (codes == 0, codes != 0):
        assert model.fit(X, pl.Series(y)).classes_.tolist() == [False, True]
        assert model.predict(X).dtype == bool


@each(supervised, lambda model: not takes_blank_labels(model))
def test_a_blank_label_is_refused_with_a_way_out(model):
    X, y = numeric(model)
    for wrap in (list, pd.Series, pl.Series):
        with pytest.raises(gr.GranumError, match=r"1 of 120 rows.*unlabelled.*granum\.fit"):
            model.fit(X, wrap([*y[:-1].tolist(), None]))


@each(is_classifier)
@pytest.mark.parametrize("wrap", [list, np.array, pd.Series])
def test_minus_one_among_text_labels_is_refused(model, wrap):
    X, codes = numeric(model)
    with pytest.raises(gr.GranumError, match=r"-1.*blank"):
        model.fit(X, wrap([("cat", "dog", -1)[code] for code in codes]))


@each(supervised)
def test_unlabelled_rows_are_not_scored_as_mistakes(model):
    X, y = numeric(model)
    model.fit(X, y)
    assert model.score(X, [*y[:60], *[None] * 60]) == model.score(X[:60], y[:60])


@each(supervised)
@pytest.mark.parametrize("table", [numeric, mixed])
def test_it_learns(model, table):
    X, y = table(model, n_rows=400)
    X = pd.DataFrame(X)
    assert model.fit(X[:300], y[:300]).score(X[300:], y[300:]) > 0.5


@each()
def test_a_large_shift_changes_nothing(model):
    X, y = numeric(model)
    shift = np.array([1.7e9, 0, 0, 0])
    far = X + shift
    expected = outputs(clone(model).fit(far - shift, y), far - shift)
    assert_same(outputs(model.fit(far, y), far), expected, tolerance=1e-5)


@each(supervised)
@pytest.mark.parametrize("column", [np.arange(120) * 1e-9, np.arange(120) + 1.7e9, np.arange(120) + 2**60])
def test_close_values_are_told_apart(model, column):
    y = target_for(model, np.arange(120.0))
    y = y > 0 if is_classifier(model) else y  # no line sets a middle class against the rest
    assert model.fit(column[:, None], y).score(column[:, None], y) > 0.85


@each(supervised)
def test_the_scale_of_one_column_does_not_drown_the_others(model):
    X, y = numeric(model, n_rows=400)
    X[:, 3] = 1.7e9 + X[:, 3] * 1e8
    assert model.fit(X[:300], y[:300]).score(X[300:], y[300:]) > 0.6


@each()
@pytest.mark.parametrize("table", [numeric, mixed])
def test_a_rows_prediction_does_not_depend_on_its_batch(model, table):
    X, y = table(model)
    X = pd.DataFrame(X)
    whole = outputs(model.fit(X, y), X)
    for rows in ([0], [3], [8], [119], list(range(100, 3, -3)), [5] * 70):
        assert_same(outputs(model, X.iloc[rows]), {method: values[rows] for method, values in whole.items()})


@each(is_classifier, offers("predict_proba"))
def test_probabilities_are_finite_sum_to_one_and_agree_with_predict(model):
    X, _ = numeric(model, n_rows=60)
    X = np.rint(X)  # repeated rows with noisy labels, so that votes tie
    model.fit(X, np.random.default_rng(0).integers(0, 3, len(X)))
    rows = np.vstack([X, X + 0.5, X * 1e6, np.full((1, 4), np.nan)])
    probabilities = model.predict_proba(rows)
    assert probabilities.shape == (len(rows), 3)
    assert (probabilities >= 0).all()
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-9)
    if not draws_its_answers(model):
        np.testing.assert_array_equal(model.predict(rows), model.classes_[probabilities.argmax(axis=1)])


@each(is_classifier, offers("predict_proba"), offers("_fit_encoded"), lambda model: not has("task")(model))
@pytest.mark.parametrize("present", [[0, 2], [1]])
def test_a_class_absent_from_a_shared_table_keeps_its_column(model, present):
    X, codes = numeric(model)
    table = clone(model).fit(X, codes)._encode(X)
    rows = np.flatnonzero(np.isin(codes, present))
    model._fit_encoded(table.take(rows), codes[rows].astype(np.int32), None, np.array(["a", "b", "c"]))
    probabilities = model.predict_proba(table)
    np.testing.assert_array_equal(probabilities, model.predict_proba(X))
    np.testing.assert_allclose(probabilities[:, present].sum(axis=1), 1, atol=0.05)
    np.testing.assert_allclose(probabilities.sum(axis=1), np.ones(len(X)))


@each(is_regressor)
def test_a_shifted_target_shifts_the_predictions(model):
    X, y = numeric(model)
    far = y + 1.7e9
    expected = clone(model).fit(X, far - 1.7e9).predict(X)
    np.testing.assert_allclose(model.fit(X, far).predict(X) - 1.7e9, expected, atol=1e-4)


@each(weighted)
def test_zero_weight_equals_dropping_the_row(model):
    columns, y = mixed(model)
    table, weights = pd.DataFrame(columns), np.random.default_rng(0).integers(0, 4, len(y)).astype(float)
    kept = weights > 0
    table.loc[~kept, ["size", "shop", "comment"]] = [1e12, "closed", "words that no other row has"]
    y[~kept] = 99
    expected = clone(model).fit(table[kept], y[kept], sample_weight=weights[kept])
    model.fit(table, y, sample_weight=weights)
    assert model.schema_ == expected.schema_
    assert_same(outputs(model, table[kept]), outputs(expected, table[kept]))


@each(weighted, is_clusterer)
def test_rows_without_weight_still_get_their_cluster(model):
    X, _ = numeric(model)
    model.fit(X, sample_weight=np.arange(len(X)) % 3)
    np.testing.assert_array_equal(model.labels_, model.predict(X))


@each(weighted, has("oob_score"))
def test_out_of_bag_results_line_up_with_the_users_rows(model):
    X, y = numeric(model)
    weights = np.arange(len(y)) % 3
    model.set_params(oob_score=True, n_estimators=40)
    expected = clone(model).fit(X[weights > 0], y[weights > 0], sample_weight=weights[weights > 0])
    model.fit(X, y, sample_weight=weights)
    name = "oob_decision_function_" if is_classifier(model) else "oob_prediction_"
    np.testing.assert_array_equal(getattr(model, name)[weights > 0], getattr(expected, name))


@each(weighted, lambda model: not randomised(model))
def test_an_integer_weight_equals_repeating_the_row(model):
    columns, y = mixed(model)
    table, weights = pd.DataFrame(columns), np.random.default_rng(0).integers(0, 4, len(y))
    model.set_params(roles={"comment": "text"})
    rows = np.repeat(np.arange(len(y)), weights)
    expected = outputs(clone(model).fit(table.iloc[rows], y[rows]), table)
    assert_same(outputs(model.fit(table, y, sample_weight=weights), table), expected, tolerance=1e-6)


@each(weighted, supervised)
@pytest.mark.parametrize("total", [1.0, 1.01, 1e12])
def test_weights_of_any_total_decide_between_rows_that_disagree(model, total):
    X, y = numeric(model)
    weights = np.repeat([100.0, 1.0], len(y))
    model.fit(np.vstack([X, X]), np.concatenate([y, y[::-1]]), sample_weight=weights * total / weights.sum())
    assert model.score(X, y) > 0.7


@each(has("class_weight"), weighted)
def test_a_class_weight_equals_weighting_the_rows_of_that_class(model):
    X, y = numeric(model)
    for class_weight, factors in (({0: 4, 2: 0.5}, [4, 1, 0.5]), ("balanced", len(y) / 3 / np.bincount(y))):
        expected = outputs(clone(model).fit(X, y, sample_weight=np.take(factors, y)), X)
        assert_same(outputs(clone(model).set_params(class_weight=class_weight).fit(X, y), X), expected)
