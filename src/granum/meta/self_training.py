"""Learning from one's own confident predictions."""

from itertools import count
from typing import Any, ClassVar

import numpy as np
from sklearn.utils.metaestimators import available_if

from granum.learners.linear import LogisticRegression
from granum.learners.parameters import Integer, OneOf, Real, Rule
from granum.learners.unlabelled import UNLABELLED, SemiSupervised
from granum.meta.members import Estimator, Wrapper
from granum.runtime.kernel import Array
from granum.runtime.progress import Progress
from granum.table.encoded import EncodedTable
from granum.table.encoding import Roles


class SemiSupervisedWrapper(Wrapper, SemiSupervised):
    """A wrapper that takes rows without a label."""


class SelfTrainingClassifier(SemiSupervisedWrapper):
    """Any classifier, fitted again and again with its own most confident guesses as labels (Yarowsky, 1995).

    A given label never changes, and nor does a guess once it is taken.

    Parameters
    ----------
    estimator : classifier, optional
        Granum's, another library's or a `Pipeline`. By default `LogisticRegression()`. Its confidence is its highest
        probability; if it has none, the logistic function of its best class's lead in decision value.
    threshold : float, default 0.75
        A round takes every guess whose confidence is above this. With 0 it takes them all, and with 1 none.
    criterion : "threshold" or "k_best", default "threshold"
        With "k_best", a round takes the `k_best` most confident guesses instead.
    k_best : int, default 10
    max_iter : int or None, default 10
        The most rounds. With None they go on until no guess is taken.
    unlabeled : label, None or "auto", default "auto"
        A value that marks an unlabelled row, besides a blank. With "auto", -1 and no blank is refused as unclear.
    roles : dict, optional
        Column name or position to "number", "category", "date", "text" or "ignored", where inference is wrong.
    n_jobs : int, optional
        Threads. By default as `granum.config` says, else all cores. The model does not depend on it.

    Attributes
    ----------
    estimator_ : classifier
        Fitted on the given labels and the guesses. A foreign classifier's labels are positions in `classes_`.
    transduction_ : array
        Each training row's label, or None if it got none.
    labeled_iter_ : array
        The round in which each row got it: 0 if it was given, and -1 if never.
    n_iter_ : int
        The rounds of guessing, or 1 if there were none.
    termination_condition_ : "all_labeled", "no_change" or "max_iter"
    schema_ : Schema
        How each column was understood.

    Examples
    --------
    >>> import granum as gr
    >>> X, y = [[1], [2], [3], [5.5], [8], [9], [10]], [None, "low", None, None, None, "high", None]
    >>> model = gr.SelfTrainingClassifier(threshold=0.6).fit(X, y)
    >>> model.transduction_.tolist()
    ['low', 'low', 'low', None, 'high', 'high', 'high']
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "estimator": Estimator("classifier") | OneOf(None),
        "threshold": Real(minimum=0, maximum=1),
        "criterion": OneOf("threshold", "k_best"),
        "k_best": Integer(1),
        "max_iter": Integer(0) | OneOf(None),
    }

    estimator: Any
    threshold: float
    criterion: str
    k_best: int
    max_iter: int | None
    estimator_: Any
    transduction_: Array
    labeled_iter_: Array
    n_iter_: int
    termination_condition_: str

    def __init__(
        self,
        estimator: Any = None,
        *,
        threshold: float = 0.75,
        criterion: str = "threshold",
        k_best: int = 10,
        max_iter: int | None = 10,
        unlabeled: str | float | None = "auto",
        roles: Roles = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    def _templates(self) -> list[Any]:
        return [LogisticRegression() if self.estimator is None else self.estimator]

    def _fit(self, table: EncodedTable, y: Array, weights: Array | None) -> None:
        codes, rounds = y.copy(), np.where(y == UNLABELLED, -1, 0)
        with Progress("Self-training", self.max_iter) as progress:
            for done in count():
                known, unknown = np.flatnonzero(rounds >= 0), np.flatnonzero(rounds < 0)
                rows, row_weights = table.take(known), None if weights is None else weights[known]
                self.estimator_ = self._fit_member(self._templates()[0], rows, codes[known], row_weights, self.classes_)
                if not len(unknown) or done == self.max_iter:
                    self.n_iter_ = max(done, 1)
                    self.termination_condition_ = "max_iter" if len(unknown) else "all_labeled"
                    break
                confidence = self._member_confidence(self.estimator_, table.take(unknown))
                if not len(taken := self._most_confident(confidence.max(axis=1))):
                    self.n_iter_, self.termination_condition_ = done + 1, "no_change"
                    break
                codes[unknown[taken]], rounds[unknown[taken]] = confidence[taken].argmax(axis=1), done + 1
                progress.advance()
        self.transduction_, self.labeled_iter_ = self._transduce(table, codes), table.restore_rows(rounds, -1)

    def _most_confident(self, confidence: Array) -> Array:
        if self.criterion == "k_best":
            return np.argsort(-confidence, kind="stable")[: self.k_best]
        return np.flatnonzero(np.minimum(confidence, 1) > self.threshold)

    def _member_offers(self, method: str) -> bool:
        return hasattr(self._templates()[0], method)

    def _has_probabilities(self) -> bool:
        return self._member_offers("predict_proba")

    def _predict_proba(self, table: EncodedTable) -> Array:
        return self._member_probabilities(self.estimator_, table, len(self.classes_))

    def _predict(self, table: EncodedTable) -> Array:
        if self._has_probabilities():
            return super()._predict(table)
        return self._member_predictions(self.estimator_, table).astype(np.intp)

    @available_if(lambda self: self._member_offers("decision_function"))
    def decision_function(self, X: Any) -> Array:
        """The estimator's decision values: one for each class, or with two classes the second's."""
        decisions = self._run(lambda table: self._member_decisions(self.estimator_, table, len(self.classes_)), X)
        return decisions[:, 1] if len(self.classes_) == 2 else decisions

    def _check_fitted(self) -> None:
        super()._check_fitted()
        self._check_members([vars(self).get("estimator_")], self.classes_)
