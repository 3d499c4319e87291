"""Nearest-neighbour queries, and what every estimator that is built on them shares."""

import math
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse

from granum.learners.base import Learner
from granum.learners.neighbor_rows import KeptRows
from granum.learners.parameters import Integer, OneOf, Real, Rule, check_parameter
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.runtime.threads import thread_limit
from granum.table.encoded import EncodedTable
from granum.table.encoding import Roles, check_not_empty, encode, learn_encoding, warn_of_set_aside
from granum.table.source import open_table
from granum.table.targets import check_weights
from granum.table.values import Values

_POWERS = {"euclidean": 2, "l2": 2, "manhattan": 1, "cityblock": 1, "l1": 1, "chebyshev": math.inf}
_MODES = OneOf("connectivity", "distance")


class _Infinity(Rule):
    def accepts(self, value: Any) -> bool:
        return isinstance(value, float) and value == math.inf

    def __str__(self) -> str:
        return "infinity"


_RADIUS = Real(minimum=0) | _Infinity()

SEARCH_DOCS = """metric : str, default "minkowski"
        "minkowski", "euclidean", "manhattan", "chebyshev", "cosine", or "gower": the mean over the columns that both
        rows have of a number's difference over its range, and of 0 or 1 for a category.
    p : float, default 2
        The power of "minkowski". 2 is Euclidean and 1 is Manhattan.
    algorithm : "auto", "brute" or "kd_tree", default "auto"
        How to search. All give the same answers. Gower's metric, words and sparse columns always get "brute".
    roles : dict, optional
        Column name or position to "number", "category", "date", "text" or "ignored", where inference is wrong.
    n_jobs : int, optional
        Threads. By default as `granum.config` says, else all cores. The answers do not depend on it.

    Attributes
    ----------
    n_samples_fit_ : int
        How many rows the model was given. It keeps them, and so does its file.
    algorithm_ : str
        The search in use.
    schema_ : Schema
        How each column was understood."""


class NeighborSearch(Learner):
    """Keeps the rows. A subclass that keeps more for each row extends `_add_rows`."""

    _rules: ClassVar[dict[str, Rule]] = {
        "n_neighbors": Integer(1),
        "metric": OneOf("minkowski", *_POWERS, "cosine", "gower"),
        "p": Real(above=0) | _Infinity(),
        "algorithm": OneOf("auto", "brute", "kd_tree"),
        "standardize": OneOf(True, False, "auto"),
    }

    n_neighbors: int
    metric: Any
    p: float
    algorithm: Any
    standardize: bool | str
    roles: Roles
    n_jobs: int | None
    n_samples_fit_: int
    _kept: KeptRows
    _positions: Array | None  # of the kept rows among those given, if some had no weight

    def _fit(self, table: EncodedTable, y: Any, weights: Array | None) -> None:
        self._start(table)
        self._add_rows(table, y, weights)
        _ = self._kept.space  # built now, so that rows that cannot be used are refused now

    def _start(self, table: EncodedTable) -> None:
        """Hold no rows."""
        metric: Any = "minkowski" if self.metric in _POWERS else self.metric
        power = _POWERS.get(self.metric, self.p)
        scaled = not table.schema.all_numbers if self.standardize == "auto" else bool(self.standardize)
        self._kept = KeptRows(table.schema, metric, float(power), scaled, self.algorithm)
        self.schema_, self.n_samples_fit_, self._positions = table.schema, 0, None

    def _add_rows(self, table: EncodedTable, y: Any, weights: Array | None) -> None:
        first, kept = self.n_samples_fit_, np.ones(table.n_rows, bool) if table.kept is None else table.kept
        if self._positions is not None or table.kept is not None:
            old = np.arange(first) if self._positions is None else self._positions
            self._positions = np.concatenate([old, first + np.flatnonzero(kept)])
        self._kept, self.n_samples_fit_ = self._kept.extended(table.blocks, weights), first + len(kept)

    def _fit_batch(self, X: Any, y: Any, sample_weight: Any) -> None:
        """The work of `partial_fit`, on a draft that has the state so far."""
        source = open_table(X)
        check_not_empty(source)
        labels = self._open_target(y, (source.n_rows, source.n_columns))
        target, weights = self._encode_batch(labels, check_weights(sample_weight, source.n_rows))
        kept = None if weights is None or weights.all() else weights > 0
        if kept is not None and weights is not None:
            source, target, weights = source.take(np.flatnonzero(kept)), target[kept], weights[kept]
        if self.__sklearn_is_fitted__():
            table = encode(source, self.schema_, type(self).__name__)
        else:
            table = learn_encoding(source, self.roles, weights)
            warn_of_set_aside(table.schema)
            self._start(table)
        table.matrix()  # refuses infinities now, though the search is built only for the next query
        self._add_rows(EncodedTable(table.blocks, table.schema, kept), target, weights)

    def _encode_batch(self, labels: Values | None, weights: Array | None) -> tuple[Any, Array | None]:
        return None if labels is None else self._encode_target(labels), weights

    def _continue(self, work: Any) -> Self:
        def resume(draft: Self) -> None:
            draft.__dict__.update(vars(self))
            work(draft)

        return self._replace_model(resume)

    @property
    def algorithm_(self) -> str:
        self._schema()
        return self._kept.space.index.algorithm

    def _search(self, table: EncodedTable | None, k: int) -> tuple[Array, Array]:
        """Distances and kept rows. With no table, those of each kept row, leaving that row out."""
        space = self._kept.space
        if table is not None:
            return space.index.nearest(space.queries(table), k)
        distances, rows = space.index.nearest(space.queries(self._kept.table), k + 1)
        others = rows != np.arange(len(rows))[:, None]
        others[others.all(axis=1), -1] = False  # earlier copies of the row have pushed it out
        return distances[others].reshape(-1, k), rows[others].reshape(-1, k)

    def _check_count(self, name: str, k: int, available: float) -> None:
        if k > available:
            raise GranumError(f"{name}={k} is more than the rows to choose from (n_samples={available:g}). Lower it.")

    def _as_given(self, rows: Array) -> Array:
        return rows if self._positions is None else self._positions[rows]

    def _open_queries(self, X: Any) -> EncodedTable | None:
        self._schema()
        return None if X is None else self._encode(X)

    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """The distances and positions of each row's nearest training rows, nearest first.

        At equal distances the earlier training row comes first. Without X, each training row is asked about, and is
        not its own neighbour.
        """
        k = self.n_neighbors if n_neighbors is None else n_neighbors
        check_parameter("n_neighbors", k, Integer(1))
        with thread_limit(self.n_jobs):
            table = self._open_queries(X)
            self._check_count("n_neighbors", k, self._kept.n_rows - (table is None))
            distances, rows = self._search(table, int(k))
        return (distances, self._as_given(rows)) if return_distance else self._as_given(rows)

    def kneighbors_graph(self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity") -> Any:
        """`kneighbors` as a sparse array of rows by training rows. It holds ones, or with "distance" the distances."""
        check_parameter("mode", mode, _MODES)
        distances, rows = self.kneighbors(X, n_neighbors)
        return self._graph(distances.ravel(), rows.ravel(), np.arange(len(rows) + 1) * rows.shape[1], mode)

    def _graph(self, distances: Array, rows: Array, starts: Array, mode: str) -> Any:
        values = distances if mode == "distance" else np.ones(len(rows))
        index_type = np.int32 if max(len(rows), self.n_samples_fit_) < 2**31 else np.int64  # as scikit-learn needs
        shape = (len(starts) - 1, self.n_samples_fit_)
        return sparse.csr_array((values, rows.astype(index_type), starts.astype(index_type)), shape)

    def _check_fitted(self) -> None:
        super()._check_fitted()
        if not {"_kept", "_positions", "n_samples_fit_"} <= vars(self).keys() or self._kept.schema != self.schema_:
            raise GranumError(f"The {type(self).__name__}'s rows do not match its columns.")
        positions = np.arange(self._kept.n_rows) if self._positions is None else self._positions
        self._check_per_row(positions, np.int64, self.n_samples_fit_)

    def _check_per_row(self, values: Any, dtype: type, bound: float | None = None, shape: tuple[int, ...] = ()) -> None:
        if not (
            isinstance(values, np.ndarray)
            and (values.dtype, values.shape) == (dtype, (self._kept.n_rows, *shape))
            and (np.isfinite(values) if bound is None else (values >= 0) & (values < bound)).all()
        ):
            raise GranumError(f"What the {type(self).__name__} holds for each row does not match its rows.")


class NearestNeighbors(NeighborSearch):
    __doc__ = f"""The training rows that are nearest to others, or within a radius of them, exactly.

    Parameters
    ----------
    n_neighbors : int, default 5
        How many `kneighbors` finds by default.
    radius : float, default 1
        How far `radius_neighbors` looks by default.
    standardize : bool or "auto", default "auto"
        Whether numbers are scaled to unit variance. "auto" does so if any column is not a number.
    {SEARCH_DOCS}

    Examples
    --------
    >>> import granum as gr
    >>> homes = {{"rooms": [2, 3, 6, None], "area": ["north", "south", "north", "south"]}}
    >>> model = gr.NearestNeighbors(n_neighbors=2, metric="gower").fit(homes)
    >>> model.kneighbors({{"rooms": [3], "area": ["north"]}})
    (array([[0.125, 0.375]]), array([[0, 2]]))
    """

    _rules: ClassVar[dict[str, Rule]] = {"radius": _RADIUS}

    radius: float

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        radius: float = 1.0,
        metric: str = "minkowski",
        p: float = 2,
        algorithm: str = "auto",
        standardize: bool | str = "auto",
        roles: Roles = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    def fit(self, X: Any, y: Any = None) -> Self:  # type: ignore[override]
        """Keep the rows of a table. `y` is ignored."""
        return super().fit(X)

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add rows. The first batch fixes the columns' roles, levels and words; scales follow all the rows."""
        return self._continue(lambda draft: draft._fit_batch(X, None, None))

    def radius_neighbors(
        self, X: Any = None, radius: float | None = None, return_distance: bool = True, sort_results: bool = True
    ) -> Any:
        """For each row, an array of the distances and one of the positions of the training rows up to `radius` away.

        They are ordered as by `kneighbors`, whatever `sort_results` is. Without X, each training row is asked about,
        and is not its own neighbour.
        """
        distances, rows, starts = self._within(X, radius)
        edges = starts.tolist()

        def ragged(values: Array) -> Array:
            return np.fromiter(map(values.__getitem__, map(slice, edges, edges[1:])), object, len(edges) - 1)

        return (ragged(distances), ragged(rows)) if return_distance else ragged(rows)

    def radius_neighbors_graph(
        self, X: Any = None, radius: float | None = None, mode: str = "connectivity", sort_results: bool = True
    ) -> Any:
        """`radius_neighbors` as a sparse array of rows by training rows, like `kneighbors_graph`."""
        check_parameter("mode", mode, _MODES)
        return self._graph(*self._within(X, radius), mode)

    def _within(self, X: Any, radius: float | None) -> tuple[Array, Array, Array]:
        radius = self.radius if radius is None else radius
        check_parameter("radius", radius, _RADIUS)
        with thread_limit(self.n_jobs):
            table, space = self._open_queries(X), self._kept.space
            distances, rows, starts = space.index.within(space.queries(table or self._kept.table), float(radius))
        if table is not None:
            return distances, self._as_given(rows), starts
        others = rows != np.repeat(np.arange(len(starts) - 1), np.diff(starts))
        return distances[others], self._as_given(rows[others]), np.append(0, np.cumsum(others))[starts]
