"""PyTorch Geometric's graph layers, for images that all have the same graph.

Each maps `[images, nodes, inputs]` and a `[1, nodes, nodes]` adjacency to `[images, nodes, width]`.
A layer with its own way to aggregate is PyTorch Geometric's dense one. The subclasses here keep its
weights and its messages, and combine the messages in another way, as `aggr` does in its sparse one.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric import nn as geometric
from torch_geometric.utils import softmax

from privtune.models.networks.layers import make_activation

_OWN_AGGREGATION = {"gcn": "sum", "gat": "sum", "gin": "sum", "gated": "sum"}
"""`sage` is absent: it divides by the sum of the edges' weights, which no choice here does."""


def graph_layer(
    kind: str,
    inputs: int,
    width: int,
    adjacency: Tensor,
    *,
    aggregation: str,
    heads: int,
    activation: str,
) -> nn.Module:
    """Return a layer of a `kind`, such as `gcn`, for the graph `[nodes, nodes]`."""
    neighbours = None
    if aggregation not in ("default", _OWN_AGGREGATION.get(kind)):
        neighbours = Neighbours(adjacency, aggregation, with_loops=kind in ("gcn", "gat"))

    layer: nn.Module
    if kind == "gcn":
        layer = (_GCN if neighbours else _DenseGCN)(inputs, width)
    elif kind == "gat":
        layer = (_GAT if neighbours else _DenseGAT)(inputs, width // heads, heads)
    elif kind == "sage":
        layer = (_SAGE if neighbours else geometric.DenseSAGEConv)(inputs, width)
    elif kind == "gin":
        update = nn.Sequential(
            nn.Linear(inputs, width), make_activation(activation), nn.Linear(width, width)
        )
        layer = (_GIN if neighbours else geometric.DenseGINConv)(update, train_eps=True)
    else:
        layer = _Gated(width, num_layers=1)
    layer.neighbours = neighbours
    return layer


class Neighbours(nn.Module):
    """Combines the messages that reach each node by their `sum`, `mean` or `max`.

    A node that no message reaches gets 0.

    Args:
        with_loops: whether each node is its own neighbour too.
    """

    receivers: Tensor
    senders: Tensor
    counts: Tensor

    def __init__(self, adjacency: Tensor, aggregation: str, with_loops: bool) -> None:
        super().__init__()
        self._aggregation = aggregation

        is_edge = adjacency != 0
        if with_loops:
            is_edge.fill_diagonal_(True)
        receivers, senders = is_edge.nonzero().T
        counts = is_edge.sum(1, keepdim=True).clamp(min=1)
        # They follow from the adjacency, which a stored model has.
        self.register_buffer("receivers", receivers.contiguous(), persistent=False)
        self.register_buffer("senders", senders.contiguous(), persistent=False)
        self.register_buffer("counts", counts, persistent=False)

    def forward(self, x: Tensor, weights: Tensor) -> Tensor:
        """Take the states `[images, nodes, width]` and the edges' weights `[1, nodes, nodes]`."""
        if self._aggregation == "sum":
            return weights @ x
        if self._aggregation == "mean":
            return (weights / self.counts) @ x

        by_edge = weights[0, self.receivers, self.senders]
        sent = x.transpose(0, 1).index_select(0, self.senders)
        return self.combine(by_edge[:, None, None] * sent)

    def combine(self, messages: Tensor) -> Tensor:
        """Map `[edges, images, width]` to `[images, nodes, width]`."""
        combined = messages.new_zeros(len(self.counts), *messages.shape[1:])
        if self._aggregation == "max":
            receivers = self.receivers[:, None, None].expand_as(messages)
            combined = combined.scatter_reduce(0, receivers, messages, "amax", include_self=False)
        else:
            combined = combined.index_add(0, self.receivers, messages)
        if self._aggregation == "mean":
            combined = combined / self.counts[..., None]
        return combined.transpose(0, 1)


def _with_loops(adjacency: Tensor) -> Tensor:
    """PyTorch Geometric's `add_loop` copies a number from the host, which a CUDA graph forbids."""
    loops = torch.eye(adjacency.shape[-1], dtype=torch.bool, device=adjacency.device)
    return adjacency.masked_fill(loops, 1)


class _DenseGCN(geometric.DenseGCNConv):  # type: ignore[misc]
    def forward(self, x: Tensor, adjacency: Tensor) -> Any:
        return super().forward(x, _with_loops(adjacency), add_loop=False)


class _DenseGAT(geometric.DenseGATConv):  # type: ignore[misc]
    def forward(self, x: Tensor, adjacency: Tensor) -> Any:
        return super().forward(x, _with_loops(adjacency), add_loop=False)


class _GCN(geometric.DenseGCNConv):  # type: ignore[misc]
    def forward(self, x: Tensor, adjacency: Tensor) -> Any:
        with_loops = _with_loops(adjacency)
        scale = with_loops.sum(-1, keepdim=True).rsqrt()
        return self.neighbours(self.lin(x), scale * with_loops * scale.mT) + self.bias


class _GAT(geometric.DenseGATConv):  # type: ignore[misc]
    def forward(self, x: Tensor, adjacency: Tensor) -> Any:
        senders, receivers = self.neighbours.senders, self.neighbours.receivers
        # [nodes, images, heads, width of a head]
        x = self.lin(x).transpose(0, 1).unflatten(-1, (self.heads, -1))

        as_sender = (x * self.att_src).sum(-1).index_select(0, senders)
        as_receiver = (x * self.att_dst).sum(-1).index_select(0, receivers)
        scores = nn.functional.leaky_relu(as_sender + as_receiver, self.negative_slope)
        attention = softmax(scores, receivers, num_nodes=len(x))

        messages = attention[..., None] * x.index_select(0, senders)
        return self.neighbours.combine(messages.flatten(2)) + self.bias


class _SAGE(geometric.DenseSAGEConv):  # type: ignore[misc]
    def forward(self, x: Tensor, adjacency: Tensor) -> Any:
        return self.lin_rel(self.neighbours(x, adjacency)) + self.lin_root(x)


class _GIN(geometric.DenseGINConv):  # type: ignore[misc]
    def forward(self, x: Tensor, adjacency: Tensor) -> Any:
        return self.nn((1 + self.eps) * x + self.neighbours(x, adjacency))


class _Gated(geometric.GatedGraphConv):  # type: ignore[misc]
    """The one layer that has no dense form in PyTorch Geometric."""

    def forward(self, x: Tensor, adjacency: Tensor) -> Any:
        return super().forward(x.flatten(0, 1), adjacency).unflatten(0, x.shape[:2])

    def propagate(self, adjacency: Tensor, x: Tensor, **_: Any) -> Tensor:
        states = x.unflatten(0, (-1, adjacency.shape[-1]))
        combine = self.neighbours
        combined: Tensor = combine(states, adjacency) if combine else adjacency @ states
        return combined.flatten(0, 1)
