"""One network for all the targets against a network for each, with few training rows and with all.

    python examples/multi_task.py DATA [--runs 10]

DATA is a folder that holds student-performance.parquet and water-quality.parquet. Each run tests on a random 30% of the
rows, and trains on the rest or on some of them. It prints R² as a mean over the targets and the runs.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import polars as pl

import granum as gr

TARGETS = {"student-performance": r"^G[123]$", "water-quality": r"^taxon_.*$"}
FEW = (60, 200)


def scores(train: pl.DataFrame, test: pl.DataFrame, targets: list[str], seed: int) -> list[float]:
    """Of separate networks, and of a shared one."""
    models = (
        gr.MultiTarget(gr.MLPRegressor(random_state=seed)),
        gr.MultiTaskNetwork(tasks="regression", random_state=seed),
    )
    return [model.fit(train.drop(targets), train[targets]).score(test, test) for model in models]


def scores_with_few_labels(train: pl.DataFrame, test: pl.DataFrame, targets: list[str], seed: int) -> list[float]:
    """Each target in turn is known for a few rows, and the others for all."""
    X, few, results = train.drop(targets), pl.int_range(pl.len()) < FEW[0], []
    for name in targets:
        y = train[targets].with_columns(pl.when(few).then(name))
        alone = gr.MultiTarget(gr.MLPRegressor(random_state=seed)).fit(X, y[[name]])
        shared = gr.MultiTaskNetwork(tasks="regression", random_state=seed).fit(X, y)
        results.append([model.score_each(test, test)[name] for model in (alone, shared)])
    return np.mean(results, axis=0).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--runs", type=int, default=10)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "Some values were treated as missing")  # a few rows may lack a rare level
    print("| Table | Training rows | A network each | One shared | Runs that shared won |\n|---|---|--:|--:|--:|")
    for name, pattern in TARGETS.items():
        table, results = gr.read(options.data / f"{name}.parquet"), {}
        targets = table.select(pattern).columns
        for seed in range(options.runs):
            train, test = gr.split(table, random_state=seed)
            train = train.sample(fraction=1, shuffle=True, seed=seed)
            for n_rows in (*FEW, len(train)):
                label = f"all {n_rows}" if n_rows == len(train) else str(n_rows)
                results.setdefault(label, []).append(scores(train[:n_rows], test, targets, seed))
            label = f"{FEW[0]} for the scored target, all for the others"
            results.setdefault(label, []).append(scores_with_few_labels(train, test, targets, seed))
        for label, runs in results.items():
            (alone, shared), wins = np.mean(runs, axis=0), sum(second > first for first, second in runs)
            print(f"| {name} | {label} | {alone:.3f} | {shared:.3f} | {wins} of {len(runs)} |", flush=True)


if __name__ == "__main__":
    main()
