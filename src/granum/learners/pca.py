"""Principal component analysis."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from granum.engines.blocks import Blocks
from granum.engines.full_columns import are_columns, full_columns, made_dense, places_after
from granum.engines.moments.scatter import Moments
from granum.engines.pca.centred import Scaling, moments_of_matrix, sparse_mean
from granum.engines.pca.fit import Settings, choose_solver, from_moments, from_rows, unit_factors
from granum.engines.pca.model import Components, is_single
from granum.learners.base import Transformer
from granum.learners.parameters import BOOLEAN, Integer, OneOf, Real, Rule, check_parameter
from granum.runtime.blas import serial_blas
from granum.runtime.errors import GranumError, warn
from granum.runtime.kernel import Array
from granum.runtime.seeds import RandomState, root_seed
from granum.table.encoded import EncodedTable
from granum.table.encoding import Roles
from granum.table.matrix import MatrixView, part_scales, plan_matrix
from granum.table.scaling import all_finite, summarize
from granum.table.targets import check_weights

_AROUND_GAPS = ("gs_pca", "nipals")
_MOST_SIDE = 10_000  # of a matrix of products, which then takes 800 MB


class PCA(Transformer):
    """The directions in which the rows vary most, and each row's place along them.

    Gaps are left out of every sum, in fitting and in transforming. Sparse input is centred without being made dense.

    Parameters
    ----------
    n_components : int or float, optional
        How many components to keep; or, between 0 and 1, the share of the variance that they must exceed. By default
        as many as there are rows or columns, whichever is fewer.
    whiten : bool, default False
        Whether scores are scaled to unit variance.
    svd_solver : "auto", "covariance_eigh", "gram", "randomized", "full", "gs_pca" or "nipals", default "auto"
        "auto" takes GS-PCA if there are gaps, and otherwise the cheapest of the first three. "arpack" means
        "randomized", which is a Lanczos method too.
    tol : float, optional
        Where iteration stops: the movement of a loading for NIPALS and GS-PCA (1e-9, relaxed after 1,000 steps), and
        the relative residual for the randomised solver (1e-5, or 1e-3 for float32).
    max_iter : int, optional
        The most steps for one component, or the most rounds of the randomised solver. By default 10,000.
    iterated_power : int or "auto", default "auto"
        A number of rounds after which the randomised solver stops, converged or not.
    n_oversamples : int, default 10
        The directions that the randomised solver follows beyond those wanted.
    standardize : bool or "auto", default "auto"
        Whether numbers are scaled to unit variance. "auto" does so if any column is not a number.
    roles : dict, optional
        Column name or position to "number", "category", "date", "text" or "ignored", where inference is wrong.
    n_jobs : int, optional
        Threads. By default as `granum.config` says, else all cores. The model does not depend on it.
    random_state : int, default 0
        The seed of the iterative solvers' starts.

    Attributes
    ----------
    components_ : array
        A unit row for each component, whose largest entry is positive. It applies to `(x - mean_) / scale_`.
    loadings_ : dict
        The columns of `components_` by name. A category has one for each level, and a text one for each word.
    mean_, scale_ : array
        Each of those columns' mean in the table's own units, and the deviation that divides it, or 1.
    explained_variance_, explained_variance_ratio_, singular_values_ : array
        For each component, the variance of its scores, its share of the total, and the length of its scores.
    noise_variance_ : float
        The mean variance of the components that were not kept.
    n_components_, n_samples_, n_iter_ : int
        The components kept, the rows learned from, and the most steps that any component took.
    svd_solver_ : str
        The solver that ran.
    schema_ : Schema
        How each column was understood.

    Examples
    --------
    >>> import granum as gr
    >>> table = {"height": [150, 160, 170, 180, 190], "span": [151, None, 171, 181, 191], "age": [30, 31, 30, 29, 30]}
    >>> model = gr.PCA(1).fit(table)
    >>> {name: round(float(loading[0]), 2) for name, loading in model.loadings_.items()}
    {'height': 0.71, 'span': 0.7, 'age': -0.01}
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "n_components": Integer(1) | Real(above=0, below=1) | OneOf(None),
        "whiten": BOOLEAN,
        "svd_solver": OneOf("auto", "covariance_eigh", "gram", "randomized", "arpack", "full", *_AROUND_GAPS),
        "tol": Real(minimum=0) | OneOf(None),
        "max_iter": Integer(1) | OneOf(None),
        "iterated_power": Integer(0) | OneOf("auto"),
        "n_oversamples": Integer(0),
        "standardize": OneOf("auto", True, False),
    }

    n_components: float | None
    whiten: bool
    svd_solver: str
    tol: float | None
    max_iter: int | None
    iterated_power: int | str
    n_oversamples: int
    standardize: bool | str
    random_state: RandomState
    n_samples_: int
    _view: MatrixView
    _full: Array
    _components: Components
    _moments: Moments | None

    def __init__(
        self,
        n_components: float | None = None,
        *,
        whiten: bool = False,
        svd_solver: str = "auto",
        tol: float | None = None,
        max_iter: int | None = None,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        standardize: bool | str = "auto",
        roles: Roles = None,
        n_jobs: int | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self._keep(locals())

    def _fit(self, table: EncodedTable, y: Any, weights: Array | None) -> None:
        self._view = _indicators_only(table, weights)
        matrix = self._with_gaps(table)
        self._full = full_columns(matrix)
        matrix = made_dense(matrix, self._full)
        self._moments, self.n_samples_, self.n_iter_ = None, matrix.n_rows, 1
        if self.__dict__.pop("_in_batches", False):
            return self._absorb(table, matrix, weights)
        settings = self._settings(matrix.n_rows, matrix.n_features, min(matrix.n_rows, matrix.n_features))
        self.svd_solver_ = self._solver(matrix, settings)
        with serial_blas():
            if self.svd_solver_ == "covariance_eigh":
                moments = moments_of_matrix(matrix, weights)  # finds gaps and infinities too, which saves a pass
                if moments.is_finite:
                    return self._decompose(moments, matrix, is_single(matrix), settings)
            return self._fit_by_rows(table, matrix, weights, settings)

    def _solver(self, matrix: Blocks, settings: Settings) -> str:
        solver = {"arpack": "randomized"}.get(self.svd_solver, self.svd_solver)
        solver = choose_solver(matrix, settings) if solver == "auto" else solver
        if solver == "full" and matrix.sparse is not None:
            raise GranumError("svd_solver='full' would make the sparse columns dense. Use svd_solver='auto'.")
        side = {"covariance_eigh": matrix.n_features, "gram": matrix.n_rows}.get(solver, 0)
        if side > _MOST_SIDE:
            raise GranumError(
                f"svd_solver={self.svd_solver!r} with n_components={self.n_components} needs a matrix of {side:,} by "
                f"{side:,}. Ask for fewer components, or use svd_solver='randomized'."
            )
        return solver

    def _settings(self, n_rows: int, width: int, most: int) -> Settings:
        wanted = self.n_components
        share = float(wanted) if wanted is not None and wanted < 1 else None
        count = most if wanted is None or share else int(wanted)
        if count > most:
            raise GranumError(
                f"n_components={wanted} is more than the table has: n_samples={n_rows}, and n_features={width} once "
                f"it is encoded. Ask for at most {most}."
            )
        power = None if isinstance(self.iterated_power, str) else int(self.iterated_power)
        max_iter, seed = int(self.max_iter or 10_000), root_seed(self.random_state)
        return Settings(count, share, self.tol and float(self.tol), max_iter, int(self.n_oversamples), power, seed)

    def _wanted_spreads(self) -> Array:
        scaled = not self.schema_.all_numbers if self.standardize == "auto" else self.standardize
        return part_scales(self.schema_) if scaled else np.empty(0)

    def _decompose(self, moments: Moments, matrix: Blocks, single: bool, settings: Settings) -> None:
        self._components = from_moments(moments, matrix.widths[0], self._wanted_spreads(), single, settings)
        self._moments, self.n_samples_, self.svd_solver_ = moments, moments.n_rows, "covariance_eigh"

    def _fit_by_rows(self, table: EncodedTable, matrix: Blocks, weights: Array | None, settings: Settings) -> None:
        anchor, mean, spread, _ = _summary(table, matrix, weights)
        if self.svd_solver_ not in _AROUND_GAPS and not all_finite(matrix.numbers):
            if self.svd_solver != "auto":
                name = self._view.names(self.schema_)[np.argmax(np.isnan(matrix.numbers).any(axis=0))]
                raise GranumError(
                    f"svd_solver={self.svd_solver!r} cannot work around the gaps in {name!r}. Use svd_solver='auto'."
                )
            self.svd_solver_ = "gs_pca"
        mean = np.concatenate([mean, sparse_mean(matrix, weights)])
        scaling = Scaling(anchor, mean, unit_factors(spread, self._wanted_spreads()))
        self._components, spectrum = from_rows(matrix, scaling, spread, weights, self.svd_solver_, settings)
        self.n_iter_ = spectrum.n_iter
        if not spectrum.converged:
            warn(f"PCA stopped at max_iter={settings.max_iter} while a component still moved. Raise max_iter or tol.")

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from one more batch of rows. Without gaps, the model is the one that all the rows at once would give.

        The first batch fixes the columns' roles and levels. A gap counts as its column's mean so far.
        """

        def start(draft: Self) -> None:
            draft.__dict__["_in_batches"] = True
            draft._fit_table(X, y, sample_weight)

        def go_on(draft: Self) -> None:
            draft.__dict__.update(vars(self))
            table = draft._encode(X)
            if draft._moments is None:
                raise GranumError(
                    f"This PCA was fitted by the {self.svd_solver_!r} solver, which keeps no covariances to add rows "
                    "to. Start a new one, and pass it every batch through partial_fit."
                )
            if (weights := check_weights(sample_weight, table.n_rows)) is not None:
                table, weights = table.take(np.flatnonzero(weights)), weights[weights > 0]
            if table.n_rows:
                draft._absorb(table, made_dense(draft._with_gaps(table), draft._full), weights)

        return self._replace_model(go_on if self.__sklearn_is_fitted__() else start)

    def _absorb(self, table: EncodedTable, matrix: Blocks, weights: Array | None) -> None:
        before, (n_dense, _, n_sparse) = self._moments, matrix.widths
        if n_dense + n_sparse > _MOST_SIDE:
            raise GranumError(
                f"partial_fit keeps the covariances of every pair of columns, and {n_dense + n_sparse:,} are too many "
                f"(the limit is {_MOST_SIDE:,}). Use fit, which takes sparse input of any width."
            )
        with serial_blas():
            if not (moments := moments_of_matrix(matrix, weights)).is_finite:
                anchor, mean, _, _ = _summary(table, matrix, weights)
                fills = (anchor + mean if before is None else before.anchor + before.mean)[:n_dense]
                filled = np.where(np.isnan(matrix.numbers), fills.astype(matrix.numbers.dtype), matrix.numbers)
                moments = moments_of_matrix(replace(matrix, numbers=filled), weights)
            moments = moments if before is None else before.merge(moments)
            settings = self._settings(moments.n_rows, matrix.n_features, matrix.n_features)
            self._decompose(moments, matrix, is_single(matrix) and (not before or self._components.single), settings)

    def _with_gaps(self, table: EncodedTable) -> Blocks:
        """The numbers as they are, then the categories' indicators, then the sparse block."""
        blocks, n_numbers = table.blocks, len(self._view.anchor)
        if self._view.n_dense == n_numbers and blocks.sparse is None:
            return self._view.build(blocks, table.schema, known_finite=True)
        matrix = self._view.apply(table)
        if matrix.numbers is not blocks.numbers:
            matrix.numbers[:, :n_numbers] = blocks.numbers
        return matrix

    def _transform(self, table: EncodedTable) -> Array:
        scores = self._components.score(made_dense(self._with_gaps(table), self._full))
        if not np.isfinite(scores[:, 0]).all():
            self._view.apply(table)  # names the column of an infinity
            raise GranumError("X holds numbers so large that their scores overflow. Cap them, or make them missing.")
        if self.whiten:
            deviations = np.sqrt(self.explained_variance_)
            scores *= unit_factors(deviations, np.ones(len(deviations))).astype(scores.dtype)
        return scores

    def inverse_transform(self, X: Any) -> Array:
        """The rows that these scores stand for, in the table's own units. `loadings_` names the columns, in order."""
        fitted, scores = self._fitted(), np.asarray(X)
        if scores.shape[1:] != (len(fitted.axes),) or scores.dtype.kind not in "fiu":
            raise GranumError(f"X must be scores, of shape (rows, {len(fitted.axes)}); got shape {scores.shape}.")
        axes = self.components_ * self.scale_ * (np.sqrt(self.explained_variance_)[:, None] if self.whiten else 1)
        dtype = np.float32 if fitted.single and scores.dtype == np.float32 else np.float64
        rows = scores.astype(dtype, copy=False) @ axes.astype(dtype)
        rows += self.mean_.astype(dtype)
        return rows

    def get_covariance(self) -> Array:
        """The columns' covariance as the model has it: the components, and equal noise in all other directions."""
        axes, noise = self.components_, self.noise_variance_
        covariance = axes.T * np.maximum(self.explained_variance_ - noise, 0) @ axes + noise * np.eye(axes.shape[1])
        return covariance * self.scale_ * self.scale_[:, None]

    def get_precision(self) -> Array:
        """The inverse of `get_covariance`, or its pseudo-inverse."""
        scales = self.scale_ * self.scale_[:, None]
        return np.linalg.pinv(self.get_covariance() / scales, hermitian=True) / scales

    def plot_scree(self, ax: Any = None) -> Any:
        """Draw each component's share of the variance and their running total, and return the Matplotlib axes."""
        from granum.plots.components import draw_scree

        return draw_scree(ax, self.explained_variance_ratio_)

    def plot_loadings(self, components: Iterable[int] = (0, 1, 2), top: int = 15, ax: Any = None) -> Any:
        """Draw the `top` columns that weigh most in these rows of `components_`, and return the Matplotlib axes."""
        from granum.plots.components import draw_loadings

        check_parameter("top", top, Integer(1))
        rule = Integer(0, self.n_components_ - 1)
        if not (isinstance(components, Iterable) and (shown := [int(k) for k in components if rule.accepts(k)])):
            raise GranumError(f"components must be a list that holds {rule}; got {components!r}.")
        names, shares = self._view.names(self.schema_), self.explained_variance_ratio_[shown]
        return draw_loadings(ax, names, self.components_[shown], shown, shares, top)

    def _fitted(self) -> Components:
        self._schema()
        return self._components

    def _in_table_order(self, values: Array) -> Array:
        return values[..., places_after(self._full, self._view.n_dense, self._view.n_sparse)]

    @property
    def components_(self) -> Array:
        axes = self._fitted().axes
        return self._in_table_order(axes)

    @property
    def loadings_(self) -> dict[str, Array]:
        loadings = self.components_.T
        return dict(zip(self._view.names(self.schema_), loadings, strict=True))

    @property
    def mean_(self) -> Array:
        fitted = self._fitted()
        return self._in_table_order(fitted.mean + np.pad(fitted.anchor, (0, len(fitted.mean) - len(fitted.anchor))))

    @property
    def scale_(self) -> Array:
        factor = self._fitted().factor
        scales = np.ones(len(self._components.mean))
        scales[: len(factor)] /= np.where(factor > 0, factor, 1)
        return self._in_table_order(scales)

    @property
    def n_components_(self) -> int:
        return len(self._fitted().axes)

    _n_features_out = n_components_

    @property
    def singular_values_(self) -> Array:
        return np.sqrt(self._fitted().squares)

    @property
    def explained_variance_(self) -> Array:
        return self._fitted().squares / self._components.divisor

    @property
    def explained_variance_ratio_(self) -> Array:
        return self._fitted().explained / (self._components.total or 1)

    @property
    def noise_variance_(self) -> float:
        fitted = self._fitted()
        n_left = min(self.n_samples_, len(fitted.mean)) - len(fitted.axes)
        return max(fitted.total - float(fitted.explained.sum()), 0) / fitted.divisor / n_left if n_left > 0 else 0.0

    def _check_fitted(self) -> None:
        super()._check_fitted()
        if not {"_view", "_full", "_components", "_moments"} <= vars(self).keys():
            raise GranumError("The PCA has no components.")
        view, fitted = self._view, self._components
        if not (
            are_columns(self._full, view.n_sparse)
            and not (view.standardized or len(view.gap_features))
            and (len(fitted.anchor), len(fitted.mean)) == (view.n_dense + len(self._full), view.n_dense + view.n_sparse)
            and (self._moments is None or len(self._moments.mean) == len(fitted.mean))
        ):
            raise GranumError("The PCA's components do not match its columns.")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def matrix_width(table: EncodedTable) -> int:
    """How many columns PCA makes of a table."""
    view = _indicators_only(table, None)
    return view.n_dense + view.n_sparse


def _indicators_only(table: EncodedTable, weights: Array | None) -> MatrixView:
    """A view that leaves the numbers alone: PCA centres and scales them itself, in the pass that it makes anyway."""
    blocks, zeros = table.blocks, np.zeros(table.blocks.widths[0])
    if not any(blocks.widths[1:]):
        none = np.empty(0, np.int64)
        return MatrixView(False, zeros, zeros, zeros, none, none, none, none, 0)
    view = plan_matrix(replace(blocks, numbers=blocks.numbers[:, :0]), table.schema, weights, False)
    return replace(view, anchor=zeros, mean=zeros, spread=zeros)


def _summary(table: EncodedTable, matrix: Blocks, weights: Array | None) -> tuple[Array, Array, Array, Array]:
    summary = summarize(matrix.numbers, weights)
    if not np.isfinite(summary[2]).all():
        table.matrix(weights)  # names the column of an infinity
        raise GranumError("X holds numbers so large that their squares overflow. Cap them, or make them missing.")
    return summary
