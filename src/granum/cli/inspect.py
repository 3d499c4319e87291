"""`granum inspect`."""

from pathlib import Path

from granum.cli.options import FileOptions, fitted_model
from granum.cli.terminal import as_options, brief, show, show_json, show_lines, show_schema, show_table


def inspect(file: Path, /, *, json: bool = False, reading: FileOptions = FileOptions()) -> None:  # noqa: B008
    """Describe a model, or a data file as it would be understood.

    Parameters
    ----------
    file
        A table, or a model whose name ends in .granum.
    json
        Print the result as JSON.
    """
    _of_model(file, json) if file.suffix.lower() == ".granum" else _of_table(file, json, reading)


def _of_model(file: Path, json: bool) -> None:
    import granum
    from granum.cli.describing import model_facts, show_model

    model = fitted_model(file)
    if json:
        return show_json(model_facts(model))
    show_lines(repr(model))
    if not isinstance(model, granum.AutoModel):
        return show_schema(model.schema_)
    show_model(model)
    return show(f"Seed {model.seed_}; " + ", ".join(map(" ".join, model.versions_.items())))


def _of_table(file: Path, json: bool, reading: FileOptions) -> None:
    from granum.table.encoding import learn_encoding

    rows = reading.read(file)
    table, records = rows.table, learn_encoding(rows.table).schema.records
    columns = []
    for record, cells in zip(records, table, strict=True):
        known = cells.drop_nulls().drop_nans() if cells.dtype.is_float() else cells.drop_nulls()
        extent = f"{known.min():g} to {known.max():g}" if cells.dtype.is_numeric() and len(known) else ""  # type: ignore[str-bytes-safe]
        detail = "; ".join(filter(None, [extent, record.detail()]))
        blank = table.height - len(known)
        columns.append(
            {"name": record.name, "role": record.role, "blank": blank, "distinct": known.n_unique(), "detail": detail}
        )
    if json:
        return show_json({"n_rows": table.height, "columns": columns, "notes": rows.notes})
    show(f"{table.height:,} rows, {table.width:,} columns")
    lines = [[brief(as_options(str(cell)), 90) for cell in column.values()] for column in columns]
    return show_table([list(columns[0]), *lines])
