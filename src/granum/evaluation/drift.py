"""Which columns of a table have moved since an earlier one, and how far."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np

from granum.evaluation.printing import aligned, counted
from granum.evaluation.shifts import Profile, Shift, compare
from granum.evaluation.summaries import ColumnSummary, Counted, TableSummary, by_column, count, summarize
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.table.encoding import Roles, _each, column_position, listing
from granum.table.names import names_a_time
from granum.table.source import Source

Status = Literal["absent", "drifted", "advanced", "steady"]

_ORDER = ("absent", "drifted", "advanced", "steady")
_MOST_LINES, _STEADY_LINES = 30, 3


class ColumnDrift(NamedTuple):
    name: str
    role: str
    status: Status
    distance: float  # from 0 to 1: how much of the rows has moved
    p_value: float  # allowing for the number of columns
    detail: str
    blank: tuple[float, float]  # the shares of old and of new rows that are blank or unreadable
    profile: Profile  # ranges or levels, each with its share of the old and of the new rows


@dataclass(frozen=True, eq=False, repr=False)
class Drift:
    """What `drift` found.

    Attributes
    ----------
    columns : dict
        For each column, most moved first: its `status`, `distance`, `p_value`, `detail`, `blank` and `profile`.
    drifted : list of str
        The columns that have moved beyond chance and by `least` or more, or are absent.
    advanced : list of str
        The columns of dates that have only moved on. That is no drift.
    summary : summary of the old table
        It holds no row. Pass it as `old` to compare further tables.
    """

    columns: dict[str, ColumnDrift]
    n_old: int
    n_new: int
    summary: TableSummary

    @property
    def drifted(self) -> list[str]:
        return [name for name, column in self.columns.items() if column.status in ("absent", "drifted")]

    @property
    def advanced(self) -> list[str]:
        return [name for name, column in self.columns.items() if column.status == "advanced"]

    @property
    def verdict(self) -> str:
        of_all = counted(len(self.columns), "column")
        if not (drifted := self.drifted):
            return f"No drift in {of_all}."
        return f"Drift in {len(drifted):,} of {of_all}: {listing(drifted)}."

    def to_dict(self) -> dict[str, Any]:
        """Everything but the summary, as plain values."""
        columns = [column._asdict() for column in self.columns.values()]
        sizes = {"n_old": self.n_old, "n_new": self.n_new}
        return {**sizes, "drifted": self.drifted, "advanced": self.advanced, "columns": columns}

    def plot(self, column: str | None = None, ax: Any = None) -> Any:
        """Draw how far each column has moved, or one column's old and new shares, and return the Matplotlib axes."""
        from granum.plots.drift import draw_distances, draw_profile

        if column is None:
            return draw_distances(ax, [(c.name, c.distance, c.status) for c in self.columns.values()])
        found = list(self.columns.values())[column_position(column, list(self.columns), "plot")]
        return draw_profile(ax, found.name, found.profile)

    def __repr__(self) -> str:
        lines = [f"{counted(self.n_new, 'new row')} against {self.n_old:,} old. {self.verdict}"]
        columns = [column for column in self.columns.values() if column.status != "advanced"]
        shown = columns[: min(len(self.drifted) + _STEADY_LINES, _MOST_LINES)]
        rows = [(c.name, c.status, f"{c.distance:.2f}", f"{c.p_value:.3f}", c.detail) for c in shown]
        lines += aligned([("column", "", "distance", "p", "largest change"), *rows], "<<>><") if rows else []
        lines += [f"and {len(columns) - len(shown):,} more"] * (len(shown) < len(columns))
        for name in self.advanced[:_MOST_LINES]:
            lines += aligned(
                [(f"Time has moved on in {name!r:.40}, which is no drift:", self.columns[name].detail)], "<<"
            )
        return "\n".join(lines)


def drift(
    old: Any, new: Any, *, time: Any = None, roles: Roles = None, alpha: float = 0.05, least: float = 0.05
) -> Drift:
    """Find the columns whose values differ between an old table and a new one.

    Each column is judged by itself, in time that grows with the rows. For rows that are new only as combinations of
    values, see `representativeness`.

    Parameters
    ----------
    old : table, or the `summary` of an earlier result, or a model that has a `summary_`
    new : table
        Columns are matched by name, and extra ones are ignored.
    time : column name or list of them, optional
        Columns of numbers that count time. Like dates, they may move on without that being drift.
    roles : dict, optional
        As for an estimator. An ignored column or an identifier is not compared.
    alpha : float
        The greatest chance of finding any drift between two samples of the same rows.
    least : float
        A smaller distance is no drift, however sure it is.

    Examples
    --------
    >>> import granum as gr
    >>> old = {"shop": ["north", "south"] * 50, "price": list(range(100))}
    >>> new = {"shop": ["north"] * 90 + ["south"] * 10, "price": list(range(100))}
    >>> gr.drift(old, new)
    100 new rows against 100 old. Drift in 1 of 2 columns: 'shop'.
    column           distance      p  largest change
    shop    drifted      0.40  0.000  'north': 50% -> 90%
    price   steady       0.00  1.000  no change
    """
    for name, value in (("alpha", alpha), ("least", least)):
        if not (isinstance(value, Real) and 0 <= float(value) <= 1):
            raise GranumError(f"{name} must be a share between 0 and 1; got {value!r}.")
    summary, source = _summary_of(old, roles), by_column(new)
    if not source.n_rows:
        raise GranumError("The new table has no rows.")
    places = _places(summary, source)
    named = [] if time is None else time if isinstance(time, list | tuple) else [time]
    clocks = {column_position(name, summary.schema.names, "time") for name in named}

    def measure(index: int) -> _Finding:
        column = summary.columns[index]
        return _measure(summary, column, source, places[index], column.position in clocks)

    findings = _each(measure, range(len(summary.columns)), source)
    factors = _holm_factors(np.array([finding.chance for finding in findings]))
    columns = [finding.judged(*scaling, alpha, least) for finding, scaling in zip(findings, factors, strict=True)]
    columns.sort(key=lambda column: (_ORDER.index(column.status), -column.distance))
    return Drift({column.name: column for column in columns}, summary.n_rows, source.n_rows, summary)


class _Finding(NamedTuple):
    column: ColumnDrift  # yet to be judged
    shifts: list[Shift]
    advance: Shift | None = None

    @property
    def chance(self) -> float:
        return min((shift.chance * len(self.shifts) for shift in self.shifts), default=1.0)

    def judged(self, factor: float, floor: float, alpha: float, least: float) -> ColumnDrift:
        def p_value(shift: Shift) -> float:
            return min(max(shift.chance * len(self.shifts) * factor, floor), 1.0)

        if not self.shifts:
            return self.column
        status: Status = "drifted"
        if not (found := [each for each in self.shifts if p_value(each) <= alpha and each.distance >= least]):
            status, found = "steady", self.shifts
            if self.advance is not None and self.advance.chance <= alpha and self.advance.distance >= least:
                status, found = "advanced", [self.advance]
        shift = max(reversed(found), key=lambda each: round(each.distance, 9))
        return self.column._replace(status=status, distance=shift.distance, p_value=p_value(shift), detail=shift.detail)


def _measure(summary: TableSummary, old: ColumnSummary, source: Source, place: int | None, is_time: bool) -> _Finding:
    record, was_blank = summary.record(old.position), 1 - old.n_present / summary.n_rows
    column = ColumnDrift(record.name, record.role, "absent", 1.0, 0.0, "not in the new table", (was_blank, 1.0), ())
    if place is None:
        return _Finding(column, [])
    new = count(record, old.position, source.column(place), old)
    is_time = is_time or record.role == "date" or _has_run_on(record.name, record.role, old, new)
    shifts, profile = compare(record, old, new, summary.n_rows, source.n_rows, is_time)
    column = column._replace(blank=(was_blank, 1 - new.summary.n_present / source.n_rows), profile=profile)
    if is_time and shifts[-1].is_later:
        return _Finding(column, shifts[:-1], shifts[-1])
    return _Finding(column, shifts)


def _has_run_on(name: str, role: str, old: ColumnSummary, new: Counted) -> bool:
    """Whether it is a number that is named like a time, and has passed every old value."""
    is_named = role == "number" and names_a_time(name)
    return is_named and bool(old.n_present and new.summary.n_present and new.percentiles[0] >= old.edges[-1])


def _holm_factors(chances: Array) -> list[tuple[float, float]]:
    """For each column, what Holm's method multiplies its chance by, and the least that the product counts as."""
    order = np.argsort(chances, kind="stable")
    factors = np.arange(len(chances), 0, -1)
    floors, ranks = np.maximum.accumulate(chances[order] * factors), np.argsort(order)
    return list(zip(factors[ranks].tolist(), floors[ranks].tolist(), strict=True))


def _summary_of(old: Any, roles: Roles) -> TableSummary:
    summary = vars(old).get("summary_") if hasattr(old, "fit") else old
    if summary is None:
        raise GranumError(f"This {type(old).__name__} holds no summary of its table. Pass the table itself.")
    if not isinstance(summary, TableSummary):
        return summarize(old, roles=roles)
    if roles is not None:
        raise GranumError("A summary already has its roles. Leave roles out, or pass the old table itself.")
    return summary


def _places(summary: TableSummary, source: Source) -> list[int | None]:
    schema = summary.schema
    if source.names is None or not schema.named:
        if source.n_columns != schema.n_columns:
            raise GranumError(f"The old table has {schema.n_columns:,} columns but the new has {source.n_columns:,}.")
        return [column.position for column in summary.columns]
    places = {name: place for place, name in enumerate(source.names)}
    found = [places.get(schema.names[column.position]) for column in summary.columns]
    if found.count(None) == len(found):
        raise GranumError(f"The new table has none of the old one's columns, {listing(schema.names)}.")
    return found
