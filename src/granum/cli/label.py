"""`granum label`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from granum.cli.options import FileOptions, chosen_roles, column_named, rows_named_after
from granum.cli.terminal import show, show_schema, show_table
from granum.runtime.errors import GranumError

if TYPE_CHECKING:
    from granum.auto.labelling import MachineLabels


def label(
    file: Path,
    /,
    *,
    target: str,
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    min_confidence: float = 0.0,
    unlabeled: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    ignore: list[str] | None = None,
    role: list[str] | None = None,
    seed: int = 0,
    reading: FileOptions = FileOptions(),  # noqa: B008
) -> None:
    """Label the rows whose target is blank, say how accurate that is, and rank the rows for an expert to label next.

    Parameters
    ----------
    file
        A table (CSV, Excel, Parquet, JSON Lines, ARFF or svmlight), or - for standard input.
    target
        The column of classes. It is written as it was.
    output
        The rows, as .csv, .tsv or .parquet. By default FILE-labelled.csv, in the current folder.
    min_confidence
        From 0 to 1. A row with less gets no label.
    unlabeled
        A value of the target that means no label, such as -1; or None, if only a blank does.
    ignore
        A column not to learn from. Can be repeated.
    role
        COLUMN=ROLE, where ROLE is number, category, date, date:dmy, date:mdy, text or ignored. Can be repeated.
    seed
        The seed of all random choices.
    """
    import granum
    from granum.cli.rows import check_rows_output, write_rows

    output = output or rows_named_after(file, "labelled")
    check_rows_output(output, [file])
    rows = reading.read(file, keep_cells=True)
    target = column_named(target, rows.table.columns, "--target")
    if target in (roles := chosen_roles(role, ignore, rows.table.columns)):
        raise GranumError(f"{target!r} is the target, so it takes no --role or --ignore.")
    mark = _mark(unlabeled, is_number=rows.table[target].dtype.is_numeric())
    result = granum.machine_label(
        rows.table, target, min_confidence=min_confidence, unlabeled=mark, roles=roles or None, random_state=seed
    )
    assert rows.cells is not None
    kept = [position for position, name in enumerate(rows.header) if name.strip() not in result.columns]
    rows = replace(rows, cells=rows.cells[:, kept], header=[rows.header[position] for position in kept])
    write_rows(rows, [result.table[name] for name in result.columns], output)
    _show_result(result)
    show()
    show(f"Wrote {output}.")
    if result.n_machine + result.n_doubtful:
        show(f"To improve it, fill in {target!r} where {result.columns.rank!r} is lowest, and label that file again.")


def _mark(text: str | None, is_number: bool) -> str | float | None:
    from granum.table.spelling import NUMBER

    if text is None or text == "None":
        return "auto" if text is None else None
    return float(text) if is_number and NUMBER.fullmatch(text) else text


def _show_result(result: "MachineLabels") -> None:
    show_schema(result.schema)
    rows = [
        (name, *("" if accuracy is None else f"{accuracy:.1%}" for accuracy in pair))
        for name, pair in result.accuracies.items()
    ]
    if rows:
        show_table([("held-out accuracy", "labelled rows alone", "with unlabelled rows"), *rows], numbers_from=1)
        show()
    for line in repr(result).split("\n"):
        show(line)
