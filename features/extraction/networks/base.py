"""What a worker asks of a stage's network."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import torch
from PIL import Image
from torch import Tensor, nn

from privtune.dataset.dataset import Floats
from privtune.features.extraction.stages import OutputSchema

_T = TypeVar("_T")


@dataclass
class Forward:
    """The part of a network that goes from tensors to tensors, which ONNX Runtime can take over."""

    module: nn.Module
    """It holds the weights that `compute` uses."""
    compute: Callable[..., Sequence[Tensor]]
    """The first axis of each input and output is the batch."""
    inputs_of: Callable[[Image.Image], Sequence[Tensor]]
    """Gives the arguments of `compute` for a batch of one photo."""


class Network(Protocol):
    schema: OutputSchema
    forward: Forward

    def prepare(self, image: Image.Image) -> Any:
        """Make the input for one photo. This runs while another batch is inferred.

        It must not touch the GPU, where it would wait for that batch.
        """

    def infer(self, prepared: Sequence[Any]) -> list[Floats]:
        """Return `[rows, schema.width]` for each photo."""


def run_by_shape(
    tensors: Sequence[Tensor], run: Callable[[Tensor, list[int]], Sequence[_T]]
) -> list[_T]:
    """Call `run` on batches of one shape, with their positions, and return the results in order.

    Each tensor is a batch of one photo. Padding them to a common shape would make a photo's
    result depend on its batch.
    """
    positions_by_shape = defaultdict(list)
    for position, tensor in enumerate(tensors):
        positions_by_shape[tensor.shape].append(position)

    results: dict[int, _T] = {}
    for positions in positions_by_shape.values():
        batch = torch.cat([tensors[position] for position in positions])
        results.update(zip(positions, run(batch, positions), strict=True))
    return [results[position] for position in range(len(tensors))]
