"""The families of learners that suit a table's shape, and the settings that each may try."""

from dataclasses import dataclass, replace
from typing import Any, Self

from sklearn.base import clone

from granum.auto.target import Target
from granum.learners.boosting import GradientBoostingClassifier, GradientBoostingRegressor
from granum.learners.forest import RandomForestClassifier, RandomForestRegressor
from granum.learners.kernel_machine import scaled_gamma
from granum.learners.linear import LogisticRegression, Ridge
from granum.learners.naive_bayes import NaiveBayes
from granum.learners.neighbor_votes import KNeighborsClassifier, KNeighborsRegressor
from granum.learners.svm import SVC, SVR
from granum.meta.self_training import SelfTrainingClassifier
from granum.table.scaling import summarize

Ladders = dict[str, tuple[Any, ...]]


@dataclass(frozen=True, eq=False)
class Family:
    """Tuning starts at the value `start` of each ladder, and steps along one ladder after another while it gains."""

    name: str
    template: Any
    ladders: Ladders
    start: tuple[int, ...]
    semi_supervised: bool = False


@dataclass(frozen=True)
class Candidate:
    family: Family
    rungs: tuple[int, ...]

    @property
    def settings(self) -> dict[str, Any]:
        return {name: values[rung] for (name, values), rung in zip(self.family.ladders.items(), self.rungs, strict=True)}

    def stepped(self, ladder: int, step: int) -> Self | None:
        rung, values = self.rungs[ladder] + step, list(self.family.ladders.values())[ladder]
        if not 0 <= rung < len(values):
            return None
        return replace(self, rungs=(*self.rungs[:ladder], rung, *self.rungs[ladder + 1 :]))

    def learner(self) -> Any:
        return clone(self.family.template).set_params(**self.settings)


def _family(name: str, template: Any, semi_supervised: bool = False, **ladders: tuple[tuple[Any, ...], Any]) -> Family:
    """Each ladder comes with the value to start at."""
    start = tuple(values.index(first) for values, first in ladders.values())
    return Family(name, template, {key: values for key, (values, _) in ladders.items()}, start, semi_supervised)


def _rounds(most: float) -> tuple[tuple[int, ...], int]:
    rungs = tuple(rounds for rounds in (30, 50, 80, 120, 180, 270, 400, 600, 900, 1350, 2000) if rounds <= max(most, 80))
    return rungs, rungs[1]


def suited_families(target: Target, seed: int) -> list[Family]:
    """In the order of trial: those that most often win come first, so that weak ones are seen to be weak."""
    blocks, n_rows, n_classes = target.table.blocks, target.n_labelled, target.n_classes
    n_dense, n_outputs = sum(blocks.widths[:2]), n_classes if n_classes > 2 else 1
    stored = n_dense + (0 if blocks.sparse is None else blocks.sparse.nnz / blocks.n_rows)  # cells in a row
    width = blocks.widths[0] + int(blocks.n_levels.clip(max=100).sum()) + stored - n_dense  # once categories are spread
    round_cost = n_outputs * (n_rows + 1500) * (stored + 10)
    boosting = GradientBoostingClassifier if n_classes else GradientBoostingRegressor
    options: dict[str, Any] = {"random_state": seed}
    if target.absolute:
        options["loss"] = "absolute_error"
    leaves = int(min(max(n_rows**0.5 / 4, 6), 127))
    rate = 0.05 if round_cost < 2e6 else 0.1 if round_cost < 2e8 else 0.2
    families = [
        _family(
            "boosting",
            boosting(
                learning_rate=rate,
                max_leaf_nodes=leaves,
                min_samples_leaf=int(min(max(n_rows**0.5 / 6, 2), 20)),
                max_features=0.4 if n_dense > 4 else 0.7,
                max_bins=255 if n_rows > 2500 else 63,
                l2_regularization=1.0,
                **options,
            ),
            n_estimators=_rounds(3e9 / round_cost),
        )
    ]
    if n_classes:
        families.append(_family("logistic regression", LogisticRegression(tol=1e-3), C=((0.001, 0.01, 0.1, 1, 10, 100), 0.1)))
    else:
        families.append(_family("ridge", Ridge(), alpha=((1000, 100, 10, 1, 0.1), 10)))
    if n_rows**2 * (width + 30) < (2e10 if n_classes > 2 else 4e9):
        gammas = tuple(factor * _gamma(target) for factor in (0.11, 0.33, 1, 3, 9))
        spread = 1.0 if n_classes else _spread(target)
        costs = tuple(cost * spread for cost in (0.3, 1, 3, 10, 30))
        machine = SVC(tol=0.01) if n_classes else SVR(tol=0.01 * spread, epsilon=0.05 * spread)
        families.append(_family("kernel machine", machine, gamma=(gammas, gammas[2]), C=(costs, costs[2])))
    if n_rows * stored < 2e7:
        forest = RandomForestClassifier if n_classes else RandomForestRegressor
        families.append(
            _family(
                "forest",
                forest(100, min_samples_split=max(2, n_rows // 4000), max_features="sqrt" if n_classes else 0.4, random_state=seed),
            )
        )
    if n_rows**2 * (width + 30) < 4e10 and n_rows >= 50:
        neighbours = KNeighborsClassifier if n_classes else KNeighborsRegressor
        families.append(_family("neighbours", neighbours(weights="distance"), n_neighbors=((4, 10, 25), 10)))
    if n_classes:
        families.append(_family("naive Bayes", NaiveBayes()))
    return families


def _gamma(target: Target) -> float:
    return scaled_gamma(target.table.matrix(target.weights, standardize=True)[1], target.weights)


def _spread(target: Target) -> float:
    return float(summarize(target.y[target.labelled, None], None)[2][0]) or 1.0
