"""Picking bytes out of a vector in one instruction, on the processors that have it."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from granum.runtime.vector import FEATURES

WINDOW = 32  # bytes
CAN_PERMUTE = "+avx512vbmi" in FEATURES


def _define_permute(_: Any, octets: Any, places: Any) -> Any:
    """For two vectors of WINDOW bytes: the bytes of the first at the places in the second."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        if not CAN_PERMUTE:  # never run, but it must still compile
            return values[0]
        kind = ir.FunctionType(values[0].type, [values[0].type] * 2)
        return builder.call(
            cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.avx512.permvar.qi.256"), values
        )

    return octets(octets, places), emit


permute: Any = intrinsic(_define_permute)
