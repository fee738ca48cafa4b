"""The MLP on entities, and the classifier that GA-MLP shares with it."""

from dataclasses import replace

import numpy as np

from privtune.models.compiled.activations import activate, activate_backward
from privtune.models.compiled.algebra import Array, entry_point, kernel
from privtune.models.compiled.layers import (
    BIAS,
    INPUTS,
    OUTPUTS,
    WEIGHT,
    add_rows,
    add_sparse_product,
    clear,
    cross_entropy,
    linear,
    linear_backward,
)
from privtune.models.compiled.optimizers import optimizer_step
from privtune.models.compiled.pack import CompiledPack, Job
from privtune.models.compiled.sparse_rows import (
    ENTRY,
    IMAGE_SLOT,
    NODE,
    SLOT,
    SparseRows,
    gather_batch,
)
from privtune.models.inputs.tables import SparseTable
from privtune.models.stacked.stack import GRAD, LANES, VALUE

SPARE_BUFFERS = 3
"""The arrays of a `work` that follow its activations: two gradients, and scratch."""


@kernel
def classify(
    state: Array,
    layers: Array,
    first_activation: int,
    work: Array,
    slot: Array,
    slots: int,
    job: Job,
    start: int,
) -> float:
    """Take the batch at `start` from `work[0]` through the layers to its margins or its loss.

    `work[0]` has the empty image first, and then each slot's difference from it. After training it
    has their gradients. It goes through `first_activation`, and each later input through the job's.
    """
    width = layers[0, INPUTS]
    depth = len(layers)
    add_rows(work[0][width:], width, work[0], np.int64(0), slots - 1, width)
    for at in range(depth):
        activation = job.activation if at else first_activation
        activate(activation, work[at], slots * layers[at, INPUTS])
        linear(state, layers[at], work[at], work[at + 1], slots)

    logits = work[depth]
    margins = job.margins[start : start + job.batch_size]
    for image in range(len(margins)):
        margins[image] = logits[slot[image] * LANES + 1] - logits[slot[image] * LANES]
    if len(margins):
        return 0.0

    labels = job.labels[start : start + job.batch_size]
    grad, below, scratch = work[-2], work[-3], work[-1]
    loss = cross_entropy(logits, grad, slot, labels, job.class_weights, job.targets, slots)
    for at in range(depth - 1, -1, -1):
        linear_backward(state, layers[at], work[at], grad, below, scratch, slots)
        activation = job.activation if at else first_activation
        activate_backward(activation, below, work[at], slots * layers[at, INPUTS])
        grad, below = below, grad

    # Every slot includes the empty image, which therefore gets the gradients of them all.
    clear(work[0], slots * width)
    add_rows(work[0], width, grad, width, slots, width)
    add_rows(work[0], np.int64(0), grad, width, slots, width)
    return loss


@entry_point
def _run(
    job: Job,
    table: SparseRows,
    state: Array,
    spans: Array,
    layers: Array,
    index: Array,
    factors: Array,
    work: Array,
) -> float:
    """Do a member's job, and return the sum of its batches' losses. The first layer is sparse."""
    weight, bias, width = layers[0, WEIGHT], layers[0, BIAS], layers[0, OUTPUTS]
    loss = 0.0
    step = job.optimizer.steps
    one = np.int64(1)
    for start in range(0, len(job.rows), job.batch_size):
        slots, count = gather_batch(table, job.rows[start : start + job.batch_size], index)
        for at in range(count):
            factors[at] = table.values[index[ENTRY, at], 0]
        clear(work[0], slots * width)
        add_rows(work[0], width, state[VALUE][bias:], width, one, width)
        add_sparse_product(
            work[0], index[SLOT], state[VALUE][weight:], index[NODE], factors, count, width
        )
        loss += classify(
            state, layers[1:], job.activation, work, index[IMAGE_SLOT], slots, job, start
        )

        if len(job.labels):
            add_rows(state[GRAD][bias:], width, work[0], width, one, width)
            add_sparse_product(
                state[GRAD][weight:], index[NODE], work[0], index[SLOT], factors, count, width
            )
            step += 1
            optimizer_step(state, spans, job.optimizer, step)
    return loss


class CompiledPerceptron(CompiledPack):
    """`Perceptron`s on entities, of one padded width and any depths."""

    def _sparse_rows(self, rows: SparseTable) -> SparseRows:
        empty = rows.empty.reshape(-1, 1)
        table = super()._sparse_rows(replace(rows, empty=empty))
        # The first layer is linear, so an entry needs only its difference from the empty image.
        table.values[empty.size :] -= table.values[table.nodes[empty.size :]]
        return table

    def _bind(self) -> None:
        super()._bind()
        self._member_layers = [
            self._layers(member, "hidden", "head") for member in range(len(self.runs))
        ]
        deepest = self._member_layers[0]
        self._work = self._buffers_for(
            len(deepest) + SPARE_BUFFERS, self._max_slots, deepest[0, OUTPUTS]
        )
        self._factors = self._buffers_for(1, self._max_entries, 1)[0]

    def _run(self, member: int, job: Job) -> float:
        spans = self._parameter_spans[member]
        layers = self._member_layers[member]
        return _run(
            job, self._table, self._state, spans, layers, self._index, self._factors, self._work
        )
