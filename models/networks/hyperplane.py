"""The module of the linear models that a solver fits."""

import torch
from torch import Tensor, nn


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
