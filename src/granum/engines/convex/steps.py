"""The compiled steps of SMO: choosing a working set, and optimising it pair by pair.

The state has a column for each row. Its `RESIDUAL` is the target less the kernel sum, without the intercept. Raising
the row's coefficient gains at the rate RESIDUAL + UP, and lowering it loses at the rate RESIDUAL + DOWN; UP and DOWN
hold epsilon's part, or BARRED where the coefficient is at that bound.
"""

import numpy as np

from granum.runtime.kernel import Array, inline, kernel
from granum.runtime.vector import (
    Vector,
    convert,
    fma,
    greatest,
    lane,
    lane_numbers,
    load,
    maximum,
    reinterpret,
    splat,
    store,
)

COEFFICIENT, RESIDUAL, UP, DOWN, LOWER, UPPER = range(6)
N_FIELDS = 6
_DIAGONAL = N_FIELDS  # one more field, which only a working set has
BARRED = 1e300
LANES = 16
_PLACE = 1023  # the low bits of a key, which hold its place in the working set
_LEAST_CURVATURE = 1e-12  # the sigmoid kernel's can be negative
_ROUNDING = 1e-13


@inline
def _set_rates(state: Array, i: int, epsilon: float) -> None:
    value = state[COEFFICIENT, i]
    state[UP, i] = -BARRED if value >= state[UPPER, i] else epsilon if value < 0 else -epsilon
    state[DOWN, i] = BARRED if value <= state[LOWER, i] else -epsilon if value > 0 else epsilon


@kernel
def start(state: Array, epsilon: float) -> None:
    for i in range(state.shape[1]):
        _set_rates(state, i, epsilon)


@kernel
def choose(state: Array, chosen: Array, n_before: int, taken: Array, keys: Array) -> int:
    """Renew the working set, and return its size: its newest free rows stay, and the worst violators join them."""
    first = n_before
    for k in range(n_before - 1, -1, -1):
        i = chosen[k]
        if state[UP, i] == state[DOWN, i] and 2 * (n_before - first) < len(chosen):
            first -= 1
            chosen[first], taken[i] = i, True
    size = n_before - first
    for k in range(size):
        chosen[k] = chosen[first + k]
    for field in range(UP, DOWN + 1):
        heap = chosen[size : size + (len(chosen) - size) // (DOWN + 1 - field)]
        count = _most(state[RESIDUAL], state[field], 1.0 if field == UP else -1.0, taken, heap, keys)
        for k in range(count):
            taken[heap[k]] = True
        size += count
    for k in range(size):
        taken[chosen[k]] = False
    return size


@inline
def _most(residuals: Array, rates: Array, sign: float, taken: Array, heap: Array, keys: Array) -> int:
    """Fill `heap` with the rows of the greatest signed rates, as far as any can move, and count them."""
    size, least = len(heap), -BARRED / 2
    for k in range(size):
        keys[k], heap[k] = least, -1
    for i in range(len(residuals)):
        key = (residuals[i] + rates[i]) * sign
        if key > least and not taken[i]:
            at, child = np.uintp(0), np.uintp(1)
            keys[size] = BARRED
            while child < np.uintp(size):
                child += np.uintp(keys[child + np.uintp(1)] < keys[child])
                if keys[child] >= key:
                    break
                keys[at], heap[at] = keys[child], heap[child]
                at, child = child, child + child + np.uintp(1)
            keys[at], heap[at] = key, i
            least = keys[0]
    count = 0
    for k in range(size):
        heap[count] = row = heap[k]
        count += row >= 0
    return count


@kernel
def violation(state: Array) -> float:
    """The most that one pair gains per unit of step: the optimum has none above zero."""
    residuals, ups, downs = state[RESIDUAL], state[UP], state[DOWN]
    whole, gains, losses = len(ups) // LANES * LANES, splat(-BARRED, LANES), splat(-BARRED, LANES)
    for at in range(0, whole, LANES):
        values = load(residuals, at, LANES)
        gains, losses = (
            maximum(values + load(ups, at, LANES), gains),
            maximum(0 - values - load(downs, at, LANES), losses),
        )
    gain, loss = greatest(gains), greatest(losses)
    for i in range(whole, len(ups)):
        gain, loss = max(gain, residuals[i] + ups[i]), max(loss, -residuals[i] - downs[i])
    return gain + loss


@kernel
def gather_state(state: Array, chosen: Array, block: Array, local: Array) -> None:
    """`local` is (N_FIELDS + 1, a multiple of LANES); its spare columns cannot move."""
    for k in range(local.shape[1]):
        is_row = k < len(chosen)
        for field in range(N_FIELDS):
            local[field, k] = state[field, chosen[k]] if is_row else 0.0
        local[_DIAGONAL, k] = block[k, k] if is_row else 0.0
        if not is_row:
            local[UP, k], local[DOWN, k] = -BARRED, BARRED


@kernel
def scatter_state(local: Array, chosen: Array, state: Array, moved: Array, changes: Array) -> int:
    """Write back all but the residuals. List the rows that moved and by how much, and count them."""
    count = 0
    for k in range(len(chosen)):
        i = chosen[k]
        moved[count], changes[count] = i, local[COEFFICIENT, k] - state[COEFFICIENT, i]
        count += changes[count] != 0
        state[COEFFICIENT, i], state[UP, i], state[DOWN, i] = local[COEFFICIENT, k], local[UP, k], local[DOWN, k]
    return count


@inline
def _keyed(values: Vector, places: Vector) -> Vector:
    """The values with their places in their last bits, so that one maximum finds both."""
    return reinterpret(reinterpret(values, np.int64) & ~_PLACE | places, np.float64)


@inline
def _best_place(keys: Vector, size: int) -> int:
    return min(lane(reinterpret(splat(greatest(keys), 1), np.int64), 0) & _PLACE, size - 1)


@inline
def _row(block: Array, i: int, at: int) -> Vector:
    return convert(load(block, i * block.shape[1] + at, LANES), np.float64)


@inline
def _shift_and_find(block: Array, local: Array, i: int, j: int, step: float) -> int:
    """Apply a step's change to the residuals, and find the row that gains most by rising."""
    residuals, ups = local[RESIDUAL], local[UP]
    best, places = splat(-np.inf, LANES), convert(lane_numbers(LANES), np.int64)
    for at in range(0, len(block), LANES):
        values = fma(_row(block, j, at) - _row(block, i, at), step, load(residuals, at, LANES))
        store(residuals, at, values)
        best = maximum(_keyed(values + load(ups, at, LANES), places), best)
        places += LANES
    return _best_place(best, len(block))


@inline
def _find_partner(block: Array, local: Array, i: int) -> tuple[int, float]:
    """The row whose fall, with row i's rise, gains most by the second-order rule; and the set's violation."""
    residuals, downs, diagonal = local[RESIDUAL], local[DOWN], local[_DIAGONAL]
    rate, own = residuals[i] + local[UP, i], diagonal[i]
    best, steepest, places = splat(0.0, LANES), splat(0.0, LANES), convert(lane_numbers(LANES), np.int64)
    for at in range(0, len(block), LANES):
        slopes = maximum(rate - (load(residuals, at, LANES) + load(downs, at, LANES)), 0.0)
        curvatures = maximum(fma(_row(block, i, at), -2.0, load(diagonal, at, LANES) + own), _LEAST_CURVATURE)
        best = maximum(_keyed(fma(slopes, slopes / curvatures, 1e-290), places), best)  # no key is subnormal
        steepest = maximum(slopes, steepest)
        places += LANES
    return _best_place(best, len(block)), greatest(steepest)


@inline
def _towards(value: float, step: float, limit: float) -> float:
    moved = value + step
    return limit if abs(limit - moved) <= _ROUNDING * (abs(value) + abs(step)) else moved


@kernel
def optimize(block: Array, local: Array, epsilon: float, tol: float, share: float, most_steps: int) -> int:
    """Step until the violation is below `tol`, or below `share` of what it was. Returns the number of steps."""
    i, j, step, enough = 0, 0, 0.0, tol
    for n_steps in range(most_steps + 1):
        i = _shift_and_find(block, local, i, j, step)
        j, worst = _find_partner(block, local, i)
        enough = enough if n_steps else max(tol, share * worst)
        slope = (local[RESIDUAL, i] + local[UP, i]) - (local[RESIDUAL, j] + local[DOWN, j])
        if worst < enough or not slope > 0 or n_steps == most_steps:
            break
        curvature = max(local[_DIAGONAL, i] + local[_DIAGONAL, j] - 2 * np.float64(block[i, j]), _LEAST_CURVATURE)
        rising, falling = local[COEFFICIENT, i], local[COEFFICIENT, j]
        # Epsilon's cost has a kink at zero, so a step stops there.
        ceiling, floor = 0.0 if rising < 0 else local[UPPER, i], 0.0 if falling > 0 else local[LOWER, j]
        step = min(slope / curvature, ceiling - rising, falling - floor)
        local[COEFFICIENT, i], local[COEFFICIENT, j] = _towards(rising, step, ceiling), _towards(falling, -step, floor)
        _set_rates(local, i, epsilon)
        _set_rates(local, j, epsilon)
    return n_steps
