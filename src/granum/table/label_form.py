"""The form in which several labels for each row were given, and how predictions go back in it.

>>> labels = open_labels([["news"], ["news", "sport"], []])
>>> labels.classes.tolist(), labels.form.give_back(np.array([[False, True]]), labels.classes).tolist()
(['news', 'sport'], [['sport']])
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, pairwise
from typing import Any, Literal, Self

import numpy as np
from scipy import sparse

from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.table.encoding import listing
from granum.table.label_sets import cells_of_lists, from_indicators, from_lists
from granum.table.spelling import spell
from granum.table.target_table import TargetForm, TargetTable, encode_classes, open_targets
from granum.table.targets import encode_labels

_EXACT_BITS = 53  # of a float64, which so holds a set of that many labels as one number


@dataclass(frozen=True, eq=False)
class LabelForm:
    """With "targets", each class of each target is a label, and a row has one label of each target."""

    kind: Literal["lists", "sparse", "indicators", "targets"]
    table: TargetForm | None = None  # of indicators or targets
    cell: Array | None = None  # an empty array of the indicators' dtype
    target_classes: tuple[Array, ...] = ()

    @property
    def spans(self) -> list[slice]:
        """The labels of each target."""
        return [slice(*ends) for ends in pairwise(np.cumsum([0, *map(len, self.target_classes)]).tolist())]

    def give_back(self, chosen: Array, classes: Array, X: Any = None) -> Any:
        """`chosen` is (rows, labels) booleans."""
        if self.kind == "lists":
            return as_lists(chosen, classes)
        dtype = np.int64 if self.cell is None else self.cell.dtype
        if self.table is None:
            return sparse.csr_array(chosen).astype(dtype)
        if self.kind == "targets":
            pairs = zip(self.target_classes, self.spans, strict=True)
            return self.table.give_back([own[chosen[:, span].argmax(axis=1)] for own, span in pairs], X)
        cells = chosen.astype(dtype)
        return cells if self.table.container == "numpy" else self.table.give_back(list(cells.T), X)

    def check(self) -> None:
        n_targets = len(self.table.names) if self.table and self.kind == "targets" else 0
        if not (
            (self.table is None) == (self.kind in ("lists", "sparse"))
            and (self.cell is None or self.cell.dtype.kind in "biuf")
            and len(self.target_classes) == n_targets
            and all(own.ndim == 1 and len(own) for own in self.target_classes)
        ):
            raise GranumError("The record of the labels' form is inconsistent.")

    def fits(self, n_labels: int) -> bool:
        if self.kind == "targets":
            return self.spans[-1].stop == n_labels
        return self.table is None or len(self.table.names) == n_labels


@dataclass(frozen=True, eq=False)
class Labels:
    """Each row's labels. Without a form, they are one column of classes."""

    classes: Array
    members: Any  # CSR (rows, labels): 1 where the row has the label
    unknown: Any  # the same, where the cell is blank
    form: LabelForm | None

    @classmethod
    def of_codes(cls, codes: Array, classes: Array) -> Self:
        members = sparse.csr_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)), (len(codes), len(classes)))
        return cls(classes, members, sparse.csr_array(members.shape), None)

    @property
    def n_rows(self) -> int:
        return self.members.shape[0]

    def take(self, rows: Array) -> Self:
        return replace(self, members=self.members[rows], unknown=self.unknown[rows])

    def only(self, labels: Array) -> Self:
        return replace(
            self, classes=self.classes[labels], members=self.members[:, labels], unknown=self.unknown[:, labels]
        )

    def blank_rows(self) -> Array:
        return np.diff(self.unknown.indptr) == len(self.classes)

    def columns(self) -> "LabelColumns":
        return LabelColumns(self.members.tocsc(), self.unknown.tocsc())

    @cached_property
    def distinct(self) -> tuple[Array, Any]:
        """Each row's set as a code, and the distinct sets in the order in which they first occur."""
        members = self.members.sorted_indices()
        if members.shape[1] <= _EXACT_BITS:
            keys = members @ 2.0 ** np.arange(members.shape[1])
            _, firsts, ranks = np.unique(keys, return_index=True, return_inverse=True)
            return firsts.argsort().argsort().astype(np.int32)[ranks], members[np.sort(firsts)]
        content, places = members.indices.tobytes(), dict[bytes, int]()
        ends = pairwise((members.indptr.astype(np.int64) * members.indices.itemsize).tolist())
        codes = np.array([places.setdefault(content[start:stop], len(places)) for start, stop in ends], np.int32)
        return codes, members[np.unique(codes, return_index=True)[1]]


@dataclass(frozen=True, eq=False)
class LabelColumns:
    """Labels as CSC, to be read one at a time."""

    members: Any
    unknown: Any

    def has(self, label: int) -> Array:
        return _marked(self.members, label)

    def known_rows(self, label: int) -> Array | None:
        """None for all of them."""
        is_whole = self.unknown.indptr[label] == self.unknown.indptr[label + 1]
        return None if is_whole else np.flatnonzero(~_marked(self.unknown, label))


def as_lists(chosen: Array, classes: Array) -> Array:
    """An array with a list for each row, of the classes that are marked in it."""
    labels = classes[np.nonzero(chosen)[1]].tolist()
    ends = pairwise([0, *np.cumsum(chosen.sum(axis=1)).tolist()])
    return np.fromiter((labels[start:stop] for start, stop in ends), object, len(chosen))


def _marked(matrix: Any, column: int) -> Array:
    marks = np.zeros(matrix.shape[0], bool)
    marks[matrix.indices[matrix.indptr[column] : matrix.indptr[column + 1]]] = True
    return marks


def open_labels(y: Any, *, least_columns: int = 2, targets: bool = False) -> Labels | None:
    """None for one column of classes. With `targets`, a table that is not all 0 and 1 is taken as several targets."""
    if (cells := cells_of_lists(y)) is not None and not (isinstance(y, list | tuple) and _are_indicators(cells)):
        return _from_lists(cells)
    is_table = cells is not None or getattr(y, "ndim", 1) == 2 or hasattr(y, "columns") or isinstance(y, dict)
    table = open_targets(y) if is_table and not sparse.issparse(y) else None
    if sparse.issparse(y):
        form = LabelForm("sparse", cell=np.empty(0, y.dtype))
    elif table is None or len(table.columns) < least_columns:
        return None
    else:
        form = LabelForm("indicators", table.form, np.empty(0, _cell_type(y, table)))
    if (sets := from_indicators(y)) is None:
        if targets and table is not None:
            return _from_targets(table)
        raise GranumError(
            "y must hold 1 or True where a row has a label, and 0 or False where it has not; or a list of labels for"
            " each row. For several targets that each have classes, use MultiTarget."
        )
    names = range(len(sets.names)) if table is None else table.form.names
    classes = np.array(names, np.int64 if all(type(name) is int for name in names) else object)
    return Labels(classes, sets.members, _with_blank_rows(sets.unknown, sets.labelled), form)


def _are_indicators(cells: list[Any]) -> bool:
    """Lists of one length that hold only 0, 1 and blanks are the rows of a table."""
    if not all(isinstance(cell, list | tuple | np.ndarray) for cell in cells) or len(set(map(len, cells))) > 1:
        return False
    return len(cells[0]) > 0 and all(cell in (0, 1, None) or cell != cell for cell in chain.from_iterable(cells))


def _cell_type(y: Any, table: TargetTable) -> Any:
    dtype = getattr(y if isinstance(y, np.ndarray) else table.columns[0].values, "dtype", np.dtype(object))
    return dtype.newbyteorder("=") if dtype.kind in "biuf" else np.int64


def _with_blank_rows(unknown: Any, labelled: Array) -> Any:
    if labelled.all():
        return unknown
    return unknown + sparse.csr_array(~labelled[:, None] * 1.0) @ sparse.csr_array(np.ones((1, unknown.shape[1])))


def _from_lists(cells: list[Any]) -> Labels:
    sets = from_lists(cells)
    if not sets.names:
        raise GranumError("Every list in y is empty, so there is no label to learn.")
    given = list(dict.fromkeys(chain.from_iterable(cells[row] for row in np.flatnonzero(sets.labelled).tolist())))
    as_given = dict(zip(spell(given), given, strict=True))
    places, classes = encode_labels([as_given[name] for name in sets.names])
    order = np.argsort(places)
    unknown = _with_blank_rows(sets.unknown, sets.labelled)
    return Labels(classes, sparse.csr_array(sets.members[:, order]), unknown, LabelForm("lists"))


def _from_targets(table: TargetTable) -> Labels:
    encoded = [encode_classes(values, name) for values, name in zip(table.columns, table.form.names, strict=True)]
    members, unknown, names = [], [], []
    for target, (codes, classes) in zip(table.form.names, encoded, strict=True):
        rows = np.flatnonzero(~np.isnan(codes))
        shape = (len(codes), len(classes))
        members.append(sparse.csr_array((np.ones(len(rows)), (rows, codes[rows].astype(np.intp))), shape))
        unknown.append(_with_blank_rows(sparse.csr_array(shape), ~np.isnan(codes)))
        names += [f"{target} = {name}" for name in spell(classes.tolist())]
    form = LabelForm("targets", table.form, target_classes=tuple(classes for _, classes in encoded))
    all_members, all_unknown = (sparse.hstack(parts, format="csr") for parts in (members, unknown))
    return Labels(np.array(names, object), all_members, all_unknown, form)


def lined_up(labels: Labels, classes: Array, form: LabelForm) -> tuple[Any, Any, Array]:
    """Members and unknown cells with a column for each of a model's `classes`, and which rows have other labels too."""
    known, given = spell(classes.tolist()), spell(labels.classes.tolist())
    is_open = labels.form is not None and labels.form.kind in ("lists", "targets")
    if not is_open and not set(known) <= set(given):
        is_unnamed = any(names == list(map(str, range(len(names)))) for names in (known, given))
        if not is_unnamed or len(given) != len(known):
            raise GranumError(f"y has the labels {listing(given)}, but the model's are {listing(known)}.")
        given = known
    places = {name: place for place, name in enumerate(known)}
    shared = np.array([j for j, name in enumerate(given) if name in places], np.intp)
    moves = (shared, np.array([places[given[j]] for j in shared], np.intp))
    move = sparse.csr_array((np.ones(len(shared)), moves), (len(given), len(known)))
    members, unknown = labels.members @ move, labels.unknown @ move
    if form.kind == "targets":  # a blank is blank in the classes that y lacks as well
        owners = np.repeat(np.arange(len(form.target_classes)), list(map(len, form.target_classes)))
        unknown = unknown @ sparse.csr_array(owners[:, None] == owners)
    return members, unknown, is_open & (labels.members.sum(axis=1) > members.sum(axis=1))
