"""The groups of rows that a split keeps in proportion."""

from typing import Any, Literal, get_args

import numpy as np

from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.sampling.partitioning import UNTESTED, quantile_strata
from granum.sampling.tasks import amounts_as_numbers, infer_task
from granum.table.targets import encode_labels, encode_numbers, n_values, null_labels, open_target
from granum.table.values import Numbers, Times

By = Literal["auto", "class", "quantile", "random"]


def strata_of(y: Any, name: str | None, n_rows: int, by: By, least_size: int) -> Array:
    """Each row's stratum. One with a blank target is UNTESTED, and a quantile has about `least_size` rows or more."""
    if by not in get_args(By):
        raise GranumError(f"by must be one of {', '.join(map(repr, get_args(By)))}; got {by!r}.")
    if y is None:
        if by in ("class", "quantile"):
            raise GranumError(f"by={by!r} needs a target. Pass one, or by='random'.")
        return np.zeros(n_rows, np.int32)
    labels = open_target(y)
    if n_values(labels) != n_rows:
        raise GranumError(f"The table has {n_rows:,} rows but the target has {n_values(labels):,}.")
    is_labelled = ~null_labels(labels)
    strata = np.full(n_rows, UNTESTED, np.int32)
    labels = labels if is_labelled.all() else labels.take(is_labelled)
    labels = Numbers(labels.values.astype(np.float64)) if isinstance(labels, Times) else labels
    if by == "random" or not is_labelled.any():
        strata[is_labelled] = 0
    elif by == "quantile" or (by == "auto" and infer_task(labels, name) == "regression"):
        strata[is_labelled] = quantile_strata(encode_numbers(amounts_as_numbers(labels)), least_size)
    elif isinstance(labels, Numbers) and labels.values.dtype.kind == "f":
        strata[is_labelled] = labels.as_levels().codes  # fractions too may be classes, if the caller says so
    else:
        strata[is_labelled] = encode_labels(labels)[0]
    return strata
