"""The encoded table as finite numbers alone, for learners that have no use of their own for categories and gaps."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from granum.engines.blocks import GAP, Blocks
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.table.scaling import all_finite, rescale, summarize
from granum.table.schema import Schema

if TYPE_CHECKING:
    from granum.table.encoded import EncodedTable

MAX_INDICATORS = 64  # for one category; its rarer levels share the last of them


@dataclass(frozen=True, eq=False)
class MatrixView:
    """How a table's features become the columns of a matrix.

    The dense columns are the numbers, with each gap filled by the mean; then an indicator for each number that had
    gaps in training; then the indicators of each category. Only the numbers are standardised. The CSR block is left
    as it is, and follows them.
    """

    standardized: bool
    anchor: Array  # (numbers,) a training value, taken off first so that a large shift costs no digits
    mean: Array  # (numbers,) less the anchor
    spread: Array  # (numbers,) what standardising divides by; 0 for a constant
    gap_features: Array  # the numbers that have an indicator
    slots: Array  # for each category in turn, the indicator of GAP and then of each level; -1 for none
    n_levels: Array  # (categories,)
    indicator_features: Array  # (category indicators,) the category that each belongs to
    n_sparse: int

    @property
    def n_dense(self) -> int:
        return len(self.anchor) + len(self.gap_features) + len(self.indicator_features)

    @property
    def features(self) -> Array:
        """For each column of the matrix, the feature of the table that it comes from."""
        n_numbers = len(self.anchor)
        words = n_numbers + len(self.n_levels) + np.arange(self.n_sparse)
        return np.concatenate([np.arange(n_numbers), self.gap_features, n_numbers + self.indicator_features, words])

    def apply(self, table: "EncodedTable", dtype: type | None = None) -> Blocks:
        """New rows as the matrix. Its dense block may be the table's own array; a new one is C-contiguous.

        A new one has `dtype`, or else that of the numbers.
        """
        _refuse_sparse_gaps(table.blocks, table.schema)
        return self.build(table.blocks, table.schema, known_finite=False, dtype=dtype)

    def build(self, blocks: Blocks, schema: Schema, known_finite: bool, dtype: type | None = None) -> Blocks:
        numbers, n_numbers = blocks.numbers, len(self.anchor)
        if blocks.widths != (n_numbers, len(self.n_levels), self.n_sparse) or (blocks.n_levels != self.n_levels).any():
            raise GranumError("The model's matrix does not match its schema.")
        if self.standardized or self.n_dense > n_numbers or not (known_finite or all_finite(numbers)):
            dense = np.zeros((blocks.n_rows, self.n_dense), dtype or numbers.dtype)
            if not rescale(numbers, *self._steps(), dense):
                raise _not_finite(schema, int(np.argmin(np.isfinite(dense[:, :n_numbers]).all(axis=0))), numbers)
            dense[:, n_numbers : n_numbers + len(self.gap_features)] = np.isnan(numbers[:, self.gap_features])
            self._mark_levels(blocks.codes, dense)
            numbers = dense
        return Blocks(numbers, blocks.codes[:, :0], blocks.n_levels[:0], blocks.sparse)

    def _steps(self) -> tuple[Array, Array, Array, Array]:
        """Anchor, mean, factor and fill: a value becomes ((value - anchor) - mean) * factor, and a gap the fill."""
        zeros = np.zeros(len(self.anchor))
        if not self.standardized:
            return zeros, zeros, zeros + 1, self.anchor + self.mean
        return self.anchor, self.mean, np.divide(1, self.spread, out=zeros.copy(), where=self.spread > 0), zeros

    def _slots_by_category(self) -> list[Array]:
        return np.split(self.slots, np.cumsum(self.n_levels + 1))[:-1]

    def _mark_levels(self, codes: Array, dense: Array) -> None:
        if not len(self.indicator_features):
            return
        cells = dense.reshape(-1)
        row_starts = np.arange(len(dense)) * self.n_dense + (self.n_dense - len(self.indicator_features))
        for column, slots in zip(codes.T, self._slots_by_category(), strict=True):
            marked = slots.take(column - GAP)
            cells[(row_starts + marked)[marked >= 0]] = 1

    def names(self, schema: Schema) -> list[str]:
        """A name for each column of the matrix."""
        features, n_numbers = schema.feature_names, len(self.anchor)
        indicators = [""] * len(self.indicator_features)
        for feature, slots in enumerate(self._slots_by_category(), n_numbers):
            for level, slot in zip(("(missing)", *(schema.levels(feature) or ())), slots.tolist(), strict=True):
                if slot >= 0:
                    indicators[slot] = f"{features[feature]} = {'(other)' if indicators[slot] else level}"
        indicators = [
            name or features[n_numbers + k] for name, k in zip(indicators, self.indicator_features, strict=True)
        ]
        gaps = [f"{features[feature]} = (missing)" for feature in self.gap_features]
        return [*features[:n_numbers], *gaps, *indicators, *features[len(features) - self.n_sparse :]]

    def points_in_user_units(self, points: Array) -> Array:
        """Rows of the matrix, such as cluster centres, with the standardising undone."""
        points, n_numbers = np.array(points, np.float64), len(self.anchor)
        if self.standardized:
            points[..., :n_numbers] = points[..., :n_numbers] * self.spread + self.mean + self.anchor
        return points

    def points_from_user_units(self, points: Array) -> Array:
        """The inverse of `points_in_user_units`, for points that the user gives."""
        points, n_numbers = np.array(points, np.float64), len(self.anchor)
        anchor, mean, factor, _ = self._steps()
        points[..., :n_numbers] = (points[..., :n_numbers] - anchor - mean) * factor
        return points

    def slopes_in_user_units(self, slopes: Array, intercepts: Array | float) -> tuple[Array, Array]:
        """The coefficients and intercepts that give the same linear function before standardising."""
        slopes, n_numbers = np.array(slopes, np.float64), len(self.anchor)
        anchor, mean, factor, _ = self._steps()
        slopes[..., :n_numbers] *= factor
        return slopes, intercepts - slopes[..., :n_numbers] @ (anchor + mean)

    def check(self) -> None:
        floats = (self.anchor, self.mean, self.spread)
        integers = (self.gap_features, self.slots, self.n_levels, self.indicator_features)
        if not (
            all(isinstance(array, np.ndarray) and array.ndim == 1 for array in (*floats, *integers))
            and all(array.dtype == np.float64 and array.shape == self.anchor.shape for array in floats)
            and all(array.dtype == np.int64 for array in integers)
            and type(self.n_sparse) is int
            and self.n_sparse >= 0
            and _within(self.gap_features, 0, len(self.anchor))
            and _within(self.n_levels, 0, len(self.slots))
            and len(self.slots) == (self.n_levels + 1).sum()
            and _within(self.slots, -1, len(self.indicator_features))
            and _within(self.indicator_features, 0, len(self.n_levels))
        ):
            raise GranumError("The record of the model's matrix is inconsistent.")


def _within(values: Array, least: int, bound: int) -> bool:
    return bool(((values >= least) & (values < bound)).all())


def plan_matrix(blocks: Blocks, schema: Schema, weights: Array | None, standardize: bool) -> MatrixView:
    _refuse_sparse_gaps(blocks, schema)
    _refuse_huge_entries(blocks, schema)
    anchor, mean, spread, has_gaps = summarize(blocks.numbers, weights)
    if not (usable := np.isfinite(spread)).all():  # every learner of a matrix takes squares
        raise _not_finite(schema, int(np.argmin(usable)), blocks.numbers)
    slots = [np.empty(0, np.int64)]
    owners: list[int] = []
    for k, (codes, n_levels) in enumerate(zip(blocks.codes.T, blocks.n_levels, strict=True)):
        own = _indicators(np.bincount(codes - GAP, weights, n_levels + 1))
        slots.append(np.where(own < 0, -1, own + len(owners)))
        owners += [k] * max(1, own.max() + 1)  # a constant keeps its place, as zeros
    return MatrixView(
        standardize and len(anchor) > 0,
        anchor,
        mean,
        spread,
        np.flatnonzero(has_gaps),
        np.concatenate(slots),
        blocks.n_levels,
        np.array(owners, np.int64),
        blocks.widths[2],
    )


def part_scales(schema: Schema) -> Array:
    """The standard deviation for each number that gives each column a variance of 1, which a date's parts share."""
    columns = schema.feature_columns[: schema.widths[0]]
    return 1 / np.sqrt(np.bincount(columns)[columns])


def _indicators(totals: Array) -> Array:
    """The indicator for each of a category's totals of weight, or -1."""
    present = np.flatnonzero(totals > 0)
    slots = np.full(len(totals), -1, np.int64)
    if 1 < len(present) <= MAX_INDICATORS:
        slots[present] = np.arange(len(present))
    elif len(present) > MAX_INDICATORS:
        commonest = np.sort(np.argsort(-totals, kind="stable")[: MAX_INDICATORS - 1])
        slots[:] = MAX_INDICATORS - 1
        slots[commonest] = np.arange(len(commonest))
    return slots


def _not_finite(schema: Schema, feature: int, numbers: Array) -> GranumError:
    value = numbers[np.nanargmax(np.abs(numbers[:, feature])), feature]
    name = schema.names[schema.feature_columns[feature]]
    problem = "infinity" if np.isinf(value) else f"{value:g}, too large a number"
    return GranumError(f"Column {name!r} holds {problem}, which this learner cannot use. Cap it, or make it missing.")


def _refuse_sparse_gaps(blocks: Blocks, schema: Schema) -> None:
    if schema.sparse and not all_finite(blocks.sparse.data[:, None]):
        at = np.argmin(np.isfinite(blocks.sparse.data))
        name, value = schema.names[blocks.sparse.indices[at]], blocks.sparse.data[at]
        problem = "NaN" if np.isnan(value) else "infinity"
        raise GranumError(f"Column {name!r} of the sparse input holds {problem}. Replace it, or pass a dense table.")


def _refuse_huge_entries(blocks: Blocks, schema: Schema) -> None:
    entries = blocks.sparse.data if schema.sparse and blocks.sparse.dtype == np.float64 else np.empty(0)
    if not np.isfinite(np.einsum("i,i", entries, entries)):
        at = np.abs(entries).argmax()
        name = schema.names[blocks.sparse.indices[at]]
        raise GranumError(f"Column {name!r} of the sparse input holds {entries[at]:g}, too large a number. Cap it.")


def as_one_array(matrix: Blocks) -> Any:
    """A matrix for another library's estimator: dense, or CSR if any part of it is."""
    if matrix.sparse is None:
        return matrix.numbers
    if not matrix.numbers.shape[1]:
        return matrix.sparse
    return sparse.hstack([sparse.csr_array(matrix.numbers), matrix.sparse], format="csr")


def as_dense_array(matrix: Blocks) -> Array:
    """For a learner that has no use for a CSR block, and so takes only a few words from each text."""
    return matrix.numbers if matrix.sparse is None else np.hstack([matrix.numbers, matrix.sparse.toarray()])
