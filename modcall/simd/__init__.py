"""A Numba type for `WIDTH` floats in SIMD registers.

The compiler does not vectorise loops this short by itself. With this type a kernel is written as
if for one number (`+ - * / < >` with vectors or scalars), and LLVM fits it to the processor at
hand. Nothing here checks bounds, so arrays end in spare entries: see `padded`.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

WIDTH = 16
LN2 = 0.6931472
LANES = np.arange(WIDTH, dtype=np.float32)

Vector = Any
"""The annotation for a vector. Vectors exist only inside kernels."""

_FLOAT, _INT, _LONG = ir.FloatType(), ir.IntType(32), ir.IntType(64)
_FLOATS, _INTS = ir.VectorType(_FLOAT, WIDTH), ir.VectorType(_INT, WIDTH)
_FAST = ("fast",)
_EXACT = ("nnan",)  # without fast maths, a division is one instruction in place of three
_BOW = 0.3431  # log2(1 + x) is close to x + _BOW × x × (1 - x), for x from 0 to 1
_EARLIER = [
    [lane // step * step - 1 if lane & step else WIDTH for lane in range(WIDTH)]
    for step in (1, 2, 4, 8)
]
"""For each step of a running sum, the lane that each one adds; `WIDTH` stands for none."""


@extending.register_jitable
def padded(size: int) -> int:
    """An array length at which two whole vectors can be loaded from any index up to `size`."""
    return (size // WIDTH + 3) * WIDTH


@extending.register_jitable
def aligned_floats(size: int) -> Any:
    """An empty array that starts on a cache line. A vector that straddles two is slow to store."""
    room = np.empty(size + WIDTH, np.float32)
    start = -np.int64(room.ctypes.data) // 4 % WIDTH
    return room[start : start + size]


class VectorType(types.Type):
    """A vector's Numba type. `lanes` is its LLVM type, and `scalar` the Numba type of one lane."""

    def __init__(self, name: str, lanes: Any, scalar: Any) -> None:
        super().__init__(name)
        self.lanes, self.scalar = lanes, scalar


FLOATS = VectorType(f"floats{WIDTH}", _FLOATS, types.float32)
_mask = VectorType(f"mask{WIDTH}", ir.VectorType(ir.IntType(1), WIDTH), types.boolean)


@register_model(VectorType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, numba_type.lanes)


def splat(builder: Any, scalar: Any, width: int = WIDTH) -> Any:
    one = builder.insert_element(ir.VectorType(scalar.type, width)(ir.Undefined), scalar, _INT(0))
    return builder.shuffle_vector(one, one, ir.VectorType(_INT, width)(None))


def _convert(context: Any, builder: Any, value: Any, given: Any, wanted: Any) -> Any:
    if isinstance(given, types.Array):
        return context.make_array(given)(context, builder, value).data
    if given == wanted:
        return value
    if isinstance(wanted, VectorType):
        scalar = context.cast(builder, value, given, wanted.scalar)
        return splat(builder, scalar, wanted.lanes.count)
    return context.cast(builder, value, given, wanted)


def intrinsic(result: Any, *parameters: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make a function for kernels from one that takes an LLVM builder and then its arguments.

    Scalars are widened where a vector is wanted. A parameter that is a NumPy type stands for a
    contiguous array of that type, which arrives as a pointer.
    """

    def define(generate: Callable[..., Any]) -> Callable[..., Any]:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            arguments = zip(values, signature.args, parameters, strict=True)
            return generate(builder, *(_convert(context, builder, *one) for one in arguments))

        def stub(*arguments: Any) -> Any:
            raise TypeError(f"{generate.__name__} works only inside kernels")

        def fits(given: Any, wanted: Any) -> bool:
            if isinstance(wanted, types.Type):
                return given == wanted or isinstance(given, types.Number | types.Boolean)
            return given.layout == "C" and given.dtype.name == wanted.__name__

        def answer(*given: Any) -> Any:
            return result if all(map(fits, given, parameters)) else None

        typers: list[Callable[..., Any]] = [  # Numba reads the number of arguments off these
            lambda a: answer(a),
            lambda a, b: answer(a, b),
            lambda a, b, c: answer(a, b, c),
            lambda a, b, c, d: answer(a, b, c, d),
            lambda a, b, c, d, e: answer(a, b, c, d, e),
            lambda a, b, c, d, e, f: answer(a, b, c, d, e, f),
        ]
        stub.__name__, stub.__doc__ = generate.__name__, generate.__doc__
        extending.type_callable(stub)(lambda context: typers[len(parameters) - 1])
        lower_builtin(stub, *[types.Any] * len(parameters))(lower)
        return stub

    return define


def pointer(builder: Any, data: Any, index: Any, kind: Any) -> Any:
    return builder.bitcast(builder.gep(data, [index]), kind.as_pointer())


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}")
    return builder.call(function, arguments, fastmath=_FAST if result in (_FLOAT, _FLOATS) else ())


def _each(builder: Any, name: str, *vectors: Any) -> Any:
    return call(builder, f"{name}.v{WIDTH}f32", _FLOATS, *vectors)


@intrinsic(FLOATS, FLOATS)
def fill(builder: Any, value: Any) -> Any:
    """The same number in every lane."""
    return value


@intrinsic(FLOATS, np.float32, types.intp)
def load(builder: Any, array: Any, start: Any) -> Any:
    """`array.flat[start : start + WIDTH]`."""
    return builder.load(pointer(builder, array, start, _FLOATS), align=4)


@intrinsic(types.void, np.float32, types.intp, FLOATS)
def store(builder: Any, array: Any, start: Any, values: Any) -> None:
    builder.store(values, pointer(builder, array, start, _FLOATS), align=4)


@intrinsic(FLOATS, np.int32, types.intp, types.intp)
def difference(builder: Any, array: Any, first: Any, second: Any) -> Any:
    """The integers from `first` less those from `second`; right even if running sums overflow."""
    one, other = (
        builder.load(pointer(builder, array, at, _INTS), align=4) for at in (first, second)
    )
    return builder.sitofp(builder.sub(one, other), _FLOATS)


@intrinsic(FLOATS, np.int16, types.intp)
def load_samples(builder: Any, array: Any, start: Any) -> Any:
    samples = pointer(builder, array, start, ir.VectorType(ir.IntType(16), WIDTH))
    return builder.sitofp(builder.load(samples, align=2), _FLOATS)


@intrinsic(types.int32, np.int32, types.intp, FLOATS, types.int32)
def store_running_sums(builder: Any, array: Any, start: Any, values: Any, before: Any) -> Any:
    """Store the running sums of whole numbers, plus `before`, and return the last. They wrap."""
    sums = builder.fptosi(values, _INTS)
    for lanes in _EARLIER:
        sums = builder.add(sums, builder.shuffle_vector(sums, _INTS(0), _INTS(lanes)))
    builder.store(
        builder.add(sums, splat(builder, before)), pointer(builder, array, start, _INTS), align=4
    )
    return builder.add(before, builder.extract_element(sums, _INT(WIDTH - 1)))


@intrinsic(FLOATS, FLOATS)
def sqrt(builder: Any, values: Any) -> Any:
    return _each(builder, "sqrt", values)


@intrinsic(FLOATS, FLOATS)
def rough_inverse_sqrt(builder: Any, values: Any) -> Any:
    """1 / sqrt(x) to within 4%, by halving and negating the exponent."""
    bits = builder.lshr(builder.bitcast(values, _INTS), _INTS(1))
    return builder.bitcast(builder.sub(_INTS(0x5F37642F), bits), _FLOATS)


@intrinsic(FLOATS, FLOATS)
def absolute(builder: Any, values: Any) -> Any:
    return _each(builder, "fabs", values)


@intrinsic(FLOATS, FLOATS, FLOATS)
def minimum(builder: Any, first: Any, second: Any) -> Any:
    return _each(builder, "minnum", first, second)


@intrinsic(FLOATS, FLOATS, FLOATS)
def maximum(builder: Any, first: Any, second: Any) -> Any:
    return _each(builder, "maxnum", first, second)


@intrinsic(FLOATS, FLOATS, FLOATS, FLOATS)
def clip(builder: Any, values: Any, low: Any, high: Any) -> Any:
    return _each(builder, "minnum", _each(builder, "maxnum", values, low), high)


@intrinsic(FLOATS, _mask, FLOATS, FLOATS)
def where(builder: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    return builder.select(mask, chosen, otherwise)


def _parabola(builder: Any, values: Any) -> Any:
    """The correction that turns a float's bits, read as a fixed-point number, into its log2."""
    fraction = builder.fsub(values, _each(builder, "floor", values), flags=_FAST)
    rest = builder.fsub(_FLOATS(1.0), fraction, flags=_FAST)
    return builder.fmul(builder.fmul(fraction, rest, flags=_FAST), _FLOATS(_BOW), flags=_FAST)


@intrinsic(FLOATS, FLOATS)
def log2(builder: Any, values: Any) -> Any:
    """The logarithm to base 2, to within 0.01."""
    bits = builder.sitofp(builder.bitcast(values, _INTS), _FLOATS)
    scaled = builder.fmul(bits, _FLOATS(2.0**-23), flags=_FAST)
    rough = builder.fsub(scaled, _FLOATS(127.0), flags=_FAST)
    return builder.fadd(rough, _parabola(builder, rough), flags=_FAST)


@intrinsic(FLOATS, FLOATS)
def log(builder: Any, values: Any) -> Any:
    """The natural logarithm, to single precision."""
    bits = builder.bitcast(values, _INTS)
    exponent = builder.ashr(builder.sub(bits, _INTS(0x3F3504F3)), _INTS(23))  # the bits of 0.707
    mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, _INTS(23))), _FLOATS)
    ratio = builder.fdiv(builder.fsub(mantissa, _FLOATS(1.0)), builder.fadd(mantissa, _FLOATS(1.0)))
    square, series = builder.fmul(ratio, ratio), _FLOATS(2 / 7)
    for term in (2 / 5, 2 / 3, 2.0):
        series = _each(builder, "fmuladd", series, square, _FLOATS(term))
    whole = builder.fmul(builder.sitofp(exponent, _FLOATS), _FLOATS(LN2))
    return _each(builder, "fmuladd", series, ratio, whole)


@intrinsic(FLOATS, FLOATS)
def exp2(builder: Any, values: Any) -> Any:
    """2 to the power of values from -126 to 126, to within 1%."""
    rough = builder.fsub(values, _parabola(builder, values), flags=_FAST)
    raised = builder.fadd(rough, _FLOATS(127.0), flags=_FAST)
    bits = builder.fptosi(builder.fmul(raised, _FLOATS(2.0**23), flags=_FAST), _INTS)
    return builder.bitcast(bits, _FLOATS)


@intrinsic(types.float32, FLOATS)
def total(builder: Any, values: Any) -> Any:
    return call(builder, f"vector.reduce.fadd.v{WIDTH}f32", _FLOAT, _FLOAT(0), values)


@intrinsic(types.float32, FLOATS)
def highest(builder: Any, values: Any) -> Any:
    return call(builder, f"vector.reduce.fmax.v{WIDTH}f32", _FLOAT, values)


@intrinsic(types.void, np.float32, types.intp, FLOATS, FLOATS, FLOATS, FLOATS)
def store_totals(builder: Any, array: Any, start: Any, a: Any, b: Any, c: Any, d: Any) -> None:
    """Store the totals of four vectors side by side, in little more than the time of one."""

    def add(first: Any, second: Any, lanes: list[int], step: int) -> Any:
        kind = ir.VectorType(_INT, len(lanes))
        picks = kind(lanes), kind([lane + step for lane in lanes])
        return builder.fadd(*(builder.shuffle_vector(first, second, pick) for pick in picks))

    a, b, c, d = (add(one, one, [*range(8)], 8) for one in (a, b, c, d))
    woven, paired = [0, 8, 1, 9, 4, 12, 5, 13], [0, 1, 8, 9, 4, 5, 12, 13]
    halves = add(add(a, b, woven, 2), add(c, d, woven, 2), paired, 2)
    totals = add(halves, halves, [*range(4)], 4)
    builder.store(totals, pointer(builder, array, start, totals.type), align=4)


@intrinsic(FLOATS, FLOATS)
def cumulative(builder: Any, values: Any) -> Any:
    for lanes in _EARLIER:
        earlier = builder.shuffle_vector(values, _FLOATS(0.0), _INTS(lanes))
        values = builder.fadd(values, earlier, flags=_FAST)
    return values


@intrinsic(FLOATS, FLOATS)
def running_maximum(builder: Any, values: Any) -> Any:
    for lanes in _EARLIER:
        sources = _INTS([own if lane == WIDTH else lane for own, lane in enumerate(lanes)])
        values = _each(builder, "maxnum", values, builder.shuffle_vector(values, values, sources))
    return values


@intrinsic(FLOATS, FLOATS, FLOATS)
def shift_up(builder: Any, preceding: Any, values: Any) -> Any:
    """Each lane takes the value of the one before; the first takes the last of `preceding`."""
    return builder.shuffle_vector(preceding, values, _INTS([*range(WIDTH - 1, 2 * WIDTH - 1)]))


@intrinsic(types.int64, _mask)
def to_bits(builder: Any, mask: Any) -> Any:
    """Bit i is set if lane i is true."""
    return builder.zext(builder.bitcast(mask, ir.IntType(WIDTH)), _LONG)


@intrinsic(types.int64, np.int32, types.intp, types.int32)
def bits_below(builder: Any, array: Any, start: Any, limit: Any) -> Any:
    """Bit i is set if `array.flat[start + i]` is less than the limit."""
    values = builder.load(pointer(builder, array, start, _INTS), align=4)
    mask = builder.icmp_signed("<", values, splat(builder, limit))
    return builder.zext(builder.bitcast(mask, ir.IntType(WIDTH)), _LONG)


@intrinsic(types.int64, types.int64)
def count_bits(builder: Any, bits: Any) -> Any:
    return call(builder, "ctpop.i64", _LONG, bits)


@intrinsic(types.int64, types.int64)
def lowest_bit(builder: Any, bits: Any) -> Any:
    return call(builder, "cttz.i64", _LONG, bits, ir.IntType(1)(0))


@intrinsic(types.int64, np.uint8, types.intp)
def load_bytes(builder: Any, array: Any, start: Any) -> Any:
    """Eight bytes as one integer, with the first in its lowest bits."""
    return builder.load(pointer(builder, array, start, _LONG), align=1)


@intrinsic(types.void, np.uint8, types.intp, types.int64)
def store_bytes(builder: Any, array: Any, start: Any, word: Any) -> None:
    """The reverse of `load_bytes`."""
    builder.store(word, pointer(builder, array, start, _LONG), align=1)


_SET_BITS = [
    lane for byte in range(256) for lane in sorted(range(8), key=lambda i: not byte >> i & 1)
]


@intrinsic(types.intp, np.int32, types.intp, types.int64, types.int32)
def append_set_bits(builder: Any, array: Any, size: Any, bits: Any, offset: Any) -> Any:
    """Write `offset + i` for each set bit i from `array[size]` on, and return the new size."""
    kind, eight = ir.ArrayType(ir.IntType(8), len(_SET_BITS)), ir.VectorType(ir.IntType(8), 8)
    table = builder.module.globals.get("set_bits") or cgutils.global_constant(
        builder, "set_bits", kind(bytearray(_SET_BITS))
    )
    for low in range(0, WIDTH, 8):
        byte = builder.and_(builder.lshr(bits, _LONG(low)), _LONG(255))
        row = builder.gep(builder.bitcast(table, eight.as_pointer()), [byte])
        lanes = builder.zext(builder.load(row, align=1), ir.VectorType(_INT, 8))
        indices = builder.add(lanes, splat(builder, builder.add(offset, _INT(low)), 8))
        builder.store(indices, pointer(builder, array, size, indices.type), align=4)
        size = builder.add(size, call(builder, "ctpop.i64", _LONG, byte))
    return size


def define_operator(
    operation: Callable[..., Any], kind: Any, generate: Callable[..., Any], result: Any = None
) -> None:
    """Define an operator between two vectors of one kind, or between one and a scalar.

    It gives a vector of that kind, unless `result` names another type.
    """

    @type_callable(operation)
    def declare(typing: Any) -> Any:
        return lambda left, right: (result or kind) if kind in (left, right) else None

    @lower_builtin(operation, kind, kind)
    @lower_builtin(operation, kind, types.Number)
    @lower_builtin(operation, types.Number, kind)
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return generate(builder, *(_convert(context, builder, *pair, kind) for pair in pairs))


define_operator(operator.add, FLOATS, lambda builder, a, b: builder.fadd(a, b, flags=_FAST))
define_operator(operator.iadd, FLOATS, lambda builder, a, b: builder.fadd(a, b, flags=_FAST))
define_operator(operator.sub, FLOATS, lambda builder, a, b: builder.fsub(a, b, flags=_FAST))
define_operator(operator.mul, FLOATS, lambda builder, a, b: builder.fmul(a, b, flags=_FAST))
define_operator(operator.truediv, FLOATS, lambda builder, a, b: builder.fdiv(a, b, flags=_EXACT))
define_operator(operator.lt, FLOATS, lambda builder, a, b: builder.fcmp_ordered("<", a, b), _mask)
define_operator(operator.gt, FLOATS, lambda builder, a, b: builder.fcmp_ordered(">", a, b), _mask)
