"""A training step as a CUDA graph, so that a GPU is not left waiting for each small launch."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from privtune.models.training.batches import Batch

_WARM_UP_STEPS = 2


def captures(device: torch.device) -> bool:
    """It is opt-in, because it has not run on a GPU."""
    return device.type == "cuda" and os.environ.get("PRIVTUNE_CUDA_GRAPHS") == "1"


@dataclass
class _Shape:
    steps: int = 0
    parts: dict[str, Tensor] = field(default_factory=dict)
    """The graph reads its batch from these."""
    graph: torch.cuda.CUDAGraph | None = None
    margins: Tensor | None = None


class CapturedStep:
    """Does what `step` does. Each size of batch first runs as it is, and then as a graph."""

    def __init__(self, step: Callable[[Batch], Tensor]) -> None:
        self._step, self._shapes, self._stream = step, dict[int, _Shape](), torch.cuda.Stream()

    def __call__(self, batch: Batch) -> Tensor:
        shape = self._shapes.setdefault(batch.images, _Shape())
        for name, tensor in shape.parts.items():
            tensor.copy_(batch.part(name))

        def part(name: str) -> Tensor:
            if name not in shape.parts:
                shape.parts[name] = batch.part(name).clone()
            return shape.parts[name]

        shape.steps += 1
        if shape.steps <= _WARM_UP_STEPS:  # libraries set themselves up for a stream at first use
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                margins = self._step(Batch(batch.images, part))
            torch.cuda.current_stream().wait_stream(self._stream)
            return margins.clone()
        if shape.graph is None or shape.margins is None:
            shape.graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(shape.graph, stream=self._stream):
                shape.margins = self._step(Batch(batch.images, part))
        shape.graph.replay()
        return shape.margins.clone()
