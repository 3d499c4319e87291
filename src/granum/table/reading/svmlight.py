"""The sparse text format of SVMlight and LIBSVM: a label, then index:value for each feature that is not 0."""

import io
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl

from granum.runtime.errors import GranumError
from granum.table.reading.limits import check_shape

_FEATURE = re.compile(r"feature_(\d{1,9})")
_WAY_OUT = " In Python, pass the sparse matrix of sklearn.datasets.load_svmlight_file to a learner."


def read_svmlight(data: bytes, wanted: Iterable[str]) -> pl.DataFrame:
    """Features are named by the index in the file, and those `wanted` by a model exist even if they are always 0."""
    has_label_sets = re.search(rb"(?m)^[ \t]*[-+\d.]+,", data) is not None
    try:
        matrix, labels, queries = _load(data, has_label_sets)
    except (ValueError, OverflowError) as error:
        raise GranumError(f"Line {_first_bad_line(data, has_label_sets)} is not valid svmlight ({error}).") from None
    indices = {int(found[1]) for found in map(_FEATURE.fullmatch, wanted) if found}
    first = 0 if 0 in indices or (matrix.indices == 0).any() else 1
    width = max(matrix.shape[1], max(indices, default=0) + 1)
    check_shape(matrix.shape[0], width - first, _WAY_OUT)
    matrix.resize(matrix.shape[0], width)
    features = matrix.toarray(order="F")
    columns = [pl.Series("target", _label_sets(labels) if has_label_sets else _whole_if_possible(labels))]
    if len(queries):
        if len(queries) != len(features):
            raise GranumError(f"Only {len(queries):,} of its {len(features):,} rows have a qid.")
        columns.append(pl.Series("qid", queries))
    return pl.DataFrame(columns + [pl.Series(f"feature_{j}", features[:, j]) for j in range(first, width)]).fill_nan(
        None
    )


def _load(data: bytes, has_label_sets: bool) -> Any:
    from sklearn.datasets import load_svmlight_file

    return load_svmlight_file(io.BytesIO(data), zero_based=True, multilabel=has_label_sets, query_id=True)


def _first_bad_line(data: bytes, has_label_sets: bool) -> int:
    lines = data.split(b"\n")
    start, stop = 0, len(lines)
    while stop - start > 1:
        middle = (start + stop) // 2
        try:
            _load(b"\n".join(lines[start:middle]), has_label_sets)
            start = middle
        except (ValueError, OverflowError):
            stop = middle
    return stop


def _label_sets(labels: list[tuple[float, ...]]) -> list[str | None]:
    return [",".join(f"{label:.15g}" for label in row) or None for row in labels]


def _whole_if_possible(labels: Any) -> Any:
    return labels.astype(np.int64) if ((np.abs(labels) < 2**53) & (labels == np.rint(labels))).all() else labels
