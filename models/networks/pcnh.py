"""PCNH: layers on stored features, beside a small convolutional network on the pixels."""

import torch
from torch import Tensor, nn

from privtune.models.networks.adapters import ImageNetScale
from privtune.models.networks.layers import make_activation

BRANCH_WIDTH = 24
"""Each branch ends in this many features."""
HIDDEN_WIDTHS = (128, 64)
CHANNELS = (16, 32)
KERNEL = 5
POOLING = 4
"""Each convolution is followed by a maximum over squares of this side."""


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
