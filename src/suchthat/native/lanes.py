"""A SIMD vector for numba: one cache line of floats, holding one batch row in each lane.

Kernels read as scalar code, with `load` and `store` in place of indexing, and LLVM maps each
operation to the widest instructions that the machine has. Scalars mix freely with vectors.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LINE_BYTES = 64
WIDTH = LINE_BYTES // 8  # lanes of float64


class Lanes(types.Type):  # type: ignore[misc]
    """The numba type of a vector of float32 or float64."""

    def __init__(self, dtype: types.Float) -> None:
        self.dtype = dtype
        self.width = 8 * LINE_BYTES // dtype.bitwidth
        single = dtype.bitwidth == 32
        self.floats = ir.VectorType(ir.FloatType() if single else ir.DoubleType(), self.width)
        self.integers = ir.VectorType(ir.IntType(dtype.bitwidth), self.width)
        self.fraction_bits, self.bias = (23, 127) if single else (52, 1023)
        super().__init__(f"Lanes({dtype})")

    def __reduce__(self) -> tuple[Any, ...]:
        return Lanes, (self.dtype,)


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, lanes.floats)


def _spread(context: Any, builder: Any, value: Any, source: Any, lanes: Lanes) -> Any:
    if isinstance(source, Lanes):
        return value
    scalar = context.cast(builder, value, source, lanes.dtype)
    first = builder.insert_element(lanes.floats(None), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), lanes.width)(None))


def _line(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.gep(builder.bitcast(data, Lanes(array_type.dtype).floats.as_pointer()), [index])


@intrinsic
def load(_: Any, lines: Any, index: Any) -> Any:
    """`lines[index]`, from a contiguous array of shape `[count, width]`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_line(context, builder, lines, *args), align=4)

    return Lanes(lines.dtype)(lines, types.intp), emit


@intrinsic
def store(_: Any, lines: Any, index: Any, value: Any) -> Any:
    """`lines[index] = value`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = _spread(context, builder, args[2], value, Lanes(lines.dtype))
        builder.store(vector, _line(context, builder, lines, *args[:2]), align=4)

    return types.void(lines, types.intp, value), emit


def _column(context: Any, builder: Any, array_type: Any, array: Any, column: Any) -> Any:
    """Where each lane's entry is. Lanes past the last row repeat it."""
    view = context.make_array(array_type)(context, builder, array)
    rows, columns = cgutils.unpack_tuple(builder, view.shape)
    last = builder.sub(rows, rows.type(1))
    for lane in map(rows.type, range(Lanes(array_type.dtype).width)):
        row = builder.select(builder.icmp_signed("<", lane, last), lane, last)
        yield builder.gep(builder.gep(view.data, [builder.mul(row, columns)]), [column])


@intrinsic
def load_column(_: Any, rows: Any, column: Any) -> Any:
    """`rows[:, column]`, from a contiguous array that has between one and `width` rows."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = signature.return_type.floats(None)
        for lane, address in enumerate(_column(context, builder, rows, *args)):
            vector = builder.insert_element(vector, builder.load(address), ir.IntType(32)(lane))
        return vector

    return Lanes(rows.dtype)(rows, types.intp), emit


@intrinsic
def store_column(_: Any, rows: Any, column: Any, value: Any) -> Any:
    """`rows[:, column] = value[: len(rows)]`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        # Backwards, so that the last row's own lane is the one that stays.
        for lane, address in reversed([*enumerate(_column(context, builder, rows, *args[:2]))]):
            builder.store(builder.extract_element(args[2], ir.IntType(32)(lane)), address)

    return types.void(rows, types.intp, value), emit


@intrinsic
def fill(_: Any, lines: Any, value: Any) -> Any:
    """A vector of the array's type with one value in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _spread(context, builder, args[1], value, signature.return_type)

    return Lanes(lines.dtype)(lines, value), emit


def _lanewise(body: Callable[..., Any]) -> Any:
    """Make an intrinsic of `body(builder, lanes, *vectors)`, which emits LLVM instructions."""

    def typed(*operands: Any) -> Any:
        lanes = next(operand for operand in operands if isinstance(operand, Lanes))

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            pairs = zip(args, operands, strict=True)
            return body(builder, lanes, *(_spread(context, builder, *p, lanes) for p in pairs))

        return lanes(*operands), emit

    by_arity = {
        1: lambda _, a: typed(a),
        2: lambda _, a, b: typed(a, b),
        3: lambda _, a, b, c: typed(a, b, c),
        4: lambda _, a, b, c, d: typed(a, b, c, d),
    }
    return intrinsic(by_arity[body.__code__.co_argcount - 2])


def _overload_arithmetic(instruction: str, *operators: Callable[..., Any]) -> None:
    def body(builder: Any, lanes: Lanes, a: Any, b: Any) -> Any:
        return getattr(builder, instruction)(a, b)

    operation = _lanewise(body)

    def select(a, b):  # type: ignore[no-untyped-def]  # numba compares the two signatures
        if isinstance(a, Lanes) or isinstance(b, Lanes):
            return lambda a, b: operation(a, b)
        return None

    for function in operators:
        overload(function)(select)


_overload_arithmetic("fadd", operator.add, operator.iadd)
_overload_arithmetic("fsub", operator.sub, operator.isub)
_overload_arithmetic("fmul", operator.mul, operator.imul)
_overload_arithmetic("fdiv", operator.truediv)


def _call(builder: Any, lanes: Lanes, name: str, *args: Any) -> Any:
    kind = ir.FunctionType(lanes.floats, [lanes.floats] * len(args))
    name = f"llvm.{name}.v{lanes.width}f{lanes.dtype.bitwidth}"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@_lanewise
def larger(builder: Any, lanes: Lanes, a: Any, b: Any) -> Any:
    """`a if a > b else b`, so a NaN in `a` gives `b`."""
    return _larger(builder, a, b)


@_lanewise
def smaller(builder: Any, lanes: Lanes, a: Any, b: Any) -> Any:
    """`a if a < b else b`, so a NaN in `a` gives `b`."""
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


@_lanewise
def if_equal(builder: Any, lanes: Lanes, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then if a == b else otherwise`."""
    return builder.select(builder.fcmp_ordered("==", a, b), then, otherwise)


@_lanewise
def multiply_add(builder: Any, lanes: Lanes, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, fused where the machine can."""
    return _call(builder, lanes, "fmuladd", a, b, c)


@_lanewise
def nearest(builder: Any, lanes: Lanes, a: Any) -> Any:
    """The nearest whole number."""
    return _call(builder, lanes, "rint", a)


@_lanewise
def power_of_two(builder: Any, lanes: Lanes, exponent: Any) -> Any:
    """`2 ** exponent` for a whole exponent. NaN, and anything that would underflow, gives zero."""
    clamped = _larger(builder, exponent, lanes.floats(float(-lanes.bias)))
    # The addition leaves the biased exponent in the lowest bits.
    shifted = builder.fadd(clamped, lanes.floats(float(2**lanes.fraction_bits + lanes.bias)))
    bits = builder.bitcast(shifted, lanes.integers)
    return builder.bitcast(builder.shl(bits, lanes.integers(lanes.fraction_bits)), lanes.floats)


@_lanewise
def mantissa_of(builder: Any, lanes: Lanes, a: Any) -> Any:
    """The factor in [1, 2) of a positive number."""
    bits = builder.bitcast(a, lanes.integers)
    fraction = builder.and_(bits, lanes.integers(2**lanes.fraction_bits - 1))
    one = lanes.integers(lanes.bias << lanes.fraction_bits)
    return builder.bitcast(builder.or_(fraction, one), lanes.floats)


@_lanewise
def exponent_of(builder: Any, lanes: Lanes, a: Any) -> Any:
    """The power of two that goes with `mantissa_of(a)`."""
    bits = builder.bitcast(a, lanes.integers)
    biased = builder.lshr(bits, lanes.integers(lanes.fraction_bits))
    return builder.sitofp(builder.sub(biased, lanes.integers(lanes.bias)), lanes.floats)


@intrinsic
def lane_sum(_: Any, a: Any) -> Any:
    """The sum of the lanes, in any order."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        scalar = a.floats.element
        name = f"llvm.vector.reduce.fadd.v{a.width}f{a.dtype.bitwidth}"
        kind = ir.FunctionType(scalar, [scalar, a.floats])
        function = cgutils.get_or_insert_function(builder.module, kind, name)
        return builder.call(function, [scalar(-0.0), args[0]], fastmath=["reassoc"])

    return a.dtype(a), emit
