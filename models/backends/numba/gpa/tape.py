"""A forward pass as a list of operations, which the kernels play forwards and then backwards.

A tape is data, so one compiled function serves every shape of the model and every prior graph.
"""

from typing import NamedTuple

import numpy as np

from privtune.models.backends.numba.algebra import Array

LINEAR, GATHER, SIGMOID, TANH, MULTIPLY, LERP, ACTIVATE, MASK = range(8)
"""The kinds of operation."""
HEADER, OUT, FIRST, SECOND, THIRD = range(5)
"""The rows of an operation: its `Header`, the `View` of its result, and those of its operands."""
NO_BIAS = -1


class View(NamedTuple):
    """Where a matrix `[units, nodes]` of tiles lies in the workspace.

    The weights of a layer have a view too, which is `[outputs, inputs]` and counts elements.
    """

    start: int
    units: int
    nodes: int
    unit_step: int
    node_step: int

    def units_from(self, first: int, units: int) -> "View":
        return self._replace(start=self.start + first * self.unit_step, units=units)

    def nodes_from(self, first: int, nodes: int) -> "View":
        return self._replace(start=self.start + first * self.node_step, nodes=nodes)

    def transposed(self) -> "View":
        return View(self.start, self.nodes, self.units, self.node_step, self.unit_step)

    def broadcast_to(self, other: "View") -> "View":
        unit_step = self.unit_step if self.units > 1 else 0
        node_step = self.node_step if self.nodes > 1 else 0
        return View(self.start, other.units, other.nodes, unit_step, node_step)


class Header(NamedTuple):
    kind: int
    table_start: int = 0
    """Where the operation finds its bias, its graph's `starts` or its dropout keys."""
    adds: int = False
    """Whether a linear layer adds to what is in its result already."""
    passes_back: int = True
    """Whether a linear layer or a gather owes its input a gradient."""
    unused: int = 0
    """It makes a header as long as a view."""


class Layer(NamedTuple):
    """Where a linear layer lies in a row of `Stack.state`."""

    weight: View
    bias: int


class Tape(NamedTuple):
    operations: Array
    """`[operations, 5, 5]`"""
    starts: Array
    """The graphs end to end: where each receiver's edges start, and where its last ones end."""
    senders: Array
    edge_weights: Array
    unit_keys: Array
    """The keys of all dropout layers."""
    tiles: int
    """The size of the workspace."""


class Recorder:
    """Writes a `Tape`. A method that returns nothing leaves its result in its first argument."""

    def __init__(self) -> None:
        self._operations: list[list[tuple[int, ...]]] = []
        self._tiles = 0
        self._starts = [0]
        self._senders: list[Array] = []
        self._edge_weights: list[Array] = []
        self._unit_keys: list[int] = []

    def tape(self, dtype: np.dtype[np.floating]) -> Tape:
        return Tape(
            np.array(self._operations, np.int64),
            np.array(self._starts, np.int64),
            np.concatenate(self._senders).astype(np.int32),
            np.concatenate(self._edge_weights).astype(dtype),
            np.array(self._unit_keys, np.int32),
            self._tiles,
        )

    def allocate(self, units: int, nodes: int) -> View:
        view = View(self._tiles, units, nodes, nodes, 1)
        self._tiles += units * nodes
        return view

    def add_graph(self, matrix: Array) -> int:
        """Keep the edges of `[receivers, senders]`, and return the graph's number for `gather`."""
        graph = len(self._starts) - 1
        receivers, senders = np.nonzero(matrix)
        ends = np.cumsum(np.bincount(receivers, minlength=len(matrix)))
        self._starts += (self._starts[-1] + ends).tolist()
        self._senders.append(senders)
        self._edge_weights.append(matrix[receivers, senders])
        return graph

    def gather(self, out: View, graph: int, x: View, passes_back: bool = True) -> None:
        """Give each node of `out` the weighted sum of its senders in `x`."""
        self._record(Header(GATHER, graph, passes_back=passes_back), out, x)

    def linear(self, layer: Layer, x: View, passes_back: bool = True) -> View:
        out = self.allocate(layer.weight.units, x.nodes)
        self.linear_into(out, layer, x, passes_back, adds=False)
        return out

    def linear_into(self, out: View, layer: Layer, x: View, passes_back: bool, adds: bool) -> None:
        """Apply a layer to each node. If it has more inputs than `x` has units, those are 0."""
        weight = layer.weight.nodes_from(0, x.units)
        self._record(Header(LINEAR, layer.bias, adds, passes_back), out, x, weight)

    def sigmoid(self, x: View) -> None:
        self._record(Header(SIGMOID), x)

    def tanh(self, x: View) -> None:
        self._record(Header(TANH), x)

    def activated_linear(self, layer: Layer, x: View) -> View:
        """Apply a layer, and then the run's own activation."""
        out = self.linear(layer, x)
        self.allocate(out.units, out.nodes)  # `activate` keeps its slopes right after its values
        self._record(Header(ACTIVATE), out)
        return out

    def multiply(self, x: View, factor: View) -> View:
        out = self.allocate(x.units, x.nodes)
        self._record(Header(MULTIPLY), out, x, factor.broadcast_to(x))
        return out

    def lerp(self, start: View, end: View, share: View) -> View:
        out = self.allocate(start.units, start.nodes)
        self._record(Header(LERP), out, start, end, share)
        return out

    def dropout(self, x: View, unit_keys: Array) -> View:
        """Drop elements of `x`, which take their keys unit by unit."""
        mask = self.allocate(x.units, x.nodes)
        self._record(Header(MASK, len(self._unit_keys)), mask)
        self._unit_keys += unit_keys[: x.units * x.nodes].tolist()
        return self.multiply(x, mask)

    def _record(self, header: Header, *views: View) -> None:
        no_views = [View(0, 0, 0, 0, 0)] * (THIRD - len(views))
        self._operations.append([header, *views, *no_views])
