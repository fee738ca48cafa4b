"""The activations and dropout, on a tile."""

import triton.language as tl

from privtune.models import randomness
from privtune.models.backends.triton.arguments import ACTIVATIONS
from privtune.models.backends.triton.tiles import Number, Tile, jit
from privtune.models.networks import layers

_RELU, _LEAKY_RELU, _GELU, _SILU, _TANH = (tl.constexpr(at) for at in range(len(ACTIVATIONS)))
_LEAKY_SLOPE = tl.constexpr(layers.LEAKY_SLOPE)
_FIRST_FACTOR, _SECOND_FACTOR = (tl.constexpr(factor) for factor in randomness.HASH_FACTORS)
_HASH_SHIFT = tl.constexpr(randomness.HASH_SHIFT)
_ROOT_HALF = tl.constexpr(0.7071067811865476)
_NORMAL_PEAK = tl.constexpr(0.3989422804014327)
"""The standard normal density at 0."""


@jit
def activate(x: Tile, activation: Number) -> tuple[Tile, Tile]:
    """Return the activation of `x`, and its slope there."""
    one = tl.full(x.shape, 1, x.dtype)
    if activation == _RELU:
        slope = tl.where(x > 0, one, 0 * one)
        y = x * slope
    elif activation == _LEAKY_RELU:
        slope = tl.where(x > 0, one, _LEAKY_SLOPE * one)
        y = x * slope
    elif activation == _GELU:
        share_below = (1 + tl.erf(x * _ROOT_HALF)) / 2
        slope = share_below + x * _NORMAL_PEAK * tl.exp(-x * x / 2)
        y = x * share_below
    elif activation == _SILU:
        gate = 1 / (1 + tl.exp(-x))
        slope = gate * (1 + x * (1 - gate))
        y = x * gate
    else:
        y = 2 / (1 + tl.exp(-2 * x)) - 1
        slope = 1 - y * y
    return y, slope


@jit
def drop(x: Tile, image_keys: Tile, unit_keys: Tile, threshold: Number, factor: Number) -> Tile:
    """Apply the mask of `randomness.dropout_mask`, so that every form drops the same units."""
    mixed = (image_keys ^ unit_keys) * _FIRST_FACTOR
    mixed = (mixed ^ (mixed >> _HASH_SHIFT)) * _SECOND_FACTOR
    return tl.where(mixed >= threshold, x * factor, 0)
