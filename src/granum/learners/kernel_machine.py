"""What SVC and SVR share."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from granum.engines.blocks import Blocks
from granum.engines.convex.fit import Fit, Trainer
from granum.engines.convex.machine import Machine
from granum.engines.convex.points import Kernel
from granum.engines.convex.smo import Settings
from granum.engines.full_columns import are_columns, full_columns, made_dense, places_after
from granum.learners.base import Learner
from granum.learners.parameters import BOOLEAN, Integer, OneOf, Real, Rule
from granum.runtime.errors import GranumError, warn
from granum.runtime.kernel import Array
from granum.table.encoded import EncodedTable
from granum.table.matrix import MatrixView
from granum.table.scaling import summarize
from granum.table.targets import counted_as_rows

_FAR = 1e9  # gamma times a square, whose rounding is then a ten-millionth of a kernel value
_MOST_FAR_COLUMNS = 64  # so that sparse input stays sparse

SHARED_PARAMETERS = """kernel : "rbf", "linear", "poly", "sigmoid" or "precomputed", default "rbf"
        exp(-gamma |x - z|²), x·z, (gamma x·z + coef0)^degree or tanh(gamma x·z + coef0). With "precomputed", X holds
        each row's kernel values with the training rows.
    degree : int, default 3
        Of the polynomial kernel.
    gamma : float, "scale" or "auto", default "scale"
        "scale" is 1 over the sum of the columns' variances, and "auto" 1 over their number.
    coef0 : float, default 0
        The constant in the polynomial and sigmoid kernels.
    shrinking : bool, default True
        Whether rows that have settled are set aside for a while. All are checked before the solver stops.
    tol : float, default 1e-3
        The largest violation of the conditions of the optimum that is left.
    cache_size : float, default 200
        Megabytes for kernel values that cost more to compute than to fetch.
    max_iter : int, optional
        The most steps of one solve, after which it warns. None and -1 mean 10 million, or 100 for each row if more.
    standardize : bool, default True
        Whether numbers are scaled to zero mean and unit variance. Sparse and precomputed input is left as it is.
    roles : dict, optional
        Column name or position to "number", "category", "date", "text" or "ignored", where inference is wrong.
    n_jobs : int, optional
        Threads. By default as `granum.config` says, else all cores. The model does not depend on it."""

SHARED_ATTRIBUTES = """support_, n_support_ : array
        The positions of the support vectors among the training rows, and how many each class has.
    support_vectors_ : array or sparse matrix
        Those rows as the kernel saw them, but with the standardising undone. `vector_names_` names the columns.
    dual_coef_, intercept_ : array
        The weights of their kernel values, and the constants, laid out as in scikit-learn.
    coef_ : array
        For the linear kernel, the slopes in the table's own units.
    gamma_ : float
        The gamma that was used.
    n_iter_ : array or int
        The steps of each solve.
    fit_status_ : int
        1 if the solver stopped short of `tol`, else 0.
    schema_ : Schema
        How each column was understood."""


class KernelMachine(Learner):
    _rules: ClassVar[dict[str, Rule]] = {
        "kernel": OneOf("rbf", "linear", "poly", "sigmoid", "precomputed"),
        "degree": Integer(0),
        "gamma": Real(minimum=0) | OneOf("scale", "auto"),
        "coef0": Real(),
        "shrinking": BOOLEAN,
        "tol": Real(above=0),
        "cache_size": Real(above=0),
        "max_iter": Integer(1) | Integer(-1, -1) | OneOf(None),
        "standardize": BOOLEAN,
    }

    kernel: Any
    degree: int
    gamma: float | str
    coef0: float
    shrinking: bool
    tol: float
    cache_size: float
    max_iter: int | None
    standardize: bool
    _view: MatrixView
    _full: Array
    _machine: Machine

    def _learn_matrix(self, table: EncodedTable, weights: Array | None) -> Blocks:
        given = self.kernel == "precomputed"
        self._view, matrix = table.matrix(weights, standardize=self.standardize and not given)
        self._full = np.empty(0, np.int64) if given else np.union1d(full_columns(matrix), self._far_columns(matrix))
        if not given:
            return made_dense(matrix, self._full)
        shape = (table.n_rows if table.kept is None else len(table.kept), table.schema.n_columns)
        if shape[0] != shape[1] or table.schema.sparse or not table.schema.is_plain or len(self._view.gap_features):
            raise GranumError(
                f"With kernel='precomputed', X must be a dense square of numbers without gaps; got shape {shape}."
            )
        return matrix if table.kept is None else Blocks.of_numbers(matrix.numbers.compress(table.kept, axis=1))

    def _far_columns(self, matrix: Blocks) -> Array:
        """The sparse columns whose squares would cancel in an RBF distance. Dense ones are subtracted instead."""
        if matrix.sparse is None or self.kernel != "rbf" or self.gamma == "scale":  # which shrinks with the squares
            return np.empty(0, np.int64)
        csr, gamma = matrix.sparse, self._gamma(matrix, None)
        far = np.flatnonzero(np.square(csr.data, dtype=np.float64) > _FAR / (gamma or 1e-300))
        columns, counts = np.unique(csr.indices[far].astype(np.int64), return_counts=True)
        return columns[np.argsort(-counts, kind="stable")[:_MOST_FAR_COLUMNS]]

    def _trainer(self, matrix: Blocks, weights: Array | None, cost: float, tol: float, epsilon: float = 0) -> Trainer:
        bounds = np.ones(matrix.n_rows) if weights is None else counted_as_rows(weights)
        kernel = Kernel(self.kernel, self._gamma(matrix, weights), float(self.coef0), int(self.degree))
        max_iter = None if self.max_iter in (None, -1) else int(self.max_iter or 0)
        settings = Settings(float(tol), max_iter, bool(self.shrinking), float(epsilon))
        cache_bytes = int(min(self.cache_size, 2**40) * 2**20)
        return Trainer(kernel, matrix, np.minimum(cost * bounds, 1e100), settings, cache_bytes)

    def _gamma(self, matrix: Blocks, weights: Array | None) -> float:
        if self.gamma != "scale" or self.kernel in ("linear", "precomputed"):
            return 1 / matrix.n_features if isinstance(self.gamma, str) else float(self.gamma)
        return scaled_gamma(matrix, weights)

    def _keep_fit(self, fit: Fit, table: EncodedTable) -> None:
        support = fit.machine.support
        self._machine = replace(
            fit.machine, support=support if table.kept is None else np.flatnonzero(table.kept)[support]
        )
        self.fit_status_ = int(not fit.converged)
        if not fit.converged:
            warn(
                f"{type(self).__name__} stopped after {fit.n_iter.max():,} steps, short of tol={self.tol:g}. Lower C"
                f"{', degree' * (self.kernel == 'poly')} or gamma{', use standardize=True' * (not self.standardize)}, "
                "or raise max_iter."
            )

    def _matrix(self, table: EncodedTable) -> Blocks:
        return made_dense(self._view.apply(table), self._full)

    def _fitted(self) -> Machine:
        self._schema()
        return self._machine

    @property
    def _sign(self) -> int:
        """With two classes a positive value means the second, as in scikit-learn."""
        return -1 if len(self._fitted().counts) == 2 else 1

    def _in_table_order(self, dense: Array, csr: Any) -> Any:
        if not self._view.n_sparse:
            return dense
        joined = sparse.hstack([sparse.csr_array(dense), *([] if csr is None else [csr])], format="csr")
        return joined[:, places_after(self._full, self._view.n_dense, self._view.n_sparse)]

    @property
    def support_(self) -> Array:
        return self._fitted().support.copy()

    @property
    def n_support_(self) -> Array:
        return self._fitted().counts.copy()

    @property
    def support_vectors_(self) -> Any:
        machine = self._fitted()
        if machine.kernel.name == "precomputed":
            return np.empty((0, 0))
        dense = self._view.points_in_user_units(machine.vectors + machine.centre)
        return self._in_table_order(dense, machine.sparse_vectors)

    @property
    def vector_names_(self) -> list[str]:
        schema = self._schema()
        return self._view.names(schema)

    @property
    def gamma_(self) -> float:
        return self._fitted().kernel.gamma

    @property
    def dual_coef_(self) -> Array:
        return self._sign * self._machine.coefficients

    @property
    def intercept_(self) -> Array:
        return self._line()[1] if self._fitted().kernel.name == "linear" else self._sign * self._machine.intercepts

    @property
    def coef_(self) -> Array:
        if self._fitted().kernel.name != "linear":
            raise AttributeError("coef_ exists only for kernel='linear'.")
        return self._line()[0]

    def _line(self) -> tuple[Array, Array]:
        machine, sign = self._machine, self._sign
        slopes = self._in_table_order(machine.slopes.dense, machine.slopes.sparse)
        intercepts = machine.intercepts - machine.slopes.dense @ machine.centre
        slopes = slopes.toarray() if sparse.issparse(slopes) else slopes
        return self._view.slopes_in_user_units(sign * slopes, sign * intercepts)

    def _check_machine(self, n_groups: int) -> None:
        if not {"_view", "_full", "_machine"} <= vars(self).keys():
            raise GranumError(f"The {type(self).__name__} has no support vectors.")
        view, machine, n_full = self._view, self._machine, self._full.size
        if machine.kernel.name == "precomputed":
            fitting = bool((machine.support < view.n_dense).all())
        else:
            csr = machine.sparse_vectors
            widths = len(machine.centre), None if csr is None else csr.shape[1]
            fitting = widths == (view.n_dense + n_full, view.n_sparse - n_full or None)
        if not (fitting and are_columns(self._full, view.n_sparse) and len(machine.counts) == n_groups):
            raise GranumError(f"The {type(self).__name__}'s support vectors do not match its columns or its target.")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if self.kernel == "precomputed":
            tags.input_tags.pairwise, tags.input_tags.sparse, tags.input_tags.allow_nan = True, False, False
        return tags


def scaled_gamma(matrix: Blocks, weights: Array | None) -> float:
    """One over the sum of the columns' variances."""
    variance = np.square(summarize(matrix.numbers, weights)[2]).sum()
    if (csr := matrix.sparse) is not None:
        shares = np.full(matrix.n_rows, 1 / matrix.n_rows) if weights is None else weights / weights.sum()
        csr = csr.astype(np.float64)
        variance += (shares @ csr.power(2) - (shares @ csr) ** 2).sum()
    return float(1 / variance) if variance > 1e-300 else 1.0
