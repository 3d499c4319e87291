"""How numbers and gaps are written. The patterns mean the same to Python and to Polars."""

import re

from granum.table.spelling import GAP_MARKERS, LEADING_ZERO

# Never a real value, in any column. `NA` is the exception, where it stands among codes such as DE and FR.
GAPS = frozenset({"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "\\N", "?"})

# Real levels among words, but gaps in a column of numbers. A plain "none" may mean zero, so it is left to the schema.
GAPS_AMONG_NUMBERS = GAPS | {
    *{case(marker) for marker in GAP_MARKERS for case in (str.lower, str.upper, str.capitalize)} - {"none"},
    *("n.a.", "N.A.", "-nan", "---", "\u2013", "\u2014", "..", "...", "*", "**", "***", "****"),
    *("#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"),
}

COMMENT = "# "  # without the space it may be a colour or a rank

GROUP_MARKS = " '\u2019\u00a0\u202f\u2009"  # between thousands, whatever the decimal mark
FULL_WIDTH = {chr(ord(plain) + 0xFEE0): plain for plain in "0123456789+-.,"}  # as East Asian keyboards type them


def _number(decimal: str, thousands: str) -> str:
    whole = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands}{GROUP_MARKS}][0-9]{{3}})+)"
    if thousands == ",":
        whole = f"(?:{whole}|[1-9][0-9]?(?:,[0-9]{{2}})+,[0-9]{{3}})"  # lakhs and crores
    digits = f"(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)"
    return f"^[-+\u2212]?(?:{digits}(?:[eE][-+]?[0-9]+)?|(?i:inf|infinity))$"


NUMBER = {".": _number(".", ","), ",": _number(",", ".")}  # by decimal mark
CODE = f"^{LEADING_ZERO.pattern}$"  # digits that a number would not keep

_EITHER_NUMBER = re.compile("|".join(NUMBER.values()))


def looks_like_number(cell: str) -> bool:
    return _EITHER_NUMBER.match(cell) is not None
