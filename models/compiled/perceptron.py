"""The MLP on entities, and the classifier that GA-MLP shares with it."""

from privtune.models.compiled.algebra import Array, entry, inner
from privtune.models.compiled.layers import (
    BIAS,
    INPUTS,
    OUTPUTS,
    WEIGHT,
    adam,
    add_rows,
    clear,
    cross_entropy,
    linear,
    linear_back,
    rectify,
    spread,
)
from privtune.models.compiled.pack import CompiledPack, Pass
from privtune.models.compiled.simd import LANES
from privtune.models.compiled.sparse_rows import ENTRY, IMAGE_SLOT, NODE, SLOT, SparseRows, gather
from privtune.models.inputs.examples import Floats
from privtune.models.stacked.stack import GRAD, VALUE

SPARE = 3
"""The arrays of a `work` that follow its activations: two gradients, and scratch."""


@inner
def classify(
    state: Array, layers: Array, work: Array, slot: Array, slots: int, job: Pass, start: int
) -> float:
    """Take the batch at `start` from `work[0]` through ReLUs and layers to its margins or its loss.

    `work[0]` has the empty image first, and then each slot's difference from it. After training it
    has their gradients.
    """
    width, depth = layers[0, INPUTS], len(layers)
    add_rows(work[0][width:], width, work[0], width - width, slots - 1, width)
    for at in range(depth):
        rectify(work[at], work[at], slots * layers[at, INPUTS])
        linear(state, layers[at], work[at], work[at + 1], slots)
    logits, margins = work[depth], job.margins[start : start + job.batch_size]
    for image in range(len(margins)):
        margins[image] = logits[slot[image] * LANES + 1] - logits[slot[image] * LANES]
    if len(margins):
        return 0.0

    labels, grad, below = job.labels[start : start + job.batch_size], work[-2], work[-3]
    loss = cross_entropy(logits, grad, slot, labels, job.class_weights, slots)
    for at in range(depth - 1, -1, -1):
        linear_back(state, layers[at], work[at], grad, below, work[-1], slots)
        grad, below = below, grad
    clear(work[0], slots * width)
    add_rows(work[0], width, grad, width, slots, width)
    add_rows(work[0], width - width, grad, width, slots, width)
    return loss


@entry
def _run(
    job: Pass,
    table: SparseRows,
    state: Array,
    spans: Array,
    layers: Array,
    index: Array,
    factors: Array,
    work: Array,
) -> float:
    weight, bias, width = layers[0, WEIGHT], layers[0, BIAS], layers[0, OUTPUTS]
    loss, step, one = 0.0, job.steps, width // width
    for start in range(0, len(job.rows), job.batch_size):
        slots, count = gather(table, job.rows[start : start + job.batch_size], index)
        for at in range(count):
            factors[at] = table.values[index[ENTRY, at], 0]
        clear(work[0], slots * width)
        add_rows(work[0], width, state[VALUE][bias:], width, one, width)
        spread(work[0], index[SLOT], state[VALUE][weight:], index[NODE], factors, count, width)
        loss += classify(state, layers[1:], work, index[IMAGE_SLOT], slots, job, start)
        if len(job.labels):
            add_rows(state[GRAD][bias:], width, work[0], width, one, width)
            spread(state[GRAD][weight:], index[NODE], work[0], index[SLOT], factors, count, width)
            step += 1
            adam(state, spans, step, job.rate, job.decay)
    return loss


class CompiledPerceptron(CompiledPack):
    def _sparse(self, rows: Floats, empty: Floats) -> SparseRows:
        table = super()._sparse(rows.reshape(len(rows), -1, 1), empty.reshape(-1, 1))
        table.values[empty.size :] -= table.values[table.nodes[empty.size :]]
        return table

    def _bind(self) -> None:
        super()._bind()
        self._each = [self._layers(member, "hidden", "head") for member in range(len(self.runs))]
        deepest = self._each[0]
        self._work = self._room(len(deepest) + SPARE, self._slots, deepest[0, OUTPUTS])
        self._factors = self._room(1, self._entries, 1)[0]

    def _run(self, member: int, job: Pass) -> float:
        own = self._spans[member], self._each[member]
        return _run(job, self._table, self._state, *own, self._index, self._factors, self._work)
