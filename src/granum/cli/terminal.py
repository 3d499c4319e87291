"""Printing. Names and values come from users' files, so nothing in them may act on the terminal."""

import re
import sys
import unicodedata
from collections.abc import Sequence
from typing import TextIO

# Control characters, line separators, and the marks that reorder text.
_UNPRINTABLE = "[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]"

_QUOTED = r"""(?:'[^']*'|"[^"]*")"""
_OPTION = re.compile(rf"\b(separator|decimal|encoding|header|first_row|footer|missing|verbatim|task)=({_QUOTED}|\w+)")
_ROLE = re.compile(rf"\broles=\{{({_QUOTED}|\w+): ['\"]([\w:]+)['\"]\}}")
_TERMS = {
    "^X ": "The file ",
    "^y ": "The target ",
    r"For classes, use a classifier\.$": "Pass it to --missing if it is a gap, or pass --task classification.",
    "^roles ": "--role ",
    "^random_state ": "--seed ",
    "^min_confidence ": "--min-confidence ",
    r"\bunlabeled=": "--unlabeled ",
    r"which \w+ was fitted": "which the model was fitted",
}


def printable(text: str) -> str:
    return re.sub(_UNPRINTABLE, lambda match: match[0].encode("unicode_escape").decode(), text)


def _write(text: str, stream: TextIO) -> None:
    encoding = stream.encoding or "utf-8"
    print(printable(text).encode(encoding, "backslashreplace").decode(encoding), file=stream)


def show(line: str = "") -> None:
    """Print a line of results."""
    _write(line, sys.stdout)


def tell(message: str) -> None:
    """Print a message, apart from the results."""
    _write(message, sys.stderr)


def as_options(message: str) -> str:
    """A message of the library, with its way out spelled as the command's options."""
    message = _OPTION.sub(lambda match: f"--{match[1].replace('_', '-')} {match[2]}", message)
    return _ROLE.sub(r"--role \1=\2", message).replace("with roles=.", "with --role COLUMN=ROLE.")


def complain(kind: str, message: str) -> None:
    """Print an error or a warning, on one line."""
    line = as_options(message.partition("\n")[0])
    for library_term, command_term in _TERMS.items():
        line = re.sub(library_term, command_term, line)
    tell(f"granum: {kind}: {line}")


def brief(text: str, most: int = 40) -> str:
    return text if len(text) <= most else f"{text[: most - 3]}..."


def show_schema(schema: object) -> None:
    show()
    for line in str(schema).split("\n"):
        show(f"  {as_options(line)}")
    show()


def show_table(rows: Sequence[Sequence[str]], *, numbers_from: int | None = None) -> None:
    """Print aligned rows. The columns from `numbers_from` on are aligned to the right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = []
        for position, (cell, width) in enumerate(zip(row, widths, strict=True)):
            padding = " " * (width - _width(cell))
            padded.append(cell + padding if numbers_from is None or position < numbers_from else padding + cell)
        show(("  " + "  ".join(padded)).rstrip())


def _width(text: str) -> int:
    return sum(
        1 + (unicodedata.east_asian_width(letter) in "WF") - bool(unicodedata.combining(letter)) for letter in text
    )
