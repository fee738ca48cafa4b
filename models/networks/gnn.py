"""A graph network of PyTorch Geometric's layers."""

from typing import Any

import torch
from torch import Tensor, nn

from privtune.models.inputs.examples import Floats
from privtune.models.inputs.nodes import PRIVACY_NODES
from privtune.models.networks.graph_nodes import GraphNodes
from privtune.models.networks.layers import make_activation, make_norm
from privtune.models.networks.perceptron import Perceptron, halving_sizes


class GraphNetwork(nn.Module):
    """Maps the rows of `GraphFeatures`, `[images, size]`, to logits `[images, 2]`.

    Every image has the same graph, so the layers are PyTorch Geometric's dense ones.

    Args:
        adjacency: the weights of the edges, `[nodes, nodes]`.
    """

    adjacency: Tensor

    def __init__(
        self,
        nodes: GraphNodes,
        adjacency: Floats,
        *,
        conv: str,
        depth: int,
        width: int,
        pooling: str,
        residual: bool,
        batch_norm: bool,
        dropout: float,
        activation: str,
    ) -> None:
        super().__init__()
        self._pooling = pooling
        self._residual = residual

        self.register_buffer("adjacency", torch.tensor(adjacency)[None])
        self.nodes = nodes
        self.embedding = nn.Linear(nodes.design.width, width)
        self.convs = nn.ModuleList(convolution(conv, width, activation) for _ in range(depth))
        self.norms = nn.ModuleList(make_norm(len(adjacency), batch_norm) for _ in range(depth))
        self.activation = make_activation(activation)
        self.dropout = nn.Dropout(dropout)
        pooled_width = PRIVACY_NODES * width if pooling == "privacy" else width
        self.classifier = Perceptron(halving_sizes(pooled_width, 1), activation)

    def forward(self, x: Tensor) -> Tensor:
        x = self.embedding(self.nodes(x))  # [images, nodes, width]
        for conv, norm in zip(self.convs, self.norms, strict=True):
            refined = self.dropout(self.activation(norm(conv(x, self.adjacency))))
            x = x + refined if self._residual else refined
        logits: Tensor = self.classifier(self._pool(x))
        return logits

    def _pool(self, x: Tensor) -> Tensor:
        if self._pooling == "privacy":
            return x[:, :PRIVACY_NODES]
        if self._pooling == "max":
            return x.amax(1)
        return x.sum(1) if self._pooling == "sum" else x.mean(1)


def convolution(kind: str, width: int, activation: str) -> nn.Module:
    """Return a layer that takes `[images, nodes, width]` and a `[1, nodes, nodes]` adjacency."""
    # The import takes seconds, which the other families are spared.
    from torch_geometric import nn as geometric

    class DenseGated(geometric.GatedGraphConv):  # type: ignore[misc]
        """The one layer that has no dense form in PyTorch Geometric."""

        def forward(self, x: Tensor, adjacency: Tensor) -> Any:
            return super().forward(x.flatten(0, 1), adjacency).view_as(x)

        def propagate(self, adjacency: Tensor, x: Tensor, **_: Any) -> Tensor:
            return (adjacency @ x.view(-1, adjacency.shape[-1], width)).view_as(x)

    layer: nn.Module
    if kind == "gated":
        layer = DenseGated(width, num_layers=1)
    elif kind == "gin":
        update = nn.Sequential(
            nn.Linear(width, width), make_activation(activation), nn.Linear(width, width)
        )
        layer = geometric.DenseGINConv(update, train_eps=True)
    else:
        layer = getattr(geometric, f"Dense{kind.upper()}Conv")(width, width)
    return layer
