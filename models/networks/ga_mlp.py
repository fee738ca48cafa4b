"""The plain module of GA-MLP, the graph-agnostic MLP."""

from typing import Literal

import torch
from torch import Tensor, nn

from privtune.models.networks.layers import make_activation, make_norm, xavier
from privtune.models.networks.perceptron import Perceptron, halving_sizes


class GraphAgnostic(nn.Module):
    """Maps `[images, nodes, features]` to logits `[images, 2]`.

    Every node goes through the same layers, so only batch norm, which is over the node axis, can
    tell one entity from another.

    Args:
        transform: whether each feature first gets a linear layer of its own to `width` units.
    """

    def __init__(
        self,
        nodes: int,
        features: int,
        *,
        depth: int,
        width: int,
        transform: bool,
        batch_norm: bool,
        pooling: Literal["sum", "mean"],
        activation: str,
    ) -> None:
        super().__init__()
        self.width = width
        self.batch_norm = batch_norm
        self.pooling = pooling

        transformed_features = features if transform else 0
        self.transforms = nn.ModuleList(nn.Linear(1, width) for _ in range(transformed_features))
        first_inputs = features * width if transform else features
        inputs = [first_inputs] + [width] * (depth - 1)
        self.layers = xavier(nn.ModuleList(nn.Linear(size, width) for size in inputs))
        self.norms = nn.ModuleList(make_norm(nodes, batch_norm) for _ in inputs)
        self.activation = make_activation(activation)
        self.classifier = Perceptron(halving_sizes(width, 2), activation)

    def forward(self, x: Tensor) -> Tensor:
        if self.transforms:
            parts = [layer(x[..., feature, None]) for feature, layer in enumerate(self.transforms)]
            x = self.activation(torch.cat(parts, dim=2))
        for layer, norm in zip(self.layers, self.norms, strict=True):
            x = self.activation(norm(layer(x)))
        pooled = x.sum(1) if self.pooling == "sum" else x.mean(1)
        logits: Tensor = self.classifier(pooled)
        return logits
