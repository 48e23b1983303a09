"""A Numba type for one number of each of LANES rows, which compiles to the processor's vector instructions.

Kernels are written as if for one row. LLVM splits a value over as many registers as the processor needs.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from logicnet.backends.cpu.bytecode import LANES

intrinsic: Any = extending.intrinsic  # callers leave out the first parameter, which its type hints do not allow for
_I32, _I64 = ir.IntType(32), ir.IntType(64)


class Lanes(types.Type):
    def __init__(self, dtype: types.Float) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), LANES))


class _Emitter:
    """An IR builder that knows the float format."""

    def __init__(self, builder: ir.IRBuilder, bits: int) -> None:
        self.ir, self.bits = builder, bits
        self.fraction, self.bias = (23, 127) if bits == 32 else (52, 1023)
        self.floats = ir.VectorType(ir.FloatType() if bits == 32 else ir.DoubleType(), LANES)
        self.ints = ir.VectorType(ir.IntType(bits), LANES)

    def real(self, value: float) -> ir.Constant:
        return ir.Constant(self.floats, [float(value)] * LANES)

    def whole(self, value: int) -> ir.Constant:
        return ir.Constant(self.ints, [value] * LANES)

    def call(self, name: str, *args: ir.Value) -> ir.Value:
        signature = ir.FunctionType(self.floats, [self.floats] * len(args))
        function = cgutils.get_or_insert_function(self.ir.module, signature, f"llvm.{name}.v{LANES}f{self.bits}")
        return self.ir.call(function, args)

    def choose(self, a: ir.Value, b: ir.Value, x: ir.Value, y: ir.Value) -> ir.Value:
        return self.ir.select(self.ir.fcmp_ordered("<", a, b), x, y)


def _shuffle(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, picks: list[int]) -> ir.Value:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_I32, len(picks)), picks))


def _spread(context: Any, builder: ir.IRBuilder, value: ir.Value, given: types.Type, lanes: Lanes) -> ir.Value:
    """`value` as lanes; a plain number fills them all."""
    if isinstance(given, Lanes):
        return value
    empty = ir.Constant(context.get_value_type(lanes), ir.Undefined)
    first = builder.insert_element(empty, context.cast(builder, value, given, lanes.dtype), _I32(0))
    return _shuffle(builder, first, empty, [0] * LANES)


def _lanewise(function: Any, emit: Callable[..., ir.Value], *patterns: tuple[Any, ...]) -> None:
    """Let kernels call `function` on lanes mixed with plain numbers. `emit` writes its instructions."""

    def result(args: Any) -> Lanes | None:
        return next((arg for arg in args if isinstance(arg, Lanes)), None)

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        lanes = signature.return_type
        spread = (_spread(context, builder, *pair, lanes) for pair in zip(values, signature.args, strict=True))
        return emit(_Emitter(builder, lanes.dtype.bitwidth), *spread)

    type_callable(function)(lambda _: lambda a, b=None, c=None, d=None: result((a, b, c, d)))
    for pattern in patterns:
        lower_builtin(function, *pattern)(generate)


def _operation(emit: Callable[..., ir.Value]) -> Any:
    """Decorator: the function's first parameter is the emitter, which callers leave out."""
    _lanewise(emit, emit, (types.Any,) * (emit.__code__.co_argcount - 1))
    return emit


def _arithmetic(instruction: str, *functions: Any) -> None:
    def emit(e: _Emitter, a: ir.Value, b: ir.Value) -> ir.Value:
        return getattr(e.ir, instruction)(a, b, flags=("contract",))

    for function in functions:
        _lanewise(function, emit, (Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes))


_arithmetic("fadd", operator.add, operator.iadd)
_arithmetic("fsub", operator.sub)
_arithmetic("fmul", operator.mul)
_arithmetic("fdiv", operator.truediv)


@_operation
def if_less(e: _Emitter, a: ir.Value, b: ir.Value, x: ir.Value, y: ir.Value) -> ir.Value:
    """x where a < b, and y elsewhere."""
    return e.choose(a, b, x, y)


@_operation
def if_signed(e: _Emitter, a: ir.Value, x: ir.Value, y: ir.Value) -> ir.Value:
    """x where a has its sign bit set, as -0.0 has, and y elsewhere."""
    return e.ir.select(e.ir.icmp_signed("<", e.ir.bitcast(a, e.ints), e.whole(0)), x, y)


@_operation
def larger(e: _Emitter, a: ir.Value, b: ir.Value) -> ir.Value:
    """The maximum; b if either is NaN."""
    return e.choose(b, a, a, b)


@_operation
def smaller(e: _Emitter, a: ir.Value, b: ir.Value) -> ir.Value:
    """The minimum; b if either is NaN."""
    return e.choose(a, b, a, b)


@_operation
def with_sign(e: _Emitter, a: ir.Value, sign: ir.Value) -> ir.Value:
    return e.call("copysign", a, sign)


@_operation
def power_of_two(e: _Emitter, n: ir.Value) -> ir.Value:
    """2 ** n for whole n <= 0, and exactly 0 where that is too small for a normal float."""
    shifted = e.ir.fadd(larger(e, n, e.real(-e.bias)), e.real(2**e.fraction + e.bias))
    return e.ir.bitcast(e.ir.shl(e.ir.bitcast(shifted, e.ints), e.whole(e.fraction)), e.floats)


@_operation
def mantissa(e: _Emitter, x: ir.Value) -> ir.Value:
    """m in [1, 2) such that x = m * 2 ** exponent(x), for x > 0."""
    bits = e.ir.and_(e.ir.bitcast(x, e.ints), e.whole(2**e.fraction - 1))
    return e.ir.bitcast(e.ir.or_(bits, e.whole(e.bias << e.fraction)), e.floats)


@_operation
def exponent(e: _Emitter, x: ir.Value) -> ir.Value:
    biased = e.ir.lshr(e.ir.bitcast(x, e.ints), e.whole(e.fraction))
    offset = e.ir.bitcast(e.ir.or_(biased, e.whole(e.bias + e.fraction << e.fraction)), e.floats)
    return e.ir.fsub(offset, e.real(2**e.fraction + e.bias))


@_operation
def exp_exponent(e: _Emitter, x: ir.Value) -> ir.Value:
    """The whole n such that exp(x) = exp_mantissa(x, n) * 2 ** n. It never overflows, and is -inf for -inf."""
    return e.call("rint", e.ir.fmul(x, e.real(1 / math.log(2))))


@_operation
def exp_mantissa(e: _Emitter, x: ir.Value, n: ir.Value) -> ir.Value:
    """exp(x - n log 2) by its Taylor series, which is short since the argument is within log(2) / 2 of zero."""
    # log 2 in two parts; the first has so few bits that n times it is exact.
    parts = (0.693359375, -2.1219444005469057e-4) if e.bits == 32 else (0.6931471803691238, 1.9082149292705877e-10)
    for part in parts:
        x = e.call("fmuladd", n, e.real(-part), x)
    x = smaller(e, larger(e, x, e.real(-0.5)), e.real(0.5))  # only binds when x has no fractional digits left
    degree = 6 if e.bits == 32 else 13
    total = e.real(1 / math.factorial(degree))
    for power in reversed(range(degree)):
        total = e.call("fmuladd", total, x, e.real(1 / math.factorial(power)))
    return total


@intrinsic
def pointer(_: Any, array: Any) -> Any:
    """The first element of a contiguous array. The caller keeps the array alive."""

    def generate(context: Any, builder: ir.IRBuilder, _: Any, values: Any) -> ir.Value:
        return context.make_array(array)(context, builder, values[0]).data

    return types.CPointer(array.dtype)(array), generate


@intrinsic
def ahead(_: Any, start: Any, count: Any) -> Any:
    """The pointer `count` elements past `start`."""
    return start(start, types.int64), lambda _, builder, __, values: builder.gep(values[0], values[1:])


@intrinsic
def group(_: Any, start: Any, index: Any) -> Any:
    """The pointer `index` groups of LANES past `start`."""
    return start(start, types.int64), lambda _, b, __, values: b.gep(values[0], [b.mul(values[1], _I64(LANES))])


@intrinsic
def address(_: Any, start: Any) -> Any:
    return types.int64(start), lambda _, builder, __, values: builder.ptrtoint(values[0], _I64)


def _vector_at(builder: ir.IRBuilder, start: ir.Value, index: ir.Value, length: int = LANES) -> ir.Value:
    element = builder.gep(start, [index])
    return builder.bitcast(element, ir.VectorType(start.type.pointee, length).as_pointer())


@intrinsic
def load(_: Any, start: Any, index: Any) -> Any:
    """The `index`-th group of LANES numbers."""

    def generate(context: Any, builder: ir.IRBuilder, _: Any, values: Any) -> ir.Value:
        return builder.load(_vector_at(builder, values[0], builder.mul(values[1], _I64(LANES))), align=4)

    return Lanes(start.dtype)(start, types.int64), generate


@intrinsic
def store(_: Any, start: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, _: Any, values: Any) -> ir.Value:
        lanes = _spread(context, builder, values[2], value, Lanes(start.dtype))
        builder.store(lanes, _vector_at(builder, values[0], builder.mul(values[1], _I64(LANES))), align=4)
        return context.get_dummy_value()

    return types.none(start, types.int64, value), generate


def _transposed(builder: ir.IRBuilder, vectors: list[ir.Value]) -> list[ir.Value]:
    """Transpose the 4x4 tile that each group of four lanes forms across four vectors."""

    def mix(a: ir.Value, b: ir.Value, picks: tuple[int, ...]) -> ir.Value:
        return _shuffle(builder, a, b, [group + pick for group in range(0, LANES, 4) for pick in picks])

    pairs = [[mix(vectors[i], vectors[i + 1], (j, LANES + j, j + 1, LANES + j + 1)) for i in (0, 2)] for j in (0, 2)]
    return [mix(a, b, (j, j + 1, LANES + j, LANES + j + 1)) for a, b in pairs for j in (0, 2)]


def _tile(builder: ir.IRBuilder, rows: ir.Value, columns: ir.Value, column: ir.Value) -> tuple[list[Any], list[Any]]:
    """Pointers to four columns of each row, and to the same four columns held as lanes."""
    starts = [builder.inttoptr(builder.load(builder.gep(rows, [_I64(lane)])), columns.type) for lane in range(LANES)]
    lanes = [_vector_at(builder, columns, builder.mul(builder.add(column, _I64(j)), _I64(LANES))) for j in range(4)]
    return [_vector_at(builder, start, column, 4) for start in starts], lanes


@intrinsic
def read_tile(_: Any, rows: Any, columns: Any, column: Any) -> Any:
    """Copy four columns from the rows whose addresses `rows` holds into `columns`, a row to a lane."""

    def generate(context: Any, builder: ir.IRBuilder, _: Any, values: Any) -> ir.Value:
        sources, targets = _tile(builder, *values)
        vectors = []
        for first in range(4):
            pieces = [builder.load(source, align=4) for source in sources[first::4]]
            while len(pieces) > 1:
                both = list(range(2 * pieces[0].type.count))
                pieces = [_shuffle(builder, a, b, both) for a, b in zip(pieces[::2], pieces[1::2], strict=True)]
            vectors += pieces
        for vector, target in zip(_transposed(builder, vectors), targets, strict=True):
            builder.store(vector, target, align=4)
        return context.get_dummy_value()

    return types.none(rows, columns, types.int64), generate


@intrinsic
def write_tile(_: Any, rows: Any, columns: Any, column: Any) -> Any:
    """The reverse of `read_tile`."""

    def generate(context: Any, builder: ir.IRBuilder, _: Any, values: Any) -> ir.Value:
        targets, sources = _tile(builder, *values)
        vectors = _transposed(builder, [builder.load(source, align=4) for source in sources])
        for lane, target in enumerate(targets):
            vector, first = vectors[lane % 4], lane - lane % 4
            builder.store(_shuffle(builder, vector, vector, list(range(first, first + 4))), target, align=4)
        return context.get_dummy_value()

    return types.none(rows, columns, types.int64), generate


@intrinsic
def at_address(_: Any, place: Any, like: Any) -> Any:
    """A pointer to numbers of the type of `like`."""
    kind = types.CPointer(types.unliteral(like))
    return kind(types.int64, like), lambda _, builder, __, values: builder.inttoptr(
        values[0], values[1].type.as_pointer()
    )
