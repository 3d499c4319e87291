"""Options that several commands share."""

import os
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, BinaryIO

from cyclopts import Parameter

from granum.cli.terminal import as_options, tell
from granum.runtime.errors import GranumError

if TYPE_CHECKING:
    from granum.table.reading.reader import Reading

_STANDARD_INPUT = Path("-")


@Parameter(name="*", group="Reading the file (each is found by itself unless given)")
@dataclass(frozen=True, kw_only=True)
class FileOptions:
    """
    Parameters
    ----------
    separator
        The character between cells, or "tab".
    decimal
        The decimal mark: "." or ",".
    encoding
        The text encoding, such as cp1251.
    header
        The line that holds the column names, from 1; 0 if there are none.
    first_row
        The line on which the data starts.
    footer
        How many rows at the end are not data.
    missing
        Another value that means a gap, such as -999, or COLUMN=VALUE for one column. Can be repeated.
    keep
        A value that is real, though it looks like a code for a gap or a slip of spelling. Can be repeated.
    verbatim
        A column to keep as the text that is in the file. Can be repeated.
    sheet
        The name of a workbook's sheet, or its position from 1.
    """

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: int | None = None
    first_row: int | None = None
    footer: int | None = None
    missing: Annotated[list[str] | None, Parameter(allow_leading_hyphen=True)] = None
    keep: Annotated[list[str] | None, Parameter(allow_leading_hyphen=True)] = None
    verbatim: list[str] | None = None
    sheet: str | None = None

    def read(self, path: Path, model: Any = None, *, keep_cells: bool = False) -> "Reading":
        """Read a file, or standard input for -, and say what was guessed. With a model, read it as that expects."""
        from granum.table.reading.options import ReadOptions
        from granum.table.reading.reader import read_file

        missing = [*(self.missing or ()), *getattr(model, "missing_markers_", ())]
        options = ReadOptions.of({**asdict(self), "missing": missing})
        source, name = (_standard_input(), "standard input") if path == _STANDARD_INPUT else (path, path)
        schema = None if model is None else model.schema_
        reading = read_file(source, schema, options, keep_cells=keep_cells, adopt_codes=model is None)
        if reading.notes:
            tell(f"Reading {name}: {as_options('; '.join(reading.notes))}.")
        if reading.table.is_empty():
            raise GranumError(f"There are no rows in {name}.")
        return reading


def _standard_input() -> BinaryIO:
    if sys.stdin is None or sys.stdin.isatty():
        raise GranumError("The file - is standard input, and nothing is piped to it.")
    return sys.stdin.buffer


def stem_of(file: Path) -> str:
    return "stdin" if file == _STANDARD_INPUT else Path(file.name.removesuffix(".gz")).stem


def _is_same_file(output: Path, source: Path) -> bool:
    try:
        status = os.fstat(_standard_input().fileno()) if source == _STANDARD_INPUT else source.stat()
        return output.is_file() and os.path.samestat(output.stat(), status)
    except OSError:
        return False


def rows_named_after(file: Path, kind: str) -> Path:
    """The default place for a file's rows with columns of ours, in the current folder."""
    return Path(f"{stem_of(file)}-{kind}{'.parquet' if file.suffix.lower() in ('.parquet', '.pq') else '.csv'}")


def check_output(output: Path, inputs: Sequence[Path], option: str = "--output") -> None:
    """Refuse, before any work, an output that cannot be written or that is one of the inputs by any name."""
    from granum.store.atomic import check_writable

    for source in inputs:
        if _is_same_file(output, source):
            raise GranumError(f"Writing {output} would overwrite the input {source}. Pass another {option}.")
    check_writable(output)


def fitted_model(path: Path) -> Any:
    import granum

    model = granum.load(path)
    if not hasattr(model, "schema_"):
        raise GranumError(f"{path} holds a {type(model).__name__} that has not been fitted to a table.")
    return model


def chosen_roles(pairs: list[str] | None, ignored: list[str] | None, columns: Sequence[str]) -> dict[str, str]:
    """From the values of --role and --ignore."""
    roles = {column_named(name, columns, "--ignore"): "ignored" for name in ignored or ()}
    for pair in pairs or ():
        name, equals, role = pair.rpartition("=")
        if not equals:
            raise GranumError(f"--role takes COLUMN=ROLE, as in --role zip=category; got {pair!r}.")
        roles[column_named(name, columns, "--role")] = role.strip().lower()
    return roles


def column_named(name: str, columns: Sequence[str], option: str) -> str:
    """The column that the user means, forgiving letter case and spacing."""
    from granum.table.encoding import listing, suggestion
    from granum.table.reading.expected import respelled

    if name in columns:
        return name
    if found := respelled([name], columns):
        return next(iter(found))
    hint = suggestion(name, columns) or f" The columns are {listing(columns)}."
    raise GranumError(f"There is no column {name!r} for {option}.{hint}")
