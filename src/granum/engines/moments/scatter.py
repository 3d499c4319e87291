"""The mean and the scatter matrix of weighted rows, in one pass."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from granum.engines.moments.products import centred_products
from granum.engines.tiles.grid import middle
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array

_SAMPLE_ROWS = 63
_FAR = 16  # a mean that is four deviations from the anchor has cost about one digit
_LEAST_FLOAT32 = 1e-24  # below this mean square, products in float32 begin to underflow


@dataclass(frozen=True, eq=False)
class Moments:
    """All arrays are float64. The mean is kept in two parts, so that a large shift costs it no digits."""

    n_rows: int
    weight: float
    anchor: Array  # (columns,) a point among the rows
    mean: Array  # (columns,) less the anchor
    scatter: Array  # (columns, columns) the weighted sum of (x - mean)(x - mean)'

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.scatter.diagonal()).all())

    def merge(self, other: Self) -> Self:
        """The moments of both sets of rows together (Chan, Golub & LeVeque, 1979)."""
        weight = self.weight + other.weight
        apart, share = (other.anchor - self.anchor) + (other.mean - self.mean), other.weight / weight
        scatter = self.scatter + other.scatter + np.outer(apart, apart) * (self.weight * share)
        n_rows, mean = self.n_rows + other.n_rows, self.mean + apart * share
        return replace(self, n_rows=n_rows, weight=weight, mean=mean, scatter=scatter)

    def check(self) -> None:
        size = self.anchor.size
        shapes = [(self.anchor, (size,)), (self.mean, (size,)), (self.scatter, (size, size))]
        if not (self.weight > 0 and all(a.dtype == np.float64 and a.shape == shape for a, shape in shapes)):
            raise GranumError("The record of the columns' moments is inconsistent.")


def moments_of(numbers: Array, weights: Array | None) -> Moments:
    """Of one or more contiguous rows with positive weights. A gap or an infinity leaves `is_finite` false."""
    with np.errstate(all="ignore"):
        moments = _about(middle(numbers[:: max(1, len(numbers) // _SAMPLE_ROWS) | 1]), numbers, weights)
        if not np.isfinite(moments.mean).all():
            return moments
        variances = moments.scatter.diagonal() / moments.weight
        if numbers.dtype == np.float32 and not (moments.is_finite and variances.max() > _LEAST_FLOAT32):
            return moments_of(numbers.astype(np.float64), weights)
        if (moments.mean**2 > _FAR * variances).any():
            return _about((moments.anchor + moments.mean).astype(numbers.dtype), numbers, weights)
    return moments


def _about(anchor: Array, numbers: Array, weights: Array | None) -> Moments:
    weight = float(len(numbers) if weights is None else weights.sum())
    unit = 1.0 if weights is None else float(weights.max())  # keeps the products within float32's range
    sums, products = centred_products(numbers, anchor, None if weights is None else np.sqrt(weights / unit))
    mean = sums * (unit / weight)
    products -= np.outer(sums, mean)
    if unit != 1:
        products *= unit
    return Moments(len(numbers), weight, anchor.astype(np.float64), mean, products)
