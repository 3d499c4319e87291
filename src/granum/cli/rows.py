"""Writing the rows of an input file again, with columns of ours beside them."""

import io
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl

from granum.cli.options import check_output
from granum.cli.terminal import printable
from granum.runtime.errors import GranumError
from granum.store.atomic import replacing
from granum.table.reading.reader import Reading

_BATCH_CELLS = 1 << 20
_FORMULA = r"(?s)^\s*[=+@-]."  # what a spreadsheet would evaluate, unless it is a number
_UNSUPPORTED = {".xlsx", ".xls", ".json", ".jsonl", ".arff", ".gz", ".zip", ".granum"}


def check_rows_output(output: Path | None, inputs: list[Path], option: str = "--output") -> None:
    if output is not None:
        check_output(output, inputs, option)
        if output.suffix.lower() in _UNSUPPORTED:
            raise GranumError(f"Cannot write a {output.suffix} file. End {option} with .csv, .tsv or .parquet.")


def check_new_names(reading: Reading, names: Iterable[str]) -> None:
    taken = {name.strip() for name in reading.header}
    if clash := next((name for name in names if name in taken), None):
        raise GranumError(f"The file already has a column {clash!r}. Pass --prefix to name the new columns apart.")


def results_of(model: Any, table: Any, prefix: str) -> list[pl.Series]:
    """What a model says of each row, as named columns."""
    from sklearn.base import is_clusterer

    columns: dict[str, Any]
    if hasattr(model, "predict_proba") and hasattr(model, "classes_"):
        labels, probabilities = model.classes_.tolist(), model.predict_proba(table)
        columns = {"prediction": pl.Series(labels).gather(probabilities.argmax(axis=1))}
        columns |= zip((f"probability_{spelled(label)}" for label in labels), probabilities.T, strict=True)
    elif hasattr(model, "predict"):
        predicted = model.predict(table)
        predicted = predicted.tolist() if predicted.dtype == object else predicted
        columns = {"cluster" if is_clusterer(model) else "prediction": predicted}
    elif hasattr(model, "transform"):
        scores = model.transform(table).T
        names = [f"PC{k + 1}" for k in range(len(scores))] if hasattr(model, "loadings_") else None
        columns = dict(zip(names or model.get_feature_names_out(), scores, strict=True))
    else:
        raise GranumError(f"A {type(model).__name__} makes no prediction to write. Open it in Python with granum.load.")
    return [pl.Series(prefix + name, values) for name, values in columns.items()]


def spelled(label: object) -> str:
    """As the prediction column spells it."""
    return str(label).lower() if isinstance(label, bool) else str(label)


def write_rows(reading: Reading, added: list[pl.Series], output: Path | None) -> None:
    """Write to `output`, whose ending chooses the format, or as text to standard output."""
    if output is None:
        _write_text(sys.stdout.buffer, _text_batches(reading, added, reading.separator or ","))
        return
    with writing_rows(reading, added, output):
        pass


@contextmanager
def writing_rows(reading: Reading, added: list[pl.Series], output: Path) -> Iterator[None]:
    """Write now, and put the file in its place when the block ends without an error."""
    suffix = output.suffix.lower()
    with replacing(output) as file:
        if suffix in (".parquet", ".pq"):
            buffer = io.BytesIO()  # Polars would report a full disk as a fault of its own
            pl.DataFrame([*_typed_cells(reading), *added]).write_parquet(buffer)
            file.write(buffer.getbuffer())
        else:
            if reading.encoding == "utf-8-sig":
                file.write("\ufeff".encode())  # Excel needs the mark that it wrote
            own = reading.separator or ","
            separator = "\t" if suffix == ".tsv" else "," if suffix == ".csv" and own in "\t " else own
            _write_text(file, _text_batches(reading, added, separator))
        file.flush()
        yield


def _write_text(file: BinaryIO, batches: Iterator[bytes]) -> None:
    is_terminal = file.isatty()
    for batch in batches:
        if is_terminal:
            lines = batch.decode().split("\n")
            batch = "\n".join("\t".join(map(printable, line.split("\t"))) for line in lines).encode()
        file.write(batch)


def _text_batches(reading: Reading, added: list[pl.Series], separator: str) -> Iterator[bytes]:
    """In batches that we write ourselves, so that Ctrl-C, a closed pipe and a full disk surface as usual."""
    assert reading.cells is not None
    header = [*reading.header, *_inert(pl.Series([column.name for column in added]))]
    columns = [*reading.cells, *map(_inert, added)]
    for name, column in zip(header, columns, strict=True):
        if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object):
            raise GranumError(f"Column {name!r} holds {column.dtype}, which text cannot. Pass --output FILE.parquet.")
    rows = pl.DataFrame([column.alias(str(position)) for position, column in enumerate(columns)])
    rows = rows.with_columns(pl.col(pl.Duration).dt.to_string())
    for batch in (
        pl.DataFrame([[name or None for name in header]], orient="row"),
        *rows.iter_slices(_BATCH_CELLS // rows.width + 1),
    ):
        buffer = io.BytesIO()
        batch.write_csv(buffer, include_header=False, separator=separator, decimal_comma=reading.decimal == ",")
        yield buffer.getvalue()


def _inert(column: pl.Series) -> pl.Series:
    """Labels come from someone's training file: an apostrophe keeps a spreadsheet from running them."""
    if column.dtype != pl.String:
        return column
    labels = column.alias("").unique().drop_nulls()
    formulas = labels.filter(labels.str.contains(_FORMULA) & labels.cast(pl.Float64, strict=False).is_null())
    return column.alias("").replace(formulas, "'" + formulas) if len(formulas) else column


def _typed_cells(reading: Reading) -> Iterator[pl.Series]:
    """A text column becomes numbers only if they would be written exactly as it was."""
    assert reading.cells is not None
    if reading.separator is None:
        yield from reading.cells
        return
    for position, (column, name) in enumerate(zip(reading.cells, reading.header, strict=True), 1):
        candidates = (column.cast(dtype, strict=False) for dtype in (pl.Int64, pl.Float64))
        typed = next((numbers for numbers in candidates if numbers.cast(pl.String).equals(column)), column)
        yield typed.alias(name if name.strip() else f"column_{position}")
