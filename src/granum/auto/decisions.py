"""From probabilities to a class, when the user's mistakes do not all cost the same."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.table.encoding import listing
from granum.table.spelling import spell


@dataclass(frozen=True)
class Decision:
    """The class of least expected cost; or `positive` from a probability of `threshold`; or else the likeliest."""

    positive: int | None = None  # also the class that precision and recall are about
    threshold: float | None = None
    costs: Array | None = None  # (true class, predicted class)

    def decide(self, probabilities: Array) -> Array:
        if self.costs is not None:
            return np.einsum("it,tp->ip", probabilities, self.costs).argmin(axis=1)
        if self.threshold is None:
            return probabilities.argmax(axis=1)
        others = np.where(np.arange(probabilities.shape[1]) == self.positive, -1, probabilities)
        return np.where(probabilities[:, self.positive] >= self.threshold, self.positive or 0, others.argmax(axis=1))

    def check(self) -> None:
        if self.threshold is not None and self.positive is None:
            raise GranumError("its threshold is for no class")


@dataclass(frozen=True)
class Wish:
    """What the user asked of the decision. A threshold that is not given is found on held-out rows."""

    positive: int | None = None
    threshold: float | None = None
    costs: Array | None = None
    recall: float | None = None
    metric: str | None = None

    @property
    def needs_rows(self) -> bool:
        return self.recall is not None or (self.metric == "f1" and self.threshold is None and self.costs is None)

    def grant(self, shares: Array, rows: tuple[Array, Array, Array | None] | None) -> Decision:
        """`shares` are the classes'. `rows` are held-out codes, probabilities and weights, if they are needed."""
        if rows is not None and (is_positive := rows[0] == self.positive).any():
            chances, weights = rows[1][:, self.positive], np.ones(len(is_positive)) if rows[2] is None else rows[2]
            order = np.argsort(-chances, kind="stable")
            found, said = np.cumsum((weights * is_positive)[order]), np.cumsum(weights[order])
            if self.recall is None:
                is_last = np.append(np.diff(chances[order]) < 0, True)  # of the rows that tie
                last = np.argmax(is_last * found / (said + found[-1]))
            else:  # one more row is wanted, since a new one may fall below them all
                wanted = min(self.recall * (1 + 1 / is_positive.sum()), 1.0)
                last = np.searchsorted(found, wanted * found[-1] * (1 - 1e-12))
            return Decision(self.positive, float(chances[order[last : last + 2]].mean()))
        if self.metric == "balanced_accuracy" and self.costs is None and self.threshold is None:
            return Decision(self.positive, costs=(1 - np.eye(len(shares))) / shares[:, None])
        return Decision(self.positive, self.threshold, self.costs)


def read_wish(classes: Array, counts: Array, options: Any) -> Wish:
    """From the `costs`, `threshold`, `recall`, `positive` and `metric` of `options`."""
    given = [name for name in ("costs", "threshold", "recall") if getattr(options, name) is not None]
    if len(given) > 1:
        raise GranumError(f"{' and '.join(given)} each set the rule for deciding. Give one of them.")
    positive = None if options.positive is None else _code(options.positive, classes, "positive")
    if positive is None and len(classes) == 2:
        positive = _usual_positive(classes, counts)
    if positive is None and (given not in ([], ["costs"]) or options.metric in ("f1", "roc_auc")):
        what = given[0] if given not in ([], ["costs"]) else f"metric={options.metric!r}"
        raise GranumError(f"{what} is about one class. Pass positive= with one of {listing(spell(classes.tolist()))}.")
    costs = None if options.costs is None else _cost_matrix(options.costs, classes)
    return Wish(positive, options.threshold and float(options.threshold), costs, options.recall, options.metric)


def _usual_positive(classes: Array, counts: Array) -> int:
    """The one that says yes; or else the rarer, which is most often the one to be found."""
    names = [name.lower() for name in spell(classes.tolist())]
    if names in (["0", "1"], ["-1", "1"], ["false", "true"], ["no", "yes"], ["n", "y"], ["negative", "positive"]):
        return 1
    return int(counts[1] <= counts[0])


def _code(label: Any, classes: Array, parameter: str) -> int:
    names, name = spell(classes.tolist()), spell([label])[0]
    for known, wanted in ((names, name), ([each.casefold() for each in names], name.casefold())):
        if known.count(wanted) == 1:
            return known.index(wanted)
    raise GranumError(f"{parameter} names the class {label!r}, but the classes are {listing(names)}.")


def _cost_matrix(costs: Any, classes: Array) -> Array:
    matrix = 1 - np.eye(len(classes))
    if not isinstance(costs, Mapping):
        if np.shape(costs) != matrix.shape:
            raise GranumError(f"costs has shape {np.shape(costs)}, but there are {len(classes)} classes.")
        costs = {(true, said): costs[i][j] for i, true in enumerate(classes) for j, said in enumerate(classes)}
    for key, cost in sorted(costs.items(), key=lambda item: isinstance(item[0], tuple)):
        if not (isinstance(cost, Real) and 0 <= float(cost) < np.inf) or (isinstance(key, tuple) and len(key) != 2):
            raise GranumError(f"costs must give a class, or (true, predicted), a number from 0; got {key!r}: {cost!r}.")
        if isinstance(key, tuple):
            matrix[_code(key[0], classes, "costs"), _code(key[1], classes, "costs")] = cost
        else:
            true = _code(key, classes, "costs")
            matrix[true, np.arange(len(classes)) != true] = cost
    return matrix
