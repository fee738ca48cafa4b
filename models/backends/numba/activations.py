"""The activations of the compiled forms. Each works in place, on the first `count` elements.

The gradient of ReLU follows from its output. The others leave their slopes in the second half of
the array, which is twice as long for them.
"""

import math

from privtune.models.backends.numba import simd
from privtune.models.backends.numba.algebra import Array, kernel
from privtune.models.backends.numba.choices import COMPILED_ACTIVATIONS
from privtune.models.backends.stacked.stack import LANES
from privtune.models.networks.layers import LEAKY_SLOPE

RELU = COMPILED_ACTIVATIONS.index("relu")
_LEAKY_RELU = COMPILED_ACTIVATIONS.index("leaky_relu")
_GELU = COMPILED_ACTIVATIONS.index("gelu")
_SILU = COMPILED_ACTIVATIONS.index("silu")
IDENTITY = -1

_SQRT_HALF = math.sqrt(0.5)
_NORMAL_PEAK = 1 / math.sqrt(2 * math.pi)


@kernel
def activate(kind: int, x: Array, count: int) -> None:
    if kind == RELU:
        _keep_where_positive(x, x, count)
    elif kind != IDENTITY:
        slopes = x[len(x) // 2 :]
        for at in range(count):
            x[at], slopes[at] = _value_and_slope(kind, x[at])


@kernel
def activate_backward(kind: int, grad: Array, x: Array, count: int) -> None:
    """Turn the gradient at the output `x` of `activate` into that at its input."""
    if kind == RELU:
        _keep_where_positive(grad, x, count)
    elif kind != IDENTITY:
        slopes = x[len(x) // 2 :]
        for at in range(count):
            grad[at] *= slopes[at]


@kernel
def _keep_where_positive(x: Array, by: Array, count: int) -> None:
    """Zero `x` wherever `by` is not positive. NaN stays."""
    for at in range(0, count, LANES):
        simd.store(x, at, simd.where_positive(by, x, at))


@kernel
def _value_and_slope(kind: int, x: float) -> tuple[float, float]:
    if kind == _LEAKY_RELU:
        slope = 1.0 if x > 0 else LEAKY_SLOPE
        return slope * x, slope
    if kind == _GELU:
        share_below = 0.5 + 0.5 * math.erf(x * _SQRT_HALF)
        return x * share_below, share_below + x * _NORMAL_PEAK * math.exp(-0.5 * x * x)
    if kind == _SILU:
        sigmoid = 1 / (1 + math.exp(-x))
        return x * sigmoid, sigmoid * (1 + x * (1 - sigmoid))
    tanh = 1 - 2 / (1 + math.exp(2.0 * x))  # the C library's own tanh is several times slower
    return tanh, 1 - tanh * tanh
