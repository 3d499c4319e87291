"""Each column's distribution, from its role and the user's wishes; and the values that a distribution cannot take."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from granum.engines.blocks import GAP, Blocks
from granum.engines.moments.reading import BERNOULLI, BY_VALUES, CATEGORICAL, GAUSSIAN, MULTINOMIAL, Reading
from granum.runtime.errors import GranumError, warn
from granum.runtime.kernel import Array
from granum.table.columns import NumberColumn
from granum.table.encoded import EncodedTable
from granum.table.encoding import column_position, listing
from granum.table.matrix import _not_finite
from granum.table.schema import Schema

Distributions = str | Mapping[str, str] | Mapping[int, str] | None

KINDS = {"gaussian": GAUSSIAN, "categorical": CATEGORICAL, "multinomial": MULTINOMIAL, "bernoulli": BERNOULLI}
_BY_ROLE = {"category": ("categorical",), "date": ("gaussian",), "text": ("multinomial", "bernoulli")}  # default first


def choose_reading(table: EncodedTable, wishes: Distributions, offered: Sequence[str] = tuple(KINDS)) -> Reading:
    """Counts cannot be negative, so a sparse column that has such values is Gaussian unless the user says otherwise."""
    signed = _negative_words(table.blocks) if table.schema.sparse else np.empty(0, np.int64)
    return reading_of(table.schema, wishes, signed, offered).knowing(table.blocks)


def reading_of(schema: Schema, wishes: Distributions, signed: Array, offered: Sequence[str] = tuple(KINDS)) -> Reading:
    kinds = np.full(schema.n_columns, MULTINOMIAL if schema.sparse else BY_VALUES, np.int8)
    kinds[signed] = GAUSSIAN
    if isinstance(wishes, str):
        kinds[:] = KINDS[wishes]
    for j, column in enumerate(schema.records):
        if (choices := _BY_ROLE.get(column.role)) is not None:
            kinds[j] = KINDS[wishes if isinstance(wishes, str) and wishes in choices else choices[0]]
    for key, wish in wishes.items() if isinstance(wishes, Mapping) else ():
        column = schema.columns[j := column_position(key, schema.names, "distributions")]
        choices = tuple(name for name in _BY_ROLE.get(column.role, offered) if name in offered)
        if not (isinstance(wish, str) and wish in choices):
            way_out = f"Choose from {listing(choices)}" if choices else "Leave it out"
            raise GranumError(f"distributions gives the {column.role} column {key!r} {wish!r}. {way_out}.")
        kinds[j] = KINDS[wish]
    (n_numbers, n_categories, n_sparse), owners = schema.widths, schema.feature_columns
    is_text = n_sparse and not schema.sparse
    texts = np.unique(owners[-n_sparse:], return_inverse=True)[1] + 1 if is_text else np.zeros(n_sparse, np.int64)
    return Reading(n_numbers, schema.n_levels[:n_categories], kinds[owners], texts)


def named_kinds(schema: Schema, kinds: Array) -> dict[str, str]:
    """Each column's distribution, from those of the features. A number that is still undecided is Gaussian."""
    names = {BY_VALUES: "gaussian"} | {kind: name for name, kind in KINDS.items()}
    by_column = dict(zip(schema.feature_columns.tolist(), kinds.tolist(), strict=True))
    return {c.name: names[by_column[j]] for j, c in enumerate(schema.columns) if j in by_column}


def _negative_words(blocks: Blocks) -> Array:
    if blocks.sparse is None or not np.fmin.reduce(blocks.sparse.data, initial=0) < 0:
        return np.empty(0, np.int64)
    return np.unique(blocks.sparse.indices[blocks.sparse.data < 0])


def _negative_counts(blocks: Blocks, reading: Reading) -> Array:
    """The multinomial features that have a value below zero."""
    words = _negative_words(blocks)
    found = sum(blocks.widths[:2]) + words[reading.sparse_kinds[words] == MULTINOMIAL]
    if (counted := reading.kinds[: reading.n_numbers] == MULTINOMIAL).any() and (blocks.numbers < 0).any():
        return np.concatenate([np.flatnonzero(counted & (blocks.numbers < 0).any(axis=0)), found])
    return found


def _column_name(schema: Schema, feature: int) -> str:
    return schema.names[schema.feature_columns[feature]]


def refuse_negative_counts(table: EncodedTable, reading: Reading) -> None:
    if len(features := _negative_counts(table.blocks, reading)):
        name = _column_name(table.schema, features[0])
        raise GranumError(
            f"Negative values in data: column {name!r} is multinomial, so it must hold counts. Shift it, or give it"
            f" another distribution, as in distributions={{{name!r}: 'gaussian'}}."
        )


def refuse_infinity(table: EncodedTable, largest: float = np.inf) -> None:
    """Call when a sum has failed to be finite, to name the column that reaches `largest`, if one does."""
    numbers, sparse = table.blocks.numbers, table.blocks.sparse
    if (wild := (np.abs(numbers) >= np.float64(largest)).any(axis=0)).any():
        raise _not_finite(table.schema, int(wild.argmax()), numbers)
    if sparse is not None and (wild := np.abs(sparse.data) >= np.float64(largest)).any():
        name, value = table.schema.names[sparse.indices[wild.argmax()]], sparse.data[wild.argmax()]
        raise GranumError(f"Column {name!r} of the sparse input holds {value:g}, which is too large. Cap it.")


def refuse_overflow(table: EncodedTable, *sums: Array) -> None:
    if not all(np.isfinite(array).all() for array in sums):
        refuse_infinity(table, 1e100)
        raise GranumError("The weighted sums of the columns overflow. Scale sample_weight down.")


def count_unseen(arranged: Blocks, reading: Reading) -> Array:
    """For each arranged number, how many of its values are none of its categories."""
    unseen = np.zeros(arranged.widths[0], np.int64)
    for j, codes in zip(reading.coded, arranged.codes.T[len(reading.n_levels) :], strict=True):
        if codes.min(initial=0) == GAP:
            unseen[j] = np.count_nonzero(~np.isnan(arranged.numbers[codes == GAP, j]))
    return unseen


def warn_of_unseen(schema: Schema, features: Array, unseen: Array, way_out: str = "") -> None:
    """`unseen` counts each feature's values that were none of its categories. `way_out` is advice about numbers."""
    if unseen.any():
        features, unseen = features[unseen > 0], unseen[unseen > 0]
        counts = [f"{n:,} unseen in {_column_name(schema, j)!r}" for j, n in zip(features, unseen, strict=True)]
        more = f"; and in {len(counts) - 10:,} more columns" if len(counts) > 10 else ""
        is_number = isinstance(schema.columns[schema.feature_columns[features[0]]], NumberColumn)
        warn(f"Some values were treated as missing: {'; '.join(counts[:10])}{more}.{way_out * is_number}")


def warn_of_left_out(table: EncodedTable, reading: Reading, unseen: Array, way_out: str = "") -> None:
    """Of new rows' values that their distributions have no place for. `unseen` is laid out as by `count_unseen`."""
    schema = table.schema
    warn_of_unseen(schema, reading.number_features, unseen, way_out)
    if len(features := _negative_counts(table.blocks, reading)):
        warn(f"Negative counts were treated as zero in {listing([_column_name(schema, j) for j in features])}.")


def check_priors(priors: Any, n_groups: int, name: str, group: str) -> Array:
    try:
        shares = np.array(priors, np.float64)
    except (TypeError, ValueError):
        shares = np.array(np.nan)
    if shares.shape != (n_groups,) or not ((shares >= 0).all() and abs(shares.sum() - 1) < 1e-6):
        raise GranumError(f"{name} must be {n_groups} shares that sum to 1, one for each {group}; got {priors!r}.")
    return shares / shares.sum()
