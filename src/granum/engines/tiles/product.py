"""The register-blocked product.

A tile is a tuple of ROWS vectors: `tile[r]` holds the dot products of one left row with each row of a panel. A kernel
calls `multiply` and ends the tile with its own last step (a minimum, a kernel value, an activation), so that the
products never reach memory. Each sum runs over the columns in order, so it does not depend on a row's batch.
"""

from granum.engines.tiles.panels import PANEL_BYTES
from granum.runtime.kernel import Array, inline, signed
from granum.runtime.vector import Vector, dot_add, lane, lanes_in, load, prefetch

ROWS = 6
Tile = tuple[Vector, Vector, Vector, Vector, Vector, Vector]


@inline
def panel_row(array: Array, at: int) -> Vector:
    """A panel's width of consecutive elements."""
    return load(array, at, lanes_in(array, PANEL_BYTES))


@inline
def repeated(sums: Vector) -> Tile:
    """A tile whose rows all start from the same sums."""
    return sums, sums, sums, sums, sums, sums


@inline
def row_starts(first: int, stop: int, step: int) -> tuple[int, int, int, int, int, int]:
    """Where the rows from `first` begin, `step` elements apart. The last one before `stop` fills a short tile."""
    last = stop - 1
    return (
        first * step,
        min(first + 1, last) * step,
        min(first + 2, last) * step,
        min(first + 3, last) * step,
        min(first + 4, last) * step,
        min(first + 5, last) * step,
    )


@inline
def accumulate(
    tile: Tile,
    left: Array,
    starts: tuple[int, ...],
    left_step: int,
    right: Array,
    at: int,
    right_step: int,
    depth: int,
    ahead: tuple[int, int] | None = None,
) -> Tile:
    """Add `left[starts[r] + j * left_step] * panel_row(right, at + j * right_step)` to `tile[r]`, for each j < depth.

    Places count elements, and both arrays are contiguous, so any layout or transpose is a choice of steps. The dtype
    is float32, float64, or int32 that holds two int16 columns. `ahead` is a place in `right` and a step: from there,
    two cache lines are fetched for each j, which hides the wait for a panel that is used only a few times.
    """
    s0, s1, s2, s3, s4, s5 = tile
    for j in range(depth):
        column, shift = panel_row(right, at + j * right_step), j * left_step
        if ahead is not None:
            prefetch(right, ahead[0] + j * ahead[1])
            prefetch(right, ahead[0] + j * ahead[1] + (ahead[1] >> 1))
        s0 = dot_add(lane(load(left, starts[0] + shift, 1), 0), column, s0)
        s1 = dot_add(lane(load(left, starts[1] + shift, 1), 0), column, s1)
        s2 = dot_add(lane(load(left, starts[2] + shift, 1), 0), column, s2)
        s3 = dot_add(lane(load(left, starts[3] + shift, 1), 0), column, s3)
        s4 = dot_add(lane(load(left, starts[4] + shift, 1), 0), column, s4)
        s5 = dot_add(lane(load(left, starts[5] + shift, 1), 0), column, s5)
    return s0, s1, s2, s3, s4, s5


@inline
def multiply(sums: Vector, left: Array, first: int, panels: Array, panel: int) -> Tile:
    """`sums` plus the products of the C-contiguous rows `left[first : first + ROWS]` with one of `pack`'s panels."""
    depth, lanes = left.shape[1], signed(lanes_in(panels, PANEL_BYTES))
    starts = row_starts(first, len(left), depth)
    return accumulate(repeated(sums), left, starts, 1, panels, panel * depth * lanes, lanes, depth)
