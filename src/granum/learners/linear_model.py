"""What the linear learners share."""

from collections.abc import Callable
from typing import ClassVar

import numpy as np

from granum.engines.blocks import Blocks
from granum.engines.convex.linear.fit import Fit, Trainer
from granum.engines.convex.linear.model import Lines
from granum.engines.convex.linear.newton import Settings
from granum.learners.base import Classifier, Learner
from granum.learners.parameters import BOOLEAN, Integer, Real, Rule
from granum.runtime.blas import serial_blas
from granum.runtime.errors import GranumError, warn
from granum.runtime.kernel import Array
from granum.runtime.progress import Progress
from granum.runtime.seeds import root_seed
from granum.table.encoded import EncodedTable
from granum.table.matrix import MatrixView
from granum.table.targets import counted_as_rows

TABLE_PARAMETERS = """fit_intercept : bool, default True
        Without an intercept the model goes through the origin, and nothing is standardised.
    standardize : bool, default True
        Whether the penalty falls on the slopes of numbers scaled to unit variance. Sparse input is left as it is.
    roles : dict, optional
        Column name or position to "number", "category", "date", "text" or "ignored", where inference is wrong.
    n_jobs : int, optional
        Threads. By default as `granum.config` says, else all cores. The model does not depend on it."""

NEWTON_PARAMETERS = """tol : float, default 1e-4
        The last step is the first to gain less than this share of the objective.
    max_iter : int, default 100
        The most Newton steps, after which it warns."""

SHARED_ATTRIBUTES = """coef_, intercept_ : array
        The slopes and constants, in the table's own units.
    coef_names_ : list of str
        What each slope multiplies, such as "size", "size = (missing)" or "shop = north".
    n_iter_ : int
        The steps of the longest solve.
    schema_ : Schema
        How each column was understood."""

TOO_LARGE = "X holds numbers so large that their products overflow. Cap them, or blank them."


class LinearModel(Learner):
    _rules: ClassVar[dict[str, Rule]] = {"fit_intercept": BOOLEAN, "standardize": BOOLEAN}

    fit_intercept: bool
    standardize: bool
    n_iter_: int
    _view: MatrixView
    _lines: Lines

    def _learn_matrix(self, table: EncodedTable, weights: Array | None) -> Blocks:
        self._view, matrix = table.matrix(weights, standardize=self.standardize and self.fit_intercept)
        return matrix

    def _outputs(self, table: EncodedTable) -> Array:
        """(outputs, rows)"""
        # Gaps are rare, and show in the outputs. So they are looked for only then, which saves a pass.
        outputs = self._lines.outputs(self._view.build(table.blocks, table.schema, known_finite=True))
        if not np.isfinite(outputs).all():
            outputs = self._lines.outputs(self._view.apply(table))
            if not np.isfinite(outputs).all():
                raise GranumError(TOO_LARGE)
        return outputs

    def _in_user_units(self) -> tuple[Array, Array]:
        self._schema()
        lines = self._lines
        intercepts = lines.intercepts - lines.slopes[:, : len(lines.centre)] @ lines.centre
        return self._view.slopes_in_user_units(lines.slopes, intercepts)

    @property
    def coef_(self) -> Array:
        return self._in_user_units()[0]

    @property
    def intercept_(self) -> Array:
        return self._in_user_units()[1]

    @property
    def coef_names_(self) -> list[str]:
        schema = self._schema()
        return self._view.names(schema)

    def _n_outputs(self) -> int:
        return 1

    def _check_fitted(self) -> None:
        super()._check_fitted()
        if not (
            {"_view", "_lines"} <= vars(self).keys()
            and len(self._lines.centre) == self._view.n_dense
            and self._lines.slopes.shape == (self._n_outputs(), self._view.n_dense + self._view.n_sparse)
        ):
            raise GranumError(f"The {type(self).__name__}'s coefficients do not match its columns or its target.")


class NewtonModel(LinearModel):
    _rules: ClassVar[dict[str, Rule]] = {"tol": Real(above=0), "max_iter": Integer(1)}

    tol: float
    max_iter: int

    def _solve(
        self, matrix: Blocks, weights: Array | None, penalty: float, tol: float, work: Callable[[Trainer], Fit]
    ) -> Lines:
        weights = None if weights is None else counted_as_rows(weights)
        settings = Settings(float(tol), int(self.max_iter), root_seed(getattr(self, "random_state", 0)))
        with serial_blas(), np.errstate(over="ignore", invalid="ignore"), Progress("Fitting", None) as progress:
            try:
                fit = work(Trainer(matrix, weights, float(penalty), bool(self.fit_intercept), settings, progress))
            except OverflowError:
                raise GranumError(TOO_LARGE) from None
        self.n_iter_ = fit.n_iter
        if not fit.converged:
            warn(
                f"{type(self).__name__} stopped after {fit.n_iter:,} steps, short of tol={self.tol:g}. Strengthen the "
                f"penalty{', use standardize=True' * (not self.standardize)} or raise max_iter."
            )
        return fit.lines


class LinearClassifier(LinearModel, Classifier):
    """One output for two classes, positive for the second; otherwise one for each class."""

    def _n_outputs(self) -> int:
        return 1 if len(self.classes_) == 2 else len(self.classes_)

    def _fit_present(self, y: Array, fit: Callable[[Array, int], Lines]) -> None:
        """Keep `fit(codes, n_outputs)` of the classes that have rows, which in a fold or a sample may not be all."""
        present = np.bincount(y + 1, minlength=len(self.classes_) + 1)[1:] > 0
        n_present, view = int(present.sum()), self._view
        if n_present == len(present) > 1:
            self._lines = fit(y, self._n_outputs())
        elif n_present > 1:
            self._lines = fit(np.append(np.cumsum(present) - 1, -1)[y], n_present).among(present)
        else:
            lines = Lines(np.zeros(view.n_dense), np.zeros((1, view.n_dense + view.n_sparse)), np.zeros(1)).among(
                present
            )
            self._lines = (
                lines if len(present) != 2 else Lines(lines.centre, lines.slopes[:1], np.diff(lines.intercepts))
            )
            self.n_iter_ = 0

    def _predict(self, table: EncodedTable) -> Array:
        outputs = self._outputs(table)
        return (outputs[0] > 0).astype(np.intp) if len(self.classes_) == 2 else outputs.argmax(axis=0)

    def decision_function(self, X: object) -> Array:
        """Each row's output for each class. With two classes there is one, which is positive for the second."""
        outputs = self._run(self._outputs, X)
        return outputs[0] if len(self.classes_) == 2 else np.ascontiguousarray(outputs.T)
