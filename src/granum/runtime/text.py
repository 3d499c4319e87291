"""Rows of text in columns."""

import unicodedata
from collections.abc import Sequence


def in_columns(rows: Sequence[Sequence[str]], sides: str) -> list[str]:
    """`sides` has < or > for each column. Wide letters take two places, and accents none."""
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            f"{cell:{side}{len(cell) + width - _width(cell)}}" if width else ""
            for cell, side, width in zip(row, sides, widths, strict=True)
        ).rstrip()
        for row in rows
    ]


def _width(text: str) -> int:
    return sum(
        1 + (unicodedata.east_asian_width(letter) in "WF") - bool(unicodedata.combining(letter)) for letter in text
    )
