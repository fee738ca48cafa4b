"""Vectors in registers, which Numba lacks. LLVM splits each into as many as the CPU needs.

Positions count elements from the start of a contiguous array of any shape, and are not checked.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model

from privtune.models.backends.stacked.stack import LANES
from privtune.models.randomness import HASH_FACTORS, HASH_SHIFT

KEYS_AT_ONCE = 32

intrinsic: Callable[..., Callable[..., Any]] = extending.intrinsic


class _Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"{dtype}x{count}")


class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _Vector) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.count))


register_model(_Vector)(_VectorModel)


def _operation(result: Any, arguments: list[Any], emit: Callable[..., Any]) -> Any:
    """Return an intrinsic's signature and code. `emit` gets an array as its first element."""

    def generate(context: Any, builder: Any, _: Any, values: list[Any]) -> Any:
        plain = [
            context.make_array(kind)(context, builder, value).data
            if isinstance(kind, types.Array)
            else value
            for kind, value in zip(arguments, values, strict=True)
        ]
        made = emit(builder, *plain)
        return context.get_dummy_value() if result == types.none else made

    return result(*arguments), generate


def _address(builder: Any, data: Any, at: Any, count: int) -> Any:
    vector = ir.VectorType(data.type.pointee, count)
    return builder.bitcast(builder.gep(data, [at]), vector.as_pointer())


def _load(builder: Any, data: Any, at: Any, count: int) -> Any:
    return builder.load(_address(builder, data, at, count), align=4)


def _store(builder: Any, data: Any, at: Any, vector: Any) -> Any:
    return builder.store(vector, _address(builder, data, at, vector.type.count), align=4)


def _shuffle(builder: Any, one: Any, other: Any, picks: list[int]) -> Any:
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(picks)), picks)
    return builder.shuffle_vector(one, other, mask)


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, at: Any, count: Any) -> Any:
    """Return `count` elements as a vector. `count` must be a constant."""
    size = count.literal_value
    return _operation(
        _Vector(array.dtype, size),
        [array, types.intp, count],
        lambda builder, data, at, _: _load(builder, data, at, size),
    )


@intrinsic
def store(_: Any, array: Any, at: Any, vector: Any) -> Any:
    """Write a vector into an array."""
    return _operation(types.none, [array, types.intp, vector], _store)


@intrinsic
def prefetch(_: Any, array: Any, at: Any) -> Any:
    """Start to bring an element into the cache, without waiting for it."""

    def emit(builder: Any, data: Any, at: Any) -> None:
        address = builder.bitcast(builder.gep(data, [at]), cgutils.voidptr_t)
        read, keep, not_code = map(cgutils.int32_t, (0, 3, 1))
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[read.type] * 3])
        call = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(call, [address, read, keep, not_code])

    return _operation(types.none, [array, types.intp], emit)


@intrinsic
def add_to(_: Any, array: Any, at: Any, vector: Any) -> Any:
    """Add a vector to the elements of an array."""

    def emit(builder: Any, data: Any, at: Any, vector: Any) -> None:
        _store(builder, data, at, builder.fadd(_load(builder, data, at, vector.type.count), vector))

    return _operation(types.none, [array, types.intp, vector], emit)


@intrinsic
def where_positive(_: Any, signs: Any, array: Any, at: Any) -> Any:
    """Return `LANES` elements of `array`, with 0 where those of `signs` are 0 or less."""

    def emit(builder: Any, signs: Any, data: Any, at: Any) -> Any:
        sign, vector = (_load(builder, one, at, LANES) for one in (signs, data))
        return builder.select(
            builder.fcmp_ordered("<=", sign, sign.type(None)), sign.type(None), vector
        )

    return _operation(_Vector(array.dtype, LANES), [signs, array, types.intp], emit)


@intrinsic
def add_scaled(_: Any, total: Any, scales: Any, scale_at: Any, array: Any, at: Any) -> Any:
    """Return `total` plus one element of `scales` times the vector at a position of `array`."""

    def emit(builder: Any, total: Any, scales: Any, scale_at: Any, data: Any, at: Any) -> Any:
        count = total.type.count
        scale = _load(builder, scales, scale_at, 1)
        broadcast = _shuffle(builder, scale, scale, [0] * count)
        # With "contract", LLVM may fuse the product and the sum into one instruction.
        product = builder.fmul(broadcast, _load(builder, data, at, count), flags=["contract"])
        return builder.fadd(product, total, flags=["contract"])

    return _operation(total, [total, scales, types.intp, array, types.intp], emit)


@intrinsic
def add(_: Any, total: Any, array: Any, at: Any) -> Any:
    """Return `total` plus the vector at a position of `array`."""

    def emit(builder: Any, total: Any, data: Any, at: Any) -> Any:
        return builder.fadd(total, _load(builder, data, at, total.type.count))

    return _operation(total, [total, array, types.intp], emit)


@intrinsic
def scaled(_: Any, vector: Any, scales: Any, at: Any) -> Any:
    """Return a vector times one element of `scales`."""

    def emit(builder: Any, vector: Any, scales: Any, at: Any) -> Any:
        scale = _load(builder, scales, at, 1)
        return builder.fmul(vector, _shuffle(builder, scale, scale, [0] * vector.type.count))

    return _operation(vector, [vector, scales, types.intp], emit)


@intrinsic
def kept_bits(_: Any, key: Any, keys: Any, at: Any, threshold: Any) -> Any:
    """Return `randomness.dropout_mask` of one key with `KEYS_AT_ONCE` others, as bits."""

    def emit(builder: Any, key: Any, keys: Any, at: Any, threshold: Any) -> Any:
        others = _load(builder, keys, at, KEYS_AT_ONCE)

        def repeated(value: Any) -> Any:
            vector = builder.insert_element(others, value, cgutils.int32_t(0))
            return _shuffle(builder, vector, vector, [0] * KEYS_AT_ONCE)

        first, second, shift = (repeated(key.type(n)) for n in (*HASH_FACTORS, HASH_SHIFT))
        mixed = builder.mul(builder.xor(repeated(key), others), first)
        mixed = builder.mul(builder.xor(mixed, builder.ashr(mixed, shift)), second)
        flags = builder.icmp_signed(">=", mixed, repeated(threshold))
        return builder.zext(builder.bitcast(flags, ir.IntType(KEYS_AT_ONCE)), cgutils.intp_t)

    return _operation(types.intp, [types.int32, keys, types.intp, types.int32], emit)


@intrinsic
def nonzero(_: Any, vector: Any) -> Any:
    """Return a bit for each of at most 64 elements, which is set if the element is not 0."""

    def emit(builder: Any, vector: Any) -> Any:
        flags = builder.fcmp_unordered("!=", vector, vector.type(None))
        return builder.zext(builder.bitcast(flags, ir.IntType(vector.type.count)), cgutils.intp_t)

    return _operation(types.intp, [vector], emit)


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """Return the position of the lowest bit that is set."""
    return _operation(bits, [bits], lambda builder, bits: builder.cttz(bits, cgutils.true_bit))


@intrinsic
def transpose_tile(
    _: Any, out: Any, to: Any, out_stride: Any, array: Any, at: Any, stride: Any
) -> Any:
    """Transpose a square of `LANES`. The strides are the lengths of the arrays' rows."""

    def emit(
        builder: Any, out: Any, to: Any, out_stride: Any, data: Any, at: Any, stride: Any
    ) -> None:
        def row(start: Any, length: Any, number: int) -> Any:
            return builder.add(start, builder.mul(length, length.type(number)))

        rows = [_load(builder, data, row(at, stride, n), LANES) for n in range(LANES)]
        for _ in range(3):  # each round interleaves the upper half of the rows with the lower
            rows = [
                _shuffle(builder, rows[n], rows[n + 4], [h + p for p in (0, 8, 1, 9, 2, 10, 3, 11)])
                for n in range(4)
                for h in (0, 4)
            ]
        for n, vector in enumerate(rows):
            _store(builder, out, row(to, out_stride, n), vector)

    place = [types.intp, types.intp]
    return _operation(types.none, [out, *place, array, *place], emit)
