"""k-means."""

from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from granum.engines.kmeans.lloyd import ASSIGNERS, Solution, Stopping, choose_algorithm, iterate
from granum.engines.kmeans.model import Centres
from granum.engines.kmeans.points import Points
from granum.engines.kmeans.starts import choose_start
from granum.engines.kmeans.sums import squared_error
from granum.engines.tiles.rows import as_rows
from granum.learners.base import Clusterer, Transformer
from granum.learners.cluster_profiles import describe_centres
from granum.learners.parameters import Integer, OneOf, Real, Rule
from granum.runtime.errors import GranumError, warn
from granum.runtime.kernel import Array
from granum.runtime.progress import Progress
from granum.runtime.seeds import RandomState, generator, root_seed
from granum.table.encoded import EncodedTable
from granum.table.encoding import Roles, warn_of_woken_columns
from granum.table.matrix import MatrixView
from granum.table.targets import check_weights

if TYPE_CHECKING:
    import polars as pl

_BETTER = 1 - 1e-12  # a later start must beat the best by more than rounding, or it could only renumber the clusters


class _ArrayLike(Rule):
    def accepts(self, value: Any) -> bool:
        return isinstance(value, list | tuple) or hasattr(value, "__array__")

    def __str__(self) -> str:
        return "an array of centres"


class KMeans(Clusterer, Transformer):
    """Clusters whose rows lie as close to their means as can be found (Lloyd's method).

    Parameters
    ----------
    n_clusters : int, default 8
        The number of clusters.
    init : "k-means++", "random" or array, default "k-means++"
        The first centres: rows that lie far apart, any distinct rows, or an array laid out like `cluster_centers_`.
    n_init : int or "auto", default "auto"
        How many starts to try; the least error wins. "auto" is 10 for random starts, and else 1.
    max_iter : int, default 300
        The most iterations from one start.
    tol : float, default 1e-4
        Iteration stops when no row changes cluster, or by this tolerance.
    stop_on : "centers" or "error", default "centers"
        What `tol` bounds: the centres' total squared movement, as a share of the columns' mean variance; or the
        relative fall in the error.
    algorithm : "auto", "lloyd", "elkan" or "filter", default "auto"
        How rows find their nearest centre: directly, with distance bounds, or by filtering through a k-d tree. All
        give the same model. Rows with words or sparse columns are always assigned directly.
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
    cluster_centers_ : array
        A row for each cluster, in the table's own units. `center_names_` names its columns.
    labels_ : array
        The cluster of each training row; after `partial_fit`, of the last batch.
    inertia_ : float
        The weighted sum of those rows' squared distances to their centres, after any standardising.
    cluster_sizes_ : array
        The number of rows in each cluster, or their weight.
    n_iter_ : int
        The iterations of the best start.
    algorithm_ : str
        The algorithm that ran.
    schema_ : Schema
        How each column was understood.

    Examples
    --------
    >>> import granum as gr
    >>> table = {"spend": [10, 12, 14, 90, 94], "plan": ["basic", "basic", "basic", "pro", "pro"]}
    >>> model = gr.KMeans(2).fit(table)
    >>> model.labels_
    array([1, 1, 1, 0, 0], dtype=int32)
    >>> model.describe().rows()
    [(0, 2.0, 92.0, 'pro (100%)'), (1, 3.0, 12.0, 'basic (100%)')]
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "n_clusters": Integer(1, 2**31 - 1),
        "init": OneOf("k-means++", "random") | _ArrayLike(),
        "n_init": Integer(1) | OneOf("auto"),
        "max_iter": Integer(1),
        "tol": Real(minimum=0),
        "stop_on": OneOf("centers", "error"),
        "algorithm": OneOf("auto", *ASSIGNERS),
        "standardize": OneOf("auto", True, False),
    }

    n_clusters: int
    init: Any
    n_init: int | str
    max_iter: int
    tol: float
    stop_on: str
    algorithm: str
    standardize: bool | str
    random_state: RandomState
    _view: MatrixView
    _centres: Centres

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        stop_on: str = "centers",
        algorithm: str = "auto",
        standardize: bool | str = "auto",
        roles: Roles = None,
        n_jobs: int | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self._keep(locals())

    def _fit(self, table: EncodedTable, y: Any, weights: Array | None) -> None:
        n_clusters = int(self.n_clusters)
        if n_clusters > table.n_rows:
            raise GranumError(f"n_clusters={n_clusters} is more than the rows (n_samples={table.n_rows}). Lower it.")
        self._view, matrix = table.matrix(weights, standardize=self.standardize, by_column=True)
        points = Points(as_rows(matrix), weights)
        self.algorithm_ = choose_algorithm(points, n_clusters, self.algorithm)
        best = self._best_start(points, n_clusters)
        self._centres = Centres(np.array(points.anchor), best.centres, best.weights)
        self.labels_, self.inertia_, self.n_iter_ = table.restore_rows(best.labels, -1), best.error, best.n_iter
        if not best.converged:
            warn(f"KMeans stopped at max_iter={self.max_iter} while rows still changed cluster. Raise max_iter or tol.")
        elif (n_found := np.count_nonzero(best.weights)) < n_clusters:
            warn(f"Found {n_found} clusters, not n_clusters={n_clusters}: there are too few distinct rows. Lower it.")

    def _best_start(self, points: Points, n_clusters: int) -> Solution:
        stopping = Stopping(int(self.max_iter), float(self.tol), self.stop_on == "error")
        given, seed = not isinstance(self.init, str), root_seed(self.random_state)
        n_starts = 1 if given else (10 if self.init == "random" else 1) if self.n_init == "auto" else int(self.n_init)

        def solve(start: int) -> Solution:
            if given:
                centres = self._given_centres(points, n_clusters)
            else:
                centres = choose_start(points, n_clusters, generator(seed, start), self.init == "k-means++")
            return iterate(points, centres, self.algorithm_, stopping, progress)

        with Progress("Clustering", n_starts * stopping.max_iter) as progress:
            best = solve(0)
            for other in map(solve, range(1, n_starts)):
                best = other if other.error < best.error * _BETTER else best
        return best

    def _given_centres(self, points: Points, n_clusters: int) -> Array:
        shape = (n_clusters, self._view.n_dense + self._view.n_sparse)
        names, labels = self._view.names(self.schema_), list(map(str, getattr(self.init, "columns", ())))
        try:
            centres = np.array(self.init, np.float64, order="C")
            if sorted(labels) == sorted(names):
                centres = centres.take([labels.index(name) for name in names], axis=1)
        except (TypeError, ValueError):
            centres = np.array(np.nan)
        if centres.shape != shape or not np.isfinite(centres).all():
            found = f"shape {centres.shape}" if centres.ndim and centres.shape != shape else "other values"
            listed = ", ".join(names[:10]) + ", ..." * (shape[1] > 10)
            raise GranumError(f"init must be finite numbers of shape {shape}, with the columns {listed}; got {found}.")
        centres = self._view.points_from_user_units(centres)
        centres[:, : len(points.anchor)] -= points.anchor
        return centres

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from one more batch of rows.

        The first batch is clustered as by `fit`, and fixes the columns' roles, levels and scales. In each later one,
        every centre becomes the mean of the rows that it had and of the new ones that are nearest it.
        """
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, sample_weight)

        def absorb(table: EncodedTable) -> dict[str, Any]:
            points = self._points(table, sample_weight)
            warn_of_woken_columns(table, self._view)
            centres = self._centres.absorb(points) if table.n_rows else self._centres
            labels = centres.label(points)
            return {"_centres": centres, "labels_": labels, "inertia_": squared_error(points, centres.offsets, labels)}

        self.__dict__.update(self._run(absorb, X))
        return self

    def _points(self, table: EncodedTable, sample_weight: Any = None) -> Points:
        weights = check_weights(sample_weight, table.n_rows)
        return Points(as_rows(self._view.apply(table)), weights, self._centres.anchor)

    def _predict(self, table: EncodedTable) -> Array:
        return self._centres.label(self._points(table))

    def _transform(self, table: EncodedTable) -> Array:
        return self._centres.distances(as_rows(self._view.apply(table)))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the weighted sum of the rows' squared distances to their nearest centres."""

        def error(table: EncodedTable) -> float:
            points = self._points(table, sample_weight)
            return squared_error(points, self._centres.offsets, self._centres.label(points))

        return -self._run(error, X)

    def describe(self) -> "pl.DataFrame":
        """A row for each cluster: its size, and what is typical of it in each of the table's own columns.

        That is a number's or a date's mean, a category's commonest level with its share, and the words that set a
        text apart.
        """
        return describe_centres(self._schema(), self._view, self.cluster_centers_, self.cluster_sizes_)

    def plot_clusters(self, X: Any, ax: Any = None) -> Any:
        """Draw the rows by cluster, in their first two principal components, and return the Matplotlib axes."""
        from granum.learners.planes import plot_clusters

        return self._run(lambda rows: plot_clusters(ax, rows, self._view, self._predict(rows), self._n_features_out), X)

    @property
    def cluster_centers_(self) -> Array:
        self._schema()
        return self._view.points_in_user_units(self._centres.positions())

    @property
    def center_names_(self) -> list[str]:
        schema = self._schema()
        return self._view.names(schema)

    @property
    def cluster_sizes_(self) -> Array:
        self._schema()
        return self._centres.weights.copy()

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_sizes_)

    def _check_fitted(self) -> None:
        super()._check_fitted()
        view, centres = getattr(self, "_view", None), getattr(self, "_centres", None)
        widths = centres and (len(centres.anchor), centres.offsets.shape[1] - len(centres.anchor))
        if view is None or widths != (view.n_dense, view.n_sparse):
            raise GranumError("The KMeans's centres do not match its columns.")
