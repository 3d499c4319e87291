"""AdaBoost of 50 stumps (for numbers, trees of depth 3), and bagging of 10 full trees: scikit-learn's defaults."""

from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

from benchmarks import tables
from benchmarks.case import OURS, Case, Entry
from benchmarks.entries import estimator_entry

_FAMILIES = {"AdaBoost": {"n_estimators": 50}, "Bagging": {"n_estimators": 10, "n_jobs": -1}}
_TABLES = {
    "tall": tables.tall,
    "tall-numbers": partial(tables.tall, classes=False),
    "flights": tables.flights,
    "adult": tables.adult,
    "letter": tables.letter,
    "uneven": tables.uneven,
    "words": tables.words,
    "500-rows": tables.small,
}


def _case(family: str, make_table: Any) -> Case:
    table = make_table()
    name = family + ("Classifier" if table.classes else "Regressor")

    def entry(module: str, table: tables.Table) -> Entry:
        return estimator_entry(
            partial(getattr(import_module(module), name), random_state=0, **_FAMILIES[family]), table
        )

    def scikit_learn() -> Entry:
        numbers = table.as_numbers()
        return entry("sklearn.ensemble", _filled(numbers) if family == "AdaBoost" else numbers)

    return Case({OURS: lambda: entry("granum", table), "scikit-learn": scikit_learn}, table.measure)


def _filled(table: tables.Table) -> tables.Table:
    """scikit-learn's AdaBoost takes no gaps."""
    from sklearn.impute import SimpleImputer

    imputer = SimpleImputer().fit(table.X)
    return replace(table, X=imputer.transform(table.X), X_test=imputer.transform(table.X_test))


CASES = {
    f"{family.lower()}/{name}": partial(_case, family, make_table)
    for family in _FAMILIES
    for name, make_table in _TABLES.items()
}
