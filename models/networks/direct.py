"""The modules of the families that have no epochs."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from privtune.models import randomness


class Rule(nn.Module):
    """Maps `[images, 1]` to logits `[images, 2]`.

    Args:
        is_positive: takes each image's one input, and a salt that the run's seed decides.
    """

    salts: Tensor

    def __init__(self, is_positive: Callable[[Tensor, Tensor], Tensor]) -> None:
        super().__init__()
        self._is_positive = is_positive
        self.register_buffer("salts", randomness.salts(1))

    def forward(self, x: Tensor) -> Tensor:
        predicted = self._is_positive(x[:, 0], self.salts).long()
        return nn.functional.one_hot(predicted, 2).to(x.dtype)


class Hyperplane(nn.Module):
    """Maps `[images, ...]` to logits `[images, 2]`, of which the negative class's is 0.

    Args:
        counts_as_parameters: if not, the coefficients are buffers, as the paper counts an SVM's.
    """

    normal: Tensor
    offset: Tensor

    def __init__(self, width: int, counts_as_parameters: bool = False) -> None:
        super().__init__()
        for name, zeros in (("normal", torch.zeros(width)), ("offset", torch.zeros(1))):
            if counts_as_parameters:
                self.register_parameter(name, nn.Parameter(zeros))
            else:
                self.register_buffer(name, zeros)

    def forward(self, x: Tensor) -> Tensor:
        margins = x.flatten(1) @ self.normal + self.offset
        return nn.functional.pad(margins[:, None], (1, 0))
