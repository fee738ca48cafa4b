"""A graph network of PyTorch Geometric's layers."""

import torch
from torch import Tensor, nn

from privtune.models.inputs.examples import Floats
from privtune.models.inputs.nodes import PRIVACY_NODES
from privtune.models.networks.graph_nodes import GraphNodes
from privtune.models.networks.layers import make_activation, make_norm
from privtune.models.networks.perceptron import Perceptron


class GraphNetwork(nn.Module):
    """Maps the rows of `GraphFeatures`, `[images, size]`, to logits `[images, 2]`.

    The stages are GraphGym's: linear layers on each node, graph layers, pooling, and a perceptron.
    The compiled form reads the network's structure from this module.

    Args:
        adjacency: the weights of the edges, `[nodes, nodes]`.
        skip: whether a graph layer's input is added to its output (`sum`), set beside it
            (`concat`), or dropped (`none`).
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
        aggregation: str,
        heads: int,
        skip: str,
        pre_layers: int,
        post_layers: int,
        batch_norm: bool,
        dropout: float,
        activation: str,
    ) -> None:
        # PyTorch Geometric takes seconds to import, which the other families are spared.
        from privtune.models.networks.graph_layers import graph_layer

        super().__init__()
        self.conv = conv
        self.aggregation = aggregation
        self.pooling = pooling
        self.skip = skip

        self.register_buffer("adjacency", torch.tensor(adjacency)[None])
        self.nodes = nodes
        self.embedding = nn.Linear(nodes.design.width, width) if pre_layers else nn.Identity()
        self.before = nn.ModuleList(nn.Linear(width, width) for _ in range(pre_layers - 1))

        state_width = width if pre_layers else nodes.design.width
        self.convs = nn.ModuleList()
        for _ in range(depth):
            layer = graph_layer(
                conv,
                state_width,
                width,
                self.adjacency[0],
                aggregation=aggregation,
                heads=heads,
                activation=activation,
            )
            self.convs.append(layer)
            state_width = state_width + width if skip == "concat" else width
        self.norms = nn.ModuleList(make_norm(len(adjacency), batch_norm) for _ in range(depth))
        self.activation = make_activation(activation)
        self.dropout = nn.Dropout(dropout)

        pooled_width = PRIVACY_NODES * state_width if pooling == "privacy" else state_width
        self.classifier = Perceptron([pooled_width] + post_layers * [pooled_width // 2], activation)

    def forward(self, x: Tensor) -> Tensor:
        x = self.embedding(self.nodes(x))  # [images, nodes, width]
        for linear in self.before:
            x = linear(self.activation(x))

        for conv, norm in zip(self.convs, self.norms, strict=True):
            refined = self.dropout(self.activation(norm(conv(x, self.adjacency))))
            if self.skip == "concat":
                x = torch.cat([x, refined], dim=-1)
            else:
                x = x + refined if self.skip == "sum" else refined

        logits: Tensor = self.classifier(self._pool(x))
        return logits

    def _pool(self, x: Tensor) -> Tensor:
        if self.pooling == "privacy":
            return x[:, :PRIVACY_NODES]
        if self.pooling == "max":
            return x.amax(1)
        return x.sum(1) if self.pooling == "sum" else x.mean(1)
