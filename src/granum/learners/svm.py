"""Support vector machines with kernels."""

from functools import partial
from typing import Any, ClassVar

import numpy as np

from granum.engines.blocks import Blocks
from granum.engines.convex.fit import Trainer
from granum.engines.convex.voting import class_scores, deficits, fit_temperature, probabilities
from granum.learners.base import Classifier, Regressor
from granum.learners.kernel_machine import SHARED_ATTRIBUTES, SHARED_PARAMETERS, KernelMachine
from granum.learners.parameters import BOOLEAN, OneOf, Real, Rule
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.runtime.progress import Progress
from granum.runtime.seeds import RandomState, generator, root_seed
from granum.sampling.out_of_fold import out_of_fold
from granum.sampling.partitioning import deal
from granum.table.encoded import EncodedTable
from granum.table.encoding import Roles
from granum.table.scaling import summarize

_FOLDS = 5
_ENOUGH_HELD_OUT = 2000  # rows: they fix one temperature to within a few percent
_MOST_CLASSES = 1000


class SVC(KernelMachine, Classifier):
    __doc__ = f"""A maximum-margin classifier in a kernel's space (Cortes & Vapnik, 1995).

    Every pair of classes has a machine, and they vote. A tied vote goes to the class with the largest total margin.

    Parameters
    ----------
    C : float, default 1
        The cost of a row inside the margin, which its weight multiplies.
    {SHARED_PARAMETERS}
    probability : bool, default False
        Whether to offer `predict_proba`, at the cost of up to five more fits. The predicted class is always the most
        probable one, and is the same without them.
    class_weight : "balanced" or dict, optional
        A weight for each class, which multiplies its rows' weights.
    decision_function_shape : "ovr" or "ovo", default "ovr"
        With more than two classes, whether `decision_function` has a column for each class or for each pair.
    random_state : int, default 0
        The seed of the folds that `probability` uses.

    Attributes
    ----------
    {SHARED_ATTRIBUTES}
    temperature_ : float
        With `probability`, the decision value at which one class is e times as likely as the other.

    Examples
    --------
    >>> import granum as gr
    >>> X = [[1, 1], [-1, -1], [1, -1], [-1, 1]]
    >>> model = gr.SVC(C=10, kernel="poly", degree=2, gamma=1, coef0=1).fit(X, ["same", "same", "apart", "apart"])
    >>> model.predict([[2, 3]]).tolist(), model.decision_function([[2, 3]]).round(6).tolist()
    (['same'], [6.0])
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "C": Real(above=0),
        "probability": BOOLEAN,
        "decision_function_shape": OneOf("ovr", "ovo"),
    }

    C: float
    probability: bool
    decision_function_shape: str
    random_state: RandomState
    temperature_: float
    _present: Array

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: str = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: str | dict[Any, float] | None = None,
        max_iter: int | None = None,
        decision_function_shape: str = "ovr",
        standardize: bool = True,
        roles: Roles = None,
        n_jobs: int | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self._keep(locals())

    def _fit(self, table: EncodedTable, y: Array, weights: Array | None) -> None:
        if (n_classes := len(self.classes_)) > _MOST_CLASSES:
            raise GranumError(
                f"y has {n_classes:,} classes, and SVC fits a machine for each pair of at most {_MOST_CLASSES:,}. "
                "If it holds amounts, use SVR."
            )
        matrix = self._learn_matrix(table, weights)
        trainer = self._trainer(matrix, weights, self.C, self.tol)
        n_folds = min(_FOLDS, len(y), -(-_ENOUGH_HELD_OUT * _FOLDS // len(y))) if self.probability else 0
        n_solves = (1 + n_folds) * n_classes * (n_classes - 1) // 2
        self._present = np.bincount(y, minlength=n_classes) > 0
        with Progress("Fitting", n_solves if n_solves > 1 else None) as progress:
            fit = trainer.fit_classes(self._members(y, np.arange(len(y))), progress)
            if self.probability:
                self.temperature_ = self._temperature(trainer, matrix, y, weights, n_folds, progress)
        self.n_iter_ = fit.n_iter
        self._keep_fit(fit, table)

    def _members(self, y: Array, rows: Array) -> list[Array]:
        edges = np.cumsum(np.bincount(y[rows], minlength=len(self.classes_)))[:-1]
        return np.split(rows[np.argsort(y[rows], kind="stable")], edges)

    def _temperature(
        self, trainer: Trainer, matrix: Blocks, y: Array, weights: Array | None, n_folds: int, progress: Progress
    ) -> float:
        def fit_and_predict(train: Array, test: Array) -> Array:
            machine = trainer.fit_classes(self._members(y, train), progress).machine
            return machine.decide(matrix.take(test), partial(deficits, n_classes=len(self.classes_)))

        folds = deal(y, _FOLDS, generator(root_seed(self.random_state)))
        rows, held_out = out_of_fold(fit_and_predict, folds, n_folds)
        usable = np.bincount(y)[y[rows]] > 1  # the only row of a class was predicted by machines that never saw it
        rows, held_out = rows[usable], held_out[usable][:, self._present]
        labels = (np.cumsum(self._present) - 1)[y[rows]]
        return fit_temperature(held_out, labels, np.ones(len(rows)) if weights is None else weights[rows])

    def _has_probabilities(self) -> bool:
        return "temperature_" in vars(self) if self.__sklearn_is_fitted__() else self.probability is not False

    def _predict(self, table: EncodedTable) -> Array:
        return self._machine.decide(self._matrix(table), lambda d: class_scores(d, len(self.classes_)).argmax(axis=1))

    def _predict_proba(self, table: EncodedTable) -> Array:
        return probabilities(self._margins(table), self.temperature_)

    def _margins(self, table: EncodedTable) -> Array:
        """Each class's decision value against the row's winner."""
        behind = self._machine.decide(self._matrix(table), partial(deficits, n_classes=len(self.classes_)))
        return np.where(self._present, behind, -np.inf)

    def decision_function(self, X: Any) -> Array:
        """With two classes, a value for each row that is positive for the second.

        With more, each class's votes plus a little for its margins; or with "ovo", the value of each pair of classes,
        which is positive for the first of them.
        """

        def decide(table: EncodedTable) -> Array:
            matrix, n_classes = self._matrix(table), len(self.classes_)
            if n_classes == 2:
                return -self._machine.decide(matrix)[:, 0]
            if self.decision_function_shape == "ovo":
                return self._machine.decide(matrix)
            return self._machine.decide(matrix, partial(class_scores, n_classes=n_classes))

        return self._run(decide, X)

    def _check_fitted(self) -> None:
        super()._check_fitted()
        self._check_machine(max(2, len(self.classes_)))
        present = getattr(self, "_present", np.empty(0))
        if not (
            present.shape == self._machine.counts.shape == self.classes_.shape and getattr(self, "temperature_", 1) > 0
        ):
            raise GranumError("The SVC's probabilities do not match its classes.")


class SVR(KernelMachine, Regressor):
    __doc__ = f"""The flattest function in a kernel's space that stays near the targets (Drucker et al., 1997).

    Parameters
    ----------
    C : float or "auto", default "auto"
        The cost of each unit of error beyond `epsilon`, which a row's weight multiplies. "auto" is the target's
        standard deviation, and `tol` is then in that unit too; without `standardize` it is 1.
    epsilon : float or "auto", default "auto"
        The error that costs nothing, in the target's units. "auto" is a tenth of the target's standard deviation;
        without `standardize` it is 0.1.
    {SHARED_PARAMETERS}

    Attributes
    ----------
    {SHARED_ATTRIBUTES}

    Examples
    --------
    >>> import granum as gr
    >>> model = gr.SVR(kernel="linear", C=100, epsilon=0.1).fit([[0], [1], [2]], [0, 1, 2])
    >>> model.coef_.round(6).tolist(), model.intercept_.round(6).tolist()
    ([[0.9]], [0.1])
    """

    _rules: ClassVar[dict[str, Rule]] = {"C": Real(above=0) | OneOf("auto"), "epsilon": Real(minimum=0) | OneOf("auto")}

    C: float | str
    epsilon: float | str

    def __init__(
        self,
        *,
        kernel: str = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        C: float | str = "auto",
        epsilon: float | str = "auto",
        shrinking: bool = True,
        cache_size: float = 200,
        max_iter: int | None = None,
        standardize: bool = True,
        roles: Roles = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    def _fit(self, table: EncodedTable, y: Array, weights: Array | None) -> None:
        matrix, spread = self._learn_matrix(table, weights), float(summarize(y[:, None], weights)[2][0])
        if not spread < 1e100:
            raise GranumError(f"y holds {np.abs(y).max():g}, too large a number for SVR. Cap or rescale it.")
        unit = spread if self.standardize and spread else 1.0
        cost, tol = (unit, self.tol * unit) if isinstance(self.C, str) else (self.C, self.tol)
        epsilon = unit / 10 if isinstance(self.epsilon, str) else self.epsilon
        with Progress("Fitting", None) as progress:
            fit = self._trainer(matrix, weights, cost, tol, epsilon).fit_numbers(y, progress)
        self.n_iter_ = int(fit.n_iter[0])
        self._keep_fit(fit, table)

    def _predict(self, table: EncodedTable) -> Array:
        return self._machine.decide(self._matrix(table))[:, 0]

    def _check_fitted(self) -> None:
        super()._check_fitted()
        self._check_machine(1)
