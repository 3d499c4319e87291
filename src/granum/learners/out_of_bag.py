"""Scores from the members that did not draw each row."""

from typing import Any

import numpy as np

from granum.runtime.errors import GranumError, warn
from granum.runtime.kernel import Array
from granum.table.encoded import EncodedTable


def times_left_out(bags: Array, n_rows: int) -> Array:
    """For each row, how many of the `bags` of bits lack it; NaN if none does, so that its mean is NaN."""
    counts = np.full(n_rows, len(bags))
    for bag in bags:
        counts -= np.unpackbits(bag, count=n_rows, bitorder="little")
    if not counts.any():
        raise GranumError("Every member drew every row, so there is no out-of-bag score. Raise n_estimators.")
    if n_always := np.count_nonzero(counts == 0):
        warn(f"Every member drew {n_always} of the rows, which the out-of-bag score skips. Raise n_estimators.")
    return np.where(counts, counts, np.nan)


def keep_out_of_bag(model: Any, table: EncodedTable, y: Array, means: Array) -> None:
    """Set `oob_score_` and the results for each row, from (rows, classes) shares or (rows, 1) numbers."""
    scored = ~np.isnan(means[:, 0])
    if hasattr(model, "classes_"):
        model.oob_decision_function_ = table.restore_rows(means)
        model.oob_score_ = float(np.mean((means.argmax(axis=1) == y)[scored]))
    else:
        from sklearn.metrics import r2_score

        model.oob_prediction_ = table.restore_rows(means[:, 0])
        model.oob_score_ = float(r2_score(y[scored], means[scored, 0]))
