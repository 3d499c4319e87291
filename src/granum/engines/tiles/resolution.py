"""Whether the grid can tell near rows apart. It cannot if they lie in tight groups that are far from each other."""

import numpy as np

from granum.engines.tiles.grid import Grid
from granum.runtime.kernel import Array

_ROWS, _PROBES = 64, 16
_LEAST_SLACKS = 8


def is_coarse(grid: Grid, sample: Array) -> bool:
    """True if most of a few rows are within a few slacks of a different one, so that the grid would rule out little."""
    rows = sample[np.linspace(0, len(sample) - 1, _ROWS).astype(np.intp)]
    with np.errstate(over="ignore", invalid="ignore"):
        rows = (rows - grid.centre) * grid.steps
        squares = np.array([np.square(rows - probe).sum(axis=1) for probe in rows[:: _ROWS // _PROBES]])
    is_near = ((squares > 0) & (squares < (_LEAST_SLACKS * grid.slack) ** 2)).any(axis=1)
    return bool(is_near.mean() > 0.5)
