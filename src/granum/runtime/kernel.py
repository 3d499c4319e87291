"""The decorators that make all compiled code.

A kernel fills arrays that it is given and returns at most a scalar: Ctrl-C during a kernel that returns arrays
surfaces as SystemError. It should come back within a few tenths of a second, since Python sees a signal only then.
Each dtype, layout and read-only flag is one more compile, so fix them at the boundary (see `frozen`).
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, overload

import numba
import numpy as np
from numpy.typing import NDArray

from granum.runtime.cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])
Array = NDArray[Any]

# Casts for kernels. Numba adds a signed and an unsigned integer as floats, and tests a signed index for its sign.
signed: Callable[[Any], int] = np.int64  # type: ignore[assignment]
unsigned: Callable[[Any], int] = np.uint64  # type: ignore[assignment]

# Lets sums be reordered and so vectorised. Unlike `fastmath=True`, it leaves NaN and infinity meaningful.
_REORDER = {"reassoc", "contract", "nsz", "arcp"}


def _jit(function: Callable[..., Any], **options: Any) -> Any:
    # Without Numba's runtime a kernel cannot allocate, and pays for no reference counts when it takes a view.
    chosen: Any = {"error_model": "numpy", "fastmath": False, "_nrt": False, "no_cfunc_wrapper": True} | options
    return numba.jit(**chosen)(function)


@overload
def kernel(function: Function, /) -> Function: ...
@overload
def kernel(*, reorder: bool) -> Callable[[Function], Function]: ...
def kernel(function: Any = None, /, *, reorder: bool = False) -> Any:
    """Compile a function that Python calls: it releases the GIL, checks no bounds and is cached on disk.

    With `reorder=True` its floating-point sums may be reordered.
    """
    if function is None:
        return lambda function: _compile(function, reorder)
    return _compile(function, reorder)


def _compile(function: Callable[..., Any], reorder: bool) -> Any:
    dispatcher = _jit(function, nogil=True, fastmath=_REORDER if reorder else False)
    with suppress(RuntimeError, OSError):  # a read-only install with no home folder runs uncached
        dispatcher._cache = KernelCache(function)
    return dispatcher


def inline(function: Function) -> Function:
    """Compile a step that is merged into each kernel that calls it. Called from Python, it runs as plain Python."""
    return _for_kernels(function, forceinline=True)


def subroutine(function: Function) -> Function:
    """Like `inline`, for a step that is too large to copy into each place that calls it."""
    return _for_kernels(function, forceinline=False)


def _for_kernels(function: Any, forceinline: bool) -> Any:
    # Leaving out the wrapper for Python saves much compile time, so Python must never reach the dispatcher.
    function.dispatcher = _jit(function, forceinline=forceinline, no_cpython_wrapper=True)
    function._numba_type_ = numba.typeof(function.dispatcher)
    return function


def frozen(array: Array) -> Array:
    """A read-only view, so that a kernel compiles once whether or not the user's array is writable."""
    view = array.view()
    view.flags.writeable = False
    return view
