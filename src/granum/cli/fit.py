"""`granum fit`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from granum.cli.options import FileOptions, check_output, chosen_roles, column_named, stem_of
from granum.cli.terminal import brief, show, show_schema, show_table
from granum.runtime.errors import GranumError

if TYPE_CHECKING:
    from granum.auto.model import AutoModel

_SCORE_NAMES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "log_loss": "log loss (lower is better)",
    "rmse": "root mean squared error",
    "mae": "mean absolute error",
    "r2": "R2 (1 is perfect)",
}
_CLASSES_SHOWN = 8


def fit(
    file: Path,
    /,
    *,
    target: str,
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    task: Literal["classification", "regression"] | None = None,
    ignore: list[str] | None = None,
    role: list[str] | None = None,
    seed: int = 0,
    reading: FileOptions = FileOptions(),  # noqa: B008
) -> None:
    """Learn to predict a column, print a held-out score and save the model.

    Parameters
    ----------
    file
        A CSV, TSV or Parquet file.
    target
        The column to predict. Rows where it is blank are left out.
    output
        The model file. By default it is FILE's name with .granum, in the current folder.
    task
        By default it follows from the target.
    ignore
        A column not to learn from. Can be repeated.
    role
        COLUMN=ROLE, where ROLE is number, category, date, date:dmy, date:mdy, text or ignored. Can be repeated.
    seed
        The seed of all random choices.
    """
    output = output or Path(f"{stem_of(file)}.granum")
    check_output(output, [file])
    table = reading.read(file).table
    target = column_named(target, table.columns, "--target")
    if target in (roles := chosen_roles(role, ignore, table.columns)):
        raise GranumError(
            f"{target!r} is the target, so it takes no --role or --ignore. Use --task to say what it holds."
        )
    if task == "classification" and table[target].dtype.is_float() and (table[target].to_numpy() % 1 > 0).any():
        table = table.with_columns(table[target].fill_nan(None).cast(str))  # the library takes no fraction for a class

    import granum

    model = granum.fit(table, target, task=task, roles=roles or None, random_state=seed)
    model.missing_markers_ = tuple(reading.missing or ())
    granum.save(model, output)
    _show_model(model, guessed_task=task is None and table[target].dtype.is_numeric())
    show(f"Saved {output}, fitted on all {model.n_labelled_:,} labelled rows.")


def _show_model(model: "AutoModel", *, guessed_task: bool) -> None:
    if is_classes := model.task_ == "classification":
        labels = [brief(str(label), 30) for label in model.classes_[:_CLASSES_SHOWN]]
        kind = f"{len(model.classes_):,} classes ({', '.join(labels)}{', ...' * (len(model.classes_) > len(labels))})"
    else:
        kind = "a number"
    hint = " (--task regression makes it a number)" if guessed_task and is_classes and len(model.classes_) > 2 else ""
    show(f"Target  {model.target_}: {model.task_}, {kind}{hint}")
    blank = f"; {model.n_unlabelled_:,} with a blank target left out" if model.n_unlabelled_ else ""
    show(f"Rows    {model.n_labelled_:,} labelled{blank}")
    show_schema(model.schema_)
    baseline = "commonest class" if is_classes else "mean"
    rows = [
        (_SCORE_NAMES.get(name, name), _figure(name, score), _figure(name, model.baseline_scores_.get(name, 0.0)))
        for name, score in model.scores_.items()
    ]
    show_table(
        [(f"on {model.scores_.n_rows:,} held-out rows", "model", f"baseline ({baseline})"), *rows], numbers_from=1
    )
    show()


def _figure(name: str, score: float) -> str:
    if name in ("rmse", "mae") and not 0.01 <= score < 1e12:  # these are in the target's unit, which may be any
        return f"{score:.3g}"
    return f"{score:z.3f}" if abs(score) < 1000 else f"{score:,.0f}"
