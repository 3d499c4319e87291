"""Steps on one row and one output's coefficients, for the methods that visit rows in a random order."""

from granum.engines.convex.linear.design import (
    LANES,
    Design,
    prefetch_dense,
    prefetch_sparse,
    sparse_product,
    sparse_span,
)
from granum.runtime.kernel import Array, inline, kernel, signed, unsigned
from granum.runtime.seeds import random_below
from granum.runtime.vector import fma, load, prefetch, splat, store, total

_AHEAD = 16  # rows
_WIDE = 4 * LANES


@kernel
def shuffle(order: Array, random: Array) -> None:
    for i in range(len(order) - 1, 0, -1):
        j = unsigned(random_below(random, i + 1))
        order[unsigned(i)], order[j] = order[j], order[unsigned(i)]


@inline
def prefetch_ahead(design: Design, order: Array, place: int) -> int:
    """Start fetching a row that comes soon after `order[place]`, and return its number."""
    row = signed(order[unsigned(min(place + _AHEAD, len(order) - 1))])
    prefetch_dense(design, row)
    if design.n_sparse:
        prefetch(design.starts, row)
        prefetch_sparse(design, signed(order[unsigned(min(place + _AHEAD // 2, len(order) - 1))]))
    return row


@inline
def row_product(design: Design, row: int, buffer: Array, vector: Array) -> float:
    """`buffer` holds the row's dense part."""
    product, at, sums = 0.0, 0, splat(0.0, LANES)
    if len(buffer) > _WIDE:  # four sums at once, or each would wait for the last
        wide = splat(0.0, _WIDE)
        while at + _WIDE <= len(buffer):
            wide = fma(load(buffer, at, _WIDE), load(vector, at, _WIDE), wide)
            at += _WIDE
        product = total(wide)
    while at < len(buffer):
        sums = fma(load(buffer, at, LANES), load(vector, at, LANES), sums)
        at += LANES
    if design.n_sparse:
        product += sparse_product(design, row, vector[len(buffer) :])
    return product + total(sums)


@inline
def add_row(design: Design, row: int, buffer: Array, amount: float, vector: Array) -> float:
    """Add `amount` times the row to the vector, and return the rise in its squared norm."""
    rises = splat(0.0, LANES)
    for j in range(0, len(buffer), LANES):
        before, change = load(vector, j, LANES), load(buffer, j, LANES) * amount
        store(vector, j, before + change)
        rises += change * (before + before + change)
    rise, slopes = total(rises), vector[len(buffer) :]
    for at in range(*sparse_span(design, row)):
        column, step = design.columns[unsigned(at)], design.values[unsigned(at)] * amount
        slope = slopes[column]
        slopes[column] = slope + step
        rise += step * (slope + slope + step)
    return rise
