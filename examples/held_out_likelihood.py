"""How well three models of whole rows predict rows that they have not seen.

    python examples/held_out_likelihood.py FOLDER [TABLE ...]

FOLDER holds Parquet files. Each column, the class among them, is one variable. Numbers with more than five
values are first cut into five bins at the training rows' quantiles, so that every model scores the same events.
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl

import granum as gr

FOLDS, BINS = 5, 5
MODELS = {
    "Independent": gr.BayesianNetwork(edges=[]),
    "Chow-Liu": gr.BayesianNetwork(),
    "NaiveBayesMixture": gr.NaiveBayesMixture(),
}


def as_categories(table: pl.DataFrame, is_training: np.ndarray) -> pl.DataFrame:
    """A value that no training row has is left out, as every model would leave it out."""

    def levels(column: pl.Series) -> pl.Series:
        if column.dtype.is_numeric() and (known := column.filter(is_training).drop_nulls()).n_unique() > BINS:
            cuts = np.unique(np.quantile(known, np.arange(1, BINS) / BINS))
            column = pl.Series(column.name, cuts.searchsorted(column.to_numpy())).set(column.is_null(), None)
        column = column.cast(pl.String)
        return column.set(~column.is_in(column.filter(is_training).unique().implode()), None).cast(pl.Categorical)

    return pl.DataFrame([levels(column) for column in table])


def compare(table: pl.DataFrame) -> tuple[np.ndarray, float]:
    """Each model's mean log likelihood of a held-out row, and the mixture's mean number of components."""
    folds, totals, sizes = np.random.default_rng(0).permutation(len(table)) % FOLDS, np.zeros(len(MODELS)), []
    for fold in range(FOLDS):
        rows = as_categories(table, folds != fold)
        training, test = rows.filter(folds != fold), rows.filter(folds == fold)
        totals += [model.fit(training).score_samples(test).sum() for model in MODELS.values()]
        sizes.append(MODELS["NaiveBayesMixture"].n_components_)
    return totals / len(table), float(np.mean(sizes))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("tables", nargs="*", help="names without .parquet; by default all")
    arguments = parser.parse_args()
    paths = [arguments.folder / f"{name}.parquet" for name in arguments.tables]
    print(f"| Table | Rows | {' | '.join(MODELS)} | Components |\n|---|{'--:|' * (len(MODELS) + 2)}")
    for path in paths or sorted(arguments.folder.glob("*.parquet")):
        table = pl.read_parquet(path)
        scores, size = compare(table)
        cells = [f"**{score:.2f}**" if score == scores.max() else f"{score:.2f}" for score in scores]
        print(f"| {path.stem} | {len(table):,} | {' | '.join(cells)} | {size:.0f} |", flush=True)


if __name__ == "__main__":
    main()
