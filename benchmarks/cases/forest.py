"""Forests of 50 fully grown trees, with scikit-learn's defaults for every library."""

from dataclasses import replace
from functools import partial
from importlib import import_module

import scipy.sparse

from benchmarks import tables
from benchmarks.case import OURS, Case
from benchmarks.entries import estimator_entry, ydf_entry

TREES = 50


def _case(table: tables.Table, calls: int = 1) -> Case:
    name = "RandomForestClassifier" if table.classes else "RandomForestRegressor"

    def entry(module: str, table: tables.Table):
        return estimator_entry(partial(getattr(import_module(module), name), TREES, n_jobs=-1, random_state=0), table)

    entries = {
        OURS: lambda: entry("granum", table),
        "sklearnex": lambda: entry("sklearnex.ensemble", table.as_numbers()),
        "scikit-learn": lambda: entry("sklearn.ensemble", table.as_numbers()),
    }
    if not scipy.sparse.issparse(table.X):
        entries["YDF"] = lambda: ydf_entry(
            "RandomForestLearner",
            table,
            num_trees=TREES,
            max_depth=-1,
            min_examples=1,
            num_candidate_attributes=0 if table.classes else -1,
            winner_take_all=False,
            compute_oob_performances=False,
            discretize_numerical_columns=True,
        )
    return Case(entries, table.measure, calls)


def _one_row() -> Case:
    table = tables.tall(20_000, 1)
    return replace(_case(table, calls=50), quality="")


CASES = {
    "forest/tall": lambda: _case(tables.tall()),
    "forest/tall-numbers": lambda: _case(tables.tall(classes=False)),
    "forest/flights": lambda: _case(tables.flights()),
    "forest/flights-array": lambda: _case(tables.flights().as_numbers()),
    "forest/flights-numbers": lambda: _case(tables.flights(classes=False)),
    "forest/letter": lambda: _case(tables.letter()),
    "forest/letter-numbers": lambda: _case(tables.letter(classes=False)),
    "forest/adult": lambda: _case(tables.adult()),
    "forest/images": lambda: _case(tables.images()),
    "forest/uneven": lambda: _case(tables.uneven()),
    "forest/words": lambda: _case(tables.words()),
    "forest/500-rows": lambda: _case(tables.small()),
    "forest/one-row": _one_row,
}
