"""k-means on a standardised table, with the number of clusters chosen and their stability measured."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.metrics import pairwise_distances, silhouette_score

from granum.learners.cluster_profiles import describe_centres
from granum.learners.kmeans import KMeans
from granum.runtime.errors import GranumError, GranumWarning
from granum.runtime.kernel import Array
from granum.runtime.progress import Progress
from granum.runtime.seeds import generator
from granum.table.columns import CategoryColumn
from granum.table.encoded import EncodedTable
from granum.table.encoding import Roles
from granum.table.matrix import as_one_array

MOST_TRIED = 10
_LEAST_SHARE, _LEAST_ROWS = 0.01, 3  # a smaller cluster is a few outliers, and setting those apart scores too well
OTHER_SEEDS = 5
_TRIAL_ROWS, _SILHOUETTE_ROWS = 10_000, 2000
_ROWS_FOR_STARTS = 300_000  # shared among the starts of one fit


class Trial(NamedTuple):
    n_clusters: int
    silhouette: float
    smallest: float  # cluster's share of the rows
    has_tiny_cluster: bool


@dataclass(frozen=True)
class Clustering:
    model: KMeans  # its largest cluster is 0
    labels: Array
    silhouette: float
    stability: Array  # (clusters,) the mean Jaccard index with its best match under each other seed (Hennig, 2007)
    trials: list[Trial]  # none if the number was given


def find_clusters(table: EncodedTable, n_clusters: int | None, roles: Roles, seed: int) -> Clustering:
    sample = table.take(generator(seed).choice(table.n_rows, min(table.n_rows, _TRIAL_ROWS), replace=False))
    judge = _Judge(sample)
    with Progress("Clustering", 1 + OTHER_SEEDS) as progress:
        trials = [] if n_clusters else _trials(sample, judge, seed, progress)
        n_clusters = n_clusters or best_of(trials).n_clusters
        model = _by_size(_fit(table, n_clusters, roles, seed))
        if (n_found := np.count_nonzero(model.cluster_sizes_)) < n_clusters:
            raise GranumError(
                f"There are too few different rows for {n_clusters:,} clusters: only {n_found:,}. Lower --k."
            )
        labels, overlaps = model.predict(table), []
        for other in generator(seed, 1).integers(2**63, size=OTHER_SEEDS).tolist():
            progress.advance()
            overlaps.append(_best_overlaps(labels, _fit(table, n_clusters, roles, other).labels_, n_clusters))
    return Clustering(model, labels, judge.silhouette(model), np.mean(overlaps, axis=0), trials)


def best_of(trials: list[Trial]) -> Trial:
    """The best separated of those without a tiny cluster, if there are any."""
    return max(trials, key=lambda trial: (not trial.has_tiny_cluster, trial.silhouette))


class _Judge:
    """Scores every clustering on the same rows."""

    def __init__(self, sample: EncodedTable) -> None:
        self._rows = sample.take(slice(_SILHOUETTE_ROWS))
        matrix = sample.matrix(standardize=True, by_column=True)[1].take(slice(_SILHOUETTE_ROWS))
        self._distances = pairwise_distances(as_one_array(matrix).astype(np.float64))
        self.n_distinct = int(np.count_nonzero(~np.tril(self._distances < 1e-5, -1).any(axis=1)))

    def silhouette(self, model: KMeans) -> float:
        labels = model.predict(self._rows)
        if not 1 < len(np.unique(labels)) < len(labels):
            return 0.0
        return float(silhouette_score(self._distances, labels, metric="precomputed"))


def _trials(sample: EncodedTable, judge: _Judge, seed: int, progress: Progress) -> list[Trial]:
    if (most := min(MOST_TRIED, judge.n_distinct, sample.n_rows - 1)) < 2:
        raise GranumError("The rows are too few or too alike to choose a number of clusters from. Pass --k.")
    trials = []
    for n_clusters in range(2, most + 1):
        model = _fit(sample, n_clusters, None, seed)
        smallest = float(model.cluster_sizes_.min())
        is_tiny = smallest < max(_LEAST_ROWS, _LEAST_SHARE * sample.n_rows)
        trials.append(Trial(n_clusters, judge.silhouette(model), smallest / sample.n_rows, is_tiny))
        progress.advance(0)
    return trials


def _fit(table: EncodedTable, n_clusters: int, roles: Roles, seed: int) -> KMeans:
    n_starts = min(max(_ROWS_FOR_STARTS // table.n_rows, 3), 10)
    model = KMeans(n_clusters, n_init=n_starts, standardize=True, roles=roles, random_state=seed)
    with warnings.catch_warnings():  # its warnings name parameters that the caller does not have
        warnings.simplefilter("ignore", GranumWarning)
        return model._fit_encoded(table, None, None)


def _by_size(model: KMeans) -> KMeans:
    centres, order = model._centres, np.argsort(-model.cluster_sizes_, kind="stable")
    model._centres = replace(centres, offsets=centres.offsets[order], weights=centres.weights[order])
    model.labels_ = np.argsort(order).astype(model.labels_.dtype)[model.labels_]
    return model


def _best_overlaps(labels: Array, others: Array, n_clusters: int) -> Array:
    """For each cluster, the most that it shares with one of the others, as a share of the rows in either."""
    shared = sparse.csr_array((np.ones(len(labels)), (labels, others)), (n_clusters, n_clusters)).tocoo()
    shared.data /= shared.sum(axis=1)[shared.row] + shared.sum(axis=0)[shared.col] - shared.data
    return shared.max(axis=1).toarray()


class Trait(NamedTuple):
    name: str  # of a column, or of a column and a level
    own: Any  # what is typical of the cluster: as in `KMeans.describe`, or a level's share
    overall: Any  # and of all rows; empty for a text


def traits(model: KMeans, count: int) -> Iterator[list[Trait]]:
    """For each cluster, the columns in which its centre is furthest from the mean of all rows."""
    view, schema, centres, sizes = model._view, model.schema_, model.cluster_centers_, model.cluster_sizes_
    mean, owners, names = (
        np.average(centres, axis=0, weights=sizes),
        schema.feature_columns[view.features],
        model.center_names_,
    )
    overall = describe_centres(schema, view, mean[None], sizes.sum(keepdims=True)).row(0, named=True)

    def trait(position: int, centre: Array, typical: dict[str, Any]) -> Trait:
        column = schema.columns[position]
        if isinstance(column, CategoryColumn) and not column.ordered:
            level = np.argmax(np.where(owners == position, centre - mean, -np.inf))
            return Trait(names[level], f"{centre[level]:z.0%}", f"{mean[level]:z.0%}")
        return Trait(column.name, typical[column.name], "" if column.role == "text" else overall[column.name])

    for centre, typical in zip(centres, model.describe().iter_rows(named=True), strict=True):
        apart = view.points_from_user_units(centre) - view.points_from_user_units(mean)
        squares = np.bincount(owners, apart**2, schema.n_columns)
        yield [trait(j, centre, typical) for j in np.argsort(-squares, kind="stable")[:count] if squares[j] > 1e-9]
