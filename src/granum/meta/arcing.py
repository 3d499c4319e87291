"""Arcing: each member learns most from the rows that the earlier ones missed, and all have one vote."""

from typing import Any, ClassVar

import numpy as np

from granum.learners.base import Classifier
from granum.learners.parameters import BOOLEAN, OneOf, Real, Rule
from granum.learners.tree import DecisionTreeClassifier
from granum.meta.ensemble import SHARED_DOCS, Additive, Rounds, shared_table
from granum.meta.members import Estimator
from granum.runtime.kernel import Array
from granum.runtime.progress import Progress
from granum.runtime.seeds import RandomState, generator, root_seed
from granum.table.encoded import EncodedTable


class ArcingClassifier(Additive, Classifier):
    __doc__ = f"""Arc-x4 (Breiman, 1998): a row that m members have missed is drawn in proportion to 1 + m⁴.

    `predict_proba` is each class's share of the votes.

    Parameters
    ----------
    estimator : classifier, optional
        Anyone's. By default a full, unpruned Gini tree.
    n_estimators : int, default 50
        The number of members.
    power : float, default 4
        The power of m.
    resample : bool, default True
        Whether a member learns from drawn rows or, if it takes weights, from all rows with those weights.
    class_weight : "balanced" or dict, optional
        A weight for each class, which multiplies its rows' weights.
    {SHARED_DOCS}

    Examples
    --------
    >>> import granum as gr
    >>> X, y = [[x] for x in range(10)], list("+++---+++-")
    >>> gr.ArcingClassifier(gr.DecisionTreeClassifier(max_depth=1)).fit(X, y).score(X, y)
    1.0
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "estimator": Estimator("classifier") | OneOf(None),
        "power": Real(above=0, maximum=20),
        "resample": BOOLEAN,
    }

    power: float
    resample: bool

    def __init__(
        self,
        estimator: Any = None,
        n_estimators: int = 50,
        *,
        power: float = 4,
        resample: bool = True,
        class_weight: str | dict[Any, float] | None = None,
        roles: dict[Any, str] | None = None,
        n_jobs: int | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self._keep(locals())

    def _default_member(self) -> Any:
        return DecisionTreeClassifier(criterion="gini", pruning=None)

    def _fit(self, table: EncodedTable, y: Array, weights: Array | None) -> None:
        table, random = shared_table(table), generator(root_seed(self.random_state))
        train, rounds = self._trainer(table, y), Rounds.of(self.estimator_, self.resample, len(y), weights)
        members, misses = [], np.zeros(len(y))
        with Progress("Arcing", self.n_estimators) as progress:
            for _ in range(self.n_estimators):
                chances = rounds.start * (1 + misses**self.power)
                members.append(train(rounds.weights(chances / chances.sum(), random), random, None))
                misses += self._member_predictions(members[-1], table) != y
                progress.advance()
        self._keep_members(members, np.ones(len(members)), hard_votes=True)

    def _predict_proba(self, table: EncodedTable) -> Array:
        return self._means(table)
