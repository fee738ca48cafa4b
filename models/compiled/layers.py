"""The steps that compiled models share. Activations are flat `[rows, units]`.

`state` is `Stack.state`. A layer is a row of positions and sizes, and its weights are
`[inputs, outputs]`. Gradients add up in `state` until `adam` takes them.
"""

import math

from privtune.models.compiled import simd
from privtune.models.compiled.algebra import Array, add_product, inner, transpose
from privtune.models.compiled.simd import LANES
from privtune.models.stacked.stack import BETAS, EPS, GRAD, VALUE

WEIGHT, BIAS, INPUTS, OUTPUTS = range(4)


@inner
def clear(x: Array, count: int) -> None:
    for at in range(count):
        x[at] = 0


@inner
def rectify(x: Array, by: Array, count: int) -> None:
    """Zero `x` wherever `by` is not positive: a ReLU, or its gradient. NaN stays."""
    for at in range(0, count, LANES):
        simd.store(x, at, simd.where_positive(by, x, at))


@inner
def add_rows(out: Array, out_step: int, x: Array, x_step: int, rows: int, size: int) -> None:
    """Add rows of `x` to rows of `out`. With a step of 0, the same row serves each time."""
    for row in range(rows):
        for at in range(0, size, LANES):
            simd.add_to(out, row * out_step + at, simd.load(x, row * x_step + at, LANES))


@inner
def spread(
    out: Array, to: Array, x: Array, source: Array, factors: Array, count: int, size: int
) -> None:
    """Add a multiple of a row of `x` to a row of `out`, `count` times: a sparse product."""
    for entry in range(count):
        here, there = to[entry] * size, source[entry] * size
        for at in range(0, size, LANES):
            total = simd.load(out, here + at, LANES)
            simd.store(out, here + at, simd.add_scaled(total, factors, entry, x, there + at))


@inner
def linear(state: Array, layer: Array, x: Array, y: Array, rows: int) -> None:
    size = layer[OUTPUTS]
    clear(y, rows * size)
    add_rows(y, size, state[VALUE][layer[BIAS] :], size - size, rows, size)
    add_product(y, x, state[VALUE][layer[WEIGHT] :], rows, layer[INPUTS], size)


@inner
def linear_back(
    state: Array, layer: Array, x: Array, grad: Array, out: Array, scratch: Array, rows: int
) -> None:
    """Take the gradient at a layer's outputs, and leave that before its inputs' ReLU in `out`."""
    inputs, size, padded = layer[INPUTS], layer[OUTPUTS], -(-rows // LANES) * LANES
    add_rows(state[GRAD][layer[BIAS] :], size - size, grad, size, rows, size)
    clear(x[rows * inputs :], (padded - rows) * inputs)
    transpose(scratch, x, padded, inputs)
    add_product(state[GRAD][layer[WEIGHT] :], scratch, grad, inputs, padded, size)
    transpose(scratch, state[VALUE][layer[WEIGHT] :], inputs, size)
    clear(out, rows * inputs)
    add_product(out, grad, scratch, rows, size, inputs)
    rectify(out, x, rows * inputs)


@inner
def cross_entropy(
    logits: Array, grad: Array, slot: Array, labels: Array, weights: Array, slots: int
) -> float:
    """Return a batch's loss, and leave its gradient in `grad`. Image i is in row `slot[i]`."""
    clear(grad, slots * LANES)
    total = loss = 0.0
    for image in range(len(labels)):
        grad[slot[image] * LANES + labels[image]] += weights[labels[image]]
        total += weights[labels[image]]
    for at in range(0, slots * LANES, LANES):
        negative, positive = grad[at] / total, grad[at + 1] / total
        margin = logits[at + 1] - logits[at]
        odds = math.exp(-abs(margin))
        loss += (negative + positive) * math.log1p(odds)
        loss += margin * (negative if margin > 0 else -positive)
        grad[at + 1] = (negative + positive) * (1 if margin > 0 else odds) / (1 + odds) - positive
        grad[at] = -grad[at + 1]
    return loss


@inner
def adam(state: Array, spans: Array, step: int, rate: float, decay: float) -> None:
    """Take step number `step` as `torch.optim.Adam` does, and clear the gradients."""
    real = state.dtype.type
    size, scale = real(rate / (1 - BETAS[0] ** step)), real((1 - BETAS[1] ** step) ** -0.5)
    for span in range(len(spans)):
        start, end = spans[span, 0], spans[span, 1]
        values, grads = state[VALUE][start:end], state[GRAD][start:end]
        means, squares = state[GRAD + 1][start:end], state[GRAD + 2][start:end]
        for at in range(len(values)):
            grad = grads[at] + real(decay) * values[at]
            mean = real(BETAS[0]) * means[at] + real(1 - BETAS[0]) * grad
            square = real(BETAS[1]) * squares[at] + real(1 - BETAS[1]) * grad * grad
            values[at] -= size * mean / (math.sqrt(square) * scale + real(EPS))
            grads[at], means[at], squares[at] = 0, mean, square
