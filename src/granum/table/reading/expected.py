"""What a fitted model expects of a file's columns."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

from granum.runtime.errors import GranumError
from granum.table.columns import CategoryColumn, NumberColumn
from granum.table.schema import Schema


def name_key(name: str) -> str:
    """What is left of a column name without letter case, spacing and the marks that join words."""
    return re.sub(r"[\s_]", "", unicodedata.normalize("NFKC", name).casefold())


def respelled(wanted: Iterable[str], present: Iterable[str]) -> dict[str, str]:
    """Each present name that can only be another spelling of a wanted one, with that one."""
    wanted, present = set(wanted), set(present)
    absent, spare = wanted - present, present - wanted
    by_key = {name_key(name): name for name in absent}
    uses = Counter(map(name_key, [*absent, *spare]))
    spare_uses = Counter(map(name_key, spare))
    return {
        name: by_key[key]
        for name in spare
        if (key := name_key(name)) in by_key and (uses[key], spare_uses[key]) == (2, 1)
    }


@dataclass(frozen=True)
class Expected:
    numbers: frozenset[str] = frozenset()
    texts: frozenset[str] = frozenset()
    levels: dict[str, list[str]] = field(default_factory=dict)  # of those texts that are categories
    amounts: frozenset[str] = frozenset()  # those numbers that the schema itself reads from text such as $1,200

    @classmethod
    def of(cls, schema: Schema | None) -> Self:
        if schema is None:
            return cls()
        if not isinstance(schema, Schema):
            raise GranumError(f"schema must be a fitted model's schema_; got a {type(schema).__name__}.")
        used = [column for column in schema.records if column.role != "ignored" and schema.named]
        return cls(
            frozenset(column.name for column in used if column.role == "number"),
            frozenset(column.name for column in used if column.role != "number"),
            {column.name: list(column.levels) for column in used if isinstance(column, CategoryColumn)},
            frozenset(column.name for column in used if isinstance(column, NumberColumn) and column.decimal),
        )

    @property
    def keys(self) -> set[str]:
        return set(map(name_key, self.numbers | self.texts))

    def renames(self, names: list[str]) -> dict[str, str]:
        return respelled(self.numbers | self.texts, names)
