"""What a worker asks of a stage's network."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

import torch
from PIL import Image
from torch import Tensor

from privtune.dataset.dataset import Floats
from privtune.features.extraction.stages import OutputSchema

_T = TypeVar("_T")


class Network(Protocol):
    schema: OutputSchema

    def prepare(self, image: Image.Image) -> Any:
        """Make the input for one photo. This runs on the CPU, while another batch is inferred."""

    def infer(self, prepared: Sequence[Any]) -> list[Floats]:
        """Return `[rows, schema.width]` for each photo."""


def run_by_shape(
    tensors: Sequence[Tensor], run: Callable[[Tensor, list[int]], Sequence[_T]]
) -> list[_T]:
    """Call `run` on batches of one shape, with their positions, and return the results in order.

    Each tensor is `[1, 3, height, width]`. Padding them to a common shape would make a photo's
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
