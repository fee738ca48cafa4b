"""A graph network of PyTorch Geometric's layers."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from privtune.models.inputs.examples import Floats
from privtune.models.inputs.nodes import PRIVACY_NODES
from privtune.models.networks.graph_nodes import GraphNodes
from privtune.models.networks.layers import make_activation, make_norm
from privtune.models.networks.perceptron import Perceptron


@dataclass(frozen=True)
class Design:
    """GraphGym's stages: linear layers on each node, graph layers, pooling, and a perceptron."""

    conv: str
    depth: int
    width: int
    pooling: str
    aggregation: str
    heads: int
    skip: str
    pre_layers: int
    post_layers: int
    batch_norm: bool
    dropout: float
    activation: str

    def state_widths(self, first: int) -> list[int]:
        """Return the width of a node's state before each graph layer, and after the last."""
        if self.skip == "concat":
            return [first + layer * self.width for layer in range(self.depth + 1)]
        return [first] + [self.width] * self.depth


def with_skip(skip: str, x: Tensor, refined: Tensor) -> Tensor:
    """Add a graph layer's input to its output (`sum`), set it beside it (`concat`), or drop it."""
    if skip == "concat":
        return torch.cat([x, refined], dim=-1)
    return x + refined if skip == "sum" else refined


class GraphNetwork(nn.Module):
    """Maps the rows of `GraphFeatures`, `[images, size]`, to logits `[images, 2]`.

    The compiled form reads the network's structure from this module.

    Args:
        adjacency: the weights of the edges, `[nodes, nodes]`.
        identity: whether each node has a vector of its own, which its count multiplies. Without
            one, only the edges can tell a person from a chair.
    """

    adjacency: Tensor

    def __init__(
        self, design: Design, nodes: GraphNodes, adjacency: Floats, identity: bool
    ) -> None:
        # PyTorch Geometric takes seconds to import, which the other families are spared.
        from privtune.models.networks.graph_layers import graph_layer

        super().__init__()
        self.design = design
        width, features = design.width, nodes.design.width
        self.register_buffer("adjacency", torch.tensor(adjacency)[None])
        self.nodes = nodes
        self.embedding = nn.Linear(features, width) if design.pre_layers else nn.Identity()
        self.before = nn.ModuleList(nn.Linear(width, width) for _ in range(design.pre_layers - 1))
        # A linear layer on a one-hot of the node, times its count.
        self.identities = nn.Linear(len(adjacency), width, bias=False) if identity else None
        if self.identities:
            nn.init.normal_(self.identities.weight, std=width**-0.5)

        widths = design.state_widths(width if design.pre_layers or identity else features)
        self.convs = nn.ModuleList(
            graph_layer(
                design.conv,
                inputs,
                width,
                self.adjacency[0],
                aggregation=design.aggregation,
                heads=design.heads,
                activation=design.activation,
            )
            for inputs in widths[:-1]
        )
        self.norms = nn.ModuleList(make_norm(len(adjacency), design.batch_norm) for _ in self.convs)
        self.activation = make_activation(design.activation)
        self.dropout = nn.Dropout(design.dropout)

        pooled = PRIVACY_NODES * widths[-1] if design.pooling == "privacy" else widths[-1]
        sizes = [pooled] + design.post_layers * [pooled // 2]
        self.classifier = Perceptron(sizes, design.activation)

    def forward(self, x: Tensor) -> Tensor:
        features = self.nodes(x)
        x = self.embedding(features)  # [images, nodes, width]
        if self.identities:
            counts = features[..., int(self.nodes.design.flag), None]
            x = nn.functional.pad(x, (0, self.design.width - x.shape[-1]))
            x = x + counts * self.identities.weight.T
        for linear in self.before:
            x = linear(self.activation(x))

        for conv, norm in zip(self.convs, self.norms, strict=True):
            refined = self.dropout(self.activation(norm(conv(x, self.adjacency))))
            x = with_skip(self.design.skip, x, refined)

        logits: Tensor = self.classifier(self._pool(x))
        return logits

    def _pool(self, x: Tensor) -> Tensor:
        pooling = self.design.pooling
        if pooling == "privacy":
            return x[:, :PRIVACY_NODES]
        if pooling == "max":
            return x.amax(1)
        return x.sum(1) if pooling == "sum" else x.mean(1)
