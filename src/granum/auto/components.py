"""PCA on a standardised table, with the number of components chosen."""

from typing import NamedTuple

import numpy as np

from granum.learners.pca import PCA, matrix_width
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.table.encoded import EncodedTable
from granum.table.encoding import Roles

MOST_CHOSEN, ENOUGH = 10, 0.9


class Reduction(NamedTuple):
    model: PCA
    shares: Array  # of the variance: those of the model's components, and perhaps of the next few


def find_components(table: EncodedTable, wanted: float | None, roles: Roles, seed: int) -> Reduction:
    """`wanted` is a count or a share. By default, as many as hold ENOUGH, from two to MOST_CHOSEN."""
    most = min(table.n_rows, matrix_width(table))
    if wanted is not None and wanted > most:
        raise GranumError(f"The table has only {most:,} component{'s' * (most > 1)}. Pass a lower --components.")
    sought = wanted if wanted is not None and wanted < 1 else int(max(wanted or 0, min(most, MOST_CHOSEN)))
    model = PCA(sought, standardize=True, roles=roles, random_state=seed)._fit_encoded(table, None, None)
    if not (shares := model.explained_variance_ratio_).any():
        raise GranumError("No column varies, so there is nothing to reduce.")
    if wanted is None:
        wanted = min(max(2, int(np.sum(np.cumsum(shares) <= ENOUGH)) + 1), len(shares))
    if wanted >= 1:
        model.n_components, model._components = int(wanted), model._components.leading(int(wanted))
    return Reduction(model, shares)
