"""`granum evaluate`."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from granum.cli.options import FileOptions, column_named, fitted_model
from granum.cli.terminal import show_json, show_lines
from granum.runtime.errors import GranumError


def evaluate(
    model: Path,
    file: Path,
    /,
    *,
    target: list[str] | None = None,
    weight: str | None = None,
    group: str | None = None,
    time: str | None = None,
    positive: str | None = None,
    level: float = 0.95,
    json: bool = False,
    reading: FileOptions = FileOptions(),  # noqa: B008
) -> None:
    """Score a model on rows that it has not learned from, with an interval for each score.

    Parameters
    ----------
    model
        A model file.
    file
        A table with the model's columns and the truth.
    target
        The column of the truth. By default the one that the model was fitted on. Can be repeated.
    weight
        A column that says how much each row counts.
    group
        A column. Rows that share a value are not taken to be independent, which widens the intervals.
    time
        A column of dates or numbers. Rows that are close in time are not taken to be independent.
    positive
        The class that precision and recall are about. Of two it is by default the second.
    level
        The confidence of the intervals.
    json
        Print the result as JSON.
    """
    import granum
    from granum.evaluation.reading import declared_task

    fitted = fitted_model(model)
    if not hasattr(fitted, "predict"):
        raise GranumError(f"{model} holds a {type(fitted).__name__}, which makes no prediction to score.")
    known = getattr(fitted, "target_", None)
    names = target or ([known] if isinstance(known, str) else list(known or ()))
    if not names and declared_task(fitted) != "clustering":
        raise GranumError(f"{model} does not record which column it predicts. Pass --target.")
    table = reading.read(file, _with_target(fitted, names)).table
    targets = [column_named(name, table.columns, "--target" if target else "the model's target") for name in names]
    given = (("sample_weight", "--weight", weight), ("groups", "--group", group), ("time", "--time", time))
    keys: Any = {key: column_named(name, table.columns, option) for key, option, name in given if name is not None}
    scores = granum.evaluate(fitted, table, targets or None, positive=positive, level=level, **keys)
    show_json(scores.to_dict()) if json else show_lines(str(scores))


def _with_target(model: Any, names: list[str]) -> Any:
    """So that the reader keeps a class such as NA or 1.50 as it is, whatever else this file's column holds."""
    from granum.table.columns import CategoryColumn

    schema, classes = model.schema_, list(getattr(model, "classes_", ()))
    is_text = classes and all(isinstance(label, str) for label in classes)
    if len(names) != 1 or not is_text or not schema.named or names[0] in schema.names:
        return model
    records = (*schema.records, CategoryColumn(names[0], levels=tuple(map(str, classes))))
    wider = replace(schema, n_columns=len(records), records=records)
    return SimpleNamespace(schema_=wider, missing_markers_=getattr(model, "missing_markers_", ()))
