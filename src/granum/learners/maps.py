"""Self-organising maps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from granum.engines.blocks import Blocks
from granum.engines.kmeans.direct import nearest_centres
from granum.engines.kmeans.distances import own_distances, take_points
from granum.engines.kmeans.model import Centres
from granum.engines.kmeans.points import Points
from granum.engines.maps.batch import learn_in_batches
from granum.engines.maps.lattice import Lattice
from granum.engines.maps.online import Decay, Schedule, learn_online
from granum.engines.tiles.rows import as_rows
from granum.learners.base import Transformer
from granum.learners.parameters import BOOLEAN, Instance, Integer, OneOf, Real, Rule
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.runtime.progress import Progress
from granum.runtime.seeds import RandomState, generator, root_seed
from granum.table import targets
from granum.table.encoded import EncodedTable
from granum.table.encoding import Roles, column_position
from granum.table.matrix import MatrixView, as_dense_array

_START, _ORDER = range(2)  # streams of the seed
_STEPS_FOR_A_UNIT = 500  # Kohonen's rule of thumb
_WINNER_ALONE = Decay(1e-3, 1e-3)
_LONGEST_SIDE, _MOST_WEIGHTS = 1024, 1 << 28
_DRAWS = 1 << 16  # rows that are drawn at once, from a smaller table
_MOST_PLANES = 12


@dataclass(frozen=True)
class _Shape(Rule):
    def accepts(self, value: Any) -> bool:
        return (
            isinstance(value, list | tuple) and len(value) == 2 and all(map(Integer(1, _LONGEST_SIDE).accepts, value))
        )

    def __str__(self) -> str:
        return f"the numbers of rows and columns, each from 1 to {_LONGEST_SIDE}, as in (10, 10)"


class SelfOrganizingMap(Transformer):
    """A grid of units that spreads over the rows, so that like rows land on the same or nearby units (Kohonen).

    Parameters
    ----------
    shape : pair of int, default (10, 10)
        The grid's rows and columns.
    topology : "rectangular" or "hexagonal", default "rectangular"
        Whether units are squares or hexagons.
    algorithm : "online", "batch" or "competitive", default "online"
        "online" moves the nearest unit and its neighbours toward one row at a time. "batch" moves them to the mean of
        all their rows at once. "competitive" is "online" with the nearest unit alone, so the grid has no meaning.
    n_steps : int or "auto", default "auto"
        The rows to learn from, one at a time. "auto" is 500 for each unit, or once through the table if that is more.
    n_epochs : int, default 30
        The passes of "batch".
    sigma, final_sigma : float, default "auto" and 0.7
        The neighbourhood's width on the grid, at the start and at the end. "auto" is half the longer side.
    learning_rate, final_learning_rate : float, default 0.5 and 0.02
        How much of the way to a row the nearest unit moves, at the start and at the end. For "competitive",
        `learning_rate="mean"` keeps each unit at the mean of the rows that it has won.
    init : "random" or array, default "random"
        The first units: rows of the table, or an array laid out like `units_`.
    shuffle : bool, default True
        Whether rows come in random order, or else in the table's.
    standardize : bool or "auto", default "auto"
        Whether numbers are scaled to unit variance. "auto" does so if any column is not a number.
    roles : dict, optional
        Column name or position to "number", "category", "date", "text" or "ignored", where inference is wrong.
    n_jobs : int, optional
        Threads. By default as `granum.config` says, else all cores. The model does not depend on it.
    random_state : int, default 0
        The seed.

    Attributes
    ----------
    units_ : array
        (rows, columns, features): each unit, in the table's own units. `input_names_` names the features.
    u_matrix_ : array
        (rows, columns): each unit's mean distance to those that it touches. High ridges part clusters.
    hits_ : array
        (rows, columns): how many training rows each unit is nearest to, or their weight.
    schema_ : Schema
        How each column was understood.

    Examples
    --------
    >>> import granum as gr
    >>> model = gr.SelfOrganizingMap((1, 3), final_sigma=0.1, algorithm="batch").fit([[0], [2], [10], [12], [21]])
    >>> sorted(model.units_.ravel().round(6).tolist()), model.topographic_error([[0], [12], [21]])
    ([1.0, 11.0, 21.0], 0.0)
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "shape": _Shape(),
        "topology": OneOf("rectangular", "hexagonal"),
        "algorithm": OneOf("online", "batch", "competitive"),
        "n_steps": Integer(1) | OneOf("auto"),
        "n_epochs": Integer(1),
        "sigma": Real(minimum=1e-3, maximum=1e6) | OneOf("auto"),
        "final_sigma": Real(minimum=1e-3),
        "learning_rate": Real(above=0, maximum=1) | OneOf("mean"),
        "final_learning_rate": Real(minimum=1e-9, maximum=1),
        "init": OneOf("random") | Instance((np.ndarray, list, tuple), "an array of units"),
        "shuffle": BOOLEAN,
        "standardize": OneOf("auto", True, False),
    }
    _max_words = 300
    _takes_sparse = False
    _n_features_out = 2

    _view: MatrixView
    _lattice: Lattice
    _units: Centres

    def __init__(
        self,
        shape: tuple[int, int] = (10, 10),
        *,
        topology: str = "rectangular",
        algorithm: str = "online",
        n_steps: int | str = "auto",
        n_epochs: int = 30,
        sigma: float | str = "auto",
        final_sigma: float = 0.7,
        learning_rate: float | str = 0.5,
        final_learning_rate: float = 0.02,
        init: Any = "random",
        shuffle: bool = True,
        standardize: bool | str = "auto",
        roles: Roles = None,
        n_jobs: int | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self._keep(locals())

    def _fit(self, table: EncodedTable, y: Any, weights: Array | None) -> None:
        if self.learning_rate == "mean" and self.algorithm != "competitive":
            raise GranumError(f"learning_rate='mean' needs algorithm='competitive'; got {self.algorithm!r}.")
        self._view, matrix = table.matrix(weights, standardize=self.standardize, by_column=True)
        self._lattice = Lattice(int(self.shape[0]), int(self.shape[1]), self.topology == "hexagonal")
        points, seed = _points(matrix, weights), root_seed(self.random_state)
        units = self._first_units(points, weights, generator(seed, _START))
        sigma = _decay(max(self.shape) / 2 if self.sigma == "auto" else self.sigma, self.final_sigma)
        if self.algorithm == "batch":
            with Progress("Mapping", self.n_epochs) as progress:
                units = learn_in_batches(points, units, self._lattice, sigma, int(self.n_epochs), progress.advance)
        else:
            units = self._learn_online(points, weights, units, sigma, generator(seed, _ORDER))
        hits = np.bincount(nearest_centres(points, units), weights, len(units)).astype(np.float64)
        self._units = Centres(np.array(points.anchor), units, hits)

    def _first_units(self, points: Points, weights: Array | None, random: np.random.Generator) -> Array:
        n_units, width = self._lattice.n_units, len(points.anchor)
        if n_units * width > _MOST_WEIGHTS:
            raise GranumError(f"A map of shape={self.shape} is too large for {width:,} features. Make it smaller.")
        if isinstance(self.init, str):
            chances = None if weights is None else weights / weights.sum()
            n_possible = points.n_rows if chances is None else np.count_nonzero(chances)
            chosen = random.choice(points.n_rows, n_units, replace=bool(n_units > n_possible), p=chances)
            return take_points(points.rows, points.anchor, chosen)
        try:
            units = np.array(self.init, np.float64)
        except (TypeError, ValueError):
            units = np.array(np.nan)
        if units.shape not in ((*self.shape, width), (n_units, width)) or not (np.abs(units) < 1e150).all():
            raise GranumError(f"init must be finite numbers of shape {(*self.shape, width)}; got shape {units.shape}.")
        return np.ascontiguousarray(self._view.points_from_user_units(units.reshape(n_units, width)) - points.anchor)

    def _learn_online(
        self, points: Points, weights: Array | None, units: Array, sigma: Decay, random: np.random.Generator
    ) -> Array:
        n_steps = max(_STEPS_FOR_A_UNIT * len(units), points.n_rows) if self.n_steps == "auto" else int(self.n_steps)
        averages = self.learning_rate == "mean"
        rate = _decay(1 if averages else self.learning_rate, self.final_learning_rate)
        schedule = Schedule(n_steps, rate, _WINNER_ALONE if self.algorithm == "competitive" else sigma, averages)
        orders = _orders(points.n_rows, weights, n_steps, random, bool(self.shuffle))
        with Progress("Mapping", n_steps) as progress:
            dense = points.rows.dense
            return learn_online(dense, points.anchor, units, self._lattice, schedule, orders, progress.advance)

    def _points(self, table: EncodedTable) -> Points:
        return _points(self._view.apply(table), None, self._units.anchor)

    def _predict(self, table: EncodedTable) -> Array:
        return self._units.label(self._points(table))

    def _transform(self, table: EncodedTable) -> Array:
        return self._lattice.places()[self._predict(table)]

    def predict(self, X: Any) -> Array:
        """The nearest unit to each row, numbered row by row. `transform` gives its x and y on the map instead."""
        return self._run(self._predict, X)

    def quantization_error(self, X: Any) -> float:
        """The rows' mean distance to their nearest units, after any standardising."""

        def measure(table: EncodedTable) -> float:
            points, units = self._some_points(table), self._units
            return float(np.sqrt(own_distances(points.rows, units.anchor, units.offsets, units.label(points))).mean())

        return self._run(measure, X)

    def topographic_error(self, X: Any) -> float:
        """The share of rows whose two nearest units do not touch, where the map is folded."""
        return self._run(lambda table: self._lattice.topographic_error(self._some_points(table).rows, self._units), X)

    def _some_points(self, table: EncodedTable) -> Points:
        if not table.n_rows:
            raise GranumError("X has no rows, so there is nothing to measure.")
        return self._points(table)

    def score(self, X: Any, y: Any = None) -> float:
        """Minus `quantization_error`."""
        return -self.quantization_error(X)

    def plot_u_matrix(self, X: Any = None, y: Any = None, ax: Any = None) -> Any:
        """Draw `u_matrix_`, and return the Matplotlib axes.

        With `X`, a dot's area shows how many rows land on each unit. With `y` too, its colour is their commonest label.
        """
        from granum.plots.maps import draw_u_matrix

        distances, counts, names = self.u_matrix_, None, None
        if X is not None:
            units = self.predict(X)
            codes = np.zeros(len(units), np.intp)
            if y is not None:
                if len(known := ~targets.null_labels(y)) != len(units):
                    raise GranumError(f"X has {len(units):,} rows but y has {len(known):,}. Give a label for each.")
                codes, classes = targets.encode_labels(targets.open_target(y).take(known))
                units, names = units[known], list(map(str, classes.tolist()))
            counts = np.zeros((distances.size, len(names or [None])))
            np.add.at(counts, (units, codes), 1)
        elif y is not None:
            raise GranumError("y labels the rows of X. Pass X too.")
        return draw_u_matrix(ax, self._lattice, distances.ravel(), counts, names)

    def plot_components(self, columns: Sequence[Any] | str | int | None = None, figure: Any = None) -> Any:
        """Draw a small map of each feature's values, and return the Matplotlib figure.

        `columns` names columns of the table, or any of `input_names_`. By default, up to 12 that vary most on the map.
        """
        from granum.plots.maps import draw_components

        names, schema = self.input_names_, self.schema_
        if columns is None:
            chosen = np.sort(np.argsort(-self._units.offsets.std(axis=0), kind="stable")[:_MOST_PLANES]).tolist()
        else:
            owners, chosen = schema.feature_columns[self._view.features], []
            for key in [columns] if isinstance(columns, str | int | np.integer) else columns:
                is_feature = key in names and key not in schema.names
                own = (
                    [names.index(str(key))]
                    if is_feature
                    else np.flatnonzero(owners == column_position(key, schema.names, "columns"))
                )
                chosen += list(own[:_MOST_PLANES])
        if not chosen:
            raise GranumError(f"columns must name a column that the map uses; got {columns!r}.")
        values = self.units_.reshape(-1, len(names))
        return draw_components(figure, self._lattice, [(names[j], values[:, j]) for j in chosen])

    @property
    def hits_(self) -> Array:
        self._schema()
        return self._units.weights.reshape(self._lattice.n_rows, -1).copy()

    @property
    def units_(self) -> Array:
        shape = self.hits_.shape
        return self._view.points_in_user_units(self._units.positions()).reshape(*shape, -1)

    @property
    def u_matrix_(self) -> Array:
        self._schema()
        return self._lattice.u_matrix(self._units.offsets)

    @property
    def input_names_(self) -> list[str]:
        schema = self._schema()
        return self._view.names(schema)

    def _check_fitted(self) -> None:
        super()._check_fitted()
        if not (
            {"_view", "_lattice", "_units"} <= vars(self).keys()
            and self._units.offsets.shape == (self._lattice.n_units, len(self._units.anchor))
            and len(self._units.anchor) == self._view.n_dense + self._view.n_sparse
        ):
            raise GranumError("The SelfOrganizingMap's units do not match its columns.")


def _points(matrix: Blocks, weights: Array | None, anchor: Array | None = None) -> Points:
    return Points(as_rows(Blocks.of_numbers(as_dense_array(matrix))), weights, anchor)


def _decay(first: float, last: float) -> Decay:
    return Decay(float(first), float(min(first, last)))


def _orders(
    n_rows: int, weights: Array | None, n_steps: int, random: np.random.Generator, shuffle: bool
) -> Iterator[Array]:
    """Whole passes through the rows, in which each comes up in proportion to its weight, until there are `n_steps`."""
    n_passes = max(1, min(_DRAWS, n_steps) // n_rows)
    while n_steps > 0:
        if weights is None:
            order = np.tile(np.arange(n_rows), (n_passes, 1))
        else:
            edges, marks = np.cumsum(weights), np.arange(n_rows) + random.random((n_passes, 1))
            order = np.minimum(edges.searchsorted(marks * (edges[-1] / n_rows), side="right"), n_rows - 1)
        if shuffle and n_steps < n_rows:
            order = random.choice(order[0], n_steps, replace=False)
        elif shuffle:
            random.permuted(order, axis=1, out=order)
        yield order.ravel()[:n_steps]
        n_steps -= order.size
