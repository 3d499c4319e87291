"""Several labels for each row, from indicator columns, a sparse matrix or lists of names."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Literal, Self

import numpy as np
from scipy import sparse

from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.table.schema import position_name
from granum.table.source import Source, checked_csr, open_table
from granum.table.spelling import TRUTHS, spell
from granum.table.values import NESTED, Levels, Numbers, Values, factorize

_INDICATORS = {"0": 0.0, "1": 1.0, "": np.nan, **TRUTHS}


@dataclass(frozen=True, eq=False)
class LabelSets:
    names: tuple[str, ...]
    members: Any  # CSR (rows, labels): 1.0 where the row has the label
    unknown: Any  # the same, for the blank cells of rows that are labelled
    labelled: Array  # (rows,) false where the row is wholly blank. An empty set is a label like any other
    form: Literal["columns", "matrix", "lists"]  # how they were given; a matrix has no names of its own

    def take(self, rows: Array) -> Self:
        return replace(self, members=self.members[rows], unknown=self.unknown[rows], labelled=self.labelled[rows])

    def without_blanks(self) -> Self:
        """Where a blank means that no label applies."""
        return replace(self, unknown=sparse.csr_array(self.members.shape), labelled=np.ones_like(self.labelled))

    def under(self, names: Sequence[str]) -> Self:
        """With a column for each of `names`, which include its own."""
        places = {name: place for place, name in enumerate(names)}
        moves = (np.arange(len(self.names)), np.array([places[name] for name in self.names], np.intp))
        move = sparse.csr_array((np.ones(len(self.names)), moves), (len(self.names), len(names)))
        return replace(self, names=tuple(names), members=self.members @ move, unknown=self.unknown @ move)


def cells_of_lists(y: Any) -> list[Any] | None:
    """The cells of a column that holds a collection in each row, or None if `y` is anything else."""
    if getattr(y, "ndim", 1) != 1 or hasattr(y, "columns") or sparse.issparse(y):
        return None
    if not isinstance(y, list | tuple):
        kind = str(getattr(y, "dtype", None) or getattr(y, "type", "")).lower()
        if not any(word in kind for word in ("object", "list", "array")):
            return None
        y = next(getattr(y, method) for method in ("to_pylist", "to_list", "tolist") if hasattr(y, method))()
    first = next((cell for cell in y if not _is_blank(cell)), None)
    return list(y) if isinstance(first, NESTED) and not isinstance(first, dict) else None


def _is_blank(cell: Any) -> bool:
    return cell is None or type(cell).__name__ == "NAType" or (isinstance(cell, float) and np.isnan(cell))


def from_lists(cells: Sequence[Any]) -> LabelSets:
    labelled = np.fromiter((isinstance(cell, NESTED) for cell in cells), bool, len(cells))
    if stray := [cells[row] for row in np.flatnonzero(~labelled).tolist() if not _is_blank(cells[row])]:
        raise GranumError(f"y mixes lists of labels with cells such as {stray[0]!r:.50}. Make each a list, or None.")
    lists = [cell for cell in cells if isinstance(cell, NESTED)]
    codes, distinct = factorize(list(chain.from_iterable(lists)))
    spelled = np.array(
        ["" if _is_blank(label) else name for label, name in zip(distinct, spell(distinct), strict=True)]
    )
    names, places = np.unique(spelled, return_inverse=True)
    rows = np.repeat(np.flatnonzero(labelled), np.fromiter(map(len, lists), np.intp, len(lists)))
    members = sparse.csr_array((np.ones(len(rows)), (rows, places[codes])), (len(cells), len(names)))
    members = members[:, np.flatnonzero(names != "")].sign()
    names_in_use = tuple(filter(None, names.tolist()))
    return LabelSets(names_in_use, members, sparse.csr_array(members.shape), labelled, "lists")


def from_delimited(column: Levels, delimiter: str) -> LabelSets:
    """From text such as "red; blue". A cell without a label is blank."""
    sets = [[part for part in map(str.strip, cell.split(delimiter.strip())) if part] for cell in spell(column.values)]
    return from_lists([*(each or None for each in sets), None]).take(column.codes)


def from_indicators(y: Any) -> LabelSets | None:
    """None if a cell is anything but 0, 1, true, false or blank."""
    source = y if isinstance(y, Source) else open_table(y)
    names = source.names or tuple(map(position_name, range(source.n_columns)))
    if sparse.issparse(source.matrix):
        cells = checked_csr(source.matrix).astype(np.float64)
    elif source.matrix is not None:
        places = np.nonzero(source.matrix)
        cells = sparse.csr_array((source.matrix[places].astype(np.float64), places), source.matrix.shape)
    else:
        columns = []
        for position in range(source.n_columns):
            if (column := as_indicator(source.column(position))) is None:
                return None
            columns.append(sparse.csc_array(column[:, None]))
        cells = sparse.hstack(columns, format="csc").tocsr()
    is_blank = np.isnan(cells.data)
    if not (is_blank | (cells.data == 0) | (cells.data == 1)).all():
        return None
    members, unknown = (
        sparse.csr_array((marks.astype(np.float64), cells.indices, cells.indptr), cells.shape, copy=True)
        for marks in (cells.data == 1, is_blank)
    )
    labelled = unknown.sum(axis=1) < source.n_columns
    unknown = sparse.csr_array(unknown.multiply(labelled[:, None]))
    members.eliminate_zeros()
    unknown.eliminate_zeros()
    return LabelSets(names, members, unknown, labelled, "columns" if source.names else "matrix")


def as_indicator(values: Values) -> Array | None:
    if isinstance(values, Numbers):
        numbers = np.where(values.missing(), np.nan, values.values)
    elif isinstance(values, Levels):
        numbers = values.spread(np.array([_INDICATORS.get(s.lower(), 2.0) for s in spell(values.values)]), np.nan)
    else:
        return None
    return numbers if ((numbers == 0) | (numbers == 1) | np.isnan(numbers)).all() else None
