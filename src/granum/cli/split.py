"""`granum split`."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from granum.cli.options import FileOptions, column_named, rows_named_after
from granum.cli.terminal import brief, show, show_json, show_table
from granum.runtime.errors import GranumError

if TYPE_CHECKING:
    import polars as pl

_CLASSES_SHOWN = 20


def split(
    file: Path,
    /,
    *,
    target: list[str] | None = None,
    test_size: float = 0.3,
    by: Literal["auto", "class", "subclass", "labels", "quantile", "random", "draw", "fixed", "group", "time"] = "auto",
    group: str | None = None,
    time: str | None = None,
    subclass: str | None = None,
    train: Path | None = None,
    test: Path | None = None,
    seed: int = 0,
    json: bool = False,
    reading: FileOptions = FileOptions(),  # noqa: B008
) -> None:
    """Divide the rows of a file, as they were, into a training file and a test file.

    Parameters
    ----------
    file
        A table (CSV, Excel, Parquet, JSON Lines, ARFF or svmlight), or - for standard input.
    target
        The column to keep in proportion. Rows where it is blank are for training. Can be repeated.
    test_size
        The share of the labelled rows to test on, or their number.
    by
        The kind of split. By default it follows from --time, --group and the target.
    group
        A column. Rows that share a value stay on one side.
    time
        A column of dates or numbers. The test rows are all later than the training rows.
    subclass
        A column of sub-classes to keep in proportion within each class.
    train
        The training rows, as .csv, .tsv or .parquet. By default FILE-train.csv, in the current folder.
    test
        The test rows. By default FILE-test.csv.
    seed
        The seed of all random choices.
    json
        Print the result as JSON.
    """
    from granum.cli.rows import check_rows_output, writing_rows
    from granum.sampling.splits import split_rows
    from granum.sampling.strata import Wishes

    outputs = {"train": train or rows_named_after(file, "train"), "test": test or rows_named_after(file, "test")}
    for side, output in outputs.items():
        check_rows_output(output, [file], f"--{side}")
    if len(set(map(os.path.realpath, outputs.values()))) < 2:
        raise GranumError("--train and --test must name two different files.")
    rows = reading.read(file, keep_cells=True)
    table, cells = rows.table, rows.cells
    assert cells is not None
    targets = list(dict.fromkeys(column_named(name, table.columns, "--target") for name in target or ()))
    given = (("--group", group), ("--time", time), ("--subclass", subclass))
    keys: Any = [None if name is None else column_named(name, table.columns, option) for option, name in given]
    size = int(test_size) if test_size >= 1 and test_size.is_integer() else test_size
    sides = dict(zip(outputs, split_rows(table, targets or None, size, Wishes(by, *keys), seed), strict=True))
    # Neither file takes its place until both are written, so that old and new halves are never mixed.
    with (
        writing_rows(replace(rows, cells=cells[sides["train"]]), [], outputs["train"]),
        writing_rows(replace(rows, cells=cells[sides["test"]]), [], outputs["test"]),
    ):
        pass
    found = {
        side: {"file": str(outputs[side]), "rows": len(chosen), **_balance(table, targets, keys[0], chosen)}
        for side, chosen in sides.items()
    }
    show_json(found) if json else _show(found["train"], found["test"])


def _balance(table: "pl.DataFrame", targets: list[str], group: str | None, rows: Any) -> dict[str, Any]:
    """For each target, the side's rows of each class, or its mean."""
    import numpy as np

    from granum.evaluation.outcomes import Amounts
    from granum.sampling.keys import column_of, group_codes, sorted_codes
    from granum.sampling.tasks import task_of
    from granum.table.spelling import spell
    from granum.table.values import Times

    found: dict[str, Any] = {"targets": {}}
    if group is not None:
        found["groups"] = len(np.unique(group_codes(column_of(table, group, "--group"))[rows]))
    for name in targets:
        values = column_of(table, name, "--target")
        codes, labels = sorted_codes(values)
        blank, *counts = np.bincount(codes[rows] + 1, minlength=len(labels) + 1).tolist()
        found["targets"][name] = own = {"blank": blank}
        if isinstance(values, Times) or blank == len(rows):
            continue
        if task_of(values, name) == "regression":
            own["mean"] = float(np.nanmean(Amounts(values).values[rows]))
        else:
            own["classes"] = dict(zip(spell(labels), counts, strict=True))
    return found


def _show(train: dict[str, Any], test: dict[str, Any]) -> None:
    from granum.evaluation.printing import figure

    def counts(name: str, one: int, other: int) -> tuple[str, ...]:
        return name, f"{one:,}", f"{other:,}", f"{other / (one + other):.1%}"

    lines = [counts(name, train[name], test[name]) for name in ("rows", "groups") if name in train]
    for name, one in train["targets"].items():
        other, called = test["targets"][name], brief(name, 30)
        classes = one.get("classes", {})
        if len(train["targets"]) > 1 and (set(classes) == {"0", "1"} or set(classes) == {"false", "true"}):
            classes = dict([max(classes.items())])
        for label, count in classes.items():
            lines.append(counts(f"{called} = {brief(label, 30)}", count, other.get("classes", {}).get(label, 0)))
        if "mean" in one and "mean" in other:
            lines.append((f"mean {called}", figure(one["mean"]), figure(other["mean"]), ""))
        if one["blank"] or other["blank"]:
            lines.append(counts(f"{called} is blank", one["blank"], other["blank"]))
    show_table([("", "train", "test", "test share"), *lines[: _CLASSES_SHOWN + 1]], numbers_from=1)
    if (n_hidden := len(lines) - _CLASSES_SHOWN - 1) > 0:
        show(f"  and {n_hidden:,} more; --json has them all")
    show()
    show(f"Train  {train['file']}")
    show(f"Test   {test['file']}")
