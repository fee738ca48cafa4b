"""The graph networks that the papers leave open: PyTorch Geometric's layers on their graphs."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from torch import nn

from privtune.models.config import ELEMENTWISE_COST, Size, key
from privtune.models.families.graph import GraphConfig
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.graph import GraphEncoder
from privtune.models.networks.gnn import GraphNetwork
from privtune.models.networks.graph_nodes import GraphNodes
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
        if self.prior == "none":
            adjacency = np.zeros_like(encoder.priors.bipartite)
        else:
            adjacency = getattr(encoder.priors, self.prior)
        return GraphNetwork(
            GraphNodes(self.node_design(), encoder),
            adjacency,
            conv=self.conv,
            depth=self.depth,
            width=self.width,
            pooling=self.pooling,
            residual=self.residual,
            batch_norm=self.batch_norm,
            dropout=self.dropout,
            activation=self.get_setting("activation"),
        )

    @property
    def rows_are_independent(self) -> bool:
        return not (self.batch_norm or self.dropout)

    def size(self, examples: Examples) -> Size:
        features = self.features()
        nodes = features.nodes.shape(examples)[0]
        matrices_per_layer = 7 if self.conv == "gated" else 2
        weights = self.depth * self.width**2 * matrices_per_layer

        if self.conv == "gated":
            floats_per_node = 14 * self.width
        elif self.conv == "gat":
            floats_per_node = 4 * (self.width + nodes)
        else:
            floats_per_node = 4 * self.width
        activations = self.depth * nodes * floats_per_node

        cost = nodes * (weights + self.depth * nodes * self.width) + ELEMENTWISE_COST * activations
        return Size(weights + nodes**2, activations, cost, features.width(examples))
