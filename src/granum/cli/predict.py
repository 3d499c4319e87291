"""`granum predict`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from granum.cli.options import FileOptions
from granum.cli.terminal import tell

if TYPE_CHECKING:
    import polars as pl


def predict(
    model: Path,
    file: Path,
    /,
    *,
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    prefix: str = "",
    reading: FileOptions = FileOptions(),  # noqa: B008
) -> None:
    """Write every row of a file as it was, with a prediction and the probability of each class.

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
    import granum
    from granum.cli.rows import check_new_names, check_rows_output, write_rows

    check_rows_output(output, [model, file])
    fitted = granum.load(model)
    rows = reading.read(file, fitted)
    labels = fitted.classes_.tolist() if hasattr(fitted, "predict_proba") else []
    names = [prefix + name for name in ("prediction", *(f"probability_{_spelled(label)}" for label in labels))]
    check_new_names(rows, names)
    write_rows(
        rows, [column.alias(name) for column, name in zip(_results(fitted, rows.table), names, strict=True)], output
    )
    if output is not None:
        tell(f"Wrote {rows.table.height:,} rows to {output}.")


def _spelled(label: object) -> str:
    """As the prediction column spells it."""
    return str(label).lower() if isinstance(label, bool) else str(label)


def _results(model: Any, table: "pl.DataFrame") -> list["pl.Series"]:
    import polars as pl

    if not hasattr(model, "predict_proba"):
        return [pl.Series(model.predict(table))]
    probabilities = model.predict_proba(table)
    labels = pl.Series(model.classes_.tolist()).gather(probabilities.argmax(axis=1))
    return [labels, *map(pl.Series, probabilities.T)]
