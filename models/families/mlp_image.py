"""MLP-I: halving layers on the pixels of a small copy of the photo (Appendix C.3)."""

from dataclasses import dataclass

from torch import nn

from privtune.models.config import Config, Size, key
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.features import Normalization
from privtune.models.inputs.pixels import PixelEncoder, PixelFeatures
from privtune.models.networks.adapters import ImageNetScale
from privtune.models.networks.layers import Activation
from privtune.models.networks.perceptron import (
    Perceptron,
    check_activation,
    count_weights,
    halving_sizes,
)
from privtune.models.registry import register


@register("mlp-image")
@dataclass(frozen=True)
class ImageMLP(Config):
    logits_from = "1.head"

    normalize: Normalization = "none"
    image_size: int = key(64, ge=1, le=4096)
    depth: int = key(3, ge=0, le=20)
    activation: Activation = "relu"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_activation(self.model, self.depth, self.activation)

    def features(self) -> PixelFeatures:
        return PixelFeatures(self.image_size)

    def build(self, encoder: PixelEncoder) -> nn.Module:
        perceptron = Perceptron(self._sizes(), self.activation)
        return nn.Sequential(ImageNetScale(), perceptron)

    def size(self, examples: Examples) -> Size:
        sizes = self._sizes()
        weights = count_weights(sizes)
        # A pixel stays in memory as a byte, which is a quarter of a float.
        return Size(weights, activations=2 * sum(sizes), cost=weights, inputs=sizes[0] / 4)

    def _sizes(self) -> list[int]:
        return halving_sizes(3 * self.image_size**2, self.depth)
