"""The multi-layer perceptron. Its fast forms read their structure from this module."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from privtune.models.config import Config
from privtune.models.networks.layers import make_activation, make_norm


class Perceptron(nn.Module):
    """Maps `[images, ...]` to logits `[images, 2]`.

    The flattened input goes through dropout. Each hidden layer is then a linear layer, any batch
    norm, the activation and dropout.

    Args:
        sizes: the number of inputs, then the width of each hidden layer.
        activation: a name in `ACTIVATIONS`.
    """

    def __init__(
        self, sizes: Sequence[int], activation: str, batch_norm: bool = False, dropout: float = 0
    ) -> None:
        super().__init__()
        self.hidden = nn.ModuleList(nn.Linear(*shape) for shape in pairwise(sizes))
        self.norms = nn.ModuleList(make_norm(width, batch_norm) for width in sizes[1:])
        self.head = nn.Linear(sizes[-1], 2)
        self.activation = make_activation(activation)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        x = self.dropout(x.flatten(1))
        for linear, norm in zip(self.hidden, self.norms, strict=True):
            x = self.dropout(self.activation(norm(linear(x))))
        logits: Tensor = self.head(x)
        return logits


def check_activation(model: str, depth: int, activation: str) -> None:
    """Raise `ValueError` if an activation is chosen for a `Perceptron` that would never use it."""
    if depth == 0 and activation != Config.activation:
        raise ValueError(
            f"activation cannot be {activation!r} for {model} with depth 0, which has no hidden "
            f"layer. Write a depth of 1 or more, or give that {model} a block without activation"
        )


def halving_sizes(inputs: int, depth: int) -> list[int]:
    """Return the sizes of a `Perceptron` in which each hidden layer halves the one before."""
    return [max(1, inputs // 2**layer) for layer in range(depth + 1)]


def count_weights(sizes: Sequence[int]) -> int:
    """Return the number of weights in a `Perceptron` of these sizes, without the biases."""
    return sum(inputs * outputs for inputs, outputs in pairwise([*sizes, 2]))
