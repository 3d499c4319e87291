import numpy as np
import pandas as pd
import pytest

from granum.sampling.tasks import infer_task
from granum.table.targets import open_target

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("values", "name"),
    [
        ([2, 4] * 50, None),
        ([0.0, 1.0] * 50, "total"),
        ([True, False], None),
        (["true", "false"], None),
        (["01", "02", "03"], None),
        (["1", "2", "3+"] * 20, None),
        (RANDOM.integers(10, size=500), "y"),
        (np.repeat([1, 2, 3, 5, 6, 7], [70, 76, 17, 13, 9, 29]), "glass"),
        (RANDOM.integers(100, size=500), "product_category"),
        (pd.Categorical(np.arange(50)), None),
    ],
)
def test_classes(values, name):
    assert infer_task(open_target(values), name) == "classification"


@pytest.mark.parametrize(
    ("values", "name"),
    [
        ([0.5, 1.5] * 50, None),
        (RANDOM.integers(300, 20_000, size=500), None),
        (RANDOM.poisson(1.5, size=500), "y"),
        ([0, 1, 2, 3] * 50, "ClaimCount"),
        ([0, 1, 2, 3] * 50, "number of each type"),
        ([100, 250, 400] * 50, "price"),
        ([120, 340, 560, 90], None),
        ([f"{n}.5" for n in range(50)], None),
        ([*map(str, range(500)), "unknown"], None),
    ],
)
def test_numbers(values, name):
    assert infer_task(open_target(values), name) == "regression"
