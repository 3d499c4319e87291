"""From the user's table to the encoded table: once to learn the schema, and then by that schema."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from numbers import Integral
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from granum.engines.blocks import Blocks
from granum.runtime.errors import GranumError, warn
from granum.runtime.threads import parallel_map
from granum.table.columns import CategoryColumn, Column, IgnoredColumn, Lost, NumberColumn, TextColumn
from granum.table.encoded import EncodedTable
from granum.table.machine_columns import ADDED, machine_columns
from granum.table.matrix import MatrixView
from granum.table.roles import BY_REQUEST, ROLES, infer_column, integer_offset
from granum.table.schema import Schema, position_name
from granum.table.source import Source, checked_csr, float_type, open_table
from granum.table.values import Numbers, Values

Result = TypeVar("Result")
Roles = Mapping[str, str] | Mapping[int, str] | None

MAX_WORDS = 50_000
_ROWS_FOR_THREADS = 30_000  # with fewer, a column takes less time than a hand-off
_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))
_NO_LEVELS = np.empty(0, np.int64)


def learn_encoding(data: Any, roles: Roles = None, weights: Any = None, max_words: int = MAX_WORDS) -> EncodedTable:
    """Infer the schema of a table, and encode its rows. `max_words` bounds the features of each text column."""
    source = data if isinstance(data, Source) else open_table(data)
    check_not_empty(source)
    if repeated := _repeated(source.names or ()):
        raise GranumError(f"X has more than one column named {listing(repeated)}. Rename or drop the extra ones.")
    given = _roles_by_position(roles, source)
    if (schema := _matrix_schema(source, given)) is not None:
        return EncodedTable(_pass_through(source.matrix, schema), schema)
    named, added = source.names is not None, machine_columns(source)

    def infer(j: int) -> tuple[Column, Any]:
        name = source.names[j] if source.names else position_name(j)
        if given.get(j) == "ignored":
            return IgnoredColumn(name, BY_REQUEST), None
        if name in added and j not in given:
            return IgnoredColumn(name, ADDED), None
        return infer_column(name, source.column(j), given.get(j), named, weights, max_words)

    records, values = zip(*_each(infer, range(source.n_columns), source), strict=True)
    schema = Schema(source.n_columns, records, named)
    if not sum(schema.widths):
        raise GranumError(f"No column is left to learn from. Give one a role with roles=.\n{schema}")
    if source.matrix is not None and schema.is_plain:
        return EncodedTable(_pass_through(source.matrix, schema), schema)
    return EncodedTable(_assemble(dict(enumerate(values)), schema, source), schema)


def encode(data: Any, schema: Schema, owner: str = "Granum", quiet: bool = False) -> EncodedTable:
    """Encode new rows as `schema` says, and warn of lost values unless `quiet`. Errors call the model `owner`."""
    if type(data) is np.ndarray and data.shape[1:] == (schema.n_columns,) and data.dtype in _FLOATS and schema.is_plain:
        return EncodedTable(_pass_through(data, schema), schema)  # what follows, without its fixed cost
    if isinstance(data, EncodedTable):
        if data.schema is not schema and data.schema != schema:
            raise GranumError(f"The table was encoded for another model than this {owner}.")
        return data
    source = data if isinstance(data, Source) else open_table(data)
    places = _find_columns(source, schema, owner)
    if sparse.issparse(source.matrix) and not schema.sparse:
        warn(f"X is sparse and was made dense, since {owner} was fitted on a dense table. Fit on sparse input instead.")
    if source.matrix is not None and schema.is_plain:
        return EncodedTable(
            _pass_through(source.matrix if places is None else source.matrix[:, places], schema), schema
        )
    used = [j for block in schema.layout for j in block]
    values = _each(lambda j: source.column(j if places is None else places[j]), used, source)
    dense_schema = replace(schema, sparse=False) if schema.sparse else schema
    blocks = _assemble(dict(zip(used, values, strict=True)), dense_schema, source, quiet)
    return EncodedTable(_pass_through(blocks.numbers, schema) if schema.sparse else blocks, schema)


def check_not_empty(source: Source) -> None:
    shape = (source.n_rows, source.n_columns)
    if not source.n_rows:
        raise GranumError(f"X has no rows (shape={shape}), so there is nothing to learn from.")
    if not source.n_columns:
        raise GranumError(f"X has 0 feature(s) (shape={shape}) while a minimum of 1 is required.")


def warn_of_woken_columns(table: EncodedTable, view: MatrixView) -> None:
    """For a later batch, when the first has fixed the scales."""
    if view.standardized and len(flat := np.flatnonzero(view.spread == 0)):
        woken = flat[(np.abs(table.blocks.numbers[:, flat] - view.anchor[flat]) > 0).any(axis=0)]
        if len(woken):
            names = listing([table.feature_names[feature] for feature in woken])
            warn(f"{names} did not vary in the first batch, and so have no effect. Start with a larger batch.")


def warn_of_set_aside(schema: Schema) -> None:
    """Name the columns that were ignored without the user asking."""
    if aside := [c for c in schema.records if isinstance(c, IgnoredColumn) and c.note not in (BY_REQUEST, ADDED)]:
        reasons = "; ".join(f"{column.name!r} ({column.note})" for column in aside)
        example = f"roles={{{aside[0].name!r}: 'category'}}"
        warn(f"Set aside {reasons}. To use a column give it a role, as in {example}; 'ignored' silences this.")


def _each(work: Callable[[int], Result], columns: Iterable[int], source: Source) -> list[Result]:
    return parallel_map(work, columns) if source.n_rows >= _ROWS_FOR_THREADS else list(map(work, columns))


def _repeated(names: Sequence[str]) -> list[str]:
    return [] if len(set(names)) == len(names) else [name for name, n in Counter(names).items() if n > 1]


def listing(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:10])) + (f" and {len(names) - 10:,} more" if len(names) > 10 else "")


def suggestion(name: str, known: Sequence[str]) -> str:
    by_folded = {other.strip().casefold(): other for other in known}
    close = get_close_matches(name.strip().casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[close[0]]!r}?" if close else ""


def column_position(key: Any, names: Sequence[str], parameter: str) -> int:
    """The column that a key of a parameter's dict means: a name, or else a position."""
    if str(key) in names:
        return names.index(str(key))
    if isinstance(key, Integral) and 0 <= int(key) < len(names):
        return int(key)
    hint = suggestion(str(key), names) or f" Its columns are {listing(names)}."
    raise GranumError(f"{parameter} names the column {key!r}, which X does not have.{hint}")


def _roles_by_position(roles: Roles, source: Source) -> dict[int, str]:
    if roles is None:
        return {}
    if not isinstance(roles, Mapping):
        raise GranumError(f"roles must map columns to roles, as in {{'zip': 'category'}}; got {roles!r}.")
    names = source.names or tuple(map(position_name, range(source.n_columns)))
    given = {}
    for key, role in roles.items():
        if not isinstance(role, str) or role not in ROLES:
            raise GranumError(f"roles gives column {key!r} the role {role!r}. Choose from {listing(ROLES)}.")
        given[column_position(key, names, "roles")] = role
    return given


def _matrix_schema(source: Source, given: dict[int, str]) -> Schema | None:
    """The schema of a matrix whose columns need no look of their own."""
    only_numbers = set(given.values()) <= {"number"}
    if sparse.issparse(source.matrix):
        if not only_numbers:
            raise GranumError(f"Every column of sparse input is a number, but roles gives {given}. Leave roles out.")
        records = tuple(map(NumberColumn, source.names or ()))
        return Schema(source.n_columns, records, named=bool(records), sparse=True)
    if source.matrix is not None and source.names is None and only_numbers and not integer_offset(source.matrix):
        return Schema(source.n_columns)
    return None


def _find_columns(source: Source, schema: Schema, owner: str) -> list[int] | None:
    """Where each of the schema's columns is in the source; None if each is in its own place."""
    if source.names is None or not schema.named:
        if source.n_columns != schema.n_columns:
            expected = f" Pass a table with the columns {listing(schema.names)}." if schema.named else ""
            raise GranumError(
                f"X has {source.n_columns} features, but {owner} is expecting {schema.n_columns} features as input."
                + expected
            )
        return None
    if source.names == schema.names:
        return None
    places = {name: j for j, name in enumerate(source.names)}
    needed = {column.name: None for column in schema.records if not isinstance(column, IgnoredColumn)}
    if missing := [name for name in needed if name not in places]:
        hint = suggestion(missing[0], [name for name in source.names if name not in needed])
        plural = "s" * (len(missing) > 1)
        raise GranumError(f"X lacks the column{plural} {listing(missing)}, which {owner} was fitted on.{hint}")
    if repeated := [name for name in _repeated(source.names) if name in needed]:
        raise GranumError(f"X has more than one column named {listing(repeated)}. Rename or drop the extra ones.")
    return [places.get(name, -1) for name in schema.names]


def _pass_through(matrix: Any, schema: Schema) -> Blocks:
    """A matrix of numbers as blocks, copied only if kernels could not read it as it is."""
    no_codes = np.empty((matrix.shape[0], 0), np.int32, order="F")
    if not isinstance(matrix, np.ndarray):
        if schema.sparse:
            rows = matrix if matrix.has_canonical_format else checked_csr(matrix)
            return Blocks(np.empty(no_codes.shape, rows.dtype), no_codes, _NO_LEVELS, rows)
        matrix = matrix.toarray()
    if not (matrix.dtype in _FLOATS and matrix.flags.forc and matrix.flags.aligned):
        matrix = matrix.astype(float_type(matrix.dtype), order="K")
    return _pass_through(sparse.csr_array(matrix), schema) if schema.sparse else Blocks(matrix, no_codes, _NO_LEVELS)


def _fits_float32(column: Column, values: Values) -> bool:
    if isinstance(column, NumberColumn):
        return isinstance(values, Numbers) and float_type(values.values.dtype) is np.float32 and not column.offset
    return isinstance(column, CategoryColumn)


def _assemble(values: Mapping[int, Values], schema: Schema, source: Source, quiet: bool = False) -> Blocks:
    columns: Any = schema.columns
    dense, coded, texts = schema.layout
    narrow = all(_fits_float32(columns[j], values[j]) for j in dense)
    numbers = np.empty((source.n_rows, schema.widths[0]), np.float32 if narrow and dense else np.float64, order="F")
    codes = np.empty((source.n_rows, len(coded)), np.int32, order="F")
    targets, start = {j: codes[:, k : k + 1] for k, j in enumerate(coded)}, 0
    for j in dense:
        width = len(columns[j].feature_names())
        targets[j], start = numbers[:, start : start + width], start + width
    lost = _each(lambda j: columns[j].write(values[j], targets[j]), targets, source)
    if not quiet:
        _warn_of_lost([(columns[j], found) for j, found in sorted(zip(targets, lost, strict=True)) if found])
    words = [columns[j].weigh(values[j]) for j in texts if isinstance(columns[j], TextColumn) and columns[j].words]
    joined = None if not words else words[0] if len(words) == 1 else sparse.hstack(words, format="csr")
    return Blocks(numbers, codes, schema.n_levels, joined)


def _warn_of_lost(lost: list[tuple[Column, Lost]]) -> None:
    counted = [
        f"{found[0]:,} {'unseen' if isinstance(column, CategoryColumn) else 'unreadable'} in {column.name!r}"
        f" (such as {found[1][:40]!r})"
        for column, found in lost
        if found
    ]
    if counted:
        warn(f"Some values were treated as missing: {'; '.join(counted)}.")
