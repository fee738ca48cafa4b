"""GIP: the Graph Reasoning Model on deep features of the photo and of its objects."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from privtune.models.config import BACKBONE_COST, Config, Size, key
from privtune.models.inputs.deep import SQUARE_SIZES, DeepEncoder, DeepFeatures, Origin
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.features import Normalization
from privtune.models.inputs.nodes import PRIVACY_NODES
from privtune.models.networks.grm import Design, GraphReasoning
from privtune.models.networks.layers import Activation
from privtune.models.registry import register

NODE_TYPES = 2
"""A node is a privacy node or an entity."""
_PAPERS_WIDTH = 4096


@register("gip")
@dataclass(frozen=True)
class GIP(Config):
    """The defaults are the row of Table 3 that Table 5 compares."""

    max_hours: ClassVar[float] = 72

    batch_size: int = key(2, ge=1, le=1_000_000)
    normalize: Normalization = "none"
    object_features: Origin = "fixed"
    privacy_features: Origin = "zero"
    node_type: bool = True
    width: int | None = key(None, ge=1, le=65536)
    output_width: int = key(512, ge=1, le=8192)
    classifier_width: int = key(4096, ge=1, le=65536)
    steps: int = key(3, ge=0, le=100)
    attention: bool = True
    dropout: float = key(0.5, ge=0, lt=1)
    activation: Activation = "relu"

    def features(self) -> DeepFeatures:
        return DeepFeatures(self.privacy_features, self.object_features, self.top_entities)

    def build(self, encoder: DeepEncoder) -> nn.Module:
        return DeepGraph(self.design(encoder.widths), self.node_type, encoder)

    def size(self, examples: Examples) -> Size:
        features = self.features()
        widths = features.widths(examples)
        design = self.design(widths)
        reasoning = design.size(features.nodes.shape(examples)[0])
        weights = reasoning.weights + sum(widths.values()) * design.node_width

        activations = reasoning.activations
        most_regions = np.bincount(examples.image, minlength=1).max()
        for name in features.backbones:
            backbone = examples.backbones[name]
            squares = most_regions if name == "regions" else 1
            weights += backbone.parameters
            activations += squares * SQUARE_SIZES[name] ** 2 * backbone.floats_per_pixel
        cost = reasoning.cost + BACKBONE_COST * (activations - reasoning.activations)
        return Size(weights, activations, cost)

    def design(self, widths: dict[str, int]) -> Design:
        node_width = self.width or widths.get("regions", _PAPERS_WIDTH)
        if self.node_type:
            node_width += NODE_TYPES
        return Design(
            node_width,
            self.output_width,
            self.classifier_width,
            self.steps,
            self.attention,
            reshape=False,
            dropout=self.dropout,
            shared_reset=self.released,
            activation=self.activation,
        )

    @property
    def eval_rows(self) -> int:
        return self.batch_size


class DeepGraph(nn.Module):
    """Equation 4 of the paper, and then the Graph Reasoning Model on the bipartite prior.

    Args:
        node_type: whether a node's features start with its type, one-hot.
    """

    def __init__(self, design: Design, node_type: bool, encoder: DeepEncoder) -> None:
        super().__init__()
        self._node_type = node_type
        self._width = design.node_width - NODE_TYPES if node_type else design.node_width
        self._nodes = PRIVACY_NODES + len(encoder.entities)

        self.sources = nn.ModuleDict()
        for name, width in encoder.widths.items():
            layers = [encoder.backbones[name].load()] if name in encoder.backbones else []
            if name == "image" or width != self._width:
                layers.append(nn.Linear(width, self._width))
            self.sources[name] = nn.Sequential(*layers)
        self.reasoning = GraphReasoning(design, encoder.priors, "bipartite")

    def forward(self, images: Tensor, regions: Tensor, places: Tensor) -> Tensor:
        """Return logits `[images, 2]`. The arguments are those of `node_features`."""
        logits: Tensor = self.reasoning(self.node_features(images, regions, places))
        return logits

    def node_features(self, images: Tensor, regions: Tensor, places: Tensor) -> Tensor:
        """Return `[images, nodes, node_width]`.

        Args:
            images: the features or the pixels of each image, `[images, ...]`.
            regions: the same of each region, `[regions, ...]`.
            places: the image and the node of each region, `[regions, 2]`.
        """
        nodes = images.new_zeros(len(images), self._nodes, self._width)
        if "image" in self.sources:
            nodes[:, :PRIVACY_NODES] = self.sources["image"](images)[:, None]
        if "regions" in self.sources and len(regions):
            nodes[places[:, 0], places[:, 1]] = self.sources["regions"](regions)

        if self._node_type:
            types = nodes.new_zeros(len(images), self._nodes, NODE_TYPES)
            types[:, :PRIVACY_NODES, 0] = 1
            types[:, PRIVACY_NODES:, 1] = 1
            nodes = torch.cat([types, nodes], dim=2)
        return nodes
