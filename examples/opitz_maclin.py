"""Opitz & Maclin's (1999) comparison of one pruned tree with bagging, arcing and AdaBoost of 25 such trees.

    python examples/opitz_maclin.py DATA [--weka /usr/share/java/weka.jar] [--tables glass sonar]

DATA is a folder of the UCI tables named below, as Parquet files. It prints each method's error in percent, the mean of
five runs of 10-fold cross-validation. With --weka it also runs Weka's J48, which needs Java.
"""

import argparse
import re
import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.model_selection import cross_val_predict

import granum as gr

TARGETS = {
    "breast-cancer-w": "Class",
    "credit-g": "class",
    "diabetes": "class",
    "glass": "Type",
    "heart-cleveland": "num",
    "house-votes-84": "Class",
    "hypo": "Class",
    "ionosphere": "class",
    "iris": "class",
    "labor": "class",
    "letter": "class",
    "segmentation": "class",
    "sick": "Class",
    "sonar": "Class",
    "soybean": "class",
    "splice": "Class",
}
FOLDS, MEMBERS = 10, 25
ENSEMBLES = ("Bagging", "Arcing", "AdaBoost")


def methods(seed: int) -> dict:
    tree = gr.DecisionTreeClassifier()
    return {
        "Tree": tree,
        "Bagging": gr.BaggingClassifier(tree, MEMBERS, voting="hard", random_state=seed),
        "Arcing": gr.ArcingClassifier(tree, MEMBERS, random_state=seed),
        "AdaBoost": gr.AdaBoostClassifier(tree, n_estimators=MEMBERS, resample=True, random_state=seed),
        "Tree, fractions": gr.DecisionTreeClassifier(missing="fractions"),
    }


def errors(table: pl.DataFrame, target: str, seed: int) -> dict[str, float]:
    """One run, with the same folds for every method."""
    X, y, folds = table.drop(target), table[target].to_numpy(), gr.SemiRandomKFold(FOLDS, by="class", random_state=seed)
    return {name: np.mean(cross_val_predict(model, X, y, cv=folds) != y) for name, model in methods(seed).items()}


def j48_error(jar: Path, table: pl.DataFrame, target: str, seed: int) -> float:
    """One run with J48's defaults, on Weka's own stratified folds."""
    table = table.select(pl.exclude(target), pl.col(target).cast(pl.String))
    header, columns = ["@relation table"], []
    for number, column in enumerate(table):
        if column.dtype.is_numeric():
            header.append(f"@attribute a{number} numeric")
        else:  # levels go by number, which needs no quoting
            column = column.rank("dense")
            header.append(f"@attribute a{number} {{{','.join(map(str, range(1, (column.max() or 1) + 1)))}}}")
        columns.append(column)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.arff")
        rows = pl.DataFrame(columns).write_csv(include_header=False, null_value="?")
        path.write_text("\n".join([*header, "@data", rows]))
        learner = ["weka.classifiers.trees.J48", "-t", str(path), "-x", str(FOLDS), "-s", str(seed), "-o", "-v"]
        printed = subprocess.run(["java", "-cp", str(jar), *learner], capture_output=True, text=True, check=True).stdout
    return int(re.findall(r"Incorrectly Classified Instances\s+(\d+)", printed)[-1]) / len(table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--weka", type=Path, help="the path of weka.jar")
    parser.add_argument("--tables", nargs="+", choices=TARGETS, default=list(TARGETS), metavar="TABLE")
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "Some values were treated as missing")  # a fold may hold a rare level
    names, results = [*methods(0), *["J48"] * bool(options.weka)], []
    print_row("Table", names)
    print("|---" + "|--:" * len(names) + "|")
    for name in options.tables:
        table, runs = gr.read(options.data / f"{name}.parquet"), []
        for seed in range(options.runs):
            runs.append([*errors(table, TARGETS[name], seed).values()])
            if options.weka:
                runs[-1].append(j48_error(options.weka, table, TARGETS[name], seed))
        results.append(100 * np.mean(runs, axis=0))
        print_row(name, [f"{error:.1f}" for error in results[-1]])
    print_row("Mean", [f"{error:.2f}" for error in np.mean(results, axis=0)])
    wins = dict(zip(names, np.sum([row < row[0] - 1e-9 for row in results], axis=0), strict=True))
    print_row("Better than the tree", [f"{wins[name]} of {len(results)}" * (name in ENSEMBLES) for name in names])


def print_row(label: str, cells: list[str]) -> None:
    print("|", " | ".join([label, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
