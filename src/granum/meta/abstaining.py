"""Leaving a row unclassified, and sets of classes that hold the truth at a stated rate."""

from typing import Any, ClassVar

import numpy as np

from granum.learners.base import Classifier
from granum.learners.neighbors import NearestNeighbors
from granum.learners.parameters import BOOLEAN, OneOf, Real, Rule, check_parameter
from granum.meta.calibration import as_counts, least_confidence, upper_bound
from granum.meta.members import Estimator, Wrapper
from granum.runtime.errors import GranumError, warn
from granum.runtime.kernel import Array
from granum.runtime.seeds import RandomState, generator, root_seed
from granum.sampling.partitioning import hold_out
from granum.table.encoded import EncodedTable
from granum.table.encoding import Roles
from granum.table.label_form import as_lists

_SHARE = Real(above=0, below=1)
_NEIGHBOURS = 3
_REASONS = np.array([None, "ambiguous", "novel"], object)
_ANSWERED, _AMBIGUOUS, _NOVEL = range(3)


class AbstainingClassifier(Wrapper, Classifier):
    """A classifier that predicts None where it is unsure, or where a row is unlike any that it learned from.

    Some rows are held out from the estimator to set the thresholds, so the rates hold for new rows like them. Ask for
    one of `error_rate`, `coverage` and `threshold`, for `novelty`, or for both. With none, it only adds `predict_set`.

    Parameters
    ----------
    estimator : classifier
        Granum's, another library's or a `Pipeline`.
    error_rate : float, optional
        The share of the answers that may be wrong. It answers as many rows as that allows.
    coverage : float, optional
        The least share of rows to answer.
    threshold : float, optional
        The least probability at which to answer.
    novelty : float, optional
        The share of ordinary rows that may be called novel: those farthest from their nearest training rows. The model
        then keeps those rows.
    confidence : float, optional
        The chance that `error_rate` holds for this very model. By default it holds on average over training sets.
    calibration_size : float, default 0.25
        The share of each class that is held out.
    roles : dict, optional
        Column name or position to "number", "category", "date", "text" or "ignored", where inference is wrong.
    n_jobs : int, optional
        Threads. By default as `granum.config` says, else all cores. The model does not depend on it.
    random_state : int, default 0
        The seed that picks the held-out rows.

    Attributes
    ----------
    estimator_ : classifier
        The model of the rows that were not held out.
    threshold_, novelty_threshold_ : float
        A row is ambiguous if its highest probability is below the one, and novel if its distance is above the other.
    coverage_, error_rate_ : float
        The share of held-out rows that get an answer, and the share of those answers that are wrong.
    schema_ : Schema
        How each column was understood.

    Examples
    --------
    >>> import granum as gr
    >>> X = {"size": [1, 2, 3, 4, 5, 5, 6, 7, 8, 9] * 20}
    >>> y = (["small"] * 5 + ["big"] * 5) * 20
    >>> model = gr.AbstainingClassifier(gr.LogisticRegression(), error_rate=0.03, novelty=0.05).fit(X, y)
    >>> new = {"size": [1, 5, 40]}
    >>> model.predict(new).tolist(), model.reasons(new).tolist()
    (['small', None, None], [None, 'ambiguous', 'novel'])
    >>> model.predict_set({"size": [1, 5]}, level=0.97).tolist()
    [['small'], ['big', 'small']]
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "estimator": Estimator("classifier"),
        "error_rate": _SHARE | OneOf(None),
        "coverage": Real(above=0, maximum=1) | OneOf(None),
        "threshold": Real(minimum=0, maximum=1) | OneOf(None),
        "novelty": _SHARE | OneOf(None),
        "confidence": _SHARE | OneOf(None),
        "calibration_size": _SHARE,
    }

    estimator: Any
    error_rate: float | None
    coverage: float | None
    threshold: float | None
    novelty: float | None
    confidence: float | None
    calibration_size: float
    random_state: RandomState

    estimator_: Any
    neighbors_: NearestNeighbors | None
    threshold_: float
    novelty_threshold_: float
    coverage_: float
    error_rate_: float
    held_out_: Array  # (3, held-out rows): the true class, its probability, and the row's count

    def __init__(
        self,
        estimator: Any,
        *,
        error_rate: float | None = None,
        coverage: float | None = None,
        threshold: float | None = None,
        novelty: float | None = None,
        confidence: float | None = None,
        calibration_size: float = 0.25,
        roles: Roles = None,
        n_jobs: int | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self._keep(locals())

    def _wishes(self) -> list[str]:
        return [name for name in ("error_rate", "coverage", "threshold") if getattr(self, name) is not None]

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if len(wishes := self._wishes()) > 1:
            raise GranumError(f"{' and '.join(wishes)} each set the one threshold. Give only one of them.")
        if self.confidence is not None and self.error_rate is None:
            raise GranumError("confidence is the chance that error_rate holds. Give an error_rate too.")
        if self.coverage is not None and self.coverage + (self.novelty or 0) > 1:
            raise GranumError(f"novelty={self.novelty} leaves fewer rows than coverage={self.coverage}. Lower one.")

    def _needs_encoding(self) -> bool:
        return self.novelty is not None or super()._needs_encoding()

    def _fit(self, table: EncodedTable, y: Array, weights: Array | None) -> None:
        n_trained = round((1 - self.calibration_size) * len(y))
        is_held = hold_out(y, n_trained, generator(root_seed(self.random_state)))
        trained, held = np.flatnonzero(~is_held), np.flatnonzero(is_held)
        rows, own_weights = table.take(trained), None if weights is None else weights[trained]
        self.estimator_ = self._fit_member(self.estimator, rows, y[trained], own_weights, self.classes_)
        self.neighbors_ = None
        if self.novelty is not None:
            search = NearestNeighbors(min(_NEIGHBOURS, len(trained)), standardize=True)
            self.neighbors_ = search._fit_encoded(rows, None, None)
        self._calibrate(table.take(held), y[held], as_counts(None if weights is None else weights[held], len(held)))

    def _calibrate(self, table: EncodedTable, y: Array, counts: Array) -> None:
        distances, shares = self._distances(table), self._predict_proba(table)
        self.novelty_threshold_ = upper_bound(distances, counts, 1 - (self.novelty or 0))
        if self.novelty is not None and self.novelty_threshold_ == np.inf:
            warn(f"{len(y):,} held-out rows are too few for novelty={self.novelty}, so no row will be called novel.")
        is_usual, sureness = distances <= self.novelty_threshold_, shares.max(axis=1)
        is_wrong = shares.argmax(axis=1) != y
        self.threshold_ = float(self.threshold or 0)
        if self.coverage is not None:
            self.threshold_ = max(0.0, -upper_bound(-sureness * is_usual, counts, self.coverage))
        elif self.error_rate is not None:
            usual = sureness[is_usual], is_wrong[is_usual], counts[is_usual]
            self.threshold_ = least_confidence(*usual, self.error_rate, self.confidence)
            if self.threshold_ == np.inf:
                warn(
                    f"No threshold keeps to error_rate={self.error_rate} on the {len(y):,} held-out rows, so no row"
                    " will be answered. Allow more errors, or give more rows or a better estimator."
                )
        answered = counts * (is_usual & (sureness >= self.threshold_))
        self.coverage_ = float(answered.sum() / counts.sum()) if len(y) else np.nan
        self.error_rate_ = float(answered @ is_wrong / answered.sum()) if answered.any() else np.nan
        self.held_out_ = np.array([y, shares[np.arange(len(y)), y], counts], np.float64)

    def _has_probabilities(self) -> bool:
        return hasattr(self.estimator, "predict_proba")

    def _predict_proba(self, table: EncodedTable) -> Array:
        return self._member_confidence(self.estimator_, table)

    def _distances(self, table: EncodedTable) -> Array:
        if self.neighbors_ is None or not table.n_rows:
            return np.zeros(table.n_rows)
        return self.neighbors_.kneighbors(table)[0].mean(axis=1)

    def _decide(self, table: EncodedTable) -> tuple[Array, Array]:
        """Each row's likeliest class, and why it is withheld."""
        shares = self._predict_proba(table)
        doubts = np.where(shares.max(axis=1) < self.threshold_, _AMBIGUOUS, _ANSWERED)
        return shares.argmax(axis=1), np.where(self._distances(table) > self.novelty_threshold_, _NOVEL, doubts)

    def predict(self, X: Any) -> Array:
        """The likeliest class of each row, or None. If any abstention was asked for, the array holds objects."""
        codes, doubts = self._run(self._decide, X)
        if not (self._wishes() or self.novelty is not None or doubts.any()):
            return self.classes_.take(codes)
        return np.append(self.classes_.astype(object), [None])[np.where(doubts == _ANSWERED, codes, -1)]

    def reasons(self, X: Any) -> Array:
        """Why each row gets no answer: "novel", or else "ambiguous". None for a row that gets one."""
        return _REASONS[self._run(self._decide, X)[1]]

    def novelty_scores(self, X: Any) -> Array:
        """Each row's mean distance to its three nearest training rows, with numbers scaled to unit variance."""
        self._schema()
        if self.neighbors_ is None:
            raise GranumError("The model kept no rows to measure from. Fit it with novelty=, such as 0.05.")
        return self._run(self._distances, X)

    def predict_set(self, X: Any, level: float = 0.9, *, by_class: bool = False) -> Array:
        """For each row a list of classes, which holds the true one with a chance of at least `level`.

        The chance is over all rows; with `by_class`, it holds within each class. A set may be empty.
        """
        check_parameter("level", level, _SHARE)
        check_parameter("by_class", by_class, BOOLEAN)
        shares, (codes, true_shares, counts) = self._run(self._predict_proba, X), self.held_out_
        groups = [codes == code for code in range(len(self.classes_))] if by_class else [np.ones(len(codes), bool)]
        least = [-upper_bound(-true_shares[rows], as_counts(counts[rows], rows.sum()), level) for rows in groups]
        return as_lists(shares >= np.array(least), self.classes_)

    def _check_fitted(self) -> None:
        super()._check_fitted()
        self._check_members([vars(self).get("estimator_")], self.classes_)
        if not (
            {"neighbors_", "threshold_", "novelty_threshold_", "held_out_"} <= vars(self).keys()
            and (self.neighbors_ is None or vars(self.neighbors_).get("schema_") == self.schema_)
            and (self.held_out_.ndim, self.held_out_.shape[:1], self.held_out_.dtype) == (2, (3,), np.dtype(np.float64))
        ):
            raise GranumError("The AbstainingClassifier's thresholds do not match its columns.")
