"""The columns that a model was fitted on, and the features that they give."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.table.columns import CategoryColumn, Column, DateColumn, IgnoredColumn, NumberColumn, TextColumn

_MOST_LINES = 60
_WIDEST_CELL = 100


def position_name(position: int) -> str:
    return f"x{position}"


@dataclass(frozen=True, repr=False)
class Schema:
    """How a model understands each column of its table. A fitted estimator has one as `schema_`.

    Attributes
    ----------
    columns : tuple
        A record for each column, with its `name`, its `role` (number, category, date, text or ignored) and a `note`.
    feature_names : tuple of str
        The features that the columns give: numbers first, then categories, then words.

    Examples
    --------
    >>> from granum.table.encoding import learn_encoding
    >>> table = {"size": [1.5, 2.0, None], "shop": ["north", "south", "north"], "zip": ["02134", "10001", "02134"]}
    >>> learn_encoding(table).schema
    column  role      detail
    size    number
    shop    category  2 levels: north, south
    zip     category  2 levels: 02134, 10001
    """

    n_columns: int
    records: tuple[Column, ...] = ()  # none for an unnamed matrix of numbers, which may have millions of columns
    named: bool = False  # whether new tables are matched by name
    sparse: bool = False  # whether the numbers go to the CSR block

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return self.records or tuple(NumberColumn(position_name(j)) for j in range(self.n_columns))

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    @cached_property
    def is_plain(self) -> bool:
        """Whether each column is one feature, as it stands."""
        return all(isinstance(column, NumberColumn) and not column.offset for column in self.records)

    @property
    def all_numbers(self) -> bool:
        """Whether every column in use is a number."""
        return all(isinstance(column, NumberColumn | IgnoredColumn) for column in self.records)

    @cached_property
    def layout(self) -> tuple[tuple[int, ...], ...]:
        """The positions of the columns that feed each block: numbers, codes and CSR."""
        blocks: tuple[list[int], ...] = ([], [], [])
        for j, column in enumerate(self.columns):
            if not isinstance(column, IgnoredColumn):
                coded = isinstance(column, CategoryColumn) and not column.ordered
                blocks[2 if self.sparse or isinstance(column, TextColumn) else int(coded)].append(j)
        return tuple(map(tuple, blocks))

    @cached_property
    def feature_names(self) -> tuple[str, ...]:
        return tuple(name for block in self.layout for j in block for name in self.columns[j].feature_names())

    @cached_property
    def feature_columns(self) -> Array:
        """For each feature, the position of the column that it comes from."""
        if not self.records:
            return np.arange(self.n_columns)
        positions = [j for block in self.layout for j in block]
        return np.repeat(np.array(positions, np.intp), [len(self.columns[j].feature_names()) for j in positions])

    @cached_property
    def widths(self) -> tuple[int, ...]:
        """How many features each block has."""
        if self.is_plain:
            return (0, 0, self.n_columns) if self.sparse else (self.n_columns, 0, 0)
        return tuple(sum(len(self.columns[j].feature_names()) for j in block) for block in self.layout)

    @cached_property
    def n_levels(self) -> Array:
        """For each feature of the block of codes, how many levels it has."""
        return np.array([len(self.levels(self.widths[0] + k) or ()) for k in range(self.widths[1])], np.int64)

    def levels(self, feature: int) -> tuple[str, ...] | None:
        """The names of a feature's codes or ranks; None if it is not from a category."""
        column = self.records[self.feature_columns[feature]] if self.records else None
        return column.levels if isinstance(column, CategoryColumn) else None

    def sum_by_column(self, per_feature: Array) -> Array:
        """Totals for the user's columns, of importances for instance. An ignored column has 0."""
        return np.bincount(self.feature_columns, per_feature, self.n_columns)

    def check(self) -> None:
        roles = (NumberColumn, CategoryColumn, DateColumn, TextColumn, IgnoredColumn)
        if not (
            type(self.n_columns) is int
            and 0 < self.n_columns < 2**31
            and type(self.named) is type(self.sparse) is bool
            and isinstance(self.records, tuple)
            and all(isinstance(column, roles) for column in self.records)
            and (len(self.records) == self.n_columns or not (self.records or self.named))
            and (self.is_plain or not self.sparse)
        ):
            raise GranumError("The schema's list of columns is inconsistent.")
        for column in self.records:
            column.check()
        if len({column.name for column in self.records}) < len(self.records):
            raise GranumError("The schema names a column twice.")

    def __getstate__(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}  # without the cached properties

    def __repr__(self) -> str:
        if not self.records:
            return f"{self.n_columns:,} unnamed columns of {'sparse ' * self.sparse}numbers"
        shown = list(self.records)
        if len(shown) > _MOST_LINES:  # keep every column that has a note, and count the rest
            shown = [column for j, column in enumerate(shown) if j < _MOST_LINES // 2 or column.note]
        rows = [("column", "role", "detail"), *((_printable(c.name), c.role, _printable(c.detail())) for c in shown)]
        width = max(len(name) for name, _, _ in rows)
        lines = [f"{name:<{width}}  {role:<8}  {detail}".rstrip() for name, role, detail in rows]
        if rest := Counter(column.role for column in self.records) - Counter(column.role for column in shown):
            lines.append(f"and {rest.total():,} more: " + ", ".join(f"{n:,} {role}" for role, n in rest.items()))
        return "\n".join(lines)


def _printable(text: str) -> str:
    """Users' text, on one line and with nothing that a terminal would obey."""
    text = text if len(text) <= _WIDEST_CELL else text[: _WIDEST_CELL - 3] + "..."
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
