"""Do abstention and conformal sets keep their rates, is a new class noticed, and what does drawing the class cost?

    python examples/deciding.py DATA_FOLDER

It prints the tables in docs/deciding.md. Every figure is a mean over plain random 70/30 splits.
"""

import argparse
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import granum as gr

TABLES = {"credit-g": "class", "diabetes": "class", "soybean": "class", "segmentation": "class"}
NOVEL_TABLES = {"iris": "class", "penguins": "species", "soybean": "class", "segmentation": "class"}
ERROR_RATES = {"credit-g": 0.2, "diabetes": 0.15, "soybean": 0.04, "segmentation": 0.03}


def splits(folder: Path, name: str, target: str, count: int) -> Iterator[tuple]:
    table = gr.read(folder / f"classification/{name}.parquet")
    for seed in range(count):
        train, test = gr.split(table, by="random", random_state=seed)
        yield train.drop(target), train[target].to_numpy(), test.drop(target), test[target].to_numpy()


def rates(X, y, new, truth, error_rate: float) -> list[float]:
    by_coverage = gr.AbstainingClassifier(gr.LogisticRegression(), coverage=0.8).fit(X, y)
    by_error = gr.AbstainingClassifier(gr.LogisticRegression(), error_rate=error_rate).fit(X, y)
    sets, said = by_coverage.predict_set(new, 0.9), by_error.predict(new)
    answered = np.not_equal(said, None)
    return [
        100 * np.mean([label in own for label, own in zip(truth, sets, strict=True)]),
        np.mean([len(own) for own in sets]),
        100 * np.not_equal(by_coverage.predict(new), None).mean(),
        100 * np.mean(by_error.classes_[by_error.predict_proba(new).argmax(axis=1)] != truth),
        100 * (said != truth)[answered].sum() / max(answered.sum(), 1),
        100 * answered.mean(),
    ]


def novelty(X, y, new, truth, turn: int) -> list[float]:
    """Each class is withheld in turn."""
    classes = np.unique(truth)
    withheld = classes[turn % len(classes)]
    model = gr.AbstainingClassifier(gr.NaiveBayes(), novelty=0.05).fit(X.filter(y != withheld), y[y != withheld])
    is_novel = model.reasons(new) == "novel"
    return [100 * is_novel[truth != withheld].mean(), 100 * is_novel[truth == withheld].mean()]


def voting(X, y, new, truth) -> list[float]:
    found = []
    for base in (gr.NaiveBayes(), gr.KNeighborsClassifier(), gr.BaggingClassifier(n_estimators=20, voting="hard")):
        model = gr.ProbabilisticVoting(base).fit(X, y)
        found += [100 * model.estimator_.score(new, truth), 100 * model.score(new, truth)]
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds classification/, with a Parquet file for each table")
    parser.add_argument("--splits", type=int, default=200, help="for the rates; the other tables take a fifth")
    options = parser.parse_args()
    folder, many, few = options.folder, options.splits, max(options.splits // 5, 1)
    print("| Table | Truth in 90% set | Set size | Answered, 80% asked | Errors, all rows | Asked | Met | Answered |")
    print("|---|" + "--:|" * 7)
    for name, target in TABLES.items():
        asked = ERROR_RATES[name]
        means = np.mean([rates(*split, asked) for split in splits(folder, name, target, many)], axis=0)
        cells = "{:.1f}% | {:.2f} | {:.1f}% | {:.1f}% | {asked:.0%} | {:.1f}% | {:.1f}%".format(*means, asked=asked)
        print(f"| {name} | {cells} |", flush=True)
    print("\n| Table | Known classes called novel | Withheld class called novel |\n|---|--:|--:|")
    for name, target in NOVEL_TABLES.items():
        found = [novelty(*split, turn) for turn, split in enumerate(splits(folder, name, target, few))]
        print("| {} | {:.1f}% | {:.1f}% |".format(name, *np.mean(found, axis=0)), flush=True)
    print("\n| Table | Naive Bayes | 5 neighbours | Bagging |\n|---|--:|--:|--:|")
    for name, target in TABLES.items():
        means = np.mean([voting(*split) for split in splits(folder, name, target, few)], axis=0)
        print(f"| {name} |", " | ".join(f"{a:.1f} → {b:.1f}" for a, b in means.reshape(-1, 2)), "|", flush=True)


if __name__ == "__main__":
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gr.GranumWarning)  # a split leaves some levels unseen
        main()
