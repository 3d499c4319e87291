"""How often AutoModel's intervals hold: `python examples/trust.py DATA`."""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import granum as gr

LARGE = {
    "classification/adult": ("income", 200),
    "classification/letter": ("class", 50),
    "regression/california-housing": ("medianHouseValue", 200),
}
AMOUNTS = {"regression/concrete": ("compressive_strength_mpa", 8), "regression/diamonds": ("price", 1)}


def score_coverage(table: pd.DataFrame, target: str, task: str, n_draws: int) -> dict[str, float]:
    """Fitted on 500 rows, with the score on the others as the truth."""
    held = []
    for seed in range(n_draws):
        rows = table.sample(frac=1, random_state=seed)
        model = gr.fit(rows[:500], target, task=task)
        truth = gr.evaluate(model, rows[500:], target)
        held.append(
            {name: low <= truth[name] <= high for name, (low, high) in model.scores_.intervals.items() if name in truth}
        )
    return pd.DataFrame(held).mean().round(3).to_dict()


def prediction_coverage(table: pd.DataFrame, target: str, n_splits: int) -> dict[float, float]:
    held = []
    for seed in range(n_splits):
        train, test = gr.split(table, test_size=0.25, random_state=seed)
        model, truth = gr.fit(train, target), test[target].to_numpy()
        bounds = {level: model.predict_interval(test, level).T for level in (0.5, 0.8, 0.9, 0.95)}
        held.append({level: np.mean((low <= truth) & (truth <= high)) for level, (low, high) in bounds.items()})
    return pd.DataFrame(held).mean().round(3).to_dict()


if __name__ == "__main__":
    warnings.simplefilter("ignore", gr.GranumWarning)
    folder = Path(sys.argv[1])
    for name, (target, n_splits) in AMOUNTS.items():
        print(name, prediction_coverage(pd.read_parquet(folder / f"{name}.parquet"), target, n_splits), flush=True)
    for name, (target, n_draws) in LARGE.items():
        table = pd.read_parquet(folder / f"{name}.parquet")
        print(name, score_coverage(table, target, name.partition("/")[0], n_draws), flush=True)
