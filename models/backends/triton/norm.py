"""Batch norm. A perceptron's channels are its units, and GA-MLP's are its nodes.

A row of GA-MLP stands for several images. It counts so often in the moments, and its gradient is
the sum of theirs.
"""

import triton.language as tl

from privtune.models.backends.triton import arguments
from privtune.models.backends.triton.arguments import Layer
from privtune.models.backends.triton.batches import Step
from privtune.models.backends.triton.tiles import (
    COLUMNS,
    ROWS,
    Number,
    Pointer,
    Tile,
    columns_from,
    jit,
    rows_from,
)
from privtune.models.networks import layers

_EPS = tl.constexpr(layers.BATCH_NORM_EPS)
_MOMENTUM = tl.constexpr(layers.BATCH_NORM_MOMENTUM)
_WEIGHT = tl.constexpr(arguments.WEIGHT)
_BIAS = tl.constexpr(arguments.BIAS)
_RUNNING_MEAN = tl.constexpr(arguments.RUNNING_MEAN)
_RUNNING_VARIANCE = tl.constexpr(arguments.RUNNING_VARIANCE)
_SUM = tl.constexpr(arguments.SUM)
_SQUARES = tl.constexpr(arguments.SQUARES)


@jit
def vector(step: Step, layer: Layer, which: Number) -> Pointer:
    return step.memory + layer.norm + which * layer.channels


@jit
def _count(step: Step, layer: Layer, by_node: tl.constexpr) -> Number:
    """Return how many numbers of the batch a channel has."""
    return step.images * layer.units if by_node else step.images


@jit
def _channels(
    step: Step, layer: Layer, row: Tile, column: Tile, rows: Number, by_node: tl.constexpr
) -> tuple[Tile, Tile]:
    """Return the channel of each place in a tile, and how many images the place stands for."""
    if by_node:
        channel = tl.load(step.memory + step.member.row_nodes + row, row < rows, 0).to(tl.int32)
        images = tl.load(step.memory + step.member.row_counts + row, row < rows, 0)
    else:
        channel = tl.minimum(column, layer.channels - 1)
        images = 1
    return channel, images


@jit
def _standardize(
    step: Step, layer: Layer, z: Tile, channel: Tile, by_node: tl.constexpr
) -> tuple[Tile, Tile]:
    """Return a tile less its mean and over its deviation, and that deviation."""
    if step.is_training:
        count = _count(step, layer, by_node)
        mean = tl.load(vector(step, layer, _SUM) + channel) / count
        variance = tl.load(vector(step, layer, _SQUARES) + channel) / count
    else:
        mean = tl.load(vector(step, layer, _RUNNING_MEAN) + channel)
        variance = tl.load(vector(step, layer, _RUNNING_VARIANCE) + channel)
    deviation = tl.sqrt(variance + _EPS)
    return (z - mean) / deviation, deviation


@jit
def normalize(
    step: Step, layer: Layer, z: Tile, row: Tile, column: Tile, rows: Number, by_node: tl.constexpr
) -> Tile:
    """Apply the layer's norm, if it has one, to a tile of `layer.z`."""
    if layer.channels:
        channel, _ = _channels(step, layer, row, column, rows, by_node)
        standard, _ = _standardize(step, layer, z, channel, by_node)
        weight = tl.load(vector(step, layer, _WEIGHT) + channel)
        z = standard * weight + tl.load(vector(step, layer, _BIAS) + channel)
    return z


@jit
def _terms(
    step: Step,
    layer: Layer,
    row: Tile,
    column: Tile,
    rows: Number,
    which: tl.constexpr,
    by_node: tl.constexpr,
) -> Tile:
    """Return what a tile adds to a batch's moment, or to a parameter's gradient."""
    is_inside = (row < rows) & (column < layer.units)
    places = row * layer.outputs + column
    channel, images = _channels(step, layer, row, column, rows, by_node)
    z = tl.load(step.memory + layer.z + places, is_inside, 0)
    if which == _SUM:
        terms = images * z
    elif which == _SQUARES:
        centred = z - tl.load(vector(step, layer, _SUM) + channel) / _count(step, layer, by_node)
        terms = images * centred * centred
    else:
        terms = tl.load(step.memory + layer.y + places, is_inside, 0)
        if which == _WEIGHT:
            standard, _ = _standardize(step, layer, z, channel, by_node)
            terms *= standard
    return tl.where(is_inside, terms, 0)


@jit
def _sum_by_channel(
    out: Pointer, step: Step, layer: Layer, rows: Number, nodes: Number, which: tl.constexpr
) -> None:
    """Store each channel's sum of `_terms`. Atomics would add in an order that does not repeat."""
    zeros = tl.zeros((ROWS, COLUMNS), out.dtype.element_ty)
    if nodes is None:
        for first in range(0, layer.outputs, COLUMNS):
            column = columns_from(first)
            total = zeros
            for first_row in range(0, rows, ROWS):
                total += _terms(step, layer, rows_from(first_row), column, rows, which, False)
            tl.store(out + column, tl.sum(total, 0, keep_dims=True), column < layer.outputs)
    else:
        row_sums = step.memory + step.member.row_sums
        for first_row in range(0, rows, ROWS):
            row = rows_from(first_row)
            total = zeros
            for first in range(0, layer.outputs, COLUMNS):
                total += _terms(step, layer, row, columns_from(first), rows, which, True)
            tl.store(row_sums + row, tl.sum(total, 1, keep_dims=True), row < rows)
        tl.debug_barrier()

        for first in range(0, nodes, COLUMNS):
            node = columns_from(first)
            total = zeros
            for first_row in range(nodes, rows, ROWS):
                row = rows_from(first_row)
                its_node = tl.load(step.memory + step.member.row_nodes + row, row < rows, 0)
                its_sum = tl.load(row_sums + row, row < rows, 0)
                total += tl.where(its_node == node, its_sum, 0)
            usual = tl.load(row_sums + node, node < nodes, 0)
            tl.store(out + node, usual + tl.sum(total, 0, keep_dims=True), node < nodes)
    tl.debug_barrier()


@jit
def measure_batch(step: Step, layer: Layer, rows: Number, nodes: Number) -> None:
    """Store the batch's moments, and move the running ones towards them.

    Args:
        nodes: their number, or None if the channels are the units.
    """
    _sum_by_channel(vector(step, layer, _SUM), step, layer, rows, nodes, _SUM)
    _sum_by_channel(vector(step, layer, _SQUARES), step, layer, rows, nodes, _SQUARES)

    count = _count(step, layer, nodes is not None)
    for first in range(0, layer.channels, ROWS):
        channel = rows_from(first)
        is_channel = channel < layer.channels
        mean = tl.load(vector(step, layer, _SUM) + channel, is_channel, 0) / count
        variance = tl.load(vector(step, layer, _SQUARES) + channel, is_channel, 0) / (count - 1)
        means = vector(step, layer, _RUNNING_MEAN) + channel
        variances = vector(step, layer, _RUNNING_VARIANCE) + channel
        mean = (1 - _MOMENTUM) * tl.load(means, is_channel, 0) + _MOMENTUM * mean
        variance = (1 - _MOMENTUM) * tl.load(variances, is_channel, 0) + _MOMENTUM * variance
        tl.debug_barrier()
        tl.store(means, mean, is_channel)
        tl.store(variances, variance, is_channel)
    tl.debug_barrier()


@jit
def backward(step: Step, layer: Layer, rows: Number, nodes: Number) -> None:
    """Store the gradients of the norm's parameters and input, from that of its output."""
    by_node: tl.constexpr = nodes is not None
    weight_grads = vector(step, layer, _WEIGHT) + step.member.size
    bias_grads = vector(step, layer, _BIAS) + step.member.size
    _sum_by_channel(weight_grads, step, layer, rows, nodes, _WEIGHT)
    _sum_by_channel(bias_grads, step, layer, rows, nodes, _BIAS)

    for first_row in range(0, rows, ROWS):
        row = rows_from(first_row)
        for first in range(0, layer.outputs, COLUMNS):
            column = columns_from(first)
            is_inside = (row < rows) & (column < layer.outputs)
            places = row * layer.outputs + column
            channel, images = _channels(step, layer, row, column, rows, by_node)
            z = tl.load(step.memory + layer.z + places, is_inside, 0)
            standard, deviation = _standardize(step, layer, z, channel, by_node)

            moments = tl.load(bias_grads + channel) + standard * tl.load(weight_grads + channel)
            grad = tl.load(step.memory + layer.y + places, is_inside, 0)
            grad -= images * moments / _count(step, layer, by_node)
            grad *= tl.load(vector(step, layer, _WEIGHT) + channel) / deviation
            grad = tl.where(column < layer.units, grad, 0)
            tl.store(step.memory + layer.z_grad + places, grad, is_inside)
    tl.debug_barrier()
