"""Entries for the interfaces that several families share."""

import os
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.case import Entry
from benchmarks.tables import Table


def estimator_entry(make: Any, table: Table) -> Entry:
    """For anything with scikit-learn's protocol. `make()` gives an unfitted estimator."""
    return Entry(lambda: make().fit(table.X, table.y), lambda model: model.predict(table.X_test), table.score)


def ydf_entry(learner: str, table: Table, **options: Any) -> Entry:
    import ydf

    ydf.verbose(0)

    def columns(X: Any) -> dict[str, np.ndarray]:
        def plain(column: pd.Series) -> np.ndarray:
            return column.to_numpy() if pd.api.types.is_numeric_dtype(column) else column.to_numpy("S", na_value="")

        return {str(name): np.ascontiguousarray(plain(column)) for name, column in pd.DataFrame(X).items()}

    table = table.with_declared_categories()
    train, test = columns(table.X) | {"target": table.y}, columns(table.X_test)
    task = ydf.Task.CLASSIFICATION if table.classes else ydf.Task.REGRESSION

    def fit() -> Any:
        return getattr(ydf, learner)(label="target", task=task, num_threads=os.cpu_count(), **options).train(train)

    def predict(model: Any) -> np.ndarray:
        return model.predict_class(test) if table.classes else model.predict(test)

    return Entry(fit, predict, lambda predicted: table.score(predicted.astype(table.y.dtype)))
