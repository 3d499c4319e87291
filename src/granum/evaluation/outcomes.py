"""For each task: the truth of every row, how a model's answers are read, and how they are scored.

A model's answers are a tuple of arrays with a row each, so that those of several folds can be joined.
"""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy import sparse

from granum.learners.base import Classifier
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.sampling import scores
from granum.sampling.intervals import Measure
from granum.sampling.tasks import amounts_as_numbers
from granum.table.encoding import listing
from granum.table.spelling import spell
from granum.table.targets import encode_labels, encode_numbers, null_labels, open_target
from granum.table.values import Values

Answers = tuple[Any, ...]
NO_CLASS = -1

_FEW_ROWS = 5


class Scored(NamedTuple):
    measure: Measure
    places: Array  # of the rows that it rests on, among those that were asked about


def joined(answers: Sequence[Answers]) -> Answers:
    """A part that only some folds have, such as probabilities, is dropped."""

    def join(parts: Sequence[Any]) -> Any:
        if any(part is None for part in parts):
            return None
        return sparse.vstack(parts, format="csr") if sparse.issparse(parts[0]) else np.concatenate(parts)

    return tuple(map(join, zip(*answers, strict=True)))


def taken(answers: Answers, places: Array) -> Answers:
    return tuple(None if part is None else part[places] for part in answers)


class Outcome:
    task: ClassVar[str]
    labelled: Array  # (rows,) which can be scored

    def ask(self, model: Any, X: Any) -> Answers:
        return self.read(model.predict(X))

    def read(self, predicted: Any) -> Answers:
        raise NotImplementedError

    def for_fitting(self, rows: Array) -> Any:
        """The target in a plain form that anyone's estimators take."""
        raise NotImplementedError

    def complete(self) -> Array:
        """The rows with no blank in any target."""
        return self.labelled

    def answered(self, answers: Answers) -> Array:
        raise NotImplementedError

    def _measures(self, rows: Array, answers: Answers, weights: Array | None) -> dict[str, Measure]:
        raise NotImplementedError

    def score(self, rows: Array, answers: Answers, weights: Array | None) -> dict[str, Scored]:
        """The scores of the labelled `rows` that the model answered, and their share if it left any out."""
        asked = np.flatnonzero(self.labelled[rows])
        is_answered, found = self.answered(answers)[asked], {}
        if not is_answered.all():
            found["coverage"] = Scored(scores.share(is_answered, None if weights is None else weights[asked]), asked)
        if len(places := asked[is_answered]):
            answers = answers if len(places) == len(rows) else taken(answers, places)
            measures = self._measures(rows[places], answers, None if weights is None else weights[places])
            found |= {name: Scored(measure, places) for name, measure in measures.items()}
        return found

    def notes(self) -> list[str]:
        return []


class Amounts(Outcome):
    task = "regression"

    def __init__(self, truth: Values) -> None:
        self.labelled = ~null_labels(truth)
        self.values = np.full(len(self.labelled), np.nan)
        if self.labelled.any():
            self.values[self.labelled] = encode_numbers(amounts_as_numbers(truth.take(self.labelled)))

    def read(self, predicted: Any) -> Answers:
        values = _one_column(predicted)
        numbers = np.full(len(blank := null_labels(values)), np.nan)
        numbers[~blank] = encode_numbers(values.take(~blank))
        return (numbers,)

    def for_fitting(self, rows: Array) -> Array:
        return self.values[rows]

    def answered(self, answers: Answers) -> Array:
        return ~np.isnan(answers[0])

    def _measures(self, rows: Array, answers: Answers, weights: Array | None) -> dict[str, Measure]:
        return scores.number_measures(self.values[rows], answers[0], weights)


class Classes(Outcome):
    """Its answers are codes, and perhaps probabilities and margins. Labels match by value: 1, 1.0 and "1" are one."""

    task = "classification"

    def __init__(self, truth: Values, known: Any = None, positive: Any = None, *, as_codes: bool = False) -> None:
        """`known` are a fitted model's classes. With `as_codes`, models learn and answer in codes."""
        self.labelled, self.as_codes = ~null_labels(truth), as_codes
        if known is None and self.labelled.any():
            known = encode_labels(truth.take(self.labelled))[1]
        self.known = np.asarray(() if known is None else known)
        self.labels: list[Any] = self.known.tolist()  # and then any others that turn up
        self.codes = self._codes_of(truth)
        if self.labelled.any() and (self.codes[self.labelled] >= len(self.known)).all():
            raise GranumError(
                f"y holds labels such as {self.labels[len(self.known)]!r:.50}, and none is a class of the model:"
                f" {listing(spell(self.known.tolist()))}. Pass the column that it was fitted to predict."
            )
        self.positive = 1 if len(self.labels) == 2 else None
        if positive is not None:
            names, self.positive = spell(self.labels), int(self._places([positive])[0])
            if self.positive >= len(names):
                raise GranumError(f"positive={positive!r} is not a class. The classes are {listing(names)}.")

    def _places(self, labels: list[Any]) -> Array:
        exact = {label: place for place, label in enumerate(self.labels)}
        by_name = {name: place for place, name in enumerate(spell(self.labels))}
        places = []
        for label, name in zip(labels, spell(labels), strict=True):
            if name and label not in exact and name not in by_name:
                by_name[name] = len(self.labels)
                self.labels.append(label.item() if isinstance(label, np.generic) else label)
            places.append(exact.get(label, by_name.get(name, NO_CLASS)))
        return np.array(places, np.intp)

    def _codes_of(self, values: Values) -> Array:
        levels = values.as_levels()
        places, used = np.full(len(levels.values), NO_CLASS), np.flatnonzero(levels.counts())
        places[used] = self._places([levels.values[place] for place in used.tolist()])
        return levels.spread(places, NO_CLASS)

    def read(self, predicted: Any) -> Answers:
        return (np.asarray(predicted, np.intp) if self.as_codes else self._codes_of(_one_column(predicted)), None, None)

    def ask(self, model: Any, X: Any) -> Answers:
        X = model._encode(X) if isinstance(model, Classifier) else X  # once, with one warning
        if isinstance(getattr(model, "classes_", {}), dict):  # it has none, or some for each target
            return super().ask(model, X)
        classes = np.asarray(model.classes_)
        columns = classes.astype(np.intp) if self.as_codes else self._places(classes.tolist())
        if not hasattr(model, "predict_proba"):
            has_margins = hasattr(model, "decision_function") and columns.tolist() == [0, 1] and len(self.labels) == 2
            return super().ask(model, X)[0], None, np.ravel(model.decision_function(X)) if has_margins else None
        given = np.asarray(model.predict_proba(X), np.float64)
        codes = columns[given.argmax(axis=1)] if _takes_the_likeliest(model) else super().ask(model, X)[0]
        if not np.allclose(given.sum(axis=1)[codes != NO_CLASS], 1, atol=1e-3):  # memberships, and not probabilities
            return codes, None, None
        probabilities = np.zeros((len(given), len(self.labels)))
        probabilities[:, columns] = given
        return codes, probabilities, None

    def for_fitting(self, rows: Array) -> Array:
        codes = self.codes[rows]
        if self.as_codes:
            return codes
        return (self.known if (codes != NO_CLASS).all() else np.array([*self.labels, None], object))[codes]

    def answered(self, answers: Answers) -> Array:
        return answers[0] != NO_CLASS

    def _measures(self, rows: Array, answers: Answers, weights: Array | None) -> dict[str, Measure]:
        codes, (predicted, probabilities, margins) = self.codes[rows], answers
        measures = scores.class_measures(codes, predicted, probabilities, weights, self.positive)
        if margins is not None and codes.min() < codes.max():
            measures["roc_auc"] = scores.roc_auc(codes == 1, margins, weights)
        return measures

    def notes(self) -> list[str]:
        notes = []
        if self.positive is not None:
            notes.append(f"The positive class is {self.labels[self.positive]!r:.50}.")
        if len(strange := self.codes[self.codes >= len(self.known)]):
            names = listing(spell([self.labels[code] for code in np.unique(strange)[:11]]))
            notes.append(f"{len(strange):,} rows have a class that the model has never seen: {names}.")
        if n_rare := np.count_nonzero(np.bincount(self.codes[self.labelled], minlength=len(self.labels)) < _FEW_ROWS):
            notes.append(f"Classes with under {_FEW_ROWS} rows, too few to score: {n_rare:,} of {len(self.labels):,}.")
        return notes


def _takes_the_likeliest(model: Any) -> bool:
    kind = type(model)
    return kind.predict is Classifier.predict and kind._predict is Classifier._predict


def _one_column(predicted: Any) -> Values:
    shape: tuple[int, ...] = getattr(predicted, "shape", ())
    if len(shape) == 2 and shape[1] != 1:
        raise GranumError(f"The model predicts {shape[1]} targets, but y has one column. Pass them all.")
    return open_target(predicted.ravel() if isinstance(predicted, np.ndarray) else predicted)
