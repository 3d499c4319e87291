"""A saved model, in the terminal and as plain data."""

from dataclasses import asdict
from typing import Any

from granum.auto.model import AutoModel
from granum.cli.terminal import as_options, brief, show, show_schema, show_table
from granum.evaluation.drift import drift
from granum.evaluation.printing import figure
from granum.reporting.page import score_name
from granum.reporting.verdict import unlabelled_verdict, verdict
from granum.table.encoding import listing
from granum.table.schema import Schema

_NAMES_SHOWN = 8


def show_model(model: AutoModel, *, guessed_task: bool = False) -> None:
    names = model._target_names() or ["(unnamed)"]
    kind = "a number"
    if model.task_ == "multitask":
        kind = _some(
            [task.replace("classification", "classes").replace("regression", "number") for task in model.tasks_]
        )
    elif model.task_ != "regression":
        things = "classes" if model.task_ == "classification" else "labels"
        kind = f"{len(model.classes_):,} {things} ({_some(model.classes_.tolist())})"
        kind += " (--task regression makes it a number)" * (
            guessed_task and things == "classes" and len(model.classes_) > 2
        )
    show(f"Target  {_some(names)}: {model.task_}, {kind}")
    blank = f"; {model.n_unlabelled_:,} with a blank target" * bool(model.n_unlabelled_)
    show(f"Rows    {model.n_labelled_:,} labelled{blank}")
    show_schema(model.schema_)
    if len(model.heads_) == 1 and len(model.leaderboard_):
        for line in (*repr(model.leaderboard_).split("\n"), ""):
            show(f"  {line}".rstrip())
    rows, baseline = (
        [(f"on {model.scores_.n_rows:,} held-out rows", "model", "95% interval", "baseline")],
        model.baseline_scores_,
    )
    for name, (value, low, high) in model.scores_.estimates.items():
        trivial = figure(baseline[name], max(abs(value), abs(baseline[name]))) if name in baseline else "-"
        rows.append((score_name(name), figure(value), f"{figure(low, value)} to {figure(high, value)}", trivial))
    show_table(rows, numbers_from=1)
    show()
    for line in filter(None, [*verdict(model), unlabelled_verdict(model)]):
        show(line)
    for finding in model.findings_:
        show(f"Caution: {as_options(finding.message)}")
    show()


def _some(items: list[Any]) -> str:
    return ", ".join([brief(str(item), 30) for item in items[:_NAMES_SHOWN]] + ["..."] * (len(items) > _NAMES_SHOWN))


def column_facts(schema: Schema) -> list[dict[str, str]]:
    return [{"name": column.name, "role": column.role, "detail": column.detail()} for column in schema.records]


def model_facts(model: Any) -> dict[str, Any]:
    options = {
        name: value if isinstance(value, str | int | float | None) else repr(value)
        for name, value in model.get_params(deep=False).items()
    }
    facts = {"kind": type(model).__name__, "options": options, "columns": column_facts(model.schema_)}
    if hasattr(model, "classes_"):
        facts["classes"] = [
            label if isinstance(label, str | int | float) else str(label) for label in model.classes_.tolist()
        ]
    if not isinstance(model, AutoModel):
        return facts
    return facts | {
        "task": model.task_,
        "target": model.target_,
        "n_labelled": model.n_labelled_,
        "n_unlabelled": model.n_unlabelled_,
        "verdict": verdict(model),
        "held_out": model.scores_.to_dict(),
        "baseline": dict(model.baseline_scores_),
        "leaderboard": model.leaderboard_.to_dicts(),
        "findings": list(map(asdict, model.findings_)),
        "seed": model.seed_,
        "versions": model.versions_,
    }


def changes_since(old: AutoModel, new: AutoModel, table: Any) -> list[str]:
    changes = [f"Labelled rows: {old.n_labelled_:,} -> {new.n_labelled_:,}."]

    def compare(things: str, before: Any, after: Any) -> None:
        for word, these, others in (("New", after, set(before)), ("Lost", before, set(after))):
            if names := [str(name) for name in these if name not in others]:
                changes.append(f"{word} {things}: {listing(names)}.")

    compare("columns", old.schema_.names, new.schema_.names)
    compare("classes", *(list(getattr(model, "classes_", ())) for model in (old, new)))
    earlier = {column.name: column for column in old.schema_.records}
    for column in (each for each in new.schema_.records if each.name in earlier):
        if column.role != (was := earlier[column.name]).role:
            changes.append(f"{column.name!r}: {was.role} -> {column.role}.")
        else:
            compare(f"levels of {column.name!r}", getattr(was, "levels", ()), getattr(column, "levels", ()))
    if earlier.keys() & set(table.columns):
        changes.append(drift(old, table).verdict)
    if (name := next(iter(new.scores_))) in old.scores_:
        changes.append(f"{score_name(name).capitalize()}: {figure(old.scores_[name])} -> {figure(new.scores_[name])}.")
    return changes
