"""Fuzzy k-nearest neighbours."""

from typing import Any, ClassVar, Self

import numpy as np

from granum.engines.neighbors.votes import class_shares, seats, weighted_means
from granum.learners.neighbor_votes import CLASS_DOCS, COUNT_DOCS, NeighborClassifier
from granum.learners.neighbors import SEARCH_DOCS
from granum.learners.parameters import Integer, OneOf, Real, Rule, check_parameter
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.table.encoded import EncodedTable
from granum.table.encoding import Roles
from granum.table.source import open_table

_OWN_SHARE = 0.51  # of a row's own class, in Keller's memberships


class FuzzyKNeighborsClassifier(NeighborClassifier):
    __doc__ = f"""Degrees of membership: the nearest rows' own, weighted by closeness (Keller, Gray and Givens, 1985).

    `predict_proba` gives the memberships, and `predict` the class with the greatest.

    Parameters
    ----------
    {COUNT_DOCS}
    m : float, default 2
        Fuzziness, above 1. Votes go by distance ** (-2 / (m - 1)), so a high `m` makes them nearly equal.
    init : "crisp" or "keller", default "crisp"
        A training row's memberships: 1 in its own class; or 0.51 in it, and 0.49 shared as its neighbours' classes are.
    init_neighbors : int, default 5
        How many other rows "keller" looks at.
    {CLASS_DOCS}
    {SEARCH_DOCS}
    memberships_ : array
        Each training row's membership in each class.

    Examples
    --------
    >>> import granum as gr
    >>> model = gr.FuzzyKNeighborsClassifier(3).fit([[1], [2], [4]], ["A", "B", "B"])
    >>> model.predict_proba([[0]]) * 21
    array([[16.,  5.]])
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "m": Real(above=1),
        "init": OneOf("crisp", "keller"),
        "init_neighbors": Integer(1),
    }

    m: float
    init: str
    init_neighbors: int
    _memberships: Array | None  # None if they are crisp

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        m: float = 2.0,
        init: str = "crisp",
        init_neighbors: int = 5,
        metric: str = "minkowski",
        p: float = 2,
        algorithm: str = "auto",
        standardize: bool = True,
        class_weight: Any = None,
        roles: Roles = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None, memberships: Any = None) -> Self:  # type: ignore[override]
        """Keep the rows of a table, with their labels.

        `memberships` replaces `init`: numbers from 0 to 1, with a row for each row of X and a column for each class,
        in sorted order or named after the classes.
        """

        def work(draft: Self) -> None:
            draft._fit_table(X, y, sample_weight)
            draft._take_memberships(memberships, 0)

        return self._replace_model(work)

    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None, memberships: Any = None
    ) -> Self:
        """Add rows, and any classes that they or `classes` bring. `memberships` has a column for every class so far.

        The first batch fixes the columns' roles, levels and words; scales and Keller's memberships follow all the rows.
        """

        def work(draft: Self) -> None:
            first = getattr(draft, "n_samples_fit_", 0)
            draft._fit_labelled_batch(X, y, classes, sample_weight)
            draft._take_memberships(memberships, first)

        return self._continue(work)

    @property
    def memberships_(self) -> Array:
        self._schema()
        return self._crisp(self._targets) if self._memberships is None else self._memberships

    def _crisp(self, codes: Array) -> Array:
        return (codes[:, None] == np.arange(len(self.classes_))).astype(np.float64)

    def _start(self, table: EncodedTable) -> None:
        super()._start(table)
        self._memberships = None

    def _add_rows(self, table: EncodedTable, y: Any, weights: Array | None) -> None:
        super()._add_rows(table, y, weights)
        if self.init == "keller" and len(self._targets) > 1:
            self._memberships = _OWN_SHARE * self._crisp(self._targets) + (1 - _OWN_SHARE) * self._classes_around()
        elif self._memberships is not None:
            self._memberships = np.vstack([self._memberships, self._crisp(y)])

    def _classes_around(self) -> Array:
        """The class shares of each row's nearest other rows. A row of weight 3 has two copies of itself among them."""
        k, voters = int(self.init_neighbors), self._kept.voters
        _, rows = self._search(None, min(k if voters is None else voters.needed(k), len(self._targets) - 1))
        if voters is None:
            return class_shares(self._targets[rows], np.ones(rows.shape), len(self.classes_))
        copies = np.clip(voters.sizes[:, None] - 1, 0, k)
        votes = np.hstack([copies, seats(voters.sizes[rows], k - copies) * voters.strengths[rows]])
        return class_shares(np.hstack([self._targets[:, None], self._targets[rows]]), votes, len(self.classes_))

    def _renumber(self, places: Array) -> None:
        super()._renumber(places)
        if (old := self._memberships) is not None:
            self._memberships = np.zeros((len(old), len(self.classes_)))
            self._memberships[:, places] = old

    def _take_memberships(self, memberships: Any, first: int) -> None:
        """Those of the rows given from position `first` on."""
        if memberships is None:
            return
        if self.init != "crisp":
            raise GranumError(f"memberships replaces init={self.init!r}. Pass only one of the two.")
        given = _read_memberships(memberships, self.classes_, self.n_samples_fit_ - first)
        positions = self._as_given(np.arange(len(self._targets)))
        self._memberships = self.memberships_.copy()
        self._memberships[positions >= first] = given[positions[positions >= first] - first]

    def _predict_proba(self, table: EncodedTable) -> Array:
        check_parameter("m", self.m, self._rules["m"])
        rows, votes, _ = self._ballots(table, 2 / (self.m - 1))
        if self._memberships is None:
            return class_shares(self._targets[rows], votes, len(self.classes_))
        return weighted_means(self._memberships, rows, votes).clip(0, 1)

    def _check_fitted(self) -> None:
        super()._check_fitted()
        if (memberships := getattr(self, "_memberships", ())) is not None:
            self._check_per_row(memberships, np.float64, shape=(len(self.classes_),))


def _read_memberships(memberships: Any, classes: Array, n_rows: int) -> Array:
    source, names = open_table(memberships), [str(label) for label in classes.tolist()]
    try:
        values = np.asarray(memberships, np.float64)
    except (TypeError, ValueError):
        values = np.array(np.nan)
    if values.shape != (n_rows, len(names)) or not ((values >= 0) & (values <= 1)).all():
        raise GranumError(
            f"memberships must be numbers from 0 to 1, in {n_rows:,} rows and a column for each of the classes"
            f" {names[:20]}; got {'other values' if values.shape in ((), (n_rows, len(names))) else values.shape}."
        )
    if source.names is not None and sorted(source.names) == sorted(names):
        return values[:, [source.names.index(name) for name in names]]
    return values
