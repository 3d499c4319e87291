"""A table of several targets: how it is opened and encoded, and how predictions go back in the same form.

>>> targets = open_targets({"grade": ["pass", None, "fail"], "hours": [3.5, 1.0, None]})
>>> encode_classes(targets.columns[0], "grade")
(array([ 1., nan,  0.]), array(['fail', 'pass'], dtype=object))
>>> targets.form.give_back([np.array(["pass"]), np.array([2.5])])
{'grade': array(['pass'], dtype='<U4'), 'hours': array([2.5])}
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Literal, Self

import numpy as np
from scipy import sparse

from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.table.containers import is_instance
from granum.table.encoding import _repeated, listing, suggestion
from granum.table.source import open_table
from granum.table.targets import encode_labels, encode_numbers, n_values, null_labels, open_target
from granum.table.values import Values

Container = Literal["column", "numpy", "dict", "pandas", "polars", "pyarrow"]


@dataclass(frozen=True)
class TargetForm:
    """The targets' names and what held them. A column without a name is called by its position: 0, 1, ..."""

    names: tuple[str | int, ...]
    container: Container

    def give_back(self, columns: Sequence[Array], X: Any = None) -> Any:
        """A column for each target, in a table like the one that came in. A pandas one takes the index of `X`."""
        if self.container == "column":
            return columns[0]
        if self.container == "numpy":
            kinds = {"f" if column.dtype.kind in "iuf" else column.dtype.kind for column in columns}
            return np.column_stack(columns if len(kinds) == 1 else [column.astype(object) for column in columns])
        if self.container == "dict" or find_spec(self.container) is None:
            return dict(zip(self.names, columns, strict=True))
        library = import_module(self.container)
        if self.container == "pandas":
            index = X.index if is_instance(X, "pandas", "DataFrame") else None
            return library.DataFrame(dict(zip(self.names, columns, strict=True)), index)
        if self.container == "pyarrow":
            return library.table(list(columns), list(map(str, self.names)))
        cells = [column.tolist() if column.dtype == object else column for column in columns]
        return library.DataFrame(dict(zip(map(str, self.names), cells, strict=True)))

    def position(self, key: Any, parameter: str) -> int:
        """The target that a parameter means by a name, or else by a position."""
        names = list(map(str, self.names))
        if str(key) in names:
            return names.index(str(key))
        if isinstance(key, int | np.integer) and 0 <= key < len(names):
            return int(key)
        hint = suggestion(str(key), names) or f" Its columns are {listing(names)}."
        raise GranumError(f"{parameter} names the target {key!r}, which y does not have.{hint}")

    def check(self) -> None:
        if not self.names or _repeated(list(map(str, self.names))) or (self.container == "column" and self.names[1:]):
            raise GranumError("The record of the targets' names is inconsistent.")


@dataclass(frozen=True)
class TargetTable:
    form: TargetForm
    columns: tuple[Values, ...]

    @property
    def n_rows(self) -> int:
        return n_values(self.columns[0])

    def take(self, rows: Array) -> Self:
        return replace(self, columns=tuple(column.take(rows) for column in self.columns))

    def matched(self, form: TargetForm) -> tuple[Values, ...]:
        """The columns in the order of a fitted model's: by name if both have names, and else by position."""
        names, wanted = list(map(str, self.form.names)), list(map(str, form.names))
        if set(wanted) <= set(names):
            return tuple(self.columns[names.index(name)] for name in wanted)
        is_unnamed = any(own == tuple(range(len(own))) for own in (self.form.names, form.names))
        if not is_unnamed or len(names) != len(wanted):
            raise GranumError(f"y has the columns {listing(names)}, but the model's targets are {listing(wanted)}.")
        return self.columns


def open_targets(y: Any) -> TargetTable:
    """A dataframe, a dict of columns, a matrix (perhaps sparse) or a list of rows; or one column."""
    y = y.toarray() if sparse.issparse(y) else y
    y = y if hasattr(y, "__len__") or not hasattr(y, "__array__") else np.asarray(y)
    if (container := _container(y)) == "column":
        name = getattr(y, "name", None)
        return TargetTable(TargetForm((name if name and isinstance(name, str) else 0,), "column"), (open_target(y),))
    try:
        source = open_table(y)
    except GranumError as error:
        raise GranumError(str(error).replace("X ", "y ")) from None
    if not source.n_columns:
        raise GranumError("y has no columns. Give at least one target.")
    if repeated := _repeated(source.names or ()):
        raise GranumError(f"y has more than one column named {listing(repeated)}. Rename or drop the extra ones.")
    names: Sequence[str | int] = source.names or range(source.n_columns)
    if container == "pandas" or isinstance(y, Mapping):
        names = [key if type(key) is int else str(key) for key in y]
    return TargetTable(TargetForm(tuple(names), container), tuple(map(source.column, range(source.n_columns))))


def _container(y: Any) -> Container:
    for library in ("pandas", "polars", "pyarrow"):
        if is_instance(y, library, "DataFrame", "Table", "RecordBatch"):
            return library
    first = y[0] if isinstance(y, list | tuple) and y else None
    if isinstance(y, Mapping) or isinstance(first, Mapping) or (isinstance(y, np.ndarray) and y.dtype.names):
        return "dict"
    return "numpy" if getattr(y, "ndim", 1) == 2 or isinstance(first, list | tuple | np.ndarray) else "column"


def encode_classes(values: Values, name: str | int) -> tuple[Array, Array]:
    """Each row's code as a float, or NaN where it is blank; and the sorted classes."""
    with _filled(values, name) as (present, known):
        codes, classes = encode_labels(present)
    return _spread(codes, known), classes


def encode_amounts(values: Values, name: str | int) -> Array:
    """Each row's number, or NaN where it is blank."""
    with _filled(values, name) as (present, known):
        return _spread(encode_numbers(present), known)


@contextmanager
def _filled(values: Values, name: str | int) -> Iterator[tuple[Values, Array]]:
    """The cells that are not blank, and where they are. An error inside the block gains the target's name."""
    known = ~null_labels(values)
    if not known.any():
        raise GranumError(f"The target {name!r} is blank in every row. Drop it.")
    try:
        yield (values if known.all() else values.take(known)), known
    except GranumError as error:
        raise GranumError(f"In the target {name!r}: {error}") from None


def _spread(present: Array, known: Array) -> Array:
    column = np.full(len(known), np.nan)
    column[known] = present
    return column
