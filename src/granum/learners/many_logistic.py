"""A `LogisticRegression` for each of many labels, from one joint solve."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone

from granum.engines.blocks import Blocks
from granum.engines.convex.linear.many import fit_many
from granum.engines.convex.linear.model import Lines
from granum.engines.convex.linear.newton import Settings
from granum.learners.linear import LogisticRegression
from granum.runtime.blas import serial_blas
from granum.runtime.kernel import Array
from granum.table.encoded import EncodedTable
from granum.table.matrix import MatrixView
from granum.table.schema import Schema
from granum.table.targets import counted_as_rows

_LEAST_LABELS = 4
_MOST_ROWS, _MOST_SPARSE, _MOST_DENSE = 4000, 10_000, 1500  # beyond these, a single fit's fixed cost is of no account
_WIDEST_SCALES = 1e4  # between columns, beyond which the principal axes lose too many digits
_LARGEST_SPREAD, _LARGEST_ENTRY = 1e6, 1e3  # of a dense and a sparse column, for steps that are found in float32


def suits_joint_fit(template: Any, table: EncodedTable, n_labels: int) -> bool:
    if type(template) is not LogisticRegression:
        return False
    template._check_parameters()
    is_plain = template.class_weight is None and template.fit_intercept and template.C <= 1e4
    return is_plain and n_labels >= _LEAST_LABELS and table.n_rows <= _MOST_ROWS


def fit_jointly(
    template: Any, table: EncodedTable, has: Array, weights: Array | None, schemas: list[Schema]
) -> list[Any]:
    """A model for each column of `has`; or None for one that is constant, or is better fitted alone.

    Each sees the columns of its schema. Those that a schema lacks are the table's last numbers, and have no gaps.
    """
    members: list[Any] = [None] * len(schemas)
    view, matrix = table.matrix(weights, standardize=template.standardize)
    varying = np.flatnonzero(has.any(axis=0) & ~has.all(axis=0))
    if not (len(varying) and _is_tame(view, matrix)):
        return members
    hidden = np.array([table.schema.n_columns - schemas[label].n_columns for label in varying])
    end, places = view.n_sparse if table.schema.sparse else len(view.anchor), np.arange(view.n_dense + view.n_sparse)
    allowed = (places[:, None] < end - hidden) | (places[:, None] >= end)
    costs = np.ones(table.n_rows) if weights is None else counted_as_rows(weights)
    settings, penalty = Settings(float(template.tol), int(template.max_iter), 0), 1 / template.C / costs.mean()
    with serial_blas(), np.errstate(all="ignore"):
        fits = fit_many(
            matrix, has[:, varying], allowed if hidden.any() else None, costs / costs.mean(), penalty, settings
        )
    blank = clone(template)
    blank.classes_ = np.arange(2)
    for k in np.flatnonzero((fits.n_iter > 0) & np.isfinite(fits.slopes).all(axis=1)).tolist():
        members[varying[k]] = member = copy.copy(blank)
        member.schema_, member.n_iter_, member._view = schemas[varying[k]], int(fits.n_iter[k]), view
        if n_hidden := int(hidden[k]):
            numbers = {name: getattr(view, name)[:-n_hidden] for name in ("anchor", "mean", "spread")}
            changes: dict[str, Any] = {"n_sparse": view.n_sparse - n_hidden} if table.schema.sparse else numbers
            member._view = replace(view, **changes)
        slopes = fits.slopes[k, allowed[:, k]][None]
        member._lines = Lines(fits.centre[allowed[: view.n_dense, k]], slopes, fits.intercepts[[k]])
    return members


def _is_tame(view: MatrixView, matrix: Blocks) -> bool:
    spreads = np.empty(0) if view.standardized else view.spread[view.spread > 0]
    return bool(
        view.n_dense <= _MOST_DENSE
        and view.n_sparse <= _MOST_SPARSE
        and spreads.max(initial=0) <= min(_LARGEST_SPREAD, _WIDEST_SCALES * spreads.min(initial=np.inf))
        and (matrix.sparse is None or np.abs(matrix.sparse.data).max(initial=0) <= _LARGEST_ENTRY)
    )
