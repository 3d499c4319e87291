"""Rows made ready for a kernel function, and the choice of the arithmetic that keeps its values exact."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from granum.engines.blocks import Blocks
from granum.engines.convex import values
from granum.engines.convex.values import SUM_LANES, Form, Side, Weights
from granum.engines.tiles.grid import middle
from granum.engines.tiles.panels import pack, panel_lanes
from granum.engines.tiles.product import ROWS
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array, frozen
from granum.runtime.memory import aligned_zeros, round_up
from granum.runtime.partitions import map_partitions

_CELLS = 1 << 19  # in a partition
_WORK = 1 << 25  # multiplications in a partition: a few tenths of a millisecond
_LAST_STEP = 16  # what a kernel value costs beside its product, in multiplications
_SPARSE_STEP = 32  # and a product of two sparse entries
_FILL_ROWS = 16 * ROWS
_REACH_OF_NORMS = {np.float32: 256.0, np.float64: 1e6}  # gamma times a squared norm, where cancelling starts to show
_LARGEST_VALUE = 1e140  # the solver squares sums of them
_NO_PLACES, _NO_VALUES = np.empty(0, np.int64), np.empty(0)


@dataclass(frozen=True)
class Kernel:
    name: Literal["linear", "poly", "rbf", "sigmoid", "precomputed"]
    gamma: float
    coef0: float
    degree: int
    by_differences: bool = False  # whether RBF distances come from differences, and not from norms and products

    @property
    def form(self) -> Form:
        if self.name == "linear":
            return Form(values.POLYNOMIAL, 1.0, 0.0, 1)
        rbf = values.RBF_BY_DIFFERENCES if self.by_differences else values.RBF
        kind = {"poly": values.POLYNOMIAL, "sigmoid": values.SIGMOID}.get(self.name, rbf)
        return Form(kind, float(self.gamma), float(self.coef0), int(self.degree))

    def check(self) -> None:
        if not 0 <= self.degree < 2**63:
            raise GranumError("The kernel's degree is out of range.")


class Points:
    """Rows less a centre, in the dtype that their kernel values are computed in."""

    def __init__(self, kernel: Kernel, dense: Array, csr: Any, halves: Array | None = None) -> None:
        self.kernel, self.form, self.dense, self.sparse = kernel, kernel.form, dense, csr
        if halves is None:
            halves = np.zeros(len(dense)) if csr is None else _squared_norms(csr) / 2
            if not kernel.by_differences:
                values.add_half_norms(frozen(dense), halves)
        self.halves = halves

    @classmethod
    def of(cls, kernel: Kernel, matrix: Blocks, centre: Array, dtype: DTypeLike) -> Self:
        numbers, dense, origin = frozen(matrix.numbers), np.empty(matrix.numbers.shape, dtype), frozen(centre)
        size = max(1, _CELLS // max(1, len(centre)))
        map_partitions(lambda start, stop: values.centre_rows(numbers, origin, start, stop, dense), len(dense), size)
        return cls(kernel, dense, None if matrix.sparse is None else matrix.sparse.astype(np.float64, copy=False))

    def __len__(self) -> int:
        return len(self.dense)

    def take(self, rows: Array) -> "Points":
        csr = None if self.sparse is None else self.sparse[rows]
        return Points(self.kernel, self.dense.take(rows, axis=0), csr, self.halves[rows])

    def combined(self, weights: Any) -> "Points":
        """A point for each row of a sparse matrix of weights. Under the linear kernel it stands for their sum."""
        dense = np.ascontiguousarray(weights @ self.dense, self.dense.dtype)
        return Points(self.kernel, dense, None if self.sparse is None else sparse.csr_array(weights @ self.sparse))

    @cached_property
    def cost(self) -> int:
        """Of one kernel value, in multiplications of float32."""
        shared = 0.0 if self.sparse is None else np.square(np.bincount(self.sparse.indices) / max(1, len(self))).sum()
        return int((self.dense.shape[1] + _LAST_STEP) * self.dense.itemsize // 4 + _SPARSE_STEP * shared)

    @property
    def room(self) -> int:
        """How long a row of values with these points must be."""
        return round_up(len(self), panel_lanes(self.dense.dtype)) + SUM_LANES

    @cached_property
    def _left(self) -> Side:
        with np.errstate(over="ignore"):
            return Side(frozen(self.dense), self.halves.astype(self.dense.dtype), *_compressed(self.sparse))

    @cached_property
    def _right(self) -> Side:
        halves = np.zeros(self.room, self.dense.dtype)
        halves[: len(self)] = self.halves
        by_column = None if self.sparse is None else self.sparse.tocsc()
        return Side(pack(self.dense, self.dense.dtype), halves, *_compressed(by_column))

    def fill(self, rows: Array, others: "Points", out: Array, slots: Array) -> None:
        """`out[slots[i]]` gets the kernel values of row `rows[i]` with all the `others`."""
        left, right = self._left, others._right
        n_panels = len(right.dense)

        def by_rows(start: int, stop: int) -> None:
            values.fill_values(self.form, left, rows[start:stop], right, 0, n_panels, out, slots[start:stop])

        def by_panels(start: int, stop: int) -> None:
            for top in range(0, len(rows), _FILL_ROWS):
                some = slice(top, top + _FILL_ROWS)
                values.fill_values(self.form, left, rows[some], right, start, stop, out, slots[some])

        if self.sparse is None and len(rows) * others.room * others.cost > _WORK:
            panel_work = len(rows) * right.dense.shape[2] * others.cost
            map_partitions(by_panels, n_panels, max(1, _WORK // panel_work))
        else:
            map_partitions(by_rows, len(rows), round_up(_WORK // (others.room * others.cost) + 1, ROWS))

    def add_sums(self, rows: Array, others: "Points", weights: Weights, out: Array) -> None:
        """Add the weighted sums of the kernel values of row `rows[i]` with the `others` to `out[i]`."""
        left, right = self._left, others._right
        together = ROWS * (4 if others.cost < 100 else 8)

        def add(start: int, stop: int) -> None:
            count = min(together, stop - start)
            scratch = aligned_zeros((count, others.room), self.dense.dtype)
            values.add_sums(
                self.form, left, rows[start:stop], right, weights, scratch, np.arange(count), out[start:stop]
            )

        row_work = others.room * (others.cost + 4 * len(weights.weights))
        size = max(_WORK // row_work, min(len(rows) // 64, 64 * _WORK // row_work)) + 1
        map_partitions(add, len(rows), round_up(size, together))


def _squared_norms(csr: Any) -> Array:
    return np.bincount(np.repeat(np.arange(csr.shape[0]), np.diff(csr.indptr)), csr.data**2, csr.shape[0]).astype(float)


def _compressed(matrix: Any) -> tuple[Array, Array, Array]:
    if matrix is None:
        return _NO_PLACES, _NO_PLACES, _NO_VALUES
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.data.astype(np.float64)


def weights_of_runs(weights: Array, counts: Array, targets: Array) -> Weights:
    """`weights` is (sets, values), and its consecutive runs have the lengths `counts`."""
    edges, offsets = np.zeros((2, len(counts) + 1), np.int64)
    np.cumsum(counts, out=edges[1:])
    np.cumsum(-(-counts // SUM_LANES) * SUM_LANES, out=offsets[1:])
    padded = aligned_zeros((len(weights), int(offsets[-1])), np.float64)
    padded[:, np.arange(edges[-1]) + np.repeat((offsets - edges)[:-1], counts)] = weights
    return Weights(edges, offsets, padded, targets)


def training_points(kernel: Kernel, matrix: Blocks, largest_bound: float, tol: float) -> tuple[Points, Array]:
    """The rows in the fastest arithmetic whose rounding is far within `tol`, and the centre taken off them."""
    numbers, ignores_shifts = matrix.numbers, kernel.name in ("rbf", "linear")
    centre = middle(numbers[:: max(1, len(numbers) // 63) | 1]) if ignores_shifts else np.zeros(numbers.shape[1])
    centre = centre.astype(np.float64)
    points = Points.of(kernel, matrix, centre, numbers.dtype if matrix.sparse is None else np.float64)
    square = 2 * points.halves.max()
    with np.errstate(over="ignore"):
        reach = kernel.gamma * square
        highest = (reach + abs(kernel.coef0)) ** kernel.degree
    size = {"linear": square, "poly": highest * max(1, kernel.degree)}.get(kernel.name, max(reach, 1))
    if kernel.name == "rbf" and not reach <= _REACH_OF_NORMS[np.float64]:
        return Points.of(replace(kernel, by_differences=True), matrix, centre, np.float64), centre
    if not size < _LARGEST_VALUE:
        raise GranumError(
            f"The values of kernel={kernel.name!r} reach {size:.0e} on these rows, too large to compute with. "
            "Use standardize=True, or lower gamma or degree."
        )
    narrow = 1e-20 < square < 1e20 and reach <= _REACH_OF_NORMS[np.float32] and size < 1e20
    if points.dense.dtype == np.float32 and not (narrow and 2e-7 * size * largest_bound < tol):
        points = Points.of(kernel, matrix, centre, np.float64)
    return points, centre
