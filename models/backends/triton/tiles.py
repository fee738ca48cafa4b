"""The parts of the kernel that know nothing of networks: tiles, products and tables."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

import triton
import triton.language as tl

from privtune.models.backends.triton import arguments

_F = TypeVar("_F", bound=Callable[..., Any])

# Triton looks annotations up, and accepts only its own types and named tuples there.
Tile: TypeAlias = tl.tensor
Number: TypeAlias = tl.tensor
Pointer: TypeAlias = tl.tensor

ALIGNMENT = tl.constexpr(arguments.ALIGNMENT)
ROWS = tl.constexpr(64)
COLUMNS = tl.constexpr(32)
"""The shape of every tile. It never depends on the pack, so neither do a member's bits. With twice
as many rows, GA-MLP spills registers."""
_INNER = tl.constexpr(16)
"""How much of a product's inner dimension is multiplied at once."""


def jit(function: _F) -> _F:
    """`triton.jit`, which keeps the function's type."""
    return cast(_F, triton.jit(function))


def fields_of(kind: Any) -> Any:
    """Return how many fields a named tuple has, as a constant for `load_row`."""
    return tl.constexpr(len(kind._fields))


@jit
def load_row(table: Pointer, row: Number, fields: tl.constexpr) -> Any:
    """Return the numbers in one row of a table."""
    numbers: "tuple[Number, ...]" = ()  # noqa: UP037
    for field in tl.static_range(fields):
        numbers += (tl.load(table + row * fields + field),)
    return numbers


@jit
def aligned(place: Number) -> Number:
    """Return a multiple of `ALIGNMENT` so that the compiler knows it, and loads whole vectors."""
    return place // ALIGNMENT * ALIGNMENT


@jit
def rows_from(first: Number) -> Tile:
    return first + tl.arange(0, ROWS)[:, None]


@jit
def columns_from(first: Number) -> Tile:
    return first + tl.arange(0, COLUMNS)[None, :]


@jit
def multiply(
    out: Pointer,
    left: Pointer,
    left_strides: tl.tuple,
    right: Pointer,
    right_strides: tl.tuple,
    rows: Number,
    inner: Number,
    columns: Number,
    bias: Pointer = None,
) -> None:
    """Store `left @ right`, plus any `bias` for each column, as `[rows, columns]`.

    The strides are those of a matrix's rows and of its columns, so a transpose swaps them.
    """
    dtype: tl.constexpr = out.dtype.element_ty
    for first_row in range(0, rows, ROWS):
        row = rows_from(first_row)
        for first_column in range(0, columns, COLUMNS):
            column = columns_from(first_column)
            product = tl.zeros((ROWS, COLUMNS), dtype)
            for first in range(0, inner, _INNER):
                across = first + tl.arange(0, _INNER)[None, :]
                down = first + tl.arange(0, _INNER)[:, None]
                left_places = row * left_strides[0] + across * left_strides[1]
                right_places = down * right_strides[0] + column * right_strides[1]
                a = tl.load(left + left_places, (row < rows) & (across < inner), 0)
                b = tl.load(right + right_places, (down < inner) & (column < columns), 0)
                # The default would round the factors to TF32.
                product = tl.dot(a, b, product, input_precision="ieee", out_dtype=dtype)
            if bias is not None:
                product += tl.load(bias + column, column < columns, 0)
            tl.store(out + row * columns + column, product, (row < rows) & (column < columns))
    tl.debug_barrier()


@jit
def sum_rows(out: Pointer, matrix: Pointer, rows: Number, columns: Number) -> None:
    """Store each column's sum."""
    for first_column in range(0, columns, COLUMNS):
        column = columns_from(first_column)
        total = tl.zeros((ROWS, COLUMNS), out.dtype.element_ty)
        for first_row in range(0, rows, ROWS):
            row = rows_from(first_row)
            total += tl.load(matrix + row * columns + column, (row < rows) & (column < columns), 0)
        tl.store(out + column, tl.sum(total, 0, keep_dims=True), column < columns)
    tl.debug_barrier()
