"""PCNH: stored features through three layers, joined with a small CNN on the pixels."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from privtune.models.config import BACKBONE_COST, Config, Size, key
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.features import Normalization
from privtune.models.inputs.fused import FlatAndPixelEncoder, FlatAndPixelFeatures
from privtune.models.inputs.input_key import Input
from privtune.models.inputs.joint import flat_features
from privtune.models.inputs.nodes import NodeFeatures
from privtune.models.inputs.pixels import PixelFeatures
from privtune.models.networks.adapters import ImageNetScale
from privtune.models.networks.layers import Activation, make_activation
from privtune.models.registry import register

BRANCH_WIDTH = 24
"""Each branch ends in this many features."""
HIDDEN_WIDTHS = (128, 64)
CHANNELS = (16, 32)
KERNEL = 5
POOLING = 4
"""Each convolution is followed by a maximum over squares of this side."""


@register("pcnh")
@dataclass(frozen=True)
class PCNH(Config):
    logits_from = "head"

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


class TwoBranches(nn.Module):
    """Maps features `[images, ...]` and pixels `[images, 3, size, size]` to `[images, 2]`."""

    def __init__(self, width: int, size: int, activation: str, dropout: float) -> None:
        super().__init__()
        self.objects = _three_layers(width, activation, dropout)
        self.pixels = nn.Sequential(
            ImageNetScale(),
            _convolution(3, CHANNELS[0], activation),
            _convolution(*CHANNELS, activation),
            nn.Flatten(),
            _three_layers(pooled_width(size), activation, dropout),
        )
        self.head = nn.Linear(2 * BRANCH_WIDTH, 2)

    def forward(self, x: Tensor, pixels: Tensor) -> Tensor:
        branches = [self.objects(x.flatten(1)), self.pixels(pixels)]
        logits: Tensor = self.head(torch.cat(branches, dim=1))
        return logits


def pooled_width(size: int) -> int:
    """Return how many numbers the two convolutions leave of a square of pixels."""
    return CHANNELS[-1] * (size // POOLING**2) ** 2


def _convolution(inputs: int, outputs: int, activation: str) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, KERNEL, padding=KERNEL // 2),
        nn.MaxPool2d(POOLING),
        make_activation(activation),
    )


def _three_layers(inputs: int, activation: str, dropout: float) -> nn.Module:
    layers = nn.Sequential()
    for outputs in (*HIDDEN_WIDTHS, BRANCH_WIDTH):
        layers.extend(
            [nn.Linear(inputs, outputs), make_activation(activation), nn.Dropout(dropout)]
        )
        inputs = outputs
    return layers
