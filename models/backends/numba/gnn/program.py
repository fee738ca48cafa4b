"""`GraphNetwork.forward` and its layers, written as a list of operations."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from privtune.models.backends.numba.algebra import Array
from privtune.models.backends.numba.gnn import operations
from privtune.models.backends.numba.gnn.graph import Graph
from privtune.models.backends.numba.gnn.operations import RECORD, WIDE, Operation
from privtune.models.backends.stacked.stack import pad
from privtune.models.inputs.nodes import PRIVACY_NODES
from privtune.models.networks.gnn import GraphNetwork

_SIGMOID, _TANH = 1.0, 2.0
"""The factors of `SQUASH`."""


class _Value(NamedTuple):
    """One of an image's tensors."""

    start: int
    rows: int
    columns: int
    size: int
    """The length of a row with its padding."""


class Program:
    """The operations of one member, and the places of an image's tensors in `values`.

    Args:
        stacked: the member's padded tensors in the stack, by their names in `network`.

    Attributes:
        features: the node features. Before them, `values` has the weights of the graph's edges.
        length: the length of `values`.
    """

    def __init__(self, network: GraphNetwork, graph: Graph, stacked: Mapping[str, Tensor]) -> None:
        self._network = network
        self._graph = graph
        self._stacked: dict[Tensor, Tensor] = {
            parameter: stacked[name] for name, parameter in network.named_parameters()
        }
        self._operations: list[Operation] = []
        self.length = 0

        self._edge_weights = self._new(1, len(graph.weights))
        self.features = self._new(graph.nodes, network.nodes.design.width)
        self.logits = self._classify(self._pool(self._refine(self._embed(self.features))))

    def records(self) -> Array:
        return np.array(self._operations, RECORD)

    # The stages of the network.

    def _embed(self, x: _Value) -> _Value:
        if isinstance(self._network.embedding, nn.Linear):
            x = self._linear(self._network.embedding, x)
        for layer in self._network.before:
            x = self._linear(layer, self._activate(x))
        return x

    def _refine(self, x: _Value) -> _Value:
        convolve = {
            "gcn": self._gcn,
            "gat": self._gat,
            "sage": self._sage,
            "gin": self._gin,
            "gated": self._gated,
        }[self._network.conv]
        for layer in self._network.convs:
            refined = self._activate(convolve(layer, x))
            if self._network.skip == "concat":
                x = self._concatenate(x, refined)
            elif self._network.skip == "sum":
                x = self._add(self._add(self._like(x), x), refined)
            else:
                x = refined
        return x

    def _pool(self, x: _Value) -> _Value:
        if self._network.pooling == "privacy":
            rows = [x._replace(start=x.start + n * x.size, rows=1) for n in range(PRIVACY_NODES)]
            return self._concatenate(*rows)

        is_max = self._network.pooling == "max"
        return self._append(
            operations.MAX_MESSAGES if is_max else operations.SUM_MESSAGES,
            self._new(1, x.columns),
            x,
            other=self._edge_weights.start,
            first_receiver=self._graph.nodes,
            needs_grad=False,
        )

    def _classify(self, x: _Value) -> _Value:
        for layer in self._network.classifier.hidden:
            x = self._activate(self._linear(layer, x))
        return self._linear(self._network.classifier.head, x)

    # The graph layers, whose parameters have PyTorch Geometric's names.

    def _gcn(self, layer: Any, x: _Value) -> _Value:
        received = self._aggregate(self._linear(layer.lin, x), self._edge_weights)
        return self._add_bias(received, layer.bias)

    def _gat(self, layer: Any, x: _Value) -> _Value:
        x = self._linear(layer.lin, x)
        as_sender, as_receiver = (self._project(x, part) for part in (layer.att_src, layer.att_dst))

        attention = self._like(self._edge_weights)
        self._append(
            operations.ATTEND,
            attention._replace(rows=x.rows),
            as_sender,
            other=as_receiver.start,
            factor=layer.negative_slope,
        )
        if self._network.aggregation == "mean":
            attention = self._add_product(self._like(attention), attention, self._edge_weights)
        return self._add_bias(self._aggregate(x, attention), layer.bias)

    def _sage(self, layer: Any, x: _Value) -> _Value:
        from_neighbours = self._linear(layer.lin_rel, self._aggregate(x, self._edge_weights))
        return self._add_linear(from_neighbours, x, layer.lin_root.weight, layer.lin_root.bias)

    def _gin(self, layer: Any, x: _Value) -> _Value:
        combined = self._add(self._aggregate(x, self._edge_weights), x)
        self._append(operations.SCALE, combined, x, parameter=self._start(layer.eps))
        first, _, second = layer.nn
        return self._linear(second, self._activate(self._linear(first, combined)))

    def _gated(self, layer: Any, x: _Value) -> _Value:
        """A GRU whose input is what a node receives. The width must need no padding."""
        rnn = layer.rnn
        if x.columns < rnn.hidden_size:
            x = self._concatenate(x, self._new(x.rows, rnn.hidden_size - x.columns))
        sent = self._add_linear(self._like(x), x, layer.weight, None)
        received = self._aggregate(sent, self._edge_weights)

        # The GRU's parameters have its three gates side by side.
        def add_input(out: _Value, gate: int) -> _Value:
            return self._add_linear(out, received, rnn.weight_ih, rnn.bias_ih, gate * x.columns)

        def from_state(gate: int) -> _Value:
            return self._add_linear(self._like(x), x, rnn.weight_hh, rnn.bias_hh, gate * x.columns)

        reset = self._append(operations.SQUASH, add_input(from_state(0), 0), factor=_SIGMOID)
        update = self._append(operations.SQUASH, add_input(from_state(1), 1), factor=_SIGMOID)
        candidate = add_input(self._add_product(self._like(x), reset, from_state(2)), 2)
        self._append(operations.SQUASH, candidate, factor=_TANH)

        difference = self._add(self._add(self._like(x), x), candidate, factor=-1.0)
        return self._add(self._add_product(self._like(x), update, difference), candidate)

    # Single operations. Each returns the tensor that has its result.

    def _aggregate(self, x: _Value, weights: _Value) -> _Value:
        is_max = self._network.aggregation == "max"
        received = self._append(
            operations.MAX_MESSAGES if is_max else operations.SUM_MESSAGES,
            self._like(x),
            x,
            other=weights.start,
            needs_grad=weights != self._edge_weights,
        )
        # The backward pass compares the messages with their maximum, so the layer gets a copy.
        return self._add(self._like(x), received) if is_max else received

    def _linear(self, layer: Any, x: _Value) -> _Value:
        return self._add_linear(self._new(x.rows, len(layer.weight)), x, layer.weight, layer.bias)

    def _add_linear(
        self, out: _Value, x: _Value, weight: Tensor, bias: Tensor | None, first_output: int = 0
    ) -> _Value:
        self._append(
            operations.LINEAR,
            out,
            x,
            parameter=self._start(weight) + first_output,
            parameter_size=self._stacked[weight].shape[-1],
            needs_grad=x != self.features,
        )
        return out if bias is None else self._add_bias(out, bias, first_output)

    def _add_bias(self, out: _Value, bias: Tensor, first_output: int = 0) -> _Value:
        return self._append(operations.BIAS, out, parameter=self._start(bias) + first_output)

    def _project(self, x: _Value, direction: Tensor) -> _Value:
        scores = self._new(1, x.rows)._replace(rows=x.rows, columns=1, size=1)
        return self._append(operations.PROJECT, scores, x, parameter=self._start(direction))

    def _add(self, out: _Value, x: _Value, factor: float = 1.0) -> _Value:
        return self._append(operations.ADD, out, x, factor=factor)

    def _add_product(self, out: _Value, x: _Value, other: _Value) -> _Value:
        return self._append(operations.MULTIPLY, out, x, other=other.start)

    def _activate(self, x: _Value) -> _Value:
        return self._append(operations.ACTIVATE, x)

    def _concatenate(self, *parts: _Value) -> _Value:
        joined = self._new(parts[0].rows, sum(part.columns for part in parts))
        start = joined.start
        for part in parts:
            self._append(operations.COPY, joined._replace(start=start), part)
            start += part.columns
        return joined

    def _append(self, kind: int, out: _Value, x: _Value | None = None, **fields: Any) -> _Value:
        if x:
            fields |= {"x": x.start, "columns": x.columns, "x_size": x.size}
        self._operations.append(Operation(kind, out.start, out.rows, out.size, **fields))
        return out

    # Positions.

    def _new(self, rows: int, columns: int) -> _Value:
        """Return a tensor of zeros."""
        value = _Value(self.length, rows, columns, pad(columns))
        # Activations other than ReLU keep their slopes after their outputs.
        copies = 1 if isinstance(self._network.activation, nn.ReLU) else 2
        self.length += pad(copies * rows * value.size, WIDE)
        return value

    def _like(self, x: _Value) -> _Value:
        return self._new(x.rows, x.columns)

    def _start(self, parameter: Tensor) -> int:
        return int(self._stacked[parameter].storage_offset())
