"""How large an input may be. What is past a limit is refused before it fills the memory."""

from granum.runtime.errors import GranumError

MOST_COLUMNS = 100_000
MOST_CELLS = 250_000_000  # where a small file can describe a vast table: sparse rows, a workbook, JSON


def check_shape(n_rows: int, n_columns: int, way_out: str = "") -> None:
    if n_columns > MOST_COLUMNS:
        raise GranumError(f"It has {n_columns:,} columns and the limit is {MOST_COLUMNS:,}.{way_out}")
    if n_rows * n_columns > MOST_CELLS:
        raise GranumError(
            f"It has {n_rows:,} rows of {n_columns:,} cells and the limit is {MOST_CELLS:,} cells.{way_out}"
        )
