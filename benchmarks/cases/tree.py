"""One fully grown tree with exact thresholds: by entropy, which is all that YDF has for classes, or by variance."""

from dataclasses import replace
from functools import partial

import scipy.sparse

from benchmarks import tables
from benchmarks.case import OURS, Case, Entry
from benchmarks.entries import estimator_entry, ydf_entry


def _case(table: tables.Table, calls: int = 1) -> Case:
    name, criterion = (
        ("DecisionTreeClassifier", "entropy") if table.classes else ("DecisionTreeRegressor", "squared_error")
    )

    def ours() -> Entry:
        import granum

        return estimator_entry(partial(getattr(granum, name), criterion=criterion, pruning=None), table)

    def scikit_learn() -> Entry:
        from sklearn import tree

        return estimator_entry(partial(getattr(tree, name), criterion=criterion, random_state=0), table.as_numbers())

    entries = {OURS: ours, "scikit-learn": scikit_learn}
    if not scipy.sparse.issparse(table.X):
        entries["YDF"] = lambda: ydf_entry("CartLearner", table, max_depth=-1, min_examples=1, validation_ratio=0.0)
    return Case(entries, table.measure, calls)


CASES = {
    "tree/tall": lambda: _case(tables.tall()),
    "tree/tall-numbers": lambda: _case(tables.tall(classes=False)),
    "tree/flights": lambda: _case(tables.flights()),
    "tree/adult": lambda: _case(tables.adult()),
    "tree/letter": lambda: _case(tables.letter()),
    "tree/images": lambda: _case(tables.images()),
    "tree/uneven": lambda: _case(tables.uneven()),
    "tree/words": lambda: _case(tables.words()),
    "tree/500-rows": lambda: _case(tables.small(), calls=20),
    "tree/one-row": lambda: replace(_case(tables.tall(20_000, 1), calls=1000), quality=""),
}
