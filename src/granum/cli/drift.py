"""`granum drift`."""

from pathlib import Path
from types import SimpleNamespace
from typing import Any

from granum.cli.options import FileOptions, chosen_roles, column_named, fitted_model
from granum.cli.terminal import show_json, show_lines
from granum.runtime.errors import GranumError


def drift(
    old: Path,
    new: Path,
    /,
    *,
    ignore: list[str] | None = None,
    role: list[str] | None = None,
    time: list[str] | None = None,
    alpha: float = 0.05,
    least: float = 0.05,
    fail_on_drift: bool = False,
    json: bool = False,
    reading: FileOptions = FileOptions(),  # noqa: B008
) -> None:
    """Say which columns have moved between two files, and how far.

    Parameters
    ----------
    old
        A table, or a .granum model that holds a summary of its table.
    new
        A file with the same columns.
    ignore
        A column not to compare. Can be repeated.
    role
        COLUMN=ROLE, where ROLE is number, category, date, date:dmy, date:mdy, text or ignored. Can be repeated.
    time
        A column of numbers that counts time, and so may move on. Can be repeated.
    alpha
        The greatest chance of a false alarm.
    least
        The smallest distance, from 0 to 1, that counts as drift.
    fail_on_drift
        End with status 1 if a column has drifted.
    json
        Print the result as JSON.
    """
    import granum
    from granum.evaluation.summaries import summarize
    from granum.table.encoding import warn_of_set_aside

    before: Any
    if old.suffix.lower() == ".granum":
        if ignore or role:
            raise GranumError("A model already has its roles. Leave out --ignore and --role, or pass its table as OLD.")
        before = reader = fitted_model(old)
    else:
        rows = reading.read(old)
        before = summarize(rows.table, roles=chosen_roles(role, ignore, rows.table.columns))
        reader = SimpleNamespace(schema_=before.schema, missing_markers_=rows.missing)
        warn_of_set_aside(before.schema)
    clocks = [column_named(name, reader.schema_.names, "--time") for name in time or ()]
    found = granum.drift(before, reading.read(new, reader).table, time=clocks, alpha=alpha, least=least)
    show_json(found.to_dict()) if json else show_lines(str(found))
    if fail_on_drift and found.drifted:
        raise GranumError(found.verdict)
