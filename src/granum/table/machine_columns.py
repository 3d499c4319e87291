"""The columns that `machine_label` adds to a table. They give its target away, so they are never features."""

from itertools import compress
from typing import NamedTuple

from granum.runtime.errors import GranumError
from granum.table.source import Source
from granum.table.spelling import spell

EXPERT, MACHINE = "expert", "machine"
ADDED = "added by machine labelling"  # the schema's note on each


class AddedNames(NamedTuple):
    label: str
    giver: str
    confidence: str
    rank: str

    @classmethod
    def of(cls, target: str) -> "AddedNames":
        return cls(f"{target}_label", f"{target}_labelled_by", f"{target}_confidence", f"{target}_review_rank")


def machine_columns(source: Source, target: str | None = None) -> list[str]:
    """Those of a table's columns that machine labelling added, for any target.

    They are known by their names and by the one that says "expert" or "machine". A `target` among them is refused: a
    score on it would count the machine's guesses as truth.
    """
    names, suffix, found = source.names or (), AddedNames.of("").giver, []
    for position, name in enumerate(names):
        if name.endswith(suffix):
            givers = source.column(position).as_levels()
            if set(spell(list(compress(givers.values, givers.counts())))) <= {EXPERT, MACHINE, ""}:
                added = AddedNames.of(original := name.removesuffix(suffix))
                if target in added:
                    raise GranumError(
                        f"The target {target!r} was {ADDED}, and a score on it would count guesses as truth. Use "
                        f"{original!r}; or, to learn from the guesses all the same, drop {original!r} and {name!r}."
                    )
                found += [column for column in added if column in names]
    return found
