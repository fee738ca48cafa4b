"""Modules that bring another module's input or output into the form that is expected."""

import torch
from torch import Tensor, nn

_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_DEVIATION = (0.229, 0.224, 0.225)


class ImageNetScale(nn.Module):
    """Standardises `[images, 3, height, width]` in 0 to 255 with ImageNet's statistics."""

    def forward(self, x: Tensor) -> Tensor:
        mean, deviation = x.new_tensor([_IMAGENET_MEAN, _IMAGENET_DEVIATION])[..., None, None]
        return torch.div(x / 255 - mean, deviation)


class TwoLogits(nn.Module):
    """Gives a user's module flat rows, and returns `[images, 2]` even if it has only one logit."""

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.net(x.flatten(1))
        if logits.shape in ((len(x),), (len(x), 1)):
            return nn.functional.pad(logits.reshape(-1, 1), (1, 0))
        if logits.shape != (len(x), 2):
            raise ValueError(f"forward gave {list(logits.shape)}, not [images, 2] or [images, 1]")
        return logits
