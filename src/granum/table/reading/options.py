"""What a caller can tell the reader in place of its guesses."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

from granum.runtime.errors import GranumError


@dataclass(frozen=True)
class ReadOptions:
    """The overrides of `read`, which documents them. None leaves the choice to the reader."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: int | None = None
    first_row: int | None = None
    footer: int | None = None
    missing: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    verbatim: tuple[str, ...] = ()
    sheet: str | int | None = None

    @classmethod
    def of(cls, overrides: dict[str, Any]) -> Self:
        known = [field.name for field in fields(cls)]
        if unknown := [name for name in overrides if name not in known]:
            raise GranumError(f"read has no option {unknown[0]!r}. Its options are schema, {', '.join(known)}.")
        given = {name: value for name, value in overrides.items() if value is not None}
        for name in given.keys() & {"missing", "keep", "verbatim"}:
            several = isinstance(given[name], Sequence | set) and not isinstance(given[name], str)
            given[name] = tuple(map(str, given[name] if several else [given[name]]))
        if given.get("separator") in ("tab", "\\t"):
            given["separator"] = "\t"
        return cls(**given)

    def __post_init__(self) -> None:
        mark = self.separator
        if mark is not None and not (
            isinstance(mark, str) and len(mark) == 1 and mark.isascii() and mark not in '"\r\n'
        ):
            raise GranumError(f"The separator must be one ASCII character, or 'tab'; got {mark!r}.")
        if self.decimal not in (None, ".", ","):
            raise GranumError(f"The decimal mark must be '.' or ','; got {self.decimal!r}.")
        for name, least in (("header", 0), ("first_row", (self.header or 0) + 1), ("footer", 0)):
            value = getattr(self, name)
            if value is not None and (not isinstance(value, int) or value < least):
                raise GranumError(f"{name} must be a whole number of at least {least}; got {value!r}.")
        if not isinstance(self.sheet, str | int | None):
            raise GranumError(f"sheet must be a name, or a position from 1; got {self.sheet!r}.")
        try:
            "".encode(codecs.lookup(self.encoding or "utf-8").name)
        except (LookupError, TypeError):
            raise GranumError(f"There is no text encoding named {self.encoding!r}.") from None
