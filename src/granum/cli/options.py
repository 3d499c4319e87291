"""Options that several commands share."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from granum.cli.terminal import tell
from granum.runtime.errors import GranumError

if TYPE_CHECKING:
    from granum.table.reading.reader import Reading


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
        Another value that means a gap, such as -999. Can be repeated.
    verbatim
        A column to keep as the text that is in the file. Can be repeated.
    """

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: int | None = None
    first_row: int | None = None
    footer: int | None = None
    missing: Annotated[list[str] | None, Parameter(allow_leading_hyphen=True)] = None
    verbatim: list[str] | None = None

    def read(self, path: Path, model: Any = None, *, keep_cells: bool = False) -> "Reading":
        """Read a file and say what was guessed. With a model, read it as that expects."""
        from granum.table.reading.options import ReadOptions
        from granum.table.reading.reader import read_file

        missing = [*(self.missing or ()), *getattr(model, "missing_markers_", ())]
        options = ReadOptions.of({**asdict(self), "missing": missing})
        reading = read_file(path, None if model is None else model.schema_, options, keep_cells=keep_cells)
        if reading.notes:
            tell(f"Reading {path}: {'; '.join(reading.notes)}.")
        if reading.table.is_empty():
            raise GranumError(f"{path} has no rows.")
        return reading


def stem_of(file: Path) -> str:
    return Path(file.name.removesuffix(".gz")).stem


def rows_named_after(file: Path, kind: str) -> Path:
    """The default place for a file's rows with columns of ours, in the current folder."""
    return Path(f"{stem_of(file)}-{kind}{'.parquet' if file.suffix.lower() in ('.parquet', '.pq') else '.csv'}")


def check_output(output: Path, inputs: Sequence[Path], option: str = "--output") -> None:
    """Refuse, before any work, an output that cannot be written or that is one of the inputs by any name."""
    from granum.store.atomic import check_writable

    for source in inputs:
        if output.is_file() and source.is_file() and output.samefile(source):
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
