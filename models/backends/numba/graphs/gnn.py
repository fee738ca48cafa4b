"""`GraphNetwork.forward` and its layers as a `Program`, which takes one image at a time."""

from typing import Any

import numpy as np
from torch import Tensor, nn

from privtune.models.backends.numba.algebra import Array
from privtune.models.backends.numba.graphs import operations
from privtune.models.backends.numba.graphs.operations import NOWHERE, Program
from privtune.models.backends.numba.graphs.recorder import Member, Recorder, Value
from privtune.models.inputs.nodes import PRIVACY_NODES
from privtune.models.networks.gnn import GraphNetwork


class GNNRecorder(Recorder):
    """Records a network whose privacy nodes have the value 0."""

    def __init__(self, member: Member) -> None:
        super().__init__(member, images=1)
        self._network: GraphNetwork = member.module
        self._nodes = np.arange(len(member.empty_image))
        self._receivers, senders, weights = _weighted_edges(self._network)
        self._prior = self.graph(len(self._nodes), self._receivers, senders, weights)

    def record(self) -> Program:
        features = self.node_features(self._network.nodes.design, self._nodes)
        return self.program(self._classify(self._pool(self._refine(self._embed(features)))))

    # The stages of the network.

    def _embed(self, features: Value) -> Value:
        x = features
        if isinstance(self._network.embedding, nn.Linear):
            x = self.linear(self._network.embedding, x)
        if identities := self._network.identities:
            if x is features:
                x = self._concatenate(x, self.new(x.rows, identities.out_features - x.columns))
            counts = features._replace(start=features.start + self._network.nodes.design.flag)
            self.append(operations.IDENTIFY, x, counts, parameter=self.position(identities.weight))
        for layer in self._network.before:
            x = self.linear(layer, self.activate(x))
        return x

    def _refine(self, x: Value) -> Value:
        convolve = {
            "gcn": self._gcn,
            "gat": self._gat,
            "sage": self._sage,
            "gin": self._gin,
            "gated": self._gated,
        }[self._network.design.conv]
        for layer in self._network.convs:
            refined = self.activate(convolve(layer, x))
            if self._network.design.skip == "concat":
                x = self._concatenate(x, refined)
            elif self._network.design.skip == "sum":
                x = self.add(self.add(self.like(x), x), refined)
            else:
                x = refined
        return x

    def _pool(self, x: Value) -> Value:
        pooling = self._network.design.pooling
        if pooling == "privacy":
            return self._concatenate(*(x.rows_from(node, 1) for node in range(PRIVACY_NODES)))

        # Every node sends a message to one receiver.
        weight = 1 / x.rows if pooling == "mean" else 1.0
        graph = self.graph(1, np.zeros_like(self._nodes), self._nodes, weight)
        kind = operations.MAX_MESSAGES if pooling == "max" else operations.SUM_MESSAGES
        return self.append(kind, self.new(1, x.columns), x, first_receiver=graph)

    def _classify(self, x: Value) -> Value:
        for layer in self._network.classifier.hidden:
            x = self.activate(self.linear(layer, x))
        return self.linear(self._network.classifier.head, x)

    # The graph layers, whose parameters have PyTorch Geometric's names.

    def _gcn(self, layer: Any, x: Value) -> Value:
        return self.add_bias(self._aggregate(self.linear(layer.lin, x)), layer.bias)

    def _gat(self, layer: Any, x: Value) -> Value:
        x = self.linear(layer.lin, x)
        as_sender, as_receiver = (self._project(x, part) for part in (layer.att_src, layer.att_dst))

        attention = self.append(
            operations.ATTEND,
            self.new(1, len(self._receivers))._replace(rows=x.rows),
            as_sender,
            other=as_receiver.start,
            factor=layer.negative_slope,
        )
        received = self._aggregate(x, attention.start)
        if self._network.design.aggregation == "mean":
            received = self.gather(received, self._nodes, 1 / np.bincount(self._receivers))
        return self.add_bias(received, layer.bias)

    def _sage(self, layer: Any, x: Value) -> Value:
        from_neighbours = self.linear(layer.lin_rel, self._aggregate(x))
        return self.add_linear(from_neighbours, x, layer.lin_root.weight, layer.lin_root.bias)

    def _gin(self, layer: Any, x: Value) -> Value:
        combined = self.add(self._aggregate(x), x)
        self.append(operations.SCALE, combined, x, parameter=self.position(layer.eps))
        first, _, second = layer.nn
        return self.linear(second, self.activate(self.linear(first, combined)))

    def _gated(self, layer: Any, x: Value) -> Value:
        """A GRU whose input is what a node receives. The width must need no padding."""
        rnn = layer.rnn
        if x.columns < rnn.hidden_size:
            x = self._concatenate(x, self.new(x.rows, rnn.hidden_size - x.columns))
        received = self._aggregate(self.add_linear(self.like(x), x, layer.weight, None))

        # The GRU's parameters have its three gates side by side.
        def add_input(out: Value, gate: int) -> Value:
            first = gate * x.columns
            return self.add_linear(out, received, rnn.weight_ih, rnn.bias_ih, first_output=first)

        def from_state(gate: int) -> Value:
            first = gate * x.columns
            return self.add_linear(self.like(x), x, rnn.weight_hh, rnn.bias_hh, first_output=first)

        reset = self.sigmoid(add_input(from_state(0), 0))
        update = self.sigmoid(add_input(from_state(1), 1))
        candidate = self.tanh(add_input(self.multiply(reset, from_state(2)), 2))
        return self.lerp(candidate, x, update)

    # Single steps.

    def _aggregate(self, x: Value, attention: int = NOWHERE) -> Value:
        is_max = self._network.design.aggregation == "max"
        kind = operations.MAX_MESSAGES if is_max else operations.SUM_MESSAGES
        received = self.append(kind, self.like(x), x, other=attention, first_receiver=self._prior)
        # The backward pass compares the messages with their maximum, so the layer gets a copy.
        return self.add(self.like(x), received) if is_max else received

    def _project(self, x: Value, direction: Tensor) -> Value:
        scores = self.new(1, x.rows)._replace(rows=x.rows, columns=1, size=1)
        return self.append(operations.PROJECT, scores, x, parameter=self.position(direction))

    def _concatenate(self, *parts: Value) -> Value:
        joined = self.new(parts[0].rows, sum(part.columns for part in parts))
        start = joined.start
        for part in parts:
            self.append(operations.COPY, joined._replace(start=start), part)
            start += part.columns
        return joined


def _weighted_edges(network: GraphNetwork) -> tuple[Array, Array, Array]:
    """Return the prior's receivers and senders, and the factor that a layer puts on each message.

    GAT has its attention instead.
    """
    adjacency, conv = network.adjacency[0].numpy(), network.design.conv
    has_loops = conv in ("gcn", "gat")
    is_edge = adjacency != 0
    if has_loops:
        np.fill_diagonal(is_edge, True)
    receivers, senders = is_edge.nonzero()

    weights = adjacency[receivers, senders].astype(np.float64)
    if has_loops:
        weights[receivers == senders] = 1
    degrees = np.bincount(receivers, weights)
    if conv == "gcn":
        weights /= np.sqrt(degrees[receivers] * degrees[senders])
    elif conv == "sage" and network.design.aggregation == "default":
        weights /= np.maximum(degrees[receivers], 1)
    if network.design.aggregation == "mean":
        weights /= np.bincount(receivers)[receivers]
    return receivers, senders, weights
