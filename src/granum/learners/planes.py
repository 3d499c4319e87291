"""The plane in which a table's rows are drawn."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from granum.engines.blocks import Blocks
from granum.learners.pca import PCA
from granum.plots.canvas import shortened
from granum.plots.clusters import Plane, draw_clusters
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.runtime.seeds import generator
from granum.table.encoded import EncodedTable
from granum.table.matrix import MatrixView, as_one_array

_MOST_POINTS = 5000


def drawn_rows(n_rows: int) -> Array:
    """A sample, or all, in a random order, so that no part of the table covers the others."""
    return generator(0).choice(n_rows, min(n_rows, _MOST_POINTS), replace=False)


def component_plane(model: PCA, names: Sequence[str], scores: Array, n_rows: int) -> Plane:
    """Of the first two components, with the columns that weigh most in each."""

    def caption(k: int) -> str:
        loadings = model.components_[k]
        heaviest = np.argsort(-np.abs(loadings), kind="stable")[:2]
        parts = [f"{'more' if loadings[j] > 0 else 'less'} {shortened(names[j], 30)}" for j in heaviest if loadings[j]]
        return f"PC{k + 1} ({model.explained_variance_ratio_[k]:.0%}): {', '.join(parts)}"

    return Plane(scores[:, :2], (caption(0), caption(1)), n_rows)


def plot_clusters(ax: Any, table: EncodedTable, view: MatrixView, labels: Array, n_clusters: int) -> Any:
    """`view` gives the matrix that was clustered."""
    if table.n_rows < 2:
        raise GranumError(f"A picture of clusters needs two or more rows; X has {table.n_rows}.")
    rows = drawn_rows(table.n_rows)
    # A small cluster that the sample missed is still worth seeing.
    clusters, firsts = np.unique(labels, return_index=True)
    rows = np.concatenate([rows, firsts[~np.isin(clusters, labels[rows])]])
    plane = _plane(view, view.apply(table.take(rows)), view.names(table.schema), rows, table.n_rows)
    return draw_clusters(ax, plane, labels[rows], np.bincount(labels, minlength=n_clusters))


def _plane(view: MatrixView, matrix: Blocks, names: list[str], rows: Array, n_rows: int) -> Plane:
    if matrix.sparse is None and len(names) <= 2:
        points = np.column_stack([view.points_in_user_units(matrix.numbers), rows])[:, :2]
        return Plane(points, (shortened(names[0]), shortened([*names, "row"][1])), n_rows)
    array = as_one_array(matrix)
    if len(names) == 1:
        return Plane(np.column_stack([array.toarray(), rows]), (shortened(names[0]), "row"), n_rows)
    model = PCA(2).fit(array)
    return component_plane(model, names, np.asarray(model._run(model._transform, array)), n_rows)
