import numpy as np
import pytest

from granum.engines.moments import products
from granum.engines.moments.scatter import moments_of


@pytest.mark.parametrize("shape", [(1, 1), (5, 3), (129, 17), (300, 64), (20_000, 50), (260, 150), (1100, 260)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("weighted", [False, True])
def test_moments_equal_the_two_pass_ones(shape, dtype, order, weighted, monkeypatch):
    monkeypatch.setattr(products, "REGISTER_BYTES", 32)  # so that the widest shape goes to BLAS on any processor
    random = np.random.default_rng(0)
    numbers = np.asarray(random.normal(1000, 1, shape), dtype, order)
    weights = random.random(len(numbers)) + 0.1 if weighted else np.ones(len(numbers))
    moments, mean = moments_of(numbers, weights if weighted else None), weights @ numbers / weights.sum()
    tolerance = 1e-6 if dtype == np.float32 else 1e-11
    np.testing.assert_allclose(moments.anchor + moments.mean, mean, rtol=tolerance / 100)
    expected = (numbers - mean).T * weights @ (numbers - mean)
    np.testing.assert_allclose(moments.scatter, expected, atol=tolerance * len(numbers))


def test_merging_keeps_the_variance_of_large_integers():
    parts = [moments_of(np.array([[1e8 + k]]), None) for k in range(3)]
    assert parts[0].merge(parts[1]).merge(parts[2]).scatter.tolist() == [[2]]


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_gap_or_an_infinity_shows(value):
    numbers = np.ones((300, 5), np.float32)
    numbers[299, 4] = value
    assert not moments_of(numbers, None).is_finite
