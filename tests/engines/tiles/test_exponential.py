import numpy as np
import pytest

from granum.engines.tiles.exponential import power_of_two
from granum.runtime.kernel import kernel
from granum.runtime.vector import load, store


@kernel
def _powers(exponents, out):
    for at in range(0, len(out), 8):
        store(out, at, power_of_two(load(exponents, at, 8)))


@pytest.mark.parametrize(("dtype", "widest"), [(np.float32, 120), (np.float64, 500)])
def test_powers_are_right_to_a_few_ulps_and_clipped(dtype, widest):
    exponents = np.r_[np.linspace(-widest, widest, 9997), 0, -np.inf, 1e30].astype(dtype)
    _powers(exponents, powers := np.empty_like(exponents))
    expected = np.exp2(np.clip(exponents, -widest, widest).astype(np.float64))
    np.testing.assert_allclose(powers, expected, rtol=3 * np.finfo(dtype).eps)
    assert powers[-3] == 1
