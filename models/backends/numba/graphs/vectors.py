"""Arithmetic on the vectors of `simd`.

Importing this lets a kernel write `+`, `-`, `*` and `/` between two vectors, or between a vector
and a number.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types

from privtune.models.backends.numba.simd import _Vector, intrinsic

_LN2_HIGH = 0.693359375
_LN2_LOW = -2.121944400546905827679e-4
"""These two add up to ln 2. The first has so few bits that its multiples are exact."""


def _as_vector(context: Any, builder: Any, value: Any, kind: Any, vector: _Vector) -> Any:
    """Return a vector as it is, and a number in every element of one."""
    if kind == vector:
        return value
    element = context.cast(builder, value, kind, vector.dtype)
    empty = context.get_value_type(vector)(None)
    first = builder.insert_element(empty, element, ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(ir.IntType(32), vector.count)(None))


def _define_operator(function: Callable[..., Any], instruction: str) -> None:
    def result_type(left: Any, right: Any) -> _Vector | None:
        return next((kind for kind in (left, right) if isinstance(kind, _Vector)), None)

    def generate(context: Any, builder: Any, signature: Any, values: list[Any]) -> Any:
        left, right = (
            _as_vector(context, builder, value, kind, signature.return_type)
            for value, kind in zip(values, signature.args, strict=True)
        )
        # With "contract", LLVM may fuse a product and a sum into one instruction.
        return getattr(builder, instruction)(left, right, flags=["contract"])

    library: Any = extending
    library.type_callable(function)(lambda _: result_type)
    for operands in ((_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector)):
        library.lower_builtin(function, *operands)(generate)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def _filled(like: Any, number: float) -> Any:
    """Return a constant of the type of the vector `like`."""
    return like.type([number] * like.type.count)


@intrinsic(prefer_literal=True)
def zeros(_: Any, array: Any, count: Any) -> Any:
    """Return `count` zeros of an array's type. `count` must be a constant."""
    vector = _Vector(array.dtype, count.literal_value)
    return vector(array, count), lambda context, *_: context.get_value_type(vector)(None)


@intrinsic
def do_not_unroll(_: Any) -> Any:
    """Keep the loop around this call as it is. LLVM leaves a loop alone that holds assembly.

    Unrolling a short loop over vectors only costs time, to compile and to run.
    """

    def generate(context: Any, builder: Any, *_: Any) -> Any:
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)
        return context.get_dummy_value()

    return types.none(), generate


@intrinsic
def maximum(_: Any, one: Any, other: Any) -> Any:
    """Return the larger of each pair of elements. NaN counts as the largest, as in torch."""

    def generate(context: Any, builder: Any, _: Any, values: list[Any]) -> Any:
        one, other = values
        is_nan = builder.fcmp_unordered("uno", other, other)
        is_larger = builder.fcmp_ordered(">", other, one)
        return builder.select(builder.or_(is_larger, is_nan), other, one)

    return one(one, other), generate


@intrinsic
def equal(_: Any, one: Any, other: Any) -> Any:
    """Return 1 where two vectors are equal, and 0 elsewhere."""

    def generate(context: Any, builder: Any, _: Any, values: list[Any]) -> Any:
        is_equal = builder.fcmp_ordered("==", *values)
        return builder.select(is_equal, _filled(values[0], 1.0), _filled(values[0], 0.0))

    return one(one, other), generate


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """Return the sum of a vector's elements."""

    def generate(context: Any, builder: Any, _: Any, values: list[Any]) -> Any:
        sums = values[0]
        while sums.type.count > 1:
            half = sums.type.count // 2
            picks = ir.VectorType(ir.IntType(32), half)
            lower = builder.shuffle_vector(sums, sums, picks(list(range(half))))
            upper = builder.shuffle_vector(sums, sums, picks(list(range(half, 2 * half))))
            sums = builder.fadd(lower, upper)
        return builder.extract_element(sums, ir.IntType(32)(0))

    return vector.dtype(vector), generate


@intrinsic
def exp(_: Any, vector: Any) -> Any:
    """Return e to the power of each element, to within the rounding of its type.

    The C library takes one element at a time. Here exp(x) is 2**n * exp(r), where n is the whole
    number nearest to x / ln 2. The remainder r is so small that a short Taylor series is enough.
    Results beyond the range of the type become very large or very small numbers within it.
    """
    bits = vector.dtype.bitwidth
    fraction_bits, exponent_bias, degree = (23, 127, 7) if bits == 32 else (52, 1023, 13)
    limit = (exponent_bias - 1) * math.log(2)

    def generate(context: Any, builder: Any, _: Any, values: list[Any]) -> Any:
        x = values[0]

        def multiply_add(one: Any, other: Any, addend: Any) -> Any:
            product = builder.fmul(one, other, flags=["contract"])
            return builder.fadd(product, addend, flags=["contract"])

        for comparison, bound in ((">", _filled(x, limit)), ("<", _filled(x, -limit))):
            x = builder.select(builder.fcmp_ordered(comparison, x, bound), bound, x)

        # A sum this large has no fraction, so it rounds. Its lowest bits are the exponent of 2**n.
        offset = _filled(x, 1.5 * 2**fraction_bits + exponent_bias)
        rounded = multiply_add(x, _filled(x, 1 / math.log(2)), offset)
        integers = builder.bitcast(rounded, ir.VectorType(ir.IntType(bits), vector.count))
        power = builder.bitcast(builder.shl(integers, _filled(integers, fraction_bits)), x.type)

        n = builder.fsub(rounded, offset)
        remainder = multiply_add(n, _filled(x, -_LN2_HIGH), x)
        remainder = multiply_add(n, _filled(x, -_LN2_LOW), remainder)
        series = _filled(x, 1 / math.factorial(degree))
        for order in reversed(range(degree)):
            series = multiply_add(series, remainder, _filled(x, 1 / math.factorial(order)))
        return builder.fmul(series, power)

    return vector(vector), generate
