"""GIP: the Graph Reasoning Model on deep features of the photo and of its objects."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from torch import nn

from privtune.models.config import BACKBONE_COST, Config, Size, key
from privtune.models.inputs.deep import SQUARE_SIZES, DeepEncoder, DeepFeatures, Source
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.features import Normalization
from privtune.models.networks.gip import NODE_TYPES, DeepGraph
from privtune.models.networks.grm import Design
from privtune.models.networks.layers import Activation
from privtune.models.registry import register

_PAPERS_WIDTH = 4096


@register("gip")
@dataclass(frozen=True)
class GIP(Config):
    """The defaults are the row of Table 3 that Table 5 compares."""

    max_hours: ClassVar[float] = 72

    batch_size: int = key(2, ge=1, le=1_000_000)
    normalize: Normalization = "none"
    object_features: Source = "fixed"
    privacy_features: Source = "zero"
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
