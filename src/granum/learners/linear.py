"""Linear models with a squared penalty, fitted by Newton's method."""

import math
from typing import Any, ClassVar

import numpy as np
from scipy.special import expit

from granum.engines.convex.linear.fit import Fit, Trainer
from granum.engines.convex.linear.model import Lines
from granum.engines.convex.voting import probabilities
from granum.learners.base import Regressor
from granum.learners.linear_model import (
    NEWTON_PARAMETERS,
    SHARED_ATTRIBUTES,
    TABLE_PARAMETERS,
    LinearClassifier,
    NewtonModel,
)
from granum.learners.parameters import OneOf, Real, Rule
from granum.runtime.kernel import Array
from granum.runtime.seeds import RandomState
from granum.table.encoded import EncodedTable
from granum.table.encoding import Roles

_CLASS_PARAMETERS = """class_weight : "balanced" or dict, optional
        A weight for each class, which multiplies its rows' weights.
    random_state : int, default 0
        The seed of the solver's samples and orders of rows. It changes the model only within `tol`."""


class _Infinity(Rule):
    def accepts(self, value: Any) -> bool:
        return isinstance(value, float) and value == math.inf

    def __str__(self) -> str:
        return "infinity"


class Ridge(NewtonModel, Regressor):
    __doc__ = f"""Least squares with a penalty on the squared slopes (Hoerl & Kennard, 1970).

    Parameters
    ----------
    alpha : float, default 1
        The penalty: it minimises the sum of squared errors plus alpha |w|². With 0 it is ordinary least squares.
    tol : float, default 1e-4
        The last step is the first to move the predictions by less than about this share of their errors.
    max_iter : int, default 100
        The most steps, after which it warns. One or two are usual.
    {TABLE_PARAMETERS}

    Attributes
    ----------
    {SHARED_ATTRIBUTES}

    Examples
    --------
    >>> import granum as gr
    >>> table = {{"rooms": [1, 2, 3, 4, 2, 3], "area": ["town", "town", "town", "town", "coast", "coast"]}}
    >>> model = gr.Ridge(alpha=1e-6).fit(table, [100, 150, 200, 250, 190, 240])
    >>> dict(zip(model.coef_names_, model.coef_.round(2).tolist()))
    {{'rooms': 50.0, 'area = coast': 20.0, 'area = town': -20.0}}
    """

    _rules: ClassVar[dict[str, Rule]] = {"alpha": Real(minimum=0)}

    alpha: float

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        tol: float = 1e-4,
        max_iter: int = 100,
        fit_intercept: bool = True,
        standardize: bool = True,
        roles: Roles = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    def _fit(self, table: EncodedTable, y: Array, weights: Array | None) -> None:
        matrix = self._learn_matrix(table, weights)
        self._lines = self._solve(matrix, weights, self.alpha, self.tol**2, lambda trainer: trainer.least_squares(y))

    def _predict(self, table: EncodedTable) -> Array:
        return self._outputs(table)[0]

    def _in_user_units(self) -> tuple[Array, Array]:
        slopes, intercepts = super()._in_user_units()
        return slopes[0], intercepts[0]


class LogisticRegression(NewtonModel, LinearClassifier):
    __doc__ = f"""Log odds that are linear in the columns (Cox, 1958); multinomial for many classes.

    Parameters
    ----------
    C : float, default 1
        It minimises C times the total log loss, plus |w|² / 2. Infinity means no penalty.
    {NEWTON_PARAMETERS}
    {_CLASS_PARAMETERS}
    {TABLE_PARAMETERS}

    Attributes
    ----------
    {SHARED_ATTRIBUTES}

    Examples
    --------
    >>> import granum as gr
    >>> table = {{"hours": [1, 2, 3, None, 5, 6, 7, 8]}}
    >>> model = gr.LogisticRegression().fit(table, ["fail", "fail", "fail", "pass", "fail", "pass", "pass", "pass"])
    >>> model.predict_proba({{"hours": [2, 7]}}).round(2).tolist()
    [[0.79, 0.21], [0.25, 0.75]]
    """

    _rules: ClassVar[dict[str, Rule]] = {"C": Real(minimum=1e-100) | _Infinity()}

    C: float

    def __init__(
        self,
        *,
        C: float = 1.0,
        tol: float = 1e-4,
        max_iter: int = 100,
        class_weight: str | dict[Any, float] | None = None,
        fit_intercept: bool = True,
        standardize: bool = True,
        roles: Roles = None,
        n_jobs: int | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self._keep(locals())

    def _fit(self, table: EncodedTable, y: Array, weights: Array | None) -> None:
        matrix = self._learn_matrix(table, weights)

        def fit(codes: Array, n_outputs: int) -> Lines:
            return self._solve(matrix, weights, 1 / self.C, self.tol, lambda t: t.logistic(codes, n_outputs))

        self._fit_present(y, fit)

    def _predict_proba(self, table: EncodedTable) -> Array:
        outputs = self._outputs(table)
        if len(self.classes_) != 2:
            return probabilities(np.subtract(outputs.T, outputs.max(axis=0)[:, None], order="C"), 1.0)
        shares = np.column_stack([expit(-outputs[0]), expit(outputs[0])])
        shares[(outputs[0] > 0) & (shares[:, 1] <= shares[:, 0]), 1] = np.nextafter(0.5, 1)
        return shares


class LinearSVC(NewtonModel, LinearClassifier):
    __doc__ = f"""A linear maximum-margin classifier (Cortes & Vapnik, 1995). Many classes are each against the rest.

    Parameters
    ----------
    C : float, default 1
        It minimises C times the total loss, plus |w|² / 2.
    loss : "squared_hinge" or "hinge", default "squared_hinge"
        A row's loss: how far it falls short of its margin, squared or not. The plain hinge takes longer.
    {NEWTON_PARAMETERS}
    {_CLASS_PARAMETERS}
    {TABLE_PARAMETERS}

    Attributes
    ----------
    {SHARED_ATTRIBUTES}

    Examples
    --------
    >>> import granum as gr
    >>> model = gr.LinearSVC(loss="hinge", fit_intercept=False).fit([[2, 0], [0, 1]], ["yes", "no"])
    >>> model.coef_.round(2).tolist(), model.predict([[3, 1]]).tolist()
    ([[0.5, -1.0]], ['yes'])
    """

    _rules: ClassVar[dict[str, Rule]] = {"C": Real(minimum=1e-100), "loss": OneOf("squared_hinge", "hinge")}

    C: float
    loss: str

    def __init__(
        self,
        *,
        C: float = 1.0,
        loss: str = "squared_hinge",
        tol: float = 1e-4,
        max_iter: int = 100,
        class_weight: str | dict[Any, float] | None = None,
        fit_intercept: bool = True,
        standardize: bool = True,
        roles: Roles = None,
        n_jobs: int | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self._keep(locals())

    def _fit(self, table: EncodedTable, y: Array, weights: Array | None) -> None:
        matrix = self._learn_matrix(table, weights)

        def fit(codes: Array, n_outputs: int) -> Lines:
            def work(trainer: Trainer) -> Fit:
                solve = trainer.hinge if self.loss == "hinge" else trainer.squared_hinge
                return trainer.against_the_rest(lambda code: solve(codes == code), n_outputs)

            return self._solve(matrix, weights, 1 / self.C, self.tol, work)

        self._fit_present(y, fit)
