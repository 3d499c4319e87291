"""A linear support vector machine that learns a few rows at a time."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from granum.engines.blocks import Blocks
from granum.engines.convex.linear.design import LANES, design_of
from granum.engines.convex.linear.model import Lines
from granum.engines.convex.linear.pegasos import Schedule, descend
from granum.learners.linear_model import TABLE_PARAMETERS, TOO_LARGE, LinearClassifier
from granum.learners.parameters import BOOLEAN, Integer, OneOf, Real, Rule
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.runtime.memory import round_up
from granum.runtime.progress import Progress
from granum.runtime.seeds import RandomState, root_seed
from granum.table import targets
from granum.table.encoded import EncodedTable
from granum.table.encoding import Roles
from granum.table.matrix import MatrixView, plan_matrix
from granum.table.values import Values

_PASSES, _LEAST_STEPS = 100, 10_000


class PegasosClassifier(LinearClassifier):
    __doc__ = f"""A linear SVM fitted by stochastic subgradient steps (Shalev-Shwartz, Singer & Srebro, 2007).

    It minimises alpha |w|² / 2 plus the mean hinge loss, for each of many classes against the rest. The intercept is
    the slope of a constant column, and has the same penalty. Use it for rows that come in batches; for a table that
    fits in memory, `LinearSVC` is exact and usually quicker.

    Parameters
    ----------
    alpha : float, optional
        The penalty, which the paper calls lambda. By default 1 over the rows that `fit`, or the first batch, has.
    batch_size : int, default 1
        The rows of one step.
    max_iter : int, optional
        Passes over the rows. By default 100, or enough for 10,000 steps. The steps should far outnumber 1 / alpha.
    average : bool, default True
        Whether the model is the mean of the last half of the iterates, which is nearer the optimum, or the last one.
    shuffle : bool, default True
        Whether each pass takes the rows in a new random order.
    class_weight : "balanced" or dict, optional
        A weight for each class, which multiplies its rows' weights.
    random_state : int, default 0
        The seed of the order.
    {TABLE_PARAMETERS}

    Attributes
    ----------
    coef_, intercept_, coef_names_, schema_
        As in `LinearSVC`.
    alpha_ : float
        The penalty that was used.
    n_iter_, t_ : int
        The passes of the last call, and all the steps so far.

    Examples
    --------
    >>> import granum as gr
    >>> model = gr.PegasosClassifier(alpha=0.5, fit_intercept=False).fit([[2, 0], [0, 1]], ["yes", "no"])
    >>> model.coef_.round(2).tolist()
    [[0.5, -1.0]]
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "alpha": Real(minimum=1e-30) | OneOf(None),
        "batch_size": Integer(1),
        "max_iter": Integer(1) | OneOf(None),
        "average": BOOLEAN,
        "shuffle": BOOLEAN,
    }

    alpha: float | None
    batch_size: int
    max_iter: int | None
    average: bool
    shuffle: bool
    class_weight: str | dict[Any, float] | None
    random_state: RandomState
    alpha_: float
    t_: int
    _last: Lines  # the iterate that the next step starts from
    _mean_weight: float  # of the iterates that the model is the mean of

    def __init__(
        self,
        *,
        alpha: float | None = None,
        batch_size: int = 1,
        max_iter: int | None = None,
        average: bool = True,
        shuffle: bool = True,
        class_weight: str | dict[Any, float] | None = None,
        fit_intercept: bool = True,
        standardize: bool = True,
        roles: Roles = None,
        n_jobs: int | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self._keep(locals())

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Make one pass over one more batch of rows.

        The first batch fixes the columns' roles, levels, words and scales, and the classes: if it lacks any, list them
        all in `classes`. A number that is constant in it gets its scale when it first varies. With `average`, later
        steps count for more in the mean.
        """
        if self.class_weight == "balanced":
            raise GranumError("class_weight='balanced' needs every row at once. Give partial_fit a dict of weights.")

        def start(draft: Self) -> None:
            if classes is not None:
                draft.classes_ = targets.encode_labels(classes)[1]
            draft.__dict__["_in_batches"] = True
            draft._fit_table(X, y, sample_weight)

        def go_on(draft: Self) -> None:
            draft.__dict__.update(vars(self))
            if classes is not None and targets.encode_labels(classes)[1].tolist() != self.classes_.tolist():
                raise GranumError(f"classes must stay {self.classes_.tolist()[:20]}, as in the first batch.")
            table = draft._encode(X)
            labels = draft._open_target(y, (table.n_rows, self.n_features_in_))
            if table.n_rows:
                codes = draft._encode_target(labels)
                weights = draft._weigh(codes, targets.check_weights(sample_weight, table.n_rows))
                draft._view = _with_late_scales(draft._view, table, weights)
                draft._descend(draft._view.apply(table), codes, weights, None)

        return self._replace_model(go_on if self.__sklearn_is_fitted__() else start)

    def _encode_target(self, y: Values) -> Array:
        if "classes_" not in vars(self):
            return super()._encode_target(y)
        codes, seen = targets.encode_labels(y)
        places = {label: code for code, label in enumerate(self.classes_.tolist())}
        if unknown := [label for label in seen.tolist() if label not in places]:
            raise GranumError(
                f"y holds {unknown[0]!r}, which is not one of the classes {list(places)[:20]}. List them all in "
                "`classes` in the first call of partial_fit."
            )
        return np.array([places[label] for label in seen.tolist()], np.int32)[codes]

    def _fit(self, table: EncodedTable, y: Array, weights: Array | None) -> None:
        matrix, view = self._learn_matrix(table, weights), self._view
        centre, n_outputs = np.zeros(view.n_dense), self._n_outputs()
        if self.fit_intercept and not view.standardized:  # or the intercept's penalty would depend on the origin
            centre[: len(view.anchor)] = view.anchor + view.mean
        self._lines = self._last = Lines(centre, np.zeros((n_outputs, matrix.n_features)), np.zeros(n_outputs))
        self.alpha_, self.t_, self._mean_weight = float(self.alpha or 1 / len(y)), 0, 0.0
        n_passes = self.max_iter or max(_PASSES, -(-_LEAST_STEPS // -(-len(y) // self.batch_size)))
        self._descend(matrix, y, weights, None if self.__dict__.pop("_in_batches", False) else int(n_passes))

    def _descend(self, matrix: Blocks, y: Array, weights: Array | None, n_passes: int | None) -> None:
        """`n_passes` is None for a batch of `partial_fit`."""
        size, last = int(min(self.batch_size, len(y))), self._last
        n_steps = (n_passes or 1) * -(-len(y) // size)
        n_averaged = 1 if not self.average else -(-n_steps // 2) if not self.t_ else n_steps
        seed = root_seed(self.random_state)
        schedule = Schedule(self.alpha_, size, self.t_, n_steps, n_averaged, bool(self.shuffle), seed)
        design, width = design_of(matrix, last.centre, bool(self.fit_intercept)), len(last.centre)
        padded = round_up(width + 1, LANES)
        start = np.zeros((len(last.slopes), padded + design.n_sparse))
        start[:, :width], start[:, padded:] = last.slopes[:, :width], last.slopes[:, width:]
        start[:, width] = last.intercepts
        with Progress("Fitting", n_steps * len(start)) as progress, np.errstate(all="ignore"):
            ends = descend(design, y, weights, start, schedule, progress)
        if not all(np.isfinite(end).all() for end in ends):
            raise GranumError(TOO_LARGE)
        self._last, mean = (Lines.of(design, end[:, :padded], end[:, padded:]) for end in ends)
        self.t_, self.n_iter_ = self.t_ + n_steps, n_passes or 1
        self._take_into_mean(mean, n_averaged * (self.t_ - (n_averaged - 1) / 2))

    def _take_into_mean(self, mean: Lines, weight: float) -> None:
        """A run of iterates weighs as much as the sum of their step numbers, so the early ones soon fade."""
        self._mean_weight += weight
        share, before = weight / self._mean_weight, self._lines
        slopes = before.slopes + share * (mean.slopes - before.slopes)
        intercepts = before.intercepts + share * (mean.intercepts - before.intercepts)
        self._lines = Lines(before.centre, slopes, intercepts) if self.average else self._last

    def _check_fitted(self) -> None:
        super()._check_fitted()
        last, lines = vars(self).get("_last"), self._lines
        if last is None or (last.slopes.shape, last.centre.shape) != (lines.slopes.shape, lines.centre.shape):
            raise GranumError("The PegasosClassifier's last iterate does not match its coefficients.")


def _with_late_scales(view: MatrixView, table: EncodedTable, weights: Array | None) -> MatrixView:
    """A number that has been constant has no slope yet, so this batch is free to give it a scale."""
    idle = (view.spread == 0) & view.standardized
    if not idle.any():
        return view
    own = plan_matrix(table.blocks, table.schema, weights, standardize=True)
    varies, is_known = idle & (own.spread > 0), ~np.isnan(table.blocks.numbers).all(axis=0)
    step = np.where(idle & is_known, np.abs((own.anchor - view.anchor) + (own.mean - view.mean)), view.spread)
    return replace(
        view,
        anchor=np.where(varies, own.anchor, view.anchor),
        mean=np.where(varies, own.mean, view.mean),
        spread=np.where(varies, own.spread, step),
    )
