"""A fitted network, and what it says of new rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np

from granum.engines.blocks import Blocks
from granum.engines.networks.layout import ACTIVATIONS, Layout, lay_out, layer_views
from granum.engines.networks.passes import Dropout, forward
from granum.engines.tiles.rows import Rows, as_rows, copy_rows
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array, frozen, kernel, signed
from granum.runtime.memory import aligned_zeros
from granum.runtime.partitions import map_partitions

_BATCH = 96  # rows whose values stay in the cache from one layer to the next
_PRODUCTS = 1 << 26  # in a partition
_NO_ROWS = as_rows(Blocks.of_numbers(np.empty((0, 0), np.float32)))


def network_rows(matrix: Blocks | Array) -> Rows:
    """A matrix of finite numbers as the kernels read it."""
    numbers = matrix.numbers if isinstance(matrix, Blocks) else matrix
    if numbers.dtype != np.float32 or not numbers.flags.c_contiguous:
        try:
            with np.errstate(over="raise"):
                numbers = copy_rows(numbers, np.float32)
        except FloatingPointError:
            raise _too_large() from None
    if isinstance(matrix, Blocks) and matrix.sparse is not None:
        return as_rows(Blocks(numbers, matrix.codes, matrix.n_levels, matrix.sparse))
    return Rows(frozen(numbers), *_NO_ROWS[1:])


def _too_large() -> GranumError:
    return GranumError("X holds numbers too large for a network, which computes in float32. Cap or scale them.")


@dataclass(frozen=True, eq=False)
class Network:
    """Each layer is a float32 matrix: a row for each input, then the biases; in the first, then the sparse inputs."""

    layers: tuple[Array, ...]
    activations: tuple[str, ...]  # one for each layer
    n_sparse: int = 0

    @classmethod
    def start(cls, sizes: Sequence[int], activation: str, random: np.random.Generator, n_sparse: int = 0) -> Self:
        """Glorot's random weights. `sizes` runs from the dense inputs to the outputs, which have no activation."""

        # The logistic function has a quarter of tanh's slope. With less gain, training stalls at its start.
        gains = [*[4 if activation == "logistic" else 1] * (len(sizes) - 2), 1]

        def draw(n_rows: int, n_inputs: int, units: int, gain: int) -> Array:
            bound = gain * math.sqrt(6 / (n_inputs + units))
            return (random.random((n_rows, units), np.float32) - np.float32(0.5)) * np.float32(2 * bound)

        layers = [draw(n + 1, n, units, gain) for (n, units), gain in zip(pairwise(sizes), gains, strict=True)]
        if n_sparse:
            layers[0] = np.vstack([layers[0], draw(n_sparse, sizes[0] + n_sparse, sizes[1], gains[0])])
        return cls(tuple(layers), (*[activation] * (len(layers) - 1), "identity"), n_sparse)

    @property
    def sizes(self) -> list[int]:
        return [len(self.layers[0]) - 1 - self.n_sparse, *(layer.shape[1] for layer in self.layers)]

    def part(self, start: int, stop: int | None = None) -> Self:
        """Some consecutive layers, as a network."""
        return type(self)(self.layers[start:stop], self.activations[start:stop], 0 if start else self.n_sparse)

    def layout(self, n_rows: int) -> Layout:
        return lay_out(self.sizes, self.activations, self.n_sparse, n_rows)

    def flat_weights(self, layout: Layout) -> Array:
        flat = aligned_zeros(layout.n_weights, np.float32)
        for view, layer in zip(layer_views(flat, layout.levels), self.layers, strict=True):
            view[...] = layer
        return flat

    @cached_property
    def _packed(self) -> tuple[Layout, Array]:
        layout = self.layout(_BATCH)
        return layout, self.flat_weights(layout)

    def outputs(self, rows: Rows) -> Array:
        """(rows, outputs) as float64."""
        self.check_rows(rows)
        (layout, weights), outputs = self._packed, np.empty((len(rows.dense), self.layers[-1].shape[1]))

        def fill(start: int, stop: int) -> bool:
            signals = aligned_zeros(layout.n_signals, np.float32)
            return write_outputs(layout.levels, weights, signals, _BATCH, rows, np.arange(start, stop), outputs)

        products = layout.n_weights - self.n_sparse * self.layers[0].shape[1]
        if not all(map_partitions(fill, len(outputs), _BATCH * max(1, min(_PRODUCTS // (_BATCH * products), 64)))):
            raise _too_large()
        return outputs

    def check_rows(self, rows: Rows) -> None:
        expected = (len(self.layers[0]) - 1 - self.n_sparse, self.n_sparse)
        if (found := (rows.dense.shape[1], rows.n_sparse)) != expected:
            raise GranumError(f"The network takes {sum(expected)} features; got {sum(found)}.")

    def check(self) -> None:
        if not (
            len(self.layers) == len(self.activations) > 0
            and set(self.activations) <= set(ACTIVATIONS)
            and all(layer.ndim == 2 and layer.size and layer.dtype == np.float32 for layer in self.layers)
            and all(np.isfinite(layer).all() for layer in self.layers)
            and 0 <= self.n_sparse < len(self.layers[0])
            and all(len(layer) == below.shape[1] + 1 for below, layer in pairwise(self.layers))
        ):
            raise GranumError("The record of the network's layers is inconsistent.")

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}  # without the packed copy


@kernel
def write_outputs(
    levels: Array, weights: Array, signals: Array, room: int, rows: Rows, chosen: Array, out: Array
) -> bool:
    """Fill the chosen rows of `out`, `room` at a time, and say whether all are finite."""
    last, finite = levels[-1], True
    for first in range(0, len(chosen), room):
        batch = chosen[first : first + room]
        forward(levels, weights, signals, rows, batch, signed(0), len(batch), Dropout(0.0, signed(0)))
        for i in range(len(batch)):
            found, row = signals[last.values + i * last.stride :], out[batch[i]]
            for j in range(last.units):
                row[j] = found[j]
                finite &= abs(found[j]) < np.inf
    return finite
