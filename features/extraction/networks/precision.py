"""Running a network at a lower precision than float32."""

from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn

from privtune.core.errors import InputError

_HALF_TYPES = {"bfloat16": torch.bfloat16, "float16": torch.float16}
_MIN_FAN_IN = 256
"""If a convolution has fewer inputs for each output, quantising it costs more than it saves."""
_MAX_WEIGHT_LEVEL = 63
"""A CPU without VNNI instructions adds two products in 16 bits, and 255 × 63 × 2 just fits."""


def autocast(precision: str, device: torch.device) -> AbstractContextManager[Any]:
    """Return a context that computes in `bfloat16` or `float16`. Otherwise it does nothing."""
    return torch.autocast(device.type, _HALF_TYPES.get(precision), enabled=precision in _HALF_TYPES)


def quantize_if_int8(network: nn.Module, precision: str, device: torch.device) -> None:
    """For the precision `int8`, replace the network's large convolutions with quantised ones."""
    if precision != "int8":
        return
    if device.type != "cpu":
        raise InputError("--precision int8 is for CPUs. On a GPU, use float16 or bfloat16.")
    for parent in list(network.modules()):
        for name, child in parent.named_children():
            if type(child) is nn.Conv2d and _is_worth_quantizing(child):
                setattr(parent, name, _Int8Conv(child))


def _is_worth_quantizing(conv: nn.Conv2d) -> bool:
    is_supported = (
        conv.groups == 1 and conv.padding_mode == "zeros" and not isinstance(conv.padding, str)
    )
    return is_supported and conv.weight[0].numel() >= _MIN_FAN_IN


class _Int8Conv(nn.Module):
    """A convolution that computes in 8-bit integers, and takes and returns float32.

    Each image is scaled to bytes by its own range. So there is nothing to calibrate, and an image's
    result does not depend on its batch.
    """

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        weight = conv.weight.detach().contiguous()
        largest_by_channel = weight.abs().amax((1, 2, 3)).clamp(min=1e-20)
        self._weight_scales = largest_by_channel / _MAX_WEIGHT_LEVEL
        self._weight_zero_points = torch.zeros(len(weight), dtype=torch.int64)
        self._bias = None if conv.bias is None else conv.bias.detach()
        self._geometry = [list(conv.stride), list(conv.padding), list(conv.dilation), conv.groups]

        levels = (weight / self._weight_scales[:, None, None, None]).round().to(torch.int8)
        # Packing only needs to know that the input's zero point is not 0. The real scale and zero
        # point are given with each call.
        input_scale = 1.0
        input_zero_point = 1
        self._packed_weight = torch.ops.onednn.qconv_prepack(
            levels, self._weight_scales, input_scale, input_zero_point, *self._geometry
        )

    def forward(self, images: Tensor) -> Tensor:
        outputs = [self._convolve(image) for image in images.split(1)]
        # `torch.cat` would copy even a single tensor.
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs)

    def _convolve(self, image: Tensor) -> Tensor:
        """Quantise and convolve one image of `[1, channels, height, width]`."""
        image = image.contiguous(memory_format=torch.channels_last)
        smallest, largest = image.permute(0, 2, 3, 1).aminmax()
        # The range includes 0, so that the padding has a level.
        low = min(smallest.item(), 0)
        high = max(largest.item(), 0)
        # One of the 255 steps is left spare, because the zero point is rounded.
        scale = max(high - low, 1e-20) / 254
        zero_point = round(0.5 - low / scale)
        # The conversion to bytes truncates, so adding 0.5 makes it round.
        levels = (image * (1 / scale)).add_(zero_point + 0.5).clamp_(max=255).to(torch.uint8)

        weights = (self._packed_weight, self._weight_scales, self._weight_zero_points, self._bias)
        unscaled_float_output = (1.0, 0, torch.float32)
        no_fused_activation: tuple[Any, ...] = ("none", [], "")
        output: Tensor = torch.ops.onednn.qconv2d_pointwise(
            levels,
            scale,
            zero_point,
            *weights,
            *self._geometry,
            *unscaled_float_output,
            *no_fused_activation,
        )
        return output
