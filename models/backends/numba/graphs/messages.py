"""The operations along a graph's edges. `operations` says what each one computes."""

from collections.abc import Callable

import numpy as np

from privtune.models.backends.numba.algebra import Array, kernel
from privtune.models.backends.numba.graphs.operations import NOWHERE, TILE, Edges, Operation
from privtune.models.backends.numba.graphs.vectors import (
    do_not_unroll,
    equal,
    exp,
    maximum,
    total,
    zeros,
)
from privtune.models.backends.numba.simd import add_scaled, add_to, load, store
from privtune.models.backends.stacked.stack import LANES


def _strip_sums(width: int) -> tuple[Callable[..., int], Callable[..., int]]:
    """Return the two passes of `SUM_MESSAGES` for `width` columns at a time.

    Each starts at `column`, and returns the first column that it leaves.
    """

    @kernel
    def forward(op: Operation, edges: Edges, values: Array, column: int) -> int:
        starts = edges.starts[op.first_receiver :]
        weights = edges.weights if op.other == NOWHERE else values[op.other :]
        while column + width <= op.x_size:
            out, size, x, x_size = op.out + column, op.size, op.x + column, op.x_size
            for row in range(op.rows):
                # Two sums grow side by side, since each must wait for its own last addition.
                received = others = zeros(values, width)
                for edge in range(starts[row], starts[row + 1]):
                    do_not_unroll()
                    sent = x + edges.senders[edge] * x_size
                    received, others = others, add_scaled(received, weights, edge, values, sent)
                add_to(values, out + row * size, received + others)
            column += width
        return column

    @kernel
    def backward(op: Operation, edges: Edges, values: Array, grads: Array, column: int) -> int:
        starts = edges.starts[op.first_receiver :]
        attention = op.other
        weights = edges.weights if attention == NOWHERE else values[attention:]
        while column + width <= op.x_size:
            out, size, x, x_size = op.out + column, op.size, op.x + column, op.x_size
            for row in range(op.rows):
                grad = load(grads, out + row * size, width)
                for edge in range(starts[row], starts[row + 1]):
                    do_not_unroll()
                    sent = x + edges.senders[edge] * x_size
                    add_to(grads, sent, weights[edge] * grad)
                    if attention != NOWHERE:
                        grads[attention + edge] += total(grad * load(values, sent, width))
            column += width
        return column

    return forward, backward


# Each strip walks all the edges, so a row is taken in the widest strips that fit.
_widest_sums, _widest_sums_backward = _strip_sums(2 * TILE)
_wide_sums, _wide_sums_backward = _strip_sums(TILE)
_narrow_sums, _narrow_sums_backward = _strip_sums(LANES)


@kernel
def sum_messages(op: Operation, edges: Edges, values: Array) -> None:
    column = _widest_sums(op, edges, values, np.int64(0))
    column = _wide_sums(op, edges, values, column)
    _narrow_sums(op, edges, values, column)


@kernel
def sum_messages_backward(op: Operation, edges: Edges, values: Array, grads: Array) -> None:
    if not op.needs_grad:
        return
    column = _widest_sums_backward(op, edges, values, grads, np.int64(0))
    column = _wide_sums_backward(op, edges, values, grads, column)
    _narrow_sums_backward(op, edges, values, grads, column)


@kernel
def max_messages(op: Operation, edges: Edges, values: Array) -> None:
    starts = edges.starts[op.first_receiver :]
    weights = edges.weights if op.other == NOWHERE else values[op.other :]
    for row in range(op.rows):
        if starts[row] == starts[row + 1]:
            continue  # a node that no message reaches stays at 0
        for column in range(0, op.size, LANES):
            largest = zeros(values, LANES) - np.inf
            for edge in range(starts[row], starts[row + 1]):
                sent = load(values, op.x + edges.senders[edge] * op.size + column, LANES)
                largest = maximum(largest, weights[edge] * sent)
            store(values, op.out + row * op.size + column, largest)


@kernel
def max_messages_backward(op: Operation, edges: Edges, values: Array, grads: Array) -> None:
    """Messages that tie for the largest share its gradient equally, as they do in torch."""
    starts = edges.starts[op.first_receiver :]
    weights = edges.weights if op.other == NOWHERE else values[op.other :]
    for row in range(op.rows):
        for column in range(0, op.size, LANES):
            out = op.out + row * op.size + column
            largest = load(values, out, LANES)
            ties = zeros(values, LANES)
            for edge in range(starts[row], starts[row + 1]):
                sent = load(values, op.x + edges.senders[edge] * op.size + column, LANES)
                ties = ties + equal(weights[edge] * sent, largest)

            share = load(grads, out, LANES) / ties
            for edge in range(starts[row], starts[row + 1]):
                at = op.x + edges.senders[edge] * op.size + column
                weight, sent = weights[edge], load(values, at, LANES)
                grad = share * equal(weight * sent, largest)
                add_to(grads, at, weight * grad)
                if op.other != NOWHERE:
                    grads[op.other + edge] += total(grad * sent)


@kernel
def attend(op: Operation, edges: Edges, values: Array) -> None:
    """Take a softmax of the scores over each node's edges, of which its loop is one."""
    real = values.dtype.type
    starts, slope = edges.starts, real(op.factor)
    attention, as_sender = values[op.out :], values[op.x :]
    for node in range(op.rows):
        as_receiver = values[op.other + node]
        largest = real(-np.inf)
        for edge in range(starts[node], starts[node + 1]):
            score = as_sender[edges.senders[edge]] + as_receiver
            score = max(score, slope * score)
            attention[edge] = score
            largest = max(largest, score)
        for edge in range(starts[node], starts[node + 1]):
            attention[edge] -= largest

    for edge in range(0, starts[op.rows], TILE):
        store(attention, edge, exp(load(attention, edge, TILE)))

    for node in range(op.rows):
        weight = real(0)
        for edge in range(starts[node], starts[node + 1]):
            weight += attention[edge]
        for edge in range(starts[node], starts[node + 1]):
            attention[edge] /= weight


@kernel
def attend_backward(op: Operation, edges: Edges, values: Array, grads: Array) -> None:
    real = values.dtype.type
    starts, slope = edges.starts, real(op.factor)
    attention, as_sender = values[op.out :], values[op.x :]
    attention_grads, sender_grads = grads[op.out :], grads[op.x :]
    for node in range(op.rows):
        mean_grad = real(0)
        for edge in range(starts[node], starts[node + 1]):
            mean_grad += attention[edge] * attention_grads[edge]

        as_receiver = values[op.other + node]
        receiver_grad = real(0)
        for edge in range(starts[node], starts[node + 1]):
            sender = edges.senders[edge]
            grad = attention[edge] * (attention_grads[edge] - mean_grad)
            grad *= real(1) if as_sender[sender] + as_receiver > 0 else slope
            sender_grads[sender] += grad
            receiver_grad += grad
        grads[op.other + node] += receiver_grad
