"""Classifiers that accept rows without a label."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone

import granum as gr
from tests.contract.subjects import assert_same, each, has, numeric, outputs, weighted

semi_supervised = has("unlabeled")
NAMES = np.array(["a", "b", "c"], object)


def hide(labels, mark=None):
    return [mark if row % 3 else label for row, label in enumerate(labels.tolist())]


@each(semi_supervised)
def test_every_kind_of_blank_means_unlabelled(model):
    X, y = numeric(model)
    expected = outputs(clone(model).fit(X, hide(y)), X)
    assert np.mean(expected["predict"] == y) > 0.6
    for labels in (np.array(hide(y, np.nan)), pd.Series(hide(y), dtype="Int64"), pl.Series(hide(y))):
        assert_same(outputs(model.fit(X, labels), X), expected)
    for blank in (None, "", " "):
        np.testing.assert_array_equal(model.fit(X, hide(NAMES[y], blank)).predict(X), NAMES[expected["predict"]])


@each(semi_supervised)
def test_minus_one_is_never_guessed_at(model):
    X, y = numeric(model)
    with pytest.raises(gr.GranumError, match=r"80 of 120.*unlabeled=-1.*unlabeled=None"):
        model.fit(X, hide(y, -1))
    assert model.fit(X, hide(y - 1)).classes_.tolist() == [-1, 0, 1]
    assert model.score(X, y - 1) > 0.6
    assert model.set_params(unlabeled=None).fit(X, y - 1).classes_.tolist() == [-1, 0, 1]


@each(semi_supervised)
@pytest.mark.parametrize(("names", "mark"), [(np.arange(3), -1), (np.arange(3.0), -1), (NAMES, -1), (NAMES, "?")])
def test_a_stated_mark_is_a_blank_in_fitting_and_scoring(model, names, mark):
    X, y = numeric(model)
    expected = clone(model).fit(X, hide(names[y]))
    model.set_params(unlabeled=mark).fit(X, hide(names[y], mark))
    assert_same(outputs(model, X), outputs(expected, X))
    assert_same(outputs(clone(model).fit(X, pl.Series(hide(names[y], mark), strict=False)), X), outputs(expected, X))
    assert model.score(X, hide(names[y], mark)) == expected.score(X[::3], names[y][::3])


@each(semi_supervised)
def test_too_few_labels_are_refused(model):
    X, y = numeric(model)
    with pytest.raises(gr.GranumError, match="No row has a label"):
        model.fit(X, [None] * len(X))
    with pytest.raises(gr.GranumError, match="only one class"):
        model.fit(X, hide(y * 0))


@each(semi_supervised, has("class_weight"), weighted)
def test_class_weights_leave_unlabelled_rows_alone(model):
    X, y = numeric(model)
    weights = np.array(hide((40 / 3 / np.bincount(y[::3]))[y], 1.0))
    expected = outputs(clone(model).fit(X, hide(y), sample_weight=weights), X)
    assert_same(outputs(model.set_params(class_weight="balanced").fit(X, hide(y)), X), expected)
