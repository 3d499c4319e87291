"""The transductive support vector machine."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from granum.engines.convex import transduction
from granum.engines.convex.linear.fit import Fit, Trainer
from granum.engines.convex.linear.losses import MARGIN, Loss
from granum.engines.convex.linear.model import Lines
from granum.engines.convex.linear.newton import Solution
from granum.learners.kernel_machine import KernelMachine
from granum.learners.linear_model import TABLE_PARAMETERS, LinearClassifier, NewtonModel
from granum.learners.parameters import Instance, OneOf, Real, Rule, check_parameter
from granum.learners.svm import SVC
from granum.learners.unlabelled import UNLABELLED, SemiSupervised
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.runtime.progress import Progress
from granum.runtime.seeds import RandomState
from granum.runtime.threads import parallel_map
from granum.table.encoded import EncodedTable
from granum.table.encoding import Roles
from granum.table.targets import counted_as_rows


class TransductiveSVC(SemiSupervised, NewtonModel, LinearClassifier):
    __doc__ = f"""An SVM that keeps its margin clear of unlabelled rows too (Joachims, 1999).

    It guesses their labels, in the shares that the labelled rows have, and swaps guesses while that widens the margin.
    Each of many classes is set against the rest. With no unlabelled rows it is `LinearSVC`, or with a kernel `SVC`.

    Parameters
    ----------
    C : float, default 1
        The cost of a labelled row inside the margin.
    unlabeled_weight : float, default 1
        What the unlabelled rows cost together, against the labelled ones together; or row for row, if they are fewer.
    class_shares : dict, optional
        Each class's share of the unlabelled rows. Give it if the labelled rows were not drawn at random.
    kernel : "linear", "rbf", "poly" or "sigmoid", default "linear"
        "linear" uses the squared hinge (Sindhwani & Keerthi, 2006), and suits any number of rows.
    gamma, degree, coef0
        Of the other kernels, as in `SVC`.
    unlabeled : label, None or "auto", default "auto"
        A value that marks an unlabelled row, besides a blank. With "auto", -1 and no blank is refused as unclear.
    tol : float, default 1e-4
        Of each solve, as in `LinearSVC` or `SVC`.
    max_iter : int, default 100
        The most Newton steps of one linear solve.
    {TABLE_PARAMETERS}
    random_state : int, default 0
        As in `LinearSVC`.

    Attributes
    ----------
    transduction_ : array
        Each training row's label: the one it was given, or else the model's prediction.
    coef_, intercept_, coef_names_, n_iter_, schema_
        As in `LinearSVC`. The first three are for the linear kernel.

    Examples
    --------
    >>> import granum as gr
    >>> X = [[x, y] for y in (1, -1) for x in (-4, -3, -2, -1, 0, 1, 2, 3, 4)]
    >>> y = [None] * 5 + ["top"] + [None] * 6 + ["bottom"] + [None] * 5
    >>> gr.TransductiveSVC().fit(X, y).predict([[-4, 1], [4, -1]]).tolist()
    ['top', 'bottom']
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "C": Real(minimum=1e-100),
        "unlabeled_weight": Real(minimum=0),
        "class_shares": Instance(Mapping, "a dict of class to share") | OneOf(None),
        "kernel": OneOf("linear", "rbf", "poly", "sigmoid"),
        **{name: KernelMachine._rules[name] for name in ("gamma", "degree", "coef0")},
    }

    C: float
    unlabeled_weight: float
    class_shares: Mapping[Any, float] | None
    kernel: str
    transduction_: Array
    machine_: SVC | None

    def __init__(
        self,
        *,
        C: float = 1.0,
        unlabeled_weight: float = 1.0,
        class_shares: Mapping[Any, float] | None = None,
        kernel: str = "linear",
        gamma: float | str = "scale",
        degree: int = 3,
        coef0: float = 0.0,
        unlabeled: str | float | None = "auto",
        tol: float = 1e-4,
        max_iter: int = 100,
        fit_intercept: bool = True,
        standardize: bool = True,
        roles: Roles = None,
        n_jobs: int | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self._keep(locals())

    def _fit(self, table: EncodedTable, y: Array, weights: Array | None) -> None:
        labelled = y != UNLABELLED
        costs = np.ones(len(y)) if weights is None else np.array(counted_as_rows(weights))
        if not labelled.all():
            costs[~labelled] *= self.unlabeled_weight * min(1, costs[labelled].sum() / costs[~labelled].sum())
        shares, self.machine_ = self._shares(y[labelled], costs[labelled]), None
        if self.kernel == "linear":
            self._fit_linear(table, y, weights, costs, shares)
        else:
            self._fit_kernel(table, y, costs, shares)
        self.transduction_ = self._transduce(
            table, y if labelled.all() else np.where(labelled, y, self._predict(table))
        )

    def _shares(self, codes: Array, costs: Array) -> Array:
        """Of the classes that have a labelled row."""
        totals = np.bincount(codes, costs, len(self.classes_))
        shares = totals
        if self.class_shares is not None:
            for label in self.classes_.tolist():
                check_parameter(f"class_shares[{label!r}]", self.class_shares.get(label), Real(above=0))
            shares = np.array([self.class_shares[label] for label in self.classes_.tolist()], np.float64)
        return shares[totals > 0] / shares[totals > 0].sum()

    def _fit_linear(self, table: EncodedTable, y: Array, weights: Array | None, costs: Array, shares: Array) -> None:
        matrix = self._learn_matrix(table, weights)

        def fit(codes: Array, n_outputs: int) -> Lines:
            def work(trainer: Trainer) -> Fit:
                def solve(code: int) -> Solution:
                    signs = _signs(codes, code, costs)
                    machine = transduction.LinearRefits(trainer.solver(Loss(MARGIN), signs, trainer.penalty / 2))
                    settled = transduction.transduce(machine, signs, trainer.costs, shares[code]).settled
                    return machine.solution._replace(converged=settled and machine.solution.converged)

                return trainer.against_the_rest(solve, n_outputs)

            return self._solve(matrix, costs, 1 / self.C, self.tol, work)

        self._fit_present(y, fit)

    def _fit_kernel(self, table: EncodedTable, y: Array, costs: Array, shares: Array) -> None:
        """The machines against the rest give each row a class, from which an `SVC` learns."""
        if not self.fit_intercept:
            raise GranumError(f"fit_intercept=False needs kernel='linear'; got kernel={self.kernel!r}.")
        names = ("C", "kernel", "gamma", "degree", "coef0", "tol", "standardize")
        svc, labelled = SVC(**{name: getattr(self, name) for name in names}), y != UNLABELLED
        present = np.unique(y[labelled])
        guesses = np.full(len(y), present[0])
        if len(present) > 1 and costs[~labelled].any():
            scout = SVC(**svc.get_params())
            trainer = scout._trainer(scout._learn_matrix(table, costs), costs, self.C, self.tol)
            with Progress("Fitting", None) as progress:

                def search(k: int) -> transduction.Transduction:
                    gram = trainer._gram(np.arange(len(y)), len(present) if len(present) > 2 else 1)
                    machine = transduction.KernelRefits(gram, len(y), trainer._settings, progress)
                    return transduction.transduce(machine, _signs(y, present[k], costs), trainer._bounds, shares[k])

                found = parallel_map(search, [1] if len(present) == 2 else range(len(present)))
            outputs = [-found[0].signs, found[0].signs] if len(found) == 1 else [each.leads for each in found]
            guesses = present[np.argmax(outputs, axis=0)]
        self.machine_ = svc._fit_encoded(table, np.where(labelled, y, guesses).astype(np.int32), costs, self.classes_)
        self.n_iter_ = int(svc.n_iter_.max())

    def _outputs(self, table: EncodedTable) -> Array:
        if self.machine_ is None:
            return super()._outputs(table)
        return np.atleast_2d(self.machine_.decision_function(table).T)

    def _in_user_units(self) -> tuple[Array, Array]:
        if vars(self).get("machine_") is not None:
            raise AttributeError("coef_ and intercept_ exist only for kernel='linear'.")
        return super()._in_user_units()

    def _check_fitted(self) -> None:
        if "machine_" not in vars(self):
            raise GranumError("The TransductiveSVC has no model.")
        if (machine := self.machine_) is None:
            return super()._check_fitted()
        if machine.schema_ != self.schema_ or not np.array_equal(machine.classes_, self.classes_):
            raise GranumError("The TransductiveSVC's machine does not match its columns or its target.")
        return None


def _signs(codes: Array, code: int, costs: Array) -> Array:
    """0 for an unlabelled row, unless it costs nothing and so needs no label."""
    return np.where((codes == UNLABELLED) & (costs > 0), 0, np.where(codes == code, 1, -1))
