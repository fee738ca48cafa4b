"""The graph networks that the papers leave open: PyTorch Geometric's layers on their graphs."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from privtune.models.config import Size, key
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.nodes import PRIVACY_NODES
from privtune.models.networks.graph_nodes import GraphConfig, GraphEncoder, GraphNodes
from privtune.models.networks.perceptron import Perceptron, halving
from privtune.models.registry import register


@register("gnn")
@dataclass(frozen=True)
class GNN(GraphConfig):
    flag: bool = True
    conv: Literal["gcn", "gat", "sage", "gin", "gated"] = "gcn"
    prior: Literal["bipartite", "cooccurrence", "none"] = "bipartite"
    depth: int = key(2, ge=1, le=100)
    width: int = key(16, ge=4, le=8192)
    pooling: Literal["sum", "mean", "max", "privacy"] = "max"
    residual: bool = False
    batch_norm: bool = False
    dropout: float = key(0.0, ge=0, lt=1)

    def build(self, encoder: GraphEncoder) -> nn.Module:
        return GraphNetwork(self, encoder)

    @property
    def rows_are_independent(self) -> bool:
        return not (self.batch_norm or self.dropout)

    def size(self, examples: Examples) -> Size:
        features = self.features()
        nodes = features.nodes.shape(examples)[0]
        weights = self.depth * self.width**2 * (7 if self.conv == "gated" else 2)
        per_node = {"gated": 14 * self.width, "gat": 4 * (self.width + nodes)}.get(self.conv)
        activations = self.depth * nodes * (per_node or 4 * self.width)
        cost = nodes * (weights + self.depth * nodes * self.width) + 30 * activations
        return Size(weights + nodes**2, activations, cost, features.width(examples))


class GraphNetwork(nn.Module):
    """Every image has the same graph, so the layers are PyTorch Geometric's dense ones."""

    adjacency: Tensor

    def __init__(self, config: GNN, encoder: GraphEncoder) -> None:
        super().__init__()
        self._config, width, nodes = config, config.width, encoder.nodes.shape[0]
        edges = getattr(encoder.priors, config.prior, np.zeros((nodes, nodes), np.float32))
        self.register_buffer("adjacency", torch.tensor(edges)[None])
        self.nodes = GraphNodes(config, encoder)
        self.embedding = nn.Linear(config.node_width, width)
        self.convs = nn.ModuleList(convolution(config.conv, width) for _ in range(config.depth))
        norm = nn.BatchNorm1d if config.batch_norm else nn.Identity
        self.norms = nn.ModuleList(norm(nodes) for _ in self.convs)
        self.dropout = nn.Dropout(config.dropout)
        pooled = PRIVACY_NODES * width if config.pooling == "privacy" else width
        self.classifier = Perceptron(halving(pooled, 1))

    def forward(self, x: Tensor) -> Tensor:
        x = self.embedding(self.nodes(x))
        for conv, norm in zip(self.convs, self.norms, strict=True):
            refined = self.dropout(norm(conv(x, self.adjacency)).relu())
            x = x + refined if self._config.residual else refined
        if self._config.pooling == "privacy":
            x = x[:, :PRIVACY_NODES]
        else:
            x = {"sum": x.sum, "mean": x.mean, "max": x.amax}[self._config.pooling](1)
        logits: Tensor = self.classifier(x)
        return logits


def convolution(kind: str, width: int) -> nn.Module:
    """Return a layer that takes `[images, nodes, width]` and a `[1, nodes, nodes]` adjacency."""
    from torch_geometric import nn as geometric  # it takes seconds, which other families are spared

    class DenseGated(geometric.GatedGraphConv):  # type: ignore[misc]
        """The one layer that has no dense form there."""

        def forward(self, x: Tensor, adjacency: Tensor) -> Any:
            return super().forward(x.flatten(0, 1), adjacency).view_as(x)

        def propagate(self, adjacency: Tensor, x: Tensor, **_: Any) -> Tensor:
            return (adjacency @ x.view(-1, adjacency.shape[-1], width)).view_as(x)

    layer: nn.Module
    if kind == "gated":
        layer = DenseGated(width, num_layers=1)
    elif kind == "gin":
        update = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width))
        layer = geometric.DenseGINConv(update, train_eps=True)
    else:
        layer = getattr(geometric, f"Dense{kind.upper()}Conv")(width, width)
    return layer
