"""The activations of the stacked forms, with their gradients."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from privtune.models.networks.layers import LEAKY_SLOPE

_aten = torch.ops.aten


class StackedActivation(NamedTuple):
    """All but ReLU need a multiple of 32 elements for each member: see `StackedNet`."""

    forward: Callable[[Tensor], Tensor]
    """It overwrites its input, unless `backward` needs that."""
    backward: Callable[[Tensor, Tensor], Tensor]
    """Takes the gradient at the output, and the input as `forward` left it."""


STACKED_ACTIVATIONS = {
    "relu": StackedActivation(
        torch.relu_, lambda grad, x: _aten.threshold_backward.default(grad, x, 0)
    ),
    "leaky_relu": StackedActivation(
        lambda x: functional.leaky_relu_(x, LEAKY_SLOPE),
        lambda grad, x: _aten.leaky_relu_backward.default(grad, x, LEAKY_SLOPE, True),
    ),
    "gelu": StackedActivation(functional.gelu, _aten.gelu_backward.default),
    "silu": StackedActivation(functional.silu, _aten.silu_backward.default),
    "tanh": StackedActivation(torch.tanh_, _aten.tanh_backward.default),
}
