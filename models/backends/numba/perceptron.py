"""The MLP on sparse inputs, and the classifier that GA-MLP shares with it."""

from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from privtune.models import randomness
from privtune.models.backends.numba.activations import activate, activate_backward
from privtune.models.backends.numba.algebra import Array, entry_point, kernel
from privtune.models.backends.numba.dropout import Dropout, drop_hidden, keeps
from privtune.models.backends.numba.layers import (
    BIAS,
    INPUTS,
    OUTPUTS,
    WEIGHT,
    add_rows,
    add_sparse_product,
    add_sum_of_rows,
    clear,
    linear,
    linear_backward,
)
from privtune.models.backends.numba.losses import add_image, batch_weight, cross_entropy
from privtune.models.backends.numba.masked_product import MaskedProduct, add_masked_product
from privtune.models.backends.numba.optimizers import optimizer_step
from privtune.models.backends.numba.pack import CompiledPack, Job
from privtune.models.backends.numba.sparse_rows import (
    ENTRY,
    IMAGE_SLOT,
    NODE,
    SLOT,
    SparseRows,
    gather_batch,
    prefetch_rows,
)
from privtune.models.backends.stacked.stack import GRAD, VALUE
from privtune.models.inputs.tables import SparseTable
from privtune.models.networks.perceptron import Perceptron

SPARE_BUFFERS = 3
"""The arrays of a `work` that follow its activations: two gradients, and scratch."""


class _DenseColumns(NamedTuple):
    """The sources that have a value in every column, as `SparseTable` holds them."""

    columns: Array
    values: Array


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
    """Take the batch at `start` from `work[0]` through the layers to its logits or its loss.

    `work[0]` has the empty image first, and then each slot's difference from it. After training it
    has their gradients. It goes through `first_activation`, and each later input through the job's.
    """
    width = layers[0, INPUTS]
    depth = len(layers)
    add_rows(work[0][width:], width, work[0], np.int64(0), slots - 1, width)
    for at in range(depth):
        activation = job.activation if at else first_activation
        activate(activation, work[at], slots * layers[at, INPUTS])
        drop_hidden(job.dropout, at, work[at], start, slots)
        linear(state, layers[at], work[at], work[at + 1], slots)

    logits, size = work[depth], layers[-1, OUTPUTS]
    out = job.logits[start : start + job.batch_size]
    for image in range(len(out)):
        for output in range(job.loss.outputs):
            out[image, output] = logits[slot[image] * size + output]
    if len(out):
        return 0.0

    labels = job.labels[start : start + job.batch_size]
    grad, below, scratch = work[-2], work[-3], work[-1]
    sums = job.loss.sums.shape[1]
    clear(scratch, slots * sums)
    for image in range(len(labels)):
        add_image(job.loss, labels[image], scratch[slot[image] * sums :])
    clear(grad, slots * size)
    loss, total = 0.0, batch_weight(job.loss, labels)
    one = np.int64(1)
    for at in range(slots):
        loss += cross_entropy(job.loss, scratch[at * sums :], total, logits, grad, at * size, one)

    for at in range(depth - 1, -1, -1):
        linear_backward(state, layers[at], work[at], grad, below, scratch, slots)
        drop_hidden(job.dropout, at, below, start, slots)
        activation = job.activation if at else first_activation
        activate_backward(activation, below, work[at], slots * layers[at, INPUTS])
        grad, below = below, grad

    # Every slot includes the empty image, which therefore gets the gradients of them all.
    clear(work[0], slots * width)
    add_rows(work[0], width, grad, width, slots, width)
    add_sum_of_rows(work[0], grad, slots, width)
    return loss


@kernel
def _gather_images(
    table: SparseRows, dense: _DenseColumns, job: Job, start: int, index: Array, factors: Array
) -> tuple[int, int]:
    """Do what `gather_batch` does, but with a slot for each image, and fill `factors` too.

    With dropout, the empty image's entries are left to `add_masked_product`, so slot 0 gets none.
    An exception has the mask of its column, and the two therefore drop out together.
    """
    rows = job.rows[start : start + job.batch_size]
    prefetch_rows(table, rows)
    dropout = job.dropout
    drops = len(dropout.image_keys) > 0
    slots, nodes = index[SLOT], index[NODE]
    count = 0 if drops else table.starts[0]
    for entry in range(count):
        slots[entry], nodes[entry], factors[entry] = 0, table.nodes[entry], table.values[entry, 0]

    # A dropped entry is overwritten by the next. A branch would be mispredicted often.
    for image in range(len(rows)):
        row = rows[image]
        index[IMAGE_SLOT, image] = image + 1
        key = dropout.image_keys[start + image] if drops else np.int32(0)
        for entry in range(table.starts[row], table.starts[row + 1]):
            node = table.nodes[entry]
            slots[count], nodes[count] = image + 1, node
            factors[count] = table.values[entry, 0] * dropout.scale
            count += keeps(key, dropout.input_keys[node], dropout.threshold) if drops else True
        for at in range(len(dense.columns)):
            node = dense.columns[at]
            slots[count], nodes[count] = image + 1, node
            factors[count] = dense.values[row, at] * dropout.scale
            count += keeps(key, dropout.input_keys[node], dropout.threshold) if drops else True
    return len(rows) + 1, count


@entry_point
def _run(
    job: Job,
    table: SparseRows,
    dense: _DenseColumns,
    masked: MaskedProduct | None,
    state: Array,
    spans: Array,
    layers: Array,
    index: Array,
    factors: Array,
    work: Array,
) -> float:
    """Do a member's job, and return the sum of its batches' losses. The first layer is sparse.

    Only dropout on normalised inputs needs `masked`. If it is None, its kernels are not compiled.
    """
    weight, bias, width = layers[0, WEIGHT], layers[0, BIAS], layers[0, OUTPUTS]
    values, grads = state[VALUE][weight:], state[GRAD][weight:]
    loss = 0.0
    step = job.optimizer.steps
    one = np.int64(1)
    for start in range(0, len(job.rows), job.batch_size):
        if len(job.dropout.image_keys) or len(dense.columns):
            slots, count = _gather_images(table, dense, job, start, index, factors)
        else:
            slots, count = gather_batch(table, job.rows[start : start + job.batch_size], index)
            for at in range(count):
                factors[at] = table.values[index[ENTRY, at], 0]
        clear(work[0], slots * width)
        add_rows(work[0], width, state[VALUE][bias:], width, one, width)
        add_sparse_product(work[0], index[SLOT], values, index[NODE], factors, count, width)
        images = slots - 1 if len(job.dropout.image_keys) else 0
        if masked is not None:
            for image in range(images):
                masked.images.keys[image] = job.dropout.image_keys[start + image]
            inputs = len(masked.inputs.rows) if images else 0
            add_masked_product(
                masked, work[0], masked.images, images, values, masked.inputs, inputs, width
            )
        loss += classify(
            state, layers[1:], job.activation, work, index[IMAGE_SLOT], slots, job, start
        )

        if len(job.labels):
            add_rows(state[GRAD][bias:], width, work[0], width, one, width)
            add_sparse_product(grads, index[NODE], work[0], index[SLOT], factors, count, width)
            if masked is not None:
                add_masked_product(
                    masked, grads, masked.inputs, inputs, work[0], masked.images, images, width
                )
            step += 1
            optimizer_step(state, spans, job.optimizer, step)
    return loss


class CompiledPerceptron(CompiledPack):
    """`Perceptron`s on sparse inputs, of one padded width and any depths."""

    def _sparse_rows(self, rows: SparseTable) -> SparseRows:
        # Ray's arrays cannot be written, and Numba would compile again for one that can.
        values = rows.dense.view()
        values.flags.writeable = False
        self._dense = _DenseColumns(rows.dense_columns.copy(), values)

        by_column = replace(rows, empty=rows.empty.reshape(-1, 1))
        return super()._sparse_rows(by_column).as_differences()

    def _most_entries(self, rows: SparseTable) -> int:
        # With a slot for each image, a batch has a row as often as it has images with that row.
        by_image = np.diff(self._table.starts)[self._train.rows]
        with_repeats = int(self._table.starts[0] + np.sort(by_image)[-self._max_slots :].sum())
        exceptions = max(super()._most_entries(rows), with_repeats)
        return exceptions + self._max_slots * len(rows.dense_columns)

    def _bind(self) -> None:
        super()._bind()
        self._member_layers = [
            self._layers(member, "hidden", "head") for member in range(len(self.runs))
        ]
        deepest = self._member_layers[0]
        self._work = self._buffers_for(
            len(deepest) + SPARE_BUFFERS, self._max_slots, deepest[0, OUTPUTS]
        )
        self._factors = np.zeros(self._max_entries, self._dtype)
        self._dropouts = [self._unit_dropout(member) for member in range(len(self.runs))]
        self._masked = [self._masked_product(dropout) for dropout in self._dropouts]

    def _masked_product(self, dropout: Dropout) -> MaskedProduct | None:
        """Return None if a member has no dropout, or the empty image has nothing to drop."""
        entries = self._table.starts[0]
        if not entries or not len(dropout.input_keys):
            return None
        inputs = self._table.nodes[:entries]
        values = self._table.values[:entries, 0] * dropout.scale
        keys = dropout.input_keys[inputs]
        return MaskedProduct.of(self._max_slots, inputs, values, keys, dropout.threshold)

    def _unit_dropout(self, member: int) -> Dropout:
        """Return the part of a member's dropout that is the same in every epoch."""
        probability = self._probability(member)
        if not probability:
            return Dropout()

        seed = self.runs[member].seed
        sizes = self._member_layers[member][:, INPUTS].tolist()
        keys = [randomness.unit_keys(seed, layer, units) for layer, units in enumerate(sizes)]
        return Dropout(
            input_keys=keys[0],
            hidden_keys=np.stack(keys[1:]),
            threshold=randomness.dropout_threshold(probability),
            scale=1 / (1 - probability),
        )

    def _dropout(self, member: int, epoch: int, images: int) -> Dropout:
        if not self._probability(member):
            return Dropout()
        image_keys = randomness.image_keys(self.runs[member].seed, epoch, images)
        return self._dropouts[member]._replace(image_keys=image_keys)

    def _probability(self, member: int) -> float:
        return cast(Perceptron, self._stack.modules[member]).dropout.p

    def _run(self, member: int, job: Job) -> float:
        spans = self._parameter_spans[member]
        layers = self._member_layers[member]
        tables = self._table, self._dense, self._masked[member]
        return _run(
            job, *tables, self._state, spans, layers, self._index, self._factors, self._work
        )
