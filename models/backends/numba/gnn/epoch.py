"""A member's pass over some images, one distinct image at a time."""

import math
from typing import NamedTuple

import numpy as np

from privtune.models.backends.numba.activations import activate, activate_backward
from privtune.models.backends.numba.algebra import Array, Int, entry_point, kernel
from privtune.models.backends.numba.gnn import dense, messages, operations
from privtune.models.backends.numba.gnn.operations import Edges
from privtune.models.backends.numba.layers import clear
from privtune.models.backends.numba.optimizers import optimizer_step
from privtune.models.backends.numba.pack import Job
from privtune.models.backends.numba.sparse_rows import SparseRows
from privtune.models.backends.stacked.stack import GRAD, LANES, VALUE


class Workspace(NamedTuple):
    """The memory that the kernels work in, since they cannot allocate any."""

    values: Array
    """The constants, and then an image's tensors."""
    grads: Array
    features: int
    """Where the image's first tensor starts, which is its node features, `[nodes, LANES]`."""
    logits: int
    scratch: Array
    targets: Array
    """`[rows, 2]`: the weight of each class in the batch's loss. Between two batches it is 0."""


@kernel
def _write_features(table: SparseRows, first: Int, end: int, features: Array) -> None:
    """Write some entries of the table over the features of their nodes."""
    for feature in range(table.values.shape[1]):
        for entry in range(first, end):
            features[table.nodes[entry] * LANES + feature] = table.values[entry, feature]


@kernel
def _forward(
    program: Array, edges: Edges, values: Array, parameters: Array, activation: int
) -> None:
    for at in range(len(program)):
        op = program[at]
        count = op.rows * op.size
        if op.kind == operations.LINEAR:
            dense.linear(op, values, parameters)
        elif op.kind == operations.BIAS:
            dense.bias(op, values, parameters)
        elif op.kind == operations.PROJECT:
            dense.project(op, values, parameters)
        elif op.kind == operations.SCALE:
            dense.add_multiple(values, op.out, op.x, count, parameters[op.parameter])
        elif op.kind == operations.ADD:
            dense.add_multiple(values, op.out, op.x, count, values.dtype.type(op.factor))
        elif op.kind == operations.MULTIPLY:
            dense.add_products(values, op.out, op.x, values, op.other, count)
        elif op.kind == operations.COPY:
            dense.add_columns(op, values, op.out, op.size, op.x, op.x_size)
        elif op.kind == operations.ACTIVATE:
            activate(activation, values[op.out : op.out + 2 * count], count)
        elif op.kind == operations.SQUASH:
            dense.squash(op, values)
        elif op.kind == operations.SUM_MESSAGES:
            messages.sum_messages(op, edges, values)
        elif op.kind == operations.MAX_MESSAGES:
            messages.max_messages(op, edges, values)
        else:
            messages.attend(op, edges, values)


@kernel
def _backward(
    program: Array, edges: Edges, workspace: Workspace, state: Array, activation: int
) -> None:
    values, grads = workspace.values, workspace.grads
    parameters, sums = state[VALUE], state[GRAD]
    for at in range(len(program) - 1, -1, -1):
        op = program[at]
        count = op.rows * op.size
        if op.kind == operations.LINEAR:
            dense.linear_backward(op, values, grads, parameters, sums, workspace.scratch)
        elif op.kind == operations.BIAS:
            dense.bias_backward(op, grads, sums)
        elif op.kind == operations.PROJECT:
            dense.project_backward(op, values, grads, parameters, sums)
        elif op.kind == operations.SCALE:
            dense.scale_backward(op, values, grads, parameters[op.parameter], sums)
        elif op.kind == operations.ADD:
            dense.add_multiple(grads, op.x, op.out, count, values.dtype.type(op.factor))
        elif op.kind == operations.MULTIPLY:
            dense.add_products(grads, op.x, op.out, values, op.other, count)
            dense.add_products(grads, op.other, op.out, values, op.x, count)
        elif op.kind == operations.COPY:
            dense.add_columns(op, grads, op.x, op.x_size, op.out, op.size)
        elif op.kind == operations.ACTIVATE:
            output = values[op.out : op.out + 2 * count]
            activate_backward(activation, grads[op.out :], output, count)
        elif op.kind == operations.SQUASH:
            dense.squash_backward(op, values, grads)
        elif op.kind == operations.SUM_MESSAGES:
            messages.sum_messages_backward(op, edges, values, grads)
        elif op.kind == operations.MAX_MESSAGES:
            messages.max_messages_backward(op, edges, values, grads)
        else:
            messages.attend_backward(op, edges, values, grads)


@kernel
def _cross_entropy(margin: float, negative: float, positive: float) -> tuple[float, float]:
    """Return the loss and its slope at a margin, given the weights of the two classes."""
    odds = math.exp(-abs(margin))
    loss = (negative + positive) * math.log1p(odds)
    loss += margin * (negative if margin > 0 else -positive)
    # `odds` is at most 1, so neither form of the sigmoid can overflow.
    sigmoid = (1 if margin > 0 else odds) / (1 + odds)
    return loss, (negative + positive) * sigmoid - positive


@entry_point
def run_job(
    job: Job,
    table: SparseRows,
    state: Array,
    spans: Array,
    program: Array,
    edges: Edges,
    workspace: Workspace,
) -> float:
    """Do a member's job, and return the sum of its batches' losses."""
    values, grads, targets = workspace.values, workspace.grads, workspace.targets
    image_values, image_grads = values[workspace.features :], grads[workspace.features :]
    is_training = len(job.labels) > 0
    loss = 0.0
    step = job.optimizer.steps
    for start in range(0, len(job.rows), job.batch_size):
        end = min(start + job.batch_size, len(job.rows))

        # Equal images add up their weights in the loss, and the first stands for them all.
        batch_weight = 0.0
        for image in range(start, end if is_training else start):
            row, label = job.rows[image], job.labels[image]
            targets[row, 0] += job.targets[label, 0]
            targets[row, 1] += job.targets[label, 1]
            batch_weight += job.class_weights[label]

        for image in range(start, end):
            row = job.rows[image]
            negative, positive = targets[row, 0], targets[row, 1]
            if is_training and negative + positive == 0:
                continue
            targets[row, 0] = targets[row, 1] = 0

            clear(image_values, len(image_values))
            _write_features(table, np.int64(0), table.starts[0], image_values)  # the empty image
            _write_features(table, table.starts[row], table.starts[row + 1], image_values)
            _forward(program, edges, values, state[VALUE], job.activation)
            margin = values[workspace.logits + 1] - values[workspace.logits]
            if not is_training:
                job.margins[image] = margin
                continue

            part, slope = _cross_entropy(margin, negative / batch_weight, positive / batch_weight)
            loss += part
            clear(image_grads, len(image_grads))
            grads[workspace.logits], grads[workspace.logits + 1] = -slope, slope
            _backward(program, edges, workspace, state, job.activation)

        if is_training:
            step += 1
            optimizer_step(state, spans, job.optimizer, step)
    return loss
