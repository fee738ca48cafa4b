"""GA-MLP: the steps of a graph network, with no edges (section 6.3 and Appendix D)."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal

import torch
from torch import Tensor, nn

from privtune.models.config import Config, Size, Stacking, key
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.features import Normalization
from privtune.models.inputs.nodes import NodeEncoder, NodeFeatures
from privtune.models.networks.perceptron import Perceptron, halving, xavier
from privtune.models.registry import register
from privtune.models.stacked.ga_mlp import StackedGAMLP

if TYPE_CHECKING:
    from privtune.models.compiled.pack import CompiledPack

_COLUMNS_PER_IMAGE = 8
"""About how many nodes the packed form computes for an image."""


@register("ga-mlp")
@dataclass(frozen=True)
class GAMLP(Config):
    released_defaults: ClassVar = {"batch_size": 64, "pooling": "mean"}

    normalize: Normalization = "none"
    depth: int = key(3, ge=1, le=100)
    width: int = key(16, ge=4, le=8192)
    confidence: bool = False
    transform: bool = False
    batch_norm: bool = True
    pooling: Literal["sum", "mean"] = "sum"

    def features(self) -> NodeFeatures:
        return NodeFeatures(self.confidence, self.normalize, self.top_entities, self.released)

    def build(self, encoder: NodeEncoder) -> nn.Module:
        return GraphAgnostic(self, *encoder.shape)

    def size(self, examples: Examples) -> Size:
        nodes, features = self.features().shape(examples)
        weights = (self.depth + self.transform) * self.width**2
        activations = _COLUMNS_PER_IMAGE * self.width * self.depth * (2 + 2 * self.batch_norm)
        cost = _COLUMNS_PER_IMAGE * weights + 30 * activations
        return Size(weights, activations, cost, 2 * nodes * features)

    def stacking(self, examples: Examples) -> Stacking:
        design = (self.depth, self.width, self.transform, self.batch_norm)
        floats = self.batch_size * self.size(examples).activations
        return Stacking(StackedGAMLP, design, floats, _compiled)


def _compiled() -> "type[CompiledPack]":
    from privtune.models.compiled.ga_mlp import CompiledGAMLP

    return CompiledGAMLP


class GraphAgnostic(nn.Module):
    """Maps `[images, nodes, features]` to logits. Every node goes through the same layers, so only
    batch norm, which is over the node axis, can tell one entity from another."""

    def __init__(self, config: GAMLP, nodes: int, features: int) -> None:
        super().__init__()
        width, transformed = config.width, features * config.transform
        self.transforms = nn.ModuleList(nn.Linear(1, width) for _ in range(transformed))
        inputs = [transformed * width or features, *[width] * (config.depth - 1)]
        self.layers = xavier(nn.ModuleList(nn.Linear(size, width) for size in inputs))
        norm = nn.BatchNorm1d if config.batch_norm else nn.Identity
        self.norms = nn.ModuleList(norm(nodes) for _ in inputs)
        self.classifier = Perceptron(halving(width, 2))
        self._pool = torch.sum if config.pooling == "sum" else torch.mean

    def forward(self, x: Tensor) -> Tensor:
        if self.transforms:
            parts = [layer(x[..., at, None]) for at, layer in enumerate(self.transforms)]
            x = torch.cat(parts, dim=2).relu()
        for layer, norm in zip(self.layers, self.norms, strict=True):
            x = norm(layer(x)).relu()
        logits: Tensor = self.classifier(self._pool(x, 1))
        return logits
