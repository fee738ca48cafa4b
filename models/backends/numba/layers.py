"""The steps that compiled models share. Activations are flat `[rows, units]`.

`state` is `Stack.state`. A layer is a row of positions and sizes, and its weights are
`[inputs, outputs]`. Gradients add up in `state` until `optimizer_step` takes them.
"""

from privtune.models.backends.numba import simd
from privtune.models.backends.numba.algebra import Array, Int, add_product, kernel, transpose
from privtune.models.backends.stacked.stack import GRAD, LANES, VALUE

WEIGHT, BIAS, INPUTS, OUTPUTS = range(4)
"""The columns of a layer: where its weight and its bias start in `state`, and its padded sizes."""


@kernel
def clear(x: Array, count: int) -> None:
    for at in range(count):
        x[at] = 0


@kernel
def add_rows(out: Array, out_step: Int, x: Array, x_step: Int, rows: Int, size: int) -> None:
    """Add rows of `x` to rows of `out`. With a step of 0, the same row serves each time."""
    for row in range(rows):
        for at in range(0, size, LANES):
            simd.add_to(out, row * out_step + at, simd.load(x, row * x_step + at, LANES))


@kernel
def repeat_row(out: Array, row: Array, rows: int, size: int) -> None:
    """Fill `out[rows, size]` with copies of `row`."""
    for at in range(0, size, LANES):
        part = simd.load(row, at, LANES)
        for copy in range(rows):
            simd.store(out, copy * size + at, part)


@kernel
def add_sum_of_rows(out: Array, x: Array, rows: int, size: int) -> None:
    """Add all rows of `x[rows, size]` to the first row of `out`."""
    for at in range(0, size, LANES):
        total = simd.load(out, at, LANES)
        for row in range(rows):
            total = simd.add(total, x, row * size + at)
        simd.store(out, at, total)


@kernel
def add_sparse_product(
    out: Array, to: Array, x: Array, source: Array, factors: Array, count: int, size: int
) -> None:
    """Add a multiple of a row of `x` to a row of `out`, `count` times: a sparse product."""
    for entry in range(count):
        here = to[entry] * size
        there = source[entry] * size
        for at in range(0, size, LANES):
            total = simd.load(out, here + at, LANES)
            simd.store(out, here + at, simd.add_scaled(total, factors, entry, x, there + at))


@kernel
def linear(state: Array, layer: Array, x: Array, y: Array, rows: int) -> None:
    """Map `x[rows, inputs]` to `y[rows, outputs]`."""
    size = layer[OUTPUTS]
    repeat_row(y, state[VALUE][layer[BIAS] :], rows, size)
    add_product(y, x, state[VALUE][layer[WEIGHT] :], rows, layer[INPUTS], size)


@kernel
def linear_backward(
    state: Array, layer: Array, x: Array, grad: Array, out: Array, scratch: Array, rows: int
) -> None:
    """Take the gradient at a layer's outputs, and leave that at its inputs in `out`."""
    inputs = layer[INPUTS]
    size = layer[OUTPUTS]
    padded = (rows + LANES - 1) // LANES * LANES

    # The gradients of the bias and of the weight.
    add_sum_of_rows(state[GRAD][layer[BIAS] :], grad, rows, size)
    clear(x[rows * inputs :], (padded - rows) * inputs)
    clear(grad[rows * size :], (padded - rows) * size)
    transpose(scratch, x, padded, inputs)
    add_product(state[GRAD][layer[WEIGHT] :], scratch, grad, inputs, padded, size)

    # The gradient of the inputs.
    transpose(scratch, state[VALUE][layer[WEIGHT] :], inputs, size)
    clear(out, rows * inputs)
    add_product(out, grad, scratch, rows, size, inputs)
