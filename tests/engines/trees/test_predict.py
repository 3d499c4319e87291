from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone, is_classifier

import granum as gr
from granum.engines.trees import predict
from granum.engines.trees.nodes import LEVEL_LIST, LEVEL_SET, NUMBER
from tests.engines.trees import reference

MODELS = [
    gr.RandomForestClassifier(3, min_samples_leaf=3),
    gr.RandomForestRegressor(3),
    gr.GradientBoostingClassifier(2, min_samples_leaf=5),
    gr.GradientBoostingRegressor(3, min_samples_leaf=2),
]


def untidy(n_rows, seed):
    random = np.random.default_rng(seed)
    size, shop, seller = random.normal(size=n_rows), random.integers(0, 5, n_rows), random.integers(0, 1500, n_rows)
    seller[::2] %= 12
    words = random.choice(["good", "bad", "slow", "cheap", "fine", "late"], (n_rows, 4))
    day = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 400, n_rows), "D")
    signal = size + shop % 2 + seller % 3 + (words == "good").any(axis=1) + (day.day_of_week > 4) + day.month / 6
    table = {"size": size, "shop": pd.Categorical(shop), "seller": pd.Categorical(seller), "day": day}
    X = pd.DataFrame(table | {"note": list(map(" ".join, words))})
    return X.mask(random.random(X.shape) < 0.1), np.asarray(signal)


def fitted(model, n_rows):
    X, signal = untidy(n_rows, 0)
    y = np.digitize(signal, [2.5, 4]) if is_classifier(model) else signal
    return clone(model).set_params(roles={"note": "text"}).fit(X, y), X


@pytest.mark.parametrize("model", MODELS, ids=type)
def test_any_number_of_rows_equals_a_plain_walk(model):
    model, X = fitted(model, 8000)
    blocks = model._encode(X[:1030]).blocks
    expected = np.array([reference.output(model.trees_, row) for row in reference.feature_matrix(blocks)])
    for n_rows in (1, 15, 17, 1030):
        np.testing.assert_array_equal(predict.predict_sums(model.trees_, blocks.take(slice(n_rows))), expected[:n_rows])
    left_out = np.random.default_rng(0).random(1030) < 0.5
    skipped = np.tile(np.packbits(left_out, bitorder="little"), (model.trees_.n_trees, 1))
    np.testing.assert_array_equal(predict.predict_sums(model.trees_, blocks, skipped), expected * ~left_out[:, None])


@pytest.mark.parametrize("container", [np.asarray, np.asfortranarray, sparse.csr_array])
def test_a_wide_table_of_which_little_is_used(container):
    X = np.random.default_rng(0).integers(0, 3, (300, 2000)).astype(np.float32)
    model = gr.GradientBoostingRegressor(3).fit(container(X), X[:, 1500] * X[:, 7])
    expected = [reference.output(model.trees_, row)[0] + model.baseline_[0] for row in X]
    np.testing.assert_array_equal(model.predict(container(X)), expected)
    found = model.contributions(container(X))
    np.testing.assert_allclose(found.baseline + found.values[:, [7, 1500]].sum(axis=1), expected)


def test_that_table_has_every_kind_of_split():
    nodes = fitted(MODELS[1], 8000)[0].trees_.nodes
    assert set(nodes["test"][nodes["child"] > 0] >> 1 & 3) == {NUMBER, LEVEL_SET, LEVEL_LIST}


@pytest.mark.parametrize("model", MODELS, ids=type)
def test_contributions_are_shapley_values(model):
    model, X = fitted(model, 120)
    table, (trees, factor, offset) = model._encode(X[:3]), model._additive()
    found = model.contributions(X[:3])
    assert found.columns == tuple(X.columns)
    for row, values in zip(reference.feature_matrix(table.blocks), found.values, strict=True):
        expected, mean = reference.shapley_values(trees, row, table.feature_columns, X.shape[1])
        np.testing.assert_allclose(values.reshape(expected.shape), expected * factor, atol=1e-12)
        np.testing.assert_allclose(found.baseline, mean * factor + offset)


@pytest.mark.parametrize("model", MODELS, ids=type)
def test_contributions_of_deep_trees_add_up_to_the_output(model):
    random = np.random.default_rng(0)
    X = random.exponential(size=(3000, 40))
    y = np.digitize(X.max(axis=1), [3.8, 4.6]) if is_classifier(model) else X.max(axis=1)
    model = clone(model).fit(X, y)
    found = model.contributions(X[:200])
    method = next(name for name in ("decision_function", "predict_proba", "predict") if hasattr(model, name))
    np.testing.assert_allclose(found.baseline + found.values.sum(axis=1), getattr(model, method)(X[:200]), atol=1e-10)


def test_damaged_trees_are_refused_or_safe_to_follow():
    model, X = fitted(MODELS[0], 300)
    trees, blocks, random, n_refused = model.trees_, model._encode(X[:5]).blocks, np.random.default_rng(0), 0
    for _ in range(300):
        name = random.choice(["nodes", "routes", "starts"])
        array = getattr(trees, name).copy()
        array.reshape(-1).view(np.uint8)[random.integers(array.nbytes)] = random.integers(256)
        damaged = replace(trees, **{name: array})
        try:
            damaged.check()
        except gr.GranumError:
            n_refused += 1
        else:
            expected = [reference.output(damaged, row) for row in reference.feature_matrix(blocks)]
            np.testing.assert_array_equal(predict.predict_sums(damaged, blocks), expected)
    assert 100 < n_refused < 300
