"""A linear layer on rows of tiles, and its gradients."""

import numpy as np

from privtune.models.backends.numba.algebra import Array, Int, kernel
from privtune.models.backends.numba.graphs.dense import Matrix, add_product
from privtune.models.backends.numba.graphs.operations import NOWHERE, TILE, Operation
from privtune.models.backends.numba.graphs.vectors import do_not_unroll, total, zeros
from privtune.models.backends.numba.layers import clear
from privtune.models.backends.numba.simd import add, add_to, load, transpose_tile
from privtune.models.backends.stacked.stack import LANES

_Rows = tuple[Int, Int]
"""A tensor's start, and the length of its rows."""


@kernel
def _apply(
    tiles: Array, out: _Rows, x: _Rows, rows: int, weights: Array, weight: Matrix, bias: Int
) -> None:
    """Add `weight @ x[row] + bias` to each row of `out`. `weight` is `[outputs, inputs]`."""
    one, step = np.int64(1), np.int64(TILE)
    outputs, inputs = out[1] // TILE, x[1] // TILE
    # `add_product` takes four outputs at a time. Those that remain go one by one.
    in_fours = outputs - outputs % 4
    for row in range(rows if in_fours else 0):
        to, source = (out[0] + row * out[1], step, one), (x[0] + row * x[1], step, one)
        add_product(tiles, to, weights, weight, tiles, source, (in_fours, inputs, step))

    for unit in range(outputs):
        first = out[0] + unit * TILE
        offset = zeros(tiles, TILE)
        if bias != NOWHERE:
            offset = offset + weights[bias + unit]
        if unit < in_fours:
            for row in range(0 if bias == NOWHERE else rows):
                do_not_unroll()
                add_to(tiles, first + row * out[1], offset)
            continue

        # Taking two inputs at a time halves the writes to `out`.
        for k in range(0, inputs, 2):
            at, start = weight[0] + unit * weight[1] + k * weight[2], x[0] + k * TILE
            is_pair = k + 1 < inputs
            factor = weights[np.uint64(at)]
            next_factor = weights[np.uint64(at + weight[2])] if is_pair else factor
            for row in range(rows):
                do_not_unroll()
                term = offset + factor * load(tiles, start + row * x[1], TILE)
                if is_pair:
                    term = term + next_factor * load(tiles, start + row * x[1] + TILE, TILE)
                add_to(tiles, first + row * out[1], term)
            offset = zeros(tiles, TILE)


@kernel
def linear(op: Operation, values: Array, parameters: Array) -> None:
    weight = (op.parameter, np.int64(1), op.parameter_size)
    _apply(values, (op.out, op.size), (op.x, op.x_size), op.rows, parameters, weight, op.bias)


@kernel
def linear_backward(
    op: Operation, values: Array, grads: Array, parameters: Array, sums: Array, scratch: Array
) -> None:
    """`sums` has the parameters' gradients."""
    if op.bias != NOWHERE:
        for unit in range(op.size // TILE):
            grad = zeros(grads, TILE)
            for row in range(op.rows):
                do_not_unroll()
                grad = add(grad, grads, op.out + row * op.size + unit * TILE)
            sums[op.bias + unit] += total(grad)

    if op.size >= TILE * TILE and op.x_size > TILE * op.rows:
        _add_wide_weight_grads(op, values, grads, sums, scratch)
    else:
        _add_weight_grads(op, values, grads, sums)

    if op.needs_grad:
        transposed = (op.parameter, op.parameter_size, np.int64(1))
        x, out = (op.x, op.x_size), (op.out, op.size)
        _apply(grads, x, out, op.rows, parameters, transposed, np.int64(NOWHERE))


@kernel
def _add_weight_grads(op: Operation, values: Array, grads: Array, sums: Array) -> None:
    """Take each weight's gradient as a dot product. This suits few weights on many nodes."""
    rows, size, x_size = op.rows, op.size, op.x_size
    inputs = x_size // TILE
    # Two inputs share each read of a gradient. A last one without a partner is read twice.
    for k in range(0, inputs, 2):
        to_next = TILE if k + 1 < inputs else 0
        for unit in range(size // TILE):
            out, x = op.out + unit * TILE, op.x + k * TILE
            grad = next_grad = zeros(grads, TILE)
            for row in range(rows):
                do_not_unroll()
                out_grad = load(grads, out + row * size, TILE)
                grad = grad + out_grad * load(values, x + row * x_size, TILE)
                next_grad = next_grad + out_grad * load(values, x + row * x_size + to_next, TILE)
            at = op.parameter + k * op.parameter_size + unit
            sums[at] += total(grad)
            if to_next:
                sums[at + op.parameter_size] += total(next_grad)


@kernel
def _add_wide_weight_grads(
    op: Operation, values: Array, grads: Array, sums: Array, scratch: Array
) -> None:
    """Do as `_add_weight_grads` for many outputs, with the vectors turned to run over those.

    That saves a sum across a vector for each weight.
    """
    one, step = np.int64(1), np.int64(TILE)
    outputs, padded = op.size // TILE, op.parameter_size
    for row in range(op.rows):
        for unit in range(0, padded, LANES):
            for image in range(0, TILE, LANES):
                source = op.out + row * op.size + unit * TILE + image
                transpose_tile(scratch, image * padded + unit, padded, grads, source, TILE)
        for image in range(TILE):  # the weight's padding must get no gradient
            clear(scratch[image * padded + outputs :], padded - outputs)

        weight, x = (op.parameter, padded, one), (op.x + row * op.x_size, step, one)
        by_image = (np.int64(0), padded, one)
        add_product(sums, weight, values, x, scratch, by_image, (op.x_size // TILE, step, padded))
