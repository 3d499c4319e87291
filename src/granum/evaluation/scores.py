"""The result of scoring a model."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from granum.evaluation.printing import aligned, counted, figure
from granum.sampling.intervals import Estimate
from granum.table.encoding import listing
from granum.table.schema import _printable


@dataclass(frozen=True, eq=False, repr=False)
class Scores(Mapping[str, float]):
    """Each score by name. It prints as a table, with an interval for each.

    Attributes
    ----------
    intervals : dict of str to (low, high)
        Where each score would lie on endless new rows like these, with confidence `level`.
    task : {"classification", "regression", "multilabel", "multitask", "clustering"}
    n_rows, n_unlabelled : int
        The rows that were scored, and those that were not for want of a label.
    n_groups : int or None
        How many groups, or stretches of time, were taken to be independent in place of the rows.
    folds : dict of str to tuple of float
        From cross-validation: each score within each fold.
    notes : tuple of str
    """

    estimates: Mapping[str, tuple[float, float, float]]  # as in `Estimate`
    task: str
    level: float
    n_rows: int
    n_unlabelled: int = 0
    n_groups: int | None = None
    folds: dict[str, tuple[float, ...]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    def __getitem__(self, name: str) -> float:
        if name not in self.estimates:
            raise KeyError(f"There is no score {name!r}. The scores are {listing(list(self))}.")
        return self.estimates[name][0]

    def __iter__(self) -> Iterator[str]:
        return iter(self.estimates)

    def __len__(self) -> int:
        return len(self.estimates)

    @property
    def intervals(self) -> dict[str, tuple[float, float]]:
        return {name: (low, high) for name, (_, low, high) in self.estimates.items()}

    def described(self, name: str) -> str:
        """One score and its interval, as text."""
        if name not in self.estimates:
            return "-"
        value, low, high = self.estimates[name]
        return f"{figure(value)} ({figure(low, value)} to {figure(high, value)})"

    def to_dict(self) -> dict[str, Any]:
        """Everything, as dicts, lists, strings and numbers."""
        plain = {name: value for name, value in vars(self).items() if name != "estimates"}
        return plain | {
            "scores": {name: Estimate(*found)._asdict() for name, found in self.estimates.items()},
            "folds": {name: list(values) for name, values in self.folds.items()},
            "notes": list(self.notes),
        }

    def check(self) -> None:
        """Nothing computes with it."""

    def __repr__(self) -> str:
        rows = [("", "score", f"{self.level * 100:g}% interval")]
        for name, (value, low, high) in self.estimates.items():
            rows.append((name, figure(value), f"{figure(low, value)} to {figure(high, value)}"))
        n_folds = len(next(iter(self.folds.values()), ()))
        summary = counted(self.n_rows, "row") + f", held out in {counted(n_folds, 'fold')}" * bool(n_folds)
        summary += f"; {self.n_unlabelled:,} without a label were not scored" * bool(self.n_unlabelled)
        return "\n".join([*aligned(rows, "<><"), f"{summary}.", *map(_note, self.notes)])

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))


def _note(text: str) -> str:
    return "".join(map(_printable, text))
