"""Gaussian mixtures."""

from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, get_args

import numpy as np

from granum.engines.moments.mixtures.correlated import mirror
from granum.engines.moments.mixtures.em import Ascent, run_em
from granum.engines.moments.mixtures.expectation import Sample, expect
from granum.engines.moments.mixtures.maximisation import Maximiser, Shape, Smoothing
from granum.engines.moments.mixtures.model import Mixture
from granum.learners.distributions import check_priors, choose_reading
from granum.learners.mixture_base import ClusteringMixture, MixtureLearner, first_groups
from granum.learners.parameters import Instance, Integer, OneOf, Real, Rule
from granum.runtime.blas import serial_blas
from granum.runtime.errors import GranumError, warn
from granum.runtime.kernel import Array
from granum.runtime.progress import Progress
from granum.runtime.seeds import RandomState, generator, root_seed
from granum.table.encoded import EncodedTable
from granum.table.encoding import Roles

_ARRAY = Instance((np.ndarray, list, tuple), "an array") | OneOf(None)
_CONSTANT_VARIANCE = 1e-6  # shown for a column that has no effect, so that every covariance has an inverse


class GaussianComponents(MixtureLearner):
    """The parameters and attributes of both Gaussian mixtures."""

    _rules: ClassVar[dict[str, Rule]] = {
        "n_components": Integer(1, 2**20),
        "covariance_type": OneOf(*get_args(Shape)),
        "tol": Real(minimum=0),
        "reg_covar": Real(minimum=0),
        "max_iter": Integer(1),
    }

    n_components: int
    covariance_type: Shape
    tol: float
    reg_covar: float
    max_iter: int
    random_state: RandomState
    _maximiser: Maximiser

    def _climb(self, start: Mixture, sample: Sample, progress: Progress, owners: Array | None = None) -> Ascent:
        def settled(old: float, new: float) -> bool:
            return abs(new - old) < self.tol

        summarise = partial(expect, sample=sample, owners=owners)
        with serial_blas():
            return run_em(start, summarise, self._maximiser.maximise, int(self.max_iter), settled, progress)

    def _adopt(self, ascent: Ascent) -> None:
        self._mixture, self.converged_, self.n_iter_ = ascent.mixture, ascent.converged, len(ascent.scores)
        self.lower_bound_, self.lower_bounds_ = ascent.scores[-1], np.array(ascent.scores)
        if not ascent.converged:
            warn(f"{type(self).__name__} stopped at max_iter={self.max_iter} before it settled. Raise it or tol.")

    @property
    def means_(self) -> Array:
        return self._fitted().all_means()

    @property
    def covariances_(self) -> Array:
        mixture, shape = self._fitted(), self._maximiser.shape
        own, width, columns = mixture.covariances, len(mixture.anchor), mixture.columns
        if shape == "spherical":
            return own[:, 0].copy() if len(columns) else np.full(len(own), _CONSTANT_VARIANCE)
        if shape == "diag":
            variances = np.full((len(own), width), _CONSTANT_VARIANCE)
            variances[:, columns] = own
            return variances
        matrices = np.tile(_CONSTANT_VARIANCE * np.eye(width), (len(own), 1, 1))
        if len(columns):
            matrices[:, columns[:, None], columns] = own
        return matrices[0] if shape == "tied" else matrices

    @property
    def precisions_cholesky_(self) -> Array:
        covariances, mixture = self.covariances_, self._mixture
        if self._maximiser.shape in ("diag", "spherical"):
            return covariances**-0.5
        factors, columns = (
            np.tile(np.eye(len(mixture.anchor)) * _CONSTANT_VARIANCE**-0.5, (len(mixture.covariances), 1, 1)),
            mixture.columns,
        )
        if len(columns):
            factors[:, columns[:, None], columns] = mixture.correlated.whiteners[: len(factors), : len(columns)].mT
        return factors[0] if self._maximiser.shape == "tied" else factors

    @property
    def precisions_(self) -> Array:
        factors = self.precisions_cholesky_
        return factors**2 if self._maximiser.shape in ("diag", "spherical") else factors @ factors.mT

    def _check_fitted(self) -> None:
        super()._check_fitted()
        maximiser, mixture = getattr(self, "_maximiser", None), self._mixture
        if not (maximiser and maximiser.fits(self._reading, mixture)):
            raise GranumError(f"The {type(self).__name__}'s smoothing does not match its columns.")
        if len(mixture.columns) and mixture.is_correlated != (maximiser.shape in ("full", "tied")):
            raise GranumError(f"The {type(self).__name__}'s covariances are not of its type.")


class GaussianMixture(GaussianComponents, ClusteringMixture):
    """Clusters that are Gaussian in the table's numbers, fitted by expectation-maximisation.

    Gaps are summed out exactly. Within a cluster, each category and text has its own distribution.

    Parameters
    ----------
    n_components : int, default 1
        The number of clusters.
    covariance_type : "full", "tied", "diag" or "spherical", default "full"
        A covariance matrix for each cluster, one for all, a variance for each cluster and column, or one for each
        cluster.
    tol : float, default 1e-3
        Iteration stops when the mean log likelihood changes by less.
    reg_covar : float, default 1e-6
        Added to each variance. For a column in very small or very large units it follows the column's own scale.
    max_iter : int, default 100
        The most iterations from one start.
    n_init : int, default 1
        How many starts to try; the most likely wins.
    init_params : "kmeans", "k-means++", "random_from_data" or "random", default "kmeans"
        The first clusters: those of k-means, of its first centres, of random rows as centres, or random groups.
    weights_init, means_init, precisions_init : array, optional
        Replace those of the first clusters. They are laid out like `weights_`, `means_` and `precisions_`.
    roles : dict, optional
        Column name or position to "number", "category", "date", "text" or "ignored", where inference is wrong.
    n_jobs : int, optional
        Threads. By default as `granum.config` says, else all cores. The model does not depend on it.
    random_state : int, default 0
        The seed.

    Attributes
    ----------
    weights_ : array
        Each cluster's share of the rows.
    means_ : array
        (clusters, numbers), in the table's own units. The first of `schema_.feature_names` name the numbers.
    covariances_, precisions_, precisions_cholesky_ : array
        Shaped by `covariance_type` as in scikit-learn.
    converged_, n_iter_, lower_bound_, lower_bounds_
        Whether the best start settled, its iterations, and its mean log likelihood at the last and at each.
    schema_ : Schema
        How each column was understood.

    Examples
    --------
    >>> import granum as gr
    >>> table = {"spend": [10, 12, 14, 90, 94, None], "plan": ["basic", "basic", "basic", "pro", "pro", "pro"]}
    >>> model = gr.GaussianMixture(2).fit(table)
    >>> model.predict(table)
    array([1, 1, 1, 0, 0, 0])
    >>> model.means_.round()
    array([[92.],
           [12.]])
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "n_init": Integer(1),
        "init_params": OneOf("kmeans", "k-means++", "random_from_data", "random"),
        "weights_init": _ARRAY,
        "means_init": _ARRAY,
        "precisions_init": _ARRAY,
    }

    n_init: int
    init_params: str
    weights_init: Any
    means_init: Any
    precisions_init: Any

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: Shape = "full",
        tol: float = 1e-3,
        reg_covar: float = 1e-6,
        max_iter: int = 100,
        n_init: int = 1,
        init_params: str = "kmeans",
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        roles: Roles = None,
        n_jobs: int | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self._keep(locals())

    def _fit(self, table: EncodedTable, y: Any, weights: Array | None) -> None:
        n_components, seed = int(self.n_components), root_seed(self.random_state)
        if n_components > table.n_rows:
            raise GranumError(
                f"n_components={n_components} is more than the rows (n_samples={table.n_rows}). Lower it."
            )
        self._reading = choose_reading(table, "gaussian")
        sample, smoothing = self._sample(table, weights), Smoothing(float(self.reg_covar), 0.0, rounded=False)
        self._maximiser = self._plan(table, sample, self.covariance_type, smoothing, n_components)
        given = self._given_start()

        def solve(start: int) -> Ascent:
            if len(given) == 3:
                mixture = self._maximiser.marginal.take(np.zeros(n_components, np.int64))
            else:
                scaled, draws = not table.schema.all_numbers, generator(seed, start)
                groups = first_groups(table, sample, n_components, self.init_params, scaled, draws)
                mixture = self._maximiser.from_groups(groups, n_components)
            return self._climb(replace(mixture, **given), sample, progress)

        n_starts = 1 if len(given) == 3 else int(self.n_init)
        with Progress("Fitting the mixture", n_starts * self.max_iter) as progress, serial_blas():
            self._adopt(max(map(solve, range(n_starts)), key=lambda ascent: ascent.scores[-1]))
        if (n_found := np.count_nonzero(self._mixture.weights * sample.weight > 1e-9)) < n_components:
            warn(f"Only {n_found} of n_components={n_components} clusters have rows. Lower it.")

    def _given_start(self) -> dict[str, Array]:
        """The fields of a mixture that the user has set."""
        marginal, shape, k = self._maximiser.marginal, self.covariance_type, int(self.n_components)
        columns, width, given = marginal.columns, len(marginal.anchor), {}
        if self.weights_init is not None:
            given["weights"] = check_priors(self.weights_init, k, "weights_init", "component")
        if self.means_init is not None:
            given["means"] = (_array("means_init", self.means_init, (k, width)) - marginal.anchor)[:, columns]
        if self.precisions_init is not None:
            shapes = {"full": (k, width, width), "tied": (width, width), "diag": (k, width), "spherical": (k,)}
            precisions = _array("precisions_init", self.precisions_init, shapes[shape])
            if shape in ("full", "tied"):
                precisions = precisions.reshape(-1, width, width)
                valid = np.allclose(precisions, precisions.mT) and _is_positive_definite(precisions)
            else:
                precisions, valid = np.broadcast_to(precisions.reshape(k, -1), (k, width)), bool((precisions > 0).all())
            if not valid:
                raise GranumError("precisions_init must be symmetric and positive definite.")
            own = (
                mirror(np.linalg.inv(precisions))[:, columns[:, None], columns]
                if precisions.ndim == 3
                else 1 / precisions[:, columns]
            )
            given["covariances"] = own if len(columns) else np.empty((k, 0))
        return given

    def _n_parameters(self) -> int:
        mixture, reading = self._fitted(), self._reading
        k, g, used = mixture.n_components, len(mixture.columns), mixture.words[0] < 1
        spreads = {"full": k * g * (g + 1) // 2, "tied": g * (g + 1) // 2, "diag": k * g, "spherical": k * (g > 0)}
        shares = np.maximum(reading.arranged_levels - 1, 0).sum() + used.sum() - len(np.unique(reading.texts[used]))
        return int(k - 1 + k * (g + shares) + spreads[self._maximiser.shape])

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """The Bayesian information criterion on these rows. Among mixtures of one table, the lowest is best."""
        total, n_rows = self._total_score(X, sample_weight)
        return float(-2 * total + self._n_parameters() * np.log(n_rows))

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """Akaike's information criterion on these rows. The lowest is best."""
        return -2 * self._total_score(X, sample_weight)[0] + 2 * self._n_parameters()


def _array(name: str, value: Any, shape: tuple[int, ...]) -> Array:
    try:
        array = np.array(value, np.float64)
    except (TypeError, ValueError):
        array = np.array(np.nan)
    if array.shape != shape or not np.isfinite(array).all():
        found = f"shape {array.shape}" if array.ndim and array.shape != shape else "other values"
        raise GranumError(f"{name} must be finite numbers of shape {shape}; got {found}.")
    return array


def _is_positive_definite(matrices: Array) -> bool:
    try:
        np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        return False
    return True
