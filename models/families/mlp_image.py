"""MLP-I: halving layers on the pixels of a small copy of the photo (Appendix C.3)."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from privtune.models.config import Config, Size, key
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.features import Normalization
from privtune.models.inputs.pixels import PixelEncoder, PixelFeatures
from privtune.models.networks.perceptron import Perceptron, halving, weights_of
from privtune.models.registry import register


@register("mlp-image")
@dataclass(frozen=True)
class ImageMLP(Config):
    normalize: Normalization = "none"
    image_size: int = key(64, ge=1, le=4096)
    depth: int = key(3, ge=0, le=20)

    def features(self) -> PixelFeatures:
        return PixelFeatures(self.image_size)

    def build(self, encoder: PixelEncoder) -> nn.Module:
        return nn.Sequential(_ImageNetScale(), Perceptron(self._sizes()))

    def size(self, examples: Examples) -> Size:
        sizes = self._sizes()
        return Size(weights_of(sizes), 2 * sum(sizes), weights_of(sizes), sizes[0] / 4)

    def _sizes(self) -> list[int]:
        return halving(3 * self.image_size**2, self.depth)


class _ImageNetScale(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        statistics = [(0.485, 0.456, 0.406), (0.229, 0.224, 0.225)]
        mean, deviation = torch.tensor(statistics, dtype=x.dtype, device=x.device)[..., None, None]
        return torch.div(x / 255 - mean, deviation)
