"""Seeded tables in seeded layouts: each is read as it was written, or refused with a way out."""

import io
import random
import re

import pytest

import granum as gr

NAMES = ["age", "Body Mass", "town", "x1", "price (EUR)", "kind", "n_items"]
TITLES = [[], ["Sales"], ["Results for May 2024", ""], ["# made by hand", "# 12 rows"], ["Report", "", "Page 1", ""]]
MAKERS = [
    lambda draws: draws.randrange(-50, 900),
    lambda draws: draws.randrange(1, 4000, 2) / 4,
    lambda draws: draws.choice(["red", "green", "New York"]),
]


def layout(draws):
    names = draws.sample(NAMES, draws.randint(2, 6))
    makers = [draws.choice(MAKERS) for _ in names]
    makers[draws.randrange(len(names))] = MAKERS[1]
    rows = [[make(draws) for make in makers] for _ in range(draws.randint(6, 30))]
    if len(names) > 2 and draws.random() < 0.5:
        draws.choice(rows)[draws.randrange(len(names))] = None
    has_header = draws.random() < 0.8
    cells = [names] * has_header + [["" if cell is None else str(cell) for cell in row] for row in rows]
    separator = draws.choice([",", ";", "\t", "|", "  ", "   "])
    if separator.startswith(" "):
        pad, widths = draws.choice([str.ljust, str.rjust]), [max(map(len, each)) for each in zip(*cells, strict=True)]
        cells = [list(map(pad, row, widths)) for row in cells]
    lines = [*draws.choice(TITLES), *map(separator.join, cells)]
    names = names if has_header else [f"column_{j + 1}" for j in range(len(names))]
    return draws.choice(["\n", "\r\n"]).join([*lines, ""]), names, list(map(tuple, rows))


@pytest.mark.parametrize("seed", range(4))
def test_the_table_is_found_or_the_doubt_is_named(seed):
    draws, refusals = random.Random(seed), []
    for _ in range(100):
        text, names, rows = layout(draws)
        try:
            table = gr.read(io.StringIO(text))
        except gr.GranumError as error:
            refusals.append(str(error))
        else:
            assert (table.columns, table.rows()) == (names, rows), text
    assert len(refusals) <= 25
    assert all(re.search(r"[Ll]ine \d+.*(header|separator)=", refusal) for refusal in refusals)
