"""The interaction loop. It is written once: as plain Python it drives any environment, and compiled it drives an MDP.

An actor has the methods `choose` and `learn`, and a world has `restart` and `step`. For a kernel they are named
tuples of arrays, whose methods are compiled into the loop.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from numba.extending import overload

from granum.runtime.kernel import Array, Function, inline

_AS_INLINE: Any = {"_nrt": False, "forceinline": True, "error_model": "numpy", "no_cpython_wrapper": True}


def _method(function: Function) -> Function:
    """In a kernel, `function(owner, ...)` is the method of that name in the owner's class."""

    @overload(function, jit_options=_AS_INLINE, strict=False)
    def find(owner: Any, *_: Any) -> Any:
        return getattr(owner.instance_class, function.__name__)

    return function


@_method
def choose(actor: Any, state: Any) -> int:
    return actor.choose(state)


@_method
def learn(actor: Any, state: Any, action: int, reward: float, following: Any, ended: bool, cut: bool) -> None:
    """`following` means nothing if the episode `ended`. If it was only `cut` off, that state still has its value."""
    actor.learn(state, action, reward, following, ended, cut)


@_method
def restart(world: Any) -> Any:
    return world.restart()


@_method
def step(world: Any, state: Any, action: int) -> tuple[Any, float, bool, bool]:
    """The following state, the reward, and whether the episode ended or was cut off."""
    return world.step(state, action)


class Log(NamedTuple):
    """The finished episodes, and after them the one that is under way."""

    returns: Array
    lengths: Array
    ended: Array
    n_finished: Array  # (1,)

    @classmethod
    def empty(cls, capacity: int) -> Self:
        size = capacity + 1
        return cls(np.zeros(size), np.zeros(size, np.int64), np.zeros(size, bool), np.zeros(1, np.int64))


@inline
def interact(actor: Any, world: Any, state: Any, log: Log, n_steps: int, n_episodes: int, longest: int) -> Any:
    """Go on from `state` for `n_steps`, or until the log has `n_episodes`. Returns the state reached."""
    n = int(log.n_finished[0])
    total, length = float(log.returns[n]), int(log.lengths[n])
    for _ in range(n_steps):
        action = choose(actor, state)
        following, reward, ended, cut = step(world, state, action)
        total += reward
        length += 1
        cut = cut or length >= longest
        learn(actor, state, action, reward, following, ended, cut)
        state = following
        if ended or cut:
            log.returns[n], log.lengths[n], log.ended[n] = total, length, ended
            n += 1
            log.n_finished[0] = n
            log.returns[n], log.lengths[n] = total, length = 0.0, 0
            state = restart(world)
            if n == n_episodes:
                break
    log.returns[n], log.lengths[n] = total, length
    return state
