"""Every public estimator, made small, with the tables and the outputs that the contract's tests share.

Nothing here names an estimator. What applies to one follows from its tags, its parameters and its methods.
"""

import datetime as dt
import inspect

import numpy as np
import pytest
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

import granum as gr
from tests.contract.minimal import MINIMAL

# A parameter of this name gets at most this value.
SMALL = {"n_estimators": 10, "max_iter": 50, "n_init": 2, "n_clusters": 3, "n_components": 2, "n_neighbors": 3}
HASTY = {"learning_rate_init": 0.02, "n_iter_no_change": 3, "tol": 0.01}  # for one that has them all: a network
METHODS = ("predict", "predict_proba", "decision_function", "transform", "score_samples")


def small(kind):
    settings = dict(HASTY) if HASTY.keys() <= inspect.signature(kind).parameters.keys() else {}
    for name, parameter in inspect.signature(kind).parameters.items():
        if name in SMALL and type(parameter.default) is int:
            settings[name] = min(parameter.default, SMALL[name])
        elif parameter.default is parameter.empty:  # a wrapper
            member = small(gr.RandomForestRegressor if "Regress" in kind.__name__ else gr.RandomForestClassifier)
            settings[name] = {"estimator": member, "estimators": [("a", member), ("b", clone(member))]}[name]
    return kind(**settings)


def variants(kind):
    """An estimator that infers its task is held to the contract once for each, with one learner to save time."""
    if "task" in inspect.signature(kind).parameters:
        learners = {"classification": gr.RandomForestClassifier, "regression": gr.RandomForestRegressor}
        return [small(kind).set_params(task=task, learner=small(learner)) for task, learner in learners.items()]
    return [small(kind)]


_exported = [getattr(gr, name) for name in gr.__all__]
PUBLIC = [e for kind in _exported if isinstance(kind, type) and issubclass(kind, BaseEstimator) for e in variants(kind)]
ALL = [*PUBLIC, *(kind() for kind in MINIMAL)]


def name_of(estimator):
    return "-".join(filter(None, [type(estimator).__name__, getattr(estimator, "task", None)]))


def each(*conditions, among=ALL):
    """Run a test with a fresh `model` for each estimator that meets the conditions."""
    chosen = [estimator for estimator in among if all(condition(estimator) for condition in conditions)]
    return pytest.mark.parametrize("model", chosen, ids=name_of, indirect=True)


def has(parameter):
    return lambda estimator: parameter in estimator.get_params()


def offers(method):
    return lambda estimator: hasattr(estimator, method)


def supervised(estimator):
    return get_tags(estimator).target_tags.required


def weighted(estimator):
    return has_fit_parameter(estimator, "sample_weight")


def takes_sparse(estimator):
    return get_tags(estimator).input_tags.sparse


def takes_blank_labels(estimator):
    return bool({"unlabeled", "task", "tasks"} & estimator.get_params().keys())


def draws_its_answers(estimator):
    return "draws" in estimator.get_params()


def randomised(estimator):
    return any(name.endswith("random_state") for name in estimator.get_params())


def outputs(model, X):
    """All that a fitted model says of some rows."""
    said = {method: getattr(model, method)(X) for method in METHODS if hasattr(model, method)}
    if not said:
        said = dict(zip(("distances", "neighbours"), model.kneighbors(X), strict=True))
    return {method: np.asarray(result) for method, result in said.items()}


def assert_same(actual, expected, tolerance=0.0):
    assert actual.keys() == expected.keys()
    for method, values in expected.items():
        if tolerance and values.dtype.kind == "f":
            np.testing.assert_allclose(actual[method], values, rtol=tolerance, atol=tolerance, err_msg=method)
        else:
            np.testing.assert_array_equal(actual[method], values, err_msg=method)


def target_for(model, signal):
    """Three classes, or a number, that follow the signal."""
    return np.searchsorted(np.quantile(signal, [0.3, 0.7]), signal) if is_classifier(model) else signal


def numeric(model, n_rows=120, n_columns=4):
    generator = np.random.default_rng(0)
    X = generator.normal(size=(n_rows, n_columns))
    return X, target_for(model, 2 * X[:, 0] + X[:, 1] + generator.normal(0, 0.3, n_rows))


def mixed(model, n_rows=120):
    """A dict of lists with every role and with gaps, and its target."""
    generator = np.random.default_rng(1)
    size, shop = generator.normal(size=n_rows), generator.integers(0, 4, n_rows)
    words = generator.choice(["good", "bad", "slow", "cheap", "fine", "late", "very", "quite"], (n_rows, 5))
    start = dt.datetime(2024, 1, 1)
    columns = {
        "size": size.tolist(),
        "visits": generator.integers(0, 9, n_rows).tolist(),
        "member": (generator.random(n_rows) < 0.5).tolist(),
        "shop": np.array(["north", "south", "east", "west"])[shop].tolist(),
        "floor": [str(floor) if floor else "ground" for floor in generator.integers(0, 3, n_rows) * 12],
        "joined": [start + dt.timedelta(hours=int(hours)) for hours in generator.integers(0, 9000, n_rows)],
        "comment": [" ".join(row) for row in words],
    }
    for k, cells in enumerate(columns.values()):
        cells[k + 3 :: 17] = [None] * len(cells[k + 3 :: 17])
    return columns, target_for(model, 2 * size + shop)
