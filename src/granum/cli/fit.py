"""`granum fit`."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from granum.cli.fit_options import FitOptions, target_columns
from granum.cli.options import FileOptions, check_output, fitted_model, stem_of
from granum.cli.terminal import show, show_json
from granum.runtime.errors import GranumError

_LASTING = ("separator", "decimal", "encoding", "header", "first_row", "footer", "keep", "verbatim", "sheet")


def fit(
    file: Path,
    /,
    *,
    target: Annotated[list[str] | None, Parameter(allow_leading_hyphen=True)] = None,
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    report: Path | None = None,
    like: Path | None = None,
    json: bool = False,
    options: FitOptions = FitOptions(),  # noqa: B008
    reading: FileOptions = FileOptions(),  # noqa: B008
) -> None:
    """Compare learners, save the best blend of them, and write a report on how far to trust it.

    Parameters
    ----------
    file
        The table.
    target
        The column to predict: a name, a position from 0 (-1 is the last), or a range FIRST..LAST. Can be repeated.
    output
        The model file. By default it is FILE's name with .granum, in the current folder.
    report
        The HTML page. By default it is beside the model.
    like
        An earlier model, whose reading, roles, targets, task and rule are used again.
    json
        Print the result as JSON.
    """
    if not target and like is None:
        raise GranumError("Pass --target with the column to predict.")
    output = output or Path(f"{stem_of(file)}.granum")
    report = report or output.with_suffix(".html")
    inputs = [file] if like is None else [file, like]
    check_output(output, inputs)
    check_output(report, inputs, "--report")
    if report.resolve() == output.resolve():
        raise GranumError(f"The model and the report would both be {output}. Pass another --output or --report.")

    import granum
    from granum.cli.describing import changes_since, model_facts, show_model

    old: Any = None if like is None else fitted_model(like)
    if old is not None:
        if not isinstance(old, granum.AutoModel):
            raise GranumError(f"--like needs a model from granum fit; {like} holds a {type(old).__name__}.")
        reading = replace(
            reading, **{name: old.reading_.get(name) for name in _LASTING if getattr(reading, name) is None}
        )
    rows = reading.read(file, old)
    table = rows.table
    targets = target_columns(target or old._target_names(), table.columns)
    settings = options.for_model(table.columns, targets, old)
    for name in targets if settings.get("task") == "classification" else ():
        if table[name].dtype.is_float() and (table[name].to_numpy() % 1 > 0).any():
            table = table.with_columns(
                table[name].fill_nan(None).cast(str)
            )  # the library takes no fraction for a class
    model = granum.fit(table, targets, **settings)
    model.missing_markers_ = rows.missing
    model.reading_ = {name: value for name, value in asdict(reading).items() if name in _LASTING and value is not None}
    page = granum.report(model)  # before anything is written
    granum.save(model, output)
    page.write(report)
    changes = [] if old is None else changes_since(old, model, table)
    if json:
        return show_json(model_facts(model) | {"changes": changes, "model": str(output), "report": str(report)})
    show_model(model, guessed_task="task" not in settings and table[targets[0]].dtype.is_numeric())
    for line in [f"Changes since {like}:", *(f"  {change}" for change in changes), ""] if changes else ():
        show(line)
    return show(f"Saved {output}, fitted on all {model.n_labelled_:,} labelled rows, and the report {report}.")
