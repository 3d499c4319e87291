"""Drawing the class, in place of taking the likeliest."""

from typing import Any, ClassVar

import numpy as np

from granum.engines.blocks import Blocks
from granum.learners.base import Classifier
from granum.learners.parameters import OneOf, Real, Rule
from granum.meta.members import Estimator, Wrapper, _is_one_column
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.runtime.seeds import RandomState, root_seed, scramble
from granum.table.encoded import EncodedTable
from granum.table.encoding import Roles

_mix: Any = scramble  # on whole arrays, as plain NumPy


class ProbabilisticVoting(Wrapper, Classifier):
    """Predicts each class with the chance that an estimator gives it: semi-heuristic learning, after Liu & Cocea.

    The predicted classes then have about the shares of the true ones, rare classes included. Accuracy is lower: where
    the probabilities are right, a draw is right with chance Σp², and the likeliest class with chance max p.

    Parameters
    ----------
    estimator : classifier
        Anyone's, with `predict_proba`. For the votes of an ensemble, give it hard voting.
    sharpness : float, default 1
        The power of the probabilities to which the chances are in proportion. A high one gives the likeliest class.
    draws : "by_row" or "fresh", default "by_row"
        Whether a draw follows from the seed and the row's values, so that equal rows get one answer in any batch; or is
        new at every call.
    roles : dict, optional
        Column name or position to "number", "category", "date", "text" or "ignored", where inference is wrong.
    n_jobs : int, optional
        Threads. By default as `granum.config` says, else all cores. The model does not depend on it.
    random_state : int, default 0
        The seed of the draws by row. The estimator keeps its own.

    Attributes
    ----------
    estimator_ : classifier
        The fitted model. `predict_proba` gives the chances of the draw.
    schema_ : Schema
        How each column was understood.

    Examples
    --------
    >>> import granum as gr
    >>> model = gr.ProbabilisticVoting(gr.KNeighborsClassifier(5)).fit([[1], [2], [3], [4], [5]], list("AAAAB"))
    >>> round(model.predict([[row] for row in range(10_000)]).tolist().count("A") / 10_000, 1)
    0.8
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "estimator": Estimator("classifier"),
        "sharpness": Real(above=0),
        "draws": OneOf("by_row", "fresh"),
    }

    estimator: Any
    sharpness: float
    draws: str
    random_state: RandomState

    estimator_: Any
    seed_: Array  # (1,) uint64
    origins_: Array  # (numbers,) each one's least training value, or NaN if it never varied

    def __init__(
        self,
        estimator: Any,
        *,
        sharpness: float = 1.0,
        draws: str = "by_row",
        roles: Roles = None,
        n_jobs: int | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self._keep(locals())

    def _needs_encoding(self) -> bool:
        """The draws read the rows' values, even if the estimator is a `Pipeline`."""
        return not _is_one_column(vars(self).get("_raw_")) or super()._needs_encoding()

    def _fit(self, table: EncodedTable, y: Array, weights: Array | None) -> None:
        if not hasattr(self.estimator, "predict_proba"):
            raise GranumError(f"The estimator must have predict_proba to draw from; got {self.estimator!r:.80}.")
        self.estimator_ = self._fit_member(self.estimator, table, y, weights, self.classes_)
        least, most = (reduce(table.blocks.numbers, axis=0) for reduce in (np.fmin.reduce, np.fmax.reduce))
        self.origins_ = np.where(least < most, np.where(np.isfinite(least), least, 0), np.nan).astype(np.float64)
        self.seed_ = _mix(np.array([root_seed(self.random_state)], np.uint64))

    def _predict_proba(self, table: EncodedTable) -> Array:
        shares = self._member_probabilities(self.estimator_, table, len(self.classes_))
        if self.sharpness == 1:
            return shares
        chances = np.ascontiguousarray(shares / shares.max(axis=1, keepdims=True)) ** self.sharpness
        return chances / chances.sum(axis=1, keepdims=True)

    def _predict(self, table: EncodedTable) -> Array:
        chances = self._predict_proba(table)
        edges = np.cumsum(chances, axis=1)
        points = np.random.default_rng().random(len(edges)) if self.draws == "fresh" else self._points(table, chances)
        return (edges > points[:, None] * edges[:, -1:]).argmax(axis=1)

    def _points(self, table: EncodedTable, chances: Array) -> Array:
        """A number in [0, 1) for each row. Where only a `Pipeline` can read the rows, their chances stand for them."""
        blocks, varies = table.blocks, ~np.isnan(self.origins_)
        if blocks.n_features:
            dense = [blocks.numbers[:, varies] - self.origins_[varies], blocks.codes[:, blocks.n_levels > 1]]
            blocks = Blocks(np.hstack(dense), blocks.codes, blocks.n_levels, blocks.sparse)
        bits = _row_hashes(blocks if blocks.n_features else Blocks.of_numbers(chances), self.seed_)
        return (_mix(bits + self.seed_) >> np.uint64(11)) * 2.0**-53

    def _check_fitted(self) -> None:
        super()._check_fitted()
        self._check_members([vars(self).get("estimator_")], self.classes_)
        if not (
            {"seed_", "origins_"} <= vars(self).keys()
            and (self.seed_.shape, self.seed_.dtype) == ((1,), np.dtype(np.uint64))
            and (self.origins_.shape, self.origins_.dtype) == (self.schema_.widths[:1], np.dtype(np.float64))
            and (np.isnan(self.origins_) | np.isfinite(self.origins_)).all()
        ):
            raise GranumError("The ProbabilisticVoting's seed does not match its columns.")


def _row_hashes(blocks: Blocks, seed: Array) -> Array:
    """Of the numbers and the sparse entries."""

    def of_cells(values: Array, columns: Array) -> Array:
        plain = np.where(np.isnan(values), np.nan, values.astype(np.float64) + 0.0)  # one NaN, and no -0
        return _mix(_mix(plain.view(np.uint64)) + _mix(columns.astype(np.uint64) + seed))

    width = blocks.widths[0]
    hashes = of_cells(blocks.numbers, np.arange(width)).sum(axis=1, dtype=np.uint64)
    if (words := blocks.sparse) is not None:
        running = np.zeros(len(words.data) + 1, np.uint64)
        np.cumsum(of_cells(words.data, words.indices + width) * (words.data != 0), out=running[1:])
        hashes += np.diff(running[words.indptr])
    return hashes
