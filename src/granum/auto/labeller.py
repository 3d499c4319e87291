"""Choosing a learner for a partly labelled table, and finding out how far its labels can be trusted."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from sklearn.base import clone

from granum.auto.telltales import telltale_columns
from granum.engines.convex.linear.model import Lines
from granum.engines.convex.voting import fit_temperature, probabilities
from granum.learners.forest import RandomForestClassifier
from granum.learners.parameters import OneOf, Real, Rule
from granum.learners.transductive import TransductiveSVC
from granum.learners.unlabelled import UNLABELLED, SemiSupervised
from granum.meta.members import Estimator
from granum.meta.self_training import SelfTrainingClassifier, SemiSupervisedWrapper
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.runtime.progress import Progress
from granum.runtime.seeds import RandomState, generator, root_seed
from granum.sampling.out_of_fold import out_of_fold
from granum.sampling.partitioning import deal
from granum.table.encoded import EncodedTable
from granum.table.encoding import Roles

_FOLDS, _ENOUGH_TEST_ROWS = 5, 5000
_MOST_UNLABELLED = 20_000  # to learn from; all get a label
_MOST_CLASSES = 1000
_LEAST_PROBABILITY = 0.005  # a forest's zero is not that certain
_TEXT_COST = 10.0  # a row of word weights has unit length, and so needs a higher C than a row of many numbers


@dataclass(frozen=True)
class Trial:
    """A learner's answers for the labelled rows, each made while that row's label was hidden."""

    name: str
    template: Any
    uses_unlabelled: bool
    rows: Array
    deficits: Array  # (rows, classes): the log probabilities, less the row's highest
    is_right: Array

    @property
    def accuracy(self) -> float:
        return float(self.is_right.mean())


class Labeller(SemiSupervisedWrapper):
    """Its fit leaves a class and a confidence for each unlabelled row. `machine_label` documents the parameters."""

    _rules: ClassVar[dict[str, Rule]] = {
        "estimator": Estimator("classifier") | OneOf(None),
        "min_confidence": Real(minimum=0, maximum=1),
    }

    estimator: Any
    min_confidence: float
    random_state: RandomState

    def __init__(
        self,
        estimator: Any,
        min_confidence: float,
        unlabeled: str | float | None,
        roles: Roles,
        random_state: RandomState,
        n_jobs: int | None,
    ) -> None:
        self._keep(locals())

    def _templates(self) -> list[Any]:
        return [TransductiveSVC() if self.estimator is None else self.estimator]

    def _candidates(self, table: EncodedTable, seed: int) -> Mapping[str, SemiSupervised]:
        """Each is a plain supervised learner when it is given only the labelled rows."""
        if (given := self.estimator) is not None:
            return {type(given).__name__: given if isinstance(given, SemiSupervised) else SelfTrainingClassifier(given)}
        widths = table.blocks.widths
        svm = TransductiveSVC(C=_TEXT_COST if widths[2] and widths[0] + widths[1] < 10 else 1.0, random_state=seed)
        forest = SelfTrainingClassifier(RandomForestClassifier(random_state=seed), max_iter=2)
        return {"linear SVM": svm, "random forest": forest}

    def _fit(self, table: EncodedTable, y: Array, weights: Array | None) -> None:
        seed, known, unknown = root_seed(self.random_state), np.flatnonzero(y >= 0), np.flatnonzero(y < 0)
        if len(self.classes_) > min(_MOST_CLASSES, max(20, len(known) / 2)):
            raise GranumError(
                f"y has {len(self.classes_):,} different values in {len(known):,} labelled rows, such as "
                f"{self.classes_.tolist()[0]!r:.50}. Machine labelling is for classes with several rows each; for "
                "amounts, use fit and predict."
            )
        helpers = np.sort(generator(seed, 0).permutation(unknown)[:_MOST_UNLABELLED])
        candidates, n_folds = self._candidates(table, seed), min(_FOLDS, len(known))
        folds = deal(y[known], n_folds, generator(seed, 1))
        n_folds = min(n_folds, math.ceil(_ENOUGH_TEST_ROWS * n_folds / len(known)))
        ways = (False, True) if len(unknown) else (False,)
        self.testable_ = len(known) > len(self.classes_)  # hiding a class's only label hides the class

        def learn(template: SemiSupervised, labelled: Array, unlabelled: Array) -> Any:
            codes = np.concatenate([y[labelled], np.full(len(unlabelled), UNLABELLED, np.int32)])
            rows = table.take(np.concatenate([labelled, unlabelled]))
            model = clone(template)._fit_encoded(rows, codes, None, self.classes_)
            progress.advance()
            return model

        def trial(name: str, uses_unlabelled: bool) -> Trial:
            def fit_and_predict(train: Array, test: Array) -> Array:
                unlabelled = np.concatenate([known[test], helpers]) if uses_unlabelled else test[:0]
                return self._deficits(learn(candidates[name], known[train], unlabelled), table.take(known[test]))

            places, deficits = out_of_fold(fit_and_predict, folds, n_folds)
            rows = known[places]
            return Trial(name, candidates[name], uses_unlabelled, rows, deficits, deficits.argmax(axis=1) == y[rows])

        with Progress("Labelling", len(candidates) * len(ways) * n_folds + 1) as progress:
            self.trials_ = [trial(name, uses_unlabelled) for uses_unlabelled in ways for name in candidates]
            best = self.best_ = max(self.trials_, key=lambda trial: trial.accuracy)
            self.model_ = learn(best.template, known, helpers if best.uses_unlabelled else helpers[:0])
        self.codes_, self.telltales_ = y, telltale_columns(table, known, unknown, generator(seed, 2))
        self._guess(table.take(unknown), best, y, generator(seed, 3))

    def _deficits(self, model: Any, table: EncodedTable) -> Array:
        scores = np.log(self._member_confidence(model, table) + _LEAST_PROBABILITY)
        return scores - scores.max(axis=1, keepdims=True)

    def _guess(self, table: EncodedTable, best: Trial, y: Array, random: np.random.Generator) -> None:
        temperature = fit_temperature(best.deficits, y[best.rows], np.ones(len(best.rows))) if self.testable_ else 1.0
        self.held_out_confidence_ = probabilities(best.deficits, temperature).max(axis=1)
        shares = probabilities(self._deficits(self.model_, table), temperature)
        self.guesses_, self.confidence_ = shares.argmax(axis=1), shares.max(axis=1)
        second, first = np.sort(shares, axis=1)[:, -2:].T
        self.ranks_ = np.empty(table.n_rows, np.int64)
        self.ranks_[np.lexsort((first - second, _is_repeat(table, random)))] = np.arange(1, table.n_rows + 1)


def _is_repeat(table: EncodedTable, random: np.random.Generator) -> Array:
    """Whether an earlier row is the same. In practice only equal rows lie equally far along a random line."""
    is_repeat = np.ones(table.n_rows, bool)
    if table.n_rows and table.blocks.n_features:
        view, matrix = table.matrix(standardize=True)
        line = Lines(np.zeros(view.n_dense), random.normal(size=(1, matrix.n_features)), np.zeros(1))
        is_repeat[np.unique(line.outputs(matrix)[0], return_index=True)[1]] = False
    return is_repeat
