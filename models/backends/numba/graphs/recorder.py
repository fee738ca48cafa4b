"""Writing a forward pass as a `Program`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from privtune.models.backends.numba.algebra import Array
from privtune.models.backends.numba.graphs import operations
from privtune.models.backends.numba.graphs.operations import (
    NOWHERE,
    RECORD,
    TILE,
    Edges,
    Operation,
    Program,
)
from privtune.models.backends.stacked.stack import pad
from privtune.models.config import Run
from privtune.models.inputs.nodes import PRIVACY_NODES
from privtune.models.networks.graph_nodes import NodeDesign


class Member(NamedTuple):
    """What a program is made from."""

    run: Run
    module: Any
    stacked: Mapping[Tensor, Tensor]
    """The padded tensor in the stack for each parameter of `module`."""
    empty_image: Array
    """`[nodes, features]`, the inputs of an image with no entity."""


class Value(NamedTuple):
    """One of the tensors of a pass."""

    start: int
    rows: int
    columns: int
    size: int
    """The length of a row with its padding."""
    needs_grad: bool = True

    def rows_from(self, first: int, rows: int) -> "Value":
        return self._replace(start=self.start + first * self.size, rows=rows)

    def in_rows_of(self, size: int) -> "Value":
        """Return the same elements in rows of another length. There must be no padding."""
        return self._replace(rows=self.rows * self.size // size, columns=size, size=size)


class Recorder:
    """Each method that adds an operation returns the tensor that has its result.

    Args:
        images: how many images a pass takes, which is 1 or `TILE`.
    """

    def __init__(self, member: Member, images: int) -> None:
        self._stacked = member.stacked
        self._empty_image = member.empty_image
        self._activation = member.run.config.activation
        self._images = images
        self._operations: list[Operation] = []
        self._length = 0
        self._edge_counts: list[int] = []
        self._senders: list[Array] = []
        self._edge_weights: list[Array] = []
        self._mask_starts: list[int] = []
        self._unit_keys: list[int] = []

    def program(self, logits: Value, privacy: int = NOWHERE) -> Program:
        # Unsigned positions spare the kernels Python's rule for negative ones.
        edges = Edges(
            np.cumsum([0, *self._edge_counts]).astype(np.uint32),
            np.concatenate(self._senders).astype(np.uint32),
            np.concatenate(self._edge_weights).astype(self._empty_image.dtype),
        )
        return Program(
            operations=np.array(self._operations, RECORD),
            edges=edges,
            images=self._images,
            length=self._length,
            empty_features=self._empty_features,
            node_starts=self._node_starts,
            privacy=privacy,
            mask_starts=np.array(self._mask_starts, np.int64),
            unit_keys=np.array(self._unit_keys, np.int32),
            logits=logits.start,
        )

    # Tensors and graphs.

    def node_features(self, design: NodeDesign, nodes: Array) -> Value:
        """Return what `GraphNodes` gives for some nodes, with 0 as the privacy nodes' values.

        This must be the first tensor, and the privacy nodes the first of `nodes`.
        """
        features = self.new(len(nodes), design.width * self._images)
        entities = nodes[PRIVACY_NODES:]
        first_input = int(design.flag)

        empty = np.zeros((len(nodes), features.size // self._images), self._empty_image.dtype)
        empty[:PRIVACY_NODES, :first_input] = 1
        empty[PRIVACY_NODES:, first_input : design.width] = self._empty_image[entities]
        self._empty_features = empty.repeat(self._images)

        self._node_starts = np.full(len(self._empty_image), NOWHERE)
        rows = np.arange(PRIVACY_NODES, len(nodes))
        self._node_starts[entities] = rows * features.size + first_input * self._images
        return features._replace(needs_grad=False)

    def new(self, rows: int, columns: int) -> Value:
        """Return a tensor of zeros."""
        value = Value(self._length, rows, columns, pad(columns))
        self._length += pad(rows * value.size, TILE)
        return value

    def like(self, x: Value) -> Value:
        return self.new(x.rows, x.columns)

    def graph(self, size: int, receivers: Array, senders: Array, weights: Any = 1.0) -> int:
        """Keep some edges to `size` nodes, sorted by their receiver, and return their place."""
        graph = len(self._edge_counts)
        self._edge_counts += np.bincount(receivers, minlength=size).tolist()
        self._senders.append(senders)
        self._edge_weights.append(np.broadcast_to(weights, len(senders)))
        return graph

    def position(self, parameter: Tensor) -> int:
        return int(self._stacked[parameter].storage_offset())

    # Operations.

    def add_linear(
        self,
        out: Value,
        x: Value,
        weight: Tensor,
        bias: Tensor | None,
        first_input: int = 0,
        first_output: int = 0,
    ) -> Value:
        """Apply the part of a layer for which `x` has inputs and `out` has room."""
        row = self._stacked[weight].shape[-1]
        start = self.position(weight) + first_input * row + first_output
        if self._images == TILE:
            at = NOWHERE if bias is None else self.position(bias) + first_output
            return self.append(
                operations.TILE_LINEAR, out, x, parameter=start, parameter_size=row, bias=at
            )
        self.append(operations.LINEAR, out, x, parameter=start, parameter_size=row)
        return out if bias is None else self.add_bias(out, bias, first_output)

    def linear(self, layer: Any, x: Value) -> Value:
        out = self.new(x.rows, len(layer.weight) * self._images)
        return self.add_linear(out, x, layer.weight, layer.bias)

    def add_bias(self, out: Value, bias: Tensor, first_output: int = 0) -> Value:
        return self.append(operations.BIAS, out, parameter=self.position(bias) + first_output)

    def add(self, out: Value, x: Value) -> Value:
        return self.append(operations.ADD, out, x)

    def multiply(self, x: Value, other: Value) -> Value:
        return self.append(operations.MULTIPLY, self.like(x), x, other=other.start)

    def lerp(self, x: Value, other: Value, share: Value) -> Value:
        return self.append(operations.LERP, self.like(x), x, other=other.start, share=share.start)

    def sigmoid(self, x: Value) -> Value:
        return self.append(operations.SQUASH, x, factor=1.0)

    def tanh(self, x: Value) -> Value:
        return self.append(operations.SQUASH, x, factor=2.0)

    def activate(self, x: Value) -> Value:
        """Apply the run's activation to the newest tensor, behind which it keeps any slopes."""
        assert self._length == x.start + pad(x.rows * x.size, TILE)
        if self._activation != "relu":
            self.like(x)
        return self.append(operations.ACTIVATE, x)

    def dropout(self, x: Value, unit_keys: Array) -> Value:
        """Drop tiles of `x`. `unit_keys` is `[rows, units]`."""
        mask = self.like(x)
        self._mask_starts += range(mask.start, self._length, TILE)
        self._unit_keys += unit_keys.ravel().tolist()
        return self.multiply(x, mask)

    def add_messages(self, out: Value, x: Value, graph: int) -> Value:
        return self.append(operations.SUM_MESSAGES, out, x, first_receiver=graph)

    def gather(self, x: Value, senders: Array, weights: Any = 1.0) -> Value:
        """Return `weights[:, None] * x[senders]`."""
        graph = self.graph(len(senders), np.arange(len(senders)), senders, weights)
        return self.add_messages(self.new(len(senders), x.columns), x, graph)

    def append(self, kind: int, out: Value, x: Value | None = None, **fields: Any) -> Value:
        if x:
            fields |= {"x": x.start, "columns": x.columns, "x_size": x.size}
            fields["needs_grad"] = x.needs_grad
        self._operations.append(Operation(kind, out.start, out.rows, out.size, **fields))
        return out
