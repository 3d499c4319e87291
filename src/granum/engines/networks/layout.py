"""Where a network's numbers lie in the flat arrays that its kernels use.

A *level* is the inputs, a hidden layer or the outputs. Each row of its values ends with a 1, so a bias is one more row
of weights. Sparse inputs have their rows of weights after the first bias. Rows are padded with zeros to a `stride`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from granum.engines.tiles.matrices import LANES
from granum.runtime.kernel import Array
from granum.runtime.memory import round_up

ACTIVATIONS = ("identity", "logistic", "tanh", "relu")
IDENTITY, LOGISTIC, TANH, RELU = range(len(ACTIVATIONS))

_LEVEL = np.dtype(
    [
        ("units", np.int64),
        ("stride", np.int64),
        ("activation", np.int64),
        ("weights", np.int64),  # where those that lead into this level start
        ("mirror", np.int64),  # where their transpose starts; the first layer needs none
        ("values", np.int64),  # where a batch's values start among the signals
        ("deltas", np.int64),  # and the loss's gradient by this level's sums
    ]
)


class Layout(NamedTuple):
    levels: Array
    n_weights: int
    n_mirrored: int
    n_signals: int


def lay_out(sizes: Sequence[int], activations: Sequence[str], n_sparse: int, n_rows: int) -> Layout:
    """For batches of up to `n_rows`. `sizes` starts with the dense inputs. The weights' places ignore `n_rows`."""
    levels, n_weights, n_mirrored, n_signals = [], 0, 0, 0
    for k, units in enumerate(sizes):
        stride, activation = _stride(units), ACTIVATIONS.index(activations[k - 1]) if k else IDENTITY
        levels.append((units, stride, activation, n_weights, n_mirrored, n_signals, n_signals + n_rows * stride))
        n_signals += n_rows * stride * (2 if k else 1)
        n_weights += (sizes[k - 1] + 1 + n_sparse * (k == 1)) * stride if k else 0
        n_mirrored += units * _stride(sizes[k - 1]) if k > 1 else 0
    return Layout(np.array(levels, _LEVEL), n_weights, n_mirrored, n_signals)


def _stride(units: int) -> int:
    stride = round_up(units + 1, LANES)
    return stride + LANES * (stride % 128 == 0)  # rows a power of two apart would evict each other from the cache


def layer_views(flat: Array, levels: Array) -> list[Array]:
    """Each layer's (inputs + 1, units) part of an array that is laid out as the weights are."""
    ends = [*levels["weights"][2:].tolist(), len(flat)]
    return [
        flat[level["weights"] : end].reshape(-1, level["stride"])[:, : level["units"]]
        for level, end in zip(levels[1:], ends, strict=True)
    ]
