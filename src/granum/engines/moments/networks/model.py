"""A network's graph and tables."""

import math
from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError, TopologicalSorter

import numpy as np

from granum.engines.blocks import GAP
from granum.engines.moments.mixtures.model import draw_levels
from granum.engines.moments.networks.structure import count_states
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array

MOST_CELLS = 1 << 24  # of a table, or of a factor in inference

Parents = tuple[tuple[int, ...], ...]


@dataclass(frozen=True, eq=False)
class BeliefNetwork:
    """One graph, with a set of tables for each class. A network without classes has one."""

    parents: Parents
    tables: tuple[Array, ...]  # (classes, each parent's states, own states)
    priors: Array  # (classes,)

    @cached_property
    def order(self) -> list[int]:
        """Parents first."""
        return list(TopologicalSorter(dict(enumerate(self.parents))).static_order())

    @cached_property
    def sizes(self) -> Array:
        return np.array([table.shape[-1] for table in self.tables], np.int64)

    @cached_property
    def logs(self) -> list[Array]:
        """The tables' logarithms, with the classes last."""
        with np.errstate(divide="ignore"):
            return [np.log(np.moveaxis(table, 0, -1).copy()) for table in self.tables]

    def family(self, variable: int) -> tuple[int, ...]:
        return (*self.parents[variable], variable)

    def draw(self, n_rows: int, generator: np.random.Generator) -> Array:
        """Codes from the first class's tables."""
        codes = np.empty((n_rows, len(self.tables)), np.int32, order="F")
        for j in self.order:
            settings = family_codes(codes, self.parents[j], self.sizes)
            codes[:, j] = draw_levels(self.tables[j][0].reshape(-1, self.sizes[j]), settings, generator)
        return codes

    def check(self) -> None:
        n_variables, tables = len(self.parents), self.tables
        if not (
            len(tables) == n_variables
            and self.priors.ndim == 1
            and all(
                t.dtype == np.float64 and t.size and ((t >= 0) & (t <= 1 + 1e-9)).all() for t in (self.priors, *tables)
            )
            and all(table.ndim >= 2 for table in tables)
            and self.priors.any()
            and all(0 <= p < n_variables and own.count(p) == 1 for own in self.parents for p in own)
            and all(t.shape == (len(self.priors), *self.sizes[list(self.family(j))]) for j, t in enumerate(tables))
            and not find_cycle(self.parents)
        ):
            raise GranumError("The record of the network is inconsistent.")


def find_cycle(parents: Parents) -> list[int]:
    """Variables that each lead to the next, with the first again at the end; or none."""
    try:
        TopologicalSorter(dict(enumerate(parents))).prepare()
    except CycleError as error:
        return list(error.args[1])
    return []


def family_codes(codes: Array, family: tuple[int, ...], sizes: Array) -> Array:
    """Each row's place in the flattened table of these variables; GAP if it lacks any."""
    places, lacking = np.zeros(len(codes), np.int32), np.zeros(len(codes), np.int32)
    for j in family:
        places *= int(sizes[j])
        places += codes[:, j]
        lacking |= codes[:, j]
    return np.where(lacking < 0, np.int32(GAP), places)


def fit_network(
    codes: Array, sizes: Array, parents: Parents, labels: Array, weights: Array | None, n_classes: int, alpha: float
) -> BeliefNetwork:
    """Each table comes from the rows that have its whole family. A setting of the parents without rows is uniform."""
    tables = []
    for j, own in enumerate(parents):
        shape = sizes[[*own, j]].tolist()
        places = family_codes(codes, (*own, j), sizes)[:, None]
        counts = (
            count_states(places, np.array([math.prod(shape)]), labels, weights, n_classes).reshape(-1, *shape) + alpha
        )
        totals = counts.sum(axis=-1, keepdims=True)
        tables.append(np.divide(counts, totals, out=np.full(counts.shape, 1 / shape[-1]), where=totals > 0))
    totals = np.bincount(labels, weights, n_classes)
    return BeliefNetwork(parents, tuple(tables), totals / totals.sum())
