"""`granum predict`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from granum.cli.options import FileOptions, fitted_model
from granum.cli.terminal import tell
from granum.runtime.errors import GranumError


def predict(
    model: Path,
    file: Path,
    /,
    *,
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    prefix: str = "",
    abstain: float | None = None,
    interval: float | None = None,
    explain: bool = False,
    fail_on_drift: bool = False,
    json: bool = False,
    reading: FileOptions = FileOptions(),  # noqa: B008
) -> None:
    """Write every row of a file as it was, with the model's prediction and probabilities, cluster or components.

    Parameters
    ----------
    model
        A model file.
    file
        A table with the columns that the model was fitted on.
    output
        A .csv, .tsv or .parquet file. By default the rows go to standard output.
    prefix
        Text to put before the name of each new column.
    abstain
        Leave the prediction blank where its probability is below this.
    interval
        Add the bounds that hold the true number with this probability, such as 0.9.
    explain
        Add the three columns that most move each prediction, with how far.
    fail_on_drift
        Refuse a file whose columns have drifted from the training table's, in place of warning.
    json
        Print the new columns as JSON, an object for each row.
    """
    import polars as pl

    from granum.auto.model import AutoModel
    from granum.cli.answers import answers_of, check_feed
    from granum.cli.rows import check_new_names, check_rows_output, results_of, write_rows

    for option, share in (("--abstain", abstain), ("--interval", interval)):
        if share is not None and not 0 < share < 1:
            raise GranumError(f"{option} takes a probability between 0 and 1, such as 0.9; got {share:g}.")
    check_rows_output(output, [model, file])
    fitted = fitted_model(model)
    if not isinstance(fitted, AutoModel) and (abstain or interval or explain or fail_on_drift):
        raise GranumError("--abstain, --interval, --explain and --fail-on-drift need a model from granum fit.")
    rows = reading.read(file, fitted, keep_cells=True)
    if isinstance(fitted, AutoModel):
        answers = answers_of(fitted, rows.table, abstain, interval, explain)
        added = [pl.Series(prefix + name, values) for name, values in answers.items()]
    else:
        added = results_of(fitted, rows.table, prefix)
    check_new_names(rows, [column.name for column in added])
    if isinstance(fitted, AutoModel):
        check_feed(fitted, rows.table, fail_on_drift)
    if output is not None or not json:
        write_rows(rows, added, output)
    if json:
        print(pl.DataFrame(added).write_json())
    if output is not None:
        tell(f"Wrote {rows.table.height:,} rows to {output}.")
