"""All randomness comes from one seed, through streams that do not depend on which thread draws first."""

from numbers import Integral

import numpy as np

from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array, inline

RandomState = int | np.random.RandomState | np.random.Generator | None


def root_seed(random_state: RandomState) -> int:
    """The seed that a `random_state` parameter stands for. None gives a fresh one each time."""
    if random_state is None:
        random_state = np.random.default_rng()
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int.from_bytes(random_state.bytes(8), "little")
    if isinstance(random_state, Integral) and random_state >= 0:
        return int(random_state)
    raise GranumError(f"random_state must be a non-negative integer, a NumPy generator or None; got {random_state!r}.")


def generator(seed: int, *path: int) -> np.random.Generator:
    """The independent generator that `path` (a member, a round, ...) names under `seed`."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=path))


def stream(seed: int, *path: int) -> Array:
    """Like `generator`, for kernels: the state that `random_bits` and `random_below` advance."""
    return np.random.SeedSequence(seed, spawn_key=path).generate_state(1, np.uint64)


@inline
def scramble(bits: np.uint64) -> np.uint64:
    """SplitMix64's output function: well-mixed bits from a counter."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inline
def random_bits(state: Array) -> np.uint64:
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    return scramble(state[0])


@inline
def random_fraction(state: Array) -> float:
    """A uniform number in [0, 1)."""
    return np.int64(random_bits(state) >> np.uint64(11)) * 2.0**-53


@inline
def random_below(state: Array, bound: int) -> int:
    """A uniform integer in [0, bound), for a bound up to 2**32."""
    bits, wide, word = random_bits(state), np.uint64(bound), np.uint64(32)
    return int(np.int64(((bits >> word) * wide + (np.uint32(bits) * wide >> word)) >> word))
