"""What both Bayesian networks share: the table as discrete variables, and the graph and tables in the user's terms."""

from itertools import pairwise
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from granum.engines.moments.networks.model import BeliefNetwork, Parents
from granum.engines.moments.networks.states import States, find_states
from granum.engines.moments.networks.structure import mutual_information, spanning_parents
from granum.learners.base import Learner
from granum.learners.densities import answer_table, as_counts
from granum.learners.distributions import reading_of, refuse_infinity, warn_of_unseen
from granum.learners.parameters import Instance, Integer, OneOf, Real, Rule
from granum.plots.network import draw_network
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.table.decoding import in_user_terms
from granum.table.encoded import EncodedTable
from granum.table.encoding import column_position, listing

if TYPE_CHECKING:
    import polars as pl

_MOST_VARIABLES = 5000  # every pair of them is measured
_MOST_DRAWN = 300


class NetworkLearner(Learner):
    _takes_sparse = False
    _rules: ClassVar[dict[str, Rule]] = {
        "alpha": Real(minimum=0),
        "n_bins": Integer(2, 4096),
        "root": Instance(str, "a column's name") | Integer(0) | OneOf(None),
    }

    alpha: float
    n_bins: int
    root: str | int | None
    _states: States
    _network: BeliefNetwork

    def _discretise(
        self, table: EncodedTable, labels: Array | None, weights: Array | None
    ) -> tuple[Array, Array | None]:
        """Set the states, and return the codes and the weights as counts."""
        refuse_infinity(table)
        schema, weights = table.schema, None if weights is None else as_counts(weights)
        ranks = np.array([len(schema.levels(j) or ()) for j in range(schema.widths[0])], np.int64)
        texts = reading_of(schema, None, np.empty(0, np.int64)).texts
        self._states = find_states(table.blocks, weights, ranks, texts, int(self.n_bins), self._max_words, labels)
        return self._states.codes(table.blocks), weights

    def _learn_tree(self, codes: Array, labels: Array, weights: Array | None, n_classes: int) -> Parents:
        root, sizes = 0 if self.root is None else self._variable(self.root, "root"), self._states.sizes
        if len(sizes) > _MOST_VARIABLES:
            raise GranumError(
                f"{len(sizes):,} columns are too many to link; the limit is {_MOST_VARIABLES:,}. Drop some."
            )
        parents = spanning_parents(mutual_information(codes, sizes, labels, weights, n_classes), root)
        return tuple(() if parent < 0 else (parent,) for parent in parents.tolist())

    def _codes(self, table: EncodedTable) -> Array:
        codes, numbers = self._states.codes(table.blocks), table.blocks.numbers
        exact = np.flatnonzero(~self._states.binned)
        warn_of_unseen(table.schema, exact, ((codes[:, exact] < 0) & ~np.isnan(numbers[:, exact])).sum(axis=0))
        return codes

    def _variable(self, key: Any, parameter: str) -> int:
        """By its own name, or by its column's name or position."""
        names, schema = self._names(), self.schema_
        if key in names:
            return names.index(key)
        column = column_position(key, schema.names, parameter)
        if len(own := np.flatnonzero(schema.feature_columns[self._states.features] == column)) != 1:
            way_out = f"Name one of {listing([names[j] for j in own])}" if len(own) else "Give it a role with roles="
            raise GranumError(f"{parameter} names the column {key!r}, which is not one variable. {way_out}.")
        return int(own[0])

    def _names(self) -> list[str]:
        names = self._schema().feature_names
        return [names[feature] for feature in self._states.features]

    def _labels(self, variable: int) -> list[Any]:
        """The variable's states."""
        schema, states = self.schema_, self._states
        if variable >= len(states.marks) + len(states.n_levels):
            return [False, True]
        if variable >= len(states.marks):
            return list(schema.levels(variable) or [None])
        marks = in_user_terms(schema, variable, states.marks[variable]).tolist()
        return _bin_names(marks[1:-1]) if states.binned[variable] else marks or [None]

    def _table(self, column: Any, leading: dict[str, list[Any]]) -> "pl.DataFrame":
        names, variable = self._names(), self._variable(column, "table")
        states = {names[j]: self._labels(j) for j in self._network.family(variable)}
        return answer_table(leading | states, {"probability": self._network.tables[variable]})

    @property
    def states_(self) -> dict[str, list[Any]]:
        return {name: self._labels(j) for j, name in enumerate(self._names())}

    @property
    def edges_(self) -> list[tuple[str, str]]:
        names = self._names()
        return [(names[parent], names[j]) for j in self._network.order for parent in self._network.parents[j]]

    def _plot(self, ax: Any, note: str) -> Any:
        if len(names := self._names()) > _MOST_DRAWN:
            raise GranumError(f"{len(names):,} variables are too many to draw; the limit is {_MOST_DRAWN}. See edges_.")
        if ax is not None:
            return draw_network(ax, names, self._network.parents, note, resize=False)
        from matplotlib import pyplot

        return draw_network(pyplot.figure().add_axes((0, 0, 1, 1)), names, self._network.parents, note, resize=True)

    def _check_network(self, n_classes: int) -> None:
        states, network, schema = getattr(self, "_states", None), getattr(self, "_network", None), self.schema_
        if not (
            states
            and network
            and (len(states.marks), len(states.n_levels), len(states.texts)) == schema.widths
            and np.array_equal(states.n_levels, schema.n_levels)
            and np.array_equal(states.sizes, network.sizes)
            and len(network.priors) == n_classes
            and (n_classes == 1 or all(len(own) <= 1 for own in network.parents))
        ):
            raise GranumError(f"The {type(self).__name__}'s tables do not match its columns.")


def _bin_names(cuts: list[float]) -> list[str]:
    """With as few digits as tell the cuts apart."""
    texts = next(
        own for digits in range(4, 19) if len(set(own := [f"{cut:.{digits}g}" for cut in cuts])) == len(set(cuts))
    )
    if not texts:
        return ["any"]
    return [f"below {texts[0]}", *(f"{low} to {high}" for low, high in pairwise(texts)), f"{texts[-1]} or more"]
