import numpy as np
import pytest

from granum.engines.tiles.panels import PANEL_BYTES, pack
from granum.engines.tiles.product import ROWS, multiply
from granum.runtime.kernel import kernel
from granum.runtime.vector import lanes_in, splat, store


@kernel
def _product(left, panels, out):
    lanes = lanes_in(panels, PANEL_BYTES)
    for panel in range(len(panels)):
        for first in range(0, len(left), ROWS):
            tile = multiply(splat(out.dtype.type(0), lanes), left, first, panels, panel)
            for r in range(ROWS):
                if first + r < len(left):
                    store(out[first + r], panel * lanes, tile[r])


def product(left, panels):
    out = np.zeros((len(left), panels.shape[0] * panels.shape[2]), left.dtype)
    _product(left, panels, out)
    return out


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("m", "n", "d"), [(1, 1, 1), (7, 65, 3), (12, 128, 50)])
def test_tiles_give_the_product_of_centred_rows(dtype, m, n, d):
    rng = np.random.default_rng(0)
    left, right = rng.normal(size=(m, d)).astype(dtype), rng.normal(size=(n, d)) + 1.7e9
    out = product(left, pack(right, dtype, centre=np.full(d, 1.7e9)))
    np.testing.assert_allclose(out[:, :n], left @ (right - 1.7e9).T, atol=100 * np.finfo(dtype).eps)
    assert not out[:, n:].any()


def test_pairs_of_small_integers_multiply_exactly():
    rng = np.random.default_rng(0)
    left, right = (rng.integers(-9000, 9000, (n, 10)).astype(np.int16) for n in (8, 70))
    out = product(left.view(np.int32), pack(right.view(np.int32), np.int32))
    np.testing.assert_array_equal(out[:, :70], left.astype(np.int64) @ right.T)
