"""Whether the test rows lie in the space that the training rows cover."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.metrics import pairwise_distances
from sklearn.utils.validation import check_is_fitted

from granum.evaluation.outcomes import taken
from granum.evaluation.printing import aligned, counted, figure
from granum.evaluation.problem import Problem, check_level
from granum.evaluation.scores import Scores
from granum.learners.neighbors import NearestNeighbors
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.runtime.progress import Progress
from granum.runtime.seeds import RandomState, generator, root_seed, scramble
from granum.sampling.keys import sorted_codes
from granum.sampling.tables import named_columns, select_columns, without_columns
from granum.sampling.tasks import name_of, task_of
from granum.sampling.truth import open_truth
from granum.table.encoded import EncodedTable
from granum.table.encoding import Roles, encode, learn_encoding
from granum.table.matrix import as_one_array, plan_matrix
from granum.table.spelling import spell
from granum.table.targets import null_labels
from granum.table.values import Levels, Numbers

_REFERENCE_ROWS, _PAIRED_ROWS, _BATCH_CELLS = 20_000, 2000, 4_000_000
_CAUSES_SHOWN = 5


@dataclass(frozen=True, eq=False, repr=False)
class Representativeness:
    """What `representativeness` found.

    Attributes
    ----------
    outside : array of bool
        For each test row, whether it is further from the training rows than `threshold`.
    distances, train_distances : arrays
        To the nearest training row: from each test row, and from training rows that are each left out in turn.
    share_outside, share_by_chance : float
        Of the test rows, and of the training rows.
    causes : dict of str to float
        Each column's mean share of the squared distance of the rows outside, largest first.
    n_copies : int
        The test rows whose features equal those of a training row.
    energy_distance, energy_by_chance : float
        Between the two sets of rows, and what two samples of these sizes from the same rows would give.
    class_distance : float or None
        The total variation between the shares of the classes, if the target holds classes.
    scores_inside, scores_outside : Scores or None
        The model's, if one was given and the side has labelled rows.
    """

    outside: Array
    distances: Array
    train_distances: Array
    threshold: float
    share_outside: float
    share_by_chance: float
    causes: dict[str, float]
    n_copies: int
    energy_distance: float
    energy_by_chance: float
    class_distance: float | None
    scores_inside: Scores | None
    scores_outside: Scores | None

    def to_dict(self) -> dict[str, Any]:
        """All but the arrays, as plain values."""
        kept = {name: value for name, value in vars(self).items() if not isinstance(value, np.ndarray)}
        return {name: value.to_dict() if isinstance(value, Scores) else value for name, value in kept.items()}

    def plot(self, ax: Any = None) -> Any:
        """Draw how far training and test rows lie from the training rows, and return the Matplotlib axes."""
        from granum.plots.trust import draw_reach

        return draw_reach(ax, self.train_distances, self.distances, self.threshold)

    def __repr__(self) -> str:
        outside = f"{np.count_nonzero(self.outside):,} of {counted(len(self.outside), 'test row')}"
        rows = [
            ("outside the training space", f"{outside}: {self.share_outside:.1%}; by chance {self.share_by_chance:.1%}")
        ]
        if self.causes:
            causes = list(self.causes.items())[:_CAUSES_SHOWN]
            rows.append(
                ("  mostly by", ", ".join(f"{name:.20} {share:.0%}" for name, share in causes if share >= 0.01))
            )
        rows.append(("copies of training rows", f"{self.n_copies:,}"))
        rows.append(("energy distance", f"{figure(self.energy_distance)}; by chance {figure(self.energy_by_chance)}"))
        if self.class_distance is not None:
            rows.append(("distance between class shares", figure(self.class_distance)))
        return "\n".join([*aligned(rows, "<<"), *self._score_lines()])

    def _score_lines(self) -> list[str]:
        named = (("inside", self.scores_inside), ("outside", self.scores_outside))
        if not (sides := {f"{side} ({counted(each.n_rows, 'row')})": each for side, each in named if each}):
            return []
        names = dict.fromkeys(name for scores in sides.values() for name in scores)
        rows = [(name, *(scores.described(name) for scores in sides.values())) for name in names]
        return ["", *aligned([("", *sides), *rows], "<" * (1 + len(sides)))]


def representativeness(
    train: Any,
    test: Any,
    target: Any = None,
    model: Any = None,
    *,
    quantile: float = 0.95,
    standardize: bool = True,
    roles: Roles = None,
    random_state: RandomState = 0,
) -> Representativeness:
    """Find the test rows that lie outside the space of the training rows, and score a model inside and outside it.

    So that the cost grows only with the rows, the nearest of up to 20,000 training rows is found, and the energy
    distance is between up to 2,000 rows of each side.

    Parameters
    ----------
    train, test : tables
    target : column name, list of names, or the pair (y_train, y_test), optional
    model : estimator, optional
        If it is not fitted, a copy learns from `train`. It needs `target`.
    quantile : float
        The training space reaches as far from each training row as this share of them lie from their nearest other.
    standardize : bool
        Whether numbers are measured in standard deviations of the training rows.
    roles : dict, optional
        As for an estimator. By default those of `model`.
    random_state : int

    Examples
    --------
    >>> import granum as gr
    >>> found = gr.representativeness({"size": list(range(100))}, {"size": [10.5, 50.5, 400.0]})
    >>> found.outside.tolist()
    [False, False, True]
    """
    check_level(quantile, "quantile")
    seed = root_seed(random_state)
    (X, y), (X_test, y_test) = (_features_and_target(table, target, side) for side, table in enumerate((train, test)))
    known = learn_encoding(X, getattr(model, "roles", None) if roles is None else roles)
    new = encode(X_test, known.schema, "the training space")
    if known.n_rows < 2 or not new.n_rows:
        raise GranumError(f"It takes 2 training rows and 1 test row; got {known.n_rows} and {new.n_rows}.")
    space = Space(known, standardize, seed)
    distances, nearest, n_copies = space.nearest(new)
    threshold = float(np.quantile(space.own_distances, quantile)) * (1 + 1e-6)  # a tie, to rounding, is inside
    outside = distances > threshold
    return Representativeness(
        outside,
        distances,
        space.own_distances,
        threshold,
        float(outside.mean()),
        float(np.mean(space.own_distances > threshold)),
        space.causes(new, np.flatnonzero(outside), nearest),
        n_copies,
        *space.energy_distance(new),
        None if y is None else _class_distance(y, y_test),
        *((None, None) if model is None else _scores_by_side(model, (X, y), (X_test, y_test), outside)),
    )


def _features_and_target(table: Any, target: Any, side: int) -> tuple[Any, Any]:
    if (positions := named_columns(table, target)) is not None:
        return without_columns(table, positions), select_columns(table, positions)
    if target is not None and not (isinstance(target, tuple | list) and len(target) == 2):
        raise GranumError("target must name columns of both tables, or be the pair (y_train, y_test).")
    return table, None if target is None else target[side]


class Space:
    def __init__(self, table: EncodedTable, standardize: bool, seed: int) -> None:
        self._table, self._seed = table, seed
        self._view = plan_matrix(table.blocks, table.schema, None, standardize)
        rows = self._sample(table.n_rows, _REFERENCE_ROWS)
        self._reference = self._points(table, rows)
        self._search = NearestNeighbors(1, standardize=False).fit(self._reference)
        # Copies are found among all the rows, so that a sample does not hide them.
        self._prints, places, counts = np.unique(fingerprints(table), return_inverse=True, return_counts=True)
        self.own_distances = np.where(counts[places[rows]] > 1, 0.0, self._search.kneighbors()[0][:, 0])

    def _sample(self, n_rows: int, most: int) -> Array:
        return np.sort(generator(self._seed).choice(n_rows, min(n_rows, most), replace=False))

    def _points(self, table: EncodedTable, rows: Array | slice) -> Any:
        return as_one_array(self._view.apply(table.take(rows)))

    def nearest(self, table: EncodedTable) -> tuple[Array, Array, int]:
        """Each row's distance and nearest reference row, and how many are copies."""
        size, found = max(_BATCH_CELLS // max(self._view.n_dense, 100), 1), []
        with Progress("Finding the nearest training rows", table.n_rows) as progress:
            for start in range(0, table.n_rows, size):
                found.append(self._search.kneighbors(self._points(table, slice(start, start + size))))
                progress.advance(size)
        distances, rows = (np.concatenate(each)[:, 0] for each in zip(*found, strict=True))
        is_copy = np.isin(fingerprints(table), self._prints)
        return np.where(is_copy, 0.0, distances), rows, int(is_copy.sum())

    def causes(self, table: EncodedTable, outside: Array, nearest: Array) -> dict[str, float]:
        if not len(rows := outside[self._sample(len(outside), _PAIRED_ROWS)]):
            return {}
        squares = sparse.csr_array(self._points(table, rows) - self._reference[nearest[rows]], dtype=float).power(2)
        by_point = squares.T @ (1 / np.maximum(squares.sum(axis=1), 1e-300)) / len(rows)
        schema = table.schema
        shares = np.bincount(schema.feature_columns[self._view.features], by_point, schema.n_columns)
        return {schema.names[j]: float(shares[j]) for j in np.argsort(-shares, kind="stable") if shares[j] > 0}

    def energy_distance(self, table: EncodedTable) -> tuple[float, float]:
        """Over all ordered pairs, and its mean for two samples of the same rows."""
        one, other = (self._points(t, self._sample(t.n_rows, _PAIRED_ROWS)).astype(float) for t in (self._table, table))
        if isinstance(one, np.ndarray):
            one, other = one - one[0], other - one[0]
        pairs = ((one, other), (one, one.copy()), (other, other.copy()))  # copies, so that all three round alike
        between, within_one, within_other = (float(pairwise_distances(*pair).mean()) for pair in pairs)
        n_one, n_other = one.shape[0], other.shape[0]
        by_chance = within_one * n_one / (n_one - 1) * (1 / n_one + 1 / n_other)
        return max(2 * between - within_one - within_other, 0.0), by_chance


def fingerprints(table: EncodedTable) -> Array:
    """64 bits for each row, which only equal rows share."""
    blocks, prints = table.blocks, np.zeros(table.n_rows, np.uint64)
    for column in (*blocks.numbers.T, *blocks.codes.T):
        prints = _mixed(prints + _bits(column))
    if (words := blocks.sparse) is not None:
        entries = _mixed(_mixed(words.indices.astype(np.uint64)) + _bits(words.data)) * (words.data != 0)
        prints += np.diff(np.concatenate([np.zeros(1, np.uint64), np.cumsum(entries)])[words.indptr])
    return prints


def _bits(values: Array) -> Array:
    return np.where(np.isnan(values), np.nan, values.astype(np.float64) + 0.0).view(np.uint64)  # one NaN, and one zero


def _mixed(bits: Array) -> Array:
    return scramble(bits + np.uint64(1))  # type: ignore[arg-type, return-value]


def _class_distance(y: Any, y_test: Any) -> float | None:
    shares: list[dict[str, float]] = []
    for truth in map(open_truth, (y, y_test)):
        if not isinstance(truth, Numbers | Levels) or (blank := null_labels(truth)).all():
            return None
        if not shares and task_of(truth, name_of(y)) != "classification":
            return None
        codes, labels = sorted_codes(truth.take(~blank))
        shares.append(dict(zip(spell(labels), np.bincount(codes, minlength=len(labels)) / len(codes), strict=True)))
    return float(sum(abs(shares[0].get(name, 0) - shares[1].get(name, 0)) for name in shares[0] | shares[1]) / 2)


def _scores_by_side(model: Any, train: tuple[Any, Any], test: tuple[Any, Any], outside: Array) -> list[Scores | None]:
    try:
        check_is_fitted(model)
    except NotFittedError:
        learning = Problem.open(model, *train, is_fitted=False)
        model, prepare = learning.fitted(np.arange(len(learning.scorable)))
        test = (prepare(test[0]), test[1])
    problem = Problem.open(model, *test, is_fitted=True)
    rows = np.flatnonzero(problem.scorable)
    answers = problem.answering(model)(rows)
    sides = (np.flatnonzero(side[rows]) for side in (~outside, outside))
    return [problem.scores(rows[side], taken(answers, side), None, 0.95) if len(side) else None for side in sides]
