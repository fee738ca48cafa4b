"""PCNH: stored features through three layers, joined with a small CNN on the pixels."""

import math
from dataclasses import dataclass

from torch import nn

from privtune.models.config import BACKBONE_COST, Config, Size, key
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.features import Normalization
from privtune.models.inputs.fused import FlatAndPixelEncoder, FlatAndPixelFeatures
from privtune.models.inputs.joint import flat_features
from privtune.models.inputs.nodes import NodeFeatures
from privtune.models.inputs.pixels import PixelFeatures
from privtune.models.inputs.sources import Input
from privtune.models.networks.layers import Activation
from privtune.models.networks.pcnh import (
    CHANNELS,
    HIDDEN_WIDTHS,
    POOLING,
    TwoBranches,
    pooled_width,
)
from privtune.models.registry import register


@register("pcnh")
@dataclass(frozen=True)
class PCNH(Config):
    normalize: Normalization = "none"
    input: Input = "all"
    image_size: int = key(64, ge=POOLING**2, le=1024)
    dropout: float = key(0.0, ge=0, lt=1)
    activation: Activation = "relu"

    def features(self) -> FlatAndPixelFeatures:
        flat = flat_features(self.input, NodeFeatures(False, self.normalize, self.top_entities))
        return FlatAndPixelFeatures(flat, PixelFeatures(self.image_size))

    def build(self, encoder: FlatAndPixelEncoder) -> nn.Module:
        width = math.prod(encoder.flat.shape)
        return TwoBranches(width, self.image_size, self.activation, self.dropout)

    def size(self, examples: Examples) -> Size:
        flat = self.features().flat
        width = flat.width(examples)
        pixels = self.image_size**2
        weights = (width + pooled_width(self.image_size)) * HIDDEN_WIDTHS[0]
        feature_maps = 2 * CHANNELS[0] * pixels
        # A pixel stays in memory as three bytes.
        inputs = width * flat.stored_share(examples) + 3 * pixels / 4
        return Size(
            weights, width + feature_maps, weights + BACKBONE_COST * feature_maps / 4, inputs
        )

    @property
    def eval_rows(self) -> int:
        return self.batch_size
