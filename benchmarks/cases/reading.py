"""`gr.read` beside Polars alone, on clean CSV files. The aim is at most 1.3 times its time: a ratio of 0.77."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import granum as gr
from benchmarks import tables
from benchmarks.case import OURS, Case, Entry


def _case(table: pl.DataFrame) -> Case:
    folder = tempfile.TemporaryDirectory()  # lives as long as the case does
    table.write_csv(Path(folder.name, "table.csv"))
    readers = {OURS: gr.read, "polars": pl.read_csv}
    entries = {
        name: lambda read=read: Entry(lambda: read(Path(folder.name, "table.csv")), quality=len)
        for name, read in readers.items()
    }
    return Case(entries, "rows")


def _real(path: str, copies: int) -> pl.DataFrame:
    return pl.concat([pl.read_parquet(tables.folder / f"{path}.parquet")] * copies)


def _numbers(n_rows: int, n_columns: int) -> pl.DataFrame:
    return pl.DataFrame(np.random.default_rng(0).normal(size=(n_rows, n_columns)).round(6))


def _orders() -> pl.DataFrame:
    """Identifiers, prose and categories beside numbers."""
    draws, n_rows = np.random.default_rng(0), 600_000
    return pl.DataFrame(
        {
            "id": [f"A{number:x}" for number in draws.permutation(n_rows)],
            "review": _real("text/review-sentences", 200)["text"],
            "shop": pl.Series([f"Shop {k}" for k in range(50)]).gather(draws.integers(50, size=n_rows)),
        }
    ).hstack(_numbers(n_rows, 5))


CASES = {
    "reading/numbers": lambda: _case(_numbers(500_000, 20)),
    "reading/wide": lambda: _case(_numbers(10_000, 1000)),
    "reading/flights": lambda: _case(_real("large/flights", 3)),
    "reading/adult": lambda: _case(_real("classification/adult", 20)),
    "reading/orders": lambda: _case(_orders()),
}
