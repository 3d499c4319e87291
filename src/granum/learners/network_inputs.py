"""How a table reaches a network: as the matrix, but for many-valued categories, whose levels each get a sparse input.

The weights that leave such an input are the level's embedding.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from granum.engines.blocks import GAP, Blocks
from granum.engines.networks.model import Network, network_rows
from granum.engines.tiles.rows import Rows
from granum.runtime.kernel import Array
from granum.table.encoded import EncodedTable
from granum.table.matrix import MAX_INDICATORS, MatrixView
from granum.table.schema import Schema


def plan_inputs(table: EncodedTable, weights: Array | None, standardize: bool) -> tuple[MatrixView, Rows]:
    view, matrix = _without_embedded(table).matrix(weights, standardize=standardize, dtype=np.float32)
    return view, _with_embedded(matrix, table)


def input_rows(view: MatrixView, table: EncodedTable) -> Rows:
    return _with_embedded(view.apply(_without_embedded(table), np.float32), table)


def n_embedded(schema: Schema) -> int:
    """How many inputs stand for levels. They follow the words."""
    return int((schema.n_levels[_embedded(schema)] + 1).sum())


def silence_unseen(network: Network, rows: Rows, schema: Schema) -> None:
    """Zero the starting weights of levels, and of words that no row has: a rare one should say nothing, not noise."""
    if network.n_sparse:
        own = network.layers[0][-network.n_sparse :]
        own[np.bincount(rows.columns, minlength=len(own)) == 0] = 0
        own[len(own) - n_embedded(schema) :] = 0


def embeddings(network: Network, schema: Schema) -> dict[str, dict[str | None, Array]]:
    vectors, found = iter(network.layers[0][len(network.layers[0]) - n_embedded(schema) :].copy()), {}
    for feature in (schema.widths[0] + _embedded(schema)).tolist():
        found[schema.feature_names[feature]] = {
            level: next(vectors) for level in (None, *(schema.levels(feature) or ()))
        }
    return found


def _embedded(schema: Schema) -> Array:
    return np.flatnonzero(schema.n_levels > MAX_INDICATORS)


def _without_embedded(table: EncodedTable) -> EncodedTable:
    if not len(embedded := _embedded(table.schema)):
        return table
    codes = table.blocks.codes.copy(order="F")
    codes[:, embedded] = GAP
    return EncodedTable(replace(table.blocks, codes=codes), table.schema)


def _with_embedded(matrix: Blocks, table: EncodedTable) -> Rows:
    if len(embedded := _embedded(table.schema)):
        widths = table.schema.n_levels[embedded] + 1
        columns = (table.blocks.codes[:, embedded] + (np.cumsum(widths) - widths - GAP)).ravel()
        starts = np.arange(table.n_rows + 1) * len(embedded)
        levels = sparse.csr_array((np.ones(len(columns)), columns, starts), (table.n_rows, widths.sum()))
        joined = levels if matrix.sparse is None else sparse.hstack([matrix.sparse, levels], format="csr")
        matrix = replace(matrix, sparse=joined)
    return network_rows(matrix)
