"""The learners that were compared, as plain data that prints as a table."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from granum.evaluation.printing import aligned, figure
from granum.runtime.progress import Progress

BLEND, BASELINE = "blend", "baseline"


@dataclass(frozen=True)
class Entry:
    target: str | None
    learner: str
    score: float  # on the rows that chose among the learners, and so a little flattering
    weight: float  # its share of the saved blend
    settings: dict[str, Any]

    def check(self) -> None:
        """Nothing computes with it."""


@dataclass(frozen=True, repr=False)
class Leaderboard(Sequence[Entry]):
    """For each target, the best of each family of learners, their blend, and the baseline that uses no column."""

    metrics: dict[str | None, str]  # by target
    entries: tuple[Entry, ...]

    def __getitem__(self, place: Any) -> Any:
        return self.entries[place]

    def __iter__(self) -> Iterator[Entry]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)

    def to_dicts(self) -> list[dict[str, Any]]:
        return [asdict(entry) | {"metric": self.metrics[entry.target]} for entry in self.entries]

    def __repr__(self) -> str:
        rows = [("target", "learner", " or ".join(dict.fromkeys(self.metrics.values())), "weight", "settings")]
        for entry in self.entries:
            settings = ", ".join(f"{name}={value:.4g}" for name, value in entry.settings.items())
            weight = f"{entry.weight:.0%}" * bool(entry.weight)
            rows.append((str(entry.target), entry.learner, figure(entry.score), weight, settings))
        first = int(len(self.metrics) == 1)
        return "\n".join(aligned([row[first:] for row in rows], "<<>><"[first:]))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))

    def check(self) -> None:
        """Nothing computes with it."""


class LiveBoard(Progress):
    """A progress bar under the leaderboard so far."""

    text = ""

    @property
    def is_shown(self) -> bool:
        return self._owned is not None

    def _heading(self) -> list[str]:
        return self.text.splitlines()
