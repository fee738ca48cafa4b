"""GA-MLP. Its layers run on a batch's entries: each node of the empty image, and the exceptions."""

import math
from typing import NamedTuple, cast

import numpy as np

from privtune.models.backends.numba.activations import IDENTITY, RELU, activate, activate_backward
from privtune.models.backends.numba.algebra import Array, entry_point, kernel
from privtune.models.backends.numba.layers import (
    BIAS,
    INPUTS,
    OUTPUTS,
    WEIGHT,
    add_sparse_product,
    clear,
    linear,
    linear_backward,
)
from privtune.models.backends.numba.optimizers import optimizer_step
from privtune.models.backends.numba.pack import CompiledPack, Job
from privtune.models.backends.numba.perceptron import SPARE_BUFFERS, classify
from privtune.models.backends.numba.sparse_rows import (
    ENTRY,
    IMAGE_SLOT,
    NODE,
    SLOT,
    SparseRows,
    gather_batch,
)
from privtune.models.backends.stacked.stack import GRAD, VALUE
from privtune.models.networks.ga_mlp import GraphAgnostic
from privtune.models.networks.layers import BATCH_NORM_EPS, BATCH_NORM_MOMENTUM

_NORM_PARTS = ("weight", "bias", "running_mean", "running_var")
_MEAN, _VARIANCE = 2, 3


class _Layout(NamedTuple):
    """Where one member has its layers in the stack."""

    transforms: Array
    layers: Array
    norms: Array
    """Where each layer has its `_NORM_PARTS`."""
    classifier: Array
    width: int
    """The width without padding."""
    pooling: float
    """The factor on the sum over the nodes."""


class _Workspace(NamedTuple):
    """The memory that the kernels work in, since they cannot allocate any."""

    places: Array
    """What `gather_batch` fills."""
    positions: Array
    """0, 1, 2 and so on."""
    factors: Array
    """The pooling factor for each entry, and its negative."""
    by_entry: Array
    """The activations of the node layers, and then the spare buffers."""
    by_slot: Array
    """The same for the classifier."""
    normal: Array
    """Each layer's normalised values."""
    by_node: Array
    """The means and the variances, and then each layer's inverse deviations."""
    repeats: Array
    """How many of the batch's images have each entry, and each slot."""


@kernel
def _first_inputs(
    state: Array, layout: _Layout, values: Array, entries: Array, x: Array, grad: Array
) -> None:
    """Put the features, or their transforms, into `x`. Given their `grad`, take it back instead."""
    size = layout.layers[0, INPUTS]
    width = layout.width
    if not len(grad):
        clear(x, len(entries) * size)
    for at in range(len(entries)):
        for feature in range(values.shape[1]):
            value = values[entries[at], feature]
            if not len(layout.transforms):
                x[at * size + feature] = value
                continue
            weight, bias = layout.transforms[feature, WEIGHT], layout.transforms[feature, BIAS]
            for unit in range(width):
                place = at * size + feature * width + unit
                if len(grad):
                    state[GRAD, weight + unit] += value * grad[place]
                    state[GRAD, bias + unit] += grad[place]
                else:
                    x[place] = value * state[VALUE, weight + unit] + state[VALUE, bias + unit]


@kernel
def _count_repeats(workspace: _Workspace, images: int, nodes: int, count: int) -> None:
    """Fill `repeats`. A usual entry counts for each image that has no exception at its node."""
    of_entry, of_slot = workspace.repeats[0], workspace.repeats[1]
    for slot in range(images + 1):
        of_slot[slot] = 0 if slot else images
    for image in range(images):
        of_slot[workspace.places[IMAGE_SLOT, image]] += 1
    for at in range(count):
        of_entry[at] = of_slot[workspace.places[SLOT, at]]
        if at >= nodes:
            of_entry[workspace.places[NODE, at]] -= of_entry[at]


@kernel
def _batch_norm(
    state: Array,
    buffers: Array,
    layout: _Layout,
    workspace: _Workspace,
    layer: int,
    count: int,
    images: int,
) -> None:
    """Batch norm over the node axis. Outside training, `images` is 0."""
    x = workspace.by_entry[layer + 1]
    normal = workspace.normal[layer]
    node_of = workspace.places[NODE]
    means, variances = workspace.by_node[0], workspace.by_node[1]
    inverse = workspace.by_node[layer + 2]
    places = layout.norms[layer]
    size = layout.layers[layer, OUTPUTS]
    values = images * layout.width

    for node in range(len(means)):
        means[node] = 0 if images else buffers[places[_MEAN] + node]
        variances[node] = 0 if images else buffers[places[_VARIANCE] + node]

    # In training, a first pass finds the batch's means and a second its variances.
    for squared in range(2 if images else 0):
        for at in range(count):
            total = 0.0
            centre = means[node_of[at]] if squared else 0.0
            for unit in range(at * size, at * size + layout.width):
                total += (x[unit] - centre) ** 2 if squared else x[unit]
            workspace.by_node[squared, node_of[at]] += total * workspace.repeats[0, at] / values

    for node in range(len(means)):
        inverse[node] = 1 / math.sqrt(variances[node] + BATCH_NORM_EPS)
        if images:
            mean, variance = places[_MEAN] + node, places[_VARIANCE] + node
            unbiased = variances[node] * values / (values - 1)
            buffers[mean] += BATCH_NORM_MOMENTUM * (means[node] - buffers[mean])
            buffers[variance] += BATCH_NORM_MOMENTUM * (unbiased - buffers[variance])

    for at in range(count):
        node = node_of[at]
        weight, bias = state[VALUE, places[WEIGHT] + node], state[VALUE, places[BIAS] + node]
        for unit in range(at * size, at * size + layout.width):
            normal[unit] = (x[unit] - means[node]) * inverse[node]
            x[unit] = normal[unit] * weight + bias


@kernel
def _batch_norm_backward(
    state: Array,
    grad: Array,
    layout: _Layout,
    workspace: _Workspace,
    layer: int,
    count: int,
    images: int,
) -> None:
    """Add to the gradients of batch norm's parameters, and turn `grad` into that of its input."""
    normal = workspace.normal[layer]
    size = layout.layers[layer, OUTPUTS]
    weights, biases = layout.norms[layer, WEIGHT], layout.norms[layer, BIAS]
    for at in range(count):
        node = workspace.places[NODE, at]
        plain = weighted = 0.0
        for unit in range(at * size, at * size + layout.width):
            plain += grad[unit]
            weighted += grad[unit] * normal[unit]
        state[GRAD, biases + node] += plain
        state[GRAD, weights + node] += weighted

    for at in range(count):
        node = workspace.places[NODE, at]
        share = workspace.repeats[0, at] / (images * layout.width)
        plain = share * state[GRAD, biases + node]
        weighted = share * state[GRAD, weights + node]
        scale = state[VALUE, weights + node] * workspace.by_node[layer + 2, node]
        for unit in range(at * size, at * size + layout.width):
            grad[unit] = scale * (grad[unit] - plain - normal[unit] * weighted)


@entry_point
def _run(
    job: Job,
    table: SparseRows,
    state: Array,
    buffers: Array,
    spans: Array,
    layout: _Layout,
    workspace: _Workspace,
) -> float:
    """Do a member's job, and return the sum of its batches' losses."""
    index = workspace.places
    work = workspace.by_entry
    pooled = workspace.by_slot[0]
    layers = layout.layers
    nodes = table.starts[0]
    depth = len(layers)
    size = layers[0, OUTPUTS]
    plus, minus = workspace.factors[0], workspace.factors[1]
    for at in range(len(workspace.positions)):
        plus[at], minus[at] = layout.pooling, -layout.pooling

    input_activation = job.activation if len(layout.transforms) else IDENTITY
    # The pooled sums get no activation. Those of ReLUs are below 0 only by rounding, which one more
    # ReLU takes away.
    pooled_activation = RELU if job.activation == RELU else IDENTITY

    loss = 0.0
    step = job.optimizer.steps
    for start in range(0, len(job.rows), job.batch_size):
        slots, count = gather_batch(table, job.rows[start : start + job.batch_size], index)
        images = len(job.labels[start : start + job.batch_size])  # 0 outside training
        entries = index[ENTRY][:count]
        _count_repeats(workspace, images, nodes, count if images else 0)
        _first_inputs(state, layout, table.values, entries, work[0], pooled[:0])
        activate(input_activation, work[0], count * layers[0, INPUTS])
        for at in range(depth):
            linear(state, layers[at], work[at], work[at + 1], count)
            if len(layout.norms):
                _batch_norm(state, buffers, layout, workspace, at, count, images)
            activate(job.activation, work[at + 1], count * size)

        # An exception adds its own output to its image's sum, and takes its node's usual one away.
        owners, replaced = index[SLOT][nodes:], index[NODE][nodes:]
        clear(pooled, slots * size)
        add_sparse_product(pooled, index[SLOT], work[depth], workspace.positions, plus, count, size)
        add_sparse_product(pooled, owners, work[depth], replaced, minus, count - nodes, size)
        loss += classify(
            state,
            layout.classifier,
            pooled_activation,
            workspace.by_slot,
            index[IMAGE_SLOT],
            slots,
            job,
            start,
        )
        if not images:
            continue

        grad, below = work[-2], work[-3]
        clear(grad, count * size)
        add_sparse_product(grad, workspace.positions, pooled, index[SLOT], plus, count, size)
        add_sparse_product(grad, replaced, pooled, owners, minus, count - nodes, size)
        for at in range(depth - 1, -1, -1):
            activate_backward(job.activation, grad, work[at + 1], count * size)
            if len(layout.norms):
                _batch_norm_backward(state, grad, layout, workspace, at, count, images)
            linear_backward(state, layers[at], work[at], grad, below, work[-1], count)
            grad, below = below, grad
        activate_backward(input_activation, grad, work[0], count * layers[0, INPUTS])
        _first_inputs(state, layout, table.values, entries, work[0], grad)
        step += 1
        optimizer_step(state, spans, job.optimizer, step)
    return loss


class CompiledGAMLP(CompiledPack):
    """`GraphAgnostic` modules of one shape, which may differ in their pooling."""

    def _bind(self) -> None:
        super()._bind()
        self._layouts = [self._layout(member) for member in range(len(self.runs))]
        self._buffers = self._stack.buffers.numpy()

        layout = self._layouts[0]
        entries = self._max_entries
        depth = len(layout.layers)
        widest = int(layout.layers[0, INPUTS:].max())
        classifier_buffers = len(layout.classifier) + 1 + SPARE_BUFFERS
        self._workspace = _Workspace(
            places=self._index,
            positions=np.arange(entries),
            factors=self._buffers_for(2, entries, 1),
            by_entry=self._buffers_for(depth + 1 + SPARE_BUFFERS, entries, widest),
            by_slot=self._buffers_for(classifier_buffers, self._max_slots, widest),
            normal=self._buffers_for(len(layout.norms), entries, widest),
            by_node=np.zeros((2 + depth, self._table.starts[0])),
            repeats=np.zeros_like(self._index[:2]),
        )

    def _layout(self, member: int) -> _Layout:
        plain = cast(GraphAgnostic, self._stack.modules[member])
        tensors = self._stack.tensors
        normalized_layers = len(plain.layers) if plain.batch_norm else 0
        norms = [
            [tensors[f"norms.{layer}.{part}"][member].storage_offset() for part in _NORM_PARTS]
            for layer in range(normalized_layers)
        ]
        nodes = int(self._table.starts[0])
        return _Layout(
            transforms=self._layers(member, "transforms"),
            layers=self._layers(member, "layers"),
            norms=np.array(norms, np.int64).reshape(-1, len(_NORM_PARTS)),
            classifier=self._layers(member, "classifier"),
            width=plain.width,
            pooling=1 / nodes if plain.pooling == "mean" else 1.0,
        )

    def _run(self, member: int, job: Job) -> float:
        spans = self._parameter_spans[member]
        layout = self._layouts[member]
        return _run(job, self._table, self._state, self._buffers, spans, layout, self._workspace)
