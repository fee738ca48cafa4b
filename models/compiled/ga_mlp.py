"""GA-MLP. Its layers run on a batch's entries: each node of the empty image, and the exceptions."""

import math
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from privtune.models.compiled.algebra import Array, entry, inner
from privtune.models.compiled.layers import (
    BIAS,
    INPUTS,
    OUTPUTS,
    WEIGHT,
    adam,
    clear,
    linear,
    linear_back,
    rectify,
    spread,
)
from privtune.models.compiled.pack import CompiledPack, Pass
from privtune.models.compiled.perceptron import SPARE, classify
from privtune.models.compiled.sparse_rows import ENTRY, IMAGE_SLOT, NODE, SLOT, SparseRows, gather
from privtune.models.stacked.layers import BATCH_NORM_EPS, BATCH_NORM_MOMENTUM
from privtune.models.stacked.stack import GRAD, VALUE

if TYPE_CHECKING:
    from privtune.models.families.ga_mlp import GAMLP

_NORM_PARTS = ("weight", "bias", "running_mean", "running_var")
_MEAN, _VARIANCE = 2, 3


class _Net(NamedTuple):
    transforms: Array
    layers: Array
    norms: Array
    """Where each layer has its `_NORM_PARTS`."""
    classifier: Array
    width: int
    """Without padding."""
    pooling: float


class _Room(NamedTuple):
    places: Array
    """What `gather` fills."""
    positions: Array
    factors: Array
    by_entry: Array
    by_slot: Array
    normal: Array
    """Each layer's normalised values."""
    by_node: Array
    """Two sums, and then each layer's inverse deviations."""
    repeats: Array
    """How many of the batch's images have each entry, and each slot."""


@inner
def _inputs(state: Array, net: _Net, values: Array, entries: Array, x: Array, grad: Array) -> None:
    """Put the first layer's inputs into `x` or, given their `grad`, take it to the transforms."""
    size, width = net.layers[0, INPUTS], net.width
    if not len(grad):
        clear(x, len(entries) * size)
    for at in range(len(entries)):
        for feature in range(values.shape[1]):
            value = values[entries[at], feature]
            if not len(net.transforms):
                x[at * size + feature] = value
                continue
            weight, bias = net.transforms[feature, WEIGHT], net.transforms[feature, BIAS]
            for unit in range(width):
                place = at * size + feature * width + unit
                if len(grad):
                    state[GRAD, weight + unit] += value * grad[place]
                    state[GRAD, bias + unit] += grad[place]
                else:
                    x[place] = value * state[VALUE, weight + unit] + state[VALUE, bias + unit]
    if len(net.transforms):
        rectify(x, x, len(entries) * size)


@inner
def _count_repeats(room: _Room, images: int, nodes: int, count: int) -> None:
    of_entry, of_slot = room.repeats[0], room.repeats[1]
    for slot in range(images + 1):
        of_slot[slot] = 0 if slot else images
    for image in range(images):
        of_slot[room.places[IMAGE_SLOT, image]] += 1
    for at in range(count):
        of_entry[at] = of_slot[room.places[SLOT, at]]
        if at >= nodes:
            of_entry[room.places[NODE, at]] -= of_entry[at]


@inner
def _norm(
    state: Array, buffers: Array, net: _Net, room: _Room, layer: int, count: int, images: int
) -> None:
    """Batch norm over the node axis. Outside training, `images` is 0."""
    x, normal, node_of = room.by_entry[layer + 1], room.normal[layer], room.places[NODE]
    means, variances, inverse = room.by_node[0], room.by_node[1], room.by_node[layer + 2]
    places, size, values = net.norms[layer], net.layers[layer, OUTPUTS], images * net.width
    for node in range(len(means)):
        means[node] = 0 if images else buffers[places[_MEAN] + node]
        variances[node] = 0 if images else buffers[places[_VARIANCE] + node]
    for squared in range(2 if images else 0):
        for at in range(count):
            total, centre = 0.0, means[node_of[at]] if squared else 0.0
            for unit in range(at * size, at * size + net.width):
                total += (x[unit] - centre) ** 2 if squared else x[unit]
            room.by_node[squared, node_of[at]] += total * room.repeats[0, at] / values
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
        for unit in range(at * size, at * size + net.width):
            normal[unit] = (x[unit] - means[node]) * inverse[node]
            x[unit] = normal[unit] * weight + bias


@inner
def _norm_back(
    state: Array, grad: Array, net: _Net, room: _Room, layer: int, count: int, images: int
) -> None:
    normal, size = room.normal[layer], net.layers[layer, OUTPUTS]
    weights, biases = net.norms[layer, WEIGHT], net.norms[layer, BIAS]
    for at in range(count):
        node, plain, weighted = room.places[NODE, at], 0.0, 0.0
        for unit in range(at * size, at * size + net.width):
            plain, weighted = plain + grad[unit], weighted + grad[unit] * normal[unit]
        state[GRAD, biases + node] += plain
        state[GRAD, weights + node] += weighted
    for at in range(count):
        node, share = room.places[NODE, at], room.repeats[0, at] / (images * net.width)
        plain, weighted = share * state[GRAD, biases + node], share * state[GRAD, weights + node]
        scale = state[VALUE, weights + node] * room.by_node[layer + 2, node]
        for unit in range(at * size, at * size + net.width):
            grad[unit] = scale * (grad[unit] - plain - normal[unit] * weighted)


@entry
def _run(
    job: Pass, table: SparseRows, state: Array, buffers: Array, spans: Array, net: _Net, room: _Room
) -> float:
    index, work, pooled, layers = room.places, room.by_entry, room.by_slot[0], net.layers
    nodes, depth, size = table.starts[0], len(layers), layers[0, OUTPUTS]
    plus, minus = room.factors[0], room.factors[1]
    for at in range(len(room.positions)):
        plus[at], minus[at] = net.pooling, -net.pooling
    loss, step = 0.0, job.steps
    for start in range(0, len(job.rows), job.batch_size):
        slots, count = gather(table, job.rows[start : start + job.batch_size], index)
        images, entries = len(job.labels[start : start + job.batch_size]), index[ENTRY][:count]
        _count_repeats(room, images, nodes, count if images else images)
        _inputs(state, net, table.values, entries, work[0], pooled[:0])
        for at in range(depth):
            linear(state, layers[at], work[at], work[at + 1], count)
            if len(net.norms):
                _norm(state, buffers, net, room, at, count, images)
            rectify(work[at + 1], work[at + 1], count * size)

        # An exception adds its own output to its image's sum, and takes its node's usual one away.
        owners, replaced = index[SLOT][nodes:], index[NODE][nodes:]
        clear(pooled, slots * size)
        spread(pooled, index[SLOT], work[depth], room.positions, plus, count, size)
        spread(pooled, owners, work[depth], replaced, minus, count - nodes, size)
        loss += classify(state, net.classifier, room.by_slot, index[IMAGE_SLOT], slots, job, start)
        if not images:
            continue

        grad, below = work[-2], work[-3]
        clear(grad, count * size)
        spread(grad, room.positions, pooled, index[SLOT], plus, count, size)
        spread(grad, replaced, pooled, owners, minus, count - nodes, size)
        rectify(grad, work[depth], count * size)
        for at in range(depth - 1, -1, -1):
            if len(net.norms):
                _norm_back(state, grad, net, room, at, count, images)
            linear_back(state, layers[at], work[at], grad, below, work[-1], count)
            grad, below = below, grad
        _inputs(state, net, table.values, entries, work[0], grad)
        step += 1
        adam(state, spans, step, job.rate, job.decay)
    return loss


class CompiledGAMLP(CompiledPack):
    def _bind(self) -> None:
        super()._bind()
        self._nets = [self._net(member) for member in range(len(self.runs))]
        net, entries = self._nets[0], self._entries
        depth, widest = len(net.layers), int(net.layers[0, INPUTS:].max())
        self._buffers = self._stack.buffers.numpy()
        self._rooms = _Room(
            self._index,
            np.arange(entries),
            self._room(2, entries, 1),
            self._room(depth + 1 + SPARE, entries, widest),
            self._room(len(net.classifier) + 1 + SPARE, self._slots, widest),
            self._room(len(net.norms), entries, widest),
            np.zeros((2 + depth, self._table.starts[0])),
            np.zeros_like(self._index[:2]),
        )

    def _net(self, member: int) -> _Net:
        config, tensors = cast("GAMLP", self.runs[member].config), self._stack.tensors
        norms = [
            [tensors[f"norms.{at}.{part}"][member].storage_offset() for part in _NORM_PARTS]
            for at in range(config.depth * config.batch_norm)
        ]
        return _Net(
            self._layers(member, "transforms"),
            self._layers(member, "layers"),
            np.array(norms, np.int64).reshape(-1, len(_NORM_PARTS)),
            self._layers(member, "classifier"),
            config.width,
            1 / int(self._table.starts[0]) if config.pooling == "mean" else 1.0,
        )

    def _run(self, member: int, job: Pass) -> float:
        own = self._spans[member], self._nets[member]
        return _run(job, self._table, self._state, self._buffers, *own, self._rooms)
