"""A fixed-width vector value for kernels. LLVM lowers it to whatever the processor has.

`load(array, at, lanes)` and `splat(scalar, lanes)` make one; `lanes` must be a constant. Vectors have `+ - * /`,
`& | ^ << >>` and comparisons, which give vectors of booleans. A scalar operand is spread over the lanes in the
vector's own dtype. `at` counts elements from the start of a contiguous array of any shape.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba.core import cgutils, config, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

Vector = Any  # in annotations

_chosen_features = getattr(config, "CPU_FEATURES", None)
FEATURES = binding.get_host_cpu_features().flatten() if _chosen_features is None else _chosen_features
REGISTER_BYTES = 64 if "+avx512f" in FEATURES else 32 if "+avx" in FEATURES else 16
REGISTER_COUNT = 32 if "+avx512f" in FEATURES or "+neon" in FEATURES else 16

_I32 = ir.IntType(32)
_PAIR_INSTRUCTIONS = (
    ("+avx512bw", "avx512.pmaddw.d.512", 16),
    ("+avx2", "avx2.pmadd.wd", 8),
    ("+sse2", "sse2.pmadd.wd", 4),
)


class VectorType(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"{dtype}x{lanes}")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.lanes))


def _operation(typer: Callable[..., Any]) -> Any:
    """An intrinsic from a function of argument types that returns (result type, emit) or None.

    `emit(context, builder, *values)` builds the instructions.
    """

    def definition(_: Any, *arguments: Any) -> Any:
        typed = typer(*arguments)
        if typed is None:
            return None
        result, emit = typed
        return result(*arguments), lambda context, builder, _, values: emit(context, builder, *values)

    fixed_arity: Any = [  # Numba reads an intrinsic's parameters from its signature
        lambda typing: definition(typing),
        lambda typing, a: definition(typing, a),
        lambda typing, a, b: definition(typing, a, b),
        lambda typing, a, b, c: definition(typing, a, b, c),
    ][typer.__code__.co_argcount]
    fixed_arity.__name__, fixed_arity.__doc__ = typer.__name__, typer.__doc__
    return intrinsic(prefer_literal=True)(fixed_arity)


def _shuffle(builder: Any, first: Any, second: Any, order: Any) -> Any:
    order = list(order)
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_I32, len(order)), order))


def _spread(context: Any, builder: Any, value: Any, source: Any, vector: VectorType) -> Any:
    if isinstance(source, VectorType):
        return value
    scalar = context.cast(builder, value, source, vector.dtype)
    first = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, 1), ir.Undefined), scalar, _I32(0))
    return _shuffle(builder, first, first, [0] * vector.lanes)


def _llvm(builder: Any, name: str, result: Any, *values: Any) -> Any:
    """Call an LLVM intrinsic that is overloaded on its last argument's type."""
    last = values[-1].type
    kind = ir.FunctionType(result, [value.type for value in values])
    function = cgutils.get_or_insert_function(
        builder.module, kind, f"llvm.{name}.v{last.count}{last.element.intrinsic_name}"
    )
    return builder.call(function, values)


def address(context: Any, builder: Any, array_type: Any, array: Any, at_type: Any, at: Any, lanes: int = 0) -> Any:
    """A pointer to element `at`. Under NUMBA_BOUNDSCHECK, `lanes` elements from there must lie in the array."""
    record = context.make_array(array_type)(context, builder, array)
    at = context.cast(builder, at, at_type, types.intp)
    if lanes and context.enable_boundscheck:
        for end in (at, builder.add(at, at.type(lanes - 1))):
            with builder.if_then(builder.icmp_unsigned(">=", end, record.nitems), likely=False):
                context.call_conv.return_user_exc(builder, IndexError, ("vector access is out of bounds",))
    return builder.gep(record.data, [at], inbounds=True)


def _kind(vector: VectorType) -> int:
    """0 for floats, 1 for signed integers, 2 for unsigned integers and booleans."""
    return 0 if isinstance(vector.dtype, types.Float) else 1 if getattr(vector.dtype, "signed", False) else 2


def _common(*operands: Any) -> VectorType | None:
    vectors = {operand for operand in operands if isinstance(operand, VectorType)}
    return vectors.pop() if len(vectors) == 1 else None


def _compare(builder: Any, vector: VectorType, relation: str, a: Any, b: Any) -> Any:
    floats = builder.fcmp_unordered if relation == "!=" else builder.fcmp_ordered
    return (floats, builder.icmp_signed, builder.icmp_unsigned)[_kind(vector)](relation, a, b)


def _define_operator(functions: list[Any], instructions: tuple[str | None, ...] | str) -> None:
    """`instructions` is a comparison, or the builder's method for each kind of dtype."""

    def result(a: Any, b: Any) -> VectorType | None:
        vector = _common(a, b)
        if vector is not None and isinstance(instructions, str):
            return VectorType(types.boolean, vector.lanes)
        return vector if vector is not None and instructions[_kind(vector)] else None

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector: Any = _common(*signature.args)
        a, b = (_spread(context, builder, *pair, vector) for pair in zip(values, signature.args, strict=True))
        if isinstance(instructions, str):
            return _compare(builder, vector, instructions, a, b)
        return getattr(builder, instructions[_kind(vector)] or "")(a, b)

    for function in functions:
        type_callable(function)(lambda _: result)
        for operands in ((VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)):
            lower_builtin(function, *operands)(emit)


_define_operator([operator.add, operator.iadd], ("fadd", "add", "add"))
_define_operator([operator.sub, operator.isub], ("fsub", "sub", "sub"))
_define_operator([operator.mul, operator.imul], ("fmul", "mul", "mul"))
_define_operator([operator.truediv, operator.itruediv], ("fdiv", None, None))
_define_operator([operator.and_, operator.iand], (None, "and_", "and_"))
_define_operator([operator.or_, operator.ior], (None, "or_", "or_"))
_define_operator([operator.xor], (None, "xor", "xor"))
_define_operator([operator.lshift], (None, "shl", "shl"))
_define_operator([operator.rshift], (None, "ashr", "lshr"))
for _name, _relation in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _define_operator([getattr(operator, _name)], _relation)


@_operation
def load(array: Any, at: Any, lanes: Any) -> Any:
    """`lanes` consecutive elements."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    vector = VectorType(array.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, data: Any, index: Any, _: Any) -> Any:
        pointer = address(context, builder, array, data, at, index, vector.lanes)
        return builder.load(builder.bitcast(pointer, context.get_value_type(vector).as_pointer()), align=1)

    return vector, emit


@_operation
def lanes_in(array: Any, n_bytes: Any) -> Any:
    """How many of the array's elements fill `n_bytes`, as a constant that `load` and `splat` accept."""
    if not isinstance(n_bytes, types.IntegerLiteral):
        return None
    count = n_bytes.literal_value * 8 // array.dtype.bitwidth
    return types.IntegerLiteral(count), lambda context, *_: context.get_constant(types.intp, count)


@_operation
def store(array: Any, at: Any, vector: Any) -> Any:
    """Write the lanes to consecutive elements of an array of the same dtype."""

    def emit(context: Any, builder: Any, data: Any, index: Any, value: Any) -> Any:
        pointer = address(context, builder, array, data, at, index, vector.lanes)
        builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=1)

    return (types.void, emit) if vector.dtype == array.dtype else None


@_operation
def gather(array: Any, places: Any) -> Any:
    """The elements at a vector of places."""
    vector = VectorType(array.dtype, places.lanes)

    def emit(context: Any, builder: Any, data: Any, indices: Any) -> Any:
        result = ir.Constant(context.get_value_type(vector), ir.Undefined)
        for k in range(vector.lanes):
            pointer = address(context, builder, array, data, places.dtype, builder.extract_element(indices, _I32(k)), 1)
            result = builder.insert_element(result, builder.load(pointer), _I32(k))
        return result

    return vector, emit


def _gather_runs(array: Any, places: Any, at: Any, run: int) -> Any:
    def emit(context: Any, builder: Any, data: Any, indices: Any, first: Any) -> Any:
        start, parts = address(context, builder, places, indices, at, first, 8), []
        part = context.get_value_type(VectorType(array.dtype, run))
        for k in range(8):
            place = context.cast(builder, builder.load(builder.gep(start, [_I32(k)])), places.dtype, types.intp)
            pointer = address(context, builder, array, data, types.intp, builder.mul(place, place.type(run)), run)
            parts.append(builder.load(builder.bitcast(pointer, part.as_pointer()), align=1))
        while len(parts) > 1:
            halves = zip(parts[::2], parts[1::2], strict=True)
            parts = [_shuffle(builder, low, high, range(2 * low.type.count)) for low, high in halves]
        return parts[0]

    return VectorType(array.dtype, 8 * run), emit


@_operation
def gather_listed(array: Any, places: Any, at: Any) -> Any:
    """The elements at the 8 unsigned places that start at `places[at]`: cheaper than places held in a vector."""
    return _gather_runs(array, places, at, 1)


@_operation
def gather_pairs(array: Any, places: Any, at: Any) -> Any:
    """Like `gather_listed`, with elements 2p and 2p + 1 for each place p."""
    return _gather_runs(array, places, at, 2)


@_operation
def compress(vector: Any, mask: Any) -> Any:
    """The lanes where the mask holds, moved to the front in order. The rest are zero."""

    def emit(_: Any, builder: Any, value: Any, chosen: Any) -> Any:
        return _llvm(builder, "experimental.vector.compress", value.type, value, chosen, ir.Constant(value.type, None))

    return vector, emit


@_operation
def gather_words(octets: Any, at: Any, offsets: Any) -> Any:
    """From an array of bytes, the int32 that starts at `at` plus each of a vector of offsets."""
    vector = VectorType(types.int32, offsets.lanes)

    def emit(context: Any, builder: Any, data: Any, index: Any, steps: Any) -> Any:
        result = ir.Constant(context.get_value_type(vector), ir.Undefined)
        for k in range(vector.lanes):
            step = builder.zext(builder.extract_element(steps, _I32(k)), index.type)
            pointer = address(context, builder, octets, data, at, builder.add(index, step), 4)
            word = builder.load(builder.bitcast(pointer, _I32.as_pointer()), align=1)
            result = builder.insert_element(result, word, _I32(k))
        return result

    return vector, emit


@_operation
def prefetch(array: Any, at: Any) -> Any:
    """Start fetching an element's cache line. `at` may lie outside the array."""

    def emit(context: Any, builder: Any, data: Any, index: Any) -> Any:
        pointer = builder.bitcast(address(context, builder, array, data, at, index), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, _I32, _I32, _I32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [pointer, _I32(0), _I32(3), _I32(1)])

    return types.void, emit


@_operation
def splat(scalar: Any, lanes: Any) -> Any:
    """The scalar in every lane."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    vector = VectorType(types.unliteral(scalar), lanes.literal_value)
    return vector, lambda context, builder, value, _: _spread(context, builder, value, scalar, vector)


@_operation
def lane_numbers(lanes: Any) -> Any:
    """0, 1, 2, ... as int32."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    count = lanes.literal_value
    return VectorType(types.int32, count), lambda *_: ir.Constant(ir.VectorType(_I32, count), list(range(count)))


@_operation
def lane(vector: Any, index: Any) -> Any:
    """One lane, as a scalar."""
    return vector.dtype, lambda _, builder, value, k: builder.extract_element(value, k)


@_operation
def convert(vector: Any, dtype: Any) -> Any:
    """Each lane as `dtype` (np.float32, ...). Floats are truncated toward zero, and must fit the integer type."""
    target = VectorType(dtype.dtype, vector.lanes)

    def emit(context: Any, builder: Any, value: Any, _: Any) -> Any:
        widens = target.dtype.bitwidth > getattr(vector.dtype, "bitwidth", 1)
        if _kind(vector) == 0:
            name = ("fpext" if widens else "fptrunc", "fptosi", "fptoui")[_kind(target)]
        elif _kind(target) == 0:
            name = "sitofp" if _kind(vector) == 1 else "uitofp"
        else:
            name = "trunc" if not widens else "sext" if _kind(vector) == 1 else "zext"
        return getattr(builder, name)(value, context.get_value_type(target))

    return target, emit


@_operation
def reinterpret(vector: Any, dtype: Any) -> Any:
    """The same bits, as lanes of `dtype`."""
    target = VectorType(dtype.dtype, vector.lanes * vector.dtype.bitwidth // dtype.dtype.bitwidth)
    return target, lambda context, builder, value, _: builder.bitcast(value, context.get_value_type(target))


@_operation
def select(mask: Any, a: Any, b: Any) -> Any:
    """`a` in the lanes where the mask holds, else `b`. One of the two may be a scalar."""
    vector: Any = _common(a, b)

    def emit(context: Any, builder: Any, chosen: Any, x: Any, y: Any) -> Any:
        return builder.select(chosen, _spread(context, builder, x, a, vector), _spread(context, builder, y, b, vector))

    return vector and (vector, emit)


def _extreme(relation: str, a: Any, b: Any) -> Any:
    vector: Any = _common(a, b)

    def emit(context: Any, builder: Any, x: Any, y: Any) -> Any:
        x, y = _spread(context, builder, x, a, vector), _spread(context, builder, y, b, vector)
        return builder.select(_compare(builder, vector, relation, x, y), x, y)

    return vector and (vector, emit)


@_operation
def minimum(a: Any, b: Any) -> Any:
    """The lesser in each lane; `b` where either is NaN."""
    return _extreme("<", a, b)


@_operation
def maximum(a: Any, b: Any) -> Any:
    """The greater in each lane; `b` where either is NaN."""
    return _extreme(">", a, b)


@_operation
def fma(a: Any, b: Any, c: Any) -> Any:
    """a * b + c, fused where the processor can."""
    vector: Any = _common(a, b, c)

    def emit(context: Any, builder: Any, *values: Any) -> Any:
        spread = [_spread(context, builder, *pair, vector) for pair in zip(values, (a, b, c), strict=True)]
        return _llvm(builder, "fmuladd", spread[0].type, *spread)

    return vector and (vector, emit)


def _pair_products(builder: Any, a: Any, b: Any) -> Any:
    """For int32 lanes that each hold two int16: low times low, plus high times high."""
    lanes = a.type.count
    a, b = (builder.bitcast(x, ir.VectorType(ir.IntType(16), 2 * lanes)) for x in (a, b))
    name, width = next(((name, n) for feature, name, n in _PAIR_INSTRUCTIONS if feature in FEATURES), ("", 0))
    if not 0 < width <= lanes:
        wide = ir.VectorType(_I32, lanes)
        low, high = (
            [builder.sext(_shuffle(builder, x, x, range(k, 2 * lanes, 2)), wide) for x in (a, b)] for k in (0, 1)
        )
        return builder.add(builder.mul(*low), builder.mul(*high))
    kind = ir.FunctionType(ir.VectorType(_I32, width), [ir.VectorType(ir.IntType(16), 2 * width)] * 2)
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.x86.{name}")
    parts = [
        builder.call(function, [_shuffle(builder, x, x, range(first, first + 2 * width)) for x in (a, b)])
        for first in range(0, 2 * lanes, 2 * width)
    ]
    while len(parts) > 1:
        parts = [_shuffle(builder, x, y, range(2 * x.type.count)) for x, y in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


@_operation
def dot_add(a: Any, b: Any, c: Any) -> Any:
    """`fma` for floats. An int32 lane of `a` and `b` holds two int16, and both products are added to `c`."""
    vector: Any = _common(a, b, c)

    def emit(context: Any, builder: Any, *values: Any) -> Any:
        x, y, z = (_spread(context, builder, *pair, vector) for pair in zip(values, (a, b, c), strict=True))
        if _kind(vector) == 0:
            return _llvm(builder, "fmuladd", z.type, x, y, z)
        return builder.add(z, _pair_products(builder, x, y))

    return vector and (vector, emit)


def _unary(name: str, vector: Any) -> Any:
    return vector, lambda _, builder, value: _llvm(builder, name, value.type, value)


@_operation
def absolute(vector: Any) -> Any:
    """Each float lane's magnitude."""
    return _unary("fabs", vector)


@_operation
def square_root(vector: Any) -> Any:
    return _unary("sqrt", vector)


@_operation
def nearest_whole(vector: Any) -> Any:
    """Each float lane rounded to a whole number, halves to even."""
    return _unary("rint", vector)


@_operation
def bits(mask: Any) -> Any:
    """A vector of booleans as an integer whose bit k is lane k."""

    def emit(_: Any, builder: Any, value: Any) -> Any:
        return builder.zext(builder.bitcast(value, ir.IntType(mask.lanes)), ir.IntType(64))

    return types.int64, emit


@_operation
def lowest_bit(number: Any) -> Any:
    """The position of the lowest set bit of an integer that is not zero."""

    def emit(context: Any, builder: Any, value: Any) -> Any:
        return builder.cttz(context.cast(builder, value, number, types.int64), ir.IntType(1)(1))

    return types.int64, emit


@_operation
def count_bits(number: Any) -> Any:
    """How many bits of an integer are set."""
    return types.int64, lambda context, builder, value: builder.ctpop(context.cast(builder, value, number, types.int64))


def _reduction(vector: Any, combine: Callable[[Any, Any, Any], Any]) -> Any:
    """Combine halves until one lane is left: the same order on every processor."""

    def emit(_: Any, builder: Any, value: Any) -> Any:
        while (count := value.type.count // 2) > 0:
            low, high = (_shuffle(builder, value, value, range(first, first + count)) for first in (0, count))
            value = combine(builder, low, high)
        return builder.extract_element(value, _I32(0))

    return vector.dtype, emit


def _add(builder: Any, vector: VectorType, a: Any, b: Any) -> Any:
    return builder.fadd(a, b) if _kind(vector) == 0 else builder.add(a, b)


@_operation
def total(vector: Any) -> Any:
    """The sum of the lanes."""
    return _reduction(vector, lambda builder, a, b: _add(builder, vector, a, b))


@_operation
def least(vector: Any) -> Any:
    """The smallest lane."""
    return _reduction(vector, lambda builder, a, b: builder.select(_compare(builder, vector, "<", a, b), a, b))


@_operation
def greatest(vector: Any) -> Any:
    """The largest lane."""
    return _reduction(vector, lambda builder, a, b: builder.select(_compare(builder, vector, ">", a, b), a, b))


@_operation
def running_total(vector: Any) -> Any:
    """Lane k becomes the sum of lanes 0 to k."""

    def emit(_: Any, builder: Any, value: Any) -> Any:
        zeros, step = ir.Constant(value.type, None), 1
        while step < vector.lanes:
            shifted = _shuffle(builder, zeros, value, range(vector.lanes - step, 2 * vector.lanes - step))
            value, step = _add(builder, vector, value, shifted), 2 * step
        return value

    return vector, emit


@_operation
def every_other(vector: Any, first: Any) -> Any:
    """The even lanes (`first` is 0) or the odd ones (1), as a vector of half the width."""
    if not isinstance(first, types.IntegerLiteral):
        return None
    order = range(first.literal_value, vector.lanes, 2)
    return VectorType(vector.dtype, len(order)), lambda _, builder, value, __: _shuffle(builder, value, value, order)


@_operation
def interleave(even: Any, odd: Any) -> Any:
    """A vector of twice the width whose lanes alternate between the two."""
    order = [k // 2 + k % 2 * even.lanes for k in range(2 * even.lanes)]
    return VectorType(even.dtype, len(order)), lambda _, builder, a, b: _shuffle(builder, a, b, order)


@_operation
def half(vector: Any, which: Any) -> Any:
    """The first half of the lanes (`which` is 0) or the second (1)."""
    if not isinstance(which, types.IntegerLiteral):
        return None
    order = range(which.literal_value * vector.lanes // 2, (which.literal_value + 1) * vector.lanes // 2)
    return VectorType(vector.dtype, len(order)), lambda _, builder, value, __: _shuffle(builder, value, value, order)


@_operation
def concatenate(first: Any, second: Any) -> Any:
    """A vector of twice the width."""
    order = range(2 * first.lanes)
    return VectorType(first.dtype, len(order)), lambda _, builder, a, b: _shuffle(builder, a, b, order)
