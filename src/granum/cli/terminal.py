"""Printing. Names and values come from users' files, so nothing in them may act on the terminal."""

import json
import re
import sys
from collections.abc import Sequence
from typing import Any, TextIO

from granum.runtime.text import in_columns

# Control characters, line separators, and the marks that reorder text.
_UNPRINTABLE = "[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]"

_QUOTED = r"""(?:'[^']*'|"[^"]*")"""
_OPTIONS = "separator|decimal|encoding|header|first_row|footer|missing|keep|verbatim|sheet|task|by|test_size|positive"
_OPTIONS += "|blank|group|time|weight|metric|threshold|recall"
_OPTION = re.compile(rf"\b({_OPTIONS})=({_QUOTED}|-?\w+)")
_ROLE = re.compile(rf"\broles=\{{({_QUOTED}|\w+): ['\"]([\w:]+)['\"]\}}")
_TERMS = {
    "^X ": "The file ",
    "^y ": "The target ",
    r"For classes, use a classifier\.$": "Pass it to --missing if it is a gap, or pass --task classification.",
    "^roles ": "--role ",
    "^random_state ": "--seed ",
    "^min_confidence ": "--min-confidence ",
    r"\bunlabeled=": "--unlabeled ",
    "^test_size ": "--test-size ",
    "^(level|alpha|least|time) ": r"--\1 ",
    "^sample_weight ": "--weight ",
    r"\bgroups=": "--group",
    r"\bsubclasses=": "--subclass",
    r"\btime=": "--time",
    r"\btime_limit\b": "--time-limit",
    r", or range\(n\) for the rows' order": "",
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
    n_left = len(cells[0]) if numbers_from is None else numbers_from
    for line in in_columns(cells, ("<" * n_left).ljust(len(cells[0]), ">")):
        show(f"  {line}".rstrip())


def show_lines(text: str) -> None:
    for line in text.split("\n"):
        show(line)


def show_json(result: Any) -> None:
    """JSON has no NaN or infinity, so they become null."""
    show_lines(json.dumps(json.loads(json.dumps(result), parse_constant=lambda _: None), indent=2))
