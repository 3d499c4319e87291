"""Sparse input for a learner that takes a row's entries in any order.

Word counters leave them unsorted, and sorting them would take many times longer than one pass over them.
"""

import copy
from typing import Any

import numpy as np
from scipy import sparse

from granum.runtime.kernel import Array, frozen, kernel, unsigned
from granum.runtime.partitions import map_partitions
from granum.table.source import _from_matrix, float_type

_ENTRIES = 1 << 19  # in a partition, at least


def in_any_order(data: Any) -> Any:
    """A sound CSR matrix without duplicates as a source, as it is. Anything else comes back, to be opened as usual."""
    if not (sparse.issparse(data) and data.format == "csr" and data.ndim == 2 and data.dtype.kind in "biuf"):
        return data
    (n_rows, width), values, columns, starts = data.shape, data.data, data.indices, data.indptr
    if not (
        all(part.ndim == 1 and part.flags.c_contiguous for part in (values, columns, starts))
        and columns.dtype == starts.dtype in (np.int32, np.int64)
        and len(starts) == n_rows + 1
        and starts[0] == 0 < starts[-1] == len(values) == len(columns)
    ):
        return data

    def is_sound(start: int, stop: int) -> bool:
        return _is_sound(frozen(columns), frozen(starts[start : stop + 1]), np.zeros(width, np.int32))

    if not all(map_partitions(is_sound, n_rows, min(max(_ENTRIES, width) * n_rows // len(values) + 1, 1 << 30))):
        return data
    rows = copy.copy(data)
    rows.data, rows.has_canonical_format = values.astype(float_type(values.dtype), copy=False), True  # so none sorts it
    return _from_matrix(rows, None)


@kernel
def _is_sound(columns: Array, starts: Array, last_rows: Array) -> bool:
    for i in range(1, len(starts)):
        if not 0 <= starts[i - 1] <= starts[i] <= len(columns):
            return False
        for at in range(unsigned(starts[i - 1]), unsigned(starts[i])):
            column = unsigned(columns[at])
            if column >= unsigned(len(last_rows)) or last_rows[column] == i:
                return False
            last_rows[column] = i
    return True
