"""From the options of `granum fit` to those of `AutoModel`."""

import ast
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from granum.cli.options import chosen_roles, column_named
from granum.runtime.errors import GranumError

_RULES = ("costs", "threshold", "recall")


@Parameter(name="*", group="Learning")
@dataclass(frozen=True, kw_only=True)
class FitOptions:
    """
    Parameters
    ----------
    task
        By default it follows from the targets.
    metric
        The score that leads and ranks the learners. By default log_loss for classes and rmse for numbers.
    ignore
        A column not to learn from. Can be repeated.
    role
        COLUMN=ROLE, where ROLE is number, category, date, date:dmy, date:mdy, text or ignored. Can be repeated.
    group
        A column whose rows belong together, such as a patient. Models are scored on groups that they have not seen.
    time
        A column of dates or numbers. Models are scored on rows that are later than those they learned from.
    weight
        A column that says how much each row counts.
    blank
        What a blank target means.
    positive
        The class that precision, recall and a threshold are about.
    costs
        CLASS=COST for missing a class, or TRUE:PREDICTED=COST. Other mistakes cost 1. Can be repeated.
    threshold
        Predict the positive class from this probability up.
    recall
        Find this share of the positive class's rows.
    learner
        One learner to fit alone, such as GradientBoosting or SVC.
    set
        PARAMETER=VALUE for that learner. Can be repeated.
    time_limit
        Seconds to spend at most.
    seed
        The seed of all random choices; 0 by default.
    """

    task: Literal["classification", "regression", "multilabel", "multitask"] | None = None
    metric: Literal["log_loss", "accuracy", "balanced_accuracy", "f1", "roc_auc", "rmse", "mae", "r2"] | None = None
    ignore: list[str] | None = None
    role: list[str] | None = None
    group: str | None = None
    time: str | None = None
    weight: str | None = None
    blank: Literal["unlabelled", "no-label", "class"] | None = None
    positive: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None
    costs: Annotated[list[str] | None, Parameter(allow_leading_hyphen=True)] = None
    threshold: float | None = None
    recall: float | None = None
    learner: str | None = None
    set: list[str] | None = None
    time_limit: float | None = None
    seed: int | None = None

    def for_model(self, columns: Sequence[str], targets: Sequence[str], old: Any) -> dict[str, Any]:
        """What is not given is as in the `old` model, if there is one."""
        given = {name: value for name, value in asdict(self).items() if value is not None}
        roles = chosen_roles(given.pop("role", None), given.pop("ignore", None), columns)
        given |= {
            name: column_named(given[name], columns, f"--{name}")
            for name in ("group", "time", "weight")
            if name in given
        }
        if clash := next(
            (name for name in targets if name in (*roles, *map(given.get, ("group", "time", "weight")))), None
        ):
            raise GranumError(f"{clash!r} is the target, so it takes no other part. Use --task to say what it holds.")
        if "seed" in given:
            given["random_state"] = given.pop("seed")
        if self.costs:
            given["costs"] = dict(map(_cost, self.costs))
        if given.pop("set", None):
            given["learner_settings"] = {name: _literal(value) for name, value in map(_assignment, self.set or ())}
        if old is not None:
            replaced = {*_RULES * bool(given.keys() & _RULES), *["learner_settings"] * ("learner" in given)}
            earlier = {name: value for name, value in old.get_params(deep=False).items() if name not in replaced}
            kept = {column.name: column.role for column in old.schema_.records if column.name in columns}
            roles = {
                name: role
                for name, role in (kept | dict(old.roles or {})).items()
                if name in columns and name not in targets
            } | roles
            given = earlier | {"task": old.task_} | given
        return given | {"roles": roles or None}


def target_columns(given: Sequence[str], columns: Sequence[str]) -> list[str]:
    """A name comes before a position, and either before a range."""

    def place(text: str) -> int:
        if text not in columns and re.fullmatch(r"-?\d+", text):
            if not -len(columns) <= int(text) < len(columns):
                raise GranumError(f"--target {text} is no position of {len(columns):,} columns, which count from 0.")
            return int(text) % len(columns)
        return columns.index(column_named(text, columns, "--target"))

    places: list[int] = []
    for text in given:
        ends = None if text in columns else re.fullmatch(r"(.+?)(?:\.\.|:|(?<=\d)-(?=\d+$))(.+)", text)
        first, last = map(place, ends.groups() if ends else (text, text))
        if first > last:
            raise GranumError(f"In --target {text}, {columns[first]!r} comes after {columns[last]!r}. Turn it round.")
        places += range(first, last + 1)
    return [columns[position] for position in dict.fromkeys(places)]


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise GranumError(f"--set takes PARAMETER=VALUE, as in --set max_depth=4; got {text!r}.")
    return name.strip().replace("-", "_"), value.strip()


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text.capitalize() if text.lower() in ("true", "false", "none") else text)
    except (ValueError, SyntaxError):
        return text


def _cost(text: str) -> tuple[Any, float]:
    classes, equals, cost = text.rpartition("=")
    if not equals or not isinstance(number := _literal(cost), int | float):
        raise GranumError(f"--costs takes CLASS=COST or TRUE:PREDICTED=COST, as in --costs fraud=20; got {text!r}.")
    return tuple(classes.split(":")) if classes.count(":") == 1 else classes, number
