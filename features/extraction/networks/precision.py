"""Running a network in less than float32."""

from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn

from privtune.core.errors import InputError

_INT8_FROM = 256
"""Inputs to one output of a convolution. With fewer, quantising costs more than it saves."""
_WEIGHT_LEVELS = 63
"""Without VNNI a CPU adds two products in 16 bits, which 255 × 63 × 2 just fits."""


def computing_in(precision: str, device: torch.device) -> AbstractContextManager[Any]:
    half = {"bfloat16": torch.bfloat16, "float16": torch.float16}.get(precision)
    return torch.autocast(device.type, half, enabled=half is not None)


def convert(network: nn.Module, precision: str, device: torch.device) -> None:
    """For `int8`, replace the network's large convolutions."""
    if precision != "int8":
        return
    if device.type != "cpu":
        raise InputError("--precision int8 is for CPUs. On a GPU, use float16 or bfloat16.")
    for parent in list(network.modules()):
        for name, child in parent.named_children():
            if (
                type(child) is nn.Conv2d
                and child.groups == 1
                and child.padding_mode == "zeros"
                and not isinstance(child.padding, str)
                and child.weight[0].numel() >= _INT8_FROM
            ):
                setattr(parent, name, _Int8Conv(child))


class _Int8Conv(nn.Module):
    """Each image is scaled to bytes by its own range. So there is nothing to calibrate, and the
    result does not depend on the batch."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        weight = conv.weight.detach().contiguous()
        self._scales = weight.abs().amax((1, 2, 3)).clamp(min=1e-20) / _WEIGHT_LEVELS
        self._zeros = torch.zeros(len(weight), dtype=torch.int64)
        self._bias = None if conv.bias is None else conv.bias.detach()
        self._geometry = [list(conv.stride), list(conv.padding), list(conv.dilation), 1]
        levels = (weight / self._scales[:, None, None, None]).round().to(torch.int8)
        # Packed for an input whose zero point is not 0; its value is given with each call.
        self._weight = torch.ops.onednn.qconv_prepack(levels, self._scales, 1.0, 1, *self._geometry)

    def forward(self, x: Tensor) -> Tensor:
        outputs = [self._one(image) for image in x.split(1)]
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs)

    def _one(self, x: Tensor) -> Tensor:
        x = x.contiguous(memory_format=torch.channels_last)
        low, high = (bound.item() for bound in x.permute(0, 2, 3, 1).aminmax())
        low, high = min(low, 0), max(high, 0)
        scale = max(high - low, 1e-20) / 254  # a spare level, since the zero point is rounded
        zero = round(0.5 - low / scale)
        levels = (x * (1 / scale)).add_(zero + 0.5).clamp_(max=255).to(torch.uint8)
        weights = self._weight, self._scales, self._zeros, self._bias
        output: Tensor = torch.ops.onednn.qconv2d_pointwise(
            levels, scale, zero, *weights, *self._geometry, 1.0, 0, torch.float32, "none", [], ""
        )
        return output
