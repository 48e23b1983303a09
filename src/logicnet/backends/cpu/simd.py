"""Numba types for one number of each of several rows, which compile to the processor's vector instructions.

Kernels are written as if for one row. A row has a lane, and the numbers of all lanes lie side by side in a group. A
`GroupPointer` knows how many lanes its groups have, and `load` gives a `Lanes` value of that size, which LLVM splits
over as many registers as the processor needs. docs/internals/kernel.md has the whole picture.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.extending import lower_builtin, models, register_model, type_callable

from logicnet.backends.cpu.bytecode import LANES

# To a type checker, the values that exist only inside compiled code.
Pointer = Any
Group = Any

intrinsic: Any = extending.intrinsic  # callers leave out the first parameter, which its type hints do not allow for
INT32 = ir.IntType(32)
INT64 = ir.IntType(64)


class Lanes(types.Type):
    """The type of a group that is held in registers."""

    def __init__(self, dtype: types.Float, lanes: int) -> None:
        self.dtype = dtype
        self.lanes = lanes
        super().__init__(f"Lanes({dtype}, {lanes})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), kind.lanes))


class GroupPointer(types.CPointer):
    """The type of a pointer to groups. Indexing it gives single numbers, as for any pointer."""

    def __init__(self, dtype: types.Number, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(dtype)
        self.name = f"Groups({dtype}, {lanes})"

    @property
    def key(self) -> tuple[types.Number, int]:
        return self.dtype, self.lanes

    @property
    def mangling_args(self) -> tuple[str, tuple[()]]:
        return self.name, ()


register_model(GroupPointer)(models.PointerModel)


class _Emitter:
    """An IR builder that knows the float format and the number of lanes."""

    def __init__(self, builder: ir.IRBuilder, kind: Lanes) -> None:
        self.ir = builder
        self.bits = kind.dtype.bitwidth
        self.lanes = kind.lanes
        self.fraction_bits = 23 if self.bits == 32 else 52
        self.bias = 127 if self.bits == 32 else 1023
        self.floats = ir.VectorType(ir.FloatType() if self.bits == 32 else ir.DoubleType(), self.lanes)
        self.ints = ir.VectorType(ir.IntType(self.bits), self.lanes)

    def real(self, value: float) -> ir.Constant:
        return ir.Constant(self.floats, [float(value)] * self.lanes)

    def whole(self, value: int) -> ir.Constant:
        return ir.Constant(self.ints, [value] * self.lanes)

    def as_bits(self, value: ir.Value) -> ir.Value:
        return self.ir.bitcast(value, self.ints)

    def as_float(self, value: ir.Value) -> ir.Value:
        return self.ir.bitcast(value, self.floats)

    def call(self, name: str, *arguments: ir.Value) -> ir.Value:
        """Call one of LLVM's intrinsic functions."""
        name = f"llvm.{name}.v{self.lanes}f{self.bits}"
        function = self.ir.module.globals.get(name)
        if function is None:
            function = ir.Function(self.ir.module, ir.FunctionType(self.floats, [self.floats] * len(arguments)), name)
        return self.ir.call(function, arguments)

    def if_less(self, a: ir.Value, b: ir.Value, x: ir.Value, y: ir.Value) -> ir.Value:
        return self.ir.select(self.ir.fcmp_ordered("<", a, b), x, y)


def shuffle(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, picks: list[int]) -> ir.Value:
    """The vector of the elements `picks` of `a` followed by `b`."""
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(INT32, len(picks)), picks))


def _spread(context: Any, builder: ir.IRBuilder, value: ir.Value, given: types.Type, kind: Lanes) -> ir.Value:
    """`value` as lanes; a plain number fills them all."""
    if isinstance(given, Lanes):
        return value
    empty = ir.Constant(context.get_value_type(kind), ir.Undefined)
    first = builder.insert_element(empty, context.cast(builder, value, given, kind.dtype), INT32(0))
    return shuffle(builder, first, empty, [0] * kind.lanes)


def _lanewise(function: Any, emit: Callable[..., ir.Value], *patterns: tuple[Any, ...]) -> None:
    """Let kernels call `function` on lanes mixed with plain numbers. `emit` writes its instructions."""

    def result_type(a: Any, b: Any = None, c: Any = None, d: Any = None) -> Lanes | None:
        return next((argument for argument in (a, b, c, d) if isinstance(argument, Lanes)), None)

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        kind = signature.return_type
        pairs = zip(values, signature.args, strict=True)
        return emit(_Emitter(builder, kind), *(_spread(context, builder, value, given, kind) for value, given in pairs))

    type_callable(function)(lambda context: result_type)
    for pattern in patterns:
        lower_builtin(function, *pattern)(generate)


def _operation(emit: Callable[..., ir.Value]) -> Any:
    """Decorator for an operation on lanes. Its first parameter is the emitter, which kernels leave out."""
    _lanewise(emit, emit, (types.Any,) * (emit.__code__.co_argcount - 1))
    return emit


def _arithmetic(instruction: str, *functions: Any) -> None:
    def emit(out: _Emitter, a: ir.Value, b: ir.Value) -> ir.Value:
        return getattr(out.ir, instruction)(a, b, flags=("contract",))  # a product and a sum may be fused

    for function in functions:
        _lanewise(function, emit, (Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes))


_arithmetic("fadd", operator.add, operator.iadd)
_arithmetic("fsub", operator.sub)
_arithmetic("fmul", operator.mul)
_arithmetic("fdiv", operator.truediv)


@_operation
def if_less(out: _Emitter, a: ir.Value, b: ir.Value, x: ir.Value, y: ir.Value) -> ir.Value:
    """x where a < b, and y elsewhere."""
    return out.if_less(a, b, x, y)


@_operation
def if_signed(out: _Emitter, a: ir.Value, x: ir.Value, y: ir.Value) -> ir.Value:
    """x where a has its sign bit set, as -0.0 has, and y elsewhere."""
    return out.ir.select(out.ir.icmp_signed("<", out.as_bits(a), out.whole(0)), x, y)


@_operation
def larger(out: _Emitter, a: ir.Value, b: ir.Value) -> ir.Value:
    """The maximum; b if either is NaN."""
    return out.if_less(b, a, a, b)


@_operation
def smaller(out: _Emitter, a: ir.Value, b: ir.Value) -> ir.Value:
    """The minimum; b if either is NaN."""
    return out.if_less(a, b, a, b)


@_operation
def with_sign(out: _Emitter, a: ir.Value, sign: ir.Value) -> ir.Value:
    """The magnitude of a, with the sign of `sign`."""
    return out.call("copysign", a, sign)


@_operation
def power_of_two(out: _Emitter, n: ir.Value) -> ir.Value:
    """2 ** n for whole n <= 0, and exactly 0 where that is too small for a normal float."""
    # Adding 2 ** fraction_bits leaves n + bias in the lowest bits, and the shift moves that to the exponent's.
    shifted = out.ir.fadd(larger(out, n, out.real(-out.bias)), out.real(2**out.fraction_bits + out.bias))
    return out.as_float(out.ir.shl(out.as_bits(shifted), out.whole(out.fraction_bits)))


@_operation
def mantissa(out: _Emitter, x: ir.Value) -> ir.Value:
    """m in [1, 2) such that x = m * 2 ** exponent(x), for x > 0."""
    fraction = out.ir.and_(out.as_bits(x), out.whole(2**out.fraction_bits - 1))
    return out.as_float(out.ir.or_(fraction, out.whole(out.bias << out.fraction_bits)))


@_operation
def exponent(out: _Emitter, x: ir.Value) -> ir.Value:
    """floor(log2(x)) as a float, for x > 0."""
    # The reverse of `power_of_two`'s trick, since AVX2 cannot convert 64-bit integers to floats.
    biased = out.ir.lshr(out.as_bits(x), out.whole(out.fraction_bits))
    offset = out.as_float(out.ir.or_(biased, out.whole((out.bias + out.fraction_bits) << out.fraction_bits)))
    return out.ir.fsub(offset, out.real(2**out.fraction_bits + out.bias))


@_operation
def exp_exponent(out: _Emitter, x: ir.Value) -> ir.Value:
    """The whole n such that exp(x) = exp_mantissa(x, n) * 2 ** n. It never overflows, and is -inf for -inf."""
    return out.call("rint", out.ir.fmul(x, out.real(1 / math.log(2))))


@_operation
def exp_mantissa(out: _Emitter, x: ir.Value, n: ir.Value) -> ir.Value:
    """exp(x - n log 2) by its Taylor series, which is short since the argument is within log(2) / 2 of zero."""
    # log 2 comes in two parts. The first has so few bits that n times it is exact.
    if out.bits == 32:
        log_two = (0.693359375, -2.1219444005469057e-4)
        degree = 6
    else:
        log_two = (0.6931471803691238, 1.9082149292705877e-10)
        degree = 13
    for part in log_two:
        x = out.call("fmuladd", n, out.real(-part), x)
    x = smaller(out, larger(out, x, out.real(-0.5)), out.real(0.5))  # only binds when x has no fractional digits left
    total = out.real(1 / math.factorial(degree))
    for power in reversed(range(degree)):
        total = out.call("fmuladd", total, x, out.real(1 / math.factorial(power)))
    return total


# Pointers. Each intrinsic gives its signature, and a function that writes its instructions.


def _from_address(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
    return builder.inttoptr(values[0], context.get_value_type(signature.return_type))


@intrinsic
def at_address(typing: Any, place: Any, like: Any) -> Any:
    """A pointer to numbers of the type of `like`."""
    return types.CPointer(types.unliteral(like))(types.int64, like), _from_address


@intrinsic
def groups_at(typing: Any, place: Any, like: Any, narrow: Any) -> Any:
    """A pointer to groups of numbers of the type of `like`. They have LANES lanes if `narrow` is None, or else one."""
    lanes = LANES if isinstance(narrow, types.NoneType) else 1
    return GroupPointer(types.unliteral(like), lanes)(types.int64, like, narrow), _from_address


@intrinsic
def lane_count(typing: Any, start: Any) -> Any:
    """How many lanes the pointer's groups have. It is a constant, so loops over them are unrolled."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        return INT64(start.lanes)

    return types.int64(start), generate


@intrinsic
def address(typing: Any, start: Any) -> Any:
    """A pointer as an integer."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        return builder.ptrtoint(values[0], INT64)

    return types.int64(start), generate


@intrinsic
def ahead(typing: Any, start: Any, count: Any) -> Any:
    """The pointer `count` numbers past `start`."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        return builder.gep(values[0], [values[1]])

    return start(start, types.int64), generate


@intrinsic
def group(typing: Any, start: Any, index: Any) -> Any:
    """The pointer `index` groups past `start`."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        return builder.gep(values[0], [builder.mul(values[1], INT64(start.lanes))])

    return start(start, types.int64), generate


def vector_at(builder: ir.IRBuilder, start: ir.Value, offset: ir.Value, length: int) -> ir.Value:
    """A pointer to a vector of `length` numbers, `offset` numbers past `start`."""
    return builder.bitcast(builder.gep(start, [offset]), ir.VectorType(start.type.pointee, length).as_pointer())


def group_at(builder: ir.IRBuilder, start: ir.Value, index: ir.Value, lanes: int) -> ir.Value:
    """A pointer to the `index`-th group, as a vector."""
    return vector_at(builder, start, builder.mul(index, INT64(lanes)), lanes)


@intrinsic
def load(typing: Any, start: Any, index: Any) -> Any:
    """The `index`-th group."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        return builder.load(group_at(builder, values[0], values[1], start.lanes), align=4)

    return Lanes(start.dtype, start.lanes)(start, types.int64), generate


@intrinsic
def store(typing: Any, start: Any, index: Any, value: Any) -> Any:
    """Write lanes, or one number for all of them, to the `index`-th group."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        spread = _spread(context, builder, values[2], value, Lanes(start.dtype, start.lanes))
        builder.store(spread, group_at(builder, values[0], values[1], start.lanes), align=4)
        return context.get_dummy_value()

    return types.none(start, types.int64, value), generate
