import numpy as np
import pytest
from scipy.stats import chisquare

import granum as gr
from granum.runtime.kernel import kernel
from granum.runtime.seeds import random_below, random_bits, root_seed, stream


@kernel
def draw(state, bound, out):
    for i in range(len(out)):
        out[i] = random_below(state, bound)


def test_the_bits_are_splitmix64():
    state = np.array([1234567], np.uint64)
    with np.errstate(over="ignore"):
        assert [random_bits(state) for _ in range(2)] == [6457827717110365317, 3203168211198807973]


@pytest.mark.parametrize("bound", [7, 3 * 2**30])
def test_draws_are_uniform_and_streams_are_unrelated(bound):
    first, second = np.empty((2, 20_000), np.int64)
    draw(stream(0, 1), bound, first)
    draw(stream(0, 2), bound, second)
    assert chisquare(np.bincount(first * 7 // bound * 7 + second * 7 // bound)).pvalue > 0.01


def test_a_generator_gives_a_seed_and_a_wrong_one_is_named():
    assert root_seed(np.random.RandomState(3)) == root_seed(np.random.RandomState(3)) != root_seed(None)
    with pytest.raises(gr.GranumError, match="got -1"):
        root_seed(-1)
