import numpy as np
import pytest

from granum.runtime import vector as v
from granum.runtime.kernel import kernel


@kernel
def _arithmetic(a, b, out):
    x, y = v.load(a, 1, 8), v.load(b, 1, 8)
    v.store(out, 0, (x + y) * 3 - 2 / y)
    v.store(out, 8, v.select(x < y, v.fma(x, y, 1), 7))
    v.store(out, 16, v.maximum(v.minimum(x, y), 0))
    v.store(out, 24, v.running_total(x))
    v.store(out, 32, v.square_root(v.absolute(v.nearest_whole(x * 5))))
    v.store(out, 40, v.gather(a, 7 - v.lane_numbers(8)))
    v.store(out, 48, v.interleave(v.every_other(x, 1), v.every_other(x, 0)))
    out[7, 0], out[7, 1], out[7, 2], out[7, 3] = v.total(x), v.least(x), v.greatest(x), v.lane(x, 3)
    v.prefetch(a, 10**9)
    return v.bits((x > 0) & (y != v.splat(b[1], 8)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_float_operations_agree_with_numpy(dtype):
    a, b = np.random.default_rng(0).normal(size=(2, 9)).astype(dtype)
    out = np.zeros((8, 8), dtype)
    mask = _arithmetic(a, b, out)
    x, y = a[1:], b[1:]
    expected = [
        (x + y) * 3 - 2 / y,
        np.where(x < y, x * y + 1, 7),
        np.maximum(np.minimum(x, y), 0),
        np.cumsum(x),
        np.sqrt(np.abs(np.rint(x * 5))),
        a[7::-1],
        x.reshape(4, 2)[:, ::-1].ravel(),
        [x.sum(), x.min(), x.max(), x[3], 0, 0, 0, 0],
    ]
    np.testing.assert_allclose(out, expected, rtol=1e-5, atol=1e-6)
    assert mask == sum(1 << k for k in range(1, 8) if x[k] > 0)


@kernel
def _integers(small, out):
    wide = v.convert(v.load(small, 0, 4), np.int32)
    v.store(out, 0, ((wide << 2) - 600) >> 1)
    v.store(out, 4, v.convert(v.convert(wide, np.float64) * -0.5, np.int32))
    v.store(out, 8, v.reinterpret(v.convert(wide, np.float32), np.int32))
    v.store(out, 12, v.convert(v.load(small, 0, 4) > 100, np.int32))
    return v.lowest_bit(small[2]) * 100 + v.count_bits(small[3])


def test_integer_lanes_keep_their_signedness():
    small, out = np.array([0, 3, 200, 255], np.uint8), np.zeros((4, 4), np.int32)
    assert _integers(small, out) == 308
    wide = small.astype(np.int32)
    expected = [((wide << 2) - 600) >> 1, [0, -1, -100, -127], wide.astype(np.float32).view(np.int32), [0, 0, 1, 1]]
    np.testing.assert_array_equal(out, expected)
