"""Exact inference by variable elimination, for many rows at once that lack the same variables."""

import math
from collections.abc import Collection, Iterable, Sequence
from functools import reduce
from itertools import combinations
from typing import NamedTuple

import numpy as np

from granum.engines.moments.networks.model import MOST_CELLS, BeliefNetwork
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.runtime.partitions import partitions
from granum.runtime.threads import checkpoint


class _Factor(NamedTuple):
    variables: tuple[int, ...]  # in increasing order
    logs: Array  # (rows or 1, each variable's states). Logarithms, so that long products cannot underflow.


def ancestry(network: BeliefNetwork, variables: Iterable[int]) -> list[int]:
    """These and their ancestors. The tables of all others sum to 1."""
    found, waiting = set(), list(variables)
    while waiting:
        if (variable := waiting.pop()) not in found:
            found.add(variable)
            waiting += network.parents[variable]
    return sorted(found)


def eliminate(network: BeliefNetwork, owners: Sequence[int], codes: Array, asked: Sequence[int] = ()) -> Array:
    """(rows, each asked variable's states): the log product of the owners' tables, with the other gaps summed out.

    Among these families, every row of `codes` has its gaps where the first has.
    """
    gaps, sizes = set(np.flatnonzero(codes[0] < 0).tolist()), network.sizes.tolist()
    order, largest = _plan([gaps.intersection(network.family(j)) for j in owners], asked, sizes)
    parts = []
    for start, stop in partitions(len(codes), max(1, MOST_CELLS // 16 // largest)):
        factors = [_fixed(network, j, codes[start:stop], gaps) for j in owners]
        for variable in order:
            checkpoint()
            product = _multiply([factor for factor in factors if variable in factor.variables], sizes)
            factors = [factor for factor in factors if variable not in factor.variables]
            rest = tuple(other for other in product.variables if other != variable)
            factors.append(_Factor(rest, log_total(product.logs, 1 + product.variables.index(variable))))
        joint = _multiply(factors, sizes)
        logs = joint.logs.transpose(0, *(1 + joint.variables.index(variable) for variable in asked))
        parts.append(np.broadcast_to(logs, (stop - start, *logs.shape[1:])))
    return np.concatenate(parts)


def log_total(logs: Array, axis: int) -> Array:
    """The logarithm of the sum. It adds in one order for any number of rows, which `np.sum` does not."""
    states = np.moveaxis(logs, axis, 0)
    peaks = np.maximum(reduce(np.maximum, states), -1e300)
    with np.errstate(divide="ignore"):
        return peaks + np.log(reduce(np.add, (np.exp(state - peaks) for state in states)))


def _plan(scopes: list[set[int]], asked: Collection[int], sizes: list[int]) -> tuple[list[int], int]:
    """The order that adds the fewest links at each step (min-fill), and its largest factor."""
    links: dict[int, set[int]] = {}
    for scope in scopes:
        for variable in scope:
            links.setdefault(variable, set()).update(scope - {variable})

    def cost(variable: int) -> tuple[int, int, int]:
        fill = sum(b not in links[a] for a, b in combinations(links[variable], 2))
        return fill, math.prod(sizes[j] for j in (variable, *links[variable])), variable

    costs = {variable: cost(variable) for variable in links if variable not in asked}
    order, largest = [], math.prod(sizes[j] for j in asked)
    while costs and largest <= MOST_CELLS:
        _, cells, variable = min(costs.values())
        del costs[variable]
        order.append(variable)
        largest, neighbours = max(largest, cells), links.pop(variable)
        for other in neighbours:
            links[other] = (links[other] | neighbours) - {other, variable}
        touched = neighbours.union(*(links[other] for other in neighbours)) if len(neighbours) > 1 else neighbours
        costs.update({other: cost(other) for other in touched & costs.keys()})
    if largest > MOST_CELLS:
        raise GranumError(
            f"Exact inference here needs a table of {largest:,} entries, and the limit is {MOST_CELLS:,}. Ask for fewer"
            " columns, give more values, or use a graph with fewer edges."
        )
    return order, largest


def _fixed(network: BeliefNetwork, owner: int, codes: Array, gaps: set[int]) -> _Factor:
    """A table at each row's known values."""
    family = network.family(owner)
    known, free = [j for j in family if j not in gaps], sorted(gaps.intersection(family))
    logs = network.logs[owner][..., 0].transpose(*map(family.index, known + free))
    return _Factor(tuple(free), logs[tuple(codes[:, j] for j in known)] if known else logs[None])


def _multiply(factors: list[_Factor], sizes: list[int]) -> _Factor:
    variables = sorted({variable for factor in factors for variable in factor.variables})
    logs = np.zeros([1] * (1 + len(variables)))
    for factor in factors:
        logs = logs + factor.logs.reshape(-1, *(sizes[j] if j in factor.variables else 1 for j in variables))
    return _Factor(tuple(variables), logs)
