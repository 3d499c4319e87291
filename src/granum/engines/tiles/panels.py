"""Rows laid out for vector instructions: a panel holds consecutive rows, one in each lane."""

import numpy as np
from numpy.typing import DTypeLike

from granum.runtime.kernel import Array, frozen, kernel
from granum.runtime.memory import aligned_zeros
from granum.runtime.partitions import map_partitions
from granum.runtime.vector import REGISTER_BYTES, REGISTER_COUNT

# A tile's six rows of sums, one row of a panel and a spare or two fill the registers.
PANEL_BYTES = REGISTER_BYTES * REGISTER_COUNT // 8
_CELLS = 1 << 19  # in a partition
_STRIP = 8  # rows that are read together; more would evict each other when a row's length is a power of two


def panel_lanes(dtype: DTypeLike) -> int:
    """How many rows a panel holds. In a kernel, `lanes_in(panels, PANEL_BYTES)` gives the same as a constant."""
    return PANEL_BYTES // np.dtype(dtype).itemsize


def pack(matrix: Array, dtype: DTypeLike, centre: Array | None = None, lanes: int | None = None) -> Array:
    """`matrix - centre` as (panels, columns, lanes), with zeros after the last row.

    Row i is `panels[i // lanes, :, i % lanes]`. The difference is taken in float64, so an offset costs no digits.
    """
    n_rows, n_columns = matrix.shape
    width = lanes or panel_lanes(dtype)
    panels = aligned_zeros((-(-n_rows // width), n_columns, width), dtype)
    source = frozen(matrix)
    offsets = np.zeros(n_columns) if centre is None else np.array(centre, np.float64)

    def fill(start: int, stop: int) -> None:
        _fill(source, offsets, panels, start, stop)

    map_partitions(fill, len(panels), max(1, _CELLS // (width * max(1, n_columns))))
    return panels


@kernel
def _fill(matrix: Array, centre: Array, panels: Array, start: int, stop: int) -> None:
    lanes = panels.shape[2]
    for p in range(start, stop):
        rows, panel = matrix[p * lanes : (p + 1) * lanes], panels[p]
        for first in range(0, len(rows), _STRIP):
            count = min(_STRIP, len(rows) - first)
            for j in range(rows.shape[1]):
                for k in range(_STRIP):
                    if k < count:
                        panel[j, np.uintp(first + k)] = rows[np.uintp(first + k), j] - centre[j]
