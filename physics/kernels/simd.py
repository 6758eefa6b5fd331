"""A numba type holding sixteen float32 values, with the arithmetic of one.

Stencil formulas are too long for LLVM's loop vectoriser to take reliably. Written on this type they
are vector code by construction: one AVX-512 register, or several AVX2 or NEON ones.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_cast, models, overload, register_model

WIDTH = 16

_VECTOR = ir.VectorType(ir.FloatType(), WIDTH)
_INDEX = ir.IntType(32)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


_lanes = _Lanes()


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Lanes) -> None:
        super().__init__(manager, kind, _VECTOR)


@lower_cast(types.Number, _Lanes)
def _broadcast(context: Any, builder: Any, source: Any, target: Any, value: Any) -> Any:
    scalar = context.cast(builder, value, source, types.float32)
    first = builder.insert_element(_VECTOR(ir.Undefined), scalar, _INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, WIDTH)(None))


@intrinsic
def broadcast(_: Any, number: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.cast(builder, arguments[0], number, _lanes)

    return _lanes(number), emit


@njit(cache=True)
def aligned(size: int) -> np.ndarray:
    """Float32 zeros that begin on a cache line, so that no vector straddles two."""
    memory = np.zeros(size + WIDTH, np.float32)
    skip = -np.int64(memory.ctypes.data // 4) % WIDTH
    return memory[skip : skip + size]


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), _VECTOR.as_pointer())


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Sixteen values of a contiguous float32 array from flat `index` on. Bounds are not checked."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature.args[0], *arguments), align=4, typ=_VECTOR)

    return _lanes(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """The inverse of `load`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature.args[0], *arguments[:2]), align=4)

    return types.void(array, types.intp, _lanes), emit


def _define(operation: Callable[..., Any], instruction: Callable[..., Any]) -> None:
    """Give a binary operation to lanes. A number on either side is broadcast."""

    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pairs = zip(arguments, signature.args, strict=True)
            return instruction(builder, *(context.cast(builder, *pair, _lanes) for pair in pairs))

        return _lanes(left, right), emit

    @overload(operation)
    def select(left, right):  # type: ignore[no-untyped-def]  # numba compares this signature with the lambda's
        return (lambda left, right: apply(left, right)) if _lanes in (left, right) else None


def at_least(value: Any, floor: Any) -> Any:
    """`max`, for formulas that are run on lanes, on numbers and on torch tensors."""
    return value.clamp(min=floor) if hasattr(value, "clamp") else max(value, floor)


def at_most(value: Any, ceiling: Any) -> Any:
    return value.clamp(max=ceiling) if hasattr(value, "clamp") else min(value, ceiling)


overload(at_least)(lambda value, floor: lambda value, floor: max(value, floor))
overload(at_most)(lambda value, ceiling: lambda value, ceiling: min(value, ceiling))


def _fused(name: str) -> Callable[..., Any]:
    return lambda builder, left, right: getattr(builder, name)(left, right, flags=("contract",))


def _pick(comparison: str) -> Callable[..., Any]:
    return lambda builder, left, right: builder.select(builder.fcmp_ordered(comparison, left, right), left, right)


_define(operator.add, _fused("fadd"))
_define(operator.sub, _fused("fsub"))
_define(operator.mul, _fused("fmul"))
_define(operator.truediv, _fused("fdiv"))
_define(max, _pick(">"))
_define(min, _pick("<"))


def _define_unary(operation: Callable[..., Any], name: str) -> None:
    @intrinsic
    def apply(_: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            kind = ir.FunctionType(_VECTOR, [_VECTOR])
            function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{WIDTH}f32")
            return builder.call(function, arguments)

        return _lanes(_lanes), emit

    @overload(operation)
    def select(value):  # type: ignore[no-untyped-def]
        return (lambda value: apply(value)) if value == _lanes else None


_define_unary(abs, "fabs")
_define_unary(math.sqrt, "sqrt")


@intrinsic
def transpose(_: Any, source: Any, start: Any, stride: Any, target: Any, place: Any, pitch: Any) -> Any:
    """Copy a 16 × 16 block, transposed. Its rows are `stride` apart in the source and `pitch` in the target."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def rows(side: int) -> list[Any]:
            array, first, step = arguments[side : side + 3]
            places = (builder.add(first, builder.mul(step, step.type(row))) for row in range(WIDTH))
            return [_address(context, builder, signature.args[side], array, at) for at in places]

        half = WIDTH // 2
        zips = [ir.VectorType(_INDEX, WIDTH)([low + k // 2 + k % 2 * WIDTH for k in range(WIDTH)]) for low in (0, half)]
        block = [builder.load(row, align=4, typ=_VECTOR) for row in rows(0)]
        for _ in range(WIDTH.bit_length() - 1):
            block = [builder.shuffle_vector(block[k], block[k + half], order) for k in range(half) for order in zips]
        for values, row in zip(block, rows(3), strict=True):
            builder.store(values, row, align=4)

    return types.void(source, types.intp, types.intp, target, types.intp, types.intp), emit
