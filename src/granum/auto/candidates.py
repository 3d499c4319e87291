"""The families of learners that suit a table's shape, and the settings that each may try."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, replace
from inspect import signature
from typing import Any, Self

import numpy as np
from sklearn.base import clone

import granum
from granum.auto.target import Target
from granum.learners.base import Classifier, Regressor
from granum.learners.boosting import GradientBoostingClassifier, GradientBoostingRegressor
from granum.learners.forest import RandomForestClassifier, RandomForestRegressor
from granum.learners.kernel_machine import scaled_gamma
from granum.learners.linear import LogisticRegression, Ridge
from granum.learners.mlp import MLPClassifier, MLPRegressor
from granum.learners.naive_bayes import NaiveBayes
from granum.learners.neighbor_votes import KNeighborsClassifier, KNeighborsRegressor
from granum.learners.svm import SVC, SVR
from granum.learners.transductive import TransductiveSVC
from granum.meta.self_training import SelfTrainingClassifier
from granum.runtime.errors import GranumError
from granum.table.encoding import listing, suggestion
from granum.table.scaling import summarize

Ladders = dict[str, tuple[Any, ...]]

_ROUNDS = (30, 50, 80, 120, 180, 270, 400, 600, 900, 1350, 2000)
_BOOSTING_COST = 4e9
_MANY_TARGETS = 20


@dataclass(frozen=True, eq=False)
class Family:
    """Tuning starts at the value `start` of each ladder, and steps along one ladder after another while it gains."""

    name: str
    template: Any
    ladders: Ladders
    start: tuple[int, ...]
    semi_supervised: bool = False
    chosen: bool = False  # whether the user asked for it
    as_it_is: bool = False  # whether it is the model, with no blending or calibration


@dataclass(frozen=True)
class Candidate:
    family: Family
    rungs: tuple[int, ...]

    @property
    def settings(self) -> dict[str, Any]:
        return {
            name: values[rung] for (name, values), rung in zip(self.family.ladders.items(), self.rungs, strict=True)
        }

    def stepped(self, ladder: int, step: int) -> Self | None:
        rung, values = self.rungs[ladder] + step, list(self.family.ladders.values())[ladder]
        if not 0 <= rung < len(values):
            return None
        return replace(self, rungs=(*self.rungs[:ladder], rung, *self.rungs[ladder + 1 :]))

    def learner(self) -> Any:
        learner = copy(self.family.template)  # `clone` would take longer than a small fit
        vars(learner).update(self.settings)
        return learner


def _family(name: str, template: Any, **ladders: tuple[tuple[Any, ...], int]) -> Family:
    """Each ladder comes with the rung to start at."""
    values = {key: rungs for key, (rungs, _) in ladders.items()}
    return Family(name, template, values, tuple(start for _, start in ladders.values()))


def chosen_family(learner: Any, settings: Mapping[str, Any], target: Target, seed: int) -> Family:
    learner = learner_named(learner, bool(target.n_classes), seed) if isinstance(learner, str) else clone(learner)
    known = list(learner.get_params())
    if (wrong := next((name for name in settings if name not in known), None)) is not None:
        hint = suggestion(str(wrong), known) or f" It has {listing(known)}."
        raise GranumError(f"{type(learner).__name__} has no parameter {wrong!r}.{hint}")
    learner.set_params(**settings)
    if isinstance(learner, Classifier) != bool(target.n_classes):
        holds = "classes" if target.n_classes else "numbers"
        raise GranumError(f"learner is a {type(learner).__name__}, but the target holds {holds}. Pass task= if not.")
    # A classifier without probabilities gets them from its margins, as a blend of one.
    as_it_is = not target.n_classes or hasattr(learner, "predict_proba")
    return Family(type(learner).__name__, learner, {}, (), learner._takes_unlabelled, chosen=True, as_it_is=as_it_is)


def learner_named(name: str, of_classes: bool, seed: int) -> Any:
    """Letter case, separators and the ending Classifier or Regressor do not matter."""
    kind, ending = (Classifier, "Classifier") if of_classes else (Regressor, "Regressor")
    wanted = "".join(filter(str.isalnum, name.lower()))
    for public in granum.__all__:
        if public.lower() in (wanted, wanted + ending.lower()) and _is_learner(public, (Classifier, Regressor)):
            learner = getattr(granum, public)()
            return learner.set_params(random_state=seed) if "random_state" in vars(learner) else learner
    names = [public for public in granum.__all__ if _is_learner(public, kind)]
    raise GranumError(f"There is no learner {name!r}.{suggestion(name, names) or f' Some are {listing(names)}.'}")


def _is_learner(name: str, kind: Any) -> bool:
    found = getattr(granum, name)
    if not (isinstance(found, type) and issubclass(found, kind)):
        return False
    return all(parameter.default is not parameter.empty for parameter in signature(found).parameters.values())


def suited_families(target: Target, seed: int, n_targets: int, hurried: bool) -> list[Family]:
    """In the order of trial: those that most often win come first, so that weak ones are seen to be weak.

    The limits are on rough counts of a fit's operations, and keep each family to some seconds.
    """
    if np.ptp(target.y[target.labelled]) == 0:
        return []
    blocks, n_rows, n_classes = target.table.blocks, target.n_labelled, target.n_classes
    n_dense = sum(blocks.widths[:2])
    n_entries = 0 if blocks.sparse is None else blocks.sparse.nnz / blocks.n_rows
    width = blocks.widths[0] + int(blocks.n_levels.clip(max=100).sum()) + n_entries  # with categories spread out
    pair_cost = n_rows**2 * (width + 30) * n_targets
    families = _boosting(target, seed, n_dense + n_entries, n_targets, hurried)
    if n_classes:
        logistic = LogisticRegression(tol=1e-3)
        families.append(_family("logistic regression", logistic, C=((0.001, 0.01, 0.1, 1, 10, 100), 2)))
    else:
        families.append(_family("ridge", Ridge(), alpha=((1000, 100, 10, 1, 0.1), 2)))
    if n_targets > _MANY_TARGETS:
        return families[-1:] if n_rows < 1000 else families
    if pair_cost < (2e10 if n_classes > 2 or n_targets > 1 else 4e9):
        families.append(_kernel_machine(target))
    if n_rows * (n_dense + n_entries) * n_targets < (2e7 if n_classes else 5e6):
        kind, share = (RandomForestClassifier, "sqrt") if n_classes else (RandomForestRegressor, 0.4)
        forest = kind(100, min_samples_split=max(2, n_rows // 4000), max_features=share, random_state=seed)
        families.append(_family("forest", forest))
    if n_rows > 5000 and n_rows * (width + 100) * n_targets < 2e7:
        network: Any = MLPClassifier if n_classes else MLPRegressor
        options = {"learning_rate_init": 0.003, "max_iter": 60, "n_iter_no_change": 5, "random_state": seed}
        families.append(_family("network", network((128, 64), **options)))
    if n_rows >= 50 and pair_cost < 4e10:
        neighbours = KNeighborsClassifier if n_classes else KNeighborsRegressor
        families.append(_family("neighbours", neighbours(weights="distance"), n_neighbors=((4, 10, 25), 1)))
    if n_classes:
        families.append(_family("naive Bayes", NaiveBayes()))
    if n_classes and n_rows < blocks.n_rows:
        families += _semi_supervised(n_rows, blocks.n_rows * (width + 30) * n_classes * n_targets, seed)
    return families


def _boosting(target: Target, seed: int, n_cells: float, n_targets: int, hurried: bool) -> list[Family]:
    n_rows, n_classes = target.n_labelled, target.n_classes
    round_cost = (n_classes if n_classes > 2 else 1) * (n_rows + 3000) * (n_cells + 10) * n_targets
    boosting: Any = GradientBoostingClassifier if n_classes else GradientBoostingRegressor
    options = {
        "learning_rate": 0.12 if round_cost > 2e6 or n_classes > 2 else 0.04 if n_rows > 5000 else 0.07,
        "max_leaf_nodes": int(np.clip(n_rows**0.5 / 4, 6, 127 if n_classes < 3 else 20)),
        "min_samples_leaf": int(np.clip(n_rows**0.5 / 10, 2, 20)),
        "max_features": 0.4 if n_cells > 4 else 0.7,
        "max_bins": 255 if n_rows > 2500 else 63,
        "l2_regularization": 1.0,
        "random_state": seed,
    } | ({"loss": "absolute_error"} if target.absolute else {})
    most = _BOOSTING_COST / round_cost
    # Few rows of classes are soon told apart, and further rounds only make boosting surer of them.
    rounds = tuple(count for count in _ROUNDS if count <= max(min(most, n_rows) if n_classes else most, 120))
    if most < 270:
        options["learning_rate"] = 0.2
    families = [_family("boosting", boosting(**options), n_estimators=(rounds, 1))]
    if hurried and round_cost > 1e5:  # so that there is a model early
        quick = options | {"n_estimators": 12, "learning_rate": 0.4, "max_leaf_nodes": 16, "max_bins": 63}
        families.insert(0, _family("quick boosting", boosting(**quick)))
    return families


def _kernel_machine(target: Target) -> Family:
    gamma = scaled_gamma(target.table.matrix(target.weights, standardize=True)[1], target.weights)
    unit = 1.0 if target.n_classes else float(summarize(target.y[target.labelled, None], None)[2][0])
    machine = SVC(tol=0.01) if target.n_classes else SVR(tol=0.01 * unit, epsilon=0.05 * unit)
    gammas, costs = tuple(gamma * 3.0**power for power in range(-2, 3)), tuple(unit * c for c in (0.3, 1, 3, 10, 30))
    return _family("kernel machine", machine, gamma=(gammas, 2), C=(costs, 2))


def _semi_supervised(n_labelled: int, cost: float, seed: int) -> list[Family]:
    learners: dict[str, Any] = {}
    if cost < 2e8 and n_labelled < 20_000:  # with more labels than that, unlabelled rows have little to add
        learners["self-training"] = SelfTrainingClassifier(LogisticRegression(tol=1e-3), max_iter=5)
        learners["transductive SVM"] = TransductiveSVC(tol=1e-3, random_state=seed)
    return [Family(name, learner, {}, (), semi_supervised=True) for name, learner in learners.items()]
