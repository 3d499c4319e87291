"""`granum predict`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from granum.cli.options import FileOptions, fitted_model
from granum.cli.terminal import tell


def predict(
    model: Path,
    file: Path,
    /,
    *,
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    prefix: str = "",
    reading: FileOptions = FileOptions(),  # noqa: B008
) -> None:
    """Write every row of a file as it was, with the model's prediction and probabilities, cluster or components.

    Parameters
    ----------
    model
        A model file.
    file
        A CSV, TSV or Parquet file with the columns that the model was fitted on.
    output
        A .csv, .tsv or .parquet file. By default the rows go to standard output.
    prefix
        Text to put before the name of each new column.
    """
    from granum.cli.rows import check_new_names, check_rows_output, results_of, write_rows

    check_rows_output(output, [model, file])
    fitted = fitted_model(model)
    rows = reading.read(file, fitted, keep_cells=True)
    added = results_of(fitted, rows.table, prefix)
    check_new_names(rows, [column.name for column in added])
    write_rows(rows, added, output)
    if output is not None:
        tell(f"Wrote {rows.table.height:,} rows to {output}.")
