import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.metrics import roc_auc_score

import granum as gr

QUICK = {"hidden_layer_sizes": (32,), "learning_rate_init": 0.01}


def test_a_linear_one_approaches_pca_and_never_beats_it():
    random = np.random.default_rng(0)
    X = random.normal(size=(400, 20)) * 0.8 ** np.arange(20) @ np.linalg.qr(random.normal(size=(20, 20)))[0]
    pca = PCA(3).fit(X)
    least = np.mean((pca.inverse_transform(pca.transform(X)) - X) ** 2)
    model = gr.Autoencoder(3, hidden_layer_sizes=(), standardize=False, early_stopping=False, tol=1e-6).fit(X)
    assert least <= -model.score(X) < 1.01 * least


def test_one_number_codes_a_curve_and_rows_off_it_stand_out():
    random = np.random.default_rng(0)
    along = random.uniform(-1, 1, 600)
    X = np.column_stack([1e9 + 100 * along, along**2, np.sin(3 * along)])
    model = gr.Autoencoder(1, **QUICK).fit(X)
    rebuilt, strays = model.reconstruct(X), random.permuted(X, axis=0)
    assert abs(np.corrcoef(model.transform(X)[:, 0], along)[0, 1]) > 0.9
    np.testing.assert_array_equal(model.inverse_transform(model.transform(X)), rebuilt)
    np.testing.assert_allclose(model.anomaly_score(X), np.mean(((rebuilt - X) / X.std(axis=0)) ** 2, axis=1), atol=1e-6)
    assert roc_auc_score(np.repeat([1, 0], 600), model.score_samples(np.vstack([X, strays]))) > 0.95
    with pytest.raises(gr.GranumError, match=r"shape \(rows, 1\)"):
        model.inverse_transform(X)


def test_a_category_that_contradicts_the_numbers_stands_out():
    size = np.random.default_rng(0).normal(size=300) + np.repeat([0, 10], 150)
    table = pd.DataFrame({"size": size, "kind": np.repeat(["mouse", "horse"], 150)})
    model = gr.Autoencoder(1, **QUICK).set_output(transform="pandas").fit(table)
    assert model.input_names_ == ["size", "kind = horse", "kind = mouse"]
    assert model.transform(table).columns.tolist() == ["autoencoder0"]
    assert model.anomaly_score({"size": [10], "kind": ["mouse"]})[0] > 2 * model.anomaly_score(table).max()


def test_a_shift_changes_nothing_even_without_standardising():
    X = np.random.default_rng(0).normal(size=(100, 3)) * [1, 2, 0] + 1.7e9
    near, far = (gr.Autoencoder(1, **QUICK, standardize=False).fit(Z) for Z in (X - 1.7e9, X))
    np.testing.assert_array_equal(far.anomaly_score(X), near.anomaly_score(X - 1.7e9))
    np.testing.assert_allclose(far.anomaly_score(X), np.mean((far.reconstruct(X) - X) ** 2, axis=1), atol=1e-5)
    assert far.anomaly_score(X[:1] + np.array([0, 0, 50]))[0] > far.anomaly_score(X).max()
