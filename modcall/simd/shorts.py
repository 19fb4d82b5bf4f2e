"""A Numba type for `SHORTS` 16-bit integers, of which a register holds twice as many as floats.

Sums and differences saturate. As in `modcall.simd`, nothing checks bounds.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from modcall.simd import FLOATS, WIDTH, VectorType, call, define_operator, intrinsic, pointer, splat

SHORTS = 2 * WIDTH

_SHORT, _INT = ir.IntType(16), ir.IntType(32)
_VALUES, _WIDER = ir.VectorType(_SHORT, SHORTS), ir.VectorType(_INT, SHORTS)
_shorts = VectorType(f"shorts{SHORTS}", _VALUES, types.int16)


def _each(builder: Any, name: str, *arguments: Any) -> Any:
    return call(builder, f"{name}.v{SHORTS}i16", _VALUES, *arguments)


@intrinsic(_shorts, _shorts)
def fill(builder: Any, value: Any) -> Any:
    return value


@intrinsic(_shorts, np.int16, types.intp)
def load(builder: Any, array: Any, start: Any) -> Any:
    return builder.load(pointer(builder, array, start, _VALUES), align=2)


@intrinsic(types.void, np.int16, types.intp, _shorts)
def store(builder: Any, array: Any, start: Any, values: Any) -> None:
    builder.store(values, pointer(builder, array, start, _VALUES), align=2)


@intrinsic(types.void, np.int16, types.intp, FLOATS, types.int32)
def store_floats(builder: Any, array: Any, start: Any, values: Any, mask: Any) -> None:
    """Store `WIDTH` floats, cut to integers, with only the bits of the mask."""
    whole = ir.VectorType(_INT, WIDTH)
    kept = builder.and_(builder.fptosi(values, whole), splat(builder, mask))
    shorts = builder.trunc(kept, ir.VectorType(_SHORT, WIDTH))
    builder.store(shorts, pointer(builder, array, start, shorts.type), align=2)


@intrinsic(_shorts, _shorts, _shorts)
def distance(builder: Any, first: Any, second: Any) -> Any:
    return _each(builder, "abs", builder.sub(first, second), ir.IntType(1)(0))


@intrinsic(_shorts, _shorts, _shorts)
def scale(builder: Any, values: Any, factors: Any) -> Any:
    """The product divided by 65,536, with both factors read as unsigned."""
    product = builder.mul(*(builder.zext(one, _WIDER) for one in (values, factors)))
    return builder.trunc(builder.lshr(product, _WIDER(16)), _VALUES)


@intrinsic(_shorts, _shorts, _shorts)
def minimum(builder: Any, first: Any, second: Any) -> Any:
    return _each(builder, "smin", first, second)


@intrinsic(_shorts, _shorts, _shorts)
def maximum(builder: Any, first: Any, second: Any) -> Any:
    return _each(builder, "smax", first, second)


@intrinsic(types.int16, _shorts)
def highest(builder: Any, values: Any) -> Any:
    return call(builder, f"vector.reduce.smax.v{SHORTS}i16", _SHORT, values)


@intrinsic(types.int64, _shorts, _shorts)
def equal_bits(builder: Any, first: Any, second: Any) -> Any:
    """Bit i is set if the two are equal in lane i."""
    mask = builder.icmp_signed("==", first, second)
    return builder.zext(builder.bitcast(mask, ir.IntType(SHORTS)), ir.IntType(64))


@intrinsic(_shorts, _shorts, _shorts)
def one_before(builder: Any, preceding: Any, values: Any) -> Any:
    """Each lane takes the value of the one before, the first from the end of `preceding`."""
    return builder.shuffle_vector(preceding, values, _WIDER([*range(SHORTS - 1, 2 * SHORTS - 1)]))


@intrinsic(_shorts, _shorts, _shorts)
def two_before(builder: Any, preceding: Any, values: Any) -> Any:
    return builder.shuffle_vector(preceding, values, _WIDER([*range(SHORTS - 2, 2 * SHORTS - 2)]))


define_operator(operator.add, _shorts, lambda builder, a, b: _each(builder, "sadd.sat", a, b))
define_operator(operator.sub, _shorts, lambda builder, a, b: _each(builder, "ssub.sat", a, b))
define_operator(operator.mul, _shorts, ir.IRBuilder.mul)
define_operator(operator.and_, _shorts, ir.IRBuilder.and_)
define_operator(operator.or_, _shorts, ir.IRBuilder.or_)
define_operator(operator.lshift, _shorts, ir.IRBuilder.shl)
define_operator(operator.rshift, _shorts, ir.IRBuilder.lshr)
