"""The outcomes of rows that have several labels, or several targets."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from granum.evaluation.outcomes import Amounts, Answers, Classes, Outcome, Scored
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.sampling.intervals import Measure
from granum.sampling.scores import label_measures
from granum.table.encoding import listing
from granum.table.label_sets import LabelSets, cells_of_lists, from_indicators, from_lists
from granum.table.schema import position_name
from granum.table.source import Source, open_table


class Labels(Outcome):
    """Its answers are whether each row got one, and sparse indicators."""

    task = "multilabel"

    def __init__(self, truth: LabelSets, delimiter: str | None = None) -> None:
        self.truth, self.labelled, self.delimiter = truth, truth.labelled, delimiter

    def read(self, predicted: Any) -> Answers:
        if self.delimiter is not None:
            predicted = [text.split(self.delimiter) for text in predicted]
        is_listed = isinstance(predicted, list | tuple) and self.truth.form == "lists"
        cells = predicted if is_listed else cells_of_lists(predicted)
        if cells is None and getattr(predicted, "ndim", 2) == 1:
            if any(cell is not None for cell in predicted):
                raise GranumError("y has several labels for each row, but the model predicts one. Pass one column.")
            cells = list(predicted)
        said = from_indicators(predicted) if cells is None else from_lists(cells)
        if said is None:
            raise GranumError("y has labels, but the model predicts values other than 0 and 1.")
        said = self._matched(said)
        return said.labelled, said.members, said.unknown

    def _matched(self, said: LabelSets) -> LabelSets:
        truth, forms = self.truth, (self.truth.form, said.form)
        if "matrix" in forms and forms != ("matrix", "lists"):
            if len(said.names) != len(truth.names):
                raise GranumError(
                    f"The model predicts {len(said.names)} labels, but y has {len(truth.names)}. Pass y as indicator"
                    " columns, one for each label of the model."
                )
            return replace(said, names=truth.names)
        if extra := [name for name in said.names if name not in set(truth.names)]:
            if truth.form != "lists":
                raise GranumError(f"The model predicts the labels {listing(extra)}, which y has no column for.")
            self.truth = truth.under([*truth.names, *extra])
        return said.under(self.truth.names)

    def for_fitting(self, rows: Array) -> Array:
        return self.truth.members[rows].astype(np.int8).toarray()

    def complete(self) -> Array:
        return self.labelled & (self.truth.unknown.sum(axis=1) == 0)

    def answered(self, answers: Answers) -> Array:
        return answers[0]

    def _measures(self, rows: Array, answers: Answers, weights: Array | None) -> dict[str, Measure]:
        truth = self.truth.take(rows)
        return label_measures(truth.members, answers[1], weights, (truth.unknown + answers[2]).sign())


class Targets(Outcome):
    """Its answers are a code or a number for each target. A score's name starts with its target's."""

    task = "multitask"

    def __init__(self, truth: Source, parts: Sequence[Amounts | Classes]) -> None:
        self.names = truth.names or tuple(map(position_name, range(truth.n_columns)))
        self.parts, self.is_named = parts, truth.names is not None
        self.labelled = np.logical_or.reduce([part.labelled for part in parts])

    def read(self, predicted: Any) -> Answers:
        if getattr(predicted, "ndim", 2) == 1:
            raise GranumError(f"y has {len(self.parts)} columns, but the model predicts one target. Pass only that.")
        said = open_table(predicted)
        places: Sequence[int] = range(said.n_columns)
        if said.names and self.is_named:
            if missing := [name for name in self.names if name not in said.names]:
                raise GranumError(f"The model does not predict {listing(missing)}, only {listing(said.names)}.")
            places = list(map(said.names.index, self.names))
        if len(places) != len(self.parts):
            raise GranumError(f"The model predicts {len(places)} targets, but y has {len(self.parts)}.")
        return tuple(part.read(said.column(place))[0] for part, place in zip(self.parts, places, strict=True))

    def for_fitting(self, rows: Array) -> Array:
        columns = [part.for_fitting(rows) for part in self.parts]
        is_mixed = len({column.dtype.kind in "biuf" for column in columns}) > 1
        return np.column_stack([column.astype(object) if is_mixed else column for column in columns])

    def complete(self) -> Array:
        return np.logical_and.reduce([part.labelled for part in self.parts])

    def score(self, rows: Array, answers: Answers, weights: Array | None) -> dict[str, Scored]:
        return {
            f"{target}: {name}": scored
            for target, part, said in zip(self.names, self.parts, answers, strict=True)
            for name, scored in part.score(rows, (said, None, None), weights).items()
        }

    def notes(self) -> list[str]:
        return [f"{name}: {note}" for name, part in zip(self.names, self.parts, strict=True) for note in part.notes()]
