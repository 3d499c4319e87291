"""Asking early for memory that another core has read, since each write would otherwise wait for it to let go."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from granum.runtime.vector import address


def _define(_: Any, array: Any, at: Any) -> Any:
    """Start fetching an element's cache line, to be written. `at` may lie outside the array."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = builder.bitcast(address(context, builder, array, values[0], at, values[1]), cgutils.voidptr_t)
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [pointer, word(1), word(3), word(1)])

    return types.void(array, at), emit


claim_line: Any = intrinsic(_define)
