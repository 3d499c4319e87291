"""Sharing out units that each hold several things, so that every part gets its share of each thing.

A unit is a row with its labels, or a group with its rows of each class. Starting from a random division, units are
exchanged while that lowers the chi-square distance of the parts' counts from their shares.
"""

from typing import Any

import numpy as np
from scipy import sparse

from granum.runtime.kernel import Array, inline, kernel
from granum.runtime.seeds import random_below, stream

_MOST_ROUNDS = 60
_LEAST_TRIES, _TRIES_FOR_A_COUNT = 5000, 40  # in a round
_MOST_STEPS = 20_000_000  # entries visited in a round, which keeps Ctrl-C prompt
_ROUNDING = 1e-12


def even_out(holdings: Any, parts: Array, shares: Array, random: np.random.Generator, *, resize: bool) -> Array:
    """Each unit's part, improved. `holdings` is sparse, (units, things), and `shares` has one for each part.

    The parts keep their numbers of units, unless `resize`; even then none is emptied.
    """
    by_unit = sparse.csr_array(holdings, dtype=np.float64)
    by_unit = by_unit[:, np.flatnonzero(by_unit.sum(axis=0))]
    if not by_unit.nnz:
        return parts
    by_thing, totals, parts = by_unit.tocsc(), by_unit.sum(axis=0), parts.astype(np.int64)
    membership = sparse.csr_array((np.ones(len(parts)), (parts, np.arange(len(parts)))), (len(shares), len(parts)))
    excess = np.ascontiguousarray((membership @ by_unit).toarray() - np.outer(shares, totals))
    arguments: Any = [each.astype(np.int64) for rows in (by_unit, by_thing) for each in (rows.indptr, rows.indices)]
    arguments += [by_unit.data, 1 / totals, parts, np.bincount(parts, minlength=len(shares)), excess]
    n_tries = min(_LEAST_TRIES + _TRIES_FOR_A_COUNT * excess.size, _MOST_STEPS * len(parts) // by_unit.nnz)
    arguments += [stream(int(random.integers(2**63))), n_tries, resize]
    for _ in range(_MOST_ROUNDS):
        if not _exchange(*arguments):
            break
    return parts


@inline
def _move(things: Array, amounts: Array, costs: Array, source: Array, destination: Array) -> float:
    """Move one unit's things, and return half the change in the distance."""
    change = 0.0
    for entry in range(len(things)):
        thing, amount = things[entry], amounts[entry]
        change += costs[thing] * amount * (amount + destination[thing] - source[thing])
        source[thing] -= amount
        destination[thing] += amount
    return change


@kernel
def _exchange(
    unit_starts: Array,
    things: Array,
    thing_starts: Array,
    holders: Array,
    amounts: Array,
    costs: Array,
    parts: Array,
    sizes: Array,
    excess: Array,
    state: Array,
    n_tries: int,
    resize: bool,
) -> int:
    """Try random exchanges, keep those that help, and count them. `excess` is (parts, things)."""
    n_kept = 0
    for _ in range(n_tries):
        thing = random_below(state, len(costs))  # so that a rare thing gets as many tries as a common one
        one = holders[thing_starts[thing] + random_below(state, thing_starts[thing + 1] - thing_starts[thing])]
        other = random_below(state, len(parts))
        if random_below(state, 2):  # a unit much like the first disturbs less
            thing = things[unit_starts[one] + random_below(state, unit_starts[one + 1] - unit_starts[one])]
            other = holders[thing_starts[thing] + random_below(state, thing_starts[thing + 1] - thing_starts[thing])]
        here, there = parts[one], parts[other]
        if here == there:
            continue
        start, stop = unit_starts[one], unit_starts[one + 1]
        change = _move(things[start:stop], amounts[start:stop], costs, excess[here], excess[there])
        if resize and change < -_ROUNDING and sizes[here] > 1:
            parts[one] = there
            sizes[here] -= 1
            sizes[there] += 1
            n_kept += 1
            continue
        first, last = unit_starts[other], unit_starts[other + 1]
        change += _move(things[first:last], amounts[first:last], costs, excess[there], excess[here])
        if change <= _ROUNDING:  # one that changes nothing may open the way for another
            parts[one], parts[other] = there, here
            n_kept += change < -_ROUNDING
        else:
            _move(things[first:last], amounts[first:last], costs, excess[here], excess[there])
            _move(things[start:stop], amounts[start:stop], costs, excess[there], excess[here])
    return n_kept
