"""The module of the linear models that a solver fits."""

import torch
from torch import Tensor, nn


class Hyperplane(nn.Module):
    """Maps `[images, ...]` to logits `[images, 2]`, of which the negative class's is 0."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.normal = nn.Parameter(torch.zeros(width))
        self.offset = nn.Parameter(torch.zeros(1))

    def forward(self, x: Tensor) -> Tensor:
        margins = x.flatten(1) @ self.normal + self.offset
        return nn.functional.pad(margins[:, None], (1, 0))
