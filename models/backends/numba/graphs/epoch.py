"""A member's pass over some images, which plays its `Program` for a few of them at a time."""

from typing import NamedTuple

import numpy as np

from privtune.models.backends.numba.activations import activate, activate_backward
from privtune.models.backends.numba.algebra import Array, entry_point, kernel
from privtune.models.backends.numba.dropout import keeps
from privtune.models.backends.numba.graphs import dense, messages, operations, tiles
from privtune.models.backends.numba.graphs.operations import NOWHERE, Program
from privtune.models.backends.numba.layers import clear
from privtune.models.backends.numba.losses import add_image, batch_weight, cross_entropy
from privtune.models.backends.numba.optimizers import optimizer_step
from privtune.models.backends.numba.pack import Job
from privtune.models.backends.numba.sparse_rows import SparseRows
from privtune.models.backends.stacked.stack import GRAD, VALUE


class Workspace(NamedTuple):
    """The memory that the kernels work in, since they cannot allocate any."""

    values: Array
    grads: Array
    scratch: Array
    images: Array
    """The images of a batch that are computed, as positions in the job."""
    targets: Array
    """`[images, sums]`, for `cross_entropy`."""
    image_keys: Array
    """The dropout keys of the images of a pass."""


@kernel
def _choose_images(job: Job, start: int, end: int, slots: Array, workspace: Workspace) -> int:
    """Fill `images` and `targets` for a batch, and return how many images are computed.

    In training without dropout, equal images add up their targets, and the first stands for all.
    """
    images, targets = workspace.images, workspace.targets
    is_training = len(job.labels) > 0
    count = 0
    for image in range(start, end):
        row = job.rows[image]
        if not slots[row] or not is_training or len(job.dropout.image_keys):
            images[count] = image
            clear(targets[count], targets.shape[1])
            count += 1
            slots[row] = count
        if is_training:
            add_image(job.loss, job.labels[image], targets[slots[row] - 1])

    for image in range(start, end):
        slots[job.rows[image]] = 0
    return count


@kernel
def _write_inputs(
    program: Program, job: Job, images: Array, table: SparseRows, privacy: Array, values: Array
) -> None:
    """Start a pass. Where it has room for more than `images`, it takes images with no entity."""
    features = program.empty_features
    for at in range(len(features)):
        values[at] = features[at]
    clear(values[len(features) :], program.length - len(features))

    step = program.images
    for lane in range(len(images)):
        row = job.rows[images[lane]]
        for entry in range(table.starts[row], table.starts[row + 1]):
            start = program.node_starts[table.nodes[entry]]
            for feature in range(0 if start == NOWHERE else table.values.shape[1]):
                values[start + feature * step + lane] = table.values[entry, feature]
        for unit in range(privacy.shape[1]):
            # An unsigned index spares the check for a negative one.
            values[np.uint64(program.privacy + unit * step + lane)] = privacy[row, unit]


@kernel
def _write_masks(program: Program, job: Job, images: Array, workspace: Workspace) -> None:
    dropout, image_keys, values = job.dropout, workspace.image_keys, workspace.values
    for lane in range(len(images) if len(dropout.image_keys) else 0):
        image_keys[lane] = dropout.image_keys[images[lane]]

    kept, dropped = values.dtype.type(dropout.scale), values.dtype.type(0)
    for unit in range(len(program.unit_keys)):
        mask, unit_key = values[program.mask_starts[unit] :], program.unit_keys[unit]
        for lane in range(len(image_keys)):
            mask[lane] = kept if keeps(image_keys[lane], unit_key, dropout.threshold) else dropped


@kernel
def _forward(program: Program, values: Array, parameters: Array, activation: int) -> None:
    edges = program.edges
    for at in range(len(program.operations)):
        op = program.operations[at]
        count = op.rows * op.size
        if op.kind == operations.LINEAR:
            dense.linear(op, values, parameters)
        elif op.kind == operations.BIAS:
            dense.bias(op, values, parameters)
        elif op.kind == operations.TILE_LINEAR:
            tiles.linear(op, values, parameters)
        elif op.kind == operations.PROJECT:
            dense.project(op, values, parameters)
        elif op.kind == operations.IDENTIFY:
            dense.add_scaled_rows(op, values, values, op.out, parameters, op.parameter)
        elif op.kind == operations.SCALE:
            dense.add_multiple(values, op.out, op.x, count, parameters[op.parameter])
        elif op.kind == operations.ADD:
            dense.add_multiple(values, op.out, op.x, count, values.dtype.type(1))
        elif op.kind == operations.MULTIPLY:
            dense.add_products(values, op.out, op.x, values, op.other, count)
        elif op.kind == operations.LERP:
            dense.lerp(op, values)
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
def _backward(program: Program, workspace: Workspace, state: Array, activation: int) -> None:
    edges, values, grads = program.edges, workspace.values, workspace.grads
    parameters, sums = state[VALUE], state[GRAD]
    for at in range(len(program.operations) - 1, -1, -1):
        op = program.operations[at]
        count = op.rows * op.size
        if op.kind == operations.LINEAR:
            dense.linear_backward(op, values, grads, parameters, sums, workspace.scratch)
        elif op.kind == operations.BIAS:
            dense.bias_backward(op, grads, sums)
        elif op.kind == operations.TILE_LINEAR:
            tiles.linear_backward(op, values, grads, parameters, sums, workspace.scratch)
        elif op.kind == operations.PROJECT:
            dense.project_backward(op, values, grads, parameters, sums)
        elif op.kind == operations.IDENTIFY:
            dense.add_scaled_rows(op, values, sums, op.parameter, grads, op.out)
        elif op.kind == operations.SCALE:
            dense.scale_backward(op, values, grads, parameters[op.parameter], sums)
        elif op.kind == operations.ADD:
            dense.add_multiple(grads, op.x, op.out, count, values.dtype.type(1))
        elif op.kind == operations.MULTIPLY:
            dense.add_products(grads, op.x, op.out, values, op.other, count)
            dense.add_products(grads, op.other, op.out, values, op.x, count)
        elif op.kind == operations.LERP:
            dense.lerp_backward(op, values, grads)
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


@entry_point
def run_job(
    job: Job,
    table: SparseRows,
    privacy: Array,
    state: Array,
    spans: Array,
    program: Program,
    workspace: Workspace,
) -> float:
    """Do a member's job, and return the sum of its batches' losses.

    `privacy` is `[rows, inputs]`: what each row has for `Program.privacy`.
    """
    values, grads = workspace.values, workspace.grads
    loss = 0.0
    step = job.optimizer.steps
    for start in range(0, len(job.rows), job.batch_size):
        end = min(start + job.batch_size, len(job.rows))
        count = _choose_images(job, start, end, table.slots, workspace)
        total = batch_weight(job.loss, job.labels[start:end])

        for first in range(0, count, program.images):
            images = workspace.images[first : min(first + program.images, count)]
            _write_inputs(program, job, images, table, privacy, values)
            _write_masks(program, job, images, workspace)
            _forward(program, values, state[VALUE], job.activation)
            if not len(job.labels):
                for lane in range(len(images)):
                    for output in range(job.loss.outputs):
                        at = program.logits + output * program.images + lane
                        job.logits[images[lane], output] = values[at]
                continue

            # Any spare images keep a gradient of 0, so they add nothing to that of a weight.
            clear(grads, program.length)
            for lane in range(len(images)):
                sums, at = workspace.targets[first + lane], program.logits + lane
                loss += cross_entropy(job.loss, sums, total, values, grads, at, program.images)
            _backward(program, workspace, state, job.activation)

        if len(job.labels):
            step += 1
            optimizer_step(state, spans, job.optimizer, step)
    return loss
