"""Whether a target holds classes or numbers."""

from collections.abc import Mapping
from typing import Literal

import numpy as np

from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.table.columns import Column, NumberColumn
from granum.table.names import _words
from granum.table.roles import infer_column
from granum.table.spelling import TRUTHS, read_numbers, spell
from granum.table.targets import null_labels
from granum.table.values import Levels, Numbers, Times, Values

Task = Literal["classification", "regression"]

_MOST_CODES = 10  # without a name that says they are classes
_ROWS_FOR_A_CLASS = 3  # on average; with fewer, the values are hardly shared
_CLASS_WORDS = {"class", "label", "category", "type", "kind", "code", "species", "digit", "status", "cluster", "group"}
_AMOUNT_WORDS = {
    *("count", "counts", "number", "n", "total", "quantity", "qty", "amount", "price", "cost", "sales", "revenue"),
    *("salary", "age", "years", "months", "weeks", "days", "hours", "minutes", "seconds", "duration", "units"),
}


def infer_task(labels: Values, name: str | None) -> Task:
    """The task for a target with no blanks. Whole numbers go by the column's name, and else by how they are spread."""
    if isinstance(labels, Times):
        raise GranumError(f"{target_called(name)} holds dates. Predict a number, such as days from a start, instead.")
    if isinstance(labels, Levels):
        strings = spell(labels.values)
        if _as_feature(labels).role != "number" or set(map(str.lower, strings)) <= TRUTHS.keys():
            return "classification"
        numbers = labels.spread(read_numbers(strings), np.nan)
        if np.isnan(numbers).any():  # a word is one of a few classes, or a stray among many numbers
            return "classification" if np.count_nonzero(labels.counts()) <= _MOST_CODES else "regression"
    else:
        numbers = labels.values
    if numbers.dtype.kind == "f" and not (numbers == np.rint(numbers)).all():
        return "regression"
    return "classification" if _are_codes(*np.unique(numbers, return_counts=True), _words(name or "")) else "regression"


def task_of(labels: Values, name: str | None) -> Task:
    """The same for a target that may have blanks."""
    labelled = ~null_labels(labels)
    return infer_task(labels.take(labelled), name) if labelled.any() else "regression"


def amounts_as_numbers(labels: Values) -> Values:
    """Text such as $1,200.50 as the numbers that it would be in a feature. Other labels stay as they are."""
    if isinstance(labels, Levels) and isinstance(column := _as_feature(labels), NumberColumn) and column.decimal:
        numbers = np.empty((len(labels.codes), 1))
        if column.write(labels, numbers) is None and not column.offset:
            return Numbers(numbers[:, 0])
    return labels


def _as_feature(labels: Levels) -> Column:
    return infer_column("", labels, None, False, None, max_words=1)[0]


def name_of(column: object) -> str | None:
    """The name of a series, or of a table's only column."""
    names = column.keys() if isinstance(column, Mapping) else getattr(column, "column_names", None)
    names = list(getattr(column, "columns", ()) if names is None else names)
    name = names[0] if len(names) == 1 else None if names else getattr(column, "name", None)
    return name if isinstance(name, str) and name else None


def target_called(name: str | None) -> str:
    return "The target" if name is None else f"The target {name!r}"


def _are_codes(values: Array, counts: Array, words: list[str]) -> bool:
    if len(values) <= 2:
        return True
    if words[-1] in _CLASS_WORDS and words[0] not in _AMOUNT_WORDS:
        return True
    if _AMOUNT_WORDS.intersection(words) or (len(words) > 1 and words[0] == "num"):
        return False
    is_few = len(values) <= _MOST_CODES and counts.sum() >= _ROWS_FOR_A_CLASS * len(values)
    return bool(is_few) and not _fall_off_like_counts(values, counts)


def _fall_off_like_counts(values: Array, counts: Array) -> bool:
    """Neighbouring integers with one peak and a thin tail. The frequencies of class codes have no reason to do that."""
    if len(values) < 5 or float(values[-1]) - float(values[0]) > 2 * len(values):
        return False
    peak = counts.argmax()
    steps = np.diff(counts) * np.where(np.arange(len(counts) - 1) < peak, 1, -1)
    noise = 2 * np.sqrt(counts[1:] + counts[:-1])
    return bool((steps > -noise).all() and counts[-1] < 0.2 * counts[peak])
