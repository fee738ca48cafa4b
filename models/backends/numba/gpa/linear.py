"""Linear layers on tiles, and their gradients. `weights` is a row of `Stack.state`."""

from privtune.models.backends.numba import simd
from privtune.models.backends.numba.algebra import Array, Int, kernel
from privtune.models.backends.numba.gpa.tape import NO_BIAS, View
from privtune.models.backends.numba.gpa.tiles import (
    TILE,
    add_to,
    constant,
    load,
    spread,
    store,
    sum_lanes,
)
from privtune.models.backends.stacked.stack import LANES

_BLOCK = 4
"""So many sums grow side by side, since each must wait for its own last addition."""


@kernel
def product(
    tiles: Array, out: View, x: View, weights: Array, weight: View, bias: Int, adds: Int
) -> None:
    """Put `weight @ x + bias` into `out`, or add it."""
    zero = constant(tiles, 0.0)
    in_blocks = out.units - out.units % _BLOCK
    for unit in range(out.units):
        offset = zero if bias == NO_BIAS else spread(weights, bias + unit)
        row = weight.start + unit * weight.unit_step
        depth = x.units if unit >= in_blocks else 0
        if adds and bias == NO_BIAS and not depth:
            continue
        for node in range(out.nodes):
            at = out.start + unit * out.unit_step + node * out.node_step
            total = offset + load(tiles, at) if adds else offset
            source = x.start + node * x.node_step
            for k in range(depth):
                factor = spread(weights, row + k * weight.node_step)
                total += factor * load(tiles, source + k * x.unit_step)
            store(tiles, at, total)

    for unit in range(0, in_blocks, _BLOCK):
        for node in range(out.nodes):
            first = second = third = fourth = zero
            for k in range(x.units):
                tile = load(tiles, x.start + k * x.unit_step + node * x.node_step)
                at = weight.start + unit * weight.unit_step + k * weight.node_step
                first += spread(weights, at) * tile
                second += spread(weights, at + weight.unit_step) * tile
                third += spread(weights, at + 2 * weight.unit_step) * tile
                fourth += spread(weights, at + 3 * weight.unit_step) * tile
            at = out.start + unit * out.unit_step + node * out.node_step
            add_to(tiles, at, first)
            add_to(tiles, at + out.unit_step, second)
            add_to(tiles, at + 2 * out.unit_step, third)
            add_to(tiles, at + 3 * out.unit_step, fourth)


@kernel
def add_bias_grads(grads: Array, out: View, weight_grads: Array, bias: int) -> None:
    for unit in range(out.units):
        total = constant(grads, 0.0)
        for node in range(out.nodes):
            total += load(grads, out.start + unit * out.unit_step + node * out.node_step)
        weight_grads[bias + unit] += sum_lanes(total)


@kernel
def add_weight_grads(
    values: Array, grads: Array, out: View, x: View, weight_grads: Array, weight: View
) -> None:
    """Take each weight's gradient as a dot product. This suits few weights on many nodes."""
    for k in range(x.units):
        for unit in range(out.units):
            here, there = out.start + unit * out.unit_step, x.start + k * x.unit_step
            even = odd = constant(grads, 0.0)
            for _ in range(out.nodes // 2):
                even += load(grads, here) * load(values, there)
                odd += load(grads, here + out.node_step) * load(values, there + x.node_step)
                here += 2 * out.node_step
                there += 2 * x.node_step
            if out.nodes % 2:
                even += load(grads, here) * load(values, there)
            at = weight.start + unit * weight.unit_step + k * weight.node_step
            weight_grads[at] += sum_lanes(even + odd)


@kernel
def add_wide_weight_grads(
    values: Array,
    grads: Array,
    out: View,
    x: View,
    weight_grads: Array,
    weight: View,
    scratch: Array,
) -> None:
    """Do as `add_weight_grads` for many outputs, with the lanes turned to run over those.

    That saves a sum across the lanes for each weight.
    """
    for unit in range(0, out.units, TILE):
        for node in range(out.nodes):
            _transpose(scratch, grads, out, unit, node)
            for k in range(0, x.units, _BLOCK):
                # Past the last input, the last one is read again, and its sums are not used.
                row = TILE * (x.start + k * x.unit_step + node * x.node_step)
                last = min(_BLOCK, x.units - k) - 1
                step = TILE * x.unit_step
                first = second = third = fourth = constant(grads, 0.0)
                for image in range(TILE):
                    tile = load(scratch, image)
                    first += spread(values, row + image) * tile
                    second += spread(values, row + min(1, last) * step + image) * tile
                    third += spread(values, row + min(2, last) * step + image) * tile
                    fourth += spread(values, row + last * step + image) * tile

                # Lanes past the last output add 0 to what follows, at the most to the bias.
                at = weight.start + unit + k * weight.node_step
                add_to(weight_grads[at:], 0, first)
                if last >= 1:
                    add_to(weight_grads[at + weight.node_step :], 0, second)
                if last >= 2:
                    add_to(weight_grads[at + 2 * weight.node_step :], 0, third)
                if last >= 3:
                    add_to(weight_grads[at + 3 * weight.node_step :], 0, fourth)


@kernel
def _transpose(scratch: Array, grads: Array, out: View, first_unit: int, node: int) -> None:
    """Fill the first half of `scratch` with `[images, units]` for a tile's worth of units."""
    for row in range(TILE):
        unit = first_unit + row
        at = out.start + unit * out.unit_step + node * out.node_step
        store(scratch, TILE + row, load(grads, at) if unit < out.units else constant(grads, 0.0))
    for row in range(0, TILE, LANES):
        for image in range(0, TILE, LANES):
            source = (TILE + row) * TILE + image
            simd.transpose_tile(scratch, image * TILE + row, TILE, scratch, source, TILE)
