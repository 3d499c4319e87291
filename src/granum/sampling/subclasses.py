"""Sub-classes: the clusters that k-means finds within each class, after Liu & Cocea (2019)."""

import math
from typing import Any

import numpy as np

from granum.engines.kmeans.lloyd import Stopping, choose_algorithm, iterate
from granum.engines.kmeans.points import Points
from granum.engines.kmeans.starts import choose_start
from granum.engines.tiles.rows import as_rows
from granum.runtime.kernel import Array
from granum.runtime.progress import Progress
from granum.sampling.partitioning import UNTESTED
from granum.table.encoding import learn_encoding

_MOST_SUBCLASSES = 10
_STOPPING = Stopping(max_iter=30, tol=1e-3, on_error=False)  # rough clusters serve as well


def find_subclasses(features: Any, strata: Array, random: np.random.Generator) -> Array:
    """Each row's cluster within its stratum, on standardised features."""
    matrix = learn_encoding(features).matrix(standardize=True)[1]
    subclasses = np.zeros(len(strata), np.intp)
    order = np.argsort(strata, kind="stable")
    classes = np.split(order, np.flatnonzero(np.diff(strata[order])) + 1)
    with Progress("Finding sub-classes", len(classes) * _STOPPING.max_iter) as progress:
        for rows in classes:
            n_clusters = min(_MOST_SUBCLASSES, math.ceil(math.sqrt(len(rows) / 2)))
            if n_clusters > 1 and strata[rows[0]] != UNTESTED:
                points = Points(as_rows(matrix.take(rows)))
                centres = choose_start(points, n_clusters, random, True)
                algorithm = choose_algorithm(points, n_clusters, "lloyd")
                subclasses[rows] = iterate(points, centres, algorithm, _STOPPING, progress).labels
    return subclasses
