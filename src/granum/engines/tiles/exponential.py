"""Powers of two in every lane, for a tile's last step."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba.extending import overload

from granum.runtime.vector import Vector, fma, maximum, minimum, reinterpret

LOG2_E = float(np.log2(np.e))
_INLINED: Any = {"forceinline": True, "_nrt": False, "no_cfunc_wrapper": True}
_WIDEST = {32: 120.0, 64: 500.0}  # exponents; products of such powers with ordinary numbers are not subnormal


def _terms(degree: int) -> tuple[float, ...]:
    """(2**x - 1) / x on [-1/2, 1/2] as a polynomial, highest power first: its series, economised by Chebyshev's."""
    series = np.polynomial.Polynomial(np.cumprod(np.log(2) / np.arange(1, 20)))
    shortened = series.convert(domain=(-0.5, 0.5), kind=np.polynomial.Chebyshev).truncate(degree)
    return tuple(shortened.convert(kind=np.polynomial.Polynomial).coef[::-1].tolist())


def power_of_two(exponents: Vector) -> Vector:
    """2**x to about an ulp, for float32 or float64. Exponents are clipped to ±120 or ±500; NaN gives the least."""
    raise NotImplementedError("It exists only in kernels.")


@overload(power_of_two, jit_options=_INLINED)
def _power_of_two(exponents: Any) -> Callable[[Vector], Vector]:
    width = exponents.dtype.bitwidth
    real, whole, fraction_bits, degree = (
        (np.float32, np.int32, 23, 6) if width == 32 else (np.float64, np.int64, 52, 11)
    )
    first, second, *others = _terms(degree)
    rest, widest, rounder = (*others, 1.0), _WIDEST[width], 1.5 * 2.0**fraction_bits

    def compute(exponents: Vector) -> Vector:
        clipped = minimum(maximum(exponents, -widest), widest)
        rounded = clipped + rounder  # its low bits now hold the nearest whole number
        fraction = clipped - (rounded - rounder)
        power = fma(fraction, first, second)
        for term in rest:
            power = fma(power, fraction, term)
        return reinterpret(reinterpret(power, whole) + (reinterpret(rounded, whole) << fraction_bits), real)

    return compute
