"""Two claims of Liu & Cocea's, measured on real tables.

    python examples/splits_and_variance.py DATA splits [--tables glass sonar] [--runs 300]
    python examples/splits_and_variance.py DATA variance [--tables glass sonar] [--runs 100]

DATA is a folder of the UCI tables named below, as Parquet files. `splits` compares random with semi-random 70/30
splits: the balance of the classes, and the spread and bias of a tree's score. `variance` splits five learners' error
rates into bias and variance. All figures are in percent.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import polars as pl

import granum as gr

TARGETS = {
    "breast-cancer-w": "Class",
    "credit-g": "class",
    "diabetes": "class",
    "glass": "Type",
    "heart-cleveland": "num",
    "ionosphere": "class",
    "iris": "class",
    "segmentation": "class",
    "sonar": "Class",
    "soybean": "class",
}
KINDS = ("random", "class", "subclass")
LEARNERS = {
    "Tree": gr.DecisionTreeClassifier(),
    "Bagging": gr.BaggingClassifier(gr.DecisionTreeClassifier(), 25),
    "Boosting": gr.AdaBoostClassifier(gr.DecisionTreeClassifier(), n_estimators=25),
    "Naive Bayes": gr.NaiveBayes(),
    "1 neighbour": gr.KNeighborsClassifier(1),
    "15 neighbours": gr.KNeighborsClassifier(15),
}


def one_run(table: pl.DataFrame, target: str, seed: int) -> list[tuple[float, float, float]]:
    """For each kind of split: how far its sides' class shares differ, its score, and that score less the truth.

    The truth is the same tree's accuracy on a random third of the table, which is set aside before splitting.
    """
    sample, later = gr.split(table, by="random", test_size=1 / 3, random_state=seed)
    labels, found = sample[target].unique(), []
    for by in KINDS:
        train, test = gr.split(sample, target, by=by, random_state=seed + 10**6)
        shares = [[(side[target] == label).mean() for label in labels] for side in (train, test)]
        tree = gr.DecisionTreeClassifier().fit(train.drop(target), train[target])
        score, truth = (tree.score(rows, rows[target]) for rows in (test, later))
        found.append((np.abs(np.subtract(*shares)).sum() / 2, score, score - truth))
    return found


def splits(table: pl.DataFrame, target: str, runs: int) -> np.ndarray:
    imbalance, score, error = np.array([one_run(table, target, seed) for seed in range(runs)]).transpose(2, 0, 1)
    return np.array([imbalance.mean(axis=0), score.std(axis=0), error.mean(axis=0)])


def variance(table: pl.DataFrame, target: str, runs: int) -> np.ndarray:
    found = [gr.bias_variance(learner, table, target, n_rounds=runs) for learner in LEARNERS.values()]
    return np.array([(each.bias, each.variance, each.loss) for each in found])


EXPERIMENTS = {
    "splits": (splits, 300, [f"{what}: {' / '.join(KINDS)}" for what in ("Imbalance", "Spread", "Bias")]),
    "variance": (variance, 100, [f"{name}: bias / variance / error" for name in LEARNERS]),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("experiment", choices=EXPERIMENTS)
    parser.add_argument("--tables", nargs="+", choices=TARGETS, default=list(TARGETS), metavar="TABLE")
    parser.add_argument("--runs", type=int)
    options = parser.parse_args()
    warnings.simplefilter("ignore", gr.GranumWarning)  # a small sample may lack a rare level
    (measure, runs, headings), results = EXPERIMENTS[options.experiment], []
    print("| Table |", " | ".join(headings), "|\n|---" + "|--:" * len(headings) + "|")
    for name in options.tables:
        results.append(measure(gr.read(options.data / f"{name}.parquet"), TARGETS[name], options.runs or runs))
        print_row(name, results[-1])
    print_row("Mean", np.mean(results, axis=0))


def print_row(label: str, cells: np.ndarray) -> None:
    print(f"| {label} |", " | ".join(" / ".join(f"{100 * x:z.1f}" for x in cell) for cell in cells), "|", flush=True)


if __name__ == "__main__":
    main()
