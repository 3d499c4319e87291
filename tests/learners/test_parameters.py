import numpy as np
import pytest
from sklearn.base import clone

import granum as gr


@pytest.mark.parametrize(
    ("model", "name", "value"),
    [
        (gr.DecisionTreeClassifier(pruning="reduced_error"), "validation_fraction", np.float32(0.25)),
        (gr.GradientBoostingClassifier(3, early_stopping=True), "validation_fraction", np.float32(0.25)),
        (gr.AdaBoostClassifier(n_estimators=3), "learning_rate", np.float32(0.5)),
        (gr.SVC(probability=True), "cache_size", np.int16(100)),
    ],
)
def test_a_numpy_scalar_acts_as_its_value_and_is_kept_as_given(model, name, value):
    X = np.random.default_rng(0).normal(size=(100, 3))
    y = X[:, 0] > X[:, 1]
    plain, narrow = (clone(model).set_params(**{name: given}).fit(X, y) for given in (value.item(), value))
    np.testing.assert_array_equal(narrow.predict_proba(X), plain.predict_proba(X))
    assert getattr(narrow, name) is value
