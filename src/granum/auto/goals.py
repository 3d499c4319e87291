"""What the user wants predicted: the task that follows from the targets, and the form that answers go back in."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, Literal, NamedTuple

import numpy as np

from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.sampling.tasks import amounts_as_numbers, infer_task, target_called
from granum.table import targets
from granum.table.label_sets import LabelSets, as_indicator, cells_of_lists, from_delimited, from_indicators, from_lists
from granum.table.spelling import spell
from granum.table.target_table import TargetForm, open_targets
from granum.table.values import Levels, Numbers, Values

Task = Literal["classification", "regression", "multilabel", "multitask"]
Blank = Literal["unlabelled", "no-label", "class"]

BLANK_CLASS = "(blank)"
_MOST_GUESSED_CLASSES, _MOST_TARGETS = 1000, 2000
_DELIMITERS = ";|,"
_ASK_ABOUT_BLANKS = "Pass blank='unlabelled' if they are yet to be labelled, or blank={!r} if they mean {}."


@dataclass(frozen=True)
class Form:
    """How the targets came. For one column of sets of labels, `labels` names the label that each part predicts."""

    columns: TargetForm
    labels: tuple[str, ...] = ()
    delimiter: str | None = None  # if the sets were written as text, and were not lists

    def give_back(self, predicted: Sequence[Array], X: Any) -> Any:
        if not self.labels:
            return self.columns.give_back(predicted, X)
        patterns, places = np.unique(np.column_stack(predicted) == 1, axis=0, return_inverse=True)
        sets = [list(compress(self.labels, pattern)) for pattern in patterns]
        if self.delimiter is None:
            return np.fromiter((list(sets[place]) for place in places), object, len(places))
        return np.array(list(map(self.delimiter.join, sets)), object)[places]

    def check(self) -> None:
        if self.labels and self.columns.container != "column":
            raise GranumError("its labels do not match its targets")


class Goal(NamedTuple):
    name: str | None
    y: Array  # class codes or amounts
    labelled: Array
    classes: Array | None


class Goals(NamedTuple):
    task: Task
    form: Form
    parts: list[Goal]


def open_goals(y: Any, name: str | None, task: Task | None, blank: Blank | None) -> tuple[Form, list[Values], bool]:
    """The form, a column for each thing to predict, and whether those are labels."""
    one_column = TargetForm((name or 0,), "column")
    if (cells := cells_of_lists(y)) is not None and _are_sets(y, cells):
        return _of_sets(from_lists(cells), one_column, None, blank or "unlabelled")
    if y is None or task in ("classification", "regression"):
        return Form(one_column), [targets.open_target(y)], False
    given = open_targets(y)
    if len(given.columns) > _MOST_TARGETS:
        raise GranumError(f"There are {len(given.columns):,} targets. The most that are taken is {_MOST_TARGETS:,}.")
    if len(given.columns) > 1:
        are_labels = task != "multitask" and from_indicators(y) is not None
        if task == "multilabel" and not are_labels:
            raise GranumError("task='multilabel' needs columns of 0 and 1, or one column of delimited labels.")
        return Form(given.form), list(given.columns), are_labels
    column, one_column = given.columns[0], TargetForm((name or given.form.names[0],), "column")
    if isinstance(column, Levels) and (delimiter := _delimiter(column, task == "multilabel")) is not None:
        if blank is None and (n_blank := int(targets.null_labels(column).sum())):
            raise GranumError(
                f"{target_called(name)} holds labels with {delimiter.strip()!r} between them, and {n_blank:,} blanks. "
                + _ASK_ABOUT_BLANKS.format("no-label", "that no label applies")
            )
        return _of_sets(from_delimited(column, delimiter), one_column, delimiter, blank or "unlabelled")
    if task is not None:
        raise GranumError(f"task={task!r} needs several targets, but {target_called(name).lower()} is one column.")
    return Form(one_column), [column], False


def encode_goals(form: Form, columns: list[Values], are_labels: bool, task: Task | None, blank: Blank | None) -> Goals:
    names = [name if isinstance(name, str) else None for name in form.labels or form.columns.names]
    if are_labels:
        return Goals("multilabel", form, [_label(*pair, blank) for pair in zip(names, columns, strict=True)])
    if len(columns) > 1:
        return Goals("multitask", form, [_goal(*pair, None, blank) for pair in zip(names, columns, strict=True)])
    goal = _goal(names[0], columns[0], task, blank)
    return Goals("regression" if goal.classes is None else "classification", form, [goal])


def _are_sets(y: Any, cells: list[Any]) -> bool:
    """A plain list of lists of one length is a table of targets, unless it holds only names."""
    if not isinstance(y, list | tuple) or len({len(cell) if cell is not None else -1 for cell in cells}) > 1:
        return True
    return isinstance(cells[0], set | frozenset) or (len(cells[0]) > 1 and all(isinstance(x, str) for x in cells[0]))


def _of_sets(
    sets: LabelSets, columns: TargetForm, delimiter: str | None, blank: Blank
) -> tuple[Form, list[Values], bool]:
    if not 0 < len(sets.names) <= _MOST_TARGETS:
        raise GranumError(
            f"The target has {len(sets.names):,} different labels. From 1 to {_MOST_TARGETS:,} are taken."
        )
    gaps = ~sets.labelled if blank == "unlabelled" else None
    marks = sets.members.astype(np.int8).T.toarray()
    return Form(columns, sets.names, delimiter), [Numbers(column, gaps) for column in marks], True


def _delimiter(column: Levels, wanted: bool) -> str | None:
    """Classes may have a comma in their names too. Labels are parts that recur, alone and in other company."""
    cells = list(compress(spell(column.values), column.counts()))
    for mark in _DELIMITERS:
        sets = [set(map(str.strip, cell.split(mark))) for cell in cells]
        if not (joined := [labels for labels in sets if len(labels) > 1]):
            continue
        uses, alone = Counter(label for labels in sets for label in labels), {min(s) for s in sets if len(s) == 1}
        parts = set().union(*joined)
        recur = sum(uses[label] > 1 for label in parts) >= len(parts) / 2
        vary = len(alone & parts) >= 2 or (len(set(map(len, sets))) > 1 and len(uses) < len(sets))
        if wanted or (
            recur and vary and not any(re.fullmatch(r"\W*[\d.,]+\W*", cell) for cell in cells if "," in cell)
        ):
            return mark + " " * any(mark + " " in cell for cell in cells)
    return _DELIMITERS[0] if wanted else None


def _label(name: str | None, values: Values, blank: Blank | None) -> Goal:
    marks = as_indicator(values)
    assert marks is not None
    labelled = ~np.isnan(marks)
    if blank is None and not labelled.all() and not (marks == 0).any():
        raise GranumError(
            f"{target_called(name)} holds only 1 and blanks. " + _ASK_ABOUT_BLANKS.format("no-label", "that it is 0")
        )
    kind = values.values.dtype if isinstance(values, Numbers) else np.int64
    labelled |= blank in ("no-label", "class")
    return Goal(name, (marks == 1).astype(np.int32), labelled, np.arange(2).astype(kind))


def _goal(name: str | None, values: Values, task: Task | None, blank: Blank | None) -> Goal:
    called, labelled = target_called(name), ~targets.null_labels(values)
    if not labelled.any():
        raise GranumError(f"{called} is blank in every row, so there is nothing to learn.")
    known, blank_is_class = values if labelled.all() else values.take(labelled), blank in ("no-label", "class")
    if (task or infer_task(known, name)) == "regression":
        if blank_is_class and not labelled.all():
            raise GranumError(f"{called} is a number, so its blanks cannot be a class. Fill them, or leave blank= out.")
        y = np.zeros(len(labelled))
        y[labelled] = targets.encode_numbers(amounts_as_numbers(known))
        return Goal(name, y, labelled, None)
    codes, classes = targets.encode_labels(known)
    y = np.full(len(labelled), len(classes) if blank_is_class else 0, np.int32)
    y[labelled], first = codes, classes.tolist()[0]
    if blank_is_class and not labelled.all():
        classes, labelled = np.array([*spell(classes.tolist()), BLANK_CLASS], object), np.ones_like(labelled)
    if len(classes) < 2 and blank is None and not labelled.all():
        raise GranumError(
            f"{called} has one class, {first!r}, and {np.sum(~labelled):,} blanks. Pass blank='class' if a blank is the"
            " other class. If they are yet to be labelled, label some rows of another class first."
        )
    if len(classes) < 2:
        raise GranumError(f"{called} has only one class, {first!r}. It needs two or more.")
    if task is None and (len(classes) > _MOST_GUESSED_CLASSES or len(classes) > max(20, len(codes) / 2)):
        raise GranumError(
            f"{called} has {len(classes):,} different values in {len(codes):,} rows, such as {first!r:.50}. If they are"
            " numbers, remove any unit from the cells; if they are classes, pass task='classification'."
        )
    return Goal(name, y, labelled, classes)
