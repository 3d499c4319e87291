"""The columns that `granum predict` adds for a model from `granum fit`, and the checks on its feed."""

from typing import Any

import numpy as np
import polars as pl

from granum.auto.diagnosis import Diagnosis
from granum.auto.head import Head
from granum.auto.model import AutoModel
from granum.auto.probing import reasons
from granum.cli.rows import spelled
from granum.evaluation.drift import drift
from granum.runtime.errors import GranumError, warn
from granum.runtime.kernel import Array
from granum.table.encoded import EncodedTable
from granum.table.encoding import listing

_REASONS = 3
_LEAST_BLANK_ROWS = 5  # fewer may all lack a value by chance
_RELIED_ON = 0.005  # importance


def answers_of(
    model: AutoModel, rows: pl.DataFrame, abstain: float | None, interval: float | None, explain: bool
) -> dict[str, Any]:
    tasks, table = model.tasks_, model._encode(rows)
    columns: dict[str, Any] = {}
    if interval is not None and "regression" not in tasks:
        raise GranumError("--interval is for a model of numbers, and this one predicts classes.")
    if abstain is not None and "classification" not in tasks:
        raise GranumError("--abstain is for a model of classes. For numbers, --interval shows the doubt.")
    for place, (head, found) in enumerate(zip(model.heads_, model.diagnoses_, strict=True)):
        tail = f"_{head.name or place}" * (model.task_ in ("multilabel", "multitask"))
        predicted, codes = head.blend.predict(table), None
        if head.classes is None:
            columns[f"prediction{tail}"] = predicted
            if interval is not None and head.spread is not None:
                bounds = head.spread.interval(table.blocks, predicted, interval)
                columns |= {f"lower{tail}": bounds[:, 0], f"upper{tail}": bounds[:, 1]}
        else:
            codes, labels = head.decision.decide(predicted), head.classes.tolist()
            is_unsure = predicted[np.arange(len(codes)), codes] < (abstain or 0)
            columns[f"prediction{tail}"] = pl.Series(labels).gather(codes).scatter(np.flatnonzero(is_unsure), None)
            if model.task_ == "multilabel":
                columns[f"probability{tail}"] = predicted[:, 1]
            else:
                columns |= zip((f"probability{tail}_{spelled(label)}" for label in labels), predicted.T, strict=True)
        if explain:
            columns[f"reasons{tail}"] = _reasons(head, found, table, rows, codes)
    if not model.form_.labels:
        return columns
    marks = [columns.pop(f"prediction_{label}").fill_null(0).to_numpy() for label in model.form_.labels]
    sets = model.form_.give_back(marks, None).tolist()
    return {"prediction": sets if model.form_.delimiter else list(map(";".join, sets))} | columns


def _reasons(head: Head, found: Diagnosis, table: EncodedTable, rows: pl.DataFrame, codes: Array | None) -> pl.Series:
    positions, changes = reasons(head.blend, found.effects, table, codes)
    names, order = [table.schema.names[j] for j in positions], np.argsort(-np.abs(changes), axis=1)[:, :_REASONS]
    values = [rows[name].cast(pl.String).str.slice(0, 30).fill_null("blank").to_list() for name in names]
    form = "+z.3g" if codes is None else "+z.2f"
    lines = [
        "; ".join(f"{names[j]}={values[j][i]} ({changes[i, j]:{form}})" for j in best) for i, best in enumerate(order)
    ]
    return pl.Series(lines, dtype=pl.String)


def check_feed(model: AutoModel, rows: pl.DataFrame, fail_on_drift: bool) -> None:
    found = drift(model, rows, time=[model.time] if model.time is not None else None)
    effects = [effect for diagnosis in model.diagnoses_ for effect in diagnosis.effects]
    relied_on = {model.schema_.names[effect.column] for effect in effects if effect.importance >= _RELIED_ON}
    emptied = [
        name
        for name, column in found.columns.items()
        if column.status != "absent" and column.blank[1] == 1 and column.blank[0] ** rows.height < 1e-3
        if name in relied_on or not effects
    ]
    if emptied and rows.height >= _LEAST_BLANK_ROWS:
        raise GranumError(
            f"The model relies on {listing(emptied)}, which is blank or unreadable in all {rows.height:,} rows. Mend"
            " the file, or fit a model with --ignore."
        )
    if found.drifted and fail_on_drift:
        raise GranumError(f"{found.verdict} See granum drift.")
    if found.drifted:
        warn(f"{found.verdict} The model's scores may not hold for these rows: see granum drift.")
