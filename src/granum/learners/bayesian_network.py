"""Bayesian networks."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from granum.engines.moments.networks.elimination import ancestry, eliminate
from granum.engines.moments.networks.likelihood import log_likelihoods
from granum.engines.moments.networks.model import MOST_CELLS, BeliefNetwork, Parents, find_cycle, fit_network
from granum.engines.moments.networks.states import States
from granum.learners.base import Classifier
from granum.learners.cluster_profiles import _unused
from granum.learners.densities import Density, answer_table, refuse_impossible
from granum.learners.network_base import NetworkLearner
from granum.learners.parameters import Instance, Integer, OneOf, Rule, check_parameter
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.runtime.seeds import RandomState, generator, root_seed
from granum.table.columns import CategoryColumn
from granum.table.decoding import decode
from granum.table.encoded import EncodedTable
from granum.table.encoding import Roles, listing
from granum.table.schema import Schema
from granum.table.spelling import spell

if TYPE_CHECKING:
    import polars as pl

Edges = Sequence[Sequence[Any]]


class BayesianNetwork(NetworkLearner, Density):
    """The joint distribution of a table's columns as a directed graph, with a table for each column given its parents.

    Parameters
    ----------
    edges : list of (parent, child), optional
        The graph, by column name or position. By default it is the tree that fits the rows best (Chow and Liu).
    root : column, optional
        Where the learned tree's arrows start. By default the first variable.
    alpha : float, default 1.0
        Added to each count in each table.
    n_bins : int, default 5
        A number with more values than this is cut into so many bins of about equal weight.
    roles : dict, optional
        Column name or position to "number", "category", "date", "text" or "ignored", where inference is wrong.
    n_jobs : int, optional
        Threads. By default as `granum.config` says, else all cores. The model does not depend on it.

    Attributes
    ----------
    edges_ : list of (parent, child)
        The graph.
    states_ : dict
        Each variable's levels, values or bins. A date gives a variable for each part, and a text for 20 words.
    schema_ : Schema
        How each column was understood.

    Examples
    --------
    >>> import granum as gr
    >>> table = {"sky": ["clear"] * 60 + ["grey"] * 40, "ground": ["dry"] * 70 + ["wet"] * 30}
    >>> model = gr.BayesianNetwork(alpha=0).fit(table)
    >>> model.edges_
    [('sky', 'ground')]
    >>> [(sky, round(p, 3)) for sky, p in model.query("sky", given={"ground": "dry"}).rows()]
    [('clear', 0.857), ('grey', 0.143)]
    """

    _max_words = 20
    _rules: ClassVar[dict[str, Rule]] = {"edges": Instance((list, tuple), "a list of (parent, child)") | OneOf(None)}

    edges: Edges | None

    def __init__(
        self,
        edges: Edges | None = None,
        *,
        root: str | int | None = None,
        alpha: float = 1.0,
        n_bins: int = 5,
        roles: Roles = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    def _fit(self, table: EncodedTable, y: Any, weights: Array | None) -> None:
        if self.edges is not None and self.root is not None:
            raise GranumError("root applies only to a learned tree, and edges gives the graph. Leave one out.")
        (codes, weights), labels = self._discretise(table, None, weights), np.zeros(table.n_rows, np.int32)
        parents = self._learn_tree(codes, labels, weights, 1) if self.edges is None else self._parents(self.edges)
        self._network = fit_network(codes, self._states.sizes, parents, labels, weights, 1, float(self.alpha))

    def _parents(self, edges: Edges) -> Parents:
        names, sizes = self._names(), self._states.sizes.tolist()
        found: list[dict[int, None]] = [{} for _ in names]
        for edge in edges:
            if not (isinstance(edge, list | tuple) and len(edge) == 2):
                raise GranumError(f"edges must be a list of (parent, child); got {edge!r} in it.")
            found[self._variable(edge[1], "edges")][self._variable(edge[0], "edges")] = None
        parents = tuple(map(tuple, found))
        if cycle := find_cycle(parents):
            raise GranumError(f"edges has the cycle {' -> '.join(repr(names[j]) for j in cycle)}. Remove one of them.")
        for j, own in enumerate(parents):
            if (cells := math.prod(sizes[k] for k in (j, *own))) > MOST_CELLS or len(own) > 24:
                raise GranumError(
                    f"The table of {names[j]!r} would have {len(own)} parents and {cells:,} entries; the limits are 24"
                    f" and {MOST_CELLS:,}. Give it fewer parents."
                )
        return parents

    @classmethod
    def from_tables(cls, states: Mapping[str, Sequence[Any]], edges: Edges, tables: Mapping[str, Any]) -> Self:
        """A network that is stated and not learned.

        Parameters
        ----------
        states : dict
            Each variable's states.
        edges : list of (parent, child)
            The graph.
        tables : dict
            Each variable's probabilities: an axis for each parent, in the order of `edges`, and then its own.
        """
        if not (isinstance(states, Mapping) and isinstance(tables, Mapping) and states):
            raise GranumError("states and tables must each be a dict with an entry for every variable.")
        if odd := [str(name) for name in (*states, *tables) if name not in states or name not in tables]:
            raise GranumError(f"Only one of states and tables has {listing(odd)}. Give each variable both.")
        model = cls(edges)
        model._check_parameters()
        model.schema_ = Schema(len(states), tuple(_stated_column(*entry) for entry in states.items()), named=True)
        model.schema_.check()
        none = np.empty(0, np.int64)
        model._states = States((), none.astype(bool), model.schema_.n_levels, none, none)
        parents, sizes = model._parents(edges or ()), model._states.sizes
        stated = [
            _stated_table(name, tables[name], tuple(sizes[[*parents[j], j]].tolist())) for j, name in enumerate(states)
        ]
        model._network = BeliefNetwork(parents, tuple(stated), np.ones(1))
        return model

    def _log_likelihoods(self, table: EncodedTable) -> Array:
        return log_likelihoods(self._network, self._codes(table))[:, 0]

    def _known_values(self, feature: int) -> Array | None:
        states = self._states
        return states.marks[feature] if feature < len(states.marks) and not states.binned[feature] else None

    def query(self, columns: Any, given: Mapping[Any, Any] | None = None) -> "pl.DataFrame":
        """The exact joint distribution of one or more columns, given a dict of other columns' values.

        There is a row for each combination of their states, with its `probability`.
        """
        known, names = self._by_position(given, "given"), self._names()
        asked = [self._variable(self.schema_.feature_names[j], "The query") for j in self._features(columns, known)]
        codes = self._states.codes(self._one_row(known).blocks)
        owners = ancestry(self._network, [*asked, *np.flatnonzero(codes[0] >= 0).tolist()])
        logs = eliminate(self._network, owners, codes, asked).ravel()
        refuse_impossible(logs.max(), given)
        shares = np.exp(logs - logs.max())
        return answer_table({names[j]: self._labels(j) for j in asked}, {"probability": shares / shares.sum()})

    def table(self, column: Any) -> "pl.DataFrame":
        """A column's probabilities for each setting of its parents."""
        return self._table(column, {})

    def sample(self, n_samples: int = 1, random_state: RandomState = 0) -> Any:
        """New rows: a Polars table, unless the model was fitted on an array.

        A binned number is uniform within its bin, and text columns are left blank.
        """
        schema, draws = self._schema(), generator(root_seed(random_state))
        check_parameter("n_samples", n_samples, Integer(0))
        return decode(self._states.draw_values(self._network.draw(n_samples, draws), draws), schema)

    def plot(self, ax: Any = None) -> Any:
        """Draw the graph, and return the Matplotlib axes."""
        return self._plot(ax, "")

    def _check_fitted(self) -> None:
        super()._check_fitted()
        self._check_network(1)


def _stated_column(name: str, states: Any) -> CategoryColumn:
    levels = tuple(spell(list(states))) if isinstance(states, list | tuple | range | np.ndarray) else ()
    if not (levels and all(levels) and len(set(levels)) == len(levels)):
        raise GranumError(f"The states of {name!r} must be a list of different values; got {states!r}.")
    return CategoryColumn(str(name), levels=levels)


def _stated_table(name: str, table: Any, shape: tuple[int, ...]) -> Array:
    try:
        shares = np.array(table, np.float64)
    except (TypeError, ValueError):
        shares = np.array(np.nan)
    if shares.shape != shape:
        found = f"shape {shares.shape}" if shares.ndim else "other values"
        raise GranumError(f"The table of {name!r} must be numbers of shape {shape}, its own states last; got {found}.")
    if not ((shares >= 0).all() and np.allclose(shares.sum(axis=-1), 1, rtol=0, atol=1e-4)):
        raise GranumError(f"The table of {name!r} must hold probabilities that sum to 1 along its last axis.")
    return (shares / shares.sum(axis=-1, keepdims=True))[None]


class BayesianNetworkClassifier(NetworkLearner, Classifier):
    """Tree-augmented naive Bayes (TAN): each column depends on the class and on at most one other column.

    The tree is the one that fits the rows best given the class (Friedman, Geiger and Goldszmidt). Gaps are summed out
    exactly.

    Parameters
    ----------
    root : column, optional
        Where the tree's arrows start. By default the first variable.
    alpha : float, default 1.0
        Added to each count in each table.
    n_bins : int, default 10
        A number with more values than this is cut into at most so many bins, where that tells the classes apart.
    class_weight : dict or "balanced", optional
        A factor for the weights of each class's rows.
    roles : dict, optional
        Column name or position to "number", "category", "date", "text" or "ignored", where inference is wrong.
    n_jobs : int, optional
        Threads. By default as `granum.config` says, else all cores. The model does not depend on it.

    Attributes
    ----------
    classes_, class_prior_ : array
        The labels, sorted, and their shares.
    edges_ : list of (parent, child)
        The tree. The class is a parent of every variable besides.
    states_ : dict
        Each variable's levels or bins. A date gives a variable for each part, and a text for 300 words.
    schema_ : Schema
        How each column was understood.

    Examples
    --------
    >>> import granum as gr
    >>> switches = {"upstairs": ["off", "off", "on", "on"], "downstairs": ["off", "on", "off", "on"]}
    >>> model = gr.BayesianNetworkClassifier().fit(switches, ["dark", "lit", "lit", "dark"])
    >>> model.predict(switches).tolist()
    ['dark', 'lit', 'lit', 'dark']
    """

    _max_words = 300

    def __init__(
        self,
        *,
        root: str | int | None = None,
        alpha: float = 1.0,
        n_bins: int = 10,
        class_weight: Any = None,
        roles: Roles = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    def _fit(self, table: EncodedTable, y: Array, weights: Array | None) -> None:
        (codes, weights), n_classes = self._discretise(table, y, weights), len(self.classes_)
        parents = self._learn_tree(codes, y, weights, n_classes)
        self._network = fit_network(codes, self._states.sizes, parents, y, weights, n_classes, float(self.alpha))

    def _predict_proba(self, table: EncodedTable) -> Array:
        logs, priors = log_likelihoods(self._network, self._codes(table)), self._network.priors
        peaks = logs.max(axis=1, keepdims=True)
        shares = np.where(peaks > -np.inf, np.exp(logs - np.nan_to_num(peaks)), priors)  # the prior if no class fits
        return shares / shares.cumsum(axis=1)[:, -1:]

    @property
    def class_prior_(self) -> Array:
        self._schema()
        return self._network.priors.copy()

    def table(self, column: Any) -> "pl.DataFrame":
        """A column's probabilities for each class and each state of its parent."""
        name = _unused("class", tuple(self._names()))
        return self._table(column, {name: self.classes_.tolist()})

    def plot(self, ax: Any = None) -> Any:
        """Draw the tree, and return the Matplotlib axes."""
        return self._plot(ax, "The class is also a parent of every variable.")

    def _check_fitted(self) -> None:
        super()._check_fitted()
        self._check_network(len(self.classes_))
