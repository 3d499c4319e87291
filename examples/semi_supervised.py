"""Do unlabelled rows help? Each semi-supervised method against itself on the labelled rows alone.

    python examples/semi_supervised.py DATA_FOLDER

It prints the table in docs/semi-supervised.md. Every draw keeps the labels of a share of each class, at least one row,
and scores the others.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.base import clone
from sklearn.metrics import balanced_accuracy_score

import granum as gr

SHARES, DRAWS = (0.01, 0.05, 0.2), 10
TABLES = {  # the file, its target, and columns that give the target away
    "Reuters grain": ("text/reuters-grain-corn", "grain", ["corn"]),
    "review sentences": ("text/review-sentences", "sentiment", []),
    "splice": ("classification/splice", "Class", []),
    "segmentation": ("classification/segmentation", "class", []),
    "diabetes": ("classification/diabetes", "class", []),
}


def methods(is_text: bool) -> dict:
    cost = 10 if is_text else 1  # a row of word weights has unit length
    return {
        "Transductive SVM": (gr.LinearSVC(C=cost), gr.TransductiveSVC(C=cost)),
        "Self-training": (base := gr.LogisticRegression(C=cost), gr.SelfTrainingClassifier(base)),
        "Gaussian mixture": (gr.GaussianMixtureClassifier(), gr.GaussianMixtureClassifier()),
    }


def draw(y: np.ndarray, share: float, seed: int) -> np.ndarray:
    random, keeps_label = np.random.default_rng(seed), np.zeros(len(y), bool)
    for code in np.unique(y):
        rows = np.flatnonzero(y == code)
        keeps_label[random.choice(rows, max(1, round(share * len(rows))), replace=False)] = True
    return keeps_label


def compare(base, method, X: pl.DataFrame, y: np.ndarray, roles: dict, share: float) -> str:
    scores = []
    for seed in range(DRAWS):
        known = draw(y, share, seed)
        alone = clone(base).set_params(roles=roles).fit(X.filter(known), y[known])
        helped = clone(method).set_params(roles=roles).fit(X, np.where(known, y, np.nan))
        scores.append([100 * balanced_accuracy_score(y[~known], m.predict(X.filter(~known))) for m in (alone, helped)])
    before, after = np.transpose(scores)
    error = np.std(after - before, ddof=1) / np.sqrt(DRAWS)
    return f"{before.mean():.1f} → {after.mean():.1f} ({(after - before).mean():+z.1f} ± {error:.1f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds text/ and classification/, with a Parquet file for each table")
    folder = parser.parse_args().folder
    print("| Table | Labelled |", " | ".join(methods(False)), "|")
    print("|---|--:|" + "--:|" * len(methods(False)))
    for name, (file, target, leaks) in TABLES.items():
        table = gr.read(folder / f"{file}.parquet").drop(leaks)
        X, y = table.drop(target), np.unique(table[target].to_numpy(), return_inverse=True)[1]
        roles = {column.name: column.role for column in gr.LinearSVC().fit(X, y).schema_.columns}
        for share in SHARES:
            cells = [compare(*pair, X, y, roles, share) for pair in methods("text" in roles.values()).values()]
            print(f"| {name} | {share:.0%} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gr.GranumWarning)  # a few labelled rows leave many levels unseen
        main()
