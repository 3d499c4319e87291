"""The rows that a neighbours model keeps, and the space in which new rows are compared with them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from scipy import sparse

from granum.engines.blocks import GAP, Blocks
from granum.engines.neighbors import metrics
from granum.engines.neighbors.angles import unit_rows
from granum.engines.neighbors.index import Index
from granum.engines.neighbors.votes import Voters
from granum.engines.tiles.rows import Rows, as_rows, copy_rows
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.table.columns import CategoryColumn
from granum.table.encoded import EncodedTable
from granum.table.matrix import plan_matrix
from granum.table.schema import Schema
from granum.table.source import Source
from granum.table.widening import level_places, widen


@dataclass(frozen=True, eq=False)
class KeptRows:
    """The encoded rows, batch by batch. Fills, scales and the search are worked out from them when first needed."""

    schema: Schema
    metric: Literal["minkowski", "cosine", "gower"]
    power: float
    standardize: bool
    algorithm: Literal["auto", "brute", "kd_tree"]
    numbers: tuple[Array, ...] = ()
    codes: tuple[Array, ...] = ()
    words: tuple[sparse.csr_array, ...] = ()  # the CSR blocks, if the schema has any
    weights: Array | None = None

    def extended(self, blocks: Blocks, weights: Array | None) -> Self:
        """With copies of more rows."""
        if weights is not None or self.weights is not None:
            old = np.ones(self.n_rows) if self.weights is None else self.weights
            weights = np.concatenate([old, np.ones(blocks.n_rows) if weights is None else weights])
        return replace(
            self,
            numbers=(*self.numbers, copy_rows(blocks.numbers)),
            codes=(*self.codes, blocks.codes.copy(order="F")),
            words=self.words if blocks.sparse is None else (*self.words, sparse.csr_array(blocks.sparse, copy=True)),
            weights=weights,
        )

    def with_levels_of(self, source: Source, owner: str) -> Self:
        """With the category levels that new rows bring. Words and calendar parts stay as they are."""
        schema, wider = self.schema, widen(self.schema, source, owner, 1)
        records, codes = list(schema.records), [part.copy(order="F") for part in self.codes]
        for k, j in enumerate(schema.layout[1]):
            old, new = records[j], wider.records[j]
            if isinstance(old, CategoryColumn) and isinstance(new, CategoryColumn) and not new.ordered:
                records[j], places = new, np.append(level_places(old, new), GAP)
                for part in codes:
                    part[:, k] = places[part[:, k]]
        return replace(self, schema=replace(schema, records=tuple(records)), codes=tuple(codes))

    @property
    def n_rows(self) -> int:
        return sum(map(len, self.numbers))

    @property
    def table(self) -> EncodedTable:
        numbers, codes = (
            parts[0] if len(parts) == 1 else np.concatenate(parts) for parts in (self.numbers, self.codes)
        )
        words = sparse.vstack(self.words, format="csr") if len(self.words) > 1 else next(iter(self.words), None)
        return EncodedTable(Blocks(numbers, np.asfortranarray(codes), self.schema.n_levels, words), self.schema)

    @cached_property
    def space(self) -> "Space":
        return Space(self)

    @cached_property
    def voters(self) -> Voters | None:
        return None if self.weights is None else Voters.of(self.weights)

    def check(self) -> None:
        n_numbers, n_codes, n_words = self.schema.widths
        sizes = [len(part) if part.ndim == 2 else 0 for part in self.numbers]
        weights = np.ones(sum(sizes)) if self.weights is None else self.weights
        if not (
            min(sizes, default=0) > 0
            and [part.shape for part in self.numbers] == [(size, n_numbers) for size in sizes]
            and [part.shape for part in self.codes] == [(size, n_codes) for size in sizes]
            and [part.shape for part in self.words] == [(size, n_words) for size in sizes if n_words]
            and all(part.dtype in (np.float32, np.float64) for part in (*self.numbers, *self.words))
            and all(part.has_canonical_format for part in self.words)
            and all(p.dtype == np.int32 and ((p >= GAP) & (p < self.schema.n_levels)).all() for p in self.codes)
            and weights.dtype == np.float64
            and weights.shape == (sum(sizes),)
            and ((weights > 0) & (weights < np.inf)).all()
            and self.power > 0
        ):
            raise GranumError("The record of the model's rows is inconsistent.")

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}  # without what is cached


class Space:
    """Numbers keep their units, and the metric scales their differences: so those that are equal stay equal."""

    def __init__(self, kept: KeptRows) -> None:
        table, self._kind = kept.table, kept.metric
        if self._kind == "gower" and kept.schema.sparse:
            raise GranumError("metric='gower' does not take sparse input. Use 'manhattan', or pass X.toarray().")
        self._view = view = plan_matrix(
            table.blocks, kept.schema, kept.weights, kept.standardize and self._kind == "cosine"
        )
        rows = self._rows(table, are_queries=False)
        if self._kind == "minkowski":
            factors = np.ones(view.n_dense)
            if kept.standardize:
                scales = _inverses(view.spread)
                factors[: len(scales)] = scales * np.sqrt(_shares(table, scales))
            metric = metrics.minkowski(float(kept.power), factors)
        else:
            metric = _gower(table) if self._kind == "gower" else metrics.cosine(rows.dense.shape[1])
        self.index = Index(rows, metric, kept.algorithm)

    def queries(self, table: EncodedTable) -> Rows:
        return self._rows(table, are_queries=True)

    def _rows(self, table: EncodedTable, are_queries: bool) -> Rows:
        blocks, view = table.blocks, self._view
        if self._kind == "gower":
            if np.isinf(blocks.numbers).any():
                view.apply(table)  # refuses it by name
            dense = np.hstack([blocks.numbers, np.where(blocks.codes == GAP, np.nan, blocks.codes)])
            return as_rows(replace(blocks, numbers=dense))
        if view.standardized:
            table = EncodedTable(replace(blocks, numbers=blocks.numbers.astype(np.float64, copy=False)), table.schema)
        rows = as_rows(view.apply(table))
        return unit_rows(rows, are_queries) if self._kind == "cosine" else rows


def _inverses(spreads: Array) -> Array:
    """0 for a constant, which so has no effect."""
    return np.divide(1, spreads, out=np.zeros(len(spreads)), where=spreads > np.finfo(np.float64).tiny)


def _shares(table: EncodedTable, factors: Array) -> Array:
    """For the first features: each of the user's columns that varies weighs 1, which a date's parts share."""
    columns, varies = table.feature_columns[: len(factors)], factors > 0
    return varies / np.maximum(np.bincount(columns, varies)[columns], 1)


def _gower(table: EncodedTable) -> metrics.Metric:
    """Codes that differ do so by at least 1."""
    numbers, (n_numbers, n_codes, _) = table.blocks.numbers, table.blocks.widths
    ranges = np.fmax.reduce(numbers, axis=0).astype(np.float64) - np.fmin.reduce(numbers, axis=0)
    factors = np.concatenate([_inverses(ranges), table.blocks.n_levels > 1])
    shares = np.append(_shares(table, factors), len(np.unique(table.feature_columns[len(factors) :])))
    return metrics.gower(factors, np.repeat([np.inf, 1.0], [n_numbers, n_codes]), shares)
