"""Arithmetic on tiles. A *tile* is one number for each of `TILE` images, in vector registers.

Tiles take `+`, `-`, `*` and `/`. Their positions in an array count tiles, and are not checked.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types

from privtune.models.backends.numba.simd import intrinsic

TILE = 16

_CONTRACT = ["contract"]
"""With this flag, LLVM may fuse a product and a sum into one instruction."""
_LARGEST_EXPONENT = 80.0
"""A float32 holds e to this power, and a sigmoid has long been flat by then."""
_LN2_HIGH = 0.693359375
_LN2_LOW = -2.1219444005469058e-4
"""These add up to ln 2. The first has so few bits that its multiples are exact."""


class _Tile(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"tile({dtype})")


class _TileModel(extending.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _Tile) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, TILE))


extending.register_model(_Tile)(_TileModel)


def _define_operator(function: Callable[..., Any], instruction: str) -> None:
    def result_type(one: Any, other: Any) -> Any:
        return one if isinstance(one, _Tile) and one == other else None

    def generate(_: Any, builder: Any, __: Any, tiles: list[Any]) -> Any:
        return getattr(builder, instruction)(*tiles, flags=_CONTRACT)

    extending.type_callable(function)(lambda _: result_type)
    extending.lower_builtin(function, _Tile, _Tile)(generate)


_define_operator(operator.add, "fadd")
_define_operator(operator.iadd, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def _emitting(signature: Any, emit: Callable[..., Any]) -> Any:
    """Return an intrinsic's signature and code. `emit` gets an array as its first element."""

    def generate(context: Any, builder: Any, _: Any, values: list[Any]) -> Any:
        plain = [
            context.make_array(kind)(context, builder, value).data
            if isinstance(kind, types.Array)
            else value
            for kind, value in zip(signature.args, values, strict=True)
        ]
        made = emit(builder, *plain)
        return context.get_dummy_value() if signature.return_type == types.none else made

    return signature, generate


def _address(builder: Any, data: Any, at: Any) -> Any:
    # LLVM leaves a loop alone that holds assembly, even none. Loops over tiles are short and
    # vectors already, so unrolling them would only cost time, to compile and to run.
    builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)
    element = builder.gep(data, [builder.mul(at, at.type(TILE))])
    return builder.bitcast(element, ir.VectorType(data.type.pointee, TILE).as_pointer())


def _load(builder: Any, data: Any, at: Any) -> Any:
    return builder.load(_address(builder, data, at), align=4)


def _store(builder: Any, data: Any, at: Any, tile: Any) -> None:
    builder.store(tile, _address(builder, data, at), align=4)


def _shuffle(builder: Any, tile: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(tile, tile, ir.VectorType(ir.IntType(32), TILE)(lanes))


def _spread(builder: Any, number: Any) -> Any:
    empty = ir.VectorType(number.type, TILE)(None)
    return _shuffle(builder, builder.insert_element(empty, number, ir.IntType(32)(0)), [0] * TILE)


@intrinsic
def load(_: Any, array: Any, at: Any) -> Any:
    return _emitting(_Tile(array.dtype)(array, types.intp), _load)


@intrinsic
def store(_: Any, array: Any, at: Any, tile: Any) -> Any:
    return _emitting(types.none(array, types.intp, tile), _store)


@intrinsic
def add_to(_: Any, array: Any, at: Any, tile: Any) -> Any:
    def emit(builder: Any, data: Any, at: Any, tile: Any) -> None:
        _store(builder, data, at, builder.fadd(_load(builder, data, at), tile, flags=_CONTRACT))

    return _emitting(types.none(array, types.intp, tile), emit)


@intrinsic
def spread(_: Any, array: Any, element: Any) -> Any:
    """Return a tile that has one element of `array` in every lane."""

    def emit(builder: Any, data: Any, element: Any) -> Any:
        return _spread(builder, builder.load(builder.gep(data, [element])))

    return _emitting(_Tile(array.dtype)(array, types.intp), emit)


@intrinsic
def constant(_: Any, like: Any, number: Any) -> Any:
    """Return a tile that has `number` in every lane, in the dtype of an array or a tile."""
    return _emitting(
        _Tile(like.dtype)(like, like.dtype), lambda builder, _, number: _spread(builder, number)
    )


@intrinsic
def sum_lanes(_: Any, tile: Any) -> Any:
    """Add up the lanes, always in the same order."""

    def emit(builder: Any, tile: Any) -> Any:
        distance = TILE // 2
        while distance:
            partners = [lane ^ distance for lane in range(TILE)]
            tile = builder.fadd(tile, _shuffle(builder, tile, partners))
            distance //= 2
        return builder.extract_element(tile, ir.IntType(32)(0))

    return _emitting(tile.dtype(tile), emit)


@intrinsic
def expm1(_: Any, tile: Any) -> Any:
    """Return eˣ − 1, for an x that is cut off at `_LARGEST_EXPONENT` either way. NaN stays.

    With x = n ln 2 + r, this is 2ⁿ (eʳ − 1) + 2ⁿ − 1, and r is small enough for a Taylor series.
    """
    bits = tile.dtype.bitwidth
    fraction_bits, exponent_bias, terms = (23, 127, 7) if bits == 32 else (52, 1023, 13)

    def emit(builder: Any, x: Any) -> Any:
        def real(number: float) -> Any:
            return x.type([float(number)] * TILE)

        def multiply_add(one: Any, other: Any, offset: Any) -> Any:
            return builder.fadd(builder.fmul(one, other, flags=_CONTRACT), offset, flags=_CONTRACT)

        for comparison, limit in ((">", _LARGEST_EXPONENT), ("<", -_LARGEST_EXPONENT)):
            x = builder.select(builder.fcmp_ordered(comparison, x, real(limit)), real(limit), x)

        # A sum this large has no fraction, so it rounds n, and its low bits are 2ⁿ's exponent.
        rounder = real(1.5 * 2**fraction_bits + exponent_bias)
        rounded = multiply_add(x, real(1 / math.log(2)), rounder)
        n = builder.fsub(rounded, rounder)
        integers = ir.VectorType(ir.IntType(bits), TILE)
        exponent = builder.shl(builder.bitcast(rounded, integers), integers([fraction_bits] * TILE))
        power = builder.bitcast(exponent, x.type)

        r = multiply_add(n, real(-_LN2_LOW), multiply_add(n, real(-_LN2_HIGH), x))
        series = real(1 / math.factorial(terms))
        for term in range(terms - 1, 0, -1):
            series = multiply_add(series, r, real(1 / math.factorial(term)))
        return multiply_add(power, builder.fmul(series, r), builder.fsub(power, real(1)))

    return _emitting(tile(tile), emit)
