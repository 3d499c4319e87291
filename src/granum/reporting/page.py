"""One offline page about a fitted model."""

import os
from collections import Counter
from dataclasses import dataclass
from functools import cache
from html import escape
from pathlib import Path
from typing import Any

from granum.auto.diagnosis import MOST_EXAMINED, Diagnosis
from granum.auto.head import Head
from granum.auto.model import AutoModel
from granum.evaluation.printing import counted, figure
from granum.reporting.charts import line_chart
from granum.reporting.verdict import unlabelled_verdict, verdict
from granum.runtime.errors import GranumError
from granum.store.atomic import replacing

_MOST_COLUMNS, _MOST_EFFECTS, _MOST_IMPORTANT = 1000, 6, 15
SCORE_NAMES = {
    "balanced_accuracy": "balanced accuracy",
    "cost": "cost per row",
    "exact_match": "all labels right",
    "f1": "F1",
    "hamming_loss": "share of labels wrong",
    "log_loss": "log loss",
    "macro_f1": "F1, mean of classes",
    "mae": "mean absolute error",
    "micro_f1": "F1 over all labels",
    "r2": "R²",
    "rmse": "root mean squared error",
    "roc_auc": "ROC AUC",
}


@dataclass(frozen=True, repr=False)
class Report:
    """A page, which shows itself in a notebook."""

    html: str

    def write(self, path: str | os.PathLike[str]) -> None:
        with replacing(Path(path)) as file:
            file.write(self.html.encode("utf-8", "backslashreplace"))

    def _repr_html_(self) -> str:
        """In a frame, so that its styles and the notebook's leave each other alone."""
        return f'<iframe sandbox srcdoc="{escape(self.html)}" style="width:100%;height:800px;border:0"></iframe>'

    def __repr__(self) -> str:
        return f"<Report of {len(self.html):,} characters of HTML>"


def report(model: AutoModel, path: str | os.PathLike[str] | None = None) -> Report:
    """One HTML page that says how good a model from `granum.fit` is, and how far to trust that.

    It needs no network and runs no script. It is written to `path` if one is given, and shows itself in a notebook.
    """
    if not isinstance(model, AutoModel):
        raise GranumError(
            f"A report needs the held-out results that granum.fit gathers; got a {type(model).__name__}. For one"
            " learner, use granum.fit(table, target, learner=...)."
        )
    model._schema()
    page = Report(_template().render(_contents(model)))
    if path is not None:
        page.write(path)
    return page


def score_name(name: str) -> str:
    target, colon, score = name.rpartition(": ")
    return target + colon + SCORE_NAMES.get(score, score)


@cache
def _template() -> Any:
    import jinja2

    loader = jinja2.PackageLoader("granum.reporting", ".")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {"figure": figure, "score_name": score_name, "counted": counted}
    environment.filters["percent"] = lambda share: f"{share:.1%}"
    return environment.get_template("page.html")


def _contents(model: AutoModel) -> dict[str, Any]:
    schema, pairs = model.schema_, list(zip(model.heads_, model.diagnoses_, strict=True))
    names = model._target_names() or ["the target"]
    options = {name: value for name, value in model.get_params(deep=False).items() if value is not None}
    return {
        "model": model,
        "title": ", ".join(names) if len(names) <= 3 else f"{names[0]} and {len(names) - 1:,} more",
        "verdict": verdict(model),
        "learned": any(head.learned for head in model.heads_),
        "columns": schema.columns[:_MOST_COLUMNS] if schema.n_columns <= 100_000 else (),
        "roles": Counter(column.role for column in schema.records) or {"number": schema.n_columns},
        "pairs": pairs,
        "targets": [_target(model, head, diagnosis) for head, diagnosis in pairs[:MOST_EXAMINED]],
        "unlabelled": unlabelled_verdict(model),
        "options": options | {"random_state": model.seed_},
    }


def _target(model: AutoModel, head: Head, found: Diagnosis) -> dict[str, Any]:
    labels, charts = [] if head.classes is None else head.classes.tolist(), {}
    if len(found.calibration) > 1:
        chances, shares = zip(*found.calibration, strict=True)
        charts["calibration"] = line_chart(chances, [shares], shares="xy", guide="diagonal")
    if len(found.selective) > 1:
        answered, right, _ = zip(*found.selective, strict=True)
        charts["selective"] = line_chart(answered, [right], shares="xy")
    if len(found.residuals) > 1:
        predicted, low, middle, high = zip(*found.residuals, strict=True)
        charts["residuals"] = line_chart(predicted, [middle, low, high], guide="zero")
    important = [effect for effect in found.effects[:_MOST_IMPORTANT] if effect.importance >= 0.001]
    effects = []
    for effect in [each for each in important if len(each.values) > 1][:_MOST_EFFECTS]:
        column = model.schema_.columns[effect.column]
        is_line = column.role == "number" and len(effect.values) > 2
        chart = line_chart(effect.values, [effect.outputs], shares="y" * bool(labels)) if is_line else None
        output = "prediction" if effect.of_class is None else f"probability of {labels[effect.of_class]}"
        effects.append({"name": column.name, "chart": chart, "output": output, "effect": effect})
    return {
        "head": head,
        "found": found,
        "labels": labels,
        "charts": charts,
        "important": [(model.schema_.names[effect.column], effect.importance) for effect in important],
        "effects": effects,
        "board": [entry for entry in model.leaderboard_ if entry.target == head.name],
        "metric": model.leaderboard_.metrics.get(head.name, ""),
    }
