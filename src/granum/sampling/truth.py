"""What is known of each row's outcome: one target, a set of labels, or several targets."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.table.label_sets import LabelSets, cells_of_lists, from_indicators, from_lists
from granum.table.source import Source, open_table
from granum.table.target_table import open_targets
from granum.table.targets import null_labels
from granum.table.values import Levels, Numbers, Times, Values

Truth = Values | LabelSets | Source


def open_truth(y: Any, *, indicators: bool = True) -> Truth:
    """Several columns of 0 and 1 are label sets, unless `indicators` is false."""
    if isinstance(y, Numbers | Times | Levels | LabelSets):
        return y
    if (only := only_column(y)) is not None:
        y = only
    if (cells := cells_of_lists(y)) is not None and not (isinstance(y, list | tuple) and _are_rows(cells)):
        return from_lists(cells)
    if sparse.issparse(y):
        source = open_table(y)
    else:
        table = open_targets(y)
        names = None if table.form.names == tuple(range(len(table.columns))) else tuple(map(str, table.form.names))
        source = Source(table.n_rows, len(table.columns), names, table.columns.__getitem__)
    if source.n_columns == 1:
        return source.column(0)
    sets = from_indicators(source) if indicators else None
    if indicators and sets is None and sparse.issparse(source.matrix):
        raise GranumError("A sparse y must hold 1 where a row has a label, and nothing else. Pass y.toarray().")
    return sets or source


def only_column(y: Any) -> Any:
    if isinstance(y, Mapping):
        return next(iter(y.values())) if len(y) == 1 else None
    if not hasattr(y, "columns") or getattr(y, "shape", ())[1:] != (1,):
        return None
    return y.iloc[:, 0] if hasattr(y, "iloc") else y.to_series() if hasattr(y, "to_series") else y.column(0)


def _are_rows(cells: list[Any]) -> bool:
    """Lists of one length are the rows of a table, unless they hold nothing but two or more names."""
    if not all(isinstance(cell, list | tuple | np.ndarray) for cell in cells) or len(set(map(len, cells))) > 1:
        return False
    return len(cells[0]) == 1 or not all(isinstance(label, str) for cell in cells for label in cell)


def has_label(truth: Truth) -> Array:
    """Which rows are not wholly blank."""
    if isinstance(truth, LabelSets):
        return truth.labelled
    if isinstance(truth, Source):
        return ~np.logical_and.reduce([null_labels(truth.column(j)) for j in range(truth.n_columns)])
    return ~null_labels(truth)
