"""Test loss of boosting's defaults beside LightGBM's: `python -m benchmarks.boosting_loss DATA`.

Each table in the folders classification/ and regression/ is split 75/25 three times. The loss is log loss or RMSE.
"""

import json
import statistics
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd

import granum as gr
from benchmarks.tables import Table


def real_tables(folder: Path) -> Iterator[tuple[str, list[Table]]]:
    for path, about in json.loads((folder / "index.json").read_text()).items():
        if path.startswith(("classification/", "regression/")):
            X, classes = pd.read_parquet(folder / path), about["task"] == "classification"
            y = X.pop(about["target"][0])
            y = pd.factorize(y)[0] if classes else y.to_numpy(float)
            cuts = [np.split(np.random.default_rng(seed).permutation(len(y)), [len(y) * 3 // 4]) for seed in range(3)]
            yield Path(path).stem, [Table(X.iloc[a], y[a], X.iloc[b], y[b], classes) for a, b in cuts]


def loss(model, table: Table) -> float:
    model.fit(table.X, table.y)
    if not table.classes:
        return float(np.sqrt(np.mean((model.predict(table.X_test) - table.y_test) ** 2)))
    of_truth = (model.predict_proba(table.X_test) * (model.classes_ == table.y_test[:, None])).sum(axis=1)
    return float(-np.log(np.maximum(of_truth, 1e-15)).mean())


def our_loss(table: Table, **options) -> float:
    return loss((gr.GradientBoostingClassifier if table.classes else gr.GradientBoostingRegressor)(**options), table)


def peer_loss(table: Table) -> float:
    kind = lightgbm.LGBMClassifier if table.classes else lightgbm.LGBMRegressor
    return loss(kind(verbose=-1), table.with_declared_categories())


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    ratios = []
    print("| Table | Granum | LightGBM | Ratio |\n|---|--:|--:|--:|")
    for name, splits in real_tables(Path(sys.argv[1])):
        ours, peer = (statistics.mean(map(measure, splits)) for measure in (our_loss, peer_loss))
        ratios.append(ours / peer)
        print(f"| {name} | {ours:.4g} | {peer:.4g} | {ratios[-1]:.3f} |", flush=True)
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.3f}, median {statistics.median(ratios):.3f}.")
