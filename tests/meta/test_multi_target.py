import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline

import granum as gr

RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.normal(size=(80, 2)), columns=["a", "b"])
Y = pd.DataFrame({"sum": X.a + X.b**2, "sign": np.where(X.a > 0, "plus", "minus"), "steps": (X.b > 0) * 2})


def test_each_model_is_the_one_fitted_alone_on_the_rows_that_have_its_target():
    y, weights = Y.mask(RANDOM.random(Y.shape) < 0.25), np.linspace(0.5, 2, len(X))
    members = {"sum": gr.DecisionTreeRegressor(), "sign": LogisticRegression(), "steps": LinearRegression()}
    predicted = gr.MultiTarget(members).fit(X, y, weights).predict(X)
    for name, member in members.items():
        known = y[name].notna()
        expected = member.fit(X[known], y[name][known], weights[known]).predict(X)
        assert predicted[name].tolist() == (expected.tolist() if name == "sign" else pytest.approx(expected))


def test_one_regressor_makes_every_target_a_number_as_in_scikit_learn():
    y = Y[["sum", "steps"]].to_numpy()
    expected = MultiOutputRegressor(LinearRegression()).fit(X, y).predict(X)
    model = gr.MultiTarget(LinearRegression()).fit(X, y)
    np.testing.assert_allclose(model.predict(X), expected)
    assert not hasattr(model, "predict_proba")
    with pytest.raises(gr.GranumError, match="classification of the target 1, but its estimator is a regressor"):
        model.set_params(tasks={1: "classification"}).fit(X, y)


def test_a_pipeline_gets_the_users_table_and_the_other_targets_a_forest():
    pipeline = make_pipeline(make_column_transformer(("passthrough", ["a"])), LogisticRegression())
    model = gr.MultiTarget({"sign": pipeline}).fit(X, Y.mask(np.eye(*Y.shape, dtype=bool)))
    assert [type(member).__name__ for member in model.estimators_] == [
        "RandomForestRegressor",
        "Pipeline",
        "RandomForestClassifier",
    ]
    assert min(model.score_each(X, Y).values()) > 0.85
