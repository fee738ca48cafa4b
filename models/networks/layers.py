"""The building blocks that the plain modules share."""

from collections.abc import Callable
from typing import Literal, TypeVar

from torch import nn

_M = TypeVar("_M", bound=nn.Module)

Activation = Literal["relu", "leaky_relu", "gelu", "silu", "tanh"]
"""The type of a family's key `activation`."""

LEAKY_SLOPE = 0.01

ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": nn.ReLU,
    "leaky_relu": lambda: nn.LeakyReLU(LEAKY_SLOPE),
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "tanh": nn.Tanh,
}
"""The activations of hidden layers. They have no parameters, since a module shares one instance."""

BATCH_NORM_EPS = 1e-5
BATCH_NORM_MOMENTUM = 0.1


def make_activation(name: str) -> nn.Module:
    return ACTIVATIONS[name]()


def make_norm(channels: int, batch_norm: bool) -> nn.Module:
    """Return batch norm over axis 1, which has `channels`, or else a layer that does nothing."""
    if batch_norm:
        return nn.BatchNorm1d(channels, BATCH_NORM_EPS, BATCH_NORM_MOMENTUM)
    return nn.Identity()


def xavier(module: _M) -> _M:
    """Start every linear layer of `module` from Xavier's uniform weights and zero biases."""
    for layer in module.modules():
        if isinstance(layer, nn.Linear):
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)
    return module
