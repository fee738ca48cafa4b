"""ResNet50-FT: the dataset's scene model with a new last layer, fine-tuned whole (Appendix B.2)."""

from dataclasses import dataclass
from typing import ClassVar

from torch import nn

from privtune.models.config import BACKBONE_COST, Config, Size, key
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.features import Normalization
from privtune.models.inputs.pixels import PixelEncoder, PixelFeatures
from privtune.models.networks.layers import xavier
from privtune.models.registry import register


@register("resnet-ft")
@dataclass(frozen=True)
class FineTuned(Config):
    logits_from = "1"

    released_defaults: ClassVar = {"batch_size": 30}

    normalize: Normalization = "none"
    image_size: int = key(448, ge=33, le=4096)

    def features(self) -> PixelFeatures:
        return PixelFeatures(self.image_size, backbone="scenes")

    def build(self, encoder: PixelEncoder) -> nn.Module:
        assert encoder.backbone is not None
        backbone = encoder.backbone.load()
        head = xavier(nn.Linear(encoder.backbone.width, 2))
        return nn.Sequential(backbone, head)

    def size(self, examples: Examples) -> Size:
        backbone = examples.backbones["scenes"]
        activations = self.image_size**2 * backbone.floats_per_pixel
        return Size(backbone.parameters, activations, BACKBONE_COST * activations)

    @property
    def eval_rows(self) -> int:
        return self.batch_size
