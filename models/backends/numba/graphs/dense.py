"""The operations that treat each node by itself. `operations` says what each one computes."""

from collections.abc import Callable

import numpy as np

from privtune.models.backends.numba.algebra import Array, Int, kernel
from privtune.models.backends.numba.graphs.operations import TILE, Operation
from privtune.models.backends.numba.graphs.vectors import do_not_unroll, exp, total, zeros
from privtune.models.backends.numba.simd import add_scaled, add_to, load, store, transpose_tile
from privtune.models.backends.stacked.stack import LANES

Matrix = tuple[Int, Int, Int]
"""A matrix in a flat array: its start, and the steps to its next row and to its next column."""
_Shape = tuple[Int, Int, Int]


def _strip_product(width: int) -> Callable[..., int]:
    """Return a kernel that keeps the sums of four rows of `width` columns in registers."""

    @kernel
    def strips(
        outs: Array,
        out: Matrix,
        lefts: Array,
        left: Matrix,
        rights: Array,
        right: Matrix,
        shape: _Shape,
        column: int,
    ) -> int:
        """Add to the columns from `column`, `width` at a time, and return the first one left."""
        rows, depth, size = shape
        last = rows - 1
        while column + width <= size:
            for row in range(0, rows, 4):
                # Past the end, the last row is computed again and then not stored.
                second = min(1, last - row) * left[1]
                third = min(2, last - row) * left[1]
                fourth = min(3, last - row) * left[1]
                sum0 = sum1 = sum2 = sum3 = zeros(outs, width)
                for k in range(depth):
                    do_not_unroll()
                    here = left[0] + row * left[1] + k * left[2]
                    there = right[0] + k * right[1] + column
                    sum0 = add_scaled(sum0, lefts, here, rights, there)
                    sum1 = add_scaled(sum1, lefts, here + second, rights, there)
                    sum2 = add_scaled(sum2, lefts, here + third, rights, there)
                    sum3 = add_scaled(sum3, lefts, here + fourth, rights, there)

                to = out[0] + row * out[1] + column
                add_to(outs, to, sum0)
                if row + 1 < rows:
                    add_to(outs, to + out[1], sum1)
                if row + 2 < rows:
                    add_to(outs, to + 2 * out[1], sum2)
                if row + 3 < rows:
                    add_to(outs, to + 3 * out[1], sum3)
            column += width
        return column

    return strips


_wide_strips = _strip_product(TILE)
_narrow_strips = _strip_product(LANES)


@kernel
def add_product(
    outs: Array,
    out: Matrix,
    lefts: Array,
    left: Matrix,
    rights: Array,
    right: Matrix,
    shape: _Shape,
) -> None:
    """Add `left[rows, depth] @ right[depth, size]` to `out`. `shape` has these three lengths.

    Only `left` may have columns that are not adjacent. Unlike `algebra.add_product`, this does not
    look for zeros, which costs more than it saves in rows as short as a node's state.
    """
    column = _wide_strips(outs, out, lefts, left, rights, right, shape, np.int64(0))
    _narrow_strips(outs, out, lefts, left, rights, right, shape, column)


@kernel
def linear(op: Operation, values: Array, parameters: Array) -> None:
    one = np.int64(1)
    out, x = (op.out, op.size, one), (op.x, op.x_size, one)
    weight = (op.parameter, op.parameter_size, one)
    add_product(values, out, values, x, parameters, weight, (op.rows, op.columns, op.size))


@kernel
def linear_backward(
    op: Operation, values: Array, grads: Array, parameters: Array, sums: Array, scratch: Array
) -> None:
    """`sums` has the parameters' gradients, here and below. `scratch` has room for a weight."""
    one = np.int64(1)
    out, x_transposed = (op.out, op.size, one), (op.x, one, op.x_size)
    weight = (op.parameter, op.parameter_size, one)
    add_product(sums, weight, values, x_transposed, grads, out, (op.columns, op.rows, op.size))
    if not op.needs_grad:
        return

    for row in range(0, op.x_size, LANES):
        for column in range(0, op.size, LANES):
            to, at = column * op.x_size + row, op.parameter + row * op.parameter_size + column
            transpose_tile(scratch, to, op.x_size, parameters, at, op.parameter_size)
    x, transposed = (op.x, op.x_size, one), (np.int64(0), op.x_size, one)
    add_product(grads, x, grads, out, scratch, transposed, (op.rows, op.size, op.x_size))


@kernel
def bias(op: Operation, values: Array, parameters: Array) -> None:
    for column in range(0, op.size, LANES):
        addend = load(parameters, op.parameter + column, LANES)
        for row in range(op.rows):
            add_to(values, op.out + row * op.size + column, addend)


@kernel
def bias_backward(op: Operation, grads: Array, sums: Array) -> None:
    for column in range(0, op.size, LANES):
        grad = zeros(grads, LANES)
        for row in range(op.rows):
            grad = grad + load(grads, op.out + row * op.size + column, LANES)
        add_to(sums, op.parameter + column, grad)


@kernel
def add_scaled_rows(
    op: Operation, values: Array, outs: Array, to: int, sources: Array, source: int
) -> None:
    """Add each row of a matrix, times the first number in that row of `x`, to another."""
    for row in range(op.rows):
        factor = values[op.x + row * op.x_size]
        for at in range(row * op.size, (row + 1) * op.size, LANES):
            add_to(outs, to + at, factor * load(sources, source + at, LANES))


@kernel
def project(op: Operation, values: Array, parameters: Array) -> None:
    for column in range(0, op.x_size, LANES):
        direction = load(parameters, op.parameter + column, LANES)
        for row in range(op.rows):
            x = load(values, op.x + row * op.x_size + column, LANES)
            values[op.out + row] += total(x * direction)


@kernel
def project_backward(
    op: Operation, values: Array, grads: Array, parameters: Array, sums: Array
) -> None:
    for column in range(0, op.x_size, LANES):
        direction = load(parameters, op.parameter + column, LANES)
        direction_grad = zeros(grads, LANES)
        for row in range(op.rows):
            at = op.x + row * op.x_size + column
            grad = grads[op.out + row]
            add_to(grads, at, grad * direction)
            direction_grad = direction_grad + grad * load(values, at, LANES)
        add_to(sums, op.parameter + column, direction_grad)


@kernel
def add_multiple(array: Array, to: int, source: int, count: int, factor: float) -> None:
    """Add `factor` times `count` elements of an array to others of it."""
    for at in range(0, count, TILE):
        add_to(array, to + at, factor * load(array, source + at, TILE))


@kernel
def add_products(outs: Array, to: int, source: int, factors: Array, first: int, count: int) -> None:
    """Do the same with a factor for each element, from position `first` of `factors`."""
    for at in range(0, count, TILE):
        add_to(outs, to + at, load(factors, first + at, TILE) * load(outs, source + at, TILE))


@kernel
def scale_backward(op: Operation, values: Array, grads: Array, factor: float, sums: Array) -> None:
    factor_grad = zeros(grads, TILE)
    for at in range(0, op.rows * op.size, TILE):
        grad = load(grads, op.out + at, TILE)
        add_to(grads, op.x + at, factor * grad)
        factor_grad = factor_grad + grad * load(values, op.x + at, TILE)
    sums[op.parameter] += total(factor_grad)


@kernel
def lerp(op: Operation, values: Array) -> None:
    out, x, other, share = op.out, op.x, op.other, op.share
    for at in range(0, op.rows * op.size, TILE):
        start = load(values, x + at, TILE)
        difference = load(values, other + at, TILE) - start
        store(values, out + at, start + load(values, share + at, TILE) * difference)


@kernel
def lerp_backward(op: Operation, values: Array, grads: Array) -> None:
    out, x, other, share = op.out, op.x, op.other, op.share
    for at in range(0, op.rows * op.size, TILE):
        grad = load(grads, out + at, TILE)
        other_grad = grad * load(values, share + at, TILE)
        difference = load(values, other + at, TILE) - load(values, x + at, TILE)
        add_to(grads, x + at, grad - other_grad)
        add_to(grads, other + at, other_grad)
        add_to(grads, share + at, grad * difference)


@kernel
def add_columns(
    op: Operation, array: Array, to: int, to_size: int, source: int, source_size: int
) -> None:
    """Add `[op.rows, op.columns]` elements of an array to others. The sizes are those of a row."""
    for column in range(op.columns):
        for row in range(op.rows):
            array[to + row * to_size + column] += array[source + row * source_size + column]


@kernel
def squash(op: Operation, values: Array) -> None:
    # tanh(x) is 2 * sigmoid(2 * x) - 1. A field of `op` would be read anew after each store.
    start, end, factor = op.out, op.out + op.rows * op.size, op.factor
    # The CPU overlaps more of the work in two short loops than in one long one.
    for at in range(start, end, TILE):
        store(values, at, exp(-factor * load(values, at, TILE)))
    for at in range(start, end, TILE):
        store(values, at, factor / (1.0 + load(values, at, TILE)) - (factor - 1.0))


@kernel
def squash_backward(op: Operation, values: Array, grads: Array) -> None:
    # At an output y, the slope of the sigmoid is (1 - y) * y, and that of tanh (1 - y) * (y + 1).
    shift = op.factor - 1.0
    for at in range(op.out, op.out + op.rows * op.size, TILE):
        y = load(values, at, TILE)
        store(grads, at, load(grads, at, TILE) * (1.0 - y) * (y + shift))
